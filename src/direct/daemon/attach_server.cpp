#include "direct/daemon/attach_server.h"

#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <map>
#include <random>

#include "base/cpu.h"
#include "base/log.h"
#include "base/pause.h"
#include "base/sizes.h"
#include "direct/daemon/mount_alarm.h"
#include "media/device/grow_limit.h"
#include "media/device/pool_file.h"
#include "media/device/pool_lock.h"
#include "volume/coffer_table.h"
#include "volume/reclaim/reclaim_thread.h"

namespace pmfuse {
namespace {

using namespace std::chrono_literals;

// How often to look for a death that no hang-up has told of.
constexpr std::chrono::milliseconds kRecoveryInterval = 100ms;
// Lets several deaths share one walk.
constexpr std::chrono::milliseconds kReclaimDelay = 20ms;
constexpr std::chrono::milliseconds kReclaimAtUnmount = 1s;
// A script starts one client after another, and each switch of a coffer costs its users a pause.
constexpr std::chrono::milliseconds kRestBeforeUnsharing = 3s;
// Anyone can connect, so those who have yet to prove themselves are few.
constexpr std::ptrdiff_t kUnauthenticatedMax = 256;
// SO_PASSRIGHTS, from Linux 6.16.
constexpr int kPassRightsOption = 83;
// The socket tells of each new connection once, so one that cannot be accepted causes no spinning.
constexpr std::uint32_t kEachConnection = EPOLLIN | EPOLLET;

std::uint64_t random_word() {
  std::random_device entropy;
  return std::uint64_t{entropy()} << 32 | entropy();
}

ClientConfig rules_of(const MountOptions& options, const MappedMedium& medium) {
  ClientConfig rules{medium.flush_mode(), medium.write_split(), options.separate_heads,
                     options.commit};
  // They are hints, so a list that is too long can be cut short.
  options.hot_extensions.copy(rules.hot_extensions.data(), rules.hot_extensions.size() - 1);
  options.cold_extensions.copy(rules.cold_extensions.data(), rules.cold_extensions.size() - 1);
  // With more bad blocks than fit, clients give up.
  const std::vector<BadBlock>& bad = medium.bad_blocks();
  rules.bad_block_count = bad.size();
  if (bad.size() <= rules.bad_blocks.size()) std::ranges::copy(bad, rules.bad_blocks.begin());
  return rules;
}

// A client can map a part of a table only if the table and the part are whole pages.
std::uint64_t reach_for(std::uint64_t wanted, std::uint64_t limit) {
  static_assert(kGrowLimitStep / kInodeBytes / 8 % kPageBytes == 0);
  if (wanted >= limit || limit % kGrowLimitStep != 0) return limit;
  return (wanted + kGrowLimitStep - 1) / kGrowLimitStep * kGrowLimitStep;
}

struct flock liveness_lock_of(const Client& client) {
  return {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = client.number(), .l_len = 1};
}

// The block, opened anew, with a lock that lasts until the last mapping of it goes.
Descriptor open_with_liveness_lock(const Client& client) {
  Descriptor file(
      ::open(fmt::format("/proc/self/fd/{}", client.block_file()).c_str(), O_RDWR | O_CLOEXEC));
  struct flock lock = liveness_lock_of(client);
  return file && ::fcntl(file.get(), F_OFD_SETLK, &lock) == 0 ? std::move(file) : Descriptor();
}

bool has_departed(const Client& client) {
  struct flock lock = liveness_lock_of(client);
  return ::fcntl(client.block_file(), F_OFD_GETLK, &lock) == 0 && lock.l_type == F_UNLCK;
}

ClientReply serve_request(DaemonService& daemon, const ClientRequest& request) {
  const ClientRequest::Kind kind = request.kind;
  if (kind == ClientRequest::kRelease) {
    daemon.release_extent(request.extent);
    return {};
  }
  if (kind == ClientRequest::kExtent) return {daemon.grant_extent().value_or(0)};
  if (kind == ClientRequest::kGenerations) return {daemon.grant_generations()};
  if (kind == ClientRequest::kMakeRoom) return {daemon.make_room() ? 1U : 0U};
  if (kind == ClientRequest::kBalance) return {.balance = daemon.balance()};
  const std::optional<SpaceManager::Usage> usage = daemon.usage();
  return usage ? ClientReply{.value = 1, .usage = *usage} : ClientReply{};
}

// False if the connection is to be closed.
bool answer(const Descriptor& socket, const Client& client, const ClientRequest& request) {
  try {
    ClientReply reply{};
    const auto serve = [&](ShareableCoffer& coffer) { reply = serve_request(coffer, request); };
    return client.sharing()->with_coffer(serve) && send_message(socket.get(), reply);
  } catch (const Damage& damage) {
    log(LogLevel::kError, "cannot serve a direct client: {}", damage.what);
    return false;
  }
}

}  // namespace

AttachServer::AttachServer(Volume& volume, MappedMedium& medium, DaemonLiveness liveness,
                           Hooks hooks)
    : volume_(volume),
      hooks_(std::move(hooks)),
      pool_file_(medium.file().fd()),
      rules_(rules_of(volume.coffers().options, medium)),
      liveness_(std::move(liveness)),
      address_(random_word()),
      socket_(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)),
      stop_(::eventfd(0, EFD_CLOEXEC)),
      events_(::epoll_create1(EPOLL_CLOEXEC)),
      spare_(::eventfd(0, EFD_CLOEXEC)),
      reach_bytes_min_(volume.size_bytes()),
      reclaim_until_(std::chrono::steady_clock::time_point::max()) {}

