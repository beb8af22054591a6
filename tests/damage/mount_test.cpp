// Damage as a user meets it: through a mount, and then with fsck.pmfuse.
#include <csignal>

#include <gmock/gmock.h>

#include "fsck/injuries.h"
#include "support/mounted_pool.h"

namespace pmfuse {
namespace {

using testing::HasSubstr;

class DamagedMount : public MountTest {
 protected:
  static void replace_pool(MountedPool& mount, const Medium& medium) {
    mount.unmount();
    write_file(mount.pool().path(),
               {reinterpret_cast<const char*>(medium.bytes_at(0)), medium.size_bytes()});
  }
};

TEST_F(DamagedMount, FailsOneFileAndWorksAgainAfterARepair) {
  MountedPool mount("", kSampleBytes, TestPool::kFile);
  replace_pool(mount, *injury_named("DestroyedFile").on(Sample::kClean));
  mount.mount();
  EXPECT_THAT(mount.shell("cat big").output, HasSubstr("Input/output error"));
  EXPECT_THAT(mount.log(), HasSubstr("damage at offset"));
  EXPECT_EQ(read_file(mount / "dir/a"), pattern_for("a", 5000));
  EXPECT_THAT(mount.shell("touch new").output, HasSubstr("Read-only file system"));
  mount.kill(SIGTERM);

  const Finished repair = run({built_program("fsck.pmfuse"), "-y", mount.pool().path()});
  EXPECT_EQ(repair.status, 1) << repair;
  EXPECT_THAT(repair.output, HasSubstr("/big: the inode is destroyed"));
  mount.mount();
  const std::string big = pattern_for("big", 34 * kPageBytes + 5);
  EXPECT_TRUE(mount.shell("touch new; cat lost+found/*.data").output.starts_with(big));
}

TEST_F(DamagedMount, ReadOnlyWritesNothingAfterACrash) {
  MountedPool mount("", kSampleBytes, TestPool::kFile);
  replace_pool(mount, *sample_image(Sample::kCrashed).restore());
  const std::string before = read_file(mount.pool().path());
  mount.mount("ro");
  EXPECT_EQ(mount.shell("test -p dir/sub/moved; test ! -e fifo; cat big >/dev/null").status, 0);
  mount.unmount();
  EXPECT_TRUE(read_file(mount.pool().path()) == before);
}

TEST_F(DamagedMount, OutlivesTheLossOfPartOfThePool) {
  MountedPool mount("", 8 << 20, TestPool::kFile);
  write_file(mount / "small", "text");
  write_file(mount / "large", pattern_for("large", 5 << 20));
  mount.remount();
  ASSERT_EQ(::truncate(mount.pool().path().c_str(), 3 * kExtentBytes), 0);
  EXPECT_THAT(mount.shell("cat large >/dev/null").output, HasSubstr("Input/output error"));
  EXPECT_EQ(read_file(mount / "small"), "text");
  EXPECT_LT(mount.kill(SIGTERM), 128);
}

TEST_F(DamagedMount, FsckRefusesAMountedPool) {
  const MountedPool mount;
  for (const char* flag : {"-n", "-y"}) {
    const Finished fsck = run({built_program("fsck.pmfuse"), flag, mount.pool().path()});
    EXPECT_EQ(fsck.status, 8) << fsck;
  }
}

}  // namespace
}  // namespace pmfuse
