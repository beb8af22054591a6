// What the engine does when it meets damage: EIO and a log line for what is damaged, the rest
// readable, no more writing, and nothing reclaimed.
#include <sys/stat.h>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "base/log.h"
#include "format/superblock.h"
#include "fsck/damage_cases.h"
#include "fsck/run_fsck.h"
#include "volume/reclaim/reclaim_thread.h"

namespace pmfuse {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;

template <class T>
int error_of(const Result<T>& result) {
  return result ? 0 : result.error();
}

class Damaged : public testing::Test {
 protected:
  Damaged() {
    set_log_sink([this](LogLevel, std::string_view line) { log_.append(line).append("\n"); });
  }
  ~Damaged() override { set_log_sink({}); }

  // Something at or under `damaged` gives EIO, and nothing outside it has changed.
  void expect_contained(Volume& engine, const std::string& damaged) {
    const auto is_damaged = [&](const std::string& path) {
      return path == damaged || path.starts_with(damaged + "/");
    };
    const Snapshot tree = read_tree(engine);
    EXPECT_TRUE(std::ranges::any_of(tree, [&](const auto& file) {
      return is_damaged(file.first) && file.second.error == EIO;
    }));
    for (const auto& [path, state] : pristine_) {
      EXPECT_TRUE(is_damaged(path) || (tree.contains(path) && tree.at(path) == state)) << path;
    }
    EXPECT_THAT(log_, HasSubstr("damage at offset"));
    EXPECT_THAT(log_, HasSubstr("fsck.pmfuse"));
    expect_stopped(engine);
  }

  static void expect_stopped(Volume& engine) {
    const Ino file = find_path(engine, "/reserved").value();
    EXPECT_TRUE(engine.statistics().stopped);
    EXPECT_EQ(error_of(engine.create(kRootIno, "new", S_IFREG | 0644)), EROFS);
    EXPECT_EQ(error_of(engine.unlink(kRootIno, "reserved")), EROFS);
    EXPECT_EQ(error_of(engine.write(file, 0, std::as_bytes(std::span("x")))), EROFS);
    EXPECT_EQ(error_of(engine.set_attributes(file, {.size_bytes = 0})), EROFS);
  }

