// pmfusectl clone: a writable copy of a file or a tree that shares its data.
//
// It makes only ordinary system calls, so the kernel checks every right. The copy grows in a
// private directory beside TO, where nobody can tamper with it, and gets its name once it is whole.

#include <fcntl.h>
#include <sys/xattr.h>

#include <csignal>
#include <set>

#include "base/log.h"
#include "base/printable.h"
#include "base/sizes.h"
#include "media/device/system_files.h"
#include "tools/cli/command_line.h"
#include "tools/pmfusectl/answer.h"
#include "tools/pmfusectl/command.h"
#include "tools/pmfusectl/file_copy.h"
#include "tools/pmfusectl/paths.h"
#include "tools/pmfusectl/progress_line.h"

namespace pmfuse {
namespace {

// In the workshop. Its other names are inode numbers: a link to each file that has several.
constexpr char kCloneName[] = "clone";

volatile std::sig_atomic_t is_clone_interrupted = 0;

// The private directory, which is removed with all that is left in it.
class Workshop {
 public:
  explicit Workshop(const Descriptor& parent) : parent_(parent) {}
  ~Workshop() {
    if (!directory_) return;
    if (const Outcome<> removed = remove(); !removed)
      log(LogLevel::kWarning, "cannot remove {} beside TO: {}", name_, removed.error().message);
  }
  Workshop(const Workshop&) = delete;
  Workshop& operator=(const Workshop&) = delete;

  Outcome<> make() {
    std::string path = path_of_descriptor(parent_) + "/.pmfuse-clone-XXXXXX";
    if (mkdtemp(path.data()) == nullptr) return problem(errno);
    name_ = last_name_of(path);
    Descriptor made = open_entry(parent_, name_);
    const struct statx status = PMFUSE_TRY(status_of(made));
    if (!S_ISDIR(status.stx_mode) || status.stx_uid != geteuid() || (status.stx_mode & 077) != 0)
      return problem(ESTALE, "another program has replaced its temporary directory");
    directory_ = std::move(made);
    // The copies must inherit neither an ACL nor a group.
    path = path_of_descriptor(directory_);
    if (chmod(path.c_str(), S_IRWXU) != 0 ||
        (removexattr(path.c_str(), "system.posix_acl_default") != 0 && errno != ENODATA))
      return problem(errno);
    return {};
  }
  const Descriptor& directory() const { return directory_; }

 private:
  Outcome<> remove() {
    const auto unlink_entry = [&](const WalkedFile& walked, int flags) -> Outcome<> {
      const bool is_top = walked.name.empty();
      if (unlinkat((is_top ? parent_ : walked.directory).get(),
                   (is_top ? name_ : walked.name).c_str(), flags) != 0)
        return problem(errno);
      return {};
    };
    const auto enter = [&](const WalkedFile& walked) -> Outcome<bool> {
      if (!S_ISDIR(walked.status.stx_mode))
        return unlink_entry(walked, 0).map([] { return false; });
      chmod(path_of_descriptor(walked.file).c_str(), S_IRWXU);
      return true;
    };
    const auto leave = [&](const WalkedFile& walked) { return unlink_entry(walked, AT_REMOVEDIR); };
    return walk_tree(std::move(directory_), {enter, leave});
  }

  const Descriptor& parent_;
  std::string name_;
  Descriptor directory_;
};

class TreeClone {
 public:
  TreeClone(std::string from, const Place& place, const Descriptor& workshop)
      : from_(std::move(from)), place_(place), workshop_(workshop) {
    while (from_.ends_with('/')) from_.pop_back();
  }

  Outcome<Json> copy(Descriptor top) {
    workshop_status_ = PMFUSE_TRY(status_of(workshop_));
    directory_ = open_entry(workshop_, ".");
    const auto enter = [&](const WalkedFile& from) { return copy_entry(from); };
    const auto leave = [&](const WalkedFile& from) { return finish_directory(from); };
    PMFUSE_TRY(walk_tree(std::move(top), {enter, leave}));
    return Json{{"inodes", inodes_},
                {"data_bytes", data_bytes_},
                {"inodes_with_lost_attributes", lost_attributes_},
                {"snapshots", snapshots_},
                {"nested_coffers", nested_coffers_},
                {"mount_points", mount_points_}};
  }

