#include "fuse/session/protocol.h"

#include <fcntl.h>
#include <linux/fuse.h>

#include <algorithm>
#include <cerrno>
#include <tuple>
#include <utility>

namespace pmfuse {
namespace {

// Newer than the oldest kernel headers that we build with.
constexpr std::uint64_t kDirectIoAllowMmap = 1ULL << 36;
constexpr std::uint32_t kParallelDirectWrites = 1U << 6;
constexpr std::uint32_t kStatxOpcode = 52;
constexpr std::int32_t kNotifyPrune = 9;

// With KILLPRIV_V2 the kernel stops asking for security.capability before every write, and leaves
// set-id bits to the daemon.
constexpr std::uint64_t kExtraFeatures =
    FUSE_HANDLE_KILLPRIV_V2 | FUSE_PARALLEL_DIROPS | FUSE_INIT_EXT | kDirectIoAllowMmap;

bool has_direct_io_mmap = false;
thread_local std::uint64_t last_answered = 0;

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

void add_features(const fuse_init_in& offer, fuse_init_out& answer) {
  std::uint64_t offered = offer.flags;
  if ((offered & FUSE_INIT_EXT) != 0) offered |= std::uint64_t{offer.flags2} << 32;
  has_direct_io_mmap = (offered & kDirectIoAllowMmap) != 0;
  answer.flags |= static_cast<std::uint32_t>(offered & kExtraFeatures);
  answer.flags2 |= static_cast<std::uint32_t>((offered & kExtraFeatures) >> 32);
}

}  // namespace

void amend_reply(std::span<iovec> reply) {
  if (current_request == nullptr) return;
  const fuse_in_header& request = *current_request;
  if (static_cast<const fuse_out_header*>(reply[0].iov_base)->unique != request.unique) return;
  last_answered = request.unique;
  if (reply.size() != 2) return;

  if (request.opcode == FUSE_INIT) {
    auto* answer = tail_of<fuse_init_out>(reply[1]);
    if (answer != nullptr) add_features(arguments_of<fuse_init_in>(request), *answer);
  } else if (request.opcode == FUSE_OPEN || request.opcode == FUSE_CREATE) {
    auto* opened = tail_of<fuse_open_out>(reply[1]);
    if (opened != nullptr && (opened->open_flags & FOPEN_DIRECT_IO) != 0) {
      opened->open_flags |= kParallelDirectWrites;
    }
  }
}

bool kernel_maps_direct_io() { return has_direct_io_mmap; }

void answer_if_dropped(int device) {
  if (current_request->opcode != kStatxOpcode || last_answered == current_request->unique) return;
  fuse_out_header refusal{sizeof refusal, -ENOSYS, current_request->unique};
  const iovec reply{&refusal, sizeof refusal};
  std::ignore = writev(device, &reply, 1);  // It fails only if nobody is waiting.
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
  return std::nullopt;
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
      {FUSE_IOCTL, "ioctl"},
  };
  for (const auto& [number, name] : kNames) {
    if (number == opcode) return name;
  }
  return "other";
}

}  // namespace pmfuse
