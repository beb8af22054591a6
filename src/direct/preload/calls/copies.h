// copy_file_range, FICLONE and FICLONERANGE.
//
// Only the daemon shares pages, and of these calls only the first reaches it. So a clone is checked
// as XFS would check it, and then made by copy_file_range. Between direct files a little data is
// copied on the spot, which is far quicker than converting both descriptors.
#pragma once

#include <linux/fs.h>

namespace pmfuse::preload {

inline bool is_clone_request(unsigned request) {
  return request == FICLONE || request == FICLONERANGE;
}

// Serves such a request. `kernel` is libc's ioctl.
int clone_file(int to, unsigned request, unsigned long argument,
               int (*kernel)(int, unsigned long, ...));

}  // namespace pmfuse::preload
