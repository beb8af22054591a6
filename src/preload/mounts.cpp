#include "preload/mounts.h"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <span>

#include "base/descriptor.h"

namespace pmfuse::preload {
namespace {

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

void for_each_mount(absl::FunctionRef<void(std::string_view, bool)> visit) {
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
