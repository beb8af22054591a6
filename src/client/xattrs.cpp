// Extended attributes. Each namespace has its own idea of who may read and write: see xattr(7).
#include <linux/limits.h>
#include <sys/xattr.h>

#include "client/walker.h"
#include "engine/acl.h"

namespace pmfuse::client {
namespace {

Result<> check_xattr_name_length(std::string_view name) {
  if (name.empty() || name.size() > XATTR_NAME_MAX) return refuse(ERANGE);
  return {};
}

// `wanted` is R_OK or W_OK. What may not be read is said not to exist.
Result<> check_xattr_access(const Walker& walker, const Stat& inode, std::string_view name,
                            int wanted) {
  const Credentials& caller = walker.caller();
  const auto only_if = [&](bool is_allowed) -> Result<> {
    if (!is_allowed) return refuse(wanted == W_OK ? EPERM : ENODATA);
    return {};
  };
  if (name == kAccessAclName || name == kDefaultAclName) {
    if (S_ISLNK(inode.mode)) return refuse(EOPNOTSUPP);
    // The engine answers for a default ACL where none can be.
    const bool is_moot = name == kDefaultAclName && !S_ISDIR(inode.mode);
    return only_if(wanted == R_OK || is_moot || acts_as_owner(caller, inode));
  }
  if (name.starts_with("system.")) return {};
  if (name.starts_with("trusted.")) return only_if(caller.can(CAP_SYS_ADMIN));
  if (name.starts_with("security.")) {
    return only_if(wanted == R_OK ||
                   caller.can(name == "security.capability" ? CAP_SETFCAP : CAP_SYS_ADMIN));
  }
  if (name.starts_with("user.")) {
    PMFUSE_TRY(only_if(S_ISREG(inode.mode) || S_ISDIR(inode.mode)));
    const bool is_sticky = S_ISDIR(inode.mode) && (inode.mode & S_ISVTX) != 0;
    PMFUSE_TRY(only_if(wanted == R_OK || !is_sticky || acts_as_owner(caller, inode)));
  }
  return walker.check_access(inode, wanted);
}

}  // namespace

Result<std::string> FileSystem::get_xattr(At at, std::string_view name, int flags) {
  PMFUSE_TRY(check_xattr_name_length(name));
  Walker walker(*this);
  const Found found = PMFUSE_TRY(walker.find(at, flags));
  PMFUSE_TRY(check_xattr_access(walker, found.stat, name, R_OK));
  return engine_.get_xattr(found.stat.ino, name);
}

Result<std::string> FileSystem::list_xattrs(At at, int flags) {
  Walker walker(*this);
  const Found found = PMFUSE_TRY(walker.find(at, flags));
  const std::string names = PMFUSE_TRY(engine_.list_xattrs(found.stat.ino));
  std::string shown;
  for (std::size_t begin = 0; begin < names.size();) {
    const std::string_view name = names.c_str() + begin;
    if (!name.starts_with("trusted.") || walker.caller().can(CAP_SYS_ADMIN))
      shown.append(name) += '\0';
    begin += name.size() + 1;
  }
  return shown;
}

Result<> FileSystem::set_xattr(At at, std::string_view name, std::string_view value,
                               int xattr_flags, int flags) {
  if ((xattr_flags & ~(XATTR_CREATE | XATTR_REPLACE)) != 0) return refuse(EINVAL);
  PMFUSE_TRY(check_xattr_name_length(name));
  if (value.size() > XATTR_SIZE_MAX) return refuse(E2BIG);
  Walker walker(*this);
  const Found found = PMFUSE_TRY(walker.find_to_change(at, flags));
  PMFUSE_TRY(check_xattr_access(walker, found.stat, name, W_OK));
  // An access ACL sets the mode, and as with chmod an outsider to the group loses setgid.
  const bool loses_setgid =
      name == kAccessAclName && !speaks_for_group(walker.caller(), found.stat.gid);
  return engine_.set_xattr(found.stat.ino, name, value, xattr_flags, loses_setgid ? S_ISGID : 0);
}

Result<> FileSystem::remove_xattr(At at, std::string_view name, int flags) {
  PMFUSE_TRY(check_xattr_name_length(name));
  Walker walker(*this);
  const Found found = PMFUSE_TRY(walker.find_to_change(at, flags));
  PMFUSE_TRY(check_xattr_access(walker, found.stat, name, W_OK));
  return engine_.remove_xattr(found.stat.ino, name);
}

}  // namespace pmfuse::client
