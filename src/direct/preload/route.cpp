// Running a direct call, and deciding from its result whether the kernel must make the call
// instead.

#include "direct/preload/route.h"

#include <mutex>
#include <new>
#include <shared_mutex>

#include "direct/preload/convert.h"
#include "direct/preload/direct_coffer.h"

namespace pmfuse::preload {
namespace {

// Another thread has just closed or converted the descriptor that the call uses.
constexpr int kStartHasGone = EBADFD;
// The coffer's path leads elsewhere now, or its daemon has gone.
constexpr int kCofferHasGone = EBADSLT;

DirectResult or_out_of_memory(absl::FunctionRef<DirectResult()> call) {
  try {
    return call();
  } catch (const std::bad_alloc&) {
    return refuse(ENOMEM);
  }
}

// Keeps the directory where a path starts from being closed, and its coffer from being detached.
class TargetGuard {
 public:
  explicit TargetGuard(const Target& target) : start_(target.start) {
    if (start_ == nullptr) {
      if (target.coffer->try_use()) coffer_ = target.coffer;
      return;
    }
    start_->lock.lock_shared();
    if (target.slot->load(std::memory_order_acquire) == start_) coffer_ = start_->coffer;
  }
  ~TargetGuard() {
    if (start_ != nullptr) {
      start_->lock.unlock_shared();
    } else if (coffer_ != nullptr) {
      coffer_->release();
    }
  }
  TargetGuard(const TargetGuard&) = delete;
  TargetGuard& operator=(const TargetGuard&) = delete;

  // Null if another thread closed the directory or detached the coffer first.
  DirectCoffer* coffer() const { return coffer_; }
  At at(std::string_view path) const {
    if (start_ == nullptr) return {coffer_->vfs().root(), path};
    return {start_->file->ino(), path, start_->file->directory()};
  }

