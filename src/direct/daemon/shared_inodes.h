// What the mount needs to know and to say about an inode that direct clients may be using.
#pragma once

#include "direct/daemon/sharing.h"

namespace pmfuse {

// The inode's attributes, if a client that holds it has issued that token for it and for that user.
// The token is then spent. Otherwise ESTALE.
Result<Stat> spend_reopen_token(Engine& engine, Ino ino, std::uint64_t token, std::uint32_t uid);
// +1. The inode, even if it has no name, provided that some process holds it. Otherwise ESTALE.
Result<Stat> lookup_held(Engine& engine, Ino ino);
// Lets the daemon give a first name to a file that a client has made with none.
Result<> make_linkable(Engine& engine, Ino ino);

// Must come before an inode that the daemon holds is leased. Returns its type. It waits for nobody,
// and gives EAGAIN instead.
Result<mode_t> prepare_lease(Volume& volume, Sharing& sharing, Ino ino);

}  // namespace pmfuse
