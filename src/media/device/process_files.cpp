#include "media/device/process_files.h"

#include <fcntl.h>
#include <sys/sysmacros.h>

#include <cinttypes>
#include <cstdio>

#include <fmt/format.h>

#include "media/device/system_files.h"

namespace pmfuse {
namespace {

// Such as "7f00-7f10 rw-s 00000000 00:2f 17    /mnt/file".
std::optional<ProcessMapping> parse_mapping(const std::string& line, dev_t device) {
  ProcessMapping mapping{};
  char rights[5] = {};
  unsigned major_number = 0;
  unsigned minor_number = 0;
  if (std::sscanf(line.c_str(), "%" SCNx64 "-%" SCNx64 " %4s %" SCNx64 " %x:%x %" SCNu64,
                  &mapping.begin, &mapping.end, rights, &mapping.offset, &major_number,
                  &minor_number, &mapping.ino) != 7 ||
      makedev(major_number, minor_number) != device) {
    return std::nullopt;
  }
  mapping.is_shared = rights[3] == 's';
  mapping.allows_stores = rights[1] == 'w';
  mapping.allows_access = !std::string_view(rights).starts_with("---");
  return mapping;
}

}  // namespace

// The kernel escapes any new line in the thread's name, so that name cannot pass for a field.
ProcessStatus::ProcessStatus(const std::string& process)
    : text_('\n' + read_text(process + "/status")) {}

bool ProcessStatus::has(std::string_view name) const { return !field(name).str().empty(); }

std::istringstream ProcessStatus::field(std::string_view name) const {
  const std::string label = fmt::format("\n{}:", name);
  const std::size_t line = text_.find(label);
  if (line == std::string::npos) return {};
  const std::size_t begin = line + label.size();
  return std::istringstream(text_.substr(begin, text_.find('\n', begin) - begin));
}

pid_t ProcessStatus::id(std::string_view name) const {
  pid_t id = 0;
  field(name) >> id;
  return id;
}

std::uint64_t ProcessStatus::bits(std::string_view name) const {
  std::uint64_t bits = 0;
  field(name) >> std::hex >> bits;
  return bits;
}

std::optional<std::vector<ProcessMapping>> read_mappings(const std::string& process, dev_t device) {
  const Descriptor file(::open((process + "/maps").c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return std::nullopt;
  const std::string text = read_text(file);
  // Most lines are of other devices, and searching is far quicker than parsing them.
  const std::string sought = fmt::format(" {:02x}:{:02x} ", major(device), minor(device));
  std::vector<ProcessMapping> found;
  for (std::size_t at = 0; (at = text.find(sought, at)) != std::string::npos;) {
    const std::size_t begin = text.rfind('\n', at) + 1;
    at = text.find('\n', at);
    if (const auto mapping = parse_mapping(text.substr(begin, at - begin), device))
      found.push_back(*mapping);
  }
  return found;
}

}  // namespace pmfuse
