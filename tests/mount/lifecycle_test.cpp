// Starting, stopping, and the pool's lock in between.

#include <csignal>
#include <filesystem>
#include <thread>

#include <fmt/format.h>

#include "mount/helpers.h"

namespace pmfuse {
namespace {

class Lifecycle : public MountTest {};

Finished mount_in_background(const std::string& pool, const TestDirectory& on,
                             const std::string& options) {
  return run({built_program("pmfuse"), pool, on.path(), "-o", options});
}

void wait_for_lock(const std::string& pool) {
  must(flock(open_file(pool, O_RDONLY).get(), LOCK_EX));
}

TEST_F(Lifecycle, ReturnsWithAUsableMountAndLeavesTheTerminal) {
  const TestDirectory pools;
  const TestDirectory directory;
  // The pipe would hold the shell up if the daemon kept its end.
  const Finished started = run_shell(
      "pmfuse 'a,b c.pool' " + directory.path() + " -o size=16M 2>&1 | cat", pools.path());
  ASSERT_THAT(started, Succeeds());
  EXPECT_THAT(started.output, HasSubstr("formatted a,b c.pool as a new pool of 16 MiB"));
  EXPECT_THAT(started.output, testing::ContainsRegex("mounted .*a power cut"));
  EXPECT_THAT(mount_entry(directory.path()),
              testing::StartsWith(pools / "a,b\\040c.pool " + directory.path() + " fuse.pmfuse "));
  write_file(directory / "file", "text");

  const auto daemon = static_cast<pid_t>(statistic(directory.path(), "pid"));
  EXPECT_EQ(getsid(daemon), daemon);
  EXPECT_EQ(std::filesystem::read_symlink(fmt::format("/proc/{}/cwd", daemon)), "/");
  directory.unmount();
  wait_for_lock(pools / "a,b c.pool");
}

TEST_F(Lifecycle, MountStraightAfterUnmountWaitsAndFindsEverything) {
  const TestPool pool(64 << 20, TestPool::kFile);
  const TestDirectory directory;
  for (int round = 0; round < 8; ++round) {
    ASSERT_THAT(mount_in_background(pool.path(), directory, kLazy), Succeeds());
    for (int i = 0; i < 200; ++i) {
      const std::string file = directory / std::to_string(i);
      if (round > 0) {
        ASSERT_EQ(read_file(file), noise(round - 1, 40 * i));
      }
      write_file(file, noise(round, 40 * i));
    }
    directory.unmount();
  }
  wait_for_lock(pool.path());
}

TEST_F(Lifecycle, MountWaitsForADaemonThatHasYetToNoticeItsUnmount) {
  MountedPool first(kLazy);
  const TestDirectory directory;
  write_file(first / "file", "text");
  must(kill(first.pid(), SIGSTOP));
  first.directory().detach();
  const MountedPool stranger;  // It is likely to get the device number that the first had.
  Child second({built_program("pmfuse"), first.pool().path(), directory.path()});
  EXPECT_TRUE(eventually([&] { return !second.output().empty(); }));
  EXPECT_THAT(second.output(), HasSubstr("waiting for"));

  EXPECT_EQ(first.kill(SIGCONT), 0);
  ASSERT_THAT(second.wait(), Succeeds());
  EXPECT_EQ(read_file(directory / "file"), "text");
  directory.unmount();
  wait_for_lock(first.pool().path());
}

TEST_F(Lifecycle, StopSignalsPersistEverythingAndUnmount) {
  MountedPool mount(kLazy);
  for (const int signal : {SIGTERM, SIGINT, SIGHUP}) {
    write_file(mount / "file", noise(signal, 100'000));
    EXPECT_EQ(mount.kill(signal), 0);
    EXPECT_FALSE(mount.directory().is_mount_point());
    EXPECT_THAT(mount.fsck(), Succeeds());
    mount.mount();
    EXPECT_TRUE(read_file(mount / "file") == noise(signal, 100'000));
  }
}

class DirtyPages : public InEachCacheMode<MountTest> {
 protected:
  // Has `stop` end the daemon while one file is open and another mapped, neither of them synced.
  static void expect_kept_by(const std::string& options,
                             const std::function<void(MountedPool&)>& stop) {
    MountedPool mount(cache() + "," + kLazy + options);
    const std::string content = noise(1, 8 << 20);
    const Descriptor mapped = open_file(mount / "mapped", O_RDWR | O_CREAT);
    must(ftruncate(mapped.get(), static_cast<off_t>(content.size())));
    void* pages = mmap(nullptr, content.size(), PROT_WRITE, MAP_SHARED, mapped.get(), 0);
    if (pages == MAP_FAILED && errno == ENODEV && GetParam() == "none") {
      GTEST_SKIP() << "this kernel has no shared mappings without a page cache";
    }
    ASSERT_NE(pages, MAP_FAILED);
    const Descriptor written = open_file(mount / "written", O_WRONLY | O_CREAT);
    ASSERT_EQ(write(written.get(), content.data(), content.size()), content.size());
    // Every other page, which makes more requests than the kernel lets through at once.
    std::string expected(content.size(), '\0');
    for (std::size_t at = 0; at < content.size(); at += 8192) {
      static_cast<char*>(pages)[at] = expected[at] = 'x';
    }

    stop(mount);
    munmap(pages, content.size());
    mount.mount();
    EXPECT_TRUE(read_file(mount / "written") == content);
    EXPECT_TRUE(read_file(mount / "mapped") == expected);
  }
};
PMFUSE_FOR_EACH_CACHE_MODE(DirtyPages);

TEST_P(DirtyPages, SurviveSigterm) {
  expect_kept_by("", [](MountedPool& mount) { EXPECT_EQ(mount.kill(SIGTERM), 0); });
}

// In this process, since a child would write the pages back as it closed its copies of the files.
TEST_P(DirtyPages, SurviveSigkillAfterASync) {
  expect_kept_by(",threads=1", [](MountedPool& mount) {
    EXPECT_TRUE(sync_mount(mount.path()));
    mount.kill(SIGKILL);
  });
}

TEST_F(Lifecycle, ServesOpenFilesAfterALazyUnmountAndSparesTheNextMount) {
  MountedPool old_mount;
  const TestPool next_pool(16 << 20, TestPool::kFile);
  {
    const Descriptor file = open_file(old_mount / "file", O_WRONLY | O_CREAT);
    old_mount.directory().detach();
    ASSERT_THAT(mount_in_background(next_pool.path(), old_mount.directory(), "rw"), Succeeds());
    EXPECT_EQ(write(file.get(), "late", 4), 4);
    EXPECT_EQ(old_mount.kill(SIGTERM), 0);
  }
  EXPECT_THAT(mount_entry(old_mount.path()), HasSubstr(next_pool.path()));
  old_mount.mount();
  EXPECT_EQ(read_file(old_mount / "file"), "late");
}

TEST_F(Lifecycle, NoThreadRunsWhileIdle) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "ThreadSanitizer has a thread of its own that wakes on a timer";
#endif
  const MountedPool mount;
  ASSERT_THAT(mount.shell("seq 100 | xargs touch; rm 1*"), Succeeds());
  // A sleeping thread that wakes is switched out again, and one that spins gains run time.
  const auto activity = [&] {
    return run_shell("cat */schedstat; grep ctxt_switches */status",
                     fmt::format("/proc/{}/task", mount.pid()))
        .output;
  };
  // A thread that ends during the look spoils it.
  ASSERT_TRUE(eventually([&] { return testing::Value(activity(), HasSubstr("ctxt_switches")); }));
  EXPECT_TRUE(eventually([&] {
    const std::string before = activity();
    std::this_thread::sleep_for(std::chrono::milliseconds(1200));
    return activity() == before;
  }));
}

TEST_F(Lifecycle, OutputThatCannotBeWrittenIsAFailureAndNoCrash) {
  const MountedPool mount;
  for (const auto& [command, status] :
       {std::pair("mkfs.pmfuse --size 16M pool", 1), std::pair("fsck.pmfuse pool", 8),
        std::pair("pmfusectl stats .", 1), std::pair("pmfusectl stats --json .", 1),
        std::pair("pmfusectl inspect --json pool", 1)}) {
    const Finished finished = mount.shell(std::string(command) + " >/dev/full");
    EXPECT_EQ(finished.status, status) << command;
    EXPECT_THAT(finished.output, HasSubstr("No space left on device")) << command;
  }
}

TEST_F(Lifecycle, AnOrdinaryFileIsMsyncedUnlessToldOtherwise) {
  const TestDirectory pools;
  const TestDirectory directory;
  if (run_shell("stat -f -c %T .", pools.path()).output == "tmpfs\n") {
    GTEST_SKIP() << "/tmp is in memory";
  }
  EXPECT_THAT(mount_in_background(pools / "pool", directory, "size=8M").output,
              HasSubstr("ordinary file, one msync per batch"));
  write_file(directory / "file", "text");
  directory.unmount();
  const Finished again = mount_in_background(pools / "pool", directory, "size=1G,flush=cacheline");
  EXPECT_THAT(again.output, HasSubstr("stays at 8 MiB"));
  EXPECT_THAT(again.output, HasSubstr("can corrupt the pool"));
  EXPECT_EQ(read_file(directory / "file"), "text");
  directory.unmount();
  wait_for_lock(pools / "pool");
}

}  // namespace
}  // namespace pmfuse
