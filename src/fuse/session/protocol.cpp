#include "fuse/session/protocol.h"

#include <fcntl.h>
#include <linux/fuse.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <tuple>
#include <utility>

#include <absl/container/inlined_vector.h>

#include "fuse/session/observer.h"
#include "media/device/system_files.h"

namespace pmfuse {
namespace {

// Newer than the oldest kernel headers that we build with.
constexpr std::uint64_t kDirectIoAllowMmap = 1ULL << 36;
constexpr std::uint64_t kAllowIdmap = 1ULL << 40;
constexpr std::uint32_t kParallelDirectWrites = 1U << 6;
constexpr std::uint32_t kStatxOpcode = 52;
constexpr std::int32_t kNotifyPrune = 9;
constexpr std::uint32_t kExpireOnly = 1;

// The reply to STATX. The kernel's fuse_statx is laid out as struct statx is.
struct StatxReply {
  std::uint64_t valid_seconds;
  std::uint32_t valid_nanoseconds;
  std::uint32_t unused[5];
  struct statx status;
};
static_assert(sizeof(StatxReply) == 288);

constexpr std::uint32_t kMinorOfLinux612 = 41;
constexpr std::uint32_t kMinorOfLinux616 = 44;
// Its number moved while it was under review, so only a kernel's own header is believed.
#ifdef FUSE_HAS_SYNCFS
constexpr std::uint64_t kSendsSyncfs = FUSE_HAS_SYNCFS;
#else
constexpr std::uint64_t kSendsSyncfs = 0;
#endif

// With KILLPRIV_V2 the kernel stops asking for security.capability before every write, and leaves
// set-id bits to the daemon. With SETXATTR_EXT it says whether an ACL costs a file its setgid bit.
constexpr std::uint64_t kExtraFeatures = FUSE_HANDLE_KILLPRIV_V2 | FUSE_PARALLEL_DIROPS |
                                         FUSE_SETXATTR_EXT | FUSE_INIT_EXT | kSendsSyncfs;

std::uint32_t kernel_minor = 0;
std::uint64_t wanted_features = kExtraFeatures;
std::uint64_t added_features = 0;

// What the translation of this thread's request has to remember.
struct Translation {
  bool was_statx = false;
  std::optional<timespec> birth_time;
  std::optional<bool> clears_setgid;
};
thread_local Translation translation;

template <class Arguments>
const Arguments& arguments_of(const fuse_in_header& request) {
  return *reinterpret_cast<const Arguments*>(&request + 1);
}

// The struct with which a reply ends.
template <class Results>
Results* tail_of(const iovec& body) {
  if (body.iov_len < sizeof(Results)) return nullptr;
  return reinterpret_cast<Results*>(static_cast<char*>(body.iov_base) + body.iov_len) - 1;
}

// A mount that can be idmapped learns who is calling from /proc alone, so that must show everyone.
bool can_see_every_caller() {
  constexpr ino_t kFirstPidNamespace = 0xeffffffc;  // The kernel's PROC_PID_INIT_INO.
  struct stat own {};
  return is_proc_ours() && stat("/proc/self/ns/pid", &own) == 0 &&
         own.st_ino == kFirstPidNamespace && access("/proc/1/status", R_OK) == 0;
}

void add_features(const fuse_init_in& offer, fuse_init_out& answer) {
  std::uint64_t offered = offer.flags;
  if ((offered & FUSE_INIT_EXT) != 0) offered |= std::uint64_t{offer.flags2} << 32;
  kernel_minor = offer.minor;
  added_features = offered & (wanted_features | (can_see_every_caller() ? kAllowIdmap : 0));
  answer.flags |= static_cast<std::uint32_t>(added_features);
  answer.flags2 |= static_cast<std::uint32_t>(added_features >> 32);
}

StatxReply statx_reply_of(const fuse_attr_out& reply, std::optional<timespec> birth_time) {
  const fuse_attr& file = reply.attr;
  const auto stamp = [](auto seconds, auto nanoseconds) {
    return statx_timestamp{static_cast<std::int64_t>(seconds),
                           static_cast<std::uint32_t>(nanoseconds)};
  };
  const timespec birth = birth_time.value_or(timespec{});
  return {.valid_seconds = reply.attr_valid,
          .valid_nanoseconds = reply.attr_valid_nsec,
          .status = {.stx_mask = STATX_BASIC_STATS | (birth_time ? STATX_BTIME : 0),
                     .stx_blksize = file.blksize,
                     .stx_nlink = file.nlink,
                     .stx_uid = file.uid,
                     .stx_gid = file.gid,
                     .stx_mode = static_cast<std::uint16_t>(file.mode),
                     .stx_ino = file.ino,
                     .stx_size = file.size,
                     .stx_blocks = file.blocks,
                     .stx_atime = stamp(file.atime, file.atimensec),
                     .stx_btime = stamp(birth.tv_sec, birth.tv_nsec),
                     .stx_ctime = stamp(file.ctime, file.ctimensec),
                     .stx_mtime = stamp(file.mtime, file.mtimensec),
                     .stx_rdev_major = major(file.rdev),
                     .stx_rdev_minor = minor(file.rdev)}};
}

}  // namespace

std::size_t translate_request(std::span<std::byte> request) {
  auto& header = *reinterpret_cast<fuse_in_header*>(request.data());
  translation = {.was_statx = header.opcode == kStatxOpcode};
  // The arguments of these two begin with those of the requests that stand in for them.
  if (header.opcode == kStatxOpcode) header.opcode = FUSE_GETATTR;
  if (header.opcode == FUSE_TMPFILE) {
    header.opcode = FUSE_CREATE;
    // One that the kernel makes for itself, as overlayfs does, comes without the flag.
    reinterpret_cast<fuse_create_in*>(&header + 1)->flags |= O_TMPFILE;
  }
  if (header.opcode != FUSE_SETXATTR || (added_features & FUSE_SETXATTR_EXT) == 0)
    return request.size();

  translation.clears_setgid =
      (arguments_of<fuse_setxattr_in>(header).setxattr_flags & FUSE_SETXATTR_ACL_KILL_SGID) != 0;
  const std::span name_and_value = request.subspan(sizeof header + sizeof(fuse_setxattr_in));
  constexpr std::size_t kKeptBytes = sizeof header + FUSE_COMPAT_SETXATTR_IN_SIZE;
  std::memmove(&request[kKeptBytes], name_and_value.data(), name_and_value.size());
  header.len = kKeptBytes + name_and_value.size();
  return header.len;
}

void offer_birth_time(timespec time) { translation.birth_time = time; }

void amend_reply(std::span<iovec> reply) {
  if (current_request == nullptr) return;
  const fuse_in_header& request = *current_request;
  auto& header = *static_cast<fuse_out_header*>(reply[0].iov_base);
  if (header.unique != request.unique || reply.size() != 2) return;

  if (request.opcode == FUSE_INIT) {
    auto* answer = tail_of<fuse_init_out>(reply[1]);
    if (answer != nullptr) add_features(arguments_of<fuse_init_in>(request), *answer);
  } else if (request.opcode == FUSE_OPEN || request.opcode == FUSE_CREATE) {
    auto* opened = tail_of<fuse_open_out>(reply[1]);
    if (opened != nullptr && (opened->open_flags & FOPEN_DIRECT_IO) != 0) {
      opened->open_flags |= kParallelDirectWrites;
    }
  } else if (translation.was_statx) {
    const auto* attributes = tail_of<fuse_attr_out>(reply[1]);
    if (attributes == nullptr) return;
    thread_local StatxReply answer;  // It must last until the reply is written.
    answer = statx_reply_of(*attributes, translation.birth_time);
    reply[1] = {&answer, sizeof answer};
    header.len = sizeof header + sizeof answer;
  }
}

std::uint64_t agreed_features() { return added_features; }

void set_agreed_features(std::uint64_t features) { added_features = features; }

void ask_to_map_uncached_opens() { wanted_features |= kDirectIoAllowMmap; }

bool kernel_maps_uncached_opens() { return (added_features & kDirectIoAllowMmap) != 0; }

bool kernel_hides_callers() { return (added_features & kAllowIdmap) != 0; }

bool kernel_stores_pages_safely() { return kernel_minor >= kMinorOfLinux612; }

bool kernel_only_queues_writeback() { return kernel_minor < kMinorOfLinux616; }

void reply_with_error(int device, int error) {
  fuse_out_header answer{sizeof answer, -error, current_request->unique};
  const iovec reply{&answer, sizeof answer};
  if (request_observer != nullptr) request_observer->on_reply({&reply, 1});
  std::ignore = writev(device, &reply, 1);  // It fails only if nobody is waiting.
}

void notify_expire_entry(int device, std::uint64_t directory, std::string_view name) {
  struct {
    fuse_out_header header;
    fuse_notify_inval_entry_out entry;
  } head{{.error = FUSE_NOTIFY_INVAL_ENTRY},
         {directory, static_cast<std::uint32_t>(name.size()), kExpireOnly}};
  char end = '\0';
  head.header.len = sizeof head + name.size() + sizeof end;
  const iovec message[] = {
      {&head, sizeof head}, {const_cast<char*>(name.data()), name.size()}, {&end, sizeof end}};
  std::ignore = writev(device, message, std::size(message));  // It fails if there is no such entry.
}

// libfuse would first copy the pieces together.
void notify_store(int device, std::uint64_t ino, std::span<const iovec> content) {
  struct {
    fuse_out_header header;
    fuse_notify_store_out store;
  } head{{.error = FUSE_NOTIFY_STORE}, {.nodeid = ino}};
  absl::InlinedVector<iovec, 8> message = {{&head, sizeof head}};
  for (const iovec& piece : content) head.store.size += message.emplace_back(piece).iov_len;
  head.header.len = sizeof head + head.store.size;
  std::ignore = writev(device, message.data(), static_cast<int>(message.size()));
}

void notify_prune(int device, std::span<const std::uint64_t> inodes) {
  constexpr std::size_t kBatch = 4096;
  for (std::size_t done = 0; done < inodes.size(); done += kBatch) {
    const auto batch = inodes.subspan(done, std::min(kBatch, inodes.size() - done));
    struct {
      fuse_out_header header;
      std::uint32_t count;
      std::uint32_t unused[3];
    } head{{.error = kNotifyPrune}, static_cast<std::uint32_t>(batch.size())};
    head.header.len = sizeof head + batch.size_bytes();
    const iovec message[] = {{&head, sizeof head},
                             {const_cast<std::uint64_t*>(batch.data()), batch.size_bytes()}};
    if (writev(device, message, std::size(message)) < 0) return;
  }
}

std::optional<bool> kernel_asks_to_clear_set_id() {
  if (current_request == nullptr) return std::nullopt;
  const fuse_in_header& request = *current_request;
  if (request.opcode == FUSE_WRITE) {
    return (arguments_of<fuse_write_in>(request).write_flags & FUSE_WRITE_KILL_SUIDGID) != 0;
  }
  if (request.opcode == FUSE_SETATTR) {
    return (arguments_of<fuse_setattr_in>(request).valid & FATTR_KILL_SUIDGID) != 0;
  }
  return translation.clears_setgid;
}

bool lists_without_atime() {
  return current_request != nullptr &&
         (arguments_of<fuse_read_in>(*current_request).flags & O_NOATIME) != 0;
}

bool moves_bulk_data(const fuse_in_header& request) {
  constexpr std::uint32_t kBulkBytes = 64 << 10;
  if (request.opcode == FUSE_READ) return arguments_of<fuse_read_in>(request).size >= kBulkBytes;
  return request.opcode == FUSE_WRITE && request.len >= kBulkBytes;
}

bool may_keep_memory() {
  if (current_request == nullptr) return false;
  switch (current_request->opcode) {
    case FUSE_LOOKUP:
    case FUSE_READDIRPLUS:
    case FUSE_CREATE:
    case FUSE_MKNOD:
    case FUSE_MKDIR:
    case FUSE_SYMLINK:
    case FUSE_SETXATTR:
    case FUSE_FALLOCATE:
    case FUSE_COPY_FILE_RANGE:
      return true;
    default:
      return false;
  }
}

bool is_writeback(const fuse_in_header& request) {
  return request.opcode == FUSE_WRITE &&
         (arguments_of<fuse_write_in>(request).write_flags & FUSE_WRITE_CACHE) != 0;
}

bool gives_references_back(std::uint32_t opcode) {
  return opcode == FUSE_FORGET || opcode == FUSE_BATCH_FORGET || opcode == FUSE_RELEASE ||
         opcode == FUSE_RELEASEDIR;
}

std::string_view name_of_opcode(std::uint32_t opcode) {
  static constexpr std::pair<std::uint32_t, std::string_view> kNames[] = {
      {FUSE_LOOKUP, "lookup"},
      {FUSE_FORGET, "forget"},
      {FUSE_BATCH_FORGET, "forget"},
      {FUSE_GETATTR, "getattr"},
      {kStatxOpcode, "statx"},
      {FUSE_SETATTR, "setattr"},
      {FUSE_READLINK, "readlink"},
      {FUSE_SYMLINK, "symlink"},
      {FUSE_MKNOD, "mknod"},
      {FUSE_MKDIR, "mkdir"},
      {FUSE_CREATE, "create"},
      {FUSE_TMPFILE, "tmpfile"},
      {FUSE_UNLINK, "unlink"},
      {FUSE_RMDIR, "rmdir"},
      {FUSE_RENAME, "rename"},
      {FUSE_RENAME2, "rename"},
      {FUSE_LINK, "link"},
      {FUSE_OPEN, "open"},
      {FUSE_READ, "read"},
      {FUSE_WRITE, "write"},
      {FUSE_FLUSH, "flush"},
      {FUSE_RELEASE, "release"},
      {FUSE_FSYNC, "fsync"},
      {FUSE_FALLOCATE, "fallocate"},
      {FUSE_LSEEK, "lseek"},
      {FUSE_COPY_FILE_RANGE, "copy_file_range"},
      {FUSE_OPENDIR, "opendir"},
      {FUSE_READDIR, "readdir"},
      {FUSE_READDIRPLUS, "readdirplus"},
      {FUSE_RELEASEDIR, "releasedir"},
      {FUSE_FSYNCDIR, "fsyncdir"},
      {FUSE_SETXATTR, "setxattr"},
      {FUSE_GETXATTR, "getxattr"},
      {FUSE_LISTXATTR, "listxattr"},
      {FUSE_REMOVEXATTR, "removexattr"},
      {FUSE_STATFS, "statfs"},
      {FUSE_SYNCFS, "syncfs"},
      {FUSE_IOCTL, "ioctl"},
  };
  for (const auto& [number, name] : kNames) {
    if (number == opcode) return name;
  }
  return "other";
}

}  // namespace pmfuse
