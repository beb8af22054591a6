#include "volume/shared_pages.h"

#include "core/structures/file_tree.h"
#include "volume/coffer_table.h"
#include "volume/mapping/whole_extents.h"

namespace pmfuse {
namespace {

// Gives each such page's first byte to `visit`. Returns false as soon as that does.
bool for_each_shared_page(const Call& call, const CachedInode& file, FileRange range,
                          absl::FunctionRef<bool(std::uint64_t)> visit) {
  const std::uint64_t end = std::min<std::uint64_t>(range.end, file.attributes().size_bytes);
  if (range.begin >= end || file.attributes().is_mapped() ||
      !call.fs.pool.coffer_has(Feature::kClones)) {
    return true;
  }
  const Medium& medium = call.fs.pool.medium();
  const auto look = [&](const Run& run) {
    for (std::uint64_t i = 0; run.is_shared() && i < run.count; ++i) {
      // A link keeps its tag when the other links to its page have gone.
      if (share_count_of(medium.load(map_word_at(run.first.in_run(i).offset()))) == 1) continue;
      if (!visit((run.index + i) * kPageBytes)) return false;
    }
    return true;
  };
  return FileTree(file.offset).scan(call.fs.view(), range.begin / kPageBytes, pages_for(end), look);
}

}  // namespace

std::vector<FileRange> shared_parts(const Call& call, const CachedInode& file, FileRange range) {
  std::vector<FileRange> parts;
  for_each_shared_page(call, file, range, [&](std::uint64_t begin) {
    if (parts.empty() || parts.back().end != begin) parts.push_back({begin, begin});
    parts.back().end = begin + kPageBytes;
    return true;
  });
  return parts;
}

Result<std::vector<FileRange>> find_shared_parts(Volume& volume, Ino file, FileRange range) {
  const auto find = [&](Call& call, CachedInode& locked) -> Result<std::vector<FileRange>> {
    return shared_parts(call, locked, range);
  };
  return with_locked_file<LockMode::kRead>(volume, file, find);
}

bool has_shared_pages(Volume& volume, Ino file, FileRange range) {
  const auto find = [&](Call& call, CachedInode& locked) -> Result<bool> {
    return !for_each_shared_page(call, locked, range, [](std::uint64_t) { return false; });
  };
  return with_locked_file<LockMode::kRead>(volume, file, find).value_or(true);
}

int lack_of_space(Volume& volume, Ino file) {
  const ExtentTable::Balance balance = volume.coffers().extents.balance_of(volume.coffer_of(file));
  return balance.is_at_quota() || balance.obtainable < balance.free ? EDQUOT : ENOSPC;
}

}  // namespace pmfuse
