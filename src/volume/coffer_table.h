// The coffers of a mounted pool, and the little that they share: the extent table and the
// generations. A call finds its coffer from its inode number, through the owner of that extent.
//
// Each coffer has an entry, whose lock has a part for each CPU. A call holds one part for reading,
// so calls share no cache line. Whoever checks, changes or deletes a coffer first freezes it, which
// is to hold every part for writing. This lock comes before all those of core/fs/file_system.h.
//
// A thread that is in one coffer may only try to enter another, unless it has frozen a child.
#pragma once

#include <map>
#include <shared_mutex>
#include <unordered_map>

#include "volume/adopt/closed_subtree.h"
#include "volume/coffer.h"
#include "volume/mapping/mapped_files.h"

namespace pmfuse {

class Handover;

// Entries are never freed, so a call may wait for one whose coffer is being deleted.
struct CofferEntry {
  struct alignas(kLineBytes) Part {
    Lock lock;
  };

  CofferEntry(CofferId home, unsigned cpus) : id(home), parts(cpus) {}
  Lock& lock_of_this_cpu() { return parts[current_cpu() % parts.size()].lock; }
  // For a thread that holds the lock.
  Result<Coffer*> get() const {
    if (!coffer) return refuse(is_broken ? EIO : ESTALE);
    return coffer.get();
  }

  const CofferId id;
  std::vector<Part> parts;
  std::unique_ptr<Coffer> coffer;
  bool is_broken = false;  // There is a coffer here, but it would not open.
  // A copy of the root directory's flags, so that the parent need not enter the coffer to learn
  // them. Zero if the coffer is broken.
  std::atomic<unsigned> root_flags{0};

  // References that were given back while the coffer was frozen.
  std::mutex deferred_mutex;
  std::vector<std::pair<Offset, std::uint64_t>> deferred_forgets;
};

// Keeps a coffer from being frozen.
struct CofferGuard {
  Coffer& operator*() const { return coffer; }
  Coffer* operator->() const { return &coffer; }

  Coffer& coffer;
  std::shared_lock<Lock> lock;
};

// Waits for the calls in a coffer to end, and holds back new ones.
class FreezeGuard {
 public:
  FreezeGuard(CofferTable& table, CofferEntry& entry) ABSL_NO_THREAD_SAFETY_ANALYSIS;
  ~FreezeGuard() ABSL_NO_THREAD_SAFETY_ANALYSIS;
  FreezeGuard(const FreezeGuard&) = delete;
  FreezeGuard& operator=(const FreezeGuard&) = delete;

 private:
  CofferTable& table_;
  CofferEntry& entry_;
};

// References to inodes that a repair took away. Their numbers may be used again, so forget() must
// not take these from the newcomers.
class StaleReferences {
 public:
  void add(Offset inode, std::uint64_t references);
  // Takes up to that many, and returns how many are left over.
  std::uint64_t forget(Offset inode, std::uint64_t references);

  void carry(Handover& handover);

 private:
  std::atomic<bool> is_empty_{true};
  std::mutex mutex_;
  std::unordered_map<Offset, std::uint64_t> counts_;
};

class CofferTable {
 public:
  // Recovers and opens every coffer. Throws Damage if the root coffer cannot be opened.
  CofferTable(Medium& medium, const PmSuperblock& superblock, const MountOptions& mount_options,
              const MakeCofferFactory& make_factory, RunningCoffers running);
  // Closes them all. No call may overlap or follow it.
  Result<> close();
  // After they have been closed: turns off the features that the pool no longer uses.
  void turn_off_unused_features();

  CofferId coffer_of(Ino ino) const { return extents.owner(extent_of(pool.offset_of(ino))); }
  // The coffer itself, or if it has been dissolved, the one that has its home and its files now.
  CofferId heir_of(CofferId id) const { return id < pool.extent_count() ? extents.owner(id) : id; }
  // The root coffer first.
  std::vector<CofferId> ids() const;
  CofferEntry* entry_of(CofferId id) const {
    return id < entries_.size() ? entries_[id].load(std::memory_order_acquire) : nullptr;
  }

