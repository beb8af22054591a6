// A client learns of a change to the mounts with no help from the daemon's threads.

#include "direct/daemon/mount_alarm.h"

#include <poll.h>
#include <sched.h>
#include <sys/mount.h>

#include <absl/cleanup/cleanup.h>

#include "coffers/client.h"

namespace pmfuse {
namespace {

class MountChanges : public MountTest {};

void hear_of_mounts(const std::string& directory) {
  const MountBlock block = MountBlock::create(8 * kMebi).value();
  std::optional<MountAlarm> alarm(std::in_place, block);
  // It also rings when another test removes a mount point of which this namespace has a copy.
  const auto set_alarm = [&] {
    std::uint64_t stamp = block.mounts_stamp();
    for (int attempt = 0; stamp == 0 && attempt < 100; ++attempt, stamp = block.mounts_stamp())
      alarm->set();
    return stamp;
  };
  if (set_alarm() == 0) GTEST_SKIP() << "this kernel refuses such an io_uring";
  for (int round = 0; round < 3; ++round) {
    const std::uint64_t before = set_alarm();
    must(mount("none", directory.c_str(), "tmpfs", 0, nullptr));
    EXPECT_EQ(block.mounts_stamp(), 0);
    pollfd bell{alarm->bell(), POLLIN};
    EXPECT_EQ(poll(&bell, 1, 30000), 1);
    EXPECT_GT(set_alarm(), before);
  }
  alarm.reset();
  EXPECT_EQ(block.mounts_stamp(), 0);
}

TEST(MountAlarms, RingsBeforeTheMountReturns) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can mount";
  const TestDirectory directory;
  Child child([&] {
    // Its mounts end with its namespace.
    must(unshare(CLONE_NEWNS));
    must(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr));
    hear_of_mounts(directory.path());
    return IsSkipped() ? 2 : HasFailure() ? 1 : 0;
  });
  const Finished finished = child.wait();
  if (finished.status == 2) GTEST_SKIP() << "this kernel refuses such an io_uring";
  EXPECT_THAT(finished, Succeeds());
}

TEST_F(MountChanges, AClientSeesNewFlagsAtOnceEvenIfTheDaemonIsStopped) {
  PMFUSE_TEST_NEEDS(geteuid() == 0, "only root can mount");
  const MountedPool pool("", 32 * kMebi);
  const TestClient client(pool.path());
  const auto is_read_only = [&] {
    const Attachment::Call call(client.attachment());
    return (client.attachment().mount_flags() & ST_RDONLY) != 0;
  };
  for (const bool wanted : {true, false, true, false}) {
    ASSERT_NE(is_read_only(), wanted);
    must(kill(pool.pid(), SIGSTOP));
    const absl::Cleanup go_on = [&] { kill(pool.pid(), SIGCONT); };
    must(mount(nullptr, pool.path().c_str(), nullptr,
               MS_REMOUNT | MS_BIND | (wanted ? MS_RDONLY : 0), nullptr));
    EXPECT_EQ(is_read_only(), wanted);
  }
}

}  // namespace
}  // namespace pmfuse
