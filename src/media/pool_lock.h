// One writer, or many readers, to a pool.
//
// The lock is flock(2): it belongs to the open file, so it survives a fork and dies with the last
// process that has the file. Whoever finds it taken must choose between refusing and waiting,
// because umount returns while the old daemon still has work to do, and before it even knows.
//
// So a holder leaves a calling card: an open-file-description lock on one byte far beyond the end
// of the pool, whose position spells out who it is and what it is doing. A card needs no write to
// the pool and no file elsewhere, is seen from every namespace, and cannot go stale.
//
// A direct client shares the pool with its daemon, and may outlive it. Its card is its lock: it
// lasts until the last mapping goes, and whoever takes the pool next waits for all such cards.
#pragma once

#include <chrono>
#include <string>

#include "base/result.h"
#include "media/mapped_medium.h"

namespace pmfuse {

// Locks the pool that is open as `fd`. Fails with EBUSY: promptly if the holder means to stay, and
// after `wait` if it is leaving but has not left. `path` is for messages.
Outcome<> lock_pool(int fd, const std::string& path, bool shared, std::chrono::milliseconds wait);

Outcome<> lock_pool_as_client(int fd, const std::string& path);

// Only a file that is open for writing can take a write lock. So one on a byte that the other side
// has chosen at random shows that this process can write the very pool that the other has open.
[[nodiscard]] bool prove_write_access(int fd, std::uint64_t nonce);
bool has_proved_write_access(int fd, std::uint64_t nonce);

// Replaces the calling card of the lock's holder.
void announce_use(int fd, PoolUse use);

}  // namespace pmfuse
