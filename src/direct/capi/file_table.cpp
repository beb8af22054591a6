// Finding a free file number without a lock, and growing the table a chunk at a time.

#include "direct/capi/file_table.h"

#include <mutex>

namespace pmfuse::client {
namespace {

// The slot that this thread last used is likely to be free, and in its cache.
thread_local unsigned likely_slot = 0;

}  // namespace

FileTable::~FileTable() {
  for (std::atomic<Chunk*>& chunk : chunks_) delete chunk.load();
}

int FileTable::Reservation::fill(File file) {
  const std::scoped_lock lock(slot_->lock);
  std::exchange(slot_, nullptr)->file = std::move(file);
  return number_;
}

Result<FileTable::Reservation> FileTable::reserve() {
  while (true) {
    unsigned chunks = chunk_count_.load(std::memory_order_acquire);
    const unsigned slots = chunks * kChunkSlots;
    unsigned number = likely_slot;
    for (unsigned tries = 0; tries < slots; ++tries, ++number) {
      if (number >= slots) number = 0;
      Slot& slot = *find(static_cast<int>(number));
      if (!slot.is_reserved.load(std::memory_order_relaxed) &&
          !slot.is_reserved.exchange(true, std::memory_order_acquire))
        return Reservation(slot, static_cast<int>(likely_slot = number));
    }
    if (chunks == kChunksMax) return refuse(EMFILE);
    auto chunk = std::make_unique<Chunk>();
    Chunk* none = nullptr;
    if (chunks_[chunks].compare_exchange_strong(none, chunk.get())) std::ignore = chunk.release();
    chunk_count_.compare_exchange_strong(chunks, chunks + 1);
    likely_slot = slots;
  }
}

FileTable::File FileTable::take(int number) {
  Slot* const slot = find(number);
  if (slot == nullptr) return {};
  const std::scoped_lock lock(slot->lock);
  if (!slot->file) return {};
  slot->is_reserved.store(false, std::memory_order_release);
  likely_slot = number;
  return std::move(slot->file);
}

}  // namespace pmfuse::client
