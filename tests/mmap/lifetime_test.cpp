// Mappings and the daemon: what must wait for them, and what happens when it goes first.
#include <csignal>

#include "mmap/fixture.h"
#include "support/needs.h"

namespace pmfuse::mmap_test {
namespace {

using testing::HasSubstr;

// Keeps storing to a mapping that reaches past the end of its file, which it has closed.
class Storer : public Child {
 public:
  explicit Storer(const std::string& path)
      : Child({built_program("pmfusectl"), "run", "--", "/usr/bin/python3", "-uc", R"(
import ctypes, os, sys, time
libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_void_p
fd = os.open(sys.argv[1], os.O_RDWR)
size = os.fstat(fd).st_size
address = libc.mmap(None, ctypes.c_size_t(8 << 20), 3, 0x80003, fd, ctypes.c_long(0))
os.close(fd)
ctypes.memset(address, ord("m"), size)
print("mapped")
while True:
    ctypes.memset(address, ord("m"), 8 << 20)
    time.sleep(0.01)
)",
               path}) {
    require(eventually([&] { return !output().empty() || has_exited(); }) && output() == "mapped\n",
            output());
  }

  void end() {
    signal(SIGKILL);
    wait();
  }
};

class MmapLifetime : public MountTest {};

TEST_F(MmapLifetime, NothingThatCouldFreeItsPagesGoesAhead) {
  MountedPool mount;
  ASSERT_EQ(mount.shell("pmfusectl coffer create k; head -c 3M /dev/urandom >k/f").status, 0);
  Storer storer(mount / "k/f");
  if (geteuid() == 0) {
    const Finished remounted =
        run({built_program("pmfuse"), mount.pool().path(), mount.path(), "-o", "remount,ro"});
    EXPECT_THAT(remounted.output, HasSubstr("mapped directly"));
  }
  EXPECT_THAT(mount.shell("pmfusectl coffer delete --force k").output, HasSubstr("in use"));
  EXPECT_NE(run_shell("fusermount3 -u " + mount.path()).status, 0);
  const Finished allowed =
      mount.shell("pmfusectl coffer check k; pmfusectl compact .; pmfusectl sync .");
  EXPECT_EQ(allowed.status, 0) << allowed;
  storer.end();
  const Finished repaired = mount.shell("pmfusectl coffer check --repair k; stat --format %b k/f");
  EXPECT_THAT(repaired.output, testing::EndsWith("\n6144\n"));
  EXPECT_TRUE(read_file(mount / "k/f") == std::string(3 * kMiB, 'm'));
}

class MmapAfterTheDaemon : public MountTest, public testing::WithParamInterface<int> {};

TEST_P(MmapAfterTheDaemon, KeepsTheNextMountOutAndLosesNothing) {
  MountedPool mount;
  write_file(mount / "f", pattern(3 * kMiB));
  Storer storer(mount / "f");
  mount.kill(GetParam());
  const Finished refused = mount.fsck();
  EXPECT_NE(refused.status, 0);
  EXPECT_THAT(refused.output,
              HasSubstr("still mapped directly by python3 (pid " + std::to_string(storer.pid())));
  storer.end();
  EXPECT_EQ(mount.fsck().status, 0) << mount.fsck();
  mount.mount();
  EXPECT_TRUE(eventually([&] { return mount.shell("stat --format %b f").output == "6144\n"; }));
  ASSERT_EQ(truncate((mount / "f").c_str(), 8 * kMiB), 0);
  EXPECT_TRUE(read_file(mount / "f") == std::string(3 * kMiB, 'm') + std::string(5 * kMiB, '\0'));
}
INSTANTIATE_TEST_SUITE_P(Signals, MmapAfterTheDaemon, testing::Values(SIGKILL, SIGTERM),
                         [](const auto& each) { return sigabbrev_np(each.param); });

}  // namespace
}  // namespace pmfuse::mmap_test
