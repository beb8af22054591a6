// Copying one file's content and attributes, with the caller's own rights.
#pragma once

#include "tools/pmfusectl/tree_walk.h"

namespace pmfuse {

// Makes `name` a file of the same type and content, but for a directory's entries, that only its
// owner can use. `on_copied` hears of each stretch of data, and can end the copy.
Outcome<> make_copy(const WalkedFile& from, const Descriptor& directory, const std::string& name,
                    absl::FunctionRef<Outcome<>(std::uint64_t)> on_copied);

// The owner, xattrs, ACLs, mode and times. False if the caller may not give some of them. Nobody
// else may be able to reach `directory`.
Outcome<bool> copy_attributes(const WalkedFile& from, const Descriptor& directory,
                              const std::string& name);

}  // namespace pmfuse
