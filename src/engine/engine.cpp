// Mounting, unmounting, and the calls that concern the whole pool.
#include "engine/engine.h"

#include "base/log.h"
#include "engine/cleaning.h"
#include "engine/coffers.h"
#include "engine/reclaim.h"
#include "format/superblock.h"

namespace pmfuse {
namespace {

void add_counts(Statistics& sum, const Coffer& coffer) {
  const Persister::Counts counts = coffer.persister.counts();
  sum.backlog_records += counts.backlog_records;
  sum.backlog_limit += counts.backlog_limit;
  sum.backlog_waits += counts.backlog_waits;
  sum.persisted_records += counts.persisted_records;
  sum.rounds += counts.rounds;
  sum.rounds_with_intent += counts.rounds_with_intent;
  sum.cached_inodes += coffer.nodes.size();
  sum.moved_pages += coffer.cleaning.moved_pages;
  sum.returned_extents += coffer.cleaning.returned_extents;
  sum.reclaim_pending |= has_reclaim_to_do(coffer);
  sum.stopped |= coffer.health.is_stopped();
  for (const Coffer::Tally& tally : coffer.tallies) {
    for (std::size_t i = 0; i < kOperationCount; ++i)
      sum.operations[i] += tally.operations[i].load(std::memory_order_relaxed);
  }
}

}  // namespace

Engine::Engine(std::unique_ptr<Coffers> coffers) : coffers_(std::move(coffers)) {}

Engine::~Engine() { std::ignore = unmount(); }

Outcome<std::unique_ptr<Engine>> Engine::mount(Medium& medium, const MountOptions& options) {
  const FoundSuperblock found = PMFUSE_TRY(find_superblock(medium));
  if (!found.primary_is_sound || !found.backup_is_sound) {
    log(LogLevel::kWarning, "the {} is damaged; fsck.pmfuse restores it from the other copy",
        found.primary_is_sound ? "backup superblock" : "superblock");
  }
  try {
    return std::make_unique<Engine>(std::make_unique<Coffers>(medium, found.superblock, options));
  } catch (const Damage& damage) {
    if (medium.has_failed())
      return problem(EIO,
                     "the pool cannot be read or written; check the device and the kernel's log");
    return problem(EUCLEAN, fmt::format("the pool is damaged at offset {:#x} ({}); run fsck.pmfuse",
                                        damage.offset, damage.what));
  }
}

Result<> Engine::unmount() {
  const std::unique_ptr<Coffers> coffers = std::move(coffers_);
  return coffers ? coffers->close() : Result<>();
}

void Engine::abandon() { coffers_.reset(); }

Result<> Engine::fsync(Ino ino) {
  return coffers_->run(ino, Operation::kFsync, [&](Coffer& coffer) -> Result<> {
    const Pin node = PMFUSE_TRY(coffer.pin(ino));
    // The inode's own records include those that gave it its names, which follow those that made
    // the directories. Only a later rename of a directory can have changed the path since.
    std::shared_lock lock(*node);
    const std::array<Ticket, 2> tickets = {node->last_record, coffer.last_directory_rename};
    lock.unlock();
    return coffer.persister.persist(tickets);
  });
}

Result<> Engine::sync() {
  Result<> synced;
  for (const CofferId id : coffers_->ids()) {
    // One that has gone, or is broken, has nothing pending.
    const Result<Visit> visit = coffers_->enter(id);
    if (!visit) continue;
    Coffer& coffer = **visit;
    if (!coffer.run(Operation::kSync, [&] { return coffer.persister.drain(); }))
      synced = refuse(EIO);
  }
  return synced;
}

Result<Space> Engine::space(Ino ino) {
  return coffers_->run(ino, Operation::kSpace, [&](Coffer& coffer) -> Result<Space> {
    coffer.await_destructions();
    // If the medium has failed, the frees will never come.
    if (coffer.persister.has_pending_frees()) std::ignore = coffer.persister.await_drain();
    Allocator::Usage usage = coffer.allocator->usage();
    const ExtentTable::Balance balance = coffer.balance();
    usage.free_pages +=
        balance.obtainable_pages + (coffer.is_client() ? 0 : spare_pages_for(coffer));
    const std::uint64_t pool_pages =
        (coffer.pool.extent_count() - coffer.pool.root_coffer()) * (kPagesPerExtent - 1) - 1;
    // A file's tree has a node for every kSlots pages, and so on upwards, and a path to the last.
    constexpr std::uint64_t kPagesPerTreePage =
        (PmNode::kSlots - 1) * (kPageBytes / sizeof(PmNode));
    const std::uint64_t tree_pages = usage.free_pages / kPagesPerTreePage + 2;
    return Space{
        .total_pages =
            balance.quota == 0 ? pool_pages : std::min(pool_pages, balance.quota * kPagesPerExtent),
        .free_pages = usage.free_pages,
        .available_pages = usage.free_pages - std::min(usage.free_pages, tree_pages),
        .used_inodes = usage.used_inodes,
        .free_inodes = usage.free_pages * kPageBytes / (kInodeBytes + 2 * sizeof(PmEntry))};
  });
}

Statistics Engine::statistics() const {
  Statistics sum{.medium = coffers_->pool.medium().counts()};
  for (const CofferId id : coffers_->ids()) {
    const Result<Visit> visit = coffers_->look_in(id);
    if (visit) add_counts(sum, **visit);
    sum.stopped |= !visit && visit.error() == EIO;
  }
  return sum;
}

Result<Statistics> Engine::statistics(CofferId id) const {
  Statistics counted{.medium = coffers_->pool.medium().counts()};
  add_counts(counted, *PMFUSE_TRY(coffers_->enter(id)));
  return counted;
}

const PmSuperblock& Engine::superblock() const { return coffers_->pool.superblock(); }

const DirectoryChanges& Engine::directory_changes() const { return coffers_->directory_changes(); }

Coffer& Engine::coffer(Ino ino) { return *coffers_->cell_of(coffer_of(ino))->coffer; }

Persister& Engine::persister(Ino ino) { return coffer(ino).persister; }

std::uint64_t Engine::note_shutdown_count(std::uint64_t device_hash,
                                          std::uint64_t unsafe_shutdowns) {
  constexpr Offset kHashAt = kPoolStateOffset + offsetof(PmPoolState, device_hash);
  constexpr Offset kCountAt = kPoolStateOffset + offsetof(PmPoolState, unsafe_shutdowns);
  Medium& medium = coffers_->pool.medium();
  Health& health = coffer().health;
  const bool is_same_device = medium.load(kHashAt) == device_hash;
  const std::uint64_t before = medium.load(kCountAt);
  if (is_same_device && before == unsafe_shutdowns) return 0;
  if (health.is_writable()) {
    // The count goes first, so that a new device is never seen with the old one's count.
    medium.store(kCountAt, unsafe_shutdowns);
    medium.store(kHashAt, device_hash);
    medium.flush(FlushSite::kStatus, kPoolStateOffset, sizeof(PmPoolState));
    if (!medium.fence(FenceSite::kStatus)) health.report(kMediumFailed);
  }
  // A count that has gone down has been reset or has wrapped, which says at least one.
  if (!is_same_device) return 0;
  return unsafe_shutdowns > before ? unsafe_shutdowns - before : 1;
}

std::string_view name_of(Operation operation) {
  static constexpr std::array kNames = {
      "lookup",    "getattr", "setattr",  "create",   "mkdir",   "symlink", "readlink",
      "link",      "unlink",  "rmdir",    "rename",   "readdir", "read",    "write",
      "fallocate", "lseek",   "getxattr", "setxattr", "fsync",   "sync",    "statfs"};
  static_assert(kNames.size() == kOperationCount);
  return kNames[static_cast<std::size_t>(operation)];
}

}  // namespace pmfuse
