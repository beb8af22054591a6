#include "share/sharing.h"

#include <sys/syscall.h>

#include <ctime>

#include "base/cpu.h"

namespace pmfuse {
namespace {

constexpr std::uint64_t kHolderMask = 0xff;

// Not nanosleep(3), in which the program could cancel the thread.
void nap() {
  const int saved_errno = errno;
  constexpr timespec kNap{0, 100'000};
  ::syscall(SYS_nanosleep, &kNap, nullptr);
  errno = saved_errno;
}

}  // namespace

// A CPU keeps to one seat, whose lines and allocation cursors are then its own.
std::optional<unsigned> Sharing::take_seat() const {
  SharedHeader& header = block.header();
  for (unsigned tries = 0, seat = current_cpu(); steward->is_alive(); ++tries, ++seat) {
    seat %= kIntentSlotCount;
    std::atomic<std::uint64_t>& state = header.seats[seat].state;
    std::uint64_t vacant = state.load(std::memory_order_relaxed) & ~kHolderMask;
    const bool must_wait = !is_daemon() && header.is_halted;
    if (!must_wait && state.compare_exchange_strong(vacant, vacant + client + 1)) {
      // Asked again once seated: whoever halts either sees this seat taken, or is seen here.
      if (is_daemon() || !header.is_halted) return seat;
      vacate(seat);
    } else if (must_wait || tries % kIntentSlotCount == kIntentSlotCount - 1) {
      nap();
    }
  }
  return std::nullopt;
}

void Sharing::vacate(unsigned seat) const {
  std::atomic<std::uint64_t>& state = block.header().seats[seat].state;
  state.store((state.load(std::memory_order_relaxed) | kHolderMask) + 1, std::memory_order_release);
}

void Sharing::renew_seat() const { seat().state += kHolderMask + 1; }

void Sharing::await(Offset inode, bool as_writer) const {
  if (!steward->is_alive()) throw DaemonGone{};
  entry(inode).await(as_writer);
}

// The seat moves on before the generation is used, so a kill can only waste one.
std::uint64_t Sharing::take_generation() const {
  std::atomic<std::uint64_t>& next = seat().next_generation;
  std::uint64_t generation = next.load(std::memory_order_relaxed);
  if (generation % Steward::kGenerationsPerGrant == 0) generation = steward->grant_generations();
  next.store(generation + 1, std::memory_order_release);
  return generation;
}

Sharing::Calls Sharing::running_calls() const {
  Calls calls{};
  for (unsigned seat = 0; seat < kIntentSlotCount; ++seat)
    calls[seat] = block.header().seats[seat].state;
  return calls;
}

bool Sharing::have_ended(const Calls& calls) const {
  for (unsigned seat = 0; seat < kIntentSlotCount; ++seat) {
    if (sitting_.sharing == this && sitting_.seat == seat) continue;
    if ((calls[seat] & kHolderMask) != 0 && block.header().seats[seat].state == calls[seat])
      return false;
  }
  return true;
}

bool Sharing::halt(std::chrono::milliseconds patience) const {
  block.header().is_halted = true;
  const auto deadline = std::chrono::steady_clock::now() + patience;
  const Calls calls = running_calls();
  while (!have_ended(calls)) {
    if (std::chrono::steady_clock::now() >= deadline) return false;
    nap();
  }
  return true;
}

std::uint32_t Sharing::seats_of(unsigned holder) const {
  std::uint32_t seats = 0;
  for (unsigned seat = 0; seat < kIntentSlotCount; ++seat) {
    if ((block.header().seats[seat].state & kHolderMask) == holder + 1) seats |= 1U << seat;
  }
  return seats;
}

void Sitting::sit(Sharing& sharing) {
  const std::optional<unsigned> seat = sharing.take_seat();
  state_ = seat ? State::kSeated : State::kRefused;
  if (seat) previous_ = std::exchange(Sharing::sitting_, {&sharing, *seat});
}

void Sitting::rise() {
  const Sharing::Place place = std::exchange(Sharing::sitting_, previous_);
  place.sharing->vacate(place.seat);
}

}  // namespace pmfuse
