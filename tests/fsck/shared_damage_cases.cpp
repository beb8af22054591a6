// Damage to shared pages, snapshots and checksums. A shared page has no owner in the map, so only
// the pointers to it say whose it is.
#include <sys/stat.h>

#include "format/checksum.h"
#include "fsck/damage_cases.h"

namespace pmfuse {
namespace {

Offset count_of_source(const Corrupter& v) { return map_word_at(v.page("/source", 0)); }
Offset sum_of_plain(const Corrupter& v) { return latest_word_at(v.tree_link("/plain", 1)); }

void flip_flags(Corrupter& v, std::string_view path, unsigned flags) {
  v.change(path, [&](PmAttributes& attributes) { attributes.feature_flags ^= flags; });
}

// Makes the entry at `name` lead to the file at `path`.
void rename_file(Corrupter& v, std::string_view name, std::string_view path) {
  v.point(target_link_of(v.entry(name)), Pointer(v.inode(path), S_IFREG >> 12));
}

void sum_a_target_with_a_nul(Corrupter& v) {
  const std::string_view target("sm\0ll", 5);
  v.zero(inline_data_of(v.inode("/link")) + 2, 1);
  const std::uint32_t crc =
      extend_crc(PageSum().crc, std::as_bytes(std::span(target)).data(), target.size());
  v.store(latest_word_at(parent_link_of(v.inode("/link"))), PageSum{crc, target.size()}.word());
}

// clang-format off
std::vector<DamageCase> of_shared_pages() {
  return {
    {"CountTooLow", [](Corrupter& v) { v.store(count_of_source(v), shared_word(1)); },
     &fault::kShareCount, "/dir/clone"},
    {"CountTooHigh", [](Corrupter& v) { v.store(count_of_source(v), shared_word(3)); }, &fault::kShareCount},
    {"CountBit", [](Corrupter& v) { v.flip(count_of_source(v), 1); }, &fault::kMap},
    {"OwnerInPlaceOfACount", [](Corrupter& v) {
       v.store(count_of_source(v), map_word(PageKind::kData, data_detail(v.inode("/source"), 0)));
     }, &fault::kShareCount, "/dir/clone"},
    {"WipedMapOfSharedPages", [](Corrupter& v) { v.zero(count_of_source(v) / kPageBytes * kPageBytes, kPageBytes); },
     &fault::kMap},
    {"HeaderWithoutClones", [](Corrupter& v) {
       v.store(features_at(v.coffer()), seal(static_cast<std::uint64_t>(Feature::kChecksums)));
     }, &fault::kFeatures},
    {"FeaturesWord", [](Corrupter& v) { v.scribble(features_at(v.coffer()), 8); }, &fault::kFeatures},
    {"FirstLinkUntagged", [](Corrupter& v) { v.retag(v.tree_link("/source", 0), 0); }, &fault::kUntagged, "/source"},
    {"SecondLinkUntagged", [](Corrupter& v) { v.retag(v.tree_link("/dir/clone", 0), 0); },
     &fault::kUntagged, "/dir/clone"},
    {"SharedPointerBit", [](Corrupter& v) { v.flip(v.tree_link("/source", 2), 4); }, &fault::kPointerByte, "/source"},
    {"SharedPageCalledReserved", [](Corrupter& v) { v.retag(v.tree_link("/source", 0), kUnwrittenTag); },
     &fault::kCrossLink, "/source", {"/source"}, {"/source"}},
    {"SharedPageTakenWithoutTheTag", [](Corrupter& v) { v.point(v.tree_link("/plain", 0), Pointer(v.page("/source", 0))); },
     &fault::kCrossLink, "/plain", {"/plain"}, {"/plain"}},
    {"OwnedPageTakenWithTheTag", [](Corrupter& v) {
       v.point(v.tree_link("/source", 0), Pointer(v.page("/dir/clone", 1), kSharedTag));
     }, &fault::kCrossLink, "/source", {"/source"}, {"/source"}},
    // A page that the clone does not share tells whose the node is. Without one, neither keeps it.
    {"NodeOfACloneTaken", [](Corrupter& v) { v.point(v.tree_link("/plain", 0, 1), v.target_of(v.tree_link("/dir/clone", 0, 1))); },
     &fault::kCrossLink, "/plain", {"/plain"}, {"/plain"}},
    {"NodeOfSharedPagesTaken", [](Corrupter& v) { v.point(v.tree_link("/plain", 0, 1), v.target_of(v.tree_link("/live/file", 0, 1))); },
     &fault::kCrossLink, "/plain", {"/plain", "/live/file"}, {"/plain", "/live/file"}},
    {"NodeOfAClone", [](Corrupter& v) { v.scribble(v.target_of(v.tree_link("/dir/clone", 0, 1)).offset(), sizeof(PmTreeNode)); },
     &fault::kTree, "/dir/clone", {"/dir/clone"}, {"/dir/clone"}},
    {"DestroyedLastClone", [](Corrupter& v) { v.scribble(v.inode("/sole"), kInodeBytes); },
     &fault::kNoFile, "/sole", {"/sole"}, {"/sole"}},
    {"TwinsOfAClone", [](Corrupter& v) { v.scribble(twin_at(v.inode("/sole"), 0), 2 * sizeof(PmTwin)); },
     &fault::kAttributes, "/sole", {"/sole"}, {"/sole"}},
    {"MappedClone", [](Corrupter& v) { flip_flags(v, "/source", PmAttributes::kMapped); },
     &fault::kMappedShare, "/source"},
  };
}

std::vector<DamageCase> of_snapshots() {
  return {
    {"DestroyedSnapshotTop", [](Corrupter& v) { v.scribble(v.inode("/backups/monday"), kInodeBytes); },
     &fault::kNoDirectory, "/backups/monday", {"/backups/monday/"}, {"/backups/monday/file"}},
    {"NameOfASnapshot", [](Corrupter& v) { v.scribble(v.entry("/backups/monday"), kLineBytes); },
     &fault::kOrphan, "#", {"/backups/"}},
    {"DestroyedSnapshotDirectory", [](Corrupter& v) { v.scribble(v.inode("/backups/monday/sub"), kInodeBytes); },
     &fault::kNoDirectory, "/backups/monday/sub", {"/backups/monday/sub"}},
    {"NameInASnapshot", [](Corrupter& v) { v.point(target_link_of(v.entry("/backups/monday/file")), {}); },
     &fault::kOrphan, "#", {"/backups/monday/file"}},
    {"TopWithoutItsFlag", [](Corrupter& v) { flip_flags(v, "/backups/monday", PmAttributes::kSnapshotRoot); },
     &fault::kNoSnapshot, "/backups/monday", {"/backups/monday/"}},
    {"SecondTop", [](Corrupter& v) { flip_flags(v, "/backups/monday/sub", PmAttributes::kSnapshotRoot); },
     &fault::kSnapshotFlags, "/backups/monday/sub"},
    {"WritableFileInASnapshot", [](Corrupter& v) { flip_flags(v, "/backups/monday/linked", PmAttributes::kSnapshot); },
     &fault::kSnapshotFlags, "/backups/monday/linked"},
    {"SnapshotFlagOutside", [](Corrupter& v) { flip_flags(v, "/live", PmAttributes::kSnapshot); },
     &fault::kNoSnapshot, "/live"},
    {"NameIntoASnapshot", [](Corrupter& v) { rename_file(v, "/small", "/backups/monday/file"); },
     &fault::kSnapshotName, "/small", {"/small"}, {"/small"}},
    {"NameOutOfASnapshot", [](Corrupter& v) { rename_file(v, "/backups/monday/file", "/small"); },
     &fault::kSnapshotName, "/backups/monday/file", {"/backups/monday/file"}},
  };
}

std::vector<DamageCase> of_checksums() {
  return {
    {"SumBit", [](Corrupter& v) { v.flip(sum_of_plain(v), 9); }, &fault::kSumByte, "/plain"},
    {"SumLength", [](Corrupter& v) { v.flip(latest_word_at(parent_link_of(v.inode("/small"))), 34); },
     &fault::kSumByte, "/small"},
    {"SumPastTheSize", [](Corrupter& v) { v.change("/plain", [](auto& a) { a.size_bytes -= 10; }); },
     &fault::kStraySum, "/plain", {"/plain"}},
    {"SumOfAnUncheckedFile", [](Corrupter& v) { flip_flags(v, "/plain", PmAttributes::kChecked); },
     &fault::kStraySum, "/plain"},
    {"ByteOfAShortSymlink", [](Corrupter& v) { v.flip(inline_data_of(v.inode("/link")), 9); },
     &fault::kTargetByte, "/link"},
    {"NulThatItsSumCovers", sum_a_target_with_a_nul, &fault::kSymlinkByte, "/link", {"/link"}},
    {"MapSum", [](Corrupter& v) { v.flip(v.coffer() * kExtentBytes, kMapSumShift + 3); }, &fault::kMapSum},
  };
}
// clang-format on

}  // namespace

std::vector<DamageCase> shared_damage_cases() {
  std::vector<DamageCase> cases;
  for (const auto& group : {of_shared_pages(), of_snapshots(), of_checksums()})
    cases.insert(cases.end(), group.begin(), group.end());
  for (DamageCase& damage_case : cases) damage_case.sample = Sample::kShared;
  return cases;
}

}  // namespace pmfuse
