#include "media/fault_guard.h"

#include <algorithm>
#include <cerrno>
#include <mutex>

#include "base/check.h"

namespace pmfuse {
namespace {

struct sigaction previous_action;
std::mutex slots_mutex;

void pass_on(int signal, siginfo_t* info, void* context) {
  if (previous_action.sa_handler == SIG_IGN && info->si_code <= 0) return;
  if (previous_action.sa_handler == SIG_DFL || previous_action.sa_handler == SIG_IGN) {
    // It is blocked until the handler returns, and then ends the process.
    std::ignore = std::signal(signal, SIG_DFL);
    std::ignore = std::raise(signal);
  } else if ((previous_action.sa_flags & SA_SIGINFO) != 0) {
    previous_action.sa_sigaction(signal, info, context);
  } else {
    previous_action.sa_handler(signal);
  }
}

}  // namespace

// The handler walks the slots without a lock, so they are reused but never freed, and it follows
// `guard` only for an address inside the mapping, whose user keeps the guard alive.
struct FaultGuard::Slot {
  std::atomic<std::uintptr_t> begin{0};
  std::atomic<std::uintptr_t> end{0};  // 0 while the slot is free.
  std::atomic<FaultGuard*> guard{nullptr};
  Slot* next = nullptr;
};

std::atomic<FaultGuard::Slot*> FaultGuard::slots_{nullptr};

FaultGuard::FaultGuard(const Mapping& mapping, std::function<void()> on_fault)
    : mapping_(mapping),
      on_fault_(std::move(on_fault)),
      lost_(static_cast<std::uint64_t*>(std::calloc(
                mapping.size_bytes() / mapping.alignment_bytes() / 64 + 1, sizeof(std::uint64_t))),
            &std::free) {
  PMFUSE_CHECK(lost_ != nullptr);
  const std::scoped_lock lock(slots_mutex);
  if (slots_ == nullptr) {
    struct sigaction action {};
    action.sa_sigaction = &handle;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART;
    PMFUSE_CHECK(::sigaction(SIGBUS, &action, &previous_action) == 0);
  }
  slot_ = slots_;
  while (slot_ != nullptr && slot_->end != 0) slot_ = slot_->next;
  if (slot_ == nullptr) slots_ = slot_ = new Slot{.next = slots_};
  slot_->guard = this;
  slot_->begin = reinterpret_cast<std::uintptr_t>(mapping.base());
  slot_->end = slot_->begin + mapping.size_bytes();
}

FaultGuard::~FaultGuard() { slot_->end = 0; }

bool FaultGuard::overlaps_lost(Offset offset, std::uint64_t bytes) const {
  if (bytes == 0) return false;
  const std::uint64_t unit_bytes = mapping_.alignment_bytes();
  const Offset end = std::min(offset + bytes, mapping_.size_bytes());
  for (std::uint64_t unit = offset / unit_bytes; unit * unit_bytes < end; ++unit) {
    if ((std::atomic_ref(lost_.get()[unit / 64]).load() >> unit % 64 & 1) != 0) return true;
  }
  return false;
}

void FaultGuard::handle(int signal, siginfo_t* info, void* context) {
  const int saved_errno = errno;
  const auto address = reinterpret_cast<std::uintptr_t>(info->si_addr);
  bool absorbed = false;
  // A signal that a process sent has a code of 0 or less, and no address.
  for (Slot* slot = slots_; slot != nullptr && info->si_code > 0 && !absorbed; slot = slot->next) {
    const std::uintptr_t end = slot->end;
    const std::uintptr_t begin = slot->begin;
    const bool is_inside = address >= begin && address < end && slot->end == end;
    absorbed = is_inside && slot->guard.load()->absorb(address - begin);
  }
  errno = saved_errno;
  if (!absorbed) pass_on(signal, info, context);
}

bool FaultGuard::absorb(Offset offset) {
  const std::uint64_t unit_bytes = mapping_.alignment_bytes();
  const std::uint64_t unit = offset / unit_bytes;
  std::atomic_ref(lost_.get()[unit / 64]).fetch_or(1ULL << unit % 64);
  on_fault_();
  return replace_pages(mapping_.base() + unit * unit_bytes, unit_bytes, nullptr);
}

}  // namespace pmfuse
