#include "direct/reception.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <random>

#include "base/cpu.h"
#include "base/log.h"
#include "engine/coffers.h"
#include "engine/reclaim.h"
#include "media/pool_file.h"
#include "media/pool_lock.h"

namespace pmfuse {
namespace {

using namespace std::chrono_literals;

// How often to look for a death that no hang-up has told of.
constexpr std::chrono::milliseconds kReapInterval = 100ms;
// Lets several deaths share one walk.
constexpr std::chrono::milliseconds kReclaimDelay = 20ms;
constexpr std::chrono::milliseconds kReclaimAtUnmount = 1s;
// Anyone can connect, so those who have yet to prove themselves are few.
constexpr std::ptrdiff_t kStrangersMax = 256;

std::uint64_t random_word() {
  std::random_device entropy;
  return std::uint64_t{entropy()} << 32 | entropy();
}

HouseRules rules_of(const MountOptions& options, const MappedMedium& medium) {
  HouseRules rules{medium.flush_mode(), medium.write_split(), options.atime,
                   options.separate_heads};
  // They are hints, so a list that is too long can be cut short.
  options.hot_extensions.copy(rules.hot_extensions.data(), rules.hot_extensions.size() - 1);
  options.cold_extensions.copy(rules.cold_extensions.data(), rules.cold_extensions.size() - 1);
  return rules;
}

struct flock lifeline_of(const Client& client) {
  return {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = client.number(), .l_len = 1};
}

// The block, opened anew, with a lock that lasts until the last mapping of it goes.
Descriptor open_with_lifeline(const Client& client) {
  Descriptor file(
      ::open(fmt::format("/proc/self/fd/{}", client.block_file()).c_str(), O_RDWR | O_CLOEXEC));
  struct flock lifeline = lifeline_of(client);
  return file && ::fcntl(file.get(), F_OFD_SETLK, &lifeline) == 0 ? std::move(file) : Descriptor();
}

bool has_departed(const Client& client) {
  struct flock lifeline = lifeline_of(client);
  return ::fcntl(client.block_file(), F_OFD_GETLK, &lifeline) == 0 && lifeline.l_type == F_UNLCK;
}

ErrandResult run_errand(Steward& steward, Errand::Kind kind) {
  if (kind == Errand::kExtent) return {steward.grant_extent().value_or(0)};
  if (kind == Errand::kGenerations) return {steward.grant_generations()};
  if (kind == Errand::kMakeRoom) return {steward.make_room() ? 1U : 0U};
  return {.balance = steward.balance()};
}

}  // namespace

Reception::Reception(Engine& engine, MappedMedium& medium, Pulse pulse)
    : engine_(engine),
      pool_file_(medium.file().fd()),
      rules_(rules_of(engine.coffers().options, medium)),
      pulse_(std::move(pulse)),
      address_(random_word()),
      socket_(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)),
      stop_(::eventfd(0, EFD_CLOEXEC)),
      reclaim_until_(std::chrono::steady_clock::time_point::max()) {}

Outcome<std::unique_ptr<Reception>> Reception::open(Engine& engine, MappedMedium& medium) {
  const auto failed = [](int error) {
    return problem(error, fmt::format("cannot listen for direct clients: {}", error_text(error)));
  };
  Result<Pulse> pulse = Pulse::create();
  if (!pulse) return failed(pulse.error());
  std::unique_ptr<Reception> made(new Reception(engine, medium, *std::move(pulse)));
  Reception& self = *made;
  const sockaddr_un address = socket_address_of(self.address_);
  if (!self.socket_ || !self.stop_ ||
      ::bind(self.socket_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) !=
          0 ||
      ::listen(self.socket_.get(), SOMAXCONN) != 0 ||
      !prove_write_access(self.pool_file_, self.address_)) {
    return failed(errno);
  }
  const auto reclaim = [&self] {
    self.reclaim();
    return false;
  };
  const auto reap = [&self] {
    // A dying process closes its socket and its mappings at about the same time.
    const bool heard_hang_up = self.heard_hang_up_.exchange(false);
    if (self.take_back_departed() && heard_hang_up) std::this_thread::sleep_for(1ms);
    return self.take_back_departed();
  };
  self.janitor_.emplace(kReclaimDelay, reclaim, "pmfuse-reclaim");
  self.reaper_.emplace(kReapInterval, reap, "pmfuse-reap");
  self.listener_ = std::thread([&self] { self.listen(); });
  return made;
}

