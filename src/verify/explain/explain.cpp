// Builds the explanation of a script. Each step is first run to its end. Its events are then
// replayed one at a time, and after each event the views are drawn and the power is cut.
#include "verify/explain/explain.h"

#include <set>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/cpu.h"
#include "base/log.h"
#include "verify/crashcheck/crashcheck.h"
#include "verify/crashcheck/oracle/dry_run.h"
#include "verify/explain/allowed.h"
#include "verify/explain/cuts.h"
#include "verify/explain/drawing.h"
#include "verify/explain/limits.h"
#include "verify/explain/wording.h"

namespace pmfuse::explain {
namespace {

// A longer script has more points to cut at and more data to read, so each point gets less.
crashcheck::ImageBudget budget_for(const crashcheck::ParsedScript& script) {
  const std::uint64_t weight = script.statements.size() * (1 + written_bytes(script) / (16 << 10));
  const std::uint64_t samples = std::clamp<std::uint64_t>(7000 / weight, 14, 700);
  return {.few = 2 * samples, .samples = samples};
}

std::string word_numbers(const std::vector<QueuedRecord>& records) {
  std::vector<int> numbers;
  numbers.reserve(records.size());
  for (const QueuedRecord& queued : records) numbers.push_back(queued.number);
  return fmt::format("record{} {}", numbers.size() == 1 ? "" : "s", fmt::join(numbers, ", "));
}

std::string word_call(const crashcheck::Action& action, const BacklogChange& backlog) {
  if (action.is_operation()) return "The caller changes the latest view";
  const bool is_fsync = action.verb == crashcheck::Verb::kFsync;
  if (backlog.persisted.empty() && action.verb == crashcheck::Verb::kPersist)
    return "The operation has no pending record";
  if (backlog.persisted.empty())
    return is_fsync ? "The file needs no pending record" : "No record is pending";
  return fmt::format("The {} takes {}", is_fsync ? "caller" : "persister",
                     word_numbers(backlog.persisted));
}

std::string word_return(const std::vector<Event>& events) {
  std::uint64_t lines = 0;
  std::uint64_t fences = 0;
  for (const Event& event : events) {
    if (event.is_dropped) continue;
    if (event.kind == EventKind::kFlush) lines += lines_in(event.offset, event.bytes);
    if (event.kind == EventKind::kFence) ++fences;
  }
  if (lines + fences == 0) return "no flush and no fence";
  return fmt::format("{} flushed, {}", counted(lines, "line"), counted(fences, "fence"));
}

bool is_changed_by(const Record& record, Offset word) {
  const auto is_in = [&](Offset start, std::uint64_t bytes) {
    return word >= start && word < start + bytes;
  };
  const auto is_in_link = [&](const LinkChange& change) {
    return is_in(change.link, change.count * sizeof(PmLink));
  };
  const auto is_in_inode = [&](const InodeUpdate& update) {
    return is_in(update.inode, kInodeBytes);
  };
  return std::ranges::any_of(record.delta.links, is_in_link) ||
         std::ranges::any_of(record.inodes, is_in_inode);
}

// Where the commit that a fence belongs to stores: after an intent fence, or before a commit fence.
std::vector<Offset> stores_of_commit(const Trace& trace, std::size_t fence) {
  const bool is_intent = trace.event(fence).site == Site(FenceSite::kIntent);
  const auto next = [&](std::size_t i) { return is_intent ? i + 1 : i - 1; };
  std::vector<Offset> stores;
  for (std::size_t i = next(fence); i < trace.size(); i = next(i)) {
    const MediumEvent& event = trace.event(i);
    if (event.kind == MediumEvent::kFence) break;
    if (event.kind != MediumEvent::kFlush) stores.push_back(event.offset);
  }
  return stores;
}

bool has_round_after(const Trace& trace, std::size_t event) {
  for (std::size_t i = event; i < trace.size(); ++i)
    if (trace.event(i).site == Site(FenceSite::kPrepare)) return true;
  return false;
}

class ExplanationBuilder {
 public:
  ExplanationBuilder(Runner& runner, Site dropped, crashcheck::ImageBudget budget)
      : runner_(runner),
        dropped_(dropped),
        symbols_(runner.medium()),
        cuts_(caches_, symbols_, lister_, budget) {
    if (dropped != Site()) explanation_.dropped = crashcheck::name_of(dropped);
    for (; played_ < runner.trace().size(); ++played_) caches_.play(runner.trace(), played_);
    // mkfs writes all of the root's inode, but means only its header and its first twin.
    const Offset root = root_inode_at(kCoffer);
    caches_.forget(twin_at(root, 1), root + kInodeBytes - twin_at(root, 1));
    lister_.learn(0, runner.latest_tree());
  }

