#include "fuse/set_id.h"

#include <algorithm>
#include <vector>

namespace pmfuse {

bool speaks_for_group(Request request, gid_t group) {
  if (request.is_from_root() || request.caller().gid == group) return true;
  // libfuse reads these from /proc, which is slow, and fails if the caller is out of sight.
  std::vector<gid_t> groups(std::max(fuse_req_getgroups(request.raw(), 0, nullptr), 0));
  const int count =
      fuse_req_getgroups(request.raw(), static_cast<int>(groups.size()), groups.data());
  groups.resize(std::clamp(count, 0, static_cast<int>(groups.size())));
  return std::find(groups.begin(), groups.end(), group) != groups.end();
}

std::uint32_t set_id_bits_at_stake(Request request, const Stat& file) {
  if (S_ISDIR(file.mode)) return 0;
  const std::uint32_t bits = file.mode & (S_ISUID | S_ISGID);
  // Without group execute the setgid bit grants nothing, and the group's members may keep it.
  const bool is_harmless = (file.mode & (S_ISGID | S_IXGRP)) == S_ISGID;
  return is_harmless && speaks_for_group(request, file.gid) ? bits & ~S_ISGID : bits;
}

Result<> clear_set_id_for_write(Request request, Ino ino) {
  if (!kernel_asks_to_clear_set_id().value_or(!request.is_from_root())) return {};
  const Stat file = PMFUSE_TRY(request.engine().get_attributes(ino));
  const std::uint32_t bits = set_id_bits_at_stake(request, file);
  if (bits == 0) return {};
  PMFUSE_TRY(request.engine().set_attributes(ino, {.clear_mode_bits = bits}));
  // The reply to a write carries no mode, and the kernel would go on honouring the old one.
  request.session().expire_attributes(ino);
  return {};
}

}  // namespace pmfuse
