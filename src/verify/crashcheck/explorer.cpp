#include "verify/crashcheck/explorer.h"

#include <fmt/format.h>

#include "verify/crashcheck/inspect.h"
#include "verify/crashcheck/observe.h"

namespace pmfuse::crashcheck {
namespace {

constexpr std::size_t kExploredMax = 1 << 20;
// By the number of crashes so far: the factor by which a further crash is rarer. 0 means never.
constexpr std::uint64_t kRarerByCrashes[] = {1, 64, 0};
// Keeps the data and the times of one session apart from those of the last.
constexpr std::uint64_t kSerialsPerSession = 1040;

enum SeedPurpose : std::uint64_t { kPowerCut, kImage, kRecut, kKill, kDeath };

}  // namespace

Outcome<> Explorer::explore(const Workload& workload) {
  const bool paged = workload.mode == Mode::kPaged;
  workload_ = &workload;
  pool_ =
      &pools_.try_emplace({workload.pool_bytes, paged}, workload.pool_bytes, paged).first->second;
  if (explored_.size() > kExploredMax) explored_.clear();
  ++counters_.workloads;

  const bool checksums = workload.checksums.value_or(true);
  PMFUSE_TRY(pool_->reset(seed_, workload.setup, workload.at_last_epoch, checksums));
  medium().drop(dropped_);
  const History start(pool_->tree(), 0, medium().save().content_hash);
  return within(explore_session({CacheModel(medium()), Contract(start, 0), 0, seed_}), [&] {
    static constexpr std::array kModeNames = {"async", "sync", "paged"};
    static constexpr std::array kCallerNames = {
        "", ", from a direct client", ", from a direct client with every file open in the daemon"};
    return fmt::format(
        "In {} mode with commit={}{}, on a pool{} that was set up with: {}",
        kModeNames[static_cast<std::size_t>(workload.mode)], pmfuse::name_of(workload.commit),
        kCallerNames[static_cast<std::size_t>(workload.callers)],
        checksums ? "" : " without checksums", workload.setup.empty() ? "nothing" : workload.setup);
  });
}

MountSessionOptions Explorer::options_after(unsigned crashes) const {
  const bool has_client = workload_->callers != Callers::kDaemon;
  return {.mount = {.sync = workload_->mode == Mode::kSync,
                    .commit = workload_->commit,
                    .backlog_records = workload_->backlog_records,
                    .cpus = workload_->cpus,
                    // After a client's death the tree is read through this mount, and reading must
                    // change no access time.
                    .atime = has_client ? AtimeMode::kNever : AtimeMode::kRelative},
          .admits_clients = true,
          .callers = crashes == 0 ? workload_->callers : Callers::kDaemon,
          .first_serial = (1 + crashes) * kSerialsPerSession,
          .must_go_to_plan = crashes == 0 && workload_->must_go_to_plan};
}

// The medium holds what is durable. The tree that this session sees after mounting must be durable
// from then on, even the parts that a killed process left only in the caches.
Outcome<> Explorer::explore_session(StartingState initial, Daemon daemon) {
  const RewindableMedium::Checkpoint durable = medium().save();
  initial.caches.show_all_stores();
  MountSessionOptions options = options_after(initial.crashes);
  Tree recovered;
  if (initial.crashes != 0) {
    recovered = PMFUSE_TRY(observe_read_only(medium()));
    PMFUSE_TRY(initial.contract.judge(recovered));
    options.mount.cpus = 1 + static_cast<unsigned>(initial.seed % 3);
  }
  const Tree& start = initial.crashes == 0 ? pool_->tree() : recovered;
  MountSession session{
      initial.crashes == 0 ? workload_->script : follow_up(start, initial.seed),
      History(start, initial.contract.last_id(), mix(initial.contract.digest(), initial.seed))};
  PMFUSE_TRY(run(session, medium(), start, options, std::move(daemon)));
  medium().rewind(durable);
  PMFUSE_TRY(crash_everywhere(session, initial));
  medium().rewind(durable);
  return options.callers == Callers::kDaemon ? Outcome<>() : kill_client_everywhere(session);
}

Outcome<> Explorer::kill_client_everywhere(const MountSession& session) {
  const Trace& trace = session.trace;
  std::vector<std::size_t> events;  // The client's own.
  for (std::size_t event = 0; event < trace.size(); ++event) {
    const std::size_t action = session.moment_of(event) - 1;
    if (action < session.script.size() && session.script[action].is_operation() &&
        trace.event(event).thread != DirectClient::kDaemonThread) {
      events.push_back(event);
    }
  }
  const std::uint64_t digest = Contract(session.history, session.moment_ends.size()).digest();
  for (const std::size_t event : events) {
    Rng rng(mix(mix(digest, event), kDeath));
    if (rng.below(events.size()) >= workload_->effort.deaths) continue;
    const auto description = [&] {
      return fmt::format("{}\nThe client is killed {}. The daemon carries on:",
                         session.describe(session.moment_of(event)),
                         describe_point(trace, event + 1));
    };
    PMFUSE_TRY(within(kill_client(session, event, rng), description));
  }
  return {};
}

// The medium holds the start of the session.
Outcome<> Explorer::kill_client(const MountSession& session, std::size_t event, Rng& rng) {
  ++counters_.clients_killed;
  const RewindableMedium::Checkpoint start = medium().save();
  MountSession again{session.script, History(pool_->tree(), 0, 0)};
  Daemon daemon =
      PMFUSE_TRY(run_until_client_dies(again, medium(), pool_->tree(), options_after(0), event));
  medium().rewind(start);

  const Contract contract(session.history, session.moment_of(event));
  StartingState initial{CacheModel(medium()), contract, 1, rng.next(),
                        !rng.one_in(workload_->effort.cut_after_death_one_in)};
  for (std::size_t i = 0; i <= event; ++i) initial.caches.play(again.trace, i);
  initial.caches.kill();
  PMFUSE_TRY(explore_session(std::move(initial), std::move(daemon)));
  medium().rewind(start);
  return {};
}

Outcome<> Explorer::crash_everywhere(const MountSession& session, StartingState& initial) {
  const Trace& trace = session.trace;
  CacheModel& caches = initial.caches;
  const unsigned crashes = initial.crashes;
  const std::uint64_t kill_one_in = workload_->effort.kill_one_in * kRarerByCrashes[crashes];
  std::uint64_t path = initial.seed;  // A hash of the events so far.
  for (std::size_t event = 0;; ++event) {
    const bool cuts =
        initial.is_cut_only_at_end ? event == trace.size() : is_crash_point(trace, event);
    const bool kills = Rng(path).one_in(kill_one_in);
    if (cuts || kills) {
      const Moment moment = session.moment_of(event);
      const Contract contract =
          moment == MountSession::kMounting ? initial.contract : Contract(session.history, moment);
      const auto description = [&](std::string_view ending) {
        return [&, ending] {
          return fmt::format("{}\n{} {}.", session.describe(moment), ending,
                             describe_point(trace, event));
        };
      };
      if (cuts)
        PMFUSE_TRY(within(cut_power(caches, contract, crashes), description("The power is cut")));
      if (kills) {
        PMFUSE_TRY(within(kill(caches, contract, crashes), description("The process is killed")));
      }
    }
    if (event == trace.size()) return {};
    caches.play(trace, event);
    path = mix(path, trace.event(event).offset + trace.event(event).kind);
  }
}

Outcome<> Explorer::cut_power(const CacheModel& caches, const Contract& contract,
                              unsigned crashes) {
  const std::uint64_t key = mix(key_of(caches, contract), kPowerCut);
  if (!is_new(key)) return {};
  ++counters_.crash_points;
  // The contract stays out of the seed, so that schedules which reach the same state share images.
  const std::uint64_t seed = mix(mix(seed_, medium().save().content_hash), caches.digest());
  return for_each_image(medium(), caches, workload_->effort.images, seed,
                        [&] { return check_image(contract, crashes); });
}

Outcome<> Explorer::check_image(const Contract& contract, unsigned crashes) {
  const RewindableMedium::Checkpoint image = medium().save();
  const std::uint64_t key = mix(image.content_hash, contract.digest());
  if (is_new(mix(key, kImage))) {
    const bool seen_before = !counters_.add_image(image.content_hash);
    PMFUSE_TRY(inspect(
        medium(), {contract, pool_->empty_pool(), seen_before, mix(seed_, image.content_hash)}));
  }
  const std::uint64_t seed = mix(mix(key, seed_), kRecut);
  if (!Rng(seed).one_in(workload_->effort.recut_one_in * kRarerByCrashes[crashes]) || !is_new(seed))
    return {};
  ++counters_.recoveries_crashed;
  medium().rewind(image);
  return within(explore_session({CacheModel(medium()), contract, crashes + 1, seed}),
                [] { return std::string("The power comes back:"); });
}

Outcome<> Explorer::kill(const CacheModel& caches, const Contract& contract, unsigned crashes) {
  const std::uint64_t seed = mix(key_of(caches, contract), kKill);
  if (!is_new(seed)) return {};
  ++counters_.kills;
  StartingState initial{caches, contract, crashes + 1, seed};
  initial.caches.kill();
  return within(explore_session(std::move(initial)),
                [] { return std::string("A successor carries on:"); });
}

std::uint64_t Explorer::key_of(const CacheModel& caches, const Contract& contract) const {
  const Effort& effort = workload_->effort;
  std::uint64_t key = seed_;
  for (const std::uint64_t part : {medium().save().content_hash, caches.digest(), contract.digest(),
                                   effort.images.samples, effort.recut_one_in}) {
    key = mix(key, part);
  }
  return key;
}

}  // namespace pmfuse::crashcheck
