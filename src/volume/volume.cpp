// Mounting, unmounting, and the calls that concern the whole pool.
#include "volume/volume.h"

#include "base/log.h"
#include "format/dissolve.h"
#include "format/superblock.h"
#include "volume/coffer_table.h"

namespace pmfuse {

Statistics& Statistics::operator+=(const Statistics& more) {
  for (std::size_t i = 0; i < kOperationCount; ++i) operations[i] += more.operations[i];
  backlog_records += more.backlog_records;
  backlog_limit += more.backlog_limit;
  backlog_waits += more.backlog_waits;
  persisted_records += more.persisted_records;
  records_with_intent += more.records_with_intent;
  rounds += more.rounds;
  rounds_with_intent += more.rounds_with_intent;
  cached_inodes += more.cached_inodes;
  moved_pages += more.moved_pages;
  returned_extents += more.returned_extents;
  client_errors += more.client_errors;
  reclaim_pending |= more.reclaim_pending;
  stopped |= more.stopped;
  return *this;
}

Volume::Volume(std::unique_ptr<CofferTable> table) : table_(std::move(table)) {}

Volume::~Volume() { std::ignore = unmount(); }

Outcome<std::unique_ptr<Volume>> Volume::mount(Medium& medium, const MountOptions& options) {
  return mount(medium, options, private_coffers);
}

Outcome<std::unique_ptr<Volume>> Volume::mount(Medium& medium, const MountOptions& options,
                                               const MakeCofferFactory& make_factory,
                                               RunningCoffers running) {
  PMFUSE_TRY(finish_dissolve(medium, options.read_only));
  const FoundSuperblock found = PMFUSE_TRY(find_superblock(medium));
  if (!found.primary_is_sound || !found.backup_is_sound) {
    log(LogLevel::kWarning, "the {} is damaged; fsck.pmfuse restores it from the other copy",
        found.primary_is_sound ? "backup superblock" : "superblock");
  }
  try {
    if (!options.read_only && !finish_superblock_update(medium, found)) throw Damage(kMediumFailed);
    return std::unique_ptr<Volume>(new Volume(std::make_unique<CofferTable>(
        medium, found.superblock, options, make_factory, std::move(running))));
  } catch (const Damage& damage) {
    if (medium.has_failed())
      return problem(EIO,
                     "the pool cannot be read or written; check the device and the kernel's log");
    return problem(EUCLEAN, fmt::format("the pool is damaged at offset {:#x} ({}); run fsck.pmfuse",
                                        damage.offset, damage.what));
  }
}

Result<> Volume::unmount() {
  const std::unique_ptr<CofferTable> table = std::move(table_);
  return table ? table->close() : Result<>();
}

Outcome<> Volume::grow(std::uint64_t bytes) {
  if (options().read_only) return problem(EROFS, "the mount is read-only");
  return table_->grow(bytes);
}

void Volume::abandon() { table_.reset(); }

Result<Call> Volume::enter(Ino ino) { return table_->enter_coffer_of(ino); }

void Volume::forget(Ino ino, std::uint64_t references) { table_->forget(ino, references); }

CofferId Volume::coffer_of(Ino ino) const { return table_->coffer_of(ino); }

Result<> Volume::sync() {
  Result<> synced;
  for (const CofferId id : table_->ids()) {
    if (const Result<> one = sync(id); !one) synced = one;
  }
  return synced;
}

Result<> Volume::sync(CofferId id) {
  // A coffer that has gone, or is broken, has nothing pending.
  Result<Call> call = table_->enter(id);
  if (!call) return {};
  call->fs.count(Operation::kSync);
  try {
    return call->fs.sync();
  } catch (...) {
    return call->fail();
  }
}

void Volume::start_persisting() {
  for (const CofferId id : table_->ids()) {
    // Whoever has frozen a coffer persists it.
    if (const Result<CofferGuard> guard = table_->try_guard(id)) (*guard)->fs().persister.hurry();
  }
}

Statistics Volume::statistics() const {
  Statistics sum{.medium = table_->pool.medium().counts()};
  for (const CofferId id : table_->ids()) {
    const Result<CofferGuard> guard = table_->try_guard(id);
    if (guard) sum += (*guard)->statistics();
    sum.stopped |= !guard && guard.error() == EIO;
  }
  return sum;
}

Result<Statistics> Volume::statistics(CofferId id) const {
  Statistics counted{.medium = table_->pool.medium().counts()};
  counted += Coffer::of(PMFUSE_TRY(table_->enter(id))).statistics();
  return counted;
}

const MountOptions& Volume::options() const { return table_->options; }

const PmSuperblock& Volume::superblock() const { return table_->pool.superblock(); }

std::uint64_t Volume::size_bytes() const { return table_->pool.size_bytes(); }

const DirectoryChanges& Volume::directory_changes() const { return table_->directory_changes; }

Coffer& Volume::coffer(Ino ino) { return *table_->entry_of(coffer_of(ino))->coffer; }

Persister& Volume::persister(Ino ino) { return coffer(ino).fs().persister; }

std::uint64_t Volume::note_shutdown_count(std::uint64_t device_hash,
                                          std::uint64_t unsafe_shutdowns) {
  constexpr Offset kHashAt = kPoolStateOffset + offsetof(PmPoolState, device_hash);
  constexpr Offset kCountAt = kPoolStateOffset + offsetof(PmPoolState, unsafe_shutdowns);
  Medium& medium = table_->pool.medium();
  Health& health = coffer().fs().health;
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

}  // namespace pmfuse
