// The lock that allows a pool one writer or many readers.
//
// The lock is flock(2). It belongs to the open file, so it survives a fork and ends with the last
// process that has the file. A process that finds the lock taken must choose between refusing and
// waiting, because umount returns while the old daemon still has work to do, and before that daemon
// knows of the unmount.
//
// So the holder also takes an owner lock (Card, in the code): an open-file-description lock on one
// byte far beyond the end of the pool, whose position encodes the holder's pid and what it is
// doing. An owner lock needs no write to the pool and no file elsewhere, is seen from every
// namespace, and cannot go stale.
//
// A direct client shares the pool with its daemon, and may outlive it. A client takes only an owner
// lock, which lasts until its last mapping goes. The next process to lock the pool waits for each
// such client until it has gone or is seen to be idle (call_counts.h). That is enough, since a
// client counts a call before it checks that its daemon lives.
//
// A program with a direct mapping can store at any time, so that wait ends only with its mapping.
#pragma once

#include <chrono>
#include <string>

#include "base/result.h"
#include "media/device/mapped_medium.h"
#include "media/device/system_files.h"

namespace pmfuse {

// Locks the pool that is open as `fd`. Fails with EBUSY: promptly if the holder means to stay, and
// after `wait` if it is leaving but has not left. `path` is for messages.
Outcome<> lock_pool(int fd, const std::string& path, bool shared, std::chrono::milliseconds wait);

// Hands a daemon's lock from one open file of the pool to another. False if other readers are in
// the way of an exclusive lock, and then `from` has a shared one.
[[nodiscard]] bool move_pool_lock(int from, int to, bool shared);

Outcome<> lock_pool_as_client(int fd, const std::string& path);

// Takes a write lock on a byte that the other process has chosen at random. Only a file that is
// open for writing can take a write lock. So if the other process then sees the lock, this process
// can write the very pool that the other has open.
[[nodiscard]] bool prove_write_access(int fd, std::uint64_t nonce);
bool has_proved_write_access(int fd, std::uint64_t nonce);
void withdraw_proof(int fd, std::uint64_t nonce);

// For a pool that is opened for one direct mapping. The lock lasts as long as the open file does.
[[nodiscard]] bool lock_mapping(int fd, std::uint64_t token);
// True as well if that cannot be told.
bool is_mapping_locked(int fd, std::uint64_t token);

// Replaces the caller's owner lock with one that says `use`.
void announce_use(int fd, PoolUse use);

// A daemon also names its mount with a lock, since the path in the mount table may lead to another
// file by now.
void announce_mount(int fd, dev_t device);
bool is_announced_mount(int fd, const MountEntry& mount);

// Such as "sqlite3 (pid 7)". A pid of 0 stands for one of another namespace.
std::string name_of_process(pid_t pid);

}  // namespace pmfuse
