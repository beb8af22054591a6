// The memory that a shared coffer's processes have in common. It holds no pointer, and is of no use
// after the daemon has gone: all that matters is in the pool. It is sparse, and laid out for the
// largest size to which the pool can grow during the mount. A client maps the start of each table,
// and so sees a block that is laid out for its own reach (media/device/grow_limit.h).
//
//   +--------+-------------+--------------+-------+---------------+---------------+
//   | header | extent list | extent hints | marks | touched pages | inode entries |
//   +--------+-------------+--------------+-------+---------------+---------------+
#pragma once

#include <chrono>

#include <absl/functional/function_ref.h>

#include "base/error_counts.h"
#include "direct/shared/inode_entry.h"
#include "direct/shared/shared_memory.h"
#include "format/layout.h"

namespace pmfuse {

// What a call slot allocates separately: each kind of slot, and each head of data pages.
inline constexpr unsigned kSpaceClassCount = 10;

// A call holds a call slot from start to end. With it come the intent slot of the same number, a
// bit in every inode's lock, and a place to allocate from.
struct alignas(kLineBytes) CallSlot {
  static constexpr std::uint64_t kHolderMask = 0xff;

  bool is_held_by(unsigned client) const { return (state & kHolderMask) == client + 1; }
  void release() {
    state.store((state.load(std::memory_order_relaxed) | kHolderMask) + 1,
                std::memory_order_release);
  }

  // How many calls have ended here, and below that 0 or the holder's number plus 1.
  std::atomic<std::uint64_t> state;
  // Guarded by the call slot.
  std::atomic<std::uint64_t> next_generation;
  std::array<Offset, kSpaceClassCount> cursors;
  // The extent in whose map the holder is looking for room, or 0. It must stay the coffer's.
  std::atomic<std::uint32_t> swept_extent;
  // The file that the holder is overwriting under a read lock, or 0. It is set after the range.
  std::atomic<Offset> overwritten_file;
  std::atomic<std::uint64_t> overwritten_begin;
  std::atomic<std::uint64_t> overwritten_end;
};

// A client's word that the next lookup of one ClientName (control/client_names.h) is its own. Only
// clients can write here. The client sets the value last, and the daemon clears it as it honours
// it.
struct ReopenToken {
  std::atomic<std::uint64_t> value;  // Random, or 0 for none.
  std::atomic<std::uint64_t> ino;
  std::atomic<std::uint32_t> uid;
};

struct alignas(kLineBytes) ClientRecord {
  // For the client: returns once `lease_answers` is no longer `seen`, or after `patience`.
  void await_lease_answer(std::uint32_t seen, std::chrono::microseconds patience);
  void answer_lease();

  ReopenToken reopen_token;
  std::atomic<pid_t> process;  // In the daemon's namespace, or 0.
  std::atomic<std::uint32_t> lease_answers;
  std::atomic<std::uint32_t> writers;        // Its files that are open for writing.
  std::atomic<std::uint32_t> touched_pages;  // See SharedBlock::note_touch().
  std::atomic<bool> has_touched_more;        // Than its list has room for.
  std::atomic<std::uint64_t> reach_bytes;    // The largest pool that it can address.
  std::atomic<bool> is_cut_off;              // A repair has removed an inode that it holds.
};

struct SharedHeader {
  // Rises with each change to anything in this folder that another build could misread.
  static constexpr std::uint32_t kVersion = 11;

  std::atomic<std::uint32_t> extent_count;  // In the list.
  // Rises once extents have lost kOwned, or `atime` has changed.
  std::atomic<std::uint32_t> change_count;
  std::atomic<AtimeMode> atime;
  std::atomic<bool> is_halted;   // Clients may start no call.
  std::atomic<bool> is_stopped;  // See Health. For clients, a read-only mount counts as stopped.
  std::atomic<bool> is_marking;
  std::atomic<bool> has_leaked_extent;  // A client could not reach the daemon to give one back.
  std::atomic<bool> has_client_shared;  // Pages, of which the cleaner knows nothing.
  // A bit for each class of which some extent's hints may speak.
  alignas(kLineBytes) std::atomic<std::uint32_t> hinted_classes;
  std::array<CallSlot, kIntentSlotCount> call_slots;
  std::array<ClientRecord, kClientsMax> clients;
  ErrorCounter client_errors;
};

class SharedBlock {
 public:
  using VisitEntry = absl::FunctionRef<void(Offset, InodeEntry&)>;

