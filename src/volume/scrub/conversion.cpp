#include "volume/scrub/conversion.h"

#include "core/fs/checksums.h"
#include "volume/scrub/pieces.h"
#include "volume/volume.h"

namespace pmfuse {
namespace {

// Editing the inode waits for the overwrites that hold no lock, so each later one sees the flag.
void set_checked(Call& call, CachedInode& file, bool is_on) {
  if (file.attributes().is_checked() == is_on) return;
  Transaction transaction(call);
  transaction.edit(file).attributes.feature_flags ^= PmAttributes::kChecked;
  // Inline data that is long gone may have left its sum. Only a checked file would clear that
  // before it had inline data again.
  if (!is_on) {
    const Offset link = parent_link_of(file.offset);
    call.fs.pool.medium().store(latest_word_at(link), 0);
    transaction.draft().depend_on({link, sizeof(PmLink)});
  }
  transaction.publish();
}

// The lock is held throughout, or a writer could add a sum to a part that has been done.
void remove_sums(Call& call, CachedInode& file) {
  if (!file.attributes().is_checked()) return;
  InodeCursor cursor;
  while (cursor.position != FileTree::kIndexEnd) {
    const FilePiece piece = next_piece(call.fs.view(), file, cursor);
    if (piece.is_last && cursor.position != FileTree::kIndexEnd)
      throw Damage{file.offset, "an inode's counts do not match its content"};
    erase_sums(call, file, piece.range);
  }
  set_checked(call, file, false);
}

// Each piece asks the header anew, since the setting may change again meanwhile.
bool has_checksums_on(const Call& call) {
  if (!call.fs.health.is_writable()) throw CallAborted{EROFS};
  return call.fs.pool.coffer_has(Feature::kChecksums);
}

bool convert_flag(Call& call, CachedInode& inode, InodeCursor& /*cursor*/) {
  if (!can_have_sums(inode)) return true;
  const WriteLock lock(call, inode);
  has_checksums_on(call) ? set_checked(call, inode, true) : remove_sums(call, inode);
  return true;
}

Result<> walk_to_the_end(Volume& volume, CofferId id, WalkProgress& progress,
                         const InodeWalk::Visit& visit) {
  Result<> walked = refuse(EAGAIN);
  while (walked == refuse(EAGAIN)) walked = InodeWalk(volume, id, progress).run(visit);
  return walked.and_then([&] { return volume.sync(id); });
}

}  // namespace

std::uint64_t complete_sums(Call& call, CachedInode& file, FileRange range) {
  set_checked(call, file, true);
  // A mapped file gets its sums when its last mapping ends.
  return file.attributes().is_mapped() ? 0 : add_missing_sums(call, file, range);
}

// A file's flag must be durable before its first sum. With all the flags set first, many files
// share each round of the persister.
Result<> convert_files(Volume& volume, CofferId id, WalkProgress& progress) {
  const bool is_on = PMFUSE_TRY(volume.admin().describe_coffer(id)).settings.checksums == true;
  progress.inodes_total = count_inodes(volume, id) * (is_on ? 2 : 1);
  PMFUSE_TRY(walk_to_the_end(volume, id, progress, convert_flag));
  const auto add_sums = [&](Call& call, CachedInode& inode, InodeCursor& cursor) {
    if (!can_have_sums(inode) || !has_checksums_on(call)) return true;
    const WriteLock lock(call, inode);
    const FilePiece piece = next_piece(call.fs.view(), inode, cursor);
    progress.bytes_done += complete_sums(call, inode, piece.range) * kPageBytes;
    return piece.is_last;
  };
  if (is_on) PMFUSE_TRY(walk_to_the_end(volume, id, progress, add_sums));
  // Damage has hidden some files from the walk.
  if (PMFUSE_TRY(volume.admin().describe_coffer(id)).state != CofferState::kServing)
    return refuse(EROFS);
  return {};
}

}  // namespace pmfuse