  Outcome<> add_step(const crashcheck::Statement& statement) {
    const std::size_t step = explanation_.steps.size() + 1;
    const BacklogChange backlog = PMFUSE_TRY(runner_.run(statement.action, step));
    for (const QueuedRecord& queued : backlog.queued) {
      for (const NewObject& object : queued.record.delta.allocated) {
        symbols_.forget(object.allocation.offset, object.allocation.bytes());
        caches_.forget(object.allocation.offset, object.allocation.bytes());
      }
    }
    symbols_.name_new_objects();
    lister_.learn(step, runner_.latest_tree());
    explanation_.steps.push_back({statement.line, statement.text});

    const crashcheck::Contract during(runner_.history(), step);
    if (step == 1) cut_power(during);
    Event call{EventKind::kCall, word_call(statement.action, backlog)};
    if (statement.text == "sync")
      call.details = {"This is 'pmfusectl sync'. On a mount, sync(2) does not wait for that"};
    add(std::move(call));
    for (const QueuedRecord& queued : backlog.persisted) uncommitted_.insert(queued.number);
    for (; played_ < runner_.trace().size(); ++played_) replay(during);
    for (const QueuedRecord& queued : backlog.persisted) retire(queued);
    for (const QueuedRecord& queued : backlog.queued) enqueue(queued);
    // What the step has promised counts from here on.
    if (!statement.action.is_operation()) cuts_.start_afresh();
    cut_power(crashcheck::Contract(runner_.history(), step + 1));
    add({EventKind::kReturn, word_return(explanation_.steps.back().events)});
    explanation_.steps.back().allowed = find_allowed(runner_.history(), lister_);
    return {};
  }

  Explanation explanation() && {
    const Statistics counted = runner_.volume().statistics();
    explanation_.commit_mode = name_of(runner_.volume().options().commit);
    explanation_.persisted_records = counted.persisted_records;
    explanation_.records_with_intent = counted.records_with_intent;
    return std::move(explanation_);
  }

 private:
  void replay(const crashcheck::Contract& contract) {
    const MediumEvent& event = runner_.trace().event(played_);
    const bool is_dropped = dropped_ != Site() && event.site == dropped_;
    const std::uint64_t old_word = caches_.cached().load(event.offset / 8 * 8);
    if (!is_dropped) caches_.play(runner_.trace(), played_);

    Event shown = word_event(event, old_word, caches_.cached(), symbols_);
    shown.is_dropped = is_dropped;
    if (is_dropped) {
      shown.details = {"LEFT OUT"};
      if (event.site == Site(FenceSite::kCommit) && !follows_intent_) take_records_of_commit();
    } else if (event.kind == MediumEvent::kFence) {
      shown.is_commit_point = event.site == Site(FenceSite::kIntent) ||
                              (event.site == Site(FenceSite::kCommit) && !follows_intent_);
      if (shown.is_commit_point) committed_.merge(take_records_of_commit());
      follows_intent_ = event.site == Site(FenceSite::kIntent);
      cuts_.start_afresh();
    }
    // A flush alone changes nothing that a power cut could show.
    if (!is_dropped && event.kind != MediumEvent::kFlush) cut_power(contract);
    add(std::move(shown));
  }

