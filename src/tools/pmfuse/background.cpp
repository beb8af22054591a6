#include "tools/pmfuse/background.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <syslog.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "base/log.h"
#include "media/device/system_files.h"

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

// A pipe or a lock of the caller's would last as long as the mount. No child gets them either.
std::vector<Descriptor> take_inherited() {
  std::vector<Descriptor> inherited;
  for (const std::string& path : find_paths("/proc/self/fd/*")) {
    const int fd = std::atoi(last_name_of(path).c_str());
    // The listing had a descriptor of its own, which is closed by now.
    if (fd > STDERR_FILENO && fcntl(fd, F_SETFD, FD_CLOEXEC) == 0) inherited.emplace_back(fd);
  }
  return inherited;
}

}  // namespace

void fill_standard_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) std::ignore = open("/dev/null", O_RDWR);
  }
}

void log_quietly() {
  set_log_sink([](LogLevel level, std::string_view line) {
    const int bytes = static_cast<int>(line.size());
    if (level == LogLevel::kInfo) {
      syslog(LOG_DAEMON | LOG_INFO, "%.*s", bytes, line.data());
    } else {
      std::fprintf(stderr, "pmfuse: %.*s\n", bytes, line.data());
    }
  });
}

Outcome<Background> Background::fork() {
  closelog();  // Its socket, if it has one by now, would pass for inherited.
  std::vector<Descriptor> inherited = take_inherited();
  int ends[2];
  const pid_t child = pipe2(ends, O_CLOEXEC) == 0 ? ::fork() : -1;
  if (child < 0) {
    return problem(errno, fmt::format("cannot start the daemon: {}", std::strerror(errno)));
  }
  close(ends[child == 0 ? 0 : 1]);
  if (child != 0) _exit(await_child(child, ends[0]));
  return Background(ends[1], std::move(inherited));
}

void Background::detach() {
  setsid();
  inherited_.clear();
  log_to_syslog();
  // Whoever reads our output waits until every copy of it is closed.
  const Descriptor null(open("/dev/null", O_RDWR | O_CLOEXEC));
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) dup2(null.get(), stream);

  const Descriptor parent(to_parent_);
  if (write(parent.get(), "", 1) != 1) log(LogLevel::kWarning, "nobody waited for the mount");
}

}  // namespace pmfuse
