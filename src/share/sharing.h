// One process's part in a direct coffer, be it the daemon or a client.
//
// The coffer is in sync mode, so its durable view is all its state, and is consistent whenever a
// process dies. What the processes add is a SharedBlock, in which they exclude one another, and a
// Steward, who hands out what only the daemon has.
#pragma once

#include <chrono>
#include <memory>
#include <optional>

#include "alloc/extent_table.h"
#include "share/block.h"

namespace pmfuse {

// Thrown by a client that needs the daemon, or a lock that only the daemon could free, once the
// daemon has gone. The call has changed nothing.
struct DaemonGone {};

// The daemon, as the coffer needs it. A client's calls throw DaemonGone.
class Steward {
 public:
  static constexpr std::uint64_t kGenerationsPerGrant = 4096;

  virtual ~Steward() = default;
  // It is claimed on the medium, and in the block's list.
  virtual std::optional<std::uint32_t> grant_extent() = 0;
  // The first of them, which is a multiple of their number. All are below the durable limit.
  virtual std::uint64_t grant_generations() = 0;
  // Has another coffer give an extent back to the pool.
  virtual bool make_room() = 0;
  virtual ExtentTable::Balance balance() = 0;
  virtual bool is_alive() const = 0;
};

class Sharing {
 public:
  Sharing(const Pool& own_pool, SharedBlock shared, unsigned number,
          std::shared_ptr<Steward> own_steward)
      : pool(own_pool), block(std::move(shared)), client(number), steward(std::move(own_steward)) {}

  bool is_daemon() const { return client == 0; }
  InodeEntry& entry(Offset inode) const { return block.entry(inode); }

  // For a thread that has a seat here.

  static Sharing& current() { return *sitting_.sharing; }
  static unsigned seat_number() { return sitting_.seat; }
  Seat& seat() const { return block.header().seats[sitting_.seat]; }
  void lock(Offset inode) const {
    while (!entry(inode).try_lock(sitting_.seat)) await(inode, true);
  }
  void lock_shared(Offset inode) const {
    while (!entry(inode).try_lock_shared(sitting_.seat)) await(inode, false);
  }
  std::uint64_t take_generation() const;
  // Counts as the end of one call and the start of the next.
  void renew_seat() const;

  // For the daemon.

  using Calls = std::array<std::uint64_t, kIntentSlotCount>;
  Calls running_calls() const;
  // Leaving aside the caller's own.
  bool have_ended(const Calls& calls) const;
  // Holds back the clients' new calls, and waits for those that are running. False if one does not
  // end in time, as when its process is stopped. Either way, resume() undoes it.
  [[nodiscard]] bool halt(std::chrono::milliseconds patience) const;
  void resume() const { block.header().is_halted = false; }
  // A bit for each.
  std::uint32_t seats_of(unsigned holder) const;
  void vacate(unsigned seat) const;

  const Pool pool;
  const SharedBlock block;
  const unsigned client;
  const std::shared_ptr<Steward> steward;

 private:
  friend class Sitting;
  struct Place {
    Sharing* sharing;
    unsigned seat;
  };

  std::optional<unsigned> take_seat() const;
  void await(Offset inode, bool as_writer) const;

  static inline thread_local Place sitting_{};
};

// Gives the thread a seat, unless it has one there already. Waits if all are taken. With no sharing
// it does nothing.
class Sitting {
 public:
  explicit Sitting(Sharing* sharing) {
    if (sharing != nullptr && sharing != Sharing::sitting_.sharing) sit(*sharing);
  }
  Sitting(Sitting&& other) noexcept
      : state_(std::exchange(other.state_, State::kNeedless)), previous_(other.previous_) {}
  Sitting& operator=(Sitting&&) = delete;
  ~Sitting() {
    if (state_ == State::kSeated) rise();
  }

  // False if the daemon has gone.
  explicit operator bool() const { return state_ != State::kRefused; }

 private:
  enum class State { kNeedless, kSeated, kRefused };

  void sit(Sharing& sharing);
  void rise();

  State state_ = State::kNeedless;
  Sharing::Place previous_{};
};

}  // namespace pmfuse
