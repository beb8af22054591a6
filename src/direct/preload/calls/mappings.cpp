// Wrappers for mmap and the calls on mappings. direct/mmap/ does the work.
#include <fcntl.h>
#include <sys/mman.h>

#include <cstdarg>
#include <mutex>

#include "direct/mmap/mount_source.h"
#include "direct/mmap/other_users.h"
#include "direct/preload/calls/calls.h"
#include "direct/preload/convert.h"
#include "direct/preload/route.h"

namespace pmfuse::preload {

namespace {

using client::MapArguments;
using client::MappingTable;

constinit Lock mapping_lock;  // See map_on_mount().
// Made at the first attempt to map a file directly. Writers hold mapping_lock.
constinit std::atomic<MappingTable*> mapping_table{nullptr};

bool is_near_direct_mapping(const void* address, std::size_t bytes) {
  const MappingTable* const table = mapping_table.load(std::memory_order_acquire);
  return table != nullptr && table->may_overlap(address, bytes) && is_in_program();
}

// Runs a call with the program's signals held back. Its error reaches errno once they are not.
template <class T, class Call>
T guarded(T failure, const Call& call) {
  const Result<T> result = [&]() -> Result<T> {
    const MaskedReentryGuard guard;
    try {
      return call();
    } catch (const std::bad_alloc&) {
      return refuse(ENOMEM);
    }
  }();
  if (!result) errno = result.error();
  return result.value_or(failure);
}

int on_table(absl::FunctionRef<Result<>(MappingTable&)> call) {
  return guarded(-1, [&] { return call(*mapping_table).map([] { return 0; }); });
}

bool has_direct_flag(int fd) {
  const int saved_errno = errno;
  const int flags = ::fcntl(fd, F_GETFL);
  errno = saved_errno;
  return flags >= 0 && (flags & O_DIRECT) != 0;
}

// Needs a ReentryGuard, under which mmap is libc's.
Result<void*> map_through_kernel(const MapArguments& call, int fd) {
  const auto map = [&] {
    return ::mmap(call.address, call.bytes, call.protection, call.flags, fd,
                  static_cast<off_t>(call.offset));
  };
  MappingTable* const table = mapping_table;
  if ((call.flags & (MAP_FIXED | MAP_FIXED_NOREPLACE)) == MAP_FIXED && table != nullptr &&
      table->may_overlap(call.address, call.bytes)) {
    return table->replace(call.address, call.bytes, map);
  }
  void* const mapped = map();
  return mapped != MAP_FAILED ? Result<void*>(mapped) : refuse(errno);
}

// Needs mapping_lock. Nothing if the kernel is to make the mapping.
std::optional<Result<void*>> map_directly(const MapArguments& call, int fd, bool only_if_mapped,
                                          bool is_private) {
  if (mapping_table == nullptr) mapping_table = new MappingTable;
  const auto [mapped, reason] = client::map_on_mount(
      *mapping_table, fd, call,
      {.only_if_mapped = only_if_mapped, .may_be_shared = !is_private, .may_change_others = true});
  record_message(&CallStats::not_mapped, reason);
  if (!reason.empty()) count(FallbackReason::kNotMapped);
  if (!mapped) return std::nullopt;
  if (*mapped) {
    count(CallKind::kMap);
    note_direct_mapping();
  }
  return mapped->map_error([](const Problem& problem) { return problem.error; });
}

// A file that is mapped directly can be mapped shared in no other way. Its descriptors either have
// O_DIRECT, or are of a kind that the kernel refuses to map.
Result<void*> map_through_kernel_if_cached(const MapArguments& call, int fd) {
  const std::scoped_lock lock(mapping_lock);
  const auto map_if_mapped = [&] {
    return map_directly(call, fd, /*only_if_mapped=*/true, /*is_private=*/false);
  };
  if (has_direct_flag(fd)) {
    if (const auto mapped = map_if_mapped()) return *mapped;
  }
  const Result<void*> mapped = map_through_kernel(call, fd);
  return mapped == refuse(ENODEV) ? map_if_mapped().value_or(mapped) : mapped;
}

void* map_shared_file(const MapArguments& call, int fd) {
  if (!convert(fd, ConversionCause::kSharedMap)) return MAP_FAILED;
  leave_lease(fd);
  if (is_dax || (call.flags & MAP_SYNC) != 0) {
    const ShadowSlot* const slot = shadow_slot_of(fd);
    // A direct mapping is never at address 0.
    void* const mapped = guarded(MAP_FAILED, [&] {
      const std::scoped_lock lock(mapping_lock);
      return map_directly(call, fd, /*only_if_mapped=*/false, slot != nullptr && slot->is_private)
          .value_or(nullptr);
    });
    if (mapped != nullptr) return mapped;
  }
  share_description(fd);
  return guarded(MAP_FAILED, [&] {
    return client::id_of_file(fd, S_IFREG) ? map_through_kernel_if_cached(call, fd)
                                           : map_through_kernel(call, fd);
  });
}

}  // namespace

void lock_mappings() ABSL_NO_THREAD_SAFETY_ANALYSIS {
  mapping_lock.lock();
  if (MappingTable* const table = mapping_table) table->lock.lock();
}

void unlock_mappings() ABSL_NO_THREAD_SAFETY_ANALYSIS {
  if (MappingTable* const table = mapping_table) table->lock.unlock();
  mapping_lock.unlock();
}

void forget_missing_mappings() {
  if (MappingTable* const table = mapping_table) table->forget_missing();
}

int flags_to_set(int fd, int flags) {
  if ((flags & O_DIRECT) != 0 || (mapping_table == nullptr && !is_dax) || !is_in_program() ||
      !client::is_asking_mounts() || is_direct(slot_of(fd)) || !has_direct_flag(fd)) {
    return flags;
  }
  const MaskedReentryGuard guard;
  return client::must_bypass_cache(fd) ? flags | O_DIRECT : flags;
}

PMFUSE_INTERPOSE(void*, mmap,
                 (void* address, size_t bytes, int protection, int flags, int fd, off_t offset)) {
  const MapArguments call{address, bytes, protection, flags, static_cast<std::uint64_t>(offset)};
  if ((flags & MAP_ANONYMOUS) == 0 && is_in_program()) {
    if (call.is_writable()) has_writable_file_mapping = true;
    const bool may_ask = client::is_asking_mounts();
    if (may_ask && (flags & MAP_SHARED) != 0) return map_shared_file(call, fd);
    if (!convert(fd, ConversionCause::kMap)) return MAP_FAILED;
    if (may_ask && has_direct_flag(fd)) {
      const MaskedReentryGuard guard;
      client::announce_private_mapping(fd);
    }
  }
  if ((flags & MAP_FIXED) != 0 && is_near_direct_mapping(address, bytes))
    return guarded(MAP_FAILED, [&] { return map_through_kernel(call, fd); });
  return PMFUSE_NEXT(mmap)(address, bytes, protection, flags, fd, offset);
}
PMFUSE_ALIAS(mmap64, mmap);

PMFUSE_INTERPOSE(int, munmap, (void* address, size_t bytes)) {
  if (!is_near_direct_mapping(address, bytes)) return PMFUSE_NEXT(munmap)(address, bytes);
  return on_table([&](MappingTable& table) { return table.unmap(address, bytes); });
}

PMFUSE_INTERPOSE(int, mprotect, (void* address, size_t bytes, int protection)) {
  if (!is_near_direct_mapping(address, bytes))
    return PMFUSE_NEXT(mprotect)(address, bytes, protection);
  return on_table([&](MappingTable& table) { return table.protect(address, bytes, protection); });
}

PMFUSE_INTERPOSE(int, pkey_mprotect, (void* address, size_t bytes, int protection, int key)) {
  if (!is_near_direct_mapping(address, bytes))
    return PMFUSE_NEXT(pkey_mprotect)(address, bytes, protection, key);
  return on_table(
      [&](MappingTable& table) { return table.protect(address, bytes, protection, key); });
}

PMFUSE_INTERPOSE(int, msync, (void* address, size_t bytes, int flags)) {
  if (!is_near_direct_mapping(address, bytes) || !mapping_table.load()->has_devdax())
    return PMFUSE_NEXT(msync)(address, bytes, flags);
  return on_table([&](MappingTable& table) { return table.sync(address, bytes, flags); });
}

PMFUSE_INTERPOSE(void*, mremap, (void* address, size_t bytes, size_t new_bytes, int flags, ...)) {
  va_list rest;
  va_start(rest, flags);
  void* const to = (flags & (MREMAP_FIXED | MREMAP_DONTUNMAP)) != 0 ? va_arg(rest, void*) : nullptr;
  va_end(rest);
  if (!is_near_direct_mapping(address, std::max<std::size_t>(bytes, 1)) &&
      ((flags & MREMAP_FIXED) == 0 || !is_near_direct_mapping(to, new_bytes))) {
    return PMFUSE_NEXT(mremap)(address, bytes, new_bytes, flags, to);
  }
  return guarded(MAP_FAILED,
                 [&] { return mapping_table.load()->remap(address, bytes, new_bytes, flags, to); });
}

// An allocator gives memory back all the time, and that does a shared mapping no harm.
PMFUSE_INTERPOSE(int, madvise, (void* address, size_t bytes, int advice)) {
  if (advice == MADV_DONTNEED || advice == MADV_FREE || !is_near_direct_mapping(address, bytes))
    return PMFUSE_NEXT(madvise)(address, bytes, advice);
  return on_table([&](MappingTable& table) { return table.advise(address, bytes, advice); });
}

// It could map any page of the pool.
PMFUSE_INTERPOSE(int, remap_file_pages,
                 (void* address, size_t bytes, int protection, size_t page, int flags)) {
  const auto check = [&](MappingTable& table) {
    return table.overlaps(address, bytes) ? refuse(EINVAL) : Result<>();
  };
  if (is_near_direct_mapping(address, bytes) && on_table(check) != 0) return -1;
  return PMFUSE_NEXT(remap_file_pages)(address, bytes, protection, page, flags);
}

}  // namespace pmfuse::preload
