// Sparse and huge files, and what they cost.
#include <fcntl.h>

#include "engine/fixture.h"
#include "format/objects.h"

namespace pmfuse {
namespace {

class ContentTest : public EngineTest {
 protected:
  std::uint64_t pages_of(Ino ino) { return must(engine->get_attributes(ino)).sectors / 8; }
};

constexpr int kPunch = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;

TEST_F(ContentTest, SmallFilesShortSymlinksAndEmptyDirectoriesTakeNoPage) {
  start({.cpus = 1});
  create(kRootIno, "first");
  const std::uint64_t before = free_pages();
  const Ino file = create(kRootIno, "file");
  write(file, 0, pattern(PmInode::kInlineBytes));
  must(engine->symlink(kRootIno, "symlink", pattern(PmInode::kInlineBytes)));
  mkdir(kRootIno, "directory");
  EXPECT_EQ(free_pages(), before);
  EXPECT_EQ(must(engine->get_attributes(file)).sectors, 1);
  write(file, PmInode::kInlineBytes, "!");
  EXPECT_EQ(free_pages(), before - 1);
  EXPECT_EQ(content(file), pattern(PmInode::kInlineBytes) + "!");
}

TEST_F(ContentTest, AFileReachesItsLimitAndNoFurther) {
  start();
  const std::uint64_t free_at_first = free_pages();
  const Ino file = create(kRootIno, "file");
  for (std::uint64_t offset = 1; offset < kFileBytesMax; offset *= 32) write(file, offset * 3, "x");
  EXPECT_EQ(must(try_write(file, kFileBytesMax - 2, "abcd")), 2);
  EXPECT_EQ(error_of(try_write(file, kFileBytesMax, "x")), EFBIG);
  EXPECT_EQ(error_of(engine->set_attributes(file, {.size_bytes = kFileBytesMax + 1})), EFBIG);
  EXPECT_EQ(error_of(engine->allocate(file, 0, kFileBytesMax - 1, 2)), EFBIG);
  remount();
  EXPECT_GE(must(engine->get_attributes(file)).size_bytes, 16ULL << 40);
  EXPECT_EQ(read(file, kFileBytesMax - 3, 10), std::string("\0ab", 3));
  EXPECT_EQ(read(file, (3ULL << 40) - 1, 3), std::string("\0x\0", 3));
  must(engine->allocate(file, kPunch, 4096, kFileBytesMax - 8192));
  EXPECT_EQ(pages_of(file), 2);
  remount();
  must(engine->unlink(kRootIno, "file"));
  EXPECT_EQ(free_pages(), free_at_first);
}

TEST_F(ContentTest, SeekFindsDataAndHoles) {
  start();
  const Ino file = create(kRootIno, "file");
  write(file, 8192, pattern(5000));
  must(engine->allocate(file, 0, kMiB, kMiB));
  EXPECT_EQ(must(engine->seek(file, 0, SEEK_DATA)), 8192);
  EXPECT_EQ(must(engine->seek(file, 9000, SEEK_DATA)), 9000);
  EXPECT_EQ(must(engine->seek(file, 5, SEEK_HOLE)), 5);
  EXPECT_EQ(must(engine->seek(file, 9000, SEEK_HOLE)), 16384);
  EXPECT_EQ(error_of(engine->seek(file, 16384, SEEK_DATA)), ENXIO);
  EXPECT_EQ(error_of(engine->seek(file, 2 * kMiB, SEEK_HOLE)), ENXIO);
}

TEST_F(ContentTest, BlocksCountWhatIsAllocated) {
  start();
  const Ino file = create(kRootIno, "file");
  truncate(file, kMiB);
  EXPECT_EQ(pages_of(file), 0);
  must(engine->allocate(file, FALLOC_FL_KEEP_SIZE, kMiB - 1, 8193));
  EXPECT_EQ(pages_of(file), 3);
  write(file, 0, pattern(40960));
  must(engine->allocate(file, kPunch, 1, 16384));
  EXPECT_EQ(pages_of(file), 3 + 10 - 3);
  truncate(file, kMiB);
  EXPECT_EQ(pages_of(file), 1 + 10 - 3);
}

TEST_F(ContentTest, ALargeWriteIsReadInPlaceAsOneRun) {
  start({.cpus = 1});
  const Ino file = create(kRootIno, "file");
  write(file, 0, pattern(kMiB));
  truncate(file, 2 * kMiB);
  std::string bytes;
  std::size_t first_piece = 0;
  must(engine->read_in_place(file, 0, 3 * kMiB, [&](std::span<const iovec> pieces) {
    first_piece = pieces[0].iov_len;
    for (const iovec& piece : pieces)
      bytes.append(static_cast<const char*>(piece.iov_base), piece.iov_len);
  }));
  EXPECT_EQ(first_piece, kMiB);
  EXPECT_TRUE(bytes == pattern(kMiB) + std::string(kMiB, '\0'));
}

TEST_F(ContentTest, APendingTruncateLeavesTheDurableBytesAlone) {
  start(kByHand);
  for (const std::size_t size : {150, 6000}) {
    const std::string name = std::to_string(size);
    const Ino file = create(kRootIno, name);
    write(file, 0, pattern(size));
    must(engine->sync());
    truncate(file, size - 50);
    write(file, size - 20, "new");
    EXPECT_EQ(content(file), pattern(size - 50) + std::string(30, '\0') + "new");
    kill_and_remount(kByHand);
    EXPECT_EQ(content(must(engine->lookup(kRootIno, name)).ino), pattern(size));
  }
}

TEST_F(ContentTest, CopyRangeStopsAtTheEndAndRefusesOverlap) {
  start();
  const Ino from = create(kRootIno, "from");
  const Ino to = create(kRootIno, "to");
  write(from, 0, pattern(300000));
  EXPECT_EQ(must(engine->copy_range(from, 10, to, 5, kMiB)), 299990);
  EXPECT_TRUE(content(to) == std::string(5, '\0') + pattern(300000).substr(10));
  EXPECT_EQ(must(engine->copy_range(from, 300000, to, 0, 1)), 0);
  EXPECT_EQ(error_of(engine->copy_range(from, 0, from, 99, 100)), EINVAL);
  EXPECT_EQ(must(engine->copy_range(from, 0, from, 100, 100)), 100);
  EXPECT_EQ(error_of(engine->copy_range(from, 0, kRootIno, 0, 1)), EISDIR);
}

}  // namespace
}  // namespace pmfuse
