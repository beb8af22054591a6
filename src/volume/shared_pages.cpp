#include "volume/shared_pages.h"

#include "core/structures/file_tree.h"
#include "volume/coffer_table.h"
#include "volume/mapping/whole_extents.h"

namespace pmfuse {
namespace {

FileRange pages_that_may_be_shared(const Call& call, const CachedInode& file, FileRange range) {
  const std::uint64_t end = std::min<std::uint64_t>(range.end, file.attributes().size_bytes);
  if (range.begin >= end || file.attributes().is_mapped() ||
      !call.fs.pool.coffer_has(Feature::kClones)) {
    return {0, 0};
  }
  return {range.begin / kPageBytes * kPageBytes, pages_for(end) * kPageBytes};
}

}  // namespace

std::vector<FileRange> shared_parts(const Call& call, const CachedInode& file, FileRange range) {
  const FileRange pages = pages_that_may_be_shared(call, file, range);
  if (pages.begin == pages.end) return {};
  const Medium& medium = call.fs.pool.medium();
  std::vector<FileRange> parts;
  const auto add = [&](const Run& run) {
    for (std::uint64_t i = 0; run.is_shared() && i < run.count; ++i) {
      // A link keeps its tag when the other links to its page have gone.
      if (share_count_of(medium.load(map_word_at(run.first.in_run(i).offset()))) == 1) continue;
      const std::uint64_t begin = (run.index + i) * kPageBytes;
      if (parts.empty() || parts.back().end != begin) parts.push_back({begin, begin});
      parts.back().end = begin + kPageBytes;
    }
    return true;
  };
  FileTree(file.offset).scan(call.fs.view(), pages.begin / kPageBytes, pages.end / kPageBytes, add);
  return parts;
}

Result<std::vector<FileRange>> find_shared_parts(Volume& volume, Ino file, FileRange range) {
  const auto find = [&](Call& call, CachedInode& locked) -> Result<std::vector<FileRange>> {
    return shared_parts(call, locked, range);
  };
  return with_locked_file<LockMode::kRead>(volume, file, find);
}

Result<FileRange> bound_shared_parts(Volume& volume, Ino file, FileRange range) {
  const auto bound = [&](Call& call, CachedInode& locked) -> Result<FileRange> {
    return pages_that_may_be_shared(call, locked, range);
  };
  return with_locked_file<LockMode::kRead>(volume, file, bound);
}

int lack_of_space(Volume& volume, Ino file) {
  const ExtentTable::Balance balance = volume.coffers().extents.balance_of(volume.coffer_of(file));
  return balance.is_at_quota() || balance.obtainable < balance.free ? EDQUOT : ENOSPC;
}

}  // namespace pmfuse
