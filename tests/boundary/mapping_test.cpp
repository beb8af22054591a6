// Stores through a mapping, which reach the daemon late, and the calls that must not overtake them.

#include "boundary/fixture.h"

namespace pmfuse {
namespace {

class MappedStores : public MappingTest {};
PMFUSE_FOR_EACH_CACHE_MODE(MappedStores);

TEST_P(MappedStores, ToolsThatSkipHolesCopyThem) {
  const MountedPool mount(cache());
  const TestDirectory outside;
  ASSERT_THAT(mount.shell("pmfusectl coffer create other"), Succeeds());
  for (const std::string prepare : {"truncate -s 1M db", "fallocate -l 1M db"}) {
    for (const std::string copy :
         {"cp db $OUT; cat $OUT", "cp --sparse=always db $OUT; cat $OUT",
          "tar -Scf - db | tar -xOf -", "mv db other/db; cat other/db", "cp db copy; cat copy"}) {
      ASSERT_THAT(mount.shell("rm -f db; " + prepare + "; cat db > /dev/null"), Succeeds());
      const FileMapping db(mount / "db");
      db.store(500'000, "hello");
      EXPECT_THAT(mount.shell(fmt::format("OUT={}; ({}) | tr -d '\\0'", outside / "out", copy)),
                  Prints("hello"))
          << prepare << "; " << copy;
    }
  }
}

TEST_P(MappedStores, CountAsBlocksAndAsData) {
  const MountedPool mount(cache());
  const FileMapping file(make_sparse(mount / "file", 48 * kMiB));
  file.store(10 * kPage, "x");
  EXPECT_GE(stat_of(mount / "file").st_blocks * 512, kPage);
  if (GetParam() == "writeback") return;  // Seeking finds no holes there.

  const Descriptor reader = open_file(mount / "file", O_RDONLY);
  for (const off_t at : {11 * kPage, 2 * kPage, 40 * kMiB, 48 * kMiB - kPage}) {
    file.store(at, "x");
    EXPECT_EQ(lseek(reader.get(), at, SEEK_DATA), at);
    EXPECT_GT(lseek(reader.get(), at, SEEK_HOLE), at);
  }
  EXPECT_EQ(lseek(reader.get(), 20 * kMiB, SEEK_HOLE), 20 * kMiB);
}

TEST_P(MappedStores, ThatAreRefusedAtWritebackSignalAWriterWhoNeverAsks) {
  PMFUSE_TEST_NEEDS(geteuid() == 0, "only root can make a file immutable");
  MountedPool mount(cache());
  write_file(mount / "file", "text");
  EXPECT_EQ(status_of([&] {
              const FileMapping file(mount / "file");
              require(mount.shell("chattr +i file").status == 0, "chattr");
              file.store(0, "lost");
              syncfs(open_file(mount.path(), O_RDONLY).get());
              sleep(30);
            }),
            kDiedOfSigbus);
  mount.kill(SIGTERM);  // Its status says that not all was stored.
}

// Opening a sparse file for reading and writing has the kernel drop its pages.
TEST_P(MappedStores, ADropDuringAWriteLeavesNoOldBytesCached) {
  const MountedPool mount(cache());
  const std::string path = make_sparse(mount / "file", 4 * kMiB);
  const Descriptor writer = open_file(path, O_WRONLY);
  const Descriptor reader = open_file(path, O_RDONLY);
  const std::jthread opener([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      open_file(path, O_RDWR);
      read_at(reader, 0, kPage);
    }
  });
  for (int round = 0; round < 200; ++round) {
    const std::string data(kMiB, static_cast<char>(1 + round));
    must(pwrite(writer.get(), data.data(), data.size(), 0));
    ASSERT_TRUE(eventually([&] { return read_at(reader, 0, data.size()) == data; })) << round;
  }
}

TEST_P(MappedStores, NoNewNameOvertakesThem) {
  const std::function<int(const char*, const char*)> namings[] = {
      rename, [](const char* from, const char* to) { return unlink(to) | link(from, to); },
      [](const char* from, const char* to) {
        return renameat2(AT_FDCWD, to, AT_FDCWD, from, RENAME_EXCHANGE);
      }};
  MountedPool mount(cache() + "," + kLazy);
  const std::string content = noise(1, 3 * kPage + 5);
  for (const auto& name : namings) {
    ASSERT_THAT(mount.shell("rm -f new; echo old > config; sync config"), Succeeds());
    {
      const FileMapping file(make_sparse(mount / "new", std::ssize(content)));
      file.store(0, content);
      must(name((mount / "new").c_str(), (mount / "config").c_str()));
      must(fsync(open_file(mount.path(), O_RDONLY).get()));
      mount.kill(SIGKILL);
    }
    mount.mount();
    EXPECT_TRUE(read_file(mount / "config") == content);
  }
}

// Scattered, so that there are more requests than the kernel lets through at once.
void store_to_every_other_page(const FileMapping& file) {
  for (off_t at = 0; at < file.size(); at += 2 * kPage) file.store(at, "x");
}

TEST_P(MappedStores, ARenameStraightAfterMunmapWaitsForThem) {
  MountedPool mount(cache() + "," + kLazy);
  store_to_every_other_page(FileMapping(make_sparse(mount / "new", 16 * kMiB)));
  must(rename((mount / "new").c_str(), (mount / "config").c_str()));
  must(fsync(open_file(mount.path(), O_RDONLY).get()));
  crash_and_mount(mount);
  EXPECT_EQ(without_zeros(read_file(mount / "config")).size(), 8 * kMiB / kPage);
}

TEST_P(MappedStores, AnUnmountStraightAfterMunmapKeepsThem) {
  PMFUSE_TEST_NEEDS(geteuid() == 0, "only root can unmount with no helper in between");
  MountedPool mount(cache());
  for (const bool is_lazy : {false, true}) {
    const std::string path = make_sparse(mount / (is_lazy ? "lazy" : "plain"), 16 * kMiB);
    {
      const FileMapping file(path);
      store_to_every_other_page(file);
      if (is_lazy) must(umount2(mount.path().c_str(), MNT_DETACH));
    }
    if (!is_lazy) must(umount(mount.path().c_str()));
    EXPECT_EQ(mount.kill(0), 0);
    mount.mount();
    EXPECT_EQ(without_zeros(read_file(path)).size(), 8 * kMiB / kPage) << path;
  }
}

// The new daemon must take over the hold on the mount, and know when to let go of it.
TEST_P(MappedStores, AnUnmountAfterARestartKeepsThem) {
  PMFUSE_TEST_NEEDS(geteuid() == 0, "only root can unmount with no helper in between");
  MountedPool mount(cache());
  const std::string path = make_sparse(mount / "file", 4 * kMiB);
  {
    const FileMapping file(path);
    store_to_every_other_page(file);
    ASSERT_THAT(run({built_program("pmfusectl"), "restart", mount.path()}), Succeeds());
    must(umount2(mount.path().c_str(), MNT_DETACH));
    for (off_t at = 0; at < file.size(); at += 2 * kPage) file.store(at + 1, "y");
  }
  EXPECT_EQ(mount.kill(0), 0);
  mount.mount();
  EXPECT_EQ(without_zeros(read_file(path)).size(), 4 * kMiB / kPage);
}

TEST_P(MappedStores, HolesThatWereOnlyReadTakeNoSpace) {
  MountedPool mount(cache(), 64 * kMiB, TestPool::kFile);
  const std::string path = make_sparse(mount / "file", 200 * kMiB);
  const off_t free_before = free_bytes(mount.path());
  const struct stat before = stat_of(path);
  {
    const Descriptor file = open_file(path, O_RDWR);
    for (off_t at = 0; at < 100 * kMiB; at += kMiB)
      ASSERT_TRUE(read_at(file, at, kMiB) == std::string(kMiB, '\0'));
    // With a writeback cache, a file that is open for writing counts at least one page.
    const blkcnt_t least = cache() == "cache=writeback" ? kPage / 512 : 0;
    EXPECT_TRUE(eventually([&] { return stat_of(path).st_blocks == least; }));
    const FileMapping mapping(path);
    for (off_t at = 0; at < mapping.size(); at += 64 * kPage) ASSERT_EQ(mapping.data()[at], 0);
  }
  EXPECT_TRUE(eventually([&] { return free_bytes(mount.path()) >= free_before - 4 * kPage; }));
  mount.remount();
  const struct stat after = stat_of(path);
  EXPECT_EQ(after.st_blocks, 0);
  EXPECT_EQ(after.st_ctim.tv_nsec, before.st_ctim.tv_nsec);
}

TEST_P(MappedStores, WhatTheProgramAllocatedIsNotGivenBack) {
  MountedPool mount(cache());
  {
    const FileMapping mapping(make_sparse(mount / "file", kMiB));
    ASSERT_EQ(mapping.data()[0], 0);
    must(fallocate(open_file(mount / "file", O_WRONLY).get(), 0, kPage, 2 * kPage));
  }
  mount.remount();
  EXPECT_EQ(stat_of(mount / "file").st_blocks * 512, 2 * kPage);
}

TEST_P(MappedStores, ACrashLeavesOnlyWhatWasStoredOrAllocated) {
  for (const std::string mode : {"", "--direct"}) {
    if (!mode.empty() && GetParam() == "writeback") continue;  // It has no direct coffers.
    for (const bool runs_fsck : {false, true}) {
      MountedPool mount(cache(), 64 * kMiB, TestPool::kFile);
      ASSERT_THAT(mount.shell("pmfusectl coffer create " + mode + " c"), Succeeds());
      const std::string path = make_sparse(mount / "c/file", 8 * kMiB);
      {
        const FileMapping mapping(path);
        for (off_t at = 0; at < mapping.size(); at += kPage) ASSERT_EQ(mapping.data()[at], 0);
        mapping.store(kMiB, "kept");
        const Descriptor file = open_file(path, O_WRONLY);
        must(fallocate(file.get(), 0, kPage, 2 * kPage));
        must(fsync(file.get()));
        ASSERT_EQ(stat_of(path).st_blocks * 512, mapping.size());
        mount.kill(SIGKILL);
      }
      if (runs_fsck) {
        ASSERT_THAT(run({built_program("fsck.pmfuse"), "-y", mount.pool().path()}), Succeeds());
      }
      mount.mount();
      EXPECT_TRUE(eventually([&] { return stat_of(path).st_blocks * 512 == 3 * kPage; })) << mode;
      EXPECT_EQ(without_zeros(read_file(path)), "kept");
    }
  }
}

class MappedHoles : public MountTest {};

TEST_F(MappedHoles, AreGivenBackAfterARepair) {
  const MountedPool mount("", 32 * kMiB, TestPool::kFile);
  ASSERT_THAT(mount.shell("pmfusectl coffer create c; touch c/a-name-to-spoil; sync c"),
              Succeeds());
  const std::string path = make_sparse(mount / "c/file", kMiB);
  {
    const FileMapping mapping(path);
    ASSERT_EQ(mapping.data()[0], 0);
    const off_t name = static_cast<off_t>(read_file(mount.pool().path()).find("a-name-to-spoil"));
    must(pwrite(open_file(mount.pool().path(), O_WRONLY).get(), "X", 1, name));
    EXPECT_THAT(mount.shell("pmfusectl coffer check --repair c || true").output,
                HasSubstr("a-name"));
  }
  EXPECT_TRUE(eventually([&] { return stat_of(path).st_blocks == 0; }));
}

class WritebackCache : public MountTest {};

TEST_F(WritebackCache, AFileThatIsStillOpenIsNotTakenForAHole) {
  const MountedPool mount("cache=writeback");
  // The shell's descriptor is closed by each child, so the writer is a program of its own.
  Child writer([&] {
    const Descriptor file = open_file(mount / "log", O_WRONLY | O_CREAT);
    must(ftruncate(file.get(), kMiB));
    stat_of(mount / "log");  // The kernel must not keep what this says.
    must(pwrite(file.get(), "hello", 5, 500'000));
    std::puts("written");
    std::fflush(stdout);
    return pause();
  });
  ASSERT_TRUE(eventually([&] { return !writer.output().empty(); }));
  EXPECT_GT(stat_of(mount / "log").st_blocks, 0);
  EXPECT_THAT(mount.shell("tar -Scf - log | tar -xOf - | tr -d '\\0'"), Prints("hello"));
}

TEST_F(WritebackCache, AFileThatIsAllHolesCountsNoBlocksOnceItIsClosed) {
  const MountedPool mount("cache=writeback");
  {
    const Descriptor file = open_file(mount / "sparse", O_WRONLY | O_CREAT);
    must(ftruncate(file.get(), kMiB));
    EXPECT_GT(stat_of(mount / "sparse").st_blocks, 0);
  }
  EXPECT_TRUE(eventually([&] { return stat_of(mount / "sparse").st_blocks == 0; }));
}

}  // namespace
}  // namespace pmfuse
