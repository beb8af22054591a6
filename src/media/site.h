// Every place that flushes or fences has a name. Traces print it, and the crash checker drops
// each in turn to show that it is needed.
#pragma once

#include <cstdint>
#include <string_view>

namespace pmfuse {

enum class FlushSite : std::uint8_t {
  // A writer, on its own thread.
  kStreamedData,  // File data that no durable pointer or size covers yet.
  kOverwrite,     // File data written in place.
  kMappedData,    // File data that a program has stored through a mapping.
  kErasedSum,     // The checksums of file data that is about to change in place.
  kFirstShare,    // The coffer's features, before it shares a page.
  kUndoneShare,   // The counts that a dropped draft had raised.
  // A round of the persister, in order.
  kExtentMap,    // The empty map of a newly claimed extent.
  kExtentOwner,  // Its word in the extent table.
  kNewObject,    // New entries, nodes, inode headers and cached file data.
  kAllocation,   // Map words that gain an object.
  kInodeCopy,    // An inode's idle twin.
  kGeneration,   // The limit on inode generations.
  kIntent,       // A committed intent.
  kCommitWord,   // The links and inode selectors that make operations durable.
  kRetire,       // The header of a finished intent.
  kRelease,      // Map words that lose an object.
  // Coffers.
  kNewCoffer,   // The home extent of a new coffer.
  kFreeExtent,  // The table's word for an extent that goes back to the pool.
  kSnapshot,    // The tree of a snapshot, before it has a name.
  kDissolve,    // The word that names a coffer which is being dissolved.
  kNewOwner,    // Its maps, its words in the table, and the links that join it to its parent.
  // Direct coffers.
  kDeadClient,  // On a disk file, the overwrites of a client that was killed.
  kUnmarks,     // Before the clean mark, the map words that have lost an object.
  // Mount, recovery, reclaim and unmount.
  kInherited,   // What a killed predecessor may have left in the caches.
  kMountState,  // The epoch and the in-use mark.
  kStaleLink,   // A latest pointer that a crash left behind.
  kSweptMap,    // A map that reclaim has swept.
  kMapSum,      // The checksum that a map has while its coffer is clean.
  // Outside the crash contract of file operations.
  kNewSum,      // A checksum of file data. One that is lost is only unknown.
  kStatus,      // The clean, damaged and shutdown-count marks.
  kSuperblock,  // A step of an update of the two superblocks.
  kPoolSize,    // The step that says where the backup is.
  kGrownTable,  // The table's words for the extents that a pool is about to gain.
  kOldBackup,   // A backup superblock that is not at the pool's end, erased.
  kFormat,
  kRepair,
};

enum class FenceSite : std::uint8_t {
  kStreamedData,
  kOverwrite,
  kMappedData,
  kErasedSum,
  kFirstShare,
  kUndoneShare,
  kExtentMap,
  kExtentOwner,
  kGeneration,
  kPrepare,  // All that the commit words will point to is durable.
  kIntent,   // The commit point of a round with an intent.
  kCommit,   // The commit point of a round without one; otherwise the intent is carried out.
  kRetire,   // The intent is void, and freed objects are free.
  kNewCoffer,
  kFreeExtent,
  kSnapshot,
  kDissolve,
  kNewOwner,
  kUnmarks,
  kInherited,
  kMountState,
  kReclaim,
  kMapSum,
  kStatus,
  kSuperblock,
  kPoolSize,
  kOldBackup,
  kFormat,
  kRepair,
};

inline constexpr int kFlushSiteCount = static_cast<int>(FlushSite::kRepair) + 1;
inline constexpr int kFenceSiteCount = static_cast<int>(FenceSite::kRepair) + 1;

std::string_view name_of(FlushSite site);
std::string_view name_of(FenceSite site);

}  // namespace pmfuse
