#include "volume/reclaim/reclaim_thread.h"

#include "base/memory.h"
#include "volume/coffer_table.h"

namespace pmfuse {

bool step_reclaim(Call& call) { return Coffer::of(call).reclaim().step(call); }

bool load_one_map(Call& call) {
  try {
    return call.fs.space->load_next_map();
  } catch (const Damage& damage) {
    call.fs.health.report(damage);
    return true;
  }
}

ReclaimThread::~ReclaimThread() {
  stopping_ = true;
  if (thread_.joinable()) thread_.join();
}

bool ReclaimThread::step() {
  return std::ranges::any_of(table_.ids(), [&](CofferId id) {
    Result<Call> call = table_.enter(id);
    return call && step_reclaim(*call);
  });
}

void ReclaimThread::finish() { in_each_coffer(step_reclaim); }

// The coffer is left after each step, so that it can be frozen.
void ReclaimThread::in_each_coffer(bool (*step_in)(Call&)) {
  for (const CofferId id : table_.ids()) {
    while (!stopping_) {
      // Maps and the list of inodes to walk take memory, and neither is urgent.
      if (is_memory_short()) {
        std::this_thread::sleep_for(std::chrono::milliseconds(100));
        continue;
      }
      Result<Call> call = table_.enter(id);
      if (!call || !step_in(*call)) break;
    }
  }
}

void ReclaimThread::start() {
  thread_ = std::thread([this] {
    become_background_thread("pmfuse-reclaim");
    in_each_coffer(load_one_map);
    // A read-only coffer is walked only if a file handle needs it.
    in_each_coffer([](Call& call) { return call.fs.health.is_writable() && step_reclaim(call); });
  });
}

}  // namespace pmfuse
