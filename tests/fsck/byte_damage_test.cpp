// One damaged byte of metadata costs nothing, wherever it is. More than one may cost attributes,
// but no content, and never gives anybody more access.
#include <sys/stat.h>

#include <random>

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "core/fs/acl.h"
#include "format/superblock.h"
#include "fsck/damage_cases.h"
#include "fsck/run_fsck.h"
#include "verify/fsck/reading/correction.h"
#include "verify/fsck/reading/inode_recovery.h"

namespace pmfuse {
namespace {

constexpr std::uint32_t kOldOwner = 1001;
constexpr std::uint32_t kOwner = 1002;

// Lets user 7 read and write, and the group do nothing, behind a mode of 0660. `extra` more users
// make it too large to be inline.
std::string acl_with(unsigned extra) {
  std::vector<std::uint32_t> words = {2, 0x60001, ~0U};
  for (std::uint32_t user = 7; user <= 7 + extra; ++user)
    words.insert(words.end(), {0x60002, user});
  words.insert(words.end(), {0x4, ~0U, 0x60010, ~0U, 0x20, ~0U});
  return {reinterpret_cast<const char*>(words.data()), words.size() * 4};
}

// The inodes in /once have been written in one round. Those in /often were open to all, and another
// user's, until their last change.
class ByteDamage : public testing::Test {
 protected:
  ByteDamage() {
    SimulatedMedium medium(2 * kExtentBytes);
    EXPECT_TRUE(format_pool(medium, {.seed = 1}));
    const auto engine = mount_sample(medium);
    populate(*engine, "once");
    const std::vector<Ino> often = populate(*engine, "often");
    for (const bool is_last : {false, true}) {
      EXPECT_TRUE(engine->sync());
      for (const Ino ino : often) {
        EXPECT_TRUE(engine->set_attributes(
            ino, {.mode = is_last ? 0640 : 06777, .uid = is_last ? kOwner : kOldOwner}));
      }
    }
    EXPECT_TRUE(engine->set_attributes(often[0], {.size_bytes = 50}));
    EXPECT_TRUE(engine->set_xattr(often[1], kAccessAclName, acl_with(0)));
    EXPECT_TRUE(engine->unmount());
    medium_ = PoolImage(medium).restore();
    image_.emplace(medium);
    finder_.emplace(*medium_);
    tree_ = read_tree(*medium_);
  }

  static std::vector<Ino> populate(Volume& engine, std::string_view name) {
    const Ino top = engine.create(kRootIno, name, S_IFDIR | 0755).value().ino;
    const Ino with_xattrs = put_file(engine, top, "xattrs", "text").value();
    EXPECT_TRUE(engine.set_xattr(with_xattrs, "user.a", "inline"));
    EXPECT_TRUE(engine.set_xattr(with_xattrs, "user.paged", pattern_for("paged", 600)));
    EXPECT_TRUE(engine.set_xattr(with_xattrs, kAccessAclName, acl_with(3)));
    return {put_file(engine, top, "inline", pattern_for("inline", 100)).value(),
            put_file(engine, top, "paged", pattern_for("paged", 9000)).value(),
            engine.symlink(top, "link", "target").value().ino,
            engine.create(top, "a device with a long name", S_IFCHR | 0644, {}, 0x103).value().ino,
            with_xattrs,
            top};
  }

  // With the owners, times and generations, which a Snapshot lacks.
  static std::string attributes_in(Medium& medium, const Snapshot& tree) {
    const ObjectFinder finder(medium);
    std::string bytes;
    for (const auto& [path, state] : tree) {
      const InodeImage image = finder.pool().inode(finder.inode(path));
      bytes.append(reinterpret_cast<const char*>(&image), sizeof image);
    }
    return bytes;
  }

  // Damages each byte in turn, with a seeded value.
  void expect_no_cost(Offset begin, std::uint64_t bytes) {
    const std::string attributes = attributes_in(*medium_, tree_);
    for (Offset at = begin; at < begin + bytes && !HasFailure(); ++at) {
      const auto change = static_cast<std::byte>(1 + random_() % 255);
      SCOPED_TRACE(fmt::format("byte {} ^ {:#x}", at - begin, static_cast<unsigned>(change)));
      const auto damaged = image_->restore();
      damaged->raw_bytes()[at] ^= change;
      const FsckReport report = repair(*damaged);
      ASSERT_THAT(report.errors_left, testing::IsEmpty());
      ASSERT_TRUE(read_tree(*damaged) == tree_) << testing::PrintToString(report.errors);
      ASSERT_TRUE(attributes_in(*damaged, tree_) == attributes);
    }
  }

