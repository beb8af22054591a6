#include "direct/daemon/direct_reclaim.h"

#include <thread>

namespace pmfuse {

void DirectReclaim::share(const Membership& member) {
  const bool was_marking = fs_.marks.is_active();
  member_ = &member;
  fs_.marks.share(member.block.header().is_marking, member.block.marks());
  forget_progress();
  awaited_.reset();
  has_roots_ = may_sweep_ = false;
  was_marking ? fs_.marks.begin() : fs_.marks.end();
}

void DirectReclaim::unshare() {
  member_ = nullptr;
  fs_.marks.unshare();
}

// Whoever drops the last pin of an orphan destroys it, so a pin is all that this takes.
void DirectReclaim::destroy_stray_orphans(Call& call) {
  if (!has_orphans_.exchange(false)) return;
  member_->block.for_each_entry([&](Offset inode, const InodeEntry& entry) {
    try {
      if (entry.is_stray_orphan()) call.try_pin(inode, PinSource::kOrphan);
    } catch (const Damage& damage) {
      fs_.health.report(damage);
    }
  });
}

bool DirectReclaim::step(Call& call) {
  // Each step counts as a call, or two threads that both reclaim would wait for each other.
  if (member_ != nullptr) member_->renew_slot(MultiProcess::of(call).slot);
  return Reclaim::step(call);
}

bool DirectReclaim::advance(Call& call) {
  if (member_ == nullptr) return Reclaim::advance(call);
  if (has_orphans_) {
    destroy_stray_orphans(call);
    return true;
  }
  if (fs_.marks.is_active() && has_roots_) return Reclaim::advance(call);
  if (!fs_.marks.is_active() && !fs_.health.is_writable()) return false;
  if (has_grace_passed(call)) start_marking();
  return true;
}

// A client may be stopped with the lock held, and a step must end all the same.
bool DirectReclaim::lock_for_walk(Call& call, CachedInode& inode) {
  if (member_ == nullptr) return Reclaim::lock_for_walk(call, inode);
  if (call.try_lock(inode, LockMode::kRead)) return true;
  member_->entry(inode.offset).await(/*as_writer=*/false);
  return false;
}

bool DirectReclaim::may_sweep(Call& call) {
  if (member_ == nullptr || may_sweep_) return true;
  may_sweep_ = has_grace_passed(call);
  return false;  // The calls that have just ended may have given the walk more to do.
}

bool DirectReclaim::has_grace_passed(const Call& call) {
  if (member_ == nullptr) return true;
  if (!awaited_) {
    awaited_ = member_->running_calls();
    member_->renew_slot(MultiProcess::of(call).slot);  // This call is not one to wait for.
  }
  if (!member_->have_ended(*awaited_)) {
    std::this_thread::sleep_for(std::chrono::microseconds(100));
    return false;
  }
  awaited_.reset();
  return true;
}

// This runs twice, with a grace period before each time.
void DirectReclaim::start_marking() {
  if (!fs_.marks.is_active()) {
    has_leaks_ = false;
    fs_.marks.begin();
    has_roots_ = may_sweep_ = false;
    return;
  }
  extents_to_sweep_ = extents_.extents_of(fs_.id);
  // An extent that is being granted has no map yet, and nothing to sweep.
  std::erase_if(extents_to_sweep_,
                [&](std::uint32_t extent) { return !member_->block.is_owned(extent); });
  member_->block.for_each_entry([&](Offset inode, const InodeEntry& entry) {
    if (entry.is_held()) fs_.marks.report_inode(inode);
  });
  // These may be from before the coffer was shared, and so have no pin yet.
  fs_.marks.report_inode(fs_.root());
  for (const HeldInode& held : fs_.held_inodes()) fs_.marks.report_inode(held.inode);
  has_roots_ = true;
}

}  // namespace pmfuse
