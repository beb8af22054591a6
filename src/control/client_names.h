// How a direct client points the kernel at an inode that it holds, when no path will do: it looks
// up a name that carries the inode's number and a token (ReopenToken in direct/shared/block.h).
// Such a name works in any directory of the mount, and is in no listing. Others can see it only
// after the lookup, which has spent the token. fuse/reopen_grants.h has the daemon's side.
#pragma once

#include <sys/ioctl.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace pmfuse {

struct ClientName {
  static std::optional<ClientName> parse(std::string_view text);
  std::string text() const;

  std::uint64_t ino;
  std::uint64_t token;
};

// A client name leads to a directory with at least this inode number. The client may use one of its
// entries, once: the first as any other name, the second with O_CREAT, or the third to give a file
// its first name.
inline constexpr std::uint64_t kFirstGrantDirectory = 1ULL << 63;
inline constexpr char kEntryToFind[] = "found";
inline constexpr char kEntryToCreate[] = "opened";
inline constexpr char kEntryToLink[] = "unnamed";

// On an open file: ends its lease, and brings the kernel's idea of its size up to date. After the
// second it gets no other lease until it has been closed.
inline constexpr unsigned kEndLeaseIoctl = _IO(0xb9, 0x71);
inline constexpr unsigned kForbidLeaseIoctl = _IO(0xb9, 0x72);
// On an open file, with its descriptor as the argument: gives 1 if no process has another for it.
inline constexpr unsigned kIsOnlyDescriptorIoctl = _IO(0xb9, 0x73);
// On an open file, with an inode number as the argument: gives 1 if both are in one coffer.
inline constexpr unsigned kIsSameCofferIoctl = _IO(0xb9, 0x75);

}  // namespace pmfuse
