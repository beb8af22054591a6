// Damage stays in its coffer, and is repaired there while the others serve.
#include <sys/stat.h>

#include <set>
#include <thread>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "base/log.h"
#include "fsck/damage_cases.h"
#include "fsck/run_fsck.h"
#include "verify/fsck/reading/correction.h"

namespace pmfuse {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;

class DamagedCoffer : public testing::Test {
 protected:
  DamagedCoffer() {
    set_log_sink([](LogLevel, std::string_view) {});
  }
  ~DamagedCoffer() override { set_log_sink({}); }

  void mount(std::unique_ptr<SimulatedMedium> medium) {
    engine_.reset();
    medium_ = std::move(medium);
    engine_ = mount_sample(*medium_);
  }
  void mount_with(std::string_view damage_case) {
    mount(damage_case_named(damage_case).on(Sample::kCoffers));
  }

  int error_of_writing_in(std::string_view directory) {
    const Result<Ino> ino = find_path(*engine_, directory);
    if (!ino) return ino.error();
    const Result<Ino> file = put_file(*engine_, *ino, "new" + std::to_string(++serial_), "text");
    if (!file) return file.error();
    return engine_->fsync(*file) ? 0 : EIO;
  }

  // Also expects a repair to store only where it may, and a check nowhere.
  FsckReport check_online(const std::string& path, FsckMode mode) {
    std::ignore =
        find_path(*engine_, path);  // As a user would, which shows a broken coffer its gate.
    const CofferId id = finder_.coffer(path);
    FsckReport report;
    EXPECT_TRUE(
        engine_->admin().hold_coffer(id, mode != FsckMode::kCheck, [&](const HeldCoffer& held) {
          std::set<std::uint32_t> touched;
          medium_->observe([&](const MediumEvent& event) {
            if (event.kind != MediumEvent::kStore) return;
            const bool is_in_table =
                event.offset >= kExtentTableOffset && event.offset < kExtentBytes;
            touched.insert(is_in_table ? (event.offset - kExtentTableOffset) / 8
                                       : extent_of(event.offset));
          });
          report = fsck_coffer(held, {.mode = mode, .coffer_path = path}).value();
          medium_->observe({});
          EXPECT_THAT(touched, testing::IsSubsetOf(held.extents));
          EXPECT_EQ(touched.empty(), !report.modified);
          return report.modified;
        }));
    return report;
  }

