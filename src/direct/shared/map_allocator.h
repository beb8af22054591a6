// The allocator of a shared coffer. Free lists would die with their process, so there are none: a
// thread takes an object by a compare-and-store in the map itself, which then is both views.
//
// Each call slot sweeps one extent at a time for each class of object, so call slots seldom meet.
// Whoever frees something leaves a hint for its extent, and a sweep that ends goes on where there
// is one. A mark that no commit follows is a leak, which reclaim finds. An unmark is never flushed.
//
// Only the daemon counts the maps, and it counts one again only once it has changed. The first
// count leaves the hints for the room that an extent had before the coffer was shared.
//
// The daemon gives an empty extent back to the pool without waiting for any client. A sweep names
// its extent in its call slot, and then checks that the extent is open. The daemon closes the
// extent, and then checks that no call slot names it and that it is still empty. So one of the two
// sees the other, as with hazard pointers (Michael, 2004).
#pragma once

#include <unordered_map>

#include "core/fs/file_system.h"
#include "direct/shared/membership.h"

namespace pmfuse {

// For the daemon, one thread at a time: lists an extent that the coffer has claimed.
void list_extent(const SharedBlock& block, std::uint32_t extent, bool is_whole);
// Sends every class to look in every extent once more.
void hint_everywhere(const SharedBlock& block);

// What all of a process's call slots share.
class MapSpace final : public SpaceManager {
 public:
  MapSpace(const Membership& member, FileSystem& fs, bool separate_heads)
      : member_(member),
        block_(member.block),
        medium_(member.pool.medium()),
        fs_(fs),
        separate_heads_(separate_heads) {}

  Allocation take_pages(CallSlot& call, const Placement& placement, std::uint64_t wanted);
  Allocation take_slot(CallSlot& call, PageKind kind);
  // Unmarks the objects, so they may be taken again at once.
  void free(std::span<const Allocation> objects);

  void load_map(std::uint32_t /*extent*/) override {}
  Usage usage() override;

  // The rest is for the daemon alone.

  // Counts the map of the newest extent that has never been counted.
  bool load_next_map() override;
  Occupancy occupancy() override;
  // Only while no client is attached, since clients know of no victim.
  std::optional<std::uint32_t> isolate_victim(VictimPolicy policy,
                                              std::span<const std::uint32_t> skipped) override;
  bool isolate(std::uint32_t extent) override;
  void end_isolation() override { victim_ = 0; }
  std::vector<std::uint32_t> give_up_free_extents() override;
  std::uint64_t spare_pages() override;
  // Makes every unmark durable. No call may be running. False if the medium failed.
  [[nodiscard]] bool persist_maps();

 private:
  struct Request {
    PageKind kind;
    std::uint64_t count;
    unsigned space_class;
    bool is_move;
  };
  struct Tally {
    std::uint32_t extent;
    std::uint64_t live_pages = 0;
    std::uint64_t free_pages = 0;
    std::uint64_t inodes = 0;
    bool has_metadata = false;
    bool has_changed = false;  // Since the coffer was shared.
  };

  Allocation take(CallSlot& call, const Request& request);
  Allocation sweep(CallSlot& call, const Request& request);
  Allocation sweep_from_start(CallSlot& call, std::uint32_t extent, const Request& request);
  bool try_mark(Offset page, PageKind kind, Offset& taken);
  std::optional<std::uint32_t> take_hint(unsigned space_class);
  void release_whole_extent(std::uint32_t extent);
  bool is_usable(Offset page) const;
  void check_map(std::uint32_t extent) const;
  Tally count(std::uint32_t extent) const;
  // These need tally_lock_.
  std::optional<Tally> tally_of(std::uint32_t extent);  // Nothing unless it is owned and has a map.
  std::vector<Tally> tallies();
  bool try_give_up(std::uint32_t extent);

  const Membership& member_;
  const SharedBlock& block_;
  Medium& medium_;
  FileSystem& fs_;
  const bool separate_heads_;  // Of data; metadata keeps apart in any case.

  // Held while maps are counted or extents are given up. It guards the next two.
  Lock tally_lock_;
  std::unordered_map<std::uint32_t, Tally> tallies_;
  std::size_t uncounted_ = block_.listed_extents().size();  // At the start of the list.
  std::atomic<std::uint32_t> victim_{0};
};

// The allocator of one call slot.
class MapAllocator final : public Allocator {
 public:
  MapAllocator(MapSpace& space, CallSlot& call) : space_(space), call_(call) {}

  Allocation take_pages(const Placement& placement, std::uint64_t wanted) override {
    return space_.take_pages(call_, placement, wanted);
  }
  Allocation take_slot(PageKind kind) override { return space_.take_slot(call_, kind); }
  // The daemon claims an extent as it grants it.
  bool claim(std::span<const std::uint32_t> /*extents*/) override { return true; }
  // Others may take an object once it is unmarked, so that waits for free(), after the round's
  // fences.
  bool unmark(const Allocation& object, std::vector<Allocation>& unused) override {
    unused.push_back(object);
    return false;
  }
  void free(std::span<const Allocation> objects) override { space_.free(objects); }

 private:
  MapSpace& space_;
  CallSlot& call_;
};

}  // namespace pmfuse
