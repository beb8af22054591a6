// Reclaim in a coffer that can be shared, where a client's death can leak space at any time.
//
// Marking then begins while calls are running and inodes are pinned. So reclaim waits three times
// for a grace period, which has passed once every call that was running at its start has ended: for
// reports to the last round of marking, for calls that have not seen this round begin, and before
// the sweep, for calls that may be destroying an inode that the walk could not pin. Each pass of
// the recount has one more, for the same reason. While the coffer is not shared, it is a plain
// Reclaim.
#pragma once

#include "direct/shared/multi_process.h"
#include "volume/reclaim/reclaim.h"

namespace pmfuse {

class DirectReclaim final : public Reclaim {
 public:
  using Reclaim::Reclaim;

  // These move the marks, while the coffer is frozen. Marking that is under way starts again.
  void share(const Membership& member);
  // No reclaim may be pending.
  void unshare();

  // What a dead client has left: inodes with no name and no holder, and marks with no commit.
  void note_orphans() { has_orphans_ = true; }
  void note_leaks() override { has_leaks_ = true; }
  void destroy_stray_orphans(Call& call);

  bool is_pending() const override { return has_orphans_ || has_leaks_ || Reclaim::is_pending(); }
  bool must_mark_afresh() const override { return has_leaks_; }
  bool step(Call& call) override;
  void note_name(Offset inode) override {
    if (member_ != nullptr) member_->entry(inode).revive();
  }

 private:
  bool advance(Call& call) override;
  bool lock_for_walk(Call& call, CachedInode& inode) override;
  bool awaits_destruction() const override { return member_ == nullptr; }
  bool may_sweep(Call& call) override;
  std::string_view cause() const override {
    return member_ == nullptr ? Reclaim::cause() : "a crash or a dead client";
  }

  bool has_grace_passed(const Call& call) override;
  void start_marking();

  const Membership* member_ = nullptr;  // Null while the coffer is not shared.
  std::atomic<bool> has_orphans_{false};
  std::atomic<bool> has_leaks_{false};

  // Guarded by Reclaim's mutex.
  bool has_roots_ = true;  // The pinned inodes have been listed to be walked.
  bool may_sweep_ = false;
  std::optional<Membership::Calls> awaited_;
};

}  // namespace pmfuse
