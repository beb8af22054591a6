// Flushes, fences, streams and their policies, as seen at the seam.

#include <sys/syscall.h>

#include <array>
#include <thread>
#include <utility>

#include "media/device/flush_policy.h"
#include "media/device/flush_routines.h"
#include "media/device/mapped_medium.h"
#include "media/scratch.h"
#include "support/test_pool.h"

namespace {

std::vector<std::pair<const void*, std::size_t>> msync_calls;
bool msync_fails = false;

}  // namespace

// Stands in front of the C library's, to watch it and to make it fail.
extern "C" int msync(void* address, std::size_t bytes, int flags) {
  msync_calls.emplace_back(address, bytes);
  errno = EIO;
  return msync_fails ? -1 : static_cast<int>(::syscall(SYS_msync, address, bytes, flags));
}

namespace pmfuse {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Pair;

class Flushing : public testing::Test {
 protected:
  void SetUp() override {
    msync_calls.clear();
    msync_fails = false;
  }
  // A device has no msync.
  std::unique_ptr<MappedMedium> open(const OpenOptions& options) const {
    return must(
        MappedMedium::open((options.flush == FlushMode::kMsync ? file_ : pool_).path(), options));
  }

  TestPool pool_{4 * kMib};
  TestPool file_{4 * kMib, TestPool::kFile};
};

std::string pattern(std::size_t bytes) {
  std::string text(bytes, 0);
  for (std::size_t i = 0; i < bytes; ++i) text[i] = static_cast<char>(i % 251 + 1);
  return text;
}

TEST_F(Flushing, CountsLinesButFlushesNoneOnEadr) {
  for (const auto& [mode, lines] :
       {std::pair(FlushMode::kCacheLine, 3), std::pair(FlushMode::kNone, 0)}) {
    const auto medium = open({.flush = mode});
    ASSERT_TRUE(medium->fence(FenceSite::kCommit));
    const MediumCounts before = medium->counts();
    medium->flush(FlushSite::kNewObject, 63, 66);
    ASSERT_TRUE(medium->fence(FenceSite::kCommit));
    EXPECT_EQ(medium->counts().flushed_lines - before.flushed_lines, lines);
    EXPECT_EQ(medium->counts().fences - before.fences, 1);
  }
  EXPECT_THAT(msync_calls, IsEmpty());
}

TEST_F(Flushing, StreamsExactlyTheBytesItIsGiven) {
  const OpenOptions ways[] = {{},
                              {.flush = FlushMode::kNone},
                              {.flush = FlushMode::kMsync},
                              {.write_split = WriteSplit::k256},
                              {.write_split = WriteSplit::kAdaptive}};
  const std::string data = pattern(2 * kReadPieceBytes + 77);
  for (const OpenOptions& options : ways) {
    const auto medium = open(options);
    for (const Offset offset : {4096, 4099, 4351}) {
      for (const std::size_t bytes :
           {1UL, 63UL, 256UL, 257UL, 4096UL, kReadPieceBytes, data.size()}) {
        for (const bool zeros : {false, true}) {
          std::string seen(bytes + 2, '#');
          medium->copy(offset - 1, seen.data(), seen.size());
          medium->stream(FlushSite::kStreamedData, offset, zeros ? nullptr : data.data(), bytes);
          ASSERT_TRUE(medium->fence(FenceSite::kStreamedData));
          seen.assign(bytes + 2, '?');
          medium->read(seen.data(), offset - 1, seen.size());
          ASSERT_TRUE(seen == "#" + (zeros ? std::string(bytes, 0) : data.substr(0, bytes)) + "#")
              << medium->describe() << ": " << bytes << " bytes at " << offset;
        }
      }
    }
  }
}

TEST_F(Flushing, GathersAThreadsFlushesIntoOneMsync) {
  const auto medium = open({.flush = FlushMode::kMsync});
  medium->flush(FlushSite::kNewObject, kMib, 8);
  medium->stream(FlushSite::kStreamedData, 2 * kPageBytes + 5, "abc", 3);
  medium->flush(FlushSite::kNewObject, 9 * kPageBytes, 64);
  std::jthread([&] { EXPECT_TRUE(medium->fence(FenceSite::kCommit)); }).join();
  const TestPool other_pool(4 * kMib, TestPool::kFile);
  EXPECT_TRUE(must(MappedMedium::open(other_pool.path(), {.flush = FlushMode::kMsync}))
                  ->fence(FenceSite::kCommit));
  EXPECT_THAT(msync_calls, IsEmpty());

  EXPECT_TRUE(medium->fence(FenceSite::kCommit));
  EXPECT_TRUE(medium->fence(FenceSite::kCommit));
  EXPECT_THAT(msync_calls,
              ElementsAre(Pair(medium->bytes_at(2 * kPageBytes), kMib + 8 - 2 * kPageBytes)));
}

TEST_F(Flushing, AFailedMsyncFailsTheMediumForGood) {
  const auto medium = open({.flush = FlushMode::kMsync});
  for (const bool fails : {true, false}) {
    msync_fails = fails;
    medium->flush(FlushSite::kCommitWord, 0, 8);
    EXPECT_FALSE(medium->fence(FenceSite::kCommit));
  }
  EXPECT_FALSE(medium->is_lost(0, 8));
}

TEST_F(Flushing, DelaysEachFlushedOrStreamedLine) {
  const auto medium = open({.flush = FlushMode::kCacheLine, .flush_delay = 2ms});
  const auto start = std::chrono::steady_clock::now();
  medium->flush(FlushSite::kNewObject, 0, 4 * kLineBytes);
  medium->stream(FlushSite::kStreamedData, 0, nullptr, 6 * kLineBytes);
  EXPECT_GE(std::chrono::steady_clock::now() - start, 20ms);
}

TEST_F(Flushing, FencesBetweenThePiecesOfFileDataOnly) {
  const auto fences = [&](WriteSplit split, FlushSite site, std::size_t bytes) {
    const auto medium = open({.write_split = split});
    medium->stream(site, kPageBytes, nullptr, bytes);
    EXPECT_TRUE(medium->fence(FenceSite::kStreamedData));
    return medium->counts().fences;
  };
  EXPECT_EQ(fences(WriteSplit::kOff, FlushSite::kStreamedData, kMib), 1);
  EXPECT_EQ(fences(WriteSplit::k256, FlushSite::kStreamedData, 4096), 16);
  EXPECT_EQ(fences(WriteSplit::k512, FlushSite::kOverwrite, 4096), 8);
  EXPECT_EQ(fences(WriteSplit::k256, FlushSite::kNewObject, 4096), 1);
  EXPECT_EQ(fences(WriteSplit::kAdaptive, FlushSite::kStreamedData, 16383), 1);
  EXPECT_EQ(fences(WriteSplit::kAdaptive, FlushSite::kStreamedData, 16384), 32);
}

// The pieces of a write that starts while `others` more are in the middle of theirs.
std::vector<std::size_t> pieces(WriteSplitter& splitter, int others, Offset offset,
                                std::size_t bytes) {
  std::vector<std::size_t> sizes;
  if (others == 0) {
    splitter.write(
        offset, bytes, [&](Offset, std::size_t piece) { sizes.push_back(piece); }, [] {});
  } else {
    splitter.write(
        0, 1, [&](Offset, std::size_t) { sizes = pieces(splitter, others - 1, offset, bytes); },
        [] {});
  }
  return sizes;
}

TEST(WriteSplitter, SplitsFinelyOnlyWhileWritersOutnumberModules) {
  WriteSplitter splitter(WriteSplit::kAdaptive, 2);
  EXPECT_THAT(pieces(splitter, 1, 200, 600), ElementsAre(600));
  EXPECT_THAT(pieces(splitter, 2, 200, 600), ElementsAre(56, 256, 256, 32));
  EXPECT_EQ(pieces(splitter, 2, 0, 16384), std::vector<std::size_t>(64, 256));
  EXPECT_EQ(pieces(splitter, 1, 0, 16384), std::vector<std::size_t>(32, 512));
}

TEST(FlushPolicy, SplitsByDefaultOnlyOnOptane) {
  EXPECT_EQ(choose_write_split(WriteSplit::kAuto, {}), WriteSplit::kOff);
  EXPECT_EQ(choose_write_split(WriteSplit::kAuto, {.is_optane = true}), WriteSplit::kAdaptive);
  EXPECT_EQ(choose_write_split(WriteSplit::kOff, {.is_optane = true}), WriteSplit::kOff);
}

TEST(FlushPolicy, PicksAModeAndSaysWhatItIsWorth) {
  using enum FlushMode;
  using enum PoolKind;
  using enum Persistence;
  const std::tuple<FlushMode, PoolKind, Persistence, FlushMode, const char*> cases[] = {
      {kAuto, kDevDax, kController, kCacheLine, "only recent changes"},
      {kAuto, kDaxFile, kCpuCache, kNone, "only recent changes"},
      {kAuto, kDevDax, kUnknown, kCacheLine, "if the platform has ADR"},
      {kAuto, kDevDax, kEmulated, kCacheLine, "loses everything"},
      {kAuto, kDevDax, kVolatile, kCacheLine, "loses everything"},
      {kAuto, kOrdinaryFile, kUnknown, kMsync, "only recent changes"},
      {kMsync, kMemoryFile, kUnknown, kMsync, "loses everything"},
      {kMsync, kDaxFile, kController, kMsync, "only recent changes"},
      {kNone, kDevDax, kController, kNone, "can corrupt"},
      {kCacheLine, kOrdinaryFile, kUnknown, kCacheLine, "can corrupt"}};
  for (const auto& [wanted, kind, persistence, chosen, power_cut] : cases) {
    EXPECT_EQ(must(choose_flush_mode(wanted, kind, {persistence})), chosen);
    EXPECT_THAT(std::string(describe_power_cut(chosen, kind, {persistence})), HasSubstr(power_cut));
  }
  EXPECT_TRUE(is_refused(choose_flush_mode(kMsync, kDevDax, {}), EINVAL, "has no msync"));
}

TEST(FlushPolicy, ParsesOptionValues) {
  EXPECT_EQ(must(parse_flush_mode("cacheline")), FlushMode::kCacheLine);
  EXPECT_EQ(must(parse_flush_mode("none")), FlushMode::kNone);
  EXPECT_EQ(must(parse_flush_mode("msync")), FlushMode::kMsync);
  EXPECT_TRUE(is_refused(parse_flush_mode("fast"), EINVAL, "use auto, cacheline"));
  EXPECT_EQ(must(parse_write_split("adaptive")), WriteSplit::kAdaptive);
  EXPECT_EQ(must(parse_write_split("512")), WriteSplit::k512);
  EXPECT_TRUE(is_refused(parse_write_split("128"), EINVAL, "256 or 512"));
}

TEST(ClientsFlushRoutines, StoreExactlyTheBytesAtEveryAlignment) {
  alignas(64) std::array<char, 1024> source{};
  for (std::size_t i = 0; i < source.size(); ++i) source[i] = static_cast<char>(1 + i % 251);
  for (const bool flush_caches : {false, true}) {
    const FlushRoutines routines = FlushRoutines::built_in(flush_caches);
    for (std::size_t at = 0; at <= 64; ++at) {
      for (const std::size_t bytes : {0, 1, 15, 63, 64, 65, 128, 255, 256, 257, 700}) {
        for (const char* from : {&std::as_const(source)[3], static_cast<const char*>(nullptr)}) {
          alignas(64) std::array<char, 1024> stored{};
          stored.fill('?');
          std::array<char, 1024> expected = stored;
          for (std::size_t i = 0; i < bytes; ++i)
            expected[at + i] = from != nullptr ? from[i] : '\0';
          routines.stream(&stored[at], from, bytes);
          routines.drain();
          ASSERT_TRUE(stored == expected) << bytes << " bytes at " << at;
        }
      }
    }
  }
}

}  // namespace
}  // namespace pmfuse
