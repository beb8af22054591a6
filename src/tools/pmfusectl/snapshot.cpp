// pmfusectl snapshot: takes, lists and deletes snapshots.

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include <filesystem>

#include <fmt/chrono.h>

#include "base/log.h"
#include "base/printable.h"
#include "base/sizes.h"
#include "media/device/system_files.h"
#include "tools/cli/command_line.h"
#include "tools/pmfusectl/answer.h"
#include "tools/pmfusectl/command.h"
#include "tools/pmfusectl/job.h"
#include "tools/pmfusectl/paths.h"

namespace pmfuse {
namespace {

// `below` is empty or starts with a slash, and is printable already.
std::string shown_below(std::string top, const std::string& below) {
  while (!below.empty() && top.ends_with('/')) top.pop_back();
  return printable(top) + below;
}

// The nearest directory at or above `path` that some users cannot pass, leaving out those that
// `other` is in too. Both paths are canonical.
std::optional<std::string> find_closed_directory(std::string path, const std::string& other) {
  for (; path != "/" && !(other + '/').starts_with(path + '/'); path = split_path(path).directory) {
    struct stat status {};
    const bool is_open = stat(path.c_str(), &status) == 0 && (status.st_mode & 0111) == 0111 &&
                         getxattr(path.c_str(), "system.posix_acl_access", nullptr, 0) < 0;
    if (!is_open) return path;
  }
  return std::nullopt;
}

bool is_in_private_directory(std::string path) {
  for (; path != "/"; path = split_path(path).directory) {
    struct stat status {};
    if (stat(path.c_str(), &status) == 0 && (status.st_mode & (S_IXGRP | S_IXOTH)) == 0 &&
        (status.st_uid == geteuid() || status.st_uid == 0))
      return true;
  }
  return false;
}

// A snapshot keeps the permissions in DIR, but not those of the directories above it.
Outcome<> check_nobody_gains_access(const std::string& from, const std::string& parent) {
  const std::string place = real_path(parent);
  const auto closed = find_closed_directory(split_path(real_path(from)).directory, place);
  if (!closed || is_in_private_directory(place)) return {};
  return problem(EACCES,
                 fmt::format("{0} keeps some users away from it, and {1} would not; put the "
                             "snapshot in a directory of your own with mode 700, or inside {0}",
                             printable(*closed), printable(place)));
}

Outcome<> check_same_coffer(const Place& from, const Descriptor& parent) {
  const Outcome<Place> to = place_of(parent);
  if (!to && to.error().error != ENOTTY) return tl::unexpected(to.error());
  if (to && to->device == from.device && to->coffer == from.coffer) return {};
  return problem(EXDEV,
                 fmt::format("that is in another {}, and a snapshot can share pages only within "
                             "its own coffer; put it there, and then copy it with 'cp -a'",
                             to && to->device == from.device ? "coffer" : "file system"));
}

// By descriptor, since a path would wait for the frozen coffer.
std::string snapshot_progress_text(const Descriptor& parent) {
  const Outcome<Json> done = query_for_json(path_of_descriptor(parent), {kSnapshotProgressCommand});
  return fmt::format("Taking the snapshot: {} files", done ? done->value("inodes", 0UL) : 0);
}

Outcome<Json> take_in(const std::string& from, const Address& to) {
  const Descriptor directory(open(from.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!directory && errno == ENOTDIR)
    return problem(ENOTDIR, "it is not a directory; 'pmfusectl clone' copies a file");
  struct stat status {};
  if (!directory || fstat(directory.get(), &status) != 0) return problem(errno);
  const Place place = PMFUSE_TRY(place_of(directory));
  const Descriptor parent(open(to.directory.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!parent) return problem(errno, printable(to.directory) + ": " + error_text(errno));
  PMFUSE_TRY(check_same_coffer(place, parent));
  PMFUSE_TRY(check_may_write_in(to.directory));
  PMFUSE_TRY(check_nobody_gains_access(from, to.directory));
  return ask_with_progress(to.directory,
                           {kCreateSnapshotCommand, to.name, std::to_string(status.st_ino)},
                           [&] { return snapshot_progress_text(parent); });
}

// A missing parent is made private, since old files keep permissions that may since have been
// taken away.
Outcome<Json> take_with_parents(const std::string& from, const std::string& to) {
  if (struct stat existing{}; lstat(to.c_str(), &existing) == 0)
    return problem(EEXIST, "that exists already; a snapshot needs a new name");
  const Address address = split_path(to);
  std::vector<std::string> made;
  Outcome<Json> taken;
  std::filesystem::path parent;
  for (const std::filesystem::path& part : std::filesystem::path(address.directory)) {
    parent /= part;
    if (mkdir(parent.c_str(), S_IRWXU) == 0) {
      made.push_back(parent);
    } else if (const int error = errno; access(parent.c_str(), F_OK) != 0) {
      taken = problem(
          error, fmt::format("cannot make {}: {}", printable(parent.native()), error_text(error)));
      break;
    }
  }
  if (taken) taken = take_in(from, address);
  for (; !taken && !made.empty(); made.pop_back()) rmdir(made.back().c_str());
  return taken;
}

int take_one_snapshot(const std::string& from, const std::string& to, bool as_json) {
  Outcome<Json> taken = take_with_parents(from, to);
  if (!taken) {
    return report_failure(
        {taken.error().error, fmt::format("cannot take a snapshot of {} as {}: {}", printable(from),
                                          printable(to), taken.error().message)},
        as_json);
  }
  for (Json& coffer : taken->at("nested_coffers")) {
    coffer = shown_below(from, coffer);
    log(LogLevel::kWarning,
        "{} is another coffer, so the snapshot has it as an empty directory; take a snapshot of it "
        "too, with a TO inside it",
        coffer.get<std::string>());
  }
  (*taken)["path"] = printable(to);
  if (as_json) {
    print_answer(*taken);
  } else {
    fmt::print("{}: {} files, {} shared, {} copied\n", printable(to), taken->value("inodes", 0UL),
               format_size(taken->at("shared_bytes")), format_size(taken->at("copied_bytes")));
  }
  return 0;
}

int list_snapshots_below(const std::string& top, bool as_json) {
  Outcome<Json> list = ask_for_json(top, {kListSnapshotsCommand});
  if (!list) {
    return report_failure({list.error().error, fmt::format("cannot list the snapshots in {}: {}",
                                                           printable(top), list.error().message)},
                          as_json);
  }
  if (!as_json) fmt::print("{:<21}{}\n", "TAKEN", "PATH");
  for (Json& snapshot : list->at("snapshots")) {
    snapshot["path"] = shown_below(top, snapshot["path"]);
    const std::time_t taken = snapshot["taken"];
    std::tm local{};
    localtime_r(&taken, &local);
    if (!as_json) fmt::print("{:%F %T}  {}\n", local, snapshot.value("path", ""));
  }
  if (as_json) print_answer(*list);
  return 0;
}

Outcome<> delete_one_snapshot(const std::string& path) {
  Address address = split_path(path);
  if (address.name == "." || address.name == "..") address = split_path(real_path(path));
  if (struct stat status{}; lstat(path.c_str(), &status) != 0) return problem(errno);
  PMFUSE_TRY(check_may_write_in(address.directory));
  PMFUSE_TRY(ask_with_progress(address.directory, {kDeleteSnapshotCommand, address.name},
                               [&] { return "Deleting " + printable(address.name); }));
  return {};
}

// Goes on after a failure, as rm does.
int delete_snapshots(const std::vector<std::string>& paths, bool as_json) {
  Json report = {{"deleted", Json::array()}};
  for (const std::string& path : paths) {
    const Outcome<> deleted = delete_one_snapshot(path);
    if (deleted) {
      report["deleted"].push_back(printable(path));
      continue;
    }
    const std::string message =
        fmt::format("cannot delete {}: {}", printable(path), deleted.error().message);
    log_line(LogLevel::kError, message);
    if (!report.contains("error")) report.update(failure_as_json({deleted.error().error, message}));
  }
  if (as_json) print_answer(report);
  return report.contains("error") ? 1 : 0;
}

int run_snapshot(int argc, const char* const* argv) {
  CommandLine line("pmfusectl snapshot",
                   "Take a snapshot: a read-only tree that shows a directory at one instant, and "
                   "shares its data.");
  bool lists = false;
  bool deletes = false;
  bool as_json = false;
  std::vector<std::string> paths;
  line.flag("--list", lists, "The same as 'list'");
  line.flag("--delete", deletes, "The same as 'delete'");
  line.flag("--json", as_json, "Print one JSON object");
  line.option("ARGUMENTS", paths, "One of the forms below");
  line.footer(
      "Forms:\n"
      "  DIR TO              Make TO, a new name in DIR's coffer, a snapshot of DIR\n"
      "  list [DIR]          List the snapshots at or below DIR [.]\n"
      "  delete SNAPSHOT...  Delete snapshots\n"
      "\nWrite ./list or ./delete for a directory of that name.");
  if (const auto status = line.parse(argc, argv)) return *status;
  if (!lists && !deletes && !paths.empty() && (paths[0] == "list" || paths[0] == "delete")) {
    (paths[0] == "list" ? lists : deletes) = true;
    paths.erase(paths.begin());
  }

  if (!lists && !deletes && paths.size() == 2)
    return take_one_snapshot(paths[0], paths[1], as_json);
  if (lists && !deletes && paths.size() <= 1)
    return list_snapshots_below(paths.empty() ? "." : paths[0], as_json);
  if (deletes && !lists && !paths.empty()) return delete_snapshots(paths, as_json);
  return report_failure({EINVAL, "give 'DIR TO', 'list [DIR]' or 'delete SNAPSHOT...'"}, as_json,
                        2);
}

const Command kSnapshot("snapshot", "Take, list and delete snapshots", run_snapshot);

}  // namespace
}  // namespace pmfuse