Reception::~Reception() {
  if (!listener_.joinable()) return;
  ::eventfd_write(stop_.get(), 1);
  listener_.join();
  reclaim_until_ = std::chrono::steady_clock::now() + kReclaimAtUnmount;
  take_back_departed();
  reclaim();
  reaper_.reset();
  janitor_.reset();
}

void Reception::listen() {
  become_background_thread("pmfuse-direct");
  const std::scoped_lock beat(pulse_);
  std::vector<pollfd> events;
  while (true) {
    events = {{stop_.get(), POLLIN}, {socket_.get(), POLLIN}};
    for (const Guest& guest : guests_) events.push_back({guest.socket.get(), POLLIN});
    if (::poll(events.data(), events.size(), -1) <= 0) continue;
    if (events[0].revents != 0) break;
    auto event = events.begin() + 2;
    for (auto guest = guests_.begin(); guest != guests_.end(); ++event) {
      if (event->revents == 0 || serve(*guest)) {
        ++guest;
        continue;
      }
      const bool was_client = guest->client != nullptr;
      guest = guests_.erase(guest);
      if (was_client) {
        heard_hang_up_ = true;
        reaper_->hurry();
      }
    }
    if (events[1].revents != 0) greet();
  }
  guests_.clear();
  socket_ = Descriptor();
}

void Reception::greet() {
  Guest guest{Descriptor(::accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK)),
              random_word()};
  if (!guest.socket) {
    // Out of descriptors, the socket would stay readable.
    if (errno == EMFILE || errno == ENFILE) std::this_thread::sleep_for(10ms);
    return;
  }
  const Challenge challenge{SharedHeader::kVersion, own_user_namespace(), guest.nonce};
  if (!send_message(guest.socket.get(), challenge)) return;
  if (std::ranges::count(guests_, nullptr, &Guest::client) >= kStrangersMax)
    guests_.erase(std::ranges::find(guests_, nullptr, &Guest::client));
  guests_.push_back(std::move(guest));
}

bool Reception::serve(Guest& guest) {
  Errand errand{};
  if (!receive_message(guest.socket.get(), errand)) return false;
  if (!guest.client) return errand.kind == Errand::kJoin && admit(guest, errand.coffer);
  if (errand.kind == Errand::kLeave) {
    // The client waits for the line to close, so the coffer is free of it when its call returns.
    guest.client.reset();
    take_back_departed();
    return false;
  }
  try {
    return send_message(guest.socket.get(), run_errand(guest.client->steward(), errand.kind));
  } catch (const Damage& damage) {
    log(LogLevel::kError, "cannot serve a direct client: {}", damage.what);
    return false;
  }
}

bool Reception::admit(Guest& guest, CofferId coffer) {
  const auto turn_away = [&](int error) {
    // It may ask again about a coffer that is frozen.
    return send_message(guest.socket.get(), Welcome{error}) && error == EAGAIN;
  };
  if (!has_proved_write_access(pool_file_, guest.nonce)) return turn_away(EACCES);
  take_back_departed();
  Result<std::unique_ptr<Client>> client = Client::admit(engine_, coffer);
  if (!client) return turn_away(client.error());
  guest.client = *std::move(client);

  // If the client never gets the file, closing ours lets the reaper take its number back.
  const Descriptor block = open_with_lifeline(*guest.client);
  const int error = errno;
  {
    const std::scoped_lock lock(clients_mutex_);
    clients_.push_back(guest.client);
  }
  reaper_->alert();
  if (!block) return turn_away(error);
  const Welcome welcome{0, guest.client->number(), engine_.superblock(), rules_};
  return send_message(guest.socket.get(), welcome, std::array{block.get(), pulse_.file()});
}

bool Reception::take_back_departed() {
  const std::scoped_lock lock(clients_mutex_);
  const auto departed = std::erase_if(clients_, [](const std::shared_ptr<Client>& client) {
    if (!has_departed(*client)) return false;
    client->take_back();
    return true;
  });
  if (departed != 0) janitor_->alert();
  return !clients_.empty();
}

void Reception::reclaim() {
  Coffers& coffers = engine_.coffers();
  for (const CofferId id : coffers.ids()) {
    // The coffer is left after each step, so that it can be frozen.
    while (coffers.cell_of(id)->is_shared &&
           std::chrono::steady_clock::now() < reclaim_until_.load()) {
      const Result<Visit> visit = coffers.enter(id);
      if (!visit || !(*visit)->health.is_writable() || !step_reclaim(**visit)) break;
    }
  }
}

}  // namespace pmfuse
