// FICLONE and FICLONERANGE, which only the library can serve, and damaged pages under it.

#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>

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
