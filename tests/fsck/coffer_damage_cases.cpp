// Damage to the sample with coffers: headers, gates, the extent table, and pointers that leave.
#include <sys/stat.h>

#include "fsck/damage_cases.h"

namespace pmfuse {
namespace {

constexpr const char* kInner = "/box/dir/inner";

void destroy_gate_and_name(Corrupter& v, std::string_view path) {
  v.scribble(v.gate(path), kInodeBytes);
  v.store(map_word_at(v.gate(path)), v.pool().medium().load(map_word_at(v.gate(path))) &
                                         ~slot_bit(PageKind::kInodes, v.gate(path)));
  v.point(target_link_of(v.entry(path)), {});
}

void make_gate(Corrupter& v, std::string_view path, CofferId coffer) {
  v.change(path, [&](PmAttributes& attributes) {
    attributes.flags |= PmAttributes::kMountPoint;
    attributes.device = coffer;
  });
}

void wipe_table(Corrupter& v) { v.zero(kExtentTableOffset, kPageBytes); }

// An extent of /box that is not its home, and that pointers lead to.
std::uint32_t outlying_extent(const Corrupter& v) {
  std::uint32_t extent = v.pool().extent_count() - 1;
  while (extent == v.coffer("/box") ||
         v.pool().medium().load(first_table_word_at(extent)) != seal(v.coffer("/box")))
    --extent;
  return extent;
}

// clang-format off
std::vector<DamageCase> of_headers() {
  return {
    {"NestedHeader", [](Corrupter& v) { v.scribble(coffer_at(v.coffer(kInner)), kLineBytes); },
     &fault::kMode, kInner},
    {"NestedMark", [](Corrupter& v) { v.store(damaged_mark_at(v.coffer(kInner)), seal(1)); },
     &fault::kMarked, kInner},
    {"QuotaBit", [](Corrupter& v) { v.flip(quota_at(v.coffer("/box")), 7); }, &fault::kHeaderByte, "/box"},
    {"Quota", [](Corrupter& v) { v.store(quota_at(v.coffer("/box")), seal(kValueMask)); },
     &fault::kQuota, "/box"},
    {"Mode", [](Corrupter& v) { v.store(mode_at(v.coffer("/direct")), seal(3)); }, &fault::kMode, "/direct"},
    {"DirectParent", [](Corrupter& v) { v.store(mode_at(v.coffer("/box")), seal(2)); },
     &fault::kDirectParent, "/box"},
    {"NestedIntent", [](Corrupter& v) { v.scribble(intent_at(v.coffer("/box"), 9), 8); },
     &fault::kIntent, "/box"},
    {"GateLink", [](Corrupter& v) { v.scribble(gate_link_at(v.coffer("/box")), 8); },
     &fault::kGateLink, "/box"},
    {"NullGateLink", [](Corrupter& v) { v.point(gate_link_at(v.coffer(kInner)), {}); },
     &fault::kGateLink, kInner},
    {"GateLinkToADirectory", [](Corrupter& v) {
       v.point(gate_link_at(v.coffer(kInner)), Pointer(v.inode("/box/empty")));
     }, &fault::kGateLink, kInner},
    {"GateLinkOfTheRoot", [](Corrupter& v) { v.point(gate_link_at(v.coffer()), Pointer(v.gate("/box"))); },
     &fault::kGateLink},
    {"StartOfAHome", [](Corrupter& v) {
       v.zero(v.coffer("/box") * kExtentBytes, root_inode_at(0) + kInodeBytes);
     }, &fault::kNoDirectory, "/box", {"/box"}},
  };
}

std::vector<DamageCase> of_gates() {
  return {
    {"DestroyedGate", [](Corrupter& v) { v.scribble(v.gate(kInner), kInodeBytes); },
     &fault::kGateInode, kInner},
    {"NameOfAGate", [](Corrupter& v) { v.scribble(target_link_of(v.entry(kInner)), 8); },
     &fault::kOrphan, "#", {"/box/dir", "/box/dir/inner/"}, {"/box/dir/inner/note"}},
    {"GateAndItsName", [](Corrupter& v) {
       v.scribble(v.gate(kInner), kInodeBytes);
       v.scribble(v.entry(kInner), kLineBytes);
     }, &fault::kEntry, "/box/dir", {"/box/dir", "/box/dir/inner/"}, {"/box/dir/inner/note"}},
    {"EveryTraceOfAGate", [](Corrupter& v) { destroy_gate_and_name(v, "/box"); },
     &fault::kLostCoffer, "#", {"/box/"}, {"/box/big", "/box/dir/inner/note"}},
    {"GateWithoutItsFlag", [](Corrupter& v) {
       v.change_gate(kInner, [](auto& a) { a.flags = 0; });
     }, &fault::kLostCoffer, "#", {"/box/dir/inner/"}, {"/box/dir/inner/note"}},
    {"GateToNowhere", [](Corrupter& v) { make_gate(v, "/box/dir/sub", 9999); },
     &fault::kFalseGate, "/box/dir/sub"},
    {"GateToADeletedCoffer", [](Corrupter& v) { make_gate(v, "/box/empty", v.deleted_coffer()); },
     &fault::kFalseGate, "/box/empty"},
    {"GateToTheRoot", [](Corrupter& v) { make_gate(v, "/box/empty", v.coffer()); },
     &fault::kFalseGate, "/box/empty"},
    // The false gate is met first, and the header says that it is false.
    {"SecondGate", [](Corrupter& v) { make_gate(v, "/box/empty", v.coffer(kInner)); },
     &fault::kFalseGate, "/box/empty"},
    {"CycleOfCoffers", [](Corrupter& v) {
       v.change_gate("/box", [](auto& a) { a.flags = 0; });
       make_gate(v, "/box/dir/inner/hollow", v.coffer("/box"));
       v.point(gate_link_at(v.coffer("/box")), Pointer(v.inode("/box/dir/inner/hollow")));
     }, &fault::kLostCoffer, "#", {"/box/"}, {"/box/big", "/box/dir/inner/note"}},
    {"GateWithEntries", [](Corrupter& v) {
       v.point(root_link_of(v.gate("/box")), Pointer(v.entry("/top")));
     }, &fault::kGateEntries, "/box"},
    {"RootAsAGate", [](Corrupter& v) { make_gate(v, "/box", v.coffer(kInner)); }, &fault::kFlags, "/box"},
  };
}

// The sample has the stale maps of deleted coffers, one of whose ids is in use again. Nothing may
// come back from those maps, and no extent may change hands.
std::vector<DamageCase> of_ownership() {
  return {
    {"TableOfCoffers", wipe_table, &fault::kTable},
    {"TableAndAnIndex", [](Corrupter& v) {
       wipe_table(v);
       v.scribble(root_link_of(v.inode("/again")), 8);
     }, &fault::kIndex, "/again"},
    {"TableAndAMap", [](Corrupter& v) {
       wipe_table(v);
       v.zero(outlying_extent(v) * kExtentBytes, kPageBytes);
       v.zero(v.inode("/"), kInodeBytes);
     }, &fault::kNoDirectory, "/", {"/"}},
    {"TableAndAGate", [](Corrupter& v) {
       wipe_table(v);
       destroy_gate_and_name(v, "/box");
     }, &fault::kLostCoffer, "#", {"/box/"}, {"/box/big", "/box/dir/inner/note"}},
    {"HomeCalledFree", [](Corrupter& v) { v.store(first_table_word_at(v.coffer(kInner)), seal(kFreeExtent)); },
     &fault::kTable, kInner},
    {"ExtentCalledAnothers", [](Corrupter& v) {
       v.store(first_table_word_at(outlying_extent(v)), seal(v.coffer("/direct")));
     }, &fault::kTable},
    {"ExtentCalledAHome", [](Corrupter& v) {
       v.store(first_table_word_at(outlying_extent(v)), seal(outlying_extent(v)));
     }, &fault::kTable},
    {"MapNamesAnother", [](Corrupter& v) {
       v.store(outlying_extent(v) * kExtentBytes, map_word(PageKind::kMap, v.coffer("/direct")));
     }, &fault::kMap, "/box"},
    {"PointerIntoAnotherCoffer", [](Corrupter& v) {
       v.point(root_link_of(v.inode("/box/page")), Pointer(v.root_object("/direct/file")));
     }, &fault::kTree, "/box/page", {"/box/page", "/box/dir/hard"}, {"/box/page"}},
    {"NameIntoAnotherCoffer", [](Corrupter& v) {
       v.point(target_link_of(v.entry("/box/small")), Pointer(v.inode("/top"), S_IFREG >> 12));
     }, &fault::kTarget, "/box/small", {"/box/small"}, {"/box/small"}},
    {"NestedFile", [](Corrupter& v) { v.scribble(v.inode("/box/dir/inner/note"), kInodeBytes); },
     &fault::kNoFile, "/box/dir/inner/note", {"/box/dir/inner/note"}, {"/box/dir/inner/note"}},
  };
}
// clang-format on

}  // namespace

std::vector<DamageCase> coffer_damage_cases() {
  std::vector<DamageCase> list;
  for (const auto& group : {of_headers(), of_gates(), of_ownership()}) {
    list.insert(list.end(), group.begin(), group.end());
  }
  for (DamageCase& damage_case : list) damage_case.sample = Sample::kCoffers;
  return list;
}

}  // namespace pmfuse