  // The trace does not say which records a commit holds. Records that change the same word depend
  // on one another, so with commit=ordered a word belongs to the oldest of them. A batch merges
  // their words, but the last batch holds all that are left.
  std::set<int> take_records_of_commit() {
    if (runner_.volume().options().commit == CommitMode::kBatched &&
        !has_round_after(runner_.trace(), played_))
      return std::exchange(uncommitted_, {});
    std::set<int> taken;
    for (const Offset word : stores_of_commit(runner_.trace(), played_)) {
      const auto oldest = std::ranges::find_if(uncommitted_, [&](int number) {
        const auto found = pending_.find(number);
        return found != pending_.end() && is_changed_by(found->second, word);
      });
      if (oldest != uncommitted_.end()) taken.insert(*oldest);
    }
    for (const int number : taken) uncommitted_.erase(number);
    return taken;
  }

  void enqueue(const QueuedRecord& queued) {
    pending_.emplace(queued.number, queued.record);
    add(word_record(queued, symbols_));
  }

  void retire(const QueuedRecord& queued) {
    pending_.erase(queued.number);
    uncommitted_.erase(queued.number);
    for (const Allocation& freed : queued.record.delta.freed) {
      // Without some flush or fence, the durable view may still lead to the freed object.
      if (dropped_ == Site()) symbols_.forget(freed.offset, freed.bytes());
    }
  }

  void cut_power(const crashcheck::Contract& contract) {
    explanation_.cuts.push_back(cuts_.cut(contract));
  }

  // Adds an event to the step, with the state that it has left.
  void add(Event event) {
    LatestAttributes attributes;
    for (const auto& [number, record] : pending_) {
      event.pending.push_back(number);
      if (committed_.contains(number)) event.committed.push_back(number);
      for (const InodeUpdate& update : record.inodes)
        attributes[update.inode] = update.state.attributes;
    }
    event.cut = explanation_.cuts.size() - 1;
    event.latest = share(draw_latest(caches_, symbols_, attributes));
    event.durable = share(draw_durable(caches_, symbols_));
    explanation_.steps.back().events.push_back(std::move(event));
  }

  // An event changes few boxes, so the explanation keeps each once.
  std::vector<std::size_t> share(const std::vector<Box>& boxes) {
    std::vector<std::size_t> indexes;
    for (const Box& box : boxes) {
      const auto [known, is_new] = box_indexes_.try_emplace(box, explanation_.boxes.size());
      if (is_new) explanation_.boxes.push_back(box);
      indexes.push_back(known->second);
    }
    return indexes;
  }

  Runner& runner_;
  const Site dropped_;
  Caches caches_;
  SymbolMap symbols_;
  Lister lister_;
  PowerCuts cuts_;
  std::size_t played_ = 0;  // Events of the trace.
  bool follows_intent_ = false;
  std::map<int, Record> pending_;
  std::set<int> uncommitted_;  // The records that this step persists, until their commit.
  std::set<int> committed_;
  std::map<Box, std::size_t> box_indexes_;
  Explanation explanation_;
};

Outcome<Explanation> run_steps(const crashcheck::ParsedScript& script, const Options& options) {
  const std::unique_ptr<Runner> runner = PMFUSE_TRY(Runner::start(options.mount));
  ExplanationBuilder builder(*runner, options.dropped, budget_for(script));
  for (const crashcheck::Statement& statement : script.statements) {
    if (const Outcome<> added = builder.add_step(statement); !added)
      return problem(added.error().error, script.message_about(statement, added.error().message));
  }
  return std::move(builder).explanation();
}

}  // namespace

Outcome<Explanation> explain_script(const crashcheck::ParsedScript& script,
                                    const Options& options) {
  PMFUSE_TRY(check_limits(script));
  PMFUSE_TRY(crashcheck::check_can_run(script, ""));
  pretend_cpu(0);
  set_log_sink([](LogLevel, std::string_view) {});  // A broken image logs errors when mounted.
  Outcome<Explanation> explanation = run_steps(script, options);
  set_log_sink({});
  pretend_cpu(-1);
  return explanation;
}

bool Explanation::breaks_contract() const {
  return std::ranges::any_of(cuts,
                             [](const PowerCut& cut) { return cut.states.back().is_broken(); });
}

}  // namespace pmfuse::explain
