// chmod, chown, truncate and utimes.
#include "engine/acl.h"
#include "engine/coffers.h"
#include "engine/engine.h"
#include "engine/rules.h"
#include "structures/xattrs.h"

namespace pmfuse {
namespace {

void change_mode(Change& change, Node& node, std::uint32_t mode) {
  InodeState& state = change.edit(node);
  state.attributes.mode = node.type | (mode & ALLPERMS);
  const Xattrs xattrs(node.offset);
  const std::optional<std::string> bytes = xattrs.get(change.draft(), state, kAccessAclName);
  if (!bytes) return;
  std::optional<Acl> acl = Acl::parse(*bytes);
  if (!acl) throw Damage{node.offset, "bad ACL"};
  acl->set_permissions(state.attributes.mode);
  if (acl->bytes() != *bytes) xattrs.set(change.draft(), state, kAccessAclName, acl->bytes());
}

// All but the size.
void apply(Change& change, Node& node, const AttributeChange& wanted) {
  PmAttributes& attributes =
      (wanted.size_bytes ? change.edit_modified(node) : change.edit_changed(node)).attributes;
  change.make_atomic(node);
  if (node.is_directory() && (wanted.mode || wanted.uid || wanted.gid))
    change.void_paths_through(node);
  if (wanted.mode) change_mode(change, node, *wanted.mode);
  attributes.mode &= ~(wanted.clear_mode_bits & (S_ISUID | S_ISGID));
  if (wanted.uid || wanted.gid) drop_capability(change, node);
  attributes.uid = wanted.uid.value_or(attributes.uid);
  attributes.gid = wanted.gid.value_or(attributes.gid);

  const auto set_time = [&](std::uint64_t& field, const std::optional<Time>& time) {
    if (time) field = *time == kNow ? change.now() : pack_time(*time);
  };
  set_time(attributes.access_time, wanted.access_time);
  set_time(attributes.modify_time, wanted.modify_time);
  set_time(attributes.change_time, wanted.change_time);
}

}  // namespace

Result<Stat> Engine::set_attributes(Ino ino, const AttributeChange& wanted) {
  if (wanted.size_bytes > kFileBytesMax) return refuse(EFBIG);
  return coffers_->run_change(ino, Operation::kSetAttributes, [&](Coffer& coffer) -> Result<Stat> {
    const Pin node = PMFUSE_TRY(wanted.size_bytes ? coffer.pin_file(ino) : coffer.pin(ino));
    const std::scoped_lock lock(*node);
    if (wanted.size_bytes) PMFUSE_TRY(coffer.check_uncached(*node));
    Change change(coffer);
    apply(change, *node, wanted);
    if (wanted.size_bytes) {
      ContentChange content(coffer, change, *node);
      content->resize(*wanted.size_bytes);
      content.commit();
    } else {
      change.commit();
    }
    return coffer.stat_of(*node);
  });
}

}  // namespace pmfuse
