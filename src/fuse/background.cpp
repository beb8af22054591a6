#include "fuse/background.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "base/descriptor.h"
#include "base/log.h"

namespace pmfuse {
namespace {

// The parent's exit status.
int await_child(pid_t child, int from_child) {
  char ready = 0;
  if (TEMP_FAILURE_RETRY(read(from_child, &ready, 1)) == 1) return EXIT_SUCCESS;
  int status = 0;
  if (TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) != child) return EXIT_FAILURE;
  if (WIFEXITED(status)) return WEXITSTATUS(status);
  log(LogLevel::kError, "the daemon died while mounting: {}", strsignal(WTERMSIG(status)));
  return EXIT_FAILURE;
}

}  // namespace

Outcome<Background> Background::fork() {
  int ends[2];
  const pid_t child = pipe2(ends, O_CLOEXEC) == 0 ? ::fork() : -1;
  if (child < 0) {
    return problem(errno, fmt::format("cannot start the daemon: {}", std::strerror(errno)));
  }
  close(ends[child == 0 ? 0 : 1]);
  if (child != 0) _exit(await_child(child, ends[0]));
  return Background(ends[1]);
}

void Background::detach() const {
  setsid();
  log_to_syslog();
  // Whoever reads our output waits until every copy of it is closed.
  const Descriptor null(open("/dev/null", O_RDWR | O_CLOEXEC));
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) dup2(null.get(), stream);

  const Descriptor parent(to_parent_);
  if (write(parent.get(), "", 1) != 1) log(LogLevel::kWarning, "nobody waited for the mount");
}

}  // namespace pmfuse
