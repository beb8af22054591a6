#include "direct/joining.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <mutex>
#include <thread>

#include <fmt/core.h>

#include "control/client.h"
#include "media/pool_lock.h"
#include "media/system_files.h"

namespace pmfuse {

Outcome<Directions> ask_directions(const std::string& path) {
  const std::vector<std::string> words =
      split(PMFUSE_TRY(ask_daemon(path, {kDirectAddressCommand})), '\0');
  if (words.size() != 3) return problem(EPROTO, path + " did not answer as a pmfuse mount does");
  return Directions{std::strtoull(words[0].c_str(), nullptr, 10),
                    static_cast<CofferId>(std::strtoul(words[1].c_str(), nullptr, 10)), words[2]};
}

tl::unexpected<Problem> cannot_attach(const std::string& path, int error, std::string_view why) {
  return problem(error, fmt::format("cannot attach to {}: {}", path, why));
}

Outcome<Admission> ask_to_join(const std::string& path, const Directions& directions,
                               int pool_file) {
  if (!has_proved_write_access(pool_file, directions.address)) {
    return cannot_attach(path, ESTALE,
                         directions.pool + " is not the file that the daemon has; use the mount");
  }
  const Descriptor low(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  Admission admission{low ? copy_high(low.get()) : Descriptor()};
  const int socket = admission.socket.get();
  if (socket < 0) return cannot_attach(path, errno, error_text(errno));
  const sockaddr_un address = socket_address_of(directions.address);
  Challenge challenge{};
  if (TEMP_FAILURE_RETRY(
          ::connect(socket, reinterpret_cast<const sockaddr*>(&address), sizeof address)) != 0 ||
      !receive_message(socket, challenge)) {
    return cannot_attach(path, ENOTCONN,
                         "its daemon does not answer; run in the same network namespace as it");
  }
  if (challenge.version != SharedHeader::kVersion)
    return cannot_attach(path, EPROTO, "its daemon is of another version; mount the pool again");
  if (challenge.user_namespace != own_user_namespace())
    return cannot_attach(path, EPERM, "its daemon is in another user namespace; use the mount");
  if (!prove_write_access(pool_file, challenge.nonce))
    return cannot_attach(path, errno, "the pool cannot be locked; use the mount");

  Welcome& welcome = admission.welcome;
  for (int tries = 0; tries == 0 || (welcome.error == EAGAIN && tries < 200); ++tries) {
    if (tries != 0) std::this_thread::sleep_for(std::chrono::milliseconds(10));
    if (!send_message(socket, Errand{Errand::kJoin, directions.coffer}) ||
        !receive_message(socket, welcome, admission.files)) {
      return cannot_attach(path, ENOTCONN, "its daemon has gone; mount the pool again");
    }
  }
  if (welcome.error == 0) return admission;
  if (welcome.error == EUSERS) {
    return cannot_attach(path, EUSERS,
                         fmt::format("it has {} clients already; use the mount", kClientsMax - 1));
  }
  return cannot_attach(
      path, welcome.error,
      welcome.error == EAGAIN ? "it is being checked; try again" : error_text(welcome.error));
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

ErrandResult RemoteSteward::ask(Errand::Kind kind) {
  const std::scoped_lock lock(line_lock);
  ErrandResult result{};
  if (identity_of(socket_.get()) != identity_ || !send_message(socket_.get(), Errand{kind}) ||
      !receive_message(socket_.get(), result)) {
    throw DaemonGone{};
  }
  return result;
}

}  // namespace pmfuse
