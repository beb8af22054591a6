#include "verify/crashcheck/restart_cases.h"

#include <unistd.h>

#include <fmt/format.h>

#include "direct/daemon/handover.h"
#include "verify/crashcheck/crash_injector.h"
#include "verify/crashcheck/inspect.h"
#include "verify/crashcheck/observe.h"
#include "verify/fsck/fsck.h"
#include "volume/reclaim/reclaim_thread.h"

namespace pmfuse::crashcheck {
namespace {

constexpr std::uint64_t kRestartPoolBytes = 6 * kExtentBytes;
constexpr std::size_t kRestartPieceBytes = 5000;

// Appends a piece to a log before the restart and one after it, and then renames the log.
class RestartedMount {
 public:
  RestartedMount(RewindableMedium& medium, bool is_shared)
      : medium_(medium), is_shared_(is_shared) {}

  Outcome<> work_and_restart() {
    PMFUSE_TRY(open());
    log_ = PMFUSE_TRY(must("lookup", volume_->lookup(directory_, "log"))).ino;
    removed_ = PMFUSE_TRY(must("lookup", volume_->lookup(directory_, "removed"))).ino;
    PMFUSE_TRY(must("unlink", volume_->unlink(directory_, "removed")));
    for (const Ino file : {log_, removed_}) PMFUSE_TRY(append(file, 0));
    const FileRange hole{4 * kPageBytes, 5 * kPageBytes};
    PMFUSE_TRY(must("reserving", volume_->reserve_holes(log_, hole, [](FileRange /*part*/) {})));

    Handover written;
    {
      FrozenVolume frozen(*volume_);
      PMFUSE_TRY(hand_over_shared_blocks(written, *volume_, /*has_clients=*/false));
      PMFUSE_TRY(frozen.hand_over(written));
    }
    die();
    medium_.act_as(2);  // No later fence may stand in for one that the old daemon left out.
    Handover read(dup(written.seal()));
    const MakeCofferFactory factory = take_over_shared_blocks(read);
    volume_.reset(
        PMFUSE_TRY(take_over_volume(read, medium_, without_threads(kOptions), factory)).release());
    return volume_->statistics().reclaim_pending ? violation("a restart needs reclaim")
                                                 : Outcome<>();
  }

  void die() { volume_.reset(); }

  Outcome<> work_and_unmount() {
    for (const Ino file : {log_, removed_}) PMFUSE_TRY(append(file, 1));
    PMFUSE_TRY(must("rename", volume_->rename(directory_, "log", directory_, "saved", 0)));
    if (PMFUSE_TRY(count_pieces(removed_)) != 2) return violation("the removed file is short");
    return unmount(std::move(volume_));
  }

  // How many steps of the three have survived, and how many pages are free once the log has gone.
  Outcome<std::pair<unsigned, std::uint64_t>> inspect_remains() {
    PMFUSE_TRY(open());
    ReclaimThread(*volume_).finish();
    const Result<Stat> saved = volume_->lookup(directory_, "saved");
    const Ino log =
        PMFUSE_TRY(must("lookup", saved ? saved : volume_->lookup(directory_, "log"))).ino;
    const unsigned pieces = PMFUSE_TRY(count_pieces(log));
    if (saved && pieces != 2) return violation("the rename has overtaken an append");
    volume_->forget(log);
    PMFUSE_TRY(must("unlink", volume_->unlink(directory_, saved ? "saved" : "log")));
    std::ignore = volume_->unlink(directory_, "removed");  // Its removal may not have survived.
    PMFUSE_TRY(must("sync", volume_->sync()));
    const Space space = PMFUSE_TRY(must("statfs", volume_->space(directory_)));
    PMFUSE_TRY(unmount(std::move(volume_)));
    return std::pair(pieces + (saved ? 1 : 0), space.free_pages);
  }

 private:
  static inline const MountOptions kOptions{
      .backlog_records = 64, .cpus = 1, .atime = AtimeMode::kNever};

  Outcome<> open() {
    volume_ = PMFUSE_TRY(mount(medium_, kOptions, is_shared_));
    directory_ = PMFUSE_TRY(must("lookup", volume_->lookup(kRootIno, "k"))).ino;
    return {};
  }

  Outcome<> append(Ino file, unsigned piece) {
    const std::string data = data_of(1, piece * kRestartPieceBytes, kRestartPieceBytes);
    PMFUSE_TRY(must(
        "write", volume_->write(file, piece * kRestartPieceBytes, std::as_bytes(std::span(data)))));
    return {};
  }

  Outcome<unsigned> count_pieces(Ino file) {
    std::string bytes(3 * kRestartPieceBytes, '\0');
    bytes.resize(
        PMFUSE_TRY(must("read", volume_->read(file, 0, std::as_writable_bytes(std::span(bytes))))));
    if (bytes != data_of(1, 0, bytes.size()))
      return violation("a file has bytes that nobody wrote");
    return static_cast<unsigned>(bytes.size() / kRestartPieceBytes);
  }

  RewindableMedium& medium_;
  const bool is_shared_;
  Mount volume_;
  Ino directory_ = 0;
  Ino log_ = 0;
  Ino removed_ = 0;
};

Outcome<> check_restart_in(CrashInjector& injector, bool is_shared, bool goes_on) {
  RewindableMedium& medium = injector.medium();
  const std::string setup = fmt::format("{}; create /k/log; create /k/removed",
                                        is_shared ? "coffer /k direct 0" : "mkdir /k");
  PMFUSE_TRY(injector.reset(setup));
  const std::uint64_t free_pages =
      PMFUSE_TRY(RestartedMount(medium, is_shared).inspect_remains()).second;

  PMFUSE_TRY(injector.reset(setup));
  const auto work = [&]() -> Outcome<> {
    RestartedMount mount(medium, is_shared);
    PMFUSE_TRY(mount.work_and_restart());
    if (goes_on) return mount.work_and_unmount();
    mount.die();
    return {};
  };
  return injector.crash_during("restarting", work, [&](bool returned) -> Outcome<> {
    PMFUSE_TRY(expect_no_fsck_errors(medium, "in the image"));
    if (returned && goes_on && !PMFUSE_TRY(fsck(medium)).was_clean)
      return violation("the pool is not clean");
    const auto remains = PMFUSE_TRY(RestartedMount(medium, is_shared).inspect_remains());
    if (returned && remains.first != (goes_on ? 3U : 1U))
      return violation("a change has been lost");
    if (remains.second != free_pages) return violation("not all the space has come back");
    return {};
  });
}

}  // namespace

Outcome<> check_restarts(const Options& options, RunCounters& counters) {
  CrashInjector injector(options, counters, kRestartPoolBytes);
  for (const bool is_shared : {false, true}) {
    for (const bool goes_on : {false, true})
      PMFUSE_TRY(check_restart_in(injector, is_shared, goes_on));
  }
  return {};
}

}  // namespace pmfuse::crashcheck
