// A path is first followed to an O_PATH descriptor, which can be verified and closed with no side
// effect. Only then is the inode opened. Where no path will do, the daemon grants a way in
// (fuse/reopen_grants.h). All of it goes by raw system calls, since the preload library stands in
// for libc's.
#include "direct/client/reopen.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <vector>

#include "control/client.h"
#include "control/client_names.h"
#include "direct/client/attachment.h"

namespace pmfuse {
namespace {

// Another process can move a directory at any moment.
constexpr int kReopenAttemptsMax = 64;
constexpr std::size_t kDepthMax = 1 << 16;  // Only damage, by making a loop, gets there.

Result<Descriptor> raw_open(int directory, const std::string& path, int flags) {
  const long fd = TEMP_FAILURE_RETRY(syscall(SYS_openat, directory, path.c_str(), flags, 0));
  if (fd < 0) return refuse(errno);
  return Descriptor(static_cast<int>(fd));
}

Result<struct stat> raw_stat(int directory, const std::string& path, int flags = 0) {
  struct stat status {};
  if (syscall(SYS_newfstatat, directory, path.c_str(), &status, flags) != 0) return refuse(errno);
  return status;
}

int reopening_flags(int flags) {
  if ((flags & O_TMPFILE) == O_TMPFILE) flags &= ~O_TMPFILE;
  return flags & ~(O_CREAT | O_EXCL | O_TRUNC | O_NOFOLLOW);
}

// The directories from one up to another, or to its coffer's root, held so that each can be listed.
class Ancestry {
 public:
  struct Step {
    Ino parent;
    std::string name;
  };

  explicit Ancestry(Attachment& attachment) : attachment_(attachment) {}
  ~Ancestry() {
    const Attachment::Call call(attachment_);
    if (!call) return;
    for (const Step& step : steps_) attachment_.engine().forget(step.parent);
  }
  Ancestry(const Ancestry&) = delete;
  Ancestry& operator=(const Ancestry&) = delete;

  // ENOENT if a directory moves meanwhile.
  Result<> climb(Ino directory, Ino goal) {
    for (top_ = directory; directory != goal; top_ = directory = steps_.back().parent) {
      if (steps_.size() == kDepthMax) return refuse(ELOOP);
      const Attachment::Call call(attachment_);
      if (!call) return refuse(ENOTCONN);
      Engine& engine = attachment_.engine();
      const Ino parent = PMFUSE_TRY(engine.lookup(directory, "..")).ino;
      if (parent == directory) {
        engine.forget(parent);
        break;
      }
      PMFUSE_TRY(add_step(directory, parent));
    }
    return {};
  }
  // The first step for a file, which does not know its directory. ENOENT unless it is in that one.
  Result<> start_in(Ino directory, Ino file) {
    const Attachment::Call call(attachment_);
    if (!call) return refuse(ENOTCONN);
    // A number alone is safe only if some process holds the inode, as the daemon does a watched
    // one.
    PMFUSE_TRY(attachment_.engine().hold(directory, PinSource::kPin));
    return add_step(file, directory);
  }
  const std::vector<Step>& steps() const { return steps_; }  // The last is in top().
  Ino top() const { return top_; }

 private:
  // Takes over a reference to `parent`.
  Result<> add_step(Ino child, Ino parent) {
    std::string& name = steps_.emplace_back(Step{parent}).name;
    const auto match = [&](const DirectoryEntry& entry) {
      if (entry.ino == child && entry.name != "." && entry.name != "..") name = entry.name;
      return name.empty();
    };
    PMFUSE_TRY(attachment_.engine().read_directory(parent, 0, match, /*keep_times=*/true));
    if (name.empty()) return refuse(ENOENT);
    return {};
  }

  Attachment& attachment_;
  std::vector<Step> steps_;
  Ino top_ = 0;
};

class Reopener {
 public:
  Reopener(Attachment& attachment, Ino ino) : attachment_(attachment), ino_(ino) {}

