// Turns an inode that a direct client holds into a true descriptor on the mount, for the calls that
// only the kernel can serve.
#pragma once

#include <string>

#include "base/descriptor.h"
#include "base/result.h"
#include "core/fs/types.h"

namespace pmfuse {

class Attachment;

// Call it outside any Attachment::Call. `path_hint` is the absolute path that the inode last had,
// or empty, and `directory` is where it was then, or 0. The inode need have no name left. A file's
// mode need not permit `open_flags`, since the caller checked that when it first opened it; but the
// kernel opens a directory only for one who may still reach and read it, and otherwise gives
// EACCES. O_CREAT, O_EXCL, O_TRUNC, O_TMPFILE and O_NOFOLLOW are ignored, and the offset starts at
// 0. The result has the lowest free number. Only O_PATH descriptors are closed on the way, so no
// file lock is lost.
//
// ENOTCONN if the daemon has gone, and ESTALE if no path leads to the mount any more.
Result<Descriptor> reopen_on_mount(Attachment& attachment, Ino ino, int open_flags,
                                   const std::string& path_hint, Ino directory = 0);

// Links a file that the client has made with no name, at `path` from a directory of the mount. The
// kernel itself links only the unnamed files that it has made.
Result<> link_on_mount(Attachment& attachment, Ino ino, int directory, const char* path);

}  // namespace pmfuse
