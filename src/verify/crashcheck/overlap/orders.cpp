#include "verify/crashcheck/overlap/orders.h"

#include <sys/stat.h>

#include <algorithm>
#include <cstring>
#include <set>

#include <fmt/format.h>

#include "base/check.h"
#include "verify/crashcheck/rng.h"
#include "verify/crashcheck/script/parser.h"

namespace pmfuse::crashcheck {
namespace {

constexpr std::size_t kCallsMax = 64;
// In a history, each call has its number in the log for its moment, and the events come after.
constexpr Moment kFirstEvent = kCallsMax;

// Nobody can ask for times and block counts between two calls that overlap, so they are left out.
Tree without_reports(Tree tree) {
  for (auto& [id, file] : tree.files) file.reported = {};
  return tree;
}

// The state after some of the calls.
struct Prefix {
  Model model;
  std::uint64_t done = 0;  // A bit for each call.
  FileId leased = 0;
  // For each file, a hash of the calls that changed it, in order.
  std::map<FileId, std::uint64_t> changes;

  // Equal for prefixes that differ only in the order of calls that have nothing in common.
  std::uint64_t key() const {
    std::uint64_t key = mix(done, leased);
    for (const auto& [id, hash] : changes) key = mix(mix(key, id), hash);
    for (const auto& [name, id] : model.handles()) key = mix(mix(key, name), id);
    return key;
  }
};

// How much of a call takes effect. Only a killed call has a choice.
enum class Effect { kWhole, kNone, kOverwriteOnly };

class Search {
 public:
  Search(const Tree& start, const CallLog& log) : start_(start), log_(log) {}

  std::vector<History> run() && {
    extend({Model(start_)});
    return std::move(histories_);
  }

 private:
  struct Step {
    std::size_t call;
    ModelChange change;
    const Tree* after;
  };

  void extend(const Prefix& prefix) {
    if (!visited_.insert(prefix.key()).second) return;
    if (steps_.size() == log_.size()) return add_history();
    // The log is in the order in which the calls began.
    std::size_t first_end = LoggedCall::kNever;
    for (std::size_t call = 0; call < log_.size() && log_[call].begin < first_end; ++call) {
      if ((prefix.done >> call & 1) != 0) continue;
      first_end = std::min(first_end, log_[call].end);
      try_next(prefix, call, Effect::kWhole);
      if (!log_[call].was_killed) continue;
      try_next(prefix, call, Effect::kNone);
      if (log_[call].action.verb == Verb::kWrite) try_next(prefix, call, Effect::kOverwriteOnly);
    }
  }

  void try_next(Prefix prefix, std::size_t call, Effect effect) {
    const std::optional<ModelChange> change = apply(prefix, log_[call], effect);
    if (!change) return;
    prefix.done |= 1ULL << call;
    for (const FileId id : change->touched)
      prefix.changes[id] = mix(mix(prefix.changes[id], call), static_cast<std::uint64_t>(effect));
    steps_.push_back({call, *change, &prefix.model.tree()});
    extend(prefix);
    steps_.pop_back();
  }

