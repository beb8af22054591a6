// Checking and repairing one coffer, while the others serve.
//
// The repair stores only to the coffer's extents and to their words in the table. Beyond those,
// fsck reads the superblock, the generation limit, and two words of each coffer that one of its
// gates names.
#include <algorithm>

#include "format/superblock.h"
#include "verify/fsck/checking/faults.h"
#include "verify/fsck/reading/correction.h"
#include "verify/fsck/reading/inode_recovery.h"
#include "verify/fsck/repairing/repair.h"

namespace pmfuse {
namespace {

class HeldCofferTarget final : public RepairTarget {
 public:
  HeldCofferTarget(const Pool& pool, const HeldCoffer& held, const FsckOptions& options)
      : RepairTarget(options),
        held_(held),
        owners_(pool.extent_count()),
        scope_{owners_.view(pool, held.id), held.id, held.extents, options.coffer_path} {
    for (const std::uint32_t extent : held.extents) owners_.set(extent, held.id);
    std::erase_if(scope_.extents, [&](std::uint32_t extent) {
      if (!is_own_whole(extent)) return false;
      owners_.set(extent, held.id + kWholeExtent);
      scope_.whole_extents.push_back(extent);
      return true;
    });
    scope_.is_free = [this](std::uint32_t extent) {
      return read_owner_word(scope_.pool, extent) == seal(kFreeExtent);
    };
    if (held.gate != 0 || scope_.is_root()) scope_.gate = held.gate;
  }

  const CofferScope& scope() const { return scope_; }

  void check() override {
    std::ranges::sort(scope_.extents);
    // A repair may have freed some.
    std::erase_if(scope_.whole_extents,
                  [&](std::uint32_t extent) { return !is_own_whole(extent); });
    scope_.bad_intents = unfinished_intents(scope_);
    progress_.start_pass();
    for (const std::uint32_t extent : scope_.extents) progress_.expect(pool(), extent);
    ChildCoffers children{
        .match_gate = [this](Offset gate, CofferId id) { return match_gate(gate, id); }};
    for (const auto& [gate, child] : held_.children) children.gates.emplace(gate, child);
    coffers_.clear();
    const CheckResult& result =
        coffers_.emplace_back(check_coffer(scope_, children, CheckDepth::kSalvage, progress_));
    progress_.finish_pass();

    errors_.clear();
    const auto unlisted = std::ranges::find_if(
        scope_.extents, [&](std::uint32_t extent) { return has_bad_word(extent); });
    if (unlisted != scope_.extents.end()) {
      const Offset word = pool().owner_word_at(*unlisted);
      const Fault& cause = pool().medium().is_lost(word, 8) ? fault::kUnreadable : fault::kTable;
      errors_.push_back(cause.at(word, scope_.name()));
    }
    for (const auto& [gate, child] : held_.children) {
      if (std::ranges::count(result.gates, child, &FoundGate::child) != 0) continue;
      errors_.push_back(fault::kLostCoffer.at(gate_link_at(child), scope_.name()));
    }
    spare_ = scope_.extents;
    std::erase_if(spare_, [&](std::uint32_t extent) { return result.claims.map_of(extent); });
  }

  // True if the remedy for some error lies outside the coffer.
  bool needs_whole_pool(const std::vector<Finding>& errors) const {
    const CheckResult& result = coffers_.front();
    const auto lies_outside = [&](const Finding& error) {
      return fault::kGeneration.is(error) || fault::kLostCoffer.is(error) ||
             (fault::kGateLink.is(error) && !result.plan.words.contains(error.offset));
    };
    // A pointer may seem to leave the coffer only because the table is damaged. A repair would cut
    // that sound pointer, and lose what it leads to.
    const auto may_be_ours = [&](std::uint32_t extent) {
      if (!can_be_coffer(pool(), extent)) return false;
      const std::uint64_t word = read_owner_word(pool(), extent);
      return !is_sealed(word) || coffer_named_by_map(pool(), extent) == held_.id;
    };
    // Only a walk of the other coffers can tell that none of them has a better right to the extent.
    const auto may_be_theirs = [&](std::uint32_t extent) {
      if (read_owner_word(pool(), extent) == seal(kFreeExtent)) return false;
      if (is_own_whole(extent)) return false;
      const CofferId named = coffer_named_by_map(pool(), extent);
      return named != held_.id && (named != kNoCoffer || has_bad_word(extent));
    };
    const auto is_unlisted = [&](std::uint32_t extent) { return !is_own_whole(extent); };
    return !read_generation_limit(pool()) ||
           std::ranges::any_of(result.claims.whole_extents(), is_unlisted) ||
           std::ranges::any_of(errors, lies_outside) ||
           std::ranges::any_of(held_.extents, may_be_theirs) ||
           std::ranges::any_of(result.foreign_extents, may_be_ours);
  }

