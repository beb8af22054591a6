// The parts of the kernel's protocol that libfuse hides or, in some versions, does not speak.
// Nothing here changes the layout of a message.
#pragma once

#include <sys/uio.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

struct fuse_in_header;

namespace pmfuse {

// The request that this thread is serving, as the kernel sent it. Null on libfuse's own io_uring
// threads.
inline thread_local const fuse_in_header* current_request = nullptr;

// Adds the features that libfuse leaves out of the replies to INIT, OPEN and CREATE.
void amend_reply(std::span<iovec> reply);

// Whether a file that is open with direct_io can have a shared mapping. Known after INIT.
bool kernel_maps_direct_io();

// Call after libfuse has dispatched the current request. A libfuse 3.18 that was built without
// statx drops STATX on the floor, which would leave stat(1) waiting for ever.
void answer_if_dropped(int device);

// Sends FUSE_NOTIFY_PRUNE, which older kernels refuse.
void notify_prune(int device, std::span<const std::uint64_t> inodes);

// Whether the kernel wants the current WRITE or SETATTR to clear set-id bits, if that is known.
std::optional<bool> kernel_asks_to_clear_set_id();

// Whether the current READDIR or READDIRPLUS is for a directory opened with O_NOATIME.
bool lists_without_atime();

// True of a READ or WRITE whose copying takes longer than waking a thread.
bool moves_bulk_data(const fuse_in_header& request);

// True of FORGET, and of the RELEASE that one may be waiting for.
bool gives_references_back(std::uint32_t opcode);

inline constexpr std::uint32_t kOpcodeCount = 64;
// Such as "lookup"; "other" for those that a mount has no use for.
std::string_view name_of_opcode(std::uint32_t opcode);

}  // namespace pmfuse
