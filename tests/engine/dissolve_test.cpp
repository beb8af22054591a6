// Dissolving a coffer: what a mount cannot show. The crash checker's case maintenance/dissolve cuts
// the power on the way.
#include "volume/dissolve.h"

#include <thread>

#include "engine/fixture.h"
#include "format/dissolve.h"
#include "format/superblock.h"
#include "verify/fsck/fsck.h"
#include "volume/coffer_table.h"
#include "volume/mapping/mapping.h"

namespace pmfuse {
namespace {

class DissolveTest : public EngineTest {
 protected:
  Ino make_coffer(std::string_view name) {
    must(engine->admin().create_coffer(kRootIno, name, 0755, {}, {}));
    return must(engine->lookup(kRootIno, name)).ino;
  }
};

TEST_F(DissolveTest, CarriesOverMappingsWholeExtentsAndPendingRecords) {
  start(kByHand);
  const Ino top = make_coffer("c");
  const Ino mapped = create(top, "mapped");
  write(mapped, 0, pattern(2 * kMiB));
  ASSERT_TRUE(begin_mapping(*engine, mapped, {{0, 2 * kMiB}, kExtentBytes, true}));
  const Offset place = must(find_mapped_pieces(*engine, mapped, {0, 2 * kMiB}, 1)).at(0).offset;
  const Ino unnamed = must(engine->create_unnamed(top, 0644)).ino;
  write(unnamed, 0, pattern(9000, 2));

  ASSERT_TRUE(dissolve_coffer(*engine, kRootIno, "c"));
  EXPECT_EQ(engine->coffers().extents.balance_of(engine->coffer_of(kRootIno)).whole, 1U);
  medium->copy(place, "stored", 6);
  must(end_mappings(*engine, mapped));
  must(engine->link(unnamed, kRootIno, "named"));
  remount();
  EXPECT_EQ(content(must(engine->lookup(kRootIno, "named")).ino), pattern(9000, 2));
  EXPECT_EQ(content(must(engine->lookup(top, "mapped")).ino),
            pattern(2 * kMiB).replace(0, 6, "stored"));
}

TEST_F(DissolveTest, LosesNoCallAndNoSpaceBesideOtherThreads) {
  start();
  const std::uint64_t empty = free_pages();
  for (int round = 0; round < 30; ++round) {
    engine->forget(make_coffer("c"));
    std::atomic<int> turns = 0;
    std::jthread user([&](const std::stop_token& token) {
      for (; !token.stop_requested(); ++turns) {
        const Ino top = must(engine->lookup(kRootIno, "c")).ino;
        EXPECT_EQ(must(stat(top, "..")).ino, kRootIno);
        const Ino file = create(top, "file");
        must(engine->unlink(top, "file"));
        write(file, 0, pattern(5000));
        engine->forget(file);
        engine->forget(top);
      }
    });
    while (turns == 0) std::this_thread::yield();
    ASSERT_TRUE(dissolve_coffer(*engine, kRootIno, "c"));
    user = {};
    ASSERT_THAT(engine->admin().held_inodes(engine->coffer_of(kRootIno)), testing::Each(kRootIno));
    must(engine->rmdir(kRootIno, "c"));
  }
  EXPECT_EQ(free_pages(), empty);
}

TEST_F(DissolveTest, IgnoresADamagedRecord) {
  start();
  const CofferId id = engine->coffer_of(make_coffer("c"));
  const std::uint64_t root_link = seal(root_link_of(root_inode_at(engine->coffer_of(kRootIno))));
  for (const PmDissolve record : {PmDissolve{root_link, seal(id)},
                                  {root_link, seal(1ULL << 40)},
                                  {seal(1ULL << 40), seal(id)},
                                  {7, 7}}) {
    must(engine->unmount());
    must(enable_feature(*medium, Feature::kDissolving));
    medium->copy(kDissolveOffset, &record, sizeof record);
    EXPECT_THAT(fsck(*medium).value().errors, testing::IsEmpty());
    mount();
    EXPECT_EQ(must(engine->admin().find_coffer(kRootIno, "c")), id);
    EXPECT_FALSE(engine->superblock().has(Feature::kDissolving));
  }
}

}  // namespace
}  // namespace pmfuse
