#include "fuse/snapshots/instant.h"

#include <sys/syscall.h>

#include <absl/cleanup/cleanup.h>
#include <fmt/format.h>

#include "format/checksum.h"
#include "fuse/callers.h"
#include "fuse/coffers/users.h"
#include "fuse/snapshots/paused_programs.h"
#include "fuse/snapshots/storers.h"
#include "volume/mapping/mapping.h"

namespace pmfuse {
namespace {

constexpr int kSnapshotAttemptsMax = 16;
// An attempt that fails at its end has cost a whole copy.
constexpr int kSpoiledCopiesMax = 2;
constexpr auto kSnapshotPatience = std::chrono::seconds(10);
constexpr auto kProbePatience = std::chrono::seconds(2);
// The kernel skips files while its queue is nearly full, which takes more WRITEs than this.
constexpr std::uint64_t kProbeWritebacksMax = 256;

bool may_be_in_write(pid_t thread) {
  constexpr long kCalls[] = {SYS_write,    SYS_writev,   SYS_pwrite64, SYS_pwritev,
                             SYS_pwritev2, SYS_sendfile, SYS_splice,   SYS_io_submit};
  const ThreadState state = state_of_thread(thread);
  return state.kind == ThreadState::kRunning ||
         (state.kind == ThreadState::kInSystemCall &&
          std::ranges::count(kCalls, state.system_call) != 0);
}

class InstantSnapshot {
 public:
  InstantSnapshot(Request request, Ino directory)
      : server_(request.server()),
        session_(request.session()),
        directory_(directory),
        coffer_(server_.engine.coffer_of(directory)),
        root_(std::make_shared<Descriptor>(session_.open_root())),
        paused_(request.caller().pid) {}

  Outcome<SnapshotSummary> take(Ino parent, std::string_view name) {
    flush();  // A drop writes dirty pages one at a time, and they would then be copied.
    window_.emplace(server_.sharing_windows, session_, coffer_);
    const auto deadline = std::chrono::steady_clock::now() + kSnapshotPatience;
    for (; attempt_ < kSnapshotAttemptsMax && spoiled_copies_ < kSpoiledCopiesMax; ++attempt_) {
      if (should_give_up_waiting()) return problem(EINTR, "it was interrupted");
      if (std::chrono::steady_clock::now() > deadline) break;
      is_spoiled_ = false;
      Outcome<SnapshotSummary> made = try_once(parent, name);
      if (!is_spoiled_) return made;
    }
    return why_no_instant();
  }

 private:
  Outcome<SnapshotSummary> try_once(Ino parent, std::string_view name) {
    paused_.await_stops();
    // A program that cannot be paused also stops storing if its next write(2) must wait. But that
    // write may have a dirty page locked, so not every attempt relies on this.
    const absl::Cleanup let_writes_go_on = [&] { server_.store_log.hold_writes(std::nullopt); };
    if (attempt_ >= 2 && attempt_ % 2 == 0) server_.store_log.hold_writes(coffer_);
    look_for_storers();
    flush();
    ended_before_ = server_.store_log.disturbances(coffer_).ended;
    PMFUSE_TRY(find_direct_pieces());
    return take_snapshot(server_.engine, directory_, parent, name,
                         {.on_frozen = [&] { return begin_proof(); },
                          .on_copied = [&] { return end_proof(); },
                          .gives_up =
                              [&](std::uint64_t inodes) {
                                server_.snapshot_inodes = inodes;
                                return should_give_up_waiting();
                              },
                          .parts_to_copy = [&](Ino ino) { return window_->cached_parts(ino); }});
  }

  std::set<Ino> files_in_coffer(const std::vector<Ino>& files) const {
    std::set<Ino> found;
    for (const Ino file : files) {
      if (server_.engine.coffer_of(file) == coffer_) found.insert(file);
    }
    return found;
  }

  std::set<Ino> cached_files() const { return files_in_coffer(server_.writable_files.inodes()); }

  std::set<Ino> mapped_files() const {
    CofferTable& table = server_.engine.coffers();
    std::vector<Ino> files;
    for (const Offset inode : table.mapped_files.inodes())
      files.push_back(table.pool.ino_of(inode));
    return files_in_coffer(files);
  }

  bool has_writeback_cache() const { return session_.options().cache == CacheMode::kWriteback; }

  // The first attempt leaves the users of the page cache alone, since it is cheap to fail there.
  // Not with a writeback cache, where no request shows that a write(2) is half done.
  void look_for_storers() {
    const bool is_trial = attempt_ == 0 && !has_writeback_cache();
    StorerSearch search{.device = session_.device_number(),
                        .cached_files = is_trial ? std::set<Ino>() : cached_files(),
                        .has_writeback_cache = has_writeback_cache()};
    for (const Ino file : mapped_files()) {
      const Result<std::vector<Range>> pieces = find_writable_pieces(server_.engine, file);
      if (pieces && !pieces->empty()) search.direct_files.insert(file);
    }
    const auto found = std::make_shared<std::set<pid_t>>();
    const auto work = server_.helpers.start([=] { *found = find_storers(search); });
    if (work.valid() && ends_within(work, kProbePatience)) storers_ = *found;
  }

