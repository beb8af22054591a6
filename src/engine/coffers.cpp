#include "engine/coffers.h"

#include "base/log.h"
#include "persist/intent.h"

namespace pmfuse {

Freeze::Freeze(Coffers& coffers, Cell& cell) : coffers_(coffers), cell_(cell) {
  for (Cell::Part& part : cell_.parts) part.lock.lock();
}

Freeze::~Freeze() {
  for (Cell::Part& part : cell_.parts) part.lock.unlock();
  coffers_.forget_deferred(cell_);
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

Coffers::Coffers(Medium& medium, const PmSuperblock& superblock, const MountOptions& mount_options)
    : options(mount_options),
      pool(medium, superblock),
      extents(std::make_unique<ExtentTable>(pool)),
      generations(
          std::make_unique<Generations>(pool, 2ULL * options.backlog_records, cpus_of(options))),
      cells_(pool.extent_count()) {
  open_all();
}

Coffers::Coffers(std::unique_ptr<Sharing> joined, const MountOptions& mount_options)
    : options(mount_options), pool(joined->pool) {
  Cell& cell = *all_cells_.emplace_back(std::make_unique<Cell>(pool.coffer(), cpus_of(options)));
  cell.is_shared = true;
  cell.coffer = std::make_unique<Coffer>(
      *this, pool, OpenedCoffer{.epoch = kNoEpoch, .mode = CofferMode::kDirect}, std::move(joined));
}

Coffers::~Coffers() = default;

void Coffers::open_all() {
  const std::vector<CofferId> homes = extents->coffers();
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
  make_cell(pool.root_coffer()).coffer = open(pool.root_coffer());

  std::vector<CofferId> gateless;
  bool is_any_broken = false;
  for (const CofferId id : homes) {
    if (id == pool.root_coffer()) continue;
    if (!pool.medium().is_lost(gate_link_at(id), 8) &&
        pool.medium().load(gate_link_at(id)) == seal(0)) {
      gateless.push_back(id);
    } else {
      open_into_cell(id, damage[id]);
      is_any_broken |= cell_of(id)->is_broken;
    }
  }
  // An intent that could not be replayed may yet give one of them a gate.
  if (is_any_broken || !cell_of(pool.root_coffer())->coffer->health.is_writable()) return;
  for (const CofferId id : gateless) {
    if (!extents->damage_of(id) && !extents->release_coffer(id)) throw Damage(kMediumFailed);
  }
}

std::unique_ptr<Coffer> Coffers::open(CofferId id) {
  const Pool own = pool_of(id);
  const OpenedCoffer opened = open_coffer(own, *generations, options.read_only);
  extents->set_quota(id, opened.quota_extents);
  auto coffer = std::make_unique<Coffer>(*this, own, opened);
  if (const std::optional<Damage> damage = extents->damage_of(id)) coffer->health.report(*damage);
  make_cell(id).is_shared = coffer->sharing != nullptr;
  return coffer;
}

Cell& Coffers::make_cell(CofferId id) {
  if (cell_of(id) == nullptr) {
    cells_[id] = all_cells_.emplace_back(std::make_unique<Cell>(id, cpus_of(options))).get();
  }
  return *cell_of(id);
}

void Coffers::open_into_cell(CofferId id, const std::optional<Damage>& known_damage) {
  Cell& cell = make_cell(id);
  try {
    if (id != pool.root_coffer()) {
      set_gate(id, gate_of(id));  // It is listed, whatever comes next.
      pool.check_readable(gate_link_at(id), 8);
      const Offset gate = pool.unseal(gate_link_at(id));
      if (!pool.can_hold(gate, kInodeBytes) || extents->owner(extent_of(gate)) == id)
        throw Damage{gate_link_at(id), "bad gate"};
      set_gate(id, gate);
    }
    if (known_damage) throw Damage(*known_damage);
    cell.coffer = open(id);
    cell.is_broken = false;
  } catch (const Damage& damage) {
    cell.is_broken = true;
    log(LogLevel::kError,
        "damage at offset {:#x}: {}; coffer {} cannot be opened until 'pmfusectl coffer check "
        "--repair' or fsck.pmfuse has mended it",
        damage.offset, damage.what, id);
  }
}

Result<> Coffers::close() {
  Result<> closed;
  bool is_any_writable = false;
  for (const std::unique_ptr<Cell>& cell : all_cells_) {
    if (!cell->coffer) continue;
    is_any_writable |= cell->coffer->health.is_writable();
    if (const Result<> one = cell->coffer->close(); !one) closed = one;
  }
  if (is_any_writable) generations->lower_limit();
  return closed;
}

Offset Coffers::offset_of(Ino ino) const {
  if (ino == kRootIno) return root_inode_at(pool.root_coffer());
  const bool is_valid =
      ino < kPoolBytesMax / kInodeBytes && pool.can_hold(ino * kInodeBytes, kInodeBytes);
  return is_valid && ino_of(ino * kInodeBytes) == ino ? ino * kInodeBytes : 0;
}

CofferId Coffers::coffer_of(Ino ino) const {
  return extents ? extents->owner(extent_of(offset_of(ino))) : pool.coffer();
}

std::vector<CofferId> Coffers::ids() const {
  std::vector<CofferId> all = {pool.coffer()};
  const std::shared_lock lock(gates_lock_);
  for (const auto& [id, gate] : gates_) all.push_back(id);
  return all;
}

Result<Visit> Coffers::enter(CofferId id) const {
  Cell* const cell = cell_of(id);
  if (cell == nullptr) return refuse(ESTALE);
  return seated(
      visit(*cell, std::shared_lock(cell->parts[current_cpu() % cell->parts.size()].lock)));
}

Result<Visit> Coffers::try_enter(CofferId id) const { return seated(look_in(id)); }

Result<Visit> Coffers::look_in(CofferId id) const {
  Cell* const cell = cell_of(id);
  if (cell == nullptr) return refuse(ESTALE);
  std::shared_lock lock(cell->parts[current_cpu() % cell->parts.size()].lock, std::try_to_lock);
  if (!lock) return refuse(EAGAIN);
  return visit(*cell, std::move(lock));
}

Result<Visit> Coffers::visit(Cell& cell, std::shared_lock<Lock> lock) {
  if (!cell.coffer) return refuse(cell.is_broken ? EIO : ESTALE);
  return Result<Visit>(tl::in_place, cell, std::move(lock));
}

Result<Visit> Coffers::seated(Result<Visit> visit) {
  if (visit && (*visit)->sharing && !visit->sit()) return refuse(ENOTCONN);
  return visit;
}

void Coffers::forget(Ino ino, std::uint64_t references) {
  const CofferId id = coffer_of(ino);
  const Result<Visit> visit = try_enter(id);
  if (visit || visit.error() != EAGAIN) return forget_in(visit, offset_of(ino), references);
  Cell& cell = *cell_of(id);
  {
    const std::scoped_lock lock(cell.deferred_mutex);
    cell.deferred_forgets.emplace_back(offset_of(ino), references);
  }
  forget_deferred(cell);  // It may have thawed meanwhile.
}

void Coffers::forget_deferred(Cell& cell) {
  const Result<Visit> visit = try_enter(cell.id);
  if (!visit && visit.error() == EAGAIN) return;
  std::unique_lock lock(cell.deferred_mutex);
  const auto deferred = std::exchange(cell.deferred_forgets, {});
  lock.unlock();
  for (const auto& [inode, references] : deferred) forget_in(visit, inode, references);
}

void Coffers::forget_in(const Result<Visit>& visit, Offset inode, std::uint64_t references) {
  references = stale_references.forget(inode, references);
  if (!visit) return;
  Node* const node = (*visit)->nodes.acquire(inode, [](Node&) { return false; });
  if (node != nullptr) (*visit)->release(*node, references + 1);
}

void Coffers::list_sharing(const Sharing& sharing, bool is_listed) {
  const std::scoped_lock lock(gates_lock_);
  std::erase(sharings_, &sharing);
  if (is_listed) sharings_.push_back(&sharing);
}

void Coffers::note_changed_approach() const {
  if (!has_gates()) return;
  const std::shared_lock lock(gates_lock_);
  for (const Sharing* const sharing : sharings_) ++sharing->block.header().approach_version;
}

std::optional<CofferId> Coffers::coffer_behind(Offset gate) const {
  if (!has_gates()) return std::nullopt;
  const std::shared_lock lock(gates_lock_);
  const auto found = behind_.find(gate);
  if (found == behind_.end()) return std::nullopt;
  return found->second;
}

Offset Coffers::gate_of(CofferId id) const {
  const std::shared_lock lock(gates_lock_);
  const auto found = gates_.find(id);
  return found == gates_.end() ? 0 : found->second;
}

std::vector<Gate> Coffers::gates_in(CofferId parent) const {
  std::vector<Gate> found;
  const std::shared_lock lock(gates_lock_);
  for (const auto& [id, gate] : gates_) {
    if (extents->owner(extent_of(gate)) == parent) found.push_back({gate, id});
  }
  return found;
}

void Coffers::set_gate(CofferId id, Offset gate) {
  const std::scoped_lock lock(gates_lock_);
  behind_.erase(std::exchange(gates_[id], gate));
  if (gate != 0) behind_[gate] = id;
  has_gates_ = true;
}

void Coffers::remove_gate(CofferId id) {
  const std::scoped_lock lock(gates_lock_);
  behind_.erase(gates_[id]);
  gates_.erase(id);
  has_gates_ = !gates_.empty();
}

}  // namespace pmfuse
