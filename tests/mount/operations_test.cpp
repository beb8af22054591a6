// Every kind of request reaches the engine, the kernel's references are counted exactly, and its
// caches are used.

#include <sys/statvfs.h>
#include <sys/xattr.h>

#include <filesystem>

#include <fmt/format.h>

#include "mount/helpers.h"
#include "support/kernel_version.h"

namespace pmfuse {
namespace {

class Operations : public InEachCacheMode<MountTest> {};
PMFUSE_FOR_EACH_CACHE_MODE(Operations);

TEST_P(Operations, NamesAndAttributesSurviveARemount) {
  MountedPool mount(cache());
  ASSERT_THAT(mount.shell(R"(
      umask 022
      mkdir -p a/b gone; rmdir gone
      echo too long > a/file; echo one > a/file; echo two >> a/file
      ln a/file link; ln -s a/file symlink; mkfifo fifo; touch doomed; rm doomed
      mv a/b b; chmod 600 link; touch -d @-1.25 link)"),
              Succeeds());
  must(renameat2(AT_FDCWD, (mount / "fifo").c_str(), AT_FDCWD, (mount / "b").c_str(),
                 RENAME_EXCHANGE));
  const std::string expected =
      "a drwxr-xr-x 2\na/file -rw------- 2\nb prw-r--r-- 1\nfifo drwxr-xr-x 2\n"
      "link -rw------- 2\nsymlink lrwxrwxrwx 1\n-1.250\none\ntwo\n";
  const std::string show = "find * -printf '%p %M %n\\n'; stat -c %.3Y link; cat symlink";
  EXPECT_THAT(mount.shell(show), Prints(expected));
  mount.remount();
  EXPECT_THAT(mount.shell(show), Prints(expected));
  EXPECT_THAT(mount.shell("touch " + std::string(256, 'n')), FailsWith(1, "name too long"));
}

TEST_P(Operations, HolesAndCopies) {
  constexpr off_t kMebibyte = 1 << 20;
  MountedPool mount(cache());
  std::string content = noise(1, 3 * kMebibyte + 5);
  write_file(mount / "from", content);
  {
    const Descriptor from = open_file(mount / "from", O_RDWR);
    must(fallocate(from.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, kMebibyte, kMebibyte));
    content.replace(kMebibyte, kMebibyte, kMebibyte, '\0');
    const bool shows_holes = GetParam() != "writeback";
    EXPECT_EQ(lseek(from.get(), 0, SEEK_HOLE), shows_holes ? kMebibyte : content.size());
    EXPECT_EQ(lseek(from.get(), kMebibyte, SEEK_DATA), (shows_holes ? 2 : 1) * kMebibyte);
    off_t start = 0;
    EXPECT_EQ(copy_file_range(from.get(), &start, open_file(mount / "to", O_RDWR | O_CREAT).get(),
                              nullptr, content.size(), 0),
              content.size());
    EXPECT_EQ(statistic(mount.path(), "requests.read"), 0);
  }
  mount.remount();
  EXPECT_LT(stat_of(mount / "from").st_blocks * 512, 2.1 * kMebibyte);
  EXPECT_TRUE(read_file(mount / "from") == content);
  EXPECT_TRUE(read_file(mount / "to") == content);
}

TEST_P(Operations, ProgramsRun) {
  MountedPool mount(cache());
  EXPECT_THAT(mount.shell("cp /bin/echo .; ./echo first"), Prints("first\n"));
  mount.remount();
  EXPECT_THAT(mount.shell("./echo second"), Prints("second\n"));
}

TEST_P(Operations, SharedMappingsAgreeWithReadAndWrite) {
  const MountedPool mount(cache());
  write_file(mount / "file", "abc");
  const Descriptor file = open_file(mount / "file", O_RDWR);
  void* page = mmap(nullptr, 3, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (page == MAP_FAILED && errno == ENODEV && GetParam() == "none") {
    // The documented answer of a kernel that cannot do this, and only of such a kernel.
    EXPECT_FALSE(is_linux_at_least("6.6"));
    return;
  }
  ASSERT_NE(page, MAP_FAILED);
  static_cast<char*>(page)[0] = 'A';
  must(pwrite(file.get(), "B", 1, 1));
  EXPECT_EQ(std::string(static_cast<char*>(page), 3), "ABc");
  EXPECT_EQ(read_file(mount / "file"), "ABc");
  munmap(page, 3);
}

TEST_P(Operations, AModificationTimeIsTheSameAfterARemount) {
  MountedPool mount(cache());
  const std::string show = "stat -c '%.9Y' file";
  const Finished before = mount.shell("{ echo a; sleep 0.05; } > file; " + show);
  ASSERT_THAT(before, Succeeds());
  mount.remount();
  EXPECT_THAT(mount.shell(show), Prints(before.output));
}

TEST_P(Operations, AFullPoolSaysSoAndCanBeEmptied) {
  const MountedPool mount(cache(), 8 << 20, TestPool::kFile);
  EXPECT_THAT(mount.shell("dd if=/dev/zero of=big bs=1M count=9 conv=fsync"),
              FailsWith(1, "No space left"));
  ASSERT_THAT(mount.shell("rm big"), Succeeds());
  EXPECT_TRUE(eventually([&] { return statistic(mount.path(), "space.used_inodes") == 1; }));
  EXPECT_THAT(mount.shell("dd if=/dev/zero of=big bs=1M count=4 conv=fsync"), Succeeds());
}

TEST_P(Operations, RemovedSpaceCanBeUsedAtOnce) {
  const MountedPool mount(cache(), 16 << 20, TestPool::kFile);
  for (int round = 0; round < 100; ++round) {
    ASSERT_EQ(fallocate(open_file(mount / "big", O_WRONLY | O_CREAT).get(), 0, 0, 10 << 20), 0);
    must(unlink((mount / "big").c_str()));
  }
}

TEST_P(Operations, SyncedDataShowsInTheBlockCount) {
  const MountedPool mount(cache());
  const Descriptor file = open_file(mount / "file", O_WRONLY | O_CREAT);
  must(write(file.get(), noise(1, 8192).data(), 8192));
  stat_of(mount / "file");
  must(fsync(file.get()));
  EXPECT_GE(stat_of(mount / "file").st_blocks, 16);
}

// An inode is freed when its last reference goes: too late, or never, if one is counted twice, and
// under an open file if one is missed.
TEST_P(Operations, EveryReferenceIsCountedOnce) {
  MountedPool mount(cache());
  ASSERT_THAT(mount.shell("mkdir d e; cd d; seq -f 'file-%090g' 500 | xargs touch; ln -s x y"),
              Succeeds());
  write_file(mount / "d/held", noise(1, 50'000));
  mount.remount();
  ASSERT_THAT(mount.shell("ls -l d > /dev/null; ln d/held link; mv d e; ls -lR > /dev/null"),
              Succeeds());
  EXPECT_GT(statistic(mount.path(), "requests.readdirplus"), 1);
  EXPECT_EQ(listing_of(mount / "e/d").size(), 504);
  {
    const Descriptor held = open_file(mount / "link", O_RDONLY);
    ASSERT_THAT(mount.shell("rm -r e link"), Succeeds());
    EXPECT_TRUE(eventually([&] { return statistic(mount.path(), "space.used_inodes") == 2; }));
    EXPECT_TRUE(read_file(fmt::format("/proc/self/fd/{}", held.get())) == noise(1, 50'000));
  }
  EXPECT_TRUE(eventually([&] { return statistic(mount.path(), "space.used_inodes") == 1; }));
}

class Requests : public MountTest {};

TEST_F(Requests, ExtendedAttributesFollowTheSizeProtocol) {
  const MountedPool mount;
  const Descriptor file = open_file(mount / "file", O_RDWR | O_CREAT);
  const std::string value = noise(1, 65536);
  std::string got(value.size(), '\0');
  must(fsetxattr(file.get(), "user.big", value.data(), value.size(), XATTR_CREATE));
  EXPECT_EQ(fgetxattr(file.get(), "user.big", nullptr, 0), value.size());
  EXPECT_EQ(fgetxattr(file.get(), "user.big", got.data(), got.size() - 1), -1);
  EXPECT_EQ(errno, ERANGE);
  EXPECT_EQ(fgetxattr(file.get(), "user.big", got.data(), got.size()), value.size());
  EXPECT_TRUE(got == value);
  must(fremovexattr(file.get(), "user.big"));
  EXPECT_EQ(flistxattr(file.get(), got.data(), got.size()), 0);
}

TEST_F(Requests, AMovedDirectoryListsItsNewParent) {
  const MountedPool mount;
  ASSERT_THAT(mount.shell("mkdir -p a/child b"), Succeeds());
  EXPECT_EQ(listing_of(mount / "a/child").at(".."), stat_of(mount / "a").st_ino);
  must(rename((mount / "a/child").c_str(), (mount / "b/child").c_str()));
  EXPECT_EQ(listing_of(mount / "b/child").at(".."), stat_of(mount / "b").st_ino);
}

class Opens : public MountTest, public testing::WithParamInterface<std::string> {};
INSTANTIATE_TEST_SUITE_P(Options, Opens, testing::Values("direct", "nodirect"),
                         [](const auto& option) { return option.param; });

TEST_P(Opens, NoRequestIsSentWhereTheKernelKnowsTheAnswer) {
  const MountedPool mount(GetParam());
  std::vector<std::string> names = {"lookup",  "getattr",     "getxattr", "read",
                                    "readdir", "readdirplus", "readlink", "flush"};
  if (GetParam() == "nodirect") names.emplace_back("opendir");
  const auto total = [&] {
    std::uint64_t sum = 0;
    for (const std::string& name : names) sum += statistic(mount.path(), "requests." + name);
    return sum;
  };
  const auto browse = [&] {
    read_file(mount / "symlink");
    stat_of(mount / "file");
    listing_of(mount.path());
    EXPECT_NE(access((mount / "missing").c_str(), F_OK), 0);
  };
  ASSERT_THAT(mount.shell("seq 9999 > file; ln -s file symlink"), Succeeds());
  for (int i = 0; i < 3; ++i) browse();
  const std::uint64_t warm = total();
  for (int i = 0; i < 100; ++i) browse();
  // Memory pressure may cost a few, but not one a round.
  EXPECT_LT(total() - warm, 20);

  const Descriptor file = open_file(mount / "file", O_WRONLY | O_APPEND);
  const std::uint64_t before_writes = total();
  for (int i = 0; i < 100; ++i) must(write(file.get(), "x", 1));
  EXPECT_LT(total() - before_writes, 20);
}

class FileHandles : public RootMountTest {};

TEST_F(FileHandles, WorkAfterARemountAndGoStaleWithTheirFile) {
  MountedPool mount;
  const auto path_of = [](const Descriptor& fd) {
    return fmt::format("/proc/self/fd/{}", fd.get());
  };
  ASSERT_THAT(mount.shell("mkdir -p a/b/c; echo text > a/file; touch doomed"), Succeeds());
  const auto file = handle_of(mount / "a/file");
  const auto directory = handle_of(mount / "a/b/c");
  const auto doomed = handle_of(mount / "doomed");
  ASSERT_THAT(mount.shell("rm doomed"), Succeeds());
  mount.remount();

  EXPECT_EQ(read_file(path_of(open_handle(mount.path(), file))), "text\n");
  // The kernel has to climb to the root by "..".
  EXPECT_EQ(std::filesystem::read_symlink(path_of(open_handle(mount.path(), directory))),
            mount / "a/b/c");
  EXPECT_FALSE(open_handle(mount.path(), doomed));
  ASSERT_THAT(mount.shell("seq 50 | xargs touch"), Succeeds());  // One of them takes its number.
  const int error = open_handle(mount.path(), doomed) ? 0 : errno;
  EXPECT_EQ(error, ESTALE);
}

}  // namespace
}  // namespace pmfuse
