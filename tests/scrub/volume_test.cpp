// Scrubs, conversions and the maps' checksums on a volume, where a test can choose the moment.
#include <fcntl.h>

#include <gtest/gtest.h>

#include "base/log.h"
#include "core/alloc/maps.h"
#include "core/structures/sums.h"
#include "direct/daemon/shareable_coffer.h"
#include "format/superblock.h"
#include "media/simulated/simulated_medium.h"
#include "verify/fsck/fsck.h"
#include "volume/coffer_table.h"
#include "volume/reclaim/reclaim_thread.h"
#include "volume/scrub/conversion.h"
#include "volume/scrub/scrubber.h"
#include "volume/snapshot/snapshot.h"

namespace pmfuse {
namespace {

using Kind = ScrubFinding::Kind;

// The parameter says whether the coffer is shared, as it is while it has direct clients.
class ScrubbedVolume : public testing::TestWithParam<bool> {
 protected:
  ScrubbedVolume() {
    set_log_sink([](LogLevel, std::string_view) {});
    EXPECT_TRUE(format_pool(medium, {.seed = 1}));
    mount();
  }
  ~ScrubbedVolume() override {
    volume.reset();
    set_log_sink({});
  }

  void mount(const MountOptions& options = {}) {
    volume.reset();
    volume = Volume::mount(medium, options, shareable_coffers).value();
    id = volume->coffer_of(kRootIno);
    EXPECT_TRUE(!GetParam() || options.read_only || share_coffer(*volume, id));
  }

  // Nobody holds the inode afterwards.
  Ino make(Ino directory, const std::string& name, std::uint32_t type, std::size_t bytes = 0) {
    const Ino ino = volume->create(directory, name, type | 0700, {}).value().ino;
    if (bytes != 0) write(ino, 0, bytes);
    volume->forget(ino);
    return ino;
  }
  void write(Ino ino, std::uint64_t offset, std::size_t bytes, char letter = 'x') {
    const std::string data(bytes, letter);
    EXPECT_EQ(volume->write(ino, offset, std::as_bytes(std::span(data))), bytes);
  }

  static Offset inode_at(Ino ino) { return ino * kInodeBytes; }
  Block block_of(Ino ino, std::uint64_t index) {
    EXPECT_TRUE(volume->sync());
    const Pool& pool = volume->coffers().pool;
    const View view(pool, kNoEpoch);
    const PmAttributes attributes = pool.inode(inode_at(ino)).twin.attributes;
    return Blocks(view, inode_at(ino), attributes).at(index);
  }
  void flip(Offset offset) { medium.raw_bytes()[offset] ^= std::byte{4}; }

  ScrubReport scrub() {
    WalkProgress progress;
    Scrub scrub(*volume, progress);
    EXPECT_TRUE(scrub.run());
    return scrub.report();
  }
  void expect_no_findings() {
    for (const ScrubFinding& finding : scrub().findings)
      ADD_FAILURE() << finding.path.value_or("") << ": " << finding.damage.what;
  }
  void expect_finding(Kind kind, const std::string& path) {
    const ScrubReport report = scrub();
    EXPECT_TRUE(std::ranges::any_of(report.findings, [&](const ScrubFinding& finding) {
      return finding.kind == kind && finding.path == path;
    })) << path;
  }
  void set_checksums(bool is_on) {
    EXPECT_TRUE(volume->admin().set_coffer(id, {.checksums = is_on}));
    WalkProgress progress;
    EXPECT_TRUE(convert_files(*volume, id, progress));
  }
  void expect_sound_pool() {
    volume.reset();
    EXPECT_TRUE(fsck(medium).value().errors.empty());
  }
  bool is_stopped() const { return volume->statistics().stopped; }