 private:
  static std::string name_of(const WalkedFile& from) {
    return from.name.empty() ? kCloneName : from.name;
  }

  Outcome<> note_progress(std::uint64_t bytes) {
    data_bytes_ += bytes;
    if (progress_.is_due())
      progress_.show(fmt::format("Cloning: {} files, {}", inodes_, format_size(data_bytes_)));
    if (is_clone_interrupted != 0) return problem(EINTR, "it was interrupted");
    return {};
  }

  Outcome<> make(const WalkedFile& from) {
    ++inodes_;
    return make_copy(from, directory_, name_of(from),
                     [&](std::uint64_t bytes) { return note_progress(bytes); });
  }

  Outcome<> finish(const WalkedFile& from) {
    if (!PMFUSE_TRY(copy_attributes(from, directory_, name_of(from)))) ++lost_attributes_;
    return {};
  }

  Outcome<bool> copy_entry(const WalkedFile& from) {
    PMFUSE_TRY(note_progress(0));
    if (S_ISDIR(from.status.stx_mode)) return begin_directory(from);
    const std::string name = name_of(from);
    const std::string first = std::to_string(from.status.stx_ino);
    const bool has_links = from.status.stx_nlink > 1;
    if (has_links && !linked_.insert(from.status.stx_ino).second) {
      if (linkat(workshop_.get(), first.c_str(), directory_.get(), name.c_str(), 0) != 0)
        return problem(errno);
      return false;
    }
    PMFUSE_TRY(make(from));
    if (has_links && linkat(directory_.get(), name.c_str(), workshop_.get(), first.c_str(), 0) != 0)
      return problem(errno);
    PMFUSE_TRY(finish(from));
    return false;
  }

