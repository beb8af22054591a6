// pmfusectl coffer create, list and set, and how a coffer looks through the kernel.

#include <csignal>

#include "coffers/fixture.h"

namespace pmfuse {
namespace {

class CofferCommands : public MountTest {};
class CofferCaches : public MountTest, public testing::WithParamInterface<std::string> {};
INSTANTIATE_TEST_SUITE_P(Options, CofferCaches, testing::Values("direct", "nodirect"),
                         [](const auto& option) { return option.param; });

TEST_P(CofferCaches, ShowACofferAsSoonAsItIsMadeAndNoLongerThanItLives) {
  MountedPool mount(GetParam());
  const std::string show = "ls; stat -c %h .; test -e c && echo there || echo missing";
  ASSERT_THAT(mount.shell(show + "; " + show), Prints("2\nmissing\n2\nmissing\n"));
  ASSERT_THAT(mount.shell("pmfusectl coffer create c"), Prints(""));
  EXPECT_THAT(mount.shell(show), Prints("c\n3\nthere\n"));
  ASSERT_THAT(mount.shell("pmfusectl coffer delete c/"), Prints(""));
  EXPECT_THAT(mount.shell(show), Prints("2\nmissing\n"));
  expect_sound(mount);
}

TEST_P(CofferCaches, FollowAGateThatMoves) {
  MountedPool mount(GetParam());
  ASSERT_THAT(mount.shell("mkdir a b; pmfusectl coffer create a/c; echo text > a/c/file"),
              Succeeds());
  const auto expect_in = [&](const std::string& parent, const std::string& name) {
    const std::string path = mount / (parent + "/" + name);
    EXPECT_EQ(listing_of(mount / parent).at(name), stat_of(path).st_ino);
    EXPECT_EQ(listing_of(path).at("."), stat_of(path).st_ino);
    EXPECT_EQ(listing_of(path).at(".."), stat_of(mount / parent).st_ino);
    EXPECT_EQ(stat_of(path + "/..").st_ino, stat_of(mount / parent).st_ino);
    EXPECT_EQ(read_file(path + "/file"), "text\n");
  };
  expect_in("a", "c");
  must(rename((mount / "a/c").c_str(), (mount / "b/d").c_str()));
  expect_in("b", "d");
  EXPECT_EQ(listed(mount, "/b/d", "state"), "\"serving\"");
  mount.remount();
  expect_in("b", "d");
}

TEST_F(CofferCommands, OnlyDeleteRemovesACoffer) {
  const MountedPool mount;
  ASSERT_THAT(mount.shell("mkdir empty; pmfusectl coffer create c"), Succeeds());
  EXPECT_EQ(error_of(rmdir((mount / "c").c_str())), EBUSY);
  EXPECT_EQ(error_of(rename((mount / "empty").c_str(), (mount / "c").c_str())), EBUSY);
  EXPECT_THAT(mount.shell("touch c/file; ls . c"), Prints(".:\nc\nempty\n\nc:\nfile\n"));
}

TEST_F(CofferCommands, ACofferIsMadeAsADirectoryIsAndIsDurableAtOnce) {
  MountedPool mount(kLazy);
  ASSERT_THAT(mount.shell("mkdir -m 2775 group; umask 027\n"
                          "pmfusectl coffer create --quota 5M --mode sync group/c"),
              Succeeds());
  mount.kill(SIGKILL);
  mount.mount();
  EXPECT_EQ(stat_of(mount / "group/c").st_mode, S_IFDIR | 02750);
  EXPECT_EQ(listed(mount, "/group/c", "quota_bytes"), std::to_string(6 * kMebi));
  EXPECT_EQ(listed(mount, "/group/c", "mode"), "\"sync\"");
}

TEST_F(CofferCommands, PrintTablesOrJson) {
  const MountedPool mount;
  const Finished made = mount.shell("pmfusectl coffer create --json --quota 8M 'a b'");
  ASSERT_THAT(made, Succeeds());
  EXPECT_THAT(made.output, testing::StartsWith("{\n  \"path\": \"/a b\",\n"));
  EXPECT_THAT(made.output, HasSubstr("\"quota_bytes\": 8388608,"));
  EXPECT_THAT(
      mount.shell("pmfusectl coffer create --direct a\\ b/$'\\e'; pmfusectl coffer list").output,
      testing::MatchesRegex(" +ID +MODE +STATE +ALLOCATED +QUOTA +CLIENTS +CHECKSUMS +PATH\n"
                            " +[0-9]+ +async +serving +[0-9]+ MiB +- +0 +yes +/\n"
                            " +[0-9]+ +async +serving +[0-9]+ MiB +8 MiB +0 +yes +/a b\n"
                            " +[0-9]+ +direct +serving +[0-9]+ MiB +- +0 +yes +/a b/.x1b\n"));
  EXPECT_THAT(mount.shell("pmfusectl coffer set --json --quota none a\\ b").output,
              HasSubstr("\"quota_bytes\": null,"));
  EXPECT_THAT(mount.shell("pmfusectl coffer delete --json missing 2>/dev/null"),
              FailsWith(1, "{\n  \"error\": \"ENOENT\",\n  \"message\": \"cannot delete missing"));
}

TEST_F(CofferCommands, AListMayBeLongerThanOneMessage) {
  const MountedPool mount;
  const Finished list = mount.shell(R"(
      for i in $(seq 12); do name=$(printf %0250d "$i"); mkdir "$name"; cd "$name"; done
      for i in $(seq 12); do pmfusectl coffer create "c$i"; done
      pmfusectl coffer list --json)");
  ASSERT_THAT(list, Succeeds());
  EXPECT_GT(list.output.size(), 2 * sizeof(ControlMessage));
  for (int i = 1; i <= 12; ++i) EXPECT_THAT(list.output, HasSubstr(fmt::format("/c{}\"", i)));
  EXPECT_EQ(ask_daemon(mount.path(), {kPageCommand, "1", "0"}).error().error, ESTALE);
}

TEST_F(CofferCommands, SetFindsACofferByAnyPathToIt) {
  const MountedPool mount;
  ASSERT_THAT(mount.shell("pmfusectl coffer create c; mkdir c/d; ln -s c link"), Succeeds());
  std::uint64_t mebibytes = 8;
  for (const std::string path : {"c/", "c/.", "c/d/..", "link"}) {
    ASSERT_THAT(
        mount.shell(fmt::format("pmfusectl coffer set --quota {}M {}", mebibytes += 2, path)),
        Succeeds());
    EXPECT_EQ(listed(mount, "/c", "quota_bytes"), std::to_string(mebibytes * kMebi));
  }
  ASSERT_THAT(
      mount.shell("pmfusectl coffer set --mode sync . && pmfusectl coffer set --mode sync c"),
      Succeeds());
  EXPECT_EQ(listed(mount, "/", "mode"), "\"sync\"");
  EXPECT_EQ(listed(mount, "/c", "quota_bytes"), std::to_string(mebibytes * kMebi));
}

TEST_F(CofferCommands, SayWhatIsWrong) {
  MountedPool mount("", 16 << 20, TestPool::kFile);
  const TestDirectory elsewhere;
  ASSERT_THAT(mount.shell("mkdir plain; pmfusectl coffer create --direct d; ln -s d link"),
              Succeeds());
  const auto refusal = [&](const std::string& words) {
    return mount.shell("pmfusectl coffer " + words);
  };
  EXPECT_THAT(refusal("dance"), FailsWith(2, "no command 'dance'"));
  EXPECT_THAT(refusal("create --quota lots c"), FailsWith(2, "--quota"));
  EXPECT_THAT(refusal("create --mode fast c"), FailsWith(2, "give async or sync"));
  EXPECT_THAT(refusal("create --direct --mode async c"), FailsWith(2, "always sync"));
  EXPECT_THAT(refusal("set d"), FailsWith(2, "give --quota, --mode or --checksums"));
  EXPECT_THAT(refusal("create --quota 4000T c"), FailsWith(1, "at most"));
  EXPECT_THAT(refusal("create plain"), FailsWith(1, "exists already"));
  EXPECT_THAT(refusal("create missing/c"), FailsWith(1, "No such file"));
  EXPECT_THAT(refusal("create " + std::string(256, 'n')), FailsWith(1, "too long"));
  EXPECT_THAT(refusal("create d/c"), FailsWith(1, "cannot hold another"));
  EXPECT_THAT(refusal("create " + elsewhere / "c"), FailsWith(1, "not a pmfuse mount"));
  EXPECT_THAT(refusal("set --mode async d"), FailsWith(1, "for life"));
  EXPECT_THAT(refusal("set --quota 1G plain"), FailsWith(1, "not a coffer"));
  EXPECT_THAT(refusal("delete link"), FailsWith(1, "not a coffer"));
  EXPECT_THAT(refusal("delete --force ."), FailsWith(1, "the pool itself"));
  EXPECT_THAT(mount.shell("for i in $(seq 9); do pmfusectl coffer create $i; done"),
              FailsWith(1, "no free extent"));
  for (const std::string name : {"", ".", "..", "a/b"}) {
    EXPECT_FALSE(ask_daemon(mount.path(), {kCreateCofferCommand, name, "", "", "0"})) << name;
  }

  mount.remount("ro");
  for (const std::string words : {"create c", "set --quota 1G d", "delete d"}) {
    EXPECT_THAT(refusal(words), FailsWith(1, "read-only"));
  }
  expect_sound(mount);
}

// The daemon never hears of such a remount.
TEST_F(CofferCommands, NoneChangesThePoolThroughAMountThatOnlyTheKernelKeepsReadOnly) {
  PMFUSE_TEST_NEEDS(geteuid() == 0, "only root can remount");
  for (const std::string remount : {"remount,bind,ro", "remount,ro"}) {
    const MountedPool mount;
    ASSERT_THAT(mount.shell("mkdir plain; pmfusectl coffer create c; pmfusectl snapshot plain old"),
                Succeeds());
    const std::string show = "ls; pmfusectl coffer list | awk '{print $1, $2, $(NF-3), $NF}'";
    const Finished before = mount.shell(show);
    ASSERT_THAT(mount.shell("mount -i -o " + remount + " \"$PWD\""), Succeeds());
    for (const std::string words :
         {"coffer create new", "coffer adopt plain", "coffer set --quota 32M c",
          "coffer check --repair c", "coffer dissolve c", "coffer delete --force c", "compact .",
          "grow --size 128M .", "snapshot plain new", "snapshot delete old"}) {
      EXPECT_THAT(mount.shell("pmfusectl " + words), FailsWith(1, "the mount is read-only"))
          << words;
    }
    EXPECT_THAT(mount.shell(show), Prints(before.output));
    EXPECT_THAT(mount.shell("pmfusectl coffer check c; pmfusectl scrub ."), Succeeds());
  }
}

TEST_F(CofferCommands, DirectCoffersExcludeWritebackAndNeedOpens) {
  MountedPool mount("cache=writeback");
  const std::string create = "pmfusectl coffer create --direct d";
  EXPECT_THAT(mount.shell(create), FailsWith(1, "do not go with cache=writeback"));
  mount.remount("nodirect");
  EXPECT_THAT(mount.shell(create), FailsWith(1, "do not go with nodirect"));
  mount.remount("defaults");
  ASSERT_THAT(mount.shell(create + "; echo text > d/file"), Succeeds());
  mount.unmount();
  EXPECT_THAT(
      run({built_program("pmfuse"), mount.pool().path(), mount.path(), "-o", "cache=writeback"}),
      FailsWith(1, "does not go with the direct coffer /d"));
  mount.mount("cache=writeback,nodirect");
  EXPECT_THAT(mount.shell("echo more >> d/file; cat d/file"), Prints("text\nmore\n"));
}

class CofferOwners : public RootMountTest {};

TEST_F(CofferOwners, OtherUsersMayUseACofferButNotManageIt) {
  const MountedPool mount;
  ASSERT_THAT(mount.shell(fmt::format("pmfusectl coffer create --quota 4M c; chown {} . c", kBob)),
              Succeeds());
  const auto as_bob = [&](std::vector<std::string> words) {
    words.insert(words.begin(), {built_program("pmfusectl"), "coffer"});
    return run(words, [] { become_user(kBob); });
  };
  const std::string c = mount / "c";
  for (const std::vector<std::string>& words : {std::vector<std::string>{"create", mount / "new"},
                                                {"list", c},
                                                {"set", "--quota=1G", c},
                                                {"check", c},
                                                {"delete", c}}) {
    EXPECT_THAT(as_bob(words), FailsWith(1, "only root and the user who mounted it"));
  }
  EXPECT_THAT(run_shell("touch file", c, [] { become_user(kBob); }), Succeeds());
  EXPECT_EQ(listed(mount, "/c", "quota_bytes"), std::to_string(4 * kMebi));
}

}  // namespace
}  // namespace pmfuse
