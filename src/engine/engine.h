// The file system, as operations on inode numbers. It knows nothing of FUSE or of paths.
//
// Every call is thread-safe. Unless the mount is `sync`, a metadata call changes the latest view,
// leaves a record for the persister, and returns without a flush or a fence.
//
// The engine applies the rules that change what is stored (umask, setgid directories, ACL
// inheritance, times), but checks no permissions: that is the front end's job.
//
// A call marked "+1" gives the caller a reference to the inode, to be returned with forget(). An
// inode that loses its last name lives until its references are gone. Pass only inodes that you
// hold, or the root. Damage gives EIO, after which changes in that coffer give EROFS.
#pragma once

#include <sys/uio.h>

#include <memory>
#include <span>
#include <string>
#include <vector>

#include <absl/functional/function_ref.h>

#include "base/result.h"
#include "engine/types.h"
#include "format/layout.h"

namespace pmfuse {

class Coffer;
class Coffers;
class DirectoryChanges;
class Persister;

// A coffer that is standing still, with all its records durable, while the others serve.
struct HeldCoffer {
  Medium& medium;
  CofferId id;
  // No other extent may be touched, nor its word in the table. Some may be free on the medium.
  std::vector<std::uint32_t> extents;
  Offset gate;  // Its own: 0 for the root coffer, or if damage hides it.
  std::vector<Gate> children;
  bool may_write;
  // For a repair. The extent is free on the medium, and joins those that may be touched.
  absl::FunctionRef<std::optional<std::uint32_t>()> take_extent;
  absl::FunctionRef<std::uint64_t()> take_generation;
};

class Engine {
 public:
  // Recovers the pool if need be, in a time that does not depend on what it holds, and starts the
  // persister threads. The medium must outlive the engine.
  static Outcome<std::unique_ptr<Engine>> mount(Medium& medium, const MountOptions& options);
  // For a direct client, whose `coffers` are the one that it has joined.
  explicit Engine(std::unique_ptr<Coffers> coffers);
  // Drops all references, persists everything and marks the pool clean. No call may overlap or
  // follow it. The destructor calls it if nobody has.
  Result<> unmount();
  // Stops as a killed process would, without another store.
  void abandon();
  ~Engine();

  // Names.

  Result<Stat> lookup(Ino directory, std::string_view name);  // +1. Knows "." and "..".
  // +1. Finds an inode by number alone, as a file handle does; ESTALE if there is none. After a
  // crash it waits for reclaim, since only that tells a file from a leaked inode.
  Result<Stat> lookup_number(Ino ino);
  void forget(Ino ino, std::uint64_t references = 1);

  // +1. `mode` has the type: anything but a symlink.
  Result<Stat> create(Ino directory, std::string_view name, std::uint32_t mode,
                      const Creator& creator = {}, std::uint32_t device = 0);
  // +1. A regular file with no name (O_TMPFILE), which link() can give one.
  Result<Stat> create_unnamed(Ino directory, std::uint32_t mode, const Creator& creator = {});
  Result<Stat> symlink(Ino directory, std::string_view name, std::string_view target,
                       const Creator& creator = {});                 // +1
  Result<Stat> link(Ino ino, Ino directory, std::string_view name);  // +1
  Result<> unlink(Ino directory, std::string_view name);
  Result<> rmdir(Ino directory, std::string_view name);
  // `flags` are those of renameat2(2). The creator owns the whiteout, if one is made.
  Result<> rename(Ino from_directory, std::string_view from_name, Ino to_directory,
                  std::string_view to_name, unsigned flags = 0, const Creator& creator = {});
  // Lists from `position` (0 is the start), "." and ".." first, until `emit` returns false. The
  // directory is locked meanwhile, so `emit` must not call the engine.
  Result<> read_directory(Ino directory, std::uint64_t position,
                          absl::FunctionRef<bool(const DirectoryEntry&)> emit,
                          bool keep_times = false);

  // Tells of directories that have moved, gone, or changed who may search them.
  const DirectoryChanges& directory_changes() const;

  // Attributes. Writing, truncating and changing the owner all remove security.capability.

  Result<Stat> get_attributes(Ino ino);
  Result<Stat> set_attributes(Ino ino, const AttributeChange& change);
  Result<std::string> get_xattr(Ino ino, std::string_view name);
  Result<std::string> list_xattrs(Ino ino);  // Each name ends with a NUL.
  // `flags` are those of setxattr(2). An access ACL sets the mode too, less `clear_mode_bits`.
  Result<> set_xattr(Ino ino, std::string_view name, std::string_view value, int flags = 0,
                     std::uint32_t clear_mode_bits = 0);
  Result<> remove_xattr(Ino ino, std::string_view name);

  // Content. `keep_times` leaves the timestamps alone, for O_NOATIME or a caller that owns them.