  Outcome<bool> begin_directory(const WalkedFile& from) {
    if (is_same_file(from.status, workshop_status_)) return false;
    const auto shown = [&] { return printable(from_ + from.path); };
    if (!from.name.empty() && (from.status.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0) {
      mount_points_.push_back(shown());
      return copy_as_empty(from);
    }
    const Place place = PMFUSE_TRY(place_of(from.file));
    if (place.coffer != place_.coffer) {
      nested_coffers_.push_back(shown());
      return copy_as_empty(from);
    }
    if (place.is_in_snapshot && !place_.is_in_snapshot) {
      snapshots_.push_back(shown());
      return false;
    }
    PMFUSE_TRY(make(from));
    PMFUSE_TRY(change_directory(name_of(from)));
    return true;
  }

  // What is mounted there may know nothing of xattrs.
  Outcome<bool> copy_as_empty(const WalkedFile& from) {
    PMFUSE_TRY(make(from));
    const Outcome<> finished = finish(from);
    if (!finished && finished.error().error != EOPNOTSUPP) return tl::unexpected(finished.error());
    return false;
  }

  Outcome<> finish_directory(const WalkedFile& from) {
    PMFUSE_TRY(change_directory(".."));
    return finish(from);
  }

  Outcome<> change_directory(const std::string& name) {
    directory_ = open_entry(directory_, name);
    return directory_ ? Outcome<>() : problem(errno);
  }

  std::string from_;
  const Place place_;
  const Descriptor& workshop_;
  struct statx workshop_status_ {};
  Descriptor directory_;  // Where the next copy goes.
  std::set<std::uint64_t> linked_;
  ProgressLine progress_;

  std::uint64_t inodes_ = 0;
  std::uint64_t data_bytes_ = 0;
  std::uint64_t lost_attributes_ = 0;
  std::vector<std::string> snapshots_;
  std::vector<std::string> nested_coffers_;
  std::vector<std::string> mount_points_;
};

// Moving a directory needs the right to write to it.
Outcome<> move_out(const Descriptor& workshop, const Descriptor& parent, const std::string& name) {
  const Descriptor clone = open_entry(workshop, kCloneName);
  const mode_t mode = PMFUSE_TRY(status_of(clone)).stx_mode;
  const bool is_locked = S_ISDIR(mode) && (mode & S_IWUSR) == 0;
  if (is_locked) chmod(path_of_descriptor(clone).c_str(), (mode & ALLPERMS) | S_IWUSR);
  if (renameat2(workshop.get(), kCloneName, parent.get(), name.c_str(), RENAME_NOREPLACE) != 0)
    return problem(errno);
  if (is_locked) chmod(path_of_descriptor(clone).c_str(), mode & ALLPERMS);
  return {};
}

// Only a directory can be asked where it is.
Outcome<Place> place_of_source(const std::string& path, const Descriptor& source) {
  if (S_ISDIR(PMFUSE_TRY(status_of(source)).stx_mode)) return place_of(source);
  return place_of(Descriptor(open(split_path(path).directory.c_str(), O_PATH | O_CLOEXEC)));
}

Outcome<> check_can_share(const Place& from, const Descriptor& parent) {
  const Outcome<Place> to = place_of(parent);
  if (!to && to.error().error != ENOTTY) return tl::unexpected(to.error());
  if (!to || to->device != from.device || to->coffer != from.coffer) {
    return problem(EXDEV, fmt::format("that is in another {}, and pages can be shared only within "
                                      "one coffer; make a real copy with 'cp -a'",
                                      to && to->device == from.device ? "coffer" : "file system"));
  }
  if (to->is_in_snapshot) return problem(EROFS, "that is in a snapshot, which never changes");
  return {};
}

Outcome<Json> clone_path(const std::string& from, const std::string& to) {
  Descriptor source(open(from.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC));
  if (!source) return problem(errno);
  if (struct stat existing{}; lstat(to.c_str(), &existing) == 0)
    return problem(EEXIST, "that exists already; a clone needs a new name");
  const Address address = split_path(to);
  const Descriptor parent(open(address.directory.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  if (!parent) return problem(errno, printable(address.directory) + ": " + error_text(errno));
  const Place place = PMFUSE_TRY(place_of_source(from, source));
  PMFUSE_TRY(check_can_share(place, parent));

  Workshop workshop(parent);
  PMFUSE_TRY(workshop.make());
  Json summary = PMFUSE_TRY(TreeClone(from, place, workshop.directory()).copy(std::move(source)));
  // Otherwise a crash could leave the name without all that is below it.
  if (summary.at("inodes") != 1)
    PMFUSE_TRY(ask_daemon(path_of_descriptor(workshop.directory()), {kSyncCofferCommand}));
  PMFUSE_TRY(move_out(workshop.directory(), parent, address.name));
  summary["path"] = printable(to);
  return Outcome<Json>(tl::in_place, std::move(summary));
}

void warn_of_omissions(const Json& summary) {
  const auto warn = [&](const char* list, std::string_view why) {
    for (const Json& path : summary.at(list))
      log(LogLevel::kWarning, "{} {}", path.get<std::string>(), why);
  };
  warn("snapshots", "is a snapshot, and was left out");
  warn("nested_coffers",
       "is another coffer, so the clone has it as an empty directory; copy it with 'cp -a'");
  warn("mount_points",
       "is a mount point, so the clone has it as an empty directory; copy it with 'cp -a'");
  if (const std::uint64_t count = summary.at("inodes_with_lost_attributes"); count != 0) {
    log(LogLevel::kWarning,
        "{} file(s) did not keep an owner, a group or an xattr that only root can give", count);
  }
}

int run_clone(int argc, const char* const* argv) {
  std::string from;
  std::string to;
  bool as_json = false;
  CommandLine line(
      "pmfusectl clone",
      "Make a writable copy of a file or a tree that shares its data, with its owners, "
      "modes, times, xattrs, ACLs, holes and hard links.");
  line.flag("--json", as_json, "Print one JSON object");
  line.required("FROM", from, "A file or a directory, which may be in a snapshot");
  line.required("TO", to, "A new name in the same coffer");
  if (const auto status = line.parse(argc, argv)) return *status;

  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    if (std::signal(signal, [](int /*signal*/) { is_clone_interrupted = 1; }) == SIG_IGN)
      std::signal(signal, SIG_IGN);
  }
  umask(077);
  const Outcome<Json> summary = clone_path(from, to);
  if (!summary) {
    return report_failure(
        {summary.error().error, fmt::format("cannot clone {} as {}: {}", printable(from),
                                            printable(to), summary.error().message)},
        as_json);
  }
  warn_of_omissions(*summary);
  if (as_json) print_answer(*summary);
  return 0;
}

const Command kClone("clone", "Copy a file or a tree without copying its data", run_clone);

}  // namespace
}  // namespace pmfuse
