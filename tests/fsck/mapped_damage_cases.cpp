// Damage to whole extents and to the files that lie in them. Such an extent has no map, so only its
// word in the table and the pointers into it say whose it is.
#include "fsck/damage_cases.h"

namespace pmfuse {
namespace {

Offset extent_word(const Corrupter& v, std::string_view path, std::uint64_t index = 0) {
  return first_table_word_at(extent_of(v.target_of(v.tree_link(path, index)).offset()));
}

// Makes a link of one file's tree lead to where that of another does.
void share(Corrupter& v, std::string_view thief, std::string_view owner, unsigned height = 0) {
  v.point(v.tree_link(thief, 0, height), v.target_of(v.tree_link(owner, 0, height)));
}

// The first page of /plain, in place of the page of /whole that lies at the same place.
void point_whole_tag_at_plain(Corrupter& v) {
  const Offset page = v.target_of(v.tree_link("/plain", 0)).offset();
  v.point(v.tree_link("/whole", page % kExtentBytes / kPageBytes), Pointer(page, kWholeTag));
}

}  // namespace

// clang-format off
std::vector<DamageCase> mapped_damage_cases() {
  std::vector<DamageCase> cases = {
    {"WholeWordWiped", [](Corrupter& v) { v.store(extent_word(v, "/whole"), 0); }, &fault::kTable},
    {"WholeWordInACoffer", [](Corrupter& v) { v.scribble(extent_word(v, "/pen/whole"), 8); }, &fault::kTable},
    {"WholeCalledFree", [](Corrupter& v) { v.store(extent_word(v, "/pen/whole"), seal(kFreeExtent)); },
     &fault::kTable, "/pen"},
    {"WholeCalledOrdinary", [](Corrupter& v) { v.store(extent_word(v, "/whole"), seal(v.coffer())); },
     &fault::kTable},
    {"WipedTableOfWholeExtents", [](Corrupter& v) { v.zero(kExtentTableOffset, kPageBytes); }, &fault::kTable},
    {"WholeThatNoFileHas", [](Corrupter& v) {
       std::uint32_t extent = v.coffer();
       while (v.pool().unseal(first_table_word_at(extent)) != kFreeExtent) ++extent;
       v.store(first_table_word_at(extent), seal(v.coffer() + kWholeExtent));
     }, &fault::kLeak},
    {"DestroyedWholeFile", [](Corrupter& v) { v.scribble(v.inode("/whole"), kInodeBytes); },
     &fault::kNoFile, "/whole", {"/whole"}, {"/whole"}},
    {"NodeOfAWholeFile", [](Corrupter& v) {
       v.scribble(v.target_of(v.tree_link("/whole", 0, 1)).offset(), sizeof(PmTreeNode));
     }, &fault::kTree, "/whole", {"/whole"}, {"/whole"}},
    {"ZeroedWholePointer", [](Corrupter& v) { v.point(v.tree_link("/whole", 1), {}); },
     &fault::kOrphanData, "/whole", {"/whole"}, {"/whole"}},
    {"WholePageOutOfPlace", [](Corrupter& v) {
       v.point(v.tree_link("/whole", 1), v.target_of(v.tree_link("/whole", 2)));
     }, &fault::kTree, "/whole", {"/whole"}, {"/whole"}},
    {"WholeTagIntoAnOrdinaryExtent", point_whole_tag_at_plain, &fault::kTree, "/whole", {"/whole"}, {"/whole"}},
    {"WholeTagIntoAnUnlistedExtent", [](Corrupter& v) {
       point_whole_tag_at_plain(v);
       v.store(extent_word(v, "/plain"), 0);
     }, &fault::kCrossLink, "/whole", {"/whole"}, {"/whole"}},
    {"PlainTagIntoAWholeExtent", [](Corrupter& v) { v.retag(v.tree_link("/whole", 1), 0); },
     &fault::kTree, "/whole", {"/whole"}, {"/whole"}},
    {"PlainTagIntoAnUnlistedExtent", [](Corrupter& v) {
       v.point(v.tree_link("/plain", 1), Pointer(v.target_of(v.tree_link("/whole", 1)).offset()));
       v.point(v.tree_link("/whole", 0), Pointer(v.target_of(v.tree_link("/whole", 1)).offset()));
       v.store(extent_word(v, "/whole"), 0);
     }, &fault::kTree, "/plain", {"/plain", "/whole"}, {"/plain", "/whole"}},
    // The walk meets /whole first, which is the owner in some of these and the thief in the others.
    {"WholeTakenByALaterFile", [](Corrupter& v) { share(v, "/dir/whole", "/whole"); },
     &fault::kCrossLink, "/dir/whole", {"/dir/whole"}, {"/dir/whole"}},
    {"WholeTakenByAnEarlierFile", [](Corrupter& v) { share(v, "/whole", "/dir/whole"); },
     &fault::kCrossLink, "/whole", {"/whole"}, {"/whole"}},
    {"WholeTakenWithANode", [](Corrupter& v) { share(v, "/whole", "/dir/whole", 1); },
     &fault::kCrossLink, "/whole", {"/whole"}, {"/whole"}},
    {"WholeTakenByAnotherChunk", [](Corrupter& v) {
       v.point(v.tree_link("/whole", 0), v.target_of(v.tree_link("/whole", kPagesPerExtent)));
     }, &fault::kCrossLink, "/whole", {"/whole"}, {"/whole"}},
    {"WholeOfAnotherCoffer", [](Corrupter& v) { share(v, "/whole", "/pen/whole"); },
     &fault::kTree, "/whole", {"/whole"}, {"/whole"}},
    {"MappedWithoutItsFeature", [](Corrupter& v) {
       v.change("/whole", [](auto& a) { a.feature_flags = PmAttributes::kMapped; });
     }, &fault::kFlags, "/whole"},
  };
  for (DamageCase& damage_case : cases) damage_case.sample = Sample::kWhole;
  return cases;
}
// clang-format on

}  // namespace pmfuse
