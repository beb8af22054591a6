// What the files of stand-ins share.
#pragma once

#include <sys/stat.h>
#include <sys/types.h>

#include "preload/interpose.h"

namespace pmfuse::preload {

// Serves an open, or gives no answer.
Answer direct_open(int directory, const char* path, int flags, mode_t mode);
// For a number that the kernel has just given out, whose last close we may not have seen.
int note_new_descriptor(int fd);

// Set once the program has mapped a file for writing.
extern constinit std::atomic<bool> has_writable_file_mapping;

}  // namespace pmfuse::preload