  Outcome<> find_direct_pieces() {
    direct_pieces_.clear();
    for (const Ino file : mapped_files()) {
      const Result<std::vector<Range>> pieces = find_writable_pieces(server_.engine, file);
      if (!pieces) return spoil();  // It may have been unmapped and deleted meanwhile.
      direct_pieces_.insert(direct_pieces_.end(), pieces->begin(), pieces->end());
    }
    return {};
  }

  // On a helper thread, since the kernel may wait for a request that waits for the snapshot.
  // Its work is kept for a while after it has ended, and must not keep the mount busy.
  std::shared_future<void> ask_for_dirty_pages() {
    return server_.helpers.start([&session = session_, &engine = server_.engine, coffer = coffer_,
                                  weak_root = std::weak_ptr(root_)] {
      if (const auto root = weak_root.lock())
        session.write_back_all(*root, [&](Ino ino) { return engine.coffer_of(ino) == coffer; });
    });
  }

  void flush() {
    if (cached_files().empty()) return;
    if (const auto work = ask_for_dirty_pages(); work.valid()) ends_within(work, kProbePatience);
  }

  bool is_disturbed() const {
    return server_.store_log.disturbances(coffer_).begun != ended_before_;
  }

  bool is_page_cache_clean() {
    if (is_disturbed()) return false;
    if (cached_files().empty()) return true;
    const std::uint64_t writebacks = server_.writebacks;
    const auto deadline = std::chrono::steady_clock::now() + kProbePatience;
    const auto work = ask_for_dirty_pages();
    if (!work.valid()) return false;
    while (!ends_within(work, std::chrono::microseconds(200))) {
      if (is_disturbed() || std::chrono::steady_clock::now() > deadline) return false;
    }
    return !is_disturbed() && server_.writebacks - writebacks < kProbeWritebacksMax;
  }

  // A paused thread ends its write(2) as soon as the coffer thaws. One that cannot be paused is
  // left as it is: the snapshot then has what a read would have found.
  bool can_finish_some_write() {
    std::vector<pid_t> writers = server_.store_log.unfinished_writers(coffer_);
    if (has_writeback_cache()) std::ranges::copy(paused_.threads(), std::back_inserter(writers));
    std::set<pid_t> processes;
    for (const pid_t thread : writers) {
      if (!paused_.has_stopped(thread) && may_be_in_write(thread))
        processes.insert(process_of(thread));
    }
    paused_.pause(processes);
    return std::ranges::any_of(
        processes, [&](pid_t process) { return !paused_.refusals().contains(process); });
  }

  std::uint32_t sum_of_direct_pieces() const {
    std::uint32_t sum = ~0U;
    std::array<std::byte, kPageBytes> page{};
    for (const Range& piece : direct_pieces_) {
      for (std::uint64_t at = 0; at < piece.bytes; at += kPageBytes) {
        server_.medium.read(page.data(), piece.offset + at, kPageBytes);
        sum = extend_crc(sum, page.data(), kPageBytes);
      }
    }
    return sum;
  }

  Outcome<> begin_proof() {
    paused_.pause(storers_);
    if (can_finish_some_write()) return spoil();
    if (!is_disturbed()) sum_before_ = sum_of_direct_pieces();
    if (is_page_cache_clean()) return {};
    const pid_t thread = server_.store_log.disturbances(coffer_).last_thread;
    // The thread of an older disturbance may have ended, and its number gone to a stranger.
    if (attempt_ != 0 && thread != 0 && is_disturbed()) paused_.pause({process_of(thread)});
    return spoil();
  }

  Outcome<> end_proof() {
    if (sum_of_direct_pieces() == sum_before_) return {};
    ++spoiled_copies_;
    return spoil();
  }

  tl::unexpected<Problem> spoil() {
    is_spoiled_ = true;
    return problem(EAGAIN);
  }

  tl::unexpected<Problem> why_no_instant() const {
    if (paused_.refusals().empty()) {
      return problem(EAGAIN,
                     "programs keep storing to mapped or cached files, and the daemon cannot find "
                     "them all in /proc to pause them; stop them for a moment, and try again");
    }
    const auto [process, error] = *paused_.refusals().begin();
    return problem(
        EAGAIN,
        fmt::format("{} keeps storing to a mapped or cached file, and the daemon cannot "
                    "pause it with ptrace ({}); stop it for a moment, detach its "
                    "debugger, or run the daemon with CAP_SYS_PTRACE",
                    name_of_process(fmt::format("/proc/{}", process)), std::strerror(error)));
  }

  Server& server_;
  Session& session_;
  const Ino directory_;
  const CofferId coffer_;
  const std::shared_ptr<Descriptor> root_;  // Opening it could wait for the frozen coffer.
  PausedPrograms paused_;
  std::optional<SharingWindows::Window> window_;
  int attempt_ = 0;
  int spoiled_copies_ = 0;

  // Of the present attempt.
  std::set<pid_t> storers_;
  std::uint64_t ended_before_ = 0;  // Disturbances.
  std::vector<Range> direct_pieces_;
  std::uint32_t sum_before_ = 0;
  bool is_spoiled_ = false;
};

}  // namespace

Outcome<SnapshotSummary> take_snapshot_of_instant(Request request, Ino directory, Ino parent,
                                                  std::string_view name) {
  return InstantSnapshot(request, directory).take(parent, name);
}

}  // namespace pmfuse
