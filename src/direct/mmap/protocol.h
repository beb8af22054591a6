// How a program gets a file's own pages from the daemon: one ioctl, with these messages.
//
//   program                                          daemon
//   kHello                                     -->   names the pool, a token and a challenge
//   opens the pool, and checks the mount's proof
//   answers the challenge; locks the token
//   sets O_DIRECT on the file; kMap            -->   turns the kernel's cache of the file off,
//                                                    and prepares the pages (volume/mapping/)
//   maps each piece of the pool; kPieces for more
//   closes the pool
//
// Proofs and tokens are locks on bytes of the pool (media/device/pool_lock.h). Any user can serve a
// FUSE mount that answers like this, so the program goes on only if someone who can write the pool
// vouches for the mount's device number. The daemon serves only a thread that can write it too.
//
// The program need not be an attached client. After kMap it needs the daemon only for more pages.
#pragma once

#include <sys/ioctl.h>

#include <array>
#include <climits>

#include "media/device/mapped_medium.h"
#include "volume/mapping/mapping.h"

namespace pmfuse {

struct MappingMessage {
  static constexpr std::uint32_t kVersion = 1;
  enum Kind : std::uint32_t {
    kHello,
    kPromise,   // This open has O_DIRECT now, and no shared mapping through the kernel.
    kWithdraw,  // The promises are void, unless the file has been mapped meanwhile.
    kMap,       // Includes that promise.
    kPieces,
    kMapPrivately,  // The kernel is about to make a private mapping of this open.
    kSettle,        // A mapping has gone.
  };

  std::uint32_t version = kVersion;
  Kind kind = kHello;
  // 0 for the ioctl's own file. A mapping outlives its descriptor, so any directory of the mount
  // also takes messages about a file that is mapped already.
  Ino file = 0;
  std::uint64_t token = 0;
  MappingWish wish;
  bool has_private_mappings = false;
  // The program cannot speak for all who use the promised opens, so the file gets no lease.
  bool is_shared = false;

  // The answer.
  int error = 0;
  bool bypasses_cache = false;   // The file does, so the kernel must not map it shared.
  bool is_cached_open = false;   // The kernel would cache what this open reads, but for O_DIRECT.
  bool has_other_opens = false;  // Of that kind.
  bool flushes_caches = false;   // The CPU's caches are not persistent.
  PoolKind pool_kind = PoolKind::kOrdinaryFile;
  bool has_large_granules = false;  // The pool can only be mapped an extent at a time.
  std::uint64_t challenge = 0;
  std::uint32_t piece_count = 0;
  std::array<Range, 256> pieces{};
  std::array<char, PATH_MAX> text{};  // The pool's path, or the reason for the error.
};
inline constexpr unsigned kMappingIoctl = _IOWR(0xb9, 0x74, MappingMessage);

// The nonces of the two sides' proofs.
constexpr std::uint64_t mount_nonce(dev_t device) { return 3ULL << 57 | device % (1ULL << 57); }
constexpr std::uint64_t mapper_nonce(uid_t user, pid_t thread) {
  return 1ULL << 58 | std::uint64_t{user} << 22 | static_cast<std::uint64_t>(thread);
}

}  // namespace pmfuse
