#include "tools/cli/command_line.h"

#include <cstdio>
#include <cstring>

#include <CLI/CLI.hpp>
#include <fmt/format.h>

namespace pmfuse {
namespace {

// CLI11's own layout changes from version to version, and from 2.5 it reflows the tables in a
// footer. Bash completion reads --help, so the layout is fixed here.
class HelpFormatter : public CLI::Formatter {
 public:
  std::string make_help(const CLI::App* app, std::string /*name*/,
                        CLI::AppFormatMode /*mode*/) const override {
    std::string usage = "Usage: " + app->get_name() + " [OPTIONS]";
    std::string positionals;
    std::string options;
    for (const CLI::Option* option : app->get_options()) {
      if (option->get_positional()) usage += " " + make_option_usage(option);
      (option->get_positional() ? positionals : options) += row_of(*option);
    }
    std::string help = app->get_description() + "\n" + usage + "\n";
    if (!positionals.empty()) help += "\nPositionals:\n" + positionals;
    help += "\nOptions:\n" + options;
    if (!app->get_footer().empty()) help += "\n" + app->get_footer() + "\n";
    return help;
  }

 private:
  std::string row_of(const CLI::Option& option) const {
    constexpr std::size_t kNamesWidth = 30;
    std::string names =
        "  " + make_option_name(&option, option.get_positional()) + make_option_opts(&option);
    if (names.size() >= kNamesWidth) names += "\n" + std::string(kNamesWidth, ' ');
    return fmt::format("{:{}}{}\n", names, kNamesWidth, option.get_description());
  }
};

}  // namespace

CommandLine::CommandLine(const std::string& program, const std::string& description)
    : app_(std::make_unique<CLI::App>(description, program)) {
  app_->formatter(std::make_shared<HelpFormatter>());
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

void CommandLine::option(const std::string& names, bool& value, const std::string& help) {
  app_->add_option(names, value, help)->check(CLI::IsMember({"on", "off"}))->option_text("on|off");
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

int run_program(const char* program, int failure_status, const std::function<int()>& run) {
  try {
    const int status = run();
    if (status != 0 || std::fflush(stdout) == 0) return status;
    std::fprintf(stderr, "%s: cannot write the output: %s\n", program, std::strerror(errno));
  } catch (const std::exception& error) {  // Out of memory, or fmt could not write.
    std::fprintf(stderr, "%s: %s\n", program, error.what());
  }
  return failure_status;
}

}  // namespace pmfuse
