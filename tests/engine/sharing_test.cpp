// Several engines on one direct coffer. They are in one process, where the sanitizers can watch
// them; tests/direct has real clients, and kills them.
#include <thread>

#include "base/wait_hook.h"
#include "core/structures/file_tree.h"
#include "direct/client/client_engine.h"
#include "direct/daemon/shareable_coffer.h"
#include "direct/daemon/shared_inodes.h"
#include "engine/churn.h"
#include "volume/coffer_table.h"
#include "volume/reclaim/reclaim_thread.h"

namespace pmfuse {
namespace {

class SharingTest : public EngineTest {
 protected:
  // A client, less the socket and the mappings of its own.
  struct TestClient {
    ~TestClient() { leave(); }
    // With whatever references it has.
    void leave() {
      if (!record) return;
      engine.reset();
      record->recover_client();
      record.reset();
    }

    std::unique_ptr<Client> record;
    std::unique_ptr<ClientEngine> engine;
  };

  void SetUp() override {
    factory = shareable_coffers;
    start();
    id = must(
        engine->admin().create_coffer(kRootIno, "direct", 0755, {}, {.mode = CofferMode::kDirect}));
    root = must(engine->lookup(kRootIno, "direct")).ino;
  }

  // The client is shown a kernel that holds nothing, unless it `obeys_kernel`.
  void join(TestClient& client, bool obeys_kernel = false) {
    client.record = must(Client::admit(*engine, id));
    client.engine = std::make_unique<ClientEngine>(
        Membership{coffer().member().pool, coffer().member().block.alias(),
                   obeys_kernel
                       ? coffer().member().mount.alias()
                       : must(MountBlock::create(coffer().member().pool.medium().size_bytes())),
                   client.record->number(), coffer()},
        engine->options());
  }

  ShareableCoffer& coffer() { return static_cast<ShareableCoffer&>(engine->coffer(root)); }
  std::uint64_t used_inodes() { return must(engine->space(root)).used_inodes; }