  void fix_pool_words() override {
    Editor editor(*this, coffers_.front());
    for (const std::uint32_t extent : spare_) {
      if (has_bad_word(extent)) editor.store(pool().owner_word_at(extent), seal(kFreeExtent));
    }
    for (const std::uint32_t extent : scope_.whole_extents) {
      if (!coffers_.front().claims.is_whole(extent))
        editor.store(pool().owner_word_at(extent), seal(kFreeExtent));
    }
    editor.fence();
  }

  std::optional<std::uint32_t> take_extent(CofferId id) override {
    if (!spare_.empty()) {
      const std::uint32_t extent = spare_.back();
      spare_.pop_back();
      return extent;
    }
    const std::optional<std::uint32_t> extent = held_.take_extent();
    if (extent) {
      owners_.set(*extent, id);
      scope_.extents.push_back(*extent);
    }
    return extent;
  }

  std::uint64_t take_generation() override { return held_.take_generation(); }

 private:
  const Pool& pool() const { return scope_.pool; }

  bool is_own_whole(std::uint32_t extent) const {
    return read_owner_word(pool(), extent) == seal(held_.id + kWholeExtent);
  }

  bool has_bad_word(std::uint32_t extent) const {
    const std::uint64_t word = read_owner_word(pool(), extent);
    return word != seal(held_.id) && word != seal(kFreeExtent);
  }

  // While this coffer is held, none of its children can come or go.
  GateMatch match_gate(Offset gate, CofferId child) const {
    if (!can_be_coffer(pool(), child)) return GateMatch::kDenied;
    const std::optional<Offset> its_gate = recover_gate(pool(), child);
    if (its_gate == gate) return GateMatch::kConfirmed;
    const std::uint64_t word = read_owner_word(pool(), child);
    const bool is_absent = is_sealed(word) && word != seal(child);
    const Pool whole(pool().medium(), pool().superblock());
    const bool has_other_gate = its_gate && is_gate_to(whole, *its_gate, child);
    return is_absent || has_other_gate ? GateMatch::kDenied : GateMatch::kUnopposed;
  }

  const HeldCoffer& held_;
  OwnerArray owners_;
  CofferScope scope_;
  std::vector<std::uint32_t> spare_;  // Held, but not claimed.
};

FsckReport check_held(const Pool& pool, const HeldCoffer& held, const FsckOptions& options) {
  HeldCofferTarget target(pool, held, options);
  target.check();
  FsckReport report = target.report();
  report.total_bytes = held.extents.size() * kExtentBytes;
  report.is_mounted = true;
  // Leaks are the engine's to reclaim: some are files that are still open.
  if (report.errors.empty()) return report;

  if (is_only_lost_data(report.errors)) {
    report.advice = kLostDataAdvice;
  } else if (auto reason = obstacle_to_repair(pool, options.mode, report.errors)) {
    report.advice = *std::move(reason);
  } else if (target.needs_whole_pool(report.errors)) {
    report.advice =
        "the damage reaches beyond this coffer; unmount the pool and run fsck.pmfuse -y";
  } else if (options.mode != FsckMode::kCheck && !held.may_write) {
    report.advice = "the coffer may not be changed; unmount the pool and run fsck.pmfuse -y";
  } else if (options.mode != FsckMode::kCheck) {
    const bool had_intents = !target.scope().bad_intents.empty();
    replay_intents(target.scope(), /*may_write=*/true);
    if (had_intents) target.check();
    repair(target, report);
  }
  return report;
}

}  // namespace

Outcome<FsckReport> fsck_coffer(const HeldCoffer& held, const FsckOptions& options) {
  const FoundSuperblock found = PMFUSE_TRY(find_superblock(held.medium));
  try {
    return check_held(Pool(held.medium, found.superblock), held, options);
  } catch (const Damage& damage) {
    return problem(EIO, std::string(damage.what) + "; check the device, and run fsck.pmfuse");
  }
}

}  // namespace pmfuse
