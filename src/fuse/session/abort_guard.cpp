#include "fuse/session/abort_guard.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <spawn.h>
#include <sys/mount.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>

#include <csignal>

#include <fmt/format.h>

#include "base/cpu.h"
#include "base/descriptor.h"

namespace pmfuse {
namespace {

// Containers seldom have the control file system mounted, but root can have a mount of its own.
Descriptor open_abort_file(dev_t device) {
  Descriptor connections;
  const Descriptor context(fsopen("fusectl", FSOPEN_CLOEXEC));
  if (context && fsconfig(context.get(), FSCONFIG_CMD_CREATE, nullptr, nullptr, 0) == 0) {
    connections = Descriptor(fsmount(context.get(), FSMOUNT_CLOEXEC, 0));
  } else {
    connections = Descriptor(open("/sys/fs/fuse/connections", O_PATH | O_CLOEXEC));
  }
  const std::string path = fmt::format("{}/abort", minor(device));
  return Descriptor(openat(connections.get(), path.c_str(), O_WRONLY | O_CLOEXEC));
}

// The shell reads `lifeline` to its end, and then writes to `abort_file`.
pid_t start_shell(int lifeline, int abort_file) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, lifeline, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&files, abort_file, STDOUT_FILENO);
  posix_spawn_file_actions_addclose(&files, STDERR_FILENO);
  // In a session of its own, so that killing the daemon's process group spares it.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
  const char* const words[] = {"sh", "-c", "trap '' TERM; read -r _; echo abort", nullptr};
  char* const no_environment[] = {nullptr};
  pid_t shell = -1;
  if (posix_spawn(&shell, "/bin/sh", &files, &attributes, const_cast<char* const*>(words),
                  no_environment) != 0) {
    shell = -1;
  }
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  return shell;
}

// The lifeline's other end must close when the daemon is killed, although a stuck thread keeps the
// daemon's descriptors open. So it belongs to this thread, which has descriptors of its own.
void guard(dev_t device, int connection, std::future<bool> stopping) {
  become_background_thread("pmfuse-guard");
  if (close_range(connection + 1, ~0U, CLOSE_RANGE_UNSHARE) != 0) return;
  close_range(0, connection - 1, 0);
  int lifeline[2];  // The first numbers, so that neither dup2 overwrites the other's source.
  if (pipe2(lifeline, O_CLOEXEC) != 0) return;
  const Descriptor abort_file = open_abort_file(device);
  // After an unmount the device number goes to the next mount. The connection ends before that, so
  // if it is still there, the file is ours.
  pollfd ended{connection, 0};
  const bool is_ours = abort_file && poll(&ended, 1, 0) == 0;
  close(connection);
  const pid_t shell = is_ours ? start_shell(lifeline[0], abort_file.get()) : -1;
  if (shell < 0) return;
  if (stopping.get()) kill(shell, SIGKILL);
  close(lifeline[1]);
  waitpid(shell, nullptr, 0);
}

}  // namespace

AbortGuard::AbortGuard(dev_t device, int connection) {
  try {
    thread_ = std::thread(guard, device, connection, stopping_.get_future());
  } catch (const std::system_error&) {
    return;  // The mount can do without.
  }
}

AbortGuard::~AbortGuard() {
  stopping_.set_value(is_dismissed_);
  if (thread_.joinable()) thread_.join();
}

}  // namespace pmfuse
