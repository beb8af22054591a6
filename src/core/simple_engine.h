// The least that makes the core a whole file system: the pool's root coffer, in one process. It
// leaves what a crash has leaked for a full mount to reclaim. examples/power_cut.cpp uses it.
#pragma once

#include "core/fs/engine.h"
#include "core/fs/single_process.h"

namespace pmfuse {

class SimpleEngine final : public Engine, private Host {
 public:
  // Recovers the pool if need be. Throws Damage.
  SimpleEngine(Medium& medium, const PmSuperblock& superblock, const MountOptions& options)
      : options_(options),
        whole_pool_(medium, superblock),
        extents_(whole_pool_),
        pool_(whole_pool_, whole_pool_.root_coffer(), extents_.owners()),
        generations_(whole_pool_, 2ULL * options.backlog_records, cpus_of(options)),
        process_(pool_, recover(), {options_, extensions_, directory_changes_, *this}, extents_,
                 generations_) {}
  // Without this, the engine ends as a killed process would.
  Result<> unmount() { return process_.close(); }

  const DirectoryChanges& directory_changes() const override { return directory_changes_; }

 private:
  // All of recovery: finish the committed intents, and start a new epoch of the latest view.
  OpenedCoffer recover() {
    if (!options_.read_only) inherit_pool(whole_pool_, extents_.coffers());
    recover_intents(pool_, pool_.coffer(), options_.read_only);
    const OpenedCoffer opened = open_coffer(pool_, generations_, options_.read_only);
    extents_.set_quota(pool_.coffer(), opened.quota_extents);
    return opened;
  }

  Result<Call> enter(Ino /*ino*/) override { return process_.begin_call(); }
  ExtentTable::Balance balance() override { return extents_.balance_of(pool_.coffer()); }

  const MountOptions options_;
  const Extensions extensions_{options_.hot_extensions, options_.cold_extensions};
  DirectoryChanges directory_changes_;
  const Pool whole_pool_;
  ExtentTable extents_;
  const Pool pool_;
  Generations generations_;
  SingleProcess process_;
};

}  // namespace pmfuse
