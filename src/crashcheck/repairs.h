// Power cuts during a repair. Each case wipes one line of the pool at a time. A repair that was cut
// short must be able to run again, and keep every file that one which was not cut short keeps.
#pragma once

#include "crashcheck/crashcheck.h"
#include "crashcheck/ledger.h"

namespace pmfuse::crashcheck {

// With fsck, on a pool of one coffer and on one of three.
Outcome<> check_repair(const Options& options, Ledger& ledger);
Outcome<> check_repair_of_coffers(const Options& options, Ledger& ledger);
// Of one coffer in a mounted pool, which goes back to work afterwards.
Outcome<> check_online_repair(const Options& options, Ledger& ledger);

}  // namespace pmfuse::crashcheck
