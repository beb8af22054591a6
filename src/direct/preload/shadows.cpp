// Deciding which descriptors get a shadow, making it, and dropping it.

#include "direct/preload/shadows.h"

#include <sys/single_threaded.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <mutex>

#include "control/client_names.h"
#include "direct/mmap/other_users.h"
#include "direct/preload/direct_coffer.h"
#include "direct/preload/mount_table.h"
#include "direct/preload/reentry.h"

namespace pmfuse::preload {

constinit std::array<ShadowSlot, kShadowSlotCount> shadow_slots{};

namespace {

// By then the kernel's calls have cost about what attaching and a lease do.
constexpr unsigned kFileHeat = 48 * kWriteWeight;

constinit std::atomic<int> end_of_shadow_slots{0};
constinit std::atomic<bool> has_handed_on{false};
constinit std::atomic<bool> has_direct_mappings{false};

void note_use(int fd) {
  for (int end = end_of_shadow_slots;
       end <= fd && !end_of_shadow_slots.compare_exchange_weak(end, fd + 1);) {
  }
}

void drop_shadow(ShadowSlot& slot) {
  slot.heat = 0;
  if (Description* const shadow = slot.shadow.exchange(nullptr)) close_description(*shadow);
}

// libc's streams may use such a descriptor out of the library's sight, but not the file's size.
bool is_plain_output(int flags) { return (flags & (O_ACCMODE | O_APPEND)) == O_WRONLY; }

bool may_depend_on_size(int flags) {
  return (flags & O_ACCMODE) != O_RDONLY && !is_plain_output(flags);
}

void share_locked(int fd) {
  ShadowSlot& slot = shadow_slots[fd];
  const bool has_had_shadow = slot.shadow != nullptr || slot.may_be_leased;
  drop_shadow(slot);
  // The daemon may have yet to see a request for a lease, so it is told to grant none.
  if (slot.is_private.exchange(false) &&
      ((has_had_shadow && may_depend_on_size(::fcntl(fd, F_GETFL))) ||
       (has_direct_mappings && client::id_of_file(fd, S_IFREG)))) {
    ::ioctl(fd, kForbidLeaseIoctl, 0);
    slot.may_be_leased = false;
  }
}

void change_slots(absl::FunctionRef<void()> change) {
  const MaskedReentryGuard guard;
  const std::scoped_lock lock(descriptor_table_lock);
  change();
}

// A FUSE mount's device is an unnamed one, so most descriptors are ruled out here.
std::optional<struct statx> status_if_fit(int fd, mode_t type) {
  const int saved_errno = errno;
  struct statx status {};
  const ReentryGuard guard;
  const bool is_fit =
      ::statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE | STATX_INO, &status) == 0 &&
      (status.stx_mode & S_IFMT) == type && status.stx_dev_major == 0;
  errno = saved_errno;
  return is_fit ? std::optional(status) : std::nullopt;
}

// The daemon cannot see a descriptor that is on its way to another process. Another thread may
// share this one at any moment, and sets its mark before it looks at `is_private`.
void make_private_if_alone(int fd) {
  ShadowSlot& slot = shadow_slots[fd];
  const auto was_shared = [&] { return slot.was_shared || has_handed_on; };
  if (was_shared() || ::ioctl(fd, kIsOnlyDescriptorIoctl, fd) != 1) return;
  slot.is_private = true;
  if (was_shared()) slot.is_private = false;
}

bool make_shadow(int fd, mode_t type) {
  ShadowSlot& slot = shadow_slots[fd];
  const std::optional<struct statx> status = status_if_fit(fd, type);
  FoundPlace place;
  if (status) locate_descriptor(fd, /*is_worth_attaching=*/type == S_IFREG, place);
  slot.is_unfit = place.coffer == nullptr && !place.may_be_later;
  if (place.coffer == nullptr) return false;

  const ReentryGuard guard;
  const std::scoped_lock lock(descriptor_table_lock);
  // The descriptor may have been closed meanwhile, and its number used again.
  struct statx now {};
  const int flags = type == S_IFREG ? ::fcntl(fd, F_GETFL) : O_PATH;
  const bool is_same = ::statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_INO, &now) == 0 &&
                       now.stx_ino == status->stx_ino && now.stx_dev_minor == status->stx_dev_minor;
  note_use(fd);
  if (is_same && !slot.is_private && is_plain_output(flags)) make_private_if_alone(fd);
  const bool is_safe = type != S_IFREG || slot.is_private || (flags & O_ACCMODE) == O_RDONLY;
  if (slot.shadow == nullptr && is_same && is_safe && !is_direct(slot_of(fd))) {
    slot.shadow = open_in_coffer(*place.coffer, place.path, *status, flags);
  }
  slot.is_unfit = slot.shadow == nullptr;
  return !slot.is_unfit;
}

}  // namespace

