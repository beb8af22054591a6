#include "core/fs/call.h"

#include "core/structures/xattrs.h"

namespace pmfuse {

Pin Call::try_pin(Offset inode, PinSource source) {
  return {*this, coordination.pin(inode, source)};
}

Result<Pin> Call::pin(Ino ino) {
  Pin inode = try_pin(fs.pool.offset_of(ino));
  if (!inode) return refuse(ESTALE);
  return inode;
}

Result<Pin> Call::pin_directory(Ino ino) {
  Result<Pin> inode = pin(ino);
  if (inode && !(*inode)->is_directory()) return refuse(ENOTDIR);
  return inode;
}

Result<Pin> Call::pin_file(Ino ino) {
  Result<Pin> inode = pin(ino);
  if (inode && (*inode)->type != S_IFREG) return refuse((*inode)->is_directory() ? EISDIR : EINVAL);
  return inode;
}

Pin Call::pin_target(const CachedInode& directory, Pointer target) {
  Pin inode = try_pin(target.offset(), PinSource::kName);
  if (!inode || inode->pointer() != target)
    throw Damage{target.offset(), "a name points to no such inode"};
  // A directory is entered only from its one parent, so even a damaged tree has no loop to follow.
  if (inode->is_directory() &&
      (inode->offset == fs.root() ||
       fs.view().get(parent_link_of(inode->offset)) != Pointer(directory.offset))) {
    throw Damage{inode->offset, "a directory has another parent"};
  }
  return inode;
}

void Call::unpin(CachedInode& inode, std::uint64_t references) {
  // Anyone may use the pool's root without a reference, so its count means nothing.
  if (inode.offset != root_inode_at(fs.pool.root_coffer()))
    coordination.unpin(*this, inode, references);
}

void Call::forget(Offset inode, std::uint64_t references) {
  if (CachedInode* const cached = fs.inodes.acquire_cached(inode)) unpin(*cached, references + 1);
}

void Call::hold_root() {
  Pin root = try_pin(fs.root());
  const bool is_directory = root && root->is_directory();
  root.give_to_caller();
  if (!is_directory) throw Damage{fs.root(), "the root directory is missing"};
}

Stat Call::stat_of(const CachedInode& locked) const {
  const PmAttributes& attributes = locked.attributes();
  // Archivers take a file with no sectors to be all holes, so inline data counts as one sector.
  const bool has_inline_data =
      locked.type == S_IFREG && (attributes.flags & PmAttributes::kInlineData) != 0;
  return {
      .ino = fs.pool.ino_of(locked.offset),
      .generation = locked.generation,
      .mode = attributes.mode,
      .link_count = attributes.link_count,
      .uid = attributes.uid,
      .gid = attributes.gid,
      .device = locked.type == S_IFREG ? 0 : attributes.device,  // See reserved_space.h.
      .flags = locked.flags(),
      .size_bytes = locked.is_directory() ? kPageBytes : attributes.size_bytes,
      .sectors = has_inline_data ? 1 : attributes.page_count * (kPageBytes / 512),
      .access_time = unpack_time(attributes.access_time),
      .modify_time = unpack_time(attributes.modify_time),
      .change_time = unpack_time(attributes.change_time),
      .birth_time = unpack_time(locked.birth_time),
      .has_xattrs = hint_of(attributes) || !Xattrs(locked.offset).is_empty(fs.view(), locked.state),
      .may_lose_sectors =
          attributes.is_mapped() || (fs.pool.superblock().has(Feature::kProvisional) &&
                                     attributes.page_count != 0 && fs.marks.is_active()),
      .is_mount_point = locked.is_mount_point()};
}

Stat Call::hand_over(Pin& inode) {
  const ReadLock lock(*this, *inode);
  const Stat stat = stat_of(*inode);
  inode.give_to_caller();
  return stat;
}

tl::unexpected<int> Call::fail() {
  try {
    throw;
  } catch (const LostData& lost) {
    return fail_with(fs.host.report_lost_data(*this, lost));
  } catch (const Damage& damage) {
    fs.health.report(damage);
    return fail_with(EIO);
  } catch (const CallAborted& aborted) {
    return refuse(aborted.error);
  } catch (const std::bad_alloc&) {
    return refuse(ENOMEM);
  }
}

CachedInode& LockSet::add(Pin pin) {
  CachedInode& inode = *pin;
  if (std::ranges::find(held_, &inode) == held_.end()) {
    pins_.push_back(std::move(pin));
    lock(inode);
  }
  return inode;
}

void LockSet::lock(CachedInode& inode) {
  if (std::ranges::find(held_, &inode) != held_.end()) return;
  const auto comes_earlier = [&](const CachedInode* held) { return held->offset < inode.offset; };
  if (std::ranges::all_of(held_, comes_earlier)) {
    call_.lock(inode, LockMode::kWrite);
  } else if (!call_.try_lock(inode, LockMode::kWrite)) {
    auto wanted = held_;
    wanted.push_back(&inode);
    std::ranges::sort(wanted, {}, &CachedInode::offset);
    unlock_all();
    was_interrupted_ = true;
    for (CachedInode* const next : wanted) {
      call_.lock(*next, LockMode::kWrite);
      held_.push_back(next);
    }
    return;
  }
  held_.push_back(&inode);
}

void LockSet::unlock_all() {
  for (CachedInode* const held : held_) call_.unlock(*held, LockMode::kWrite);
  held_.clear();
}

}  // namespace pmfuse
