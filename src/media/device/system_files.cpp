// Reading small text files, matching paths, and parsing mountinfo.

#include "media/device/system_files.h"

#include <fcntl.h>
#include <glob.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <climits>
#include <cstdlib>
#include <system_error>

namespace pmfuse {
namespace {

// The mount table writes spaces and the like as \040.
std::string unescape(std::string_view field) {
  std::string text;
  for (std::size_t i = 0; i < field.size(); ++i) {
    unsigned char code = field[i];
    if (code == '\\' && i + 3 < field.size()) {
      std::from_chars(&field[i + 1], &field[i + 1] + 3, code, 8);
      i += 3;
    }
    text += static_cast<char>(code);
  }
  return text;
}

}  // namespace

std::string read_text(const std::string& path) {
  return read_text(Descriptor(::open(path.c_str(), O_RDONLY | O_CLOEXEC)));
}

std::string read_text(const Descriptor& file) {
  std::string text;
  std::array<char, 4096> buffer{};
  for (ssize_t got = 0; file && (got = ::read(file.get(), buffer.data(), buffer.size())) > 0;) {
    text.append(buffer.data(), got);
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

std::optional<std::uint64_t> read_number(const std::string& path) {
  const std::string text = read_text(path);
  const bool hexadecimal = text.starts_with("0x");
  std::uint64_t number = 0;
  const auto parsed = std::from_chars(text.data() + (hexadecimal ? 2 : 0),
                                      text.data() + text.size(), number, hexadecimal ? 16 : 10);
  if (parsed.ec != std::errc()) return std::nullopt;
  return number;
}

std::vector<std::string> find_paths(const std::string& pattern) {
  glob_t found{};
  std::vector<std::string> paths;
  if (::glob(pattern.c_str(), 0, nullptr, &found) == 0) {
    paths.assign(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  }
  ::globfree(&found);
  return paths;
}

std::string real_path(const std::string& path) {
  std::array<char, PATH_MAX> resolved{};
  return ::realpath(path.c_str(), resolved.data()) != nullptr ? resolved.data() : "";
}

bool is_proc_ours() {
  std::array<char, 16> self{};
  return ::readlink("/proc/self", self.data(), self.size() - 1) > 0 &&
         std::strtol(self.data(), nullptr, 10) == ::getpid();
}

std::string parent_of(std::string_view path) {
  const std::size_t slash = path.rfind('/');
  if (slash == std::string_view::npos) return ".";
  return std::string(path.substr(0, std::max<std::size_t>(slash, 1)));
}

std::string last_name_of(std::string_view path) {
  return std::string(path.substr(path.rfind('/') + 1));
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  for (std::size_t begin = 0; begin < text.size();) {
    const std::size_t end = std::min(text.find(separator, begin), text.size());
    if (end > begin) parts.emplace_back(text.substr(begin, end - begin));
    begin = end + 1;
  }
  return parts;
}

std::string error_text(int error) { return std::generic_category().message(error); }

std::vector<MountEntry> read_mounts(const std::string& path) {
  std::vector<MountEntry> mounts;
  for (const std::string& line : split(read_text(path), '\n')) {
    // Five fields come first, and the type, source and options follow a lone dash.
    const std::vector<std::string> fields = split(line, ' ');
    const auto dash = std::ranges::find(fields, "-");
    if (dash - fields.begin() < 5 || fields.end() - dash < 3) continue;
    // A source can be empty, and is then no field at all.
    std::string source = fields.end() - dash > 3 ? unescape(dash[2]) : "";
    if (source.starts_with(std::string(kSourceMark) + '/')) source.erase(0, kSourceMark.size());
    mounts.push_back({std::atoi(fields[0].c_str()), std::atoi(fields[1].c_str()), fields[2],
                      unescape(fields[3]), unescape(fields[4]), dash[1], source, fields.back(),
                      fields[5]});
  }
  return mounts;
}

}  // namespace pmfuse
