// How a direct client points the kernel at an inode that it holds, when no path will do: it looks
// up a name that carries the inode's number and its coffer's secret. Such a name works in any
// directory of the mount, and is in no listing.
#pragma once

#include <sys/ioctl.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace pmfuse {

struct ClientName {
  enum class Purpose : char {
    kFind = 'f',   // Leads to the inode.
    kAdmit = 'a',  // Leads nowhere, but this thread will pass its next permission check there.
  };

  static std::optional<ClientName> parse(std::string_view text);
  std::string text() const;

  Purpose purpose;
  std::uint64_t ino;
  std::uint64_t secret;
};

// On an open file of a direct coffer: counts it as one that may have pages, until it is closed.
inline constexpr unsigned kCountAsCachedIoctl = _IO(0xb9, 0x71);

}  // namespace pmfuse
