// Dissolving a coffer. Names, numbers and attributes all stay, so the kernel need not be told.

#include "volume/dissolve.h"

#include <nlohmann/json.hpp>

#include "fuse/coffers/commands.h"
#include "fuse/scrub.h"

namespace pmfuse {

Outcome<std::string> serve_dissolve_coffer(const ControlCall& call) {
  Volume& engine = call.request.engine();
  Session& session = call.request.session();
  const std::string& name = call.arguments[0];
  const CofferInfo coffer = PMFUSE_TRY(named_coffer(call));
  if (coffer.parent == coffer.id) return problem(EBUSY, "the root coffer is the pool itself");
  if (name == ".") return problem(EBUSY, "it is a mount point here; name it in the pool's mount");
  if (session.options().read_only) return coffer_problem(EROFS);
  call.request.server().monitor.remember(coffer.parent);
  session.workers().expect_to_block();
  const std::unique_lock no_scrub = PMFUSE_TRY(keep_scrubs_away(call));
  Json json = coffer_as_json(engine, coffer);

  const auto dissolve = [&] {
    // A snapshot flushes and watches the files of one coffer, and would miss any that joined it.
    const std::scoped_lock no_snapshot(call.request.server().snapshot_mutex);
    return dissolve_coffer(engine, call.directory, name);
  };
  Outcome<> done = dissolve();
  if (!done && call.request.has_found_space_after(Result<>(refuse(done.error().error))))
    done = dissolve();
  PMFUSE_TRY(done);
  json["state"] = "dissolved";
  const Result<CofferInfo> parent = engine.admin().describe_coffer(coffer.parent);
  const bool must_convert = parent && parent->settings.checksums != coffer.settings.checksums;
  // Without a thread for that, the files keep what they have, which is sound.
  json["converting"] = must_convert && start_conversion(call, coffer.parent).has_value();
  return text_of(json);
}

}  // namespace pmfuse
