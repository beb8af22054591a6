// It makes the system calls itself, since Debian 12's liburing cannot place a ring in given memory.

#include "direct/daemon/mount_alarm.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <cstring>

#include "direct/shared/protocol.h"

namespace pmfuse {
namespace {

constexpr unsigned kRingInOwnMemory = 1U << 14;  // IORING_SETUP_NO_MMAP.
// Mounts that change without a pause must not hold the thread. The next ring of the bell goes on.
constexpr int kAlarmAttemptsMax = 8;

// The address goes in the last word, which older headers do not name.
template <class Offsets>
void place_at(Offsets& offsets, const void* address) {
  std::memcpy(reinterpret_cast<std::byte*>(&offsets + 1) - sizeof address,
              static_cast<const void*>(&address), sizeof address);
}

}  // namespace

MountAlarm::MountAlarm(const MountBlock& block)
    : block_(block),
      table_(::open("/proc/thread-self/mountinfo", O_RDONLY | O_CLOEXEC)),
      bell_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  // The ring of the daemon before a restart may still be winding up. It keeps the old page.
  unset();
  ::madvise(&block_.ring_word(0), kPageBytes, MADV_REMOVE);
  const int bell = bell_.get();
  layout_.flags = IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN |
                  IORING_SETUP_TASKRUN_FLAG | kRingInOwnMemory;
  place_at(layout_.sq_off, request_.get());
  place_at(layout_.cq_off, &block_.ring_word(0));
  Descriptor ring(static_cast<int>(::syscall(SYS_io_uring_setup, 1, &layout_)));
  if (!table_ || !ring ||
      ::syscall(SYS_io_uring_register, ring.get(), IORING_REGISTER_EVENTFD, &bell, 1) != 0) {
    return;
  }
  ring_ = std::move(ring);
  io_uring_sqe poll{};
  poll.opcode = IORING_OP_POLL_ADD;
  poll.fd = table_.get();
  poll.poll32_events = POLLPRI;
  std::memcpy(request_->bytes.data(), &poll, sizeof poll);
  block_.header().alarm_namespace = own_namespace("mnt");
  block_.header().alarm_flags_offset = layout_.sq_off.flags;
  set();
}

void MountAlarm::set() {
  eventfd_t rings = 0;
  ::eventfd_read(bell_.get(), &rings);
  unset();
  for (int attempt = 0; ring_ && attempt < kAlarmAttemptsMax; ++attempt) {
    const long requests = is_polling_ ? 0 : 1;
    block_.ring_word(layout_.sq_off.tail) = block_.ring_word(layout_.sq_off.head) + requests;
    if (::syscall(SYS_io_uring_enter, ring_.get(), requests, 0, IORING_ENTER_GETEVENTS, nullptr,
                  0) != requests)
      return;
    const std::uint32_t answers = block_.ring_word(layout_.cq_off.tail);
    is_polling_ = block_.ring_word(layout_.cq_off.head).exchange(answers) == answers;
    if (is_polling_) {
      ++block_.header().alarm_count;
      return;
    }
  }
}

}  // namespace pmfuse
