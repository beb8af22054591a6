#include "fuse/snapshots/commands.h"

#include <deque>
#include <unordered_set>

#include <absl/cleanup/cleanup.h>
#include <nlohmann/json.hpp>

#include "base/printable.h"
#include "core/fs/flags.h"
#include "fuse/coffers/commands.h"
#include "fuse/snapshots/instant.h"

namespace pmfuse {
namespace {

struct RemovedName {
  Ino directory;
  std::string name;
  Ino file;
};

// Whoever is still in a deleted snapshot must not be shown its old names, listings and link counts.
// A name that stayed cached would also keep its file, and so the space, after the last close.
void expire_deleted_inodes(Volume& engine, Session& session, CofferId coffer,
                           const std::deque<RemovedName>& removed) {
  std::unordered_set<Ino> in_use;
  for (const Ino ino : engine.admin().held_inodes(coffer)) {
    const Result<Stat> held = engine.hold(ino, PinSource::kPin);
    if (!held) continue;
    if (is_in_snapshot(held->flags) && held->link_count == 0) {
      if (S_ISDIR(held->mode)) session.expire_listing(ino);
      session.expire_attributes(ino);
      in_use.insert(ino);
    }
    engine.forget(ino);
  }
  for (const auto& [directory, name, file] : removed) {
    if (in_use.contains(directory) && in_use.contains(file)) session.drop_name(directory, name);
  }
}

Outcome<> delete_and_announce(Server& server, Session& session, Ino parent,
                              const std::string& name) {
  Volume& engine = server.engine;
  // A snapshot would otherwise wait for this between two attempts, with programs paused.
  std::unique_lock one_at_a_time(server.snapshot_mutex);
  std::deque<RemovedName> removed;
  const auto note_removal = [&](Ino directory, std::string_view entry, Ino file) {
    removed.push_back({directory, std::string(entry), file});
  };
  Outcome<> deleted = delete_snapshot(engine, parent, name, should_give_up_waiting, note_removal);
  one_at_a_time.unlock();
  // It can fail after the name has gone. A refusal must not detach what is mounted under the name.
  const Result<Stat> left = engine.lookup(parent, name);
  if (left) engine.forget(left->ino);
  if (deleted || !left) {
    announce_name_change(session, parent, name);
    session.workers().wait_for_forgets();
    expire_deleted_inodes(engine, session, engine.coffer_of(parent), removed);
  }
  return deleted;
}

Json summary_as_json(const SnapshotSummary& summary) {
  Json nested = Json::array();
  for (const std::string& path : summary.nested_coffers) nested.push_back(printable(path));
  return {{"inodes", summary.inodes},
          {"shared_bytes", summary.shared_pages * kPageBytes},
          {"copied_bytes", summary.copied_pages * kPageBytes},
          {"nested_coffers", nested}};
}

}  // namespace

Outcome<std::string> serve_create_snapshot(const ControlCall& call) {
  const Request request = call.request;
  Server& server = request.server();
  const std::string& name = call.arguments[0];
  if (request.session().options().read_only) return coffer_problem(EROFS);
  request.session().workers().expect_to_block();
  const Ino directory = PMFUSE_TRY(number_in(call.arguments[1]));
  if (const Result<Stat> held = server.engine.hold(directory, PinSource::kPin); !held)
    return problem(held.error());
  const absl::Cleanup let_go = [&] { server.engine.forget(directory); };

  std::unique_lock one_at_a_time(server.snapshot_mutex, std::defer_lock);
  while (!one_at_a_time.try_lock()) {
    if (should_give_up_waiting()) return problem(EINTR, "it was interrupted");
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  server.snapshot_inodes = 0;
  const auto take = [&] {
    return take_snapshot_of_instant(request, directory, call.directory, name);
  };
  Outcome<SnapshotSummary> made = take();
  if (!made && request.has_found_space_after(Result<>(refuse(made.error().error)))) made = take();
  one_at_a_time.unlock();
  const SnapshotSummary summary = PMFUSE_TRY(made);
  server.leases.note_made(call.directory, name.c_str());
  announce_name_change(request.session(), call.directory, name);
  return text_of(summary_as_json(summary));
}

Outcome<std::string> serve_snapshot_progress(const ControlCall& call) {
  return text_of({{"inodes", call.request.server().snapshot_inodes.load()}});
}

Outcome<std::string> serve_list_snapshots(const ControlCall& call) {
  Json snapshots = Json::array();
  for (const SnapshotInfo& one : PMFUSE_TRY(list_snapshots(call.request.engine(), call.directory)))
    snapshots.push_back({{"path", printable(one.path)}, {"taken", one.taken.seconds}});
  return text_of({{"snapshots", snapshots}});
}

// On a helper thread, so that the space comes back even if the caller is killed.
Outcome<std::string> serve_delete_snapshot(const ControlCall& call) {
  Server& server = call.request.server();
  Session& session = call.request.session();
  const Ino parent = call.directory;
  if (session.options().read_only) return coffer_problem(EROFS);
  session.workers().expect_to_block();
  if (const Result<Stat> held = server.engine.hold(parent, PinSource::kPin); !held)
    return coffer_problem(held.error());
  const auto deleted = std::make_shared<Outcome<>>();
  const auto work =
      server.helpers.start([&server, &session, parent, name = call.arguments[0], deleted] {
        *deleted = delete_and_announce(server, session, parent, name);
        server.engine.forget(parent);
      });
  if (!work.valid()) {
    server.engine.forget(parent);
    return problem(EAGAIN, "the daemon cannot start a thread; try again");
  }
  while (!ends_within(work, std::chrono::milliseconds(5))) {
    if (should_give_up_waiting())
      return problem(EINTR, "it was interrupted; the daemon finishes the job");
  }
  work.get();
  PMFUSE_TRY(*deleted);
  return "{}";
}

Outcome<std::string> serve_place(const ControlCall& call) {
  Volume& engine = call.request.engine();
  const Result<Stat> directory = engine.get_attributes(call.directory);
  if (!directory) return coffer_problem(directory.error());
  return text_of({{"coffer", engine.coffer_of(call.directory)},
                  {"is_in_snapshot", is_in_snapshot(directory->flags)}});
}

}  // namespace pmfuse
