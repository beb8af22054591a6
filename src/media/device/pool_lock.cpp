// Encodes owner locks, and decides from them whether to wait for a pool or to refuse.

#include "media/device/pool_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <thread>

#include <fmt/format.h>

#include "base/log.h"
#include "media/device/call_counts.h"
#include "media/device/process_files.h"
#include "media/device/system_files.h"

namespace pmfuse {
namespace {

using namespace std::chrono_literals;

// Covers a holder that has been killed, or has yet to take its owner lock.
constexpr std::chrono::milliseconds kBriefWait = 200ms;
// Gives a daemon whose mounts this process cannot see time to notice an unmount and announce it.
constexpr std::chrono::milliseconds kBlindWait = 2s;
constexpr std::chrono::milliseconds kSilentWait = 2s;
// A client that has lost its daemon in mid-call is about to end that call, unless it is stopped.
constexpr std::chrono::milliseconds kClientWait = 5s;

// An owner lock's position is kCardsBegin | use << 54 | pid namespace << 22 | pid.
constexpr off_t kCardsBegin = off_t{1} << 62;
// A client's owner lock has no `use` field. A proof of write access is at kProofsBegin | part of
// the nonce.
constexpr off_t kClientCardsBegin = off_t{1} << 61;
constexpr off_t kProofsBegin = off_t{1} << 60;
// A client also names its CallCounts, at kCountsBegin | segment << 22 | pid.
constexpr off_t kCountsBegin = off_t{1} << 59;
// A direct mapping has one lock that names its process, and one for its token.
constexpr off_t kMappersBegin = off_t{1} << 58;
constexpr off_t kTokensBegin = off_t{1} << 57;
constexpr off_t kMountsBegin = off_t{1} << 56;  // Followed by a hash: see lock_of_mount().
constexpr int kPidBits = 22;
constexpr int kUseShift = kPidBits + 32;

struct Card {
  PoolUse use;
  pid_t pid;  // 0 if it is in another pid namespace.
};

std::uint32_t own_pid_namespace() {
  struct stat status {};
  return ::stat("/proc/self/ns/pid", &status) == 0 ? static_cast<std::uint32_t>(status.st_ino) : 0;
}

// A length of 0 reaches to the end.
struct flock range(short type, off_t start, off_t length) {
  return {.l_type = type, .l_whence = SEEK_SET, .l_start = start, .l_len = length};
}

off_t own_identity() { return off_t{own_pid_namespace()} << kPidBits | ::getpid(); }

// 0 if it is in another pid namespace.
pid_t pid_on(off_t card) {
  const bool is_neighbour = static_cast<std::uint32_t>(card >> kPidBits) == own_pid_namespace();
  return is_neighbour ? static_cast<pid_t>(card % (1 << kPidBits)) : 0;
}

// The device number alone will not do. It goes to the next mount as soon as this one has gone,
// which its daemon may not have noticed yet.
off_t lock_of_mount(const MountEntry& mount) {
  const std::size_t hash = std::hash<std::string>()(mount.device + " " + mount.source);
  return kMountsBegin | static_cast<off_t>(hash % kMountsBegin);
}

struct flock proof_of(short type, std::uint64_t nonce) {
  return range(type, kProofsBegin | static_cast<off_t>(nonce % kProofsBegin), 1);
}

struct flock token_of(short type, std::uint64_t token) {
  return range(type, kTokensBegin | static_cast<off_t>(token % kTokensBegin), 1);
}

std::optional<Card> read_card(int fd) {
  struct flock found = range(F_WRLCK, kCardsBegin, 0);
  if (::fcntl(fd, F_OFD_GETLK, &found) != 0 || found.l_type == F_UNLCK ||
      found.l_start < kCardsBegin) {
    return std::nullopt;
  }
  const off_t card = found.l_start - kCardsBegin;
  return Card{static_cast<PoolUse>(card >> kUseShift), pid_on(card)};
}

// A killed process keeps its locks until the kernel has taken its mappings apart.
bool is_dying(const std::string& process) {
  const ProcessStatus status(process);
  return status.has("ShdPnd") &&
         (!status.has("VmSize") || (status.bits("ShdPnd") & signal_bit(SIGKILL)) != 0);
}

// Where `process` sees the pool mounted, or "". The same pool may go by many paths.
std::string mount_point_of(int fd, const std::string& process) {
  struct stat pool {};
  if (::fstat(fd, &pool) != 0) return "";
  for (const MountEntry& mount : read_mounts(process + "/mountinfo")) {
    if (mount.type != "fuse.pmfuse") continue;
    if (is_announced_mount(fd, mount)) return mount.mount_point;
    struct stat source {};
    if (::stat((process + "/root" + mount.source).c_str(), &source) == 0 &&
        source.st_dev == pool.st_dev && source.st_ino == pool.st_ino) {
      return mount.mount_point;
    }
  }
  return "";
}

struct Holder {
  std::string name = "another process";
  std::string mount_point;
  bool has_card = false;
  bool is_leaving = false;
  bool is_hidden_daemon = false;
};

Holder find_holder(int fd) {
  Holder holder{.mount_point = mount_point_of(fd, "/proc/self")};
  const std::optional<Card> card = read_card(fd);
  if (!card) return holder;

  holder.has_card = true;
  const std::string process = fmt::format("/proc/{}", card->pid);
  holder.name = name_of_process(card->pid);
  holder.is_leaving = card->use == PoolUse::kClosing || is_dying(process);
  if (holder.is_leaving || card->use != PoolUse::kServing || !holder.mount_point.empty())
    return holder;

  if (::access((process + "/root").c_str(), F_OK) != 0) {
    holder.is_hidden_daemon = true;
  } else if (const std::string there = mount_point_of(fd, process); !there.empty()) {
    holder.mount_point = there + " in another mount namespace";
  } else {
    holder.is_leaving = true;
  }
  return holder;
}

std::string refusal(const std::string& path, const Holder& holder) {
  if (holder.is_leaving) {
    return fmt::format(
        "{} is still in use by {}, which has not finished unmounting; close any files that are "
        "open on its old mount, and try again",
        path, holder.name);
  }
  if (!holder.mount_point.empty()) {
    return fmt::format("{} is in use: {} has it mounted on {}; unmount it first", path, holder.name,
                       holder.mount_point);
  }
  return fmt::format(
      "{} is in use by {}; {}", path, holder.name,
      holder.is_hidden_daemon ? "unmount it there first" : "let it finish, or stop it");
}

// F_OFD_GETLK reports only one lock in a range, so the search goes on at both sides of each lock
// found.
void find_locks(int fd, off_t begin, off_t end, std::vector<off_t>& positions) {
  struct flock found = range(F_WRLCK, begin, end - begin);
  if (begin >= end || ::fcntl(fd, F_OFD_GETLK, &found) != 0 || found.l_type == F_UNLCK ||
      found.l_start < begin || found.l_len != 1) {
    return;
  }
  find_locks(fd, begin, found.l_start, positions);
  positions.push_back(found.l_start);
  find_locks(fd, found.l_start + 1, end, positions);
}

// A process has two segments if it uses both libraries, and none if they are of release 1.
bool is_idle_client(off_t identity, const std::vector<off_t>& counts) {
  bool has_counts = false;
  for (const off_t position : counts) {
    if (position % (1 << kPidBits) != identity % (1 << kPidBits)) continue;
    if (!CallCounts::is_idle(static_cast<int>((position - kCountsBegin) >> kPidBits), identity))
      return false;
    has_counts = true;
  }
  return has_counts;
}

// Such as "sqlite3 (pid 7), sh (pid 9)", or "" if there is none.
std::string name_processes(const std::vector<off_t>& cards) {
  std::string names;
  for (const off_t card : cards)
    names += (names.empty() ? "" : ", ") + name_of_process(pid_on(card));
  return names;
}

std::string name_busy_clients(int fd) {
  std::vector<off_t> cards;
  std::vector<off_t> counts;
  find_locks(fd, kClientCardsBegin, kCardsBegin, cards);
  find_locks(fd, kCountsBegin, kProofsBegin, counts);
  std::erase_if(cards,
                [&](off_t card) { return is_idle_client(card - kClientCardsBegin, counts); });
  return name_processes(cards);
}

std::string name_mappers(int fd) {
  std::vector<off_t> cards;
  find_locks(fd, kMappersBegin, kCountsBegin, cards);
  return name_processes(cards);
}

Outcome<> await_clients(int fd, const std::string& path, std::chrono::milliseconds wait) {
  const auto deadline = std::chrono::steady_clock::now() + wait;
  for (std::string names; !(names = name_busy_clients(fd)).empty();
       std::this_thread::sleep_for(10ms)) {
    if (std::chrono::steady_clock::now() < deadline) continue;
    return problem(EBUSY,
                   fmt::format("{} may still be changed by direct clients of its last mount: "
                               "{}; continue or end them, and try again",
                               path, names));
  }
  for (std::string names; !(names = name_mappers(fd)).empty(); std::this_thread::sleep_for(10ms)) {
    if (std::chrono::steady_clock::now() < deadline) continue;
    return problem(EBUSY, fmt::format("files of {} are still mapped directly by {}, or by children "
                                      "of theirs; end them, and try again",
                                      path, names));
  }
  return {};
}

}  // namespace

Outcome<> lock_pool(int fd, const std::string& path, bool shared, std::chrono::milliseconds wait) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = Clock::now();
  // This process may be held up between its try and its look at the holder, who may go meanwhile.
  // So refuse only once a try has failed well after the holder first looked as if it would stay.
  std::optional<Clock::time_point> staying_since;
  Clock::time_point tried_at = start;
  bool was_leaving = false;
  bool has_spoken = false;
  for (auto pause = 1ms; ::flock(fd, (shared ? LOCK_SH : LOCK_EX) | LOCK_NB) != 0;
       pause = std::min(2 * pause, 20ms)) {
    if (const int error = errno; error != EWOULDBLOCK) {
      return problem(
          error, fmt::format("cannot lock {}: {}; keep the pool on a file system that has locks",
                             path, error_text(error)));
    }
    Holder holder = find_holder(fd);
    // A holder that is leaving loses its owner lock before its flock.
    holder.is_leaving |= was_leaving && !holder.has_card;
    was_leaving = holder.is_leaving;
    const Clock::time_point now = Clock::now();
    staying_since = holder.is_leaving ? std::nullopt : std::optional(staying_since.value_or(now));
    const auto patience = holder.is_hidden_daemon ? kBlindWait : kBriefWait;
    if (tried_at - start >= wait || (staying_since && tried_at - *staying_since >= patience)) {
      return problem(EBUSY, refusal(path, holder));
    }
    if (holder.is_leaving && now - start >= kSilentWait && !std::exchange(has_spoken, true)) {
      log(LogLevel::kInfo, "waiting for {} to finish with {}", holder.name, path);
    }
    std::this_thread::sleep_for(pause);
    tried_at = Clock::now();
  }
  announce_use(fd, PoolUse::kTool);
  return await_clients(fd, path, std::min(wait, kClientWait));
}

