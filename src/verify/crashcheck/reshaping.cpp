#include "verify/crashcheck/reshaping.h"

#include <fmt/format.h>

#include "direct/daemon/shareable_coffer.h"
#include "verify/crashcheck/crash_injector.h"
#include "verify/crashcheck/inspect.h"
#include "verify/crashcheck/observe.h"
#include "verify/fsck/fsck.h"
#include "volume/reclaim/reclaim_thread.h"

namespace pmfuse::crashcheck {
namespace {

constexpr std::uint64_t kReshapedPoolBytes = 10 * kExtentBytes;
constexpr MountOptions kReshapingMount{
    .backlog_records = 16, .cpus = 1, .atime = AtimeMode::kNever};

// Everything but inode numbers, and whether /p/d is a coffer.
std::map<std::string, std::string> lasting_part_of(const Tree& tree) {
  std::map<std::string, std::string> outline;
  std::map<FileId, std::string> first_names;
  for (const auto& [path, id] : tree.paths()) {
    File file = tree.files.at(id);
    file.entries.clear();
    std::string text = first_names.try_emplace(id, path).first->second;
    if (path == "/p/d") file.settings = {};
    if (path != "/p/d" && tree.is_coffer(id)) text += " is a coffer";
    text += describe(file) + file.content.read(0, file.size_bytes);
    for (const auto& [name, value] : file.xattrs) text += value;
    for (const std::int64_t time : file.reported.times) text += fmt::format(" {}", time);
    outline[path] = text;
  }
  return outline;
}

class ReshapingCase {
 public:
  ReshapingCase(const Reshaping& reshaping, const Options& options, RunCounters& counters)
      : reshaping_(reshaping),
        mounts_to_cut_(options.soak ? 24 : 3),
        injector_(options, counters, kReshapedPoolBytes),
        medium_(injector_.medium()) {}

  Outcome<> check() {
    PMFUSE_TRY(injector_.reset(reshaping_.setup));
    before_ = lasting_part_of(injector_.tree());
    was_coffer_ = injector_.tree().is_coffer(injector_.tree().find("/p/d").value());
    Mount volume = PMFUSE_TRY(mount(medium_, kReshapingMount, reshaping_.is_parent_shared));
    const Ino parent = PMFUSE_TRY(must("lookup", volume->lookup(kRootIno, "p"))).ino;
    if (reshaping_.is_parent_shared)
      PMFUSE_TRY(must("sharing", share_coffer(*volume, volume->coffer_of(parent))));
    const auto work = [&] {
      Outcome<> done = reshaping_.change(*volume, parent);
      volume.reset();
      return done;
    };
    return injector_.crash_during(reshaping_.what, work, [&](bool returned) -> Outcome<> {
      std::optional<bool> has_changed = returned ? std::optional(true) : std::nullopt;
      PMFUSE_TRY(check_other_readers(has_changed));
      return check_image(has_changed);
    });
  }

 private:
  // `has_changed` is what an earlier reader found, if there was one.
  Outcome<> judge(const Tree& tree, std::optional<bool>& has_changed) const {
    if (lasting_part_of(tree) != before_) return violation("a file has changed");
    const bool found = tree.is_coffer(tree.find("/p/d").value()) != was_coffer_;
    if (has_changed.value_or(found) != found)
      return violation(found ? "the change has appeared late" : "the change has been lost");
    has_changed = found;
    return {};
  }

  Outcome<> check_other_readers(std::optional<bool>& has_changed) {
    const Tree tree = PMFUSE_TRY(observe_read_only(medium_));
    PMFUSE_TRY(judge(tree, has_changed));
    const RewindableMedium::Checkpoint image = medium_.save();
    const FsckReport report = PMFUSE_TRY(fsck(medium_, {.mode = FsckMode::kPreen}));
    if (!report.errors.empty()) return violation("a repair finds: " + describe(report.errors[0]));
    PMFUSE_TRY(check_image(has_changed));
    medium_.rewind(image);

    if (!*has_changed || mounts_to_cut_-- <= 0) return {};
    const auto start = [&] { return mount(medium_, kReshapingMount).map([](Mount) {}); };
    PMFUSE_TRY(injector_.crash_during("mounting after that", start,
                                      [&](bool) { return check_image(has_changed); }));
    medium_.rewind(image);
    return {};
  }

  Outcome<> check_image(std::optional<bool> has_changed) {
    PMFUSE_TRY(expect_no_fsck_errors(medium_, "in the image"));
    Mount volume = PMFUSE_TRY(mount(medium_, kReshapingMount));
    ReclaimThread(*volume).finish();
    const Tree tree = PMFUSE_TRY(observe(*volume));
    PMFUSE_TRY(judge(tree, has_changed));
    PMFUSE_TRY(unmount(std::move(volume)));

    const FsckReport report = PMFUSE_TRY(fsck(medium_));
    if (!report.errors.empty()) return violation("after reclaim: " + describe(report.errors[0]));
    if (!report.was_clean || report.reclaimable_bytes != 0) return violation("space has leaked");
    return {};
  }

  const Reshaping& reshaping_;
  int mounts_to_cut_;  // Those of the first images that have the change, and so the most to do.
  CrashInjector injector_;
  RewindableMedium& medium_;
  std::map<std::string, std::string> before_;
  bool was_coffer_ = false;
};

}  // namespace

const std::string_view kReshapedTree =
    "mkdir /p/d/e; create /p/d/f; append /p/d/f 5000; reserve /p/d/f 8192 4096; "
    "setxattr /p/d user.a 600; link /p/d/f /p/d/e/g; symlink /p/d/e/l 20; create /p/d/c; "
    "copy /p/d/f /p/d/c 0 0 4096; coffer /p/d/e/k async 0; create /p/d/e/k/a";

Outcome<> check_reshaping(const Reshaping& reshaping, const Options& options,
                          RunCounters& counters) {
  return ReshapingCase(reshaping, options, counters).check();
}

}  // namespace pmfuse::crashcheck
