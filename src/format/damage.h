// What reading a pool throws when its bytes make no sense. Bytes from a pool are untrusted, and
// any of them can be wrong, so this is an exception: it is caught once, where the engine turns it
// into EIO and a log line, or where fsck records it.
#pragma once

#include "media/medium.h"

namespace pmfuse {

struct Damage {
  Offset offset;     // Where the bad bytes are.
  const char* what;  // A string literal, such as "bad inode checksum".
};

}  // namespace pmfuse
