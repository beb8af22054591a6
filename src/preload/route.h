// Running one call directly: finding its file, holding it, and entering the coffer.
//
// Each of these gives the program's answer, or none. With none, the descriptors that the call names
// have been converted, nothing else has changed, and the stand-in hands the call to libc.
#pragma once

#include <absl/functional/function_ref.h>

#include "client/file_system.h"
#include "preload/atlas.h"
#include "preload/inside.h"
#include "preload/interpose.h"
#include "preload/table.h"
#include "preload/tally.h"

namespace pmfuse::preload {

using client::At;
using client::FileSystem;
using client::OpenFile;

// What a direct call gives: the number to return, or an errno.
struct Reply : Result<long> {
  Reply(long value) : Result<long>(value) {}
  Reply(tl::unexpected<int> error) : Result<long>(error) {}
  Reply(const Result<>& result) : Result<long>(result ? Result<long>(0) : refuse(result.error())) {}
  template <std::integral Number>
  Reply(const Result<Number>& result)
      : Result<long>(result ? Result<long>(*result) : refuse(result.error())) {}
};

inline Answer fail(int error) {
  errno = error;
  return -1;
}

enum class Turn { kTogether, kAlone };  // Calls that use the offset take turns.
using FileCall = absl::FunctionRef<Reply(FileSystem&, OpenFile&)>;
Answer on_direct_file(int fd, Kind kind, Turn turn, FileCall call);

// True if a call on `fd` is ours to make.
inline bool is_served(int fd) {
  const Description* const slot = slot_of(fd);
  if (slot == nullptr || !is_in_program()) return false;
  if (slot == kConvertedSlot) count(Detour::kConverted);
  return is_direct(slot);
}

inline Answer on_file(int fd, Kind kind, Turn turn, FileCall call) {
  return is_served(fd) ? on_direct_file(fd, kind, turn, call) : Answer();
}

// For fchmod and its like, which take the inode as a path but refuse an O_PATH descriptor.
using PathCall = absl::FunctionRef<Reply(FileSystem&, At)>;
Answer on_inode(int fd, Kind kind, PathCall call);

Answer on_path(int directory, const char* path, Kind kind, PathCall call);
Answer on_paths(int from_directory, const char* from, int to_directory, const char* to,
                absl::FunctionRef<Reply(FileSystem&, At, At)> call);

// The steps of on_path, for open. The first is called inside the library, and the second after it.
Reply run_on_target(const Target& target, absl::FunctionRef<Reply(DirectCoffer&, At)> call);
Answer conclude(const Reply& reply, Kind kind);
Answer leave_to_kernel(int directory, const char* path);

// A refusal that is not for the program, like those of client/file_system.h.
inline constexpr int kNotServed = EBADE;

}  // namespace pmfuse::preload
