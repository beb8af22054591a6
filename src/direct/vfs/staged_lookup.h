// Staged Lookup (Zou and Yin, 2024): a path walk starts at the nearest of a few hot directories,
// the pivots, and looks up only the names that remain.
//
// Heat counts how often walks reach each directory. At the end of each period the hottest become
// the PivotPool. A Stage is one Heat and one PivotPool.
//
// The paper has one pool, a thread that renews it, and RCU to protect its readers. Here each
// running call has a whole Stage to itself. A call that finds a stage in use takes the next, so
// each thread soon settles on its own. No call waits and no cache line is shared. Periods are
// counted in calls, and the call that ends a period renews the pool, which no other call can be
// reading.
#pragma once

#include <array>
#include <atomic>
#include <bitset>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "direct/vfs/inode_ref.h"
#include "direct/vfs/permissions.h"
#include "direct/vfs/vfs.h"

namespace pmfuse::client {

// Chooses the pivots. Each directory that a walk reaches in this period has a count, its heat, and
// the hottest directories are the candidates for the next period's pool.
class Heat {
 public:
  struct Candidate {
    InodeRef start;
    std::string path;
    std::size_t counter;
  };

  // A walk has reached `directory` by `path` from `start`.
  void count(Engine& engine, Ino start, std::string_view path, Ino directory) {
    const std::uint64_t key =
        (directory + (start << 24) + (std::uint64_t{path.size()} << 52)) * 0x9e3779b97f4a7c15ULL;
    const std::size_t index = key >> (64 - kCounterBits);
    const auto tag = static_cast<std::uint16_t>(key >> (48 - kCounterBits));
    Counter& counter = counters_[index];
    if (counter.tag == tag) {
      if (++counter.heat > threshold_ && !counter.is_candidate)
        nominate(engine, start, path, index);
    } else if (!counter.is_candidate) {
      // Another directory owns this counter. Each visit by a rival takes one off the count, and at
      // zero the rival becomes the owner, so the hotter directory ends up with the counter.
      counter = counter.heat > 1
                    ? Counter{counter.tag, static_cast<std::uint16_t>(counter.heat - 1)}
                    : Counter{tag, 1};
    }
  }

  // Ends the period: all counts return to zero.
  std::vector<Candidate> take_candidates();

 private:
  static constexpr int kCounterBits = 10;
  static constexpr std::size_t kCandidatesMax = 16;
  // How much hotter than the coolest candidate a directory must be to replace it. Without a margin,
  // two equally hot directories would keep replacing each other.
  static constexpr unsigned kMargin = 8;

  struct Counter {
    std::uint16_t tag;
    std::uint16_t heat : 15;
    std::uint16_t is_candidate : 1;
  };

  void nominate(Engine& engine, Ino start, std::string_view path, std::size_t counter);

  unsigned threshold_ = kMargin;  // A directory must be hotter than this to become a candidate.
  std::vector<Candidate> candidates_;
  std::array<Counter, 1 << kCounterBits> counters_{};
};

// A directory on a walk, and what the caller may do in it.
struct Directory {
  InodeRef inode;
  Rights rights;
};

// A hot directory, with the path that leads to it and every directory on that path. A walk can
// begin at any of those directories.
struct Pivot {
  struct Component {
    Directory directory;
    std::size_t end;  // How much of the path leads here, slashes included.
    // The kernel holds none of the directories on the way unless it holds this one.
    Ino first_below_start;
  };

  // Walks as far along `path` as plain names lead, and as the caller may search.
  static Pivot build(Engine& engine, const Credentials& caller, Ino start, std::string path);
  bool is_whole() const { return !components.empty() && components.back().end == path.size(); }

  Ino start;
  std::string path;                   // Relative. Empty, or ends with a slash.
  std::vector<Component> components;  // The first is `start`.
  std::size_t overlap = 0;  // The bytes of `path` that the previous pivot of that start shares.
};

// The pivots, sorted by start and path. Each pivot knows how much of its path it shares with the
// previous one, so a search reads the wanted path once, however many pivots there are.
class PivotPool {
 public:
  PivotPool() = default;
  explicit PivotPool(std::vector<Pivot> pivots);

  // The deepest directory that the pool has on the way along `path`, or null.
  const Pivot::Component* nearest(Ino start, std::string_view path) const;
  // Cuts `directory`, and everything below it, off every pivot that passes through it.
  void invalidate_from(Ino directory);
  std::vector<Pivot> take_all() { return std::exchange(*this, {}).pivots_; }

 private:
  static constexpr std::size_t kFilterBits = 1021;  // A prime, since inode numbers have strides.

  std::vector<Pivot> pivots_;
  // A filter of inode numbers. Most changed directories are in no pivot.
  std::bitset<kFilterBits> may_hold_;
};

// Takes the first name off `path`, with the slashes after it.
inline std::string_view take_name(std::string_view& path) {
  std::size_t end = 0;
  while (end < path.size() && path[end] != '/') ++end;
  const std::string_view name(path.data(), end);
  while (end < path.size() && path[end] == '/') ++end;
  path.remove_prefix(end);
  return name;
}

class Stage {
 public:
  explicit Stage(Engine& engine);

  // Begins a call: drops the pivots that are out of date, and renews the pool if the period has
  // ended. The pivots then stay as they are until the next prepare(), so the call can borrow their
  // inodes.
  void prepare(const Credentials& caller);

  PivotPool pool;
  Heat heat;
  WalkCounts counts;

 private:
  // Periods start short, so that a short program gains too, and double.
  static constexpr unsigned kFirstPeriod = 32;
  static constexpr unsigned kLongestPeriod = 2048;

  void clear_pool();
  void renew_pool();

  Engine& engine_;
  const DirectoryChanges& changes_;
  std::uint64_t changes_seen_;
  const Credentials* caller_ = nullptr;  // Whose rights the pivots hold.
  unsigned period_ = kFirstPeriod;
  unsigned calls_ = 0;
};

// The stages of one Vfs. A call leases one for as long as it runs.
class StageSet {
  struct alignas(64) Slot {
    std::atomic<bool> is_taken{false};
    std::unique_ptr<Stage> stage;
  };
  struct Release {
    void operator()(Slot* slot) const { slot->is_taken.store(false, std::memory_order_release); }
  };

 public:
  using Lease = std::unique_ptr<Slot, Release>;

  // Null if every stage is in use. The call then walks without pivots.
  Lease take(Engine& engine);
  void abandon();       // Drops the stages' references without calling the engine.
  WalkCounts counts();  // Leaves out the stages that are in use.

 private:
  std::array<Slot, 64> slots_;
};

}  // namespace pmfuse::client
