#include "direct/daemon/shareable_coffer.h"

#include <cstring>

#include "base/log.h"
#include "volume/cleaner/sharers.h"
#include "volume/coffer_table.h"

namespace pmfuse {
namespace {

// How long the daemon waits for the running calls of clients, any of which may have been stopped.
constexpr std::chrono::milliseconds kHaltPatience{2000};
// The room that is left is mostly in the newest extents. The rest are counted in the background.
constexpr int kMapsCountedAtOnce = 64;

std::atomic<bool (*)()> give_up_check{[] { return false; }};

class Halt final : public ClientHalt {
 public:
  Halt(std::shared_ptr<Sharing> sharing, const MountOptions& options)
      : sharing_(std::move(sharing)), options_(options) {
    sharing_->block.header().is_halted = true;
  }
  ~Halt() override { sharing_->resume(options_.atime); }
  Halt(const Halt&) = delete;
  Halt& operator=(const Halt&) = delete;

 private:
  const std::shared_ptr<Sharing> sharing_;
  const MountOptions& options_;
};

}  // namespace

std::unique_ptr<CofferFactory> shareable_coffers(std::uint64_t limit_bytes) {
  Result<MountBlock> block = MountBlock::create(limit_bytes);
  if (block) return std::make_unique<ShareableCoffers>(*std::move(block));
  log(LogLevel::kWarning, "this mount takes no direct clients, for want of shared memory: {}",
      std::strerror(block.error()));
  return private_coffers(limit_bytes);
}

const MountBlock* mount_block_of(Volume& volume) {
  const auto* const family = dynamic_cast<ShareableCoffers*>(volume.coffers().factory.get());
  return family != nullptr ? &family->block : nullptr;
}

Result<> share_coffer(Volume& volume, CofferId id) {
  CofferTable& table = volume.coffers();
  CofferEntry* const entry = table.entry_of(id);
  if (entry == nullptr) return refuse(ESTALE);
  {
    // Freezing a coffer that is shared already could mean waiting for a stopped client.
    const std::shared_lock lock(entry->lock_of_this_cpu());
    if (static_cast<ShareableCoffer*>(PMFUSE_TRY(entry->get()))->sharing()) return {};
  }
  // The first test saves waiting for a long copy, with all other calls behind this one.
  if (table.closed.is_in(id)) return refuse(EAGAIN);
  const FreezeGuard freeze(table, *entry);
  if (table.closed.is_in(id)) return refuse(EAGAIN);
  auto& coffer = static_cast<ShareableCoffer&>(*PMFUSE_TRY(entry->get()));
  if (table.options.read_only) return refuse(EROFS);
  if (table.pool.medium().is_paged() && coffer.fs().mode != CofferMode::kDirect)
    return refuse(EOPNOTSUPP);
  return coffer.sharing() ? Result<>() : coffer.share();
}

bool unshare_coffer(Volume& volume, CofferId id, std::chrono::milliseconds rest) {
  enum Verdict { kNever, kLater, kReady };
  const auto judge = [&](Coffer& any) {
    auto& coffer = static_cast<ShareableCoffer&>(any);
    if (!coffer.sharing() || coffer.fs().mode == CofferMode::kDirect) return kNever;
    // A dead client's leaks are noted before it stops counting, so the count is read first.
    if (coffer.client_count() != 0) return kLater;
    if (coffer.reclaim().is_pending()) return coffer.fs().health.is_writable() ? kLater : kNever;
    return coffer.sharing()->has_rested(rest) ? kReady : kLater;
  };
  CofferTable& table = volume.coffers();
  {
    const Result<CofferGuard> guard = table.try_guard(id);
    if (!guard) return guard.error() != EAGAIN;
    if (const Verdict verdict = judge(**guard); verdict != kReady) return verdict == kNever;
  }
  // These two outlast the freeze, since destroying them takes a while.
  std::shared_ptr<Sharing> sharing;
  Result<std::unique_ptr<FreeSpace>> old_books;
  CofferEntry& entry = *table.entry_of(id);
  const FreezeGuard freeze(table, entry);
  const Verdict verdict = entry.coffer ? judge(*entry.coffer) : kNever;
  if (verdict != kReady) return verdict == kNever;
  auto& coffer = static_cast<ShareableCoffer&>(*entry.coffer);
  sharing = coffer.sharing();
  old_books = coffer.unshare();  // After a failure it stays shared, which does no harm.
  return true;
}

void set_give_up_check(bool (*check)()) { give_up_check = check; }

std::unique_ptr<Coffer> ShareableCoffers::open(CofferTable& table, const Pool& pool,
                                               const OpenedCoffer& opened) {
  if (pool.coffer() != pool.root_coffer()) block.header().has_gates = true;
  auto coffer = std::make_unique<ShareableCoffer>(*this, table, pool, opened);
  // A failure leaves it as it is. Its clients are then cut off, and the next one tries again.
  if ((opened.mode == CofferMode::kDirect && !table.options.read_only) ||
      has_clients(pool.coffer())) {
    std::ignore = coffer->share();
  }
  return coffer;
}

void ShareableCoffers::note_size(std::uint64_t pool_bytes) {
  const std::scoped_lock lock(mutex_);
  for (const auto& [id, known] : sharings_) {
    if (const std::shared_ptr<Sharing> sharing = known.lock())
      sharing->block.fit_file_to(pool_bytes);
  }
  block.header().pool_bytes = pool_bytes_ = pool_bytes;
}

bool ShareableCoffers::has_clients(CofferId id) {
  const std::scoped_lock lock(mutex_);
  const std::shared_ptr<Sharing> sharing = sharings_[id].lock();
  return inherited_.contains(id) || (sharing && sharing->is_awaiting_coffer());
}

void ShareableCoffers::drop_inherited() {
  const std::scoped_lock lock(mutex_);
  for (const auto& [id, unused] : std::exchange(inherited_, {})) {
    for (ClientRecord& client : unused.header().clients) client.is_cut_off = true;
  }
}

Result<std::shared_ptr<Sharing>> ShareableCoffers::sharing_for(const Pool& pool) {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<Sharing> sharing = sharings_[pool.coffer()].lock();
  if (sharing && sharing->is_awaiting_coffer()) return sharing;
  if (auto inherited = inherited_.extract(pool.coffer())) {
    sharing = std::make_shared<Sharing>(pool, std::move(inherited.mapped()));
  } else {
    sharing = std::make_shared<Sharing>(
        pool, PMFUSE_TRY(SharedBlock::create(pool.extent_limit() * kExtentBytes)));
  }
  sharing->block.fit_file_to(pool_bytes_);
  sharings_[pool.coffer()] = sharing;
  return sharing;
}

ShareableCoffer::ShareableCoffer(ShareableCoffers& family, CofferTable& own_table, const Pool& pool,
                                 const OpenedCoffer& opened)
    : Coffer(own_table, pool.coffer()),
      family_(family),
      process_(
          pool, opened,
          {table.options, table.extensions, table.directory_changes, *this, family.block.held()},
          table.extents, table.generations),
      reclaim_(process_.file_system(), table.extents) {}

Result<> ShareableCoffer::share() {
  FileSystem& own = fs();
  // With nothing pending the two views agree, and the maps say all that the free lists knew.
  PMFUSE_TRY(own.persister.drain());
  std::shared_ptr<Sharing> sharing = PMFUSE_TRY(family_.sharing_for(own.pool));
  const bool has_clients = sharing->is_awaiting_coffer();
  if (has_clients) sharing->forget_old_coffer(table.directory_changes);
  own.inodes.trim();
  table.extents.reread(id);  // Gives back the extents that were taken and never claimed.
  for (const std::uint32_t extent : table.extents.extents_of(id))
    list_extent(sharing->block, extent, table.extents.is_whole(extent));

  shared_ = std::make_unique<SharedAccess>(
      own, Membership{own.pool, sharing->block.alias(), family_.block.alias(), /*client=*/0, *this},
      table.options.separate_heads);
  sharing_ = std::move(sharing);
  SharedHeader& header = sharing_->block.header();
  header.atime = table.options.atime;
  header.is_stopped = own.health.is_read_only();
  if (!own.health.is_read_only()) own.health.share(header.is_stopped);
  own.is_shared = true;
  own.space = &shared_->space;
  reclaim_.share(member());
  if (has_clients) reclaim_.note_orphans();  // A client may have left while there was no coffer.
  count_newest_maps();
  sharing_->set_coffer(this);
  return {};
}

void ShareableCoffer::count_newest_maps() {
  try {
    for (int maps = 0; maps < kMapsCountedAtOnce && shared_->space.load_next_map();) ++maps;
  } catch (const Damage& damage) {
    fs().health.report(damage);
  }
}

Result<std::unique_ptr<FreeSpace>> ShareableCoffer::unshare() {
  FileSystem& own = fs();
  {
    // Of the inodes that the daemon holds, clients can have changed only these.
    Call call = PMFUSE_TRY(begin_call());
    try {
      for (const Offset leased : sharing_->ever_leased()) {
        const Pin inode(call, own.inodes.acquire_cached(leased));
        if (inode) const ReadLock refresh(call, *inode);
      }
    } catch (...) {
      return call.fail();
    }
  }
  // A clean unmount promises exact maps, and the free lists will know nothing of these unmarks.
  if (!persist_maps()) return refuse(EIO);
  std::unique_ptr<FreeSpace> old_books = process_.lists().reload();
  earlier_client_errors_ = client_errors();
  own.space = &process_.lists();
  own.is_shared = false;
  own.health.unshare();
  reclaim_.unshare();
  leave_sharing();
  shared_.reset();
  sharing_.reset();
  return old_books;
}

void ShareableCoffer::leave_sharing() {
  if (sharing_) sharing_->set_coffer(nullptr);
}

ErrorCounts ShareableCoffer::client_errors() const {
  ErrorCounts errors = earlier_client_errors_;
  if (sharing_) errors += sharing_->block.header().client_errors.counts();
  return errors;
}

std::vector<Offset> ShareableCoffer::inodes_of_clients() const {
  std::vector<Offset> inodes;
  if (!sharing_) return inodes;
  sharing_->block.for_each_entry([&](Offset inode, const InodeEntry& entry) {
    if (entry.is_pinned_by_a_client()) inodes.push_back(inode);
  });
  return inodes;
}

bool ShareableCoffer::await_running_calls() {
  return client_count() == 0 || member().await_running_calls(kHaltPatience);
}

Result<std::unique_ptr<ClientHalt>> ShareableCoffer::halt_clients(bool for_repair) {
  if (!sharing_) return nullptr;
  std::unique_ptr<ClientHalt> halt = std::make_unique<Halt>(sharing_, table.options);
  if (!await_running_calls()) return refuse(EBUSY);
  note_clients_clones();
  if (!for_repair) return halt;
  sharing_->note_pinned_generations();
  // The coffer that follows will not know which maps have changed.
  if (!shared_->space.persist_maps()) return refuse(EIO);
  return halt;
}

void ShareableCoffer::note_clients_clones() {
  if (member().block.header().has_client_shared.exchange(false)) cleaner.sharers().forget();
}

// Ends the clients' calls, and makes the maps exact. False if they may show a leak.
bool ShareableCoffer::settle_clients() {
  sharing_->block.header().is_halted = true;
  if (!member().await_running_calls(kHaltPatience)) return false;
  if (fs().health.is_read_only()) return true;
  Result<Call> call = shared_->begin_call();
  if (!call) return false;
  for (const HeldInode& held : fs().held_inodes()) call->forget(held.inode, held.references);
  reclaim_.destroy_stray_orphans(*call);
  bool has_orphans = false;
  sharing_->block.for_each_entry(
      [&](Offset /*inode*/, const InodeEntry& entry) { has_orphans |= entry.may_be_orphan(); });
  return shared_->space.persist_maps() && !has_orphans && !reclaim_.must_mark_afresh() &&
         !sharing_->block.header().has_leaked_extent;
}

std::optional<std::uint32_t> ShareableCoffer::grant_extent() {
  const std::scoped_lock lock(grant_mutex_);
  const std::optional<std::uint32_t> extent = table.extents.take(id);
  if (!extent) return std::nullopt;
  if (!table.extents.claim(id, {&*extent, 1})) throw Damage(kMediumFailed);
  list_extent(member().block, *extent, /*is_whole=*/false);
  // It is no room from before the coffer was shared, so its first count must leave no hint.
  member().block.hints()[*extent] |= SharedBlock::kChanged;
  return extent;
}

std::optional<std::uint32_t> ShareableCoffer::take_whole_extent(std::uint32_t previous,
                                                                std::uint64_t wanted) {
  const std::scoped_lock lock(grant_mutex_);
  const std::optional<std::uint32_t> extent = Coffer::take_whole_extent(previous, wanted);
  if (extent && shared_) list_extent(member().block, *extent, /*is_whole=*/true);
  return extent;
}

void ShareableCoffer::add_extents(std::span<const std::uint32_t> extents) {
  if (!shared_) {
    process_.lists().reload();
    return;
  }
  const std::scoped_lock lock(grant_mutex_);
  const SharedBlock& block = member().block;
  // An extent may have been this coffer's before, and the entries would tell of the inodes of then.
  block.for_each_entry([&](Offset inode, InodeEntry& entry) {
    if (!std::ranges::binary_search(extents, extent_of(inode))) return;
    entry.is_leased = false;
    entry.revive();
  });
  for (const std::uint32_t extent : extents)
    list_extent(block, extent, table.extents.is_whole(extent));
  hint_everywhere(block);
  ++block.header().change_count;
}

void ShareableCoffer::release_extent(std::uint32_t extent) {
  const std::scoped_lock lock(grant_mutex_);
  if (extent >= table.pool.extent_count() || table.extents.owners()[extent] != id + kWholeExtent)
    return fs().health.report({table.pool.owner_word_at(id), "an extent is freed twice"});
  member().block.hints()[extent] = SharedBlock::kListed;
  ++member().block.header().change_count;
  if (!table.extents.release({&extent, 1})) fs().health.report(kMediumFailed);
}

std::uint64_t ShareableCoffer::grant_generations() {
  return table.generations.take_aligned(kGenerationsPerGrant);
}

std::optional<SpaceManager::Usage> ShareableCoffer::usage() {
  try {
    return shared_->space.usage();
  } catch (const Damage& damage) {
    fs().health.report(damage);
    return std::nullopt;
  }
}

bool ShareableCoffer::keeps_waiting() const { return !give_up_check.load()(); }

}  // namespace pmfuse
