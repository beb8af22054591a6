// What the check of one coffer is told: where the coffer's pointers may lead, and what lies beyond
// its gates.
#pragma once

#include <atomic>
#include <cstdlib>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/zeroed_array.h"
#include "format/pool.h"
#include "verify/fsck/fsck.h"

namespace pmfuse {

// No coffer has this id, since extent 0 holds the superblock.
inline constexpr CofferId kNoCoffer = 0;

// An owner for each extent, at first kNoCoffer. Only the parts that are set take memory.
class OwnerArray {
 public:
  explicit OwnerArray(std::uint64_t extents) : owners_(extents) {}

  CofferId operator[](std::uint32_t extent) const { return owners_[extent].load(); }
  void set(std::uint32_t extent, CofferId owner) { owners_[extent].store(owner); }
  // The pool as that coffer may see it, from now on.
  Pool view(const Pool& whole, CofferId coffer) const { return {whole, coffer, owners_.data()}; }

 private:
  ZeroedArray<std::atomic<CofferId>> owners_;
};

struct CofferScope {
  Pool pool;  // Accepts objects only in `extents`.
  CofferId id;
  // The coffer's extents, and the extents that may prove to be its own. Sorted.
  std::vector<std::uint32_t> extents;
  std::string path;            // Of the coffer's root.
  std::optional<Offset> gate;  // What its header should point to, if that is known.
  // Errors in its committed intents. Half an operation may have cut something off.
  std::vector<Finding> bad_intents;

  // Those that the table gives it as whole, which are not among `extents`.
  std::vector<std::uint32_t> whole_extents;
  // True if nothing gives the extent an owner. Pointers may still show it to be a whole one.
  std::function<bool(std::uint32_t extent)> is_free;
  bool reads_data = false;  // Whether the data of regular files is compared with its checksums.

  bool is_root() const { return id == pool.root_coffer(); }
  Offset root() const { return root_inode_at(id); }
  // For a finding about the coffer as a whole.
  std::string name() const { return is_root() ? "" : path; }
};

// Whether the coffer that a gate names agrees that the gate is its own.
enum class GateMatch {
  kConfirmed,  // Its header points back.
  kUnopposed,  // Its header points to no gate.
  kDenied,     // There is no such coffer, or it has another gate.
};

struct ChildCoffers {
  // By gate: the coffers whose headers point into the coffer being checked.
  std::map<Offset, CofferId> gates;
  std::function<GateMatch(Offset gate, CofferId child)> match_gate;
};

}  // namespace pmfuse
