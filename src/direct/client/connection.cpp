#include "direct/client/connection.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <mutex>
#include <thread>

#include <fmt/format.h>

#include "control/client.h"
#include "media/device/pool_lock.h"
#include "media/device/system_files.h"

namespace pmfuse {
namespace {

// A daemon that cannot accept a connection has no way to say so.
bool await_challenge(int socket) {
  constexpr int kPatienceMs = 5000;
  pollfd line{socket, POLLIN};
  return TEMP_FAILURE_RETRY(::poll(&line, 1, kPatienceMs)) == 1;
}

}  // namespace

Outcome<Endpoint> ask_endpoint(const std::string& path) {
  const std::vector<std::string> words =
      split(PMFUSE_TRY(ask_daemon(path, {kDirectAddressCommand})), '\0');
  if (words.size() != 3) return problem(EPROTO, path + " did not answer as a pmfuse mount does");
  return Endpoint{std::strtoull(words[0].c_str(), nullptr, 10),
                  static_cast<CofferId>(std::strtoul(words[1].c_str(), nullptr, 10)), words[2]};
}

tl::unexpected<Problem> cannot_attach(const std::string& path, int error, std::string_view why) {
  return problem(error, fmt::format("cannot attach to {}: {}", path, why));
}

Outcome<AttachResult> ask_to_join(const std::string& path, const Endpoint& endpoint, int pool_file,
                                  bool may_wait, std::uint64_t reach_bytes) {
  const Descriptor low(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  AttachResult attached{low ? copy_high(low.get()) : Descriptor()};
  const int socket = attached.socket.get();
  if (socket < 0) return cannot_attach(path, errno, error_text(errno));
  const sockaddr_un address = socket_address_of(endpoint.address);
  Challenge challenge{};
  if (TEMP_FAILURE_RETRY(
          ::connect(socket, reinterpret_cast<const sockaddr*>(&address), sizeof address)) != 0) {
    return cannot_attach(path, ENOTCONN,
                         "its daemon does not answer; run in the same network namespace as it");
  }
  if (!await_challenge(socket) || !receive_message(socket, challenge)) {
    return cannot_attach(path, EAGAIN,
                         "its daemon takes no client now; see its log, or use the mount");
  }
  if (challenge.version != SharedHeader::kVersion)
    return cannot_attach(path, EPROTO, "its daemon is of another version; mount the pool again");
  if (challenge.user_namespace != own_namespace("user"))
    return cannot_attach(path, EPERM, "its daemon is in another user namespace; use the mount");
  if (!has_proved_write_access(pool_file, daemon_nonce(peer_of(socket).uid, endpoint.address))) {
    return cannot_attach(path, ESTALE,
                         endpoint.pool + " is not the file that the daemon has; use the mount");
  }
  if (!prove_write_access(pool_file, client_nonce(challenge.nonce)))
    return cannot_attach(path, errno, "the pool cannot be locked; use the mount");

  const ClientRequest join{
      .kind = ClientRequest::kJoin, .coffer = endpoint.coffer, .reach_bytes = reach_bytes};
  AttachReply& reply = attached.reply;
  reply.error = EINPROGRESS;
  for (int tries = 0;
       tries < 200 && (reply.error == EINPROGRESS || (reply.error == EAGAIN && may_wait));
       ++tries) {
    if (reply.error == EAGAIN) std::this_thread::sleep_for(std::chrono::milliseconds(10));
    if (!send_message(socket, join) || !receive_message(socket, reply, attached.files)) {
      return cannot_attach(path, ENOTCONN, "its daemon has gone; mount the pool again");
    }
  }
  if (reply.error == 0 || reply.error == EUSERS) return attached;
  if (reply.error == EOPNOTSUPP) {
    return cannot_attach(path, EOPNOTSUPP,
                         "its pool needs msync, so the mount is quicker; use the mount, or "
                         "'pmfusectl coffer create --direct'");
  }
  return cannot_attach(
      path, reply.error,
      reply.error == EAGAIN ? "it is being checked; try again" : error_text(reply.error));
}

Descriptor copy_high(int descriptor) {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  const auto end = static_cast<int>(std::min<rlim_t>(limit.rlim_cur, FD_SETSIZE));
  Descriptor copy(::fcntl(descriptor, F_DUPFD_CLOEXEC, std::max(end - 64, end / 2)));
  return copy ? std::move(copy) : Descriptor(::fcntl(descriptor, F_DUPFD_CLOEXEC, 3));
}

std::pair<dev_t, ino_t> identity_of(int descriptor) {
  struct stat status {};
  ::fstat(descriptor, &status);
  return {status.st_dev, status.st_ino};
}

// Not poll(3), in which the program could cancel the thread.
bool RemoteDaemonService::outlives_lock() const {
  std::uint32_t count = 0;
  do {
    count = liveness_.restart_count();
    if (liveness_.is_locked()) return true;
  } while (count % 2 == 0 && count != liveness_.restart_count());
  if (count % 2 == 0) return false;

  const int saved_errno = errno;
  const std::scoped_lock lock(socket_lock);
  pollfd hang_up{socket_.get(), 0};
  timespec no_wait{};
  const bool is_connected = identity_of(socket_.get()) == identity_ &&
                            ::syscall(SYS_ppoll, &hang_up, 1, &no_wait, nullptr, 0) <= 0;
  errno = saved_errno;
  return is_connected;
}

bool RemoteDaemonService::send(const ClientRequest& request) const {
  return identity_of(socket_.get()) == identity_ && send_message(socket_.get(), request);
}

bool RemoteDaemonService::tell(const ClientRequest& request) {
  const std::scoped_lock lock(socket_lock);
  return send(request);
}

ClientReply RemoteDaemonService::ask(const ClientRequest& request) {
  const std::scoped_lock lock(socket_lock);
  ClientReply result{};
  if (!send(request) || !receive_message(socket_.get(), result)) throw CallAborted{};
  return result;
}

}  // namespace pmfuse
