// Finding who is in a coffer without disturbing them.
//
// The one way to make every kernel let go of a subtree is to invalidate the name at its top. That
// also detaches whatever is mounted inside, for good, and hides the path of a working directory
// until the next lookup. So before doing it the daemon looks in /proc, as fuser(1) does.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "volume/volume.h"

namespace pmfuse {

// Such as "process 123 (bash)", for its directory in /proc.
std::string name_of_process(const std::string& process);

// Such as "process 123 (bash) has its working directory there". `device` is the mount's. It sees
// only the processes that it may trace, and not their mappings. It sends the mount no request.
std::optional<std::string> find_user(Volume& engine, dev_t device, CofferId coffer);

struct SubtreeUser {
  std::string text;
  std::string link;  // In /proc, to the file that is in use. Empty for a mount.
};
// The same for any subtree. The path of its `top` is from the pool's root, and without one no mount
// is found.
std::optional<SubtreeUser> find_user_of_subtree(dev_t device, const Result<std::string>& top,
                                                absl::FunctionRef<bool(Ino)> is_inside);

}  // namespace pmfuse
