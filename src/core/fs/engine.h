// The file system, as operations on inode numbers. It knows nothing of paths, or of who calls it.
//
// Every call is thread-safe. Unless the mount is `sync`, a metadata call changes the latest view,
// leaves a record for the persister, and returns without a flush or a fence. The one exception is
// rare: see persist/generations.h.
//
// The engine applies the rules that change what is stored (umask, setgid directories, ACL
// inheritance, times) and those of chattr (flags.h), which are the same for everyone. It checks no
// permissions: that is the caller's job (permissions.h).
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
#include "core/coordination.h"
#include "core/fs/types.h"

namespace pmfuse {

class Call;
class DirectoryChanges;

// A subclass says which file system an inode is in. simple_engine.h has the least one.
class Engine {
 public:
  Engine() = default;
  virtual ~Engine() = default;
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  // Names.

  virtual Result<Stat> lookup(Ino directory, std::string_view name);  // +1. Knows "." and "..".
  // +1. For an inode that somebody holds already. With kPin, any other gives ESTALE.
  Result<Stat> hold(Ino ino, PinSource source = PinSource::kNumber);
  virtual void forget(Ino ino, std::uint64_t references = 1);

  // +1. `mode` has the type: anything but a symlink.
  Result<Stat> create(Ino directory, std::string_view name, std::uint32_t mode,
                      const Creator& creator = {}, std::uint32_t device = 0);
  // +1. A regular file with no name (O_TMPFILE), which link() can give one if `is_linkable`.
  Result<Stat> create_unnamed(Ino directory, std::uint32_t mode, const Creator& creator = {},
                              bool is_linkable = true);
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
  virtual Result<> read_directory(Ino directory, std::uint64_t position,
                                  absl::FunctionRef<bool(const DirectoryEntry&)> emit,
                                  bool keep_times = false);

  // Tells of directories that have moved, gone, or changed who may search them.
  virtual const DirectoryChanges& directory_changes() const = 0;

  // Attributes. Writing, truncating and changing the owner all remove security.capability.

  Result<Stat> get_attributes(Ino ino);
  Result<Stat> set_attributes(Ino ino, const AttributeChange& change);
  // Replaces the flags of a file or directory. EOPNOTSUPP for any but PmAttributes::kChattrFlags.
  Result<> set_flags(Ino ino, unsigned flags);
  Result<std::string> get_xattr(Ino ino, std::string_view name);
  Result<std::string> list_xattrs(Ino ino);  // Each name ends with a NUL.
  // `flags` are those of setxattr(2). An access ACL sets the mode too, less `clear_mode_bits`.
  Result<> set_xattr(Ino ino, std::string_view name, std::string_view value, int flags = 0,
                     std::uint32_t clear_mode_bits = 0);
  Result<> remove_xattr(Ino ino, std::string_view name);

  // Content. `keep_times` leaves the timestamps alone, for O_NOATIME or a caller that owns them.

  Result<std::string> read_link(Ino ino);
  Result<std::size_t> read(Ino ino, FilePosition offset, std::span<std::byte> buffer,
                           bool keep_times = false);
  // Lends `use` the bytes where they lie, without a copy. It is called once unless the call fails,
  // with the file locked, and must not call the engine.
  Result<> read_in_place(Ino ino, FilePosition offset, std::size_t bytes,
                         absl::FunctionRef<void(std::span<const iovec>)> use,
                         bool keep_times = false);
  // Writes less than asked if the pool fills or the file reaches its limit on the way.
  Result<std::size_t> write(Ino ino, FilePosition offset, std::span<const std::byte> data,
                            bool keep_times = false);
  // The same, at the end of the file as it is at that instant.
  Result<Appended> append(Ino ino, std::span<const std::byte> data);
  // Shares whole pages where it can (clone.h), and copies the rest.
  Result<std::size_t> copy_range(Ino from, FilePosition from_offset, Ino to, FilePosition to_offset,
                                 std::size_t bytes);
  // `mode` is that of fallocate(2): 0, KEEP_SIZE, PUNCH_HOLE or ZERO_RANGE.
  Result<> allocate(Ino ino, int mode, FilePosition offset, std::uint64_t bytes);
  // SEEK_DATA or SEEK_HOLE. A page that has space but was never written counts as a hole, by
  // default.
  Result<FilePosition> seek(Ino ino, FilePosition offset, int whence,
                            bool reserved_is_data = false);

  // Durability and space.

  // Makes the inode, its names and the paths to them durable, on the calling thread.
  Result<> fsync(Ino ino);
  // The same, for an inode that may have gone. It leaves a lost write for its writer to hear of.
  Result<> persist(Ino ino);
  // Makes everything durable.
  virtual Result<> sync();
  // Of the inode's coffer. Waits for its pending frees, so that the answer is true.
  Result<Space> space(Ino ino = kRootIno);

  // Each operation starts here, with a call into the file system that has the inode.
  Result<Call> begin_call(Ino ino, Operation operation);

 protected:
  virtual Result<Call> enter(Ino ino) = 0;
};

}  // namespace pmfuse
