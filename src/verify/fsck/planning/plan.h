// Turning a coffer's defects, and what salvage has found, into a plan of repairs.
//
// A plan is plain data, and all that the repairer knows of what is wrong. The plan says what to
// store; repairing/repair.h owns the order of the stores.
#pragma once

#include "verify/fsck/checking/defects.h"

namespace pmfuse {

struct DataPage {
  std::uint64_t index;
  Offset offset;
  unsigned tag = 0;
  bool needs_copy = false;  // It lies in a whole extent that its file keeps.
  auto operator<=>(const DataPage&) const = default;
};

// Data pages that have lost their link, by the inode that the maps name as their owner, or if they
// name none, by the first page.
using OrphanData = std::map<Offset, std::vector<DataPage>>;

struct SalvagedObjects {
  std::vector<Offset> orphans;  // Inodes that no name leads to.
  OrphanData orphan_data;
};

struct InodeEdit {
  InodeImage image;
  unsigned twin;  // The twin to write.
};

struct RepairPlan {
  // Step 1, fixing. Only the nodes of the new indexes need space.
  std::map<Offset, std::uint64_t> words;  // To store in place.
  bool space_differs = false;             // Write the claims to the maps and the extent table.
  std::vector<std::pair<Offset, Pointer>> links;
  std::map<Offset, InodeEdit> inodes;
  std::map<Offset, std::vector<IndexEntry>> indexes;  // By root link: all that each should hold.
  std::map<Offset, CofferId> destroyed_directories;   // A gate has its coffer, others kNoCoffer.

  // Step 2, adopting into lost+found. These objects are claimed, so step 1 keeps them allocated.
  std::vector<Offset> orphans;
  OrphanData orphan_data;
  // Of the files with pages to copy. Only the wrong count shows that such pages are lost, so it is
  // corrected after the copy.
  std::map<Offset, std::uint64_t> late_page_counts;
  std::vector<CofferId> lost_coffers;  // Added by the check of the whole pool.

  // Step 3, finishing.
  std::vector<Offset> stale_links;  // Links whose latest word is to be cleared.

  bool needs_fixing() const {
    return space_differs || !words.empty() || !links.empty() || !inodes.empty() ||
           !indexes.empty() || !destroyed_directories.empty();
  }
  std::size_t adoptions() const {
    return orphans.size() + orphan_data.size() + lost_coffers.size();
  }
};

RepairPlan plan_repairs(const CofferScope& scope, const Defects& defects, SalvagedObjects salvaged);

}  // namespace pmfuse
