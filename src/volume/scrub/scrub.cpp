#include "volume/scrub/scrub.h"

#include "base/log.h"
#include "core/fs/checksums.h"
#include "volume/coffer_table.h"
#include "volume/scrub/conversion.h"
#include "volume/volume.h"

namespace pmfuse {
namespace {

constexpr std::size_t kFindingsMax = 10000;
constexpr std::size_t kFindingRangesMax = 100;  // The last then takes in all that follow.

void add_range(std::vector<FileRange>& ranges, FileRange range) {
  if (!ranges.empty() && (ranges.back().end == range.begin || ranges.size() == kFindingRangesMax)) {
    ranges.back().end = range.end;
  } else {
    ranges.push_back(range);
  }
}

bool may_add_sums(const FileSystem& fs, const CachedInode& inode) {
  return can_have_sums(inode) && fs.health.is_writable() && fs.pool.coffer_has(Feature::kChecksums);
}

}  // namespace

Result<> Scrub::run() {
  const std::vector<CofferId> ids = volume_.coffers().ids();
  for (const CofferId id : ids) progress_.inodes_total += count_inodes(volume_, id);
  for (const CofferId id : ids) {
    id_ = id;
    const std::size_t listed = report_.findings.size();
    const std::uint64_t unlisted = report_.unlisted;
    Result<> done = scrub_coffer();
    // After a repair, what was found before it no longer holds.
    for (; done == refuse(EAGAIN); done = scrub_coffer()) {
      const std::scoped_lock lock(mutex_);
      report_.findings.resize(listed);
      report_.unlisted = unlisted;
    }
    if (done || done.error() == ESTALE) continue;
    if (done.error() != EIO) return done;
    add(ScrubFinding::Kind::kMetadata, {coffer_at(id), "damage keeps the coffer from opening"});
  }
  return {};
}

Result<> Scrub::scrub_coffer() {
  places_.clear();
  has_bad_metadata_ = false;
  const Result<std::string> path = volume_.admin().path_of_coffer(id_);
  coffer_path_ = path ? std::optional(*path) : std::nullopt;
  PMFUSE_TRY(check_outside_inodes());
  InodeWalk walk(volume_, id_, progress_);
  PMFUSE_TRY(
      walk.run([&](Call& call, CachedInode& inode,
                   InodeCursor& cursor) { return visit(walk, call, inode, cursor); },
               [&](const Damage& damage) { add(ScrubFinding::Kind::kMetadata, damage, &walk); }));
  if (PMFUSE_TRY(volume_.admin().describe_coffer(id_)).state != CofferState::kServing &&
      !has_bad_metadata_) {
    add(ScrubFinding::Kind::kMetadata, {coffer_at(id_), "damage has stopped the coffer"});
  }
  return {};
}

// What is no coffer's counts as the root coffer's, as it does at a mount.
Result<> Scrub::check_outside_inodes() {
  const CofferTable& table = volume_.coffers();
  const bool is_root = id_ == table.pool.root_coffer();
  for (std::uint32_t extent = table.pool.root_coffer(); extent < table.pool.extent_count();
       ++extent) {
    const CofferId owner = table.extents.owner(extent);
    if (owner != id_ && !(is_root && owner == kFreeExtent)) continue;
    if (progress_.is_stopping) return refuse(EINTR);
    const Call call = PMFUSE_TRY(table.enter(id_));
    if (is_root && extent == id_) {
      if (const std::optional<Damage> damage = find_damaged_superblock(table.pool.medium()))
        add(ScrubFinding::Kind::kSuperblock, *damage);
    }
    try {
      if (extent == id_) check_header(call.fs);
      check_extent(call.fs, extent);
    } catch (const Damage& damage) {
      call.fs.health.report(damage);
      add(ScrubFinding::Kind::kMetadata, damage);
    }
  }
  return {};
}

bool Scrub::visit(const InodeWalk& walk, Call& call, CachedInode& inode, InodeCursor& cursor) {
  FilePiece piece;
  std::vector<std::uint64_t> suspects;
  bool needs_sums = false;
  {
    const ReadLock lock(call, inode);
    make_views_agree(call.fs, inode);
    if (cursor.position == 0) check_inode(call.fs, inode);
    if (inode.is_directory()) return check_entries(call.fs, inode, cursor);
    piece = check_tree(call.fs, inode, cursor);
    const ReadBlocks read = read_blocks(call.fs, inode, blocks_of(inode, piece));
    progress_.bytes_done += read.bytes;
    for (const ReadBlocks::Bad& bad : read.bad) suspects.push_back(bad.range.begin / kPageBytes);
    const PmAttributes& attributes = inode.attributes();
    needs_sums = may_add_sums(call.fs, inode) &&
                 (!attributes.is_checked() || (read.lacks_sums && !attributes.is_mapped()));
  }
  if (!suspects.empty() || needs_sums) settle_piece(walk, call, inode, piece, suspects);
  return piece.is_last;
}

// Does what needs the file to be still.
void Scrub::settle_piece(const InodeWalk& walk, Call& call, CachedInode& file,
                         const FilePiece& piece, std::span<const std::uint64_t> suspects) {
  const WriteLock lock(call, file);
  lock_out_overwrites(call.fs, file);
  const ReadBlocks read = read_blocks(call.fs, file, suspects);
  for (const ReadBlocks::Bad& bad : read.bad) add_bad_block(walk, call, bad);
  if (!may_add_sums(call.fs, file)) return;
  const std::uint64_t added = complete_sums(call, file, piece.range);
  const std::scoped_lock guard(mutex_);
  report_.added_sums += added;
}

void Scrub::add_bad_block(const InodeWalk& walk, Call& call, const ReadBlocks::Bad& bad) {
  using enum ScrubFinding::Kind;
  if (bad.lost.is_bad_checksum()) {
    ++volume_.coffers().bad_checksums;
    has_found_bad_checksum_ = true;
  }
  add(bad.lost.is_bad_checksum() ? kBadChecksum : kMediaError, bad.lost, &walk, bad.range);
  if (!call.fs.health.may_log_lost_data(bad.lost)) return;
  const std::string number = fmt::format("inode {}", call.fs.pool.ino_of(walk.inode()));
  const std::optional<std::string> path = path_at(&walk);
  log_lost_data(bad.lost, path ? fmt::format("{:?} ({})", *path, number) : number);
}

void Scrub::add(ScrubFinding::Kind kind, const Damage& damage, const InodeWalk* walk,
                std::optional<FileRange> range) {
  has_bad_metadata_ |= kind == ScrubFinding::Kind::kMetadata;
  const Ino ino = walk != nullptr ? volume_.coffers().pool.ino_of(walk->inode()) : Ino(0);
  const std::scoped_lock lock(mutex_);
  std::vector<ScrubFinding>& findings = report_.findings;
  const auto [place, is_new] = places_.try_emplace({ino, kind}, findings.size());
  if (place->second == kFindingsMax) {
    report_.unlisted += is_new ? 1 : 0;
    return;
  }
  if (is_new) findings.push_back({kind, id_, ino, path_at(walk), damage});
  if (range) add_range(findings[place->second].ranges, *range);
}

std::optional<std::string> Scrub::path_at(const InodeWalk* walk) const {
  const std::optional<std::string> below = walk != nullptr ? walk->path() : "";
  if (!coffer_path_ || !below) return std::nullopt;
  return *coffer_path_ == "/" && !below->empty() ? *below : *coffer_path_ + *below;
}

ScrubReport Scrub::report() const {
  const std::scoped_lock lock(mutex_);
  return report_;
}

std::uint64_t Scrub::finding_count() const {
  const std::scoped_lock lock(mutex_);
  return report_.findings.size() + report_.unlisted;
}

bool Scrub::has_found_bad_checksum() const { return has_found_bad_checksum_; }

}  // namespace pmfuse
