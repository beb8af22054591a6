// Each damage case is found and named, is repaired at no more than its stated cost, and costs no
// more if the power fails during the repair.
#include <sys/stat.h>

#include <random>
#include <set>

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "format/superblock.h"
#include "fsck/damage_cases.h"
#include "fsck/run_fsck.h"
#include "media/simulated/cache_model.h"

namespace pmfuse {
namespace {

using testing::IsEmpty;

bool is_adopted(const std::string& path) {
  return path.find("/lost+found") != std::string::npos || path.starts_with("/#");
}

bool is_casualty(const DamageCase& damage_case, const std::string& path) {
  return std::ranges::any_of(damage_case.may_differ, [&](const std::string& casualty) {
    return path == casualty ||
           (casualty != "/" && casualty.ends_with('/') && (path + "/").starts_with(casualty));
  });
}

// The last page of orphan data runs on past the old size, so only the start has to match.
bool holds_page(const Snapshot& snapshot, std::uint64_t offset, std::string_view page) {
  for (const auto& [path, state] : snapshot) {
    for (const auto& [begin, run] : state.data) {
      if (offset >= begin && offset - begin < run.size() &&
          std::string_view(run).substr(offset - begin).starts_with(page)) {
        return true;
      }
    }
  }
  return false;
}

void expect_cost_at_most(const DamageCase& damage_case, const Snapshot& before, Snapshot after) {
  for (const auto& [path, state] : after) {
    EXPECT_EQ(state.error, 0) << path;
    EXPECT_TRUE(before.contains(path) || is_adopted(path)) << path;
  }
  for (const std::string& path : damage_case.data_kept) {
    const std::string_view data = before.at(path).data.at(0);
    for (std::uint64_t offset = 0; offset < data.size(); offset += kPageBytes) {
      EXPECT_TRUE(holds_page(after, offset, data.substr(offset, kPageBytes)))
          << path << " at " << offset;
    }
  }
  for (const auto& [path, state] : before) {
    if (is_casualty(damage_case, path)) continue;
    if (path == "/" || after.contains(path + "/lost+found"))
      after[path].link_count = state.link_count;
    EXPECT_TRUE(after.contains(path) && after.at(path) == state) << path << " has changed";
  }
}

Snapshot pristine_tree(Sample sample) { return read_tree(*sample_image(sample).restore()); }

class Repair : public testing::TestWithParam<DamageCase> {};

TEST_P(Repair, IsFoundAndRepaired) {
  const DamageCase& damage_case = GetParam();
  const auto medium = damage_case.on(damage_case.sample);
  const std::uint64_t stores = medium->shared_stores();
  const FsckReport found = check(*medium);
  EXPECT_EQ(medium->shared_stores(), stores);
  EXPECT_TRUE(std::ranges::any_of(found.errors, [&](const Finding& error) {
    const bool is_prefix =
        damage_case.path == "#" || (damage_case.path.size() > 1 && damage_case.path.ends_with('/'));
    return damage_case.fault->is(error) &&
           (is_prefix ? error.path.starts_with(damage_case.path) : error.path == damage_case.path);
  })) << testing::PrintToString(found.errors);

  const FsckReport repaired = repair(*medium);
  EXPECT_EQ(repaired.errors.size(), found.errors.size());
  EXPECT_THAT(repaired.errors_left, IsEmpty());
  const std::uint64_t stores_after = medium->shared_stores();
  EXPECT_THAT(repair(*medium).errors, IsEmpty());
  EXPECT_EQ(medium->shared_stores(), stores_after);
  const Snapshot after = read_tree(*medium);
  expect_cost_at_most(damage_case, pristine_tree(damage_case.sample), after);
  if (damage_case.may_differ.empty()) {
    EXPECT_THAT(repaired.adopted, IsEmpty());
  }

  // The engine can build on the repair, and sees through no stale latest word.
  const auto engine = mount_sample(*medium);
  EXPECT_TRUE(read_tree(*engine) == after);
  for (const auto& [path, state] : after) {
    if (!S_ISDIR(state.mode) || state.is_in_snapshot) continue;
    EXPECT_TRUE(
        put_file(*engine, find_path(*engine, path).value(), "another", pattern_for("new", 9000)));
  }
  EXPECT_TRUE(engine->unmount());
  EXPECT_THAT(check(*medium).errors, IsEmpty());
}

// Before each fence of the repair, repairs a few of the images that a power cut could leave.
void expect_to_survive_power_cuts(const DamageCase& damage_case, Sample sample) {
  const Snapshot before = pristine_tree(sample);
  const auto medium = damage_case.on(sample);
  RewindableMedium durable(medium->size_bytes(), 0);
  for (Offset page = 0; page < medium->size_bytes(); page += kPageBytes) {
    static constexpr std::array<std::byte, kPageBytes> kZeros{};
    if (std::memcmp(medium->bytes_at(page), &kZeros, kPageBytes) == 0) continue;
    for (Offset offset = page; offset < page + kPageBytes; offset += kLineBytes) {
      Line line;
      medium->read(&line, offset, sizeof line);
      durable.set_line(offset, line);
    }
  }
  Trace trace;
  trace.record(*medium);
  repair(*medium);

  CacheModel caches(durable);
  std::mt19937_64 random(1);
  std::set<std::uint64_t> seen;
  for (std::size_t i = 0; i < trace.size() && !testing::Test::HasFailure();
       caches.play(trace, i++)) {
    if (trace.event(i).kind != MediumEvent::kFence) continue;
    const auto checkpoint = durable.save();
    for (int image = 0; image < 6; ++image) {
      SCOPED_TRACE(fmt::format("image {} before event {}", image, i));
      for (const auto& [offset, line] : caches.dirty_lines()) {
        durable.set_line(offset, line.after(line.fate(random() % line.fate_count())));
      }
      if (seen.insert(durable.save().content_hash).second) {
        EXPECT_THAT(repair(durable).errors_left, IsEmpty());
        expect_cost_at_most(damage_case, before,
                            read_tree(*mount_sample(durable, /*read_only=*/true)));
      }
      durable.rewind(checkpoint);
    }
  }
  EXPECT_GT(seen.size(), 1U);
  // With every fence played, the repair is durable without any line that is still dirty.
  EXPECT_THAT(check(durable).errors, IsEmpty());
}

TEST_P(Repair, SurvivesPowerCuts) { expect_to_survive_power_cuts(GetParam(), GetParam().sample); }

INSTANTIATE_TEST_SUITE_P(DamageCases, Repair, testing::ValuesIn(damage_cases()),
                         testing::PrintToStringParamName());

// Here only the mark keeps the second run from freeing what the first has cut off.
TEST(CrashedPool, RepairSurvivesPowerCuts) {
  for (const char* name : {"Name", "Target", "IndexNode", "DestroyedFile", "DestroyedDirectory",
                           "DestroyedRoot", "TreeNode", "WipedMapOfInodes"}) {
    SCOPED_TRACE(name);
    expect_to_survive_power_cuts(damage_case_named(name), Sample::kCrashed);
  }
  for (const char* name : {"NameOfAGate", "EveryTraceOfAGate", "TableAndAGate", "NestedFile"}) {
    SCOPED_TRACE(name);
    expect_to_survive_power_cuts(damage_case_named(name), Sample::kCoffersCrashed);
  }
  for (const char* name : {"WipedTableOfWholeExtents", "DestroyedWholeFile", "NodeOfAWholeFile"}) {
    SCOPED_TRACE(name);
    expect_to_survive_power_cuts(damage_case_named(name), Sample::kMappedCrashed);
  }
  for (const char* name : {"NodeOfAClone", "DestroyedLastClone", "DestroyedSnapshotTop"}) {
    SCOPED_TRACE(name);
    expect_to_survive_power_cuts(damage_case_named(name), Sample::kSharedCrashed);
  }
}

// The old name is gone, and the intent that would have made the new one cannot be carried out.
TEST(CrashedPool, KeepsAFileThatABadIntentHasCutOff) {
  const DamageCase damage_case{"HalfARename",
                               [](Corrupter& v) {
                                 v.point(root_link_of(v.inode("/dir/sub")), {});
                                 damage_case_named("IntentOutOfBounds").apply(v);
                                 v.store(unclean_since_at(v.coffer()), seal(1));
                               },
                               &fault::kIntent,
                               "",
                               {"/dir/sub/deep"},
                               {"/dir/sub/deep"}};
  expect_to_survive_power_cuts(damage_case, Sample::kClean);
}

// The samples' files all start alike, so this looks for a mark that only one of them has.
TEST(WholeExtent, PagesThatTheirFileHasLostAreCopiedToLostFound) {
  const auto medium = sample_image(Sample::kWhole).restore();
  Corrupter corrupter(*medium, *medium);
  corrupter.point(corrupter.tree_link("/whole", kPagesPerExtent, 1), {});
  const FsckReport report = repair(*medium);
  EXPECT_THAT(report.errors_left, IsEmpty());
  ASSERT_EQ(report.adopted.size(), 1U);
  EXPECT_THAT(read_tree(*medium).at(report.adopted[0]).data.at(kExtentBytes),
              testing::StartsWith(mark_for(kExtentBytes)));
}

TEST(CrashedPool, StaysUncleanForItsMappedFilesThoughItsHeaderIsLost) {
  const auto medium = sample_image(Sample::kMappedCrashed).restore();
  Corrupter corrupter(*medium, *medium);
  corrupter.scribble(coffer_at(corrupter.coffer()), kLineBytes);
  EXPECT_THAT(repair(*medium).errors_left, IsEmpty());
  EXPECT_FALSE(check(*medium).was_clean);
}

TEST(WholeExtent, IsNotRevivedByOneStrayPointer) {
  const auto medium = sample_image(Sample::kWhole).restore();
  Corrupter corrupter(*medium, *medium);
  std::uint32_t extent = corrupter.coffer();
  while (medium->load(first_table_word_at(extent)) != seal(kFreeExtent)) ++extent;
  corrupter.point(corrupter.tree_link("/plain", 0), Pointer(extent * kExtentBytes, kWholeTag));
  EXPECT_THAT(repair(*medium).errors_left, IsEmpty());
  EXPECT_EQ(medium->load(first_table_word_at(extent)), seal(kFreeExtent));
}

TEST(FullPool, AdoptsInTheSpaceThatTheDamageFrees) {
  const Snapshot before = pristine_tree(Sample::kFull);
  for (const char* name :
       {"Name", "LongName", "NameOfADirectory", "DestroyedFile", "DestroyedRoot", "IndexNode"}) {
    SCOPED_TRACE(name);
    const auto medium = damage_case_named(name).on(Sample::kFull);
    EXPECT_THAT(repair(*medium).errors_left, IsEmpty());
    const Snapshot after = read_tree(*medium);
    expect_cost_at_most(damage_case_named(name), before, after);
    for (const auto& [path, state] : after) {
      const bool is_unguarded = path.starts_with("/#") && path.rfind('/') == 0;
      EXPECT_TRUE(!is_unguarded || (state.mode & 077) == 0) << path;
    }
  }
}

TEST(FullPool, KeepsWhatItCannotNameUntilThereIsRoom) {
  const DamageCase& damage_case = damage_case_named("ZeroedDataPointer");
  const auto medium = damage_case.on(Sample::kFull);
  const FsckReport first = repair(*medium);
  ASSERT_EQ(first.errors_left.size(), 1U);
  EXPECT_EQ(first.errors_left[0].kind, FindingKind::kCutOff);
  EXPECT_THAT(first.advice, testing::HasSubstr("delete something"));

  const auto engine = mount_sample(*medium);
  ASSERT_TRUE(
      engine->set_attributes(find_path(*engine, "/full/filler").value(), {.size_bytes = 0}));
  ASSERT_TRUE(engine->unmount());
  EXPECT_THAT(repair(*medium).errors_left, IsEmpty());
  EXPECT_TRUE(holds_page(read_tree(*medium), 3 * kPageBytes,
                         pattern_for("big", 4 * kPageBytes).substr(3 * kPageBytes)));
}

TEST(FullCoffer, IsNotGivenMoreThanItsQuota) {
  SimulatedMedium medium(4 * kExtentBytes);
  ASSERT_TRUE(format_pool(medium, {.seed = 1}));
  auto engine = mount_sample(medium);
  const CofferId id =
      engine->admin().create_coffer(kRootIno, "c", 0755, {}, {.quota_bytes = kExtentBytes}).value();
  const Ino top = find_path(*engine, "/c").value();
  ASSERT_TRUE(put_file(*engine, top, "file", pattern_for("file", 3 * kPageBytes)));
  for (int serial = 0; put_file(*engine, top, std::to_string(serial), "");) ++serial;
  engine.reset();
  Corrupter corrupter(medium, medium);
  corrupter.point(corrupter.root_object("/c/file"), {});
  EXPECT_THAT(repair(medium).advice, testing::HasSubstr("raise its quota"));

  engine = mount_sample(medium);
  EXPECT_EQ(engine->admin().describe_coffer(id)->extents, 1U);
  ASSERT_TRUE(engine->admin().set_coffer(id, {}));
  // Online, so that the extent comes from the engine. The mark says that this is no leak.
  corrupter.store(damaged_mark_at(id), seal(1));
  ASSERT_TRUE(engine->admin().hold_coffer(id, /*may_change=*/true, [](const HeldCoffer& held) {
    return fsck_coffer(held, {.mode = FsckMode::kRepair})->modified;
  }));
  EXPECT_EQ(engine->admin().describe_coffer(id)->extents, 2U);
  engine.reset();
  EXPECT_THAT(check(medium).errors, IsEmpty());
  EXPECT_TRUE(holds_page(read_tree(medium), 0, pattern_for("file", kPageBytes)));
}

TEST(LostFound, IsPrivateAndIsUsedAgain) {
  const auto medium = damage_case_named("DestroyedFile").on(Sample::kClean);
  const std::vector<std::string> first = repair(*medium).adopted;
  Corrupter corrupter(*medium, *medium);
  const Offset inode = corrupter.inode("/small");
  damage_case_named("Target").apply(corrupter);
  const std::string second = fmt::format("/lost+found/#{}", inode / kInodeBytes);
  EXPECT_THAT(repair(*medium).adopted, testing::ElementsAre(second));

  const Snapshot tree = read_tree(*medium);
  EXPECT_EQ(tree.at("/lost+found").mode, S_IFDIR | 0700);
  ASSERT_EQ(first.size(), 1U);
  EXPECT_EQ(tree.at(first[0]).mode, S_IFREG | 0600);
  EXPECT_EQ(tree.at(second).data.at(0), pattern_for("small", 100));
}

TEST(LostFound, StepsAsideForAFileOfThatName) {
  const auto medium = sample_image(Sample::kClean).restore();
  ASSERT_TRUE(put_file(*mount_sample(*medium), kRootIno, "lost+found", "mine"));
  Corrupter corrupter(*medium, *medium);
  damage_case_named("Target").apply(corrupter);
  EXPECT_THAT(repair(*medium).adopted,
              testing::ElementsAre(testing::StartsWith("/lost+found.1/#")));
  EXPECT_EQ(read_tree(*medium).at("/lost+found").data.at(0), "mine");
}

TEST(LostFound, StepsAsideForADirectoryThatOthersCanEnter) {
  const auto medium = sample_image(Sample::kClean).restore();
  ASSERT_TRUE(mount_sample(*medium)->create(kRootIno, "lost+found", S_IFDIR | 0755));
  Corrupter corrupter(*medium, *medium);
  damage_case_named("Target").apply(corrupter);
  EXPECT_THAT(repair(*medium).adopted,
              testing::ElementsAre(testing::StartsWith("/lost+found.1/#")));
}

TEST(Preen, RepairsOnlyWhatLosesNothing) {
  for (const DamageCase& damage_case : damage_cases()) {
    SCOPED_TRACE(damage_case.name);
    const auto medium = damage_case.on(damage_case.sample);
    const std::uint64_t stores = medium->shared_stores();
    const FsckReport report = fsck(*medium, {.mode = FsckMode::kPreen}).value();
    EXPECT_EQ(report.errors_left.empty(), is_harmless(damage_case.fault->kind));
    if (report.errors_left.empty()) continue;
    EXPECT_EQ(medium->shared_stores(), stores);
    EXPECT_THAT(report.advice, testing::HasSubstr("fsck.pmfuse -y"));
  }
}

}  // namespace
}  // namespace pmfuse
