#include "explain/script.h"

#include <algorithm>
#include <charconv>
#include <span>

#include <absl/strings/str_split.h>
#include <fmt/format.h>

#include "base/sizes.h"
#include "check/fsck.h"
#include "format/objects.h"

namespace pmfuse::explain {
namespace {

using crashcheck::Action;
using crashcheck::Verb;

constexpr std::uint64_t kWriteBytesMax = 64 << 10;
constexpr std::uint64_t kOffsetMax = 256 << 10;
constexpr std::size_t kMistakesMax = 20;
constexpr std::size_t kQuotedBytesMax = 40;

struct Syntax {
  Verb verb;
  std::string_view usage;
  std::string_view summary;
};
constexpr std::array<Syntax, 14> kCommands = {{
    {Verb::kCreate, "create NAME", "Make an empty file"},
    {Verb::kMkdir, "mkdir NAME", "Make a directory"},
    {Verb::kSymlink, "symlink NAME LENGTH", "Make a symlink whose target has that many bytes"},
    {Verb::kLink, "link PATH NAME", "Give a file another name"},
    {Verb::kUnlink, "unlink NAME", "Remove a name"},
    {Verb::kRmdir, "rmdir NAME", "Remove an empty directory"},
    {Verb::kRename, "rename NAME NAME", "Rename, replacing what has the second name"},
    {Verb::kExchange, "exchange NAME NAME", "Swap two names"},
    {Verb::kAppend, "write PATH BYTES [OFFSET]", "Write at OFFSET, or else at the end"},
    {Verb::kTruncate, "truncate PATH SIZE", "Set the size"},
    {Verb::kChmod, "chmod PATH MODE", "Set the permissions, in octal"},
    {Verb::kSetxattr, "setxattr PATH user.KEY LENGTH", "Set an xattr to that many bytes"},
    {Verb::kFsync, "fsync PATH", "Make one file durable, with its names"},
    {Verb::kSync, "persist", "Let the persister take every pending record"},
}};

tl::unexpected<Problem> mistake(std::string message) { return problem(EINVAL, std::move(message)); }

std::string in_quotes(std::string_view word) {
  return fmt::format("'{}{}'", printable(word.substr(0, kQuotedBytesMax)),
                     word.size() > kQuotedBytesMax ? "..." : "");
}

struct Words {
  std::vector<std::string> words;
  std::string text;
};

// Takes one word from the front of `rest`, without its quotes and backslashes.
Outcome<std::string> take_word(std::string_view& rest) {
  std::string word;
  char quote = 0;
  for (; !rest.empty(); rest.remove_prefix(1)) {
    const char c = rest[0];
    if (quote == 0 && (c == ' ' || c == '\t' || c == ';')) break;
    if (quote == 0 ? c == '"' || c == '\'' : c == quote) {
      quote = quote == 0 ? c : '\0';
      continue;
    }
    if (c == '\\' && quote != '\'') {
      if (rest.size() == 1) return mistake("the line ends in a backslash; write \\\\ for one");
      if (quote == 0 || rest[1] == '"' || rest[1] == '\\') rest.remove_prefix(1);
    }
    word += rest[0];
  }
  if (quote != 0) return mistake(fmt::format("the quote {} is not closed on this line", quote));
  return word;
}

Outcome<std::vector<Words>> split_line(std::string_view rest) {
  if (rest.find('\0') != rest.npos) return mistake("there is a NUL byte; save the script as UTF-8");
  std::vector<Words> statements(1);
  while (!rest.empty() && rest[0] != '#') {
    if (rest[0] == ' ' || rest[0] == '\t' || rest[0] == ';') {
      if (rest[0] == ';') statements.emplace_back();
      rest.remove_prefix(1);
      continue;
    }
    const std::string_view start = rest;
    Words& statement = statements.back();
    statement.words.push_back(PMFUSE_TRY(take_word(rest)));
    if (!statement.text.empty()) statement.text += ' ';
    statement.text += printable(start.substr(0, start.size() - rest.size()));
  }
  std::erase_if(statements, [](const Words& statement) { return statement.words.empty(); });
  return statements;
}

// Every path starts at the root, with or without a slash.
Outcome<std::string> parse_path(const std::string& word, bool may_be_root) {
  if (word.empty()) return mistake("a name cannot be empty");
  std::string path;
  for (const std::string& name : std::vector<std::string>(absl::StrSplit(word, '/'))) {
    if (name == "..") return mistake(in_quotes(word) + " has '..'; write the path from the root");
    if (name.size() > kNameBytesMax)
      return mistake(fmt::format("{} is over {} bytes long", in_quotes(name), kNameBytesMax));
    if (!name.empty() && name != ".") path += "/" + name;
  }
  if (path.empty() && !may_be_root) return mistake(in_quotes(word) + " is the root; give a name");
  return path.empty() ? "/" : path;
}

Outcome<std::uint64_t> parse_number(std::string_view kind, std::string_view word) {
  if (kind == "MODE") {
    std::uint64_t mode = 0;
    const auto [end, error] = std::from_chars(word.begin(), word.end(), mode, 8);
    if (error == std::errc() && end == word.end() && mode <= 0777) return mode;
    return mistake(in_quotes(word) + " is not a mode; write it like 644");
  }
  const bool is_position = kind == "SIZE" || kind == "[OFFSET]";
  const std::uint64_t least = is_position ? 0 : 1;
  const std::uint64_t most = is_position        ? kOffsetMax
                             : kind == "LENGTH" ? PmValue::kInlineBytes
                                                : kWriteBytesMax;
  Outcome<std::uint64_t> number = parse_size(word);
  if (number && *number >= least && *number <= most) return number;
  return mistake(fmt::format("{} is not a number of bytes from {} to {}; write it like 100 or 0.5K",
                             in_quotes(word), least, most));
}

Outcome<Action> parse_action(std::span<const std::string> words) {
  const auto* const syntax = std::ranges::find(kCommands, words[0], [](const Syntax& command) {
    return command.usage.substr(0, command.usage.find(' '));
  });
  if (syntax == kCommands.end())
    return mistake(fmt::format("there is no command {}; --help lists them", in_quotes(words[0])));
  const std::vector<std::string> kinds = absl::StrSplit(std::string(syntax->usage), ' ');
  if (words.size() > kinds.size()) {
    return mistake(
        fmt::format("too many words for '{}'; quote a name that has spaces", syntax->usage));
  }
  if (words.size() < kinds.size() && !kinds[words.size()].starts_with('['))
    return mistake(fmt::format("too few words for '{}'", syntax->usage));

  Action action{syntax->verb};
  for (std::size_t i = 1; i < words.size(); ++i) {
    if (kinds[i] == "PATH" || kinds[i] == "NAME") {
      (i == 1 ? action.path : action.other) = PMFUSE_TRY(parse_path(words[i], kinds[i] == "PATH"));
    } else if (kinds[i] == "user.KEY") {
      if (!words[i].starts_with("user."))
        return mistake(in_quotes(words[i]) + " does not start with 'user.'");
      action.other = words[i];
    } else if (kinds[i] == "[OFFSET]") {
      action.verb = Verb::kWrite;
      action.numbers = {PMFUSE_TRY(parse_number(kinds[i], words[i])), action.numbers[0]};
    } else {
      action.numbers[0] = PMFUSE_TRY(parse_number(kinds[i], words[i]));
    }
  }
  return action;
}

std::uint64_t bytes_written_by(const Action& action) {
  if (action.verb == Verb::kWrite) return action.numbers[1];
  return action.verb == Verb::kAppend ? action.numbers[0] : 0;
}

// A line ends with LF, CRLF or CR.
std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
  text.remove_prefix(line.size());
  text.remove_prefix(text.starts_with("\r\n") ? 2 : text.empty() ? 0 : 1);
  return line;
}

}  // namespace

