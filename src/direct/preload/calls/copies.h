// copy_file_range, FICLONE and FICLONERANGE.
//
// A clone is checked as XFS would check it, and then made by copy_file_range, which is the only one
// of these calls that reaches the daemon. Between direct files the library copies or shares itself.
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
