// Mounting, unmounting, and the calls that concern the whole pool.
#include "engine/engine.h"

#include "base/log.h"
#include "engine/coffer.h"
#include "format/superblock.h"

namespace pmfuse {

Engine::Engine(std::unique_ptr<Coffer> coffer) : coffer_(std::move(coffer)) {}

Engine::~Engine() { std::ignore = unmount(); }

Outcome<std::unique_ptr<Engine>> Engine::mount(Medium& medium, const MountOptions& options) {
  const FoundSuperblock found = PMFUSE_TRY(find_superblock(medium));
  if (!found.primary_is_sound || !found.backup_is_sound) {
    log(LogLevel::kWarning, "the {} is damaged; fsck.pmfuse restores it from the other copy",
        found.primary_is_sound ? "backup superblock" : "superblock");
  }
  try {
    return std::unique_ptr<Engine>(
        new Engine(std::make_unique<Coffer>(medium, found.superblock, options)));
  } catch (const Damage& damage) {
    if (medium.has_failed())
      return problem(EIO,
                     "the pool cannot be read or written; check the device and the kernel's log");
    return problem(EUCLEAN, fmt::format("the pool is damaged at offset {:#x} ({}); run fsck.pmfuse",
                                        damage.offset, damage.what));
  }
}

Result<> Engine::unmount() {
  const std::unique_ptr<Coffer> coffer = std::move(coffer_);
  return coffer ? coffer->close() : Result<>();
}

void Engine::abandon() { coffer_.reset(); }

Result<> Engine::fsync(Ino ino) {
  Coffer& coffer = *coffer_;
  return coffer.run(Operation::kFsync, [&]() -> Result<> {
    const Pin node = PMFUSE_TRY(coffer.pin(ino));
    // The inode's own records include those that gave it its names, which follow those that made
    // the directories. Only a later rename of a directory can have changed the path since.
    std::shared_lock lock(node->lock);
    const std::array<Ticket, 2> tickets = {node->last_record, coffer.last_directory_rename};
    lock.unlock();
    return coffer.persister.persist(tickets);
  });
}

Result<> Engine::sync() {
  return coffer_->run(Operation::kSync, [&] { return coffer_->persister.drain(); });
}

Result<Space> Engine::space() {
  Coffer& coffer = *coffer_;
  return coffer.run(Operation::kSpace, [&]() -> Result<Space> {
    coffer.await_destructions();
    // If the medium has failed, the frees will never come.
    if (coffer.persister.has_pending_frees()) std::ignore = coffer.persister.await_drain();
    const Allocator::Usage usage = coffer.allocator.usage();
    // A file's tree has a node for every kSlots pages, and so on upwards, and a path to the last.
    constexpr std::uint64_t kPagesPerTreePage =
        (PmNode::kSlots - 1) * (kPageBytes / sizeof(PmNode));
    const std::uint64_t tree_pages = usage.free_pages / kPagesPerTreePage + 2;
    return Space{
        .total_pages = (coffer.pool.extent_count() - coffer.id) * (kPagesPerExtent - 1) - 1,
        .free_pages = usage.free_pages,
        .available_pages = usage.free_pages - std::min(usage.free_pages, tree_pages),
        .used_inodes = usage.used_inodes,
        .free_inodes = usage.free_pages * kPageBytes / (kInodeBytes + 2 * sizeof(PmEntry))};
  });
}

Statistics Engine::statistics() const {
  const Persister::Counts counts = coffer_->persister.counts();
  Statistics statistics{.backlog_records = counts.backlog_records,
                        .backlog_limit = counts.backlog_limit,
                        .backlog_waits = counts.backlog_waits,
                        .persisted_records = counts.persisted_records,
                        .rounds = counts.rounds,
                        .rounds_with_intent = counts.rounds_with_intent,
                        .cached_inodes = coffer_->nodes.size(),
                        .medium = coffer_->pool.medium().counts(),
                        .reclaim_pending = coffer_->census.is_active(),
                        .stopped = coffer_->health.is_stopped()};
  for (const Coffer::Tally& tally : coffer_->tallies) {
    for (std::size_t i = 0; i < kOperationCount; ++i)
      statistics.operations[i] += tally.operations[i].load(std::memory_order_relaxed);
  }
  return statistics;
}

const PmSuperblock& Engine::superblock() const { return coffer_->pool.superblock(); }

Persister& Engine::persister() { return coffer_->persister; }

std::uint64_t Engine::note_shutdown_count(std::uint64_t device_hash,
                                          std::uint64_t unsafe_shutdowns) {
  constexpr Offset kHashAt = kPoolStateOffset + offsetof(PmPoolState, device_hash);
  constexpr Offset kCountAt = kPoolStateOffset + offsetof(PmPoolState, unsafe_shutdowns);
  Medium& medium = coffer_->pool.medium();
  const bool is_same_device = medium.load(kHashAt) == device_hash;
  const std::uint64_t before = medium.load(kCountAt);
  if (is_same_device && before == unsafe_shutdowns) return 0;
  if (coffer_->health.is_writable()) {
    // The count goes first, so that a new device is never seen with the old one's count.
    medium.store(kCountAt, unsafe_shutdowns);
    medium.store(kHashAt, device_hash);
    medium.flush(FlushSite::kStatus, kPoolStateOffset, sizeof(PmPoolState));
    if (!medium.fence(FenceSite::kStatus)) coffer_->health.report(kMediumFailed);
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
