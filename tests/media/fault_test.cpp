// Media errors. Truncating a mapped file raises the same SIGBUS as poison does.

#include <libpmem2.h>
#include <sys/mman.h>

#include <filesystem>
#include <thread>

#include "format/words.h"
#include "media/device/mapped_medium.h"
#include "media/device/pool_file.h"
#include "media/scratch.h"
#include "support/test_pool.h"

namespace {

std::vector<pmem2_badblock> listed_bad_blocks;

}  // namespace

// Stands in for libpmem2's, since an emulated device never goes bad.
extern "C" [[gnu::visibility("default")]] int pmem2_badblock_next(
    pmem2_badblock_context* /*context*/, pmem2_badblock* block) {
  if (listed_bad_blocks.empty()) return PMEM2_E_NO_BAD_BLOCK_FOUND;
  *block = listed_bad_blocks.back();
  listed_bad_blocks.pop_back();
  return 0;
}

namespace pmfuse {
namespace {

constexpr std::uint64_t kFiller = ~0ULL;

class MediaError : public testing::Test {
 protected:
  // A new process, since the handler is installed once.
  void SetUp() override { GTEST_FLAG_SET(death_test_style, "threadsafe"); }

  static void fault_outside_any_pool() {
    std::unique_ptr<MappedMedium> medium;
    {
      const TestPool pool(4 * kMib, TestPool::kFile);
      medium = must(MappedMedium::open(pool.path(), {}));
    }
    void* empty = ::mmap(nullptr, kPageBytes, PROT_READ, MAP_SHARED, ::memfd_create("empty", 0), 0);
    std::ignore = *static_cast<volatile char*>(empty) + 0;
  }
};

class TruncatedPool : public testing::Test {
 protected:
  void truncate() const { std::filesystem::resize_file(pool_.path(), 4 * kMib); }