 private:
  Description* const start_;
  DirectCoffer* coffer_ = nullptr;
};

// Runs `call` within an Attachment::Call. `is_by_name` means that the path was matched as text
// against the coffer's root path. A directory above the coffer may have moved or changed its mode
// since, so the root path is then verified first.
DirectResult enter(DirectCoffer& coffer, bool is_by_name, absl::FunctionRef<DirectResult()> call) {
  for (bool is_checked = !is_by_name;; is_checked = true) {
    {
      const Attachment::Call in_coffer(coffer.attachment());
      if (!in_coffer) return refuse(kCofferHasGone);
      if (is_checked || coffer.is_root_path_verified()) return or_out_of_memory(call);
    }
    if (!coffer.verify_root_path()) return refuse(kCofferHasGone);
  }
}

DirectResult run_on_file(const std::atomic<Description*>& slot, LockMode lock_mode, FileCall call) {
  const ReentryGuard guard;
  const auto load = [&] { return slot.load(std::memory_order_acquire); };
  for (Description* found = load(); is_direct(found); found = load()) {
    std::unique_lock exclusive(found->lock, std::defer_lock);
    std::shared_lock shared(found->lock, std::defer_lock);
    lock_mode == LockMode::kExclusive ? exclusive.lock() : shared.lock();
    if (load() != found) continue;
    DirectCoffer& coffer = *found->coffer;
    return enter(coffer, /*is_by_name=*/false, [&] { return call(coffer.vfs(), *found->file); });
  }
  return refuse(kStartHasGone);
}

DirectResult run_on_files(int from_fd, int to_fd, FilesCall call) {
  const ReentryGuard guard;
  Description* const from = slot_of(from_fd);
  Description* const to = slot_of(to_fd);
  if (!is_direct(from) || !is_direct(to) || from == to) return refuse(kStartHasGone);
  const auto [first, second] = std::minmax(from, to, std::less());
  const std::unique_lock first_lock(first->lock);
  const std::unique_lock second_lock(second->lock);
  if (slot_of(from_fd) != from || slot_of(to_fd) != to) return refuse(kStartHasGone);
  if (from->coffer != to->coffer) return refuse(client::kLeavesTheTree);
  return enter(*to->coffer, /*is_by_name=*/false,
               [&] { return call(*to->coffer, *from->file, *to->file); });
}

DirectResult run_on_targets(const Target& from, const Target& to,
                            absl::FunctionRef<DirectResult(Vfs&, At, At)> call) {
  const ReentryGuard guard;
  // Lock the two starting directories in order of address, and only once if they are the same.
  const bool is_from_first = std::less()(from.start, to.start);
  const TargetGuard first(is_from_first ? from : to);
  std::optional<TargetGuard> other;
  const bool is_same = from.start == to.start && from.coffer == to.coffer;
  const TargetGuard& second = is_same ? first : other.emplace(is_from_first ? to : from);
  if (first.coffer() == nullptr || second.coffer() == nullptr) return refuse(kStartHasGone);
  // One guard has checked only `to`. Finding that may have closed the start of `from`, and used the
  // same Description again for another directory.
  if (is_same && from.start != nullptr && from.slot->load(std::memory_order_acquire) != from.start)
    return refuse(kStartHasGone);
  if (first.coffer() != second.coffer()) return refuse(client::kLeavesTheTree);

  return enter(*first.coffer(), from.start == nullptr || to.start == nullptr, [&] {
    return call(first.coffer()->vfs(), (is_from_first ? first : second).at(from.path),
                (is_from_first ? second : first).at(to.path));
  });
}

}  // namespace

DirectResult run_on_target(const Target& target,
                           absl::FunctionRef<DirectResult(DirectCoffer&, At)> call) {
  const TargetGuard guard(target);
  if (guard.coffer() == nullptr) return refuse(kStartHasGone);
  return enter(*guard.coffer(), target.start == nullptr,
               [&] { return call(*guard.coffer(), guard.at(target.path)); });
}

Answer to_answer(const DirectResult& result, CallKind kind) {
  const auto fall_back = [](FallbackReason why) {
    count(why);
    return Answer();
  };
  switch (result ? 0 : result.error()) {
    case client::kLeavesTheTree:
      return fall_back(FallbackReason::kLeavesCoffer);
    case client::kSpecialFile:
      return fall_back(FallbackReason::kSpecialFile);
    case kUseTheMount:
      return fall_back(FallbackReason::kHeldByKernel);
    case kNotServed:
      return fall_back(FallbackReason::kNotServed);
    case kStartHasGone:
      return fall_back(FallbackReason::kConverted);
    case kCofferHasGone:
      discard_mount_table();
      return fall_back(FallbackReason::kNotAttached);
    default:
      count(kind);
      return result ? Answer(*result) : fail(result.error());
  }
}

Answer leave_to_kernel(int directory, const char* path) {
  return convert_for_path(directory, path) ? Answer() : Answer(-1);
}

Answer on_direct_file(int fd, CallKind kind, LockMode lock_mode, FileCall call) {
  const DirectResult result = run_on_file(slots[fd], lock_mode, call);
  if (const Answer answer = to_answer(result, kind)) return answer;
  if (result.error() == kCofferHasGone) return fail(ENOTCONN);
  const ConversionCause cause =
      result.error() == kUseTheMount ? ConversionCause::kHeldByKernel : ConversionCause::kControl;
  return convert(fd, cause) ? Answer() : Answer(-1);
}

Answer on_files(int from, int to, CallKind kind, FilesCall call) {
  return to_answer(run_on_files(from, to, call), kind);
}

Answer on_shadow(int fd, CallKind kind, LockMode lock_mode, FileCall call) {
  if (!has_shadow(fd) || !is_in_program()) return {};
  const DirectResult result =
      run_on_file(shadow_slots[fd].shadow, lock_mode, [&](Vfs& vfs, OpenFile& file) {
        return file.type() == S_IFREG ? call(vfs, file) : refuse(kNotServed);
      });
  const Answer answer = to_answer(result, kind);
  if (!answer) leave_lease(fd, /*drops_shadow=*/result.error() == kCofferHasGone);
  return answer;
}

Answer on_inode(int fd, CallKind kind, PathCall call) {
  return on_file(fd, kind, LockMode::kShared, [&](Vfs& vfs, OpenFile& file) -> DirectResult {
    if ((file.flags() & O_PATH) != 0) return refuse(EBADF);
    return call(vfs, {file.ino(), "", file.directory()});
  });
}

Answer on_path(int directory, const char* path, CallKind kind, PathCall call) {
  if (!is_in_program()) return {};
  if (const std::optional<Target> target = locate(directory, path)) {
    const DirectResult result = [&] {
      const ReentryGuard guard;
      return run_on_target(*target,
                           [&](DirectCoffer& coffer, At at) { return call(coffer.vfs(), at); });
    }();
    if (const Answer answer = to_answer(result, kind)) return answer;
    if (result.error() == kCofferHasGone) leave_lease(directory, /*drops_shadow=*/true);
  }
  return leave_to_kernel(directory, path);
}

Answer on_paths(int from_directory, const char* from, int to_directory, const char* to,
                absl::FunctionRef<DirectResult(Vfs&, At, At)> call) {
  if (!is_in_program()) return {};
  if (const std::optional<Target> source = locate(from_directory, from)) {
    if (const std::optional<Target> destination = locate(to_directory, to)) {
      const DirectResult result = run_on_targets(*source, *destination, call);
      if (const Answer answer = to_answer(result, CallKind::kName)) return answer;
    }
  }
  if (const Answer failed = leave_to_kernel(from_directory, from)) return failed;
  return leave_to_kernel(to_directory, to);
}

}  // namespace pmfuse::preload
