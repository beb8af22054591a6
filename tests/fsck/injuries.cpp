#include "fsck/injuries.h"

#include <sys/stat.h>

#include <algorithm>

#include "check/index_builder.h"
#include "format/checksum.h"
#include "format/superblock.h"

namespace pmfuse {

void Vandal::scribble(Offset offset, std::size_t bytes) {
  for (Offset at = offset; at < offset + bytes; at += 8) store(at, (at + 1) * 0xd1342543de82ef95);
}

void Vandal::point(Offset link, Pointer pointer) {
  store(link, seal(pointer.bits()));
  store(link + offsetof(PmLink, latest), 0);
}

void Vandal::change(std::string_view path, const std::function<void(PmAttributes&)>& edit) {
  change_inode(inode(path), edit);
}

void Vandal::change_gate(std::string_view path, const std::function<void(PmAttributes&)>& edit) {
  change_inode(gate(path), edit);
}

void Vandal::change_inode(Offset inode, const std::function<void(PmAttributes&)>& edit) {
  PmAttributes attributes = pool().inode(inode).twin.attributes;
  edit(attributes);
  victim_.copy(twin_at(inode, twin_of(victim_.load(inode))), &attributes, sizeof attributes);
  reseal_inode(victim_, inode);
}

void Vandal::rename(std::string_view path, std::string_view name) {
  const Offset index = root_link_of(inode(path.substr(0, path.rfind('/'))));
  const auto length = static_cast<std::uint8_t>(name.size());
  store(entry(path) + offsetof(PmEntry, key), name_key(name, pool().superblock().hash_seed, index));
  victim_.copy(entry(path) + offsetof(PmEntry, name_bytes), &length, 1);
  victim_.copy(entry(path) + offsetof(PmEntry, name), name.data(), name.size());
}

std::unique_ptr<SimulatedMedium> Injury::on(Sample victim_sample) const {
  const auto pristine = sample_image(victim_sample).restore();
  auto victim = sample_image(victim_sample).restore();
  Vandal vandal(*pristine, *victim);
  inflict(vandal);
  return victim;
}

namespace {

constexpr unsigned kDirectory = S_IFDIR >> 12;
constexpr unsigned kFile = S_IFREG >> 12;

Offset first_entry(const Vandal& v, std::string_view directory) {
  return list_index(v.pool(), root_link_of(v.inode(directory))).entries.front().offset;
}
Offset map_of_inodes(const Vandal& v) { return v.inode("/big") / kExtentBytes * kExtentBytes; }
Offset first_leaf_node(const Vandal& v) { return v.target_of(v.root_object("/big")).offset(); }

// clang-format off
std::vector<Injury> of_the_pool() {
  return {
    {"Superblock", [](Vandal& v) { v.scribble(0, kPageBytes); }, &fault::kPrimary},
    {"BackupSuperblock", [](Vandal& v) { v.flip(backup_superblock_at(kSampleBytes) + 40, 3); },
     &fault::kBackup},
    {"GenerationLimitWord", [](Vandal& v) { v.scribble(generation_limit_at(), 8); },
     &fault::kStateWord},
    {"GenerationLimitTooLow", [](Vandal& v) { v.store(generation_limit_at(), seal(2)); },
     &fault::kGeneration, "/small"},
    {"CofferHeader", [](Vandal& v) { v.scribble(coffer_at(v.coffer()), kLineBytes); },
     &fault::kQuota},
    {"DamagedMark", [](Vandal& v) { v.store(damaged_mark_at(v.coffer()), seal(1)); },
     &fault::kMarked},
    {"IntentHeader", [](Vandal& v) { v.scribble(intent_at(v.coffer(), 5), 8); }, &fault::kIntent},
    {"IntentOutOfBounds", [](Vandal& v) {
       const std::array words = {PmCommitWord{8, 0}};
       const Offset slot = intent_at(v.coffer(), 5);
       v.store(slot, 1 << 8 | PmIntent::kSealed);
       v.store(slot + offsetof(PmIntent, checksum), intent_checksum(words));
       v.store(slot + offsetof(PmIntent, words), words[0].target);
     }, &fault::kIntent},
    {"StaleLatestWord", [](Vandal& v) {
       v.store(root_link_of(v.inode("/page")) + offsetof(PmLink, latest), latest_word({}, 2));
     }, &fault::kLatest, "/page"},
    {"WipedExtentTable", [](Vandal& v) { v.zero(kExtentTableOffset, kPageBytes); }, &fault::kTable},
    {"UsedExtentCalledFree", [](Vandal& v) {
       v.store(owner_word_at(map_of_inodes(v) / kExtentBytes), seal(kFreeExtent));
     }, &fault::kTable},
    {"WipedMap", [](Vandal& v) { v.zero(v.coffer() * kExtentBytes, kPageBytes); }, &fault::kMap},
    {"WipedMapOfInodes", [](Vandal& v) { v.zero(map_of_inodes(v), kPageBytes); }, &fault::kMap},
    // Only their content tells where the entries and inodes are.
    {"WipedMapAndRoot", [](Vandal& v) {
       v.zero(map_of_inodes(v), kPageBytes);
       v.zero(v.inode("/"), kInodeBytes);
     }, &fault::kNoDirectory, "/", {"/"}},
    {"ScribbledMap", [](Vandal& v) { v.scribble(v.coffer() * kExtentBytes, kPageBytes); },
     &fault::kMap},
    {"DataPageCalledFree", [](Vandal& v) { v.store(map_word_at(v.root_object("/page")), 0); },
     &fault::kNotInMap, "/page"},
    {"DataPageOwner", [](Vandal& v) { v.flip(map_word_at(v.root_object("/page")), 25); },
     &fault::kNotInMap, "/page"},
    {"InodeCalledFree", [](Vandal& v) {
       v.flip(map_word_at(v.inode("/big")), v.inode("/big") % kPageBytes / kInodeBytes);
     }, &fault::kNotInMap, "/big"},
    {"LeakInACleanPool", [](Vandal& v) {
       v.store(map_word_at((v.coffer() + 1) * kExtentBytes - 1), map_word(PageKind::kLines2, 5));
     }, &fault::kLeak},
    {"WipedTableMapAndRoot", [](Vandal& v) {
       v.zero(kExtentTableOffset, kPageBytes);
       v.zero(map_of_inodes(v), kPageBytes);
       v.zero(v.inode("/"), kInodeBytes);
     }, &fault::kNoDirectory, "/", {"/"}},
    // All that dd would reach first: superblock, table, home map, coffer, intents and root inode.
    {"StartOfThePool", [](Vandal& v) { v.zero(0, v.inode("/") + kInodeBytes); },
     &fault::kNoDirectory, "/", {"/"}},
  };
}

std::vector<Injury> of_inodes() {
  return {
    {"FileLinkCount", [](Vandal& v) { v.change("/small", [](auto& a) { a.link_count = 0; }); },
     &fault::kLinkCount, "/small"},
    {"HardLinkCount", [](Vandal& v) { v.change("/page", [](auto& a) { a.link_count = 1; }); },
     &fault::kLinkCount, "/dir/hard"},
    {"DirectoryLinkCount", [](Vandal& v) { v.change("/dir", [](auto& a) { ++a.link_count; }); },
     &fault::kLinkCount, "/dir"},
    {"PageCount", [](Vandal& v) { v.change("/big", [](auto& a) { --a.page_count; }); },
     &fault::kPageCount, "/big"},
    {"UnknownFlag", [](Vandal& v) { v.change("/big", [](auto& a) { a.flags = 0x80; }); },
     &fault::kFlags, "/big"},
    {"Parent", [](Vandal& v) { v.point(parent_link_of(v.inode("/dir/sub")), Pointer(v.inode("/"))); },
     &fault::kParent, "/dir/sub"},
    {"InodeBit", [](Vandal& v) { v.flip(v.current_twin("/big") + 16, 13); }, &fault::kInodeBit, "/big"},
    {"GenerationBit", [](Vandal& v) { v.flip(v.inode("/big"), 30); }, &fault::kInodeBit, "/big"},
    {"Selector", [](Vandal& v) { v.flip(v.inode("/page"), 0); }, &fault::kTwin, "/page"},
    {"CurrentTwin", [](Vandal& v) { v.scribble(v.current_twin("/page"), kLineBytes); },
     &fault::kTwin, "/page", {"/page", "/dir/hard"}, {"/page"}},
    {"DestroyedFile", [](Vandal& v) { v.scribble(v.inode("/big"), kInodeBytes); },
     &fault::kNoFile, "/big", {"/big"}, {"/big"}},
    {"DestroyedDirectory", [](Vandal& v) { v.scribble(v.inode("/dir"), kInodeBytes); },
     &fault::kNoDirectory, "/dir", {"/dir"}},
    {"ZeroedDirectory", [](Vandal& v) { v.zero(v.inode("/many"), kInodeBytes); },
     &fault::kNoDirectory, "/many", {"/many"}},
    {"DestroyedRoot", [](Vandal& v) { v.scribble(v.inode("/"), kInodeBytes); },
     &fault::kNoDirectory, "/", {"/"}},
    {"SymlinkTarget", [](Vandal& v) { v.zero(v.root_object("/longlink"), 8); },
     &fault::kSymlink, "/longlink", {"/longlink"}},
  };
}

std::vector<Injury> of_names() {
  return {
    {"Name", [](Vandal& v) { v.flip(v.entry("/dir/a") + 40, 9); },
     &fault::kEntry, "/dir", {"/dir/a"}, {"/dir/a"}},
    {"LongName", [](Vandal& v) { v.flip(v.entry("/dir/" + std::string(200, 'n')) + 200, 1); },
     &fault::kEntry, "/dir", {"/dir/" + std::string(200, 'n')}, {"/dir/" + std::string(200, 'n')}},
    {"NameOfADirectory", [](Vandal& v) { v.scribble(v.entry("/dir/sub"), kLineBytes); },
     &fault::kOrphan, "#", {"/dir", "/dir/sub", "/dir/sub/deep"}, {"/dir/sub/deep"}},
    {"IllegalName", [](Vandal& v) { v.rename("/dir/sub/deep", "a/b"); },
     &fault::kName, "/dir/sub/a/b", {"/dir/sub/deep"}, {"/dir/sub/deep"}},
    {"ChainLink", [](Vandal& v) { v.scribble(next_link_of(first_entry(v, "/dir")), 8); },
     &fault::kIndex, "/dir"},
    {"ZeroedChainLink", [](Vandal& v) { v.point(next_link_of(first_entry(v, "/dir")), {}); },
     &fault::kStrayEntry, "/dir/"},
    {"ChainLoop", [](Vandal& v) {
       v.point(next_link_of(first_entry(v, "/dir")), Pointer(first_entry(v, "/dir")));
     }, &fault::kIndex, "/dir"},
    {"IndexNode", [](Vandal& v) { v.scribble(v.root_object("/many"), sizeof(PmNode)); },
     &fault::kIndex, "/many"},
    {"ZeroedIndexNode", [](Vandal& v) { v.zero(v.root_object("/many"), sizeof(PmNode)); },
     &fault::kIndex, "/many"},
    {"IndexLoop", [](Vandal& v) {
       v.point(v.root_object("/many"), Pointer(v.root_object("/many"), kIndexNodeTag));
     }, &fault::kIndex, "/many"},
    {"MisplacedEntry", [](Vandal& v) {
       v.point(slot_link_of(v.root_object("/many"), 31), Pointer(first_entry(v, "/many")));
     }, &fault::kIndex, "/many"},
    {"IndexPointerBit", [](Vandal& v) { v.flip(root_link_of(v.inode("/many")), 17); },
     &fault::kPointerBit, "/many"},
    {"Target", [](Vandal& v) { v.scribble(target_link_of(v.entry("/small")), 8); },
     &fault::kTarget, "/small", {"/small"}, {"/small"}},
    {"TypeTag", [](Vandal& v) {
       v.point(target_link_of(v.entry("/dir")), Pointer(v.inode("/dir"), kFile));
     }, &fault::kTypeTag, "/dir"},
    {"DirectoryCycle", [](Vandal& v) {
       v.point(target_link_of(v.entry("/dir/sub/deep")), Pointer(v.inode("/dir"), kDirectory));
     }, &fault::kSecondName, "/dir/sub/deep", {"/dir/sub/deep"}, {"/dir/sub/deep"}},
    // The false name is met first, and the parent pointer says that it is false.
    {"DirectoryWithTwoNames", [](Vandal& v) {
       v.point(target_link_of(v.entry("/small")), Pointer(v.inode("/dir/sub"), kDirectory));
     }, &fault::kSecondName, "/small", {"/small"}, {"/small"}},
  };
}

std::vector<Injury> of_content() {
  return {
    {"TreePointerBit", [](Vandal& v) { v.flip(root_link_of(v.inode("/big")), 14); },
     &fault::kPointerBit, "/big"},
    {"TreeRoot", [](Vandal& v) { v.scribble(root_link_of(v.inode("/big")), 8); },
     &fault::kTree, "/big", {"/big"}, {"/big"}},
    {"TreeNode", [](Vandal& v) { v.scribble(first_leaf_node(v), sizeof(PmNode)); },
     &fault::kTree, "/big", {"/big"}, {"/big"}},
    {"ZeroedTreeNode", [](Vandal& v) { v.zero(first_leaf_node(v), sizeof(PmNode)); },
     &fault::kEmptyNode, "/big", {"/big"}, {"/big"}},
    {"ZeroedDataPointer", [](Vandal& v) { v.point(slot_link_of(first_leaf_node(v), 3), {}); },
     &fault::kRemnant, "/big", {"/big"}, {"/big"}},
    {"TreeHeight", [](Vandal& v) { v.point(v.root_object("/big"), Pointer(v.root_object("/big"), 2)); },
     &fault::kTree, "/big", {"/big"}, {"/big"}},
    {"PointerOutOfBounds", [](Vandal& v) { v.point(first_leaf_node(v), Pointer(kSampleBytes)); },
     &fault::kTree, "/big", {"/big"}, {"/big"}},
    // In each of these the thief is met before the owner, who must lose nothing.
    {"SharedPage", [](Vandal& v) {
       v.point(first_leaf_node(v), v.target_of(v.root_object("/dir/sub/deep")));
     }, &fault::kCrossLink, "/big", {"/big"}, {"/big"}},
    {"SharedNode", [](Vandal& v) {
       v.point(v.root_object("/big"), Pointer(v.root_object("/dir/sub/deep"), 1));
     }, &fault::kCrossLink, "/big", {"/big"}, {"/big"}},
    {"DataOverInodes", [](Vandal& v) {
       v.point(first_leaf_node(v), Pointer(v.inode("/many/f20") / kPageBytes * kPageBytes));
     }, &fault::kCrossLink, "/big", {"/big"}, {"/big"}},
    {"NodeInData", [](Vandal& v) {
       v.point(v.root_object("/big"), Pointer(v.target_of(v.root_object("/dir/a")).offset(), 1));
     }, &fault::kCrossLink, "/big", {"/big"}, {"/big"}},
    {"DataPastTheSize", [](Vandal& v) { v.change("/big", [](auto& a) { a.size_bytes = kPageBytes; }); },
     &fault::kPastSize, "/big", {"/big"}, {"/big"}},
    {"InlineWithATree", [](Vandal& v) {
       v.change("/dir/a", [](auto& a) { a.flags = PmAttributes::kInlineData; a.size_bytes = 0; });
     }, &fault::kNeedlessTree, "/dir/a", {"/dir/a"}, {"/dir/a"}},
    {"XattrIndex", [](Vandal& v) { v.scribble(xattr_link_of(v.inode("/attrs")), 8); },
     &fault::kXattrIndex, "/attrs"},
    {"XattrName", [](Vandal& v) { v.flip(v.xattr_entry("/attrs", "user.slot") + 40, 20); },
     &fault::kBadXattr, "/attrs", {"/attrs"}, {"/attrs"}},
    {"XattrValue", [](Vandal& v) {
       v.flip(v.target_of(target_link_of(v.xattr_entry("/attrs", "user.slot"))).offset() + 16, 0);
     }, &fault::kBadXattr, "/attrs", {"/attrs"}, {"/attrs"}},
  };
}
// clang-format on

}  // namespace

const std::vector<Injury>& injuries() {
  static const std::vector<Injury> all = [] {
    std::vector<Injury> list;
    for (const auto& group :
         {of_the_pool(), of_inodes(), of_names(), of_content(), injuries_of_coffers()}) {
      list.insert(list.end(), group.begin(), group.end());
    }
    return list;
  }();
  return all;
}

const Injury& injury_named(std::string_view name) {
  for (const Injury& injury : injuries()) {
    if (injury.name == name) return injury;
  }
  throw std::invalid_argument("no injury is called " + std::string(name));
}

}  // namespace pmfuse