std::string Script::message_at(std::size_t line, std::string_view what) const {
  return fmt::format("{}:{}: {}", name, line, what);
}

Outcome<Script> parse_script(std::string_view name, std::string_view text) {
  Script script{printable(name)};
  if (text.size() > kScriptBytesMax)
    return mistake(script.name + ": this is over 1 MiB, and so is no script");
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff"))
    return mistake(script.message_at(1, "this is UTF-16; save the script as UTF-8"));

  std::vector<std::string> mistakes;
  for (std::size_t line = 1; !text.empty() && mistakes.size() < kMistakesMax; ++line) {
    // Scripts that were joined with cat have one each.
    if (constexpr std::string_view kBom = "\xef\xbb\xbf"; text.starts_with(kBom))
      text.remove_prefix(kBom.size());
    const auto note = [&](std::string_view what) {
      mistakes.push_back(script.message_at(line, what));
    };
    const Outcome<std::vector<Words>> statements = split_line(take_line(text));
    if (!statements) note(statements.error().message);
    for (const Words& statement : statements.value_or(std::vector<Words>())) {
      const Outcome<Action> action = parse_action(statement.words);
      if (!action) {
        note(action.error().message);
        continue;
      }
      if (script.statements.size() == kStepsMax)
        note(fmt::format("a script can have {} steps; leave out the rest", kStepsMax));
      const std::uint64_t before = script.written_bytes;
      script.written_bytes += bytes_written_by(*action);
      if (before <= kWrittenBytesMax && script.written_bytes > kWrittenBytesMax)
        note("a script can write 256K in all; write less");
      script.statements.push_back({line, statement.text, *action});
    }
  }
  if (!mistakes.empty()) return mistake(fmt::format("{}", fmt::join(mistakes, "\n")));
  if (script.statements.empty())
    return mistake(script.name + ": there is no command in it; try 'create a; persist'");
  return script;
}

std::string script_help() {
  std::string text;
  for (const Syntax& command : kCommands)
    text += fmt::format("  {:<32}{}\n", command.usage, command.summary);
  return text;
}

}  // namespace pmfuse::explain
