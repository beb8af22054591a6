// Building name indexes, or parts of them, out of entries that are already in the pool.
//
// Relinking entries cannot be atomic. So the link above them is first marked as broken, and a run
// that finds it so collects the entries again by their keys.
#pragma once

#include <span>

#include "check/editor.h"

namespace pmfuse {

struct IndexParts {
  std::vector<IndexEntry> entries;
  std::vector<Offset> nodes;
};

// All that lies below a link of an index that a survey has found sound.
IndexParts list_index(const Pool& pool, Offset link);
// The first that a link of any index leads to. It may not be an entry at all.
std::optional<Offset> first_entry_of(const Pool& pool, Offset link);

class IndexBuilder {
 public:
  explicit IndexBuilder(Editor& editor) : editor_(editor) {}

  // Plans to make the index at `root_link` hold just these entries.
  void replace(Offset root_link, std::vector<IndexEntry> entries);
  // Plans to add entries with new keys to a sound index.
  void add(Offset root_link, std::vector<IndexEntry> entries);

  // The first step, which is durable on return. From here on the old nodes may be reused.
  void break_links();
  // The second. It cannot fail for lack of space: without nodes, chains just get longer.
  void build();

 private:
  struct Job {
    Offset link;
    int depth;
    std::vector<IndexEntry> entries;  // In key order.
  };

  void add_below(Offset link, int depth, std::span<const IndexEntry> entries);
  Pointer build_subtree(std::span<const IndexEntry> entries, int depth);

  Editor& editor_;
  std::vector<Job> jobs_;
};

}  // namespace pmfuse
