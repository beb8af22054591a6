#include "fuse/file_users.h"

#include <sys/syscall.h>

#include <algorithm>

#include "fuse/callers.h"
#include "volume/handover.h"

namespace pmfuse {
namespace {

constexpr std::size_t kUsersMax = 64;
constexpr auto kMappersWaitMax = std::chrono::seconds(1);

}  // namespace

void FileUsers::add(pid_t thread) {
  const std::scoped_lock lock(mutex_);
  if (std::ranges::count(processes_, thread) != 0) return;
  const pid_t process = process_of(thread);
  if (std::ranges::count(processes_, process) != 0) return;
  if (processes_.size() == kUsersMax) std::erase_if(processes_, has_ended);
  if (processes_.size() == kUsersMax) processes_.erase(processes_.begin());
  processes_.push_back(process);
}

std::vector<pid_t> FileUsers::processes() const {
  const std::scoped_lock lock(mutex_);
  return processes_;
}

bool FileUsers::have_ended() const { return std::ranges::all_of(processes(), has_ended); }

bool FileUsers::has_hidden() const { return std::ranges::any_of(processes(), is_hidden); }

bool FileUsers::may_use_direct_io() const {
  return std::ranges::any_of(processes(), has_direct_descriptor);
}

Mappers FileUsers::mappers(HelperThreads& helpers, dev_t device, Ino ino, FileRange range) const {
  const auto found = std::make_shared<Mappers>();
  const std::shared_future<void> work = helpers.start([=, users = processes()] {
    for (const pid_t user : users) {
      const auto mappings = writable_mappings(user, device, ino);
      found->has_unseen |= !mappings && !has_ended(user);
      const auto shows_range = [&](const WritableMapping& one) {
        return overlap(one.range, range);
      };
      if (mappings && std::ranges::any_of(*mappings, shows_range)) found->processes.push_back(user);
    }
  });
  return work.valid() && ends_within(work, kMappersWaitMax) ? *found : Mappers{.has_unseen = true};
}

std::vector<pid_t> FileUsers::unmappers() const {
  std::vector<pid_t> users = processes();
  std::erase_if(users, [](pid_t user) {
    const ThreadState state = state_once_asleep(user, std::chrono::milliseconds(10));
    return state.kind != ThreadState::kInSystemCall || state.system_call != SYS_munmap;
  });
  return users;
}

void FileUsers::carry(Handover& handover) { handover(processes_); }

}  // namespace pmfuse
