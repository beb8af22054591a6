// Extended attributes, the two that are ACLs, and the temperature hint.
#include "structures/xattrs.h"

#include <sys/xattr.h>

#include "engine/acl.h"
#include "engine/change.h"
#include "engine/coffers.h"
#include "engine/engine.h"

namespace pmfuse {
namespace {

bool is_acl(std::string_view name) { return name == kAccessAclName || name == kDefaultAclName; }

Result<> check_xattr_name(std::string_view name) {
  if (name.empty() || name.size() > kNameBytesMax) return refuse(ERANGE);
  if (name.find('\0') != std::string_view::npos) return refuse(EINVAL);
  if (is_acl(name)) return {};
  for (const std::string_view space : {"user.", "trusted.", "security."}) {
    if (name == space) return refuse(EINVAL);
    if (name.starts_with(space)) return {};
  }
  return refuse(EOPNOTSUPP);
}

// An ACL that says nothing, or no more than the mode, is not stored.
Result<> set_acl(Change& change, Node& node, std::string_view name, std::string_view value,
                 std::uint32_t clear_mode_bits) {
  if (node.type == S_IFLNK) return refuse(EOPNOTSUPP);
  const std::optional<Acl> acl = Acl::parse(value);
  if (!acl) return refuse(EINVAL);
  InodeState& state = change.edit_changed(node);
  if (node.is_directory()) change.void_paths_through(node);
  bool is_needed = !acl->is_empty();
  if (is_needed && name == kDefaultAclName && !node.is_directory()) return refuse(EACCES);
  if (is_needed && name == kAccessAclName) {
    state.attributes.mode =
        (state.attributes.mode & ~(ACCESSPERMS | (clear_mode_bits & S_ISGID))) | acl->permissions();
    is_needed = !acl->is_minimal();
  }
  const Xattrs xattrs(node.offset);
  if (is_needed) {
    xattrs.set(change.draft(), state, name, value);
  } else {
    xattrs.remove(change.draft(), state, name);
  }
  return {};
}

std::optional<std::string> find_xattr(const View& view, const Node& node, std::string_view name) {
  if (name == kTemperatureXattr) return std::optional<std::string>(hint_of(node.attributes()));
  return Xattrs(node.offset).get(view, node.state, name);
}

}  // namespace

Result<std::string> Engine::get_xattr(Ino ino, std::string_view name) {
  PMFUSE_TRY(check_xattr_name(name));
  return coffers_->run(ino, Operation::kGetXattr, [&](Coffer& coffer) -> Result<std::string> {
    const Pin node = PMFUSE_TRY(coffer.pin(ino));
    const std::shared_lock lock(*node);
    std::optional<std::string> value = find_xattr(coffer.view(), *node, name);
    if (!value) return refuse(ENODATA);
    return *std::move(value);
  });
}

Result<std::string> Engine::list_xattrs(Ino ino) {
  return coffers_->run(ino, Operation::kGetXattr, [&](Coffer& coffer) -> Result<std::string> {
    const Pin node = PMFUSE_TRY(coffer.pin(ino));
    const std::shared_lock lock(*node);
    std::string names;
    if (hint_of(node->attributes())) names.append(kTemperatureXattr) += '\0';
    Xattrs(node->offset).for_each_name(coffer.view(), node->state, [&](std::string_view name) {
      names.append(name) += '\0';
    });
    return names;
  });
}

Result<> Engine::set_xattr(Ino ino, std::string_view name, std::string_view value, int flags,
                           std::uint32_t clear_mode_bits) {
  PMFUSE_TRY(check_xattr_name(name));
  if ((flags & ~(XATTR_CREATE | XATTR_REPLACE)) != 0) return refuse(EINVAL);
  if (value.size() > kXattrBytesMax) return refuse(E2BIG);
  return coffers_->run_change(ino, Operation::kSetXattr, [&](Coffer& coffer) -> Result<> {
    const Pin node = PMFUSE_TRY(coffer.pin(ino));
    const std::scoped_lock lock(*node);
    const Xattrs xattrs(node->offset);
    Change change(coffer);
    if (flags != 0 && !is_acl(name)) {
      const bool exists = find_xattr(change.draft(), *node, name).has_value();
      if ((flags & (exists ? XATTR_CREATE : XATTR_REPLACE)) != 0)
        return refuse(exists ? EEXIST : ENODATA);
    }
    if (is_acl(name)) {
      PMFUSE_TRY(set_acl(change, *node, name, value, clear_mode_bits));
    } else if (name == kTemperatureXattr) {
      if (node->type != S_IFREG && !node->is_directory()) return refuse(EPERM);
      if (!set_hint(change.edit_changed(*node).attributes, value)) return refuse(EINVAL);
    } else {
      xattrs.set(change.draft(), change.edit_changed(*node), name, value);
      node->may_have_capability = true;
    }
    change.commit();
    return {};
  });
}

Result<> Engine::remove_xattr(Ino ino, std::string_view name) {
  PMFUSE_TRY(check_xattr_name(name));
  return coffers_->run_change(ino, Operation::kSetXattr, [&](Coffer& coffer) -> Result<> {
    const Pin node = PMFUSE_TRY(coffer.pin(ino));
    const std::scoped_lock lock(*node);
    Change change(coffer);
    InodeState& state = change.edit_changed(*node);
    const bool existed = name == kTemperatureXattr
                             ? remove_hint(state.attributes)
                             : Xattrs(node->offset).remove(change.draft(), state, name);
    // As on ext4, removing an ACL that is not there succeeds.
    if (!existed && !is_acl(name)) return refuse(ENODATA);
    if (is_acl(name) && node->is_directory()) change.void_paths_through(*node);
    change.commit();
    return {};
  });
}

}  // namespace pmfuse
