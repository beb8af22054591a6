#include "direct/daemon/handover.h"

#include <system_error>
#include <thread>

#include "direct/daemon/attach_server.h"
#include "direct/daemon/shareable_coffer.h"
#include "direct/mmap/grants.h"

namespace pmfuse {
namespace {

enum class Blocks : std::uint8_t { kNone, kUnused, kInUse };

struct InheritedBlocks {
  Descriptor mount;
  std::map<CofferId, Descriptor> coffers;
};

template <class T>
T or_throw(Result<T> result) {
  if (result) return *std::move(result);
  throw std::system_error(result.error(), std::generic_category(),
                          "cannot make room for direct clients");
}

SharedMemory map_whole(Descriptor file, std::uint64_t bytes) {
  return or_throw(SharedMemory::map_parts(std::move(file), {bytes}, {bytes}));
}

// No call was running at the exec. But on the way back, the program that has failed may have been
// in one, which only read.
void end_daemons_calls(const SharedBlock& block) {
  for (unsigned number = 0; number < kIntentSlotCount; ++number) {
    CallSlot& slot = block.header().call_slots[number];
    if (!slot.is_held_by(0)) continue;
    block.for_each_entry(
        [&](Offset /*inode*/, InodeEntry& entry) { entry.break_locks(1U << number); });
    slot.release();
  }
}

// kFreeExtent if the coffer has gone, which has cut its clients off.
CofferId coffer_of(Sharing& sharing) {
  return sharing.with_coffer([](ShareableCoffer& /*coffer*/) {}) ? sharing.pool.coffer()
                                                                 : kFreeExtent;
}

}  // namespace

Outcome<> hand_over_shared_blocks(Handover& handover, Volume& volume, bool has_clients) {
  const MountBlock* const mount = mount_block_of(volume);
  const Blocks used = has_clients ? Blocks::kInUse : Blocks::kUnused;
  if (handover.pass(mount == nullptr ? Blocks::kNone : used) == Blocks::kNone) return {};

  std::map<CofferId, int> files;
  for (const CofferId id : volume.coffers().ids()) {
    auto* const coffer = static_cast<ShareableCoffer*>(volume.coffers().entry_of(id)->coffer.get());
    if (coffer == nullptr || !coffer->sharing()) continue;
    if (!coffer->persist_maps()) return problem(EIO, "the pool cannot be written; see the log");
    files[id] = coffer->sharing()->block.memory.file();
  }
  if (!has_clients) {
    // The way back needs a new one too, and the limits may have been lowered since the mount.
    or_throw(MountBlock::create(volume.coffers().pool.extent_limit() * kExtentBytes));
    return {};
  }
  handover.pass_descriptor(mount->memory.file());
  handover.for_keys(files, [&](CofferId id) { handover.pass_descriptor(files[id]); });
  return {};
}

MakeCofferFactory take_over_shared_blocks(Handover& handover) {
  const Blocks blocks = handover.pass(Blocks::kNone);
  if (blocks == Blocks::kNone) return private_coffers;
  if (blocks == Blocks::kUnused) {
    return [](std::uint64_t limit_bytes) {
      return std::make_unique<ShareableCoffers>(or_throw(MountBlock::create(limit_bytes)));
    };
  }
  const auto files = std::make_shared<InheritedBlocks>();
  files->mount = handover.pass_descriptor(-1);
  handover.for_keys(files->coffers, [&](CofferId id) { handover.descriptor(files->coffers[id]); });
  return [files](std::uint64_t limit_bytes) {
    std::map<CofferId, SharedBlock> shared;
    for (auto& [id, file] : files->coffers)
      shared.try_emplace(id, map_whole(std::move(file), SharedBlock::bytes_for(limit_bytes)),
                         limit_bytes);
    for (const auto& [id, block] : shared) end_daemons_calls(block);
    return std::make_unique<ShareableCoffers>(
        MountBlock(map_whole(std::move(files->mount), MountBlock::bytes_for(limit_bytes))),
        std::move(shared));
  };
}

// A client takes its call slot and then looks at the flag, so one of the two sees the other.
std::optional<pid_t> AttachServer::hold_clients_back(std::chrono::microseconds patience) {
  liveness_.set_restarting(true);
  const auto find_running = [&]() -> std::optional<pid_t> {
    const std::scoped_lock lock(clients_mutex_);
    for (const std::shared_ptr<Client>& client : clients_) {
      for (const CallSlot& slot : client->sharing()->block.header().call_slots) {
        if (slot.is_held_by(client->number())) return client->record().process.load();
      }
    }
    return std::nullopt;
  };
  const auto deadline = std::chrono::steady_clock::now() + patience;
  for (;; std::this_thread::sleep_for(std::chrono::microseconds(20))) {
    const std::optional<pid_t> running = find_running();
    if (!running || std::chrono::steady_clock::now() >= deadline) return running;
  }
}

void AttachServer::let_clients_go() {
  liveness_.set_restarting(false);
  // After a restart these have yet to learn that there are clients, and shared coffers.
  has_shared_coffers_ = true;
  recovery_worker_->alert();
}

bool AttachServer::has_clients() {
  const std::scoped_lock lock(clients_mutex_);
  return has_admitted_ || !clients_.empty();
}

void AttachServer::hand_over(Handover& handover) {
  handover.pass_descriptor(has_clients() ? liveness_.file() : -1);
  carry(handover);
}

Outcome<std::unique_ptr<AttachServer>> AttachServer::take_over(Handover& handover, Volume& volume,
                                                               MappedMedium& medium, Hooks hooks) {
  Descriptor page = handover.pass_descriptor(-1);
  DaemonLiveness liveness =
      or_throw(page ? DaemonLiveness::inherit(std::move(page)) : DaemonLiveness::create());
  std::unique_ptr<AttachServer> made(
      new AttachServer(volume, medium, std::move(liveness), std::move(hooks)));
  static_cast<ShareableCoffers&>(*volume.coffers().factory).drop_inherited();
  made->carry(handover);
  PMFUSE_TRY(made->start());
  return made;
}

void AttachServer::carry(Handover& handover) {
  const bool is_reading = handover.is_reading();
  handover(address_);
  handover.descriptor(socket_);

  handover.for_elements(clients_, [&](std::shared_ptr<Client>& client) {
    const CofferId id = handover.pass(client ? coffer_of(*client->sharing()) : kFreeExtent);
    const unsigned number = handover.pass(client ? client->number() : 0);
    if (is_reading) client = Client::inherit(volume_, id, number);
  });

  // One that has yet to be admitted has checked the old daemon's version, and will not look again.
  const bool is_same_version = handover.pass(SharedHeader::kVersion) == SharedHeader::kVersion;
  constexpr std::int64_t kNoClient = -1;
  handover.for_elements(connections_, [&](Connection& connection) {
    if (is_reading) connection.socket = std::make_shared<Descriptor>();
    handover.descriptor(*connection.socket);
    handover(connection.user, connection.nonce);
    const CofferId host =
        handover.pass(connection.guest ? coffer_of(*connection.guest->sharing()) : kFreeExtent);
    const std::int64_t index = handover.pass(
        connection.client ? std::ranges::find(clients_, connection.client) - clients_.begin()
                          : kNoClient);
    if (!is_reading) return;
    connection.guest = Guest::admit(volume_, host);
    if (!is_same_version) connection.socket.reset();
    if (index == kNoClient) return;
    if (index < std::ssize(clients_)) connection.client = clients_[index];
    if (!connection.client) connection.socket.reset();  // It has left, or has been cut off.
  });

  std::erase(clients_, nullptr);
  connections_.remove_if([](const Connection& connection) { return !connection.socket; });
  has_admitted_ = std::ranges::any_of(connections_, &Connection::is_admitted);
  handover.end_section("clients");
}

// The locks that stand for the mappings are the programs' own, and have stayed.
void MappingGrants::carry(Handover& handover) {
  handover(next_token_);
  handover.for_keys(files_, [&](Ino ino) {
    File& file = *or_throw(find_or_add(ino));
    handover(file.tokens, file.is_held);
  });
}

}  // namespace pmfuse
