// The two files of /proc that describe a process: its status and its mappings. `process` is its
// directory there, or a thread's, such as "/proc/17".
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

namespace pmfuse {

class ProcessStatus {
 public:
  // A process that has ended, or is out of sight, has no fields.
  explicit ProcessStatus(const std::string& process);

  bool has(std::string_view name) const;
  // What follows the name on its line.
  std::istringstream field(std::string_view name) const;
  // These two give 0 for a field that is missing.
  pid_t id(std::string_view name) const;
  std::uint64_t bits(std::string_view name) const;

 private:
  std::string text_;
};

// A signal's place in the sets that ProcessStatus::bits() gives.
constexpr std::uint64_t signal_bit(int signal) { return 1ULL << (signal - 1); }

struct ProcessMapping {
  std::uint64_t begin;  // Addresses.
  std::uint64_t end;
  std::uint64_t offset;  // In the file.
  std::uint64_t ino;
  bool is_shared;
  bool allows_stores;
  bool allows_access;  // Of any kind.
};

// Its mappings of files on that device, or nothing if it is out of sight. This can wait for the end
// of a page fault in that process.
std::optional<std::vector<ProcessMapping>> read_mappings(const std::string& process, dev_t device);

}  // namespace pmfuse
