// Files that share pages.
#include <random>

#include "engine/blocks_fixture.h"

namespace pmfuse {
namespace {

class CloneTest : public BlocksTest {
 protected:
  void SetUp() override { start(kByHand, 16 * kMiB, TestPool::kFile); }

  void use_msync() {
    must(engine->unmount());
    medium.reset();
    medium = MappedMedium::open(pool->path(), {.flush = FlushMode::kMsync}).value();
    mount(kByHand);
  }

  std::uint64_t pages_in_common(Ino one, Ino other) {
    std::set<Offset> pages;
    for (const Block& block : blocks_of(one)) pages.insert(block.data);
    return std::ranges::count_if(blocks_of(other),
                                 [&](const Block& block) { return pages.contains(block.data); });
  }
};

TEST_F(CloneTest, AWriteCopiesOnlyWhatItTouchesAndDeletingGivesAllBack) {
  const std::uint64_t free_at_first = free_pages();
  std::string data = pattern(1000 * kPageBytes + 100);
  const Ino file = file_with("f", data);
  const std::uint64_t free_with_one = free_pages();
  const Ino copy = clone(file, "copy");
  EXPECT_LE(free_with_one - free_pages(), 6);
  EXPECT_EQ(pages_in_common(file, copy), 1001);

  write(file, 4000, std::string(200, 'x'));
  write(copy, data.size(), "tail");
  EXPECT_EQ(pages_in_common(file, copy), 998);
  EXPECT_EQ(content(copy), data + "tail");
  EXPECT_EQ(content(file), data.replace(4000, 200, 200, 'x'));
  remove("f", file);
  EXPECT_EQ(read(copy, 8192, kMiB), data.substr(8192, kMiB));
  remove("copy", copy);
  EXPECT_EQ(free_pages(), free_at_first);
}

TEST_F(CloneTest, HolesStayHoles) {
  const Ino file = create(kRootIno, "f");
  write(file, 1ULL << 40, "far");
  truncate(file, 1ULL << 41);
  const Stat copy = must(engine->get_attributes(clone(file, "copy")));
  EXPECT_EQ(copy.sectors, 8);
  EXPECT_EQ(read(copy.ino, (1ULL << 40) - 1, 5), std::string("\0far\0", 5));
}

TEST_F(CloneTest, OnAFullPoolASharedPageRefusesUntilItsOtherOwnerGoes) {
  const std::string data = pattern(10 * kPageBytes + 100);
  const Ino file = file_with("f", data);
  const Ino copy = clone(file, "copy");
  fill_the_pool();
  const Stat before = must(engine->get_attributes(file));
  EXPECT_EQ(error_of(try_write(file, 10, "x")), ENOSPC);
  EXPECT_EQ(error_of(try_write(file, data.size(), "x")), ENOSPC);
  EXPECT_EQ(error_of(engine->allocate(file, kPunchHole, 10, 10)), ENOSPC);
  EXPECT_EQ(must(engine->get_attributes(file)).modify_time, before.modify_time);
  EXPECT_EQ(content(file), data);

  truncate(copy, 5000);
  EXPECT_EQ(content(copy), data.substr(0, 5000));
  remove("copy", copy);
  write(file, 0, pattern(data.size() + 100, 2));
  EXPECT_EQ(content(file), pattern(data.size() + 100, 2));
}

TEST_F(CloneTest, ReservedSpaceNeverRunsOut) {
  const std::uint64_t bytes = 20 * kPageBytes;
  const Ino source = file_with("source", pattern(bytes));
  const Ino reserved_before = create(kRootIno, "before");
  must(engine->allocate(reserved_before, 0, 0, bytes));
  must(engine->copy_range(source, 0, reserved_before, 0, bytes));
  const Ino reserved_after = clone(source, "after");
  must(engine->allocate(reserved_after, 0, 0, bytes));
  const Ino log = create(kRootIno, "log");
  must(engine->allocate(log, FALLOC_FL_KEEP_SIZE, 0, bytes));
  write(log, 0, pattern(5000));
  clone(log, "copy of log");

  fill_the_pool();
  EXPECT_EQ(content(reserved_before), pattern(bytes));
  EXPECT_EQ(content(reserved_after), pattern(bytes));
  write(reserved_before, 0, pattern(bytes, 2));
  write(reserved_after, 0, pattern(bytes, 2));
  write(log, 5000, pattern(bytes - 5000));
  EXPECT_EQ(content(source), pattern(bytes));
}

TEST_F(CloneTest, ACopyIntoAPartlyWrittenPageKeepsItsReservation) {
  const Ino file = create(kRootIno, "f");
  must(engine->allocate(file, FALLOC_FL_KEEP_SIZE, 0, 2 * kPageBytes));
  write(file, 0, pattern(4500));
  const Ino source = create(kRootIno, "source");
  write(source, kPageBytes, pattern(1000));  // After a hole.
  must(engine->copy_range(source, 0, file, 0, kPageBytes + 1000));
  EXPECT_EQ(content(file), content(source));
  fill_the_pool();
  write(file, 0, pattern(2 * kPageBytes, 2));
}

TEST_F(CloneTest, AReservedFileThatIsWrittenInWholePagesSharesAllButItsLast) {
  const Ino file = create(kRootIno, "f");
  must(engine->allocate(file, 0, 0, 300 * kPageBytes));
  write(file, 0, std::string(300 * kPageBytes, '\0'));
  EXPECT_EQ(pages_in_common(file, clone(file, "copy")), 299);
  truncate(file, 0);
  write(file, 0, pattern(5000));
  EXPECT_EQ(pages_in_common(file, clone(file, "second")), 2);
}

TEST_F(CloneTest, ACountAtItsLimitMakesARealCopy) {
  remount();
  const Ino page = file_with("page", pattern(kPageBytes));
  const Ino many = clone(page, "many");
  // Each step doubles the file, until the page has one link too many.
  for (std::uint64_t pages = 1; pages <= kShareCountMax; pages *= 2) {
    const std::uint64_t bytes = std::min(pages, kShareCountMax - pages) * kPageBytes;
    ASSERT_EQ(must(engine->copy_range(many, 0, many, pages * kPageBytes, bytes)), bytes);
  }
  EXPECT_EQ(blocks_of(many).size(), kShareCountMax);
  EXPECT_EQ(pages_in_common(page, many), kShareCountMax - 1);
  EXPECT_EQ(read(many, (kShareCountMax - 1) * kPageBytes, kPageBytes), pattern(kPageBytes));
}

TEST_F(CloneTest, WithMsyncAnOverwriteOfScatteredPagesTakesNoFenceAndNeedsNoSpace) {
  use_msync();
  const std::uint64_t bytes = 128 * kPageBytes;
  const Ino file = create(kRootIno, "f");
  for (std::uint64_t at = bytes; at != 0; at -= kPageBytes)
    write(file, at - kPageBytes, pattern(kPageBytes));
  remove("copy", clone(file, "copy"));
  must(engine->sync());
  const std::uint64_t fences = Medium::thread_counts().fences;
  write(file, 0, pattern(bytes, 2));
  EXPECT_EQ(Medium::thread_counts().fences, fences);
  fill_the_pool();
  write(file, 0, pattern(bytes, 3));
  EXPECT_EQ(content(file), pattern(bytes, 3));
  EXPECT_EQ(unchecked_bytes(file), 0);
}

class CloneModel : public CloneTest, public testing::WithParamInterface<unsigned> {};

// Records are persisted at random moments, so that the persister meets links that have moved on.
TEST_P(CloneModel, FilesAndChecksumsAreRightAfterAnyCalls) {
  std::mt19937 random(GetParam());
  const auto below = [&](std::uint64_t limit) -> std::uint64_t { return random() % limit; };
  const std::uint64_t pages = GetParam() % 2 == 0 ? 3 : 70;
  const auto position = [&] {
    const std::uint64_t within = below(2) == 0 ? 0 : below(below(2) == 0 ? 200 : kPageBytes);
    return (below(3) == 0 ? 0 : below(pages)) * kPageBytes + within;
  };
  if (GetParam() >= 6) use_msync();
  remount({.sync = GetParam() == 5, .commit = kCommitModes[GetParam() / 2 % 2], .persisters = 0});
  const std::uint64_t free_at_first = free_pages();
  const std::array files = {create(kRootIno, "0"), create(kRootIno, "1"), create(kRootIno, "2")};
  std::array<std::string, 3> models;

  for (unsigned step = 0; step < 1500; ++step) {
    const std::size_t chosen = below(3);
    const Ino file = files[chosen];
    std::string& model = models[chosen];
    const std::uint64_t at =
        below(6) == 0 ? std::min(model.size(), pages * kPageBytes) : position();
    const std::uint64_t bytes = std::max<std::uint64_t>(position(), 1);
    const auto put = [&](const std::string& data) {
      if (data.empty()) return;
      model.resize(std::max(model.size(), at + data.size()));
      model.replace(at, data.size(), data);
    };
    const std::uint64_t kind = below(12);
    SCOPED_TRACE(testing::Message() << "step " << step << ", kind " << kind);
    if (kind < 3) {
      write(file, at, pattern(bytes, step));
      put(pattern(bytes, step));
    } else if (kind < 7) {
      const std::size_t other = below(3);
      const std::uint64_t from =
          below(2) == 0 ? at : position() / kPageBytes * kPageBytes + at % kPageBytes;
      const std::uint64_t wanted = below(2) == 0 ? bytes : pages * kPageBytes;
      const std::string data = models[other].substr(std::min(from, models[other].size()), wanted);
      if (other == chosen && std::max(from, at) - std::min(from, at) < data.size()) continue;
      ASSERT_EQ(must(engine->copy_range(files[other], from, file, at, wanted)), data.size());
      put(data);
    } else if (kind < 9) {
      truncate(file, at);
      model.resize(at);
    } else if (kind == 9) {
      must(engine->allocate(file, kPunchHole, at, bytes));
      put(std::string(std::min(bytes, model.size() - std::min(model.size(), at)), '\0'));
    } else if (kind == 10) {
      const bool zeroes = below(2) == 0;
      must(engine->allocate(file, zeroes ? FALLOC_FL_ZERO_RANGE : FALLOC_FL_KEEP_SIZE, at, bytes));
      if (zeroes) put(std::string(bytes, '\0'));
    } else if (const std::vector<RecordId> pending = engine->persister().pending();
               !pending.empty()) {
      must(engine->persister().persist(pending[below(pending.size())]));
    }
    for (std::size_t i = 0; i < 3; ++i) {
      ASSERT_TRUE(content(files[i]) == models[i]) << "file " << i;
      ASSERT_EQ(step % 50 == 0 ? unchecked_bytes(files[i]) : 0, 0) << "file " << i;
    }
  }
  for (std::size_t i = 0; i < 3; ++i) remove(std::to_string(i), files[i]);
  EXPECT_EQ(free_pages(), free_at_first);
}

INSTANTIATE_TEST_SUITE_P(Seeds, CloneModel, testing::Range(0U, 8U));

}  // namespace
}  // namespace pmfuse
