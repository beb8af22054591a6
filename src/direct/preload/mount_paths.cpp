#include "direct/preload/mount_paths.h"

#include <fcntl.h>

#include <array>
#include <span>

#include "base/descriptor.h"

namespace pmfuse::preload {
namespace {

std::string_view without_leading_slashes_and_dots(std::string_view path) {
  while (path.starts_with('/') || path.starts_with("./")) path.remove_prefix(1);
  return path;
}

// The kernel writes a space, a tab, a newline or a backslash as a backslash and three octal digits.
std::string_view unescape_in_place(std::span<char> text) {
  std::size_t length = 0;
  for (std::size_t at = 0; at < text.size(); ++at) {
    char next = text[at];
    if (next == '\\' && at + 3 < text.size()) {
      next =
          static_cast<char>((text[at + 1] & 7) << 6 | (text[at + 2] & 7) << 3 | (text[at + 3] & 7));
      at += 3;
    }
    text[length++] = next;
  }
  return {text.data(), length};
}

}  // namespace

std::optional<std::string_view> rest_below(std::string_view directory, std::string_view path) {
  while (!directory.empty()) {
    if (directory.starts_with('/')) directory.remove_prefix(1);
    path = without_leading_slashes_and_dots(path);
    // Usually all of it matches at once.
    const std::string_view part =
        path.starts_with(directory) ? directory : directory.substr(0, directory.find('/'));
    if (!path.starts_with(part)) return {};
    path.remove_prefix(part.size());
    directory.remove_prefix(part.size());
    if (!part.empty() && !path.empty() && !path.starts_with('/')) return {};
  }
  while (path.starts_with('/')) path.remove_prefix(1);
  return path.empty() ? "/" : path;
}

void for_each_mount(absl::FunctionRef<void(std::string_view path, bool is_pmfuse)> visit) {
  // A line is "SOURCE PATH TYPE OPTIONS 0 0". The options can be of any length, and are not kept.
  static constinit std::array<char, 4096> chunk{};
  static constinit std::array<char, 4096> field{};
  std::size_t field_bytes = 0;
  std::size_t path_bytes = 0;
  int spaces = 0;

  const Descriptor table(::open("/proc/self/mounts", O_RDONLY | O_CLOEXEC));
  for (ssize_t bytes; (bytes = ::read(table.get(), chunk.data(), chunk.size())) > 0;) {
    for (const char next : std::span(chunk).first(bytes)) {
      if (next == '\n') {
        spaces = 0;
        field_bytes = 0;
      } else if (next != ' ') {
        if ((spaces == 1 || spaces == 2) && field_bytes < field.size()) field[field_bytes++] = next;
      } else if (++spaces == 2) {
        path_bytes = field_bytes;
      } else if (spaces == 3) {
        const std::string_view type(field.data() + path_bytes, field_bytes - path_bytes);
        visit(unescape_in_place(std::span(field).first(path_bytes)), type == "fuse.pmfuse");
      }
    }
  }
}

}  // namespace pmfuse::preload
