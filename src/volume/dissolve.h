// Merging a coffer into the one that holds it. No object moves (format/dissolve.h), so every inode
// keeps its number, and files may stay open or mapped: their references go to the parent.
#pragma once

#include "volume/volume.h"

namespace pmfuse {

// Makes the coffer of that name an ordinary directory, while calls in it and in its parent wait.
// That is durable on return. EBUSY if it has direct clients, and EDQUOT if the parent's quota has
// no room for it. The caller is in no call.
Outcome<> dissolve_coffer(Volume& volume, Ino directory, std::string_view name);

}  // namespace pmfuse
