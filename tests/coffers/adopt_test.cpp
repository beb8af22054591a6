// pmfusectl coffer adopt, as programs on the mount meet it.

#include <thread>

#include "coffers/client.h"
#include "coffers/sample_tree.h"

namespace pmfuse {
namespace {

class Adopt : public MountTest {};
class AdoptAsRoot : public RootMountTest {};

TEST_F(Adopt, KeepsEveryFileAndWhatTheyShare) {
  for (const auto& [above, options] : {std::pair("on", "--mode sync"),
                                       {"on", "--checksums off"},
                                       {"off", "--checksums on --direct"}}) {
    SCOPED_TRACE(options);
    MountedPool mount("noatime");
    ASSERT_THAT(mount.shell(fmt::format("pmfusectl coffer set --checksums {} .; mkdir d", above)),
                Succeeds());
    make_sample_tree(mount / "d");
    ASSERT_THAT(mount.shell("cp d/big outside; cp d/big d/a/third\n"
                            "pmfusectl snapshot d/a d/snapshot > /dev/null"),
                Succeeds());
    const auto before = portraits_below(mount.path());

    // Five files have the same 700 kB, and the quota has room for two of them.
    ASSERT_THAT(mount.shell(fmt::format("pmfusectl coffer adopt --quota 2M {} d", options)),
                Prints(""));
    EXPECT_EQ(listed(mount, "/d", "quota_bytes"), "2097152");
    EXPECT_EQ(listing_of(mount.path()).at("d"), stat_of(mount / "d").st_ino);
    EXPECT_EQ(portraits_below(mount.path()), before);
    mount.kill(SIGKILL);
    mount.mount();
    EXPECT_EQ(portraits_below(mount.path()), before);
    EXPECT_THAT(mount.shell("pmfusectl scrub --json .").output,
                HasSubstr("\"added_checksums\": 0"));
    EXPECT_THAT(mount.shell("ln d/tail out"), FailsWith(1, "cross-device"));
    EXPECT_THAT(mount.shell("touch d/snapshot/new"), FailsWith(1, "Read-only"));
    EXPECT_THAT(
        mount.shell("echo new | dd of=d/a/clone conv=notrunc status=none; cmp outside d/big\n"
                    "cmp outside d/snapshot/clone; pmfusectl snapshot delete d/snapshot"),
        Succeeds());
    expect_sound(mount);
  }
}

TEST_F(Adopt, TakesInnerCoffersAlongAndGivesTheOldSpaceBack) {
  MountedPool mount;
  ASSERT_THAT(mount.shell("mkdir -p d/e; head -c 9M /dev/urandom > d/file; md5sum d/file > sum\n"
                          "pmfusectl coffer create d/e/c; echo text > d/e/c/file"),
              Succeeds());
  const ino_t inner = stat_of(mount / "d/e/c/file").st_ino;
  const std::uint64_t free_bytes = free_bytes_at(mount.path());
  EXPECT_THAT(mount.shell("pmfusectl coffer adopt --direct d"), FailsWith(1, "holds a coffer"));
  EXPECT_THAT(mount.shell("pmfusectl coffer adopt --json d/").output,
              HasSubstr("\"path\": \"/d\""));
  EXPECT_EQ(listed(mount, "/d/e/c", "parent"), listed(mount, "/d", "id"));
  EXPECT_EQ(stat_of(mount / "d/e/c/file").st_ino, inner);
  EXPECT_EQ(listing_of(mount / "d/e/c").at(".."), stat_of(mount / "d/e").st_ino);
  EXPECT_GE(free_bytes_at(mount.path()), free_bytes - 5 * kMebi);
  EXPECT_THAT(mount.shell("md5sum --quiet -c sum; pmfusectl coffer check . > /dev/null"),
              Prints(""));
  expect_sound(mount);
}

TEST_F(Adopt, NamesTheFileOrTheAmountThatStandsInTheWay) {
  MountedPool mount("", 32 * kMebi, TestPool::kFile);
  ASSERT_THAT(mount.shell("mkdir -p d/e; echo text > d/e/file; ln d/e/file link\n"
                          "pmfusectl coffer create --direct c; mkdir c/d"),
              Succeeds());
  const ino_t number = stat_of(mount / "d").st_ino;
  const auto adopt = [&](const std::string& words) {
    return mount.shell("pmfusectl coffer adopt " + words);
  };
  EXPECT_THAT(adopt("d"), FailsWith(1, "d/e/file has a hard link outside"));
  EXPECT_THAT(adopt("link"), FailsWith(1, "not a directory"));
  EXPECT_THAT(adopt("missing"), FailsWith(1, "No such file"));
  EXPECT_THAT(adopt("c"), FailsWith(1, "a coffer already"));
  EXPECT_THAT(adopt("c/d"), FailsWith(1, "direct coffer cannot hold"));
  EXPECT_THAT(adopt("."), FailsWith(1, "mount point"));
  EXPECT_THAT(adopt("--direct --mode async d"), FailsWith(2, "always sync"));
  must(unlink((mount / "link").c_str()));
  {
    const Descriptor file = open_file(mount / "d/e/file", O_RDWR);
    EXPECT_THAT(adopt("d"), FailsWith(1, mount / "d/e/file is in use: process"));
  }
  void* const page =
      mmap(nullptr, 4, PROT_WRITE, MAP_SHARED, open_file(mount / "d/e/file", O_RDWR).get(), 0);
  ASSERT_NE(page, MAP_FAILED);
  EXPECT_THAT(adopt("d"), FailsWith(1, "d/e/file is in use: it is open, mapped or watched"));
  std::memcpy(page, "TEXT", 4);
  munmap(page, 4);
  EXPECT_THAT(mount.shell("cd d/e; pmfusectl coffer adopt .."), FailsWith(1, "working directory"));

  ASSERT_THAT(mount.shell("head -c 15M /dev/urandom > d/big"), Succeeds());
  EXPECT_THAT(adopt("--quota 4M d"), FailsWith(1, "needs 16"));
  EXPECT_THAT(adopt("d"), FailsWith(1, "copy needs 16"));
  EXPECT_EQ(stat_of(mount / "d").st_ino, number);
  EXPECT_THAT(mount.shell("truncate -s 9M d/big; pmfusectl coffer adopt d; cat d/e/file"),
              Prints("TEXT\n"));
  expect_sound(mount);
}

TEST_F(Adopt, GoesOnBesideClientsUnlessTheyAreInside) {
  DirectMount direct("", "async");
  {
    const TestClient client(direct.path());
    const Ino top = client.make(client.root(), "t", S_IFDIR | 0755);
    const Ino file = client.make(top, "file", S_IFREG | 0644);
    ASSERT_TRUE(client.write(file, "text"));
    EXPECT_THAT(direct.shell("pmfusectl coffer adopt t"),
                FailsWith(1, "t/file is in use: a direct"));
    client(&Engine::forget, file, 1U);
    client(&Engine::forget, top, 1U);
    EXPECT_THAT(direct.shell("pmfusectl coffer adopt t; cat t/file"), Prints("text"));
    EXPECT_TRUE(client(&Engine::lookup, client.root(), "t").value().is_mount_point);
    client.make_file("after", "more");
    EXPECT_THAT(direct.shell("cat after"), Prints("more"));
  }
  expect_sound(direct.mount);
}

TEST_F(Adopt, LosesNothingThatWritersAddMeanwhile) {
  MountedPool mount;
  for (int round = 0; round < 4; ++round) {
    const std::string name = fmt::format("d{}", round);
    ASSERT_THAT(mount.shell(fmt::format("mkdir {0}; head -c 3M /dev/zero > {0}/big", name)),
                Succeeds());
    std::string expected;
    std::jthread writer([&](const std::stop_token& token) {
      for (int record = 0; !token.stop_requested(); ++record) {
        const std::string line = fmt::format("{}\n", record);
        must(write(open_file(mount / name + "/log", O_WRONLY | O_CREAT | O_APPEND).get(),
                   line.data(), line.size()));
        expected += line;
        std::this_thread::sleep_for(std::chrono::microseconds(1000 << record % 5));
      }
    });
    EXPECT_TRUE(eventually([&] {
      const auto made = ask_daemon(mount.path(), {kAdoptCofferCommand, name, "", ""});
      EXPECT_TRUE(made || made.error().error == EBUSY) << made.error().message;
      return made.has_value();
    }));
    writer = {};
    EXPECT_EQ(read_file(mount / name + "/log"), expected);
  }
  expect_sound(mount);
}

TEST_F(AdoptAsRoot, SparesMountsAndLeavesFileHandlesStale) {
  const MountedPool mount;
  ASSERT_THAT(mount.shell("mkdir -p p/d/m; echo text > p/d/file"), Succeeds());
  EXPECT_THAT(run_shell("mount -t tmpfs none p/d/m; pmfusectl coffer adopt p/d", mount.path(),
                        enter_private_mounts),
              FailsWith(1, "something is mounted on"));
  const FileHandle handle = handle_of(mount / "p/d/file");
  ASSERT_THAT(mount.shell("pmfusectl coffer adopt p/d"), Succeeds());
  EXPECT_EQ(open_handle(mount.path(), handle) ? 0 : errno, ESTALE);
}

TEST_F(Adopt, MayBeKilledAtAnyPoint) {
  kill_at_random_points("mkdir", {kAdoptCofferCommand, "d", "", ""});
}

}  // namespace
}  // namespace pmfuse
