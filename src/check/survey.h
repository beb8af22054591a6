// One pass over a pool, which writes nothing: what is wrong, and a plan that would put it right.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "check/fsck.h"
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
  std::map<Offset, std::uint64_t> words;  // State words and intent headers.
  bool space_differs = false;             // The maps or the extent table are not the claims.
  std::vector<std::pair<Offset, Pointer>> links;
  std::map<Offset, InodeEdit> inodes;
  std::map<Offset, std::vector<IndexEntry>> indexes;  // By root link: all that each should hold.
  std::vector<Offset> destroyed_directories;

  // Adopting. What is cut off stays claimed.
  std::vector<Offset> orphans;
  std::map<Offset, std::vector<DataPage>> remnants;  // By the inode that the maps name.

  // Finishing.
  std::vector<Offset> stale_links;  // Their latest words differ from their durable ones.

  bool needs_mending() const {
    return space_differs || !words.empty() || !links.empty() || !inodes.empty() ||
           !indexes.empty() || !destroyed_directories.empty();
  }
  bool needs_adopting() const { return !orphans.empty() || !remnants.empty(); }
};

struct Survey {
  Claims claims;
  Plan plan;
  std::vector<Finding> errors;
  std::uint64_t reclaimable_bytes = 0;
  FsckUsage usage;
};

// The words that describe the pool as a whole.
struct PoolState {
  explicit PoolState(const Pool& pool);

  // True if a mount that did not end cleanly may have stored a latest word in that epoch.
  bool is_unclean_epoch(Epoch stored) const;

  std::optional<std::uint64_t> generation_limit;  // Nothing if the word is damaged.
  Epoch epoch = kNoEpoch;
  Epoch unclean_since = kNoEpoch;
  bool is_marked = false;
  std::map<Offset, std::uint64_t> corrections;
  std::vector<Finding> errors;  // In those words, the intent slots and the extent table.

  bool is_clean() const { return unclean_since == kNoEpoch; }
};

// Sealed intents must have been replayed. `progress` may be empty.
Survey survey_pool(const Pool& pool, const PoolState& state,
                   const std::function<void(const FsckProgress&)>& progress, unsigned pass);

}  // namespace pmfuse
