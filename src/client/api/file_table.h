// The open files of one pmfuse_fs, by number. Slots never move or go away, so a wrong or stale
// number is harmless, and threads that use different files share nothing.
#pragma once

#include <array>
#include <atomic>
#include <memory>

#include "base/locks.h"
#include "client/open_file.h"

namespace pmfuse::client {

class FileTable {
 public:
  struct alignas(64) Slot {
    std::atomic<bool> is_claimed{false};
    Lock lock;  // Held alone to use the offset or to change `file`, and otherwise shared.
    std::unique_ptr<OpenFile> file;
  };

  // An empty slot, which is free again at the end of the scope unless it has been filled.
  class Claim {
   public:
    Claim(Slot& slot, int number) : slot_(&slot), number_(number) {}
    Claim(Claim&& other) noexcept
        : slot_(std::exchange(other.slot_, nullptr)), number_(other.number_) {}
    ~Claim() {
      if (slot_ != nullptr) slot_->is_claimed.store(false, std::memory_order_release);
    }
    int fill(std::unique_ptr<OpenFile> file);  // Returns the number.

   private:
    Slot* slot_;
    int number_;
  };

  FileTable() = default;
  ~FileTable();
  FileTable(const FileTable&) = delete;
  FileTable& operator=(const FileTable&) = delete;

  Result<Claim> claim();
  // Frees the number once its calls have ended. Null if it was not open.
  std::unique_ptr<OpenFile> take(int number);

  // Null if there never was such a number.
  Slot* find(int number) {
    const auto index = static_cast<unsigned>(number);
    if (index >= kChunksMax * kChunkSlots) return nullptr;
    Chunk* const chunk = chunks_[index / kChunkSlots].load(std::memory_order_acquire);
    return chunk != nullptr ? &(*chunk)[index % kChunkSlots] : nullptr;
  }

 private:
  static constexpr unsigned kChunkSlots = 256;
  static constexpr unsigned kChunksMax = 4096;
  using Chunk = std::array<Slot, kChunkSlots>;

  std::atomic<unsigned> chunk_count_{0};
  std::array<std::atomic<Chunk*>, kChunksMax> chunks_{};
};

}  // namespace pmfuse::client
