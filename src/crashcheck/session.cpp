#include "crashcheck/session.h"

#include <algorithm>

#include <fmt/core.h>

#include "base/cpu.h"
#include "crashcheck/caller.h"
#include "crashcheck/observe.h"
#include "engine/reclaim.h"
#include "persist/persister.h"

namespace pmfuse::crashcheck {
namespace {

// An operation needs at most this much beyond its data: tree nodes, entries, inodes.
constexpr std::uint64_t kOverheadPages = 24;

unsigned thread_of(Moment moment) { return static_cast<unsigned>(moment + 1); }
constexpr unsigned kOverlappingThread = UINT32_MAX;  // Less the thread that it overlaps.

class Driver {
 public:
  Driver(Session& session, SimulatedMedium& medium, Engine& engine, const Tree& start,
         const SessionOptions& options)
      : history_(session.history),
        medium_(medium),
        engine_(engine),
        options_(options),
        model_(start),
        caller_(engine) {}

  Outcome<> act(const Action& action, Moment now) {
    PMFUSE_TRY(action.is_operation() ? operate(action, now) : schedule(action, now));
    caller_.forget_all();
    return follow_records(action, now);
  }

 private:
  struct Record {
    Ticket ticket;
    Moment moment;  // Of the action that queued it.
  };

  Outcome<> operate(const Action& action, Moment now) {
    const std::uint64_t serial = options_.first_serial + operations_.size();
    operations_.push_back(now);
    pretend_cpu(static_cast<int>(serial % options_.mount.cpus));
    // As with a coarse clock, some operations see the same time as the one before.
    set_clock(static_cast<std::int64_t>(1000 + serial / 2));

    // A script may count on a file that a full pool kept it from making.
    if (pool_was_full_ && !Model(model_).apply(action, {.new_file = UINT64_MAX})) return {};
    const Result<Facts> facts = caller_.call(action, serial);
    std::optional<Change> change = Change{};
    if (facts) {
      change = model_.apply(action, *facts);
      if (!change) return violation("the engine did what the model refuses");
    } else {
      PMFUSE_TRY(check_refusal(action, facts.error()));
      // A fallocate that fails may have gone over pages that the file already had.
      if (action.verb >= Verb::kAllocate && action.verb <= Verb::kFill)
        change->touched = {*model_.find(action.path)};
    }
    PMFUSE_TRY(take_reports(action, *change, now));
    history_.add(now, to_string(action), *change, model_.tree());
    if (options_.mount.sync) history_.promise_all(now);
    return action.verb == Verb::kRead ? check_latest_content(caller_.held().back()) : Outcome<>();
  }

  Outcome<> take_reports(const Action& action, const Change& change, Moment now) {
    for (const Stat& held : caller_.held()) {
      const auto known = model_.tree().files.find(held.generation);
      if (known == model_.tree().files.end())
        return violation("the engine found a file that the model does not have");
      const auto& [id, file] = *known;
      const Reported reported =
          reported_in(PMFUSE_TRY(must("stat", engine_.get_attributes(held.ino))));
      if (reported == file.reported) continue;
      model_.report(id, reported);
      if (std::ranges::find(change.touched, id) != change.touched.end()) continue;
      if (action.verb != Verb::kCopy) return violation("a file changed that was not touched");
      history_.add(now, "read " + action.path, {{id}}, model_.tree());
    }
    return {};
  }

  // The one excuse is a pool that is really full, and an operation that needs space.
  Outcome<> check_refusal(const Action& action, int error) {
    const bool needs_space = action.verb != Verb::kUnlink && action.verb != Verb::kRmdir &&
                             action.verb != Verb::kTruncate;
    if (error != ENOSPC || !needs_space) return failed_call("the operation", error);
    pool_was_full_ = true;
    std::uint64_t bytes = action.verb == Verb::kSetxattr ? action.numbers[0] : 0;
    if (action.verb >= Verb::kAllocate) bytes = action.numbers[1];
    const Space space = PMFUSE_TRY(must("statfs", engine_.space()));
    if (space.available_pages < bytes / kPageBytes + kOverheadPages) return {};
    return violation(fmt::format("ENOSPC with {} pages available", space.available_pages));
  }

  Outcome<> check_latest_content(const Stat& stat) {
    const File& file = model_.tree().files.at(stat.generation);
    const Content seen = PMFUSE_TRY(must("read", observe_content(engine_, stat)));
    const std::uint64_t wrong = seen.mismatch(file.content, 0, file.size_bytes);
    if (wrong == stat.size_bytes) return {};
    return violation(fmt::format("with no crash, the file is wrong from byte {}", wrong));
  }

