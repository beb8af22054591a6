#include "cli/command_line.h"

#include <CLI/CLI.hpp>

namespace pmfuse {

CommandLine::CommandLine(const std::string& program, const std::string& description)
    : app_(std::make_unique<CLI::App>(description, program)) {
  app_->set_version_flag("-V,--version", program.substr(0, program.find(' ')) + " " PMFUSE_VERSION);
  app_->failure_message([program](const CLI::App* /*app*/, const CLI::Error& error) {
    return program + ": " + error.what() + "; see '" + program + " --help'\n";
  });
}

CommandLine::~CommandLine() = default;

void CommandLine::flag(const std::string& names, bool& value, const std::string& help) {
  app_->add_flag(names, value, help);
}

void CommandLine::option(const std::string& names, std::string& value, const std::string& help) {
  app_->add_option(names, value, help);
}

void CommandLine::option(const std::string& names, std::uint64_t& value, const std::string& help) {
  // Left alone, CLI11 would read -1 as a huge number.
  const auto unsigned_only = [](const std::string& text) -> std::string {
    return text.starts_with('-') ? "must not be negative" : "";
  };
  app_->add_option(names, value, help)->check(unsigned_only);
}

void CommandLine::option(const std::string& names, double& value, const std::string& help) {
  app_->add_option(names, value, help);
}

void CommandLine::option(const std::string& names, std::vector<std::string>& values,
                         const std::string& help) {
  app_->add_option(names, values, help)->allow_extra_args(!names.starts_with('-'));
}

void CommandLine::required(const std::string& names, std::string& value, const std::string& help) {
  app_->add_option(names, value, help)->required();
}

void CommandLine::footer(const std::string& text) { app_->footer(text); }

std::optional<int> CommandLine::parse(int argc, const char* const* argv, int usage_status) {
  try {
    app_->parse(argc, argv);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    return app_->exit(error) == 0 ? 0 : usage_status;
  }
}

}  // namespace pmfuse
