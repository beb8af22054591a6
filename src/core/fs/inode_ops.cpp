#include "core/fs/inode_ops.h"

#include "core/fs/acl.h"
#include "core/fs/temperature.h"
#include "core/structures/xattrs.h"

namespace pmfuse {
namespace {

// Returns false if the directory has no default ACL.
bool inherit_acl(Transaction& transaction, const CachedInode& directory, CachedInode& inode) {
  const std::optional<std::string> bytes =
      Xattrs(directory.offset).get(transaction.draft(), directory.state, kDefaultAclName);
  if (!bytes) return false;
  std::optional<Acl> acl = Acl::parse(*bytes);
  if (!acl || acl->is_empty()) throw Damage{directory.offset, "bad default ACL"};

  InodeState& state = transaction.edit(inode);
  const Xattrs xattrs(inode.offset);
  if (inode.is_directory()) xattrs.set(transaction.draft(), state, kDefaultAclName, *bytes);
  state.attributes.mode &= acl->permissions() | ~ACCESSPERMS;
  acl->set_permissions(state.attributes.mode);
  if (!acl->is_minimal()) xattrs.set(transaction.draft(), state, kAccessAclName, acl->bytes());
  return true;
}

bool is_access_due(const FileSystem& fs, const CachedInode& inode) {
  if (fs.options.atime == AtimeMode::kNever || !fs.health.is_writable()) return false;
  if ((inode.flags() & (PmAttributes::kNoAtime | PmAttributes::kSnapshot)) != 0) return false;
  const PmAttributes& attributes = inode.attributes();
  const std::uint64_t time = fs.now();
  if (time == attributes.access_time) return false;
  constexpr std::int64_t kDaySeconds = 86400;
  return fs.options.atime == AtimeMode::kStrict ||
         attributes.access_time <= std::max(attributes.modify_time, attributes.change_time) ||
         unpack_time(time).seconds - unpack_time(attributes.access_time).seconds >= kDaySeconds;
}

void record_access(Call& call, CachedInode& inode) {
  try {
    const WriteLock lock(call, inode);
    if (!call.coordination.may_change(inode, Change::kOther)) return;
    Transaction transaction(call);
    transaction.edit(inode).attributes.access_time = transaction.now();
    transaction.publish();
  } catch (const Damage& damage) {
    call.fs.health.report(damage);  // The read itself can go on.
  }
}

}  // namespace

Result<> check_name(std::string_view name) {
  if (name.empty()) return refuse(ENOENT);
  if (name.size() > kNameBytesMax) return refuse(ENAMETOOLONG);
  const bool has_separator =
      std::ranges::any_of(name, [](char c) { return c == '/' || c == '\0'; });
  if (has_separator || name == "." || name == "..") return refuse(EINVAL);
  return {};
}

Result<NameIndex::Position> position_for_new_name(const View& view, const CachedInode& directory,
                                                  std::string_view name) {
  if (name == "." || name == "..") return refuse(EEXIST);
  PMFUSE_TRY(check_name(name));
  if (directory.attributes().link_count == 0) return refuse(ENOENT);
  Result<NameIndex::Position> position = entries_of(directory).locate(view, name);
  if (position->entry != 0) return refuse(EEXIST);
  PMFUSE_TRY(check_mutable(directory.flags()));
  if (position->collides) return refuse(EOVERFLOW);
  return position;
}

Result<> check_may_lose_name(const FileSystem& fs, const CachedInode& directory,
                             const CachedInode& inode) {
  PMFUSE_TRY(check_unprotected(directory.flags()));
  return check_unprotected(inode.is_mount_point() ? fs.host.root_flags_of(inode.attributes().device)
                                                  : inode.flags());
}

Pin new_inode_in(Transaction& transaction, const CachedInode& directory, std::uint32_t mode,
                 const Creator& creator) {
  Pin inode = transaction.new_inode(mode & (S_IFMT | ALLPERMS));
  PmAttributes& attributes = transaction.edit(*inode).attributes;
  attributes.uid = creator.uid;
  attributes.gid = creator.gid;
  attributes.feature_flags = directory.flags() & kInheritedFlags;
  if ((S_ISREG(mode) || S_ISLNK(mode)) && transaction.call.fs.pool.coffer_has(Feature::kChecksums))
    attributes.feature_flags |= PmAttributes::kChecked;
  if (inode->is_directory() || inode->type == S_IFREG)
    inherit_hint(attributes, directory.attributes());
  if ((directory.attributes().mode & S_ISGID) != 0) {
    attributes.gid = directory.attributes().gid;
    if (inode->is_directory()) attributes.mode |= S_ISGID;
  }
  if (inode->type != S_IFLNK && !inherit_acl(transaction, directory, *inode))
    attributes.mode &= ~(creator.umask & ACCESSPERMS);
  return inode;
}

void drop_link(Transaction& transaction, CachedInode& directory, CachedInode& inode) {
  std::uint32_t& link_count = transaction.edit_changed(inode).attributes.link_count;
  std::uint32_t& directory_link_count = transaction.edit(directory).attributes.link_count;
  if (link_count == 0 || (inode.is_directory() && directory_link_count <= 2))
    throw Damage{inode.offset, "a link count is too low"};
  if (inode.is_directory()) {
    transaction.void_paths_through(inode);
    link_count = 0;
    --directory_link_count;
  } else {
    --link_count;
  }
}

void free_inode(Transaction& transaction, CachedInode& inode) {
  transaction.edit(inode);  // So that the frees wait for the inode's earlier records.
  Draft& draft = transaction.draft();
  const auto free_node = [&](Offset inner) { draft.free_node(inner); };
  if (const FileTree tree(inode.offset); !inode.is_directory() && !tree.is_empty(draft)) {
    tree.scan(
        draft, 0, FileTree::kIndexEnd,
        [&](const Run& run) {
          if (run.is_in_whole_extent()) {
            draft.free_extent(extent_of(run.first.offset()));
          } else if (run.first) {
            draft.free(run.pages());
          }
          return true;
        },
        free_node);
  }
  if (const Xattrs xattrs(inode.offset); !xattrs.is_empty(draft, inode.state)) {
    xattrs.for_each_object(
        draft, [&](const Allocation& object) { draft.free(object); }, free_node);
  }
  draft.free({inode.offset, 1, PageKind::kInodes});
}

void destroy_inode(Call& call, CachedInode& inode) {
  if (!call.fs.health.is_writable()) return;
  try {
    Transaction transaction(call);
    free_inode(transaction, inode);
    transaction.publish();
  } catch (const Damage& damage) {
    call.fs.health.report(damage);
  } catch (const CallAborted&) {
    return;
  }
}

void drop_capability(Transaction& transaction, CachedInode& inode) {
  if (!inode.may_have_capability || inode.is_directory()) return;
  // If the xattr is there the flag stays, since the transaction may yet be dropped.
  inode.may_have_capability =
      Xattrs(inode.offset)
          .remove(transaction.draft(), transaction.edit(inode), "security.capability");
}

ContentEditor edit_content(Transaction& transaction, CachedInode& file) {
  drop_capability(transaction, file);
  return {transaction.draft(), file.offset, transaction.edit(file).attributes,
          !transaction.call.fs.persister.is_durable(file.shrink_record)};
}

ReadLock lock_for_access(Call& call, CachedInode& inode, bool keep_times) {
  call.lock(inode, LockMode::kRead);
  if (!keep_times && is_access_due(call.fs, inode) &&
      call.coordination.may_change(inode, Change::kOther)) {
    call.unlock(inode, LockMode::kRead);
    record_access(call, inode);
    call.lock(inode, LockMode::kRead);
  }
  return {call, inode, std::adopt_lock};
}

}  // namespace pmfuse
