// pmfusectl coffer dissolve, as programs on the mount meet it.

#include <thread>

#include "coffers/client.h"
#include "coffers/sample_tree.h"

namespace pmfuse {
namespace {

class Dissolve : public MountTest {};

TEST_F(Dissolve, KeepsEveryFileAndItsNumber) {
  for (const std::string options : {"", "--checksums off --mode sync", "--direct"}) {
    SCOPED_TRACE(options);
    MountedPool mount("noatime");
    ASSERT_THAT(mount.shell("pmfusectl coffer create " + options + " c"), Succeeds());
    make_sample_tree(mount / "c");
    ASSERT_THAT(mount.shell("pmfusectl snapshot c/a c/snapshot > /dev/null"), Succeeds());
    const auto before = portraits_below(mount.path());
    const auto numbers = listing_of(mount / "c");

    EXPECT_THAT(mount.shell("pmfusectl coffer dissolve --json c").output,
                HasSubstr("\"dissolved\""));
    EXPECT_EQ(listed(mount, "/c", "id"), "unlisted");
    EXPECT_EQ(portraits_below(mount.path()), before);
    mount.kill(SIGKILL);
    mount.mount();
    EXPECT_EQ(portraits_below(mount.path()), before);
    EXPECT_EQ(listing_of(mount / "c"), numbers);
    EXPECT_THAT(mount.shell("pmfusectl scrub --json .").output,
                HasSubstr("\"added_checksums\": 0"));
    EXPECT_THAT(mount.shell("ln c/tail out; mv c/a .; pmfusectl snapshot delete c/snapshot\n"
                            "echo new >> a/clone; cmp -n 700000 c/big a/clone; rm -r c/many"),
                Succeeds());
    expect_sound(mount);
  }
}

TEST_F(Dissolve, LeavesInnerCoffersAndAPoolWithNoNewFeature) {
  MountedPool mount;
  ASSERT_THAT(mount.shell("for c in a a/b a/b/c; do pmfusectl coffer create $c; done\n"
                          "echo text > a/b/c/file; pmfusectl coffer dissolve a/b"),
              Prints(""));
  EXPECT_EQ(listed(mount, "/a/b/c", "parent"), listed(mount, "/a", "id"));
  EXPECT_THAT(
      mount.shell("mv a/b a/moved; cat a/moved/c/file; pmfusectl coffer check . > /dev/null"),
      Prints("text\n"));
  expect_sound(mount);
  EXPECT_THAT(run_shell("pmfusectl inspect " + mount.pool().path()).output,
              testing::AllOf(HasSubstr("checksums"), testing::Not(HasSubstr("dissolving"))));
}

TEST_F(Dissolve, SaysWhyItRefuses) {
  const MountedPool mount;
  ASSERT_THAT(mount.shell("mkdir plain; pmfusectl coffer create --quota 4M p\n"
                          "pmfusectl coffer create p/c; head -c 5M /dev/urandom > p/c/file"),
              Succeeds());
  EXPECT_THAT(mount.shell("pmfusectl coffer dissolve plain"), FailsWith(1, "not a coffer"));
  EXPECT_THAT(mount.shell("pmfusectl coffer dissolve ."), FailsWith(1, "the pool itself"));
  EXPECT_THAT(mount.shell("pmfusectl coffer dissolve p/c"), FailsWith(1, "has a quota of 4"));
  EXPECT_EQ(listed(mount, "/p/c", "state"), "\"serving\"");
  EXPECT_THAT(mount.shell("rm p/c/file; pmfusectl coffer dissolve p/c"), Succeeds());
  EXPECT_THAT(mount.shell("head -c 5M /dev/urandom > p/c/file"), FailsWith(1, "quota"));
}

TEST_F(Dissolve, GoesOnBesideClientsOfTheParentButNotItsOwn) {
  DirectMount direct("", "async");
  ASSERT_THAT(direct.shell("pmfusectl coffer create c; echo text > c/file"), Succeeds());
  {
    const TestClient inner(direct / "c");
    inner.make_file("new", "by a client");
    EXPECT_THAT(direct.shell("pmfusectl coffer dissolve c"), FailsWith(1, "1 direct client"));
  }
  {
    const TestClient outer(direct.path());
    ASSERT_TRUE(
        eventually([&] { return direct.shell("pmfusectl coffer dissolve c").status == 0; }));
    const Ino was_root = outer(&Engine::lookup, outer.root(), "c").value().ino;
    const Ino file = outer(&Engine::lookup, was_root, "new").value().ino;
    ASSERT_TRUE(outer.append(file, ", and more"));
    outer.make(was_root, "newer", S_IFREG | 0644);
    EXPECT_THAT(direct.shell("ls c; cat c/new"), Prints("file\nnew\nnewer\nby a client, and more"));
  }
  expect_sound(direct.mount);
}

TEST_F(Dissolve, DisturbsNobodyWhoIsInside) {
  MountedPool mount("cache=none");
  for (int round = 0; round < 5; ++round) {
    const std::string top = mount / fmt::format("c{}", round);
    ASSERT_THAT(mount.shell("pmfusectl coffer create " + top), Succeeds());
    const Descriptor orphan = open_file(top + "/orphan", O_RDWR | O_CREAT);
    must(unlink((top + "/orphan").c_str()));
    must(ftruncate(orphan.get(), 8192));
    auto* const mapped = static_cast<char*>(
        mmap(nullptr, 8192, PROT_READ | PROT_WRITE, MAP_SHARED, orphan.get(), 0));
    ASSERT_NE(mapped, MAP_FAILED);
    mapped[0] = mapped[4096];  // The second page is only read, and so is provisional.

    std::atomic<int> records = 0;
    std::atomic<bool> is_done = false;
    std::jthread writer([&] {
      for (; !is_done; ++records) {
        const std::string name = fmt::format("{}/{}", top, records.load());
        write_file(name + ".new", name);
        EXPECT_EQ(error_of(rename((name + ".new").c_str(), name.c_str())), 0);
      }
    });
    ASSERT_TRUE(eventually([&] { return records != 0; }));
    EXPECT_TRUE(ask_daemon(mount.path(), {kDissolveCofferCommand, fmt::format("c{}", round)}));
    std::strcpy(mapped, "after");  // NOLINT(*.strcpy)
    is_done = true;
    writer.join();
    munmap(mapped, 8192);
    EXPECT_STREQ(content_of(orphan).c_str(), "after");
    for (int record = 0; record < records; ++record) {
      const std::string name = fmt::format("{}/{}", top, record);
      ASSERT_EQ(read_file(name), name);
    }
  }
  expect_sound(mount);
}

TEST_F(Dissolve, NeedsNoSpace) {
  MountedPool mount("", 16 * kMebi, TestPool::kFile);
  ASSERT_THAT(mount.shell("pmfusectl coffer create c; echo text > c/file"), Succeeds());
  for (const std::string name : {"c/ballast", "ballast"})
    ASSERT_THAT(mount.shell("head -c 16M /dev/zero > " + name), FailsWith(1, "No space"));
  EXPECT_THAT(mount.shell("pmfusectl coffer dissolve c; cat c/file"), Prints("text\n"));
  expect_sound(mount);
}

TEST_F(Dissolve, UndoesAdoptWhileAnotherCofferServes) {
  DirectMount other("noatime", "async");
  MountedPool& mount = other.mount;
  must(mkdir((mount / "tree").c_str(), 0755));
  make_sample_tree(mount / "tree");
  const auto before = portraits_below(mount / "tree");
  {
    const TestClient client(other.path());
    const Ino own = client.make_file("own", "");
    const Descriptor log = open_file(other / "log", O_WRONLY | O_CREAT | O_APPEND);
    Child commands({"/bin/sh", "-ec",
                    R"(for verb in adopt dissolve adopt dissolve; do "$0" coffer $verb "$1"; done)",
                    built_program("pmfusectl"), mount / "tree"});
    std::string expected;
    for (int record = 0; record == 0 || !commands.has_exited(); ++record) {
      const std::string line = fmt::format("{}\n", record);
      ASSERT_EQ(write(log.get(), line.data(), line.size()), std::ssize(line));
      ASSERT_TRUE(client.append(own, line));
      expected += line;
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
    EXPECT_THAT(commands.wait(), Succeeds());
    for (const char* name : {"log", "own"}) EXPECT_TRUE(read_file(other / name) == expected);
  }
  EXPECT_EQ(portraits_below(mount / "tree"), before);
  expect_sound(mount);
}

TEST_F(Dissolve, MayBeKilledAtAnyPoint) {
  kill_at_random_points("pmfusectl coffer create", {kDissolveCofferCommand, "d"});
}

}  // namespace
}  // namespace pmfuse
