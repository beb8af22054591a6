// Snapshots, in a coffer of one process and in a shared one. Every test ends with fsck.
#include "volume/snapshot/snapshot.h"

#include <fcntl.h>

#include <random>
#include <thread>

#include <fmt/format.h>

#include "core/fs/flags.h"
#include "core/structures/file_tree.h"
#include "direct/daemon/shareable_coffer.h"
#include "engine/fixture.h"
#include "volume/coffer_table.h"
#include "volume/mapping/mapping.h"
#include "volume/reclaim/reclaim_thread.h"

namespace pmfuse {
namespace {

class SnapshotTest : public EngineTest, public testing::WithParamInterface<CofferMode> {
 protected:
  void SetUp() override {
    factory = shareable_coffers;
    start({.atime = AtimeMode::kStrict}, 32 * kMiB, TestPool::kFile);
    id = must(engine->admin().create_coffer(kRootIno, "k", 0755, {}, {.mode = GetParam()}));
    root = open(kRootIno, "k");
    source = mkdir(root, "source");
  }

  Ino open(Ino directory, std::string_view name) {
    return must(engine->lookup(directory, name)).ino;
  }
  Ino file_with(Ino directory, std::string_view name, std::string_view bytes) {
    const Ino file = create(directory, name);
    write(file, 0, bytes);
    return file;
  }
  SnapshotSummary take(std::string_view name = "snap") {
    Outcome<SnapshotSummary> taken = take_snapshot(*engine, source, root, name);
    if (!taken) throw std::runtime_error(taken.error().message);
    return *taken;
  }
  template <class T>
  static int refusal(const Outcome<T>& outcome) {
    return outcome ? 0 : outcome.error().error;
  }
  int remove(std::string_view name = "snap") {
    return refusal(delete_snapshot(*engine, root, name));
  }
  // Free pages and inodes in use.
  std::pair<std::uint64_t, std::uint64_t> usage() {
    const Space space = must(engine->space(root));
    return {space.free_pages, space.used_inodes};
  }
  Offset page_of(Ino file, std::uint64_t index) {
    must(engine->sync());
    const FileSystem& fs = engine->coffer(file).fs();
    return FileTree(fs.pool.offset_of(file)).page(fs.view(), index).offset();
  }
  int read_error(Ino file, std::uint64_t offset) {
    std::array<std::byte, 8> bytes{};
    return error_of(engine->read(file, offset, bytes));
  }

  // All that a snapshot keeps, but for the birth time of the top. Changes no access time.
  std::string outline(Ino ino, bool is_top = true) {
    const Stat stat = must(engine->get_attributes(ino));
    std::string text =
        fmt::format("{:o} {} {}:{} {} {} {}", stat.mode, stat.link_count, stat.uid, stat.gid,
                    stat.device, stat.size_bytes, stat.flags & PmAttributes::kChattrFlags);
    for (const Time time :
         {stat.access_time, stat.modify_time, stat.change_time, is_top ? Time{} : stat.birth_time})
      text += fmt::format(" {}.{}", time.seconds, time.nanoseconds);
    std::set<std::string> names;
    const std::string xattrs = must(engine->list_xattrs(ino));
    for (const char* name = xattrs.c_str(); *name != '\0'; name += std::strlen(name) + 1)
      names.insert(name);
    for (const std::string& name : names) text += name + must(engine->get_xattr(ino, name));
    if (S_ISREG(stat.mode)) {
      std::string bytes(stat.size_bytes, '?');
      must(engine->read(ino, 0, std::as_writable_bytes(std::span(bytes)), /*keep_times=*/true));
      text += bytes;
    }
    if (!S_ISDIR(stat.mode)) return text;
    names.clear();
    const auto note = [&](const DirectoryEntry& entry) {
      if (entry.name != "." && entry.name != "..") names.emplace(entry.name);
      return true;
    };
    must(engine->read_directory(ino, 0, note, /*keep_times=*/true));
    for (const std::string& name : names) {
      const Ino child = open(ino, name);
      text += name + outline(child, false);
      engine->forget(child);
    }
    return text;
  }
  std::string outline_of_snapshot() { return outline(must(stat(root, "snap")).ino); }