  TestPool pool_{8 * kMib, TestPool::kFile};
};

TEST_F(TruncatedPool, ALoadYieldsFillerAndMarksOnlyThatPage) {
  const auto medium = must(MappedMedium::open(pool_.path(), {}));
  medium->store(0, 7);
  truncate();
  EXPECT_FALSE(medium->is_lost(0, 8 * kMib));
  EXPECT_FALSE(medium->has_failed());

  constexpr Offset kPage = 5 * kMib;
  EXPECT_EQ(medium->load(kPage + 8), kFiller);
  EXPECT_TRUE(medium->is_lost(kPage + kPageBytes - 1, 1));
  EXPECT_TRUE(medium->is_lost(kPage - 1, 2));
  EXPECT_FALSE(medium->is_lost(0, kPage));
  EXPECT_FALSE(medium->is_lost(kPage + kPageBytes, kMib));
  EXPECT_FALSE(medium->is_lost(kPage + 8, 0));
  EXPECT_FALSE(medium->has_failed());
  EXPECT_TRUE(medium->fence(FenceSite::kCommit));
  EXPECT_EQ(medium->load(0), 7);
}

TEST_F(TruncatedPool, LostMetadataFailsTheNextFenceOfItsThreadAlone) {
  const auto medium = must(MappedMedium::open(pool_.path(), {}));
  truncate();
  // The second time there is no fault, since the store goes to the filler.
  for (int time = 0; time < 2; ++time) {
    medium->store(5 * kMib, 1);
    medium->flush(FlushSite::kCommitWord, 5 * kMib, 8);
    std::thread([&] { EXPECT_TRUE(medium->fence(FenceSite::kCommit)); }).join();
    EXPECT_FALSE(medium->fence(FenceSite::kCommit));
    EXPECT_TRUE(medium->fence(FenceSite::kCommit));
  }
  medium->stream(FlushSite::kFormat, 6 * kMib, nullptr, kPageBytes);
  EXPECT_FALSE(medium->fence(FenceSite::kFormat));
}

TEST_F(TruncatedPool, DataGoesAroundBadPagesAndLeavesNoFiller) {
  const auto medium = must(MappedMedium::open(pool_.path(), {}));
  const std::string data(3 * kPageBytes, 'x');
  std::string buffer(kMib, '\0');
  truncate();
  const std::size_t mappings = std::ranges::count(read_text("/proc/self/maps"), '\n');

  medium->stream(FlushSite::kOverwrite, 4 * kMib - 100, data.data(), data.size());
  EXPECT_TRUE(medium->fence(FenceSite::kOverwrite));
  EXPECT_FALSE(medium->is_lost(0, 4 * kMib));
  EXPECT_TRUE(medium->is_lost(4 * kMib + 2 * kPageBytes, 1));
  EXPECT_FALSE(medium->is_lost(4 * kMib + 3 * kPageBytes, kMib));

  medium->read(buffer.data(), 4 * kMib - 100, buffer.size());
  EXPECT_EQ(buffer.substr(0, 100), data.substr(0, 100));
  EXPECT_TRUE(medium->is_lost(5 * kMib - 101, 1));
  EXPECT_TRUE(medium->probe(0, 4 * kMib));
  EXPECT_FALSE(medium->probe(6 * kMib - 1, kMib));
  // Filler for each page would soon reach the kernel's limit on mappings.
  EXPECT_LT(std::ranges::count(read_text("/proc/self/maps"), '\n'), mappings + 50);
}

// A direct client touches its pool under a key, which the kernel closes for a signal handler.
TEST_F(TruncatedPool, AnAbandonedAccessKeepsTheThreadsProtectionKeys) {
  const int key = ::pkey_alloc(0, 0);
  if (key < 0) GTEST_SKIP() << "this machine has no protection keys";
  const auto medium = must(MappedMedium::open(pool_.path(), {}));
  truncate();
  EXPECT_FALSE(medium->probe(5 * kMib, 1));
  EXPECT_EQ(::pkey_get(key), 0);
  ::pkey_free(key);
}

TEST_F(TruncatedPool, ThreadsThatFaultTogetherSeeOnlyFiller) {
  const auto medium = must(MappedMedium::open(pool_.path(), {.read_only = true}));
  const TestPool other_pool(4 * kMib, TestPool::kFile);
  const auto other = must(MappedMedium::open(other_pool.path(), {}));
  truncate();
  std::vector<std::jthread> readers;
  for (int i = 0; i < 4; ++i) {
    readers.emplace_back([&] {
      for (Offset page = 4 * kMib; page < 5 * kMib; page += kPageBytes) {
        ASSERT_EQ(medium->load(page), kFiller);
        ASSERT_TRUE(medium->is_lost(page, 8));
      }
    });
  }
  readers.clear();
  EXPECT_FALSE(other->has_failed());
}

TEST_F(TruncatedPool, PrefaultAndPrivateCopiesSurviveIt) {
  const auto medium = must(MappedMedium::open(pool_.path(), {}));
  truncate();
  medium->prefault();
  ASSERT_TRUE(medium->make_private(6 * kMib));
  EXPECT_TRUE(medium->is_lost(7 * kMib, 1));
}

TEST_F(MediaError, FillerIsNoValidPointer) { EXPECT_FALSE(is_sealed(kFiller)); }

TEST_F(MediaError, ListedBadBlocksAreLostButTheMediumGoesOn) {
  const TestPool pool(4 * kMib);
  if (!must(PoolFile::open(pool.path(), {})).hardware().has_namespace) {
    GTEST_SKIP() << "PMFUSE_TEST_DEVICE does not name an NVDIMM namespace";
  }
  listed_bad_blocks = {{kMib, 512}, {3 * kMib, 1024}};
  const auto medium = must(MappedMedium::open(pool.path(), {}));
  EXPECT_FALSE(medium->is_lost(0, kMib));
  EXPECT_TRUE(medium->is_lost(kMib + 511, 1));
  EXPECT_FALSE(medium->is_lost(kMib + kPageBytes, 2 * kMib - kPageBytes));
  EXPECT_TRUE(medium->is_lost(2 * kMib, 2 * kMib));
  EXPECT_TRUE(medium->fence(FenceSite::kCommit));
}

TEST_F(MediaError, TheShutdownCountHoldsStillBetweenOpens) {
  const TestPool pool(4 * kMib);
  const auto first = must(MappedMedium::open(pool.path(), {}))->shutdown_count();
  if (!first) GTEST_SKIP() << "PMFUSE_TEST_DEVICE does not name a device that counts shutdowns";
  const auto second = must(MappedMedium::open(pool.path(), {}))->shutdown_count();
  ASSERT_TRUE(second);
  EXPECT_NE(first->device_hash, 0);
  EXPECT_EQ(second->device_hash, first->device_hash);
  EXPECT_EQ(second->unsafe_shutdowns, first->unsafe_shutdowns);
}

TEST_F(MediaError, AnyOtherFaultStillKills) {
  const auto with_default_action = [] {
    std::ignore = std::signal(SIGBUS, SIG_DFL);
    fault_outside_any_pool();
  };
  EXPECT_EXIT(with_default_action(), testing::KilledBySignal(SIGBUS), "");
}

TEST_F(MediaError, AnyOtherFaultReachesTheEarlierHandler) {
  const auto with_handler = [] {
    std::ignore = std::signal(SIGBUS, [](int /*signal*/) { ::_exit(17); });
    fault_outside_any_pool();
  };
  EXPECT_EXIT(with_handler(), testing::ExitedWithCode(17), "");
}

}  // namespace
}  // namespace pmfuse
