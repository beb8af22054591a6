#include "fuse/copy_budget.h"

#include "volume/coffer_table.h"
#include "volume/shared_pages.h"

namespace pmfuse {

Result<> CopyBudget::add(Ino ino, std::span<const FileRange> parts) {
  std::uint64_t bytes = 0;
  for (const FileRange part : parts) {
    remove(ino, part);
    bytes += part.end - part.begin;
  }
  if (bytes == 0) return {};
  if (!has_room_for(ino, bytes)) return refuse(lack_of_space(engine_, ino));
  const std::scoped_lock lock(mutex_);
  File& file = files_.try_emplace(ino, File{engine_.coffer_of(ino), {}}).first->second;
  const std::uint64_t had = file.parts.bytes();
  for (const FileRange part : parts) file.parts.add(part);
  bytes_by_coffer_[file.coffer] += file.parts.bytes() - had;
  is_empty_ = false;
  return {};
}

void CopyBudget::remove(Ino ino, FileRange range) {
  if (is_empty_) return;
  const std::scoped_lock lock(mutex_);
  const auto found = files_.find(ino);
  if (found == files_.end()) return;
  File& file = found->second;
  const std::uint64_t had = file.parts.bytes();
  file.parts.remove(range);
  bytes_by_coffer_[file.coffer] -= had - file.parts.bytes();
  if (file.parts.bytes() == 0) files_.erase(found);
  is_empty_ = files_.empty();
}

std::vector<FileRange> CopyBudget::parts_of(Ino ino) {
  const std::scoped_lock lock(mutex_);
  const auto found = files_.find(ino);
  return found == files_.end() ? std::vector<FileRange>() : found->second.parts.within(kWholeFile);
}

std::uint64_t CopyBudget::counted_bytes(Ino ino) {
  const std::scoped_lock lock(mutex_);
  const auto found = bytes_by_coffer_.find(engine_.coffer_of(ino));
  return found == bytes_by_coffer_.end() ? 0 : found->second;
}

// The exact answer waits for the persister, so free extents are looked at first.
bool CopyBudget::has_room_for(Ino ino, std::uint64_t more_bytes) {
  const std::uint64_t pages = pages_for(counted_bytes(ino) + more_bytes);
  if (pages <= engine_.coffers().extents.balance_of(engine_.coffer_of(ino)).obtainable_pages)
    return true;
  const Result<Space> space = engine_.space(ino);
  return !space || pages <= space->available_pages;
}

}  // namespace pmfuse
