// An LD_PRELOAD library that puts a fault into the daemon, by changing what passes through
// /dev/fuse. That shows that the tests would notice, with no switch in the product.
// PMFUSE_TEST_FAULTS lists the faults:
//
//   hide-writable   Every open looks write-only, so the daemon expects no stores through mappings
//   mute            The kernel is never asked to write back or drop pages
//   hide-sync       No open or write seems to have O_SYNC or O_DSYNC
//   async-dio       The kernel sends the pieces of an O_DIRECT write all at once, and syncs no AIO
//   slow-start      No fault: a large write at offset 0 is served after a later write, if one comes

#include <fcntl.h>
#include <linux/fuse.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <utility>
#include <vector>

namespace {

thread_local std::uint64_t init_unique = 0;

bool has_fault(const char* name) {
  const char* const faults = std::getenv("PMFUSE_TEST_FAULTS");
  return faults != nullptr && std::strstr(faults, name) != nullptr;
}

bool is_fuse_device(int file) {
  struct stat status {};
  return fstat(file, &status) == 0 && S_ISCHR(status.st_mode) && status.st_rdev == makedev(10, 229);
}

template <class Arguments>
Arguments& arguments_of(fuse_in_header& request) {
  return *reinterpret_cast<Arguments*>(&request + 1);
}

void change_open_flags(std::uint32_t& flags) {
  if (has_fault("hide-writable") && (flags & O_ACCMODE) == O_RDWR) flags ^= O_RDWR | O_WRONLY;
  if (has_fault("hide-sync")) flags &= ~O_SYNC;
}

void change_request(fuse_in_header& request) {
  if (request.opcode == FUSE_INIT) init_unique = request.unique;
  if (request.opcode == FUSE_OPEN) change_open_flags(arguments_of<fuse_open_in>(request).flags);
  if (request.opcode == FUSE_CREATE) change_open_flags(arguments_of<fuse_create_in>(request).flags);
  if (request.opcode == FUSE_RELEASE)
    change_open_flags(arguments_of<fuse_release_in>(request).flags);
  if (request.opcode == FUSE_WRITE) change_open_flags(arguments_of<fuse_write_in>(request).flags);
}

// For slow-start.
std::mutex held_mutex;
std::vector<char> held_request;
std::atomic<std::uint64_t> overtaker = 0;  // The write that is to be answered first.
std::atomic<bool> may_release = false;

bool should_hold(fuse_in_header& request) {
  if (!has_fault("slow-start") || request.opcode != FUSE_WRITE) return false;
  const auto& write = arguments_of<fuse_write_in>(request);
  return write.offset == 0 && write.size > 500'000;
}

// With async-dio another piece is sure to come, however long its sender has to wait for a CPU.
bool another_request_comes(int device) {
  pollfd next{device, POLLIN};
  return has_fault("async-dio") || poll(&next, 1, 500) > 0;
}

}  // namespace

// The assembler names keep these apart from glibc's fortified inline versions.
#pragma GCC visibility push(default)
ssize_t faulty_read(int file, void* to, size_t bytes) asm("read");
ssize_t faulty_writev(int file, const iovec* pieces, int count) asm("writev");
int faulty_syncfs(int file) asm("syncfs");
#pragma GCC visibility pop

ssize_t faulty_read(int file, void* to, size_t bytes) {
  if (!is_fuse_device(file)) return syscall(SYS_read, file, to, bytes);
  const std::scoped_lock lock(held_mutex);
  if (may_release && !held_request.empty()) {
    std::memcpy(to, held_request.data(), held_request.size());
    return std::ssize(std::exchange(held_request, {}));
  }
  auto& request = *static_cast<fuse_in_header*>(to);
  ssize_t got = syscall(SYS_read, file, to, bytes);
  if (got <= 0) return got;
  if (should_hold(request) && another_request_comes(file)) {
    held_request.assign(static_cast<char*>(to), static_cast<char*>(to) + got);
    overtaker = 0;
    may_release = false;
    errno = EAGAIN;
    return -1;
  }
  if (!held_request.empty() && overtaker == 0) {
    if (request.opcode == FUSE_WRITE) {
      overtaker = request.unique;
    } else if (!has_fault("async-dio")) {
      may_release = true;  // No other write need come.
    }
  }
  change_request(request);
  return got;
}

ssize_t faulty_writev(int file, const iovec* pieces, int count) {
  if (is_fuse_device(file)) {
    const auto& reply = *static_cast<fuse_out_header*>(pieces[0].iov_base);
    if (reply.unique != 0 && reply.unique == overtaker) may_release = true;
    if (reply.unique == 0) {
      if (reply.error == FUSE_NOTIFY_INVAL_INODE && has_fault("mute")) return reply.len;
    } else if (reply.unique == init_unique && count == 2 && has_fault("async-dio")) {
      static_cast<fuse_init_out*>(pieces[1].iov_base)->flags |= FUSE_ASYNC_DIO;
    }
  }
  return syscall(SYS_writev, file, pieces, count);
}

int faulty_syncfs(int file) {
  return has_fault("mute") ? 0 : static_cast<int>(syscall(SYS_syncfs, file));
}
