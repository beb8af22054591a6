// Checksums of file data.
#include <thread>

#include "engine/blocks_fixture.h"
#include "volume/mapping/mapping.h"

namespace pmfuse {
namespace {

class ChecksumTest : public BlocksTest {
 protected:
  void SetUp() override { start(kByHand, 16 * kMiB, TestPool::kFile); }
};

TEST_F(ChecksumTest, ADamagedPageAloneGivesEioUntilItIsOverwrittenWhole) {
  std::string data = pattern(3 * kPageBytes + 100);
  const Ino file = file_with("f", data);
  flip(file, 5000);
  EXPECT_EQ(read_error(file, 4096, 1), EIO);
  EXPECT_EQ(read_error(file, 0, data.size()), EIO);
  EXPECT_EQ(read(file, 0, 4096), data.substr(0, 4096));
  EXPECT_EQ(read(file, 8192, 9999), data.substr(8192));
  EXPECT_EQ(error_of(try_write(file, 4096, "part")), EIO);
  EXPECT_EQ(read_error(file, 4096, 1), EIO);
  EXPECT_FALSE(engine->statistics().stopped);

  write(file, 4096, pattern(4096, 2));
  EXPECT_EQ(content(file), data.replace(4096, 4096, pattern(4096, 2)));
  EXPECT_EQ(unchecked_bytes(file), 0);
}

TEST_F(ChecksumTest, InlineDataAndSymlinksAreChecked) {
  const Ino small = file_with("small", "some bytes");
  for (const std::size_t bytes : {20, 2000}) {
    const Ino link = must(engine->symlink(kRootIno, std::to_string(bytes), pattern(bytes))).ino;
    flip(link, 7);
    EXPECT_EQ(error_of(engine->read_link(link)), EIO);
    remove(std::to_string(bytes), link);
  }
  flip(small, 3);
  EXPECT_EQ(read_error(small, 0, 1), EIO);
  write(small, 0, "other ones");
  EXPECT_EQ(content(small), "other ones");
}

TEST_F(ChecksumTest, NothingButAWholeOverwriteHidesDamage) {
  const std::vector<std::function<void(Ino)>> changes = {
      [&](Ino file) { write(file, 150, "more"); }, [&](Ino file) { write(file, 200'000, "far"); },
      [&](Ino file) { truncate(file, 50); }, [&](Ino file) { truncate(file, 9000); },
      [&](Ino file) { must(engine->allocate(file, 0, 0, 9000)); }};
  for (const std::size_t bytes : {150, 3000, 4096}) {
    for (std::size_t i = 0; i < changes.size(); ++i) {
      if (i == 0 && bytes != 150) continue;
      SCOPED_TRACE(testing::Message() << bytes << " bytes, change " << i);
      const Ino file = file_with("f", pattern(bytes));
      flip(file, 10);
      changes[i](file);
      EXPECT_EQ(read_error(file, 0, 1), EIO) << "while the change is pending";
      must(engine->sync());
      EXPECT_EQ(read_error(file, 0, 1), EIO);
      remove("f", file);
    }
  }
}

TEST_F(ChecksumTest, ACloneOfADamagedPageIsDamagedToo) {
  const Ino file = file_with("f", pattern(8192));
  flip(file, 10);
  const Ino copy = clone(file, "copy");
  EXPECT_EQ(read_error(copy, 0, 1), EIO);
  EXPECT_EQ(error_of(try_write(copy, 100, "part")), EIO);
  write(copy, 0, pattern(4096));
  EXPECT_EQ(content(copy), pattern(8192));
  EXPECT_EQ(read_error(file, 0, 1), EIO);
  remove("f", file);
}

TEST_F(ChecksumTest, DamageStaysWhenOneChangeFollowsAnotherAtOnce) {
  const Ino file = file_with("f", pattern(3000));
  flip(file, 10);
  const Ino copy = clone(file, "copy");
  write(copy, 3000, "one");
  write(copy, 3003, "two");
  truncate(file, 2000);
  write(file, 2000, "more");
  must(engine->sync());
  EXPECT_EQ(read_error(file, 0, 1), EIO);
  EXPECT_EQ(read_error(copy, 0, 1), EIO);
  remove("f", file);
  remove("copy", copy);
}

TEST_F(ChecksumTest, PunchingAHugeInlineFileVisitsNoHole) {
  const Ino file = file_with("f", "some bytes");
  truncate(file, kFileBytesMax);
  must(engine->allocate(file, kPunchHole, 4, kFileBytesMax));
  EXPECT_EQ(read(file, 0, 6), std::string("some\0\0", 6));
}

TEST_F(ChecksumTest, OverwritingNeedsNoSpace) {
  const Ino file = file_with("f", pattern(100'000));
  fill_the_pool();
  write(file, 1000, pattern(50'000, 2));
  EXPECT_EQ(read(file, 1000, 50'000), pattern(50'000, 2));
  EXPECT_EQ(unchecked_bytes(file), 0);
}

TEST_F(ChecksumTest, DamageOutsideAMappingGetsNoFreshSum) {
  const Ino file = file_with("f", pattern(3 * kPageBytes));
  ASSERT_TRUE(begin_mapping(*engine, file, {{0, kPageBytes}, kPageBytes, /*is_writable=*/true}));
  flip(file, kPageBytes);
  flip(file, 2 * kPageBytes);
  // With no new times to set, a write needs no record.
  const std::array<std::byte, 1> byte{};
  for (const bool keep_times : {false, true})
    EXPECT_EQ(error_of(engine->write(file, kPageBytes + 100, byte, keep_times)), EIO);
  truncate(file, 2 * kPageBytes + 100);
  must(end_mappings(*engine, file));
  EXPECT_EQ(read_error(file, 0, 1), 0);
  EXPECT_EQ(read_error(file, kPageBytes, 1), EIO);
  EXPECT_EQ(read_error(file, 2 * kPageBytes, 1), EIO);
  remove("f", file);
}

TEST_F(ChecksumTest, AMappingErasesTheSumsOfAnEndThatWasCutShort) {
  // The end reads the clock once before it adds the sums, and again to clear the flag.
  static int readings_until_failure = 0;
  MountOptions options = kByHand;
  options.clock = [] {
    if (readings_until_failure != 0 && --readings_until_failure == 0) throw std::bad_alloc();
    return Time{1, 0};
  };
  remount(options);
  const Ino file = file_with("f", pattern(kPageBytes));
  const MappingWish wish{{0, kPageBytes}, kPageBytes, /*is_writable=*/true};
  ASSERT_TRUE(begin_mapping(*engine, file, wish));
  readings_until_failure = 2;
  ASSERT_EQ(error_of(end_mappings(*engine, file)), EAGAIN);
  ASSERT_EQ(unchecked_bytes(file), 0);

  ASSERT_TRUE(begin_mapping(*engine, file, wish));
  flip(file, 0);  // As the program's store would.
  must(end_mappings(*engine, file));
  EXPECT_EQ(read_error(file, 0, 1), 0);
  EXPECT_EQ(unchecked_bytes(file), 0);
}

TEST_F(ChecksumTest, ReadersAndWritersOfOnePageRaiseNoFalseAlarm) {
  remount();
  const Ino file = file_with("f", pattern(8192));
  std::vector<std::jthread> threads;
  for (unsigned writer = 0; writer < 2; ++writer) {
    threads.emplace_back([&, writer] {
      for (unsigned i = 0; i < 3000; ++i) write(file, 3000 + 700 * writer, pattern(600, i % 2));
    });
  }
  // The pool's bytes are raced on purpose, as a read and an overwrite may be.
#ifndef __SANITIZE_THREAD__
  for (int i = 0; i < 10'000; ++i) ASSERT_EQ(read_error(file, 0, 8192), 0);
#endif
  threads.clear();
  EXPECT_EQ(read_error(file, 0, 8192), 0);
  EXPECT_EQ(unchecked_bytes(file), 0);
}

// PostgreSQL, for one, changes a buffer while it is being written.
TEST_F(ChecksumTest, ABufferThatChangesDuringAWriteLeavesASoundPage) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "the race on the buffer is the subject";
#endif
  const Ino file = create(kRootIno, "f");
  std::string buffer = pattern(8192);
  const std::jthread changer([&](const std::stop_token& stop) {
    for (char byte = 0; !stop.stop_requested();) static_cast<volatile char&>(buffer[4000]) = ++byte;
  });
  for (int i = 0; i < 2000; ++i) {
    write(file, i / 4 * 8192, buffer);
    must(engine->sync());
    ASSERT_EQ(read_error(file, i / 4 * 8192, 8192), 0);
  }
}

}  // namespace
}  // namespace pmfuse
