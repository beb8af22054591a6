// Making a coffer of a directory: what a mount cannot show. The crash checker's case
// maintenance/adopt cuts the power on the way.
#include "volume/adopt/adopt.h"

#include <future>

#include "engine/fixture.h"
#include "volume/coffer_table.h"
#include "volume/mapping/mapping.h"

namespace pmfuse {
namespace {

class AdoptTest : public EngineTest {
 protected:
  // Makes d/file, and keeps no reference. Returns the file's number.
  Ino make_tree(std::size_t bytes) {
    const Ino top = mkdir(kRootIno, "d");
    const Ino file = create(top, "file");
    write(file, 0, pattern(bytes));
    engine->forget(file);
    engine->forget(top);
    return file;
  }
  Ino find_file() {
    const Ino top = must(engine->lookup(kRootIno, "d")).ino;
    const Ino file = must(engine->lookup(top, "file")).ino;
    engine->forget(top);
    return file;
  }
  // `meanwhile` runs in the middle of the copy, and returns whether to give up.
  int adopt(const CofferSettings& settings = {}, std::function<bool()> meanwhile = {}) {
    SubtreeUse use;
    const auto made = adopt_directory(
        *engine, kRootIno, "d", settings, use, [&](std::uint64_t done, std::uint64_t) {
          return done != 0 && meanwhile && std::exchange(meanwhile, {})();
        });
    return made ? 0 : made.error().error;
  }
};

TEST_F(AdoptTest, LetsTheRestOfTheCofferServeAndHoldsBackWhoeverWantsIn) {
  start();
  const Ino old = make_tree(5 * kMiB);
  std::future<Ino> by_name;
  std::future<Result<Stat>> by_number;
  ASSERT_EQ(
      adopt(
          {},
          [&] {
            by_name = std::async(std::launch::async, [&] { return find_file(); });
            by_number = std::async(std::launch::async, [&] { return engine->lookup_number(old); });
            std::async(std::launch::async, [&] {
              write(create(kRootIno, "beside"), 0, pattern(9000));
              must(engine->sync());
              EXPECT_EQ(must(engine->admin().compact(engine->coffer_of(old))).moved_pages, 0U);
            }).get();
            EXPECT_EQ(by_name.wait_for(std::chrono::milliseconds(20)), std::future_status::timeout);
            return false;
          }),
      0);
  const Ino file = by_name.get();
  EXPECT_NE(engine->coffer_of(file), engine->coffer_of(kRootIno));
  EXPECT_EQ(content(file), pattern(5 * kMiB));
  EXPECT_EQ(error_of(by_number.get()), ESTALE);
}

TEST_F(AdoptTest, LetsNobodyIntoTheOldTreeFromACofferInside) {
  start();
  make_tree(5 * kMiB);
  const Ino top = must(engine->lookup(kRootIno, "d")).ino;
  const Ino middle = mkdir(top, "e");
  must(engine->admin().create_coffer(middle, "c", 0755, {}, {}));
  const Ino inner = must(engine->lookup(middle, "c")).ino;
  engine->forget(middle);
  engine->forget(top);

  std::future<void> from_below;
  const auto climb_and_write = [&] {
    from_below = std::async(std::launch::async, [&] {
      write(create(must(engine->lookup(inner, "..")).ino, "late"), 0, "kept");
    });
    EXPECT_EQ(from_below.wait_for(std::chrono::milliseconds(20)), std::future_status::timeout);
    return false;
  };
  ASSERT_EQ(adopt({}, climb_and_write), 0);
  from_below.get();
  const Ino new_middle = must(engine->lookup(must(engine->lookup(kRootIno, "d")).ino, "e")).ino;
  EXPECT_EQ(content(must(engine->lookup(new_middle, "late")).ino), "kept");
}

TEST_F(AdoptTest, LeavesNoTraceIfItIsInterruptedOrThePoolFills) {
  start();
  const Ino file = make_tree(9 * kMiB);
  const std::uint64_t before = free_pages();
  EXPECT_EQ(adopt({}, [] { return true; }), EINTR);
  EXPECT_EQ(free_pages(), before);
  const Ino filler = create(kRootIno, "filler");
  const auto fill = [&] {
    const auto work = [&] { return engine->allocate(filler, 0, 0, 1ULL << 40); };
    EXPECT_EQ(error_of(std::async(std::launch::async, work).get()), ENOSPC);
    return false;
  };
  EXPECT_EQ(adopt({}, fill), ENOSPC);
  EXPECT_EQ(find_file(), file);
  EXPECT_EQ(engine->coffers().extents.coffers().size(), 1U);
}

TEST_F(AdoptTest, CopiesWholeExtentsAndLeavesOrphansWhereTheyAre) {
  start(kByHand);
  make_tree(2 * kMiB);
  const Ino file = find_file();
  ASSERT_TRUE(begin_mapping(*engine, file, {{0, 2 * kMiB}, kExtentBytes, true}));
  EXPECT_EQ(adopt(), EBUSY);
  must(end_mappings(*engine, file));
  engine->forget(file);
  const Ino orphan = must(engine->create_unnamed(must(stat(kRootIno, "d")).ino, 0644)).ino;
  write(orphan, 0, "orphan");

  ASSERT_EQ(adopt(), 0);
  EXPECT_EQ(engine->coffers().extents.balance_of(engine->coffer_of(kRootIno)).whole, 0U);
  EXPECT_EQ(content(find_file()), pattern(2 * kMiB));
  EXPECT_EQ(content(orphan), "orphan");
}

TEST_F(AdoptTest, NeverHidesABadChecksum) {
  start();
  const Ino old = make_tree(9000);
  must(engine->sync());
  Offset page = 0;
  must(engine->read_in_place(old, 0, 1, [&](std::span<const iovec> pieces) {
    page = static_cast<const std::byte*>(pieces[0].iov_base) - medium->bytes_at(0);
  }));
  medium->zero(page, 1);
  EXPECT_EQ(adopt({.checksums = false}), EIO);
  ASSERT_EQ(adopt(), 0);
  const Ino file = find_file();
  std::byte first{};
  EXPECT_EQ(error_of(engine->read(file, 0, {&first, 1})), EIO);
  write(file, 0, pattern(9000));
}

TEST_F(AdoptTest, FitsTheQuotaThatItAsksFor) {
  start({}, 64 * kMiB);
  const Ino top = mkdir(kRootIno, "d");
  for (int number = 0; number < 3000; ++number) {
    const Ino file = create(top, std::string(number % 200, 'n') + std::to_string(number));
    write(file, 0, pattern(number % 7 * 1000));
    engine->forget(file);
  }
  engine->forget(top);
  // Only a copy would report progress, and none must start that cannot end.
  for (std::uint64_t quota = kExtentBytes;; quota += kExtentBytes) {
    bool has_started = false;
    const int error = adopt({.quota_bytes = quota}, [&] { return !(has_started = true); });
    ASSERT_EQ(error, has_started ? 0 : EDQUOT);
    if (has_started) break;
  }
}

}  // namespace
}  // namespace pmfuse
