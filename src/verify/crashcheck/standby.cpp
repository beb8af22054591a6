#include "verify/crashcheck/standby.h"

#include <fmt/format.h>

#include "verify/crashcheck/crash_injector.h"
#include "verify/crashcheck/inspect.h"
#include "verify/crashcheck/observe.h"
#include "volume/reclaim/reclaim_thread.h"
#include "volume/shared_pages.h"
#include "volume/standby_pages.h"

namespace pmfuse::crashcheck {
namespace {

constexpr std::uint64_t kStandbyPoolBytes = 6 * kExtentBytes;
constexpr std::uint64_t kStandbyFileBytes = 13000;

class TwoClones {
 public:
  static Outcome<TwoClones> open(Medium& medium, bool is_shared) {
    const MountOptions options{.backlog_records = 64, .cpus = 1, .atime = AtimeMode::kNever};
    TwoClones clones;
    clones.volume_ = PMFUSE_TRY(mount(medium, options, is_shared));
    clones.directory_ = PMFUSE_TRY(must("lookup", clones.volume_->lookup(kRootIno, "k"))).ino;
    return clones;
  }

  // One standby page is given back, two are used, and one is left for the end.
  Outcome<> move_to_standby() {
    const Ino file = PMFUSE_TRY(must("lookup", volume_->lookup(directory_, "b"))).ino;
    StandbyPages standby(*volume_, file);
    PMFUSE_TRY(must("setting aside", standby.set_aside({0, 4 * kPageBytes})));
    standby.release({kPageBytes, 2 * kPageBytes});
    const FileRange used{2 * kPageBytes, 4 * kPageBytes};
    PMFUSE_TRY(must("using standby pages", standby.use(used)));
    standby.release_all();
    PMFUSE_TRY(must("sync", volume_->sync()));
    return has_shared_pages(*volume_, file, used) ? violation("the pages are still shared")
                                                  : Outcome<>();
  }

  // What both files hold, and how many pages are free once they have gone.
  using Remains = std::pair<std::string, std::uint64_t>;
  Outcome<Remains> read_and_remove() {
    ReclaimThread(*volume_).finish();
    std::string content;
    for (const char* const name : {"a", "b"}) {
      const Ino file = PMFUSE_TRY(must("lookup", volume_->lookup(directory_, name))).ino;
      std::string bytes(2 * kStandbyFileBytes, '\0');
      const auto buffer = std::as_writable_bytes(std::span(bytes));
      content += bytes.substr(0, PMFUSE_TRY(must("read", volume_->read(file, 0, buffer))));
      volume_->forget(file);
      PMFUSE_TRY(must("unlink", volume_->unlink(directory_, name)));
    }
    PMFUSE_TRY(must("sync", volume_->sync()));
    const Space space = PMFUSE_TRY(must("statfs", volume_->space(directory_)));
    PMFUSE_TRY(unmount(std::move(volume_)));
    return Remains{content, space.free_pages};
  }

 private:
  Mount volume_;
  Ino directory_ = 0;
};

Outcome<> check_standby_in(CrashInjector& injector, bool is_shared) {
  RewindableMedium& medium = injector.medium();
  const std::string setup =
      fmt::format("{0}; create /k/a; append /k/a {1}; create /k/b; copy /k/a /k/b 0 0 {1}",
                  is_shared ? "coffer /k direct 0" : "mkdir /k", kStandbyFileBytes);
  const auto remains = [&]() -> Outcome<TwoClones::Remains> {
    return PMFUSE_TRY(TwoClones::open(medium, is_shared)).read_and_remove();
  };
  PMFUSE_TRY(injector.reset(setup));
  const TwoClones::Remains expected = PMFUSE_TRY(remains());
  PMFUSE_TRY(injector.reset(setup));
  const auto work = [&]() -> Outcome<> {
    return PMFUSE_TRY(TwoClones::open(medium, is_shared)).move_to_standby();
  };
  return injector.crash_during(
      "moving to standby pages", work, [&](bool /*returned*/) -> Outcome<> {
        PMFUSE_TRY(expect_no_fsck_errors(medium, "in the image"));
        const TwoClones::Remains found = PMFUSE_TRY(remains());
        if (found.first != expected.first) return violation("a file has changed");
        if (found.second != expected.second) return violation("not all the space has come back");
        return expect_no_fsck_errors(medium, "once the files have been removed");
      });
}

}  // namespace

Outcome<> check_standby_pages(const Options& options, RunCounters& counters) {
  CrashInjector injector(options, counters, kStandbyPoolBytes);
  for (const bool is_shared : {false, true}) PMFUSE_TRY(check_standby_in(injector, is_shared));
  return {};
}

}  // namespace pmfuse::crashcheck
