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
// hold, or the root. Damage gives EIO, after which changes give EROFS.
#pragma once

#include <sys/uio.h>

#include <memory>
#include <span>
#include <string>

#include <absl/functional/function_ref.h>

#include "base/result.h"
#include "engine/types.h"
#include "format/layout.h"

namespace pmfuse {

class Coffer;
class Persister;

class Engine {
 public:
  // Recovers the pool if need be, in a time that does not depend on what it holds, and starts the
  // persister threads. The medium must outlive the engine.
  static Outcome<std::unique_ptr<Engine>> mount(Medium& medium, const MountOptions& options);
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
  Result<std::size_t> read(Ino ino, std::uint64_t offset, std::span<std::byte> buffer);
  // Lends `use` the bytes where they lie, without a copy. It is called once unless the call fails,
  // with the file locked, and must not call the engine.
  Result<> read_in_place(Ino ino, std::uint64_t offset, std::size_t bytes,
                         absl::FunctionRef<void(std::span<const iovec>)> use,
                         bool keep_times = false);
  // Writes less than asked if the pool fills or the file reaches its limit on the way.
  Result<std::size_t> write(Ino ino, std::uint64_t offset, std::span<const std::byte> data,
                            bool keep_times = false);
  Result<std::size_t> copy_range(Ino from, std::uint64_t from_offset, Ino to,
                                 std::uint64_t to_offset, std::size_t bytes);
  // `mode` is that of fallocate(2): 0, KEEP_SIZE, PUNCH_HOLE or ZERO_RANGE.
  Result<> allocate(Ino ino, int mode, std::uint64_t offset, std::uint64_t bytes);
  Result<std::uint64_t> seek(Ino ino, std::uint64_t offset, int whence);  // SEEK_DATA or SEEK_HOLE.

  // Durability and the pool.

  // Makes the inode, its names and the paths to them durable, on the calling thread.
  Result<> fsync(Ino ino);
  Result<> sync();
  Result<Space> space();  // Waits for pending frees, so that the answer is true.
  Statistics statistics() const;
  const PmSuperblock& superblock() const;

  // Compares the hardware's count of unsafe shutdowns with the one that the pool remembers, and
  // remembers the new one. Returns how many there have been since; 0 on other hardware.
  std::uint64_t note_shutdown_count(std::uint64_t device_hash, std::uint64_t unsafe_shutdowns);

  // For reclaim, and for tests that step the persister by hand.
  Coffer& coffer() { return *coffer_; }
  Persister& persister();

 private:
  explicit Engine(std::unique_ptr<Coffer> coffer);

  std::unique_ptr<Coffer> coffer_;
};

}  // namespace pmfuse
