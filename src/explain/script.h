// The language of `pmfusectl explain`: statements such as `write "my file" 5000`, quoted and
// separated as in a shell, but with no variables, globs or redirections.
#pragma once

#include <string>
#include <vector>

#include "crashcheck/oracle/action.h"

namespace pmfuse::explain {

// These keep a story short enough to read, and its crash images quick to try.
inline constexpr std::size_t kStepsMax = 60;
inline constexpr std::uint64_t kWrittenBytesMax = 256 << 10;
inline constexpr std::size_t kScriptBytesMax = 1 << 20;

struct Statement {
  std::size_t line;
  std::string text;  // As it was written, but printable.
  crashcheck::Action action;
};

struct Script {
  std::string name;  // For messages.
  std::vector<Statement> statements;
  std::uint64_t written_bytes = 0;  // By all its writes together.

  // Such as "demo.txt:3: ...".
  std::string message_at(std::size_t line, std::string_view what) const;
};

// Fails with a line for each mistake.
Outcome<Script> parse_script(std::string_view name, std::string_view text);
// A line for each command.
std::string script_help();

}  // namespace pmfuse::explain
