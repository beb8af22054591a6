// A pmfusectl command. Each lives in a file of its own, which defines one of these.
#pragma once

#include <span>
#include <string_view>

namespace pmfuse {

struct CommandRow {
  // Gets the arguments from the command's name on, and returns the exit status.
  using Run = int (*)(int argc, const char* const* argv);

  std::string_view name;
  std::string_view summary;
  Run run;
};

struct Command {
  // Adds a row to the program's commands.
  Command(std::string_view name, std::string_view summary, CommandRow::Run run) noexcept;
};

// Runs the row that argv[1] names, or answers --help or --version.
int dispatch(std::string_view program, std::string_view description,
             std::span<const CommandRow> rows, int argc, const char* const* argv);

}  // namespace pmfuse
