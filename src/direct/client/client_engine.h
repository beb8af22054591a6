// The engine that a direct client runs: the one coffer that it has joined. Its ".." at the root is
// the root, and it knows no inode outside the coffer. It ends as a killed process would, and the
// daemon then takes back its references.
#pragma once

#include "core/fs/engine.h"
#include "direct/shared/multi_process.h"

namespace pmfuse {

class ClientEngine final : public Engine, private Host {
 public:
  // Throws Damage or CallAborted.
  ClientEngine(Membership joined, const MountOptions& options);

  const Membership& member() const { return shared_.member; }
  const DirectoryChanges& directory_changes() const override { return fs_.directory_changes; }
  // As through the mount, a gate is listed with the number of the root directory behind it.
  Result<> read_directory(Ino directory, std::uint64_t position,
                          absl::FunctionRef<bool(const DirectoryEntry&)> emit,
                          bool keep_times = false) override;
  // The daemon turns sharing on, and reclaim must hear of each clone. Before marking counts, it
  // waits for the calls that have not seen it begin.
  bool may_share() const override {
    return fs_.pool.coffer_has(Feature::kClones) && !fs_.marks.is_active();
  }
  // After a remount, before the next call.
  void set_atime(AtimeMode atime) {
    if (options_.atime != atime) options_.atime = atime;
  }

 private:
  Result<Call> enter(Ino /*ino*/) override { return shared_.begin_call(); }

  ExtentTable::Balance balance() override { return member().daemon.balance(); }
  bool make_room() override { return member().daemon.make_room(); }
  // The superblocks are the daemon's.
  Result<> enable_feature(Call& /*call*/, Feature /*feature*/) override {
    return refuse(kUseTheMount);
  }
  // So are the books of mapped files.
  Result<> note_mapped_space(const CachedInode& /*file*/, FileRange /*range*/,
                             bool /*is_wanted*/) override {
    return refuse(kUseTheMount);
  }
  void note_sharing(Offset /*inode*/, std::uint64_t /*index*/,
                    const Allocation& /*pages*/) override {
    std::atomic<bool>& has_shared = member().block.header().has_client_shared;
    if (!has_shared) has_shared = true;
    ++member().mount.header().client_shares;
  }
  int report_lost_data(Call& call, const LostData& lost) override;

  MountOptions options_;
  const Extensions extensions_{options_.hot_extensions, options_.cold_extensions};
  SharedAccess shared_;
  FileSystem fs_;
};

}  // namespace pmfuse
