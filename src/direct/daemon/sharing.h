// What the daemon keeps while a coffer is shared, and its record of each client. A repair or a
// remount replaces the Coffer while the clients are halted, and they stay attached, so all this
// lives apart from it. How clients reach the daemon is in attach_server.h.
#pragma once

#include <mutex>
#include <set>
#include <shared_mutex>
#include <vector>

#include "direct/shared/membership.h"
#include "volume/volume.h"

namespace pmfuse {

class ShareableCoffer;

class Sharing {
 public:
  Sharing(const Pool& own_pool, SharedBlock own_block)
      : pool(own_pool), block(std::move(own_block)) {}

  unsigned client_count() const { return std::popcount(client_numbers_.load()); }
  // True if no client has come or gone for that long, and there is no Guest.
  bool has_rested(std::chrono::milliseconds rest) const {
    return guests_ == 0 && std::chrono::steady_clock::now() >= last_use_.load() + rest;
  }

  // Waits for those who are using the old coffer.
  void set_coffer(ShareableCoffer* coffer);
  // Runs `use`, unless there is no coffer. It does not wait for a frozen one, since whoever has
  // frozen it may be waiting for the client that this is for.
  bool with_coffer(absl::FunctionRef<void(ShareableCoffer&)> use);

  // For a halt, in this order. The first comes before a repair.
  void note_pinned_generations();
  bool is_awaiting_coffer();
  // Cuts off the clients that hold an inode which has gone, and has the others read all afresh.
  void forget_old_coffer(DirectoryChanges& directory_changes);
  void resume(AtimeMode atime);

  // Comes before each lease of the inode.
  void note_lease(Offset inode);
  std::set<Offset> ever_leased();

  const Pool pool;
  const SharedBlock block;

 private:
  friend class Client;
  friend class Guest;

  void cut_off_holders(const InodeEntry& entry) const;

  std::atomic<std::uint64_t> client_numbers_{0};  // A bit for each. The cleaner pauses to add one.
  std::atomic<std::chrono::steady_clock::time_point> last_use_{std::chrono::steady_clock::now()};
  std::atomic<unsigned> guests_{0};
  std::shared_mutex coffer_mutex_;  // Guards the pointer, and is held while the coffer is used.
  ShareableCoffer* coffer_ = nullptr;
  std::vector<std::pair<Offset, std::uint64_t>> pinned_generations_;  // The halter's.
  std::mutex leased_mutex_;                                           // Guards the set. A leaf.
  std::set<Offset> ever_leased_;
};

// A process for which the coffer has no room, and which uses the mount. It keeps the coffer shared,
// so that its calls are as durable as a client's.
class Guest {
 public:
  // Null if the coffer is frozen, or is not shared.
  static std::unique_ptr<Guest> admit(Volume& volume, CofferId id);
  explicit Guest(std::shared_ptr<Sharing> sharing) : sharing_(std::move(sharing)) {
    ++sharing_->guests_;
  }
  ~Guest() { --sharing_->guests_; }
  Guest(const Guest&) = delete;
  Guest& operator=(const Guest&) = delete;

  const std::shared_ptr<Sharing>& sharing() const { return sharing_; }

 private:
  const std::shared_ptr<Sharing> sharing_;
};

// One client. It must not outlive the mount.
class Client {
 public:
  // EINPROGRESS until share_coffer() has been called, EUSERS if the coffer has no room, and EAGAIN
  // while it is frozen.
  static Result<std::unique_ptr<Client>> admit(Volume& volume, CofferId id);
  // For one that had that number before a restart. Null if its coffer is no longer shared.
  static std::unique_ptr<Client> inherit(Volume& volume, CofferId id, unsigned number);
  // Unless recover_client() has been called, the number stays taken for the rest of the mount.
  ~Client();
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;

  unsigned number() const { return number_; }
  const std::shared_ptr<Sharing>& sharing() const { return sharing_; }
  int block_file() const { return sharing_->block.memory.file(); }
  ClientRecord& record() const { return sharing_->block.header().clients[number_]; }

  // Once the process can store no more, whether it left or died: finishes what it was committing,
  // and frees its locks, pins and call slots. This waits for nobody. What space the client held is
  // left for reclaim.
  void recover_client();

 private:
  Client(std::shared_ptr<Sharing> sharing, unsigned number, CleanerSignal& cleaner_signal)
      : sharing_(std::move(sharing)), number_(number), cleaner_signal_(cleaner_signal) {}

  void recover_in(ShareableCoffer& coffer);
  // Returns true if an inode is left with no name and no holder.
  bool let_go(std::uint32_t slots);

  const std::shared_ptr<Sharing> sharing_;
  const unsigned number_;
  CleanerSignal& cleaner_signal_;
  bool is_recovered_ = false;
};

}  // namespace pmfuse
