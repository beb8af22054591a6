// A coffer that the daemon can share with clients.
//
// With no client it runs the asynchronous engine, like any other. To share it, the daemon freezes
// it, persists what is pending, and from then on gives each call a MultiProcess for its
// Coordination. The cached inodes stay where they are, so neither that nor the way back takes a
// time that depends on them. A coffer in direct mode is shared from the start, and stays so.
#pragma once

#include <map>
#include <memory>

#include "core/fs/single_process.h"
#include "direct/daemon/direct_reclaim.h"
#include "direct/daemon/sharing.h"
#include "volume/coffer.h"
#include "volume/volume.h"

namespace pmfuse {

// For Volume::mount().
std::unique_ptr<CofferFactory> shareable_coffers(std::uint64_t limit_bytes);
// Null unless the volume has such coffers.
const MountBlock* mount_block_of(Volume& volume);

// These two freeze the coffer, and so may wait for a check.

// EOPNOTSUPP on a pool that needs msync, where a sync coffer is far slower, unless it is in direct
// mode. EROFS on a read-only mount, and EAGAIN while a directory in it is being adopted.
Result<> share_coffer(Volume& volume, CofferId id);
// Does nothing until the coffer has had no client for `rest`, and reclaim has finished. False if it
// is worth trying again later.
bool unshare_coffer(Volume& volume, CofferId id, std::chrono::milliseconds rest);

// A daemon thread that waits for a client's lock or call slot asks `check` every few milliseconds.
// If that returns true, the thread's call fails with ENOTCONN. Without a check it waits for good.
void set_give_up_check(bool (*check)());

class ShareableCoffers final : public CofferFactory {
 public:
  // `inherited` has the blocks of the coffers that were shared before a restart.
  explicit ShareableCoffers(MountBlock own_block, std::map<CofferId, SharedBlock> inherited = {})
      : block(std::move(own_block)), inherited_(std::move(inherited)) {}

  std::unique_ptr<Coffer> open(CofferTable& table, const Pool& pool,
                               const OpenedCoffer& opened) override;
  DirectoryChanges& directory_changes() override { return block.header().directory_changes; }
  void note_size(std::uint64_t pool_bytes) override;

  // The Sharing of a coffer that is being opened again under its clients, or else a new one.
  Result<std::shared_ptr<Sharing>> sharing_for(const Pool& pool);
  bool has_clients(CofferId id);
  // Once the mount has opened all the coffers: cuts off the clients of those that would not open.
  void drop_inherited();

  const MountBlock block;

 private:
  std::mutex mutex_;  // Guards these three. A leaf.
  std::map<CofferId, SharedBlock> inherited_;
  std::uint64_t pool_bytes_ = 0;
  std::map<CofferId, std::weak_ptr<Sharing>> sharings_;
};

class ShareableCoffer final : public Coffer, public DaemonService {
 public:
  ShareableCoffer(ShareableCoffers& family, CofferTable& own_table, const Pool& pool,
                  const OpenedCoffer& opened);
  ~ShareableCoffer() override { leave_sharing(); }

  // For a frozen coffer.
  Result<> share();
  // No client may be attached, and no reclaim pending. Returns what is best destroyed later.
  Result<std::unique_ptr<FreeSpace>> unshare();

  // Null while the coffer is not shared.
  const std::shared_ptr<Sharing>& sharing() const { return sharing_; }
  const Membership& member() const { return shared_->member; }

  FileSystem& fs() override { return process_.file_system(); }
  DirectReclaim& reclaim() override { return reclaim_; }
  Result<Call> begin_call(std::shared_lock<Lock> guard = {}) override {
    return shared_ ? shared_->begin_call(std::move(guard)) : begin_private_call(std::move(guard));
  }
  Result<Call> try_begin_call(std::shared_lock<Lock> guard) override {
    return shared_ ? shared_->begin_call(std::move(guard), Membership::IfTaken::kRefuse)
                   : begin_private_call(std::move(guard));
  }
  Result<> close(bool has_leaks) override {
    return shared_ ? fs().close(!settle_clients() || has_leaks) : process_.close(has_leaks);
  }

  unsigned client_count() const override { return sharing_ ? sharing_->client_count() : 0; }
  ErrorCounts client_errors() const override;
  std::vector<Offset> inodes_of_clients() const override;
  bool await_running_calls() override;
  Result<std::unique_ptr<ClientHalt>> halt_clients(bool for_repair) override;
  // For when a client has stopped making calls, since the cleaner may then run.
  void note_clients_clones();
  // For a shared coffer with no call running. The allocator that follows this one will not know
  // which maps have changed. False if the medium failed.
  [[nodiscard]] bool persist_maps() {
    return !fs().health.is_writable() || shared_->space.persist_maps();
  }

  std::optional<std::uint32_t> take_whole_extent(std::uint32_t previous,
                                                 std::uint64_t wanted) override;
  void add_extents(std::span<const std::uint32_t> extents) override;

  std::optional<std::uint32_t> grant_extent() override;
  void release_extent(std::uint32_t extent) override;
  std::uint64_t grant_generations() override;
  bool make_room() override { return Coffer::make_room(); }
  ExtentTable::Balance balance() override { return Coffer::balance(); }
  std::optional<SpaceManager::Usage> usage() override;
  bool is_alive() const override { return true; }
  bool keeps_waiting() const override;

 private:
  Result<Call> begin_private_call(std::shared_lock<Lock> guard) {
    return Result<Call>(tl::in_place, fs(), process_, std::move(guard));
  }
  void count_newest_maps();
  void leave_sharing();
  bool settle_clients();

  ShareableCoffers& family_;
  std::mutex grant_mutex_;
  // These change only while the coffer is frozen.
  std::shared_ptr<Sharing> sharing_;
  std::unique_ptr<SharedAccess> shared_;
  ErrorCounts earlier_client_errors_{};

  SingleProcess process_;
  DirectReclaim reclaim_;
};

}  // namespace pmfuse
