// Checking and repairing one coffer while the others serve.

#include <algorithm>
#include <set>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "base/log.h"
#include "check/report/report.h"
#include "fuse/coffers/commands.h"
#include "fuse/coffers/users.h"

namespace pmfuse {
namespace {

Outcome<FsckReport> hold_and_check(Engine& engine, CofferId id, const FsckOptions& options) {
  const bool may_change = options.mode == FsckMode::kRepair;
  Outcome<FsckReport> report;
  const Result<> held = engine.hold_coffer(id, may_change, [&](const HeldCoffer& coffer) {
    report = fsck_coffer(coffer, options);
    return may_change && (!report || report->modified);  // One that failed may have written.
  });
  if (held) return report;
  if (held.error() != EBUSY) return coffer_problem(held.error());
  return problem(EBUSY, "it needs a repair, but direct clients are attached; stop them first");
}

struct NamedInode {
  auto operator<=>(const NamedInode&) const = default;

  Ino directory;
  std::string name;
  Ino ino;
};

// As far as damage lets them be read. Inodes that are not directories have none.
std::set<NamedInode> names_in(Engine& engine, const std::vector<Ino>& inodes) {
  std::set<NamedInode> names;
  for (const Ino directory : inodes) {
    const auto add = [&](const DirectoryEntry& entry) {
      if (entry.name != "." && entry.name != "..") {
        names.insert({directory, std::string(entry.name), entry.ino});
      }
      return true;
    };
    std::ignore = engine.read_directory(directory, 0, add, /*keep_times=*/true);
  }
  return names;
}

// The kernel always has the mount's root, without a reference.
std::vector<Ino> known_to_kernel(Engine& engine, const CofferInfo& coffer) {
  std::vector<Ino> inodes = engine.held_inodes(coffer.id);
  if (std::ranges::count(inodes, coffer.root) == 0) inodes.push_back(coffer.root);
  return inodes;
}

// The kernel may hold anything that the repair has changed. Dropping a name disturbs those who are
// using it, so only names that differ are dropped, and those that nobody uses.
Outcome<FsckReport> repair(const ControlCall& call, const CofferInfo& coffer, FsckOptions options) {
  Engine& engine = call.request.engine();
  Session& session = call.request.session();
  const std::vector<Ino> held_before = known_to_kernel(engine, coffer);
  const std::set<NamedInode> before = names_in(engine, held_before);
  options.mode = FsckMode::kRepair;
  Outcome<FsckReport> report = hold_and_check(engine, coffer.id, options);
  if (report && !report->modified) return report;

  std::vector<Ino> held = known_to_kernel(engine, coffer);
  std::vector<NamedInode> changed;
  std::ranges::set_symmetric_difference(before, names_in(engine, held),
                                        std::back_inserter(changed));
  for (const NamedInode& entry : changed) session.drop_name(entry.directory, entry.name);
  held.insert(held.end(), held_before.begin(), held_before.end());
  std::ranges::sort(held);
  held.erase(std::unique(held.begin(), held.end()), held.end());
  for (const Ino ino : held) session.drop_pages(ino);

  // This is for names that the kernel had cached before damage hid them.
  session.prune(held);
  const std::string& name = call.arguments[0];
  if (name != "." && !find_user(engine, session.device_number(), coffer.id) &&
      engine.find_coffer(call.directory, name) == coffer.id) {
    session.drop_name(call.directory, name);
  }
  if (report) {
    log(LogLevel::kWarning, "repaired the coffer {}: {} error(s) found, {} left",
        printable(options.coffer_path), report->errors.size(), report->errors_left.size());
  }
  return report;
}

}  // namespace

Outcome<std::string> check_coffer(const ControlCall& call) {
  Engine& engine = call.request.engine();
  const CofferInfo coffer = PMFUSE_TRY(named_coffer(call));
  const FsckOptions options{.coffer_path =
                                engine.path_of_coffer(coffer.id).value_or(call.arguments[0])};
  // A repair disturbs the coffer's users, so a sound one is only ever read.
  FsckReport report = PMFUSE_TRY(hold_and_check(engine, coffer.id, options));
  if (call.arguments[1] != "repair") {
    if (!report.errors.empty() && report.advice.empty()) {
      report.advice = "run 'pmfusectl coffer check --repair' to mend it";
    }
  } else if (!report.errors.empty() || coffer.state != CofferState::kServing) {
    report = PMFUSE_TRY(repair(call, coffer, options));
  }

  const CofferInfo after = engine.describe_coffer(coffer.id).value_or(coffer);
  Json json = coffer_as_json(engine, after);
  json.update(json_of(report));
  json["text"] = findings_text(report) + summary_text(options.coffer_path, report);
  return text_of(json);
}

}  // namespace pmfuse
