// Walks a tree that is in use, through ordinary calls, with a reference to each directory on the
// way down and to no other.
#pragma once

#include "volume/volume.h"

namespace pmfuse {

// Visits the directories below `top`, and its regular files too if `with_files`. The path is from
// `top`, and starts with a slash. `visit` may call the engine, and returns whether to go inside.
// What goes away meanwhile, or is too damaged to read, is passed over. No access time changes.
Result<> walk_live_tree(Volume& volume, Ino top, bool with_files,
                        absl::FunctionRef<bool(const Stat&, std::string_view path)> visit);

}  // namespace pmfuse
