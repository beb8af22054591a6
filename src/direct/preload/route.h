// The steps that every direct call takes: find the file or directory, keep it from being closed,
// open an Attachment::Call, and run the call on the coffer's Vfs.
//
// Each on_...() function returns an Answer. An empty Answer means that the kernel must make the
// call: the descriptors that the call names have been converted, nothing else has changed, and the
// wrapper hands the call to libc.
#pragma once

#include <absl/functional/function_ref.h>

#include "direct/preload/call_stats.h"
#include "direct/preload/descriptor_table.h"
#include "direct/preload/interpose.h"
#include "direct/preload/mount_table.h"
#include "direct/preload/reentry.h"
#include "direct/preload/shadows.h"
#include "direct/vfs/vfs.h"

namespace pmfuse::preload {

using client::At;
using client::OpenFile;
using client::Vfs;

// What a direct call gives: the number to return, or an errno.
struct DirectResult : Result<long> {
  DirectResult(long value) : Result<long>(value) {}
  DirectResult(tl::unexpected<int> error) : Result<long>(error) {}
  DirectResult(const Result<>& result)
      : Result<long>(result ? Result<long>(0) : refuse(result.error())) {}
  template <std::integral Number>
  DirectResult(const Result<Number>& result)
      : Result<long>(result ? Result<long>(*result) : refuse(result.error())) {}
};

inline Answer fail(int error) {
  errno = error;
  return -1;
}

// How a call locks its Description. Calls that use the offset are exclusive.
enum class LockMode { kShared, kExclusive };
using FileCall = absl::FunctionRef<DirectResult(Vfs&, OpenFile&)>;
Answer on_direct_file(int fd, CallKind kind, LockMode lock_mode, FileCall call);

// True if the library serves calls on `fd`.
inline bool is_served(int fd) {
  const Description* const slot = slot_of(fd);
  if (slot == nullptr || !is_in_program()) return false;
  if (slot == kConvertedSlot) count(FallbackReason::kConverted);
  return is_direct(slot);
}

inline Answer on_file(int fd, CallKind kind, LockMode lock_mode, FileCall call) {
  return is_served(fd) ? on_direct_file(fd, kind, lock_mode, call) : Answer();
}

// For two descriptors with different descriptions in one coffer. If the Answer is empty, converting
// them is left to the caller.
using FilesCall = absl::FunctionRef<DirectResult(DirectCoffer&, OpenFile& from, OpenFile& to)>;
Answer on_files(int from, int to, CallKind kind, FilesCall call);

// Like on_file(), for the shadow of a regular file, if `fd` has one.
Answer on_shadow(int fd, CallKind kind, LockMode lock_mode, FileCall call);

// For fchmod and its like, which take the inode as a path but refuse an O_PATH descriptor.
using PathCall = absl::FunctionRef<DirectResult(Vfs&, At)>;
Answer on_inode(int fd, CallKind kind, PathCall call);

Answer on_path(int directory, const char* path, CallKind kind, PathCall call);
Answer on_paths(int from_directory, const char* from, int to_directory, const char* to,
                absl::FunctionRef<DirectResult(Vfs&, At, At)> call);

// The steps of on_path, which open runs one by one. run_on_target() needs a ReentryGuard. The other
// two are called after the guard has ended.
DirectResult run_on_target(const Target& target,
                           absl::FunctionRef<DirectResult(DirectCoffer&, At)> call);
Answer to_answer(const DirectResult& result, CallKind kind);
Answer leave_to_kernel(int directory, const char* path);

// An error code that the program never sees, like those of direct/vfs/vfs.h: only the kernel has
// this form of the call.
inline constexpr int kNotServed = EBADE;

}  // namespace pmfuse::preload
