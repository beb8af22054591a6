#include "direct/shared/shared_memory.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <numeric>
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
  return map_parts(std::move(file), {bytes}, {bytes});
}

Result<SharedMemory> SharedMemory::map_parts(Descriptor file, const Parts& in_file,
                                             const Parts& wanted) {
  const std::uint64_t bytes = std::reduce(wanted.begin(), wanted.end());
  void* const base = ::mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (base == MAP_FAILED) return refuse(errno);
  SharedMemory memory(std::move(file), {static_cast<std::byte*>(base), bytes},
                      /*owns_mapping=*/true);
  std::byte* at = memory.bytes_.data();
  std::uint64_t offset = 0;
  std::uint64_t whole = 0;  // The parts before this one that can share its mapping.
  for (std::size_t part = 0; part < wanted.size(); ++part) {
    if (wanted[part] == in_file[part] && part + 1 < wanted.size()) {
      whole += wanted[part];
      continue;
    }
    if (::mmap(at, whole + wanted[part], PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
               memory.file(), static_cast<off_t>(offset)) == MAP_FAILED) {
      return refuse(errno);
    }
    at += whole + wanted[part];
    offset += std::exchange(whole, 0) + in_file[part];
  }
  ::madvise(base, bytes, MADV_DONTFORK);
  ::madvise(base, bytes, MADV_DONTDUMP);
  return memory;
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
