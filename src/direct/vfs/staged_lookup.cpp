// Counting heat, searching the pivot pool, and keeping the pool up to date.

#include "direct/vfs/staged_lookup.h"

#include <algorithm>
#include <cstring>
#include <tuple>

#include "core/fs/directory_changes.h"

namespace pmfuse::client {
namespace {

// The length of the common prefix, which is known to be at least `from`.
std::size_t shared_bytes(std::string_view a, std::string_view b, std::size_t from) {
  const std::size_t end = std::min(a.size(), b.size());
  while (from + 8 <= end && std::memcmp(a.data() + from, b.data() + from, 8) == 0) from += 8;
  while (from < end && a[from] == b[from]) ++from;
  return from;
}

}  // namespace

void Heat::nominate(Engine& engine, Ino start, std::string_view path, std::size_t counter) {
  if (candidates_.size() == kCandidatesMax) {
    const auto coolest = std::min_element(
        candidates_.begin(), candidates_.end(), [&](const Candidate& a, const Candidate& b) {
          return counters_[a.counter].heat < counters_[b.counter].heat;
        });
    threshold_ = counters_[coolest->counter].heat + kMargin;
    if (counters_[counter].heat <= threshold_) return;
    counters_[coolest->counter].is_candidate = false;
    candidates_.erase(coolest);
  }
  // The walk's caller holds `start` only until the walk ends, so the candidate takes its own
  // reference.
  if (!engine.lookup(start, ".")) return;
  InodeRef start_ref = InodeRef::adopt(engine, start);
  candidates_.push_back({std::move(start_ref), std::string(path), counter});
  counters_[counter].is_candidate = true;
}

std::vector<Heat::Candidate> Heat::take_candidates() {
  counters_ = {};
  threshold_ = kMargin;
  return std::exchange(candidates_, {});
}

Pivot Pivot::build(Engine& engine, const Credentials& caller, Ino start, std::string path) {
  Pivot pivot{start, std::move(path)};
  std::string_view rest = pivot.path;
  Ino parent = start;
  for (std::string_view name = "."; !name.empty() && name != ".."; name = take_name(rest)) {
    const Result<Stat> stat = engine.lookup(parent, name);
    if (!stat) break;
    InodeRef inode = InodeRef::adopt(engine, stat->ino);
    const Result<Rights> rights = rights_to(engine, caller, *stat);
    if (!rights || stat->is_mount_point) break;
    const Ino first =
        pivot.components.size() < 2 ? stat->ino : pivot.components[1].first_below_start;
    pivot.components.push_back(
        {{std::move(inode), *rights}, pivot.path.size() - rest.size(), first});
    if (!rights->may_search) break;
    parent = stat->ino;
  }
  return pivot;
}

PivotPool::PivotPool(std::vector<Pivot> pivots) : pivots_(std::move(pivots)) {
  std::sort(pivots_.begin(), pivots_.end(), [](const Pivot& a, const Pivot& b) {
    return std::tie(a.start, a.path) < std::tie(b.start, b.path);
  });
  const Pivot* previous = nullptr;
  for (Pivot& pivot : pivots_) {
    const bool follows = previous != nullptr && previous->start == pivot.start;
    pivot.overlap = follows ? shared_bytes(previous->path, pivot.path, 0) : 0;
    for (const Pivot::Component& component : pivot.components)
      may_hold_.set(component.directory.inode.ino() % kFilterBits);
    previous = &pivot;
  }
}

const Pivot::Component* PivotPool::nearest(Ino start, std::string_view path) const {
  const Pivot* best = nullptr;
  std::size_t matched = 0;
  for (const Pivot& pivot : pivots_) {
    if (pivot.start != start) continue;
    // So far `path` matches `matched` bytes of the previous pivot. This pivot differs from that one
    // earlier, and the pool is sorted, so neither this pivot nor a later one can match more.
    if (pivot.overlap < matched) break;
    // This pivot has the same byte as the previous one where `path` differed, so it matches no
    // more.
    if (pivot.overlap > matched) continue;
    const std::size_t shared = shared_bytes(pivot.path, path, matched);
    if (best == nullptr || shared > matched) best = &pivot;
    matched = shared;
    if (matched == path.size()) break;
  }
  if (best == nullptr) return nullptr;
  for (auto component = best->components.rbegin(); component != best->components.rend();
       ++component) {
    if (component->end <= matched) return &*component;
  }
  return nullptr;
}

void PivotPool::invalidate_from(Ino directory) {
  if (!may_hold_[directory % kFilterBits]) return;
  for (Pivot& pivot : pivots_) {
    const auto first_invalid = std::find_if(
        pivot.components.begin(), pivot.components.end(),
        [&](const auto& component) { return component.directory.inode.ino() == directory; });
    pivot.components.erase(first_invalid, pivot.components.end());
  }
}

Stage::Stage(Engine& engine)
    : engine_(engine), changes_(engine.directory_changes()), changes_seen_(changes_.count()) {}

void Stage::prepare(const Credentials& caller) {
  // The count of changes is read before any pivot is built. If another process changes a directory
  // after a new pivot has read it, that change has a later number, so the next prepare() sees it
  // and cuts the pivot.
  if (const std::uint64_t count = changes_.count(); count != changes_seen_) {
    if (!changes_.for_each(changes_seen_, count, [&](Ino ino) { pool.invalidate_from(ino); }))
      clear_pool();
    changes_seen_ = count;
  }
  if (std::exchange(caller_, &caller) != &caller) clear_pool();
  if (++calls_ > period_) renew_pool();
}

void Stage::clear_pool() {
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
    // A pivot covers its ancestors too, so skip a candidate that lies above another.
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
    if (!pivot.components.empty()) pivots.push_back(std::move(pivot));
  }
  pool = PivotPool(std::move(pivots));
}

StageSet::Lease StageSet::take(Engine& engine) {
  thread_local std::size_t last_used = 0;
  for (std::size_t tries = 0; tries < slots_.size(); ++tries) {
    Slot& slot = slots_[last_used];
    if (!slot.is_taken.exchange(true, std::memory_order_acquire)) {
      Lease lease(&slot);
      if (!slot.stage) slot.stage = std::make_unique<Stage>(engine);
      return lease;
    }
    last_used = (last_used + 1) % slots_.size();
  }
  return nullptr;
}

void StageSet::abandon() {
  for (Slot& slot : slots_) {
    if (!slot.stage) continue;
    for (Heat::Candidate& candidate : slot.stage->heat.take_candidates()) candidate.start.abandon();
    for (Pivot& pivot : slot.stage->pool.take_all()) {
      for (Pivot::Component& component : pivot.components) component.directory.inode.abandon();
    }
  }
}

WalkCounts StageSet::counts() {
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
