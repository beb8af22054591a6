#include "fuse/direct_commands.h"

#include <sys/stat.h>

#include "engine/coffers.h"

namespace pmfuse {
namespace {

// Keeps the names of coffers from users who plainly cannot attach to them.
bool may_open_pool(const Request& request) {
  const uid_t caller = request.caller().uid;
  struct stat pool {};
  return caller == 0 || caller == getuid() ||
         (::stat(request.server().pool_path.c_str(), &pool) == 0 &&
          (pool.st_uid == caller || (pool.st_mode & (S_IWGRP | S_IWOTH)) != 0));
}

// Every preloaded program asks, and finding a path means reading the directories on it.
struct KnownPaths {
  std::mutex mutex;
  std::vector<CofferId> coffers;
  std::uint64_t change_count = 0;
  std::string paths;
} known_paths;

}  // namespace

Outcome<std::string> direct_address(const ControlCall& call) {
  const Server& server = call.request.server();
  const Result<CofferId> id = server.engine.find_coffer(call.directory, ".");
  if (!id || !server.direct_address || !server.engine.is_shared(call.directory)) {
    return problem(EINVAL,
                   "that is not the root of a direct coffer on a mount that serves them; "
                   "'pmfusectl coffer create --direct' makes one");
  }
  if (!may_open_pool(call.request)) {
    return problem(EACCES,
                   "direct access is only for those who may write to the pool; use the mount");
  }
  return fmt::format("{1}{0}{2}{0}{3}", '\0', *server.direct_address, *id, server.pool_path);
}

Outcome<std::string> direct_coffers(const ControlCall& call) {
  const Server& server = call.request.server();
  Coffers& coffers = server.engine.coffers();
  // Through a bind mount of some directory, the paths would mean nothing.
  if (call.directory != kRootIno || !server.direct_address || !may_open_pool(call.request))
    return "";
  const std::scoped_lock lock(known_paths.mutex);
  const std::uint64_t change_count = coffers.directory_changes().count();
  std::vector<CofferId> ids = coffers.ids();
  std::erase_if(ids, [&](CofferId id) { return !coffers.cell_of(id)->is_shared; });
  if (ids == known_paths.coffers && change_count == known_paths.change_count)
    return known_paths.paths;
  known_paths.paths.clear();
  for (const CofferId id : ids)
    known_paths.paths += server.engine.path_of_coffer(id).value_or("") + '\0';
  known_paths.coffers = std::move(ids);
  known_paths.change_count = change_count;
  return known_paths.paths;
}

}  // namespace pmfuse