  Result<Descriptor> reopen(int flags, const std::string& path_hint, Ino directory) const {
    const Stat stat = PMFUSE_TRY(ask_engine());
    Result<Descriptor> opened = open_found([&] { return find(path_hint, ino_); }, flags);
    if (!opened && !S_ISDIR(stat.mode) && stat.link_count != 0)
      opened = open_found([&] { return find_moved(directory); }, flags);
    if (!opened && S_ISDIR(stat.mode)) {
      opened = open_directory(flags);
    } else if (!opened) {
      opened = open_granted(kEntryToFind, flags);
      // O_CREAT is the last resort, since the kernel may then be left with an old size.
      const bool is_refused = !opened && (opened.error() == EACCES || opened.error() == EPERM);
      if (is_refused && S_ISREG(stat.mode) && (flags & O_PATH) == 0) {
        Result<Descriptor> created = open_granted(kEntryToCreate, flags | O_CREAT | O_EXCL);
        if (created || created.error() != EROFS) opened = std::move(created);
      }
    }
    return opened;
  }

  Result<> link(int directory, const char* path) const {
    return with_grant(kEntryToLink, [&](int grant) -> Result<> {
      if (syscall(SYS_linkat, grant, kEntryToLink, directory, path, 0) != 0) return refuse(errno);
      return {};
    });
  }

 private:
  static constexpr int kFindFlags = O_PATH | O_NOFOLLOW | O_CLOEXEC;
  using Find = absl::FunctionRef<Result<Descriptor>()>;

  Result<Stat> ask_engine() const {
    const Attachment::Call call(attachment_);
    if (!call) return refuse(ENOTCONN);
    return attachment_.engine().get_attributes(ino_);
  }

  // Keeps the lowest number free of what `find` opens.
  static Result<Descriptor> above_lowest(Find find) {
    const Descriptor lowest = PMFUSE_TRY(raw_open(AT_FDCWD, "/", kFindFlags));
    return find();
  }

  static Result<Descriptor> open_found(Find find, int flags) {
    const Descriptor found = PMFUSE_TRY(above_lowest(find));
    Result<Descriptor> opened =
        raw_open(AT_FDCWD, "/proc/thread-self/fd/" + std::to_string(found.get()), flags);
    const bool lacks_proc = !opened && opened.error() == ENOENT;
    return lacks_proc ? raw_open(found.get(), ".", flags) : std::move(opened);
  }

  // We hold the inode, so no other can have its number.
  Result<Descriptor> verified(Result<Descriptor> found, Ino ino) const {
    if (!found) return found;
    const struct stat status = PMFUSE_TRY(raw_stat(found->get(), "", AT_EMPTY_PATH));
    if (status.st_dev != attachment_.device() || status.st_ino != ino) return refuse(ENOENT);
    return found;
  }

  Result<Descriptor> find(const std::string& path, Ino ino) const {
    if (path.empty()) return refuse(ENOENT);
    return verified(raw_open(AT_FDCWD, path, kFindFlags), ino);
  }

  // Whether it is a directory of the mount that we may search. An empty path is the root.
  Result<bool> is_entrance(const std::string& path) const {
    return PMFUSE_TRY(raw_stat(AT_FDCWD, path + "/.")).st_dev == attachment_.device();
  }

  // The attachment's root, unless that has moved or changed its mode.
  Result<std::string> entrance() const {
    for (std::string path = attachment_.root_path();; path.resize(path.rfind('/'))) {
      const Result<bool> found = is_entrance(path);
      if (found == true) return path;
      if (!found && means_dead_daemon(found.error())) return refuse(ENOTCONN);
      if (path.empty()) return refuse(ESTALE);
    }
  }

  Result<Descriptor> open_granted(const char* entry, int flags) const {
    Descriptor opened;
    const auto open = [&](int grant) -> Result<> {
      opened = PMFUSE_TRY(raw_open(grant, entry, flags | O_NOFOLLOW));
      return {};
    };
    PMFUSE_TRY(with_grant(entry, open));
    return opened;
  }