  Outcome<> schedule(const Action& action, Moment now) {
    switch (action.verb) {
      case Verb::kFsync: {
        const Result<Stat> file = caller_.find(action.path);
        if (!file && pool_was_full_ && !model_.find(action.path)) return {};
        PMFUSE_TRY(
            must("fsync", file.and_then([&](const Stat& s) { return engine_.fsync(s.ino); })));
        history_.promise_fsync(now, file->generation, model_.tree());
        return {};
      }
      case Verb::kSync:
        history_.promise_all(now);
        return must("sync", engine_.sync());
      case Verb::kPersist:
        return persist(ticket_of(action.numbers[0]));
      case Verb::kOverlap:
        return overlap(action, now);
      case Verb::kStep:
        return persist(pending_.empty() ? Ticket{} : pending_.front().ticket);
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

  // The last record of an operation, if it is still pending.
  Ticket ticket_of(std::uint64_t operation) const {
    const auto last = std::find_if(pending_.rbegin(), pending_.rend(), [&](const Record& record) {
      return record.moment == operations_.at(operation - 1);
    });
    return last == pending_.rend() ? Ticket{} : last->ticket;
  }

  Outcome<> persist(Ticket ticket) {
    return must("persisting", engine_.persister().persist(ticket));
  }

  // Two rounds at once share map words, lines and newly claimed extents. The second runs inside
  // the first, so it must need nothing that the first has claimed, nor a lock that it holds.
  Outcome<> overlap(const Action& action, Moment now) {
    const std::uint64_t first = action.numbers[0];
    const std::uint64_t second = action.numbers[1];
    std::uint64_t fences = 0;
    Outcome<> inner;
    if (history_.are_independent(operations_.at(first - 1), operations_.at(second - 1))) {
      medium_.before_fence([&](FenceSite site) {
        const bool holds_lock = site == FenceSite::kExtentMap || site == FenceSite::kExtentOwner;
        if (holds_lock || ++fences != action.numbers[2]) return;
        medium_.act_as(kOverlappingThread - thread_of(now));
        inner = persist(ticket_of(second));
        medium_.act_as(thread_of(now));
      });
    }
    const Outcome<> outer = persist(ticket_of(first));
    medium_.before_fence({});
    PMFUSE_TRY(outer);
    PMFUSE_TRY(inner);
    return persist(ticket_of(second));
  }

  // The persister is held to its word: an operation whose records it calls durable is promised.
  Outcome<> follow_records(const Action& action, Moment now) {
    Persister& persister = engine_.persister();
    std::vector<Moment> finished;
    std::erase_if(pending_, [&](const Record& record) {
      return persister.is_durable(record.ticket) && (finished.push_back(record.moment), true);
    });
    for (const Moment moment : finished) {
      if (action.verb == Verb::kFsync &&
          !history_.fsync_may_wait_for(*model_.find(action.path), moment)) {
        return violation(
            fmt::format("fsync waited for action {}, which point 4 does not allow", moment));
      }
      if (std::ranges::find(pending_, moment, &Record::moment) == pending_.end())
        history_.promise_action(now, moment);
    }
    for (const Ticket& ticket : persister.pending()) {
      if (std::ranges::find(pending_, ticket, &Record::ticket) == pending_.end())
        pending_.push_back({ticket, now});
    }
    return {};
  }

  History& history_;
  SimulatedMedium& medium_;
  Engine& engine_;
  const SessionOptions& options_;
  Model model_;
  Caller caller_;
  std::optional<Reclaimer> reclaimer_;
  std::vector<Moment> operations_;
  std::vector<Record> pending_;
  bool pool_was_full_ = false;
};

Outcome<> run_traced(Session& session, SimulatedMedium& medium, const Tree& start,
                     const SessionOptions& options) {
  const auto next_moment = [&] {
    session.moment_ends.push_back(session.trace.size());
    medium.act_as(thread_of(session.moment_ends.size()));
  };
  medium.act_as(thread_of(Session::kMounting));
  pretend_cpu(0);
  Mount engine = PMFUSE_TRY(mount(medium, options.mount));
  next_moment();
  {
    Driver driver(session, medium, *engine, start, options);
    for (const Action& action : session.script) {
      PMFUSE_TRY(driver.act(action, session.moment_ends.size()));
      next_moment();
    }
  }
  session.history.promise_all(session.moment_ends.size());
  PMFUSE_TRY(unmount(std::move(engine)));
  next_moment();
  return {};
}

}  // namespace

Moment Session::moment_of(std::size_t event) const {
  return static_cast<Moment>(std::ranges::upper_bound(moment_ends, event) - moment_ends.begin());
}

std::string Session::describe(Moment moment) const {
  std::string text = "      mount";
  for (std::size_t i = 0; i < std::min(moment, script.size()); ++i)
    text += fmt::format("\n {:4} {}", i + 1, to_string(script[i]));
  if (moment > script.size()) text += "\n      unmount";
  return text + (moment > script.size() + 1 ? "" : "    <- has not returned");
}

Outcome<> run(Session& session, SimulatedMedium& medium, const Tree& start,
              const SessionOptions& options) {
  session.trace.record(medium);
  Outcome<> outcome = run_traced(session, medium, start, options);
  medium.observe({});
  return within(std::move(outcome), [&] { return session.describe(session.moment_ends.size()); });
}

}  // namespace pmfuse::crashcheck
