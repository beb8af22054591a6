// Unpacking the frozen pools.
#pragma once

#include <cstring>

#include "media/simulated/simulated_medium.h"
#include "support/child.h"

namespace pmfuse {

inline std::string frozen_path(const std::string& name) {
  const bool is_v1 = name.starts_with("clean") || name.starts_with("crashed");
  return PMFUSE_FROZEN_DIR + std::string(is_v1 ? "/v1/" : "/features/") + name;
}

inline std::string frozen_bytes(const std::string& name, const char* ending = ".pool.xz") {
  Finished xz = run({"/bin/sh", "-c", "exec xz -dc \"$0\"", frozen_path(name + ending)});
  if (xz.status != 0) throw std::runtime_error(xz.output);
  return std::move(xz.output);
}

inline std::unique_ptr<SimulatedMedium> thaw(const std::string& name) {
  const std::string bytes = frozen_bytes(name);
  auto medium = std::make_unique<SimulatedMedium>(bytes.size());
  std::memcpy(medium->raw_bytes().data(), bytes.data(), bytes.size());
  return medium;
}

// A pool that is too large to keep whole has only the pages that were written, each after its
// offset. The last is the backup superblock.
inline std::unique_ptr<SimulatedMedium> thaw_pages(const std::string& name) {
  constexpr std::size_t kRecordBytes = sizeof(std::uint64_t) + kPageBytes;
  const std::string bytes = frozen_bytes(name, ".pages.xz");
  const auto offset_at = [&](std::size_t record) {
    std::uint64_t offset = 0;
    std::memcpy(&offset, &bytes[record], sizeof offset);
    return offset;
  };
  auto medium =
      std::make_unique<SimulatedMedium>(offset_at(bytes.size() - kRecordBytes) + kPageBytes);
  for (std::size_t at = 0; at < bytes.size(); at += kRecordBytes)
    std::memcpy(&medium->raw_bytes()[offset_at(at)], &bytes[at + sizeof(Offset)], kPageBytes);
  return medium;
}

// Names a test after its pool.
inline const auto kByName = [](const auto& test) { return test.param; };

}  // namespace pmfuse
