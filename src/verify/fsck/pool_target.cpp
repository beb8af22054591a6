#include "verify/fsck/pool_target.h"

#include <algorithm>

#include <fmt/format.h>

#include "verify/fsck/checking/faults.h"
#include "verify/fsck/reading/correction.h"
#include "verify/fsck/reading/index_listing.h"
#include "verify/fsck/reading/inode_recovery.h"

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

void PoolTarget::check() {
  errors_ = pool_word_errors(pool_);
  const bool table_looks_sound = errors_.empty();
  coffers_.clear();
  replayed_.clear();
  ownership_.emplace(pool_);
  named_ = ownership_->named_coffers();
  if (ownership_->has_doubts()) {
    // Salvage in one coffer could claim an extent of doubtful owner that another coffer's pointers
    // lead to. So a first pass follows only pointers, and gives out those extents.
    check_tree(CheckDepth::kReachable);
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
      const std::uint64_t word = read_owner_word(pool_, extent);
      if (word != seal(kFreeExtent) && can_be_coffer(pool_, extent))
        visit(extent, coffer_named_by(static_cast<CofferId>(word)));
    }
  };
  for_each_listed_extent([&](std::uint32_t extent, CofferId) { progress_.expect(pool_, extent); });
  check_tree(CheckDepth::kSalvage);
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

void PoolTarget::check_tree(CheckDepth depth) {
  coffers_.clear();
  attached_.clear();
  enqueue({0, pool_.root_coffer(), "/"});
  check_queued(depth);
  for (const CofferId named : named_) {
    while (is_lost(named)) {
      const CofferId id = topmost_lost(named);
      const std::string path = fmt::format("#{}", root_inode_at(id) / kInodeBytes);
      CheckResult& parent_result = parent_for(id);
      parent_result.errors.push_back(fault::kLostCoffer.at(gate_link_at(id), path));
      parent_result.plan.lost_coffers.push_back(id);
      enqueue({0, id, path});
      check_queued(depth);
    }
  }
}

void PoolTarget::enqueue(FoundGate gate) {
  attached_.insert(gate.child);
  ownership_->reserve_home(gate.child);
  queue_.push_back(std::move(gate));
}

// Parents come first, since their intents may change the headers of their children.
void PoolTarget::check_queued(CheckDepth depth) {
  for (; !queue_.empty(); queue_.pop_front()) {
    const FoundGate& gate = queue_.front();
    CofferScope scope = ownership_->open_scope(gate.child);
    scope.path = gate.path;
    scope.reads_data = depth == CheckDepth::kSalvage;
    if (gate.inode != 0 || scope.is_root()) scope.gate = gate.inode;
    if (!replayed_.contains(scope.id)) replayed_[scope.id] = replay_intents(scope, may_write_);
    scope.bad_intents = replayed_[scope.id];
    const CheckResult& result =
        coffers_.emplace_back(check_coffer(scope, children_of(scope), depth, progress_));
    ownership_->close_scope(scope.id, result.claims);
    for (const FoundGate& next : result.gates) {
      // If neither the table nor a map says whose the child's home is, the parent's walk may have
      // claimed objects in that extent. The extent is then the parent's, and no home.
      if (ownership_->can_be_home(next.child)) enqueue(next);
    }
  }
}

ChildCoffers PoolTarget::children_of(const CofferScope& scope) const {
  ChildCoffers children{
      .match_gate = [this](Offset gate, CofferId id) { return match_gate(gate, id); }};
  for (const CofferId id : named_) {
    if (!is_lost(id)) continue;
    const Offset gate = recover_gate(pool_, id).value_or(0);
    if (scope.pool.can_hold(gate, kInodeBytes)) children.gates.emplace(gate, id);
  }
  return children;
}

GateMatch PoolTarget::match_gate(Offset gate, CofferId child) const {
  if (!ownership_->can_be_home(child) || attached_.contains(child)) return GateMatch::kDenied;
  const std::optional<Offset> its_gate = recover_gate(pool_, child);
  if (its_gate == gate) return GateMatch::kConfirmed;
  const bool is_deleted =
      !ownership_->is_in_table(child) && read_owner_word(pool_, child) == seal(kFreeExtent);
  const bool has_other_gate = its_gate && is_gate_to(pool_, *its_gate, child);
  return is_deleted || has_other_gate ? GateMatch::kDenied : GateMatch::kUnopposed;
}

