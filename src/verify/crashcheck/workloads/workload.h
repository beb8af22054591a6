// What the checker runs. A *case* has a name, such as pair/75, and stands for a few workloads: one
// sequence of operations in each mode and under each schedule.
#pragma once

#include "format/layout.h"
#include "verify/crashcheck/direct_client.h"
#include "verify/crashcheck/images.h"
#include "verify/crashcheck/oracle/dry_run.h"
#include "verify/crashcheck/rng.h"

namespace pmfuse::crashcheck {

enum class Mode { kAsync, kSync, kPaged };
inline constexpr std::array kModes = {Mode::kAsync, Mode::kSync, Mode::kPaged};

// The tree that most workloads start from. /a has an unaligned tail and an xattr of each kind, /b
// fits in its inode, and /d/c has a hole and a second name.
inline constexpr std::string_view kSmallTree =
    "create /a; append /a 5000; setxattr /a user.small 8; setxattr /a user.spilled 100; "
    "create /b; append /b 40; mkdir /d; create /d/c; write /d/c 100 at 8200; link /d/c /c; "
    "mkdir /d/e; mkdir /f";

inline constexpr std::uint64_t kFencesPerRound = 4;  // At most: prepare, intent, commit, retire.

// The size of a pool with `count` extents beyond the root coffer's home.
constexpr std::uint64_t with_extents(std::uint64_t count) {
  return kPoolBytesMin + count * kExtentBytes;
}

struct Effort {
  ImageBudget images;
  // After one image in so many, recovery and a few more operations are traced and crashed too.
  std::uint64_t recut_one_in;
  // At one event in so many, the process is killed, and a successor is traced and crashed.
  std::uint64_t kill_one_in;
  // A direct client is killed after about so many of its events. The daemon carries on, and the
  // power is cut once it has unmounted; after one death in so many, also all along the way.
  std::uint64_t deaths = 0;
  std::uint64_t cut_after_death_one_in = 1;
};

struct Workload {
  Script script;
  Mode mode = Mode::kAsync;
  Effort effort;
  std::string setup{kSmallTree};  // A script that is run and made durable first.
  std::uint64_t pool_bytes = kPoolBytesMin;
  unsigned cpus = 2;
  unsigned backlog_records = 64;
  bool at_last_epoch = false;  // The next mount wraps the epoch number.
  CommitMode commit = CommitMode::kOrdered;
  Callers callers = Callers::kDaemon;
  bool must_go_to_plan = false;   // See MountSessionOptions.
  std::optional<bool> checksums;  // If not given, the seed decides.
};

// A workload, moved with its setup into a direct coffer, on either kind of medium.
std::vector<Workload> in_direct_coffer(const Workload& workload);
// Like in_direct_coffer(), but a direct client runs the operations.
std::vector<Workload> by_direct_client(const Workload& workload);

// sequences.cpp: short sequences, exhaustively.

std::uint64_t sequence_count(unsigned length);
// Returns no workloads if the model refuses one of the operations.
std::vector<Workload> sequence_workloads(unsigned length, std::uint64_t number,
                                         const Effort& effort);

// scenarios.cpp: what has gone wrong in other file systems, and the corners of this one.

struct Scenario {
  std::string_view name;
  std::string script;
  std::string setup{kSmallTree};
  std::uint64_t pool_bytes = kPoolBytesMin;
  unsigned cpus = 2;
  unsigned backlog_records = 64;
  bool at_last_epoch = false;
  bool runs_short = false;  // Of space.
  // If not zero, these two fields replace the odds of the run's Effort.
  std::uint64_t recut_one_in = 0;
  std::uint64_t kill_one_in = 0;
  std::optional<bool> checksums;
};

// In every mode, as written and again with the persister taking each operation on its own.
std::vector<Workload> workloads_of(const Scenario& scenario, const Effort& effort);

std::vector<std::string_view> scenario_names();
std::vector<Workload> scenario_workloads(std::string_view name, const Effort& effort);

// clones.cpp: more of those, for pages that files share and for checksums.
std::vector<Scenario> clone_scenarios();
std::vector<Scenario> checksum_scenarios();

// coffers.cpp: the life of coffers, and extents that go from one to another.

const std::vector<Scenario>& coffer_scenarios();

// cleaning.cpp: data that moves while it is in use, and extents that go back to the pool.

const std::vector<Scenario>& cleaning_scenarios();

// random.cpp: long seeded runs.

Workload long_workload(std::uint64_t number, std::uint64_t seed, const Effort& effort);
// With coffers that come and go.
Workload long_coffer_workload(std::uint64_t number, std::uint64_t seed, const Effort& effort);
// With a few files that keep cloning one another.
Workload long_clone_workload(std::uint64_t number, std::uint64_t seed, const Effort& effort);
// What is done after a recovery: a few operations beside reclaim, and an fsync.
Script follow_up(const Tree& recovered, std::uint64_t seed);

}  // namespace pmfuse::crashcheck
