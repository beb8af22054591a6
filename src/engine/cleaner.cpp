#include "engine/cleaner.h"

#include "engine/coffers.h"
#include "engine/reclaim.h"

namespace pmfuse {
namespace {

// Looking at names, attributes and free space does not count, or a monitor would keep a coffer
// busy.
std::uint64_t activity_of(const Coffer& coffer) {
  using enum Operation;
  std::uint64_t count = 0;
  for (const Coffer::Tally& tally : coffer.tallies) {
    for (const Operation operation : {kSetAttributes, kCreate, kMkdir, kSymlink, kLink, kUnlink,
                                      kRmdir, kRename, kRead, kWrite, kAllocate, kSetXattr}) {
      count +=
          tally.operations[static_cast<std::size_t>(operation)].load(std::memory_order_relaxed);
    }
  }
  return count;
}

}  // namespace

Cleaner::~Cleaner() {
  stopping_ = true;
  if (worker_) coffers_.extents->slack_alarm.listen(nullptr);
}

bool Cleaner::step() {
  const bool has_worked = std::ranges::any_of(coffers_.ids(), [&](CofferId id) {
    const Result<Visit> visit = coffers_.enter(id);
    return visit &&
           stepped_.try_emplace(id, VictimPolicy::kCostBenefit).first->second.step(**visit);
  });
  if (!has_worked) stepped_.clear();
  return has_worked;
}

void Cleaner::start(std::chrono::milliseconds interval) {
  if (coffers_.options.read_only) return;
  worker_.emplace(
      interval, [this] { return make_pass(); }, "pmfuse-clean");
  coffers_.extents->slack_alarm.listen([this] { worker_->alert(); });
}

bool Cleaner::make_pass() {
  ++passes_;
  coffers_.extents->slack_alarm.set();
  bool look_again = false;
  for (const CofferId id : coffers_.ids()) look_again |= !clean_while_idle(id, activity_[id]);
  return look_again;
}

// Returns false if the coffer may have more to clean later.
bool Cleaner::clean_while_idle(CofferId id, std::uint64_t& activity) {
  // The coffer is left after each step, so that it can be frozen.
  for (Cleaning cleaning(VictimPolicy::kCostBenefit); !stopping_;) {
    Result<Visit> visit = coffers_.look_in(id);
    if (!visit) return visit.error() != EAGAIN;
    Coffer& coffer = **visit;
    // The last client to leave rings the alarm.
    if (!coffer.health.is_writable() || coffer.clients.numbers != 0) return true;
    const std::uint64_t before = std::exchange(activity, activity_of(coffer));
    if (activity != before || has_reclaim_to_do(coffer)) return false;
    visit->sit();
    if (!cleaning.step(coffer)) return !cleaning.met_busy_file();
  }
  return true;
}

}  // namespace pmfuse
