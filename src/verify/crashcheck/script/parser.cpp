#include "verify/crashcheck/script/parser.h"

#include <algorithm>
#include <charconv>
#include <set>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/check.h"
#include "base/printable.h"
#include "base/sizes.h"
#include "verify/crashcheck/script/hints.h"

namespace pmfuse::crashcheck {
namespace {

constexpr std::uint64_t kBytesMax = 16 << 20;
constexpr std::size_t kMistakesMax = 20;
constexpr std::size_t kQuotedBytesMax = 40;

struct Syntax {
  std::string_view usage;  // The verb, and then the kind of each argument.
  std::string_view summary;

  std::string_view verb() const { return usage.substr(0, usage.find(' ')); }
};

// In the order of Verb.
constexpr std::array<Syntax, static_cast<std::size_t>(Verb::kCompact) + 1> kSyntax = {{
    {"create PATH", "Make an empty file"},
    {"mkdir PATH", "Make a directory"},
    {"mknod PATH", "Make a character device"},
    {"symlink PATH BYTES", "Make a symlink whose target has that many bytes"},
    {"tmpfile FILE HANDLE", "Make a file with no name, in that directory"},
    {"link FILE PATH", "Give a file another name"},
    {"unlink PATH", "Remove a name"},
    {"rmdir PATH", "Remove an empty directory"},
    {"rename PATH PATH", "Rename, replacing what has the second name"},
    {"rename-noreplace PATH PATH", "Rename to a name that is free"},
    {"exchange PATH PATH", "Swap two names"},
    {"whiteout PATH PATH", "Rename, and leave a whiteout at the old name"},
    {"chmod FILE MODE", "Set the permissions, in octal"},
    {"chown FILE ID", "Set the owner and the group"},
    {"utimes FILE SECONDS", "Set the access and modification times"},
    {"truncate FILE LENGTH", "Set the size"},
    {"setxattr FILE XATTR BYTES", "Set an xattr to that many bytes"},
    {"removexattr FILE XATTR", "Remove an xattr"},
    {"acl FILE", "Set an access ACL"},
    {"default-acl FILE", "Set a directory's default ACL"},
    {"write FILE BYTES [at OFFSET]", "Write at OFFSET, or else at the end"},
    {"append FILE BYTES", "Write at the end"},
    {"copy FILE FILE OFFSET OFFSET BYTES", "Copy a range of the first file to the second"},
    {"allocate FILE OFFSET LENGTH", "Allocate a range, as fallocate does"},
    {"reserve FILE OFFSET LENGTH", "Allocate a range, and keep the size"},
    {"punch FILE OFFSET LENGTH", "Punch a hole"},
    {"zero FILE OFFSET LENGTH", "Zero a range"},
    {"reserve-holes FILE OFFSET LENGTH", "Set pages aside for holes, as for a mapping"},
    {"release-holes FILE OFFSET LENGTH", "Give back such pages that were not written"},
    {"fill FILE", "Extend a file until no space is left (*)"},
    {"read FILE", "Read a file, which may change its access time"},
    {"open FILE HANDLE", "Keep a file open"},
    {"close HANDLE", "Close a file"},
    {"chattr FILE FLAGS", "Set exactly these of the flags iadA, or - for none (*)"},
    {"coffer PATH DURABILITY QUOTA", "Make a coffer: async, sync or direct (*)"},
    {"set-coffer FILE DURABILITY QUOTA", "Change a coffer's settings (*)"},
    {"delete-coffer PATH", "Delete an empty coffer (*)"},
    {"purge-coffer PATH", "Delete a coffer with its files (*)"},
    {"fsync FILE", "Make one file durable, with its names"},
    {"sync", "Make everything durable, as pmfusectl sync does"},
    {"persist [OPERATION]", "Persist the operation with that number, or else all"},
    {"overlap OPERATION OPERATION FENCE", "Persist the second at that fence of the first (*)"},
    {"step", "Persist the oldest pending record"},
    {"reclaim-step", "Let reclaim take one step (*)"},
    {"reclaim", "Let reclaim finish (*)"},
    {"move FILE", "Move the pages of a coffer's emptiest extent (*)"},
    {"clean", "Let the cleaner take one step (*)"},
    {"compact FILE", "Have a coffer give back all the extents it can (*)"},
}};

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  while (!text.empty()) {
    const std::size_t end = std::min(text.find(separator), text.size());
    if (end != 0) parts.push_back(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return parts;
}

tl::unexpected<Problem> mistake(std::string message) { return problem(EINVAL, std::move(message)); }

std::string in_quotes(std::string_view word) {
  return fmt::format("'{}{}'", printable(word.substr(0, kQuotedBytesMax)),
                     word.size() > kQuotedBytesMax ? "..." : "");
}

// From text to words.

// A line ends with LF, CRLF or CR.
std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
  text.remove_prefix(line.size());
  text.remove_prefix(text.starts_with("\r\n") ? 2 : text.empty() ? 0 : 1);
  return line;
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

// From words to actions.

// The handles that the statements so far have bound.
using Handles = std::set<std::string>;

bool is_text(std::string_view kind) {
  return kind == "PATH" || kind == "FILE" || kind == "HANDLE" || kind == "XATTR" ||
         kind == "DURABILITY" || kind == "FLAGS";
}

// Every path starts at the root, with or without a slash.
Outcome<std::string> parse_path(std::string_view word, bool may_be_root) {
  if (word.empty()) return mistake("a name cannot be empty");
  std::string path;
  for (const std::string_view name : split(word, '/')) {
    if (name == "..") return mistake(in_quotes(word) + " has '..'; write the path from the root");
    if (name.size() > kPosixNameBytesMax)
      return mistake(fmt::format("{} is over {} bytes long", in_quotes(name), kPosixNameBytesMax));
    if (name != ".") path += fmt::format("/{}", name);
  }
  if (path.empty() && !may_be_root) return mistake(in_quotes(word) + " is the root; give a name");
  return path.empty() ? "/" : path;
}

Outcome<std::string> parse_text(std::string_view kind, const std::string& word,
                                const Handles& handles) {
  if (kind == "PATH") return parse_path(word, false);
  // A word such as @h is an ordinary name until `open` or `tmpfile` has bound it.
  if (kind == "FILE") return handles.contains(word) ? word : parse_path(word, true);
  if (kind == "HANDLE" && !is_handle(word))
    return mistake(in_quotes(word) + " is not a handle; write it like @h");
  if (kind == "DURABILITY" && std::ranges::count(kDurabilities, word) == 0)
    return mistake(in_quotes(word) + " is not a durability; write async, sync or direct");
  if (kind == "FLAGS" && word != "-" &&
      (word.empty() || word.find_first_not_of(kFlagLetters) != word.npos))
    return mistake(in_quotes(word) + " is not a set of flags; write some of iadA, or - for none");
  const auto is_prefix = [&](std::string_view prefix) { return word.starts_with(prefix); };
  if (kind == "XATTR" &&
      std::ranges::none_of(std::array{"user.", "trusted.", "security.", "system."}, is_prefix)) {
    return mistake(in_quotes(word) + " does not start with 'user.' or another xattr namespace");
  }
  return word;
}

Outcome<std::uint64_t> parse_number(std::string_view kind, std::string_view word) {
  if (kind == "MODE") {
    std::uint64_t mode = 0;
    const auto [end, error] = std::from_chars(word.begin(), word.end(), mode, 8);
    if (error == std::errc() && end == word.end() && mode <= 0777) return mode;
    return mistake(in_quotes(word) + " is not a mode; write it like 644");
  }
  const bool is_size = kind == "BYTES" || kind == "OFFSET" || kind == "LENGTH" || kind == "QUOTA";
  const std::uint64_t most = kind == "BYTES" ? kBytesMax : is_size ? 1ULL << 60 : INT32_MAX;
  Outcome<std::uint64_t> number = parse_size(word);
  if (number && *number <= most) return number;
  if (!is_size)
    return mistake(fmt::format("{} is not a number from 0 to {}", in_quotes(word), most));
  return mistake(fmt::format("{} is not a number of bytes up to {}; write it like 100 or 0.5K",
                             in_quotes(word), format_size(most)));
}

// A verb, and the kind of each word that follows the verb.
struct Form {
  Verb verb;
  std::vector<std::string_view> kinds;
  bool has_offset_first = false;
};

// Only `write` and `persist` have more than one form.
Form form_of(const Syntax& syntax, const std::vector<std::string>& words, const Handles& handles) {
  const auto verb = static_cast<Verb>(&syntax - kSyntax.data());
  if (verb == Verb::kPersist)
    return words.size() == 1 ? Form{Verb::kSync} : Form{verb, {"OPERATION"}};
  if (verb != Verb::kWrite) return {verb, split(syntax.usage.substr(syntax.verb().size()), ' ')};
  if (words.size() <= 3) return {Verb::kAppend, {"FILE", "BYTES"}};
  if (words.size() > 4 || words[3] == "at") return {verb, {"FILE", "BYTES", "at", "OFFSET"}};
  // Two numbers with no `at`. Scripts for crashcheck put the offset first and name each file with
  // a slash or a handle; scripts for explain put the offset last and use bare names.
  if (handles.contains(words[1])) return {verb, {"FILE", "OFFSET", "BYTES"}};
  if (words[1].starts_with('/')) return {verb, {"FILE", "OFFSET", "BYTES"}, true};
  return {verb, {"FILE", "BYTES", "OFFSET"}};
}

tl::unexpected<Problem> unknown_verb(std::string_view word) {
  std::vector<std::string_view> verbs;
  verbs.reserve(kSyntax.size());
  for (const Syntax& syntax : kSyntax) verbs.push_back(syntax.verb());
  std::string advice(advice_in_place_of(word));
  if (advice.empty()) {
    const std::string_view like = verb_like(word, verbs);
    advice = like.empty() ? "--help lists them" : fmt::format("did you mean '{}'?", like);
  }
  return mistake(fmt::format("there is no command {}; {}", in_quotes(word), advice));
}

// Words too many mostly come from the shell's command of the same name.
std::string_view advice_on_extra_words(Verb verb, const std::vector<std::string>& words) {
  if (std::ranges::count(words, "&&") != 0) return "separate commands with ';', not '&&'";
  if (verb == Verb::kSync) return "for one file, write 'fsync FILE'";
  const auto is_option = [](const std::string& word) { return word.starts_with('-'); };
  return std::ranges::any_of(words, is_option) ? "a command has no options"
                                               : "quote a name that has spaces";
}

Outcome<Statement> parse_statement(std::size_t line, const Words& source, Handles& handles) {
  const std::vector<std::string>& words = source.words;
  const auto* const syntax = std::ranges::find(kSyntax, words[0], &Syntax::verb);
  if (syntax == kSyntax.end()) return unknown_verb(words[0]);
  const Form form = form_of(*syntax, words, handles);
  if (words.size() - 1 < form.kinds.size())
    return mistake(fmt::format("too few words for '{}'", syntax->usage));
  if (words.size() - 1 > form.kinds.size() ||
      (words.size() == 5 && form.verb == Verb::kWrite && words[3] != "at")) {
    return mistake(fmt::format("too many words for '{}'; {}", syntax->usage,
                               advice_on_extra_words(form.verb, words)));
  }

  Action action{form.verb};
  std::size_t numbers = 0;
  for (std::size_t i = 0; i < form.kinds.size(); ++i) {
    const std::string_view kind = form.kinds[i];
    if (is_text(kind)) {
      (i == 0 ? action.path : action.other) = PMFUSE_TRY(parse_text(kind, words[i + 1], handles));
    } else if (kind != "at") {
      const Outcome<std::uint64_t> number = parse_number(kind, words[i + 1]);
      if (!number)
        return mistake(fmt::format("{}, in '{}'", number.error().message, syntax->usage));
      action.numbers[numbers++] = *number;
    }
  }
  // Whatever the form, the action of a write holds the offset and then the bytes.
  if (form.verb == Verb::kWrite && form.kinds[1] == "BYTES")
    std::swap(action.numbers[0], action.numbers[1]);
  if (form.verb == Verb::kOpen || form.verb == Verb::kTmpfile) handles.insert(action.other);
  return Statement{line, source.text, action, form.has_offset_first};
}

// From an action to text.

std::string script_word(const std::string& text) {
  std::string word = printable(text);
  if (word.find_first_of(" ;'\"\\") == word.npos) return word;
  for (std::size_t at = word.find('"'); at != word.npos; at = word.find('"', at + 2))
    word.insert(at, 1, '\\');
  return fmt::format("\"{}\"", word);
}

}  // namespace

Script ParsedScript::actions() const {
  Script script;
  for (const Statement& statement : statements) script.push_back(statement.action);
  return script;
}

std::string ParsedScript::message_at(std::size_t line, std::string_view what) const {
  return fmt::format("{}:{}: {}", name, line, what);
}

std::string ParsedScript::message_about(const Statement& statement, std::string_view what) const {
  return message_at(statement.line, fmt::format("{}: {}", statement.text, what));
}

Outcome<ParsedScript> parse_script(std::string_view name, std::string_view text) {
  ParsedScript script{printable(name)};
  if (text.size() > kScriptBytesMax)
    return mistake(script.name + ": this is over 1 MiB, and so is no script");
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff"))
    return mistake(script.message_at(1, "this is UTF-16; save the script as UTF-8"));

  Handles handles;
  std::vector<std::string> mistakes;
  for (std::size_t line = 1; !text.empty() && mistakes.size() < kMistakesMax; ++line) {
    // Any line may start with a byte order mark, since scripts can be joined with cat.
    if (constexpr std::string_view kBom = "\xef\xbb\xbf"; text.starts_with(kBom))
      text.remove_prefix(kBom.size());
    const auto note = [&](std::string_view what) {
      mistakes.push_back(script.message_at(line, what));
    };
    const Outcome<std::vector<Words>> statements = split_line(take_line(text));
    if (!statements) note(statements.error().message);
    for (const Words& words : statements.value_or(std::vector<Words>())) {
      if (Outcome<Statement> statement = parse_statement(line, words, handles)) {
        script.statements.push_back(*std::move(statement));
      } else {
        note(statement.error().message);
      }
    }
  }
  if (!mistakes.empty()) return mistake(fmt::format("{}", fmt::join(mistakes, "\n")));
  if (script.statements.empty())
    return mistake(script.name + ": there is no command in it; try 'create a; persist'");
  return script;
}

Script script_of(std::string_view text) {
  if (text.empty()) return {};
  const Outcome<ParsedScript> script = parse_script("built-in", text);
  PMFUSE_CHECK(script);
  return script->actions();
}

std::string to_string(const Action& action) {
  if (action.verb == Verb::kWrite)
    return fmt::format("write {} {} at {}", script_word(action.path), action.numbers[1],
                       action.numbers[0]);
  const auto kinds = split(kSyntax[static_cast<std::size_t>(action.verb)].usage, ' ');
  std::string text(kinds[0]);
  std::size_t numbers = 0;
  for (std::size_t i = 1; i < kinds.size(); ++i) {
    text += ' ';
    if (is_text(kinds[i])) {
      text += script_word(i == 1 ? action.path : action.other);
    } else {
      const std::uint64_t number = action.numbers[numbers++];
      text += kinds[i] == "MODE" ? fmt::format("{:o}", number) : std::to_string(number);
    }
  }
  return text;
}

std::string script_help() {
  std::string text =
      "Commands, separated by new lines or ';'. Quote names, and comment, as in a shell.\n"
      "A PATH starts at the root, with or without a slash. A FILE is a PATH, or a HANDLE such as "
      "@h.\nOperations count from 1. Only crashcheck runs the commands that are marked (*).\n";
  for (const Syntax& syntax : kSyntax)
    text += fmt::format("  {:<36}{}\n", syntax.usage, syntax.summary);
  return text;
}

}  // namespace pmfuse::crashcheck
