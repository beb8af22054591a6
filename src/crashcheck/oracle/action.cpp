#include "crashcheck/oracle/action.h"

#include <algorithm>
#include <charconv>
#include <optional>

#include <fmt/core.h>

#include "base/check.h"
#include "base/sizes.h"

namespace pmfuse::crashcheck {
namespace {

// In the order of Verb.
constexpr std::array<std::string_view, static_cast<std::size_t>(Verb::kCompact) + 1> kSyntax = {
    "create PATH",
    "mkdir PATH",
    "mknod PATH",
    "symlink PATH BYTES",
    "tmpfile FILE HANDLE",
    "link FILE PATH",
    "unlink PATH",
    "rmdir PATH",
    "rename PATH PATH",
    "rename-noreplace PATH PATH",
    "exchange PATH PATH",
    "whiteout PATH PATH",
    "chmod FILE MODE",
    "chown FILE ID",
    "utimes FILE SECONDS",
    "truncate FILE LENGTH",
    "setxattr FILE NAME BYTES",
    "removexattr FILE NAME",
    "acl FILE",
    "default-acl FILE",
    "write FILE OFFSET BYTES",
    "append FILE BYTES",
    "copy FILE FILE OFFSET OFFSET BYTES",
    "allocate FILE OFFSET LENGTH",
    "reserve FILE OFFSET LENGTH",
    "punch FILE OFFSET LENGTH",
    "zero FILE OFFSET LENGTH",
    "fill FILE",
    "read FILE",
    "open FILE HANDLE",
    "close HANDLE",
    "coffer PATH DURABILITY QUOTA",
    "set-coffer FILE DURABILITY QUOTA",
    "delete-coffer PATH",
    "purge-coffer PATH",
    "fsync FILE",
    "sync",
    "persist OPERATION",
    "overlap OPERATION OPERATION FENCE",
    "step",
    "reclaim-step",
    "reclaim",
    "move FILE",
    "clean",
    "compact FILE",
};

constexpr std::uint64_t kBytesMax = 16 << 20;

std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> parts;
  while (!text.empty()) {
    const std::size_t end = std::min(text.find_first_of(separators), text.size());
    if (end != 0) parts.push_back(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return parts;
}

bool is_text(std::string_view kind) {
  return kind == "PATH" || kind == "FILE" || kind == "HANDLE" || kind == "NAME" ||
         kind == "DURABILITY";
}

bool is_path(std::string_view word) {
  return word.starts_with('/') && !word.ends_with('/') && word.find("//") == word.npos &&
         std::ranges::none_of(split(word, "/"),
                              [](auto name) { return name == "." || name == ".."; });
}

bool fits(std::string_view kind, std::string_view word) {
  if (kind == "PATH") return is_path(word);
  if (kind == "HANDLE") return is_handle(word);
  if (kind == "DURABILITY") return std::ranges::count(kDurabilities, word) != 0;
  return kind == "NAME" || word == "/" || is_path(word) || is_handle(word);
}

std::optional<std::uint64_t> parse_number(std::string_view kind, std::string_view word) {
  if (kind == "MODE") {
    std::uint64_t mode = 0;
    const auto [end, error] = std::from_chars(word.begin(), word.end(), mode, 8);
    return error == std::errc() && end == word.end() && mode <= 0777 ? std::optional(mode)
                                                                     : std::nullopt;
  }
  const Outcome<std::uint64_t> number = parse_size(word);
  const std::uint64_t limit = kind == "BYTES"                     ? kBytesMax
                              : kind == "ID" || kind == "SECONDS" ? INT32_MAX
                                                                  : 1ULL << 60;
  return number && *number <= limit ? std::optional(*number) : std::nullopt;
}

Outcome<Action> parse_action(const std::vector<std::string_view>& words) {
  const auto* syntax = std::ranges::find_if(
      kSyntax, [&](std::string_view line) { return line.substr(0, line.find(' ')) == words[0]; });
  if (syntax == kSyntax.end()) {
    return problem(EINVAL, fmt::format("there is no action '{}'; --help lists them", words[0]));
  }
  const std::vector<std::string_view> kinds = split(*syntax, " ");
  if (kinds.size() != words.size()) {
    return problem(EINVAL, fmt::format("'{}' has the wrong number of arguments; write '{}'",
                                       words[0], *syntax));
  }
  Action action{static_cast<Verb>(syntax - kSyntax.begin())};
  std::size_t numbers = 0;
  for (std::size_t i = 1; i < words.size(); ++i) {
    if (is_text(kinds[i]) && fits(kinds[i], words[i])) {
      (i == 1 ? action.path : action.other) = words[i];
    } else if (const auto number = parse_number(kinds[i], words[i]); number && !is_text(kinds[i])) {
      action.numbers[numbers++] = *number;
    } else {
      return problem(EINVAL, fmt::format("'{}' is no valid {} in '{}'; see --help", words[i],
                                         kinds[i], *syntax));
    }
  }
  return action;
}

}  // namespace

Outcome<Script> parse_script(std::string_view text) {
  Script script;
  for (const std::string_view statement : split(text, ";\n")) {
    const std::vector<std::string_view> words = split(statement, " \t");
    if (!words.empty()) script.push_back(PMFUSE_TRY(parse_action(words)));
  }
  return script;
}

Script script_of(std::string_view text) {
  Outcome<Script> script = parse_script(text);
  PMFUSE_CHECK(script);
  return *std::move(script);
}

std::string to_string(const Action& action) {
  const auto kinds = split(kSyntax[static_cast<std::size_t>(action.verb)], " ");
  std::string text(kinds[0]);
  std::size_t numbers = 0;
  for (std::size_t i = 1; i < kinds.size(); ++i) {
    text += ' ';
    if (is_text(kinds[i])) {
      text += i == 1 ? action.path : action.other;
    } else {
      const std::uint64_t number = action.numbers[numbers++];
      text += kinds[i] == "MODE" ? fmt::format("{:o}", number) : std::to_string(number);
    }
  }
  return text;
}

Script inside(std::string_view directory, Script script) {
  for (Action& action : script) {
    for (std::string* path : {&action.path, &action.other}) {
      if (path->starts_with('/')) *path = fmt::format("{}{}", directory, *path == "/" ? "" : *path);
    }
  }
  return script;
}

std::string script_syntax() {
  std::string text;
  for (const std::string_view line : kSyntax) text += fmt::format("  {}\n", line);
  return text;
}

std::string data_of(std::uint64_t serial, std::uint64_t offset, std::uint64_t bytes) {
  std::string data(bytes, '\0');
  std::uint64_t phase = (serial * 31 + offset) % 127;
  for (char& byte : data) {
    byte = static_cast<char>(++phase);
    if (phase == 127) phase = 0;
  }
  return data;
}

std::string acl_of(std::uint32_t mode) {
  constexpr std::uint32_t kNobody = 0xffffffff;
  // The version, then for each entry a tag with the permissions above it, and an id.
  const std::array<std::uint32_t, 11> words = {2,       0x01 | (mode >> 6 & 7) << 16,
                                               kNobody, 0x02 | 6 << 16,
                                               1000,    0x04 | 4 << 16,
                                               kNobody, 0x10 | (mode >> 3 & 7) << 16,
                                               kNobody, 0x20 | (mode & 7) << 16,
                                               kNobody};
  return {reinterpret_cast<const char*>(words.data()), sizeof words};
}

std::pair<std::string_view, std::string_view> split_path(std::string_view path) {
  const std::size_t slash = path.rfind('/');
  return {path.substr(0, slash), path.substr(slash + 1)};
}

}  // namespace pmfuse::crashcheck
