#include <algorithm>
#include <vector>

#include <fmt/format.h>

#include "tools/cli/command_line.h"
#include "tools/pmfusectl/command.h"

namespace pmfuse {
namespace {

std::vector<CommandRow>& commands() {
  static std::vector<CommandRow> rows;
  return rows;
}

void print_usage(std::FILE* to, std::string_view program, std::string_view description,
                 std::span<const CommandRow> rows) {
  fmt::print(to, "{}\nUsage: {} COMMAND [ARGUMENTS]\n\nCommands:\n", description, program);
  for (const CommandRow& row : rows) fmt::print(to, "  {:<12}{}\n", row.name, row.summary);
  fmt::print(to,
             "\nOptions:\n  -h,--help     Print this help, or after a command its help\n"
             "  -V,--version  Print the version\n");
}

}  // namespace

Command::Command(std::string_view name, std::string_view summary, CommandRow::Run run) noexcept {
  const auto place = std::ranges::lower_bound(commands(), name, {}, &CommandRow::name);
  commands().insert(place, {name, summary, run});
}

int dispatch(std::string_view program, std::string_view description,
             std::span<const CommandRow> rows, int argc, const char* const* argv) {
  if (argc < 2) {
    print_usage(stderr, program, description, rows);
    return 2;
  }
  const std::string_view name = argv[1];
  if (name == "-h" || name == "--help") {
    print_usage(stdout, program, description, rows);
    return 0;
  }
  if (name == "-V" || name == "--version") {
    fmt::print("pmfusectl {}\n", PMFUSE_VERSION);
    return 0;
  }
  const auto found = std::ranges::find(rows, name, &CommandRow::name);
  if (found == rows.end()) {
    fmt::print(stderr, "{0}: there is no command '{1}'; see '{0} --help'\n", program, name);
    return 2;
  }
  return found->run(argc - 1, argv + 1);
}

}  // namespace pmfuse

int main(int argc, char** argv) {
  return pmfuse::run_program("pmfusectl", EXIT_FAILURE, [&] {
    return pmfuse::dispatch("pmfusectl", "Look at and control pmfuse pools and mounts.",
                            pmfuse::commands(), argc, argv);
  });
}
