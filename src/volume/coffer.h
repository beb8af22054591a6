// One coffer of a mounted pool: its file system, and the reclaim and the cleaner that look after
// it.
#pragma once

#include "volume/cleaner/cleaner.h"
#include "volume/provisional_pages.h"
#include "volume/reclaim/reclaim.h"
#include "volume/types.h"

namespace pmfuse {

class CofferTable;

// Keeps a coffer's clients from starting a call for as long as it lives, which may be longer than
// the Coffer does.
class ClientHalt {
 public:
  virtual ~ClientHalt() = default;
};

class Coffer : public Host {
 public:
  // The coffer that a call of the volume is in.
  static Coffer& of(const Call& call) { return static_cast<Coffer&>(call.fs.host); }

  virtual FileSystem& fs() = 0;
  virtual Reclaim& reclaim() = 0;
  // ENOTCONN if the thread gives up waiting for other processes.
  virtual Result<Call> begin_call(std::shared_lock<Lock> guard = {}) = 0;
  // The same, but it never waits for them.
  virtual Result<Call> try_begin_call(std::shared_lock<Lock> guard = {}) {
    return begin_call(std::move(guard));
  }
  // Frees provisional pages and orphans, persists everything and marks the coffer clean.
  Result<> shut_down();
  Statistics statistics();
  // A step of reclaim, for a thread that someone is waiting for. With clients it does nothing,
  // since reclaim waits for their calls and one of them may be stopped. False if it did nothing.
  bool help_reclaim(Call& call) { return client_count() == 0 && reclaim().step(call); }

  // A coffer may be shared with other processes, its clients (direct/daemon/shareable_coffer.h).

  // While there is a client the coffer cannot be deleted, and no data is moved.
  virtual unsigned client_count() const { return 0; }
  virtual ErrorCounts client_errors() const { return {}; }
  // The inodes to which halted clients have references.
  virtual std::vector<Offset> inodes_of_clients() const { return {}; }
  // False if a client's call does not end in time, as when its process is stopped.
  [[nodiscard]] virtual bool await_running_calls() { return true; }
  // The same, with EBUSY, but it also holds back the clients' new calls. The coffer must be frozen,
  // so that the daemon's threads are still too. `for_repair` says that inodes may vanish meanwhile.
  virtual Result<std::unique_ptr<ClientHalt>> halt_clients(bool /*for_repair*/) { return nullptr; }

  // Takes and claims one: see ExtentTable::take_whole(). Throws Damage.
  virtual std::optional<std::uint32_t> take_whole_extent(std::uint32_t previous,
                                                         std::uint64_t wanted);

  // For a frozen coffer with no record pending, to which the extent table has given extents that
  // are in use, in rising order. Those that it had taken and never claimed must have gone back.
  virtual void add_extents(std::span<const std::uint32_t> extents) = 0;

  ExtentTable::Balance balance() override;
  bool make_room() override;
  std::uint64_t spare_pages() override;
  std::vector<Offset> mount_points() const override;
  unsigned root_flags_of(CofferId coffer) const override;
  void note_root_flags(unsigned flags) override;
  Result<> note_mapped_space(const CachedInode& file, FileRange range, bool is_wanted) override;
  void note_sharing(Offset inode, std::uint64_t index, const Allocation& pages) override;
  int report_lost_data(Call& call, const LostData& lost) override;

  CofferTable& table;
  const CofferId id;
  // Tells it from the coffer that had its id before a repair or a deletion. Never 0.
  const std::uint64_t serial;
  Cleaner cleaner{*this};
  ProvisionalPages provisional;

 protected:
  // All of shut_down() but the provisional pages.
  virtual Result<> close(bool has_leaks) = 0;

  Coffer(CofferTable& own_table, CofferId own_id);
};

// Opens the coffers of one mount, and has what they share. This one's belong to one process, and
// one in direct mode is just a sync coffer.
class CofferFactory {
 public:
  virtual ~CofferFactory() = default;
  // Throws Damage if the coffer cannot be opened.
  virtual std::unique_ptr<Coffer> open(CofferTable& table, const Pool& pool,
                                       const OpenedCoffer& opened);
  virtual DirectoryChanges& directory_changes() { return directory_changes_; }
  // Tells it the pool's size, at the mount and whenever that is about to rise.
  virtual void note_size(std::uint64_t /*pool_bytes*/) {}

 private:
  DirectoryChanges directory_changes_;
};

std::unique_ptr<CofferFactory> private_coffers(std::uint64_t limit_bytes);

// Gives up after some milliseconds. For a thread that the holder of the lock may be waiting for.
[[nodiscard]] bool try_write_lock_briefly(Call& call, CachedInode& inode);

}  // namespace pmfuse