bool move_pool_lock(int from, int to, bool shared) {
  // Both files share the lock for a moment, so that no writer gets in between.
  if (::flock(from, LOCK_SH | LOCK_NB) != 0 || ::flock(to, LOCK_SH | LOCK_NB) != 0) return false;
  ::flock(from, LOCK_UN);
  if (!shared && ::flock(to, LOCK_EX | LOCK_NB) != 0) {
    TEMP_FAILURE_RETRY(::flock(from, LOCK_SH));  // A conversion that fails drops the lock.
    return false;
  }
  announce_use(to, PoolUse::kServing);
  struct flock all = range(F_UNLCK, 0, 0);
  ::fcntl(from, F_OFD_SETLK, &all);
  return true;
}

Outcome<> lock_pool_as_client(int fd, const std::string& path) {
  const off_t identity = own_identity();
  const off_t segment = static_cast<std::uint32_t>(CallCounts::publish(identity));
  struct flock counts = range(F_RDLCK, kCountsBegin | segment << kPidBits | ::getpid(), 1);
  struct flock card = range(F_RDLCK, kClientCardsBegin | identity, 1);
  if (::fcntl(fd, F_OFD_SETLK, &counts) == 0 && ::fcntl(fd, F_OFD_SETLK, &card) == 0) return {};
  return problem(errno, fmt::format("cannot lock {}: {}", path, error_text(errno)));
}

