// The two things that a client of a direct coffer must leave to the kernel. Both are slow, and both
// must be done outside Session::call().
#pragma once

#include <string>

#include "client/open_file.h"
#include "direct/attachment.h"

namespace pmfuse::client {

// For kLeavesTheTree: the same place as `path`, by a way that stays inside the coffer, or EXDEV.
// `follows` says whether a symlink at the end counts.
Result<std::string> path_within(const Attachment& attachment, std::string_view path, bool follows);

// For kUseTheMount: runs a system call on a descriptor for the file, at the file's offset, and
// returns what it does. With `moves_offset` the file's offset follows the descriptor's.
Result<long> through_mount(Attachment& attachment, OpenFile& file, bool moves_offset,
                           absl::FunctionRef<long(int fd)> system_call);

}  // namespace pmfuse::client
