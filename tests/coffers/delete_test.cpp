// pmfusectl coffer delete: what it takes away, and that a refusal harms nobody.

#include <sys/inotify.h>

#include <csignal>

#include "coffers/fixture.h"

namespace pmfuse {
namespace {

class CofferDeletion : public MountTest {};
class CofferDeletionAsRoot : public RootMountTest {};

const std::string kDeleteByForce = "pmfusectl coffer delete --force c";

TEST_F(CofferDeletion, GivesTheSpaceBackWithoutVisitingTheFiles) {
  for (const std::string options : {"direct", "nodirect", "threads=1", "cache=writeback"}) {
    SCOPED_TRACE(options);
    MountedPool mount(options + "," + kLazy);
    ASSERT_THAT(mount.shell("touch first"), Succeeds());
    const std::uint64_t free_bytes = free_bytes_at(mount.path());
    ASSERT_THAT(
        mount.shell("pmfusectl coffer create c; mkdir c/d; seq -f c/d/%g 300 | xargs touch\n"
                    "head -c 9M /dev/zero > c/big; ls -lR c > /dev/null; test ! -e c/d/no"),
        Succeeds());
    EXPECT_THAT(mount.shell("pmfusectl coffer delete c"), FailsWith(1, "not empty; --force"));
    ASSERT_THAT(mount.shell(kDeleteByForce), Prints(""));
    EXPECT_EQ(statistic(mount.path(), "operations.unlink"), 0);
    EXPECT_GE(free_bytes_at(mount.path()), free_bytes - kMebi / 32);

    mount.kill(SIGKILL);
    mount.mount();
    EXPECT_THAT(mount.shell("ls"), Prints("first\n"));
    expect_sound(mount);
  }
}

TEST_F(CofferDeletion, GoesFromTheInsideOut) {
  const MountedPool mount;
  ASSERT_THAT(mount.shell("pmfusectl coffer create c; mkdir c/d; pmfusectl coffer create c/d/e"),
              Succeeds());
  EXPECT_THAT(mount.shell(kDeleteByForce), FailsWith(1, "holds another coffer"));
  EXPECT_THAT(mount.shell("pmfusectl coffer delete c/d/e; " + kDeleteByForce + "; ls"), Prints(""));
}

TEST_F(CofferDeletion, NamesAndSparesWhoeverIsInside) {
  const MountedPool mount;
  ASSERT_THAT(mount.shell("pmfusectl coffer create c; mkdir c/d; echo text > c/file"), Succeeds());
  const std::string refused = "pmfusectl coffer delete --force " + mount / "c" + " || /bin/pwd -P";
  for (const std::string directory : {"c", "c/d"}) {
    EXPECT_THAT(run_shell(refused, mount / directory).output,
                testing::MatchesRegex(".*in use: process [0-9]+ .bash. has its working directory "
                                      "there\n" +
                                      mount / directory + "\n"));
  }
  {
    const Descriptor file = open_file(mount / "c/file", O_RDWR | O_APPEND);
    EXPECT_THAT(mount.shell(kDeleteByForce), FailsWith(1, "has a file open there"));
    EXPECT_EQ(ask_daemon(mount.path(), {kDeleteCofferCommand, "c", "force"}).error().error, EBUSY);
    must(write(file.get(), "more", 4));
  }
  EXPECT_EQ(read_file(mount / "c/file"), "text\nmore");
  EXPECT_THAT(mount.shell(kDeleteByForce), Succeeds());
}

// Neither shows among a process's descriptors, so the kernel is asked to let go, and cannot.
TEST_F(CofferDeletion, SparesAMappingAndAWatch) {
  const MountedPool mount;
  ASSERT_THAT(mount.shell("pmfusectl coffer create c; mkdir c/d; echo text > c/d/file"),
              Succeeds());
  void* const page = mmap(nullptr, 4, PROT_READ | PROT_WRITE, MAP_SHARED,
                          open_file(mount / "c/d/file", O_RDWR).get(), 0);
  ASSERT_NE(page, MAP_FAILED);
  EXPECT_THAT(mount.shell(kDeleteByForce), FailsWith(1, "still open, mapped or watched"));
  std::memcpy(page, "TEXT", 4);
  EXPECT_THAT(read_file("/proc/self/maps"), HasSubstr(mount / "c/d/file\n"));
  EXPECT_EQ(read_file(mount / "c/d/file"), "TEXT\n");
  munmap(page, 4);
  {
    const Descriptor events(must(inotify_init1(IN_CLOEXEC | IN_NONBLOCK)));
    must(inotify_add_watch(events.get(), (mount / "c").c_str(), IN_CREATE));
    EXPECT_THAT(mount.shell(kDeleteByForce), FailsWith(1, "still open, mapped or watched"));
    write_file(mount / "c/new", "");
    char event[256];
    EXPECT_GT(read(events.get(), event, sizeof event), 0);
  }
  EXPECT_TRUE(eventually([&] { return mount.shell(kDeleteByForce).status == 0; }));
}

TEST_F(CofferDeletionAsRoot, SparesMountsEvenInAnotherNamespace) {
  const MountedPool mount;
  const TestDirectory elsewhere;
  ASSERT_THAT(mount.shell("pmfusectl coffer create c; mkdir 'c/a b' cc"), Succeeds());
  const auto with_private_mounts = [&](const std::string& script) {
    return run_shell(script, mount.path(), enter_private_mounts);
  };
  EXPECT_THAT(with_private_mounts("mount -t tmpfs none c/a\\ b; echo kept > c/a\\ b/file\n" +
                                  kDeleteByForce + " || cat c/a\\ b/file")
                  .output,
              testing::MatchesRegex(".*something is mounted on .*/c/a b, .*\nkept\n"));
  EXPECT_THAT(with_private_mounts("mount --bind c " + elsewhere.path() + "; " + kDeleteByForce),
              FailsWith(1, "bind-mounted on " + elsewhere.path()));
  EXPECT_THAT(with_private_mounts("mount -t tmpfs none cc; " + kDeleteByForce), Succeeds());
}

TEST_F(CofferDeletionAsRoot, LeavesFileHandlesStaleWhenTheSpaceIsUsedAgain) {
  const MountedPool mount;
  const std::string make = "pmfusectl coffer create c; echo text > c/file";
  ASSERT_THAT(mount.shell(make), Succeeds());
  const ino_t root = stat_of(mount / "c").st_ino;
  const std::vector handles = {handle_of(mount / "c"), handle_of(mount / "c/file")};
  const auto expect_errors = [&](int error) {
    for (const auto& handle : handles) {
      EXPECT_EQ(open_handle(mount.path(), handle) ? 0 : errno, error);
    }
  };
  expect_errors(0);
  ASSERT_THAT(mount.shell(kDeleteByForce), Succeeds());
  expect_errors(ESTALE);
  // Sooner or later a new coffer has the same home, and so the same numbers.
  for (int round = 0; mount.shell(make).status == 0 && stat_of(mount / "c").st_ino != root;
       ++round) {
    ASSERT_THAT(mount.shell(fmt::format("mv c old{}", round)), Succeeds());
  }
  ASSERT_EQ(stat_of(mount / "c").st_ino, root);
  expect_errors(ESTALE);
}

TEST_F(CofferDeletion, RacesWithUsersAndHarmsNone) {
  MountedPool mount;
  Child browser([&] {
    while (true) {
      const Descriptor file(open((mount / "c/file").c_str(), O_RDWR | O_CREAT, 0644));
      if (file ? pwrite(file.get(), "x", 1, 0) != 1 : errno != ENOENT) return errno;
      if (file) usleep(200);
    }
  });
  for (int round = 0; round < 10; ++round) {
    ASSERT_TRUE(ask_daemon(mount.path(), {kCreateCofferCommand, "c", "", "", "0"}));
    const auto deleted = ask_daemon(mount.path(), {kDeleteCofferCommand, "c", "force"});
    if (deleted) continue;
    ASSERT_EQ(deleted.error().error, EBUSY) << deleted.error().message;
    must(rename((mount / "c").c_str(), (mount / "aside").c_str()));
    ASSERT_TRUE(eventually([&] {
      return ask_daemon(mount.path(), {kDeleteCofferCommand, "aside", "force"}).has_value();
    }));
  }
  browser.signal(SIGKILL);
  EXPECT_EQ(browser.wait().status, 128 + SIGKILL);
  expect_sound(mount);
}

}  // namespace
}  // namespace pmfuse
