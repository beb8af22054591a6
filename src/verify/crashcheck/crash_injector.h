// Cuts the power during work that is not a script, and so has no history to be judged by. The
// caller says what each image must satisfy.
#pragma once

#include "verify/crashcheck/crashcheck.h"
#include "verify/crashcheck/run_counters.h"
#include "verify/crashcheck/scratch_pool.h"

namespace pmfuse::crashcheck {

class CrashInjector {
 public:
  // The pool takes no more of the medium than `pool_bytes_max`.
  CrashInjector(const Options& options, RunCounters& counters, std::uint64_t medium_bytes,
                std::uint64_t pool_bytes_max = kPoolBytesMax)
      : options_(options),
        counters_(counters),
        pool_(medium_bytes, false, pool_bytes_max),
        medium_(pool_.medium()) {}

  Outcome<> reset(std::string_view setup, bool checksums = true);
  // Traces `work`, and checks the images of a power cut during the work and after its return.
  Outcome<> crash_during(std::string_view what, absl::FunctionRef<Outcome<>()> work,
                         absl::FunctionRef<Outcome<>(bool returned)> check);

  RewindableMedium& medium() { return medium_; }
  // The files as the setup left them.
  const Tree& tree() const { return pool_.tree(); }
  Offset inode_of(std::string_view path) const {
    return tree().files.at(*tree().find(path)).reported.ino * kInodeBytes;
  }

 private:
  const Options& options_;
  RunCounters& counters_;
  ScratchPool pool_;
  RewindableMedium& medium_;
};

}  // namespace pmfuse::crashcheck
