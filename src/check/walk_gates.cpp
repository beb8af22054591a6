// Gates. A gate and the header of its coffer point to each other, so either can mend the other.
// The walk does not pass through: it notes the gate, and the coffer gets a survey of its own.
#include <algorithm>

#include "check/walker.h"

namespace pmfuse {

bool Walker::has_gate_to(CofferId child) const {
  return std::ranges::count(survey_.gates, child, &FoundGate::child) != 0;
}

// False if it has to become a plain directory.
bool Walker::visit_gate(Offset inode, CofferId child, Place place) {
  if (child == territory_.id || child == pool_.root_coffer() || has_gate_to(child) ||
      neighbours_.judge(inode, child) == GateStanding::kDenied) {
    return false;
  }
  survey_.gates.push_back({inode, child, path_of(place)});
  return true;
}

// For an inode that is destroyed: the coffer that it stood for, or kNoCoffer.
CofferId Walker::recall_gate(Offset inode, Place place) {
  const auto gate = neighbours_.gates.find(inode);
  const bool is_gate = gate != neighbours_.gates.end() && visit_gate(inode, gate->second, place);
  return is_gate ? gate->second : kNoCoffer;
}

// Whatever a gate holds is hidden by its coffer. Once it is cut off, salvage finds it.
void Walker::empty_gate(const Directory& gate) {
  const Offset link = root_link_of(gate.inode);
  searched_.insert(link);
  if (!gate.is_destroyed) {
    if (follow(link, gate.place) == Pointer()) return;
    report(fault::kGateEntries, link, gate.place);
  }
  plan_.links.emplace_back(link, Pointer());
}

// The gate of a deleted coffer is a leak like any other, and its id may have been used again.
bool Walker::is_stale_gate(Offset inode, const PmAttributes& attributes) const {
  return is_gate(attributes) &&
         neighbours_.judge(inode, attributes.device) != GateStanding::kConfirmed;
}

// No crash leaves such a gate, since its name and the header's link change in one intent.
std::vector<Offset> Walker::unreached_gates() const {
  std::vector<Offset> gates;
  for (const auto& [inode, child] : neighbours_.gates) {
    if (has_gate_to(child) || !pool_.can_hold(inode, kInodeBytes)) continue;
    const Claim slot = Claim::inode(inode);
    const bool is_destroyed = !recover_inode(pool_, inode) && may_be_live(slot);
    if (!claims_.has(slot) && (is_destroyed || is_gate_to(pool_, inode, child))) {
      gates.push_back(inode);
    }
  }
  return gates;
}

void Walker::adopt_gate(Offset inode) {
  const Place place{.entry = inode};
  if (recover_inode(pool_, inode)) return adopt_with_ancestors(inode);
  if (!claim(Claim::inode(inode), place)) return;
  plan_.orphans.push_back(inode);
  visit_destroyed_directory(inode, place);
  walk_queued_directories();
}

void Walker::settle_mode() {
  if (state_.mode != CofferMode::kDirect || survey_.gates.empty()) return;
  report(fault::kDirectParent, mode_at(territory_.id), {});
  plan_.words[mode_at(territory_.id)] = seal(static_cast<std::uint64_t>(CofferMode::kSync));
}

}  // namespace pmfuse
