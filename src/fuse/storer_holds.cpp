#include "fuse/storer_holds.h"

#include <chrono>
#include <memory>
#include <set>
#include <thread>

#include "fuse/request.h"
#include "fuse/snapshots/storers.h"

namespace pmfuse {
namespace {

// A direct client may be paused with a lock that the READ needs.
constexpr auto kTurnMax = std::chrono::seconds(5);
constexpr auto kHeirsWaitMax = std::chrono::seconds(1);
constexpr auto kTimeToRun = std::chrono::microseconds(200);  // For the programs, between turns.

// Looking at a process can wait for its page faults, and so for the caller.
std::set<pid_t> heirs_of(Request request, const std::set<pid_t>& parents, Ino ino) {
  const auto heirs = std::make_shared<std::set<pid_t>>(children_of(parents));
  if (heirs->empty()) return {};
  const std::shared_future<void> work =
      request.server().helpers.start([heirs, ino, device = request.session().device_number()] {
        std::erase_if(*heirs, [&](pid_t child) { return !may_come_to_store(child, device, ino); });
      });
  return work.valid() && ends_within(work, kHeirsWaitMax) ? *heirs : children_of(parents);
}

}  // namespace

StorerHolds::Hold::Hold(StorerHolds& all, Request request, Ino ino, FileRange range,
                        pid_t spared_thread)
    : all_(all) {
  request.session().workers().expect_to_block();
  std::unique_lock lock(all.mutex_);
  // The turn cannot end before its pages are dropped, and this READ may have one of them locked.
  all.changed_.wait(lock, [&] {
    return !all.turn_ || (all.turn_->ino == ino && overlap(all.turn_->range, range));
  });
  if (!all.turn_) {
    if (!request.server().helpers.start([&all] { all.end_turn_in_time(); }).valid()) return;
    all.turn_.emplace(ino, range, spared_thread);
    all.held_ino_ = ino;
  }
  turn_ = all.turn_number_;
  ++all.turn_->holds;
  // A parent is paused first, so that it has no more children afterwards.
  std::set<pid_t> processes = request.server().writable_files.users(ino);
  while (!processes.empty()) {
    all.turn_->programs.pause(processes);
    processes = heirs_of(request, processes, ino);
  }
}

StorerHolds::Hold::~Hold() {
  const std::scoped_lock lock(all_.mutex_);
  if (all_.turn_ && turn_ == all_.turn_number_ && --all_.turn_->holds == 0)
    all_.changed_.notify_all();
}

void StorerHolds::end_turn_in_time() {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, kTurnMax, [&] { return !turn_ || turn_->holds == 0; });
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
