#include "support/mounted_pool.h"

#include <grp.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <thread>

#include "fuse/session/preflight.h"

namespace pmfuse {
namespace {

void require(bool succeeded, const std::string& what) {
  if (!succeeded) throw std::system_error(errno, std::generic_category(), what);
}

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

void MountTest::SetUp() {
  const TestDirectory directory;
  const Outcome<std::string> possible = check_can_mount(directory.path(), {});
  PMFUSE_TEST_NEEDS(possible, possible.error().message);
}

bool is_in_ci() {
  const char* value = std::getenv("CI");
  return value != nullptr && std::string_view(value) == "true";
}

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

std::string read_file(const std::string& path) {
  const int fd = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  require(fd >= 0, path);
  std::string content;
  char piece[1 << 16];
  ssize_t bytes = 0;
  while ((bytes = read(fd, piece, sizeof piece)) > 0) content.append(piece, bytes);
  require(close(fd) == 0 && bytes == 0, path);
  return content;
}

void write_file(const std::string& path, std::string_view content) {
  const int fd = open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  require(fd >= 0, path);
  ssize_t bytes = 0;
  while (!content.empty() && (bytes = write(fd, content.data(), content.size())) > 0) {
    content.remove_prefix(bytes);
  }
  require(close(fd) == 0 && content.empty(), path);
}

TestDirectory::TestDirectory() : path_("/tmp/pmfuse-test-XXXXXX") {
  require(mkdtemp(path_.data()) != nullptr && chmod(path_.c_str(), 0755) == 0, path_);
}

TestDirectory::~TestDirectory() {
  detach();
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

bool TestDirectory::is_mount_point() const {
  return read_file("/proc/self/mountinfo").find(" " + path_ + " ") != std::string::npos;
}

void TestDirectory::unmount() const {
  if (geteuid() == 0) return require(umount(path_.c_str()) == 0, "cannot unmount " + path_);
  const Finished done = run_shell("fusermount3 -u " + path_);
  if (done.status != 0) throw std::runtime_error(done.output);
}

void TestDirectory::detach() const {
  while (is_mount_point() && (umount2(path_.c_str(), MNT_DETACH) == 0 ||
                              run_shell("fusermount3 -uz " + path_).status == 0)) {
  }
}

MountedPool::MountedPool(const std::string& options, std::uint64_t size_bytes,
                         TestPool::Backing backing)
    : pool_(size_bytes, backing) {
  // A device is not all zeros, so the daemon would refuse to format it.
  if (pool_.is_device()) {
    const Finished made = run({built_program("mkfs.pmfuse"), "--force", pool_.path()});
    if (made.status != 0) throw std::runtime_error(made.output);
  }
  mount(options);
}

MountedPool::~MountedPool() {
  if (daemon_ && kill(SIGTERM) != 0) ADD_FAILURE() << "the daemon did not exit cleanly";
  if (testing::Test::HasFailure() || std::uncaught_exceptions() > 0) {
    std::printf("The daemon's log:\n%s", log().c_str());
  }
}

std::string MountedPool::log() const { return earlier_log_ + (daemon_ ? daemon_->output() : ""); }

void MountedPool::mount(const std::optional<std::string>& options) {
  if (daemon_) throw std::logic_error("the pool is mounted already");
  directory_.detach();
  options_ = options.value_or(options_);
  daemon_.emplace(std::vector<std::string>{built_program("pmfuse"), pool_.path(), path(), "-f",
                                           "-o", options_.empty() ? "defaults" : options_});
  while (daemon_->output().find("pmfuse: mounted ") == std::string::npos) {
    if (daemon_->has_exited()) {
      reap();
      throw std::runtime_error("cannot mount:\n" + log());
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
}

void MountedPool::remount(const std::optional<std::string>& options) {
  unmount();
  mount(options);
}

void MountedPool::unmount() {
  directory_.unmount();
  if (reap() != 0) throw std::runtime_error("the daemon did not exit cleanly:\n" + log());
}

int MountedPool::kill(int signal) {
  daemon_.value().signal(signal);
  return reap();
}

int MountedPool::reap() {
  const Finished finished = daemon_.value().wait();
  earlier_log_ += finished.output;
  daemon_.reset();
  return finished.status;
}

Finished MountedPool::fsck() const {
  return run({built_program("fsck.pmfuse"), "-n", pool_.path()});
}

}  // namespace pmfuse
