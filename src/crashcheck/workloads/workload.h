// What the checker runs. A *case* has a name, such as pair/75, and stands for a few workloads: one
// sequence of operations in each mode and under each schedule.
#pragma once

#include "crashcheck/dice.h"
#include "crashcheck/images.h"
#include "crashcheck/oracle/model.h"
#include "format/layout.h"

namespace pmfuse::crashcheck {

enum class Mode { kAsync, kSync, kPaged };
inline constexpr std::array kModes = {Mode::kAsync, Mode::kSync, Mode::kPaged};

// The tree that most workloads start from. /a has an unaligned tail and an xattr of each kind, /b
// fits in its inode, and /d/c has a hole and a second name.
inline constexpr std::string_view kSmallTree =
    "create /a; append /a 5000; setxattr /a user.small 8; setxattr /a user.spilled 100; "
    "create /b; append /b 40; mkdir /d; create /d/c; write /d/c 8200 100; link /d/c /c; "
    "mkdir /d/e; mkdir /f";

inline constexpr std::uint64_t kFencesPerRound = 4;  // At most: prepare, intent, commit, retire.

struct Effort {
  ImageBudget images;
  // After one image in so many, recovery and a few more operations are traced and crashed too.
  std::uint64_t recut_one_in;
  // At one event in so many, the process is killed, and a successor is traced and crashed.
  std::uint64_t kill_one_in;
};

struct Workload {
  Script script;
  Mode mode = Mode::kAsync;
  Effort effort;
  std::string_view setup = kSmallTree;  // Is run and made durable first.
  std::uint64_t pool_bytes = kPoolBytesMin;
  unsigned cpus = 2;
  unsigned backlog_records = 64;
  bool at_last_epoch = false;  // The next mount wraps the epoch number.
};

// Runs a script on the model alone, to see what it would do.
class Rehearsal {
 public:
  explicit Rehearsal(Tree start) : model_(std::move(start)) {}
  static Rehearsal after(std::string_view setup);

  std::optional<Change> apply(const Action& action) {
    return model_.apply(action, {.new_file = --last_id_});
  }
  const Model& model() const { return model_; }

 private:
  Model model_;
  FileId last_id_ = UINT64_MAX;  // Far from the ids of real files.
};

// sequences.cpp: short sequences, exhaustively.

std::uint64_t sequence_count(unsigned length);
// None, if the model refuses one of the operations.
std::vector<Workload> sequence_workloads(unsigned length, std::uint64_t number,
                                         const Effort& effort);

// scenarios.cpp: what has gone wrong in other file systems, and the corners of this one.

std::vector<std::string_view> scenario_names();
std::vector<Workload> scenario_workloads(std::string_view name, const Effort& effort);

// random.cpp: long seeded runs.

Workload long_workload(std::uint64_t number, std::uint64_t seed, const Effort& effort);
// What is done after a recovery: a few operations beside reclaim, and an fsync.
Script follow_up(const Tree& recovered, std::uint64_t seed);

}  // namespace pmfuse::crashcheck