  // `use` gets the directory that has the entry.
  Result<> with_grant(const char* entry, absl::FunctionRef<Result<>(int)> use) const {
    std::string path = PMFUSE_TRY(entrance()) + '/';
    const auto find_grant = [&]() -> Result<Descriptor> {
      Result<Descriptor> found;
      PMFUSE_TRY(attachment_.with_client_name(ino_, [&](const ClientName& name) {
        path += name.text();
        found = raw_open(AT_FDCWD, path, kFindFlags);
      }));
      return found;
    };
    const Descriptor directory = PMFUSE_TRY(above_lowest(find_grant));
    const struct stat status = PMFUSE_TRY(raw_stat(directory.get(), "", AT_EMPTY_PATH));
    if (status.st_dev != attachment_.device() || status.st_ino < kFirstGrantDirectory)
      return refuse(ESTALE);
    const Result<> used = use(directory.get());
    // The kernel would keep both names, and so the inode, until memory is short. Finding that they
    // are spent makes it drop them.
    std::ignore = raw_stat(directory.get(), entry, AT_SYMLINK_NOFOLLOW);
    std::ignore = raw_stat(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW);
    return used;
  }

  Result<Descriptor> find_coffer(Ino root) const {
    std::string mount_point = PMFUSE_TRY(entrance());
    for (std::string path = mount_point; !path.empty();) {
      path.resize(path.rfind('/'));
      if (is_entrance(path) == true) mount_point = path;
    }
    if (mount_point.empty()) mount_point = "/";
    std::vector<std::string> paths =
        find_coffers_below(mount_point).value_or(std::vector<std::string>());
    paths.push_back(mount_point);
    for (const std::string& path : paths) {
      if (Result<Descriptor> found = find(path, root)) return found;
    }
    return refuse(ESTALE);
  }

  // From the attachment's root, unless that has moved, or the directory has left it.
  // `directory` is the inode itself, or the one that it is in.
  Result<Descriptor> walk_down(Ino directory) const {
    Ancestry ancestry(attachment_);
    if (directory != ino_) PMFUSE_TRY(ancestry.start_in(directory, ino_));
    Result<Descriptor> root = find(attachment_.root_path(), attachment_.root());
    PMFUSE_TRY(ancestry.climb(directory, root ? attachment_.root() : Ino{}));
    if (!root || ancestry.top() != attachment_.root()) root = find_coffer(ancestry.top());
    Descriptor at = PMFUSE_TRY(std::move(root));
    for (auto step = ancestry.steps().rbegin(); step != ancestry.steps().rend(); ++step) {
      at = PMFUSE_TRY(raw_open(at.get(), step->name, kFindFlags));
    }
    return verified(std::move(at), ino_);
  }

  // A directory's watchers hear only of what is done by way of a name in it.
  Result<Descriptor> find_moved(Ino opened_in) const {
    const Ino moved_to = [&] {
      const Attachment::Call call(attachment_);
      return attachment_.moved_to(ino_);
    }();
    for (const Ino directory : {moved_to, opened_in}) {
      if (directory == 0 || directory == ino_) continue;
      if (Result<Descriptor> found = walk_down(directory)) return found;
    }
    return refuse(ENOENT);
  }

  // The kernel allows a directory one name, so it must be the real one while there is one.
  Result<Descriptor> open_directory(int flags) const {
    for (int attempt = 1;; ++attempt) {
      if (PMFUSE_TRY(ask_engine()).link_count == 0) return open_granted(kEntryToFind, flags);
      Result<Descriptor> opened = open_found([&] { return walk_down(ino_); }, flags);
      const bool has_moved = !opened && (opened.error() == ENOENT || opened.error() == ENOTDIR);
      if (!has_moved || attempt == kReopenAttemptsMax) return opened;
    }
  }

  Attachment& attachment_;
  const Ino ino_;
};

}  // namespace

Result<Descriptor> reopen_on_mount(Attachment& attachment, Ino ino, int open_flags,
                                   const std::string& path_hint, Ino directory) {
  return Reopener(attachment, ino).reopen(reopening_flags(open_flags), path_hint, directory);
}

Result<> link_on_mount(Attachment& attachment, Ino ino, int directory, const char* path) {
  return Reopener(attachment, ino).link(directory, path);
}

}  // namespace pmfuse
