// One pass over a coffer, which writes nothing: what is wrong, and a plan that would put it right.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "check/home_state.h"
#include "check/progress.h"
#include "check/space_maps.h"

namespace pmfuse {

struct IndexEntry {
  std::uint64_t key;
  Offset offset;
  auto operator<=>(const IndexEntry&) const = default;
};

struct DataPage {
  std::uint64_t index;
  Offset offset;
  auto operator<=>(const DataPage&) const = default;
};

struct InodeEdit {
  InodeImage image;
  unsigned twin;  // The one to write.
};

struct Plan {
  // Mending. None of it needs space, except for the nodes of the new indexes.
  std::map<Offset, std::uint64_t> words;  // In the header and the intent slots.
  bool space_differs = false;             // The maps or the extent table are not the claims.
  std::vector<std::pair<Offset, Pointer>> links;
  std::map<Offset, InodeEdit> inodes;
  std::map<Offset, std::vector<IndexEntry>> indexes;  // By root link: all that each should hold.
  std::map<Offset, CofferId> destroyed_directories;   // A gate has its coffer, others kNoCoffer.

  // Adopting. What is cut off stays claimed.
  std::vector<Offset> orphans;
  std::map<Offset, std::vector<DataPage>> remnants;  // By the inode that the maps name.
  std::vector<CofferId> lost_coffers;

  // Finishing.
  std::vector<Offset> stale_links;  // Their latest words differ from their durable ones.

  bool needs_mending() const {
    return space_differs || !words.empty() || !links.empty() || !inodes.empty() ||
           !indexes.empty() || !destroyed_directories.empty();
  }
  std::size_t adoptions() const { return orphans.size() + remnants.size() + lost_coffers.size(); }
};

struct FoundGate {
  Offset inode;
  CofferId child;
  std::string path;
};

struct Survey {
  Territory territory;
  HomeState state;
  Claims claims;
  Plan plan;
  std::vector<Finding> errors;
  std::vector<FoundGate> gates;
  std::set<std::uint32_t> foreign_extents;  // Where the pointers that leave the territory lead.
  std::uint64_t generation_max = 0;
  std::uint64_t reclaimable_bytes = 0;
  FsckUsage usage;
};

enum class Depth {
  kReachable,  // Only what pointers lead to.
  kSalvage,    // After damage, also what is allocated and cut off.
};

// Sealed intents must have been replayed.
Survey survey_coffer(const Territory& territory, const Neighbours& neighbours, Depth depth,
                     ProgressCounter& progress);

}  // namespace pmfuse
