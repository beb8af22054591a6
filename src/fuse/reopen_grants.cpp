#include "fuse/reopen_grants.h"

#include <sys/stat.h>

#include <algorithm>

#include "direct/daemon/shared_inodes.h"

namespace pmfuse {
namespace {

// A client that dies leaves its grant behind.
constexpr std::size_t kGrantsMax = 256;

}  // namespace

// The node id ends with the owner's uid, so a directory needs no state and no FORGET.
Stat ReopenGrants::stat_of_directory(Ino directory) {
  return {.ino = directory,
          .mode = S_IFDIR | S_IWUSR | S_IXUSR,
          .link_count = 2,
          .uid = static_cast<std::uint32_t>(directory)};
}

std::optional<ReopenGrants::Grant> ReopenGrants::make(const Caller& caller, Ino parent,
                                                      const ClientName& name) {
  const uid_t uid = caller.uid();
  const Result<Stat> target = spend_reopen_token(engine_, name.ino, name.token, uid);
  const std::scoped_lock lock(mutex_);
  std::erase(names_, std::pair(parent, name.text()));
  if (!target) return std::nullopt;
  if (names_.size() == kGrantsMax) names_.pop_front();
  names_.emplace_back(parent, name.text());
  if (grants_.size() == kGrantsMax) grants_.pop_front();
  const Ino directory = kFirstGrantDirectory | Ino{++last_serial_} << 32 | uid;
  return grants_.emplace_back(Grant{directory, caller.pid, *target});
}

bool ReopenGrants::has_names() {
  const std::scoped_lock lock(mutex_);
  return !names_.empty();
}

void ReopenGrants::drop_names(Session& session) {
  std::unique_lock lock(mutex_);
  const auto names = std::exchange(names_, {});
  lock.unlock();
  for (const auto& [parent, name] : names) session.drop_name(parent, name);
}

Result<Stat> ReopenGrants::use(const Caller& caller, Ino directory) {
  const uid_t uid = caller.uid();
  std::unique_lock lock(mutex_);
  const auto grant = std::ranges::find(grants_, directory, &Grant::directory);
  if (grant == grants_.end() || grant->thread != caller.pid ||
      stat_of_directory(directory).uid != uid) {
    return refuse(ENOENT);
  }
  const Stat target = grant->target;
  grants_.erase(grant);
  lock.unlock();

  const Stat found = PMFUSE_TRY(lookup_held(engine_, target.ino));
  // The kernel would move a directory that has a name to this place, under all who are in it.
  if (found.generation == target.generation && (!S_ISDIR(found.mode) || found.link_count == 0))
    return found;
  engine_.forget(found.ino);
  return refuse(ENOENT);
}

}  // namespace pmfuse
