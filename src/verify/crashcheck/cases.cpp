#include "verify/crashcheck/cases.h"

#include <algorithm>
#include <charconv>

#include <fmt/format.h>

#include "verify/crashcheck/maintenance.h"

namespace pmfuse::crashcheck {
namespace {

// By the length of their sequences, from 1.
constexpr std::array<std::string_view, 3> kSequenceFamilies = {"single", "pair", "triple"};

// A script gets a free extent for each coffer that the script makes, up to this many.
constexpr std::uint64_t kScriptCoffersMax = 16;

struct Plan {
  Effort single;
  Effort pair;
  Effort triple;
  Effort scenario;
  Effort long_run;
  std::uint64_t triple_one_in;
  std::uint64_t long_runs;
  std::uint64_t long_coffer_runs;
  std::uint64_t long_clone_runs;
  // Of the pairs and the long runs, those that are also run in a direct coffer, and by its client.
  std::uint64_t direct_one_in;
  std::uint64_t client_one_in;
};

// The samples of a crash point take turns among seven shapes (images.h), so a multiple of seven
// gives each shape the same number of turns.
constexpr Plan kQuick = {
    .single = {{64, 14}, 100, 100, 64, 64},
    .pair = {{16, 4}, 1000, 3000, 4, 64},
    .triple = {{16, 4}, 1000, 3000},
    .scenario = {{32, 14}, 200, 400, 6, 64},
    .long_run = {{16, 4}, 300, 1000, 8, 64},
    .triple_one_in = 1000,
    .long_runs = 12,
    .long_coffer_runs = 6,
    .long_clone_runs = 4,
    .direct_one_in = 32,
    .client_one_in = 128,
};
constexpr Plan kSoak = {
    .single = {{1024, 70}, 100, 10, 1000, 4},
    .pair = {{64, 14}, 300, 200, 100, 32},
    .triple = {{16, 4}, 1000, 3000},
    .scenario = {{256, 56}, 100, 30, 200, 32},
    .long_run = {{16, 7}, 300, 1000, 50, 32},
    .triple_one_in = 1,
    .long_runs = 1000,
    .long_coffer_runs = 300,
    .long_clone_runs = 600,
    .direct_one_in = 1,
    .client_one_in = 4,
};

const Plan& plan_of(const Options& options) { return options.soak ? kSoak : kQuick; }

std::optional<std::uint64_t> number_in(std::string_view text) {
  std::uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

// 0 for a family of another kind.
unsigned sequence_length(std::string_view family) {
  const auto* found = std::ranges::find(kSequenceFamilies, family);
  return found == kSequenceFamilies.end()
             ? 0
             : static_cast<unsigned>(found - kSequenceFamilies.begin() + 1);
}

// Adds the scenarios and the singles again under `family`, with some pairs and long runs.
void repeat_as(std::string_view family, std::uint64_t one_in, std::uint64_t seed,
               std::vector<std::string>& names) {
  for (std::size_t i = 0, count = names.size(); i < count; ++i) {
    const std::string name = fmt::format("{}/{}", family, names[i]);
    const std::string_view inner = split_case(names[i]).first;
    const bool is_sampled = (inner == "pair" || inner == "long" || inner == "clone") &&
                            Rng(mix(seed, name)).one_in(one_in);
    if (inner == "scenario" || inner == "single" || is_sampled) names.push_back(name);
  }
}

std::vector<std::string> whole_plan(const Options& options) {
  const Plan& plan = plan_of(options);
  std::vector<std::string> names;
  for (const std::string_view name : scenario_names())
    names.push_back(fmt::format("scenario/{}", name));
  for (const Scenario& scenario : coffer_scenarios())
    names.push_back(fmt::format("coffer/{}", scenario.name));
  for (std::uint64_t i = 0; i < plan.long_coffer_runs; ++i)
    names.push_back(fmt::format("coffer/{}", i));
  for (std::uint64_t i = 0; i < plan.long_clone_runs; ++i)
    names.push_back(fmt::format("clone/{}", i));
  for (const Scenario& scenario : cleaning_scenarios())
    names.push_back(fmt::format("cleaner/{}", scenario.name));
  for (const std::string_view name : maintenance_names())
    names.push_back(fmt::format("maintenance/{}", name));
  for (std::uint64_t i = 0; i < plan.long_runs; ++i) names.push_back(long_case(i));
  for (const std::string_view family : kSequenceFamilies) {
    const unsigned length = sequence_length(family);
    for (std::uint64_t i = 0; i < sequence_count(length); ++i) {
      if (length < 3 || Rng(mix(options.seed, i)).one_in(plan.triple_one_in))
        names.push_back(fmt::format("{}/{}", family, i));
    }
  }
  repeat_as("direct", plan.direct_one_in, options.seed, names);
  repeat_as("client", plan.client_one_in, options.seed, names);
  names.emplace_back("client/cleaner/emptied");
  return names;
}

// A numbered case can be asked for even if it is not in the plan.
bool is_numbered_case(std::string_view name) {
  const auto [family, member] = split_case(name);
  const std::optional<std::uint64_t> number = number_in(member);
  const unsigned length = sequence_length(family);
  if (family == "direct" || family == "client") {
    const std::string_view inner = split_case(member).first;
    return (inner == "long" || inner == "clone" || sequence_length(inner) != 0) &&
           is_numbered_case(member);
  }
  return number && (family == "long" || family == "coffer" || family == "clone" ||
                    (length != 0 && *number < sequence_count(length)));
}

// What a user's script starts from: the small tree, or an empty pool if only that suits the script.
// A script that was written for explain makes its own files, whose names the small tree may have.
Outcome<std::string_view> setup_for(const ParsedScript& script) {
  const Outcome<> on_small_tree = check_can_run(script, kSmallTree);
  if (on_small_tree) return kSmallTree;
  const Outcome<> on_empty_pool = check_can_run(script, "");
  if (on_empty_pool) return "";
  return problem(EINVAL, fmt::format("the script cannot succeed.\nOn an empty pool:  {}\n"
                                     "On the small tree: {}\nThe small tree is made by: {}",
                                     on_empty_pool.error().message, on_small_tree.error().message,
                                     kSmallTree));
}

std::vector<Workload> workloads_in_one_mode(std::string_view name, const Options& options) {
  const Plan& plan = plan_of(options);
  const auto [family, member] = split_case(name);
  if (family == "scenario") return scenario_workloads(member, plan.scenario);
  if (family == "coffer") {
    if (const auto number = number_in(member))
      return {long_coffer_workload(*number, options.seed, plan.long_run)};
    return workloads_of(*std::ranges::find(coffer_scenarios(), member, &Scenario::name),
                        plan.scenario);
  }
  if (family == "cleaner") {
    return workloads_of(*std::ranges::find(cleaning_scenarios(), member, &Scenario::name),
                        plan.scenario);
  }
  if (family == "direct" || family == "client") {
    // No record is ever pending in a direct coffer, so one schedule stands for all.
    const std::vector<Workload> plain = workloads_in_one_mode(member, options);
    if (plain.empty()) return {};
    return family == "direct" ? in_direct_coffer(plain[0]) : by_direct_client(plain[0]);
  }
  if (family == "long") return {long_workload(*number_in(member), options.seed, plan.long_run)};
  if (family == "clone")
    return {long_clone_workload(*number_in(member), options.seed, plan.long_run)};
  if (const unsigned length = sequence_length(family)) {
    const std::array efforts = {plan.single, plan.pair, plan.triple};
    return sequence_workloads(length, *number_in(member), efforts[length - 1]);
  }
  // planned_cases() has already accepted the script.
  const ParsedScript parsed = parse_script("--script", options.script).value();
  const Script script = parsed.actions();
  const auto homes = std::min<std::uint64_t>(
      std::ranges::count(script, Verb::kCoffer, &Action::verb), kScriptCoffersMax);
  std::vector<Workload> workloads;
  workloads.reserve(kModes.size());
  for (const Mode mode : kModes)
    workloads.push_back({.script = script,
                         .mode = mode,
                         .effort = plan.single,
                         .setup = std::string(setup_for(parsed).value()),
                         .pool_bytes = kPoolBytesMin + homes * kExtentBytes,
                         .checksums = true});
  return workloads;
}

}  // namespace

Outcome<std::vector<std::string>> planned_cases(const Options& options) {
  if (!options.script.empty()) {
    if (!options.only.empty()) return problem(EINVAL, "give either --script or --only, not both");
    PMFUSE_TRY(parse_script("--script", options.script).and_then(setup_for));
    return std::vector{std::string(kScriptCase)};
  }
  std::vector<std::string> plan = whole_plan(options);
  if (options.only.empty()) return plan;
  std::vector<std::string> names;
  for (const std::string& wanted : options.only) {
    const std::size_t before = names.size();
    std::ranges::copy_if(plan, std::back_inserter(names), [&](const std::string& name) {
      return name == wanted || split_case(name).first == wanted;
    });
    if (names.size() != before) continue;
    if (!is_numbered_case(wanted))
      return problem(EINVAL, fmt::format("there is no case '{}'; --list shows them", wanted));
    names.push_back(wanted);
  }
  return names;
}

std::string long_case(std::uint64_t number) { return fmt::format("long/{}", number); }

std::uint64_t planned_long_cases(const Options& options) { return plan_of(options).long_runs; }

std::pair<std::string_view, std::string_view> split_case(std::string_view name) {
  const std::size_t slash = name.find('/');
  if (slash == std::string_view::npos) return {name, {}};
  return {name.substr(0, slash), name.substr(slash + 1)};
}

std::vector<Workload> workloads_of(std::string_view name, const Options& options) {
  const std::string_view family = split_case(name).first;
  std::vector<Workload> workloads;
  Rng rng(mix(options.seed, std::string(name)));
  for (Workload& workload : workloads_in_one_mode(name, options)) {
    // The schedules of one mode get the same kind of pool, so that they share their images.
    const std::uint64_t kind = mix(mix(options.seed, name), static_cast<int>(workload.mode));
    if (!workload.checksums) workload.checksums = !Rng(kind).one_in(3);
    // With no backlog each round has one record, and then the two commit modes do the same.
    const bool has_backlog =
        workload.mode != Mode::kSync && family != "direct" && family != "client";
    const bool takes_turns = !has_backlog || sequence_length(family) > 1;
    const CommitMode turn = kCommitModes[rng.below(kCommitModes.size())];
    for (const CommitMode mode : kCommitModes) {
      workload.commit = mode;
      if (options.commit ? mode == options.commit : !takes_turns || mode == turn)
        workloads.push_back(workload);
    }
  }
  // Each change between the two takes a new pool.
  std::ranges::stable_sort(workloads, std::greater(), &Workload::checksums);
  return workloads;
}

}  // namespace pmfuse::crashcheck