  const std::unique_ptr<SimulatedMedium> pristine_ = sample_image(Sample::kCoffers).restore();
  const ObjectFinder finder_{*pristine_};
  std::unique_ptr<SimulatedMedium> medium_;
  std::unique_ptr<Volume> engine_;
  int serial_ = 0;
};

TEST_F(DamagedCoffer, StopsAloneAndLeadsNowhereElse) {
  const Snapshot before = read_tree(*pristine_);
  for (const char* name : {"PointerIntoAnotherCoffer", "NameIntoAnotherCoffer"}) {
    SCOPED_TRACE(name);
    mount_with(name);
    const Snapshot tree = read_tree(*engine_);
    EXPECT_EQ(tree.at(damage_case_named(name).path).error, EIO);
    for (const char* path : {"/top", "/direct/file", "/box/dir/inner/note"})
      EXPECT_TRUE(tree.at(path) == before.at(path));
    // The next mount remembers which coffer was damaged.
    for (int mounts = 0; mounts < 2; ++mounts) {
      EXPECT_EQ(error_of_writing_in("/box"), EROFS);
      for (const char* path : {"/", "/direct", "/box/dir/inner"})
        EXPECT_EQ(error_of_writing_in(path), 0) << path;
      mount(std::exchange(medium_, nullptr));
    }
  }
}

TEST_F(DamagedCoffer, ThatWillNotOpenLeavesTheRestServing) {
  mount_with("NestedHeader");
  EXPECT_EQ(error_of_writing_in("/box/dir/inner"), EIO);
  EXPECT_EQ(error_of_writing_in("/box"), 0);
}

struct OnlineCase {
  const char* damage_case;
  const char* coffer;
  friend std::ostream& operator<<(std::ostream& out, const OnlineCase& test) {
    return out << test.damage_case;
  }
};

class OnlineRepair : public DamagedCoffer, public testing::WithParamInterface<OnlineCase> {};

TEST_P(OnlineRepair, DoesWhatAnOfflineOneDoes) {
  const auto& [damage_case, coffer] = GetParam();
  const auto offline = damage_case_named(damage_case).on(Sample::kCoffers);
  const FsckReport expected = repair(*offline);

  mount_with(damage_case);
  std::ignore = read_tree(*engine_);
  const FsckReport found = check_online(coffer, FsckMode::kCheck);
  EXPECT_TRUE(std::ranges::any_of(found.errors, [&](const Finding& error) {
    return damage_case_named(GetParam().damage_case).fault->is(error);
  })) << testing::PrintToString(found.errors);
  EXPECT_FALSE(found.modified);
  const FsckReport repaired = check_online(coffer, FsckMode::kRepair);
  EXPECT_THAT(repaired.errors_left, IsEmpty()) << repaired.advice;
  EXPECT_EQ(repaired.adopted, expected.adopted);
  EXPECT_TRUE(read_tree(*engine_) == read_tree(*offline));
  EXPECT_EQ(error_of_writing_in(coffer), 0);
  EXPECT_FALSE(check_online(coffer, FsckMode::kRepair).modified);
  EXPECT_TRUE(engine_->unmount());
  EXPECT_THAT(check(*medium_).errors, IsEmpty());
}

INSTANTIATE_TEST_SUITE_P(
    Damaged, OnlineRepair,
    testing::Values(OnlineCase{"NestedHeader", "/box/dir/inner"},
                    OnlineCase{"NestedFile", "/box/dir/inner"},
                    OnlineCase{"NestedMark", "/box/dir/inner"}, OnlineCase{"Mode", "/direct"},
                    OnlineCase{"QuotaBit", "/box"}, OnlineCase{"NestedIntent", "/box"},
                    OnlineCase{"GateLink", "/box"}, OnlineCase{"StartOfAHome", "/box"},
                    OnlineCase{"DestroyedGate", "/box"}, OnlineCase{"NameOfAGate", "/box"},
                    OnlineCase{"GateAndItsName", "/box"}, OnlineCase{"GateToNowhere", "/box"},
                    OnlineCase{"SecondGate", "/box"}, OnlineCase{"GateToADeletedCoffer", "/box"},
                    OnlineCase{"GateWithEntries", "/"},
                    OnlineCase{"PointerIntoAnotherCoffer", "/box"},
                    OnlineCase{"NameIntoAnotherCoffer", "/box"}),
    testing::PrintToStringParamName());

TEST_F(DamagedCoffer, IsNotRepairedOnlineIfTheRemedyLiesOutside) {
  for (const auto& [name, coffer] : {OnlineCase{"ExtentCalledAnothers", "/box"},
                                     {"ExtentCalledAnothers", "/direct"},
                                     {"MapNamesAnother", "/box"},
                                     {"GateWithoutItsFlag", "/box"}}) {
    mount_with(name);
    const FsckReport report = check_online(coffer, FsckMode::kRepair);
    EXPECT_FALSE(report.modified) << name;
    EXPECT_THAT(report.advice, HasSubstr("unmount")) << name;
  }
}

TEST_F(DamagedCoffer, HasItsOwnWordsInTheTableRepairedOnline) {
  // One extent is in use, and the other has a stale map.
  auto medium = sample_image(Sample::kCoffers).restore();
  const std::uint32_t used = extent_of(finder_.root_object("/box/page"));
  const std::uint32_t stale = finder_.pool().extent_count() - 1;
  medium->store(stale * kExtentBytes, map_word(PageKind::kMap, finder_.coffer("/box")));
  for (const std::uint32_t extent : {used, stale}) medium->store(first_table_word_at(extent), 0);
  mount(std::move(medium));
  const FsckReport report = check_online("/box", FsckMode::kRepair);
  EXPECT_TRUE(report.modified && report.errors_left.empty());
  EXPECT_EQ(medium_->load(first_table_word_at(stale)), seal(kFreeExtent));
  EXPECT_TRUE(read_tree(*engine_) == read_tree(*pristine_));
  EXPECT_EQ(error_of_writing_in("/box"), 0);
}

TEST_F(DamagedCoffer, IsNotRepairedWhileItsWordInTheTableIsOnABadBlock) {
  auto medium = sample_image(Sample::kCoffers).restore();
  medium->lose(first_table_word_at(extent_of(finder_.root_object("/box/page"))), 8);
  mount(std::move(medium));
  const FsckReport report = check_online("/box", FsckMode::kRepair);
  EXPECT_FALSE(report.modified);
  EXPECT_THAT(report.advice, HasSubstr("bad blocks"));
}

// The engine would give the repair's new inodes generations that no inode can have.
TEST_F(DamagedCoffer, IsNotRepairedOnlineWithAnImpossibleGenerationLimit) {
  auto medium = damage_case_named("NestedFile").on(Sample::kCoffers);
  Medium& mounted = *medium;
  mount(std::move(medium));
  mounted.store(generation_limit_at(), seal(kGenerationEnd + 1));
  EXPECT_FALSE(check_online("/box/dir/inner", FsckMode::kRepair).modified);
  engine_->abandon();
  EXPECT_FALSE(Volume::mount(mounted, {}));
}

TEST_F(DamagedCoffer, AFileThatIsOpenWithNoNameIsNoError) {
  mount(sample_image(Sample::kCoffers).restore());
  const Ino box = find_path(*engine_, "/box").value();
  const Ino big = find_path(*engine_, "/box/big").value();
  ASSERT_TRUE(engine_->unlink(box, "big"));
  const FsckReport report = check_online("/box", FsckMode::kRepair);
  EXPECT_THAT(report.errors, IsEmpty());
  EXPECT_FALSE(report.modified);
  EXPECT_GT(report.reclaimable_bytes, 34 * kPageBytes);
  std::string text(8, '\0');
  EXPECT_TRUE(engine_->read(big, 0, std::as_writable_bytes(std::span(text))));
  EXPECT_EQ(text, pattern_for("big", 8));
}

TEST_F(DamagedCoffer, OthersServeWhileItIsRepaired) {
  mount_with("NameIntoAnotherCoffer");
  int files_made = 0;
  // At each step of the repair, another thread makes a durable file in two other coffers.
  const auto serve = [&](const FsckProgress&) {
    std::jthread([&] {
      for (const char* path : {"/", "/direct"})
        files_made += error_of_writing_in(path) == 0 ? 1 : 0;
    }).join();
  };
  int steps = 0;
  ASSERT_TRUE(
      engine_->admin().hold_coffer(finder_.coffer("/box"), true, [&](const HeldCoffer& held) {
        const FsckOptions options{.mode = FsckMode::kRepair,
                                  .progress = [&](const FsckProgress& at) {
                                    ++steps;
                                    serve(at);
                                  }};
        return fsck_coffer(held, options).value().modified;
      }));
  EXPECT_GE(steps, 4);
  EXPECT_EQ(files_made, 2 * steps);
  EXPECT_EQ(error_of_writing_in("/box"), 0);
  EXPECT_TRUE(engine_->unmount());
  EXPECT_THAT(check(*medium_).errors, IsEmpty());
}

}  // namespace
}  // namespace pmfuse
