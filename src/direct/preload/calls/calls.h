// The functions and state that several files of wrappers share.
#pragma once

#include <sys/stat.h>
#include <sys/types.h>

#include "direct/preload/interpose.h"

namespace pmfuse::preload {

// Opens the file directly, or returns an empty Answer if the kernel must.
Answer direct_open(int directory, const char* path, int flags, mode_t mode);
// Clears the slot of a number that the kernel has just given out, in case the number's last close
// bypassed the wrappers. Returns `fd`. One from an open `is_private` (shadows.h).
int note_new_descriptor(int fd, bool is_private = false);

// Held across a fork, before the library's other locks.
void lock_mappings();
void unlock_mappings();
void forget_missing_mappings();  // In the child.
// For F_SETFL: the descriptor of a file that is mapped directly must keep O_DIRECT.
int flags_to_set(int fd, int flags);

// Set once the program has mapped a file for writing.
extern constinit std::atomic<bool> has_writable_file_mapping;

}  // namespace pmfuse::preload
