// Mapped files and whole extents, with no kernel: a test stores straight to the pool. So any pool
// can stand in for devdax, with its granule of 2 MiB.
#include "volume/mapping/mapping.h"

#include <fcntl.h>

#include <random>

#include "direct/daemon/shareable_coffer.h"
#include "engine/fixture.h"
#include "format/superblock.h"
#include "verify/fsck/fsck.h"
#include "volume/coffer_table.h"
#include "volume/reclaim/reclaim_thread.h"

namespace pmfuse {
namespace {

constexpr int kPunchMode = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;

class MappingTest : public EngineTest {
 protected:
  // Returns the error, or 0.
  int map(Ino file, FileRange range, std::uint64_t granule_bytes = kExtentBytes) {
    const MappingWish wish{range, granule_bytes, /*is_writable=*/true};
    const Outcome<> mapped = check_mapping(*engine, file, wish).and_then([&] {
      return begin_mapping(*engine, file, wish);
    });
    return mapped ? 0 : mapped.error().error;
  }
  std::vector<Range> pieces(Ino file, FileRange range) {
    return must(find_mapped_pieces(*engine, file, range, SIZE_MAX));
  }
  std::uint64_t whole_extents() {
    must(engine->sync());
    return engine->coffers().extents.balance_of(engine->coffer_of(kRootIno)).whole;
  }
  bool has_feature() { return find_superblock(*medium)->superblock.has(Feature::kWholeExtents); }
  // A file in whole extents that is no longer mapped.
  Ino once_mapped(const std::string& name, const std::string& bytes) {
    const Ino file = create(kRootIno, name);
    write(file, 0, bytes);
    EXPECT_EQ(map(file, {0, bytes.size()}), 0);
    must(end_mappings(*engine, file));
    return file;
  }
  Ino find(const std::string& name) { return must(engine->lookup(kRootIno, name)).ino; }
};

class MappingModel : public MappingTest, public testing::WithParamInterface<int> {};

// A mapping keeps the pieces that it was given, whatever happens to the file.
TEST_P(MappingModel, AMappingAndTheFileAgreeAfterAnyCalls) {
  const int seed = GetParam();
  const std::uint64_t granule = seed % 2 == 0 ? kExtentBytes : kPageBytes;
  const MountOptions options{.persisters = static_cast<unsigned>(seed / 2 % 2)};
  factory = shareable_coffers;
  start(options, 48 * kMiB, TestPool::kFile);
  const auto share_if_asked = [&] {
    if (seed / 4 % 2 == 1) must(share_coffer(*engine, engine->coffer_of(kRootIno)));
  };
  share_if_asked();
  const std::uint64_t empty = free_pages();
  std::mt19937 random(seed);
  const auto position = [&]() -> std::uint64_t {
    const std::uint64_t near_edge = random() % 3 * kExtentBytes + random() % 20'000;
    return random() % 2 == 0 ? random() % (6 * kMiB) : near_edge;
  };
  Ino file = create(kRootIno, "f");
  std::string model;
  std::map<std::uint64_t, Offset> mapped_pages;
  for (int step = 0; step < 250; ++step) {
    const std::uint64_t begin = position();
    const std::uint64_t bytes = 1 + position() / (random() % 2 == 0 ? 1 : 100);
    switch (random() % 12) {
      case 0:
      case 1: {
        const FileRange range = round_out({begin, begin + bytes}, granule);
        const int error = map(file, range, granule);
        if (error == EOPNOTSUPP) break;
        ASSERT_EQ(error, 0);
        std::uint64_t at = range.begin;
        for (const Range piece : pieces(file, range)) {
          ASSERT_EQ((piece.offset | piece.bytes) % granule, 0);
          for (Offset page = piece.offset; page < piece.offset + piece.bytes; page += kPageBytes) {
            ASSERT_EQ(mapped_pages.try_emplace(at, page).first->second, page);
            at += kPageBytes;
          }
        }
        break;
      }
      case 2:
      case 3:
        for (const auto& [at, page] : mapped_pages) {
          if (random() % 64 != 0 || at >= model.size()) continue;
          medium->copy(page, &(model[at] = static_cast<char>(step)), 1);
        }
        break;
      case 4:
        write(file, begin, pattern(bytes, step));
        model.resize(std::max<std::size_t>(model.size(), begin + bytes));
        model.replace(begin, bytes, pattern(bytes, step));
        break;
      case 5:
        truncate(file, begin);
        model.resize(begin);
        break;
      case 6:
        must(engine->allocate(file, kPunchMode, begin, bytes));
        std::fill(model.begin() + std::min<std::size_t>(begin, model.size()),
                  model.begin() + std::min<std::size_t>(begin + bytes, model.size()), '\0');
        break;
      case 7:
        must(engine->allocate(file, FALLOC_FL_KEEP_SIZE, begin, bytes));
        break;
      case 8:
        must(engine->admin().compact(engine->coffer_of(file)));
        break;
      case 9:
        if (random() % 3 != 0) break;
        must(engine->sync());
        kill_and_remount(options);
        share_if_asked();
        file = find("f");
        mapped_pages.clear();
        if (random() % 2 == 0) ReclaimThread(*engine).finish();
        break;
      default:
        must(end_mappings(*engine, file));
        mapped_pages.clear();
    }
    ASSERT_TRUE(content(file) == model) << "step " << step;
    for (const auto& [at, page] : mapped_pages) {
      std::string wanted = at < model.size() ? model.substr(at, kPageBytes) : "";
      wanted.resize(kPageBytes);
      ASSERT_EQ(std::memcmp(medium->bytes_at(page), wanted.data(), kPageBytes), 0)
          << "step " << step << ", byte " << at;
    }
  }
  must(end_mappings(*engine, file));
  engine->forget(file);
  must(engine->unlink(kRootIno, "f"));
  ReclaimThread(*engine).finish();
  EXPECT_EQ(free_pages(), empty);
}
INSTANTIATE_TEST_SUITE_P(Seeds, MappingModel, testing::Range(0, 8));

TEST_F(MappingTest, ALargeFileIsAFewPiecesThoughItTakesMostOfThePool) {
  start({}, 256 * kMiB, TestPool::kFile);
  const Ino file = create(kRootIno, "f");
  must(engine->allocate(file, 0, 0, 220 * kMiB));
  write(file, 100 * kMiB, "kept");
  ASSERT_EQ(map(file, {0, 220 * kMiB}), 0);
  EXPECT_LE(pieces(file, {0, 220 * kMiB}).size(), 110 / 8);
  EXPECT_EQ(read(file, 100 * kMiB, 5), std::string("kept\0", 5));
  must(end_mappings(*engine, file));
  EXPECT_EQ(whole_extents(), 110);
}

TEST_F(MappingTest, AnotherCofferGivesUpTheExtentsThatItCanSpare) {
  start({}, 32 * kMiB, TestPool::kFile);
  must(engine->admin().create_coffer(kRootIno, "k", 0755, {}, {}));
  const Ino other = find("k");
  const Ino sparse = create(other, "sparse");
  write(sparse, 0, pattern(27 * kMiB));
  for (std::uint64_t at = 0; at < 27 * kMiB; at += kMiB)
    must(engine->allocate(sparse, kPunchMode, at, kMiB - kPageBytes));
  const Ino file = create(kRootIno, "f");
  truncate(file, 16 * kMiB);
  EXPECT_EQ(map(file, {0, 16 * kMiB}), 0);
  must(end_mappings(*engine, file));
}

class MappingInAnAgedPool : public MappingTest, public testing::WithParamInterface<bool> {};

TEST_P(MappingInAnAgedPool, OtherFilesMakeWayForLongPieces) {
  factory = shareable_coffers;
  start({}, 128 * kMiB, TestPool::kFile);
  const std::string small = pattern(64 * kPageBytes);
  constexpr int kFiles = 480;
  for (int i = 0; i < kFiles; ++i) write(create(kRootIno, std::to_string(i)), 0, small);
  // Extents that are nearly empty take turns with others that are half full.
  const auto stays = [](int i) { return i % 16 < 8 && i % 2 == 0; };
  for (int i = 0; i < kFiles; ++i) {
    if (!stays(i)) truncate(find(std::to_string(i)), 0);
  }
  if (GetParam()) must(share_coffer(*engine, engine->coffer_of(kRootIno)));
  const Ino file = create(kRootIno, "f");
  const MappingWish wish{.range = {0, 64 * kMiB}, .pieces_wanted = 4};
  truncate(file, wish.range.end);
  ASSERT_TRUE(begin_mapping(*engine, file, wish));
  EXPECT_LE(pieces(file, wish.range).size(), 6U);
  must(end_mappings(*engine, file));
  for (int i = 0; i < kFiles; ++i)
    EXPECT_TRUE(content(find(std::to_string(i))) == (stays(i) ? small : "")) << i;
}
INSTANTIATE_TEST_SUITE_P(IsShared, MappingInAnAgedPool, testing::Bool());

TEST_F(MappingTest, WhatDoesNotFitIsRefusedWithoutMovingAnything) {
  start({}, 32 * kMiB, TestPool::kFile);
  const Ino holed = create(kRootIno, "holed");
  write(holed, 0, pattern(26 * kMiB));
  for (std::uint64_t at = 0; at < 26 * kMiB; at += kMiB)
    must(engine->allocate(holed, kPunchMode, at, kMiB / 4));
  const Ino file = create(kRootIno, "f");
  truncate(file, 20 * kMiB);
  const std::uint64_t moved = engine->coffer().cleaner.moved_pages();
  EXPECT_EQ(map(file, {0, 20 * kMiB}), ENOSPC);
  EXPECT_EQ(engine->coffer().cleaner.moved_pages(), moved);
}

TEST_F(MappingTest, ARepairWaitsForTheLastMapping) {
  start({}, 32 * kMiB, TestPool::kFile);
  const Ino file = create(kRootIno, "f");
  write(file, 0, "text");
  const auto hold = [&](bool may_change) {
    return engine->admin().hold_coffer(engine->coffer_of(file), may_change,
                                       [](const HeldCoffer&) { return false; });
  };
  ASSERT_EQ(map(file, {0, kPageBytes}, kPageBytes), 0);
  EXPECT_TRUE(hold(false));
  EXPECT_EQ(hold(true), refuse(ETXTBSY));
  must(end_mappings(*engine, file));
  EXPECT_TRUE(hold(true));
}

TEST_F(MappingTest, WithNoFreeExtentOnlyPagesCanBeMapped) {
  start({}, 8 * kMiB, TestPool::kFile);
  const Ino file = create(kRootIno, "f");
  write(file, 0, pattern(5 * kMiB));
  const std::uint64_t before = free_pages();
  EXPECT_EQ(map(file, {0, 2 * kMiB}), ENOSPC);
  must(end_mappings(*engine, file));
  EXPECT_EQ(map(file, {0, 5 * kMiB}, kPageBytes), 0);
  must(end_mappings(*engine, file));
  EXPECT_EQ(free_pages(), before);
  EXPECT_TRUE(content(file) == pattern(5 * kMiB));
}

TEST_F(MappingTest, ASmallFileGivesItsExtentBackAndThePoolItsFeature) {
  start();
  const Ino small = once_mapped("small", "text");
  EXPECT_EQ(whole_extents(), 0);
  EXPECT_EQ(content(small), "text");
  once_mapped("large", pattern(2 * kMiB));
  remount();
  EXPECT_TRUE(has_feature());
  must(engine->unlink(kRootIno, "large"));
  remount();
  EXPECT_FALSE(has_feature());
}

TEST_F(MappingTest, AWholeExtentGoesOnceHalfOfItIsUnused) {
  start();
  const Ino file = once_mapped("f", pattern(6 * kMiB));
  std::string wanted = pattern(6 * kMiB);
  const auto punch = [&](std::uint64_t offset, std::uint64_t bytes) {
    must(engine->allocate(file, kPunchMode, offset, bytes));
    wanted.replace(offset, bytes, bytes, '\0');
  };
  punch(3 * kMiB / 2, kMiB);
  write(file, 2 * kMiB, wanted.replace(2 * kMiB, 4, "text").substr(2 * kMiB, 4));
  EXPECT_EQ(whole_extents(), 3);
  punch(kMiB / 2, 3 * kMiB);
  EXPECT_EQ(whole_extents(), 1);
  truncate(file, 4 * kMiB + 100);
  EXPECT_EQ(whole_extents(), 0);
  EXPECT_TRUE(content(file) == wanted.substr(0, 4 * kMiB + 100));
}

// Its first page is where a map would be, and it is the user's to fill.
TEST_F(MappingTest, AFileThatLooksLikeACofferIsOnlyAFile) {
  start({}, 32 * kMiB, TestPool::kFile);
  must(engine->sync());
  const CofferId root = engine->coffer_of(kRootIno);
  const std::string image(reinterpret_cast<const char*>(medium->bytes_at(root * kExtentBytes)),
                          kExtentBytes);
  const Ino file = once_mapped("f", image);
  const std::uint32_t extent = extent_of(pieces(file, {0, kPageBytes})[0].offset);
  EXPECT_EQ(error_of(engine->lookup_number(root_inode_at(extent) / kInodeBytes)), ESTALE);
  kill_and_remount();
  ReclaimThread(*engine).finish();
  must(engine->admin().compact(root));
  EXPECT_TRUE(content(find("f")) == image);
}

TEST_F(MappingTest, FsckMendsTheWordOfAWholeExtent) {
  start({}, 32 * kMiB, TestPool::kFile);
  const Ino file = once_mapped("f", pattern(2 * kMiB));
  const Offset word = first_table_word_at(extent_of(pieces(file, {0, kPageBytes})[0].offset));
  const std::uint64_t sound = medium->load(word);
  for (const std::uint64_t damaged : {sound ^ 1UL << 30, sound ^ 2, 0UL, ~0UL}) {
    must(engine->unmount());
    medium->store(word, damaged);
    const Outcome<FsckReport> repaired = fsck(*medium, {.mode = FsckMode::kRepair});
    ASSERT_TRUE(repaired && repaired->errors_left.empty()) << damaged;
    EXPECT_FALSE(repaired->errors.empty());
    EXPECT_EQ(medium->load(word), sound);
    mount();
    EXPECT_TRUE(content(find("f")) == pattern(2 * kMiB));
  }
}

TEST_F(MappingTest, FsckKeepsThePagesThatItHasNoRoomToCopy) {
  start({}, 16 * kMiB, TestPool::kFile);
  const std::string bytes = pattern(2 * kMiB);
  const Ino file = once_mapped("f", bytes);
  const Ino filler = create(kRootIno, "filler");
  while (engine->append(filler, std::as_bytes(std::span(bytes).first(kPageBytes)))) {
  }
  must(engine->sync());
  const Offset root = engine->coffer().fs().view().get(root_link_of(file * kInodeBytes)).offset();
  must(engine->unmount());
  medium->zero(slot_link_of(root, 0), sizeof(PmLink));
  EXPECT_THAT(fsck(*medium, {.mode = FsckMode::kRepair})->advice, testing::HasSubstr("too full"));
  mount();
  truncate(filler, 0);
  must(engine->unmount());
  ASSERT_TRUE(fsck(*medium, {.mode = FsckMode::kRepair})->errors_left.empty());
  mount();
  const Ino found = find("lost+found");
  ASSERT_EQ(list(found).size(), 1);
  EXPECT_TRUE(content(must(engine->lookup(found, list(found)[0])).ino)
                  .starts_with(bytes.substr(0, kPageBytes)));
}

TEST_F(MappingTest, FsckSavesTheWholeExtentsOfAFileThatHasLostItsTree) {
  start({}, 32 * kMiB, TestPool::kFile);
  const Ino file = once_mapped("f", pattern(6 * kMiB));
  must(engine->unmount());
  medium->zero(root_link_of(file * kInodeBytes), sizeof(PmLink));
  const Outcome<FsckReport> repaired = fsck(*medium, {.mode = FsckMode::kRepair});
  ASSERT_TRUE(repaired && repaired->errors_left.empty());
  mount();
  const Ino found = find("lost+found");
  ASSERT_EQ(list(found).size(), 1);
  EXPECT_TRUE(content(must(engine->lookup(found, list(found)[0])).ino) == pattern(6 * kMiB));
}

TEST_F(MappingTest, FsckFreesAWholeExtentThatNoFileHas) {
  start({}, 32 * kMiB, TestPool::kFile);
  once_mapped("f", pattern(2 * kMiB));
  const CofferId root = engine->coffer_of(kRootIno);
  must(engine->unmount());
  medium->store(first_table_word_at(10), seal(root + kWholeExtent));
  const Outcome<FsckReport> repaired = fsck(*medium, {.mode = FsckMode::kRepair});
  ASSERT_TRUE(repaired && repaired->errors_left.empty());
  EXPECT_FALSE(repaired->errors.empty());
  EXPECT_EQ(medium->load(first_table_word_at(10)), seal(kFreeExtent));
  mount();
}

}  // namespace
}  // namespace pmfuse
