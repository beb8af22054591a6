#include "engine/cleaning.h"

#include "engine/coffers.h"
#include "engine/engine.h"
#include "engine/reclaim.h"
#include "engine/relocate.h"

namespace pmfuse {
namespace {

// A write that took pages of the victim just before it was isolated reaches the map only later.
constexpr int kMovePassesMax = 3;

// Afterwards the maps, and the allocator, know of all that has been done so far.
void settle(Coffer& coffer) {
  coffer.await_destructions();
  if (!coffer.persister.await_drain()) throw Damage(kMediumFailed);
}

// Reclaim waits for inode locks, and their holders may be waiting for space too. So a coffer whose
// own reclaim is awaited does not wait for another's, and there is no cycle.
bool finish_reclaim_for(const Coffer* needy, Coffer& donor) {
  if (!has_reclaim_to_do(donor)) return true;
  ++donor.cleaning.reclaim_waiters;
  const bool may_wait = needy == nullptr || needy->cleaning.reclaim_waiters == 0;
  if (may_wait) finish_reclaim(donor);
  --donor.cleaning.reclaim_waiters;
  return may_wait;
}

enum class Answer { kGave, kBusy, kNothing };

Answer ask_for_extent(Coffers& coffers, CofferId id, const Coffer* needy, bool may_move) {
  Result<Visit> visit = coffers.look_in(id);
  if (!visit) return visit.error() == EAGAIN ? Answer::kBusy : Answer::kNothing;
  Coffer& donor = **visit;
  if (!donor.health.is_writable() || donor.clients.numbers != 0) return Answer::kNothing;
  visit->sit();
  if (may_move && !finish_reclaim_for(needy, donor)) return Answer::kBusy;
  Cleaning cleaning(VictimPolicy::kGreedy);
  while (cleaning.step(donor, may_move)) {
    if (cleaning.done().returned_extents != 0) return Answer::kGave;
  }
  return cleaning.met_busy_file() ? Answer::kBusy : Answer::kNothing;
}

}  // namespace

bool Cleaning::step(Coffer& coffer, bool may_move) {
  const std::scoped_lock lock(coffer.cleaning.lock);
  if (coffer.clients.numbers != 0) return false;  // They keep its extents mapped.
  if (!coffer.health.is_writable() || has_reclaim_to_do(coffer)) return false;
  try {
    if (may_move && policy_ == VictimPolicy::kGreedy) {
      coffer.await_destructions();
      if (coffer.persister.has_pending_frees()) settle(coffer);
    }
    if (release_free_extents(coffer)) return true;
    if (!may_move) return false;
    const std::optional<std::uint32_t> victim = coffer.allocator->isolate_victim(policy_, skipped_);
    if (!victim) return false;
    empty_victim(coffer, *victim);
    coffer.allocator->end_isolation();
    if (!release_free_extents(coffer)) {
      skipped_.push_back(*victim);
      ++done_.busy_extents;
    }
    return true;
  } catch (const Damage& damage) {
    coffer.allocator->end_isolation();
    coffer.health.report(damage);
    return false;
  }
}

void Cleaning::empty_victim(Coffer& coffer, std::uint32_t extent) {
  settle(coffer);
  for (int pass = 0; pass < kMovePassesMax; ++pass) {
    const Relocation relocation = move_pages(coffer, extent);
    met_busy_file_ |= relocation.met_busy_file;
    done_.moved_pages += relocation.moved_pages;
    coffer.cleaning.moved_pages += relocation.moved_pages;
    if (!relocation.had_pages) return;
    settle(coffer);
    if (relocation.met_busy_file) return;
  }
}

bool Cleaning::release_free_extents(Coffer& coffer) {
  // After damage a map may be wrong about what is free.
  if (!coffer.health.is_writable()) return false;
  const std::vector<std::uint32_t> extents = coffer.allocator->give_up_free_extents();
  if (!coffer.coffers.extents->release(extents)) throw Damage(kMediumFailed);
  done_.returned_extents += extents.size();
  coffer.cleaning.returned_extents += extents.size();
  return !extents.empty();
}

void shrink_coffer(Coffer& coffer, std::uint64_t extents) {
  const auto is_too_large = [&] {
    return coffer.coffers.extents->balance_of(coffer.id).owned > extents;
  };
  if (is_too_large()) finish_reclaim(coffer);
  for (Cleaning cleaning(VictimPolicy::kGreedy); is_too_large() && cleaning.step(coffer);) {
  }
}

bool make_room(Coffers& coffers, Coffer* needy) {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::milliseconds kPatience{500};
  if (needy != nullptr) {
    // Its own cleaner may be holding pages twice over, or an extent that is half released.
    const std::scoped_lock lock(needy->cleaning.lock);
    if (coffers.extents->balance_of(needy->id).is_at_quota()) return false;
  }
  for (const Clock::time_point end = Clock::now() + kPatience; Clock::now() < end;) {
    bool is_any_busy = false;
    for (const bool may_move : {false, true}) {
      for (const CofferId id : coffers.ids()) {
        if (coffers.extents->balance_of(coffers.pool.root_coffer()).free != 0) return true;
        if (needy != nullptr && id == needy->id) continue;
        const Answer answer = ask_for_extent(coffers, id, needy, may_move);
        if (answer == Answer::kGave) return true;
        is_any_busy |= answer == Answer::kBusy;
      }
    }
    if (!is_any_busy) break;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return false;
}

std::uint64_t spare_pages_for(Coffer& coffer) {
  const ExtentTable::Balance balance = coffer.coffers.extents->balance_of(coffer.id);
  std::uint64_t wanted = UINT64_MAX;
  if (balance.quota != 0) {
    wanted = (balance.quota - std::min(balance.quota, balance.owned + balance.obtainable)) *
             (kPagesPerExtent - 1);
  }
  std::uint64_t pages = 0;
  for (const CofferId id : coffer.coffers.ids()) {
    if (id == coffer.id || pages >= wanted) continue;
    const Result<Visit> visit = coffer.coffers.look_in(id);
    if (!visit || !(*visit)->health.is_writable() || (*visit)->clients.numbers != 0) continue;
    try {
      pages += (*visit)->allocator->spare_pages();
    } catch (const Damage& damage) {
      (*visit)->health.report(damage);
    }
  }
  return std::min(pages, wanted);
}

Result<Compaction> Engine::compact(CofferId id, std::uint64_t extents_max) {
  Cleaning cleaning(VictimPolicy::kGreedy);
  // The coffer is left after each step, so that it can be frozen.
  for (bool more = true; more;) {
    const Visit visit = PMFUSE_TRY(coffers_->enter(id));
    if (!visit->health.is_writable()) return refuse(EROFS);
    if (step_reclaim(*visit)) continue;
    // Or writers could keep it going for ever.
    const std::uint64_t limit = std::min(extents_max, coffers_->pool.extent_count());
    more = cleaning.step(*visit) && cleaning.done().returned_extents < limit;
    if (visit->health.is_stopped()) return refuse(EIO);
  }
  return cleaning.done();
}

Result<Occupancy> Engine::occupancy(CofferId id) {
  const Visit visit = PMFUSE_TRY(coffers_->enter(id));
  try {
    return visit->allocator->occupancy();
  } catch (const Damage& damage) {
    visit->health.report(damage);
    return refuse(EIO);
  }
}

}  // namespace pmfuse
