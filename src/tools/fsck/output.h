// What fsck.pmfuse says when it is done: to people, to programs, and in its exit status.
#pragma once

#include <string>

#include "check/fsck.h"
#include "format/layout.h"

namespace pmfuse {

// As in fsck(8).
enum FsckStatus : int {
  kNoErrors = 0,
  kErrorsCorrected = 1,
  kErrorsLeft = 4,
  kOperationalError = 8,
  kUsageError = 16,
  kCancelled = 32,
};

struct CheckedPool {
  std::string path;
  PmSuperblock superblock;
  FsckReport report;

  FsckStatus status() const;
};

void print_findings(const std::vector<Finding>& findings);
// All that follows the findings.
void print_summary(const CheckedPool& pool);

void print_json(const CheckedPool& pool);
void print_json_failure(const std::string& path, const Problem& cause);

}  // namespace pmfuse
