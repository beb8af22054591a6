// When a file loses its setuid and setgid bits. The rules are the kernel's, but it leaves them to
// the daemon (KILLPRIV_V2) in return for not asking about security.capability before each write.
#pragma once

#include "fuse/request.h"

namespace pmfuse {

// The bits that the file loses if the caller changes its content or its owner.
std::uint32_t set_id_bits_at_stake(Request request, const Stat& file);

// Call before changing a file's content. Drops those bits, unless the caller may keep them.
Result<> clear_set_id_for_write(Request request, Ino ino);

// Root, or a member of the group: one who may leave a setgid bit on the group's files.
bool speaks_for_group(Request request, gid_t group);

}  // namespace pmfuse
