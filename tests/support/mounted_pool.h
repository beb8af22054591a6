// Tests against the real daemon: a pool, mounted by the pmfuse of this build, and ways to run
// programs on it. Link the target `mounted_pool`.
//
//   class Things : public MountTest {};
//   TEST_F(Things, SurviveARemount) {
//     MountedPool mount("cache=none");
//     write_file(mount / "thing", "text");
//     mount.remount();
//     EXPECT_EQ(read_file(mount / "thing"), "text");
//   }
//
// What cannot be set up throws, which fails the test with the daemon's log.
#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include <gtest/gtest.h>

#include "support/test_pool.h"

namespace pmfuse {

// Skips its tests, with the reason, where nothing can be mounted. With CI=true they fail instead.
class MountTest : public testing::Test {
 protected:
  void SetUp() override;
};

// In a test or a SetUp() that has no use for a machine where `condition` is false.
#define PMFUSE_TEST_NEEDS(condition, reason)        \
  do {                                              \
    if (!(condition)) {                             \
      if (::pmfuse::is_in_ci()) FAIL() << (reason); \
      GTEST_SKIP() << (reason);                     \
    }                                               \
  } while (false)
bool is_in_ci();

// The path of a program of this build, such as "pmfusectl".
std::string built_program(const std::string& name);

struct Finished {
  int status;          // As a shell gives it: the exit status, or 128 plus the signal.
  std::string output;  // Both stdout and stderr.
};
std::ostream& operator<<(std::ostream& stream, const Finished& finished);

// A child process, which is killed if it is still there at the end.
class Child {
 public:
  // Forks, and runs `body` for the exit status. It gets SIGTERM if the calling thread dies.
  explicit Child(const std::function<int()>& body);
  // `words[0]` is a full path. `prepare` runs in the child first, and may drop the right to see it.
  explicit Child(const std::vector<std::string>& words, const std::function<void()>& prepare = {});
  ~Child();
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  pid_t pid() const { return pid_; }
  bool has_exited();
  void signal(int number);
  Finished wait();
  std::string output() const;  // So far.

 private:
  int output_fd_;
  pid_t pid_ = -1;
  std::optional<int> status_;
};

Finished run(const std::vector<std::string>& words, const std::function<void()>& prepare = {});
// Runs `script` with bash -e -o pipefail in `directory`, with this build's programs on the PATH.
Finished run_shell(const std::string& script, const std::string& directory = "/",
                   const std::function<void()>& prepare = {});
// For a child of root: becomes that user, in the group of the same number and in `groups`.
void become_user(uid_t user, const std::vector<gid_t>& groups = {});

std::string read_file(const std::string& path);
void write_file(const std::string& path, std::string_view content);

// An empty directory that every user can enter. At the end, whatever is mounted on it is detached
// and whatever is in it is removed.
class TestDirectory {
 public:
  TestDirectory();
  ~TestDirectory();
  TestDirectory(const TestDirectory&) = delete;
  TestDirectory& operator=(const TestDirectory&) = delete;

  const std::string& path() const { return path_; }
  std::string operator/(const std::string& name) const { return path_ + "/" + name; }
  bool is_mount_point() const;  // A stale mount counts.
  // Like umount(8), these do not wait for a daemon.
  void unmount() const;
  void detach() const;

 private:
  std::string path_;
};

class MountedPool {
 public:
  // Mounts a new pool with these -o options.
  explicit MountedPool(const std::string& options = "", std::uint64_t size_bytes = 64 << 20,
                       TestPool::Backing backing = TestPool::kAny);
  // Stops the daemon, and fails the test if it had died or does not exit cleanly.
  ~MountedPool();
  MountedPool(const MountedPool&) = delete;
  MountedPool& operator=(const MountedPool&) = delete;

  const std::string& path() const { return directory_.path(); }
  std::string operator/(const std::string& name) const { return directory_ / name; }
  const TestDirectory& directory() const { return directory_; }
  const TestPool& pool() const { return pool_; }
  pid_t pid() const { return daemon_->pid(); }
  std::string log() const;  // Of every daemon so far.

  // Without options, these use the last ones.
  void mount(const std::optional<std::string>& options = {});
  void remount(const std::optional<std::string>& options = {});
  // Waits for the daemon too, which must exit with 0.
  void unmount();
  // Signals the daemon, waits for it, and returns its status. A stale mount is left for mount(), or
  // the end of the test, to clear.
  int kill(int signal);

  Finished shell(const std::string& script) const { return run_shell(script, path()); }
  // fsck.pmfuse -n, once the daemon is gone.
  Finished fsck() const;

 private:
  int reap();

  TestPool pool_;
  TestDirectory directory_;
  std::string options_;
  std::string earlier_log_;
  std::optional<Child> daemon_;
};

}  // namespace pmfuse
