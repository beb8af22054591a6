// A small pool that holds one of every structure, and ways to read it and to find its bytes. The
// fuzzer uses this file too, so the file needs no test framework.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "format/pool.h"
#include "media/simulated/simulated_medium.h"
#include "volume/volume.h"

namespace pmfuse {

inline constexpr std::uint64_t kSampleBytes = 3 * kExtentBytes;
inline constexpr std::uint64_t kWholeSampleBytes = 12 * kExtentBytes;
inline constexpr std::uint64_t kBoxQuotaBytes = 8 * kExtentBytes;

// One thread, no persister and a clock that only counts, so that a run can be replayed.
MountOptions sample_options(bool read_only = false);
std::unique_ptr<Volume> mount_sample(Medium& medium, bool read_only = false);

// Bytes that are not zero, and differ from page to page and from name to name.
std::string pattern_for(std::string_view name, std::size_t bytes);
Result<Ino> find_path(Volume& engine, std::string_view path);
Result<Ino> put_file(Volume& engine, Ino directory, std::string_view name,
                     std::string_view content);

// Gets a range ready as mmap does. The caller holds the file until end_mappings().
Outcome<> map_file(Volume& engine, Ino file, FileRange range,
                   std::uint64_t granule_bytes = kExtentBytes);
// Stores to a mapped range as a program does, and flushes.
void store_mapped(Volume& engine, Ino file, std::uint64_t at, std::string_view text);

// The files below are zeros but for a few marks, which keeps their images small.
inline constexpr std::size_t kMarkBytes = 9000;
inline constexpr std::uint64_t kPunchedAt = 40 * kPageBytes;
inline constexpr std::uint64_t kMappedFileBytes = kMarkBytes + 100;
std::string mark_for(std::uint64_t at);
// Adds /plain in ordinary pages, and these files in whole extents:
//   /whole      Two extents, with a hole at kPunchedAt.
//   /dir/whole  Half an extent long. The other half is reserved.
//   /pen/whole  One extent, in a coffer with a quota.
void add_whole_files(Volume& engine);
// Maps /whole, and leaves it so with two new files that have stores past their size: /huge in a
// whole extent, and /paged in ordinary pages.
void leave_files_mapped(Volume& engine);

// Makes `name` in `directory` a copy of the file at `from`, which shares its pages.
Result<Ino> clone_file(Volume& engine, std::string_view from, Ino directory, std::string_view name);

inline constexpr std::uint64_t kSourceBytes = 34 * kPageBytes + 5;
// Adds /plain, /small and /link, which share nothing, and these. A walk meets /source and /live
// before their copies.
//   /source, /dir/clone     Share all their pages but page 1.
//   /sole                   A clone of three pages, whose source is gone.
//   /live, /backups/monday  A small tree, and its snapshot.
void add_shared_files(Volume& engine);
// Leaves a clone that was deleted while open, so that a crash leaves counts that are too high.
void leak_shared_pages(Volume& engine);

// The pages of a pool that are not zero.
class PoolImage {
 public:
  explicit PoolImage(const Medium& medium);
  std::unique_ptr<SimulatedMedium> restore() const;
  bool operator==(const PoolImage&) const = default;

 private:
  std::uint64_t size_bytes_;
  std::map<Offset, std::string> pages_;
};

enum class Sample {
  kClean,
  kCrashed,  // With a file that was deleted while open, and a rename whose intent is committed.
  kFull,     // Clean, with no free slot of any kind.
  // Larger, and clean. The same files are in the coffer /box, which has a quota and holds the sync
  // coffer /box/dir/inner. /direct is a direct coffer, and /again has the id of a deleted one.
  kCoffers,
  kCoffersCrashed,  // /box has crashed as above, and another coffer is half made.
  kWhole,           // Clean, with only the files of add_whole_files().
  kMappedCrashed,   // The same after leave_files_mapped().
  kShared,          // Clean, with only the files of add_shared_files().
  kSharedCrashed,   // The same after leak_shared_pages().
};
const PoolImage& sample_image(Sample sample);

struct FileState {
  std::uint32_t mode = 0;
  std::uint32_t link_count = 0;
  std::uint64_t size_bytes = 0;
  std::map<std::uint64_t, std::string> data;  // Runs by offset, or a symlink's target.
  std::map<std::string, std::string> xattrs;
  bool is_in_snapshot = false;
  int error = 0;  // The first error that reading the file gave.

  bool operator==(const FileState&) const = default;
};
using Snapshot = std::map<std::string, FileState>;  // By path; the root is "/".

// Reads what it can, and ends whatever the pool holds. Of a large file it reads only the start.
Snapshot read_tree(Volume& engine);
// The same through a read-only mount, which it undoes.
Snapshot read_tree(SimulatedMedium& medium);

// Where things are in a pool that is sound and clean.
class ObjectFinder {
 public:
  explicit ObjectFinder(Medium& medium);

  const Pool& pool() const { return pool_; }
  // For the path of a coffer, inode() is its root and gate() is what its name points to.
  Offset inode(std::string_view path) const;
  Offset gate(std::string_view path) const;
  CofferId coffer(std::string_view path = "/") const;  // The coffer that holds the inode.
  CofferId deleted_coffer() const;                     // Its home is still on the medium.
  Offset entry(std::string_view path) const;
  Offset xattr_entry(std::string_view path, std::string_view name) const;
  Offset current_twin(std::string_view path) const;
  Pointer target_of(Offset link) const { return Pointer(pool_.unseal(link)); }
  // The link in a file's tree that leads to the page with that index, or to a node above it.
  Offset tree_link(std::string_view path, std::uint64_t index, unsigned height = 0) const;
  Offset page(std::string_view path, std::uint64_t index) const {
    return target_of(tree_link(path, index)).offset();
  }
  // What the inode's root link points to.
  Offset root_object(std::string_view path) const {
    return target_of(root_link_of(inode(path))).offset();
  }

 private:
  Offset entry_in(Offset index, std::string_view name) const;

  Pool pool_;
};

// Gives an inode's current twin the checksum that its bytes call for.
void reseal_inode(Medium& medium, Offset inode);

}  // namespace pmfuse