bool prove_write_access(int fd, std::uint64_t nonce) {
  struct flock proof = proof_of(F_WRLCK, nonce);
  return ::fcntl(fd, F_OFD_SETLK, &proof) == 0;
}

bool has_proved_write_access(int fd, std::uint64_t nonce) {
  // Only a write lock stands in the way of a read lock.
  struct flock found = proof_of(F_RDLCK, nonce);
  return ::fcntl(fd, F_OFD_GETLK, &found) == 0 && found.l_type == F_WRLCK && found.l_len == 1;
}

void withdraw_proof(int fd, std::uint64_t nonce) {
  struct flock proof = proof_of(F_UNLCK, nonce);
  ::fcntl(fd, F_OFD_SETLK, &proof);
}

bool lock_mapping(int fd, std::uint64_t token) {
  struct flock card = range(F_RDLCK, kMappersBegin | own_identity(), 1);
  struct flock own = token_of(F_RDLCK, token);
  return ::fcntl(fd, F_OFD_SETLK, &card) == 0 && ::fcntl(fd, F_OFD_SETLK, &own) == 0;
}

bool is_mapping_locked(int fd, std::uint64_t token) {
  struct flock found = token_of(F_WRLCK, token);
  return ::fcntl(fd, F_OFD_GETLK, &found) != 0 || found.l_type != F_UNLCK;
}