  // Each gives ESTALE if there is no such coffer, and EIO if it is broken.

  Result<Call> enter(CofferId id) const;
  // The coffer that has the inode, even if the one that had it is dissolved meanwhile.
  Result<Call> enter_coffer_of(Ino ino) const;
  // EAGAIN rather than wait for a frozen coffer.
  Result<Call> try_enter(CofferId id) const;
  // The same, but it does not wait for clients either, who may be waiting for the caller.
  Result<Call> try_enter_at_once(CofferId id) const;
  // The same, but it begins no call.
  Result<CofferGuard> try_guard(CofferId id) const;

  // Call this before freezing a coffer. EBUSY if a client's call does not end in time: a thread
  // here may be waiting for that client, the freeze would wait for the thread, and everyone for the
  // freeze.
  Result<> check_no_client_is_stopped(CofferId id) const;

  // Never waits for a frozen coffer, since one request can bring references from several.
  void forget(Ino ino, std::uint64_t references);
  void forget_deferred(CofferEntry& entry);

  // A gate is the mount point of a coffer. Those in a coffer change only under its rename lock.

  bool has_gates() const { return has_gates_.load(std::memory_order_acquire); }
  std::optional<CofferId> coffer_behind(Offset gate) const;
  Offset gate_of(CofferId id) const;  // 0 for the root coffer, or if damage hides it.
  std::vector<Gate> gates_in(CofferId parent) const;
  void set_gate(CofferId id, Offset gate);
  void remove_gate(CofferId id);

  // A coffer's life.

  Pool pool_of(CofferId id) const { return {pool, id, extents.owners()}; }
  // The coffer's intents must have been recovered. Throws Damage, or std::system_error if it cannot
  // start its threads. Without threads it is sync, whatever its mode.
  std::unique_ptr<Coffer> open(CofferId id, bool with_threads = true);
  CofferEntry& make_entry(CofferId id);
  // Opens the coffer into its entry, which is frozen or not yet in use, or else marks it as broken.
  void open_into_entry(CofferId id, const std::optional<Damage>& known_damage,
                       bool with_threads = true);
  // Frees the coffers that a crash left half made or half deleted. False if the medium failed.
  [[nodiscard]] bool release_gateless();

  // See Volume::grow().
  Outcome<> grow(std::uint64_t bytes);

  MountOptions options;  // Changes only while every coffer is frozen.
  const Extensions extensions{options.hot_extensions, options.cold_extensions};
  std::atomic<std::uint64_t> size_bytes;  // What `pool` and its copies go by.
  const Pool pool;
  ExtentTable extents;
  Generations generations;
  ProvisionalFeature provisional_feature{pool};
  MappedFiles mapped_files{extents};
  const std::unique_ptr<CofferFactory> factory;
  DirectoryChanges& directory_changes = factory->directory_changes();
  StaleReferences stale_references;
  ClosedSubtree closed;
  std::atomic<std::uint64_t> bad_checksums{0};  // How often a call has met one.
  std::mutex creation_mutex;  // Held to create, set or delete a coffer, before any entry's lock.
  // Held to grow the pool, and shared by work that needs its size to stay. Before any entry's lock.
  std::shared_mutex growth_mutex;

 private:
  void open_all();
  void forget_in(CofferId id, Result<Call>& call, Offset inode, std::uint64_t references);

  RunningCoffers running_;                          // Empty once the mount has opened them.
  ZeroedArray<std::atomic<CofferEntry*>> entries_;  // By id.

  std::atomic<bool> has_gates_{false};
  mutable Lock gates_lock_;  // The last in the lock order. It guards the two below.
  std::map<CofferId, Offset> gates_;
  std::unordered_map<Offset, CofferId> behind_;

  // Last, so that the coffers' threads end before anything else does.
  std::vector<std::unique_ptr<CofferEntry>> all_entries_;
};

}  // namespace pmfuse
