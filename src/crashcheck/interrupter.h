// Cuts the power during work that is no script, and so has no history to be judged by. The caller
// says what each image must satisfy.
#pragma once

#include "crashcheck/crashcheck.h"
#include "crashcheck/ledger.h"
#include "crashcheck/rig.h"

namespace pmfuse::crashcheck {

class Interrupter {
 public:
  Interrupter(const Options& options, Ledger& ledger, std::uint64_t pool_bytes)
      : options_(options), ledger_(ledger), rig_(pool_bytes, false), medium_(rig_.medium()) {}

  Outcome<> reset(std::string_view setup);
  // Traces `work`, and checks the images of a power cut during it and after it has returned.
  Outcome<> interrupt(std::string_view what, absl::FunctionRef<Outcome<>()> work,
                      absl::FunctionRef<Outcome<>(bool returned)> check);

  RewindableMedium& medium() { return medium_; }
  // As the setup left them.
  const Tree& tree() const { return rig_.tree(); }
  Offset inode_of(std::string_view path) const {
    return tree().files.at(*tree().find(path)).reported.ino * kInodeBytes;
  }

 private:
  const Options& options_;
  Ledger& ledger_;
  Rig rig_;
  RewindableMedium& medium_;
};

}  // namespace pmfuse::crashcheck
