#include "direct/shared/multi_process.h"

#include <thread>

#include "base/bits.h"
#include "base/wait_hook.h"
#include "core/alloc/maps.h"
#include "core/fs/inode_ops.h"
#include "core/structures/xattrs.h"

namespace pmfuse {
namespace {

// Afterwards, each inode that the daemon had taken from the extent's map is complete, or its entry
// says that it is gone. A sweep takes no lock, so this is brief.
void await_daemons_sweeps(const Membership& member, std::uint32_t extent) {
  for (const CallSlot& call : member.block.header().call_slots) {
    while (call.swept_extent == extent && call.is_held_by(0)) {
      if (!waited_in_hook()) std::this_thread::yield();
    }
  }
}

}  // namespace

SharedAccess::SharedAccess(FileSystem& file_system, Membership joined, bool separate_heads)
    : fs(file_system), member(std::move(joined)), space(member, fs, separate_heads) {
  for (unsigned slot = 0; slot < kIntentSlotCount; ++slot) slots.emplace_back(*this, slot);
}

Result<Call> SharedAccess::begin_call(std::shared_lock<Lock> guard, Membership::IfTaken if_taken) {
  const std::optional<unsigned> slot = member.take_slot(if_taken);
  if (!slot) return refuse(ENOTCONN);
  return Result<Call>(tl::in_place, fs, slots[*slot], std::move(guard));
}

MultiProcess::MultiProcess(SharedAccess& owner, unsigned own_slot)
    : Coordination(allocator_, /*is_single=*/false),
      member(owner.member),
      slot(own_slot),
      owner_(owner),
      allocator_(owner.space, call_slot(slot)) {}

void MultiProcess::lock(CachedInode& inode, LockMode mode) {
  while (!try_lock(inode, mode)) {
    if (!member.daemon.keeps_waiting()) throw CallAborted{};
    member.entry(inode.offset).await(mode == LockMode::kWrite);
  }
}

bool MultiProcess::try_lock(CachedInode& inode, LockMode mode) {
  InodeEntry& entry = member.entry(inode.offset);
  if (!(mode == LockMode::kWrite ? entry.try_lock(slot) : entry.try_lock_shared(slot)))
    return false;
  adopt(inode);
  if (inode.version.load(std::memory_order_acquire) !=
      entry.version.load(std::memory_order_relaxed))
    refresh(inode, mode);
  return true;
}

void MultiProcess::unlock(CachedInode& inode, LockMode mode) {
  permitted_ = 0;
  if (std::exchange(has_range_, false))
    call_slot(slot).overwritten_file.store(0, std::memory_order_release);
  InodeEntry& entry = member.entry(inode.offset);
  mode == LockMode::kWrite ? entry.unlock() : entry.unlock_shared(slot);
}

// A writer shows its range in its call slot, and then looks at those of the file's other readers.
// So of two that overlap at least one sees the other, and takes the write lock instead.
bool MultiProcess::try_lock_range(const CachedInode& file, FileRange range) {
  CallSlot& own = call_slot(slot);
  own.overwritten_begin.store(range.begin, std::memory_order_relaxed);
  own.overwritten_end.store(range.end, std::memory_order_relaxed);
  own.overwritten_file = file.offset;
  has_range_ = true;
  bool overlaps = false;
  for_each_bit(member.entry(file.offset).readers() & ~(1U << slot), [&](unsigned number) {
    const CallSlot& other = call_slot(number);
    overlaps |= other.overwritten_file.load() == file.offset &&
                other.overwritten_begin < range.end && range.begin < other.overwritten_end;
  });
  return !overlaps && may_change(file, Change::kContent);
}

// A long write is many transactions, and must not be refused halfway. The daemon waits for the
// lock, so the kernel caches nothing before the write has ended.
bool MultiProcess::may_change(const CachedInode& inode, Change change) {
  if (member.is_daemon() || !inode.is_live) return true;
  if (change == Change::kContent && inode.offset == permitted_) return true;
  if (!member.is_open_to(change, inode.offset) || inode.is_mount_point()) return false;
  if (change == Change::kContent && inode.is_write_locked) {
    permitted_ = inode.offset;
    std::atomic<std::uint16_t>& count = member.entry(inode.offset).client_changes;
    count.store(count.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  }
  return true;
}

bool MultiProcess::may_read_content(const CachedInode& file) {
  if (!member.is_daemon()) {
    // A client cannot set the access time of a file that is the kernel's.
    const bool needs_time = owner_.fs.options.atime == AtimeMode::kStrict;
    return !member.may_have_dirty_pages(file.offset) &&
           !(needs_time && member.is_kernels(file.offset));
  }
  // A client's overwrite may have begun before the file became the kernel's, and the read lock does
  // not wait for it. The kernel would cache the old bytes for good.
  for_each_bit(member.entry(file.offset).readers() & ~(1U << slot),
               [&](unsigned number) { member.await_overwrite(number, file.offset); });
  return true;
}

// The pin comes last, since other readers of the inode take it to mean that all this is done.
void MultiProcess::adopt(CachedInode& inode) {
  InodeEntry& entry = member.entry(inode.offset);
  if (!member.is_daemon() || entry.is_pinned_by(0) || !inode.is_live) return;
  inode.version = entry.version.load();
  if (inode.attributes().link_count == 0) entry.suspect_orphan(true);
  entry.pin(0, PinSource::kName);
}

void MultiProcess::refresh(CachedInode& inode, LockMode held) {
  const std::uint32_t current = member.entry(inode.offset).version.load(std::memory_order_relaxed);
  // Other readers in this process come here too, and the first does the work.
  const LockGuard lock(inode.lock);
  if (inode.version.load(std::memory_order_relaxed) == current) return;
  try {
    const InodeImage image = member.pool.inode(inode.offset);
    if (image.generation != inode.generation || (image.twin.attributes.mode & S_IFMT) != inode.type)
      throw Damage{inode.offset, "an inode in use has been replaced"};
    inode.state = state_of(image.twin);
    inode.may_have_capability =
        !Xattrs(inode.offset).is_empty({member.pool, kNoEpoch}, inode.state);
  } catch (const Damage&) {
    unlock(inode, held);
    throw;
  }
  inode.version.store(current, std::memory_order_release);
}

CachedInode* MultiProcess::pin(Offset offset, PinSource source) {
  // Another process may have made a new inode where this one is still letting go of the old.
  return owner_.fs.inodes.acquire(
      offset, [&](CachedInode& blank) { return load(offset, source, blank); },
      /*replace_dead=*/source != PinSource::kNumber);
}

// Another process may be changing the inode, so this reads only what never changes. The rest is
// read, and all of it checked, when the inode is first locked.
bool MultiProcess::load(Offset offset, PinSource source, CachedInode& inode) {
  // A client cannot read the extent table, but it learns only of extents that have been claimed.
  if (!(member.is_daemon() ? is_allocated_inode : is_marked_inode)(member.pool, offset))
    return false;
  member.pool.check_readable(offset, kInodeBytes);
  if (source == PinSource::kNumber && member.is_daemon())
    await_daemons_sweeps(member, extent_of(offset));
  InodeEntry& entry = member.entry(offset);
  if (!member.is_daemon()) member.block.note_touch(member.client, offset);
  if (!entry.pin(member.client, source)) return false;
  const Medium& medium = member.pool.medium();
  const std::uint64_t selector = medium.load(offset);
  inode.offset = offset;
  inode.generation = generation_of(selector);
  inode.birth_time = medium.load(offset + offsetof(PmInode, birth_time));
  inode.type = medium.load(twin_at(offset, twin_of(selector) % 2)) & S_IFMT;
  inode.version.store(entry.version.load(std::memory_order_relaxed) - 1, std::memory_order_relaxed);
  inode.is_live.store(true, std::memory_order_relaxed);
  owner_.fs.marks.report_inode(offset);
  return true;
}

void MultiProcess::unpin(Call& call, CachedInode& inode, std::uint64_t references) {
  InodeEntry& entry = member.entry(inode.offset);
  // The entry refuses to lose its last pin while the inode may be an orphan.
  const auto is_suspect = [&] {
    adopt(inode);
    return !entry.unpin(member.client);
  };
  for (; call.fs.inodes.release(inode, references, is_suspect); references = 1) {
    try {
      // Whoever has the inode locked has pinned it since, so the next release will succeed.
      if (!call.try_lock(inode, LockMode::kWrite)) {
        if (!member.daemon.is_alive()) entry.suspect_orphan(false);
        continue;
      }
      const WriteLock lock(call, inode, std::adopt_lock);
      if (inode.attributes().link_count != 0) {
        entry.suspect_orphan(false);
      } else if (retire(inode)) {
        destroy_inode(call, inode);
      }
    } catch (const Damage& damage) {
      call.fs.health.report(damage);
      entry.suspect_orphan(false);
    }
  }
}

// While reclaim is marking, it could pin the inode by number in the middle of its removal.
bool MultiProcess::retire_if_unused(CachedInode& inode) {
  return !owner_.fs.marks.is_active() && retire(inode);
}

bool MultiProcess::retire(CachedInode& inode) {
  return owner_.fs.inodes.retire_if_only_reference(inode, [&] {
    InodeEntry& entry = member.entry(inode.offset);
    return inode.attributes().link_count == 0 ? entry.retire_orphan(member.client)
                                              : entry.retire_named(member.client);
  });
}

std::uint64_t MultiProcess::start_inode(Offset inode) {
  InodeEntry& entry = member.entry(inode);
  if (!member.is_daemon()) member.block.note_touch(member.client, inode);
  entry.set_gone();
  entry.is_leased.store(false, std::memory_order_relaxed);
  entry.moved_to.store(Offset{}, std::memory_order_relaxed);

  // The slot's counter moves on before the generation is used, so a kill can only waste one.
  std::atomic<std::uint64_t>& next = call_slot(slot).next_generation;
  std::uint64_t generation = next.load(std::memory_order_relaxed);
  if (generation % DaemonService::kGenerationsPerGrant == 0)
    generation = member.daemon.grant_generations();
  next.store(generation + 1, std::memory_order_release);
  return generation;
}

void MultiProcess::finish_inode(CachedInode& inode) {
  const bool is_orphan = inode.attributes().link_count == 0;
  // Live first, or a thread that found the entry pinned would cache the inode a second time.
  inode.is_live.store(true, std::memory_order_release);
  member.entry(inode.offset).set_born(member.client, is_orphan);
}

// This comes before the durable view changes, so a kill at any point leaves the others warned.
void MultiProcess::announce(CachedInode& inode, InodeUpdate& update) {
  if (update.change == InodeChange::kNone) return;
  InodeEntry& entry = member.entry(inode.offset);
  const std::uint32_t version = entry.version.load(std::memory_order_relaxed) + 1;
  entry.version.store(version, std::memory_order_release);
  inode.version.store(version, std::memory_order_relaxed);
  const bool is_new = update.change == InodeChange::kNew;
  update.is_read_by_others = inode.attributes().link_count == 0 && (is_new || inode.is_live);
  if (update.is_read_by_others && !is_new) entry.suspect_orphan(true);
}

}  // namespace pmfuse
