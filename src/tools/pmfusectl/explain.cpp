// pmfusectl explain: shows what a few operations do to a simulated medium. It needs no pool.
#include "verify/explain/explain.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/printable.h"
#include "tools/cli/command_line.h"
#include "tools/doctor/report.h"
#include "tools/pmfusectl/command.h"
#include "verify/crashcheck/crashcheck.h"
#include "verify/crashcheck/script/hints.h"

namespace pmfuse {
namespace {

tl::unexpected<Problem> cannot(std::string_view verb, std::string_view path) {
  const int error = errno;
  return problem(error, fmt::format("pmfusectl explain: cannot {} {}: {}", verb, printable(path),
                                    std::strerror(error)));
}

// If `words` are no file but commands, as `crashcheck --script` takes them, says how to run those.
Outcome<> check_is_no_script(const std::string& words) {
  const std::string first = words.substr(0, words.find(' '));
  const Outcome<crashcheck::ParsedScript> script = crashcheck::parse_script("SCRIPT", words);
  const bool is_script = words.find_first_of(";\n") != words.npos ||
                         words.find(" && ") != words.npos || script.has_value() ||
                         (first != words && !crashcheck::advice_in_place_of(first).empty());
  if (!is_script || access(words.c_str(), F_OK) == 0) return {};
  std::string one_line = words;
  std::ranges::replace(one_line, '\n', ';');
  // A comment would swallow the later lines, and escaped bytes would be another script.
  // Commands with a mistake in them would only fail again.
  const bool can_quote =
      script.has_value() && printable(one_line) == one_line && words.find('#') == words.npos;
  return problem(ENOENT,
                 fmt::format("{}pmfusectl explain: SCRIPT names a file, and these look like "
                             "commands. Give them on standard input:\n"
                             "  echo {} | pmfusectl explain -",
                             script ? "" : script.error().message + "\n",
                             shell_word(can_quote ? one_line : "COMMANDS...")));
}

// The same for commands with no quotes round them, which the parser would call too many arguments.
Outcome<> check_is_no_script(int argc, const char* const* argv) {
  const auto* const options =
      std::find_if(argv + 1, argv + argc, [](const char* word) { return word[0] == '-'; });
  if (options - argv <= 2 || access(argv[1], F_OK) == 0) return {};
  return check_is_no_script(fmt::format("{}", fmt::join(argv + 1, options, " ")));
}

// Reads one byte more than a script may have, so that the parser can tell.
Outcome<crashcheck::ParsedScript> read_script(const std::string& path) {
  PMFUSE_TRY(check_is_no_script(path));
  if (path == "-" && isatty(STDIN_FILENO) != 0)
    fmt::print(stderr, "Type commands, such as 'create a' and 'persist', and then Ctrl-D.\n");
  std::FILE* const file = path == "-" ? stdin : std::fopen(path.c_str(), "rb");
  if (file == nullptr) return cannot("read", path);
  std::string text(crashcheck::kScriptBytesMax + 1, '\0');
  text.resize(std::fread(text.data(), 1, text.size(), file));
  Outcome<crashcheck::ParsedScript> script =
      std::ferror(file) != 0 ? cannot("read", path)
                             : crashcheck::parse_script(path == "-" ? "stdin" : path, text);
  std::fclose(file);
  return script;
}

Outcome<> write_whole(const std::string& path, const std::string& text) {
  std::FILE* const file = path == "-" ? stdout : std::fopen(path.c_str(), "wb");
  if (file == nullptr) return cannot("write", path);
  const bool is_written = std::fwrite(text.data(), 1, text.size(), file) == text.size();
  if ((path == "-" ? std::fflush(file) : std::fclose(file)) != 0 || !is_written)
    return cannot("write", path == "-" ? "the output" : path);
  return {};
}

bool are_one_file(const std::string& first, const std::string& second) {
  struct stat a {};
  struct stat b {};
  return stat(first.c_str(), &a) == 0 && stat(second.c_str(), &b) == 0 && a.st_dev == b.st_dev &&
         a.st_ino == b.st_ino && S_ISREG(a.st_mode);
}

int stop_explaining(std::string_view message, int status) {
  fmt::print(stderr, "{}\n", message);
  return status;
}

int run_explain(int argc, const char* const* argv) {
  std::string script_path;
  std::string html_path;
  std::string dropped_name;
  explain::Options options;
  std::string commit(name_of(options.mount.commit));
  bool json = false;
  CommandLine line("pmfusectl explain",
                   "Run a script on a simulated medium, and show every store, flush and fence.");
  line.required("SCRIPT", script_path, "A file of commands, or - for standard input");
  line.option("--html", html_path, "Write a page that steps through it, in place of the text");
  line.option("--commit", commit,
              fmt::format("The commit mode, ordered or batched (default: {})", commit));
  line.option("--drop", dropped_name, "Leave out a flush or a fence, such as fence:prepare");
  line.flag("--json", json, "Print JSON in place of the text");
  line.footer(crashcheck::script_help() +
              "\nExample: echo 'create a; write a 5000; persist' | pmfusectl explain -\n\n"
              "Exit status: 0 if all is well, 1 if a power cut breaks the contract or the output "
              "cannot be written, 2 for a mistake in the script or the arguments.");
  if (const Outcome<> usable = check_is_no_script(argc, argv); !usable)
    return stop_explaining(usable.error().message, 2);
  if (const std::optional<int> status = line.parse(argc, argv)) return *status;

  const Outcome<Site> dropped = crashcheck::site_named(dropped_name);
  if (!dropped) return stop_explaining("pmfusectl explain: " + dropped.error().message, 2);
  options.dropped = *dropped;
  const std::optional<CommitMode> mode = commit_mode_named(commit);
  if (!mode) return stop_explaining("pmfusectl explain: --commit must be ordered or batched", 2);
  options.mount.commit = *mode;
  if (are_one_file(script_path == "-" ? "/dev/stdin" : script_path, html_path))
    return stop_explaining(
        "pmfusectl explain: --html would overwrite the script; name another file", 2);
  if (json && html_path == "-")
    return stop_explaining("pmfusectl explain: --json and '--html -' cannot share the output", 2);
  const Outcome<explain::Explanation> explanation =
      read_script(script_path).and_then([&](const crashcheck::ParsedScript& script) {
        return explain::explain_script(script, options);
      });
  if (!explanation) return stop_explaining(explanation.error().message, 2);

  const char* const no_colour = std::getenv("NO_COLOR");
  const bool with_colour = isatty(STDOUT_FILENO) != 0 && (no_colour == nullptr || *no_colour == 0);
  Outcome<> written;
  if (!html_path.empty()) written = write_whole(html_path, explain::to_html(*explanation));
  if (written && json) written = write_whole("-", explain::to_json(*explanation) + "\n");
  if (html_path.empty() && !json)
    written = write_whole("-", explain::to_text(*explanation, with_colour));
  if (!written) return stop_explaining(written.error().message, 1);
  if (!html_path.empty() && html_path != "-") {
    fmt::print(stderr, "Wrote {}; open it in a browser.{}\n", printable(html_path),
               explanation->breaks_contract() ? " The contract is broken in it." : "");
  }
  return explanation->breaks_contract() ? 1 : 0;
}

const Command kExplainCommand("explain", "Show what a script does to a simulated medium",
                              run_explain);

}  // namespace
}  // namespace pmfuse
