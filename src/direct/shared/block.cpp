#include "direct/shared/block.h"

#include "base/check.h"
#include "core/alloc/mark_bitmap.h"
#include "core/fs/inode_bits.h"
#include "direct/shared/futex.h"
#include "format/objects.h"

namespace pmfuse {
namespace {

std::uint64_t in_whole_pages(std::uint64_t bytes) { return pages_for(bytes) * kPageBytes; }

}  // namespace

void ClientRecord::await_lease_answer(std::uint32_t seen, std::chrono::microseconds patience) {
  sleep_on_shared(&lease_answers, seen, patience);
}

void ClientRecord::answer_lease() {
  ++lease_answers;
  wake_all_on_shared(&lease_answers);
}

SharedBlock::Layout::Layout(std::uint64_t pool_bytes)
    : entry_pages(pool_bytes / kInodeBytes / kEntriesPerPage),
      list(in_whole_pages(sizeof(SharedHeader))),
      hints(list + in_whole_pages(pool_bytes / kExtentBytes * sizeof(std::uint32_t))),
      marks(hints + in_whole_pages(pool_bytes / kExtentBytes * sizeof(std::uint16_t))),
      touchers(marks + MarkBitmap::bytes_for(pool_bytes / kExtentBytes)),
      touched(touchers + in_whole_pages(entry_pages * sizeof(std::uint64_t))),
      entries(touched + in_whole_pages(kClientsMax * entry_pages * sizeof(std::uint32_t))),
      end(entries + entry_pages * kPageBytes) {}

SharedMemory::Parts SharedBlock::parts_for(std::uint64_t pool_bytes) {
  const Layout at(pool_bytes);
  // The marks are four tables: see MarkBitmap.
  const std::uint64_t by_line = pool_bytes / kLineBytes / 8;
  const std::uint64_t by_inode = InodeBits::bytes_for(pool_bytes);
  const std::uint64_t by_extent = at.touchers - at.marks - by_line - 2 * by_inode;
  return {at.hints,
          at.marks - at.hints,
          by_line,
          by_inode,
          by_inode,
          by_extent,
          at.touched - at.touchers,
          at.entries - at.touched,
          at.end - at.entries};
}

void SharedBlock::fit_file_to(std::uint64_t pool_bytes) const {
  const std::uint64_t bytes = layout_.entries + pool_bytes / kInodeBytes * sizeof(InodeEntry);
  // The file was made with its full size, so it can have this one.
  PMFUSE_CHECK(::ftruncate(memory.file(), static_cast<off_t>(bytes)) == 0);
}

Result<SharedBlock> SharedBlock::create(std::uint64_t pool_bytes) {
  return SharedBlock(PMFUSE_TRY(SharedMemory::create("pmfuse-coffer", bytes_for(pool_bytes))),
                     pool_bytes);
}

// Reading a hole would fill it, so the kernel is asked where the data is.
void SharedBlock::for_each_entry(VisitEntry visit) const {
  auto end = static_cast<off_t>(layout_.entries);
  for (off_t begin = 0; (begin = ::lseek(memory.file(), end, SEEK_DATA)) >= 0;) {
    end = ::lseek(memory.file(), begin, SEEK_HOLE);
    if (end < 0) end = static_cast<off_t>(layout_.end);
    for (off_t at = begin; at < end; at += sizeof(InodeEntry)) {
      const Offset inode = (at - layout_.entries) / sizeof(InodeEntry) * kInodeBytes;
      visit(inode, entry(inode));
    }
  }
  PMFUSE_CHECK(errno == ENXIO);  // Reclaim would free what an entry that was left out holds.
}

// The bit comes last, so a page whose bit is set is in the list. Two threads may both list a page,
// so the list can overflow, and then the bits are all there is to go by.
void SharedBlock::list_touched_page(unsigned client, std::uint64_t page) const {
  const std::uint32_t index = header().clients[client].touched_pages++;
  if (index < layout_.entry_pages) {
    touched_by(client, index) = static_cast<std::uint32_t>(page);
  } else {
    header().clients[client].has_touched_more = true;
  }
  touchers()[page] |= 1ULL << client;
}

void SharedBlock::take_touched(unsigned client, VisitEntry visit) const {
  ClientRecord& record = header().clients[client];
  const std::uint64_t listed = record.touched_pages.exchange(0);
  const bool has_overflowed = record.has_touched_more.exchange(false);
  const std::uint64_t count = has_overflowed ? layout_.entry_pages : listed;
  for (std::uint64_t index = 0; index < std::min(count, layout_.entry_pages); ++index) {
    const std::uint64_t page = has_overflowed ? index : touched_by(client, index).load();
    if (page >= layout_.entry_pages || (touchers()[page] >> client & 1) == 0) continue;
    touchers()[page] &= ~(1ULL << client);
    for (std::uint64_t at = page * kEntriesPerPage; at < (page + 1) * kEntriesPerPage; ++at)
      visit(at * kInodeBytes, entry(at * kInodeBytes));
  }
  visit(0, entry(0));
}

}  // namespace pmfuse
