// FICLONE and FICLONERANGE, which only the library can serve, and damaged pages under it.

#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>

#include <filesystem>

#include <fmt/format.h>

#include "mount/helpers.h"
#include "preload/fixture.h"
#include "support/flip_byte.h"
#include "support/random_clones.h"

namespace pmfuse {
namespace {

constexpr std::uint64_t kBlock = 4096;

std::uint64_t free_blocks() {
  struct statvfs space {};
  must(statvfs(".", &space));
  return space.f_bfree;
}

int clone_range(int from, std::uint64_t begin, std::uint64_t bytes, int to, std::uint64_t at) {
  const file_clone_range range{from, begin, bytes, at};
  return ioctl(to, FICLONERANGE, &range);
}

PRELOAD_TEST(ClonesShareAndLeaveOffsetsAlone) {
  const std::string content = noise(1, 500 * kBlock + 10);
  const int from = new_file("from", content);
  const int to = new_file("to", "old");
  if (!is_preloaded()) {
    EXPECT_REFUSED(ioctl(to, FICLONE, from), EOPNOTSUPP);
    return;
  }
  const std::uint64_t before = free_blocks();
  EXPECT_EQ(ioctl(to, FICLONE, from), 0);
  EXPECT_EQ(syscall(SYS_ioctl, new_file("raw"), FICLONE, from), 0);
  const int copied = new_file("copied");
  off_t offset = 0;
  EXPECT_EQ(copy_file_range(open("from", O_RDONLY), &offset, copied, nullptr, 1 << 30, 0),
            std::ssize(content));
  EXPECT_EQ(system("cp --reflink=always from cp"), 0);
  EXPECT_LT(before - free_blocks(), 30);
  EXPECT_EQ(lseek(from, 0, SEEK_CUR), std::ssize(content));
  EXPECT_EQ(lseek(to, 0, SEEK_CUR), 3);
  for (const char* name : {"to", "raw", "copied", "cp"}) EXPECT_TRUE(read_file(name) == content);
}

// A conversion would leave the directory with the kernel, and slow down the rest of a cp -a.
PRELOAD_TEST(OnlyACoffersFirstCloneNeedsTheDaemon) {
  if (!is_preloaded()) return;
  const std::string content = noise(4, 300 * kBlock + 10);
  const auto clone = [&](const std::string& name) {
    const int from = new_file(name, content);
    const int to = new_file(name + ".clone");
    const std::uint64_t before = free_blocks();
    EXPECT_EQ(ioctl(to, FICLONE, from), 0);
    EXPECT_LT(before - free_blocks(), 30);
    put(to, "changed");
    EXPECT_TRUE(read_file(name) == content);
    EXPECT_TRUE(read_file(name + ".clone") == "changed" + content.substr(7));
  };
  must(mkdir("first", 0755));
  must(mkdir("second", 0755));
  EXPECT_COUNT(preload::ConversionCause::kSplice, 2, clone("first/a"));
  EXPECT_COUNT(preload::ConversionCause::kSplice, 0, clone("second/a"));
}

PRELOAD_TEST(ACloneHasTheStoresThatTheKernelHasCached) {
  if (!is_preloaded()) return;
  must(mkdir("first", 0755));
  ASSERT_EQ(ioctl(new_file("first/b"), FICLONE, new_file("first/a", noise(5, 2 * kBlock))), 0);
  std::string content = noise(6, 2 * kBlock);
  const int from = new_file("from", content);
  const int to = new_file("to");
  const std::string path = in_coffer("from");
  const long mapped =
      raw_syscall(SYS_openat, AT_FDCWD, reinterpret_cast<long>(path.c_str()), O_RDWR);
  auto* const bytes = static_cast<char*>(
      mmap(nullptr, kBlock, PROT_READ | PROT_WRITE, MAP_SHARED, static_cast<int>(mapped), 0));
  ASSERT_NE(bytes, MAP_FAILED);
  content[0] = ++bytes[0];
  EXPECT_EQ(ioctl(to, FICLONE, from), 0);
  ++bytes[0];
  must(msync(bytes, kBlock, MS_SYNC));
  EXPECT_TRUE(read_file("to") == content);
}

// The cleaner lists who shares which pages, and no client adds to that list.
TEST_F(Preload, TheCleanerMovesWhatAClientHasCloned) {
  MountedPool mount("cleaner=off");
  const auto compact_clones_of = [&](const std::string& name, const std::string& cp) {
    std::filesystem::create_directory(mount / name);
    for (int i = 0; i < 192; ++i)
      write_file(mount / fmt::format("{}/{}", name, i), noise(i, 16 * kBlock));
    EXPECT_THAT(mount.shell(fmt::format("rm {0}/*[1-36-9]; {1} -a {0} {0}.clone", name, cp)),
                Succeeds());
    const std::uintmax_t available = std::filesystem::space(mount.path()).available;
    Finished compacted;
    // It refuses until the daemon has seen the client leave.
    EXPECT_TRUE(eventually(
        [&] { return (compacted = mount.shell("pmfusectl compact --json .")).status == 0; }));
    EXPECT_THAT(compacted.output, testing::ContainsRegex("\"busy_extents\": ?0"));
    EXPECT_THAT(compacted.output, testing::ContainsRegex("\"moved_bytes\": ?[1-9]"));
    EXPECT_GE(std::filesystem::space(mount.path()).available + 16 * kBlock, available);
    EXPECT_THAT(mount.shell(fmt::format("diff -r {0} {0}.clone", name)), Succeeds());
  };
  compact_clones_of("first", "cp");
  compact_clones_of("second", "pmfusectl run --eager -- cp");
}

PRELOAD_TEST(ClonesAreCheckedAsOnXfs) {
  if (!is_preloaded()) return;
  const std::string content = noise(2, 3 * kBlock + 10);
  const std::string old(5 * kBlock, 'o');
  const int from = new_file("from", content);
  const int to = new_file("to", old);
  EXPECT_REFUSED(clone_range(from, 1, kBlock, to, 0), EINVAL);
  EXPECT_REFUSED(clone_range(from, 0, kBlock, to, 1), EINVAL);
  EXPECT_REFUSED(clone_range(from, 0, 100, to, 5 * kBlock), EINVAL);
  EXPECT_REFUSED(clone_range(from, 0, 4 * kBlock, to, 0), EINVAL);  // Past the source's end.
  EXPECT_REFUSED(clone_range(from, 4 * kBlock, 0, to, 0), EINVAL);
  EXPECT_REFUSED(clone_range(from, 0, kBlock, to, -kBlock), EINVAL);
  EXPECT_REFUSED(ioctl(to, FICLONE, from), EINVAL);  // Part of a block, in the middle.
  EXPECT_REFUSED(clone_range(to, 0, 2 * kBlock, to, kBlock), EINVAL);
  EXPECT_REFUSED(ioctl(to, FICLONERANGE, nullptr), EFAULT);
  EXPECT_REFUSED(ioctl(to, FICLONE, -1), EBADF);
  EXPECT_REFUSED(ioctl(to, FICLONE, open("from", O_WRONLY)), EBADF);
  EXPECT_REFUSED(ioctl(open("to", O_RDONLY), FICLONE, from), EBADF);
  EXPECT_REFUSED(ioctl(open("to", O_WRONLY | O_APPEND), FICLONE, from), EBADF);
  EXPECT_REFUSED(ioctl(to, FICLONE, open(".", O_RDONLY)), EISDIR);
  EXPECT_REFUSED(ioctl(open("../outside", O_RDWR | O_CREAT, 0644), FICLONE, from), EXDEV);
  EXPECT_REFUSED(ioctl(memfd_create("a", 0), FICLONE, memfd_create("b", 0)), EOPNOTSUPP);
  EXPECT_EQ(clone_range(from, content.size(), 0, to, 0), 0);
  EXPECT_TRUE(read_file("to") == old);

  EXPECT_EQ(clone_range(from, kBlock, 0, to, 4 * kBlock), 0);
  EXPECT_EQ(clone_range(to, 4 * kBlock, kBlock, to, 0), 0);
  EXPECT_TRUE(read_file("to") ==
              content.substr(kBlock, kBlock) + old.substr(0, 3 * kBlock) + content.substr(kBlock));
}

PRELOAD_TEST(ClonesAgreeWithAModel) { RandomClones(".", 2, is_preloaded()).run(500); }

TEST_F(Preload, TheDaemonNamesWhatAClientFindsDamaged) {
  MountedPool mount("", 16 << 20, TestPool::kFile);
  const std::string content = noise(3, 3 * kBlock);
  const std::string target = "a target that is found just once";
  write_file(mount / "file", content);
  must(symlink(target.c_str(), (mount / "link").c_str()));
  mount.unmount();
  flip_first_byte(mount.pool().path(), content.substr(kBlock + 9, 32));
  flip_first_byte(mount.pool().path(), target);
  mount.mount();
  const auto directly = [&](const std::string& command) {
    return mount.shell("pmfusectl run --eager -- " + command);
  };
  const std::string dd = "dd status=none conv=notrunc bs=4096 count=1 ";
  EXPECT_THAT(directly(dd + "if=file of=/dev/null skip=1"), FailsWith(1, "Input/output error"));
  EXPECT_THAT(directly(dd + "if=file of=/dev/null skip=2"), Succeeds());
  EXPECT_THAT(directly("readlink -v link"), FailsWith(1, "Input/output error"));
  EXPECT_THAT(mount.log(), HasSubstr("bytes 4096-8191 of \"/file\""));
  EXPECT_THAT(mount.log(), HasSubstr("of \"/link\""));
  EXPECT_THAT(directly(dd + "if=/dev/zero of=file oflag=seek_bytes seek=6000"),
              FailsWith(1, "Input/output error"));
  EXPECT_THAT(directly(dd + "if=/dev/zero of=file seek=1"), Succeeds());
  EXPECT_THAT(directly("cat file >/dev/null"), Succeeds());
}

}  // namespace
}  // namespace pmfuse
