// What happens in one coffer stays there: its quota, its backlog and its mode.

#include <csignal>

#include "coffers/fixture.h"

namespace pmfuse {
namespace {

class Isolation : public MountTest {};
class Quota : public InEachCacheMode<MountTest> {};
PMFUSE_FOR_EACH_CACHE_MODE(Quota);

TEST_P(Quota, BindsOneCofferAndShowsInDf) {
  MountedPool mount(cache());
  ASSERT_THAT(mount.shell("pmfusectl coffer create --quota 8M c; mkdir c/d\n"
                          "pmfusectl coffer create other; pmfusectl coffer create c/inner"),
              Succeeds());
  EXPECT_THAT(mount.shell("df --output=size -B1M c c/d | xargs"), Prints("1M-blocks 8 8\n"));
  EXPECT_GT(free_bytes_at(mount / "other"), 40 * kMebi);

  const std::string fill = "dd if=/dev/zero bs=1M count=9 conv=fsync status=none of=";
  EXPECT_THAT(mount.shell(fill + "c/big"), FailsWith(1, "Disk quota exceeded"));
  EXPECT_LT(free_bytes_at(mount / "c"), kMebi / 8);
  // Zeros need space even where a hole reads the same.
  EXPECT_THAT(mount.shell("truncate -s 20M c/big\n" + fill + "c/big seek=10 conv=notrunc"),
              FailsWith(1, "Disk quota exceeded"));
  for (const std::string file : {"big", "other/big", "c/inner/big"}) {
    EXPECT_THAT(mount.shell(fill + file), Succeeds());
  }
  ASSERT_THAT(mount.shell("pmfusectl coffer set --quota 12M c"), Succeeds());
  EXPECT_THAT(mount.shell(fill + "c/big"), Succeeds());
  expect_sound(mount);
}

TEST_P(Quota, ComesBackAsSoonAsAFileIsRemoved) {
  const MountedPool mount(cache());
  ASSERT_THAT(mount.shell("pmfusectl coffer create --quota 8M c"), Succeeds());
  for (int round = 0; round < 100; ++round) {
    ASSERT_EQ(fallocate(open_file(mount / "c/big", O_WRONLY | O_CREAT).get(), 0, 0, 6 * kMebi), 0);
    must(unlink((mount / "c/big").c_str()));
  }
}

TEST_F(Isolation, LinksAndRenamesStayInsideSoMvCopies) {
  MountedPool mount;
  ASSERT_THAT(mount.shell("pmfusectl coffer create a; pmfusectl coffer create b\n"
                          "mkdir a/d; echo text > a/d/file"),
              Succeeds());
  const std::string file = mount / "a/d/file";
  for (const std::string to : {"b/file", "file"}) {
    EXPECT_EQ(error_of(link(file.c_str(), (mount / to).c_str())), EXDEV);
    EXPECT_EQ(error_of(rename(file.c_str(), (mount / to).c_str())), EXDEV);
  }
  EXPECT_THAT(mount.shell("mv a/d b; cp b/d/file a; ls a; cat a/file b/d/file"),
              Prints("file\ntext\ntext\n"));
  expect_sound(mount);
}

TEST_F(Isolation, AnFsyncLeavesAnotherCoffersBacklogAlone) {
  MountedPool mount(kLazy);
  // In one coffer the fsync would have to persist the rename, and all that came before it.
  ASSERT_THAT(mount.shell("pmfusectl coffer create busy; pmfusectl coffer create calm\n"
                          "mkdir busy/d; seq -f busy/d/%g 50 | xargs touch; mv busy/d busy/e"),
              Succeeds());
  const std::uint64_t backlog = statistic(mount.path(), "backlog.records");
  ASSERT_GE(backlog, 50);
  ASSERT_THAT(mount.shell("echo text > calm/file; sync calm/file"), Succeeds());
  EXPECT_GE(statistic(mount.path(), "backlog.records"), backlog);
  mount.kill(SIGKILL);
  mount.mount();
  EXPECT_THAT(mount.shell("ls busy; cat calm/file"), Prints("text\n"));
}

TEST_F(Isolation, EachCofferHasItsOwnMode) {
  MountedPool mount(kLazy);
  ASSERT_THAT(mount.shell(R"(
      pmfusectl coffer create --mode sync born; pmfusectl coffer create lazy
      pmfusectl coffer create turned; touch turned/before; pmfusectl coffer set --mode sync turned
      touch born/file lazy/file turned/after)"),
              Succeeds());
  mount.kill(SIGKILL);
  mount.mount();
  EXPECT_THAT(mount.shell("echo */*"), Prints("born/file turned/after turned/before\n"));
}

class IdleCoffer : public MountTest {};

TEST_F(IdleCoffer, LetsGoOfTheInodesThatWereWaitingForTheirRecords) {
  const MountedPool mount("persist_interval=200ms");
  const auto cached = [&] { return statistic(mount / "c", "cached_inodes"); };
  ASSERT_THAT(mount.shell("pmfusectl coffer create c; cd c; seq 300 | xargs touch"), Succeeds());
  EXPECT_GT(cached(), 300);
  ASSERT_THAT(mount.shell("rm c/*"), Succeeds());
  EXPECT_TRUE(eventually([&] { return cached() < 10; }));
}

TEST_F(IdleCoffer, HasNoThreadAndGetsOneBackWhenItIsWritten) {
  MountedPool mount("persist_interval=1ms");
  const auto persisters = [&] {
    return run_shell(fmt::format("grep -lx pmfuse-persist /proc/{}/task/*/comm 2>/dev/null | wc -l",
                                 mount.pid()))
        .output;
  };
  const std::string at_first = persisters();
  ASSERT_THAT(mount.shell("pmfusectl coffer create c"), Succeeds());
  for (const std::string round : {"a", "b"}) {
    ASSERT_TRUE(eventually([&] { return persisters() == at_first; }));
    ASSERT_THAT(mount.shell("seq -f c/" + round + "%g 300 | xargs touch"), Succeeds());
    ASSERT_TRUE(eventually([&] { return statistic(mount.path(), "backlog.records") == 0; }));
  }
  mount.kill(SIGKILL);
  mount.mount();
  EXPECT_THAT(mount.shell("ls c | wc -l"), Prints("600\n"));
}

}  // namespace
}  // namespace pmfuse
