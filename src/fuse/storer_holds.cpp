#include "fuse/storer_holds.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <set>
#include <thread>

#include <fmt/format.h>

#include "fuse/callers.h"
#include "fuse/request.h"
#include "fuse/snapshots/storers.h"
#include "media/device/system_files.h"

namespace pmfuse {
namespace {

// Dropping a page waits for a write to it, which may wait for a direct client that is paused.
constexpr auto kTurnMax = std::chrono::seconds(5);
// Readers that overlap could keep one turn going, so a late one gives it time to end.
constexpr auto kTurnUsual = std::chrono::milliseconds(100);
// A fault that was paused starts afresh. It must then meet the failure without another pause.
constexpr auto kFailureLasts = std::chrono::milliseconds(50);
constexpr auto kSearchWaitMax = std::chrono::seconds(2);
constexpr auto kTimeToRun = std::chrono::microseconds(200);  // For the programs, between turns.

// Looking at a process can wait for its page faults, and so for the caller.
std::optional<std::set<pid_t>> search(Request request, Ino ino, const std::set<pid_t>& known) {
  const auto found = std::make_shared<std::set<pid_t>>();
  const std::shared_future<void> work =
      request.server().helpers.start([=, device = request.session().device_number()] {
        *found = find_possible_storers(device, ino, known);
      });
  return work.valid() && ends_within(work, kSearchWaitMax) ? std::optional(*found) : std::nullopt;
}

// Returns who is left running, if anyone. A descriptor can be inherited or sent with no word to the
// daemon, so /proc is searched until it shows nobody new.
std::string pause_storers(PausedPrograms& programs, Request request, Ino ino) {
  std::set<pid_t> processes = request.server().writable_files.users(ino);
  if (!is_proc_ours() || std::ranges::any_of(processes, is_hidden))
    return "a process that /proc does not show";
  programs.pause(processes);
  // One that refuses matters only if it still has the file, which the search will tell.
  std::erase_if(processes, [&](pid_t process) { return programs.refusals().contains(process); });
  while (const std::optional<std::set<pid_t>> others = search(request, ino, processes)) {
    if (others->empty()) return {};
    programs.pause(*others);
    for (const auto& [process, error] : programs.refusals()) {
      if (others->contains(process))
        return fmt::format("process {} ({})", process, std::strerror(error));
    }
    processes.insert(others->begin(), others->end());
  }
  return "a process that /proc is slow to show";
}

}  // namespace

StorerHolds::Hold::Hold(StorerHolds& all, Request request, Ino ino, FileRange range)
    : all_(all), range_(range) {
  request.session().workers().expect_to_block();
  std::unique_lock lock(all.mutex_);
  // The turn cannot end before its pages are dropped, and this READ may have one of them locked.
  const auto may_enter = [&] {
    return !all.turn_ || (all.turn_->ino == ino && overlap(all.turn_->range, range));
  };
  all.changed_.wait(lock, may_enter);
  if (all.turn_ && Clock::now() > all.turn_->began + kTurnUsual) {
    const std::uint64_t late = all.turn_number_;
    all.changed_.wait_for(lock, kTurnUsual, [&] { return all.turn_number_ != late; });
    all.changed_.wait(lock, may_enter);
  }
  if (all.failed_.ino == ino && Clock::now() < all.failed_.until) {
    failure_ = all.failed_.who;
    return;
  }
  if (!all.turn_) {
    if (!request.server().helpers.start([&all] { all.end_turn_in_time(); }).valid()) {
      failure_ = "anyone, for want of a thread";
      return;
    }
    all.turn_.emplace(ino, range);
    all.held_ino_ = ino;
  }
  range_ = all.turn_->range;
  turn_ = all.turn_number_;
  ++all.turn_->holds;
  failure_ = pause_storers(all.turn_->programs, request, ino);
  all.turn_->deadline = Clock::now() + kTurnMax;
  if (!failure_.empty()) all.failed_ = {ino, failure_, Clock::now() + kFailureLasts};
}

StorerHolds::Hold::~Hold() {
  const std::scoped_lock lock(all_.mutex_);
  if (is_in_turn() && --all_.turn_->holds == 0) all_.changed_.notify_all();
}

void StorerHolds::Hold::let_load(pid_t thread) {
  const std::scoped_lock lock(all_.mutex_);
  if (is_in_turn()) all_.turn_->programs.run_until_call(thread);
}

void StorerHolds::end_turn_in_time() {
  std::unique_lock lock(mutex_);
  while (turn_ && turn_->holds != 0 && Clock::now() < turn_->deadline)
    changed_.wait_until(lock, turn_->deadline);
  turn_.reset();
  held_ino_ = 0;
  ++turn_number_;
  std::this_thread::sleep_for(kTimeToRun);
  changed_.notify_all();
}

void StorerHolds::wait_for_hold_of(Ino ino) {
  if (held_ino_.load() != ino) return;
  std::unique_lock lock(mutex_);
  const std::uint64_t turn = turn_number_;
  changed_.wait(lock, [&] { return held_ino_.load() != ino || turn_number_ != turn; });
}

}  // namespace pmfuse
