#include "media/pool_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <csignal>
#include <cstdlib>
#include <thread>

#include <fmt/core.h>

#include "base/log.h"
#include "media/system_files.h"

namespace pmfuse {
namespace {

using namespace std::chrono_literals;

// Covers a holder that has been killed or has yet to leave its card.
constexpr std::chrono::milliseconds kBriefWait = 200ms;
// Lets a daemon whose mounts we cannot see notice an unmount, and say so.
constexpr std::chrono::milliseconds kBlindWait = 2s;
constexpr std::chrono::milliseconds kSilentWait = 2s;

// A card's position is kCardsBegin | use << 54 | pid namespace << 22 | pid.
constexpr off_t kCardsBegin = off_t{1} << 62;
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

std::optional<Card> read_card(int fd) {
  struct flock found = range(F_WRLCK, kCardsBegin, 0);
  if (::fcntl(fd, F_OFD_GETLK, &found) != 0 || found.l_type == F_UNLCK ||
      found.l_start < kCardsBegin) {
    return std::nullopt;
  }
  const off_t card = found.l_start - kCardsBegin;
  const bool is_neighbour = static_cast<std::uint32_t>(card >> kPidBits) == own_pid_namespace();
  return Card{static_cast<PoolUse>(card >> kUseShift),
              is_neighbour ? static_cast<pid_t>(card % (1 << kPidBits)) : 0};
}

// A killed process keeps its locks until the kernel has taken its mappings apart.
bool is_dying(const std::string& process) {
  constexpr std::string_view kPending = "ShdPnd:";
  const std::string status = read_text(process + "/status");
  const std::size_t pending = status.find(kPending);
  if (pending == std::string::npos) return false;
  const std::uint64_t signals = std::strtoull(&status[pending + kPending.size()], nullptr, 16);
  const bool has_memory = status.find("VmSize:") != std::string::npos;
  return !has_memory || (signals >> (SIGKILL - 1) & 1) != 0;
}

// Where `process` sees the pool mounted, or "". The same pool may go by many paths.
std::string mount_point_of(int fd, const std::string& process) {
  struct stat pool {};
  if (::fstat(fd, &pool) != 0) return "";
  for (const MountEntry& mount : read_mounts(process + "/mountinfo")) {
    struct stat source {};
    if (mount.type == "fuse.pmfuse" &&
        ::stat((process + "/root" + mount.source).c_str(), &source) == 0 &&
        source.st_dev == pool.st_dev && source.st_ino == pool.st_ino) {
      return mount.mount_point;
    }
  }
  return "";
}

struct Holder {
  std::string name = "another process";
  std::string mount_point;
  bool is_leaving = false;
  bool is_hidden_daemon = false;
};

Holder find_holder(int fd) {
  Holder holder{.mount_point = mount_point_of(fd, "/proc/self")};
  const std::optional<Card> card = read_card(fd);
  if (!card) return holder;

  const std::string process = fmt::format("/proc/{}", card->pid);
  if (card->pid == 0) {
    holder.name = "a process in another container";
  } else if (const std::string command = read_text(process + "/comm"); !command.empty()) {
    holder.name = fmt::format("{} (pid {})", command, card->pid);
  }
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

}  // namespace

Outcome<> lock_pool(int fd, const std::string& path, bool shared, std::chrono::milliseconds wait) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = Clock::now();
  // A holder's card goes an instant before its lock, so one glimpse of a stayer proves nothing.
  Clock::time_point last_seen_leaving = start;
  bool has_spoken = false;
  for (auto pause = 1ms; ::flock(fd, (shared ? LOCK_SH : LOCK_EX) | LOCK_NB) != 0;
       pause = std::min(2 * pause, 20ms)) {
    if (const int error = errno; error != EWOULDBLOCK) {
      return problem(
          error, fmt::format("cannot lock {}: {}; keep the pool on a file system that has locks",
                             path, error_text(error)));
    }
    const Holder holder = find_holder(fd);
    const Clock::time_point now = Clock::now();
    if (holder.is_leaving) last_seen_leaving = now;
    if (now - start >= wait ||
        now - last_seen_leaving >= (holder.is_hidden_daemon ? kBlindWait : kBriefWait)) {
      return problem(EBUSY, refusal(path, holder));
    }
    if (holder.is_leaving && now - start >= kSilentWait && !std::exchange(has_spoken, true)) {
      log(LogLevel::kInfo, "waiting for {} to finish with {}", holder.name, path);
    }
    std::this_thread::sleep_for(pause);
  }
  announce_use(fd, PoolUse::kTool);
  return {};
}

void announce_use(int fd, PoolUse use) {
  const off_t card = kCardsBegin | static_cast<off_t>(use) << kUseShift |
                     off_t{own_pid_namespace()} << kPidBits | ::getpid();
  // The new card goes down before the old one is taken up. Failing costs only a vaguer refusal.
  for (struct flock step :
       {range(F_RDLCK, card, 1), range(F_UNLCK, kCardsBegin, card - kCardsBegin),
        range(F_UNLCK, card + 1, 0)}) {
    ::fcntl(fd, F_OFD_SETLK, &step);
  }
}

}  // namespace pmfuse
