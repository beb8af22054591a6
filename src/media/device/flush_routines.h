// The instructions that make stores durable, as four functions with libpmem2's signatures.
#pragma once

#include <cstddef>

namespace pmfuse {

struct FlushRoutines {
  // For a direct client. libpmem2 and the libraries that it needs take longer to load than many
  // programs take to run, so a client has these few routines of its own. With `flush_caches` false,
  // they leave the caches alone.
  static FlushRoutines built_in(bool flush_caches);

  // Copies, or with a null `from` zeroes, and flushes.
  void stream(void* to, const void* from, std::size_t bytes) const;

  void (*flush)(const void* at, std::size_t bytes);
  void (*drain)();
  void* (*copy)(void* to, const void* from, std::size_t bytes, unsigned flags);
  void* (*set)(void* to, int byte, std::size_t bytes, unsigned flags);
};

}  // namespace pmfuse
