#include "media/device/call_counts.h"

#include <sys/shm.h>

#include <algorithm>
#include <memory>
#include <mutex>
#include <utility>

#include "base/locks.h"

namespace pmfuse {
namespace {

constinit CallCounts unpublished_counts;
constinit std::atomic<CallCounts*> own_counts{&unpublished_counts};
constinit Lock publishing_lock;  // Guards the next two.
constinit bool has_tried_publishing = false;
constinit int own_segment = -1;

CallCounts* map_segment(int segment, int flags) {
  void* const mapped = ::shmat(segment, nullptr, flags);
  return mapped == reinterpret_cast<void*>(-1) ? nullptr : static_cast<CallCounts*>(mapped);
}

}  // namespace

CallCounts& CallCounts::own() { return *own_counts.load(std::memory_order_acquire); }

int CallCounts::publish(std::uint64_t identity) {
  const std::scoped_lock lock(publishing_lock);
  // A second try could come while calls are running.
  if (std::exchange(has_tried_publishing, true)) return own_segment;
  const int segment = ::shmget(IPC_PRIVATE, sizeof(CallCounts), 0644);
  if (segment < 0) return -1;
  CallCounts* const counts = map_segment(segment, 0);
  ::shmctl(segment, IPC_RMID, nullptr);  // It lasts until it is no longer mapped.
  if (counts == nullptr) return -1;
  counts->identity = identity;
  own_counts = counts;
  return own_segment = segment;
}

// Another thread of the parent may have been anywhere.
void CallCounts::start_afresh() {
  std::construct_at(&publishing_lock);
  std::construct_at(&unpublished_counts);
  const CallCounts* const parents = own_counts.exchange(&unpublished_counts);
  if (parents != &unpublished_counts) ::shmdt(parents);
  has_tried_publishing = false;
  own_segment = -1;
}

bool CallCounts::is_idle(int segment, std::uint64_t identity) {
  shmid_ds status{};
  if (::shmctl(segment, IPC_STAT, &status) != 0 || status.shm_segsz != sizeof(CallCounts))
    return false;
  const CallCounts* const counts = map_segment(segment, SHM_RDONLY);
  if (counts == nullptr) return false;
  const bool is_still = counts->identity == identity && !counts->is_any_running();
  ::shmdt(counts);
  return is_still;
}

bool CallCounts::is_any_running() const {
  return std::ranges::any_of(by_cpu, [](const Count& count) { return count.value > 0; });
}

}  // namespace pmfuse