// True of a coffer that must be kept, and that no gate has led to so far.
bool PoolTarget::is_lost(CofferId id) const {
  if (attached_.contains(id) || !ownership_->can_be_home(id) || recover_gate(pool_, id) == 0U) {
    return false;
  }
  if (ownership_->is_in_table(id)) return true;
  return std::ranges::binary_search(named_, id) &&
         read_owner_word(pool_, id) != seal(kFreeExtent) && is_of_this_pool(pool_, id);
}

// Returns the highest lost ancestor of a lost coffer. Adopting that ancestor keeps the coffers
// below it in their places. In a cycle, any member will do.
CofferId PoolTarget::topmost_lost(CofferId id) const {
  for (std::set<CofferId> seen = {id};;) {
    const CofferId parent = ownership_->owner_at(recover_gate(pool_, id).value_or(0));
    if (!is_lost(parent) || !seen.insert(parent).second) return id;
    id = parent;
  }
}

// The coffer that is to adopt a lost coffer: the one that held its gate, or else the root coffer.
CheckResult& PoolTarget::parent_for(CofferId id) {
  const CofferId parent = ownership_->owner_at(recover_gate(pool_, id).value_or(0));
  const auto parent_result = std::ranges::find_if(coffers_, [&](const CheckResult& result) {
    return result.scope.id == parent && result.state.mode != CofferMode::kDirect;
  });
  return parent_result == coffers_.end() ? coffers_.front() : *parent_result;
}

std::vector<bool> PoolTarget::claimed_extents() const {
  std::vector<bool> is_claimed(pool_.extent_count());
  for (const CheckResult& result : coffers_) {
    for (const std::uint32_t extent : result.claims.extents()) is_claimed[extent] = true;
    for (const std::uint32_t extent : result.claims.whole_extents()) is_claimed[extent] = true;
  }
  return is_claimed;
}

void PoolTarget::fix_pool_words() {
  Editor editor(*this, coffers_.front());
  std::uint64_t generation_max = 0;
  for (const CheckResult& result : coffers_) {
    generation_max = std::max(generation_max, result.generation_max);
  }
  if (read_generation_limit(pool_).value_or(0) <= generation_max) {
    // Deleted files had generations too, and a file handle may remember one.
    constexpr std::uint64_t kMargin = 1 << 30;
    editor.store(generation_limit_at(), seal(std::min(generation_max + kMargin, kGenerationEnd)));
  }

  const auto is_home = [&](std::uint32_t extent) { return ownership_->is_in_table(extent); };
  std::vector<std::uint32_t> homes;
  for (std::uint32_t extent = 0; extent < pool_.extent_count(); ++extent) {
    const std::uint64_t word =
        seal(pool_.table().is_pool_extent(extent) ? kPoolExtent : kFreeExtent);
    if (is_taken_[extent] || read_owner_word(pool_, extent) == word) continue;
    if (is_home(extent)) {
      homes.push_back(extent);
    } else {
      editor.store(pool_.owner_word_at(extent), word);
    }
  }
  // As when a coffer is deleted, its home goes last.
  editor.fence();
  for (const std::uint32_t home : homes) editor.store(pool_.owner_word_at(home), seal(kFreeExtent));
  editor.fence();
}

std::optional<std::uint32_t> PoolTarget::take_extent(CofferId id) {
  for (std::uint32_t extent = pool_.root_coffer(); extent < is_taken_.size(); ++extent) {
    if (is_taken_[extent] || pool_.table().is_pool_extent(extent) ||
        !pool_.medium().probe(extent * kExtentBytes, kPageBytes)) {
      continue;
    }
    is_taken_[extent] = true;
    ownership_->give(extent, id);
    return extent;
  }
  return std::nullopt;
}

std::uint64_t PoolTarget::take_generation() {
  // A crash may keep the inode and lose this store. The next run then raises the limit.
  const std::uint64_t generation =
      std::min(pool_.unseal(generation_limit_at()), kGenerationEnd - 1);
  Editor(*this, coffers_.front()).store(generation_limit_at(), seal(generation + 1));
  return generation;
}

}  // namespace pmfuse
