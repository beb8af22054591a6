#include "fuse/sharing_windows.h"

#include "direct/daemon/shareable_coffer.h"
#include "volume/coffer_table.h"
#include "volume/mapping/mapping.h"
#include "volume/shared_pages.h"

namespace pmfuse {
namespace {

constexpr std::size_t kUnsharedFilesMax = 4096;
constexpr std::uint64_t kUnsharedCopyBytesMax = 128 << 10;

Result<std::size_t> copy_unshared_step(Volume& engine, Ino from, FileRange range, Ino to,
                                       std::uint64_t to_offset) {
  std::vector<std::byte> buffer(
      std::min<std::uint64_t>(range.end - range.begin, kUnsharedCopyBytesMax));
  buffer.resize(PMFUSE_TRY(engine.read(from, range.begin, buffer)));
  return engine.write(to, to_offset, buffer);
}

}  // namespace

// A file that becomes writable after the listing finds the window, and drops its own pages.
SharingWindows::Window::Window(SharingWindows& all, Session& session, CofferId coffer, Ino file,
                               FileRange range)
    : all_(all), coffer_(coffer), file_(file) {
  {
    const std::scoped_lock lock(all.mutex_);
    all.windows_.push_back(this);
    all.has_windows_ = true;
    ++all.opened_;
  }
  std::set<pid_t> harmless;
  for (const Ino ino : file != 0 ? std::vector{file} : all.files_.inodes()) {
    if (!all.covers(*this, ino) || !all.files_.contains(ino)) continue;
    if (all.files_.prepare_drop(session, ino, harmless)) {
      std::ignore = all.files_.drop(session, ino, range);  // A loss is its writer's to hear of.
    } else {
      const std::scoped_lock lock(all.mutex_);
      cached_[ino].add(range);
    }
  }
}

SharingWindows::Window::~Window() {
  const std::scoped_lock lock(all_.mutex_);
  all_.windows_.remove(this);
  all_.has_windows_ = !all_.windows_.empty();
}

RangeSet SharingWindows::Window::cached_parts(Ino ino) const {
  const std::scoped_lock lock(all_.mutex_);
  const auto found = cached_.find(ino);
  return found == cached_.end() ? RangeSet() : found->second;
}

bool SharingWindows::covers(const Window& window, Ino ino) const {
  return window.file_ != 0 ? window.file_ == ino : window.coffer_ == engine_.coffer_of(ino);
}

void SharingWindows::note_cached(Ino ino, FileRange range) {
  if (!has_windows_ || !files_.contains(ino)) return;
  std::unique_lock lock(mutex_);
  for (Window* const window : windows_) {
    if (covers(*window, ino)) window->cached_[ino].add(round_out(range, kPageBytes));
  }
  // A step that has begun knows nothing of this note.
  requests_may_go_on_.wait(lock, [&] {
    return std::ranges::none_of(windows_, [&](const Window* window) {
      return window->holds_requests_ && covers(*window, ino);
    });
  });
}

bool SharingWindows::may_share(Ino ino) {
  const MountBlock* const block = mount_block_of(engine_);
  std::unique_lock lock(mutex_);
  // An adoption makes files that share pages from the start, under numbers that others have had.
  const std::uint64_t shares = opened_ + engine_.coffers().closed.openings() +
                               (block ? block->header().client_shares.load() : 0);
  const auto known = unshared_.find(ino);
  if (known != unshared_.end() && known->second == shares) return false;
  if (std::ranges::any_of(windows_, [&](const Window* window) { return covers(*window, ino); }))
    return true;
  const bool was_quiet = windows_.empty();
  lock.unlock();
  if (has_shared_pages(engine_, ino, kWholeFile)) return true;
  lock.lock();
  if (unshared_.size() == kUnsharedFilesMax) unshared_.clear();
  if (was_quiet) unshared_[ino] = shares;
  return false;
}

// Does the first part of the range that is all cached, or all not.
Result<std::size_t> SharingWindows::copy_step(Window& window, FileRange range, Ino to,
                                              std::uint64_t to_offset) {
  std::unique_lock lock(mutex_);
  const std::optional<FileRange> cached = window.cached_[window.file_].first_within(range);
  if (cached && cached->begin == range.begin) {
    lock.unlock();
    return copy_unshared_step(engine_, window.file_, *cached, to, to_offset);
  }
  window.holds_requests_ = true;
  lock.unlock();
  const Result<std::size_t> copied = engine_.copy_range(
      window.file_, range.begin, to, to_offset, (cached ? cached->begin : range.end) - range.begin);
  lock.lock();
  window.holds_requests_ = false;
  requests_may_go_on_.notify_all();
  return copied;
}

// The kernel drops the destination's pages itself.
Result<std::size_t> SharingWindows::copy_range(Session& session, Ino from,
                                               std::uint64_t from_offset, Ino to,
                                               std::uint64_t to_offset, std::size_t bytes) {
  const CofferId coffer = engine_.coffer_of(from);
  if (from_offset % kPageBytes != to_offset % kPageBytes)
    return engine_.copy_range(from, from_offset, to, to_offset, bytes);
  const FileRange range{from_offset, from_offset + bytes};
  // Two coffers share nothing, and must not begin to if a dissolve joins them meanwhile.
  std::optional<Window> window;
  if (coffer == engine_.coffer_of(to))
    window.emplace(*this, session, coffer, from, round_out(range, kPageBytes));
  std::size_t done = 0;
  while (done < bytes) {
    const FileRange rest{range.begin + done, range.end};
    const Result<std::size_t> step =
        window ? copy_step(*window, rest, to, to_offset + done)
               : copy_unshared_step(engine_, from, rest, to, to_offset + done);
    if (!step && done == 0) return step;
    if (step.value_or(0) == 0) break;
    done += *step;
  }
  return done;
}

}  // namespace pmfuse
