// Deleting a coffer. The engine refuses while the kernel has a reference in it, and the kernel
// keeps one for every name that it has cached, so it must first be made to drop those.

#include <thread>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "fuse/coffers/commands.h"
#include "fuse/coffers/users.h"

namespace pmfuse {
namespace {

// How often to find that no reference has come back, before believing that none will.
constexpr int kFruitlessRoundsMax = 5;
// Someone who keeps looking things up could keep the count changing for ever.
constexpr int kDeleteRoundsMax = 500;

tl::unexpected<Problem> why_not_deleted(int error, const CofferInfo& coffer) {
  if (error == ECHILD) return problem(ENOTEMPTY, "it holds another coffer; delete that one first");
  if (error == EBUSY) {
    return problem(EBUSY, "it is in use: something there is still open, mapped or watched");
  }
  if (error == EPERM) {
    return problem(EPERM,
                   "it, its directory or a file in it is immutable or append-only; 'lsattr -aR' "
                   "shows which, and 'chattr -ia' lifts that. Or it holds snapshots, which must be "
                   "deleted first: see 'pmfusectl snapshot --help'");
  }
  if (error != ENOTEMPTY) return coffer_problem(error);
  return problem(error, coffer.state == CofferState::kBroken
                            ? "it is broken, and may hold files; --force deletes it anyway"
                            : "it is not empty; --force deletes it with all its files");
}

bool has_entries(Volume& engine, Ino directory) {
  bool found = false;
  const auto note = [&](const DirectoryEntry& entry) {
    found = entry.name != "." && entry.name != "..";
    return !found;
  };
  std::ignore = engine.read_directory(directory, 0, note, /*keep_times=*/true);
  return found;
}

Result<> evict_and_delete(const ControlCall& call, CofferId id, bool force) {
  Volume& engine = call.request.engine();
  Session& session = call.request.session();
  call.request.server().reopen_grants.drop_names(session);
  std::size_t held_before = 0;
  for (int round = 0, fruitless = 0; round < kDeleteRoundsMax; ++round) {
    // The name may have moved meanwhile, and another file's mounts must not be detached.
    if (engine.admin().find_coffer(call.directory, call.arguments[0]) != id) return refuse(ENOENT);
    session.drop_name(call.directory, call.arguments[0]);
    session.workers().wait_for_forgets();
    const Result<> deleted = engine.admin().delete_coffer(call.directory, call.arguments[0], force);
    if (deleted || deleted.error() != EBUSY) return deleted;

    const std::size_t held = engine.admin().held_inodes(id).size();
    if (std::exchange(held_before, held) == held && ++fruitless == kFruitlessRoundsMax) break;
    // A close reaches the daemon a little after it returns.
    std::this_thread::sleep_for(std::chrono::milliseconds(1 << fruitless));
  }
  return refuse(EBUSY);
}

}  // namespace

Outcome<std::string> delete_coffer(const ControlCall& call) {
  Volume& engine = call.request.engine();
  Session& session = call.request.session();
  const std::string& name = call.arguments[0];
  const bool force = call.arguments[1] == "force";
  const CofferInfo coffer = PMFUSE_TRY(named_coffer(call));
  if (coffer.parent == coffer.id) return problem(EBUSY, "the root coffer is the pool itself");
  if (name == ".") return problem(EBUSY, "it is a mount point here; name it in the pool's mount");
  if (session.options().read_only) return coffer_problem(EROFS);
  if (coffer.clients != 0) {
    return problem(EBUSY, fmt::format("it is in use by {} direct client(s)", coffer.clients));
  }
  Json json = coffer_as_json(engine, coffer);

  Result<> deleted = engine.admin().delete_coffer(call.directory, name, force);
  if (!deleted && deleted.error() == EBUSY) {
    // Whatever is bound to be refused must cost the coffer's users nothing, not even their caches.
    if (const auto user = find_user(engine, session.device_number(), coffer.id)) {
      return problem(EBUSY, "it is in use: " + *user);
    }
    if (!force && has_entries(engine, coffer.root)) return why_not_deleted(ENOTEMPTY, coffer);
    deleted = evict_and_delete(call, coffer.id, force);
  }
  if (deleted == refuse(EBUSY) && call.request.server().scrubber.is_busy()) {
    return problem(EBUSY,
                   "it is in use, perhaps by a scrub or by 'coffer set --checksums'; try again "
                   "later, or after 'pmfusectl scrub --stop'");
  }
  if (!deleted) return why_not_deleted(deleted.error(), coffer);
  announce_name_change(session, call.directory, name);
  json["state"] = "deleted";
  return text_of(json);
}

}  // namespace pmfuse
