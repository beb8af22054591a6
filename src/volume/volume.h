// A mounted pool: an Engine over all its coffers. A coffer looks like a directory, but link and
// rename into or out of it give EXDEV, and removing it or renaming over it gives EBUSY.
#pragma once

#include "core/fs/engine.h"
#include "volume/admin.h"

namespace pmfuse {

class Coffer;
class Persister;

class Volume final : public Engine {
 public:
  // Recovers the pool if need be, in a time that does not depend on what it holds, and starts the
  // persister threads. The medium must outlive the volume.
  static Outcome<std::unique_ptr<Volume>> mount(Medium& medium, const MountOptions& options);
  // The same, with another kind of coffer (coffer.h).
  static Outcome<std::unique_ptr<Volume>> mount(Medium& medium, const MountOptions& options,
                                                const MakeCofferFactory& make_factory,
                                                RunningCoffers running = {});
  // Drops all references, persists everything and marks the pool clean. No call may overlap or
  // follow it. The destructor calls it if nobody has.
  Result<> unmount();
  // Takes `read_only`, `sync` and `atime` from `wanted`, while calls wait. If `read_only` changes,
  // `switch_medium` runs at the moment when the medium must do the same. Clients wait too.
  // A failure leaves the options as they were.
  Outcome<> remount(const MountOptions& wanted, absl::FunctionRef<Outcome<>()> switch_medium);
  // Gives the pool that size while calls go on, as grow_pool() does. No remount may overlap it.
  Outcome<> grow(std::uint64_t bytes);
  // Stops as a killed process would, without another store.
  void abandon();
  ~Volume() override;

  // These show each coffer's root directory in the place of its gate.
  Result<Stat> lookup(Ino directory, std::string_view name) override;
  Result<> read_directory(Ino directory, std::uint64_t position,
                          absl::FunctionRef<bool(const DirectoryEntry&)> emit,
                          bool keep_times = false) override;
  // +1. Finds an inode by number alone, as a file handle does; ESTALE if there is none. After a
  // crash it waits for reclaim, since only that tells a file from a leaked inode.
  Result<Stat> lookup_number(Ino ino);
  void forget(Ino ino, std::uint64_t references = 1) override;
  const DirectoryChanges& directory_changes() const override;

  // True if some page within the size may have no space in the pool.
  Result<bool> has_holes(Ino ino);
  // Gives provisional pages (provisional_pages.h) to the holes in the range, so that overwriting it
  // cannot fail. Names each part to `on_reserved`, which must not call the engine. After a failure
  // those parts stay reserved.
  Result<> reserve_holes(Ino ino, FileRange range, absl::FunctionRef<void(FileRange)> on_reserved);
  // Makes holes again of those that are still provisional.
  Result<> release_holes(Ino ino, FileRange range);

  CofferId coffer_of(Ino ino) const;
  CofferAdmin admin() { return CofferAdmin(*this); }

  Result<> sync() override;
  Result<> sync(CofferId id);
  // Has the persister threads start on what is pending, without waiting out their interval.
  void start_persisting();
  Statistics statistics() const;  // Summed over the coffers.
  Result<Statistics> statistics(CofferId id) const;
  const MountOptions& options() const;
  const PmSuperblock& superblock() const;  // As it was at the mount.
  std::uint64_t size_bytes() const;

  // Compares the hardware's count of unsafe shutdowns with the one that the pool remembers, and
  // remembers the new one. Returns how many there have been since; 0 on other hardware.
  std::uint64_t note_shutdown_count(std::uint64_t device_hash, std::uint64_t unsafe_shutdowns);

  // For background work.
  CofferTable& coffers() { return *table_; }
  // For tests that step a persister by hand. No coffer may be deleted or repaired meanwhile.
  Coffer& coffer(Ino ino = kRootIno);
  Persister& persister(Ino ino = kRootIno);

 private:
  explicit Volume(std::unique_ptr<CofferTable> table);
  Result<Call> enter(Ino ino) override;

  std::unique_ptr<CofferTable> table_;
};

}  // namespace pmfuse
