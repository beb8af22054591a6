// Carrying out the surveys' plans, in three steps: mend, adopt, finish. There is a new survey after
// each, so a step may leave bookkeeping to the next, and a run that follows a power cut is no
// special case.
//
// Two rules make a repair safe to interrupt. A coffer with errors is marked as damaged throughout,
// so no mount changes its files and no survey takes what is cut off for a leak. And whatever is to
// be kept is allocated in the maps before any pointer to it is changed. Sealed intents, which a
// mount would replay even then, are carried out and retired before anything else is stored.
//
// All of these throw Damage if the medium fails.
#pragma once

#include "check/editor.h"

namespace pmfuse {

// What is being checked: a whole pool, or one coffer of a pool that is mounted.
class RepairScope : public Supplier {
 public:
  // Replaces the last survey.
  virtual void survey() = 0;
  // The generation limit, and the table's words for extents that no surveyed coffer has claimed.
  virtual void mend_pool_words() = 0;

  std::vector<Survey>& coffers() { return coffers_; }
  // What the last survey says, with the errors in both lists.
  FsckReport report() const;

 protected:
  explicit RepairScope(const FsckOptions& options) : progress_(options) {}
  ~RepairScope() = default;

  std::vector<Survey> coffers_;
  std::vector<Finding> errors_;  // Those that are in none of the coffers' surveys.
  ProgressCounter progress_;
};

// Why the errors must stay, or nothing if a repair may go ahead.
std::optional<std::string> obstacle_to_repair(const Pool& pool, bool has_bad_blocks, FsckMode mode,
                                              const std::vector<Finding>& errors);

// Repairs what the scope has surveyed, and updates the report.
void repair(RepairScope& scope, FsckReport& report);

// Gives what is cut off from a mended coffer names in lost+found, as far as there is room, and
// returns their paths from the coffer's root. If lost+found has to be made and would take room that
// they need, it changes nothing and returns nothing; they can then go in the root instead.
enum class AdoptInto { kLostFound, kRoot };
std::optional<std::vector<std::string>> adopt(Editor& editor, const Plan& plan, AdoptInto where);

}  // namespace pmfuse
