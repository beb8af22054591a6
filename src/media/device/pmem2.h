// What pmfuse takes from libpmem2: the flush and copy routines that suit this CPU, and the health
// of the NVDIMMs. The pool is not mapped by the library, whose mapping call cannot cope with a
// devdax device that has no NVDIMM namespace, and takes its granularity from the environment.
//
// The library is loaded at its first use. With those that it needs, it takes milliseconds to load,
// which `pmfusectl run` and direct clients should not pay.
#pragma once

#include <libpmem2.h>

#include <memory>
#include <optional>
#include <vector>

#include "base/result.h"
#include "media/device/flush_routines.h"
#include "media/device/pool_file.h"

namespace pmfuse {

class Pmem2 {
 public:
  // With `flush_caches` false, the routines leave the caches alone.
  static Outcome<Pmem2> attach(const PoolFile& file, bool flush_caches);

  FlushRoutines routines{};

  // Both functions return nothing unless the device has an NVDIMM namespace that the process may
  // query.
  std::vector<BadBlock> bad_blocks() const;
  std::optional<ShutdownCount> shutdown_count() const;

 private:
  struct Delete {
    void operator()(pmem2_source* source) const;
  };

  Pmem2() = default;

  std::unique_ptr<pmem2_source, Delete> source_;
  bool has_namespace_ = false;
};

}  // namespace pmfuse