  CofferId id = 0;
  Ino root = 0;
};

TEST_F(SharingTest, EachSeesTheOthersChangesAtOnce) {
  TestClient client;
  join(client);
  const Ino file = must(client.engine->create(root, "file", S_IFREG | 0644)).ino;
  EXPECT_EQ(must(engine->lookup(root, "file")).ino, file);
  write(file, 0, "one ");
  EXPECT_EQ(must(client.engine->append(file, std::as_bytes(std::span("two", 3)))).offset, 4U);
  EXPECT_EQ(content(file), "one two");
  must(engine->set_attributes(file, {.mode = 0600}));
  EXPECT_EQ(must(client.engine->get_attributes(file)).mode, S_IFREG | 0600);
  EXPECT_EQ(error_of(client.engine->get_attributes(kRootIno)), ESTALE);
}

TEST_F(SharingTest, AnUnlinkedFileLastsUntilItsLastHolderGoes) {
  TestClient first;
  TestClient second;
  join(first);
  join(second);
  const Ino file = must(first.engine->create(root, "file", S_IFREG | 0644)).ino;
  must(second.engine->lookup(root, "file"));
  must(engine->unlink(root, "file"));
  must(first.engine->write(file, 0, std::as_bytes(std::span("kept", 4))));
  first.engine->forget(file);
  const Stat seen = must(second.engine->get_attributes(file));
  EXPECT_EQ(seen.link_count, 0U);
  EXPECT_EQ(seen.size_bytes, 4U);
  EXPECT_EQ(used_inodes(), 2U);

  second.leave();
  ReclaimThread(*engine).finish();
  EXPECT_EQ(used_inodes(), 1U);
}

// The cleaner's search pins what the maps show, and they show an inode before it is written.
TEST_F(SharingTest, AnInodeThatIsHalfMadeCannotBePinned) {
  TestClient client;
  join(client);
  const Call maker = must(engine->coffers().enter(id));
  Call searcher = must(engine->coffers().enter(id));
  const Allocation inode = maker.coordination.allocator.take_slot(PageKind::kInodes);
  EXPECT_FALSE(searcher.try_pin(inode.offset));

  // As if the maker had marked the inode in the map, and not yet said that it is not there.
  static CallSlot* sweeper = nullptr;
  for (CallSlot& slot : coffer().member().block.header().call_slots) {
    if (slot.is_held_by(0)) sweeper = &slot;
  }
  sweeper->swept_extent = extent_of(inode.offset);
  wait_hook = [] { sweeper->swept_extent = 0; };
  EXPECT_FALSE(searcher.try_pin(inode.offset));
  wait_hook = nullptr;
  EXPECT_EQ(sweeper->swept_extent.exchange(0), 0U) << "the searcher has not waited";
  maker.coordination.allocator.free({&inode, 1});
}

TEST_F(SharingTest, ReclaimChecksAMapBeforeItDropsTheChecksum) {
  write(create(root, "file"), 0, pattern(3 * kMiB));
  remount();
  root = must(engine->lookup(kRootIno, "direct")).ino;
  TestClient client;
  join(client);
  const Ino file = must(engine->lookup(root, "file")).ino;
  const Pool& own = coffer().member().pool;
  const Offset page =
      FileTree(own.offset_of(file)).page(View(own, kNoEpoch), 3 * kMiB / kPageBytes - 1).offset();
  ASSERT_NE(medium->load(extent_of(page) * kExtentBytes) & kMapSumMask, 0U);
  // Nothing but the checksum tells this word from a sound one.
  medium->store(map_word_at(page), map_word(PageKind::kData, data_detail(own.offset_of(file), 0)));
  coffer().reclaim().note_leaks();  // As when a client dies in a call.
  ReclaimThread(*engine).finish();
  EXPECT_TRUE(engine->statistics().stopped);
  client.leave();
  engine->abandon();
  engine.reset();
}

TEST_F(SharingTest, AClientChangesNothingThatTheKernelHolds) {
  TestClient client;
  join(client, /*obeys_kernel=*/true);
  const Ino directory = mkdir(root, "directory");
  const Ino file = create(directory, "file");
  must(client.engine->lookup(root, "directory"));
  must(client.engine->lookup(directory, "file"));
  std::array<std::byte, 4> bytes{};
  EXPECT_EQ(error_of(client.engine->write(file, 0, bytes)), kUseTheMount);
  EXPECT_EQ(error_of(client.engine->set_attributes(file, {.mode = 0600})), kUseTheMount);
  EXPECT_EQ(error_of(client.engine->create(directory, "new", S_IFREG)), kUseTheMount);
  EXPECT_EQ(must(client.engine->read(file, 0, bytes)), 0U);
  engine->forget(directory);
  must(engine->lookup(root, "directory"));
  EXPECT_EQ(error_of(client.engine->unlink(directory, "file")), kUseTheMount);
  engine->forget(file);
  EXPECT_EQ(must(client.engine->write(file, 0, bytes)), bytes.size());
}

// Its slot may pass to another coffer, whose inode there must not lose the bit later.
TEST_F(SharingTest, ADeadInodeIsNotShownAsHeldWhileItsRecordsArePending) {
  const Ino file = create(kRootIno, "file");
  const Offset offset = engine->coffers().pool.offset_of(file);
  must(engine->unlink(kRootIno, "file"));
  EXPECT_TRUE(mount_block_of(*engine)->held().has(offset));
  engine->forget(file);
  EXPECT_FALSE(mount_block_of(*engine)->held().has(offset));
}

TEST_F(SharingTest, ItCanBeRepairedButNotDeletedWhileAClientIsAttached) {
  TestClient client;
  join(client);
  engine->forget(root);
  EXPECT_EQ(error_of(engine->admin().delete_coffer(kRootIno, "direct", true)), EBUSY);
  must(engine->admin().hold_coffer(id, true, [](const HeldCoffer&) { return false; }));
  client.leave();
  must(engine->admin().delete_coffer(kRootIno, "direct", false));
}

TEST_F(SharingTest, AnEmptyExtentGoesBackUnlessAClientIsLookingAtIt) {
  TestClient client;
  join(client);
  const Ino file = must(client.engine->create(root, "file", S_IFREG | 0644)).ino;
  must(client.engine->allocate(file, 0, 0, 8 * kMiB));
  must(client.engine->set_attributes(file, {.size_bytes = 0}));
  const SharedBlock& block = coffer().member().block;
  const std::uint32_t last = block.listed_extents().back();
  CallSlot& slot = block.header().call_slots.back();
  slot.state += client.record->number() + 1;
  slot.swept_extent = last;

  EXPECT_GE(must(engine->admin().compact(id)).returned_extents, 3U);
  EXPECT_EQ(must(engine->admin().describe_coffer(id)).extents, 2U);
  EXPECT_TRUE(block.is_owned(last));
  client.leave();  // In mid-call, like one that is killed.
  EXPECT_EQ(must(engine->admin().compact(id)).returned_extents, 1U);
}

TEST_F(SharingTest, CallersThatHoldEverySlotDoNotHoldUpAWriterElsewhere) {
  TestClient client;
  join(client);
  for (CallSlot& slot : coffer().member().block.header().call_slots)
    slot.state += client.record->number() + 1;
  const Ino file = create(kRootIno, "file");
  EXPECT_EQ(error_of(engine->allocate(file, 0, 0, (free_pages() + 1) * kPageBytes)), ENOSPC);
}

// Each writer needs more than half of the pool, so its extents come from the others, time and
// again.
TEST_F(SharingTest, ExtentsChangeHandsWhileClientsAllocate) {
  std::array<TestClient, 2> clients;
  for (TestClient& client : clients) join(client);
  const std::uint64_t free_at_first = free_pages();
  const auto fill_and_empty = [&](Engine& writer, Ino directory, char letter) {
    const Ino file = must(writer.create(directory, std::string(1, letter), S_IFREG | 0644)).ino;
    const std::string piece(256 << 10, letter);
    std::string seen = piece;
    for (int round = 0; round < 12; ++round) {
      std::uint64_t size = 0;
      while (size < free_at_first * kPageBytes * 2 / 3) {
        const auto written = writer.write(file, size, std::as_bytes(std::span(piece)));
        if (!written) {
          ASSERT_EQ(written.error(), ENOSPC);
          break;
        }
        size += *written;
      }
      for (std::uint64_t at = 0; at + piece.size() <= size; at += piece.size()) {
        must(writer.read(file, at, std::as_writable_bytes(std::span(seen))));
        ASSERT_TRUE(seen == piece) << letter << " at " << at;
      }
      must(writer.set_attributes(file, {.size_bytes = 0}));
    }
    must(writer.unlink(directory, std::string(1, letter)));
    writer.forget(file);
  };
  {
    const std::jthread compacting([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) must(engine->admin().compact(id));
    });
    const std::jthread first([&] { fill_and_empty(*clients[0].engine, root, 'a'); });
    const std::jthread second([&] { fill_and_empty(*clients[1].engine, root, 'b'); });
    fill_and_empty(*engine, kRootIno, 'c');
  }
  must(engine->sync());
  EXPECT_FALSE(engine->statistics().stopped);
  EXPECT_GT(engine->statistics().returned_extents, 0U);
  EXPECT_EQ(free_pages(), free_at_first);
}

TEST_F(SharingTest, TheCleanerEmptiesItsSparseExtents) {
  const std::string data = pattern(100 << 10);
  for (int i = 0; i < 120; ++i) {
    const Ino file = create(root, std::to_string(i));
    write(file, 0, data);
    engine->forget(file);
  }
  for (int i = 0; i < 120; ++i) {
    if (i % 6 != 0) must(engine->unlink(root, std::to_string(i)));
  }
  EXPECT_GT(must(engine->admin().compact(id)).moved_pages, 0U);
  EXPECT_LE(must(engine->admin().describe_coffer(id)).extents, 2U);
  for (int i = 0; i < 120; i += 6)
    EXPECT_TRUE(content(must(engine->lookup(root, std::to_string(i))).ino) == data);
}

TEST_F(SharingTest, ReclaimFindsAnOpenFileThatMovesIntoANewDirectoryAsItBegins) {
  const Ino file = create(root, "file");
  write(file, 0, pattern(9000));
  coffer().reclaim().note_leaks();
  ReclaimThread reclaimer(*engine);
  ASSERT_TRUE(reclaimer.step());
  ASSERT_TRUE(coffer().fs().marks.is_active());
  const Ino directory = mkdir(root, "new");
  must(engine->rename(root, "file", directory, "file"));
  engine->forget(file);
  reclaimer.finish();
  EXPECT_EQ(content(must(engine->lookup(directory, "file")).ino), pattern(9000));
}

TEST_F(SharingTest, AdmittingAndCountingNeedNoCallSlot) {
  TestClient first;
  join(first);
  auto& slots = coffer().member().block.header().call_slots;
  for (CallSlot& slot : slots) slot.state += first.record->number() + 1;
  must(Client::admit(*engine, id))->recover_client();
  EXPECT_GT(free_pages(), 0U);
  EXPECT_FALSE(engine->statistics().stopped);
  first.leave();
  ReclaimThread(*engine).finish();
  EXPECT_EQ(used_inodes(), 1U);
}

TEST_F(SharingTest, RacingEnginesAndReclaimLeaveASoundTreeAndNoLeak) {
  const std::uint64_t free_at_first = must(engine->space(root)).free_pages;
  {
    std::array<TestClient, 3> clients;
    for (TestClient& client : clients) join(client);
    std::jthread reclaiming([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        coffer().reclaim().note_leaks();  // As if a client had died.
        ReclaimThread(*engine).finish();
      }
    });
    std::vector<std::jthread> threads;
    for (unsigned index = 0; index < 8; ++index) {
      threads.emplace_back([&, index] {
        pretend_cpu(static_cast<int>(index));
        churn(index < 6 ? *clients[index / 2].engine : static_cast<Engine&>(*engine), root, index,
              3000, index == 7);
      });
    }
  }
  remove_all(root);
  for (const char* name : {"user.a", "user.b", "user.c", "user.d"})
    expect_no_fault(engine->remove_xattr(root, name));
  EXPECT_EQ(used_inodes(), 1U);
  EXPECT_EQ(must(engine->space(root)).free_pages, free_at_first);
}

}  // namespace
}  // namespace pmfuse
