// A sparse file in RAM, mapped. It starts as zeros, and a child of a fork does not inherit the
// mapping.
#pragma once

#include <atomic>
#include <span>
#include <vector>

#include "base/descriptor.h"
#include "base/result.h"

namespace pmfuse {

class SharedMemory {
 public:
  using Parts = std::vector<std::uint64_t>;  // The lengths of tables that follow each other.

  static Result<SharedMemory> create(const char* name, std::uint64_t bytes);
  // EPROTO unless the file has that size.
  static Result<SharedMemory> map(Descriptor file, std::uint64_t bytes);
  // Maps the first `wanted` bytes of each part, and leaves no gaps. Parts must be whole pages up to
  // the last that is cut short.
  static Result<SharedMemory> map_parts(Descriptor file, const Parts& in_file, const Parts& wanted);
  SharedMemory(SharedMemory&& other) noexcept;
  SharedMemory& operator=(SharedMemory&&) = delete;
  ~SharedMemory();

  // The same memory at the same address, and the same file, for as long as this has them.
  SharedMemory alias() const {
    SharedMemory copy(Descriptor(), bytes_, /*owns_mapping=*/false);
    copy.borrowed_file_ = file();
    return copy;
  }

  int file() const { return file_ ? file_.get() : borrowed_file_; }
  void close_file() { file_ = Descriptor(); }
  std::span<std::byte> bytes() const { return bytes_; }
  template <class T>
  T* at(std::uint64_t offset) const {
    return reinterpret_cast<T*>(bytes_.data() + offset);
  }

 private:
  SharedMemory(Descriptor file, std::span<std::byte> bytes, bool owns_mapping)
      : file_(std::move(file)), bytes_(bytes), owns_mapping_(owns_mapping) {}

  Descriptor file_;
  int borrowed_file_ = -1;
  std::span<std::byte> bytes_;
  bool owns_mapping_;
};

}  // namespace pmfuse
