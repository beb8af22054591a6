#include "crashcheck/direct_client.h"

#include <sys/mman.h>
#include <unistd.h>

#include <fmt/core.h>

#include "base/check.h"
#include "crashcheck/observe.h"
#include "engine/coffers.h"

namespace pmfuse::crashcheck {

// Stands for the socket.
class DirectClient::Tie final : public Steward {
 public:
  explicit Tie(DirectClient& client) : client_(client) {}

  std::optional<std::uint32_t> grant_extent() override { return ask(&Steward::grant_extent); }
  std::uint64_t grant_generations() override { return ask(&Steward::grant_generations); }
  bool make_room() override { return ask(&Steward::make_room); }
  ExtentTable::Balance balance() override { return ask(&Steward::balance); }
  bool is_alive() const override { return !client_.is_dead_; }

 private:
  // Neither side's fence may cover the other's flushes.
  template <class T>
  T ask(T (Steward::*request)()) {
    if (client_.is_dead_) throw DaemonGone{};
    const unsigned thread = client_.medium_.acting_thread();
    client_.medium_.act_as(kDaemonThread);
    const T answer = (client_.record_->steward().*request)();
    client_.medium_.act_as(thread);
    return answer;
  }

  DirectClient& client_;
};

Outcome<std::unique_ptr<DirectClient>> DirectClient::join(Engine& daemon, SimulatedMedium& medium,
                                                          const MountOptions& options) {
  std::unique_ptr<DirectClient> client(new DirectClient(daemon, medium));
  client->root_ = PMFUSE_TRY(must("lookup", client->bystander_.find(kCofferPath))).ino;
  const CofferId id = daemon.coffer_of(client->root_);
  client->record_ = PMFUSE_TRY(must("admitting a client", Client::admit(daemon, id)));
  SharedBlock block = PMFUSE_TRY(
      must("mapping the shared block",
           SharedBlock::map(Descriptor(dup(client->record_->block_file())), medium.size_bytes())));
  client->block_ = block.bytes();
  client->engine_ = join_coffer(
      std::make_unique<Sharing>(daemon.coffers().pool_of(id), std::move(block),
                                client->record_->number(), std::make_unique<Tie>(*client)),
      without_threads(options));
  return client;
}

DirectClient::~DirectClient() {
  if (engine_) engine_->abandon();
}

Outcome<> DirectClient::have_daemon_hold(const Tree& tree) {
  for (const auto& [path, id] : tree.paths()) PMFUSE_TRY(must("lookup", bystander_.find(path)));
  return {};
}

void DirectClient::kill() {
  is_dead_ = true;
  const void* const mapped = mmap(block_.data(), block_.size(), PROT_READ | PROT_WRITE,
                                  MAP_PRIVATE | MAP_FIXED, record_->block_file(), 0);
  PMFUSE_CHECK(mapped == block_.data());
}

Outcome<> DirectClient::take_back() {
  engine_->abandon();
  record_->take_back();
  record_.reset();
  // Or the next call that wants it would wait for ever.
  std::optional<Offset> locked;
  daemon_.coffer(root_).sharing->block.for_each_entry([&](Offset inode, InodeEntry& entry) {
    if (!entry.try_lock(0)) locked = inode;
    entry.unlock();
  });
  if (locked) return violation(fmt::format("the inode at {:#x} is still locked", *locked));
  bystander_.forget_all();
  return {};
}

}  // namespace pmfuse::crashcheck
