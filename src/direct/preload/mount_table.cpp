// Attaching coffers on demand, and following the working directory.

#include "direct/preload/mount_table.h"

#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <climits>
#include <cstring>
#include <mutex>

#include "direct/preload/convert.h"
#include "direct/preload/direct_coffer.h"
#include "direct/preload/mount_paths.h"
#include "direct/preload/reentry.h"

namespace pmfuse::preload {

constinit Lock mount_table_lock;

namespace {

constexpr std::size_t kNotBelow = std::string::npos;
// Attaching costs about as much as these two numbers of calls through the mount.
constexpr int kCallsBeforeReading = 16;
constexpr int kCallsBeforeAttaching = 24;
// For a coffer that is busy or has no room.
constexpr int kCallsBeforeRetrying = 4096;

// A pmfuse mount, or a coffer below one. Readers walk the list without a lock, so an entry is
// retired but never freed.
struct MountTableEntry {
  // At first the coffers below a mount are not listed.
  enum State { kMount, kCoffer, kAttached, kRefused, kRetired };

  const std::string path;
  std::atomic<State> state;
  MountTableEntry* const next;
  std::atomic<int> calls_to_wait{kCallsBeforeAttaching};
  // Where the rest of `path` begins, if the working directory is above it.
  std::atomic<std::size_t> from_working{kNotBelow};
  DirectCoffer coffer;
};

enum class TableState { kUnread, kNoMounts, kMounts, kDisabled };

// Writers of the next four variables hold mount_table_lock. Readers take no lock.
constinit std::atomic<TableState> table_state{TableState::kUnread};
constinit std::atomic<bool> is_working_directory_known{false};
constinit std::atomic<MountTableEntry*> working_entry{nullptr};  // The one that it lies in.
constinit std::atomic<MountTableEntry*> first_entry{nullptr};

constinit std::atomic<int> libc_walks{0};
constinit std::atomic<int> calls_before_reading{kCallsBeforeReading};

// Counts one call, and returns true if there have been enough. A race only loses a count.
bool count_down(std::atomic<int>& calls) {
  const int left = calls.load(std::memory_order_relaxed);
  if (left > 0) calls.store(left - 1, std::memory_order_relaxed);
  return left <= 0 || (is_eager && left <= kCallsBeforeAttaching);
}

// The deepest entry that the path leads into.
MountTableEntry* find_entry(std::string_view path, std::string_view& rest) {
  const bool is_absolute = path.starts_with('/');
  MountTableEntry* deepest = nullptr;
  for (MountTableEntry* entry = first_entry; entry != nullptr; entry = entry->next) {
    const std::size_t skipped = is_absolute ? 0 : entry->from_working.load();
    if (skipped == kNotBelow || entry->state == MountTableEntry::kRetired ||
        (deepest != nullptr && entry->path.size() <= deepest->path.size())) {
      continue;
    }
    if (const auto found = rest_below(std::string_view(entry->path).substr(skipped), path)) {
      rest = *found;
      deepest = entry;
    }
  }
  return deepest;
}

// From here to discard_entries(), the caller holds mount_table_lock.

void forget_working_directory() {
  is_working_directory_known = false;
  working_entry = nullptr;
  if (Description* const cwd = working_slot.exchange(nullptr)) {
    const std::scoped_lock lock(descriptor_table_lock);
    close_description(*cwd);
  }
}

void add_entry(std::string_view path, MountTableEntry::State state) {
  first_entry = new MountTableEntry{.path = std::string(path), .state = state, .next = first_entry};
}

void load_mounts() {
  for_each_mount([](std::string_view path, bool is_pmfuse) {
    if (is_pmfuse) add_entry(path, MountTableEntry::kMount);
  });
  table_state = first_entry != nullptr ? TableState::kMounts : TableState::kNoMounts;
}

void list_coffers(MountTableEntry& mount) {
  const Outcome<std::vector<std::string>> coffers = find_coffers_below(mount.path);
  if (!coffers) record_message(&CallStats::not_attached, coffers.error().message);
  for (const std::string& path : coffers.value_or(std::vector<std::string>())) {
    add_entry(path, MountTableEntry::kCoffer);
    first_entry.load()->calls_to_wait = 0;
  }
  mount.state = coffers ? MountTableEntry::kCoffer : MountTableEntry::kRefused;
}

void resolve_locked(MountTableEntry& entry) {
  if (entry.state == MountTableEntry::kMount) {
    list_coffers(entry);
  } else if (entry.state == MountTableEntry::kCoffer) {
    const Result<> attached = entry.coffer.attach(entry.path);
    if (!attached && (attached.error() == EAGAIN || attached.error() == EUSERS)) {
      entry.calls_to_wait = kCallsBeforeRetrying;
    } else {
      entry.state = attached ? MountTableEntry::kAttached : MountTableEntry::kRefused;
    }
  }
  forget_working_directory();
}

// Works out where the working directory lies. If that is in an attached coffer, opens it there, so
// that relative paths can start from it.
void learn_working_directory() {
  static constinit std::array<char, PATH_MAX> name{};
  // libc's getcwd would allocate if the name were too long.
  const bool has_name = ::syscall(SYS_getcwd, name.data(), name.size()) > 0 && name[0] == '/';
  std::string_view rest;
  MountTableEntry* const containing = has_name ? find_entry(name.data(), rest) : nullptr;
  struct statx status {};
  if (containing != nullptr && containing->state == MountTableEntry::kAttached &&
      ::statx(AT_FDCWD, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_INO, &status) == 0) {
    const std::scoped_lock lock(descriptor_table_lock);
    working_slot = open_in_coffer(containing->coffer, rest, status, O_PATH);
  }
  for (MountTableEntry* entry = first_entry; entry != nullptr; entry = entry->next) {
    const auto below = has_name ? rest_below(name.data(), entry->path) : std::nullopt;
    entry->from_working = below && *below != "/" ? entry->path.size() - below->size() : kNotBelow;
  }
  working_entry = containing;
  is_working_directory_known = true;
}

void discard_entries() {
  forget_working_directory();
  for (MountTableEntry* entry = first_entry.exchange(nullptr); entry != nullptr;
       entry = entry->next) {
    if (entry->state.exchange(MountTableEntry::kRetired) == MountTableEntry::kAttached)
      entry->coffer.release();
  }
  if (table_state != TableState::kDisabled) table_state = TableState::kUnread;
}

// Runs `change` with the table locked. Does nothing if the thread is already in the library, or is
// a child of vfork.
void change_mount_table(absl::FunctionRef<void()> change) {
  if (!is_in_program()) return;
  const MaskedReentryGuard guard;
  const std::scoped_lock lock(mount_table_lock);
  change();
}

std::optional<Target> fall_back(FallbackReason why) {
  count(why);
  return {};
}

// Nothing if the table has mounts, and otherwise why the kernel must make the call.
std::optional<FallbackReason> read_table(bool is_worth_attaching) {
  if (table_state == TableState::kUnread) {
    if (!is_worth_attaching && !count_down(calls_before_reading))
      return FallbackReason::kTooFewCalls;
    change_mount_table([] {
      if (table_state == TableState::kUnread) load_mounts();
    });
  }
  if (table_state == TableState::kDisabled) return FallbackReason::kDisabled;
  if (table_state != TableState::kMounts) return FallbackReason::kOutside;
  return std::nullopt;
}

// For an entry that is not attached. Nothing if it has been taken a step further, and the caller
// should look again.
std::optional<FallbackReason> advance(MountTableEntry& entry, bool is_worth_attaching) {
  if (entry.state == MountTableEntry::kRefused) return FallbackReason::kNotAttached;
  const bool is_retry = entry.calls_to_wait > kCallsBeforeAttaching;
  if (is_worth_attaching && !is_retry) entry.calls_to_wait = 0;
  if (!count_down(entry.calls_to_wait))
    return is_retry ? FallbackReason::kNotAttached : FallbackReason::kTooFewCalls;
  change_mount_table([&] { resolve_locked(entry); });
  return std::nullopt;
}

std::optional<Target> locate_by_name(std::string_view path) {
  const bool is_relative = !path.starts_with('/');
  while (true) {
    if (const auto why = read_table(/*is_worth_attaching=*/false)) return fall_back(*why);
    if (is_relative && libc_walks != 0) return fall_back(FallbackReason::kNotServed);
    if (is_relative && !is_working_directory_known) {
      change_mount_table([] {
        if (table_state == TableState::kMounts && !is_working_directory_known)
          learn_working_directory();
      });
      continue;
    }

    std::string_view rest;
    MountTableEntry* entry = find_entry(path, rest);
    if (entry != nullptr && entry->state == MountTableEntry::kAttached)
      return Target{.coffer = &entry->coffer, .path = rest};
    if (entry == nullptr && is_relative) {
      if (Description* const start = working_slot)
        return Target{.slot = &working_slot, .start = start, .path = path};
      entry = working_entry;
    }
    if (entry == nullptr || entry->state == MountTableEntry::kAttached)
      return fall_back(FallbackReason::kOutside);
    if (const auto why = advance(*entry, /*is_worth_attaching=*/false)) return fall_back(*why);
  }
}

}  // namespace

std::optional<Target> locate(int directory, const char* path) {
  if (path == nullptr) return {};
  if (directory == AT_FDCWD || path[0] == '/') {
    const std::string_view name = path;
    return name.size() < PATH_MAX ? locate_by_name(name) : std::nullopt;
  }
  Description* const start = slot_of(directory);
  if (is_direct(start)) return Target{.slot = &slots[directory], .start = start, .path = path};
  if (!has_shadow(directory) && path[0] != '\0') {
    if (const auto why = read_table(/*is_worth_attaching=*/false)) return fall_back(*why);
    warm_directory(directory);
  }
  if (Description* const shadow =
          has_shadow(directory) ? shadow_slots[directory].shadow.load() : nullptr)
    return Target{.slot = &shadow_slots[directory].shadow, .start = shadow, .path = path};
  return fall_back(start == kConvertedSlot ? FallbackReason::kConverted : FallbackReason::kOutside);
}

void locate_descriptor(int fd, bool is_worth_attaching, FoundPlace& place) {
  if (read_table(is_worth_attaching)) return;
  std::array<char, 48> link{"/proc/thread-self/fd/"};
  std::to_chars(link.data() + std::strlen(link.data()), &link.back(), fd);
  const ssize_t bytes = [&] {
    const ReentryGuard guard;
    return ::readlink(link.data(), place.buffer.data(), place.buffer.size());
  }();
  if (bytes <= 0 || place.buffer[0] != '/') return;
  const std::string_view path(place.buffer.data(), bytes);
  while (MountTableEntry* const entry = find_entry(path, place.path)) {
    if (entry->state == MountTableEntry::kAttached) {
      place.coffer = &entry->coffer;
      return;
    }
    if (advance(*entry, is_worth_attaching)) {
      place.may_be_later = entry->state != MountTableEntry::kRefused;
      return;
    }
  }
}

// The path may be out of date, or lead to a mount that has been covered since.
Description* open_in_coffer(DirectCoffer& coffer, std::string_view path, const struct statx& status,
                            int flags) {
  if (!coffer.try_use()) return nullptr;
  std::unique_ptr<client::OpenFile> file;
  if (const Attachment::Call call(coffer.attachment());
      call && makedev(status.stx_dev_major, status.stx_dev_minor) == coffer.attachment().device()) {
    file = coffer.vfs()
               .open_again({coffer.vfs().root(), path}, status.stx_ino, flags)
               .value_or(nullptr);
  }
  if (!file) {
    coffer.release();
    return nullptr;
  }
  file->note_own_open();
  file->path = path;
  Description& description = make_description(coffer);
  description.file = std::move(file);
  return &description;
}

void note_new_working_directory() {
  if (table_state == TableState::kMounts) change_mount_table(forget_working_directory);
}

void note_new_child() {
  calls_before_reading.store(kCallsBeforeReading, std::memory_order_relaxed);
  for (MountTableEntry* entry = first_entry; entry != nullptr; entry = entry->next) {
    if (entry->state == MountTableEntry::kMount) entry->calls_to_wait = kCallsBeforeAttaching;
  }
}

void begin_libc_walk() { ++libc_walks; }

void end_libc_walk() {
  note_new_working_directory();
  --libc_walks;
}

void discard_mount_table() { change_mount_table(discard_entries); }

void detach_all() {
  const int saved_errno = errno;
  discard_mount_table();
  convert_all(ConversionCause::kProcessChange);
  errno = saved_errno;
}

void disable_direct_access(ConversionCause cause) {
  const int saved_errno = errno;
  change_mount_table([] {
    table_state = TableState::kDisabled;
    discard_entries();
  });
  convert_all(cause);
  errno = saved_errno;
}

void forget_mount_table() {
  calls_before_reading = kCallsBeforeReading;
  if (table_state != TableState::kMounts) return;
  table_state = TableState::kUnread;
  first_entry = nullptr;
  working_entry = nullptr;
  is_working_directory_known = false;
}

}  // namespace pmfuse::preload
