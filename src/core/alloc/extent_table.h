// Who owns each 2 MiB extent: the one thing that coffers trade. An extent changes hands in two
// views, like everything else.
//
//   take      The extent is the coffer's in the latest view.
//   claim     Its map is emptied, and then its word in the table names the coffer.
//   release   Its word says that it is free, and only then may another coffer take it.
//
// A whole extent (format/layout.h) has no map, and is taken and claimed in one step.
//
// The lock is never held across a flush.
#pragma once

#include <atomic>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "base/locks.h"
#include "base/zeroed_array.h"
#include "core/alloc/cleaner_signal.h"
#include "format/pool.h"

namespace pmfuse {

class ExtentTable {
 public:
  // Reads one word for each extent.
  explicit ExtentTable(const Pool& pool);

  // By extent, in the latest view, and as in the table: with kWholeExtent added to some.
  const std::atomic<CofferId>* owners() const { return owners_.data(); }
  CofferId owner(std::uint64_t extent) const {
    return coffer_named_by(owners_[extent].load(std::memory_order_acquire));
  }
  bool is_whole(std::uint64_t extent) const { return names_whole_extent(owners_[extent]); }
  std::vector<CofferId> coffers() const;
  std::vector<std::uint32_t> extents_of(CofferId coffer) const;  // In rising order.
  // A damaged word is put down to the coffer that its extent's map names, or else to the root.
  std::optional<Damage> damage_of(CofferId coffer) const;

  struct Balance {
    std::uint64_t owned;
    std::uint64_t quota;             // 0 is none.
    std::uint64_t free;              // In the pool.
    std::uint64_t obtainable;        // Those of them that the quota leaves room for.
    std::uint64_t obtainable_pages;  // What objects could use in those.

    std::uint64_t whole;  // Of those that it owns.
    bool is_at_quota() const { return quota != 0 && owned >= quota; }
  };
  Balance balance_of(CofferId coffer) const;
  void set_quota(CofferId coffer, std::uint64_t extents);

  // The lowest free extent, so that a pool fills from the front, where it is faulted in first.
  std::optional<std::uint32_t> take(CofferId coffer);
  // The same, as the home of a new coffer.
  std::optional<CofferId> take_home();
  // A whole extent, which store_owner() then claims. It is the one after `previous` if that is
  // free, or else the start of `wanted` free ones, or else of as many as can be had. Neighbours
  // make one mapping, of which a process can have only so many.
  std::optional<std::uint32_t> take_whole(CofferId coffer, std::uint32_t previous,
                                          std::uint64_t wanted);

  // These return false if the medium failed.

  [[nodiscard]] bool claim(CofferId coffer, std::span<const std::uint32_t> extents);
  // The second half of a claim, for extents whose maps are durable.
  [[nodiscard]] bool store_owner(CofferId owner, std::span<const std::uint32_t> extents);
  // Nothing durable may point into them, and nothing more may be stored in them.
  [[nodiscard]] bool release(std::span<const std::uint32_t> extents);
  // Releases all of a coffer that is half made or deleted.
  [[nodiscard]] bool release_coffer(CofferId coffer);

  // After a repair, or for a coffer that was never claimed: lets go of those of its extents that
  // the medium calls free, and looks for damage afresh.
  void reread(CofferId coffer);
  // Gives all of one coffer's extents to another, in the latest view. The medium says so already.
  void merge(CofferId from, CofferId to);

  // After the pool has grown: offers its extents from `first` on.
  void add_extents(std::uint64_t first);

  CleanerSignal cleaner_signal;

 private:
  struct Account {
    std::uint64_t owned = 0;
    std::uint64_t whole = 0;
    std::uint64_t quota = 0;
    std::optional<Damage> damage;
  };

  std::uint64_t load(Offset offset) const;
  std::uint64_t load_word(std::uint64_t extent) const { return load(pool_.owner_word_at(extent)); }
  Damage bad_owner_word(std::uint64_t extent) const;
  bool is_home(std::uint64_t extent) const;
  void drop_lost_extents() ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  std::uint32_t take_locked(CofferId coffer) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  void make_free(std::span<const std::uint32_t> extents);

  const Pool& pool_;
  ZeroedArray<std::atomic<CofferId>> owners_;

  mutable Lock lock_;
  std::map<CofferId, Account> accounts_ ABSL_GUARDED_BY(lock_);
  std::vector<std::uint32_t> free_ ABSL_GUARDED_BY(lock_);  // Highest first.
};

}  // namespace pmfuse
