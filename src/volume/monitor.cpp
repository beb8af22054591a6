#include "volume/monitor.h"

#include <algorithm>
#include <thread>

#include "volume/coffer_table.h"

namespace pmfuse {
namespace {

constexpr std::chrono::seconds kFreesWaitMax{2};
// For all that one survey has to try again.
constexpr std::chrono::seconds kRetriesWaitMax{1};
constexpr std::chrono::microseconds kRetryStep{100};

}  // namespace

PoolStatus Monitor::look() { return survey(Detail::kState, kFreeExtent); }

PoolStatus Monitor::measure(CofferId with_space) { return survey(Detail::kExtents, with_space); }

void Monitor::remember(CofferId id) { survey(Detail::kState, id); }

PoolStatus Monitor::survey(Detail detail, CofferId with_space) {
  const Clock::time_point deadline = Clock::now() + kRetriesWaitMax;
  const std::vector<CofferId> ids = volume_.coffers().ids();
  for (const CofferId id : ids) {
    // A coffer that is frozen, and that nobody has had remembered, will thaw in a moment.
    while (!update(id, id == with_space ? Detail::kSpace : detail) && Clock::now() < deadline)
      std::this_thread::sleep_for(kRetryStep);
  }
  for (const CofferId id : ids) update_path(id, deadline);

  const std::scoped_lock lock(mutex_);
  const std::vector<CofferId> left = volume_.coffers().ids();
  for (auto at = seen_.begin(); at != seen_.end();) {
    const bool has_gone = std::ranges::count(left, at->first) == 0;
    if (has_gone) retire(at->second);
    at = has_gone ? seen_.erase(at) : std::next(at);
  }
  PoolStatus pool{.counts = retired_};
  pool.counts.medium = volume_.coffers().pool.medium().counts();
  for (const CofferId id : left) {
    const auto found = seen_.find(id);
    if (found == seen_.end()) continue;
    const CofferStatus& coffer = pool.coffers.emplace_back(found->second.status);
    pool.counts += coffer.counts;
    pool.counts.stopped |= coffer.info.state == CofferState::kBroken;
  }
  return pool;
}

// EAGAIN if the coffer is frozen and has never been seen.
Result<> Monitor::update(CofferId id, Detail detail) {
  const std::scoped_lock lock(mutex_);
  const Result<CofferGuard> guard = volume_.coffers().try_guard(id);
  if (!guard && guard.error() == ESTALE) return {};
  const bool is_frozen = !guard && guard.error() == EAGAIN;
  if (is_frozen && !seen_.contains(id)) return refuse(EAGAIN);
  Seen& seen = seen_[id];
  CofferStatus& status = seen.status;
  status.is_frozen = is_frozen;
  if (is_frozen) return {};

  Coffer* const coffer = guard ? &guard->coffer : nullptr;
  const std::uint64_t serial = coffer != nullptr ? coffer->serial : 0;
  if (std::exchange(seen.serial, serial) != serial) retire(seen);
  status.info = volume_.admin().describe_entered(id, coffer);
  if (coffer == nullptr) return {};
  FileSystem& fs = coffer->fs();
  status.counts = coffer->statistics();
  status.lateness =
      status.counts.backlog_records != 0 ? fs.persister.lateness() : std::chrono::milliseconds(0);
  if (detail == Detail::kState) return {};
  try {
    status.occupancy = fs.space->occupancy();
    status.free_pages = fs.space->usage().free_pages;
    if (detail == Detail::kSpace) status.space = fs.count_space();
  } catch (const Damage& damage) {
    fs.health.report(damage);
    status = {.info = volume_.admin().describe_entered(id, coffer),
              .path = status.path,
              .counts = coffer->statistics()};
  }
  return {};
}

// The coffer that was seen has been closed. Its counts stay in the totals, which must never fall.
void Monitor::retire(Seen& seen) {
  Statistics last = seen.status.counts;
  last.backlog_records = last.backlog_limit = last.cached_inodes = 0;
  last.reclaim_pending = last.stopped = false;
  retired_ += last;
  seen.status = {.info = seen.status.info, .path = seen.status.path};
  // A repair moves directories without reporting it.
  for (auto& [id, other] : seen_) other.path_as_of.reset();
}

// Finding a path means reading the directories on it, so that is done only after one has changed.
void Monitor::update_path(CofferId id, Clock::time_point deadline) {
  for (;; std::this_thread::sleep_for(kRetryStep)) {
    const std::scoped_lock lock(mutex_);
    const auto found = seen_.find(id);
    const std::uint64_t changes = volume_.directory_changes().count();
    if (found == seen_.end() || found->second.path_as_of == changes) return;
    Seen& seen = found->second;
    const Result<std::string> path = volume_.admin().path_of_coffer(id, /*may_wait=*/false);
    if (path) {
      seen.status.path = *path;
      seen.path_as_of = changes;
      return;
    }
    const bool is_brief = path.error() == EBUSY || (path.error() == EAGAIN && !seen.status.path);
    if (!is_brief || Clock::now() >= deadline) return;
  }
}

void Monitor::await_frees(const std::vector<CofferId>& ids) {
  const Clock::time_point deadline = Clock::now() + kFreesWaitMax;
  for (const CofferId id : ids) {
    const Result<CofferGuard> guard = volume_.coffers().try_guard(id);
    if (!guard) continue;
    FileSystem& fs = (*guard)->fs();
    const auto wait_while = [&](const auto& is_pending) {
      while (is_pending() && !fs.health.has_failed() && Clock::now() < deadline &&
             fs.persister.lateness() < kFreesWaitMax)
        std::this_thread::sleep_for(kRetryStep);
    };
    wait_while([&] { return fs.is_destroying(); });
    if (!fs.persister.has_pending_frees()) continue;
    const std::vector<RecordId> records = fs.persister.pending();
    fs.persister.wake_threads();
    for (const RecordId record : records)
      wait_while([&] { return !fs.persister.is_durable(record); });
  }
}

}  // namespace pmfuse
