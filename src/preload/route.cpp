#include "preload/route.h"

#include <mutex>
#include <new>
#include <shared_mutex>

#include "preload/convert.h"
#include "preload/direct_coffer.h"

namespace pmfuse::preload {
namespace {

// The start of a path was closed or converted just now.
constexpr int kStartHasGone = EBADFD;
// The coffer's path leads elsewhere now, or its daemon has gone.
constexpr int kCofferHasGone = EBADSLT;

Reply or_out_of_memory(absl::FunctionRef<Reply()> call) {
  try {
    return call();
  } catch (const std::bad_alloc&) {
    return refuse(ENOMEM);
  }
}

// Keeps the start of a path, and so its coffer, from going.
class Claim {
 public:
  explicit Claim(const Target& target) : start_(target.start) {
    if (start_ == nullptr) {
      if (target.coffer->try_use()) coffer_ = target.coffer;
      return;
    }
    start_->lock.lock_shared();
    if (target.slot->load(std::memory_order_acquire) == start_) coffer_ = start_->coffer;
  }
  ~Claim() {
    if (start_ != nullptr) {
      start_->lock.unlock_shared();
    } else if (coffer_ != nullptr) {
      coffer_->release();
    }
  }
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;

  DirectCoffer* coffer() const { return coffer_; }  // Null if it was too late.
  At at(std::string_view path) const {
    return {start_ != nullptr ? start_->file->ino() : coffer_->files().root(), path};
  }

 private:
  Description* const start_;
  DirectCoffer* coffer_ = nullptr;
};

// `is_by_name` if a path came in through the coffer's root, which it must still have a right to.
Reply enter(DirectCoffer& coffer, bool is_by_name, absl::FunctionRef<Reply()> call) {
  for (bool is_checked = !is_by_name;; is_checked = true) {
    std::uint64_t version = 0;
    {
      const Attachment::Call seat(coffer.attachment());
      if (!seat) return refuse(kCofferHasGone);
      if (is_checked || coffer.is_approach_known()) return or_out_of_memory(call);
      version = coffer.attachment().approach_version();
    }
    if (!coffer.check_approach(version)) return refuse(kCofferHasGone);
  }
}

Reply run_on_file(int fd, Turn turn, FileCall call) {
  const Inside inside;
  for (Description* slot = slot_of(fd); is_direct(slot); slot = slot_of(fd)) {
    std::unique_lock alone(slot->lock, std::defer_lock);
    std::shared_lock together(slot->lock, std::defer_lock);
    turn == Turn::kAlone ? alone.lock() : together.lock();
    if (slot_of(fd) != slot) continue;
    DirectCoffer& coffer = *slot->coffer;
    return enter(coffer, /*is_by_name=*/false, [&] { return call(coffer.files(), *slot->file); });
  }
  return refuse(kStartHasGone);
}

Reply run_on_targets(const Target& from, const Target& to,
                     absl::FunctionRef<Reply(FileSystem&, At, At)> call) {
  const Inside inside;
  // In order of address, and never the same lock twice.
  const bool is_from_first = std::less()(from.start, to.start);
  const Claim first(is_from_first ? from : to);
  std::optional<Claim> other;
  const bool is_same = from.start == to.start && from.coffer == to.coffer;
  const Claim& second = is_same ? first : other.emplace(is_from_first ? to : from);
  if (first.coffer() == nullptr || second.coffer() == nullptr) return refuse(kStartHasGone);
  if (first.coffer() != second.coffer()) return refuse(client::kLeavesTheTree);

  return enter(*first.coffer(), from.start == nullptr || to.start == nullptr, [&] {
    return call(first.coffer()->files(), (is_from_first ? first : second).at(from.path),
                (is_from_first ? second : first).at(to.path));
  });
}

}  // namespace

Reply run_on_target(const Target& target, absl::FunctionRef<Reply(DirectCoffer&, At)> call) {
  const Claim claim(target);
  if (claim.coffer() == nullptr) return refuse(kStartHasGone);
  return enter(*claim.coffer(), target.start == nullptr,
               [&] { return call(*claim.coffer(), claim.at(target.path)); });
}

Answer conclude(const Reply& reply, Kind kind) {
  const auto detour = [](Detour why) {
    count(why);
    return Answer();
  };
  switch (reply ? 0 : reply.error()) {
    case client::kLeavesTheTree:
      return detour(Detour::kLeavesCoffer);
    case client::kSpecialFile:
      return detour(Detour::kSpecialFile);
    case kUseTheMount:
      return detour(Detour::kOpenOnMount);
    case kNotServed:
      return detour(Detour::kNotServed);
    case kStartHasGone:
      return detour(Detour::kConverted);
    case kCofferHasGone:
      discard_atlas();
      return detour(Detour::kNotAttached);
    default:
      count(kind);
      return reply ? Answer(*reply) : fail(reply.error());
  }
}

Answer leave_to_kernel(int directory, const char* path) {
  return convert_for_path(directory, path) ? Answer() : Answer(-1);
}

Answer on_direct_file(int fd, Kind kind, Turn turn, FileCall call) {
  const Reply reply = run_on_file(fd, turn, call);
  if (const Answer answer = conclude(reply, kind)) return answer;
  if (reply.error() == kCofferHasGone) return fail(ENOTCONN);
  const Cause cause = reply.error() == kUseTheMount ? Cause::kOpenOnMount : Cause::kControl;
  return convert(fd, cause) ? Answer() : Answer(-1);
}

Answer on_inode(int fd, Kind kind, PathCall call) {
  return on_file(fd, kind, Turn::kTogether, [&](FileSystem& files, OpenFile& file) -> Reply {
    if ((file.flags() & O_PATH) != 0) return refuse(EBADF);
    return call(files, {file.ino(), ""});
  });
}

Answer on_path(int directory, const char* path, Kind kind, PathCall call) {
  if (!is_in_program()) return {};
  if (const std::optional<Target> target = locate(directory, path)) {
    const Reply reply = [&] {
      const Inside inside;
      return run_on_target(*target,
                           [&](DirectCoffer& coffer, At at) { return call(coffer.files(), at); });
    }();
    if (const Answer answer = conclude(reply, kind)) return answer;
  }
  return leave_to_kernel(directory, path);
}

Answer on_paths(int from_directory, const char* from, int to_directory, const char* to,
                absl::FunctionRef<Reply(FileSystem&, At, At)> call) {
  if (!is_in_program()) return {};
  if (const std::optional<Target> source = locate(from_directory, from)) {
    if (const std::optional<Target> destination = locate(to_directory, to)) {
      const Reply reply = run_on_targets(*source, *destination, call);
      if (const Answer answer = conclude(reply, Kind::kName)) return answer;
    }
  }
  if (const Answer failed = leave_to_kernel(from_directory, from)) return failed;
  return leave_to_kernel(to_directory, to);
}

}  // namespace pmfuse::preload
