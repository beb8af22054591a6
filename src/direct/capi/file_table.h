// The open files of one pmfuse_fs, by number. Slots never move or go away, so a wrong or stale
// number is harmless, and threads that use different files share nothing.
#pragma once

#include <array>
#include <atomic>
#include <memory>

#include "base/descriptor.h"
#include "base/locks.h"
#include "direct/vfs/open_file.h"

namespace pmfuse::client {

class FileTable {
 public:
  // One or the other, or neither.
  struct File {
    explicit operator bool() const { return direct || mounted; }

    std::unique_ptr<OpenFile> direct;
    Descriptor mounted{-1};  // In a context that has only the mount.
  };

  struct alignas(64) Slot {
    std::atomic<bool> is_reserved{false};
    Lock lock;  // Exclusive to use the offset or to change `file`, and otherwise shared.
    File file;
  };

  // An empty slot, which is free again at the end of the scope unless it has been filled.
  class Reservation {
   public:
    Reservation(Slot& slot, int number) : slot_(&slot), number_(number) {}
    Reservation(Reservation&& other) noexcept
        : slot_(std::exchange(other.slot_, nullptr)), number_(other.number_) {}
    ~Reservation() {
      if (slot_ != nullptr) slot_->is_reserved.store(false, std::memory_order_release);
    }
    int fill(File file);  // Returns the number.

   private:
    Slot* slot_;
    int number_;
  };

  FileTable() = default;
  ~FileTable();
  FileTable(const FileTable&) = delete;
  FileTable& operator=(const FileTable&) = delete;

  Result<Reservation> reserve();
  // Waits for the calls on the file to end, frees its number and returns the file. Empty if the
  // number was not open.
  File take(int number);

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
