// Checking and repairing one coffer, while the others serve.
//
// It stores only to the coffer's extents and to their words in the table. Beyond them it reads the
// superblock, the generation limit, and two words of each coffer that one of its gates names.
#include <algorithm>

#include "check/faults.h"
#include "check/mend.h"
#include "check/repair.h"
#include "engine/engine.h"
#include "format/superblock.h"

namespace pmfuse {
namespace {

class HeldSurvey final : public RepairScope {
 public:
  HeldSurvey(const Pool& pool, const HeldCoffer& held, const FsckOptions& options)
      : RepairScope(options),
        held_(held),
        owners_(pool.extent_count()),
        territory_{owners_.view(pool, held.id), held.id, held.extents, options.coffer_path} {
    for (const std::uint32_t extent : held.extents) owners_.set(extent, held.id);
    if (held.gate != 0 || territory_.is_root()) territory_.gate = held.gate;
  }

  const Territory& territory() const { return territory_; }

  void survey() override {
    std::ranges::sort(territory_.extents);
    territory_.bad_intents = unfinished_intents(territory_);
    progress_.start_pass();
    for (const std::uint32_t extent : territory_.extents) progress_.expect(pool(), extent);
    Neighbours neighbours{.judge = [this](Offset gate, CofferId id) { return judge(gate, id); }};
    for (const auto& [gate, child] : held_.children) neighbours.gates.emplace(gate, child);
    coffers_.clear();
    const Survey& survey =
        coffers_.emplace_back(survey_coffer(territory_, neighbours, Depth::kSalvage, progress_));
    progress_.finish_pass();

    errors_.clear();
    const auto unlisted = std::ranges::find_if(
        territory_.extents, [&](std::uint32_t extent) { return has_bad_word(extent); });
    if (unlisted != territory_.extents.end()) {
      errors_.push_back(fault::kTable.at(owner_word_at(*unlisted), territory_.name()));
    }
    for (const auto& [gate, child] : held_.children) {
      if (std::ranges::count(survey.gates, child, &FoundGate::child) != 0) continue;
      errors_.push_back(fault::kLostCoffer.at(gate_link_at(child), territory_.name()));
    }
    spare_ = territory_.extents;
    std::erase_if(spare_, [&](std::uint32_t extent) { return survey.claims.map_of(extent); });
  }

  // True if the remedy for some error lies outside the coffer.
  bool needs_whole_pool(const std::vector<Finding>& errors) const {
    const Survey& survey = coffers_.front();
    const auto lies_outside = [&](const Finding& error) {
      return fault::kGeneration.is(error) || fault::kLostCoffer.is(error) ||
             (fault::kGateLink.is(error) && !survey.plan.words.contains(error.offset));
    };
    // Cutting a pointer that is sound, because the table is not, would lose what it leads to.
    const auto may_be_ours = [&](std::uint32_t extent) {
      if (!can_be_coffer(pool(), extent)) return false;
      const std::uint64_t word = read_word(pool(), owner_word_at(extent));
      return !is_sealed(word) || coffer_named_by_map(pool(), extent) == held_.id;
    };
    // Only a walk of the other coffers can tell that none of them has a better right to it.
    const auto may_be_theirs = [&](std::uint32_t extent) {
      if (read_word(pool(), owner_word_at(extent)) == seal(kFreeExtent)) return false;
      const CofferId named = coffer_named_by_map(pool(), extent);
      return named != held_.id && (named != kNoCoffer || has_bad_word(extent));
    };
    return !read_generation_limit(pool()) || std::ranges::any_of(errors, lies_outside) ||
           std::ranges::any_of(held_.extents, may_be_theirs) ||
           std::ranges::any_of(survey.foreign_extents, may_be_ours);
  }

  void mend_pool_words() override {
    Editor editor(*this, coffers_.front());
    for (const std::uint32_t extent : spare_) {
      if (has_bad_word(extent)) editor.store(owner_word_at(extent), seal(kFreeExtent));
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
      territory_.extents.push_back(*extent);
    }
    return extent;
  }

  std::uint64_t take_generation() override { return held_.take_generation(); }

 private:
  const Pool& pool() const { return territory_.pool; }

  bool has_bad_word(std::uint32_t extent) const {
    const std::uint64_t word = read_word(pool(), owner_word_at(extent));
    return word != seal(held_.id) && word != seal(kFreeExtent);
  }

  // While this coffer is held, none of its children can come or go.
  GateStanding judge(Offset gate, CofferId child) const {
    if (!can_be_coffer(pool(), child)) return GateStanding::kDenied;
    const std::optional<Offset> its_gate = recover_gate(pool(), child);
    if (its_gate == gate) return GateStanding::kConfirmed;
    const std::uint64_t word = read_word(pool(), owner_word_at(child));
    const bool is_absent = is_sealed(word) && word != seal(child);
    const Pool whole(pool().medium(), pool().superblock());
    const bool has_rival = its_gate && is_gate_to(whole, *its_gate, child);
    return is_absent || has_rival ? GateStanding::kDenied : GateStanding::kUnopposed;
  }

  const HeldCoffer& held_;
  OwnerArray owners_;
  Territory territory_;
  std::vector<std::uint32_t> spare_;  // Held, but not claimed.
};

FsckReport check_held(const Pool& pool, const HeldCoffer& held, const FsckOptions& options) {
  HeldSurvey scope(pool, held, options);
  scope.survey();
  FsckReport report = scope.report();
  report.total_bytes = held.extents.size() * kExtentBytes;
  report.is_mounted = true;
  // Leaks are the engine's to reclaim: some are files that are still open.
  if (report.errors.empty()) return report;

  const bool has_bad_blocks = std::ranges::any_of(held.extents, [&](std::uint32_t extent) {
    return held.medium.is_lost(extent * kExtentBytes, kExtentBytes) ||
           held.medium.is_lost(owner_word_at(extent), 8);
  });
  if (auto reason = obstacle_to_repair(pool, has_bad_blocks, options.mode, report.errors)) {
    report.advice = *std::move(reason);
  } else if (scope.needs_whole_pool(report.errors)) {
    report.advice =
        "the damage reaches beyond this coffer; unmount the pool and run fsck.pmfuse -y";
  } else if (options.mode != FsckMode::kCheck && !held.may_write) {
    report.advice = "the coffer may not be changed; unmount the pool and run fsck.pmfuse -y";
  } else if (options.mode != FsckMode::kCheck) {
    const bool had_intents = !scope.territory().bad_intents.empty();
    replay_intents(scope.territory(), /*may_write=*/true);
    if (had_intents) scope.survey();
    repair(scope, report);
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
