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

// A page of a file's data is lost. Nothing is built on file data, so the coffer goes on.
struct LostData : Damage {
  LostData(Offset lost, Offset owner) : Damage{lost, "media error"}, inode(owner) {}
  // The medium can be read, but those bytes of the file do not match their checksum.
  LostData(Offset lost, Offset owner, std::uint64_t first_byte, std::uint64_t count)
      : Damage{lost, "bad data checksum"}, inode(owner), position(first_byte), bytes(count) {}

  bool is_bad_checksum() const { return bytes != 0; }
  // What the log names once in a while: for a media error the file, since many pages fail together.
  Offset subject() const { return is_bad_checksum() ? offset : inode; }

  Offset inode;
  std::uint64_t position = 0;
  std::uint64_t bytes = 0;
};

}  // namespace pmfuse
