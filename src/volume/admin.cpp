#include "volume/admin.h"

#include "volume/coffer_table.h"
#include "volume/reopening.h"
#include "volume/volume.h"

namespace pmfuse {
namespace {

// Refuses what is bound to fail, while the coffer goes on serving.
Result<> check_settings(CofferTable& table, CofferId id, std::uint64_t quota, CofferMode mode) {
  Call call = PMFUSE_TRY(table.enter(id));
  Coffer& coffer = Coffer::of(call);
  if (!call.fs.health.is_writable()) return refuse(EROFS);
  if ((mode == CofferMode::kDirect) != (call.fs.mode == CofferMode::kDirect)) return refuse(EINVAL);
  if (quota == 0 || coffer.cleaner.can_shrink_to(quota)) return {};
  while (coffer.help_reclaim(call)) {  // What a crash has leaked must not count.
  }
  return coffer.cleaner.can_shrink_to(quota) ? Result<>() : refuse(EDQUOT);
}

// The coffer is left after each step, so that it can be frozen.
void shrink_while_serving(CofferTable& table, CofferId id, std::uint64_t quota) {
  CleanerRun run;
  while (table.extents.balance_of(id).owned > quota) {
    Result<Call> call = table.enter(id);
    if (!call) return;
    Coffer& coffer = Coffer::of(*call);
    if (!coffer.help_reclaim(*call) && !coffer.cleaner.step(*call, run)) return;
  }
}

// store_settings() comes next, and makes the same cache line durable.
Result<> store_checksum_setting(Call& call, bool is_on) {
  const Pool& pool = call.fs.pool;
  if (pool.coffer_has(Feature::kChecksums) == is_on) return {};
  try {
    if (is_on) PMFUSE_TRY(call.fs.host.enable_feature(call, Feature::kChecksums));
    store_coffer_feature(pool, Feature::kChecksums, is_on);
    return {};
  } catch (...) {
    return call.fail();
  }
}

Result<> store_while_frozen(CofferTable& table, CofferId id, std::uint64_t quota,
                            const CofferSettings& settings) {
  CofferEntry& entry = *table.entry_of(id);
  const FreezeGuard freeze(table, entry);
  if (!entry.coffer) return refuse(EIO);
  Coffer& coffer = *entry.coffer;
  FileSystem& fs = coffer.fs();
  Result<Call> call = coffer.begin_call();
  if (!call) return refuse(EBUSY);
  // All that can be left to move is the files that were too busy, and now are not.
  const auto is_too_large = [&] { return quota != 0 && coffer.balance().owned > quota; };
  if (is_too_large() && coffer.cleaner.can_shrink_to(quota)) {
    for (CleanerRun run; is_too_large() && coffer.cleaner.step(*call, run);) {
    }
  }
  if (!fs.health.is_writable()) return refuse(EROFS);
  if (is_too_large()) return refuse(EDQUOT);

  // With nothing pending the two views agree, so either mode can carry on from here.
  PMFUSE_TRY(fs.persister.drain());
  if (settings.checksums) PMFUSE_TRY(store_checksum_setting(*call, *settings.checksums));
  Intent intent = call->coordination.take_intent_slot();
  if (!store_settings(fs.pool, intent, quota, settings.mode)) return refuse(EIO);
  table.extents.set_quota(id, quota);
  fs.mode = settings.mode;
  return {};
}

}  // namespace

CofferAdmin::CofferAdmin(Volume& volume) : volume_(volume), table_(volume.coffers()) {}

Result<CofferInfo> CofferAdmin::describe_coffer(CofferId id) {
  const Result<Call> call = table_.enter(id);
  if (!call && call.error() != EIO) return refuse(call.error());
  return describe_entered(id, call ? &Coffer::of(*call) : nullptr);
}

CofferInfo CofferAdmin::describe_entered(CofferId id, Coffer* coffer) {
  const ExtentTable::Balance balance = table_.extents.balance_of(id);
  const Offset gate = table_.gate_of(id);
  CofferInfo info{
      .id = id,
      .parent = gate == 0 ? table_.pool.root_coffer() : table_.extents.owner(extent_of(gate)),
      .root = table_.pool.ino_of(root_inode_at(id)),
      .settings = {.quota_bytes = balance.quota * kExtentBytes},
      .state = CofferState::kBroken,
      .extents = balance.owned};
  if (coffer == nullptr) return info;
  info.settings.mode = coffer->fs().mode;
  info.settings.checksums = coffer->fs().pool.coffer_has(Feature::kChecksums);
  info.clients = coffer->client_count();
  info.state = coffer->fs().health.is_stopped() ? CofferState::kStopped : CofferState::kServing;
  return info;
}

std::vector<CofferInfo> CofferAdmin::list_coffers() {
  std::vector<CofferInfo> list;
  for (const CofferId id : table_.ids()) {
    if (const Result<CofferInfo> info = describe_coffer(id)) list.push_back(*info);
  }
  return list;
}

Result<> CofferAdmin::set_coffer(CofferId id, const CofferSettings& settings) {
  if (settings.quota_bytes > kPoolBytesMax) return refuse(EINVAL);
  const std::uint64_t quota = extents_for(settings.quota_bytes);
  const std::scoped_lock lock(table_.creation_mutex);
  PMFUSE_TRY(check_settings(table_, id, quota, settings.mode));
  PMFUSE_TRY(table_.check_no_client_is_stopped(id));

  // The quota holds from here on, or writers could take extents as fast as they are given back.
  const std::uint64_t old_quota = table_.extents.balance_of(id).quota;
  if (quota != 0) {
    table_.extents.set_quota(id, quota);
    shrink_while_serving(table_, id, quota);
  }
  const Result<> stored = store_while_frozen(table_, id, quota, settings);
  if (!stored) table_.extents.set_quota(id, old_quota);
  // A client that is in mid-call may still be making a file by the old setting.
  return stored && settings.checksums ? table_.check_no_client_is_stopped(id) : stored;
}

Result<> CofferAdmin::hold_coffer(CofferId id, bool may_change,
                                  absl::FunctionRef<bool(const HeldCoffer&)> work) {
  CofferEntry* const entry = table_.entry_of(id);
  if (entry == nullptr) return refuse(ESTALE);
  const std::shared_lock same_size(table_.growth_mutex);  // `work` keeps books by extent.
  PMFUSE_TRY(table_.check_no_client_is_stopped(id));
  const FreezeGuard freeze(table_, *entry);
  if (!entry->coffer && !entry->is_broken) return refuse(ESTALE);
  if (may_change && table_.options.read_only) return refuse(EROFS);
  // A repair could give a mapped page to another file.
  if (may_change && table_.mapped_files.has_any_in(id)) return refuse(ETXTBSY);
  std::unique_ptr<ClientHalt> halt;
  if (entry->coffer) {
    PMFUSE_TRY(entry->coffer->fs().persister.drain());
    halt = PMFUSE_TRY(entry->coffer->halt_clients(/*for_repair=*/may_change));
  }

  const auto take_extent = [&] { return table_.extents.take(id); };
  const auto take_generation = [&] { return table_.generations.take(); };
  const bool has_changed = work({.medium = table_.pool.medium(),
                                 .id = id,
                                 .extents = table_.extents.extents_of(id),
                                 .gate = table_.gate_of(id),
                                 .children = table_.gates_in(id),
                                 .may_write = may_change,
                                 .take_extent = take_extent,
                                 .take_generation = take_generation});
  if (may_change && has_changed) Reopening(table_, *entry).finish();
  return {};
}

std::vector<Ino> CofferAdmin::held_inodes(CofferId id) {
  std::vector<Ino> inos;
  if (const Result<Call> call = table_.enter(id)) {
    for (const HeldInode& held : call->fs.held_inodes())
      inos.push_back(table_.pool.ino_of(held.inode));
  }
  return inos;
}

Result<Compaction> CofferAdmin::compact(CofferId id, std::uint64_t extents_max) {
  // Without a limit, writers could keep the run going for ever.
  const std::uint64_t limit = std::min(extents_max, table_.pool.extent_count());
  CleanerRun run;
  // The coffer is left after each step, so that it can be frozen.
  for (bool more = true; more;) {
    Call call = PMFUSE_TRY(table_.enter(id));
    Coffer& coffer = Coffer::of(call);
    if (!call.fs.health.is_writable()) return refuse(EROFS);
    if (coffer.help_reclaim(call)) continue;
    more = coffer.cleaner.step(call, run) && run.done.returned_extents < limit;
    if (call.fs.health.is_stopped()) return refuse(EIO);
  }
  return run.done;
}

Result<Occupancy> CofferAdmin::occupancy(CofferId id) {
  Call call = PMFUSE_TRY(table_.enter(id));
  try {
    return call.fs.space->occupancy();
  } catch (...) {
    return call.fail();
  }
}

}  // namespace pmfuse
