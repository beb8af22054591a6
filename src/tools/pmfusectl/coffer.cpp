// pmfusectl coffer: creates, lists, changes, checks and deletes the coffers of a mounted pool.

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>

#include "base/log.h"
#include "base/sizes.h"
#include "tools/cli/command_line.h"
#include "tools/pmfusectl/answer.h"
#include "tools/pmfusectl/command.h"
#include "tools/pmfusectl/job.h"
#include "tools/pmfusectl/paths.h"

namespace pmfuse {
namespace {

constexpr int kCofferFailed = 1;
constexpr int kCofferBadUsage = 2;
constexpr int kDamageLeft = 4;  // As in fsck(8).

Address address_of(const std::string& path, bool follow_symlink) {
  Address address = split_path(path);
  if (follow_symlink || address.name == "." || address.name == "..") {
    std::error_code error;
    const std::string resolved = std::filesystem::canonical(path, error);
    if (!error) address = split_path(resolved);
  }
  // The directory above a mount point is in another mount.
  const std::string whole = address.directory + "/" + address.name;
  struct statx status {};
  const int flags = AT_SYMLINK_NOFOLLOW | AT_STATX_DONT_SYNC;
  const bool is_mount_point = statx(AT_FDCWD, whole.c_str(), flags, 0, &status) == 0 &&
                              (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0;
  return is_mount_point ? Address{whole, "."} : address;
}

// The daemon may have had the kernel forget the coffer's name. Until it is looked up again, those
// who are inside cannot tell where they are.
void look_up_again(const Address& address) {
  std::ignore = access((address.directory + "/" + address.name).c_str(), F_OK);
}

// What every subcommand has: a path, --json, and one way to fail.
struct Subcommand {
  Subcommand(const std::string& name, const std::string& description)
      : verb(name), line("pmfusectl coffer " + name, description) {
    line.flag("--json", as_json, "Print one JSON object");
  }

  int fail(const Problem& problem, int status = kCofferFailed) const {
    const std::string message = fmt::format("cannot {} {}: {}", verb, path, problem.message);
    return report_failure({problem.error, message}, as_json, status);
  }
  int finish(const Outcome<Json>& answer) const {
    if (!answer) return fail(answer.error());
    if (as_json) print_answer(*answer);
    return 0;
  }

  std::string verb;
  CommandLine line;
  std::string path;
  bool as_json = false;
};

struct SettingsArguments {
  explicit SettingsArguments(CommandLine& line) {
    line.option("--quota", quota, "The most space that it may take, such as 10G, or none");
    line.option("--mode", mode, "async, or sync to make each call durable before it returns");
    line.option("--checksums", checksums, "on or off: whether file data is checked");
  }

  // Turns them into the daemon's words.
  Outcome<> normalise() {
    if (!mode.empty() && mode != "async" && mode != "sync") {
      return problem(EINVAL, fmt::format("--mode {}: give async or sync", mode));
    }
    if (!checksums.empty() && checksums != "on" && checksums != "off")
      return problem(EINVAL, fmt::format("--checksums {}: give on or off", checksums));
    if (quota.empty()) return {};
    const Outcome<std::uint64_t> bytes = quota == "none" ? 0 : parse_size(quota);
    if (!bytes) return problem(EINVAL, "--quota: " + bytes.error().message);
    quota = std::to_string(*bytes);
    return {};
  }

  ControlWords with_checksums(ControlWords words) const {
    if (!checksums.empty()) words.push_back(checksums);
    return words;
  }

  std::string quota;
  std::string mode;
  std::string checksums;
};

// What create and adopt have in common.
struct NewCofferCommand : Subcommand {
  NewCofferCommand(const std::string& name, const std::string& description,
                   const std::string& path_name, const std::string& path_help)
      : Subcommand(name, description), settings(line) {
    line.flag("--direct", direct, "Keep it ready for direct clients; implies sync");
    line.required(path_name, path, path_help);
  }

  // Gives an exit status if there is nothing more to do.
  std::optional<int> parse(int argc, const char* const* argv) {
    if (const auto status = line.parse(argc, argv)) return status;
    if (const Outcome<> valid = settings.normalise(); !valid)
      return fail(valid.error(), kCofferBadUsage);
    if (direct && settings.mode == "async")
      return fail({EINVAL, "a direct coffer is always sync"}, kCofferBadUsage);
    if (direct) settings.mode = "direct";
    return std::nullopt;
  }

  SettingsArguments settings;
  bool direct = false;
};

int run_coffer_create(int argc, const char* const* argv) {
  NewCofferCommand command(
      "create",
      "Create a coffer: a directory with space, a persister and an error state of its own.", "PATH",
      "A new name in a pmfuse mount");
  if (const auto status = command.parse(argc, argv)) return *status;
  const SettingsArguments& settings = command.settings;

  struct stat existing {};
  if (lstat(command.path.c_str(), &existing) == 0) {
    return command.fail({EEXIST, "it exists already; a coffer needs a new name"});
  }
  const Address address = split_path(command.path);
  if (const Outcome<> may = check_may_write_in(address.directory); !may)
    return command.fail(may.error());
  return command.finish(
      ask_for_json(address.directory,
                   settings.with_checksums({kCreateCofferCommand, address.name, settings.quota,
                                            settings.mode, std::to_string(umask(0))})));
}

// By descriptor, since a path might wait for the coffer.
std::string adoption_progress_text(const Descriptor& parent) {
  const Json done = query_for_json(path_of_descriptor(parent), {kAdoptionProgressCommand})
                        .value_or(Json::object());
  return fmt::format("Copying: {} of {} files", done.value("inodes", 0UL),
                     done.value("total_inodes", 0UL));
}

int run_coffer_adopt(int argc, const char* const* argv) {
  NewCofferCommand command(
      "adopt",
      "Make an existing directory a coffer. Its files are copied, so none may be in "
      "use, and their inode numbers change.",
      "DIR", "A directory in a pmfuse mount");
  if (const auto status = command.parse(argc, argv)) return *status;
  const SettingsArguments& settings = command.settings;
  const Address address = address_of(command.path, /*follow_symlink=*/true);
  if (const Outcome<> may = check_may_write_in(address.directory); !may)
    return command.fail(may.error());

  const Descriptor parent(open(address.directory.c_str(), O_PATH | O_CLOEXEC));
  const Outcome<Json> coffer = ask_with_progress(
      address.directory,
      settings.with_checksums({kAdoptCofferCommand, address.name, settings.quota, settings.mode}),
      [&] { return adoption_progress_text(parent); });
  look_up_again(address);
  return command.finish(coffer);
}

int run_coffer_list(int argc, const char* const* argv) {
  Subcommand command("list", "List a pool's coffers, with their paths from the pool's root.");
  command.path = ".";
  command.line.option("MOUNTPOINT", command.path, "Any directory of the mount [.]");
  if (const auto status = command.line.parse(argc, argv)) return *status;
  command.verb = "list the coffers of";
  const Outcome<Json> answer = query_for_json(command.path, {kListCoffersCommand});
  if (!answer || command.as_json) return command.finish(answer);

  static constexpr char kRow[] = "{:>6}  {:<6}  {:<7}  {:>10}  {:>10}  {:>7}  {:<9}  {}\n";
  fmt::print(kRow, "ID", "MODE", "STATE", "ALLOCATED", "QUOTA", "CLIENTS", "CHECKSUMS", "PATH");
  for (const Json& coffer : answer->value("coffers", Json::array())) {
    const auto field = [&](const std::string& name) {
      const Json value = coffer.value(name, Json());
      return value.is_null() ? "-" : field_text(name, value);
    };
    const bool is_only_frozen = coffer.value("frozen", false) && field("state") == "serving";
    fmt::print(kRow, field("id"), field("mode"), is_only_frozen ? "frozen" : field("state"),
               field("allocated_bytes"), field("quota_bytes"), field("clients"), field("checksums"),
               field("path"));
  }
  return 0;
}

Outcome<> await_conversion(const Address& address, const Json& id) {
  return await_job("Converting", [&] {
    return query_for_json(address.directory, {kConversionCommand, id.dump()});
  });
}

int run_coffer_set(int argc, const char* const* argv) {
  Subcommand command("set",
                     "Change a coffer's quota, mode or checksums. The files that it has already "
                     "gain or lose their checksums while they stay in use.");
  SettingsArguments settings(command.line);
  command.line.required("PATH", command.path, "The coffer");
  if (const auto status = command.line.parse(argc, argv)) return *status;
  command.verb = "change";
  if (const Outcome<> valid = settings.normalise(); !valid) {
    return command.fail(valid.error(), kCofferBadUsage);
  }
  if (settings.quota.empty() && settings.mode.empty() && settings.checksums.empty()) {
    return command.fail({EINVAL, "give --quota, --mode or --checksums"}, kCofferBadUsage);
  }
  const Address address = address_of(command.path, /*follow_symlink=*/true);
  if (const Outcome<> may = check_mount_is_writable(address.directory); !may)
    return command.fail(may.error());
  const Outcome<Json> coffer = ask_for_json(
      address.directory,
      settings.with_checksums({kSetCofferCommand, address.name, settings.quota, settings.mode}));
  if (coffer && !settings.checksums.empty()) {
    const Outcome<> converted = await_conversion(address, coffer->at("id"));
    if (!converted) {
      return command.fail(
          {converted.error().error,
           "new files have the setting, but older ones need the command once more: " +
               converted.error().message});
    }
  }
  return command.finish(coffer);
}

Outcome<Json> ask_and_look_up(const Address& address, const ControlWords& words) {
  Outcome<Json> answer = ask_for_json(address.directory, words);
  look_up_again(address);
  return answer;
}

// Those inside the coffer, at any depth, each after the one that holds it.
std::vector<Json> coffers_below(const Json& top, const Json& all) {
  std::vector<Json> found;
  for (std::size_t done = 0; done <= found.size(); ++done) {
    const Json parent = (done == 0 ? top : found[done - 1]).at("id");
    for (const Json& coffer : all) {
      // Damage can make a loop, which would have to lead back to the top.
      if (coffer.at("parent") == parent && coffer.at("id") != top.at("id")) found.push_back(coffer);
    }
  }
  return found;
}

// Prints each coffer's findings as they come, and keeps the worst outcome.
class CheckRun {
 public:
  CheckRun(const Subcommand& command, Address address, bool repair)
      : command_(command), address_(std::move(address)), mode_(repair ? "repair" : "check") {}

  int run(bool with_those_below) {
    Outcome<Json> top = ask_and_look_up(address_, {kCheckCofferCommand, address_.name, mode_});
    if (!top) return command_.fail(top.error());
    take_report(*top);
    (*top)["below"] = with_those_below ? check_below(*top) : Json::array();
    if (has_repaired_) (*top)["status"] = "repaired";
    if (status_ != 0) (*top)["status"] = status_ == kDamageLeft ? "damaged" : "failed";
    (*top)["exit_status"] = status_;
    command_.finish(top);
    return status_;
  }

 private:
  Json check_below(const Json& top) {
    Json reports = Json::array();
    const Outcome<Json> list = query_for_json(address_.directory, {kListCoffersCommand});
    if (!list) {
      note_failure("the coffers below " + command_.path, list.error());
      return reports;
    }
    for (Json& coffer : coffers_below(top, list->at("coffers"))) {
      // By number, since damage may keep its path from being followed.
      Outcome<Json> report =
          ask_for_json(address_.directory, {kCheckCofferByIdCommand, coffer["id"].dump(), mode_});
      if (report) {
        take_report(*report);
        reports.push_back(*report);
      } else if (report.error().error != ESTALE) {
        note_failure(name_of_coffer(coffer), report.error());
        coffer.update({{"status", "failed"},
                       {"exit_status", kCofferFailed},
                       {"advice", report.error().message}});
        reports.push_back(coffer);
      }
    }
    return reports;
  }

  void take_report(Json& report) {
    const int status = report.value("status", "") == "damaged" ? kDamageLeft : 0;
    status_ = std::max(status_, status);
    has_repaired_ |= report.value("status", "") == "repaired";
    if (!command_.as_json) fmt::print("{}", report.value("text", ""));
    std::fflush(stdout);
    report.erase("text");
    report["exit_status"] = status;
  }

  void note_failure(std::string_view what, const Problem& problem) {
    log(LogLevel::kError, "cannot check {}: {}", what, problem.message);
    status_ = std::max(status_, kCofferFailed);
  }

  const Subcommand& command_;
  const Address address_;
  const std::string mode_;
  int status_ = 0;
  bool has_repaired_ = false;
};

int run_coffer_check(int argc, const char* const* argv) {
  Subcommand command("check",
                     "Check a coffer, and then each one inside it. Calls in the one that is being "
                     "checked wait, and the others keep serving.");
  bool repair = false;
  bool alone = false;
  command.line.flag("--repair", repair, "Mend what is damaged, and make it writable again");
  command.line.flag("--alone", alone, "Leave out the coffers inside it");
  command.line.required("PATH", command.path, "The coffer, or the mount point for all");
  if (const auto status = command.line.parse(argc, argv)) return *status;
  const Address address = address_of(command.path, /*follow_symlink=*/true);
  if (const Outcome<> may = repair ? check_mount_is_writable(address.directory) : Outcome<>(); !may)
    return command.fail(may.error());
  return CheckRun(command, address, repair).run(!alone);
}

int run_coffer_delete(int argc, const char* const* argv) {
  Subcommand command("delete", "Delete a coffer in one step, and give its space back to the pool.");
  bool force = false;
  command.line.flag("--force", force, "Delete it even if it holds files");
  command.line.required("PATH", command.path, "The coffer");
  if (const auto status = command.line.parse(argc, argv)) return *status;
  const Address address = address_of(command.path, /*follow_symlink=*/false);
  if (const Outcome<> may = check_mount_is_writable(address.directory); !may)
    return command.fail(may.error());
  return command.finish(
      ask_and_look_up(address, {kDeleteCofferCommand, address.name, force ? "force" : "empty"}));
}

int run_coffer_dissolve(int argc, const char* const* argv) {
  Subcommand command("dissolve",
                     "Make a coffer an ordinary directory of the coffer that holds it. No data is "
                     "copied, and its files may stay in use.");
  command.line.required("PATH", command.path, "The coffer");
  if (const auto status = command.line.parse(argc, argv)) return *status;
  const Address address = address_of(command.path, /*follow_symlink=*/true);
  if (const Outcome<> may = check_mount_is_writable(address.directory); !may)
    return command.fail(may.error());
  Outcome<Json> coffer = ask_for_json(address.directory, {kDissolveCofferCommand, address.name});
  if (!coffer) return command.fail(coffer.error());
  const Outcome<> converted = coffer->value("converting", false)
                                  ? await_conversion(address, coffer->at("parent"))
                                  : Outcome<>();
  if (!converted) {
    log(LogLevel::kWarning,
        "it is dissolved, but some files need 'pmfusectl coffer set --checksums' to follow their "
        "new coffer: {}",
        converted.error().message);
  }
  coffer->erase("converting");
  return command.finish(coffer);
}

int run_coffer(int argc, const char* const* argv) {
  constexpr CommandRow kRows[] = {
      {"create", "Create a coffer", run_coffer_create},
      {"adopt", "Make an existing directory a coffer", run_coffer_adopt},
      {"list", "List a pool's coffers", run_coffer_list},
      {"set", "Change a coffer's quota, mode or checksums", run_coffer_set},
      {"check", "Check or repair a coffer and those inside it", run_coffer_check},
      {"delete", "Delete a coffer", run_coffer_delete},
      {"dissolve", "Merge a coffer into the one that holds it", run_coffer_dissolve},
  };
  return dispatch("pmfusectl coffer",
                  "Manage coffers: subtrees that are isolated from one another.", kRows, argc,
                  argv);
}

const Command kCoffer("coffer", "Create, list, change, check and delete coffers", run_coffer);

}  // namespace
}  // namespace pmfuse
