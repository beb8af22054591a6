#include "volume/cleaner/cleaner.h"

#include "volume/cleaner/relocate.h"
#include "volume/cleaner/sharers.h"
#include "volume/coffer_table.h"

namespace pmfuse {
namespace {

// A write that took pages of the victim just before it was isolated reaches the map only later.
constexpr int kMovePassesMax = 3;
constexpr std::uint64_t kUsablePages = kPagesPerExtent - 1;

std::uint64_t pages_outside_whole_extents(const Occupancy& occupancy) {
  return occupancy.live_pages - occupancy.whole_extents * kUsablePages;
}

// Afterwards the maps, and the allocator, know of all that has been done so far.
void settle(FileSystem& fs) {
  fs.await_destructions();
  if (!fs.persister.await_drain()) throw Damage(kMediumFailed);
}

}  // namespace

Cleaner::Cleaner(Coffer& coffer) : coffer_(coffer), sharers_(std::make_unique<Sharers>()) {}
Cleaner::~Cleaner() = default;

bool Cleaner::step(Call& call, CleanerRun& run) {
  FileSystem& fs = call.fs;
  const std::scoped_lock lock(lock_);
  // A move finds a page's file by its number, and a client could be destroying that very file. A
  // dead client's leaks are noted before it stops counting, so the count must be read first.
  const bool may_move = run.may_move && (run.are_clients_halted || coffer_.client_count() == 0) &&
                        !coffer_.table.closed.is_in(coffer_.id);
  if (!fs.health.is_writable() || coffer_.reclaim().is_pending()) return false;
  try {
    if (may_move && sharers_->search(call)) return true;
    if (may_move && run.policy == VictimPolicy::kGreedy) {
      fs.await_destructions();
      if (fs.persister.has_pending_frees()) settle(fs);
    }
    if (release_free_extents(run)) return true;
    if (!may_move) return false;
    const std::optional<std::uint32_t> victim = isolate_victim(run);
    if (!victim) return false;
    if (!sharers_->is_known() && has_shared_pages(fs.pool, *victim)) {
      fs.space->end_isolation();
      sharers_->begin_search(call);
      return true;
    }
    empty_victim(call, run, *victim);
    fs.space->end_isolation();
    if (!release_free_extents(run)) {
      run.skipped.push_back(*victim);
      ++run.done.busy_extents;
    }
    return true;
  } catch (const Damage& damage) {
    fs.space->end_isolation();
    fs.health.report(damage);
    return false;
  }
}

std::optional<std::uint32_t> Cleaner::isolate_victim(const CleanerRun& run) {
  SpaceManager& space = *coffer_.fs().space;
  if (!run.only) return space.isolate_victim(run.policy, run.skipped);
  return run.skipped.empty() && space.isolate(*run.only) ? run.only : std::nullopt;
}

void Cleaner::empty_victim(Call& call, CleanerRun& run, std::uint32_t extent) {
  FileSystem& fs = call.fs;
  settle(fs);
  for (int pass = 0; pass < kMovePassesMax; ++pass) {
    const Relocation relocation = move_pages(call, extent);
    run.met_busy_file |= relocation.met_busy_file;
    run.done.moved_pages += relocation.moved_pages;
    moved_pages_ += relocation.moved_pages;
    if (!relocation.had_pages) return;
    settle(fs);
    if (relocation.met_busy_file) return;
  }
}

bool Cleaner::release_free_extents(CleanerRun& run) {
  FileSystem& fs = coffer_.fs();
  // After damage a map may be wrong about what is free.
  if (!fs.health.is_writable()) return false;
  const std::vector<std::uint32_t> extents = fs.space->give_up_free_extents();
  if (!coffer_.table.extents.release(extents)) throw Damage(kMediumFailed);
  sharers_->forget_extents(extents);
  run.done.returned_extents += extents.size();
  returned_extents_ += extents.size();
  return !extents.empty();
}

// Metadata never moves, but data can fill the holes around it.
std::uint64_t extents_needed(const Occupancy& occupancy) {
  const std::uint64_t pages = pages_outside_whole_extents(occupancy);
  return occupancy.whole_extents + std::max(occupancy.by_head[index_of(Head::kMetadata)],
                                            (pages + kUsablePages - 1) / kUsablePages);
}

bool Cleaner::can_shrink_to(std::uint64_t extents) {
  FileSystem& fs = coffer_.fs();
  if (coffer_.balance().owned <= extents) return true;
  try {
    fs.await_destructions();
    const std::uint64_t freed_before = fs.persister.backlog().freed_bytes();
    if (fs.persister.has_pending_frees()) settle(fs);
    Occupancy occupancy = fs.space->occupancy();
    if (coffer_.client_count() != 0) return occupancy.extents - occupancy.empty_extents <= extents;
    // What writers have freed meanwhile may still count as live, and a busy one frees a great deal.
    const std::uint64_t freed = pages_for(fs.persister.backlog().freed_bytes() - freed_before);
    occupancy.live_pages -= std::min(freed, pages_outside_whole_extents(occupancy));
    return extents_needed(occupancy) <= extents;
  } catch (const Damage& damage) {
    fs.health.report(damage);
    return false;
  }
}

}  // namespace pmfuse
