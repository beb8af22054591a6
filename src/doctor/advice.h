// The doctor's way from the memory that a machine has to a device that can hold a pool.
#pragma once

#include <string>

#include "doctor/machine.h"
#include "doctor/report.h"

namespace pmfuse {

// Leads to the device that `pool` names, or if that is empty, to the best that the machine can
// offer.
void advise_on_memory(const std::string& pool, const Environment& environment,
                      const Machine& machine, Diagnosis& report);

}  // namespace pmfuse
