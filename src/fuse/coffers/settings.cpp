// Creating and listing coffers, and changing their settings.

#include <sys/stat.h>

#include <algorithm>
#include <cstring>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/memory.h"
#include "base/sizes.h"
#include "core/fs/flags.h"
#include "fuse/coffers/commands.h"
#include "fuse/scrub.h"
#include "verify/fsck/fsck.h"
#include "volume/cleaner/cleaner.h"
#include "volume/preparation.h"

namespace pmfuse {
namespace {

std::string_view mode_name(CofferMode mode) {
  if (mode == CofferMode::kAsync) return "async";
  return mode == CofferMode::kSync ? "sync" : "direct";
}

std::string_view state_name(CofferState state) {
  if (state == CofferState::kServing) return "serving";
  return state == CofferState::kStopped ? "stopped" : "broken";
}

Json info_as_json(const CofferInfo& coffer, const std::optional<std::string>& path) {
  const std::uint64_t quota_bytes = coffer.settings.quota_bytes;
  // Null stands for none, or for what damage hides.
  Json json = {{"path", path ? Json(printable(*path)) : Json()},
               {"id", coffer.id},
               {"parent", coffer.parent == coffer.id ? Json() : Json(coffer.parent)},
               {"mode", mode_name(coffer.settings.mode)},
               {"state", state_name(coffer.state)},
               {"checksums", coffer.settings.checksums ? Json(*coffer.settings.checksums) : Json()},
               {"quota_bytes", quota_bytes == 0 ? Json() : Json(quota_bytes)},
               {"allocated_bytes", coffer.extents * kExtentBytes},
               {"clients", coffer.clients}};
  if (coffer.state == CofferState::kBroken) json["mode"] = nullptr;
  return json;
}

// `settings`, with those of the QUOTA and MODE arguments that are not empty. Checksums are given
// only by an argument after the first `fixed_count`.
Outcome<CofferSettings> amended(CofferSettings settings, const ControlCall& call,
                                std::size_t fixed_count) {
  settings.checksums.reset();
  if (call.arguments.size() > fixed_count) {
    const std::string& word = call.arguments.back();
    if (word != "on" && word != "off") return problem(EINVAL, "checksums must be on or off");
    settings.checksums = word == "on";
  }
  if (!call.arguments[1].empty()) settings.quota_bytes = PMFUSE_TRY(number_in(call.arguments[1]));
  if (settings.quota_bytes > kPoolBytesMax) {
    return problem(EINVAL, "a quota can be at most " + format_size(kPoolBytesMax));
  }
  if (call.arguments[2].empty()) return settings;
  for (const CofferMode mode : {CofferMode::kAsync, CofferMode::kSync, CofferMode::kDirect}) {
    if (call.arguments[2] == mode_name(mode))
      return CofferSettings{settings.quota_bytes, mode, settings.checksums};
  }
  return problem(EINVAL, "the mode must be async, sync or direct");
}

Outcome<> check_direct_is_served(const SessionOptions& options) {
  if (options.read_only) return coffer_problem(EROFS);
  if (options.serves_clients()) return {};
  return problem(EOPNOTSUPP,
                 fmt::format("direct coffers do not go with {0}; mount the pool again without {0}",
                             options.direct ? "cache=writeback" : "nodirect"));
}

tl::unexpected<Problem> why_not_created(int error) {
  switch (error) {
    case EEXIST:
      return problem(error, "it exists already; a coffer needs a new name");
    case EPERM:
      return problem(error, "a direct coffer cannot hold another coffer");
    case EMLINK:
      return problem(error, fmt::format("a pool holds at most {} coffers", kCoffersMax));
    case ENOSPC:
      return problem(error,
                     "the pool has no free extent; free some space, and run "
                     "'pmfusectl compact'");
    case EAGAIN:
      return out_of_threads();
    case EDQUOT:
      return problem(error, "the coffer that would hold its name is at its quota");
    default:
      return coffer_problem(error);
  }
}

}  // namespace

tl::unexpected<Problem> coffer_problem(int error) {
  switch (error) {
    case ETXTBSY:
      return problem(error, "programs have files in it mapped directly; end them first");
    case ESTALE:
      return problem(error, "the coffer has just been deleted");
    default:
      return tl::unexpected(why_not_changed(error));
  }
}

Outcome<CofferInfo> named_coffer(const ControlCall& call) {
  Volume& engine = call.request.engine();
  const Result<CofferInfo> coffer =
      engine.admin().find_coffer(call.directory, call.arguments[0]).and_then([&](CofferId id) {
        call.request.server().monitor.remember(id);
        return engine.admin().describe_coffer(id);
      });
  if (coffer) return *coffer;
  if (coffer.error() != EINVAL) return coffer_problem(coffer.error());
  return problem(EINVAL, "it is not a coffer; 'pmfusectl coffer list' names them");
}

Outcome<CofferSettings> settings_of_new_coffer(const ControlCall& call, std::size_t fixed_count) {
  const CofferSettings settings = PMFUSE_TRY(amended({}, call, fixed_count));
  if (settings.mode == CofferMode::kDirect) {
    PMFUSE_TRY(check_direct_is_served(call.request.session().options()));
  }
  return settings;
}

Json coffer_as_json(Volume& engine, const CofferInfo& coffer) {
  const Result<std::string> path = engine.admin().path_of_coffer(coffer.id);
  return info_as_json(coffer, path ? std::optional(*path) : std::nullopt);
}

Json status_as_json(const CofferStatus& coffer) {
  Json json = info_as_json(coffer.info, coffer.path);
  json["frozen"] = coffer.is_frozen;
  return json;
}

Json coffers_as_json(const PoolStatus& pool, Json (*describe)(const CofferStatus&)) {
  std::vector<Json> all(pool.coffers.size());
  std::ranges::transform(pool.coffers, all.begin(), describe);
  std::ranges::sort(all, [](const Json& a, const Json& b) { return a["path"] < b["path"]; });
  return all;
}

void announce_name_change(Session& session, Ino directory, const std::string& name) {
  session.drop_name(directory, name);
  session.expire_listing(directory);  // And the directory's link count and times.
}

Outcome<std::string> create_coffer(const ControlCall& call) {
  const Request request = call.request;
  const std::string& name = call.arguments[0];
  const CofferSettings settings = PMFUSE_TRY(settings_of_new_coffer(call, 4));
  const CallerCredentials caller = request.caller().credentials();
  Creator creator{caller.uid, caller.gid};  // An ioctl does not bring the umask.
  creator.umask = PMFUSE_TRY(number_in(call.arguments[3])) & ACCESSPERMS;
  const Result<CofferId> made = request.with_space([&] {
    return request.engine().admin().create_coffer(call.directory, name, ACCESSPERMS, creator,
                                                  settings);
  });
  const unsigned flags =
      made ? 0 : request.engine().get_attributes(call.directory).value_or(Stat{}).flags;
  if (is_in_snapshot(flags))
    return problem(EROFS,
                   "it would lie inside a snapshot, which never changes; choose another place");
  if (is_immutable(flags) && made.error() == EPERM)
    return problem(EPERM, "its directory is immutable; 'chattr -i' lifts that");
  if (!made) return why_not_created(made.error());
  announce_name_change(request.session(), call.directory, name);
  const Result<CofferInfo> coffer = request.engine().admin().describe_coffer(*made);
  if (!coffer) return coffer_problem(coffer.error());
  return text_of(coffer_as_json(request.engine(), *coffer));
}

Outcome<std::string> list_coffers(const ControlCall& call) {
  const PoolStatus pool = call.request.server().monitor.look();
  return text_of({{"coffers", coffers_as_json(pool, status_as_json)}});
}

Outcome<std::string> set_coffer(const ControlCall& call) {
  Volume& engine = call.request.engine();
  const CofferInfo before = PMFUSE_TRY(named_coffer(call));
  const CofferSettings settings = PMFUSE_TRY(amended(before.settings, call, 3));
  // The engine compacts a coffer that is over its new quota, and files just removed must not count.
  call.request.session().workers().wait_for_forgets();
  const Result<> set = engine.admin().set_coffer(before.id, settings);
  const CofferInfo after = engine.admin().describe_coffer(before.id).value_or(before);
  if (set && settings.checksums) PMFUSE_TRY(start_conversion(call, before.id));
  if (set) return text_of(coffer_as_json(engine, after));
  if (set.error() == EINVAL) {
    return problem(EINVAL, "a coffer is direct or not for life; create another and move the files");
  }
  if (set.error() == EDQUOT && after.clients != 0) {
    return problem(set.error(),
                   "it is over that quota, and its data cannot be moved while direct "
                   "clients are attached; stop them, or remove some files first");
  }
  if (set.error() != EDQUOT) return coffer_problem(set.error());
  // If the count says that it fits, some pages could not be moved.
  std::uint64_t needed = engine.admin().occupancy(before.id).map(extents_needed).value_or(0);
  if (needed <= extents_for(settings.quota_bytes)) needed = after.extents;
  return problem(EDQUOT, fmt::format("it needs {} for what it holds; remove some files first",
                                     format_size(needed * kExtentBytes)));
}

}  // namespace pmfuse
