// The JSON of fsck.pmfuse: the report, and which pool it is about.
#pragma once

#include <string>

#include "check/report/report.h"
#include "format/layout.h"

namespace pmfuse {

struct CheckedPool {
  std::string path;
  PmSuperblock superblock;
  FsckReport report;

  FsckStatus status() const { return status_of(report); }
};

void print_json(const CheckedPool& pool);
void print_json_failure(const std::string& path, const Problem& cause);

}  // namespace pmfuse
