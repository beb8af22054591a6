// A simulated pool that can be set back to the start of a workload at little cost.
#pragma once

#include "core/fs/types.h"
#include "verify/crashcheck/workloads/workload.h"

namespace pmfuse::crashcheck {

class ScratchPool {
 public:
  ScratchPool(std::uint64_t medium_bytes, bool paged, std::uint64_t pool_bytes_max = kPoolBytesMax);

  // Fills the pool with the marker, formats it, runs `setup` and unmounts; the result is durable.
  // The extents that are still free are made to look like the homes of coffers.
  Outcome<> reset(std::uint64_t seed, std::string_view setup, bool at_last_epoch = false,
                  bool checksums = true);

  RewindableMedium& medium() { return medium_; }
  const Tree& tree() const { return tree_; }
  const Space& empty_pool() const { return empty_pool_; }

 private:
  const std::uint64_t pool_bytes_max_;
  RewindableMedium medium_;
  const RewindableMedium::Checkpoint blank_;
  RewindableMedium::Checkpoint ready_{};
  std::optional<std::uint64_t> ready_for_;  // A hash of the arguments of reset().
  Tree tree_;
  Space empty_pool_{};
};

}  // namespace pmfuse::crashcheck
