// stat, chmod, chown, truncate, utimes and chattr.
#include "core/fs/acl.h"
#include "core/fs/engine.h"
#include "core/fs/inode_ops.h"
#include "core/fs/mapped.h"
#include "core/structures/xattrs.h"

namespace pmfuse {
namespace {

void change_mode(Transaction& transaction, CachedInode& inode, std::uint32_t mode) {
  InodeState& state = transaction.edit(inode);
  state.attributes.mode = inode.type | (mode & ALLPERMS);
  const Xattrs xattrs(inode.offset);
  const std::optional<std::string> bytes = xattrs.get(transaction.draft(), state, kAccessAclName);
  if (!bytes) return;
  std::optional<Acl> acl = Acl::parse(*bytes);
  if (!acl) throw Damage{inode.offset, "bad ACL"};
  acl->set_permissions(state.attributes.mode);
  if (acl->bytes() != *bytes) xattrs.set(transaction.draft(), state, kAccessAclName, acl->bytes());
}

// True of a change that at most brings the times up to the present, which an append-only inode
// allows. A caller that keeps the clock itself shows that by giving one time for both.
bool is_touch(const AttributeChange& wanted) {
  if (wanted.mode || wanted.uid || wanted.gid || wanted.size_bytes || wanted.clear_mode_bits != 0)
    return false;
  if (!wanted.modify_time) return !wanted.access_time;
  if (wanted.modify_time == kNow) return wanted.access_time == kNow;
  return wanted.modify_time == wanted.change_time && wanted.access_time.value_or(kNow) == kNow;
}

// All but the size.
void apply(Transaction& transaction, CachedInode& inode, const AttributeChange& wanted) {
  PmAttributes& attributes = transaction.edit_changed(inode).attributes;
  if (wanted.size_bytes) transaction.edit_modified(inode);
  transaction.make_atomic(inode);
  if (inode.is_directory() && (wanted.mode || wanted.uid || wanted.gid))
    transaction.void_paths_through(inode);
  if (wanted.mode) change_mode(transaction, inode, *wanted.mode);
  attributes.mode &= ~(wanted.clear_mode_bits & (S_ISUID | S_ISGID));
  if (wanted.uid || wanted.gid) drop_capability(transaction, inode);
  attributes.uid = wanted.uid.value_or(attributes.uid);
  attributes.gid = wanted.gid.value_or(attributes.gid);

  const auto set_time = [&](std::uint64_t& field, const std::optional<Time>& time) {
    if (time) field = *time == kNow ? transaction.now() : pack_time(*time);
  };
  set_time(attributes.access_time, wanted.access_time);
  set_time(attributes.modify_time, wanted.modify_time);
  set_time(attributes.change_time, wanted.change_time);
}

}  // namespace

Result<Stat> Engine::get_attributes(Ino ino) {
  Call call = PMFUSE_TRY(begin_call(ino, Operation::kGetAttributes));
  try {
    const Pin inode = PMFUSE_TRY(call.pin(ino));
    const ReadLock lock(call, *inode);
    return call.stat_of(*inode);
  } catch (...) {
    return call.fail();
  }
}

Result<Stat> Engine::set_attributes(Ino ino, const AttributeChange& wanted) {
  if (wanted.size_bytes > kFileBytesMax) return refuse(EFBIG);
  Call call = PMFUSE_TRY(begin_call(ino, Operation::kSetAttributes));
  try {
    return with_transaction(call, [&](Transaction& transaction) -> Result<Stat> {
      const Pin inode = PMFUSE_TRY(wanted.size_bytes ? call.pin_file(ino) : call.pin(ino));
      const WriteLock lock(call, *inode);
      PMFUSE_TRY(is_touch(wanted) ? check_mutable(inode->flags())
                                  : check_unprotected(inode->flags()));
      const std::uint64_t old_size = inode->attributes().size_bytes;
      const bool cuts = wanted.size_bytes && *wanted.size_bytes <= old_size;
      const bool is_mapped = inode->attributes().is_mapped();
      if (cuts && is_mapped) {
        PMFUSE_TRY(call.fs.host.note_mapped_space(*inode, {*wanted.size_bytes, kFileBytesMax},
                                                  /*is_wanted=*/false));
      }
      apply(transaction, *inode, wanted);
      if (wanted.size_bytes) edit_content(transaction, *inode).resize(*wanted.size_bytes);
      transaction.publish();
      if (cuts && is_mapped) zero_past_size(call, *inode, {0, old_size});
      if (cuts && !is_mapped) leave_sparse_extent(call, *inode, *wanted.size_bytes);
      return call.stat_of(*inode);
    });
  } catch (...) {
    return call.fail();
  }
}

Result<> Engine::set_flags(Ino ino, unsigned flags) {
  if ((flags & ~PmAttributes::kChattrFlags) != 0) return refuse(EOPNOTSUPP);
  Call call = PMFUSE_TRY(begin_call(ino, Operation::kSetAttributes));
  try {
    return with_transaction(call, [&](Transaction& transaction) -> Result<> {
      const Pin inode = PMFUSE_TRY(call.pin(ino));
      if (inode->type != S_IFREG && !inode->is_directory()) return refuse(ENOTTY);
      const WriteLock lock(call, *inode);
      if (is_in_snapshot(inode->flags())) return refuse(EROFS);
      const unsigned changed = flags ^ inode->flags();
      // The other flags of an inode that stays immutable are immutable too.
      if (changed != 0) PMFUSE_TRY(check_mutable(flags & inode->flags()));
      // Nothing could stop the stores through a mapping.
      if (inode->attributes().is_mapped() && is_protected(flags & changed)) return refuse(ETXTBSY);
      if (flags != 0 && !call.fs.pool.superblock().has(Feature::kChattr))
        PMFUSE_TRY(call.fs.host.enable_feature(call, Feature::kChattr));
      transaction.edit_changed(*inode).attributes.feature_flags ^= changed;
      transaction.publish();
      if (inode->offset == call.fs.root()) call.fs.host.note_root_flags(flags);
      return {};
    });
  } catch (...) {
    return call.fail();
  }
}

}  // namespace pmfuse
