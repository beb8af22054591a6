// What other users may do: sticky and setgid directories, set-id programs, read-only mounts.

#include "posix/subject.h"

namespace pmfuse {
namespace {

PMFUSE_POSIX_SUITE(Access);

constexpr gid_t kTeam = 70;

TEST_P(Access, AStickyDirectoryProtectsEachUsersNames) {
  constexpr uid_t kOwner = 61003;
  ASSERT_THAT(shell("mkdir -m 1777 tmp; chown 61003 tmp"), Succeeds());
  ASSERT_EQ(error_as(kAlice, [] { return creat("tmp/alice", 0666); }), 0);
  ASSERT_EQ(error_as(kBob, [] { return creat("tmp/bob", 0666); }), 0);
  remount();
  EXPECT_EQ(error_as(kBob, [] { return unlink("tmp/alice"); }), EPERM);
  EXPECT_EQ(error_as(kBob, [] { return rename("tmp/alice", "tmp/taken"); }), EPERM);
  EXPECT_EQ(error_as(kBob, [] { return rename("tmp/bob", "tmp/alice"); }), EPERM);
  EXPECT_EQ(error_as(kBob, [] { return unlink("tmp/bob"); }), 0);
  EXPECT_EQ(error_as(kOwner, [] { return unlink("tmp/alice"); }), 0);
}

TEST_P(Access, ASetgidDirectoryPassesOnItsGroup) {
  ASSERT_THAT(shell("mkdir team; chgrp 70 team; chmod 2777 team"), Succeeds());
  ASSERT_EQ(error_as(kBob, [] { return mkdir("team/directory", 0755); }), 0);
  ASSERT_EQ(error_as(kBob, [] { return symlink("x", "team/symlink"); }), 0);
  ASSERT_EQ(error_as(kBob, [] { return creat("team/outsider", 02755); }), 0);
  ASSERT_EQ(error_as(kBob, [] { return creat("team/member", 02755); }, {kTeam}), 0);
  for (int round = 0; round < 2; ++round, remount()) {
    EXPECT_THAT(shell("cd team; stat -c '%n %g %a' *"),
                Prints("directory 70 2755\nmember 70 2755\noutsider 70 755\nsymlink 70 777\n"));
  }
  EXPECT_EQ(error_as(kBob, [] { return chmod("team/outsider", 02700); }), 0);
  EXPECT_EQ(mode_of("team/outsider"), 0700);
}

TEST_P(Access, SetIdProgramsRunAsTheirOwnerUnlessMountedNosuid) {
  ASSERT_THAT(shell("cp /usr/bin/id .; chown 4000000000:70 id; chmod 6755 id"), Succeeds());
  const auto identity = [] {
    return run_shell("./id -u; ./id -g", ".", [] { become_user(kBob); });
  };
  remount();
  EXPECT_THAT(identity(), Prints("4000000000\n70\n"));
  remount("nosuid");
  EXPECT_THAT(identity(), Prints("61002\n61002\n"));
}

TEST_P(Access, AnOpenDescriptorKeepsItsRights) {
  must(chmod(".", 0777));
  const auto write_read_only_file = [] {
    const Descriptor file(must(open("file", O_RDWR | O_CREAT, 0)));
    put(file, 0, "text and more");
    return ftruncate(file.get(), 4);
  };
  EXPECT_EQ(error_as(kBob, write_read_only_file), 0);
  EXPECT_EQ(error_as(kBob, [] { return truncate("file", 0); }), EACCES);
  EXPECT_EQ(read_file("file"), "text");
}

TEST_P(Access, AReadOnlyMountRefusesEveryChange) {
  write_file("file", "text");
  remount("ro");
  EXPECT_NE(space().f_flag & ST_RDONLY, 0);
  EXPECT_ERRNO(open("file", O_WRONLY), EROFS);
  EXPECT_ERRNO(mkdir("new", 0755), EROFS);
  EXPECT_ERRNO(rename("file", "new"), EROFS);
  EXPECT_ERRNO(unlink("file"), EROFS);
  EXPECT_ERRNO(chmod("file", 0), EROFS);
  EXPECT_ERRNO(set_xattr("file", "user.a", ""), EROFS);
  EXPECT_ERRNO(fsync(open_file("file", O_RDONLY).get()), 0);
  EXPECT_EQ(read_file("file"), "text");
}

}  // namespace
}  // namespace pmfuse
