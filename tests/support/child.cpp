#include "support/child.h"

#include <fcntl.h>
#include <grp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "support/files.h"
#include "support/needs.h"

namespace pmfuse {
namespace {

int execute(const std::vector<std::string>& words, const std::function<void()>& prepare) {
  const int program = open(words[0].c_str(), O_PATH | O_CLOEXEC);
  require(program >= 0, words[0]);
  if (prepare) prepare();
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (const std::string& word : words) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);
  fexecve(program, arguments.data(), environ);
  execv(arguments[0], arguments.data());  // A script has to be opened by name.
  throw std::system_error(errno, std::generic_category(), words[0]);
}

int status_of(int wait_status) {
  return WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : 128 + WTERMSIG(wait_status);
}

}  // namespace

std::string built_program(const std::string& name) { return PMFUSE_BIN_DIR "/" + name; }

std::ostream& operator<<(std::ostream& stream, const Finished& finished) {
  return stream << "status " << finished.status << ", output:\n" << finished.output;
}

Child::Child(const std::function<int()>& body) : output_fd_(memfd_create("output", MFD_CLOEXEC)) {
  require(output_fd_ >= 0 && fcntl(output_fd_, F_SETFL, O_APPEND) == 0, "memfd_create");
  std::fflush(nullptr);
  pid_ = fork();
  require(pid_ >= 0, "fork");
  if (pid_ != 0) return;

  prctl(PR_SET_PDEATHSIG, SIGTERM);
  dup2(output_fd_, STDOUT_FILENO);
  dup2(output_fd_, STDERR_FILENO);
  int status = 127;
  try {
    status = body();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
  }
  std::fflush(nullptr);
  _exit(status);
}

Child::Child(const std::vector<std::string>& words, const std::function<void()>& prepare)
    : Child([&] { return execute(words, prepare); }) {}

Child::~Child() {
  signal(SIGKILL);
  if (!status_) waitpid(pid_, nullptr, 0);
  close(output_fd_);
}

bool Child::has_exited() {
  int wait_status = 0;
  if (!status_ && waitpid(pid_, &wait_status, WNOHANG) == pid_) status_ = status_of(wait_status);
  return status_.has_value();
}

void Child::signal(int number) {
  if (!has_exited()) ::kill(pid_, number);
}

Finished Child::wait() {
  if (!status_) {
    int wait_status = 0;
    require(TEMP_FAILURE_RETRY(waitpid(pid_, &wait_status, 0)) == pid_, "waitpid");
    status_ = status_of(wait_status);
  }
  return {*status_, output()};
}

std::string Child::output() const {
  return read_file("/proc/self/fd/" + std::to_string(output_fd_));
}

Finished run(const std::vector<std::string>& words, const std::function<void()>& prepare) {
  return Child(words, prepare).wait();
}

Finished run_shell(const std::string& script, const std::string& directory,
                   const std::function<void()>& prepare) {
  return run(
      {"/bin/bash", "-e", "-o", "pipefail", "-c", "PATH=$0:$PATH\n" + script, PMFUSE_BIN_DIR}, [&] {
        require(chdir(directory.c_str()) == 0, directory);
        if (prepare) prepare();
      });
}

void become_user(uid_t user, const std::vector<gid_t>& groups) {
  require(setgroups(groups.size(), groups.data()) == 0 && setgid(user) == 0 && setuid(user) == 0,
          "cannot become another user");
  // Changing users clears both.
  prctl(PR_SET_DUMPABLE, 1);
  prctl(PR_SET_PDEATHSIG, SIGTERM);
}

}  // namespace pmfuse
