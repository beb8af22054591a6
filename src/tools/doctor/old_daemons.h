// Finds the mounts whose daemon is older than the installed program.
#pragma once

#include "tools/doctor/machine.h"
#include "tools/doctor/report.h"

namespace pmfuse {

// `answer` is that of the daemon to kStatsCommand.
void check_age_of_daemon(const std::string& mount_point, const std::string& answer,
                         Diagnosis& report);

// The same for all mounts, but it disturbs none unless /proc shows a daemon whose file has gone.
void find_old_daemons(const Environment& environment, Diagnosis& report);

}  // namespace pmfuse