  static std::uint64_t bytes_for(std::uint64_t pool_bytes) { return Layout(pool_bytes).end; }
  static SharedMemory::Parts parts_for(std::uint64_t pool_bytes);
  static Result<SharedBlock> create(std::uint64_t pool_bytes);
  SharedBlock(SharedMemory mapped, std::uint64_t pool_bytes)
      : SharedBlock(std::move(mapped), Layout(pool_bytes)) {}
  SharedBlock alias() const { return {memory.alias(), layout_}; }

  // Ends the file after the entries of a pool of that size. A client's mlockall() would otherwise
  // give memory to all the rest.
  void fit_file_to(std::uint64_t pool_bytes) const;

  SharedHeader& header() const { return *memory.at<SharedHeader>(0); }
  // Every extent that the coffer has had since it was shared. The daemon appends, and nobody
  // removes, so reading the list takes no lock.
  std::atomic<std::uint32_t>* extent_list() const { return at<std::uint32_t>(layout_.list); }
  std::span<const std::atomic<std::uint32_t>> listed_extents() const {
    return {extent_list(), header().extent_count.load()};
  }
  // By extent: these five, and a bit for each class that may find room there.
  static constexpr std::uint16_t kListed = 1U << 15;
  static constexpr std::uint16_t kOwned = 1U << 14;
  static constexpr std::uint16_t kClosed = 1U << 13;   // No sweep may begin.
  static constexpr std::uint16_t kChanged = 1U << 12;  // Since the daemon last counted its map.
  static constexpr std::uint16_t kWhole = 1U << 11;    // It has no map, and so stays closed.
  std::atomic<std::uint16_t>* hints() const { return at<std::uint16_t>(layout_.hints); }
  bool is_owned(std::uint32_t extent) const { return (hints()[extent] & kOwned) != 0; }
  std::byte* marks() const { return memory.at<std::byte>(layout_.marks); }
  // Offset 0, where no inode is, has the rename lock.
  InodeEntry& entry(Offset inode) const {
    return memory.at<InodeEntry>(layout_.entries)[inode / kInodeBytes];
  }
  // Visits at least the entries that have ever been touched. It needs the file.
  void for_each_entry(VisitEntry visit) const;

  // A client lists each page of entries before it first pins one there. So clearing up after it
  // takes a time that depends on what it did, and not on how many files there are.
  void note_touch(unsigned client, Offset inode) const {
    const std::uint64_t page = inode / kInodeBytes / kEntriesPerPage;
    if ((touchers()[page].load() >> client & 1) == 0) list_touched_page(client, page);
  }
  // Visits at least the entries that a departed client may hold, and empties its list.
  void take_touched(unsigned client, VisitEntry visit) const;

  SharedMemory memory;

 private:
  static constexpr std::uint64_t kEntriesPerPage = kPageBytes / sizeof(InodeEntry);

  struct Layout {
    explicit Layout(std::uint64_t pool_bytes);
    std::uint64_t entry_pages, list, hints, marks, touchers, touched, entries, end;
  };

  SharedBlock(SharedMemory mapped, const Layout& layout)
      : memory(std::move(mapped)), layout_(layout) {}

  template <class T>
  std::atomic<T>* at(std::uint64_t offset) const {
    return memory.at<std::atomic<T>>(offset);
  }
  // By page of entries: a bit for each client that has it in its list.
  std::atomic<std::uint64_t>* touchers() const { return at<std::uint64_t>(layout_.touchers); }
  std::atomic<std::uint32_t>& touched_by(unsigned client, std::uint64_t index) const {
    return at<std::uint32_t>(layout_.touched)[index * kClientsMax + client];
  }
  void list_touched_page(unsigned client, std::uint64_t page) const;

  Layout layout_;
};

}  // namespace pmfuse
