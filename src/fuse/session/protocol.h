// The parts of the kernel's protocol that libfuse hides or, in some versions, does not speak.
// A request that some libfuse does not know is translated into one that they all do, and its reply
// is translated back, so the handlers are the same whichever libfuse there is.
#pragma once

#include <sys/uio.h>

#include <cstdint>
#include <ctime>
#include <optional>
#include <span>
#include <string_view>

struct fuse_in_header;

namespace pmfuse {

// The request that this thread is serving, as the kernel sent it. Null on a thread that serves
// none.
inline thread_local const fuse_in_header* current_request = nullptr;

// Rewrites the current request in place, before libfuse sees it, and returns its new length.
// TMPFILE becomes a CREATE whose flags have O_TMPFILE, STATX becomes a GETATTR, and SETXATTR loses
// the field that kernel_asks_to_clear_set_id() then gives.
std::size_t translate_request(std::span<std::byte> request);

// For a handler of GETATTR, before it replies. The reply has it if the request was a STATX.
void offer_birth_time(timespec time);

// Adds the features that libfuse leaves out of the replies to INIT, OPEN and CREATE, and gives a
// STATX its own kind of reply.
void amend_reply(std::span<iovec> reply);

// Those that amend_reply() has added to the reply to INIT. After a restart they are not up for
// choice, since the kernel has had its answer.
std::uint64_t agreed_features();
void set_agreed_features(std::uint64_t features);

// From Linux 6.6 the kernel can make a shared mapping of an open that bypasses its cache, if it is
// asked before the reply to INIT.
void ask_to_map_uncached_opens();
bool kernel_maps_uncached_opens();

// True if the mount can be idmapped. The kernel then sends a uid and a gid only with a request that
// makes an inode, and those are the inode's. It does so on the plain mount too. Known after INIT.
bool kernel_hides_callers();

// Before Linux 6.16 the kernel counts a page as written back once it has queued a copy, and nothing
// but fsync and close waits for the daemon. Known after INIT.
bool kernel_only_queues_writeback();
// Before Linux 6.11, notify_store() could leave old kernel memory after the end of the file
// (CVE-2024-44947). The first protocol version that proves a later kernel is that of 6.12.
bool kernel_stores_pages_safely();

// Answers the current request, which libfuse has not seen.
void reply_with_error(int device, int error);

// Has the kernel look the name up again at its next use. Before Linux 6.2 it drops the entry
// instead.
void notify_expire_entry(int device, std::uint64_t directory, std::string_view name);

// Puts the start of a file into the page cache. It waits for the locks of those pages.
void notify_store(int device, std::uint64_t ino, std::span<const iovec> content);
// Sends FUSE_NOTIFY_PRUNE, which older kernels refuse.
void notify_prune(int device, std::span<const std::uint64_t> inodes);

// Whether the kernel wants the current WRITE, SETATTR or SETXATTR to clear set-id bits, if that is
// known.
std::optional<bool> kernel_asks_to_clear_set_id();

// Whether the current READDIR or READDIRPLUS is for a directory opened with O_NOATIME.
bool lists_without_atime();

// True of a READ or WRITE whose copying takes longer than waking a thread.
bool moves_bulk_data(const fuse_in_header& request);

// True if the current request may leave the daemon holding more memory, and can be refused without
// losing data. A WRITE is left to its handler, which has pages to drop if it refuses.
bool may_keep_memory();

// True of a WRITE of dirty pages.
bool is_writeback(const fuse_in_header& request);

// True of FORGET, and of the RELEASE that one may be waiting for.
bool gives_references_back(std::uint32_t opcode);

inline constexpr std::uint32_t kOpcodeCount = 64;
// Such as "lookup"; "other" for those that a mount has no use for.
std::string_view name_of_opcode(std::uint32_t opcode);

}  // namespace pmfuse
