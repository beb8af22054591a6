#include "format/growth.h"

#include <fmt/format.h>

#include "base/sizes.h"
#include "format/superblock.h"

namespace pmfuse {
namespace {

std::string how_to_enlarge(const PoolFile& file) {
  if (file.kind() != PoolKind::kDevDax) return "--size enlarges the file";
  // The kernel resizes no device of a namespace, and ndctl makes a namespace anew.
  const char* const way =
      file.hardware().has_namespace
          ? "copy the pool off it with daxio, make a larger namespace with ndctl, which erases it, "
            "copy the pool back"
          : "run daxctl's disable-device, 'reconfigure-device --size' and enable-device on it";
  return fmt::format(
      "a device cannot be enlarged while it is in use. Unmount it, {}, and run this again", way);
}

Outcome<> check_size(const PoolFile& file, std::uint64_t pool_bytes, std::uint64_t bytes) {
  if (bytes < pool_bytes) {
    return problem(EINVAL, fmt::format("the pool has {} ({} bytes), and cannot shrink; give a "
                                       "larger size, or copy its files to a new pool",
                                       format_size(pool_bytes), pool_bytes));
  }
  if (bytes > kPoolBytesMax)
    return problem(EFBIG, fmt::format("a pool can have at most {}", format_size(kPoolBytesMax)));
  if (file.kind() == PoolKind::kDevDax && bytes > file.size_bytes()) {
    return problem(ENOSPC, fmt::format("{} has only {}, and {}", file.path(),
                                       format_size(file.size_bytes()), how_to_enlarge(file)));
  }
  return {};
}

}  // namespace

std::uint64_t growable_bytes(const PoolFile& file, std::uint64_t pool_bytes) {
  return std::max(pool_bytes_in(file.present_bytes()), pool_bytes) - pool_bytes;
}

Outcome<Growth> prepare_growth(MappedMedium& medium, std::uint64_t pool_bytes,
                               std::optional<std::uint64_t> size_bytes,
                               absl::FunctionRef<Outcome<>(std::uint64_t)> check) {
  const PoolFile& file = medium.file();
  // Enlarging it would put zeros in the place of what is missing, and hide the loss.
  if (file.present_bytes() < pool_bytes)
    return problem(ERANGE, file.path() + " has been truncated; restore it from a copy");
  const std::uint64_t bytes = size_bytes.value_or(pool_bytes_in(file.present_bytes()));
  PMFUSE_TRY(check_size(file, pool_bytes, bytes));
  const std::uint64_t new_bytes = pool_bytes_in(bytes);
  if (new_bytes == pool_bytes) {
    return Growth{pool_bytes, pool_bytes,
                  size_bytes ? "it grows in steps of 2 MiB" : how_to_enlarge(file)};
  }

  PMFUSE_TRY(find_superblock(medium).and_then(check_can_grow));
  if (medium.has_failed())
    return problem(EIO, "the pool cannot be written; check the device and the kernel's log");
  PMFUSE_TRY(file.check_room_for(bytes));
  if (new_bytes > medium.limit_bytes()) {
    return problem(EFBIG, fmt::format("this mount can grow to {}; for more, unmount the pool and "
                                      "grow it then, or mount it with a higher grow_limit=",
                                      format_size(pool_bytes_in(medium.limit_bytes()))));
  }
  PMFUSE_TRY(check(new_bytes));
  PMFUSE_TRY(medium.enlarge(pool_bytes, std::min(bytes, medium.limit_bytes())));
  return Growth{pool_bytes, new_bytes};
}

Outcome<Growth> grow_unmounted(const std::string& path, std::optional<std::uint64_t> size_bytes) {
  const OpenOptions options{.grow_limit_bytes = size_bytes};
  PoolFile file = PMFUSE_TRY(PoolFile::open(path, options));
  PMFUSE_TRY(file.check_large_enough());
  // An impossible size should be refused as such, and not for want of addresses.
  if (size_bytes) {
    PMFUSE_TRY(check_size(file, 0, *size_bytes));
    PMFUSE_TRY(file.check_room_for(*size_bytes));
  }
  const std::unique_ptr<MappedMedium> medium =
      PMFUSE_TRY(MappedMedium::map(std::move(file), options));
  const Outcome<FoundSuperblock> found = find_superblock(*medium);
  if (!found) return problem(found.error().error, path + ": " + found.error().message);
  const auto any_size = [](std::uint64_t) { return Outcome<>(); };
  Growth growth =
      PMFUSE_TRY(prepare_growth(*medium, found->superblock.size_bytes, size_bytes, any_size));
  if (growth.new_bytes != growth.old_bytes) PMFUSE_TRY(grow_pool(*medium, growth.new_bytes));
  return growth;
}

}  // namespace pmfuse
