// Gets libpmem2's routines without letting it map the pool, and asks it about the NVDIMMs' health.

#include "media/device/pmem2.h"

#include <dlfcn.h>

#include <array>
#include <string>

#include <fmt/format.h>

// One of libpmem2's functions, once attach() has loaded the library.
#define PMFUSE_LOADED(name) reinterpret_cast<decltype(&(name))>(::dlsym(RTLD_DEFAULT, #name))

namespace pmfuse {
namespace {

// FNV-1a. The hash is kept in the pool, so it must never change; 0 there means no device.
std::uint64_t hash_of(std::string_view id) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const unsigned char byte : id) hash = (hash ^ byte) * 0x100000001b3;
  return hash | 1;
}

// libpmem2 gives out its routines only for a pmem2_map, though at cache-line or byte granularity
// they work on any address. Version 1.12 leaks a thread key with each map of existing memory, and a
// process has only 1024 keys. So one dummy page for each granularity serves every pool. Null if
// that map cannot be made.
template <pmem2_granularity Granularity>
pmem2_map* stand_in_map() {
  alignas(kPageBytes) static std::array<std::byte, kPageBytes> page;
  static pmem2_map* const map = []() -> pmem2_map* {
    pmem2_source* source = nullptr;
    pmem2_map* made = nullptr;
    if (PMFUSE_LOADED(pmem2_source_from_anon)(&source, page.size()) != 0) return nullptr;
    const int error = PMFUSE_LOADED(pmem2_map_from_existing)(&made, source, page.data(),
                                                             page.size(), Granularity);
    PMFUSE_LOADED(pmem2_source_delete)(&source);
    return error == 0 ? made : nullptr;
  }();
  return map;
}

}  // namespace

void Pmem2::Delete::operator()(pmem2_source* source) const {
  PMFUSE_LOADED(pmem2_source_delete)(&source);
}

Outcome<Pmem2> Pmem2::attach(const PoolFile& file, bool flush_caches) {
  if (::dlopen("libpmem2.so.1", RTLD_LAZY | RTLD_GLOBAL) == nullptr)
    return problem(ELIBACC, fmt::format("{}; install libpmem2", ::dlerror()));
  const auto failed = [&] {
    return problem(EIO, fmt::format("libpmem2 cannot use {}: {}", file.path(),
                                    PMFUSE_LOADED(pmem2_errormsg)()));
  };
  Pmem2 library;
  pmem2_source* source = nullptr;
  if (PMFUSE_LOADED(pmem2_source_from_fd)(&source, file.fd()) != 0) return failed();
  library.source_.reset(source);
  pmem2_map* map = flush_caches ? stand_in_map<PMEM2_GRANULARITY_CACHE_LINE>()
                                : stand_in_map<PMEM2_GRANULARITY_BYTE>();
  if (map == nullptr) return failed();
  library.has_namespace_ = file.hardware().has_namespace;
  library.routines = {
      PMFUSE_LOADED(pmem2_get_flush_fn)(map), PMFUSE_LOADED(pmem2_get_drain_fn)(map),
      PMFUSE_LOADED(pmem2_get_memcpy_fn)(map), PMFUSE_LOADED(pmem2_get_memset_fn)(map)};
  return library;
}

std::vector<BadBlock> Pmem2::bad_blocks() const {
  std::vector<BadBlock> blocks;
  pmem2_badblock_context* context = nullptr;
  if (!has_namespace_ || PMFUSE_LOADED(pmem2_badblock_context_new)(&context, source_.get()) != 0)
    return blocks;
  for (pmem2_badblock block{}; PMFUSE_LOADED(pmem2_badblock_next)(context, &block) == 0;) {
    blocks.push_back({block.offset, block.length});
  }
  PMFUSE_LOADED(pmem2_badblock_context_delete)(&context);
  return blocks;
}

std::optional<ShutdownCount> Pmem2::shutdown_count() const {
  std::uint64_t count = 0;
  std::size_t id_bytes = 0;
  if (!has_namespace_ || PMFUSE_LOADED(pmem2_source_device_usc)(source_.get(), &count) != 0 ||
      PMFUSE_LOADED(pmem2_source_device_id)(source_.get(), nullptr, &id_bytes) != 0) {
    return std::nullopt;
  }
  std::string id(id_bytes, '\0');
  if (PMFUSE_LOADED(pmem2_source_device_id)(source_.get(), id.data(), &id_bytes) != 0)
    return std::nullopt;
  return ShutdownCount{hash_of(id), count};
}

}  // namespace pmfuse
