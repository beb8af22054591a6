#include "fuse/direct_commands.h"

#include <linux/limits.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "core/fs/permissions.h"
#include "volume/coffer_table.h"

namespace pmfuse {
namespace {

Acl access_acl_of(const std::string& path) {
  std::string bytes(XATTR_SIZE_MAX, '\0');
  bytes.resize(std::max<ssize_t>(
      ::getxattr(path.c_str(), kAccessAclName.data(), bytes.data(), bytes.size()), 0));
  return Acl::parse(bytes).value_or(Acl());
}

// A coffer's path may lead through private directories, so it is only for those who can read them
// from the pool anyway.
bool may_open_pool(const Request& request) {
  const CallerCredentials caller = request.caller().credentials();
  if (caller.uid == 0 || caller.uid == getuid()) return true;
  const std::string& path = request.server().pool_path;
  struct stat pool {};
  if (::stat(path.c_str(), &pool) != 0) return false;
  return pool.st_uid == caller.uid ||
         is_permitted(
             {pool.st_mode, pool.st_uid, pool.st_gid}, access_acl_of(path), caller.uid,
             [&](gid_t group) { return caller.is_in_group(group); }, W_OK);
}

// Every client asks, and finding a path means reading the directories on it.
struct KnownPaths {
  std::mutex mutex;
  Ino top = 0;
  std::vector<CofferId> coffers;
  std::uint64_t change_count = 0;
  std::string paths;
} known_paths;

}  // namespace

Outcome<> check_takes_clients(const Request& request) {
  if (request.server().direct_address != 0) return {};
  const SessionOptions& options = request.session().options();
  if (options.serves_clients())
    return problem(EINVAL, "the mount takes no direct clients; see its log");
  const char* const option =
      options.read_only ? "ro" : (options.direct ? "cache=writeback" : "nodirect");
  return problem(EINVAL, fmt::format("the mount takes no direct clients, since it has the option "
                                     "{0}; mount the pool again without {0}",
                                     option));
}

Outcome<std::string> direct_address(const ControlCall& call) {
  PMFUSE_TRY(check_takes_clients(call.request));
  const Server& server = call.request.server();
  // None of this is secret: /proc shows every user the address and the pool.
  return fmt::format("{1}{0}{2}{0}{3}", '\0', server.direct_address.load(),
                     server.engine.coffer_of(call.directory), server.pool_path);
}

Outcome<std::string> direct_coffers(const ControlCall& call) {
  PMFUSE_TRY(check_takes_clients(call.request));
  const Server& server = call.request.server();
  if (!may_open_pool(call.request))
    return problem(EACCES, "this user cannot open " + server.pool_path + " for writing");
  CofferTable& coffers = server.engine.coffers();
  const std::uint64_t change_count = coffers.directory_changes.count();
  std::vector<CofferId> ids = coffers.ids();
  std::unique_lock lock(known_paths.mutex);
  if (call.directory == known_paths.top && ids == known_paths.coffers &&
      change_count == known_paths.change_count) {
    return known_paths.paths;
  }
  lock.unlock();
  std::string paths;
  bool is_whole = true;
  for (const CofferId id : ids) {
    // A coffer that is left out is only served by the kernel, which beats waiting for a check.
    const Result<std::string> path =
        server.engine.admin().path_of_coffer(id, /*may_wait=*/false, call.directory);
    if (path && *path != "/") paths += *path + '\0';
    is_whole &= path || path.error() == ENOENT;
  }
  if (!is_whole) return paths;
  lock.lock();
  known_paths.top = call.directory;
  known_paths.coffers = std::move(ids);
  known_paths.change_count = change_count;
  return known_paths.paths = paths;
}

}  // namespace pmfuse