  SimulatedMedium medium{16 * kExtentBytes};
  std::unique_ptr<Volume> volume;
  CofferId id = 0;
};

TEST_P(ScrubbedVolume, AWalkMissesNothingThatIsRenamedPastIt) {
  const std::array directories = {make(kRootIno, "a", S_IFDIR), make(kRootIno, "b", S_IFDIR)};
  std::set<Offset> unseen;
  for (const Ino directory : directories)
    unseen.insert(inode_at(make(directory, std::to_string(directory), S_IFREG)));
  const Ino nameless = volume->create(kRootIno, "gone", S_IFREG | 0600, {}).value().ino;
  EXPECT_TRUE(volume->unlink(kRootIno, "gone"));
  unseen.insert(inode_at(nameless));

  // When the walk gets to the second directory, its file moves to the first.
  WalkProgress progress;
  Ino first = 0;
  const auto visit = [&](Call&, CachedInode& inode, InodeCursor&) {
    unseen.erase(inode.offset);
    const Ino ino = inode.offset / kInodeBytes;
    if (std::ranges::count(directories, ino) != 0 && std::exchange(first, first ? first : ino)) {
      const std::jthread renamer(
          [&] { EXPECT_TRUE(volume->rename(ino, std::to_string(ino), first, "moved")); });
    }
    return true;
  };
  EXPECT_TRUE(InodeWalk(*volume, id, progress).run(visit));
  EXPECT_TRUE(unseen.empty());
  volume->forget(nameless);
  EXPECT_EQ(volume->admin().held_inodes(id), std::vector{kRootIno});
}

TEST_P(ScrubbedVolume, FindsMetadataThatRotsUnderItsCachedCopy) {
  const auto damage_each = [&](const std::string& path, const auto& offset_in) {
    volume.reset();
    EXPECT_TRUE(format_pool(medium, {.seed = 1}));
    mount();
    const Ino directory = make(kRootIno, "d", S_IFDIR);
    make(directory, "f", S_IFREG, 40 * kPageBytes);
    const Ino file = volume->lookup(directory, "f").value().ino;
    const std::string value(300, 'v');
    EXPECT_TRUE(volume->set_xattr(file, "user.a", value, 0));
    EXPECT_TRUE(volume->sync());
    flip(offset_in(directory, file));
    expect_finding(Kind::kMetadata, path);
    EXPECT_TRUE(is_stopped());
  };
  const auto follow = [&](Offset link) { return Pointer(medium.load(link) & kValueMask).offset(); };
  damage_each("/d/f", [&](Ino, Ino f) { return inode_at(f) + offsetof(PmInode, birth_time); });
  damage_each("/d/f", [&](Ino, Ino f) { return block_of(f, 39).link + 2; });
  damage_each("/d/f", [&](Ino, Ino f) { return map_word_at(block_of(f, 39).data) + 1; });
  damage_each("/d/f", [&](Ino, Ino f) {
    return follow(target_link_of(follow(xattr_link_of(inode_at(f))))) + 100;
  });
  damage_each("/d", [&](Ino d, Ino) {
    return follow(root_link_of(inode_at(d))) + offsetof(PmEntry, name);
  });
  damage_each("/", [&](Ino, Ino) { return first_table_word_at(15); });
  damage_each("/", [&](Ino, Ino) { return quota_at(id); });
}

TEST_P(ScrubbedVolume, ABadSuperblockOrPageStopsNothing) {
  set_checksums(false);
  const Ino file = make(kRootIno, "f", S_IFREG, 3 * kPageBytes);
  medium.lose(block_of(file, 1).data, kPageBytes);
  flip(backup_superblock_at(medium.size_bytes()) + 40);
  expect_finding(Kind::kSuperblock, "/");
  expect_finding(Kind::kMediaError, "/f");
  EXPECT_FALSE(is_stopped());
}

TEST_P(ScrubbedVolume, AMapThatWronglySaysFreeGivesNothingAway) {
  const Offset word = map_word_at(block_of(make(kRootIno, "f", S_IFREG, 9 * kPageBytes), 4).data);
  volume.reset();
  medium.store(word, 0);
  for (const bool read_only : {true, false}) {
    const std::uint64_t stores = medium.shared_stores();
    mount({.read_only = read_only});
    EXPECT_FALSE(volume->space() && !is_stopped());
    EXPECT_TRUE(is_stopped());
    volume.reset();
    EXPECT_EQ(medium.shared_stores() == stores, read_only);
  }
}

TEST_P(ScrubbedVolume, AfterACrashReclaimFindsThatWord) {
  const Offset word = map_word_at(block_of(make(kRootIno, "f", S_IFREG, 9 * kPageBytes), 4).data);
  volume->abandon();
  medium.store(word, 0);
  mount();
  ReclaimThread(*volume).finish();
  EXPECT_TRUE(is_stopped());
}

TEST_P(ScrubbedVolume, AMapKeepsItsChecksumUntilItChanges) {
  const Offset page = block_of(make(kRootIno, "f", S_IFREG, 9 * kPageBytes), 4).data;
  const auto has_sum = [&] {
    return (medium.load(extent_of(page) * kExtentBytes) & kMapSumMask) != 0;
  };
  mount();
  expect_no_findings();
  EXPECT_TRUE(has_sum());
  EXPECT_TRUE(volume->unlink(kRootIno, "f"));
  EXPECT_TRUE(volume->sync());
  EXPECT_FALSE(has_sum());
  mount();
  EXPECT_TRUE(has_sum());
  expect_no_findings();
}

TEST_P(ScrubbedVolume, FinishesAConversionAndLeavesTimesAndTheCacheAlone) {
  set_checksums(false);
  const Ino file = make(kRootIno, "f", S_IFREG, 600 * kPageBytes);
  const Stat before = volume->lookup(kRootIno, "f").value();
  write(file, kFileBytesMax - 10, 10);
  const Stat written = volume->get_attributes(file).value();
  volume->forget(before.ino);
  for (int i = 0; i < 300; ++i) make(kRootIno, std::to_string(i), S_IFREG, 10);
  EXPECT_TRUE(take_snapshot(*volume, kRootIno, kRootIno, "snap"));
  mount();
  EXPECT_TRUE(volume->admin().set_coffer(id, {.checksums = true}));
  EXPECT_EQ(scrub().added_sums, 2 * (601 + 300));
  mount();
  EXPECT_EQ(scrub().added_sums, 0);
  EXPECT_LE(volume->statistics().cached_inodes, 1);
  const Stat after = volume->lookup(kRootIno, "f").value();
  EXPECT_EQ(pack_time(after.change_time), pack_time(written.change_time));
  EXPECT_EQ(pack_time(after.access_time), pack_time(written.access_time));

  flip(block_of(file, 300).data);
  expect_finding(Kind::kBadChecksum, "/f");
  expect_finding(Kind::kBadChecksum, "/snap/f");
}

TEST_P(ScrubbedVolume, NoSumOutlivesTurningChecksumsOff) {
  make(kRootIno, "f", S_IFREG, 10);
  const Ino file = volume->lookup(kRootIno, "f").value().ino;
  EXPECT_TRUE(volume->sync());
  write(file, 0, 2 * kPageBytes);
  set_checksums(false);
  EXPECT_TRUE(volume->set_attributes(file, {.size_bytes = 0}));
  write(file, 0, 10, 'y');
  set_checksums(true);
  expect_no_findings();
  expect_sound_pool();
}

TEST_P(ScrubbedVolume, ConvertsAFullPool) {
  set_checksums(false);
  const Ino file = volume->create(kRootIno, "f", S_IFREG | 0600, {}).value().ino;
  const std::vector<std::byte> data(kExtentBytes);
  while (volume->append(file, data)) {
  }
  set_checksums(true);
  EXPECT_EQ(scrub().added_sums, 0);
  expect_sound_pool();
}

TEST_P(ScrubbedVolume, ChangesMeanwhileRaiseNoAlarm) {
  const std::array directories = {make(kRootIno, "a", S_IFDIR), make(kRootIno, "b", S_IFDIR)};
  for (const char* name : {"a", "b"}) EXPECT_TRUE(volume->lookup(kRootIno, name));
  const auto churn = [&](const std::stop_token& stop, unsigned seed) {
    std::mt19937 random(seed);
    const std::string name = std::to_string(seed);
    while (!stop.stop_requested()) {
      const Ino file = volume->create(directories[0], name, S_IFREG | 0600, {}).value().ino;
      for (int i = 0; i < 20; ++i)
        write(file, random() % 30000, 1 + random() % 9000, static_cast<char>(random()));
      EXPECT_TRUE(volume->set_attributes(file, {.size_bytes = random() % 30000}));
      volume->forget(file);
      EXPECT_TRUE(
          volume->rename(directories[0], name, directories[1], std::to_string(random() % 9), 0));
    }
  };
  {
    const std::jthread one(churn, 1);
    const std::jthread two(churn, 2);
    for (int round = 0; round < 20; ++round) {
      set_checksums(round % 2 != 0);
      for (int i = 0; i < 5; ++i) expect_no_findings();
    }
  }
  expect_no_findings();
  expect_sound_pool();
}

TEST_P(ScrubbedVolume, ASecondScrubJoinsTheFirstAndOneStopEndsIt) {
  make(kRootIno, "f", S_IFREG, 10);
  const Ino file = volume->lookup(kRootIno, "f").value().ino;
  Scrubber scrubber(*volume);
  const auto status = [&] { return scrubber.scrub_status(false).value().job; };
  {
    Call call = volume->coffers().enter(id).value();
    const Pin pin = call.pin(file).value();
    const WriteLock lock(call, *pin);
    EXPECT_TRUE(scrubber.start_scrub());
    while (status().inodes_done == 0) std::this_thread::yield();
    EXPECT_TRUE(scrubber.start_scrub());
    EXPECT_EQ(status().inodes_done, 1);
    scrubber.stop_scrub();
  }
  while (status().is_running) std::this_thread::yield();
  EXPECT_EQ(status().result, refuse(EINTR));
  volume->forget(file);
  EXPECT_EQ(volume->admin().held_inodes(id), std::vector{kRootIno});
}

INSTANTIATE_TEST_SUITE_P(Shared, ScrubbedVolume, testing::Bool());

}  // namespace
}  // namespace pmfuse