  // Empty if the call could not have had its result at this point.
  static std::optional<ModelChange> apply(Prefix& prefix, const LoggedCall& call, Effect effect) {
    // EREMOTE sends a client to the mount, and must leave everything as it was.
    if (effect == Effect::kNone || (call.is_clients && call.error == EREMOTE)) return ModelChange{};
    Model& model = prefix.model;
    const Action& action = call.action;
    const FileId id = model.find(action.path).value_or(0);
    if (call.kind != LoggedCall::kAction) {
      if (call.error == 0) prefix.leased = call.kind == LoggedCall::kGrantLease ? id : 0;
      return ModelChange{};
    }
    if (action.verb == Verb::kRead) {
      const File& file = model.tree().files.at(id);
      const bool agrees = file.mode == call.seen.mode && file.link_count == call.seen.link_count &&
                          (S_ISDIR(file.mode) || file.size_bytes == call.seen.size_bytes);
      return agrees ? std::optional(ModelChange{}) : std::nullopt;
    }
    CallFacts facts = call.facts;
    const std::string appended = data_of(facts.serial, 0, action.numbers[0]);
    if (action.verb == Verb::kAppend) facts.data = appended;
    if (effect == Effect::kOverwriteOnly) {
      const std::uint64_t size = model.tree().files.at(id).size_bytes;
      facts.bytes_done = size - std::min(size, action.numbers[0]);
    }
    const Result<ModelChange> change = model.apply(action, facts);
    if ((change ? 0 : change.error()) != call.error) return std::nullopt;
    if (!change || action.verb == Verb::kClose) return ModelChange{};
    if (action.verb == Verb::kOpen && id != call.found) return std::nullopt;
    const auto is_forbidden = [&](FileId file) { return !may_change(prefix, action, file); };
    if (call.is_clients && std::ranges::any_of(change->touched, is_forbidden)) return std::nullopt;
    return *change;
  }

  static bool may_change(const Prefix& prefix, const Action& action, FileId id) {
    const Model& model = prefix.model;
    if (id != model.find("@kernel") && id != model.find("@daemon")) return true;
    if (id != prefix.leased) return false;
    const auto is_parent_of = [&](const std::string& path) {
      return path.starts_with('/') && id == model.find(std::string(split_path(path).first));
    };
    return action.verb == Verb::kWrite || action.verb == Verb::kAppend ||
           is_parent_of(action.path) || is_parent_of(action.other);
  }

  void add_history() {
    History& history = histories_.emplace_back(start_, 0, 0);
    for (const Step& step : steps_)
      history.add(step.call, to_string(log_[step.call].action), step.change, *step.after);
    for (std::size_t call = 0; call < log_.size(); ++call)
      history.promise_action(kFirstEvent + log_[call].durable_at, call);
  }

  const Tree& start_;
  const CallLog& log_;
  std::vector<Step> steps_;
  std::set<std::uint64_t> visited_;
  std::vector<History> histories_;
};

}  // namespace

std::string describe(const CallLog& log) {
  std::string text = "  began ended  durable from event";
  for (const LoggedCall& call : log) {
    static constexpr std::array kLeases = {"", "grant a lease", "end the lease"};
    text +=
        fmt::format("\n  {:5} {:5} {:8}  {}: {}", call.begin, call.end, call.durable_at, call.who,
                    call.kind == LoggedCall::kAction ? to_string(call.action) : kLeases[call.kind]);
    if (call.was_killed) text += " <- killed";
    if (call.error != 0) text += fmt::format(" -> {}", strerrorname_np(call.error));
    if (call.found != 0) text += fmt::format(" -> #{}", call.found);
    if (call.facts.new_file != 0) text += fmt::format(" -> #{}", call.facts.new_file);
    if (call.seen.mode != 0) text += " -> " + describe(call.seen);
  }
  return text;
}

Outcome<Orders> Orders::find(const Tree& start, const CallLog& log, const Tree& end) {
  PMFUSE_CHECK(log.size() <= kCallsMax);
  const Tree first = without_reports(start);
  const Tree last = without_reports(end);
  Orders orders;
  std::string objection;
  for (History& history : Search(first, log).run()) {
    const Outcome<> verdict = Contract(history, History::kNever).judge(last);
    if (verdict) {
      orders.histories_.push_back(std::move(history));
    } else {
      objection = " In one, at the end, " + verdict.error().message;
    }
  }
  if (!orders.histories_.empty()) return orders;
  return violation("No order of the calls explains what they did." + objection);
}

Outcome<> Orders::judge(const Tree& seen, std::size_t event) const {
  const Tree tree = without_reports(seen);
  Outcome<> verdict;
  for (const History& history : histories_) {
    verdict = Contract(history, kFirstEvent + event + 1).judge(tree);
    if (verdict) break;
  }
  return verdict;
}

}  // namespace pmfuse::crashcheck
