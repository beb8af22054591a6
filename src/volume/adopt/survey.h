// Reads the metadata of a subtree, to learn what a coffer of its own would need and what stands in
// the way of one. Its coffer is frozen, and has no record pending.
#pragma once

#include <bitset>
#include <unordered_map>
#include <unordered_set>

#include "core/fs/file_system.h"
#include "format/held_coffer.h"

namespace pmfuse {

// Which shared pages have more than one of their links in the subtree.
class SharedWithin {
 public:
  // False if the page has been met before.
  bool add(Offset page);
  bool contains(Offset page) const;

 private:
  struct Pages {
    std::bitset<kPagesPerExtent> once;
    std::bitset<kPagesPerExtent> again;
  };
  std::unordered_map<std::uint32_t, Pages> by_extent_;
};

// Paths are from the top, so each is empty or starts with a slash.
struct TreeSurvey {
  std::uint64_t inodes = 0;
  std::uint64_t extents = 0;  // For the copy. Its name indexes differ, so this is a little high.
  std::vector<Gate> gates;
  SharedWithin shared;
  bool needs_clones = false;  // It has such pages, or a snapshot.

  std::optional<std::string> linked_outside;  // A file that has another name outside.
  std::vector<Offset> held;
  std::string held_path;  // Of one of those: a file if there is one, and else the deepest.
};

// `held` has the coffer's inodes to which there are references. Throws Damage.
TreeSurvey survey_subtree(const FileSystem& fs, Offset top, const std::unordered_set<Offset>& held);

// From the coffer's root. Throws Damage.
std::string path_in_frozen_coffer(const FileSystem& fs, Offset directory);

}  // namespace pmfuse
