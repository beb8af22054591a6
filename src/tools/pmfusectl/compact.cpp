// pmfusectl compact: packs coffers' data, and gives the extents that it empties back to the pool.

#include "base/log.h"
#include "base/sizes.h"
#include "tools/cli/command_line.h"
#include "tools/pmfusectl/answer.h"
#include "tools/pmfusectl/command.h"
#include "tools/pmfusectl/paths.h"

namespace pmfuse {
namespace {

// The daemon works in short steps, so that this program can be interrupted.
Outcome<Json> compact_in_steps(const std::string& path) {
  PMFUSE_TRY(check_mount_is_writable(path));
  std::uint64_t moved_bytes = 0;
  std::uint64_t returned_bytes = 0;
  std::optional<std::uint64_t> bytes_at_start;
  while (true) {
    const Json step = PMFUSE_TRY(ask_for_json(path, {kCompactCommand}));
    const auto count = [&](const char* name) { return step.value(name, std::uint64_t{0}); };
    if (!bytes_at_start) bytes_at_start = count("allocated_bytes");
    moved_bytes += count("moved_bytes");
    returned_bytes += count("returned_bytes");
    // Busy writers could make work for ever.
    if (!step.value("is_done", true) && returned_bytes < *bytes_at_start) continue;
    return Json{{"moved_bytes", moved_bytes},
                {"returned_bytes", returned_bytes},
                {"busy_extents", count("busy_extents")},
                {"skipped", step.value("skipped", Json::array())}};
  }
}

int run_compact(int argc, const char* const* argv) {
  std::string path;
  bool as_json = false;
  CommandLine line(
      "pmfusectl compact",
      "Move the data out of sparse extents, and give those back to the pool. The files "
      "stay in use meanwhile.");
  line.flag("--json", as_json, "Print one JSON object");
  line.required("PATH", path, "A directory: compact its coffer, and all coffers inside that one");
  if (const auto status = line.parse(argc, argv)) return *status;

  const Outcome<Json> done = compact_in_steps(path);
  if (!done) return report_failure(done.error(), as_json);
  if (as_json) {
    print_answer(*done);
  } else {
    fmt::print("Moved {} and gave {} back to the pool\n", format_size(done->at("moved_bytes")),
               format_size(done->at("returned_bytes")));
    if (const std::uint64_t busy = done->at("busy_extents"); busy != 0) {
      fmt::print("Left {} extent(s) whose files were busy or unreadable\n", busy);
    }
  }
  for (const Json& coffer : done->at("skipped")) {
    log(LogLevel::kError, "skipped the coffer {}: {}", field_text("path", coffer.at("path")),
        coffer.value("reason", ""));
  }
  return done->at("skipped").empty() ? 0 : 1;
}

const Command kCompact("compact", "Give a mount's sparse extents back to the pool", run_compact);

}  // namespace
}  // namespace pmfuse
