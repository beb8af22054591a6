// One scrub: a check of all the data and metadata of a mounted pool, while it is in use.
//
// It reads what no program has asked for, so that damage is found while there is still a backup of
// it. Damaged data is listed, and stays as it is. Damaged metadata is listed too, and stops its
// coffer, as it would if a call had met it. The only thing that a scrub stores is a missing sum.
#pragma once

#include <map>
#include <mutex>

#include "volume/scrub/checks.h"

namespace pmfuse {

struct ScrubFinding {
  enum class Kind { kBadChecksum, kMediaError, kMetadata, kSuperblock };

  Kind kind;
  CofferId coffer;
  Ino ino = 0;                      // 0 if the damage belongs to no inode.
  std::optional<std::string> path;  // From the pool's root: the inode's, or else the coffer's.
  Damage damage;                    // The first that was found.
  std::vector<FileRange> ranges;    // For damaged data.
};

struct ScrubReport {
  std::vector<ScrubFinding> findings;  // At most one of each kind for an inode.
  std::uint64_t unlisted = 0;          // Findings beyond those, which would take too much memory.
  std::uint64_t added_sums = 0;
};

class Scrub {
 public:
  Scrub(Volume& volume, WalkProgress& progress) : volume_(volume), progress_(progress) {}

  // EINTR if it was told to stop.
  Result<> run();

  // Any thread may call these.
  ScrubReport report() const;
  std::uint64_t finding_count() const;
  bool has_found_bad_checksum() const;

 private:
  Result<> scrub_coffer();
  Result<> check_outside_inodes();
  bool visit(const InodeWalk& walk, Call& call, CachedInode& inode, InodeCursor& cursor);
  void settle_piece(const InodeWalk& walk, Call& call, CachedInode& file, const FilePiece& piece,
                    std::span<const std::uint64_t> suspects);
  void add_bad_block(const InodeWalk& walk, Call& call, const ReadBlocks::Bad& bad);
  void add(ScrubFinding::Kind kind, const Damage& damage, const InodeWalk* walk = nullptr,
           std::optional<FileRange> range = std::nullopt);
  std::optional<std::string> path_at(const InodeWalk* walk) const;

  Volume& volume_;
  WalkProgress& progress_;

  // Of the coffer that is being scrubbed.
  CofferId id_ = 0;
  std::optional<std::string> coffer_path_;
  // Where each of its findings is in the report, or would be.
  std::map<std::pair<Ino, ScrubFinding::Kind>, std::size_t> places_;
  bool has_bad_metadata_ = false;

  std::atomic<bool> has_found_bad_checksum_{false};
  mutable std::mutex mutex_;  // Guards the report. A leaf.
  ScrubReport report_;
};

}  // namespace pmfuse