  // Returns the pool after `apply` and a repair.
  std::unique_ptr<SimulatedMedium> repaired(const std::function<void(Corrupter&)>& apply) {
    auto damaged = image_->restore();
    Corrupter corrupter(*medium_, *damaged);
    apply(corrupter);
    EXPECT_THAT(repair(*damaged).errors_left, testing::IsEmpty());
    return damaged;
  }

  void expect_content_and_no_more_access(SimulatedMedium& damaged, const std::string& path) {
    const Snapshot tree = read_tree(damaged);
    ASSERT_TRUE(tree.contains(path));
    const PmAttributes was = finder_->pool().inode(finder_->inode(path)).twin.attributes;
    const PmAttributes is =
        ObjectFinder(damaged).pool().inode(finder_->inode(path)).twin.attributes;
    const bool is_unchanged =
        tree.at(path) == tree_.at(path) && is.uid == was.uid && is.gid == was.gid;
    const bool is_private = S_ISLNK(is.mode) || (is.mode & ALLPERMS & ~S_IRWXU) == 0;
    const bool is_repairers = is.uid == geteuid();
    EXPECT_TRUE(is_unchanged || (is_private && (is_repairers || is.uid == was.uid)));
    if (tree_.at(path).data.empty()) return;
    EXPECT_THAT(tree.at(path).data.at(0), testing::StartsWith(tree_.at(path).data.at(0)));
  }

