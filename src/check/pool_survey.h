// Surveying a whole pool: the tree of coffers from the root down, and then the coffers that it did
// not reach. Of those, one with a null gate link is half made or half deleted, and only takes up
// space. Any other has lost its gate, and gets a new one in lost+found.
#pragma once

#include <deque>

#include "check/ownership.h"
#include "check/repair.h"

namespace pmfuse {

// The errors in the generation limit and the extent table.
std::vector<Finding> pool_word_errors(const Pool& pool);

class PoolSurvey final : public RepairScope {
 public:
  // Sealed intents are replayed into private extents unless it may write.
  PoolSurvey(const Pool& pool, const FsckOptions& options, bool may_write)
      : RepairScope(options), pool_(pool), may_write_(may_write) {}

  void survey() override;
  void mend_pool_words() override;
  std::optional<std::uint32_t> take_extent(CofferId id) override;
  std::uint64_t take_generation() override;

  // Those of the coffers that are half made or half deleted.
  std::uint64_t abandoned_extents() const { return abandoned_extents_; }

 private:
  void survey_tree(Depth depth);
  void enqueue(FoundGate gate);
  void survey_queued(Depth depth);
  Neighbours neighbours_of(const Territory& territory) const;
  GateStanding judge(Offset gate, CofferId child) const;
  bool is_lost(CofferId id) const;
  CofferId topmost_lost(CofferId id) const;
  Survey& host_for(CofferId id);
  std::vector<bool> claimed_extents() const;

  const Pool& pool_;
  const bool may_write_;
  std::optional<Ownership> ownership_;
  std::vector<CofferId> named_;
  std::set<CofferId> attached_;  // Surveyed, or in the queue.
  std::deque<FoundGate> queue_;
  std::map<CofferId, std::vector<Finding>> replayed_;  // With the errors that it met.
  std::uint64_t abandoned_extents_ = 0;
  std::vector<bool> is_taken_;  // By extent.
};

}  // namespace pmfuse
