// The slots, the placeholders, and the making and reuse of descriptions.

#include "direct/preload/descriptor_table.h"

#include <sys/resource.h>
#include <sys/socket.h>

#include <algorithm>
#include <mutex>

#include "base/descriptor.h"
#include "direct/preload/direct_coffer.h"
#include "direct/preload/shadows.h"

namespace pmfuse::preload {

constinit std::array<std::atomic<Description*>, kSlotCount> slots{};
constinit std::atomic<Description*> working_slot{nullptr};
constinit Lock descriptor_table_lock;

namespace {

constinit std::atomic<int> direct_numbers{0};
constinit std::atomic<int> end_of_used_slots{0};
constinit Description* first_spare = nullptr;
// Every placeholder is a duplicate of this one, which is the cheapest way to get a number.
constinit std::atomic<int> first_placeholder{-1};

// Duplicates `fd` to a number above those that programs usually reach or pick, but not so high that
// the kernel's descriptor table must be large.
int duplicate_out_of_the_way(int fd) {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  const auto end = static_cast<int>(std::min<rlim_t>(limit.rlim_cur, 1024));
  return ::fcntl(fd, F_DUPFD_CLOEXEC, std::max(end - end / 16, 3));
}

}  // namespace

bool has_direct_descriptors() { return direct_numbers.load(std::memory_order_relaxed) != 0; }

bool has_internal_descriptors() { return first_placeholder >= 0; }
int end_of_slots() { return end_of_used_slots; }

void set_slot(int fd, Description* slot) {
  if (static_cast<unsigned>(fd) >= kSlotCount) return;
  const int change = int{is_direct(slot)} - int{is_direct(slot_of(fd))};
  slots[fd].store(slot, std::memory_order_release);
  if (change != 0) direct_numbers.fetch_add(change, std::memory_order_relaxed);
  for (int end = end_of_used_slots;
       end <= fd && !end_of_used_slots.compare_exchange_weak(end, fd + 1);) {
  }
}

void for_each_direct(absl::FunctionRef<void(int, Description&)> visit) {
  for (int fd = 0; fd < end_of_slots(); ++fd) {
    if (Description* const slot = slot_of(fd); is_direct(slot)) visit(fd, *slot);
  }
}

bool prepare_placeholders() {
  if (first_placeholder >= 0) return true;
  const Descriptor socket(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  const std::string path = "/proc/thread-self/fd/" + std::to_string(socket.get());
  const Descriptor name(::open(path.c_str(), O_PATH | O_CLOEXEC));
  first_placeholder = duplicate_out_of_the_way(name.get());
  set_slot(first_placeholder, kInternalSlot);
  return first_placeholder >= 0;
}

int make_placeholder(bool closes_on_exec) {
  return ::fcntl(first_placeholder.load(std::memory_order_relaxed),
                 closes_on_exec ? F_DUPFD_CLOEXEC : F_DUPFD, 0);
}

Result<> move_internal_descriptor(int fd) {
  const std::scoped_lock lock(attachments_lock);
  if (fd != first_placeholder) return DirectCoffer::renumber(fd);
  const int moved = duplicate_out_of_the_way(fd);
  if (moved < 0) return refuse(errno);
  set_slot(moved, kInternalSlot);
  first_placeholder = moved;
  set_slot(fd, nullptr);
  ::close(fd);
  return {};
}

Description& make_description(DirectCoffer& coffer) {
  Description& description = first_spare != nullptr
                                 ? *std::exchange(first_spare, first_spare->next_spare)
                                 : *new Description;
  description.coffer = &coffer;
  return description;
}

void add_number(int fd, Description& description) {
  forget_number_locked(fd);
  drop_number(fd);  // The number's last file may have been closed without passing a wrapper.
  ++description.numbers;
  set_slot(fd, &description);
}

void drop_number(int fd) {
  Description* const slot = slot_of(fd);
  if (slot == nullptr) return;
  set_slot(fd, nullptr);
  if (!is_direct(slot)) return;
  if (--slot->numbers == 0) close_description(*slot);
}

void close_description(Description& description) {
  {
    const std::scoped_lock lock(description.lock);  // Waits for the calls that are using it.
    const Attachment::Call call(description.coffer->attachment());
    if (!call) description.file->abandon();
    description.file.reset();
  }
  description.coffer->release();
  description.numbers = 0;
  description.next_spare = std::exchange(first_spare, &description);
}

void forget_descriptions() {
  for_each_direct([](int fd, Description& /*description*/) { set_slot(fd, nullptr); });
  working_slot = nullptr;
  // A thread of the parent may have had a spare description locked at the fork.
  first_spare = nullptr;
}

}  // namespace pmfuse::preload
