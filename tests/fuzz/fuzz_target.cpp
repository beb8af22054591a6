// Whatever a pool holds: nothing crashes or hangs; a check and a read-only mount write nothing; the
// engine meets no damage where fsck finds none; a repair leaves a pool that works, and is clean but
// for lost data; and damaged data that has a checksum is never served.
#include "fuzz/fuzz_target.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/cpu.h"
#include "base/log.h"
#include "fsck/run_fsck.h"
#include "fuzz/mutations.h"
#include "verify/fsck/checking/faults.h"
#include "verify/inspect/inspect.h"
#include "volume/mapping/mapping.h"
#include "volume/reclaim/reclaim_thread.h"
#include "volume/snapshot/snapshot.h"

namespace pmfuse {
namespace {

constexpr std::size_t kMutationsMax = 32;

std::string messages;  // What the engine and fsck have said about this input.

void tell(const std::vector<Finding>& errors) {
  for (const Finding& error : errors) messages += "fsck: " + describe(error) + "\n";
}

void require(bool is_kept, std::string_view promise) {
  if (is_kept) return;
  fmt::print(stderr, "{}broken promise: {}\n", messages, promise);
  std::abort();
}

void require_none(const std::vector<Finding>& errors, std::string_view promise) {
  tell(errors);
  require(errors.empty(), promise);
}

// A little of every operation. Any of them may fail.
void change_coffers(Volume& engine) {
  for (const char* path : {"/direct", "/box/dir/inner", "/again"}) {
    if (const Result<Ino> ino = find_path(engine, path))
      std::ignore = put_file(engine, *ino, "fuzz", "text");
  }
  for (const CofferInfo& coffer : engine.admin().list_coffers()) {
    std::ignore = engine.admin().path_of_coffer(coffer.id);
    std::ignore = engine.admin().set_coffer(coffer.id, {.mode = coffer.settings.mode});
  }
  std::ignore = engine.admin().create_coffer(kRootIno, "brief", 0755, {}, {});
  std::ignore = engine.admin().delete_coffer(kRootIno, "brief", /*force=*/true);
}

void change_files(Volume& engine, const std::string& prefix) {
  const Ino top = find_path(engine, prefix).value_or(kRootIno);
  const auto at = [&](std::string_view path, const auto& operation) {
    if (const Result<Ino> ino = find_path(engine, prefix + std::string(path)))
      std::ignore = operation(*ino);
  };
  const std::string text = pattern_for("fuzz", 2 * kPageBytes);
  const auto bytes = std::as_bytes(std::span(text));
  at("/small", [&](Ino ino) { return engine.write(ino, 50, bytes); });
  at("/big", [&](Ino ino) { return engine.write(ino, 33 * kPageBytes + 9, bytes); });
  at("/big", [&](Ino ino) {
    return engine.allocate(ino, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 100, 20'000);
  });
  at("/reserved", [&](Ino ino) { return engine.write(ino, 6000, bytes); });
  at("/sparse", [&](Ino ino) { return engine.set_attributes(ino, {.size_bytes = 10}); });
  at("/attrs", [&](Ino ino) { return engine.set_xattr(ino, "user.slot", text); });
  at("/attrs", [&](Ino ino) { return engine.remove_xattr(ino, "user.paged"); });
  at("/many", [&](Ino ino) { return put_file(engine, ino, "new", text); });
  at("/page", [&](Ino ino) { return engine.link(ino, top, "third"); });
  at("/page", [&](Ino ino) { return engine.fsync(ino); });
  at("/dir", [&](Ino ino) { return engine.rename(ino, "sub", top, "empty"); });
  at("/many", [&](Ino ino) { return engine.rename(top, "dir", ino, "dir"); });
  at("/many", [&](Ino ino) { return engine.rename(ino, "f1", ino, "f2"); });
  at("/empty/deep", [&](Ino ino) { return engine.fsync(ino); });
  at("/empty", [&](Ino ino) { return engine.unlink(ino, "deep"); });
  std::ignore = engine.rmdir(top, "empty");
  for (const char* name : {"big", "attrs", "longlink", "page"})
    std::ignore = engine.unlink(top, name);
  std::ignore = engine.space();
}

// Shares pages in any sample, and changes what is shared in those that have some.
void change_shared_files(Volume& engine, const std::string& prefix) {
  const Ino top = find_path(engine, prefix).value_or(kRootIno);
  const auto at = [&](std::string_view path, const auto& operation) {
    if (const Result<Ino> ino = find_path(engine, prefix + std::string(path)))
      std::ignore = operation(*ino);
  };
  const auto bytes = std::as_bytes(std::span("fuzz"));
  for (const char* path : {"/big", "/source"})
    std::ignore = clone_file(engine, prefix + path, top, "copy");
  for (const char* path : {"/source", "/sole", "/live/file", "/plain"})
    at(path, [&](Ino ino) { return engine.write(ino, 7, bytes); });
  at("/dir/clone", [&](Ino ino) { return engine.set_attributes(ino, {.size_bytes = 9000}); });
  at("/sole", [&](Ino ino) { return engine.allocate(ino, 0, 0, 3 * kPageBytes); });
  at("/dir", [&](Ino ino) { return take_snapshot(engine, ino, top, "tuesday"); });
  at("/backups", [&](Ino ino) { return delete_snapshot(engine, ino, "monday"); });
  std::ignore = list_snapshots(engine, top);
  std::ignore = engine.unlink(top, "source");
}

void change_whole_files(Volume& engine) {
  const auto at = [&](std::string_view path, const auto& operation) {
    if (const Result<Ino> ino = find_path(engine, path)) std::ignore = operation(*ino);
  };
  const auto write = [&](Ino ino, std::uint64_t offset) {
    return engine.write(ino, offset, std::as_bytes(std::span("fuzz")));
  };
  const auto map_briefly = [&](Ino ino) {
    if (map_file(engine, ino, {0, kExtentBytes})) {
      std::ignore = find_mapped_pieces(engine, ino, {0, kExtentBytes}, SIZE_MAX);
      std::ignore = engine.allocate(ino, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 100, 20'000);
    }
    return end_mappings(engine, ino);
  };
  at("/whole", [&](Ino ino) { return write(ino, kPunchedAt); });
  at("/dir/whole", [&](Ino ino) { return write(ino, kExtentBytes - 100); });
  at("/paged", [&](Ino ino) { return write(ino, 5 * kPageBytes); });
  at("/whole", map_briefly);
  at("/huge", map_briefly);
  at("/whole", [&](Ino ino) { return engine.set_attributes(ino, {.size_bytes = kMarkBytes}); });
  at("/pen", [&](Ino ino) { return engine.unlink(ino, "whole"); });
}

// Returns true if the engine met no damage.
bool use(Medium& medium, bool read_only, bool reclaim_first) {
  const auto engine = Volume::mount(medium, sample_options(read_only));
  if (!engine) return false;
  ReclaimThread reclaimer(**engine);
  if (reclaim_first) reclaimer.finish();
  if (read_only) {
    const Snapshot tree = read_tree(**engine);
    return std::ranges::none_of(tree, [](const auto& file) { return file.second.error == EIO; });
  }
  if (medium.size_bytes() == kWholeSampleBytes) {
    change_whole_files(**engine);
  } else {
    const bool has_coffers = medium.size_bytes() > kSampleBytes;
    if (has_coffers) change_coffers(**engine);
    change_shared_files(**engine, has_coffers ? "/box" : "");
    change_files(**engine, has_coffers ? "/box" : "");
  }
  reclaimer.finish();
  for (const CofferInfo& coffer : (*engine)->admin().list_coffers())
    std::ignore = (*engine)->admin().compact(coffer.id);
  return (*engine)->sync() && !(*engine)->statistics().stopped;
}

// Repairs each coffer in turn, while the pool is mounted. A repair need not succeed, but must do no
// harm.
void repair_online(SimulatedMedium& medium, bool is_sound) {
  const auto engine = Volume::mount(medium, sample_options());
  if (!engine) return;
  for (const CofferInfo& coffer : (*engine)->admin().list_coffers()) {
    std::ignore =
        (*engine)->admin().hold_coffer(coffer.id, /*may_change=*/true, [&](const HeldCoffer& held) {
          const Outcome<FsckReport> report = fsck_coffer(held, {.mode = FsckMode::kRepair});
          if (!report) return true;
          tell(report->errors);
          if (report->modified) messages += "(repaired online)\n";
          if (report->modified) tell(report->errors_left);
          require(!is_sound || !report->modified, "a coffer of a sound pool needs no repair");
          require(report->advice.find("take hold") == std::string::npos,
                  "an online repair takes hold");
          return report->modified;
        });
  }
}

void try_pool(SimulatedMedium& medium, bool write_first, bool reclaim_first, bool online_first) {
  std::ignore = inspect_pool(medium, 10);
  for (const char* path : {"/many", "/big", "/attrs", "/box/many", "/box/dir/inner/..", "/box/big",
                           "/whole", "/huge", "/dir/clone"}) {
    std::ignore = inspect_path(medium, path, 0);
  }
  medium.discard_private();
  const std::uint64_t stores = medium.shared_stores();
  const Outcome<FsckReport> found = fsck(medium);
  medium.discard_private();
  const bool is_readable = use(medium, /*read_only=*/true, reclaim_first);
  medium.discard_private();
  require(medium.shared_stores() == stores, "a check and a read-only mount write nothing");
  const bool is_sound = found && found->errors.empty() && !medium.is_lost(0, medium.size_bytes());
  require(is_readable || !is_sound, "a sound pool can be read");
  fuzz_counts.found_damaged += is_sound ? 0 : 1;
  fuzz_counts.gave_eio += is_readable ? 0 : 1;

  if (write_first) {
    const bool is_writable = use(medium, /*read_only=*/false, reclaim_first);
    medium.discard_private();  // A marked pool is mounted read-only.
    require(is_writable || !is_sound, "a sound pool can be changed");
  }
  if (!found) return;
  if (online_first) repair_online(medium, is_sound);
  medium.discard_private();
  const Outcome<FsckReport> repaired = fsck(medium, {.mode = FsckMode::kRepair});
  if (medium.is_lost(0, medium.size_bytes())) return;
  require(repaired.has_value(), "a pool that can be checked can be repaired");
  if (is_sound) require_none(repaired->errors, "a sound pool stays sound");
  tell(repaired->errors);
  messages += "(repaired)\n";
  if (repaired->advice.find("upgrade") != std::string::npos) return;

  std::vector<Finding> left = check(medium).errors;
  const bool is_full = repaired->advice.find("too full") != std::string::npos;
  if (is_full)
    std::erase_if(left, [](const Finding& error) { return error.kind == FindingKind::kCutOff; });
  const bool has_lost_data = std::erase_if(left, is_lost_data) != 0;
  require_none(left, "a repaired pool is clean");
  if (is_sound) return;
  ++fuzz_counts.repaired;
  require(use(medium, /*read_only=*/true, false) || has_lost_data, "a repaired pool can be read");
  require(use(medium, /*read_only=*/false, false), "a repaired pool can be changed");
  if (is_full) return;
  left = check(medium).errors;
  // A damaged target can be corrected once its page is no longer shared.
  std::erase_if(left, [&](const Finding& error) {
    return has_lost_data && (is_lost_data(error) || fault::kTargetByte.is(error));
  });
  require_none(left, "a repaired pool stays clean");
}

// For a sample in which all data has checksums, and nothing else is damaged.
void require_no_wrong_data(Sample sample, SimulatedMedium& medium) {
  const Snapshot truth = read_tree(*sample_image(sample).restore());
  for (const bool is_repaired : {false, true}) {
    if (is_repaired) repair(medium);
    for (const auto& [path, state] : read_tree(medium)) {
      fuzz_counts.refused_data += state.error == EIO ? 1 : 0;
      require(state.error == EIO || !truth.contains(path) || state.data == truth.at(path).data,
              "damaged data is never served");
    }
  }
}

}  // namespace
}  // namespace pmfuse

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace pmfuse;  // NOLINT(google-build-using-namespace)
  if (size == 0) return 0;
  pretend_cpu(0);
  messages.clear();
  set_log_sink([](LogLevel, std::string_view line) { messages.append(line).append("\n"); });
  static const std::array mutators = {Mutator(Sample::kClean),          Mutator(Sample::kCrashed),
                                      Mutator(Sample::kFull),           Mutator(Sample::kCoffers),
                                      Mutator(Sample::kCoffersCrashed), Mutator(Sample::kWhole),
                                      Mutator(Sample::kMappedCrashed),  Mutator(Sample::kShared),
                                      Mutator(Sample::kSharedCrashed)};
  // The full pool is the slowest by far, and those with whole extents come next.
  constexpr std::array<std::size_t, 16> kSamples = {3, 4, 3, 4, 7, 8, 5, 6, 0, 1, 0, 1, 7, 8, 7, 2};
  const auto sample = static_cast<Sample>(kSamples[data[0] % kSamples.size()]);

  std::vector<Mutation> mutations(std::min((size - 1) / sizeof(Mutation), kMutationsMax));
  std::copy_n(data + 1, mutations.size() * sizeof(Mutation),
              reinterpret_cast<std::uint8_t*>(mutations.data()));
  const auto damaged = [&] {
    auto medium = sample_image(sample).restore();
    for (const Mutation& mutation : mutations)
      mutators[static_cast<std::size_t>(sample)].apply(mutation, *medium);
    return medium;
  };
  // A crash or a mapping may leave a page with no checksum.
  const bool is_all_checked =
      sample == Sample::kClean || sample == Sample::kCoffers || sample == Sample::kShared;
  if (is_all_checked && std::ranges::all_of(mutations, Mutator::aims_at_data))
    require_no_wrong_data(sample, *damaged());
  try_pool(*damaged(), (data[0] & 0x10) != 0, (data[0] & 0x20) != 0, (data[0] & 0xc0) == 0);
  return 0;
}
