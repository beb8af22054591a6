// Each option has the effect that the manual gives it.

#include <dirent.h>

#include <csignal>

#include "mount/helpers.h"

namespace pmfuse {
namespace {

class Options : public MountTest {};

TEST_F(Options, TakesWhatMountPassesFromFstab) {
  const MountedPool mount(
      "defaults,noauto,nofail,_netdev,user=alice,comment=x,x-systemd.automount,lazytime,,"
      "X-note=\"a,b\",ro,rw,suid,nosuid,nodev,noexec,strictatime,noatime,default_permissions");
  EXPECT_THAT(mount_entry(mount.path()), HasSubstr(" fuse.pmfuse rw,nosuid,nodev,noexec,noatime,"));
  EXPECT_THAT(mount.shell("cp /bin/true .; ./true"), FailsWith(126, "Permission denied"));
}

TEST_F(Options, ReadOnlyWritesNothingEvenAfterACrash) {
  MountedPool mount("", 16 << 20, TestPool::kFile);
  ASSERT_THAT(mount.shell("mkdir d; echo kept > d/file; sync d/file; echo perhaps > other"),
              Succeeds());
  mount.kill(SIGKILL);
  const std::string before = read_file(mount.pool().path());

  mount.mount("ro,strictatime");
  EXPECT_THAT(mount.shell("ls -lR >/dev/null; df . >/dev/null; pmfusectl sync .; cat d/file"),
              Prints("kept\n"));
  EXPECT_THAT(mount.shell("touch new"), FailsWith(1, "Read-only file system"));
  mount.unmount();
  EXPECT_TRUE(read_file(mount.pool().path()) == before);
}

class Durability : public InEachCacheMode<MountTest> {};
PMFUSE_FOR_EACH_CACHE_MODE(Durability);

TEST_P(Durability, SyncNeedsNoFsync) {
  MountedPool mount(cache() + ",sync," + kLazy);
  must(mkdir((mount / "directory").c_str(), 0755));
  const Descriptor file = open_file(mount / "directory/file", O_WRONLY | O_CREAT);
  must(write(file.get(), "text", 4));
  mount.kill(SIGKILL);
  mount.mount();
  EXPECT_EQ(read_file(mount / "directory/file"), "text");
}

TEST_P(Durability, SynchronousWritesAreDurableAndOthersNeedNotBe) {
  alignas(4096) static const char kPage[4096] = "text";
  MountedPool mount(cache() + "," + kLazy);
  for (const int flags : {0, O_SYNC, O_DSYNC, O_DSYNC | O_DIRECT, O_DSYNC | O_APPEND}) {
    const std::string path = mount / std::to_string(flags);
    const Descriptor file = open_file(path, O_WRONLY | O_CREAT | flags);
    must(write(file.get(), kPage, sizeof kPage));
    mount.kill(SIGKILL);
    mount.mount();
    if (flags == 0) {
      EXPECT_NE(access(path.c_str(), F_OK), 0) << "this test cannot tell durable from not";
    } else {
      EXPECT_EQ(read_file(path), std::string(kPage, sizeof kPage)) << flags;
    }
  }
}

TEST_F(Options, ThePersisterNeedsNoPrompting) {
  MountedPool mount("persist_interval=20ms,persisters=2,threads=3,busy_poll=0,write_split=256");
  EXPECT_EQ(statistic(mount.path(), "threads"), 3);
  write_file(mount / "file", noise(1, 50'000));
  EXPECT_TRUE(eventually([&] { return statistic(mount.path(), "backlog.records") == 0; }));
  EXPECT_GT(statistic(mount.path(), "medium.fences"), 40'000 / 256);
  mount.kill(SIGKILL);
  mount.mount();
  EXPECT_TRUE(read_file(mount / "file") == noise(1, 50'000));
}

TEST_F(Options, FlushNoneFlushesNothing) {
  MountedPool mount("flush=none");
  ASSERT_THAT(mount.shell("touch a; sync a"), Succeeds());
  EXPECT_EQ(statistic(mount.path(), "medium.flushed_lines"), 0);
  mount.remount("flush=cacheline");
  EXPECT_GT(statistic(mount.path(), "medium.flushed_lines"), 0);
}

TEST_F(Options, AccessTimes) {
  MountedPool mount;
  const std::string file = mount / "file";
  write_file(file, noise(1, 8192));
  // Whether a read on a new mount moves an access time that is `age` seconds old.
  const auto read_moves = [&](const std::string& options, int age) {
    const timespec times[] = {{time(nullptr) - age}, {time(nullptr) - 1000}};
    must(utimensat(AT_FDCWD, file.c_str(), times, 0));
    mount.remount(options);
    read_file(file);
    return stat_of(file).st_atime != times[0].tv_sec;
  };
  EXPECT_TRUE(read_moves("relatime", 2000));
  EXPECT_FALSE(read_moves("relatime", -100));
  EXPECT_FALSE(read_moves("noatime", 2000));
  EXPECT_TRUE(read_moves("strictatime", -100));

  const timespec first = stat_of(file).st_atim;
  EXPECT_TRUE(eventually([&] {
    read_file(file);
    return stat_of(file).st_atim.tv_nsec != first.tv_nsec;
  })) << "under strictatime the page cache must not hide a read";
}

TEST_F(Options, SomeReadsLeaveTheAccessTime) {
  MountedPool mount;
  ASSERT_THAT(mount.shell("mkdir d; seq 999 > f; touch -a -d @5 d f"), Succeeds());
  mount.remount("nodiratime");
  EXPECT_THAT(mount.shell("ls d; dd if=f of=/dev/null iflag=noatime status=none; stat -c %X d f"),
              Prints("5\n5\n"));
  const auto list = [&](int flags) {
    mount.remount("diratime");
    char entries[1024];
    must(getdents64(open_file(mount / "d", flags).get(), entries, sizeof entries));
    return stat_of(mount / "d").st_atime;
  };
  EXPECT_EQ(list(O_RDONLY | O_NOATIME), 5);
  EXPECT_GT(list(O_RDONLY), 5);
}

TEST_F(Options, CacheModesDifferInWhatReachesTheDaemon) {
  MountedPool mount;
  // Requests for 100 appends of a page, and then 100 reads of the first.
  const auto requests = [&](const std::string& mode) {
    mount.remount("cache=" + mode);
    const Descriptor file = open_file(mount / mode, O_RDWR | O_CREAT);
    char page[4096] = {};
    for (int i = 0; i < 100; ++i) must(write(file.get(), page, sizeof page));
    for (int i = 0; i < 100; ++i) must(pread(file.get(), page, sizeof page, 0));
    return std::pair(statistic(mount.path(), "requests.write"),
                     statistic(mount.path(), "requests.read"));
  };
  using testing::Lt;
  using testing::Pair;
  EXPECT_THAT(requests("writethrough"), Pair(100, 0));
  EXPECT_THAT(requests("none"), Pair(100, 100));
  EXPECT_THAT(requests("writeback"), Pair(Lt(50), 0));
}

TEST(Help, EveryOptionIsInTheManualPage) {
  const Finished help = run({built_program("pmfuse"), "--help"});
  ASSERT_THAT(help, Succeeds());
  const std::string page = read_file(PMFUSE_SOURCE_DIR "/docs/man/pmfuse.8.scd");
  std::istringstream lines(help.output.substr(help.output.find("Mount options:")));
  int options = 0;
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with("  ")) continue;
    EXPECT_THAT(page, HasSubstr("*" + line.substr(2, line.find_first_of("= ", 2) - 2)));
    ++options;
  }
  EXPECT_GT(options, 10);
}

}  // namespace
}  // namespace pmfuse