  CofferId id = 0;
  Ino root = 0;
  Ino source = 0;
};

TEST_P(SnapshotTest, KeepsEverythingWhateverHappensToTheSourceAndGivesAllBack) {
  const auto empty = usage();
  const Ino below = mkdir(source, std::string(255, 'n'));
  const Ino large = file_with(below, "large", pattern(300'000));
  write(large, 5 * kMiB, "after a hole");
  const Ino small = file_with(source, "inline", "few bytes");
  const Ino page = file_with(source, "page", pattern(3000, 2));
  must(engine->link(page, below, "again"));
  const Ino link = must(engine->symlink(source, "link", pattern(1000))).ino;
  engine->forget(must(engine->create(source, "null", S_IFCHR | 0600, {7, 8}, 0x103)).ino);
  for (const std::size_t bytes : {5, 300, 9000})
    must(engine->set_xattr(large, fmt::format("user.{}", bytes), pattern(bytes)));
  must(engine->set_flags(small, PmAttributes::kNoDump));
  for (int i = 0; i < 400; ++i) engine->forget(create(below, std::to_string(i)));
  const std::string before = outline(source);

  const SnapshotSummary summary = take();
  EXPECT_EQ(summary.inodes, 407);
  EXPECT_EQ(summary.shared_pages, 77);
  EXPECT_EQ(summary.copied_pages, 0);
  EXPECT_TRUE(outline(source) == before);
  write(large, 4000, pattern(9000, 3));
  write(page, 3000, "more");
  truncate(small, 2);
  for (const Ino ino : {below, large, small, page, page, link}) engine->forget(ino);
  EXPECT_TRUE(outline_of_snapshot() == before);
  const Ino top = must(stat(root, "snap")).ino;
  EXPECT_EQ(must(engine->read_link(must(stat(top, "link")).ino)), pattern(1000));

  remove_all(source);
  remount();
  EXPECT_TRUE(outline_of_snapshot() == before);
  EXPECT_EQ(remove(), 0);
  EXPECT_EQ(usage(), empty);
}

TEST_P(SnapshotTest, IsDurableOnReturnAndCountsOnlyItsOwnLinks) {
  const Ino file = file_with(source, "f", pattern(9000));
  must(engine->link(file, root, "outside"));
  take();
  kill_and_remount(kByHand);
  const Ino copy = open(open(root, "snap"), "f");
  EXPECT_EQ(must(engine->get_attributes(copy)).link_count, 1);
  EXPECT_TRUE(content(copy) == pattern(9000));
  take("while reclaim is pending");
  EXPECT_EQ(remove(), 0);
  EXPECT_TRUE(content(open(open(root, "while reclaim is pending"), "f")) == pattern(9000));
}

TEST_P(SnapshotTest, ANewInodeMayTakeThePlaceOfADeletedOneAndHasAHandle) {
  create(source, "f");
  for (int i = 0; i < 40; ++i) engine->forget(create(root, std::to_string(i)));
  for (int i = 0; i < 40; ++i) must(engine->unlink(root, std::to_string(i)));
  take();
  Ino copy = 0;
  must(engine->read_directory(open(root, "snap"), 2, [&](const DirectoryEntry& entry) {
    copy = entry.ino;
    return false;
  }));
  EXPECT_EQ(error_of(engine->lookup_number(copy)), 0);
}

TEST_P(SnapshotTest, NothingChangesIt) {
  const Ino original = file_with(source, "f", pattern(9000));
  must(engine->set_xattr(original, "user.a", "b"));
  mkdir(source, "d");
  take();
  const std::string before = outline_of_snapshot();
  const Ino top = open(root, "snap");
  const Ino file = open(top, "f");
  const std::array errors = {
      error_of(try_write(file, 0, "x")),
      error_of(engine->append(file, std::as_bytes(std::span("x")))),
      error_of(engine->set_attributes(file, {.size_bytes = 0})),
      error_of(engine->set_attributes(file, {.access_time = kNow, .modify_time = kNow})),
      error_of(engine->set_attributes(top, {.mode = 0})),
      error_of(engine->set_flags(file, 0)),
      error_of(engine->set_xattr(file, "user.a", "c")),
      error_of(engine->remove_xattr(file, "user.a")),
      error_of(engine->allocate(file, 0, 0, 20'000)),
      error_of(engine->allocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 4096)),
      error_of(engine->copy_range(original, 0, file, 4096, 4096)),
      error_of(engine->create(top, "new", S_IFREG)),
      error_of(engine->create_unnamed(top, 0)),
      error_of(engine->link(file, source, "out")),
      error_of(engine->link(original, top, "in")),
      error_of(engine->unlink(top, "f")),
      error_of(engine->rmdir(top, "d")),
      error_of(engine->rmdir(root, "snap")),
      error_of(engine->rename(top, "f", source, "out")),
      error_of(engine->rename(source, "f", top, "f")),
      error_of(engine->rename(root, "snap", root, "other")),
      error_of(engine->rename(source, "d", root, "snap")),
      error_of(engine->rename(source, "d", root, "snap", RENAME_EXCHANGE)),
      refusal(take_snapshot(*engine, source, top, "in"))};
  for (std::size_t i = 0; i < errors.size(); ++i) EXPECT_EQ(errors[i], EROFS) << i;
  EXPECT_FALSE(engine->admin().create_coffer(top, "coffer", 0755, {}, {}));
  EXPECT_EQ(error_of(engine->admin().delete_coffer(kRootIno, "k", /*force=*/true)), EPERM);
  content(file);
  list(top);
  EXPECT_TRUE(outline_of_snapshot() == before);
}

TEST_P(SnapshotTest, RefusalsHaveTheirReasons) {
  mkdir(source, "d");
  take();
  const Ino top = open(root, "snap");
  EXPECT_EQ(refusal(take_snapshot(*engine, source, kRootIno, "s")), EXDEV);
  EXPECT_EQ(refusal(take_snapshot(*engine, source, root, "snap")), EEXIST);
  EXPECT_EQ(refusal(take_snapshot(*engine, source, root, "a/b")), EINVAL);
  EXPECT_EQ(refusal(take_snapshot(*engine, top, root, "s")), EINVAL);
  EXPECT_EQ(refusal(take_snapshot(*engine, create(root, "f"), root, "s")), ENOTDIR);
  EXPECT_EQ(refusal(delete_snapshot(*engine, top, "d")), EINVAL);
  EXPECT_EQ(remove("source"), EINVAL);
  EXPECT_EQ(remove("absent"), ENOENT);
  must(engine->set_flags(root, PmAttributes::kImmutable));
  EXPECT_EQ(refusal(take_snapshot(*engine, source, root, "s")), EPERM);
  EXPECT_EQ(remove(), EPERM);
  remount({.read_only = true});
  EXPECT_EQ(refusal(take_snapshot(*engine, source, source, "s")), EROFS);
  EXPECT_EQ(remove(), EROFS);
}

TEST_P(SnapshotTest, LeavesOutEarlierOnesAndOtherCoffersAndIsListed) {
  take();
  const Ino all = mkdir(kRootIno, "all");
  ASSERT_TRUE(take_snapshot(*engine, kRootIno, all, "first"));
  const SnapshotSummary summary = take_snapshot(*engine, kRootIno, all, "second").value();
  EXPECT_EQ(summary.nested_coffers, std::vector<std::string>{"/k"});
  const Ino second = open(all, "second");
  EXPECT_TRUE(list(open(second, "all")).empty());
  EXPECT_TRUE(list(open(second, "k")).empty());

  const auto paths = [&](Ino top) {
    std::string text;
    const std::vector<SnapshotInfo> found = list_snapshots(*engine, top).value();
    for (const SnapshotInfo& one : found) text += one.path + ";";
    return text;
  };
  EXPECT_EQ(paths(kRootIno), "/all/first;/all/second;/k/snap;");
  EXPECT_EQ(paths(second), ";");
  EXPECT_EQ(paths(open(second, "all")), "");
}

TEST_P(SnapshotTest, AFailureLeavesNothingBehindAndDeletingNeedsNoSpace) {
  for (int i = 0; i < 1100; ++i) engine->forget(file_with(source, std::to_string(i), pattern(200)));
  auto before = usage();
  const SnapshotHooks impatient{.gives_up = [](std::uint64_t inodes) { return inodes > 1000; }};
  EXPECT_EQ(refusal(take_snapshot(*engine, source, root, "s", impatient)), EINTR);
  const SnapshotHooks doubting{.on_copied = []() -> Outcome<> { return problem(EAGAIN, "why"); }};
  EXPECT_EQ(take_snapshot(*engine, source, root, "s", doubting).error().message, "why");
  EXPECT_EQ(usage(), before);

  take();
  const Ino filler = create(root, "filler");
  for (const std::uint64_t quota : {10 * kMiB, 0 * kMiB}) {
    must(engine->admin().set_coffer(id, {.quota_bytes = quota, .mode = GetParam()}));
    const std::string bytes = pattern(kMiB);
    while (engine->append(filler, std::as_bytes(std::span(bytes)))) {
    }
    truncate(filler, must(engine->get_attributes(filler)).size_bytes - 200'000);
    before = usage();
    EXPECT_EQ(refusal(take_snapshot(*engine, source, root, "s")), quota != 0 ? EDQUOT : ENOSPC);
    EXPECT_EQ(usage(), before);
  }
  const std::string page = pattern(kPageBytes);
  while (engine->append(filler, std::as_bytes(std::span(page)))) {
  }
  EXPECT_EQ(remove(), 0);
  EXPECT_EQ(share_count_of(medium->load(map_word_at(page_of(open(source, "7"), 0)))), 1);
}

TEST_P(SnapshotTest, ReservedSpaceStaysWithTheSource) {
  const Ino file = file_with(source, "f", pattern(5000));
  must(engine->allocate(file, FALLOC_FL_KEEP_SIZE, 0, 40'000));
  EXPECT_EQ(take().copied_pages, 1);
  const Ino copy = open(open(root, "snap"), "f");
  EXPECT_EQ(must(engine->get_attributes(copy)).sectors, 16);
  const Offset last = page_of(file, 1);
  write(file, 5000, pattern(30'000));
  EXPECT_EQ(page_of(file, 1), last);
  EXPECT_TRUE(content(copy) == pattern(5000));
}

TEST_P(SnapshotTest, APageWhoseCountIsAtItsLimitIsCopied) {
  const Ino file = file_with(source, "f", pattern(3 * kPageBytes));
  const Offset word = map_word_at(page_of(file, 1));
  const std::uint64_t was = medium->load(word);
  medium->store(word, shared_word(kShareCountMax));
  EXPECT_NE(take().copied_pages, 0);
  medium->store(word, was);
  EXPECT_TRUE(outline_of_snapshot() == outline(source));
}

TEST_P(SnapshotTest, AMappedFileIsCopiedAndOneThatWasMappedIsShared) {
  const Ino file = file_with(source, "f", pattern(10'000));
  ASSERT_TRUE(begin_mapping(*engine, file, {{0, kExtentBytes}, kExtentBytes, true}));
  medium->copy(page_of(file, 0), "stored", 6);
  const std::string before = outline(source);
  EXPECT_EQ(take().copied_pages, 3);
  medium->copy(page_of(file, 0), "later!", 6);
  EXPECT_TRUE(outline_of_snapshot() == before);

  const Ino copy = open(open(root, "snap"), "f");
  medium->copy(page_of(copy, 2), "flipped", 7);
  EXPECT_EQ(read_error(copy, 2 * kPageBytes), EIO);
  EXPECT_EQ(remove(), 0);

  write(file, kExtentBytes - 1, "x");
  write(file, 0, pattern(kExtentBytes));
  must(end_mappings(*engine, file));
  ASSERT_EQ(engine->coffers().extents.balance_of(id).whole, 1);
  EXPECT_EQ(take().shared_pages, kPagesPerExtent);
  EXPECT_TRUE(outline_of_snapshot() == outline(source));
}

TEST_P(SnapshotTest, DamagedDataStaysDamaged) {
  const Ino file = file_with(source, "f", pattern(9000));
  must(engine->allocate(file, FALLOC_FL_KEEP_SIZE, 0, 40'000));
  for (const std::uint64_t index : {0, 2}) medium->copy(page_of(file, index), "flipped", 7);
  take();
  write(file, 0, pattern(9000));
  const Ino copy = open(open(root, "snap"), "f");
  EXPECT_EQ(read_error(copy, 0), EIO);
  EXPECT_EQ(read_error(copy, kPageBytes), 0);
  EXPECT_EQ(read_error(copy, 2 * kPageBytes), EIO);
  EXPECT_EQ(remove(), 0);
}

TEST_P(SnapshotTest, WhatIsOpenOutlivesTheDeletion) {
  file_with(mkdir(source, "d"), "f", pattern(9000));
  const auto before = usage();
  take();
  const Ino top = open(root, "snap");
  const Ino directory = open(top, "d");
  const Ino file = open(directory, "f");
  std::atomic<int> deleted = 0;
  {
    const std::jthread other([&] { deleted += remove() == 0 ? 1 : 0; });
    deleted += remove() == 0 ? 1 : 0;
  }
  EXPECT_EQ(deleted, 1);
  EXPECT_TRUE(content(file) == pattern(9000));
  EXPECT_EQ(error_of(engine->lookup(top, "d")), ENOENT);
  EXPECT_EQ(error_of(engine->lookup(directory, "..")), ENOENT);
  for (const Ino ino : {top, directory, file}) engine->forget(ino);
  EXPECT_EQ(usage(), before);
}

TEST_P(SnapshotTest, TheCofferCanBeFrozenInTheMiddleOfADeletion) {
  const Ino below = mkdir(source, "d");
  for (int i = 0; i < 600; ++i) engine->forget(file_with(below, std::to_string(i), pattern(200)));
  const auto before = usage();
  take();
  int freezes = 0;
  const auto freeze = [&] {
    must(engine->admin().hold_coffer(id, /*may_change=*/false, [&](const auto& /*coffer*/) {
      ++freezes;
      return false;
    }));
    return false;
  };
  EXPECT_TRUE(delete_snapshot(*engine, root, "snap", freeze));
  EXPECT_GE(freezes, 3);
  EXPECT_EQ(usage(), before);
}

TEST_P(SnapshotTest, AnAbandonedDeletionLeaksNothingThoughPartOfItIsOpen) {
  const Ino below = mkdir(source, "d");
  for (int i = 0; i < 600; ++i) engine->forget(file_with(below, std::to_string(i), pattern(200)));
  const auto before = usage();
  take();
  const Ino top = open(root, "snap");
  int calls = 0;
  EXPECT_EQ(refusal(delete_snapshot(*engine, root, "snap", [&] { return ++calls == 2; })), EINTR);
  ReclaimThread(*engine).finish();
  engine->forget(top);
  must(engine->unmount());
  engine.reset();
  mount(kByHand);
  ReclaimThread(*engine).finish();
  EXPECT_EQ(usage(), before);
}

TEST_P(SnapshotTest, WorksWhereAFenceIsAnMsync) {
  must(engine->unmount());
  engine.reset();
  medium.reset();
  medium = MappedMedium::open(pool->path(), {.flush = FlushMode::kMsync}).value();
  ASSERT_TRUE(medium->is_paged());
  mount(kByHand);
  const Ino file = file_with(source, "f", pattern(9000));
  write(file, 100, "pending");
  const std::string before = outline(source);
  take();
  write(file, 100, "changed");
  kill_and_remount();
  EXPECT_TRUE(outline_of_snapshot() == before);
  EXPECT_EQ(remove(), 0);
}

TEST_P(SnapshotTest, ADeepTreeNeedsNoDeepStack) {
  Ino at = source;
  for (int depth = 0; depth < 3000; ++depth) at = mkdir(at, "d");
  EXPECT_EQ(take().inodes, 3001);
  EXPECT_EQ(list_snapshots(*engine, root).value().size(), 1);
  EXPECT_EQ(remove(), 0);
}

// Each step writes its number to a file that the seed chooses, so any instant is a prefix of them.
TEST_P(SnapshotTest, ShowsOneInstantOfABusyWriter) {
  constexpr unsigned kFiles = 16;
  const auto page_for = [](std::uint64_t step) { return fmt::format("{:<5000}", step); };
  std::vector<Ino> files;
  for (unsigned i = 0; i < kFiles; ++i)
    files.push_back(file_with(source, std::to_string(i), page_for(0)));
  std::atomic<std::uint64_t> steps = 0;
  const std::jthread writer([&](const std::stop_token& stop) {
    for (std::mt19937 random(1); !stop.stop_requested(); ++steps)
      write(files[random() % kFiles], 0, page_for(steps + 1));
  });

  std::mt19937 replay(1);
  std::vector<std::uint64_t> expected(kFiles);
  std::uint64_t replayed = 0;
  for (int round = 0; round < 10; ++round) {
    while (steps < replayed + 20) std::this_thread::yield();
    take();
    const Ino top = open(root, "snap");
    std::vector<std::uint64_t> seen;
    for (unsigned i = 0; i < kFiles; ++i) {
      const Ino copy = open(top, std::to_string(i));
      const std::string bytes = content(copy);
      EXPECT_TRUE(bytes == page_for(seen.emplace_back(std::stoull(bytes))));
      engine->forget(copy);
    }
    while (replayed < std::ranges::max(seen)) expected[replay() % kFiles] = ++replayed;
    EXPECT_EQ(seen, expected);
    engine->forget(top);
    EXPECT_EQ(remove(), 0);
  }
}

INSTANTIATE_TEST_SUITE_P(Coffers, SnapshotTest,
                         testing::Values(CofferMode::kAsync, CofferMode::kDirect),
                         [](const auto& mode) {
                           return mode.param == CofferMode::kAsync ? "Async" : "Direct";
                         });

}  // namespace
}  // namespace pmfuse
