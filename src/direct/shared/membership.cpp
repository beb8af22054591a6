#include "direct/shared/membership.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <ctime>

#include "base/cpu.h"
#include "base/wait_hook.h"

namespace pmfuse {
namespace {

constexpr unsigned kNapsPerQuestion = 64;

// Not nanosleep(3), in which the program could cancel the thread.
void nap() {
  if (waited_in_hook()) return;
  const int saved_errno = errno;
  constexpr timespec kNap{0, 100'000};
  ::syscall(SYS_nanosleep, &kNap, nullptr);
  errno = saved_errno;
}

}  // namespace

// A CPU keeps to one call slot, whose lines and allocation cursors are then its own.
std::optional<unsigned> Membership::take_slot(IfTaken if_taken) const {
  SharedHeader& header = block.header();
  const auto is_halted = [&] { return header.is_halted || daemon.is_restarting(); };
  for (unsigned tries = 0, naps = 0, slot = current_cpu(); daemon.is_alive(); ++tries, ++slot) {
    slot %= kIntentSlotCount;
    std::atomic<std::uint64_t>& state = header.call_slots[slot].state;
    std::uint64_t vacant = state.load(std::memory_order_relaxed) & ~CallSlot::kHolderMask;
    const bool must_wait = !is_daemon() && is_halted();
    if (!must_wait && state.compare_exchange_strong(vacant, vacant + client + 1)) {
      // Asked again with the slot taken: whoever halts either sees this call slot taken, or is seen
      // here.
      if (is_daemon() || (!is_halted() && !record().is_cut_off)) return slot;
      release_slot(slot);
      if (record().is_cut_off) break;
    } else if (must_wait || tries % kIntentSlotCount == kIntentSlotCount - 1) {
      if (if_taken == IfTaken::kRefuse) break;
      if (++naps % kNapsPerQuestion == 0 && !daemon.keeps_waiting()) break;
      nap();
    }
  }
  return std::nullopt;
}

void Membership::renew_slot(unsigned slot) const {
  block.header().call_slots[slot].state += CallSlot::kHolderMask + 1;
}

Membership::Calls Membership::running_calls() const {
  Calls calls{};
  for (unsigned slot = 0; slot < kIntentSlotCount; ++slot)
    calls[slot] = block.header().call_slots[slot].state;
  return calls;
}

bool Membership::have_ended(const Calls& calls) const {
  for (unsigned slot = 0; slot < kIntentSlotCount; ++slot) {
    if ((calls[slot] & CallSlot::kHolderMask) != 0 &&
        block.header().call_slots[slot].state == calls[slot])
      return false;
  }
  return true;
}

bool Membership::await_running_calls(std::chrono::milliseconds patience) const {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  const Calls calls = running_calls();
  while (!have_ended(calls)) {
    if (std::chrono::steady_clock::now() >= deadline) return false;
    nap();
  }
  return true;
}

std::uint32_t Membership::slots_of(unsigned holder) const {
  std::uint32_t slots = 0;
  for (unsigned slot = 0; slot < kIntentSlotCount; ++slot) {
    if (block.header().call_slots[slot].is_held_by(holder)) slots |= 1U << slot;
  }
  return slots;
}

void Membership::await_overwrite(unsigned slot, Offset file) const {
  const CallSlot& call = block.header().call_slots[slot];
  const std::uint64_t state = call.state;
  const bool is_a_clients = (state & CallSlot::kHolderMask) > 1;
  for (unsigned naps = 1;
       is_a_clients && call.overwritten_file.load() == file && call.state == state; ++naps) {
    if (naps % kNapsPerQuestion == 0 && !daemon.keeps_waiting()) throw CallAborted{};
    nap();
  }
}

}  // namespace pmfuse