  const Snapshot pristine_ = read_tree(*sample_image(Sample::kClean).restore());
  std::string log_;
};

struct Case {
  const char* damage_case;
  const char* damaged;
  friend std::ostream& operator<<(std::ostream& out, const Case& test) {
    return out << test.damage_case;
  }
};

class Structure : public Damaged, public testing::WithParamInterface<Case> {};

TEST_P(Structure, GivesEioAndStopsWriting) {
  const auto medium = damage_case_named(GetParam().damage_case).on(Sample::kClean);
  expect_contained(*mount_sample(*medium), GetParam().damaged);

  // The pool remembers, until it has been repaired.
  expect_stopped(*mount_sample(*medium));
  EXPECT_THAT(repair(*medium).errors_left, IsEmpty());
  EXPECT_TRUE(put_file(*mount_sample(*medium), kRootIno, "new", "text"));
}

TEST_P(Structure, KeepsReclaimFromFreeingAnything) {
  const auto medium = damage_case_named(GetParam().damage_case).on(Sample::kCrashed);
  const auto maps = [&] {
    std::string bytes;
    for (Offset map = kExtentBytes; map < kSampleBytes; map += kExtentBytes) {
      bytes.append(reinterpret_cast<const char*>(medium->bytes_at(map)), kPageBytes);
    }
    return bytes;
  };
  const std::string before = maps();
  const auto engine = mount_sample(*medium);
  ReclaimThread(*engine).finish();
  EXPECT_TRUE(engine->statistics().stopped);
  std::ignore = engine->unmount();
  EXPECT_TRUE(maps() == before);
  EXPECT_FALSE(check(*medium).was_clean);
}

INSTANTIATE_TEST_SUITE_P(
    Damaged, Structure,
    testing::Values(
        Case{"InodeBit", "/big"}, Case{"GenerationBit", "/big"}, Case{"DestroyedFile", "/big"},
        Case{"DestroyedDirectory", "/dir"}, Case{"ZeroedDirectory", "/many"}, Case{"Name", "/dir"},
        Case{"LongName", "/dir"}, Case{"ChainLink", "/dir"}, Case{"ChainLoop", "/dir"},
        Case{"IndexNode", "/many"}, Case{"ZeroedIndexNode", "/many"}, Case{"IndexLoop", "/many"},
        Case{"MisplacedEntry", "/many"}, Case{"IndexPointerBit", "/many"}, Case{"TypeTag", "/dir"},
        Case{"TreePointerBit", "/big"}, Case{"TreeNode", "/big"}, Case{"ZeroedTreeNode", "/big"},
        Case{"TreeHeight", "/big"}, Case{"PointerOutOfBounds", "/big"},
        Case{"XattrIndex", "/attrs"}, Case{"XattrName", "/attrs"}),
    testing::PrintToStringParamName());

TEST_F(Damaged, XattrValueGivesEio) {
  const auto medium = damage_case_named("XattrValue").on(Sample::kClean);
  expect_contained(*mount_sample(*medium), "/attrs");
}

TEST_F(Damaged, APointerThatDisagreesWithItsExtentGivesEio) {
  const Snapshot sound = read_tree(*sample_image(Sample::kWhole).restore());
  for (const char* name : {"WholeTagIntoAnOrdinaryExtent", "PlainTagIntoAWholeExtent",
                           "WholePageOutOfPlace", "WholeOfAnotherCoffer", "NodeOfAWholeFile"}) {
    SCOPED_TRACE(name);
    const auto medium = damage_case_named(name).on(Sample::kWhole);
    const auto engine = mount_sample(*medium);
    EXPECT_EQ(map_file(*engine, find_path(*engine, "/whole").value(), {0, kExtentBytes})
                  .map_error([](const Problem& problem) { return problem.error; }),
              refuse(EIO));
    const Snapshot tree = read_tree(*engine);
    for (const auto& [path, state] : sound) {
      EXPECT_TRUE(path == "/whole" ? tree.at(path).error == EIO : tree.at(path) == state) << path;
    }
  }
}

TEST_F(Damaged, ReclaimFreesLeaksWhenThereIsNoDamage) {
  const auto medium = sample_image(Sample::kCrashed).restore();
  ASSERT_GT(check(*medium).reclaimable_bytes, 0U);
  ReclaimThread(*mount_sample(*medium)).finish();
  EXPECT_EQ(check(*medium).reclaimable_bytes, 0U);
}

// No pointer is bad here. Only the counts show that something is missing.
TEST_F(Damaged, ReclaimNoticesAZeroedDataPointer) {
  const auto medium = damage_case_named("ZeroedDataPointer").on(Sample::kCrashed);
  ReclaimThread(*mount_sample(*medium)).finish();
  EXPECT_THAT(repair(*medium).adopted, testing::Contains(testing::EndsWith(".data")));
}

TEST_F(Damaged, BadAllocationStateIsNeverAllocatedFrom) {
  for (const char* name : {"WipedMap", "WipedMapOfInodes", "ScribbledMap", "WipedExtentTable"}) {
    SCOPED_TRACE(name);
    log_.clear();
    const auto medium = damage_case_named(name).on(Sample::kClean);
    if (const auto engine = Volume::mount(*medium, sample_options())) {
      // Enough to need every extent.
      std::ignore = put_file(**engine, kRootIno, "new", pattern_for("new", 3 << 20));
      EXPECT_TRUE((*engine)->statistics().stopped);
      EXPECT_THAT(log_, HasSubstr("fsck.pmfuse"));
    } else {
      EXPECT_THAT(engine.error().message, HasSubstr("fsck.pmfuse"));
    }
    EXPECT_THAT(repair(*medium).errors_left, IsEmpty());
    Snapshot tree = read_tree(*medium);
    tree.erase("/new");
    EXPECT_TRUE(tree == pristine_);
  }
}

TEST_F(Damaged, OneSuperblockIsEnoughToRead) {
  const auto medium = damage_case_named("Superblock").on(Sample::kClean);
  EXPECT_TRUE(read_tree(*medium) == pristine_);
  EXPECT_THAT(log_, HasSubstr("superblock"));
}

TEST_F(Damaged, WhatCannotBeMountedSaysWhatToDo) {
  for (const char* name :
       {"CofferHeader", "GenerationLimitWord", "IntentOutOfBounds", "DestroyedRoot"}) {
    const auto medium = damage_case_named(name).on(Sample::kClean);
    const auto engine = Volume::mount(*medium, sample_options());
    ASSERT_FALSE(engine) << name;
    EXPECT_THAT(engine.error().message, HasSubstr("fsck.pmfuse")) << name;
  }
}

TEST_F(Damaged, BadBlocksOfMetadataGiveEio) {
  const auto pristine = sample_image(Sample::kClean).restore();
  const ObjectFinder finder(*pristine);
  const std::pair<Offset, const char*> cases[] = {{finder.inode("/big"), "/big"},
                                                  {finder.root_object("/big"), "/big"},
                                                  {finder.root_object("/many"), "/many"},
                                                  {finder.entry("/dir/sub/deep"), "/dir/sub"}};
  for (const auto& [offset, damaged] : cases) {
    SCOPED_TRACE(damaged);
    log_.clear();
    const auto medium = sample_image(Sample::kClean).restore();
    medium->lose(offset, kLineBytes);
    expect_contained(*mount_sample(*medium), damaged);
    EXPECT_THAT(log_, HasSubstr("media error"));
  }
}

TEST_F(Damaged, TheCleanerDoesNotTurnABadBlockIntoData) {
  for (const bool is_known_at_mount : {true, false}) {
    SimulatedMedium medium(8 * kExtentBytes);
    ASSERT_TRUE(format_pool(medium, {}));
    auto engine = mount_sample(medium);
    const Ino file = engine->create(kRootIno, "file", S_IFREG).value().ino;
    std::vector<std::byte> data(kPageBytes);
    ASSERT_TRUE(engine->write(file, 0, data));
    if (is_known_at_mount) {
      ASSERT_TRUE(engine->unmount());
      engine = mount_sample(medium);
    }
    ASSERT_TRUE(engine->sync());
    medium.lose(ObjectFinder(medium).root_object("/file"), kLineBytes);
    EXPECT_EQ(engine->admin().compact(engine->coffer_of(file)).value().returned_extents, 0);
    EXPECT_EQ(error_of(engine->read(file, 0, data)), EIO);
    EXPECT_FALSE(engine->statistics().stopped);
  }
}

TEST_F(Damaged, AFailedFenceIsNeverCalledDurable) {
  const auto medium = sample_image(Sample::kClean).restore();
  const auto engine = mount_sample(*medium);
  const Ino file = put_file(*engine, kRootIno, "doomed", "text").value();
  medium->fail_after(0);
  EXPECT_EQ(error_of(engine->fsync(file)), EIO);
  expect_stopped(*engine);
  EXPECT_FALSE(engine->unmount());
}

TEST_F(Damaged, ReadOnlyWritesNothingAfterACrashOrDamage) {
  const auto medium = damage_case_named("DestroyedFile").on(Sample::kCrashed);
  const PoolImage before(*medium);
  const std::uint64_t stores = medium->shared_stores();
  {
    MountOptions options = sample_options(/*read_only=*/true);
    options.atime = AtimeMode::kStrict;
    const auto engine = Volume::mount(*medium, options).value();
    ReclaimThread(*engine).finish();
    const Snapshot tree = read_tree(*engine);
    EXPECT_TRUE(tree.contains("/dir/sub/moved"));  // The intent has been replayed.
    EXPECT_EQ(tree.at("/big").error, EIO);
  }
  EXPECT_EQ(medium->shared_stores(), stores);
  medium->discard_private();
  EXPECT_TRUE(PoolImage(*medium) == before);
}

}  // namespace
}  // namespace pmfuse