  Result<std::string> read_link(Ino ino);
  Result<std::size_t> read(Ino ino, std::uint64_t offset, std::span<std::byte> buffer,
                           bool keep_times = false);
  // Lends `use` the bytes where they lie, without a copy. It is called once unless the call fails,
  // with the file locked, and must not call the engine.
  Result<> read_in_place(Ino ino, std::uint64_t offset, std::size_t bytes,
                         absl::FunctionRef<void(std::span<const iovec>)> use,
                         bool keep_times = false);
  // Writes less than asked if the pool fills or the file reaches its limit on the way.
  Result<std::size_t> write(Ino ino, std::uint64_t offset, std::span<const std::byte> data,
                            bool keep_times = false);
  // The same, at the end of the file as it is at that instant.
  Result<Appended> append(Ino ino, std::span<const std::byte> data);
  Result<std::size_t> copy_range(Ino from, std::uint64_t from_offset, Ino to,
                                 std::uint64_t to_offset, std::size_t bytes);
  // `mode` is that of fallocate(2): 0, KEEP_SIZE, PUNCH_HOLE or ZERO_RANGE.
  Result<> allocate(Ino ino, int mode, std::uint64_t offset, std::uint64_t bytes);
  Result<std::uint64_t> seek(Ino ino, std::uint64_t offset, int whence);  // SEEK_DATA or SEEK_HOLE.

  // Coffers. A coffer looks like a directory, but link and rename into or out of it give EXDEV,
  // and removing it or renaming over it gives EBUSY. Each change here is durable on return.

  // EPERM inside a direct coffer, EMLINK past kCoffersMax, ENOSPC if no extent can be had.
  Result<CofferId> create_coffer(Ino directory, std::string_view name, std::uint32_t mode,
                                 const Creator& creator, const CofferSettings& settings);
  // EBUSY while anyone has a reference in it or is attached, ECHILD if it holds another coffer,
  // and unless forced, ENOTEMPTY. Its files are not visited.
  Result<> delete_coffer(Ino directory, std::string_view name, bool force);
  // EDQUOT if it has more than the new quota; EINVAL for a change to or from kDirect.
  Result<> set_coffer(CofferId id, const CofferSettings& settings);
  // The coffer of that name, even a broken one; for "." the one whose root `directory` is. EINVAL
  // if that is no coffer. The calls that take an id give ESTALE if it has gone.
  Result<CofferId> find_coffer(Ino directory, std::string_view name);
  Result<CofferInfo> describe_coffer(CofferId id);
  std::vector<CofferInfo> list_coffers();
  CofferId coffer_of(Ino ino) const;
  Result<std::string> path_of_coffer(CofferId id);  // From the pool's root, which is "/".
  // Runs `work`, such as a check, while calls in that coffer wait. If it returns true it has made
  // changes, and the coffer is opened afresh: references stay good where their inodes survive.
  // With `may_change`, gives EBUSY while direct clients are attached.
  Result<> hold_coffer(CofferId id, bool may_change,
                       absl::FunctionRef<bool(const HeldCoffer&)> work);
  // The inodes of a coffer that somebody has a reference to.
  std::vector<Ino> held_inodes(CofferId id);

  // The daemon's part in direct coffers.

  // True if direct clients may change the inode, so that nothing about it may be cached.
  bool is_shared(Ino ino) const;
  // Counts the opens of a shared file that let the kernel keep pages; see kUseTheMount.
  Result<> count_cached_open(Ino ino, int change);
  // +1. The inode, even one with no name, if a direct client has a reference to it, and `secret`
  // is that of its coffer's clients. Otherwise ESTALE.
  Result<Stat> lookup_for_client(Ino ino, std::uint64_t secret);

  // Durability and the pool.

  // Makes the inode, its names and the paths to them durable, on the calling thread.
  Result<> fsync(Ino ino);
  Result<> sync();
  // Of the inode's coffer. Waits for its pending frees, so that the answer is true.
  Result<Space> space(Ino ino = kRootIno);
  Result<Occupancy> occupancy(CofferId id);
  // Packs the coffer's data into as few extents as it can, and gives the rest back to the pool. It
  // stops once `extents_max` have gone back.
  Result<Compaction> compact(CofferId id, std::uint64_t extents_max = UINT64_MAX);
  Statistics statistics() const;  // Summed over the coffers.
  Result<Statistics> statistics(CofferId id) const;
  const PmSuperblock& superblock() const;

  // Compares the hardware's count of unsafe shutdowns with the one that the pool remembers, and
  // remembers the new one. Returns how many there have been since; 0 on other hardware.
  std::uint64_t note_shutdown_count(std::uint64_t device_hash, std::uint64_t unsafe_shutdowns);

  // For background work.
  Coffers& coffers() { return *coffers_; }
  // For tests that step a persister by hand. No coffer may be deleted or repaired meanwhile.
  Coffer& coffer(Ino ino = kRootIno);
  Persister& persister(Ino ino = kRootIno);

 private:
  std::unique_ptr<Coffers> coffers_;
};

}  // namespace pmfuse
