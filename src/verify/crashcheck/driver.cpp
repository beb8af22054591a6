#include "verify/crashcheck/driver.h"

#include <algorithm>

#include <fmt/format.h>

#include "base/cpu.h"
#include "verify/crashcheck/script/parser.h"
#include "verify/crashcheck/shortage.h"
#include "volume/cleaner/cleaner_thread.h"
#include "volume/cleaner/relocate.h"
#include "volume/cleaner/sharers.h"
#include "volume/coffer_table.h"

namespace pmfuse::crashcheck {
namespace {

constexpr unsigned kOverlappingThread = UINT32_MAX;  // Less the number of the overlapped thread.

}  // namespace

Outcome<> Driver::act(const Action& action, Moment now, std::uint64_t serial) {
  PMFUSE_TRY(action.is_operation() ? operate(action, now, serial) : schedule(action, now));
  caller_.forget_all();
  return is_cut_off() ? Outcome<>() : follow_records(action, now);
}

Outcome<> Driver::operate(const Action& action, Moment now, std::uint64_t serial) {
  operations_.push_back(now);
  pretend_cpu(static_cast<int>(serial % options_.mount.cpus));
  // As with a coarse clock, some operations see the same time as the one before.
  set_clock(static_cast<std::int64_t>(1000 + serial / 2));

  // Once the pool has been full, an earlier operation may have failed to make a file that this
  // operation needs. The model then refuses this operation, which is skipped.
  if (pool_was_full_ && !predict(action)) return {};
  const Result<CallFacts> facts = caller_.call(action, serial);
  if (is_cut_off()) return {};
  Result<ModelChange> change = ModelChange{};
  if (facts) {
    change = model_.apply(action, *facts);
    if (!change || change->refusal != 0) return violation("the engine did what the model refuses");
  } else {
    PMFUSE_TRY(check_refusal(action, facts.error()));
    // A fallocate that fails may have gone over pages that the file already had.
    if (action.verb >= Verb::kAllocate && action.verb <= Verb::kFill)
      change->touched = {*model_.find(action.path)};
  }
  PMFUSE_TRY(take_reports(action, *change, now));
  history_.add(now, to_string(action), *change, model_.tree());
  promise_on_return(action, *change, now);
  return action.verb == Verb::kRead ? check_latest_content(caller_.held().back()) : Outcome<>();
}

Result<ModelChange> Driver::predict(const Action& action) const {
  return Model(model_).apply(action, {.new_file = UINT64_MAX});
}

// A change to a coffer is durable on return, and so is any change inside a coffer that is not
// asynchronous.
void Driver::promise_on_return(const Action& action, const ModelChange& change, Moment now) {
  const Tree& tree = model_.tree();
  if (options_.mount.sync) return history_.promise_all(now);
  if (change.touched.empty()) return;
  const FileId last = change.touched.back();
  const FileId coffer = tree.files.at(last).coffer;
  if (action.verb == Verb::kCoffer) history_.promise_fsync(now, last, tree);
  if (action.is_on_coffer()) history_.promise_action(now, now);
  if (tree.settings_of(coffer).durability != Settings::kAsync) history_.promise_coffer(now, coffer);
}

Outcome<> Driver::take_reports(const Action& action, const ModelChange& change, Moment now) {
  for (const Stat& held : caller_.held()) {
    const auto known = model_.tree().files.find(held.generation);
    if (known == model_.tree().files.end())
      return violation("the engine found a file that the model does not have");
    const auto& [id, file] = *known;
    const Stat stat = PMFUSE_TRY(must("stat", engine_.get_attributes(held.ino)));
    const Reported reported = PMFUSE_TRY(reported_in(engine_, stat));
    if (reported == file.reported) continue;
    model_.report(id, reported);
    if (std::ranges::find(change.touched, id) != change.touched.end()) continue;
    if (action.verb != Verb::kCopy) return violation("a file changed that was not touched");
    history_.add(now, "read " + action.path, {{id}}, model_.tree());
  }
  return {};
}

// The engine may refuse an operation only if the model expects that errno, or if space has really
// run out.
Outcome<> Driver::check_refusal(const Action& action, int error) {
  const Result<ModelChange> expected = predict(action);
  if (expected && expected->refusal == error) return {};
  if (!expected || expected->refusal != 0) return failed_call("the operation", error);
  if (options_.must_go_to_plan) return failed_call("the operation", error);
  pool_was_full_ = true;
  return expect_lack_of_space(engine_, action, error, caller_);
}

Outcome<> Driver::check_latest_content(const Stat& stat) {
  const File& file = model_.tree().files.at(stat.generation);
  const Content seen = PMFUSE_TRY(must("read", observe_content(engine_, stat)));
  const std::uint64_t wrong = seen.mismatch(file.content, 0, file.size_bytes);
  if (wrong == stat.size_bytes) return {};
  return violation(fmt::format("with no crash, the file is wrong from byte {}", wrong));
}

Outcome<> Driver::schedule(const Action& action, Moment now) {
  switch (action.verb) {
    case Verb::kFsync: {
      const Result<Stat> file = caller_.find(action.path);
      if (!file && pool_was_full_ && !model_.find(action.path)) return {};
      PMFUSE_TRY(must("fsync", file.and_then([&](const Stat& s) { return engine_.fsync(s.ino); })));
      history_.promise_fsync(now, file->generation, model_.tree());
      return {};
    }
    case Verb::kSync:
      history_.promise_all(now);
      return must("sync", engine_.sync());
    case Verb::kPersist:
      return persist(action.numbers[0]);
    case Verb::kOverlap:
      return overlap(action);
    case Verb::kStep:
      return records_.persist(records_.oldest());
    case Verb::kMove:
    case Verb::kClean:
    case Verb::kCompact:
      if (PMFUSE_TRY(clean(action)) || !options_.must_go_to_plan) return {};
      return violation("the cleaner found nothing to do");
    default:
      if (!reclaimer_) reclaimer_.emplace(engine_);
      if (action.verb == Verb::kReclaim) {
        reclaimer_->finish();
      } else {
        reclaimer_->step();
      }
      return {};
  }
}

// Returns false if the cleaner did nothing. The model is not told, since cleaning must change
// nothing that a user can see.
Outcome<bool> Driver::clean(const Action& action) {
  if (action.verb == Verb::kClean) return CleanerThread(engine_).step();
  if (pool_was_full_ && !model_.find(action.path)) return false;
  const CofferInfo info =
      PMFUSE_TRY(must("finding the coffer", coffer_of(engine_, caller_, action.path)));
  if (action.verb == Verb::kCompact)
    return PMFUSE_TRY(must("compacting", engine_.admin().compact(info.id))).returned_extents != 0;
  Call call = PMFUSE_TRY(must("entering the coffer", engine_.coffers().enter(info.id)));
  Coffer::of(call).reclaim().finish(call);
  SpaceManager& space = *call.fs.space;
  while (space.load_next_map()) {
  }
  Sharers& sharers = Coffer::of(call).cleaner.sharers();
  if (!sharers.is_known() && call.fs.pool.coffer_has(Feature::kClones)) sharers.begin_search(call);
  while (sharers.search(call)) {
  }
  const auto victim = space.isolate_victim(VictimPolicy::kGreedy, {});
  const bool has_moved = victim && move_pages(call, *victim).moved_pages != 0;
  space.end_isolation();
  return has_moved;
}

Outcome<> Driver::persist(std::uint64_t operation) {
  return records_.persist(records_.last_of(operations_.at(operation - 1)));
}

// Two rounds at once share map words, lines and newly claimed extents. The second round is called
// from a fence of the first, on the same real thread. If the second round needed a record that the
// first has claimed, or a lock that the first holds, the thread would wait for itself. So only
// independent operations overlap, and only at fences where no lock is held.
Outcome<> Driver::overlap(const Action& action) {
  const std::uint64_t first = action.numbers[0];
  const std::uint64_t second = action.numbers[1];
  const unsigned thread = medium_.acting_thread();
  std::uint64_t fences = 0;
  Outcome<> inner;
  if (history_.are_independent(operations_.at(first - 1), operations_.at(second - 1))) {
    medium_.before_fence([&](FenceSite site) {
      const bool holds_lock = site == FenceSite::kExtentMap || site == FenceSite::kExtentOwner;
      if (holds_lock || ++fences != action.numbers[2]) return;
      medium_.act_as(kOverlappingThread - thread);
      inner = persist(second);
      medium_.act_as(thread);
    });
  }
  const Outcome<> outer = persist(first);
  medium_.before_fence({});
  PMFUSE_TRY(outer);
  PMFUSE_TRY(inner);
  return persist(second);
}

// Once the persister reports all the records of an operation as durable, the history promises that
// operation, so a crash image that lacks the operation is a violation.
Outcome<> Driver::follow_records(const Action& action, Moment now) {
  for (const auto& [coffer, id, moment] : records_.take_durable()) {
    if (action.verb == Verb::kFsync && !fsync_may_wait_for(action.path, coffer, moment)) {
      return violation(
          fmt::format("fsync waited for action {}, which point 4 does not allow", moment));
    }
    if (!records_.last_of(moment).id) history_.promise_action(now, moment);
  }
  records_.add_new(now);
  return {};
}

bool Driver::fsync_may_wait_for(const std::string& path, Ino coffer, Moment action) const {
  const FileId id = *model_.find(path);
  const Ino ino = model_.tree().files.at(id).reported.ino;
  return engine_.coffer_of(ino) == engine_.coffer_of(coffer) &&
         history_.fsync_may_wait_for(id, action);
}

}  // namespace pmfuse::crashcheck
