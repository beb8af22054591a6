// Wrappers that close, duplicate, control and lock descriptors. To the program, the library's own
// descriptors look closed, and they move to another number when the program wants theirs.

#include <linux/close_range.h>
#include <sys/file.h>
#include <unistd.h>

#include <climits>
#include <cstdarg>
#include <mutex>

#include "direct/preload/calls/calls.h"
#include "direct/preload/convert.h"
#include "direct/preload/direct_coffer.h"
#include "direct/preload/file_locks.h"
#include "direct/preload/route.h"

namespace pmfuse::preload {
namespace {

// Runs `change` with the table locked.
Answer change_table(absl::FunctionRef<DirectResult()> change) {
  const DirectResult result = [&] {
    const ReentryGuard guard;
    const std::scoped_lock lock(descriptor_table_lock);
    return change();
  }();
  return result ? Answer(*result) : fail(result.error());
}

DirectResult from_libc(long result) { return result >= 0 ? DirectResult(result) : refuse(errno); }

bool is_ours(int fd) { return slot_of(fd) != nullptr && is_in_program(); }

// The slot is cleared before the number is closed. In the other order, another thread could get the
// number from the kernel and fill the slot, which this thread would then clear.
Answer close_ours(int fd) {
  forget_number(fd);
  if (!is_ours(fd)) return {};
  if (slot_of(fd) == kInternalSlot) return fail(EBADF);
  const bool was_direct = is_served(fd);
  const ReentryGuard guard;
  {
    const std::scoped_lock lock(descriptor_table_lock);
    drop_number(fd);
  }
  if (!was_direct) return {};
  count(CallKind::kClose);
  ::close(fd);
  return 0;
}

Answer close_all_but_internal(unsigned first, unsigned last, int flags) {
  if (!is_in_program() || first > last) return {};
  if ((flags & CLOSE_RANGE_UNSHARE) != 0) disable_direct_access(ConversionCause::kProcessChange);
  if ((flags & ~CLOSE_RANGE_UNSHARE) != 0) return {};
  forget_numbers(first, last);
  if (!has_internal_descriptors()) return {};
  return change_table([&]() -> DirectResult {
    const unsigned end = std::min<unsigned>(last, end_of_slots() - 1) + 1;
    for (unsigned fd = first; fd < end; ++fd) {
      if (slot_of(fd) != kInternalSlot) drop_number(fd);
    }
    const std::scoped_lock lock(attachments_lock);
    for (unsigned fd = first; fd < end; ++fd) {
      if (slot_of(fd) != kInternalSlot) continue;
      if (first < fd) PMFUSE_TRY(from_libc(::close_range(first, fd - 1, flags)));
      first = fd + 1;
    }
    return first <= last ? from_libc(::close_range(first, last, flags)) : DirectResult(0);
  });
}

// dup, and F_DUPFD with its like.
Answer duplicate(int fd, int command, int lowest) {
  share_description(fd);
  if (!is_ours(fd)) return {};
  return change_table([&]() -> DirectResult {
    Description* const slot = slot_of(fd);
    if (slot == kInternalSlot) return refuse(EBADF);
    const int copy = static_cast<int>(PMFUSE_TRY(from_libc(::fcntl(fd, command, lowest))));
    if (is_direct(slot) && can_be_direct(copy)) {
      add_number(copy, *slot);
      count(CallKind::kOther);
      return copy;
    }
    drop_number(copy);
    forget_number_locked(copy);
    if (is_direct(slot)) {
      if (const Result<> converted = convert_locked(fd, *slot, ConversionCause::kRedirection);
          !converted) {
        ::close(copy);
        return converted;
      }
      ::dup3(fd, copy, command == F_DUPFD_CLOEXEC ? O_CLOEXEC : 0);
    }
    set_slot(copy, slot_of(fd));
    return copy;
  });
}

// Whether a libc stream may be using the number that dup2 is about to replace. Such a stream would
// write to the placeholder without passing a wrapper.
bool may_have_stream(int fd) {
  return !can_be_direct(fd) || (!is_direct(slot_of(fd)) && ::fcntl(fd, F_GETFD) >= 0);
}

Answer duplicate_onto(int fd, int number, int flags) {
  if (fd == number || number < 0) return {};
  share_description(fd);
  share_description(number);  // The call may fail, and leave it open.
  forget_number(number);
  if (!is_ours(fd) && !is_ours(number)) return {};
  return change_table([&]() -> DirectResult {
    if (slot_of(fd) == kInternalSlot) return refuse(EBADF);
    if (slot_of(number) == kInternalSlot) PMFUSE_TRY(move_internal_descriptor(number));
    if (is_direct(slot_of(fd)) && may_have_stream(number)) {
      PMFUSE_TRY(convert_locked(fd, *slot_of(fd), ConversionCause::kRedirection));
    }
    PMFUSE_TRY(from_libc(::dup3(fd, number, flags)));
    if (Description* const slot = slot_of(fd); is_direct(slot)) {
      add_number(number, *slot);
      count(CallKind::kOther);
    } else {
      drop_number(number);
      set_slot(number, slot);
    }
    return number;
  });
}

Answer control_direct(int fd, int command, int argument) {
  if (command == F_DUPFD || command == F_DUPFD_CLOEXEC) return duplicate(fd, command, argument);
  if (slot_of(fd) == kInternalSlot && is_in_program()) return fail(EBADF);
  if (command == F_SETFL) leave_lease(fd, /*drops_shadow=*/true);
  if (command == F_GETFD || command == F_SETFD) return {};  // The placeholder keeps that flag.
  return on_file(fd, CallKind::kOther, LockMode::kShared,
                 [&](Vfs&, OpenFile& file) -> DirectResult {
                   if (command == F_GETFL) return file.flags();
                   if (command == F_SETFL) return file.set_flags(argument);
                   if (command == F_SET_RW_HINT)
                     return 0;  // A hint of the data's lifetime. FUSE ignores it too.
                   return refuse(kNotServed);
                 });
}

}  // namespace

PMFUSE_SERVE(int, close, (int fd), (fd), close_ours(fd))
PMFUSE_ALIAS(__close, close);
PMFUSE_SERVE(int, close_range, (unsigned first, unsigned last, int flags), (first, last, flags),
             close_all_but_internal(first, last, flags))
PMFUSE_INTERPOSE(void, closefrom, (int first)) {
  if (close_all_but_internal(std::max(first, 0), UINT_MAX, 0) == 0) return;
  detach_all();  // Without close_range, libc closes every descriptor, the library's too.
  PMFUSE_NEXT(closefrom)(first);
}

PMFUSE_INTERPOSE(int, dup, (int fd)) {
  if (const Answer copy = duplicate(fd, F_DUPFD, 0)) return static_cast<int>(*copy);
  return note_new_descriptor(PMFUSE_NEXT(dup)(fd));
}
PMFUSE_SERVE(int, dup2, (int fd, int number), (fd, number), duplicate_onto(fd, number, 0))
PMFUSE_SERVE(int, dup3, (int fd, int number, int flags), (fd, number, flags),
             duplicate_onto(fd, number, flags))

PMFUSE_INTERPOSE(int, fcntl, (int fd, int command, ...)) {
  va_list rest;
  va_start(rest, command);
  void* const argument = va_arg(rest, void*);
  va_end(rest);
  const auto ready_for_range = [&](LockOwner owner) {
    const auto* const range = static_cast<const struct flock*>(argument);
    if (has_shadow(fd) && range != nullptr && range->l_whence == SEEK_END) leave_lease(fd);
    return ready_to_lock(fd, owner);
  };
  switch (command) {
    case F_SETLK:
    case F_SETLKW:
      if (!ready_for_range(LockOwner::kProcess)) return -1;
      break;
    case F_GETLK:
    case F_OFD_GETLK:
    case F_OFD_SETLK:
    case F_OFD_SETLKW:
      if (!ready_for_range(LockOwner::kDescription)) return -1;
      break;
    default:
      const auto number = static_cast<int>(reinterpret_cast<std::intptr_t>(argument));
      if (const Answer answer = control_direct(fd, command, number))
        return static_cast<int>(*answer);
      if (command == F_SETFL) return PMFUSE_NEXT(fcntl)(fd, command, flags_to_set(fd, number));
  }
  const int result = PMFUSE_NEXT(fcntl)(fd, command, argument);
  return command == F_DUPFD || command == F_DUPFD_CLOEXEC ? note_new_descriptor(result) : result;
}
PMFUSE_ALIAS(fcntl64, fcntl);
PMFUSE_ALIAS(__fcntl, fcntl);

PMFUSE_FORWARD(int, flock, (int fd, int operation), (fd, operation),
               ready_to_lock(fd, LockOwner::kDescription), -1)
PMFUSE_FORWARD(int, lockf, (int fd, int command, off_t bytes), (fd, command, bytes),
               ready_to_lock(fd, LockOwner::kProcess), -1)
PMFUSE_ALIAS(lockf64, lockf);

}  // namespace pmfuse::preload
