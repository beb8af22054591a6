#include "direct/mmap/mount_source.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <absl/cleanup/cleanup.h>
#include <fmt/format.h>

#include "direct/mmap/other_users.h"
#include "direct/mmap/protocol.h"
#include "media/device/pool_lock.h"
#include "media/device/pool_mounts.h"
#include "media/device/system_files.h"

namespace pmfuse::client {
namespace {

constinit std::atomic<bool> may_ask_mounts{true};

// A thread's stack may be small.
using Message = std::unique_ptr<MappingMessage>;

// ENOTTY unless a daemon of this version answers.
Outcome<> exchange(int fd, MappingMessage& message, MappingMessage::Kind kind) {
  message.kind = kind;
  message.error = ENOTTY;
  message.text[0] = '\0';
  if (::ioctl(fd, kMappingIoctl, &message) != 0) return problem(ENOTTY, error_text(errno));
  message.text.back() = '\0';
  if (message.error != 0) return problem(message.error, message.text.data());
  return {};
}

// Null unless the file is on a pmfuse mount. The answer may be a refusal.
Message greet(int fd) {
  Message message = std::make_unique<MappingMessage>();
  const Outcome<> answered = exchange(fd, *message, MappingMessage::kHello);
  return answered || answered.error().error != ENOTTY ? std::move(message) : nullptr;
}

Descriptor open_directory_of(dev_t device) {
  if (!may_ask_mounts) return Descriptor();
  const std::string wanted = fmt::format("{}:{}", major(device), minor(device));
  for (const MountEntry& mount : read_mounts("/proc/thread-self/mountinfo")) {
    if (mount.device != wanted || device_number_at(mount.mount_point) != device) continue;
    Descriptor directory(::open(mount.mount_point.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (directory && id_of_file(directory.get(), S_IFDIR).value_or(FileId()).device == device)
      return directory;
  }
  return Descriptor();
}

// The pool that a greeting names, if it is the one behind that mount.
Outcome<PoolFile> open_pool(const MappingMessage& greeting, dev_t device) {
  if (greeting.error != 0) return problem(EOPNOTSUPP, greeting.text.data());
  Outcome<PoolFile> pool =
      PoolFile::open_known(greeting.text.data(), greeting.pool_kind,
                           greeting.has_large_granules ? kExtentBytes : kPageBytes);
  if (!pool) return problem(EOPNOTSUPP, pool.error().message);
  if (!has_proved_write_access(pool->fd(), mount_nonce(device)))
    return problem(EOPNOTSUPP, pool->path() + " is not the file that the daemon has");
  return pool;
}

// `message` is the greeting, and `fd` is where that came from.
Outcome<Grant> ask_for_grant(int fd, MappingMessage& message, const PoolFile& pool,
                             const MappingWish& wish, bool may_write) {
  Grant grant = PMFUSE_TRY(Grant::open(pool, message.token, may_write));
  grant.flushes_caches = message.flushes_caches;
  const std::uint64_t challenge = message.challenge;
  if (!prove_write_access(pool.fd(), challenge))
    return problem(EOPNOTSUPP, "cannot lock " + pool.path());
  const absl::Cleanup withdraw = [&] { withdraw_proof(pool.fd(), challenge); };
  const auto ask = [&](FileRange rest) -> Outcome<std::vector<Range>> {
    message.wish = {rest, grant.granule_bytes, wish.is_writable, wish.may_use_page_cache};
    PMFUSE_TRY(exchange(fd, message,
                        grant.pieces.empty() ? MappingMessage::kMap : MappingMessage::kPieces));
    const std::size_t count = std::min<std::size_t>(message.piece_count, message.pieces.size());
    return std::vector(message.pieces.begin(), message.pieces.begin() + count);
  };
  PMFUSE_TRY(grant.collect(wish.range, ask));
  return grant;
}

// The anchor is a page of the file that nothing touches, mapped through the kernel. It does for the
// kernel what a real mapping would: it keeps the file open, its flock held and the mount busy.
class MountSource final : public MappingSource {
 public:
  MountSource(int fd, FileId file, bool is_open_for_writing)
      : MappingSource(is_open_for_writing),
        file_(file),
        anchor_(::mmap(nullptr, kPageBytes, PROT_NONE, MAP_PRIVATE, fd, 0)) {}

  // The daemon would notice by itself, but the program's next stat should find the file tidied.
  ~MountSource() override {
    if (!has_anchor()) return;
    ::munmap(anchor_, kPageBytes);
    if (const Descriptor directory = open_directory_of(file_.device))
      std::ignore = exchange(directory.get(), *about_file(), MappingMessage::kSettle);
  }

  bool has_anchor() const { return anchor_ != MAP_FAILED; }

  Outcome<Grant> grant(FileRange range, bool is_writable) override {
    const Descriptor directory = open_directory_of(file_.device);
    const Message message = about_file();
    PMFUSE_TRY(exchange(directory.get(), *message, MappingMessage::kHello));
    const PoolFile pool = PMFUSE_TRY(open_pool(*message, file_.device));
    return ask_for_grant(directory.get(), *message, pool,
                         {.range = range, .is_writable = is_writable}, may_write);
  }

 private:
  Message about_file() const {
    Message message = std::make_unique<MappingMessage>();
    message->file = file_.ino;
    return message;
  }

  const FileId file_;
  void* const anchor_;
};

// One call of map_on_mount().
class Attempt {
 public:
  Attempt(int fd, FileId file, Message greeting, const MountMapOptions& options)
      : fd_(fd), file_(file), message_(std::move(greeting)), options_(options) {}

  Outcome<void*> map(MappingTable& table, const MapArguments& call) {
    const int open_flags = ::fcntl(fd_, F_GETFL);
    PMFUSE_TRY(call.check(open_flags));
    const PoolFile pool = PMFUSE_TRY(open_pool(*message_, file_.device));
    PMFUSE_TRY(leave_cache());
    const auto source =
        std::make_shared<MountSource>(fd_, file_, (open_flags & O_ACCMODE) == O_RDWR);
    if (!source->has_anchor()) return problem(errno);
    const MappingWish wish{.range = call.range(),
                           .is_writable = call.is_writable(),
                           .may_use_page_cache = (call.flags & MAP_SYNC) == 0};
    Grant grant = PMFUSE_TRY(ask_for_grant(fd_, *message_, pool, wish, source->may_write));
    // A process that shares this open may have failed meanwhile, and taken the flag off.
    if (message_->is_cached_open) set_direct(fd_);
    return table.map(call, std::move(grant), source);
  }

  // After a failure. False if the file bypasses the cache all the same.
  bool return_to_cache() {
    std::ignore = exchange(fd_, *message_, MappingMessage::kWithdraw);
    if (message_->bypasses_cache) return false;
    for (const int fd : changed_) ::fcntl(fd, F_SETFL, ::fcntl(fd, F_GETFL) & ~O_DIRECT);
    return true;
  }

 private:
  void set_direct(int fd) {
    const int flags = ::fcntl(fd, F_GETFL);
    if ((flags & O_DIRECT) == 0 && ::fcntl(fd, F_SETFL, flags | O_DIRECT) == 0)
      changed_.push_back(fd);
  }

  Outcome<> leave_cache() {
    if (message_->is_cached_open) set_direct(fd_);
    message_->is_shared = options_.may_be_shared;
    if (message_->bypasses_cache) return {};
    message_->is_shared |= message_->has_other_opens;
    const KernelMappings found = find_kernel_mappings(file_, message_->is_shared);
    if (found.has_shared)
      return problem(EOPNOTSUPP, "the kernel caches the file, which is mapped through the mount");
    message_->has_private_mappings = found.has_private;
    if (!message_->has_other_opens || !options_.may_change_others) return {};
    const Message promise = std::make_unique<MappingMessage>();
    for (const int other : descriptors_of(file_)) {
      set_direct(other);
      std::ignore = exchange(other, *promise, MappingMessage::kPromise);
    }
    return {};
  }

  const int fd_;
  const FileId file_;
  const Message message_;
  const MountMapOptions options_;
  std::vector<int> changed_;  // The descriptors that have got O_DIRECT here.
};

}  // namespace

MountMapResult map_on_mount(MappingTable& table, int fd, const MapArguments& call,
                            const MountMapOptions& options) {
  const std::optional<FileId> file = may_ask_mounts ? id_of_file(fd, S_IFREG) : std::nullopt;
  while (file) {
    Message greeting = greet(fd);
    if (!greeting) break;
    const bool was_mapped = greeting->bypasses_cache;
    if (options.only_if_mapped && !was_mapped) break;
    Attempt attempt(fd, *file, std::move(greeting), options);
    Outcome<void*> mapped = attempt.map(table, call);
    if (mapped) return {std::move(mapped)};
    const bool may_use_kernel = attempt.return_to_cache();
    const auto [error, reason] = mapped.error();
    // EBUSY: others had the file open. One of them has mapped it since, so now anyone can.
    if (error == EBUSY && !may_use_kernel && !was_mapped) continue;
    if (error != EOPNOTSUPP && error != EBUSY && error != ENOTTY)
      return {std::move(mapped), reason};
    if (may_use_kernel) return {std::nullopt, reason};
    // The kernel gives ENODEV for any other shared mapping of a file that is mapped directly.
    return {problem((call.flags & MAP_SYNC) != 0 ? EOPNOTSUPP : ENODEV, reason), reason};
  }
  return {};
}

bool must_bypass_cache(int fd) {
  const Message greeting = id_of_file(fd, S_IFREG) ? greet(fd) : nullptr;
  return greeting && greeting->bypasses_cache && greeting->is_cached_open;
}

void announce_private_mapping(int fd) {
  if (id_of_file(fd, S_IFREG))
    std::ignore = exchange(fd, *std::make_unique<MappingMessage>(), MappingMessage::kMapPrivately);
}

void stop_asking_mounts() { may_ask_mounts = false; }
bool is_asking_mounts() { return may_ask_mounts; }

}  // namespace pmfuse::client