  std::unique_ptr<SimulatedMedium> medium_;
  std::optional<PoolImage> image_;
  std::optional<ObjectFinder> finder_;
  Snapshot tree_;
  std::mt19937 random_{1};
};

class ByteOfAnInode : public ByteDamage, public testing::WithParamInterface<const char*> {};

// The first byte has a test of its own, and inline content is data, which no repair restores.
TEST_P(ByteOfAnInode, CostsNothing) {
  expect_no_cost(finder_->inode(GetParam()) + 1, offsetof(PmInode, inline_data) - 1);
}

TEST_P(ByteOfAnInode, ThatChoosesTheTwinCostsNothing) {
  const Offset inode = finder_->inode(GetParam());
  const InodeImage truth = finder_->pool().inode(inode);
  for (unsigned change = 1; change <= 0xff; ++change) {
    // This change makes the very selector that the inode had before, which no check can tell.
    if (change == 3) continue;
    medium_->raw_bytes()[inode] ^= static_cast<std::byte>(change);
    const std::optional<RecoveredInode> found = recover_inode(finder_->pool(), inode);
    medium_->raw_bytes()[inode] ^= static_cast<std::byte>(change);
    ASSERT_TRUE(found) << change;
    EXPECT_EQ(found->image.generation, truth.generation) << change;
    EXPECT_EQ(found->image.twin.attributes.checksum, truth.twin.attributes.checksum) << change;
  }
}

TEST_P(ByteOfAnInode, AndItsNeighboursCostNoContentAndGiveNoAccess) {
  const std::string path = GetParam();
  const Offset inode = finder_->inode(path);
  const Offset twin = finder_->current_twin(path);
  // Of anything but a file or a directory, the type and the size are the content.
  const bool needs_twin = path == "/once/link" || path.starts_with("/once/a device");
  std::vector<Offset> words = {inode, inode + offsetof(PmInode, birth_time)};
  for (Offset at = needs_twin ? offsetof(PmAttributes, size_bytes) + 8 : 0; at < sizeof(PmTwin);
       at += 8)
    words.push_back(twin + at);
  for (const Offset word : words) {
    SCOPED_TRACE(word - inode);
    expect_content_and_no_more_access(*repaired([&](Corrupter& v) { v.scribble(word, 8); }), path);
    expect_content_and_no_more_access(*repaired([&](Corrupter& v) { v.zero(word, 8); }), path);
  }
  if (needs_twin) return;
  expect_content_and_no_more_access(*repaired([&](Corrupter& v) { v.zero(twin, kLineBytes); }),
                                    path);
}

INSTANTIATE_TEST_SUITE_P(Inodes, ByteOfAnInode,
                         testing::Values("/", "/once", "/once/inline", "/once/paged", "/once/link",
                                         "/once/xattrs", "/once/a device with a long name",
                                         "/often", "/often/inline", "/often/paged", "/often/link",
                                         "/often/xattrs"));

TEST_F(ByteDamage, InANameCostsNothing) {
  for (const std::string path : {"/often", "/once/paged", "/once/a device with a long name"}) {
    SCOPED_TRACE(path);
    expect_no_cost(finder_->entry(path), entry_bytes(path.size() - path.rfind('/') - 1));
  }
}

TEST_F(ByteDamage, InAnXattrCostsNothing) {
  for (const std::string_view name : {kAccessAclName, std::string_view("user.paged")}) {
    SCOPED_TRACE(name);
    const Offset entry = finder_->xattr_entry("/once/xattrs", name);
    const Offset value = finder_->target_of(target_link_of(entry)).offset();
    expect_no_cost(entry, entry_bytes(name.size()));
    expect_no_cost(value, value_object_bytes(finder_->pool().value_bytes(value)));
  }
}

TEST_F(ByteDamage, InATreeOrAHeaderCostsNothing) {
  expect_no_cost(finder_->root_object("/once/paged"), 5 * sizeof(PmLink));
  expect_no_cost(coffer_at(finder_->coffer()), sizeof(PmCoffer));
  expect_no_cost(generation_limit_at(), 8);
  expect_no_cost(kExtentTableOffset, 16);
  expect_no_cost(map_word_at(finder_->inode("/once/paged")), 8);
  expect_no_cost(map_word_at(finder_->root_object("/once/paged")), 8);
}

TEST_F(ByteDamage, OfEveryValueInALinkIsCorrected) {
  std::vector<Offset> links = {finder_->root_object("/once/paged")};
  for (const auto& [path, state] : tree_) {
    const Offset inode = finder_->inode(path);
    links.insert(links.end(), {root_link_of(inode), xattr_link_of(inode), parent_link_of(inode)});
    if (path != "/") links.push_back(target_link_of(finder_->entry(path)));
  }
  for (const Offset link : links) {
    const std::uint64_t word = medium_->load(link);
    for (unsigned change = 0; change < 8 * 256; ++change) {
      medium_->store(link, word ^ std::uint64_t{change % 256} << change / 256 * 8);
      ASSERT_TRUE(recover_link(finder_->pool(), link) == Pointer(word & kValueMask))
          << fmt::format("{:#x} as {:#x}", word, medium_->load(link));
    }
    medium_->store(link, word);
  }
}

TEST_F(ByteDamage, ALostAclLeavesTheFilePrivate) {
  const Offset entry = finder_->xattr_entry("/once/xattrs", kAccessAclName);
  ASSERT_EQ(tree_.at("/once/xattrs").mode, S_IFREG | 0660);
  for (const Offset object : {entry, finder_->target_of(target_link_of(entry)).offset()}) {
    const auto damaged = repaired([&](Corrupter& v) { v.scribble(object, kLineBytes); });
    const FileState state = read_tree(*damaged).at("/once/xattrs");
    EXPECT_FALSE(state.xattrs.contains(std::string(kAccessAclName)));
    EXPECT_EQ(state.mode, S_IFREG | 0600);
  }
}

TEST_F(ByteDamage, TwinsOfOneInstantWithNoSelectorLeaveTheFilePrivate) {
  const Offset inode = finder_->inode("/often/paged");
  const auto damaged = repaired([&](Corrupter& v) {
    const std::uint64_t selector = medium_->load(inode);
    const std::uint64_t time = finder_->pool().inode(inode).twin.attributes.change_time;
    v.store(inode, selector ^ 3);
    v.change("/often/paged", [&](PmAttributes& attributes) {
      attributes.mode = S_IFREG | 0666;
      attributes.xattr_bytes = 0;
      attributes.access_time = time + 1;
    });
    v.store(inode, selector | 3);
  });
  EXPECT_EQ(read_tree(*damaged).at("/often/paged").mode, S_IFREG | 0600);
}

// A new inode writes only its first twin. The second is still that of the last inode in the slot.
TEST(ReusedSlot, TheEarlierInodeIsNotTakenForThisOne) {
  SimulatedMedium medium(2 * kExtentBytes);
  ASSERT_TRUE(format_pool(medium, {.seed = 1}));
  const auto engine =
      Volume::mount(medium, {.sync = true, .cpus = 1, .clock = [] { return Time{7}; }}).value();
  const Ino earlier = engine->create(kRootIno, "earlier", S_IFREG | 0666).value().ino;
  ASSERT_TRUE(engine->set_attributes(earlier, {.uid = kOldOwner}));
  engine->forget(earlier);
  ASSERT_TRUE(engine->unlink(kRootIno, "earlier"));
  ASSERT_EQ(engine->create(kRootIno, "later", S_IFREG | 0600, {kOwner}).value().ino, earlier);
  ASSERT_TRUE(engine->unmount());

  const Offset inode = earlier * kInodeBytes;
  const Offset time = twin_at(inode, 0) + offsetof(PmAttributes, modify_time);
  medium.store(time, medium.load(time) ^ 1);
  const Pool pool(medium, find_superblock(medium).value().superblock);
  const PmAttributes found = recover_inode(pool, inode).value().image.twin.attributes;
  EXPECT_EQ(found.mode, S_IFREG | 0600);
  EXPECT_EQ(found.uid, kOwner);
}

}  // namespace
}  // namespace pmfuse
