#include "verify/crashcheck/snapshots.h"

#include <fmt/format.h>

#include "direct/daemon/shareable_coffer.h"
#include "verify/crashcheck/crash_injector.h"
#include "verify/crashcheck/inspect.h"
#include "verify/crashcheck/observe.h"
#include "verify/fsck/fsck.h"
#include "volume/reclaim/reclaim_thread.h"
#include "volume/snapshot/snapshot.h"

namespace pmfuse::crashcheck {
namespace {

constexpr std::uint64_t kSnapshotPoolBytes = 6 * kExtentBytes;

// The first page of `f` is shared, and its last is copied, since reserved space follows.
constexpr std::string_view kSourceTree =
    "mkdir /k/d; mkdir /k/d/e; create /k/d/f; append /k/d/f 5000; reserve /k/d/f 8192 4096; "
    "setxattr /k/d/f user.a 600; link /k/d/f /k/d/e/g; symlink /k/d/e/l 20";

// The clock is read between the fence of the tree and the round that names it. So this has another
// thread run that round, as a persister thread may, and its fences cannot stand in for the first.
thread_local SimulatedMedium* handed_over = nullptr;
Time hand_over_to_another_thread() {
  if (handed_over != nullptr) handed_over->act_as(handed_over->acting_thread() + 1);
  return {};
}

// What is below a path, less what differs between a snapshot and its source.
std::map<std::string, std::string> outline_of(const Tree& tree, const std::string& top) {
  std::map<std::string, std::string> outline;
  for (const auto& [path, id] : tree.paths()) {
    if (!path.starts_with(top)) continue;
    File file = tree.files.at(id);
    file.entries.clear();
    file.flags = file.reported.sectors = 0;
    std::string text = describe(file) + file.content.read(0, file.size_bytes);
    for (const auto& [name, value] : file.xattrs) text += value;
    outline[path.substr(top.size())] = text + std::to_string(file.reported.times[1]);
  }
  return outline;
}

class SnapshotCase {
 public:
  SnapshotCase(CrashInjector& injector, bool is_shared)
      : injector_(injector), medium_(injector.medium()), is_shared_(is_shared) {}

  Outcome<> check(bool is_deleting) {
    PMFUSE_TRY(injector_.reset(
        fmt::format("{}; {}", is_shared_ ? "coffer /k direct 0" : "mkdir /k", kSourceTree)));
    source_ = outline_of(injector_.tree(), "/k/d");
    if (source_.empty()) return violation("the setup has made no tree");
    PMFUSE_TRY(start());
    if (is_deleting) PMFUSE_TRY(take());
    const auto work = [&] {
      Outcome<> done = is_deleting ? delete_snapshot(*volume_, parent_, "s") : take();
      volume_.reset();
      return done;
    };
    return injector_.crash_during(
        is_deleting ? "deleting a snapshot" : "taking a snapshot", work, [&](bool returned) {
          Outcome<> verdict = check_image(returned ? std::optional(!is_deleting) : std::nullopt);
          volume_.reset();
          return verdict;
        });
  }

 private:
  Outcome<> start() {
    MountOptions options =
        without_threads({.backlog_records = 64, .cpus = 1, .atime = AtimeMode::kNever});
    options.clock = hand_over_to_another_thread;
    volume_.reset(PMFUSE_TRY(Volume::mount(medium_, options,
                                           is_shared_ ? shareable_coffers : private_coffers))
                      .release());
    parent_ = PMFUSE_TRY(must("lookup", volume_->lookup(kRootIno, "k"))).ino;
    return {};
  }

  Outcome<> take() {
    const Ino source = PMFUSE_TRY(must("lookup", volume_->lookup(parent_, "d"))).ino;
    handed_over = &medium_;
    const Outcome<SnapshotSummary> taken = take_snapshot(*volume_, source, parent_, "s");
    handed_over = nullptr;
    return taken.map([](const SnapshotSummary& /*summary*/) {});
  }

  Outcome<> check_image(std::optional<bool> must_exist) {
    PMFUSE_TRY(expect_no_fsck_errors(medium_, "in the image"));
    PMFUSE_TRY(start());
    ReclaimThread(*volume_).finish();
    const Tree tree = PMFUSE_TRY(observe(*volume_));
    const auto snapshot = outline_of(tree, "/k/s");
    const bool exists = !snapshot.empty();
    if (outline_of(tree, "/k/d") != source_) return violation("the source has changed");
    if (exists && snapshot != source_) return violation("the snapshot differs from its source");
    if (exists != must_exist.value_or(exists))
      return violation("the step has returned, and is not durable");
    if (exists) PMFUSE_TRY(check_independence());

    PMFUSE_TRY(unmount(std::move(volume_)));
    const FsckReport report = PMFUSE_TRY(fsck(medium_));
    if (!report.errors.empty()) return violation("after reclaim: " + describe(report.errors[0]));
    if (!report.was_clean || report.reclaimable_bytes != 0) return violation("space has leaked");
    return {};
  }

  Outcome<> check_independence() {
    const Ino source = PMFUSE_TRY(must("lookup", volume_->lookup(parent_, "d"))).ino;
    const Ino file = PMFUSE_TRY(must("lookup", volume_->lookup(source, "f"))).ino;
    const std::string data(5000, 'x');
    PMFUSE_TRY(must("write", volume_->write(file, 0, std::as_bytes(std::span(data)))));
    if (outline_of(PMFUSE_TRY(observe(*volume_)), "/k/s") != source_)
      return violation("a write to the source has changed the snapshot");
    return delete_snapshot(*volume_, parent_, "s");
  }

  CrashInjector& injector_;
  RewindableMedium& medium_;
  const bool is_shared_;
  std::map<std::string, std::string> source_;
  Mount volume_;
  Ino parent_ = 0;
};

}  // namespace

Outcome<> check_snapshots(const Options& options, RunCounters& counters) {
  CrashInjector injector(options, counters, kSnapshotPoolBytes);
  for (const bool is_shared : {false, true}) {
    for (const bool is_deleting : {false, true})
      PMFUSE_TRY(SnapshotCase(injector, is_shared).check(is_deleting));
  }
  return {};
}

}  // namespace pmfuse::crashcheck