bool warm_file(int fd, unsigned weight) {
  ShadowSlot* const slot = shadow_slot_of(fd);
  if (slot == nullptr || slot->is_unfit.load(std::memory_order_relaxed) || !is_in_program())
    return false;
  if (has_shadow(fd)) return true;
  const unsigned heat = slot->heat.load(std::memory_order_relaxed) + std::min(weight, kFileHeat);
  slot->heat.store(heat < kFileHeat ? heat : 0, std::memory_order_relaxed);
  return (heat >= kFileHeat || is_eager) && make_shadow(fd, S_IFREG);
}

bool warm_directory(int fd) {
  const ShadowSlot* const slot = shadow_slot_of(fd);
  return slot != nullptr && (has_shadow(fd) || (!slot->is_unfit && make_shadow(fd, S_IFDIR)));
}

void forget_number_locked(int fd, bool is_private) {
  ShadowSlot* const slot = shadow_slot_of(fd);
  if (slot == nullptr) return;
  if (slot->shadow.load(std::memory_order_relaxed) != nullptr) drop_shadow(*slot);
  if (is_private) note_use(fd);
  slot->heat.store(0, std::memory_order_relaxed);
  slot->is_private.store(is_private, std::memory_order_relaxed);
  slot->was_shared.store(false, std::memory_order_relaxed);
  slot->is_unfit.store(false, std::memory_order_relaxed);
  slot->may_be_leased.store(false, std::memory_order_relaxed);
  slot->is_lockable.store(false, std::memory_order_relaxed);
}

void forget_number(int fd, bool is_private) {
  if (!is_in_program()) return;
  if (!has_shadow(fd)) return forget_number_locked(fd, is_private);  // That needs no lock, then.
  const ReentryGuard guard;
  const std::scoped_lock lock(descriptor_table_lock);
  forget_number_locked(fd, is_private);
}

void forget_numbers(unsigned first, unsigned last) {
  const unsigned end = end_of_shadow_slots;
  for (unsigned fd = first; fd <= last && fd < end; ++fd) forget_number(static_cast<int>(fd));
}

void note_direct_mapping() { has_direct_mappings = true; }

void note_handing_on() { has_handed_on = true; }

void share_description(int fd) {
  ShadowSlot* const slot = shadow_slot_of(fd);
  if (slot == nullptr || !is_in_program()) return;
  slot->was_shared = true;
  if (!slot->is_private) return;
  // Another thread may be making the shadow.
  if (has_shadow(fd) || slot->may_be_leased || has_direct_mappings || __libc_single_threaded == 0)
    return change_slots([&] { share_locked(fd); });
  slot->is_private = false;
}

void share_descriptions_locked(bool only_inherited) {
  note_handing_on();
  for (int fd = 0; fd < end_of_shadow_slots; ++fd) {
    const ShadowSlot& slot = shadow_slots[fd];
    if (!slot.is_private && slot.shadow == nullptr) continue;
    if (!only_inherited || (::fcntl(fd, F_GETFD) & FD_CLOEXEC) == 0) share_locked(fd);
  }
}

void share_descriptions(bool only_inherited) {
  note_handing_on();
  if (end_of_shadow_slots != 0 && is_in_program())
    change_slots([&] { share_descriptions_locked(only_inherited); });
}

void note_lockable(int fd) {
  ShadowSlot* const slot = shadow_slot_of(fd);
  if (slot == nullptr) return;
  note_use(fd);
  slot->is_lockable = true;
}

void forget_lockable() {
  for (int fd = 0; fd < end_of_shadow_slots; ++fd) shadow_slots[fd].is_lockable = false;
}

void leave_lease(int fd, bool drops_shadow) {
  if (!has_shadow(fd) || !is_in_program()) return;
  ShadowSlot& slot = shadow_slots[fd];
  if (!drops_shadow && !slot.may_be_leased) return;
  const ReentryGuard guard;
  if (drops_shadow) {
    const std::scoped_lock lock(descriptor_table_lock);
    drop_shadow(slot);
  }
  if (slot.may_be_leased.exchange(false)) ::ioctl(fd, kEndLeaseIoctl, 0);
}

}  // namespace pmfuse::preload
