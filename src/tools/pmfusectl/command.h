// A pmfusectl command. Each lives in a file of its own, which defines one of these.
#pragma once

#include <string_view>

namespace pmfuse {

struct Command {
  // Gets the arguments from the command's name on, and returns the exit status.
  using Run = int (*)(int argc, const char* const* argv);

  // Adds itself to the program's commands.
  Command(std::string_view command_name, std::string_view command_summary,
          Run command_run) noexcept;

  std::string_view name;
  std::string_view summary;
  Run run;
};

}  // namespace pmfuse