tl::unexpected<Problem> AttachServer::cannot_listen(int error) {
  return problem(error, fmt::format("cannot listen for direct clients: {}", error_text(error)));
}

Outcome<std::unique_ptr<AttachServer>> AttachServer::open(Volume& volume, MappedMedium& medium,
                                                          Hooks hooks) {
  Result<DaemonLiveness> liveness = DaemonLiveness::create();
  if (!liveness) return cannot_listen(liveness.error());
  std::unique_ptr<AttachServer> made(
      new AttachServer(volume, medium, *std::move(liveness), std::move(hooks)));
  const int socket = made->socket_.get();
  const sockaddr_un address = socket_address_of(made->address_);
  // Whoever closes a descriptor can be made to wait, so the listener should be sent none.
  constexpr int kOff = 0;
  ::setsockopt(socket, SOL_SOCKET, kPassRightsOption, &kOff, sizeof kOff);
  if (::bind(socket, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      ::listen(socket, SOMAXCONN) != 0 || !made->renew_proof()) {
    return cannot_listen(errno);
  }
  PMFUSE_TRY(made->start());
  return made;
}

Outcome<> AttachServer::start() {
  const auto watch_connection = [&](Connection& connection) {
    return watch(EPOLL_CTL_ADD, connection.socket->get(), EPOLLIN, &connection);
  };
  if (!stop_ || !events_ || !watch(EPOLL_CTL_ADD, stop_.get(), EPOLLIN, nullptr) ||
      !watch(EPOLL_CTL_ADD, socket_.get(), kEachConnection, &socket_) ||
      !std::ranges::all_of(connections_, watch_connection)) {
    return cannot_listen(errno);
  }
  const auto reclaim = [this] {
    if (tend_coffers(/*is_unmounting=*/false)) {
      has_shared_coffers_ = true;
      recovery_worker_->alert();
    }
    return false;
  };
  const auto recover = [this] {
    const ActiveWork work;
    // A dying process closes its socket and its mappings at about the same time.
    const bool heard_hang_up = heard_hang_up_.exchange(false);
    if (recover_departed() && heard_hang_up) std::this_thread::sleep_for(1ms);
    if (has_shared_coffers_.exchange(false)) reclaim_worker_->alert();
    return recover_departed();
  };
  try {
    reclaim_worker_.emplace(kReclaimDelay, reclaim, "pmfuse-reclaim");
    recovery_worker_.emplace(kRecoveryInterval, recover, "pmfuse-recover");
    listener_ = std::thread([this] { listen(); });
  } catch (const std::system_error& error) {
    return cannot_listen(error.code().value());
  }
  while (!liveness_.is_locked()) std::this_thread::sleep_for(20us);
  return {};
}

AttachServer::~AttachServer() {
  if (!listener_.joinable()) return;
  ::eventfd_write(stop_.get(), 1);
  listener_.join();
  helpers_.stop();
  reclaim_until_ = std::chrono::steady_clock::now() + kReclaimAtUnmount;
  // Each worker alerts the other, so both stop before either goes.
  recovery_worker_->stop();
  reclaim_worker_->stop();
  recover_departed();
  tend_coffers(/*is_unmounting=*/true);
}

bool AttachServer::renew_proof() const {
  return prove_write_access(pool_file_, daemon_nonce(::geteuid(), address_));
}

bool AttachServer::has_writers() {
  recover_departed();
  const std::scoped_lock lock(clients_mutex_);
  return std::ranges::any_of(clients_,
                             [](const auto& client) { return client->record().writers != 0; });
}

Outcome<> AttachServer::require_reach(std::uint64_t pool_bytes) {
  recover_departed();
  const std::scoped_lock lock(clients_mutex_);
  for (const std::shared_ptr<Client>& client : clients_) {
    const ClientRecord& record = client->record();
    if (record.reach_bytes >= pool_bytes) continue;
    return problem(EBUSY,
                   fmt::format("the direct client {} has addresses for a pool of only {}; "
                               "ask for no more than that, or end it and try again",
                               name_of_process(record.process), format_size(record.reach_bytes)));
  }
  reach_bytes_min_ = pool_bytes;
  return {};
}

bool AttachServer::watch(int operation, int descriptor, std::uint32_t events, void* tag) const {
  epoll_event event{events, {.ptr = tag}};
  return ::epoll_ctl(events_.get(), operation, descriptor, &event) == 0;
}

void AttachServer::listen() {
  become_background_thread("pmfuse-direct");
  MountAlarm alarm(*mount_block_of(volume_));  // First, so that no client trusts an earlier one.
  const std::scoped_lock alive(liveness_);
  // Without its bell the alarm stays off after the first change, which only slows clients.
  std::ignore = watch(EPOLL_CTL_ADD, alarm.bell(), EPOLLIN, &alarm);
  // One event at a time, since serving one can end another's connection.
  for (epoll_event event{};
       TEMP_FAILURE_RETRY(::epoll_wait(events_.get(), &event, 1, -1)) == 1 && event.data.ptr;) {
    const ActiveWork work;
    if (event.data.ptr == &socket_) {
      accept_connection();
    } else if (event.data.ptr == &alarm) {
      alarm.set();
    } else if (Connection& connection = *static_cast<Connection*>(event.data.ptr);
               !serve(connection)) {
      hang_up(connection);
    }
    has_admitted_ = std::ranges::any_of(connections_, &Connection::is_admitted);
  }
  connections_.clear();
  socket_ = Descriptor();
}

void AttachServer::accept_connection() {
  Descriptor accepted(::accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (!accepted) return refuse_connection(errno);
  std::ignore = watch(EPOLL_CTL_MOD, socket_.get(), kEachConnection, &socket_);  // Are there more?
  has_logged_refusal_ = false;
  limit_unauthenticated();
  const uid_t user = peer_of(accepted.get()).uid;
  Connection& connection = connections_.emplace_back(
      Connection{std::make_shared<Descriptor>(std::move(accepted)), user, random_word()});
  const Challenge challenge{SharedHeader::kVersion, own_namespace("user"), connection.nonce};
  if (!watch(EPOLL_CTL_ADD, connection.socket->get(), EPOLLIN, &connection) ||
      !send_message(connection.socket->get(), challenge)) {
    hang_up(connection);
  }
}

// Closing the connection lets the client go on through the mount at once.
void AttachServer::refuse_connection(int error) {
  if (error == EAGAIN) return;
  if (!std::exchange(has_logged_refusal_, true)) {
    log(LogLevel::kWarning, "cannot take a direct client: {}; raise the daemon's limits",
        error_text(error));
  }
  spare_ = Descriptor();
  if (Descriptor(::accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC)))
    std::ignore = watch(EPOLL_CTL_MOD, socket_.get(), kEachConnection, &socket_);
  spare_ = Descriptor(::eventfd(0, EFD_CLOEXEC));
}

// The user with the most unauthenticated connections loses the oldest, so that no user can crowd
// out another.
void AttachServer::limit_unauthenticated() {
  if (std::ranges::count(connections_, false, &Connection::is_admitted) < kUnauthenticatedMax)
    return;
  std::map<uid_t, int> counts;
  for (const Connection& connection : connections_)
    counts[connection.user] += connection.is_admitted() ? 0 : 1;
  hang_up(*std::ranges::max_element(connections_, {}, [&](const Connection& connection) {
    return connection.is_admitted() ? 0 : counts[connection.user];
  }));
}

void AttachServer::hang_up(const Connection& connection) {
  const bool was_client = connection.client != nullptr;
  // Closing alone would leave it in the set while a forked child has a copy.
  std::ignore = watch(EPOLL_CTL_DEL, connection.socket->get(), 0, nullptr);
  connections_.remove_if([&](const Connection& other) { return &other == &connection; });
  if (!was_client) return;
  heard_hang_up_ = true;
  recovery_worker_->hurry();
}

bool AttachServer::serve(Connection& connection) {
  ClientRequest request{};
  if (!receive_message(connection.socket->get(), request)) return false;
  if (!connection.client)
    return request.kind == ClientRequest::kJoin &&
           admit(connection, request.coffer, request.reach_bytes);
  if (request.kind == ClientRequest::kLeave) {
    // The client waits for the connection to close, so the coffer is free of it when its call
    // returns.
    connection.client.reset();
    recover_departed();
    return false;
  }
  if (request.kind == ClientRequest::kLease) {
    hooks_.on_lease_request(
        {request.wish, connection.client->sharing(), connection.client->number()});
    return true;
  }
  if (request.kind == ClientRequest::kRelease) {
    // Once a dead client has been recovered from, reclaim may have freed that extent already.
    const std::scoped_lock lock(clients_mutex_);
    return std::ranges::count(clients_, connection.client) != 0 &&
           answer(*connection.socket, *connection.client, request);
  }
  if (request.kind != ClientRequest::kMakeRoom && request.kind != ClientRequest::kUsage)
    return answer(*connection.socket, *connection.client, request);
  answer_slowly(connection, [this, client = connection.client, request](const Descriptor& socket) {
    if (request.kind == ClientRequest::kMakeRoom) hooks_.on_lack_of_space();
    return answer(socket, *client, request);
  });
  return true;
}

void AttachServer::answer_slowly(const Connection& connection,
                                 std::function<bool(const Descriptor&)> answer) {
  std::function<void()> work = [socket = connection.socket, answer = std::move(answer)]() mutable {
    // Only the listener may end a connection, and this tells it to.
    if (!answer(*socket)) ::shutdown(socket->get(), SHUT_RDWR);
    // The work outlives its thread. A client that leaves waits for the socket to close, and must
    // have been let go by then.
    answer = nullptr;
    socket.reset();
  };
  if (!helpers_.start(work).valid()) work();
}

bool AttachServer::admit(Connection& connection, CofferId coffer, std::uint64_t wanted_reach) {
  const auto turn_away = [&](int error) {
    // It may ask again about a coffer that is frozen.
    return send_message(connection.socket->get(), AttachReply{error}) && error == EAGAIN;
  };
  if (mount_device_ == 0) return turn_away(EAGAIN);  // There is no mount yet.
  if (!has_proved_write_access(pool_file_, client_nonce(connection.nonce)))
    return turn_away(EACCES);
  recover_departed();
  Result<std::unique_ptr<Client>> client = Client::admit(volume_, coffer);
  if (!client && client.error() == EINPROGRESS) {
    answer_slowly(connection, [this, coffer](const Descriptor& socket) {
      const Result<> shared = share_coffer(volume_, coffer);
      reclaim_worker_->alert();
      return send_message(socket.get(), AttachReply{shared ? EINPROGRESS : shared.error()});
    });
    return true;
  }
  if (!client && client.error() == EUSERS) {
    connection.guest = Guest::admit(volume_, coffer);
    return connection.guest ? send_message(connection.socket->get(), AttachReply{EUSERS})
                            : turn_away(EAGAIN);
  }
  if (!client) return turn_away(client.error());
  connection.client = *std::move(client);
  connection.client->record().process = peer_of(connection.socket->get()).pid;

  // If the client never gets the file, closing ours lets the recovery thread take its number back.
  const Descriptor block = open_with_liveness_lock(*connection.client);
  const int error = errno;
  AttachReply reply{0, connection.client->number(), volume_.superblock(), rules_, mount_device_};
  reply.limit_bytes = volume_.coffers().pool.extent_limit() * kExtentBytes;
  {
    const std::scoped_lock lock(clients_mutex_);
    reply.reach_bytes = reach_for(std::max(wanted_reach, reach_bytes_min_), reply.limit_bytes);
    connection.client->record().reach_bytes = reply.reach_bytes;
    clients_.push_back(connection.client);
  }
  recovery_worker_->alert();
  if (!block) return turn_away(error);
  return send_message(
      connection.socket->get(), reply,
      std::array{block.get(), mount_block_of(volume_)->memory.file(), liveness_.file()});
}

bool AttachServer::recover_departed() {
  const std::scoped_lock lock(clients_mutex_);
  const auto departed = std::erase_if(clients_, [](const std::shared_ptr<Client>& client) {
    if (!has_departed(*client)) return false;
    client->recover_client();
    return true;
  });
  if (departed != 0) {
    reclaim_worker_->alert();
    hooks_.on_departure();
  }
  return !clients_.empty();
}

// The coffer is left after each step, so that it can be frozen. Returns false after `limit`.
bool AttachServer::finish_in(CofferId id, bool (*step)(Call&), std::chrono::milliseconds limit) {
  const auto end = std::chrono::steady_clock::now() + limit;
  while (std::chrono::steady_clock::now() < std::min(end, reclaim_until_.load())) {
    Result<Call> call = volume_.coffers().enter(id);
    if (!call || !call->fs.health.is_writable() || !step(*call)) return true;
  }
  return false;
}

bool AttachServer::tend_coffers(bool is_unmounting) {
  bool is_any_shared = false;
  for (const CofferId id : volume_.coffers().ids()) {
    {
      const Result<CofferGuard> guard = volume_.coffers().try_guard(id);
      is_any_shared |= !guard && guard.error() == EAGAIN;
      if (!guard || !(*guard)->fs().is_shared) continue;
    }
    // Reclaim waits for a client that is stopped in a call, and the other coffers must not.
    constexpr auto kTurn = 250ms;
    is_any_shared |= !finish_in(id, step_reclaim, is_unmounting ? 1h : kTurn);
    if (is_unmounting) continue;
    {
      const ActiveWork work;  // A handover would miss the FORGETs that its freeze has put off.
      is_any_shared |= !unshare_coffer(volume_, id, kRestBeforeUnsharing);
    }
    finish_in(id, load_one_map, 1h);  // That waits for no client.
  }
  return is_any_shared;
}

}  // namespace pmfuse
