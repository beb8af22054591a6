// Wrappers for calls that only the kernel can make. Each wrapper first converts the descriptors
// that the call names.

#include <aio.h>
#include <poll.h>
#include <sys/select.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstring>
#include <span>

#include "direct/preload/calls/calls.h"
#include "direct/preload/convert.h"
#include "direct/preload/resume.h"
#include "direct/preload/route.h"

namespace pmfuse::preload {
namespace {

bool ready_to_splice(int from, int to) {
  return convert(from, ConversionCause::kSplice) && convert(to, ConversionCause::kSplice);
}

bool ready_to_send(const msghdr* message) {
  if (message == nullptr) return true;
  if (!convert_for_address(message->msg_name, message->msg_namelen)) return false;
  auto* const whole = const_cast<msghdr*>(message);
  for (cmsghdr* part = CMSG_FIRSTHDR(whole); part != nullptr; part = CMSG_NXTHDR(whole, part)) {
    if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS) continue;
    const std::size_t end = std::min<std::size_t>(part->cmsg_len, whole->msg_controllen);
    for (std::size_t at = CMSG_LEN(0); at + sizeof(int) <= end; at += sizeof(int)) {
      int fd = -1;
      std::memcpy(&fd, reinterpret_cast<char*>(part) + at, sizeof fd);
      if (!convert(fd, ConversionCause::kPassing)) return false;
    }
  }
  return true;
}

template <class Item, class Ready>
bool all_ready(const Item* items, long length, const Ready& is_ready) {
  if (items == nullptr || length <= 0 || !has_direct_descriptors()) return true;
  return std::ranges::all_of(std::span(items, length), is_ready);
}

bool ready_to_poll(const pollfd* watched, nfds_t length) {
  return all_ready(watched, static_cast<long>(length),
                   [](const pollfd& one) { return convert(one.fd, ConversionCause::kPoll); });
}

bool ready_to_select(int end, const fd_set* reading, const fd_set* writing, const fd_set* failing) {
  if (!has_direct_descriptors()) return true;
  for (int fd = 0; fd < std::min(end, end_of_slots()); ++fd) {
    if (!is_direct(slot_of(fd))) continue;
    for (const fd_set* set : {reading, writing, failing}) {
      // A set may be larger than FD_SET allows.
      const auto* const words = reinterpret_cast<const unsigned long*>(set);
      if (set != nullptr && (words[fd / 64] >> fd % 64 & 1) != 0 &&
          !convert(fd, ConversionCause::kPoll))
        return false;
    }
  }
  return true;
}

bool ready_for_request(const aiocb* request) {
  return request == nullptr || convert(request->aio_fildes, ConversionCause::kAsynchronous);
}

}  // namespace

PMFUSE_FORWARD(ssize_t, sendfile, (int to, int from, off_t* offset, size_t bytes),
               (to, from, offset, bytes), ready_to_splice(from, to), -1)
PMFUSE_ALIAS(sendfile64, sendfile);
PMFUSE_FORWARD(ssize_t, splice,
               (int from, off_t* from_offset, int to, off_t* to_offset, size_t bytes,
                unsigned flags),
               (from, from_offset, to, to_offset, bytes, flags), ready_to_splice(from, to), -1)

PMFUSE_FORWARD(ssize_t, sendmsg, (int socket, const msghdr* message, int flags),
               (socket, message, flags), ready_to_send(message), -1)
PMFUSE_FORWARD(int, sendmmsg, (int socket, mmsghdr* messages, unsigned length, int flags),
               (socket, messages, length, flags),
               all_ready(messages, length,
                         [](const mmsghdr& one) { return ready_to_send(&one.msg_hdr); }),
               -1)

