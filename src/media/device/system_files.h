// Small helpers for paths and for the text files of /sys and /proc. A file that is missing
// or unreadable reads as empty, since kernels differ in what they offer.
#pragma once

#include <unistd.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/descriptor.h"

namespace pmfuse {

// Without the final newline.
std::string read_text(const std::string& path);
std::string read_text(const Descriptor& file);
// Decimal, or hexadecimal after "0x". Nothing if it is negative, as an unknown NUMA node is.
std::optional<std::uint64_t> read_number(const std::string& path);
// The paths that match a shell pattern, sorted.
std::vector<std::string> find_paths(const std::string& pattern);
// The path with every symbolic link resolved, or "".
std::string real_path(const std::string& path);

// False if /proc belongs to another pid namespace, where the numbers mean other processes.
bool is_proc_ours();

std::string parent_of(std::string_view path);
std::string last_name_of(std::string_view path);
// Leaves out empty parts.
std::vector<std::string> split(std::string_view text, char separator);
std::string error_text(int error);

struct MountEntry {
  int id;
  int parent_id;
  std::string device;  // Such as "0:50".
  std::string root;    // The directory of its file system that it shows.
  std::string mount_point;
  std::string type;
  std::string source;
  std::string options;  // Of the file system, not of this mount of it.
  std::string flags;    // Of this mount, such as "rw,nosuid,relatime".

  bool is_idmapped() const { return flags.find("idmapped") != std::string::npos; }
};

// A pool's path may have this in front in the mount table (pool_mounts.h). read_mounts() drops it.
inline constexpr std::string_view kSourceMark = "/.";

// Parses a file such as /proc/self/mountinfo.
std::vector<MountEntry> read_mounts(const std::string& path);

}  // namespace pmfuse
