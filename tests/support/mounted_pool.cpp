#include "support/mounted_pool.h"

#include <csignal>
#include <thread>

#include "fuse/session/preflight.h"

namespace pmfuse {

void MountTest::SetUp() {
  const TestDirectory directory;
  const Outcome<std::string> possible = check_can_mount(directory.path(), {});
  PMFUSE_TEST_NEEDS(possible, possible.error().message);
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
  daemon_.emplace(std::vector<std::string>{program_, pool_.path(), path(), "-f", "-o",
                                           options_.empty() ? "defaults" : options_});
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