PMFUSE_INTERPOSE(int, poll, (pollfd * watched, nfds_t length, int wait)) {
  if (!ready_to_poll(watched, length)) return -1;
  return resuming_within_ms(wait,
                            [&](int left) { return PMFUSE_NEXT(poll)(watched, length, left); });
}
PMFUSE_INTERPOSE(int, ppoll,
                 (pollfd * watched, nfds_t length, const timespec* wait, const sigset_t* mask)) {
  if (!ready_to_poll(watched, length)) return -1;
  return resuming_within(
      wait, [&](const timespec* left) { return PMFUSE_NEXT(ppoll)(watched, length, left, mask); });
}
// The fortified forms, where libc stops a program whose array is too short.
PMFUSE_INTERPOSE(int, __poll_chk, (pollfd * watched, nfds_t length, int wait, size_t room)) {
  return length <= room / sizeof(pollfd) ? wrapper_poll(watched, length, wait)
                                         : PMFUSE_NEXT(__poll_chk)(watched, length, wait, room);
}
PMFUSE_INTERPOSE(int, __ppoll_chk,
                 (pollfd * watched, nfds_t length, const timespec* wait, const sigset_t* mask,
                  size_t room)) {
  return length <= room / sizeof(pollfd)
             ? wrapper_ppoll(watched, length, wait, mask)
             : PMFUSE_NEXT(__ppoll_chk)(watched, length, wait, mask, room);
}
// select leaves the remaining time in `wait`, so a repeat needs no new timeout.
PMFUSE_INTERPOSE(int, select,
                 (int end, fd_set* reading, fd_set* writing, fd_set* failing, timeval* wait)) {
  if (!ready_to_select(end, reading, writing, failing)) return -1;
  return resuming([&] { return PMFUSE_NEXT(select)(end, reading, writing, failing, wait); });
}
PMFUSE_INTERPOSE(int, pselect,
                 (int end, fd_set* reading, fd_set* writing, fd_set* failing, const timespec* wait,
                  const sigset_t* mask)) {
  if (!ready_to_select(end, reading, writing, failing)) return -1;
  return resuming_within(wait, [&](const timespec* left) {
    return PMFUSE_NEXT(pselect)(end, reading, writing, failing, left, mask);
  });
}
PMFUSE_FORWARD(int, epoll_ctl, (int set, int operation, int fd, void* event),
               (set, operation, fd, event), convert(fd, ConversionCause::kPoll), -1)

PMFUSE_FORWARD(int, aio_read, (aiocb * request), (request), ready_for_request(request), -1)
PMFUSE_FORWARD(int, aio_write, (aiocb * request), (request), ready_for_request(request), -1)
PMFUSE_FORWARD(int, aio_fsync, (int operation, aiocb* request), (operation, request),
               ready_for_request(request), -1)
PMFUSE_FORWARD(int, lio_listio, (int mode, aiocb* const* requests, int length, sigevent* event),
               (mode, requests, length, event), all_ready(requests, length, ready_for_request), -1)
PMFUSE_ALIAS(aio_read64, aio_read);
PMFUSE_ALIAS(aio_write64, aio_write);
PMFUSE_ALIAS(aio_fsync64, aio_fsync);
PMFUSE_ALIAS(lio_listio64, lio_listio);

PMFUSE_FORWARD(int, syncfs, (int fd), (fd), convert(fd, ConversionCause::kControl), -1)
PMFUSE_FORWARD(long, fpathconf, (int fd, int name), (fd, name),
               convert(fd, ConversionCause::kControl), -1)
PMFUSE_FORWARD(ssize_t, getdirentries, (int fd, char* buffer, size_t room, off_t* position),
               (fd, buffer, room, position), convert(fd, ConversionCause::kControl), -1)
PMFUSE_ALIAS(getdirentries64, getdirentries);
PMFUSE_FORWARD(void, backtrace_symbols_fd, (void* const* frames, int length, int fd),
               (frames, length, fd), convert(fd, ConversionCause::kControl), void())
// Programs try socket calls on a file and expect ENOTSOCK. A placeholder would give EBADF.
PMFUSE_FORWARD(int, getsockopt, (int fd, int level, int name, void* value, socklen_t* bytes),
               (fd, level, name, value, bytes), convert(fd, ConversionCause::kControl), -1)
PMFUSE_FORWARD(int, getsockname, (int fd, sockaddr* address, socklen_t* bytes),
               (fd, address, bytes), convert(fd, ConversionCause::kControl), -1)
PMFUSE_FORWARD(int, getpeername, (int fd, sockaddr* address, socklen_t* bytes),
               (fd, address, bytes), convert(fd, ConversionCause::kControl), -1)
PMFUSE_FORWARD(ssize_t, send, (int fd, const void* data, size_t bytes, int flags),
               (fd, data, bytes, flags), convert(fd, ConversionCause::kControl), -1)
PMFUSE_FORWARD(ssize_t, recv, (int fd, void* buffer, size_t bytes, int flags),
               (fd, buffer, bytes, flags), convert(fd, ConversionCause::kControl), -1)

PMFUSE_FORWARD(int, tcgetattr, (int fd, void* settings), (fd, settings),
               convert(fd, ConversionCause::kControl), -1)
PMFUSE_FORWARD(int, isfdtype, (int fd, int type), (fd, type),
               convert(fd, ConversionCause::kControl), -1)
#if __GLIBC_PREREQ(2, 36)
// The process may be this one.
PMFUSE_FORWARD(int, pidfd_getfd, (int process, int fd, unsigned flags), (process, fd, flags),
               convert(fd, ConversionCause::kPassing), -1)
#endif

}  // namespace pmfuse::preload
