// Results, as a table for people or as lines of JSON.
#pragma once

#include <span>
#include <string>

#include "workloads/trial.h"

namespace pmfuse::bench {

struct Record {
  std::string system;  // Names are plain words, which JSON need not escape.
  std::string workload;
  unsigned threads;
  std::uint64_t repeat;
  Measurement measurement;
};

std::string as_json(const Record& record);
// The median over the repeats, with a column for each system.
std::string as_table(std::span<const Record> records, bool details);

}  // namespace pmfuse::bench
