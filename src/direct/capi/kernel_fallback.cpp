// Resolving a path, and running a system call, through the mount.

#include "direct/capi/kernel_fallback.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <filesystem>
#include <future>

#include "base/cpu.h"
#include "direct/client/reopen.h"

namespace pmfuse::client {
namespace {

// Resolves all of an absolute path but its last name, which need not exist.
Result<std::string> resolve_directories(std::string path, bool& has_trailing_slash) {
  for (; path.size() > 1 && path.ends_with('/'); path.pop_back()) has_trailing_slash = true;
  const std::filesystem::path whole(path);
  const bool is_named = whole.filename() != "." && whole.filename() != "..";
  std::error_code error;
  const auto directory = std::filesystem::canonical(is_named ? whole.parent_path() : whole, error);
  if (error) return refuse(error.value());
  return (directory / (is_named ? whole.filename() : ".")).string();
}

}  // namespace

bool MountedRoot::is_in_place() const {
  struct statx status {};
  return statx(AT_FDCWD, path.c_str(), AT_STATX_DONT_SYNC, STATX_INO, &status) == 0 &&
         makedev(status.stx_dev_major, status.stx_dev_minor) == device && status.stx_ino == ino;
}

Result<std::string> path_within(const MountedRoot& mounted, std::string_view path, bool follows) {
  // Once the root has moved, what lies outside it is unknown.
  if (!mounted.is_in_place()) return refuse(EXDEV);
  const std::string root = mounted.path + "/";
  std::string whole = root + std::string(path);
  bool has_trailing_slash = false;
  for (int links = 0; links <= 40; ++links) {
    whole = PMFUSE_TRY(resolve_directories(whole, has_trailing_slash));
    std::error_code is_no_link;
    const std::filesystem::path target = std::filesystem::read_symlink(whole, is_no_link);
    if (follows && !is_no_link) {
      whole = std::filesystem::path(whole).parent_path() / target;
      continue;
    }
    if (whole == mounted.path) return "/";
    if (!whole.starts_with(root)) return refuse(EXDEV);
    return whole.substr(root.size()) + (has_trailing_slash ? "/" : "");
  }
  return refuse(ELOOP);
}

Result<KernelPrefix> KernelPrefix::find(const MountedRoot& root, Attachment* attachment) {
  KernelPrefix prefix;
  prefix.text_ = root.path;
  if (root.is_in_place()) return prefix;
  if (attachment == nullptr) return refuse(ESTALE);
  prefix.moved_root_ = PMFUSE_TRY(reopen_on_mount(*attachment, root.ino, O_PATH | O_CLOEXEC, ""));
  prefix.text_ = "/proc/thread-self/fd/" + std::to_string(prefix.moved_root_.get());
  return prefix;
}

// Closing any descriptor of a file drops the process's POSIX locks on that file, and keeping the
// descriptor open would keep the file the kernel's. But POSIX locks belong to a descriptor table.
// So the call runs on a new thread with a table of its own.
Result<long> with_own_descriptors(absl::FunctionRef<Result<long>()> body) {
  const auto run = [&]() -> Result<long> {
    become_background_thread("pmfuse-fallback");
    // Either call unshares the table. Kernels before 5.9 lack close_range, and containers often
    // forbid unshare.
    if (close_range(~0U, ~0U, CLOSE_RANGE_UNSHARE) != 0 && unshare(CLONE_FILES) != 0)
      return refuse(errno);
    Result<long> result = body();
    // The kernel may close an exiting thread's descriptors after the join has returned, so close
    // the copies now.
    close_range(STDERR_FILENO + 1, ~0U, 0);
    return result;
  };
  return std::async(std::launch::async, run).get();
}

Result<long> through_mount(Attachment& attachment, OpenFile& file, bool moves_offset,
                           absl::FunctionRef<long(int fd)> system_call) {
  return with_own_descriptors([&]() -> Result<long> {
    // By its path if it can, so that a watcher of its directory hears of it.
    const std::string hint = file.path.empty() ? "" : attachment.root_path() + '/' + file.path;
    const Descriptor fd = PMFUSE_TRY(
        reopen_on_mount(attachment, file.ino(), file.flags() & ~O_DIRECT, hint, file.directory()));
    if (moves_offset && lseek(fd.get(), file.offset(), SEEK_SET) < 0) return refuse(errno);
    const long result = PMFUSE_TRY(result_of_system_call(system_call(fd.get())));
    if (moves_offset) file.set_offset(lseek(fd.get(), 0, SEEK_CUR));
    return result;
  });
}

}  // namespace pmfuse::client
