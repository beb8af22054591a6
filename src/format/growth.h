// Growing a real pool: choosing the new size, and getting the space from its file or device.
// grow_pool() in superblock.h then changes the pool itself.
#pragma once

#include <optional>
#include <string>

#include <absl/functional/function_ref.h>

#include "base/result.h"
#include "media/device/pool_file.h"

namespace pmfuse {

struct Growth {
  std::uint64_t old_bytes;
  std::uint64_t new_bytes;  // The same if there is no space to take.
  std::string advice;       // In that case, how to get some.
};

// What a pool of that size would gain from the file or device as it is now.
std::uint64_t growable_bytes(const PoolFile& file, std::uint64_t pool_bytes);

// Gets the medium ready for a pool of `size_bytes`, or else of all that it offers. Other threads
// may be using the pool. `check` may refuse the new size, and a refusal changes nothing.
Outcome<Growth> prepare_growth(MappedMedium& medium, std::uint64_t pool_bytes,
                               std::optional<std::uint64_t> size_bytes,
                               absl::FunctionRef<Outcome<>(std::uint64_t)> check);

// All of it, for a pool that is not mounted. EBUSY if it is in use.
Outcome<Growth> grow_unmounted(const std::string& path, std::optional<std::uint64_t> size_bytes);

}  // namespace pmfuse
