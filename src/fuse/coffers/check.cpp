// Checking and repairing one coffer while the others serve.

#include <algorithm>
#include <set>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/log.h"
#include "base/memory.h"
#include "fuse/coffers/commands.h"
#include "fuse/coffers/users.h"
#include "fuse/services.h"
#include "verify/fsck/report/report.h"

namespace pmfuse {
namespace {

// A check takes memory in proportion to the coffer, and can be dropped at any point. A repair must
// finish, and follows a check that found enough.
Outcome<FsckReport> check_within_memory(const HeldCoffer& coffer, const FsckOptions& options) {
  try {
    const MayFail may_fail;
    return fsck_coffer(coffer, options);
  } catch (const std::bad_alloc&) {
    return out_of_memory();
  }
}

Outcome<FsckReport> hold_and_check(Volume& engine, CofferId id, const FsckOptions& options) {
  const bool may_change = options.mode == FsckMode::kRepair;
  Outcome<FsckReport> report;
  const Result<> held = engine.admin().hold_coffer(id, may_change, [&](const HeldCoffer& coffer) {
    report = may_change ? fsck_coffer(coffer, options) : check_within_memory(coffer, options);
    return may_change && (!report || report->modified);  // One that failed may have written.
  });
  if (held) return report;
  return coffer_problem(held.error());
}

struct NamedInode {
  auto operator<=>(const NamedInode&) const = default;

  Ino directory;
  std::string name;
  Ino ino;
};

// As far as damage lets them be read. Inodes that are not directories have none.
std::set<NamedInode> names_in(Volume& engine, const std::vector<Ino>& inodes) {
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
std::vector<Ino> known_to_kernel(Volume& engine, const CofferInfo& coffer) {
  std::vector<Ino> inodes = engine.admin().held_inodes(coffer.id);
  if (std::ranges::count(inodes, coffer.root) == 0) inodes.push_back(coffer.root);
  return inodes;
}

// The kernel may hold anything that the repair has changed. Dropping a name disturbs those who are
// using it, so only names that differ are dropped, and those that nobody uses.
Outcome<FsckReport> repair(const ControlCall& call, const CofferInfo& coffer,
                           const std::string& name, FsckOptions options) {
  Volume& engine = call.request.engine();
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
  call.request.server().services->restart_reclaim();  // No cached page needs its space now.

  // This is for names that the kernel had cached before damage hid them.
  session.prune(std::vector<fuse_ino_t>(held.begin(), held.end()));
  if (name != "." && !find_user(engine, session.device_number(), coffer.id) &&
      engine.admin().find_coffer(call.directory, name) == coffer.id) {
    session.drop_name(call.directory, name);
  }
  if (report) {
    log(LogLevel::kWarning, "repaired the coffer {}: {} error(s) found, {} left",
        printable(options.coffer_path), report->errors.size(), report->errors_left.size());
  }
  return report;
}

// `name` is the coffer's entry in the call's directory, or "." if the caller gave none.
Outcome<std::string> check_as_asked(const ControlCall& call, const CofferInfo& coffer,
                                    const std::string& name) {
  Volume& engine = call.request.engine();
  const FsckOptions options{.coffer_path = engine.admin().path_of_coffer(coffer.id).value_or(
                                name == "." ? fmt::format("coffer {}", coffer.id) : name)};
  // A repair disturbs the coffer's users, so a sound one is only ever read.
  FsckReport report = PMFUSE_TRY(hold_and_check(engine, coffer.id, options));
  if (call.arguments[1] != "repair") {
    if (!report.errors.empty() && report.advice.empty()) {
      report.advice = "run 'pmfusectl coffer check --repair' to mend it";
    } else if (coffer.state != CofferState::kServing && report.advice.empty()) {
      report.advice = "an earlier error has stopped it; run 'pmfusectl coffer check --repair'";
    }
  } else if (!report.errors.empty() || coffer.state != CofferState::kServing) {
    report = PMFUSE_TRY(repair(call, coffer, name, options));
  }

  const CofferInfo after = engine.admin().describe_coffer(coffer.id).value_or(coffer);
  Json json = coffer_as_json(engine, after);
  json.update(json_of(report));
  json["text"] = findings_text(report) + summary_text(options.coffer_path, report);
  return text_of(json);
}

}  // namespace

Outcome<std::string> check_coffer(const ControlCall& call) {
  return check_as_asked(call, PMFUSE_TRY(named_coffer(call)), call.arguments[0]);
}

Outcome<std::string> check_coffer_by_id(const ControlCall& call) {
  const std::uint64_t number = PMFUSE_TRY(number_in(call.arguments[0]));
  const auto id = static_cast<CofferId>(number);
  if (id != number) return coffer_problem(ESTALE);
  call.request.server().monitor.remember(id);
  const Result<CofferInfo> coffer = call.request.engine().admin().describe_coffer(id);
  if (!coffer) return coffer_problem(coffer.error());
  return check_as_asked(call, *coffer, ".");
}

}  // namespace pmfuse
