#include "engine/rules.h"

#include "engine/acl.h"
#include "engine/temperature.h"
#include "structures/xattrs.h"

namespace pmfuse {
namespace {

// Returns false if the directory has no default ACL.
bool inherit_acl(Change& change, const Node& directory, Node& node) {
  const std::optional<std::string> bytes =
      Xattrs(directory.offset).get(change.draft(), directory.state, kDefaultAclName);
  if (!bytes) return false;
  std::optional<Acl> acl = Acl::parse(*bytes);
  if (!acl || acl->is_empty()) throw Damage{directory.offset, "bad default ACL"};

  InodeState& state = change.edit(node);
  const Xattrs xattrs(node.offset);
  if (node.is_directory()) xattrs.set(change.draft(), state, kDefaultAclName, *bytes);
  state.attributes.mode &= acl->permissions() | ~ACCESSPERMS;
  acl->set_permissions(state.attributes.mode);
  if (!acl->is_minimal()) xattrs.set(change.draft(), state, kAccessAclName, acl->bytes());
  return true;
}

}  // namespace

Result<NameIndex::Place> place_for_new_name(const View& view, const Node& directory,
                                            std::string_view name) {
  if (name == "." || name == "..") return refuse(EEXIST);
  PMFUSE_TRY(check_name(name));
  if (directory.attributes().link_count == 0) return refuse(ENOENT);
  Result<NameIndex::Place> place = entries_of(directory).locate(view, name);
  if (place->entry != 0) return refuse(EEXIST);
  if (place->collides) return refuse(EOVERFLOW);
  return place;
}

Pin new_inode_in(Change& change, const Node& directory, std::uint32_t mode,
                 const Creator& creator) {
  Pin node = change.new_inode(mode & (S_IFMT | ALLPERMS));
  PmAttributes& attributes = change.edit(*node).attributes;
  attributes.uid = creator.uid;
  attributes.gid = creator.gid;
  if (node->is_directory() || node->type == S_IFREG)
    inherit_hint(attributes, directory.attributes());
  if ((directory.attributes().mode & S_ISGID) != 0) {
    attributes.gid = directory.attributes().gid;
    if (node->is_directory()) attributes.mode |= S_ISGID;
  }
  if (node->type != S_IFLNK && !inherit_acl(change, directory, *node))
    attributes.mode &= ~(creator.umask & ACCESSPERMS);
  return node;
}

void drop_link(Change& change, Node& directory, Node& node) {
  std::uint32_t& link_count = change.edit_changed(node).attributes.link_count;
  std::uint32_t& directory_link_count = change.edit(directory).attributes.link_count;
  if (link_count == 0 || (node.is_directory() && directory_link_count <= 2))
    throw Damage{node.offset, "a link count is too low"};
  if (node.is_directory()) {
    change.void_paths_through(node);
    link_count = 0;
    --directory_link_count;
  } else {
    --link_count;
  }
}

void free_inode(Change& change, Node& node) {
  change.edit(node);  // So that the frees wait for its earlier records.
  Draft& draft = change.draft();
  const auto free_node = [&](Offset inner) { draft.free_node(inner); };
  if (const FileTree tree(node.offset); !node.is_directory() && !tree.is_empty(draft)) {
    tree.scan(
        draft, 0, FileTree::kIndexEnd,
        [&](const Run& run) {
          if (run.first) draft.free(run.pages());
          return true;
        },
        free_node);
  }
  if (const Xattrs xattrs(node.offset); !xattrs.is_empty(draft, node.state)) {
    xattrs.for_each_object(
        draft, [&](const Allocation& object) { draft.free(object); }, free_node);
  }
  draft.free({node.offset, 1, PageKind::kInodes});
}

void drop_capability(Change& change, Node& node) {
  if (!node.may_have_capability || node.is_directory()) return;
  // If it is there the flag stays, since the change may yet be dropped.
  node.may_have_capability =
      Xattrs(node.offset).remove(change.draft(), change.edit(node), "security.capability");
}

ContentChange::ContentChange(Coffer& coffer, Change& change, Node& file)
    : change_(change),
      file_(file),
      editor_(change.draft(), file.offset, change.edit(file).attributes,
              !coffer.persister.is_durable(file.shrink_record)) {
  drop_capability(change, file);
}

void ContentChange::commit() {
  const std::uint64_t size_before = file_.attributes().size_bytes;
  change_.commit();
  if (file_.attributes().size_bytes < size_before) file_.shrink_record = file_.last_record;
  if (file_.attributes().size_bytes > size_before) file_.shrink_record = {};
}

}  // namespace pmfuse
