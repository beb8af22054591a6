// Staged Lookup (Zou and Yin, 2024): a walk first finds the nearest of a few hot directories, the
// pivots, and then looks up only the names that remain.
//
// The paper has one pool, a thread that renews it, and RCU to protect its readers. Here a call has
// a whole stage, heat counts and pool, to itself. One that finds a stage in use takes the next, so
// threads soon settle on one each. Nobody waits, no cache line is shared, and the call that ends a
// period renews the pool with no thread and no reader to think of. Periods are counted in calls.
#pragma once

#include <array>
#include <atomic>
#include <memory>

#include "client/file_system.h"
#include "client/heat.h"
#include "client/pivots.h"

namespace pmfuse::client {

class Stage {
 public:
  explicit Stage(Engine& engine);

  // Begins a call. Until the next one the pivots stay as they are, so their inodes can be borrowed.
  void prepare(const Credentials& caller);

  PivotPool pool;
  Heat heat;
  WalkCounts counts;

 private:
  // Periods start short, so that a short program gains too, and double.
  static constexpr unsigned kFirstPeriod = 32;
  static constexpr unsigned kLongestPeriod = 2048;

  void start_over();
  void renew_pool();

  Engine& engine_;
  const DirectoryChanges& changes_;
  std::uint64_t changes_seen_;
  const Credentials* caller_ = nullptr;  // Whose rights the pivots hold.
  unsigned period_ = kFirstPeriod;
  unsigned calls_ = 0;
};

class Stages {
  struct alignas(64) Slot {
    std::atomic<bool> is_taken{false};
    std::unique_ptr<Stage> stage;
  };
  struct GiveBack {
    void operator()(Slot* slot) const { slot->is_taken.store(false, std::memory_order_release); }
  };

 public:
  using Lease = std::unique_ptr<Slot, GiveBack>;

  // Null if all are in use.
  Lease take(Engine& engine);
  void abandon();       // Forgets the references that they hold.
  WalkCounts counts();  // Leaves out the stages that are in use.

 private:
  std::array<Slot, 64> slots_;
};

}  // namespace pmfuse::client
