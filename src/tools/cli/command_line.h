// Argument parsing for all the programs. It is CLI11 behind a small interface, so that the
// library is compiled once and every program has the same --help, --version and errors.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}

namespace pmfuse {

class CommandLine {
 public:
  CommandLine(const std::string& program, const std::string& description);
  ~CommandLine();
  CommandLine(const CommandLine&) = delete;
  CommandLine& operator=(const CommandLine&) = delete;

  // `names` is like "-s,--size". A name with no dash, like "POOL", is positional. A variable keeps
  // its value unless the option is given.
  void flag(const std::string& names, bool& value, const std::string& help);
  void option(const std::string& names, std::string& value, const std::string& help);
  void option(const std::string& names, std::uint64_t& value, const std::string& help);
  void option(const std::string& names, double& value, const std::string& help);
  // Takes "on" or "off".
  void option(const std::string& names, bool& value, const std::string& help);
  // May be repeated, with one value each time; a positional one takes all that are left.
  void option(const std::string& names, std::vector<std::string>& values, const std::string& help);
  void required(const std::string& names, std::string& value, const std::string& help);
  void footer(const std::string& text);

  // Returns the exit status if the program should stop: 0 after --help or --version, and
  // `usage_status` after a mistake, which it has reported.
  std::optional<int> parse(int argc, const char* const* argv, int usage_status = 2);

 private:
  std::unique_ptr<CLI::App> app_;
};

// Returns the status of `run`, or `failure_status` if it throws or its output cannot be written.
int run_program(const char* program, int failure_status, const std::function<int()>& run);

}  // namespace pmfuse
