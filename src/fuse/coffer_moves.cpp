#include "fuse/coffer_moves.h"

#include <algorithm>

#include "fuse/callers.h"
#include "volume/coffer_table.h"

namespace pmfuse {
namespace {

constexpr std::size_t kProcessesBetweenPrunings = 1024;

// Stands for every thread outside the daemon's pid namespace.
constexpr pid_t kUnseenThreads = 0;

// A coffer whose medium has failed can never be persisted. It holds up a process's removals
// elsewhere only if the process used it this lately, since a copy that went on for longer would
// have failed.
constexpr std::time_t kMoveSecondsMax = 60;

}  // namespace

void CofferMoves::note_destination(pid_t thread, Ino ino) {
  const CofferId coffer = engine_.coffer_of(ino);
  const pid_t process = process_of(thread);
  const std::scoped_lock lock(mutex_);
  if (processes_.size() > prune_at_) {
    std::erase_if(processes_, [](const auto& entry) { return has_ended(entry.first); });
    prune_at_ = 2 * processes_.size() + kProcessesBetweenPrunings;
  }
  Process& mover = processes_[process];
  mover.has_threads |= thread != process || thread == kUnseenThreads;
  Destinations& used = mover.destinations;
  auto* const found = std::ranges::find(used, coffer, &Destination::coffer);
  (found == used.end() ? used.emplace_back() : *found) = Destination{coffer, std::time(nullptr)};
}

Result<> CofferMoves::prepare_removal(pid_t thread, Ino directory) {
  const CofferId source = engine_.coffer_of(directory);
  const auto is_source = [&](const Destination& one) { return one.coffer == source; };
  const pid_t process = process_of(thread);
  std::unique_lock lock(mutex_);
  const auto found = processes_.find(process);
  if (found == processes_.end() || std::ranges::all_of(found->second.destinations, is_source))
    return {};
  Destinations used = found->second.destinations;
  lock.unlock();

  for (const Destination& one : used) {
    const CofferId heir = engine_.coffers().heir_of(one.coffer);
    const Result<> synced = is_source(one) ? Result<>() : engine_.sync(heir);
    if (!synced && std::time(nullptr) - one.last_used <= kMoveSecondsMax) return synced;
  }
  if (thread != process) return {};
  used.erase(std::partition(used.begin(), used.end(), is_source), used.end());
  lock.lock();
  if (Process& mover = processes_[process]; !mover.has_threads) mover.destinations = used;
  return {};
}

}  // namespace pmfuse
