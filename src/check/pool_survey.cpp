#include "check/pool_survey.h"

#include <algorithm>

#include <fmt/core.h>

#include "check/faults.h"
#include "check/index_builder.h"
#include "check/mend.h"

namespace pmfuse {
namespace {

// mkfs does not wipe extents, so they may hold an earlier pool's coffers. A name's key depends on
// the pool's seed, and so tells for certain; an empty coffer has only its age.
bool is_of_this_pool(const Pool& pool, CofferId id) {
  const Offset index = root_link_of(root_inode_at(id));
  try {
    if (const std::optional<Offset> entry = first_entry_of(pool, index)) {
      pool.entry(*entry, index);
      return true;
    }
  } catch (const Damage&) {
    return false;
  }
  const std::optional<RecoveredInode> root = recover_inode(pool, root_inode_at(id));
  return !root || root->image.birth_time >= pool.superblock().created_time;
}

}  // namespace

std::vector<Finding> pool_word_errors(const Pool& pool) {
  std::vector<Finding> errors;
  const auto report = [&](const Fault& fault, Offset offset) {
    errors.push_back((pool.medium().is_lost(offset, 8) ? fault::kUnreadable : fault).at(offset));
  };
  if (!read_generation_limit(pool)) report(fault::kStateWord, generation_limit_at());
  // One finding stands for the whole table.
  if (const std::optional<Offset> word = first_bad_table_word(pool)) report(fault::kTable, *word);
  return errors;
}

void PoolSurvey::survey() {
  errors_ = pool_word_errors(pool_);
  const bool table_looks_sound = errors_.empty();
  coffers_.clear();
  replayed_.clear();
  ownership_.emplace(pool_);
  named_ = ownership_->named_coffers();
  if (ownership_->has_doubts()) {
    // Pointers settle what they can before any coffer's salvage helps itself to the rest.
    survey_tree(Depth::kReachable);
    ownership_->settle_disputes();
    named_ = ownership_->named_coffers();
  }
  if (const auto word = ownership_->overruled_word(); word && table_looks_sound) {
    errors_.push_back(fault::kTable.at(*word));
  }

  progress_.start_pass();
  abandoned_extents_ = 0;
  const auto for_each_listed_extent = [&](const auto& visit) {
    for (std::uint32_t extent = pool_.root_coffer(); extent < pool_.extent_count(); ++extent) {
      const std::uint64_t word = read_word(pool_, owner_word_at(extent));
      if (word != seal(kFreeExtent)) visit(extent, static_cast<CofferId>(word));
    }
  };
  for_each_listed_extent([&](std::uint32_t extent, CofferId) { progress_.expect(pool_, extent); });
  survey_tree(Depth::kSalvage);
  progress_.finish_pass();
  for_each_listed_extent([&](std::uint32_t extent, CofferId owner) {
    if (!ownership_->is_in_table(owner) || attached_.contains(owner)) return;
    ++abandoned_extents_;
    if (extent == owner && read_word(pool_, gate_link_at(owner)) != seal(0)) {
      errors_.push_back(fault::kGateLink.at(gate_link_at(owner)));
    }
  });
  is_taken_ = claimed_extents();
}

void PoolSurvey::survey_tree(Depth depth) {
  coffers_.clear();
  attached_.clear();
  enqueue({0, pool_.root_coffer(), "/"});
  survey_queued(depth);
  for (const CofferId named : named_) {
    while (is_lost(named)) {
      const CofferId id = topmost_lost(named);
      const std::string path = fmt::format("#{}", root_inode_at(id) / kInodeBytes);
      Survey& host = host_for(id);
      host.errors.push_back(fault::kLostCoffer.at(gate_link_at(id), path));
      host.plan.lost_coffers.push_back(id);
      enqueue({0, id, path});
      survey_queued(depth);
    }
  }
}

void PoolSurvey::enqueue(FoundGate gate) {
  attached_.insert(gate.child);
  ownership_->reserve_home(gate.child);
  queue_.push_back(std::move(gate));
}

// Parents come first, since their intents may change the headers of their children.
void PoolSurvey::survey_queued(Depth depth) {
  for (; !queue_.empty(); queue_.pop_front()) {
    const FoundGate& gate = queue_.front();
    Territory territory = ownership_->lend(gate.child);
    territory.path = gate.path;
    if (gate.inode != 0 || territory.is_root()) territory.gate = gate.inode;
    if (!replayed_.contains(territory.id))
      replayed_[territory.id] = replay_intents(territory, may_write_);
    territory.bad_intents = replayed_[territory.id];
    const Survey& survey =
        coffers_.emplace_back(survey_coffer(territory, neighbours_of(territory), depth, progress_));
    ownership_->end_loan(territory.id, survey.claims);
    for (const FoundGate& next : survey.gates) {
      // The walk may have claimed a home that had lost both its witnesses. Then it was none.
      if (ownership_->can_be_home(next.child)) enqueue(next);
    }
  }
}

Neighbours PoolSurvey::neighbours_of(const Territory& territory) const {
  Neighbours neighbours{.judge = [this](Offset gate, CofferId id) { return judge(gate, id); }};
  for (const CofferId id : named_) {
    if (!is_lost(id)) continue;
    const Offset gate = recover_gate(pool_, id).value_or(0);
    if (territory.pool.can_hold(gate, kInodeBytes)) neighbours.gates.emplace(gate, id);
  }
  return neighbours;
}

GateStanding PoolSurvey::judge(Offset gate, CofferId child) const {
  if (!ownership_->can_be_home(child) || attached_.contains(child)) return GateStanding::kDenied;
  const std::optional<Offset> its_gate = recover_gate(pool_, child);
  if (its_gate == gate) return GateStanding::kConfirmed;
  const bool is_deleted = !ownership_->is_in_table(child) &&
                          read_word(pool_, owner_word_at(child)) == seal(kFreeExtent);
  const bool has_rival = its_gate && is_gate_to(pool_, *its_gate, child);
  return is_deleted || has_rival ? GateStanding::kDenied : GateStanding::kUnopposed;
}

// True of a coffer that must be kept, and that no gate has led to so far.
bool PoolSurvey::is_lost(CofferId id) const {
  if (attached_.contains(id) || !ownership_->can_be_home(id) || recover_gate(pool_, id) == 0U) {
    return false;
  }
  if (ownership_->is_in_table(id)) return true;
  return std::ranges::binary_search(named_, id) &&
         read_word(pool_, owner_word_at(id)) != seal(kFreeExtent) && is_of_this_pool(pool_, id);
}

// So that nested coffers stay in one piece. In a cycle, any of them will do.
CofferId PoolSurvey::topmost_lost(CofferId id) const {
  for (std::set<CofferId> seen = {id};;) {
    const CofferId parent = ownership_->owner_at(recover_gate(pool_, id).value_or(0));
    if (!is_lost(parent) || !seen.insert(parent).second) return id;
    id = parent;
  }
}

// The coffer where its gate was, if that is known.
Survey& PoolSurvey::host_for(CofferId id) {
  const CofferId parent = ownership_->owner_at(recover_gate(pool_, id).value_or(0));
  const auto host = std::ranges::find_if(coffers_, [&](const Survey& survey) {
    return survey.territory.id == parent && survey.state.mode != CofferMode::kDirect;
  });
  return host == coffers_.end() ? coffers_.front() : *host;
}

std::vector<bool> PoolSurvey::claimed_extents() const {
  std::vector<bool> is_claimed(pool_.extent_count());
  for (const Survey& survey : coffers_) {
    for (const std::uint32_t extent : survey.claims.extents()) is_claimed[extent] = true;
  }
  return is_claimed;
}

void PoolSurvey::mend_pool_words() {
  Editor editor(*this, coffers_.front());
  std::uint64_t generation_max = 0;
  for (const Survey& survey : coffers_) {
    generation_max = std::max(generation_max, survey.generation_max);
  }
  if (read_generation_limit(pool_).value_or(0) <= generation_max) {
    // Deleted files had generations too, and a file handle may remember one.
    constexpr std::uint64_t kMargin = 1 << 30;
    editor.store(generation_limit_at(), seal(std::min(generation_max + kMargin, kGenerationEnd)));
  }

  const auto is_home = [&](std::uint32_t extent) { return ownership_->is_in_table(extent); };
  std::vector<std::uint32_t> homes;
  for (std::uint32_t extent = 0; extent < pool_.extent_count(); ++extent) {
    const std::uint64_t word = seal(extent < pool_.root_coffer() ? kPoolExtent : kFreeExtent);
    if (is_taken_[extent] || read_word(pool_, owner_word_at(extent)) == word) continue;
    if (is_home(extent)) {
      homes.push_back(extent);
    } else {
      editor.store(owner_word_at(extent), word);
    }
  }
  // As when a coffer is deleted, its home goes last.
  editor.fence();
  for (const std::uint32_t home : homes) editor.store(owner_word_at(home), seal(kFreeExtent));
  editor.fence();
}

std::optional<std::uint32_t> PoolSurvey::take_extent(CofferId id) {
  const auto first = is_taken_.begin() + pool_.root_coffer();
  const auto extent =
      static_cast<std::uint32_t>(std::find(first, is_taken_.end(), false) - is_taken_.begin());
  if (extent == is_taken_.size()) return std::nullopt;
  is_taken_[extent] = true;
  ownership_->give(extent, id);
  return extent;
}

std::uint64_t PoolSurvey::take_generation() {
  // A crash may keep the inode and lose this store. The next run then raises the limit.
  const std::uint64_t generation =
      std::min(pool_.unseal(generation_limit_at()), kGenerationEnd - 1);
  Editor(*this, coffers_.front()).store(generation_limit_at(), seal(generation + 1));
  return generation;
}

}  // namespace pmfuse
