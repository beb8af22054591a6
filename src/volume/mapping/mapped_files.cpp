#include "volume/mapping/mapped_files.h"

#include <algorithm>

namespace pmfuse {

void MappedFile::note_space(FileRange range, std::uint64_t size_bytes, bool is_wanted) {
  const std::uint64_t end = pages_for(range.end) * kPageBytes;
  if (is_wanted) return spare.remove({range.begin / kPageBytes * kPageBytes, end});
  // As for any hole, the rest of the last page does not count.
  const FileRange pages{pages_for(range.begin) * kPageBytes,
                        range.end >= size_bytes ? end : range.end / kPageBytes * kPageBytes};
  if (pages.begin < pages.end) spare.add(pages);
}

MappedFile* MappedFiles::find(Offset inode) {
  if (is_empty_) return nullptr;
  const std::scoped_lock lock(mutex_);
  const auto found = files_.find(inode);
  return found == files_.end() ? nullptr : &found->second;
}

MappedFile& MappedFiles::add(Offset inode) {
  const std::scoped_lock lock(mutex_);
  is_empty_ = false;
  return files_[inode];
}

void MappedFiles::remove(Offset inode) {
  const std::scoped_lock lock(mutex_);
  files_.erase(inode);
  is_empty_ = files_.empty();
}

bool MappedFiles::has_any_in(CofferId coffer) {
  return std::ranges::any_of(
      inodes(), [&](Offset inode) { return extents_.owner(extent_of(inode)) == coffer; });
}

std::vector<Offset> MappedFiles::inodes() {
  const std::scoped_lock lock(mutex_);
  std::vector<Offset> all;
  all.reserve(files_.size());
  for (const auto& [inode, file] : files_) all.push_back(inode);
  return all;
}

}  // namespace pmfuse
