// One writer, or many readers, to a pool.
//
// The lock is flock(2): it belongs to the open file, so it survives a fork and dies with the last
// process that has the file. Whoever finds it taken must choose between refusing and waiting,
// because umount returns while the old daemon still has work to do, and before it even knows.
//
// So a holder leaves a calling card: an open-file-description lock on one byte far beyond the end
// of the pool, whose position spells out who it is and what it is doing. A card needs no write to
// the pool and no file elsewhere, is seen from every namespace, and cannot go stale.
#pragma once

#include <chrono>
#include <string>

#include "base/result.h"
#include "media/mapped_medium.h"

namespace pmfuse {

// Locks the pool that is open as `fd`. Fails with EBUSY: promptly if the holder means to stay, and
// after `wait` if it is leaving but has not left. `path` is for messages.
Outcome<> lock_pool(int fd, const std::string& path, bool shared, std::chrono::milliseconds wait);

// Replaces the calling card of the lock's holder.
void announce_use(int fd, PoolUse use);

}  // namespace pmfuse
