// The SIGBUS handler, and the list of guarded mappings that it searches.

#include "media/device/fault_guard.h"

#include <ucontext.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <csetjmp>
#include <mutex>

#include "base/check.h"

namespace pmfuse {
namespace {

struct sigaction previous_action;
std::mutex slots_mutex;

// Set while this thread is in a guarded access.
thread_local sigjmp_buf* recovery_point = nullptr;

// False if a fault in a pool cut the access short.
bool try_access(Medium::Access access, Offset offset, std::uint64_t bytes) {
  sigjmp_buf point;
  if (sigsetjmp(point, /*savemask=*/0) != 0) {
    recovery_point = nullptr;
    return false;
  }
  recovery_point = &point;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  access(offset, bytes);
  std::atomic_signal_fence(std::memory_order_seq_cst);
  recovery_point = nullptr;
  return true;
}

[[noreturn]] void jump_to_recovery_point() { siglongjmp(*recovery_point, 1); }

// Makes the interrupted thread jump to its recovery point once the handler has returned. The
// handler cannot jump there itself, because only a return restores the thread's signal mask and
// protection keys.
void resume_at_recovery_point(mcontext_t& registers) {
  const auto target = reinterpret_cast<std::uintptr_t>(&jump_to_recovery_point);
#if defined(__x86_64__)
  registers.gregs[REG_RSP] = (registers.gregs[REG_RSP] & ~greg_t{15}) - 8;  // As after a call.
  registers.gregs[REG_RIP] = static_cast<greg_t>(target);
#elif defined(__aarch64__)
  registers.pc = target;
#else
#error "say how this processor resumes at another address"
#endif
}

void pass_on(int signal, siginfo_t* info, void* context) {
  if (previous_action.sa_handler == SIG_IGN && info->si_code <= 0) return;
  if (previous_action.sa_handler == SIG_DFL || previous_action.sa_handler == SIG_IGN) {
    // The raised signal is blocked until the handler returns, and then ends the process.
    std::ignore = std::signal(signal, SIG_DFL);
    std::ignore = std::raise(signal);
  } else if ((previous_action.sa_flags & SA_SIGINFO) != 0) {
    previous_action.sa_sigaction(signal, info, context);
  } else {
    previous_action.sa_handler(signal);
  }
}

}  // namespace

// One guarded mapping. The handler walks the slots without a lock, so a slot is reused but never
// freed. The handler follows `guard` only for an address inside the mapping, and the thread that
// touched that address keeps the guard alive.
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
      lost_(mapping.limit_bytes() / kPageBytes / 64 + 1) {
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
  slot_->end = slot_->begin + mapping.limit_bytes();
}

FaultGuard::~FaultGuard() { slot_->end = 0; }

void FaultGuard::access(Offset offset, std::uint64_t bytes, Medium::Access access) const {
  if (!overlaps_lost(offset, bytes) && try_access(access, offset, bytes)) [[likely]]
    return;
  // Repeat the access a page at a time to find the bad pages. The signal's address does not tell:
  // on devdax it can be the start of the huge page.
  for (const Offset end = offset + bytes; offset < end;) {
    const std::uint64_t part = std::min(end - offset, kPageBytes - offset % kPageBytes);
    if (!overlaps_lost(offset, part) && !try_access(access, offset, part)) mark_lost(offset, part);
    offset += part;
  }
}

void FaultGuard::mark_lost(Offset offset, std::uint64_t bytes) const {
  const Offset end = std::min(offset + bytes, mapping_.limit_bytes());
  for (std::uint64_t page = offset / kPageBytes; page * kPageBytes < end; ++page)
    std::atomic_ref(lost_[page / 64]).fetch_or(1ULL << page % 64);
  has_lost_ = true;
  on_fault_();
}

bool FaultGuard::overlaps_lost(Offset offset, std::uint64_t bytes) const {
  if (bytes == 0 || !has_lost_) return false;
  const Offset end = std::min(offset + bytes, mapping_.limit_bytes());
  for (std::uint64_t page = offset / kPageBytes; page * kPageBytes < end; page = (page | 63) + 1) {
    const std::uint64_t bits = std::atomic_ref(lost_[page / 64]).load() >> page % 64;
    if (bits != 0) return (page + std::countr_zero(bits)) * kPageBytes < end;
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
    absorbed = is_inside && slot->guard.load()->absorb(address - begin, *info, context);
  }
  errno = saved_errno;
  if (!absorbed) pass_on(signal, info, context);
}

bool FaultGuard::absorb(Offset offset, const siginfo_t& info, void* context) const {
  // Another process has touched a poisoned page. This process gets its own fault if it ever touches
  // that page.
  if (info.si_code == BUS_MCEERR_AO) return true;
  if (mapping_.cover_hole(offset)) return true;
  if (recovery_point != nullptr) {
    resume_at_recovery_point(static_cast<ucontext_t*>(context)->uc_mcontext);
    return true;
  }
  const std::uint64_t unit_bytes = mapping_.alignment_bytes();
  const Offset unit = offset / unit_bytes * unit_bytes;
  mark_lost(unit, unit_bytes);
  return replace_pages(mapping_.base() + unit, unit_bytes, nullptr);
}

}  // namespace pmfuse
