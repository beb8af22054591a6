#include "fuse/snapshots/store_log.h"

#include <unistd.h>

#include <fmt/format.h>

#include "fuse/session/workers.h"
#include "media/device/system_files.h"
#include "volume/volume.h"

namespace pmfuse {
namespace {

// The kernel cuts at the largest size, and after part of a page that it has not cached.
bool may_be_cut_short(FileRange range) {
  const std::uint64_t bytes = range.end - range.begin;
  return bytes > kWriteBytesMax - kPageBytes || (bytes < kPageBytes && range.end % kPageBytes == 0);
}

std::uint64_t ticks_since_boot() {
  timespec now{};
  clock_gettime(CLOCK_BOOTTIME, &now);
  const long hertz = sysconf(_SC_CLK_TCK);
  return now.tv_sec * hertz + now.tv_nsec * hertz / 1'000'000'000;
}

// A descriptor can outlive the thread that wrote to it, whose number then goes to a stranger.
bool has_started_after(pid_t thread, std::uint64_t tick) {
  constexpr std::size_t kStartTimeField = 19;  // Counted from the state, which follows the name.
  const std::string status = read_text(fmt::format("/proc/{0}/task/{0}/stat", thread));
  const std::size_t name_end = status.rfind(") ");
  if (name_end == std::string::npos) return false;
  const std::vector<std::string> fields = split(status.substr(name_end + 2), ' ');
  return fields.size() > kStartTimeField && std::stoull(fields[kStartTimeField]) > tick;
}

}  // namespace

StoreLog::Disturbance::Disturbance(StoreLog& log, Ino ino, pid_t thread)
    : log_(log), coffer_(log.engine_.coffer_of(ino)) {
  const std::scoped_lock lock(log_.mutex_);
  Disturbances& counts = log_.disturbances_[coffer_];
  ++counts.begun;
  counts.last_thread = thread;
}

StoreLog::Disturbance::~Disturbance() {
  const std::scoped_lock lock(log_.mutex_);
  ++log_.disturbances_[coffer_].ended;
}

StoreLog::Disturbances StoreLog::disturbances(CofferId coffer) {
  const std::scoped_lock lock(mutex_);
  return disturbances_[coffer];
}

void StoreLog::begin_write(Ino ino, std::uint64_t handle, pid_t thread, FileRange range) {
  if (!holds_writes_ && !may_be_cut_short(range)) return;
  const CofferId coffer = engine_.coffer_of(ino);
  std::unique_lock lock(mutex_);
  held_coffer_changed_.wait(lock, [&] { return held_coffer_ != coffer; });
  if (!may_be_cut_short(range)) return;
  writers_[handle] = {coffer, thread, ticks_since_boot()};
  has_writers_ = true;
}

void StoreLog::end_write(std::uint64_t handle, FileRange range) {
  if (!may_be_cut_short(range)) note_release(handle);
}

void StoreLog::note_release(std::uint64_t handle) {
  if (!has_writers_) return;
  const std::scoped_lock lock(mutex_);
  writers_.erase(handle);
  has_writers_ = !writers_.empty();
}

std::vector<pid_t> StoreLog::unfinished_writers(CofferId coffer) {
  std::unique_lock lock(mutex_);
  const auto writers = writers_;
  lock.unlock();
  std::vector<pid_t> threads;
  for (const auto& [handle, writer] : writers) {
    if (writer.coffer == coffer && !has_started_after(writer.thread, writer.tick))
      threads.push_back(writer.thread);
  }
  return threads;
}

void StoreLog::hold_writes(std::optional<CofferId> coffer) {
  const std::scoped_lock lock(mutex_);
  held_coffer_ = coffer;
  holds_writes_ = coffer.has_value();
  held_coffer_changed_.notify_all();
}

}  // namespace pmfuse