void announce_mount(int fd, dev_t device) {
  for (const MountEntry& mount : read_mounts("/proc/self/mountinfo")) {
    if (mount.device != fmt::format("{}:{}", major(device), minor(device))) continue;
    struct flock own = range(F_RDLCK, lock_of_mount(mount), 1);
    ::fcntl(fd, F_OFD_SETLK, &own);
  }
}

bool is_announced_mount(int fd, const MountEntry& mount) {
  struct flock found = range(F_WRLCK, lock_of_mount(mount), 1);
  return ::fcntl(fd, F_OFD_GETLK, &found) == 0 && found.l_type != F_UNLCK;
}

std::string name_of_process(pid_t pid) {
  if (pid == 0) return "a process in another container";
  const std::string command = read_text(fmt::format("/proc/{}/comm", pid));
  return command.empty() ? fmt::format("pid {}", pid) : fmt::format("{} (pid {})", command, pid);
}

void announce_use(int fd, PoolUse use) {
  const off_t card = kCardsBegin | static_cast<off_t>(use) << kUseShift | own_identity();
  // The new owner lock is taken before the old one is released, so the holder is never without one.
  // A failure only makes another process's refusal vaguer.
  for (struct flock step :
       {range(F_RDLCK, card, 1), range(F_UNLCK, kCardsBegin, card - kCardsBegin),
        range(F_UNLCK, card + 1, 0)}) {
    ::fcntl(fd, F_OFD_SETLK, &step);
  }
}

}  // namespace pmfuse
