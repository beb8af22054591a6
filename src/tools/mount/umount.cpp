// umount.pmfuse: what umount(8) runs for a pmfuse mount. It unmounts, and then waits for the
// daemon.
//
// The kernel does not wait for a FUSE daemon, so without this, umount would return while work is
// still on its way to the medium. systemd would go on to unmount the file system that holds the
// pool, and then to end every process. With it, all is durable when umount returns, as on ext4.

#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "cli/command_line.h"
#include "media/pool_lock.h"
#include "tools/mount/helper.h"

namespace pmfuse {
namespace {

// systemd gives a mount unit 90 seconds to stop.
constexpr std::chrono::seconds kDaemonWait(80);

// The pool of the topmost mount there, or "". The path is as umount found it in the mount table.
std::string pool_mounted_on(const std::string& mount_point) {
  std::string pool;
  for (const MountEntry& mount : read_mounts("/proc/self/mountinfo")) {
    if (mount.mount_point == mount_point) pool = mount.type == "fuse.pmfuse" ? mount.source : "";
  }
  return pool;
}

// The kernel's folder for the mount's connection, which empties when its last mount has gone from
// every namespace. Asking for no attributes keeps this from waiting on the daemon.
Descriptor open_connection(const std::string& mount_point) {
  struct statx status {};
  if (::statx(AT_FDCWD, mount_point.c_str(), AT_STATX_DONT_SYNC, 0, &status) != 0) {
    return Descriptor();
  }
  const std::string folder = fmt::format("/sys/fs/fuse/connections/{}", status.stx_dev_minor);
  return Descriptor(::open(folder.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
}

int run(int argc, const char* const* argv) {
  std::string mount_point;
  std::string mount_namespace;
  std::string type;
  bool lazy = false;
  bool force = false;
  bool no_mtab = false;
  bool read_only = false;
  bool verbose = false;
  CommandLine line("umount.pmfuse",
                   "Unmount a pool for umount(8), and wait until all is durable. Use 'umount' "
                   "instead.");
  line.required("MOUNTPOINT", mount_point, "Where the pool is mounted");
  line.flag("-l", lazy, "Detach the mount now, and do not wait");
  line.flag("-f", force, "Cut the connection to the daemon, and do not wait");
  line.flag("-n", no_mtab, "As for umount");
  line.flag("-r", read_only, "As for umount");
  line.flag("-v", verbose, "As for umount");
  line.option("-N", mount_namespace, "Unmount in the mount namespace that this file stands for");
  line.option("-t", type, "Ignored");
  if (const auto status = line.parse(argc, argv, kMountUsageStatus)) return *status;
  if (!enter_mount_namespace(mount_namespace)) return kMountFailureStatus;

  // -i keeps umount from calling this helper again. -c, which only root may give, keeps it from
  // asking the daemon about the path: a daemon that hangs must not block its own unmount.
  std::string flags = ::getuid() == 0 ? "-ic" : "-i";
  if (lazy) flags += 'l';
  if (force) flags += 'f';
  if (no_mtab) flags += 'n';
  if (read_only) flags += 'r';
  if (verbose) flags += 'v';
  const std::vector<std::string> umount = {"/bin/umount", flags, "--", mount_point};
  if (lazy || force) return run_program(umount);

  const std::string pool = pool_mounted_on(mount_point);
  const Descriptor connection = open_connection(mount_point);
  if (const int status = run_program(umount)) return status;
  if (connection && ::faccessat(connection.get(), "waiting", F_OK, 0) == 0) return 0;

  // Like the next mount, this waits for a daemon that is leaving, but not for one that still
  // serves another mount. Either way the unmount has succeeded.
  const Descriptor file(::open(pool.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  if (!file) return 0;
  const auto start = std::chrono::steady_clock::now();
  const Outcome<> locked = lock_pool(file.get(), pool, /*shared=*/true, kDaemonWait);
  if (!locked && std::chrono::steady_clock::now() - start >= kDaemonWait) {
    log(LogLevel::kWarning, "{} is unmounted, but its daemon is still running", mount_point);
  }
  return 0;
}

}  // namespace
}  // namespace pmfuse

int main(int argc, char** argv) { return pmfuse::run(argc, argv); }
