#include "direct/shared/protocol.h"

#include <sys/socket.h>
#include <sys/stat.h>

#include <cstring>

#include <fmt/format.h>

namespace pmfuse {
namespace {

using Numbers = std::array<int, kAttachFileCount>;

struct Envelope {
  Envelope(void* bytes, std::size_t size, bool has_descriptors) : body{bytes, size} {
    if (!has_descriptors) return;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
  }

  iovec body;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(Numbers))> control{};
  msghdr header{.msg_iov = &body, .msg_iovlen = 1};
};

}  // namespace

sockaddr_un socket_address_of(std::uint64_t address) {
  sockaddr_un result{.sun_family = AF_UNIX};
  fmt::format_to(result.sun_path + 1, "pmfuse-{:016x}", address);
  return result;
}

std::uint32_t own_namespace(const char* kind) {
  struct stat status {};
  const std::string path = std::string("/proc/thread-self/ns/") + kind;
  return ::stat(path.c_str(), &status) == 0 ? static_cast<std::uint32_t>(status.st_ino) : 0;
}

ucred peer_of(int socket) {
  ucred peer{};
  socklen_t bytes = sizeof peer;
  if (::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &bytes) != 0) peer.uid = -1;
  return peer;
}

bool send_bytes(int socket, std::span<const std::byte> message, std::span<const int> descriptors) {
  // iovec has no const form.
  Envelope envelope(const_cast<std::byte*>(message.data()), message.size(), !descriptors.empty());
  if (cmsghdr* const part = CMSG_FIRSTHDR(&envelope.header)) {
    *part = {CMSG_LEN(sizeof(Numbers)), SOL_SOCKET, SCM_RIGHTS};
    std::memcpy(CMSG_DATA(part), descriptors.data(), sizeof(Numbers));
  }
  return TEMP_FAILURE_RETRY(::sendmsg(socket, &envelope.header, MSG_NOSIGNAL)) ==
         static_cast<ssize_t>(message.size());
}

bool receive_bytes(int socket, std::span<std::byte> message, std::span<Descriptor> descriptors) {
  Envelope envelope(message.data(), message.size(), !descriptors.empty());
  const ssize_t bytes = TEMP_FAILURE_RETRY(::recvmsg(socket, &envelope.header, MSG_CMSG_CLOEXEC));
  if (const cmsghdr* const part = bytes < 0 ? nullptr : CMSG_FIRSTHDR(&envelope.header)) {
    Numbers numbers{};
    numbers.fill(-1);
    std::memcpy(numbers.data(), CMSG_DATA(part),
                std::min<std::size_t>(sizeof numbers, part->cmsg_len - CMSG_LEN(0)));
    for (std::size_t i = 0; i < numbers.size(); ++i) descriptors[i] = Descriptor(numbers[i]);
  }
  return bytes == static_cast<ssize_t>(message.size());
}

}  // namespace pmfuse
