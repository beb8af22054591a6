#include "fuse/restart/commands.h"

#include <nlohmann/json.hpp>

#include "base/printable.h"
#include "fuse/restart/restarter.h"

namespace pmfuse {

Outcome<std::string> serve_restart(const ControlCall& call) {
  return std::to_string(PMFUSE_TRY(
      call.request.server().restarter->request(call.request.session(), call.arguments[0])));
}

Outcome<std::string> serve_restart_status(const ControlCall& call) {
  Restarter& restarter = *call.request.server().restarter;
  const std::optional<RestartReport> report =
      restarter.report_of(PMFUSE_TRY(number_in(call.arguments[0])));
  if (!report) return problem(ESRCH, "the pool has been unmounted meanwhile");
  if (!report->has_ended) return text_of({{"state", "running"}});
  if (report->error != 0)
    return problem(report->error, "the old daemon goes on serving, since " + report->message);
  return text_of({{"state", "finished"},
                  {"pid", getpid()},
                  {"program", printable(restarter.program())},
                  {"old_version", report->old_version},
                  {"version", PMFUSE_VERSION},
                  {"pause_seconds", std::chrono::duration<double>(report->pause).count()}});
}

}  // namespace pmfuse
