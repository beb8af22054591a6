#include "verify/crashcheck/direct_client.h"

#include <sys/mman.h>
#include <unistd.h>

#include <fmt/format.h>

#include "base/check.h"
#include "verify/crashcheck/observe.h"
#include "volume/coffer_table.h"

namespace pmfuse::crashcheck {

// Passes the client's requests straight to the daemon, in place of the socket.
class DirectClient::DaemonLink final : public DaemonService {
 public:
  explicit DaemonLink(DirectClient& client) : client_(client) {}

  std::optional<std::uint32_t> grant_extent() override { return ask(&DaemonService::grant_extent); }
  void release_extent(std::uint32_t extent) override {
    ask([&](DaemonService& daemon) {
      daemon.release_extent(extent);
      return true;
    });
  }
  std::uint64_t grant_generations() override { return ask(&DaemonService::grant_generations); }
  bool make_room() override { return ask(&DaemonService::make_room); }
  ExtentTable::Balance balance() override { return ask(&DaemonService::balance); }
  std::optional<SpaceManager::Usage> usage() override { return ask(&DaemonService::usage); }
  bool is_alive() const override { return !client_.is_dead_; }

 private:
  // A fence covers only its own thread's flushes. The daemon therefore runs as another simulated
  // thread, or its fences would hide one that the client lacks.
  template <class Request>
  std::invoke_result_t<Request, DaemonService&> ask(const Request& request) {
    if (client_.is_dead_) throw CallAborted{};
    const unsigned thread = client_.medium_.acting_thread();
    client_.medium_.act_as(kDaemonThread);
    const auto answer = std::invoke(request, client_.coffer());
    client_.medium_.act_as(thread);
    return answer;
  }

  DirectClient& client_;
};

Outcome<std::unique_ptr<DirectClient>> DirectClient::join(Volume& daemon, SimulatedMedium& medium,
                                                          const MountOptions& options) {
  std::unique_ptr<DirectClient> client(new DirectClient(daemon, medium));
  client->root_ = PMFUSE_TRY(must("lookup", client->daemon_caller_.find(kCofferPath))).ino;
  const CofferId id = daemon.coffer_of(client->root_);
  client->record_ = PMFUSE_TRY(must("admitting a client", Client::admit(daemon, id)));
  const std::uint64_t pool_bytes = medium.size_bytes();
  SharedMemory block = PMFUSE_TRY(must(
      "mapping the shared block", SharedMemory::map(Descriptor(dup(client->record_->block_file())),
                                                    SharedBlock::bytes_for(pool_bytes))));
  client->block_ = block.bytes();
  client->link_ = std::make_unique<DaemonLink>(*client);
  // The script's operations are all to be the client's, so it is shown a kernel that holds nothing.
  client->engine_ = std::make_unique<ClientEngine>(
      Membership{daemon.coffers().pool_of(id), SharedBlock(std::move(block), pool_bytes),
                 PMFUSE_TRY(must("making a mount's block", MountBlock::create(pool_bytes))),
                 client->record_->number(), *client->link_},
      without_threads(options));
  return client;
}

Outcome<> DirectClient::have_daemon_hold(const Tree& tree) {
  for (const auto& [path, id] : tree.paths()) PMFUSE_TRY(must("lookup", daemon_caller_.find(path)));
  return {};
}

void DirectClient::kill() {
  is_dead_ = true;
  const void* const mapped = mmap(block_.data(), block_.size(), PROT_READ | PROT_WRITE,
                                  MAP_PRIVATE | MAP_FIXED, record_->block_file(), 0);
  PMFUSE_CHECK(mapped == block_.data());
}

Outcome<> DirectClient::recover_client() {
  const SharedBlock& block = coffer().member().block;
  engine_.reset();
  record_->recover_client();
  record_.reset();
  // No inode may stay locked, or the next call that wants the lock would wait for ever.
  std::optional<Offset> locked;
  block.for_each_entry([&](Offset inode, InodeEntry& entry) {
    if (!entry.try_lock(0)) locked = inode;
    entry.unlock();
  });
  if (locked) return violation(fmt::format("the inode at {:#x} is still locked", *locked));
  daemon_caller_.forget_all();
  return {};
}

}  // namespace pmfuse::crashcheck
