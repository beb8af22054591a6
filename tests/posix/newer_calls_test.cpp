// What came to FUSE late: O_TMPFILE, birth times and idmapped mounts.

#include <grp.h>

#include <csignal>
#include <filesystem>

#include "posix/subject.h"
#include "support/kernel_version.h"

namespace pmfuse {
namespace {

PMFUSE_POSIX_SUITE(NewerCalls);

int give_name(const Descriptor& file, const char* name) {
  return linkat(AT_FDCWD, fmt::format("/proc/self/fd/{}", file.get()).c_str(), AT_FDCWD, name,
                AT_SYMLINK_FOLLOW);
}

TEST_P(NewerCalls, AnUnnamedFileIsKeptOnlyIfItGetsAName) {
  ASSERT_THAT(shell("mkdir d; chgrp 70 d; chmod 2777 d; setfacl -d -m u:5:r d"), Succeeds());
  {
    const Descriptor file = open_file("d", O_TMPFILE | O_RDWR);
    put(file, 0, noise(1, 9000));
    struct stat status {};
    must(fstat(file.get(), &status));
    EXPECT_EQ(status.st_nlink, 0);
    EXPECT_TRUE(entries_of("d").empty());
    must(give_name(file, "d/name"));
    EXPECT_ERRNO(give_name(file, "d/name"), EEXIST);

    const Descriptor secret = open_file("d", O_TMPFILE | O_WRONLY | O_EXCL);
    put(secret, 0, noise(2, 9000));
    EXPECT_ERRNO(give_name(secret, "d/secret"), ENOENT);
  }
  remount();
  EXPECT_THAT(shell("ls d; stat -c '%h %g' d/name; getfacl -cnE d/name | grep :5:"),
              Prints("name\n1 70\nuser:5:r--\n"));
  EXPECT_TRUE(read_file("d/name") == noise(1, 9000));
}

TEST_P(NewerCalls, TheBirthTimeNeverChanges) {
  if (!is_linux_at_least("6.6")) GTEST_SKIP() << "FUSE has statx from Linux 6.6";
  const auto statx_of = [](const char* path) {
    struct statx status {};
    must(statx(AT_FDCWD, path, 0, STATX_BASIC_STATS | STATX_BTIME, &status));
    EXPECT_NE(status.stx_mask & STATX_BTIME, 0);
    return status;
  };
  const auto birth_of = [&](const char* path) {
    const statx_timestamp birth = statx_of(path).stx_btime;
    return std::pair(birth.tv_sec, birth.tv_nsec);
  };
  const std::time_t before = std::time(nullptr);
  write_file("file", "text");
  const auto born = birth_of("file");
  EXPECT_GE(born.first, before - 1);
  tick();
  ASSERT_THAT(shell("echo more >>file; touch -d @-5 file; mv file moved; mknod device b 259 70000"),
              Succeeds());
  remount();
  EXPECT_EQ(birth_of("moved"), born);
  EXPECT_GT(birth_of("device"), born);
  remount();
  const struct statx moved = statx_of("moved");
  EXPECT_EQ(moved.stx_size, 9);
  EXPECT_EQ(moved.stx_mtime.tv_sec, -5);
  const struct statx device = statx_of("device");
  EXPECT_EQ(makedev(device.stx_rdev_major, device.stx_rdev_minor), makedev(259, 70000));
}

// Runs a script as root of a container whose ids start at 100000, in a mount of the working
// directory that has the container's map. So the container's ids are those that are stored.
Finished run_in_container(const std::string& script) {
  const TestDirectory target;
  Child holder([] {
    must(unshare(CLONE_NEWUSER));
    return raise(SIGSTOP);
  });
  const std::string proc = fmt::format("/proc/{}/", holder.pid());
  EXPECT_TRUE(eventually([&] { return read_file(proc + "uid_map").empty(); }));
  for (const char* map : {"uid_map", "gid_map"}) write_file(proc + map, "0 100000 65536");
  const Descriptor users = open_file(proc + "ns/user", O_RDONLY);
  const Descriptor tree(must(open_tree(AT_FDCWD, ".", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC)));
  mount_attr wanted = {.attr_set = MOUNT_ATTR_IDMAP,
                       .userns_fd = static_cast<std::uint64_t>(users.get())};
  must(mount_setattr(tree.get(), "", AT_EMPTY_PATH, &wanted, sizeof wanted));
  return run({"/bin/bash", "-ec", script}, [&] {
    enter_private_mounts();
    must(move_mount(tree.get(), "", AT_FDCWD, target.path().c_str(), MOVE_MOUNT_F_EMPTY_PATH));
    must(chdir(target.path().c_str()));
    must(setns(users.get(), CLONE_NEWUSER));
    become_user(0);
  });
}

TEST_P(NewerCalls, AnIdmappedMountStoresTheContainersIds) {
  if (!is_linux_at_least("6.12")) GTEST_SKIP() << "FUSE can be idmapped from Linux 6.12";
  if (std::filesystem::read_symlink("/proc/self/ns/pid") != "pid:[4026531836]")
    GTEST_SKIP() << "a daemon in a container's pid namespace does not allow idmapping";
  ASSERT_THAT(shell("echo x >marked; setfattr -n trusted.a -v b marked"), Succeeds());
  const Finished container = run_in_container(R"(
      member() { setpriv --reuid 5 --regid 6 --groups 70 "$@"; }
      outsider() { setpriv --reuid 5 --regid 6 --clear-groups "$@"; }
      make() { echo x >$1; chown 5:70 $1; chmod $2 $1; }
      mkdir -m 777 open; mkdir shared; chgrp 70 shared; chmod 2777 shared
      outsider sh -c 'touch open/file shared/file; mkdir shared/sub; ln -s file open/link'
      make acl-member 2775; member setfacl -m u:9:r acl-member
      make acl-outsider 2775; outsider setfacl -m u:9:r acl-outsider
      make acl-root 2775; setfacl -m u:9:r acl-root
      make write-member 6666; member sh -c 'echo y >>write-member'
      make write-outsider 2666; outsider sh -c 'echo y >>write-outsider'
      make allocate 6777; outsider fallocate -l 9 allocate
      make truncate 6777; outsider truncate -s 0 truncate
      make give 6666; chown 7 give
      getfattr -m - marked)");
  EXPECT_THAT(container, Prints(""));
  EXPECT_THAT(shell("stat -c '%n %u:%g %a' open/* shared/* acl-* write-* allocate truncate give;"
                    "getfacl -cn acl-root | grep :9:; getfattr -m - marked | grep trusted"),
              Prints("open/file 5:6 666\nopen/link 5:6 777\n"
                     "shared/file 5:70 666\nshared/sub 5:70 2777\n"
                     "acl-member 5:70 2775\nacl-outsider 5:70 775\nacl-root 5:70 2775\n"
                     "write-member 5:70 2666\nwrite-outsider 5:70 666\n"
                     "allocate 5:70 777\ntruncate 5:70 777\ngive 7:70 2666\n"
                     "user:9:r--\ntrusted.a\n"));
}

TEST_P(NewerCalls, CapabilitiesCountAndNotTheUid) {
  ASSERT_THAT(shell("echo x >file; chmod 6777 file; setfattr -n trusted.a -v b file"), Succeeds());
  EXPECT_THAT(shell("setpriv --bounding-set -sys_admin getfattr -m - file;"
                    "setpriv --bounding-set -fsetid fallocate -l 9 file; stat -c %a file"),
              Prints("777\n"));
}

// overlayfs writes to its upper layer with the rights of whoever mounted it.
TEST_P(NewerCalls, AWriteThroughOverlayfsClearsSetId) {
  const TestDirectory merged;
  const std::string script = fmt::format(R"(
      mkdir lower upper work; echo x >upper/file; chmod 6777 upper/file
      mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work overlay {0}
      setpriv --reuid 5 --regid 6 --clear-groups sh -c 'echo y >>{0}/file'
      umount {0}; stat -c %a upper/file)",
                                         merged.path());
  EXPECT_THAT(run_shell(script, ".", enter_private_mounts), Prints("777\n"));
}

}  // namespace
}  // namespace pmfuse
