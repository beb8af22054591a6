// Several engines on one direct coffer. They are in one process, where the sanitizers can watch
// them; tests/direct has real clients, and kills them.
#include <thread>

#include "engine/churn.h"
#include "engine/clients.h"
#include "engine/coffers.h"
#include "engine/reclaim.h"

namespace pmfuse {
namespace {

class SharingTest : public EngineTest {
 protected:
  // A client, less the socket and the mappings of its own.
  struct Guest {
    ~Guest() { leave(); }
    // With whatever references it has.
    void leave() {
      if (!record) return;
      engine->abandon();
      record->take_back();
      record.reset();
    }

    std::unique_ptr<Client> record;
    std::unique_ptr<Engine> engine;
  };

  void SetUp() override {
    start({.shares_direct_coffers = true});
    id = must(engine->create_coffer(kRootIno, "direct", 0755, {}, {.mode = CofferMode::kDirect}));
    root = must(engine->lookup(kRootIno, "direct")).ino;
  }

  void join(Guest& guest) {
    guest.record = must(Client::admit(*engine, id));
    guest.engine = join_in_process(*engine, *guest.record);
  }

  std::uint64_t used_inodes() { return must(engine->space(root)).used_inodes; }

  CofferId id = 0;
  Ino root = 0;
};

TEST_F(SharingTest, EachSeesTheOthersChangesAtOnce) {
  Guest guest;
  join(guest);
  const Ino file = must(guest.engine->create(root, "file", S_IFREG | 0644)).ino;
  EXPECT_EQ(must(engine->lookup(root, "file")).ino, file);
  write(file, 0, "one ");
  EXPECT_EQ(must(guest.engine->append(file, std::as_bytes(std::span("two", 3)))).offset, 4U);
  EXPECT_EQ(content(file), "one two");
  must(engine->set_attributes(file, {.mode = 0600}));
  EXPECT_EQ(must(guest.engine->get_attributes(file)).mode, S_IFREG | 0600);
  EXPECT_EQ(error_of(guest.engine->get_attributes(kRootIno)), ESTALE);
}

TEST_F(SharingTest, AnUnlinkedFileLastsUntilItsLastHolderGoes) {
  Guest first;
  Guest second;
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
  Reclaimer(*engine).finish();
  EXPECT_EQ(used_inodes(), 1U);
}

TEST_F(SharingTest, AClientLeavesAFileThatTheKernelCachesToTheMount) {
  Guest guest;
  join(guest);
  const Ino file = create(root, "file");
  must(guest.engine->lookup(root, "file"));
  std::array<std::byte, 4> bytes{};
  must(engine->count_cached_open(file, 1));
  EXPECT_EQ(error_of(guest.engine->write(file, 0, bytes)), kUseTheMount);
  EXPECT_EQ(error_of(guest.engine->read(file, 0, bytes)), kUseTheMount);
  EXPECT_EQ(error_of(guest.engine->set_attributes(file, {.size_bytes = 1})), kUseTheMount);
  must(engine->count_cached_open(file, -1));
  EXPECT_EQ(must(guest.engine->write(file, 0, bytes)), bytes.size());
}

TEST_F(SharingTest, ItKeepsItsExtentsAndItsLifeWhileAClientIsAttached) {
  Guest guest;
  join(guest);
  const Ino file = create(root, "file");
  write(file, 0, pattern(8 * kMiB));
  must(engine->unlink(root, "file"));
  engine->forget(file);
  engine->forget(root);
  EXPECT_EQ(must(engine->compact(id)).returned_extents, 0U);
  EXPECT_EQ(error_of(engine->delete_coffer(kRootIno, "direct", true)), EBUSY);
  EXPECT_EQ(error_of(engine->hold_coffer(id, true, [](const HeldCoffer&) { return false; })),
            EBUSY);
  guest.leave();
  EXPECT_GE(must(engine->compact(id)).returned_extents, 4U);
  must(engine->delete_coffer(kRootIno, "direct", false));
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
  EXPECT_GT(must(engine->compact(id)).moved_pages, 0U);
  EXPECT_LE(must(engine->describe_coffer(id)).extents, 2U);
  for (int i = 0; i < 120; i += 6)
    EXPECT_TRUE(content(must(engine->lookup(root, std::to_string(i))).ino) == data);
}

TEST_F(SharingTest, ReclaimFindsAnOpenFileThatMovesIntoANewDirectoryAsItBegins) {
  const Ino file = create(root, "file");
  write(file, 0, pattern(9000));
  engine->coffer(root).clients.left_leaks = true;
  Reclaimer reclaimer(*engine);
  ASSERT_TRUE(reclaimer.step());
  ASSERT_TRUE(engine->coffer(root).census.is_active());
  const Ino directory = mkdir(root, "new");
  must(engine->rename(root, "file", directory, "file"));
  engine->forget(file);
  reclaimer.finish();
  EXPECT_EQ(content(must(engine->lookup(directory, "file")).ino), pattern(9000));
}

TEST_F(SharingTest, AdmittingAndCountingNeedNoSeat) {
  Guest first;
  join(first);
  auto& seats = engine->coffer(root).sharing->block.header().seats;
  for (Seat& seat : seats) seat.state += first.record->number() + 1;
  must(Client::admit(*engine, id))->take_back();
  EXPECT_GT(free_pages(), 0U);
  EXPECT_FALSE(engine->statistics().stopped);
  first.leave();
  Reclaimer(*engine).finish();
  EXPECT_EQ(used_inodes(), 1U);
}

TEST_F(SharingTest, RacingEnginesAndReclaimLeaveASoundTreeAndNoLeak) {
  const std::uint64_t free_at_first = must(engine->space(root)).free_pages;
  {
    std::array<Guest, 3> guests;
    for (Guest& guest : guests) join(guest);
    std::jthread janitor([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        engine->coffer(root).clients.left_leaks = true;  // As if a client had died.
        Reclaimer(*engine).finish();
      }
    });
    std::vector<std::jthread> threads;
    for (unsigned index = 0; index < 8; ++index) {
      threads.emplace_back([&, index] {
        pretend_cpu(static_cast<int>(index));
        churn(index < 6 ? *guests[index / 2].engine : *engine, root, index, 3000, index == 7);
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
