// First the inode is found, as an O_PATH descriptor, which can be verified and closed with no side
// effect. Only then is it opened. All of it goes by raw system calls, since the preload library
// stands in for libc's.
#include "direct/reopen.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <vector>

#include "control/client_names.h"
#include "direct/attachment.h"

namespace pmfuse {
namespace {

// Another process can move a directory, or make the kernel forget an admission, at any moment.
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

// The directories from one up to its coffer's root, held so that the daemon will admit us to them.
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
  Result<> climb_from(Ino directory) {
    for (; directory != attachment_.root(); directory = steps_.back().parent) {
      if (steps_.size() == kDepthMax) return refuse(ELOOP);
      const Attachment::Call call(attachment_);
      if (!call) return refuse(ENOTCONN);
      Engine& engine = attachment_.engine();
      const Ino parent = PMFUSE_TRY(engine.lookup(directory, "..")).ino;
      std::string& name = steps_.emplace_back(Step{parent}).name;
      const auto match = [&](const DirectoryEntry& entry) {
        if (entry.ino == directory && entry.name != "." && entry.name != "..") name = entry.name;
        return name.empty();
      };
      PMFUSE_TRY(engine.read_directory(parent, 0, match, /*keep_times=*/true));
      if (name.empty()) return refuse(ENOENT);
    }
    return {};
  }
  const std::vector<Step>& steps() const { return steps_; }  // The last is in the root.

 private:
  Attachment& attachment_;
  std::vector<Step> steps_;
};

class Reopener {
 public:
  Reopener(Attachment& attachment, Ino ino) : attachment_(attachment), ino_(ino) {}

  Result<Descriptor> reopen(int flags, const std::string& path_hint) {
    const Stat stat = PMFUSE_TRY(ask_engine());
    // Keeps the lowest number free of what is opened on the way.
    Descriptor placeholder = PMFUSE_TRY(raw_open(AT_FDCWD, "/", kFindFlags));
    Result<Descriptor> found = find(path_hint, ino_);
    if (!found) found = S_ISDIR(stat.mode) ? find_directory() : find_by_number();
    if (!found) return found;
    placeholder = Descriptor();

    const std::string link = "/proc/thread-self/fd/" + std::to_string(found->get());
    Result<Descriptor> opened = open_admitted(ino_, AT_FDCWD, link, flags);
    if (!opened && opened.error() == ENOENT) {  // There is no /proc.
      opened = S_ISDIR(stat.mode)
                   ? open_admitted(ino_, found->get(), ".", flags)
                   : open_admitted(ino_, AT_FDCWD, PMFUSE_TRY(path_for(kFind, ino_)), flags);
    }
    // The size may have changed before the open was counted, and the kernel must know it.
    if (opened) PMFUSE_TRY(raw_stat(opened->get(), "", AT_EMPTY_PATH));
    return opened;
  }

 private:
  static constexpr int kFindFlags = O_PATH | O_NOFOLLOW | O_CLOEXEC;
  static constexpr auto kFind = ClientName::Purpose::kFind;
  static constexpr auto kAdmit = ClientName::Purpose::kAdmit;

  Result<Stat> ask_engine() {
    const Attachment::Call call(attachment_);
    if (!call) return refuse(ENOTCONN);
    secret_ = attachment_.secret();
    return attachment_.engine().get_attributes(ino_);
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

  // The coffer's root, unless that has moved or changed its mode.
  Result<std::string> entrance() const {
    for (std::string path = attachment_.root_path();; path.resize(path.rfind('/'))) {
      const Result<bool> found = is_entrance(path);
      if (found == true) return path;
      if (found == refuse(ENOTCONN)) return refuse(ENOTCONN);
      if (path.empty()) return refuse(ESTALE);
    }
  }

  Result<std::string> path_for(ClientName::Purpose purpose, Ino ino) const {
    return PMFUSE_TRY(entrance()) + '/' + ClientName{purpose, ino, secret_}.text();
  }

  // `guard` is the inode whose permissions the kernel will check.
  Result<Descriptor> open_admitted(Ino guard, int directory, const std::string& path,
                                   int flags) const {
    for (int attempt = 1;; ++attempt) {
      Result<Descriptor> opened = raw_open(directory, path, flags);
      const bool is_refused = !opened && (opened.error() == EACCES || opened.error() == EPERM);
      if (!is_refused || attempt == kReopenAttemptsMax) return opened;
      std::ignore = raw_stat(AT_FDCWD, PMFUSE_TRY(path_for(kAdmit, guard)));
    }
  }

  Result<Descriptor> find_by_number() const {
    return find(PMFUSE_TRY(path_for(kFind, ino_)), ino_);
  }

  Result<Descriptor> find_root() const {
    Result<Descriptor> root = find(attachment_.root_path(), attachment_.root());
    if (root) return root;
    std::string mount_point = PMFUSE_TRY(entrance());
    for (std::string path = mount_point; !path.empty();) {
      path.resize(path.rfind('/'));
      if (is_entrance(path) == true) mount_point = path;
    }
    const Outcome<std::vector<std::string>> paths =
        find_direct_coffers(mount_point.empty() ? "/" : mount_point);
    for (const std::string& path : paths.value_or(std::vector<std::string>())) {
      if ((root = find(path, attachment_.root()))) return root;
    }
    return refuse(ESTALE);
  }

  Result<Descriptor> walk_down() const {
    Ancestry ancestry(attachment_);
    PMFUSE_TRY(ancestry.climb_from(ino_));
    Descriptor at = PMFUSE_TRY(find_root());
    for (auto step = ancestry.steps().rbegin(); step != ancestry.steps().rend(); ++step) {
      at = PMFUSE_TRY(open_admitted(step->parent, at.get(), step->name, kFindFlags));
    }
    return verified(std::move(at), ino_);
  }

  // The kernel allows a directory one name, so it must be the real one while there is one.
  Result<Descriptor> find_directory() {
    for (int attempt = 1;; ++attempt) {
      if (PMFUSE_TRY(ask_engine()).link_count == 0) return find_by_number();
      Result<Descriptor> found = walk_down();
      const bool has_moved = !found && (found.error() == ENOENT || found.error() == ENOTDIR);
      if (!has_moved || attempt == kReopenAttemptsMax) return found;
    }
  }

  Attachment& attachment_;
  const Ino ino_;
  std::uint64_t secret_ = 0;
};

}  // namespace

Result<Descriptor> reopen_on_mount(Attachment& attachment, Ino ino, int open_flags,
                                   const std::string& path_hint) {
  return Reopener(attachment, ino).reopen(reopening_flags(open_flags), path_hint);
}

Result<> count_as_cached(int descriptor) {
  if (syscall(SYS_ioctl, descriptor, kCountAsCachedIoctl, 0) != 0) return refuse(errno);
  PMFUSE_TRY(raw_stat(descriptor, "", AT_EMPTY_PATH));
  return {};
}

}  // namespace pmfuse
