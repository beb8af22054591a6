#include "volume/cleaner/donors.h"

#include <thread>

namespace pmfuse {
namespace {

// Reclaim waits for inode locks, and their holders may be waiting for space too. So a coffer whose
// own reclaim is awaited does not wait for another's, and there is no cycle.
bool finish_reclaim_for(Coffer* needy, Call& in_donor) {
  Coffer& donor = Coffer::of(in_donor);
  Reclaim& reclaim = donor.reclaim();
  if (!reclaim.is_pending()) return true;
  ++reclaim.waiters;
  const bool may_wait = needy == nullptr || needy->reclaim().waiters == 0;
  while (may_wait && donor.help_reclaim(in_donor)) {
  }
  --reclaim.waiters;
  return may_wait && donor.client_count() == 0;
}

enum class Answer { kGave, kBusy, kNothing };

Answer ask_donor(CofferTable& table, CofferId id, Coffer* needy, bool may_move) {
  const Result<CofferGuard> donor = table.try_guard(id);
  if (!donor) return donor.error() == EAGAIN ? Answer::kBusy : Answer::kNothing;
  if (!(*donor)->fs().health.is_writable()) return Answer::kNothing;
  Result<Call> call = (*donor)->try_begin_call();
  if (!call || (may_move && !finish_reclaim_for(needy, *call))) return Answer::kBusy;
  CleanerRun run{.may_move = may_move};
  while ((*donor)->cleaner.step(*call, run)) {
    if (run.done.returned_extents != 0) return Answer::kGave;
  }
  return run.met_busy_file ? Answer::kBusy : Answer::kNothing;
}

}  // namespace

bool ask_donors_for_extent(CofferTable& table, Coffer* needy, std::uint64_t useless) {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::milliseconds kPatience{500};
  if (needy != nullptr) {
    // The coffer's own cleaner may be holding pages twice over, or an extent that is half released.
    const std::unique_lock paused = needy->cleaner.pause();
    if (needy->balance().is_at_quota()) return false;
  }
  for (const Clock::time_point end = Clock::now() + kPatience; Clock::now() < end;) {
    bool is_any_busy = false;
    for (const bool may_move : {false, true}) {
      for (const CofferId id : table.ids()) {
        if (table.extents.balance_of(table.pool.root_coffer()).free > useless) return true;
        if (needy != nullptr && id == needy->id) continue;
        const Answer answer = ask_donor(table, id, needy, may_move);
        if (answer == Answer::kGave) return true;
        is_any_busy |= answer == Answer::kBusy;
      }
    }
    if (!is_any_busy) break;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return false;
}

std::uint64_t spare_pages_of_donors(CofferTable& table, CofferId needy) {
  const ExtentTable::Balance balance = table.extents.balance_of(needy);
  std::uint64_t wanted = UINT64_MAX;
  if (balance.quota != 0) {
    wanted = (balance.quota - std::min(balance.quota, balance.owned + balance.obtainable)) *
             (kPagesPerExtent - 1);
  }
  std::uint64_t pages = 0;
  for (const CofferId id : table.ids()) {
    if (id == needy || pages >= wanted) continue;
    const Result<CofferGuard> donor = table.try_guard(id);
    if (!donor || !(*donor)->fs().health.is_writable()) continue;
    // Nothing goes back during reclaim, which with clients may take any time.
    if ((*donor)->client_count() != 0 && (*donor)->reclaim().is_pending()) continue;
    FileSystem& fs = (*donor)->fs();
    try {
      pages += fs.space->spare_pages();
    } catch (const Damage& damage) {
      fs.health.report(damage);
    }
  }
  return std::min(pages, wanted);
}

}  // namespace pmfuse
