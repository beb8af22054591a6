#include "client/stage.h"

#include <algorithm>

#include "share/directory_changes.h"

namespace pmfuse::client {

Stage::Stage(Engine& engine)
    : engine_(engine), changes_(engine.directory_changes()), changes_seen_(changes_.count()) {}

void Stage::prepare(const Credentials& caller) {
  // The count is read before any pivot is built, so a change that a new pivot misses comes later.
  if (const std::uint64_t count = changes_.count(); count != changes_seen_) {
    if (!changes_.for_each(changes_seen_, count, [&](Ino ino) { pool.void_from(ino); }))
      start_over();
    changes_seen_ = count;
  }
  if (std::exchange(caller_, &caller) != &caller) start_over();
  if (++calls_ > period_) renew_pool();
}

void Stage::start_over() {
  pool = {};
  period_ = kFirstPeriod;
}

void Stage::renew_pool() {
  calls_ = 0;
  period_ = std::min(period_ * 2, kLongestPeriod);
  const std::vector<Heat::Candidate> candidates = heat.take_candidates();
  std::vector<Pivot> old_pivots = pool.take_all();
  std::vector<Pivot> pivots;
  for (const Heat::Candidate& candidate : candidates) {
    const Ino start = candidate.start.ino();
    // A pivot serves for its ancestors too.
    if (std::any_of(candidates.begin(), candidates.end(), [&](const Heat::Candidate& other) {
          return other.start.ino() == start && other.path.size() > candidate.path.size() &&
                 other.path.starts_with(candidate.path);
        }))
      continue;
    const auto old = std::find_if(old_pivots.begin(), old_pivots.end(), [&](const Pivot& pivot) {
      return pivot.is_whole() && pivot.start == start && pivot.path == candidate.path;
    });
    Pivot pivot = old != old_pivots.end() ? std::exchange(*old, {})
                                          : Pivot::build(engine_, *caller_, start, candidate.path);
    if (!pivot.steps.empty()) pivots.push_back(std::move(pivot));
  }
  pool = PivotPool(std::move(pivots));
}

Stages::Lease Stages::take(Engine& engine) {
  thread_local std::size_t favourite = 0;
  for (std::size_t tries = 0; tries < slots_.size(); ++tries) {
    Slot& slot = slots_[favourite];
    if (!slot.is_taken.exchange(true, std::memory_order_acquire)) {
      Lease lease(&slot);
      if (!slot.stage) slot.stage = std::make_unique<Stage>(engine);
      return lease;
    }
    favourite = (favourite + 1) % slots_.size();
  }
  return nullptr;
}

void Stages::abandon() {
  for (Slot& slot : slots_) {
    if (!slot.stage) continue;
    for (Heat::Candidate& candidate : slot.stage->heat.take_candidates()) candidate.start.abandon();
    for (Pivot& pivot : slot.stage->pool.take_all()) {
      for (Pivot::Step& step : pivot.steps) step.directory.inode.abandon();
    }
  }
}

WalkCounts Stages::counts() {
  WalkCounts sum;
  for (Slot& slot : slots_) {
    if (slot.is_taken.exchange(true, std::memory_order_acquire)) continue;
    const Lease lease(&slot);
    if (!slot.stage) continue;
    sum.walks += slot.stage->counts.walks;
    sum.from_pivots += slot.stage->counts.from_pivots;
    sum.lookups += slot.stage->counts.lookups;
  }
  return sum;
}

}  // namespace pmfuse::client
