#include "verify/crashcheck/overlap/stage.h"

#include "base/wait_hook.h"

namespace pmfuse::crashcheck {
namespace {

// A call has some tens of points, so this kills about one call in six.
constexpr std::uint64_t kKillOneIn = 100;

thread_local Stage::Role* current_role = nullptr;

}  // namespace

Stage::Role::Role(Stage& stage, std::function<void()> kill)
    : stage_(stage),
      outer_(std::exchange(current_role, this)),
      thread_(++stage.threads_),
      kill_(std::move(kill)) {
  wait_hook = [] { current_role->reach_point(/*must_wait=*/true); };
}

Stage::Role::~Role() {
  current_role = outer_;
  if (outer_ == nullptr) wait_hook = nullptr;
}

void Stage::Role::reach_point(bool must_wait) {
  if (after_death_) return;
  stage_.counts.lock_waits += must_wait ? 1 : 0;
  must_wait ? stage_.scheduler.switch_now() : stage_.scheduler.maybe_switch();
  // A wait has many points, which are all alike.
  if (!kill_ || !stage_.rng.one_in(must_wait ? 10 * kKillOneIn : kKillOneIn)) return;
  ++stage_.counts.kills;
  after_death_.emplace(stage_.medium.raw_bytes());
  kill_();
}

Stage::Stage(SimulatedMedium& pool, const OverlapOptions& own_options, Recording& own_recording,
             OverlapCounts& own_counts)
    : options(own_options),
      recording(own_recording),
      counts(own_counts),
      rng(mix(options.seed, "actors")),
      scheduler(options.seed),
      medium(pool, options.dropped, [this](MediumEvent event) { record(event); }),
      mount_options(without_threads({.commit = rng.pick(kCommitModes),
                                     .backlog_records = 256,
                                     .cpus = 2,
                                     .atime = AtimeMode::kNever})) {}

void Stage::record(MediumEvent event) {
  if (current_role->after_death_) return;
  event.thread = current_role->thread_;
  recording.trace.add(event, medium);
  counts.digest = mix(mix(counts.digest, event.thread), event.offset + event.kind);
  current_role->reach_point(/*must_wait=*/false);
}

LoggedCall& Stage::begin_call(LoggedCall call) {
  const auto is_running = [](const LoggedCall& other) { return other.end == LoggedCall::kNever; };
  counts.overlapping_calls += std::ranges::any_of(recording.calls, is_running) ? 1 : 0;
  call.begin = ++clock_;
  call.facts.serial = recording.calls.size() + 100;  // The setup has used the first few.
  return recording.calls.emplace_back(std::move(call));
}

void Stage::end_call(LoggedCall& call) {
  call.end = ++clock_;
  if (is_surely_shared) promise_ended_calls();
}

void Stage::promise_ended_calls() {
  for (LoggedCall& call : recording.calls) {
    if (call.end != LoggedCall::kNever)
      call.durable_at = std::min(call.durable_at, recording.trace.size());
  }
}

void Stage::note(Outcome<> result) {
  if (outcome) outcome = std::move(result);
}

void Stage::idle(std::uint64_t turns_max) {
  for (std::uint64_t turns = rng.below(turns_max + 1); turns != 0; --turns) scheduler.switch_now();
}

}  // namespace pmfuse::crashcheck
