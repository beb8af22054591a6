#include "fuse/credentials.h"

#include <linux/capability.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <optional>
#include <sstream>

#include <fmt/format.h>

#include "fuse/session/protocol.h"
#include "media/device/process_files.h"
#include "media/device/system_files.h"

namespace pmfuse {
namespace {

constexpr auto kNoId = static_cast<std::uint32_t>(-1);

// The last of the real, effective, saved and file-system ids.
std::uint32_t file_system_id(std::istringstream ids) {
  std::uint32_t id = 0;
  return ids >> id >> id >> id >> id ? id : kNoId;
}

std::optional<CallerCredentials> credentials_in_proc(pid_t thread) {
  if (thread == 0 || !is_proc_ours()) return std::nullopt;
  const std::string directory = fmt::format("/proc/{}", thread);
  const ProcessStatus status(directory);
  if (!status.has("Uid")) {
    // With no descriptor to spare, the directory's owner still gives the effective ids.
    struct stat owner {};
    if (stat(directory.c_str(), &owner) != 0) return std::nullopt;
    return CallerCredentials{owner.st_uid, owner.st_gid};
  }
  CallerCredentials found{file_system_id(status.field("Uid")), file_system_id(status.field("Gid"))};
  std::istringstream groups = status.field("Groups");
  for (gid_t group = 0; groups >> group;) found.groups.push_back(group);
  found.capabilities = status.bits("CapEff");
  // Unlike the link to the namespace, its map is there for an ordinary user's daemon to read.
  found.is_in_other_namespace = found.capabilities != 0 && read_text(directory + "/uid_map") !=
                                                               read_text("/proc/self/uid_map");
  return found;
}

// A row of /proc/PID/gid_map.
struct IdRange {
  std::uint32_t inside;
  std::uint32_t outside;
  std::uint32_t count;
};

std::vector<IdRange> gid_map_of(pid_t thread) {
  std::istringstream rows(read_text(fmt::format("/proc/{}/gid_map", thread)));
  std::vector<IdRange> map;
  for (IdRange row{}; rows >> row.inside >> row.outside >> row.count;) map.push_back(row);
  return map;
}

bool sees_idmapped_mount(pid_t thread, dev_t device) {
  const std::string number = fmt::format("{}:{}", major(device), minor(device));
  return std::ranges::any_of(
      read_mounts(fmt::format("/proc/{}/mountinfo", thread)),
      [&](const MountEntry& mount) { return mount.is_idmapped() && mount.device == number; });
}

}  // namespace

bool CallerCredentials::is_in_group(gid_t group) const {
  return group == gid || std::ranges::count(groups, group) != 0;
}

// The ids in a request differ from the thread's own where the kernel acts for someone else, as
// overlayfs and nfsd do, or where an idmapped mount has translated them. The request's then count,
// if it has any.
CallerCredentials Caller::credentials() const {
  const std::optional<CallerCredentials> own = credentials_in_proc(pid);
  if (own && (sent_uid_ == kNoId || sent_uid_ == own->uid)) return *own;
  const bool is_root = sent_uid_ == 0 && !kernel_hides_callers();
  return {.uid = sent_uid_, .gid = sent_gid_, .capabilities = is_root ? ~0ULL : 0};
}

// The kernel does not say which mount a request came through. A thread that sees an idmapped one is
// taken to use it, and to be in the user namespace that gave it its map, as a container's is. A
// wrong guess costs little, since the only bit at stake is a setgid that grants nothing.
bool Caller::speaks_for_group(gid_t group, dev_t device) const {
  const CallerCredentials caller = credentials();
  if (caller.can(CAP_FSETID)) return true;
  const bool is_idmapped = kernel_hides_callers() && sees_idmapped_mount(pid, device);
  if (!is_idmapped && !caller.is_in_other_namespace) return caller.is_in_group(group);
  for (const IdRange& range : gid_map_of(pid)) {
    const std::uint32_t index = group - (is_idmapped ? range.inside : range.outside);
    if (index < range.count)
      return caller.can_at_home(CAP_FSETID) || caller.is_in_group(range.outside + index);
  }
  return !is_idmapped && caller.is_in_group(group);
}

}  // namespace pmfuse
