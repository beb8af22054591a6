// What a client pays for the room that its pool has to grow.
#include <sys/mman.h>
#include <sys/resource.h>

#include <absl/cleanup/cleanup.h>

#include "core/alloc/mark_bitmap.h"
#include "direct/direct_pool.h"
#include "direct/shared/block.h"
#include "direct/shared/mount_block.h"
#include "media/device/system_files.h"
#include "mount/helpers.h"

namespace pmfuse {
namespace {

class Reach : public MountTest {};

std::uint64_t own_memory_bytes(const std::string& field) {
  const std::string status = read_text("/proc/self/status");
  return std::stoull(status.substr(status.find(field) + field.size())) << 10;
}

Outcome<std::unique_ptr<Attachment>> attach_eagerly(const MountedPool& mount) {
  return Attachment::attach(mount.path(), {.ownership = {.is_eager = true}});
}

TEST_F(Reach, AClientThatIsShortOfAddressesAttachesAndBoundsThePool) {
  MountedPool mount("grow_limit=256G", 16 << 20, TestPool::kFile);
  Outcome<std::unique_ptr<Attachment>> client = [&] {
    rlimit usual{};
    getrlimit(RLIMIT_AS, &usual);
    const absl::Cleanup restore = [&] { setrlimit(RLIMIT_AS, &usual); };
    const rlimit tight{own_memory_bytes("VmSize:") + (128 << 20), usual.rlim_max};
    must(setrlimit(RLIMIT_AS, &tight));
    return attach_eagerly(mount);
  }();
  ASSERT_TRUE(client) << client.error().message;
  EXPECT_THAT(mount.shell("pmfusectl grow --size 96M ."),
              FailsWith(1, "direct_test (pid " + std::to_string(getpid()) + ")"));
  EXPECT_EQ(stat_of(mount.pool().path()).st_size, 16 << 20);

  ASSERT_THAT(mount.shell("pmfusectl grow --size 32M ."), Succeeds());
  const std::string data = noise(1, 20 << 20);
  ASSERT_TRUE(put_file(**client, "large", data));
  for (int file = 0; file < 50; ++file) ASSERT_TRUE(put_file(**client, std::to_string(file), "x"));
  EXPECT_TRUE(read_file(mount / "large") == data);
  client->reset();
  EXPECT_THAT(mount.shell("pmfusectl grow --size 96M ."), Succeeds());
  mount.unmount();
  EXPECT_THAT(mount.fsck(), Succeeds());
}

TEST_F(Reach, LockingMemoryTakesLittleForSpaceThatThePoolDoesNotHave) {
  PMFUSE_TEST_NEEDS(Child([] { return mlockall(MCL_CURRENT); }).wait().status == 0,
                    "this user may not lock memory");
  for (const bool locks_first : {true, false}) {
    const MountedPool mount("grow_limit=4G", 16 << 20, TestPool::kFile);
    Child program([&] {
      if (locks_first) must(mlockall(MCL_FUTURE));
      const auto client = attach_eagerly(mount);
      if (!client || !put_file(**client, "file", "text")) return 255;
      must(mlockall(MCL_CURRENT));
      return static_cast<int>(std::min<std::uint64_t>(own_memory_bytes("RssShmem:") >> 20, 254));
    });
    EXPECT_LT(program.wait().status, locks_first ? 16 : 64) << "MiB";
  }
}

TEST(PartialBlock, ShowsTheSameAsTheWholeOne) {
  constexpr std::uint64_t kLimit = 1 << 30;
  constexpr std::uint64_t kReach = 48 << 20;
  constexpr Offset kInode = kReach - kInodeBytes;
  const auto map_start = [](const auto& whole) {
    return SharedMemory::map_parts(Descriptor(dup(whole.memory.file())), whole.parts_for(kLimit),
                                   whole.parts_for(kReach))
        .value();
  };
  const MountBlock mount = MountBlock::create(kLimit).value();
  mount.mapped().set(kInode, true);
  EXPECT_TRUE(MountBlock(map_start(mount)).mapped().has(kInode));

  const SharedBlock daemon = SharedBlock::create(kLimit).value();
  daemon.fit_file_to(kReach);
  const SharedBlock client(map_start(daemon), kReach);
  client.hints()[extent_of(kInode)] = SharedBlock::kOwned;
  EXPECT_TRUE(daemon.is_owned(extent_of(kInode)));

  MarkBitmap all(kLimit / kExtentBytes);
  MarkBitmap some(kReach / kExtentBytes);
  all.share(daemon.header().is_marking, daemon.marks());
  some.share(client.header().is_marking, client.marks());
  all.begin();
  some.report_inode(kInode);
  some.report_freed({kInode, 1, PageKind::kInodes});
  EXPECT_TRUE(all.is_marked(kInode) && all.was_destroyed(kInode));
  EXPECT_EQ(all.next_inode(), kInode);

  // The second time, the client's list has no room left, although the daemon's has.
  for (const std::uint32_t listed : {0, 5000}) {
    client.header().clients[1].touched_pages = listed;
    client.note_touch(1, kInode);
    client.entry(kInode).is_leased = true;
    std::vector<Offset> found;
    daemon.take_touched(1, [&](Offset inode, InodeEntry& entry) {
      if (entry.is_leased.exchange(false)) found.push_back(inode);
    });
    EXPECT_THAT(found, testing::ElementsAre(kInode));
  }
}

}  // namespace
}  // namespace pmfuse
