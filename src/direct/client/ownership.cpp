#include "direct/client/ownership.h"

#include <algorithm>
#include <mutex>

namespace pmfuse {
namespace {

using namespace std::chrono_literals;

// About what it takes to have the kernel forget an inode.
constexpr std::chrono::microseconds kForgettingCost = 60us;
// Writing this much through the mount costs as much again as the call itself.
constexpr std::size_t kBytesPerRefusal = 64 << 10;
constexpr int kTimePerCredit = 10;
constexpr int kSearchesSavedMax = 4;
// The daemon may be waiting for a lock of the kernel's, whose holder waits for a stopped client.
constexpr std::chrono::microseconds kPatience = 5ms;
constexpr std::chrono::microseconds kEagerPatience = 5s;

}  // namespace

bool Ownership::ask(Ino directory, Ino file, bool has_own_open, std::size_t bytes) {
  std::unique_lock lock(lock_, std::defer_lock);
  if (policy_.is_eager) {
    lock.lock();
  } else if (!lock.try_lock()) {
    return false;
  }
  LeaseWish wish{is_ours(directory) ? Ino{} : directory, is_ours(file) ? Ino{} : file,
                 member_.mount.header().open_changes, has_own_open};
  if (wish.directory == 0 && wish.file == 0) return true;

  const std::chrono::microseconds search_cost =
      kForgettingCost + std::chrono::microseconds(member_.mount.header().search_us);
  const Clock::time_point start = Clock::now();
  credit_ += policy_.refusal_cost * (1 + bytes / kBytesPerRefusal) +
             (start - std::exchange(credited_until_, start)) / kTimePerCredit;
  credit_ = std::min<Clock::duration>(credit_, kSearchesSavedMax * search_cost);
  const Ino wanted = wish.file != 0 ? wish.file : wish.directory;
  Ino& kept = kept_[wanted % kept_.size()];
  wish.is_urgent = policy_.is_eager;
  wish.may_search = policy_.is_eager || credit_ >= search_cost;
  if (!wish.may_search && (credit_ < kForgettingCost || kept == wanted)) return false;

  ClientRecord& record = member_.record();
  const std::uint32_t answers = record.lease_answers;
  if (!daemon_.tell({.kind = ClientRequest::kLease, .wish = wish})) return false;
  const Clock::time_point deadline =
      start + (policy_.is_eager ? kEagerPatience : kPatience + kSearchesSavedMax * search_cost);
  while (record.lease_answers == answers && daemon_.is_alive() && Clock::now() < deadline)
    record.await_lease_answer(answers, 1ms);

  const bool is_granted = is_ours(directory) && is_ours(file);
  // The daemon may refuse without a search, but must not be asked again at once.
  const Clock::duration least = !is_granted && wish.may_search ? search_cost : 0us;
  credit_ -= std::max(Clock::now() - start, least);
  if (!is_granted) kept = wanted;
  return is_granted;
}

}  // namespace pmfuse
