// Mapping a pool whole or an extent at a time, replacing pages, and faulting pages in ahead of use.

#include "media/device/mapping.h"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <csignal>
#include <cstring>

#include <fmt/format.h>

#include "base/check.h"
#include "base/sizes.h"
#include "media/device/grow_limit.h"

namespace pmfuse {
namespace {

// MADV_COLLAPSE, from Linux 6.1: move the range into a huge page, if there is one to be had.
constexpr int kCollapseAdvice = 25;

std::uint64_t round_up(std::uint64_t number, std::uint64_t unit) {
  return (number + unit - 1) / unit * unit;
}

bool map_range(std::byte* base, std::uint64_t begin, std::uint64_t end, const PoolFile& file) {
  const int protection = file.is_read_only() ? PROT_READ : PROT_READ | PROT_WRITE;
  if (::mmap(base + begin, end - begin, protection, flags_for(file.kind()), file.fd(),
             static_cast<off_t>(begin)) == MAP_FAILED) {
    return false;
  }
  // A core dump should not hold everybody's files.
  ::madvise(base + begin, end - begin, MADV_DONTDUMP);
  return true;
}

tl::unexpected<Problem> cannot_map(const PoolFile& file, std::uint64_t bytes, int error) {
  return problem(
      error,
      fmt::format("cannot map the {} of {}: {}; {}", format_size(bytes), file.path(),
                  error_text(error),
                  error == ENOMEM ? "check 'ulimit -v'"
                                  : "keep the pool on a file system that has shared mappings"));
}

}  // namespace

int flags_for(PoolKind kind) {
  return MAP_FIXED | (kind == PoolKind::kDaxFile ? MAP_SHARED_VALIDATE | MAP_SYNC : MAP_SHARED);
}

std::byte* reserve_addresses(std::uint64_t bytes, std::uint64_t alignment) {
  void* area = ::mmap(nullptr, bytes + alignment, PROT_NONE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (area == MAP_FAILED) return nullptr;
  const auto address = reinterpret_cast<std::uintptr_t>(area);
  const std::uint64_t before = round_up(address, alignment) - address;
  std::byte* base = static_cast<std::byte*>(area) + before;
  if (before != 0) ::munmap(area, before);
  ::munmap(base + bytes, alignment - before);
  return base;
}

Outcome<std::unique_ptr<Mapping>> Mapping::create(const PoolFile& file, bool is_lazy,
                                                  std::uint64_t limit_bytes) {
  const std::uint64_t bytes = round_up(file.size_bytes(), file.alignment_bytes());
  const std::uint64_t limit =
      file.kind() == PoolKind::kDevDax || limit_bytes <= bytes
          ? bytes
          : round_up(limit_bytes, std::max(kGrowLimitStep, file.alignment_bytes()));
  std::byte* base = reserve_addresses(limit, std::max(kExtentBytes, file.alignment_bytes()));
  if (base == nullptr) return cannot_map(file, limit, errno);
  ::madvise(base, limit, MADV_DONTDUMP);
  if (!is_lazy && !map_range(base, 0, bytes, file)) {
    const int error = errno;
    ::munmap(base, limit);
    return cannot_map(file, bytes, error);
  }
  return std::unique_ptr<Mapping>(new Mapping(base, bytes, limit, file));
}

Mapping::Mapping(std::byte* base, std::uint64_t size_bytes, std::uint64_t limit_bytes,
                 const PoolFile& file)
    : base_(base),
      size_bytes_(size_bytes),
      limit_bytes_(limit_bytes),
      alignment_bytes_(file.alignment_bytes()),
      kind_(file.kind()),
      read_only_(file.is_read_only()),
      fd_(file.fd()) {}

Mapping::~Mapping() {
  stop_prefault();
  ::munmap(base_, limit_bytes_);
}

void Mapping::stop_prefault() {
  stopping_ = true;
  if (prefaulter_.joinable()) prefaulter_.join();
  stopping_ = false;
}

Outcome<> Mapping::extend(const PoolFile& file) {
  const std::uint64_t bytes = round_up(file.size_bytes(), alignment_bytes_);
  if (bytes <= size_bytes_) return {};
  if (!map_range(base_, size_bytes_, bytes, file)) return cannot_map(file, bytes, errno);
  stop_prefault();
  size_bytes_ = bytes;
  return {};
}

void Mapping::remap(const PoolFile& file) {
  stop_prefault();
  // The same file has been mapped here already, and a failure could leave nothing mapped.
  PMFUSE_CHECK(map_range(base_, 0, size_bytes_, file));
  prefaulted_extents_ = 0;
  read_only_ = file.is_read_only();
  const std::scoped_lock lock(private_mutex_);
  private_parts_.clear();
}

bool Mapping::map_extent(int fd, std::uint64_t extent, int key) {
  const Offset offset = extent * kExtentBytes;
  if (offset + kExtentBytes > size_bytes_) {
    errno = ENXIO;  // The extent lies beyond the reserved addresses.
    return false;
  }
  std::byte* const at = base_ + offset;
  // The extent is mapped with no access until it has its protection key, so that a stray store
  // cannot reach it in between.
  if (::mmap(at, kExtentBytes, PROT_NONE, flags_for(kind_), fd, static_cast<off_t>(offset)) ==
          MAP_FAILED ||
      ::madvise(at, kExtentBytes, MADV_DONTFORK) != 0 ||
      ::pkey_mprotect(at, kExtentBytes, PROT_READ | PROT_WRITE, key) != 0) {
    return false;
  }
  ::madvise(at, kExtentBytes, MADV_DONTDUMP);
  // One call in place of a fault for each page. In memory, a page that can be read can be written.
  if (kind_ == PoolKind::kMemoryFile) ::madvise(at, kExtentBytes, MADV_POPULATE_READ);
  return true;
}

bool Mapping::make_private(Offset offset) {
  // Devdax has no copy-on-write mappings, so every kind of pool gets a real copy.
  const std::uint64_t unit = std::max(kExtentBytes, alignment_bytes_);
  const Offset begin = offset / unit * unit;
  const std::scoped_lock lock(private_mutex_);
  if (private_parts_.contains(begin)) return true;
  if (!replace_pages(base_ + begin, std::min(unit, size_bytes_ - begin), base_ + begin))
    return false;
  private_parts_.insert(begin);
  return true;
}

bool Mapping::cover_hole(Offset offset) const {
  struct stat status {};
  if (!read_only_ || kind_ != PoolKind::kMemoryFile || ::fstat(fd_, &status) != 0) return false;
  const auto begin = static_cast<off_t>(offset / alignment_bytes_ * alignment_bytes_);
  off_t end = ::lseek(fd_, begin, SEEK_DATA);
  if (end < 0 && errno == ENXIO) end = status.st_size;
  // The next extent may have been made private.
  end = std::min(end, static_cast<off_t>(round_up(offset + 1, kExtentBytes)));
  return end > begin && ::mmap(base_ + begin, end - begin, PROT_READ,
                               MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED;
}

void Mapping::prefault() {
  // Even reading a hole would give a sparse file on tmpfs a page.
  if (read_only_) return;
  // An ordinary file is faulted in for reading, since a write fault would make each page dirty.
  // Only part of a file much larger than memory is faulted in, since the rest would push the first
  // pages out again.
  const bool is_cached = kind_ == PoolKind::kOrdinaryFile;
  const std::uint64_t memory_bytes = ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE);
  const Offset end = is_cached ? std::min(size_bytes_, memory_bytes / 4) : size_bytes_;
  // An extent at a time, since the kernel holds the address space's lock meanwhile.
  for (Offset offset = prefaulted_extents_ * kExtentBytes; offset < end && !stopping_;
       offset += kExtentBytes) {
    prefaulted_extents_ = offset / kExtentBytes;
    const std::uint64_t bytes = std::min(kExtentBytes, end - offset);
    // As on devdax, a client then maps the extent with one page table entry instead of 512.
    if (kind_ == PoolKind::kMemoryFile) ::madvise(base_ + offset, bytes, kCollapseAdvice);
    if (::madvise(base_ + offset, bytes, is_cached ? MADV_POPULATE_READ : MADV_POPULATE_WRITE) == 0)
      continue;
    // Any other error is a bad page, which is left for whoever needs it to find.
    if (errno != EINVAL) continue;
    // Before Linux 5.14, only touching a page brings it in.
    for (Offset page = offset; page < offset + bytes; page += alignment_bytes_) {
      std::ignore =
          __atomic_load_n(reinterpret_cast<const volatile char*>(base_ + page), __ATOMIC_RELAXED);
    }
  }
}

void Mapping::start_prefault() {
  if (prefaulter_.joinable()) return;
  // The thread inherits this mask, and so takes none of the signals meant for the program.
  sigset_t all_but_faults;
  sigset_t previous;
  ::sigfillset(&all_but_faults);
  ::sigdelset(&all_but_faults, SIGBUS);
  ::pthread_sigmask(SIG_SETMASK, &all_but_faults, &previous);
  prefaulter_ = std::thread([this] {
    ::pthread_setname_np(::pthread_self(), "pmfuse-prefault");
    prefault();
  });
  ::pthread_sigmask(SIG_SETMASK, &previous, nullptr);
}

void Mapping::drop_page_tables(absl::FunctionRef<bool(Offset, std::uint64_t)> is_lost) {
  if (read_only_) return;  // It has not been faulted in, and may have private copies.
  stop_prefault();
  prefaulted_extents_ = 0;
  const std::uint64_t step = std::max(kExtentBytes, alignment_bytes_);
  for (Offset offset = 0; offset < size_bytes_; offset += step) {
    const std::uint64_t bytes = std::min(step, size_bytes_ - offset);
    if (!is_lost(offset, bytes)) ::madvise(base_ + offset, bytes, MADV_DONTNEED);
  }
}

bool replace_pages(std::byte* at, std::size_t bytes, const std::byte* contents) {
  void* pages = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) return false;
  if (contents != nullptr) {
    std::memcpy(pages, contents, bytes);
  } else {
    std::memset(pages, 0xff, bytes);
  }
  if (::mremap(pages, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, at) != MAP_FAILED) return true;
  ::munmap(pages, bytes);
  return false;
}

}  // namespace pmfuse
