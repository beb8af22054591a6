// Tests against the real daemon: a pool, mounted by the pmfuse of this build.
// Link the target `mounted_pool`.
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

#include <optional>
#include <string>

#include <gtest/gtest.h>

#include "support/child.h"
#include "support/files.h"
#include "support/needs.h"
#include "support/test_pool.h"

namespace pmfuse {

// Skips its tests, with the reason, where nothing can be mounted. With CI=true they fail instead.
class MountTest : public testing::Test {
 protected:
  void SetUp() override;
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

  // For the next mount, in place of this build's pmfuse.
  void use_program(const std::string& path) { program_ = path; }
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
  std::string program_ = built_program("pmfuse");
  std::string options_;
  std::string earlier_log_;
  std::optional<Child> daemon_;
};

}  // namespace pmfuse
