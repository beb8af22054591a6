#include "direct/shared/shared_memory.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <utility>

namespace pmfuse {

Result<SharedMemory> SharedMemory::create(const char* name, std::uint64_t bytes) {
  Descriptor file(::memfd_create(name, MFD_CLOEXEC));
  if (!file || ::ftruncate(file.get(), static_cast<off_t>(bytes)) != 0) return refuse(errno);
  return map(std::move(file), bytes);
}

Result<SharedMemory> SharedMemory::map(Descriptor file, std::uint64_t bytes) {
  struct stat status {};
  if (::fstat(file.get(), &status) != 0) return refuse(errno);
  if (static_cast<std::uint64_t>(status.st_size) != bytes) return refuse(EPROTO);
  void* const base = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (base == MAP_FAILED) return refuse(errno);
  ::madvise(base, bytes, MADV_DONTFORK);
  ::madvise(base, bytes, MADV_DONTDUMP);
  return SharedMemory(std::move(file), {static_cast<std::byte*>(base), bytes},
                      /*owns_mapping=*/true);
}

SharedMemory::SharedMemory(SharedMemory&& other) noexcept
    : file_(std::move(other.file_)),
      borrowed_file_(other.borrowed_file_),
      bytes_(other.bytes_),
      owns_mapping_(std::exchange(other.owns_mapping_, false)) {}

SharedMemory::~SharedMemory() {
  if (owns_mapping_) ::munmap(bytes_.data(), bytes_.size());
}

}  // namespace pmfuse
