// Describing, changing and checking one coffer while the others serve.
#include "engine/cleaning.h"
#include "engine/clients.h"
#include "engine/coffers.h"
#include "engine/engine.h"
#include "persist/intent.h"

namespace pmfuse {
namespace {

// The cell is frozen, and its coffer has been changed on the medium.
void reopen(Coffers& coffers, CofferId id, Cell& cell) {
  const std::vector<HeldInode> held =
      cell.coffer ? cell.coffer->held_inodes() : std::vector<HeldInode>();
  std::vector<std::uint32_t> cached_opens;
  for (const HeldInode& one : held) {
    const Sharing* const sharing = cell.coffer->sharing.get();
    cached_opens.push_back(sharing != nullptr ? sharing->entry(one.inode).cached_opens.load() : 0);
  }
  cell.coffer.reset();
  coffers.extents->reread(id);
  std::optional<Damage> damage;
  try {
    recover_intents(coffers.pool_of(id), id, false);
  } catch (const Damage& found) {
    damage = found;
  }
  coffers.open_into_cell(id, damage);
  const Sitting sitting(cell.coffer ? cell.coffer->sharing.get() : nullptr);
  for (std::size_t i = 0; i < held.size(); ++i) {
    const auto& [inode, generation, references] = held[i];
    if (!cell.coffer || !cell.coffer->hold_again(inode, generation, references)) {
      coffers.stale_references.add(inode, references);
    } else if (cell.coffer->sharing) {
      cell.coffer->sharing->entry(inode).cached_opens = cached_opens[i];
    }
  }
}

}  // namespace

Result<CofferInfo> Engine::describe_coffer(CofferId id) {
  Coffers& coffers = *coffers_;
  const Result<Visit> visit = coffers.enter(id);
  if (!visit && visit.error() != EIO) return refuse(visit.error());
  const ExtentTable::Balance balance = coffers.extents->balance_of(id);
  const Offset gate = coffers.gate_of(id);
  CofferInfo info{
      .id = id,
      .parent = gate == 0 ? coffers.pool.root_coffer() : coffers.extents->owner(extent_of(gate)),
      .root = coffers.ino_of(root_inode_at(id)),
      .settings = {.quota_bytes = balance.quota * kExtentBytes},
      .state = CofferState::kBroken,
      .extents = balance.owned};
  if (!visit) return info;
  info.settings.mode = (*visit)->mode;
  info.clients = std::popcount((*visit)->clients.numbers.load());
  info.state = (*visit)->health.is_stopped() ? CofferState::kStopped : CofferState::kServing;
  return info;
}

std::vector<CofferInfo> Engine::list_coffers() {
  std::vector<CofferInfo> list;
  for (const CofferId id : coffers_->ids()) {
    if (const Result<CofferInfo> info = describe_coffer(id)) list.push_back(*info);
  }
  return list;
}

Result<> Engine::set_coffer(CofferId id, const CofferSettings& settings) {
  Coffers& coffers = *coffers_;
  Cell* const cell = coffers.cell_of(id);
  if (cell == nullptr) return refuse(ESTALE);
  const Freeze freeze(coffers, *cell);
  if (!cell->coffer) return refuse(cell->is_broken ? EIO : ESTALE);
  Coffer& coffer = *cell->coffer;
  const Sitting sitting(coffer.sharing.get());
  if (!coffer.health.is_writable()) return refuse(EROFS);
  if (settings.quota_bytes > kPoolBytesMax ||
      (settings.mode == CofferMode::kDirect) != (coffer.mode == CofferMode::kDirect)) {
    return refuse(EINVAL);
  }
  const std::uint64_t quota = extents_for(settings.quota_bytes);
  if (quota != 0) shrink_coffer(coffer, quota);
  if (quota != 0 && coffers.extents->balance_of(id).owned > quota) return refuse(EDQUOT);

  // With nothing pending the two views agree, so either mode can carry on from here.
  PMFUSE_TRY(coffer.persister.drain());
  Intent intent(coffer.slots);
  if (!store_settings(coffer.pool, intent, quota, settings.mode)) return refuse(EIO);
  coffers.extents->set_quota(id, quota);
  coffer.mode = settings.mode;
  return {};
}

Result<> Engine::hold_coffer(CofferId id, bool may_change,
                             absl::FunctionRef<bool(const HeldCoffer&)> work) {
  Coffers& coffers = *coffers_;
  if (may_change && coffers.options.read_only) return refuse(EROFS);
  Cell* const cell = coffers.cell_of(id);
  if (cell == nullptr) return refuse(ESTALE);
  const Freeze freeze(coffers, *cell);
  if (!cell->coffer && !cell->is_broken) return refuse(ESTALE);
  if (cell->coffer) PMFUSE_TRY(cell->coffer->persister.drain());
  const bool has_clients = cell->coffer && cell->coffer->clients.numbers != 0;
  if (may_change && has_clients) return refuse(EBUSY);
  const Halt halt(has_clients ? cell->coffer->sharing.get() : nullptr);
  if (!halt) return refuse(EBUSY);

  const auto take_extent = [&] { return coffers.extents->take(id); };
  const auto take_generation = [&] { return coffers.generations->take(); };
  const bool has_changed = work({.medium = coffers.pool.medium(),
                                 .id = id,
                                 .extents = coffers.extents->extents_of(id),
                                 .gate = coffers.gate_of(id),
                                 .children = coffers.gates_in(id),
                                 .may_write = may_change,
                                 .take_extent = take_extent,
                                 .take_generation = take_generation});
  if (may_change && has_changed) reopen(coffers, id, *cell);
  return {};
}

std::vector<Ino> Engine::held_inodes(CofferId id) {
  std::vector<Ino> inos;
  if (const Result<Visit> visit = coffers_->enter(id)) {
    for (const HeldInode& held : (*visit)->held_inodes())
      inos.push_back(coffers_->ino_of(held.inode));
  }
  return inos;
}

CofferId Engine::coffer_of(Ino ino) const { return coffers_->coffer_of(ino); }

}  // namespace pmfuse
