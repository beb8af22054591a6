// Carrying out the plans, in three steps: fix, adopt, finish. The coffers are checked again after
// each step, so a step may leave bookkeeping to the next, and a run that follows a power cut is no
// special case.
//
// Two rules make a repair safe to interrupt. A coffer with errors is marked as damaged throughout,
// so no mount changes its files and no check takes what is cut off for a leak. And whatever is to
// be kept is allocated in the maps before any pointer to it is changed. Committed intents, which a
// mount would replay even then, are carried out and retired before anything else is stored.
//
// A repair throws Damage if the medium fails.
#pragma once

#include "verify/fsck/repairing/editor.h"

namespace pmfuse {

// What is being checked: a whole pool, or one coffer of a pool that is mounted.
class RepairTarget : public PoolAllocator {
 public:
  // Checks every coffer and plans its repair, replacing the last results.
  virtual void check() = 0;
  // Fixes the generation limit, and the table's words for extents that no checked coffer has
  // claimed.
  virtual void fix_pool_words() = 0;

  std::vector<CheckResult>& coffers() { return coffers_; }
  // What the last check says, with the errors in both lists.
  FsckReport report() const;

 protected:
  explicit RepairTarget(const FsckOptions& options) : progress_(options) {}
  ~RepairTarget() = default;

  std::vector<CheckResult> coffers_;
  std::vector<Finding> errors_;  // The errors that belong to no single coffer.
  ProgressCounter progress_;
};

// True if there is nothing to repair: any errors are bad pages of file data.
bool is_only_lost_data(const std::vector<Finding>& errors);
inline constexpr std::string_view kLostDataAdvice =
    "lost data cannot be repaired; restore or delete the files that are named";

// Why the errors must stay, or nothing if a repair may go ahead.
std::optional<std::string> obstacle_to_repair(const Pool& pool, FsckMode mode,
                                              const std::vector<Finding>& errors);

// Repairs what the target's last check found, and updates the report.
void repair(RepairTarget& target, FsckReport& report);

// The second step, for a coffer that has been fixed. Gives the plan's orphans, orphan data and lost
// coffers names in lost+found, as far as there is room, and returns their paths from the coffer's
// root. If lost+found has to be made and not everything then fits, adopt() changes nothing and
// returns nothing; the caller can try again with kRoot.
enum class AdoptInto { kLostFound, kRoot };
std::optional<std::vector<std::string>> adopt(Editor& editor, const RepairPlan& plan,
                                              AdoptInto where);

}  // namespace pmfuse
