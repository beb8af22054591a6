// What the engine does when it meets damage: EIO and a log line for what is hurt, the rest
// readable, no more writing, and nothing reclaimed.
#include <sys/stat.h>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "base/log.h"
#include "engine/reclaim.h"
#include "format/superblock.h"
#include "fsck/injuries.h"
#include "fsck/verdicts.h"
#include "media/mapped_medium.h"
#include "support/test_pool.h"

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

  // Something at or under `victim` gives EIO, and nothing outside it has changed.
  void expect_contained(Engine& engine, const std::string& victim) {
    const auto is_hurt = [&](const std::string& path) {
      return path == victim || path.starts_with(victim + "/");
    };
    const Snapshot tree = read_tree(engine);
    EXPECT_TRUE(std::ranges::any_of(
        tree, [&](const auto& file) { return is_hurt(file.first) && file.second.error == EIO; }));
    for (const auto& [path, state] : pristine_) {
      EXPECT_TRUE(is_hurt(path) || (tree.contains(path) && tree.at(path) == state)) << path;
    }
    EXPECT_THAT(log_, HasSubstr("damage at offset"));
    EXPECT_THAT(log_, HasSubstr("fsck.pmfuse"));
    expect_stopped(engine);
  }

  static void expect_stopped(Engine& engine) {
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
  const char* injury;
  const char* victim;
  friend std::ostream& operator<<(std::ostream& out, const Case& test) {
    return out << test.injury;
  }
};

class Structure : public Damaged, public testing::WithParamInterface<Case> {};

TEST_P(Structure, GivesEioAndStopsWriting) {
  const auto medium = injury_named(GetParam().injury).on(Sample::kClean);
  expect_contained(*mount_sample(*medium), GetParam().victim);

  // The pool remembers, until it has been repaired.
  expect_stopped(*mount_sample(*medium));
  EXPECT_THAT(repair(*medium).errors_left, IsEmpty());
  EXPECT_TRUE(put_file(*mount_sample(*medium), kRootIno, "new", "text"));
}

TEST_P(Structure, KeepsReclaimFromFreeingAnything) {
  const auto medium = injury_named(GetParam().injury).on(Sample::kCrashed);
  const auto maps = [&] {
    std::string bytes;
    for (Offset map = kExtentBytes; map < kSampleBytes; map += kExtentBytes) {
      bytes.append(reinterpret_cast<const char*>(medium->bytes_at(map)), kPageBytes);
    }
    return bytes;
  };
  const std::string before = maps();
  const auto engine = mount_sample(*medium);
  Reclaimer(*engine).finish();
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
  const auto medium = injury_named("XattrValue").on(Sample::kClean);
  expect_contained(*mount_sample(*medium), "/attrs");
}

TEST_F(Damaged, ReclaimFreesLeaksWhenThereIsNoDamage) {
  const auto medium = sample_image(Sample::kCrashed).restore();
  ASSERT_GT(check(*medium).reclaimable_bytes, 0U);
  Reclaimer(*mount_sample(*medium)).finish();
  EXPECT_EQ(check(*medium).reclaimable_bytes, 0U);
}

// No pointer is bad here. Only the counts show that something is missing.
TEST_F(Damaged, ReclaimNoticesAZeroedDataPointer) {
  const auto medium = injury_named("ZeroedDataPointer").on(Sample::kCrashed);
  Reclaimer(*mount_sample(*medium)).finish();
  EXPECT_THAT(repair(*medium).adopted, testing::Contains(testing::EndsWith(".data")));
}

TEST_F(Damaged, BadAllocationStateIsNeverAllocatedFrom) {
  for (const char* name : {"WipedMap", "WipedMapOfInodes", "ScribbledMap", "WipedExtentTable"}) {
    SCOPED_TRACE(name);
    log_.clear();
    const auto medium = injury_named(name).on(Sample::kClean);
    if (const auto engine = Engine::mount(*medium, sample_options())) {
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
  const auto medium = injury_named("Superblock").on(Sample::kClean);
  EXPECT_TRUE(read_tree(*medium) == pristine_);
  EXPECT_THAT(log_, HasSubstr("superblock"));
}

TEST_F(Damaged, WhatCannotBeMountedSaysWhatToDo) {
  for (const char* name :
       {"CofferHeader", "GenerationLimitWord", "IntentOutOfBounds", "DestroyedRoot"}) {
    const auto medium = injury_named(name).on(Sample::kClean);
    const auto engine = Engine::mount(*medium, sample_options());
    ASSERT_FALSE(engine) << name;
    EXPECT_THAT(engine.error().message, HasSubstr("fsck.pmfuse")) << name;
  }
}

TEST_F(Damaged, BadBlocksGiveEio) {
  const auto pristine = sample_image(Sample::kClean).restore();
  const Anatomy anatomy(*pristine);
  const std::pair<Offset, const char*> cases[] = {
      {anatomy.inode("/big"), "/big"},
      {anatomy.root_object("/big"), "/big"},
      {anatomy.target_of(anatomy.root_object("/dir/a")).offset(), "/dir/a"},
      {anatomy.root_object("/longlink"), "/longlink"},
      {anatomy.root_object("/many"), "/many"},
      {anatomy.entry("/dir/sub/deep"), "/dir/sub"}};
  for (const auto& [offset, victim] : cases) {
    SCOPED_TRACE(victim);
    log_.clear();
    const auto medium = sample_image(Sample::kClean).restore();
    medium->lose(offset, kLineBytes);
    expect_contained(*mount_sample(*medium), victim);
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
    medium.lose(Anatomy(medium).root_object("/file"), kLineBytes);
    EXPECT_EQ(engine->compact(engine->coffer_of(file)).value().returned_extents, 0);
    EXPECT_EQ(error_of(engine->read(file, 0, data)), EIO);
  }
}

// Touching a mapped file past its end raises SIGBUS, as poison does.
TEST_F(Damaged, SigbusGivesEio) {
  const TestPool pool(8 << 20, TestPool::kFile);
  const auto medium = MappedMedium::open(pool.path(), {}).value();
  ASSERT_TRUE(format_pool(*medium, {}));
  const auto engine = mount_sample(*medium);
  const Ino small = put_file(*engine, kRootIno, "small", "text").value();
  std::string data = pattern_for("large", 5 << 20);
  const Ino large = put_file(*engine, kRootIno, "large", data).value();
  ASSERT_TRUE(engine->sync());

  ASSERT_EQ(::truncate(pool.path().c_str(), 3 * kExtentBytes), 0);
  const auto buffer = std::as_writable_bytes(std::span(data));
  EXPECT_EQ(error_of(engine->read(large, 0, buffer)), EIO);
  EXPECT_THAT(log_, HasSubstr("media error"));
  EXPECT_EQ(engine->read(small, 0, buffer).value_or(0), 4U);
  EXPECT_EQ(error_of(engine->unlink(kRootIno, "small")), EROFS);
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
  const auto medium = injury_named("DestroyedFile").on(Sample::kCrashed);
  const PoolImage before(*medium);
  const std::uint64_t stores = medium->shared_stores();
  {
    MountOptions options = sample_options(/*read_only=*/true);
    options.atime = AtimeMode::kStrict;
    const auto engine = Engine::mount(*medium, options).value();
    Reclaimer(*engine).finish();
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
