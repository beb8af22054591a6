// The doctor's look at one pool: what it is, what it holds, and what to do with it next.
#pragma once

#include <string>

#include "doctor/machine.h"
#include "doctor/report.h"

namespace pmfuse {

// Opens `path` read-only, and does not wait for its lock.
void examine_pool(const std::string& path, const Environment& environment, Diagnosis& report);

}  // namespace pmfuse
