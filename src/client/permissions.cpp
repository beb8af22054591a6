#include "client/permissions.h"

#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>

#include <cstring>

#include "engine/acl.h"

namespace pmfuse::client {
namespace {

bool grants(unsigned bits, int wanted) { return (wanted & ~bits & 7) == 0; }

// For a caller who is not the owner. The mode's group bits are the ACL's mask.
bool acl_grants(std::string_view acl, const Credentials& caller, const Stat& inode, int wanted) {
  const unsigned mask = inode.mode >> 3;
  bool is_in_a_group = false;
  posix_acl_xattr_entry entry{};
  for (std::size_t at = sizeof(posix_acl_xattr_header); at + sizeof entry <= acl.size();
       at += sizeof entry) {
    std::memcpy(&entry, acl.data() + at, sizeof entry);
    if (entry.e_tag == ACL_USER && entry.e_id == caller.uid)
      return grants(entry.e_perm & mask, wanted);
    if ((entry.e_tag == ACL_GROUP_OBJ && caller.is_in_group(inode.gid)) ||
        (entry.e_tag == ACL_GROUP && caller.is_in_group(entry.e_id))) {
      // One group must grant it all: their rights do not add up.
      if (grants(entry.e_perm & mask, wanted)) return true;
      is_in_a_group = true;
    }
  }
  return !is_in_a_group && grants(inode.mode, wanted);
}

bool capability_grants(const Credentials& caller, const Stat& inode, int wanted) {
  const int covered_by_reading = S_ISDIR(inode.mode) ? R_OK | X_OK : R_OK;
  if (caller.can(CAP_DAC_READ_SEARCH) && grants(covered_by_reading, wanted)) return true;
  // Not even root can run a file that nobody can.
  return caller.can(CAP_DAC_OVERRIDE) &&
         (S_ISDIR(inode.mode) || (wanted & X_OK) == 0 || (inode.mode & 0111) != 0);
}

Result<bool> is_granted(Engine& engine, const Credentials& caller, const Stat& inode, int wanted) {
  if (capability_grants(caller, inode, wanted)) return true;
  if (caller.uid == inode.uid) return grants(inode.mode >> 6, wanted);
  if (inode.has_xattrs && (inode.mode & S_IRWXG) != 0) {
    const Result<std::string> acl = engine.get_xattr(inode.ino, kAccessAclName);
    if (acl) return acl_grants(*acl, caller, inode, wanted);
    if (acl.error() != ENODATA) return refuse(acl.error());
  }
  return grants(caller.is_in_group(inode.gid) ? inode.mode >> 3 : inode.mode, wanted);
}

}  // namespace

Result<> check_access(Engine& engine, const Credentials& caller, const Stat& inode, int wanted) {
  if (!PMFUSE_TRY(is_granted(engine, caller, inode, wanted))) return refuse(EACCES);
  return {};
}

std::uint32_t bits_lost_by_chown(const Credentials& caller, const Stat& inode) {
  const std::uint32_t bits = inode.mode & (S_ISUID | S_ISGID);
  if (bits == 0 || S_ISDIR(inode.mode)) return 0;
  // Without group execute the setgid bit grants nothing, and the group's members may keep it.
  const bool is_harmless = (inode.mode & S_IXGRP) == 0 && speaks_for_group(caller, inode.gid);
  return is_harmless ? bits & ~S_ISGID : bits;
}

mode_t Rights::mode_for_new_file(const Credentials& caller, mode_t wanted) const {
  const bool would_run_as_group = (mode & wanted & S_ISGID) != 0 && (wanted & S_IXGRP) != 0;
  return would_run_as_group && !speaks_for_group(caller, gid) ? wanted & ~S_ISGID : wanted;
}

Result<Rights> rights_to(Engine& engine, const Credentials& caller, const Stat& directory) {
  if (!S_ISDIR(directory.mode)) return refuse(ENOTDIR);
  const bool may_change = PMFUSE_TRY(is_granted(engine, caller, directory, W_OK | X_OK));
  const bool may_search = may_change || PMFUSE_TRY(is_granted(engine, caller, directory, X_OK));
  return Rights{directory.mode, directory.uid, directory.gid, may_search, may_change};
}

}  // namespace pmfuse::client
