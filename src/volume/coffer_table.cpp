#include "volume/coffer_table.h"

#include "base/log.h"
#include "base/memory.h"
#include "core/persist/intent.h"
#include "format/superblock.h"

namespace pmfuse {
namespace {

unsigned durable_root_flags(const Pool& coffer) {
  try {
    return coffer.inode(root_inode_at(coffer.coffer())).twin.attributes.feature_flags;
  } catch (const Damage&) {
    return 0;  // The first call that uses the root reports it.
  }
}

}  // namespace

FreezeGuard::FreezeGuard(CofferTable& table, CofferEntry& entry) : table_(table), entry_(entry) {
  for (CofferEntry::Part& part : entry_.parts) part.lock.lock();
}

FreezeGuard::~FreezeGuard() {
  for (CofferEntry::Part& part : entry_.parts) part.lock.unlock();
  table_.forget_deferred(entry_);
}

void StaleReferences::add(Offset inode, std::uint64_t references) {
  const std::scoped_lock lock(mutex_);
  counts_[inode] += references;
  is_empty_ = false;
}

std::uint64_t StaleReferences::forget(Offset inode, std::uint64_t references) {
  if (is_empty_) return references;
  const std::scoped_lock lock(mutex_);
  const auto found = counts_.find(inode);
  if (found == counts_.end()) return references;
  const std::uint64_t taken = std::min(references, found->second);
  if ((found->second -= taken) == 0) counts_.erase(found);
  is_empty_ = counts_.empty();
  return references - taken;
}

CofferTable::CofferTable(Medium& medium, const PmSuperblock& superblock,
                         const MountOptions& mount_options, const MakeCofferFactory& make_factory,
                         RunningCoffers running)
    : options(mount_options),
      size_bytes(superblock.size_bytes),
      pool(medium, superblock, {&size_bytes, pool_bytes_in(medium.limit_bytes())}),
      extents(pool),
      generations(pool, 2ULL * options.backlog_records, cpus_of(options)),
      factory(make_factory(pool.extent_limit() * kExtentBytes)),
      running_(std::move(running)),
      entries_(pool.extent_limit()) {
  factory->note_size(size_bytes);
  open_all();
  running_.clear();
}

void CofferTable::open_all() {
  const MayFail may_fail;
  const std::vector<CofferId> homes = extents.coffers();
  if (!options.read_only) inherit_pool(pool, homes);
  // A parent's intent can set or clear a child's gate, so all are replayed before any is read.
  std::map<CofferId, std::optional<Damage>> damage;
  for (const CofferId id : homes) {
    try {
      recover_intents(pool_of(id), id, options.read_only);
    } catch (const Damage& found) {
      if (id == pool.root_coffer()) throw;
      damage[id] = found;
    }
  }
  make_entry(pool.root_coffer()).coffer = open(pool.root_coffer());

  for (const CofferId id : homes) {
    if (id == pool.root_coffer()) continue;
    if (pool.medium().is_lost(gate_link_at(id), 8) ||
        pool.medium().load(gate_link_at(id)) != seal(0)) {
      open_into_entry(id, damage[id]);
    }
  }
  if (!release_gateless()) throw Damage(kMediumFailed);
}

bool CofferTable::release_gateless() {
  // An intent that could not be replayed may yet give one of them a gate.
  if (std::ranges::any_of(ids(), [&](CofferId id) { return entry_of(id)->is_broken; }) ||
      !entry_of(pool.root_coffer())->coffer->fs().health.is_writable()) {
    return true;
  }
  return std::ranges::all_of(extents.coffers(), [&](CofferId id) {
    return entry_of(id) != nullptr || extents.damage_of(id) || extents.release_coffer(id);
  });
}

std::unique_ptr<Coffer> CofferTable::open(CofferId id, bool with_threads) {
  const Pool own = pool_of(id);
  // A coffer that is running is marked as in use already, so opening it must store nothing.
  const auto running = running_.find(id);
  const bool is_running = running != running_.end();
  OpenedCoffer opened = open_coffer(own, generations, options.read_only || is_running);
  if (is_running && !options.read_only && !opened.was_damaged) {
    opened.epoch = running->second.epoch;
    opened.needs_reclaim = running->second.needs_reclaim;
  }
  if (!with_threads) opened.epoch = kNoEpoch;
  extents.set_quota(id, opened.quota_extents);
  auto coffer = factory->open(*this, own, opened);
  if (const std::optional<Damage> damage = extents.damage_of(id))
    coffer->fs().health.report(*damage);
  make_entry(id).root_flags = durable_root_flags(own);
  return coffer;
}

CofferEntry& CofferTable::make_entry(CofferId id) {
  if (entry_of(id) == nullptr) {
    entries_[id] =
        all_entries_.emplace_back(std::make_unique<CofferEntry>(id, cpus_of(options))).get();
  }
  return *entry_of(id);
}

void CofferTable::open_into_entry(CofferId id, const std::optional<Damage>& known_damage,
                                  bool with_threads) {
  CofferEntry& entry = make_entry(id);
  try {
    if (id != pool.root_coffer()) {
      set_gate(id, gate_of(id));  // The coffer is listed, whatever comes next.
      pool.check_readable(gate_link_at(id), 8);
      const Offset gate = pool.unseal(gate_link_at(id));
      if (!pool.can_hold(gate, kInodeBytes) || extents.owner(extent_of(gate)) == id)
        throw Damage{gate_link_at(id), "bad gate"};
      set_gate(id, gate);
    }
    if (known_damage) throw Damage(*known_damage);
    entry.coffer = open(id, with_threads);
    entry.is_broken = false;
  } catch (const Damage& damage) {
    entry.is_broken = true;
    entry.root_flags = 0;
    log(LogLevel::kError,
        "damage at offset {:#x}: {}; coffer {} cannot be opened until 'pmfusectl coffer check "
        "--repair' or fsck.pmfuse has mended it",
        damage.offset, damage.what, id);
  }
}

Result<> CofferTable::close() {
  Result<> all;
  bool is_any_writable = false;
  for (const std::unique_ptr<CofferEntry>& entry : all_entries_) {
    if (!entry->coffer) continue;
    is_any_writable |= entry->coffer->fs().health.is_writable();
    if (const Result<> one = entry->coffer->shut_down(); !one) all = one;
  }
  if (is_any_writable) generations.lower_limit();
  if (is_any_writable && all) turn_off_unused_features();
  return all;
}

void CofferTable::turn_off_unused_features() {
  const std::vector<CofferId> coffers = extents.coffers();
  provisional_feature.turn_off_if_clean(coffers);
  const auto has_whole = [&](CofferId id) { return extents.balance_of(id).whole != 0; };
  // A feature that stays on does no harm.
  if (are_clean(pool, coffers) && std::ranges::none_of(coffers, has_whole))
    std::ignore = disable_feature(pool.medium(), Feature::kWholeExtents);
}

// No coffer is frozen and no client waits. Each step only allows more than the one before it.
Outcome<> CofferTable::grow(std::uint64_t bytes) {
  const std::scoped_lock lock(growth_mutex);
  const std::uint64_t old_extents = pool.extent_count();
  if (bytes <= pool.size_bytes()) return {};
  PMFUSE_TRY(grow_pool(pool.medium(), bytes));
  // The daemon may use the old backup's page from its next step on, so its clients learn first.
  factory->note_size(bytes);
  size_bytes = bytes;
  extents.add_extents(old_extents);
  return {};
}

std::vector<CofferId> CofferTable::ids() const {
  std::vector<CofferId> all = {pool.coffer()};
  const std::shared_lock lock(gates_lock_);
  for (const auto& [id, gate] : gates_) all.push_back(id);
  return all;
}

Result<Call> CofferTable::enter(CofferId id) const {
  CofferEntry* const entry = entry_of(id);
  if (entry == nullptr) return refuse(ESTALE);
  std::shared_lock lock(entry->lock_of_this_cpu());
  return PMFUSE_TRY(entry->get())->begin_call(std::move(lock));
}

Result<Call> CofferTable::enter_coffer_of(Ino ino) const {
  while (true) {
    const CofferId id = coffer_of(ino);
    Result<Call> call = enter(id);
    if (call || coffer_of(ino) == id) return call;
  }
}

Result<Call> CofferTable::try_enter(CofferId id) const {
  Result<CofferGuard> guard = try_guard(id);
  if (!guard) return refuse(guard.error());
  return (*guard)->begin_call(std::move(guard->lock));
}

Result<Call> CofferTable::try_enter_at_once(CofferId id) const {
  CofferGuard guard = PMFUSE_TRY(try_guard(id));
  Result<Call> call = guard->try_begin_call(std::move(guard.lock));
  if (!call) return refuse(EAGAIN);
  return call;
}

Result<CofferGuard> CofferTable::try_guard(CofferId id) const {
  CofferEntry* const entry = entry_of(id);
  if (entry == nullptr) return refuse(ESTALE);
  std::shared_lock lock(entry->lock_of_this_cpu(), std::try_to_lock);
  if (!lock) return refuse(EAGAIN);
  Coffer& coffer = *PMFUSE_TRY(entry->get());
  return CofferGuard{coffer, std::move(lock)};
}

Result<> CofferTable::check_no_client_is_stopped(CofferId id) const {
  const Result<CofferGuard> guard = try_guard(id);
  if (guard && !(*guard)->await_running_calls()) return refuse(EBUSY);
  return {};
}

void CofferTable::forget(Ino ino, std::uint64_t references) {
  const CofferId id = coffer_of(ino);
  Result<Call> call = try_enter(id);
  if (call || call.error() != EAGAIN) return forget_in(id, call, pool.offset_of(ino), references);
  CofferEntry& entry = *entry_of(id);
  {
    const std::scoped_lock lock(entry.deferred_mutex);
    entry.deferred_forgets.emplace_back(pool.offset_of(ino), references);
  }
  forget_deferred(entry);  // The coffer may have thawed meanwhile.
}

void CofferTable::forget_deferred(CofferEntry& entry) {
  Result<Call> call = try_enter(entry.id);
  if (!call && call.error() == EAGAIN) return;
  std::unique_lock lock(entry.deferred_mutex);
  const auto deferred = std::exchange(entry.deferred_forgets, {});
  lock.unlock();
  for (const auto& [inode, references] : deferred) forget_in(entry.id, call, inode, references);
}

void CofferTable::forget_in(CofferId id, Result<Call>& call, Offset inode,
                            std::uint64_t references) {
  // The references of a coffer that has been dissolved have gone to its parent.
  if (!call && inode != 0 && extents.owner(extent_of(inode)) != id)
    return forget(pool.ino_of(inode), references);
  references = stale_references.forget(inode, references);
  if (call) call->forget(inode, references);
}

std::optional<CofferId> CofferTable::coffer_behind(Offset gate) const {
  if (!has_gates()) return std::nullopt;
  const std::shared_lock lock(gates_lock_);
  const auto found = behind_.find(gate);
  if (found == behind_.end()) return std::nullopt;
  return found->second;
}

Offset CofferTable::gate_of(CofferId id) const {
  const std::shared_lock lock(gates_lock_);
  const auto found = gates_.find(id);
  return found == gates_.end() ? Offset{} : found->second;
}

std::vector<Gate> CofferTable::gates_in(CofferId parent) const {
  std::vector<Gate> found;
  const std::shared_lock lock(gates_lock_);
  for (const auto& [id, gate] : gates_) {
    if (extents.owner(extent_of(gate)) == parent) found.push_back({gate, id});
  }
  return found;
}

void CofferTable::set_gate(CofferId id, Offset gate) {
  const std::scoped_lock lock(gates_lock_);
  behind_.erase(std::exchange(gates_[id], gate));
  if (gate != 0) behind_[gate] = id;
  has_gates_ = true;
}

void CofferTable::remove_gate(CofferId id) {
  const std::scoped_lock lock(gates_lock_);
  behind_.erase(gates_[id]);
  gates_.erase(id);
  has_gates_ = !gates_.empty();
}

}  // namespace pmfuse
