#include "fsck/damage_cases.h"

#include <sys/stat.h>

#include <algorithm>

#include "format/checksum.h"
#include "format/superblock.h"
#include "verify/fsck/reading/index_listing.h"
#include "verify/fsck/reading/space_maps.h"

namespace pmfuse {

void Corrupter::scribble(Offset offset, std::size_t bytes) {
  for (Offset at = offset; at < offset + bytes; at += 8) store(at, (at + 1) * 0xd1342543de82ef95);
}

void Corrupter::point(Offset link, Pointer pointer) {
  store(link, seal(pointer.bits()));
  store(link + offsetof(PmLink, latest), 0);
}

void Corrupter::change(std::string_view path, const std::function<void(PmAttributes&)>& edit) {
  change_inode(inode(path), edit);
}

void Corrupter::change_gate(std::string_view path, const std::function<void(PmAttributes&)>& edit) {
  change_inode(gate(path), edit);
}

void Corrupter::change_inode(Offset inode, const std::function<void(PmAttributes&)>& edit) {
  PmAttributes attributes = pool().inode(inode).twin.attributes;
  edit(attributes);
  damaged_.copy(twin_at(inode, twin_of(damaged_.load(inode))), &attributes, sizeof attributes);
  reseal_inode(damaged_, inode);
}

void Corrupter::rename(std::string_view path, std::string_view name) {
  const Offset index = root_link_of(inode(path.substr(0, path.rfind('/'))));
  const auto length = static_cast<std::uint8_t>(name.size());
  store(entry(path) + offsetof(PmEntry, key), name_key(name, pool().superblock().hash_seed, index));
  damaged_.copy(entry(path) + offsetof(PmEntry, name_bytes), &length, 1);
  damaged_.copy(entry(path) + offsetof(PmEntry, name), name.data(), name.size());
}

std::unique_ptr<SimulatedMedium> DamageCase::on(Sample base) const {
  const auto pristine = sample_image(base).restore();
  auto damaged = sample_image(base).restore();
  Corrupter corrupter(*pristine, *damaged);
  apply(corrupter);
  return damaged;
}

namespace {

constexpr unsigned kDirectory = S_IFDIR >> 12;
constexpr unsigned kFile = S_IFREG >> 12;

Offset first_entry(const Corrupter& v, std::string_view directory) {
  return list_index(v.pool(), root_link_of(v.inode(directory))).entries.front().offset;
}
Offset map_of_inodes(const Corrupter& v) { return v.inode("/big") / kExtentBytes * kExtentBytes; }
Offset first_leaf_node(const Corrupter& v) { return v.target_of(v.root_object("/big")).offset(); }

// clang-format off
std::vector<DamageCase> of_the_pool() {
  return {
    {"Superblock", [](Corrupter& v) { v.scribble(0, kPageBytes); }, &fault::kPrimary},
    {"BackupSuperblock", [](Corrupter& v) { v.flip(backup_superblock_at(kSampleBytes) + 40, 3); },
     &fault::kBackup},
    {"GenerationLimitWord", [](Corrupter& v) { v.scribble(generation_limit_at(), 8); },
     &fault::kStateWord},
    {"GenerationLimitTooLow", [](Corrupter& v) { v.store(generation_limit_at(), seal(2)); },
     &fault::kGeneration, "/small"},
    {"CofferHeader", [](Corrupter& v) { v.scribble(coffer_at(v.coffer()), kLineBytes); },
     &fault::kQuota},
    {"DamagedMark", [](Corrupter& v) { v.store(damaged_mark_at(v.coffer()), seal(1)); },
     &fault::kMarked},
    {"IntentHeader", [](Corrupter& v) { v.scribble(intent_at(v.coffer(), 5), 8); }, &fault::kIntent},
    {"IntentOutOfBounds", [](Corrupter& v) {
       const std::array words = {PmCommitWord{8, 0}};
       const Offset slot = intent_at(v.coffer(), 5);
       v.store(slot, 1 << 8 | PmIntent::kCommitted);
       v.store(slot + offsetof(PmIntent, checksum), intent_checksum(words));
       v.store(slot + offsetof(PmIntent, words), words[0].target);
     }, &fault::kIntent},
    {"StaleLatestWord", [](Corrupter& v) {
       v.store(root_link_of(v.inode("/page")) + offsetof(PmLink, latest), latest_word({}, 2));
     }, &fault::kLatest, "/page"},
    {"WipedExtentTable", [](Corrupter& v) { v.zero(kExtentTableOffset, kPageBytes); }, &fault::kTable},
    {"UsedExtentCalledFree", [](Corrupter& v) {
       v.store(first_table_word_at(map_of_inodes(v) / kExtentBytes), seal(kFreeExtent));
     }, &fault::kTable},
    {"WipedMap", [](Corrupter& v) { v.zero(v.coffer() * kExtentBytes, kPageBytes); }, &fault::kMap},
    {"WipedMapOfInodes", [](Corrupter& v) { v.zero(map_of_inodes(v), kPageBytes); }, &fault::kMap},
    // Only their content tells where the entries and inodes are.
    {"WipedMapAndRoot", [](Corrupter& v) {
       v.zero(map_of_inodes(v), kPageBytes);
       v.zero(v.inode("/"), kInodeBytes);
     }, &fault::kNoDirectory, "/", {"/"}},
    {"ScribbledMap", [](Corrupter& v) { v.scribble(v.coffer() * kExtentBytes, kPageBytes); },
     &fault::kMap},
    {"DataPageCalledFree", [](Corrupter& v) { v.store(map_word_at(v.root_object("/page")), 0); },
     &fault::kNotInMap, "/page"},
    {"DataPageOwner", [](Corrupter& v) { v.flip(map_word_at(v.root_object("/page")), 25); },
     &fault::kNotInMap, "/page"},
    {"InodeCalledFree", [](Corrupter& v) {
       v.flip(map_word_at(v.inode("/big")), v.inode("/big") % kPageBytes / kInodeBytes);
     }, &fault::kNotInMap, "/big"},
    {"LeakInACleanPool", [](Corrupter& v) {
       v.store(map_word_at((v.coffer() + 1) * kExtentBytes - 1), map_word(PageKind::kLines2, 5));
     }, &fault::kLeak},
    {"WipedTableMapAndRoot", [](Corrupter& v) {
       v.zero(kExtentTableOffset, kPageBytes);
       v.zero(map_of_inodes(v), kPageBytes);
       v.zero(v.inode("/"), kInodeBytes);
     }, &fault::kNoDirectory, "/", {"/"}},
    // All that dd would reach first: superblock, table, home map, coffer, intents and root inode.
    {"StartOfThePool", [](Corrupter& v) { v.zero(0, v.inode("/") + kInodeBytes); },
     &fault::kNoDirectory, "/", {"/"}},
  };
}

std::vector<DamageCase> of_inodes() {
  return {
    {"FileLinkCount", [](Corrupter& v) { v.change("/small", [](auto& a) { a.link_count = 0; }); },
     &fault::kLinkCount, "/small"},
    {"HardLinkCount", [](Corrupter& v) { v.change("/page", [](auto& a) { a.link_count = 1; }); },
     &fault::kLinkCount, "/dir/hard"},
    {"DirectoryLinkCount", [](Corrupter& v) { v.change("/dir", [](auto& a) { ++a.link_count; }); },
     &fault::kLinkCount, "/dir"},
    {"PageCount", [](Corrupter& v) { v.change("/big", [](auto& a) { --a.page_count; }); },
     &fault::kPageCount, "/big"},
    {"UnknownFlag", [](Corrupter& v) { v.change("/big", [](auto& a) { a.flags = 0x80; }); },
     &fault::kFlags, "/big"},
    {"FlagWithoutItsFeature", [](Corrupter& v) { v.change("/big", [](auto& a) { a.feature_flags = PmAttributes::kImmutable; }); },
     &fault::kFlags, "/big"},
    {"Parent", [](Corrupter& v) { v.point(parent_link_of(v.inode("/dir/sub")), Pointer(v.inode("/"))); },
     &fault::kParent, "/dir/sub"},
    {"InodeBit", [](Corrupter& v) { v.flip(v.current_twin("/big") + 16, 13); }, &fault::kInodeByte, "/big"},
    {"GenerationBit", [](Corrupter& v) { v.flip(v.inode("/big"), 30); }, &fault::kInodeByte, "/big"},
    {"Selector", [](Corrupter& v) { v.flip(v.inode("/page"), 0); }, &fault::kTwin, "/page"},
    {"CurrentTwin", [](Corrupter& v) { v.scribble(v.current_twin("/page"), kLineBytes); },
     &fault::kAttributes, "/page", {"/page", "/dir/hard"}, {"/page"}},
    {"OnlyTwin", [](Corrupter& v) { v.zero(v.current_twin("/big"), kLineBytes); },
     &fault::kAttributes, "/big", {"/big"}, {"/big"}},
    {"OnlyTwinOfInlineData", [](Corrupter& v) { v.scribble(v.current_twin("/small"), kLineBytes); },
     &fault::kAttributes, "/small", {"/small"}, {"/small"}},
    {"BirthTime", [](Corrupter& v) { v.scribble(v.inode("/small") + offsetof(PmInode, birth_time), 8); },
     &fault::kInodeByte, "/small"},
    {"DestroyedFile", [](Corrupter& v) { v.scribble(v.inode("/big"), kInodeBytes); },
     &fault::kNoFile, "/big", {"/big"}, {"/big"}},
    {"DestroyedDirectory", [](Corrupter& v) { v.scribble(v.inode("/dir"), kInodeBytes); },
     &fault::kNoDirectory, "/dir", {"/dir"}},
    {"ZeroedDirectory", [](Corrupter& v) { v.zero(v.inode("/many"), kInodeBytes); },
     &fault::kNoDirectory, "/many", {"/many"}},
    {"DestroyedRoot", [](Corrupter& v) { v.scribble(v.inode("/"), kInodeBytes); },
     &fault::kNoDirectory, "/", {"/"}},
    {"SymlinkTarget", [](Corrupter& v) { v.zero(v.root_object("/longlink"), 8); },
     &fault::kSymlink, "/longlink", {"/longlink"}},
    {"SymlinkByte", [](Corrupter& v) { v.zero(v.root_object("/longlink") + 9, 1); },
     &fault::kTargetByte, "/longlink"},
    {"SymlinkByteWithNoSum", [](Corrupter& v) {
       v.zero(v.root_object("/longlink") + 9, 1);
       v.store(latest_word_at(root_link_of(v.inode("/longlink"))), 0);
     }, &fault::kSymlinkByte, "/longlink", {"/longlink"}},
  };
}

std::vector<DamageCase> of_names() {
  return {
    {"Name", [](Corrupter& v) { v.scribble(v.entry("/dir/a") + 32, 8); },
     &fault::kEntry, "/dir", {"/dir/a"}, {"/dir/a"}},
    {"NameByte", [](Corrupter& v) { v.flip(v.entry("/dir/a") + 40, 9); }, &fault::kNameByte, "/dir/a"},
    {"LongName", [](Corrupter& v) { v.scribble(v.entry("/dir/" + std::string(200, 'n')) + 200, 8); },
     &fault::kEntry, "/dir", {"/dir/" + std::string(200, 'n')}, {"/dir/" + std::string(200, 'n')}},
    {"NameOfADirectory", [](Corrupter& v) { v.scribble(v.entry("/dir/sub"), kLineBytes); },
     &fault::kOrphan, "#", {"/dir", "/dir/sub", "/dir/sub/deep"}, {"/dir/sub/deep"}},
    {"IllegalName", [](Corrupter& v) { v.rename("/dir/sub/deep", "a/b"); },
     &fault::kName, "/dir/sub/a/b", {"/dir/sub/deep"}, {"/dir/sub/deep"}},
    {"ChainLink", [](Corrupter& v) { v.scribble(next_link_of(first_entry(v, "/dir")), 8); },
     &fault::kIndex, "/dir"},
    {"ZeroedChainLink", [](Corrupter& v) { v.point(next_link_of(first_entry(v, "/dir")), {}); },
     &fault::kUnreachableEntry, "/dir/"},
    {"ChainLoop", [](Corrupter& v) {
       v.point(next_link_of(first_entry(v, "/dir")), Pointer(first_entry(v, "/dir")));
     }, &fault::kIndex, "/dir"},
    {"IndexNode", [](Corrupter& v) { v.scribble(v.root_object("/many"), sizeof(PmTreeNode)); },
     &fault::kIndex, "/many"},
    {"ZeroedIndexNode", [](Corrupter& v) { v.zero(v.root_object("/many"), sizeof(PmTreeNode)); },
     &fault::kIndex, "/many"},
    {"IndexLoop", [](Corrupter& v) {
       v.point(v.root_object("/many"), Pointer(v.root_object("/many"), kIndexNodeTag));
     }, &fault::kIndex, "/many"},
    {"MisplacedEntry", [](Corrupter& v) {
       v.point(slot_link_of(v.root_object("/many"), 31), Pointer(first_entry(v, "/many")));
     }, &fault::kIndex, "/many"},
    {"IndexPointerBit", [](Corrupter& v) { v.flip(root_link_of(v.inode("/many")), 17); },
     &fault::kPointerByte, "/many"},
    {"Target", [](Corrupter& v) { v.scribble(target_link_of(v.entry("/small")), 8); },
     &fault::kTarget, "/small", {"/small"}, {"/small"}},
    {"TypeTag", [](Corrupter& v) {
       v.point(target_link_of(v.entry("/dir")), Pointer(v.inode("/dir"), kFile));
     }, &fault::kTypeTag, "/dir"},
    {"DirectoryCycle", [](Corrupter& v) {
       v.point(target_link_of(v.entry("/dir/sub/deep")), Pointer(v.inode("/dir"), kDirectory));
     }, &fault::kSecondName, "/dir/sub/deep", {"/dir/sub/deep"}, {"/dir/sub/deep"}},
    // The false name is met first, and the parent pointer says that it is false.
    {"DirectoryWithTwoNames", [](Corrupter& v) {
       v.point(target_link_of(v.entry("/small")), Pointer(v.inode("/dir/sub"), kDirectory));
     }, &fault::kSecondName, "/small", {"/small"}, {"/small"}},
  };
}

std::vector<DamageCase> of_content() {
  return {
    {"TreePointerBit", [](Corrupter& v) { v.flip(root_link_of(v.inode("/big")), 14); },
     &fault::kPointerByte, "/big"},
    {"TreeRoot", [](Corrupter& v) { v.scribble(root_link_of(v.inode("/big")), 8); },
     &fault::kTree, "/big", {"/big"}, {"/big"}},
    {"TreeNode", [](Corrupter& v) { v.scribble(first_leaf_node(v), sizeof(PmTreeNode)); },
     &fault::kTree, "/big", {"/big"}, {"/big"}},
    {"ZeroedTreeNode", [](Corrupter& v) { v.zero(first_leaf_node(v), sizeof(PmTreeNode)); },
     &fault::kEmptyNode, "/big", {"/big"}, {"/big"}},
    {"ZeroedDataPointer", [](Corrupter& v) { v.point(slot_link_of(first_leaf_node(v), 3), {}); },
     &fault::kOrphanData, "/big", {"/big"}, {"/big"}},
    {"TreeHeight", [](Corrupter& v) { v.point(v.root_object("/big"), Pointer(v.root_object("/big"), 2)); },
     &fault::kTree, "/big", {"/big"}, {"/big"}},
    {"PointerOutOfBounds", [](Corrupter& v) { v.point(first_leaf_node(v), Pointer(kSampleBytes)); },
     &fault::kTree, "/big", {"/big"}, {"/big"}},
    // In the next cases the wrong pointer is met before the rightful owner, which must lose
    // nothing.
    {"SharedPage", [](Corrupter& v) {
       v.point(first_leaf_node(v), v.target_of(v.root_object("/dir/sub/deep")));
     }, &fault::kCrossLink, "/big", {"/big"}, {"/big"}},
    {"SharedNode", [](Corrupter& v) {
       v.point(v.root_object("/big"), Pointer(v.root_object("/dir/sub/deep"), 1));
     }, &fault::kCrossLink, "/big", {"/big"}, {"/big"}},
    {"DataOverInodes", [](Corrupter& v) {
       v.point(first_leaf_node(v), Pointer(v.inode("/many/f20") / kPageBytes * kPageBytes));
     }, &fault::kCrossLink, "/big", {"/big"}, {"/big"}},
    {"NodeInData", [](Corrupter& v) {
       v.point(v.root_object("/big"), Pointer(v.target_of(v.root_object("/dir/a")).offset(), 1));
     }, &fault::kCrossLink, "/big", {"/big"}, {"/big"}},
    {"DataPastTheSize", [](Corrupter& v) { v.change("/big", [](auto& a) { a.size_bytes = kPageBytes; }); },
     &fault::kPastSize, "/big", {"/big"}, {"/big"}},
    {"InlineWithATree", [](Corrupter& v) {
       v.change("/dir/a", [](auto& a) { a.flags = PmAttributes::kInlineData; a.size_bytes = 0; });
     }, &fault::kNeedlessTree, "/dir/a", {"/dir/a"}, {"/dir/a"}},
    {"XattrIndex", [](Corrupter& v) { v.scribble(xattr_link_of(v.inode("/attrs")), 8); },
     &fault::kXattrIndex, "/attrs"},
    {"XattrName", [](Corrupter& v) { v.scribble(v.xattr_entry("/attrs", "user.slot") + 32, 8); },
     &fault::kBadXattr, "/attrs", {"/attrs"}, {"/attrs"}},
    {"XattrValue", [](Corrupter& v) {
       v.scribble(v.target_of(target_link_of(v.xattr_entry("/attrs", "user.slot"))).offset() + 16, 8);
     }, &fault::kBadXattr, "/attrs", {"/attrs"}, {"/attrs"}},
    {"XattrValueByte", [](Corrupter& v) {
       v.flip(v.target_of(target_link_of(v.xattr_entry("/attrs", "user.slot"))).offset() + 16, 0);
     }, &fault::kValueByte, "/attrs"},
  };
}
// clang-format on

}  // namespace

const std::vector<DamageCase>& damage_cases() {
  static const std::vector<DamageCase> all = [] {
    std::vector<DamageCase> list;
    for (const auto& group :
         {of_the_pool(), of_inodes(), of_names(), of_content(), coffer_damage_cases(),
          mapped_damage_cases(), shared_damage_cases()}) {
      list.insert(list.end(), group.begin(), group.end());
    }
    return list;
  }();
  return all;
}

const DamageCase& damage_case_named(std::string_view name) {
  for (const DamageCase& damage_case : damage_cases()) {
    if (damage_case.name == name) return damage_case;
  }
  throw std::invalid_argument("no damage case is called " + std::string(name));
}

}  // namespace pmfuse
