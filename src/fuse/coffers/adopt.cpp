// Making a coffer of a directory. Its inode numbers change, so as for a deletion the kernel must
// first be made to give back the references of the names that it has cached there.

#include "volume/adopt/adopt.h"

#include <filesystem>
#include <thread>

#include <nlohmann/json.hpp>

#include "base/printable.h"
#include "fuse/coffers/commands.h"
#include "fuse/coffers/users.h"
#include "fuse/scrub.h"

namespace pmfuse {
namespace {

// How often to find that no reference has come back, before believing that none will.
constexpr int kFruitlessEvictionsMax = 5;
// Someone who keeps looking things up could keep the count changing for ever.
constexpr int kEvictionsMax = 50;

// Whatever is bound to be refused must cost the tree's users nothing, not even their caches.
Outcome<> check_no_process_is_inside(const ControlCall& call, const SubtreeUse& use) {
  Volume& engine = call.request.engine();
  const CofferTable& table = engine.coffers();
  const auto is_inside = [&](Ino ino) {
    CofferId id = engine.coffer_of(ino);
    for (std::size_t depth = 0; depth < kCoffersMax && table.gate_of(id) != 0; ++depth) {
      if (std::ranges::count(use.coffers, id) != 0) return true;
      id = table.extents.owner(extent_of(table.gate_of(id)));
    }
    return std::ranges::binary_search(use.held, ino);
  };
  const Result<std::string> path = engine.admin()
                                       .path_of_coffer(engine.coffer_of(call.directory))
                                       .map([&](const std::string& above) {
                                         return above == "/" ? use.path : above + use.path;
                                       });
  const std::optional<SubtreeUser> user =
      find_user_of_subtree(call.request.session().device_number(), path, is_inside);
  if (!user) return {};
  std::error_code error;
  const std::string file = std::filesystem::read_symlink(user->link, error);
  return problem(EBUSY,
                 fmt::format("{} is in use: {}", error ? "it" : printable(file), user->text));
}

Outcome<CofferId> evict_and_adopt(const ControlCall& call, const CofferSettings& settings) {
  Server& server = call.request.server();
  Session& session = call.request.session();
  const std::string& name = call.arguments[0];
  const auto gives_up = [&](std::uint64_t done, std::uint64_t total) {
    server.adopted_inodes = done;
    server.inodes_to_adopt = total;
    return should_give_up_waiting();
  };
  SubtreeUse use;
  std::size_t held_before = 0;
  for (int round = 0, fruitless = 0;; ++round) {
    Outcome<CofferId> made =
        adopt_directory(server.engine, call.directory, name, settings, use, gives_up);
    if (use.held.empty()) return made;
    PMFUSE_TRY(check_no_process_is_inside(call, use));
    if (std::exchange(held_before, use.held.size()) == use.held.size()) ++fruitless;
    if (fruitless == kFruitlessEvictionsMax || round == kEvictionsMax || should_give_up_waiting())
      return made;
    // A close reaches the daemon a little after it returns.
    if (fruitless != 0) std::this_thread::sleep_for(std::chrono::milliseconds(1 << fruitless));
    server.reopen_grants.drop_names(session);
    session.drop_name(call.directory, name);
    // This is for the inodes that came by a file handle, and so hang from no name.
    if (round != 0) session.prune(std::vector<fuse_ino_t>(use.held.begin(), use.held.end()));
    session.workers().wait_for_forgets();
  }
}

}  // namespace

Outcome<std::string> serve_adopt_coffer(const ControlCall& call) {
  const Request request = call.request;
  Session& session = request.session();
  if (call.arguments[0] == ".")
    return problem(EBUSY, "it is a mount point; name a directory below the pool's mount");
  if (session.options().read_only) return coffer_problem(EROFS);
  const CofferSettings settings = PMFUSE_TRY(settings_of_new_coffer(call, 3));
  request.server().monitor.remember(request.engine().coffer_of(call.directory));
  session.workers().expect_to_block();
  const std::unique_lock no_scrub = PMFUSE_TRY(keep_scrubs_away(call));
  request.server().adopted_inodes = request.server().inodes_to_adopt = 0;

  Outcome<CofferId> made = evict_and_adopt(call, settings);
  if (!made && request.has_found_space_after(Result<>(refuse(made.error().error))))
    made = evict_and_adopt(call, settings);
  const CofferId id = PMFUSE_TRY(made);
  // The kernel had no entry for the name, but a listing has the old number.
  session.await_directory(call.directory);
  session.expire_listing(call.directory);
  const Result<CofferInfo> coffer = request.engine().admin().describe_coffer(id);
  if (!coffer) return coffer_problem(coffer.error());
  return text_of(coffer_as_json(request.engine(), *coffer));
}

Outcome<std::string> serve_adoption_progress(const ControlCall& call) {
  const Server& server = call.request.server();
  return text_of(
      {{"inodes", server.adopted_inodes.load()}, {"total_inodes", server.inodes_to_adopt.load()}});
}

}  // namespace pmfuse
