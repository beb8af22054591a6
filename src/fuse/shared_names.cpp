#include "fuse/shared_names.h"

#include <algorithm>

namespace pmfuse {
namespace {

using SweepClock = std::chrono::steady_clock;

constexpr SweepClock::duration kSweepPauseMin = std::chrono::seconds(1);
// With many names the pause grows, so that looking takes at most 1% of a CPU.
constexpr int kPausePerSweep = 100;

}  // namespace

void SharedNames::note(Session& session, Ino directory, std::string_view name, const Stat& stat) {
  const CofferId coffer = engine_.coffer_of(stat.ino);
  const std::scoped_lock lock(mutex_);
  if (is_stopped_) return;
  if (session_ == nullptr) {
    session_ = &session;
    thread_ = std::thread([this] { watch(); });
  }
  if (names_.empty()) changed_.notify_one();
  names_[coffer][{directory, std::string(name)}] = {stat.ino, stat.generation, ++last_serial_};
}

void SharedNames::stop() {
  {
    const std::scoped_lock lock(mutex_);
    is_stopped_ = true;
  }
  changed_.notify_one();
  if (thread_.joinable()) thread_.join();
}

void SharedNames::watch() {
  pthread_setname_np(pthread_self(), "pmfuse-names");
  SweepClock::duration pause = kSweepPauseMin;
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return is_stopped_ || !names_.empty(); });
    if (changed_.wait_for(lock, pause, [&] { return is_stopped_; })) return;
    std::vector<CofferId> coffers;
    coffers.reserve(names_.size());
    for (const auto& [coffer, names] : names_) coffers.push_back(coffer);
    lock.unlock();
    // CPU time, since the wait for a coffer that is being checked is no measure of the work.
    const auto cpu_time = [] {
      timespec now{};
      clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
      return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
    };
    const auto start = cpu_time();
    for (const CofferId coffer : coffers) drop_removed(coffer);
    pause = std::max(kSweepPauseMin, (cpu_time() - start) * kPausePerSweep);
    lock.lock();
  }
}

void SharedNames::drop_removed(CofferId coffer) {
  const Entries entries = entries_of(coffer);
  if (entries.empty()) return;
  std::vector<Ino> held = engine_.held_inodes(coffer);
  std::ranges::sort(held);
  for (const auto& [name, target] : entries) {
    if (!std::ranges::binary_search(held, target.ino)) {
      erase(name, target);  // The kernel has let go by itself.
      continue;
    }
    const Result<Stat> now = engine_.lookup_number(target.ino);
    if (now) engine_.forget(now->ino);
    const bool is_gone = now ? now->generation != target.generation : now.error() == ESTALE;
    if (is_gone && erase(name, target)) session_->drop_name(name.first, name.second);
  }
}

void SharedNames::drop_outside(CofferId coffer) {
  for (const auto& [name, target] : entries_of(coffer)) {
    if (engine_.coffer_of(name.first) != coffer && erase(name, target)) {
      session_->drop_name(name.first, name.second);
    }
  }
}

SharedNames::Entries SharedNames::entries_of(CofferId coffer) {
  const std::scoped_lock lock(mutex_);
  const auto found = names_.find(coffer);
  return found == names_.end() ? Entries() : Entries(found->second.begin(), found->second.end());
}

// False if the name has been noted again, or has gone.
bool SharedNames::erase(const Name& name, const Target& target) {
  const std::scoped_lock lock(mutex_);
  for (auto& [coffer, names] : names_) {
    const auto found = names.find(name);
    if (found == names.end() || found->second.serial != target.serial) continue;
    names.erase(found);
    if (names.empty()) names_.erase(CofferId{coffer});
    return true;
  }
  return false;
}

}  // namespace pmfuse
