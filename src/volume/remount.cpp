// Changing a mounted volume's options while every coffer is frozen.
//
// Going between read-only and writable is an unmount and a mount that keep the callers' references.
// It makes the stores of those two and no others, so a crash finds nothing new.

#include <list>

#include "core/persist/intent.h"
#include "format/dissolve.h"
#include "format/superblock.h"
#include "volume/reopening.h"
#include "volume/volume.h"

namespace pmfuse {
namespace {

tl::unexpected<Problem> client_is_stopped() {
  return problem(EBUSY, "a direct client is stopped in the middle of a call; continue or end it");
}

// A broken coffer has nothing to persist.
Outcome<> persist_each(CofferTable& table, absl::FunctionRef<Result<>(Coffer&)> persist) {
  for (const CofferId id : table.ids()) {
    Coffer* const coffer = table.entry_of(id)->coffer.get();
    if (coffer != nullptr && !persist(*coffer))
      return problem(EIO, "not everything could be made durable; see the log");
  }
  return {};
}

// A read-only mount has recovered only in private copies. As at a mount, every intent is replayed
// before any coffer is opened.
void recover_on_medium(CofferTable& table) {
  Medium& medium = table.pool.medium();
  // A failed medium fails later calls.
  std::ignore = finish_dissolve(medium, /*read_only=*/false);
  if (const Outcome<FoundSuperblock> found = find_superblock(medium))
    std::ignore = finish_superblock_update(medium, *found);
  const std::vector<CofferId> homes = table.extents.coffers();
  inherit_pool(table.pool, homes);
  for (const CofferId id : homes) {
    try {
      recover_intents(table.pool_of(id), id, /*read_only=*/false);
    } catch (const Damage&) {
      continue;  // Opening the coffer meets the damage again, and reports it.
    }
  }
}

Outcome<> switch_read_only(CofferTable& table, absl::FunctionRef<Outcome<>()> switch_medium) {
  std::list<Reopening> coffers;
  for (const CofferId id : table.ids()) coffers.emplace_back(table, *table.entry_of(id));
  Outcome<> switched;
  if (table.options.read_only) {
    PMFUSE_TRY(switch_medium());
    recover_on_medium(table);
  } else {
    // Some coffers are closed even after a failure, so all are opened again either way.
    switched = persist_each(table, [](Coffer& coffer) { return coffer.shut_down(); });
    if (switched) table.turn_off_unused_features();
    if (switched) switched = switch_medium();
  }
  if (switched) table.options.read_only = !table.options.read_only;
  for (Reopening& coffer : coffers) coffer.finish();
  std::ignore = table.release_gateless();  // A failed medium fails every later call.
  return switched;
}

}  // namespace

Outcome<> Volume::remount(const MountOptions& wanted,
                          absl::FunctionRef<Outcome<>()> switch_medium) {
  MountOptions& options = table_->options;
  const std::scoped_lock lock(table_->creation_mutex);
  if (wanted.read_only == options.read_only && wanted.sync == options.sync &&
      wanted.atime == options.atime) {
    return {};
  }
  // The order is free: only a thread that has the creation mutex waits for a second coffer.
  std::list<FreezeGuard> frozen;
  std::vector<std::unique_ptr<ClientHalt>> halts;
  for (const CofferId id : table_->ids()) {
    if (!table_->check_no_client_is_stopped(id)) return client_is_stopped();
  }
  for (const CofferId id : table_->ids()) {
    CofferEntry& entry = *table_->entry_of(id);
    frozen.emplace_back(*table_, entry);
    if (!entry.coffer) continue;
    auto halt = entry.coffer->halt_clients(/*for_repair=*/false);
    if (!halt) return client_is_stopped();
    halts.push_back(*std::move(halt));
  }
  if (wanted.read_only && !table_->mapped_files.is_empty())
    return problem(EBUSY, "it is busy: programs have files mapped directly; end them first");
  // With nothing pending the two views agree, so either mode can carry on from here.
  PMFUSE_TRY(persist_each(*table_, [](Coffer& coffer) { return coffer.fs().persister.drain(); }));
  if (wanted.read_only != options.read_only) PMFUSE_TRY(switch_read_only(*table_, switch_medium));
  options.sync = wanted.sync;
  options.atime = wanted.atime;
  return {};
}

}  // namespace pmfuse
