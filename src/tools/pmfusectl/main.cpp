#include <map>

#include <fmt/core.h>

#include "tools/pmfusectl/command.h"

namespace pmfuse {
namespace {

std::map<std::string_view, const Command*>& commands() {
  static std::map<std::string_view, const Command*> by_name;
  return by_name;
}

void print_usage(std::FILE* to) {
  fmt::print(to,
             "Look at and control pmfuse pools and mounts.\nUsage: pmfusectl COMMAND "
             "[ARGUMENTS]\n\nCommands:\n");
  for (const auto& [name, command] : commands())
    fmt::print(to, "  {:<12}{}\n", name, command->summary);
  fmt::print(to,
             "\nOptions:\n  -h,--help     Print this help, or after a command its help\n"
             "  -V,--version  Print the version\n");
}

int dispatch(int argc, const char* const* argv) {
  if (argc < 2) {
    print_usage(stderr);
    return 2;
  }
  const std::string_view name = argv[1];
  if (name == "-h" || name == "--help") {
    print_usage(stdout);
    return 0;
  }
  if (name == "-V" || name == "--version") {
    fmt::print("pmfusectl {}\n", PMFUSE_VERSION);
    return 0;
  }
  const auto found = commands().find(name);
  if (found == commands().end()) {
    fmt::print(stderr, "pmfusectl: there is no command '{}'; see 'pmfusectl --help'\n", name);
    return 2;
  }
  return found->second->run(argc - 1, argv + 1);
}

}  // namespace

Command::Command(std::string_view command_name, std::string_view command_summary,
                 Run command_run) noexcept
    : name(command_name), summary(command_summary), run(command_run) {
  commands().emplace(name, this);
}

}  // namespace pmfuse

int main(int argc, char** argv) { return pmfuse::dispatch(argc, argv); }
