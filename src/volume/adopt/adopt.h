// Making a coffer of an existing directory. Its inodes share pages with their neighbours, so they
// cannot change hands: the tree is copied, and its inode numbers change.
//
//   survey     The parent is frozen, and the tree is checked and measured (survey.h).
//   close      Nobody can get into it any more (closed_subtree.h), so the parent thaws. One that is
//              shared stays frozen until the swap, since its clients would not wait.
//   copy       A coffer with no gate is filled (snapshot/tree_copy.h). After a crash it is freed.
//   swap       One intent points the name at a gate, and each inner coffer at the copy of its gate.
//              This is the commit point.
//   teardown   The old tree is freed (snapshot/teardown.h). After a crash reclaim does that.
#pragma once

#include <functional>

#include "volume/volume.h"

namespace pmfuse {

// What keeps a directory from being adopted just now.
struct SubtreeUse {
  std::vector<Ino> held;          // Sorted. Empty unless it is in use.
  std::vector<CofferId> coffers;  // Those whose gates are in it.
  std::string path;               // Of the directory, from its coffer's root.
  bool is_by_client = false;
};

// Is told now and then how many inodes have been copied, and of how many. True ends it with EINTR.
using AdoptionProgress = std::function<bool(std::uint64_t done, std::uint64_t total)>;

// It is durable on return, and after a failure nothing has changed. It gives EBUSY, and fills in
// `use`, if anybody has a reference in the tree. The caller is in no call.
Outcome<CofferId> adopt_directory(
    Volume& volume, Ino directory, std::string_view name, const CofferSettings& settings,
    SubtreeUse& use,
    const AdoptionProgress& gives_up = [](std::uint64_t, std::uint64_t) { return false; });

}  // namespace pmfuse
