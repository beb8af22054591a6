#include "preload/direct_coffer.h"

#include <sys/resource.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <ctime>
#include <mutex>

#include "base/descriptor.h"
#include "preload/file_locks.h"
#include "preload/inside.h"
#include "preload/late_libraries.h"
#include "preload/table.h"
#include "preload/tally.h"

namespace pmfuse::preload {

constinit Lock attachments_lock;

namespace {

// The daemon tells at once of changes within the mount. Nobody tells of those above it.
constexpr std::int64_t kApproachLifeMs = 100;

constinit DirectCoffer* first_attached = nullptr;

std::int64_t coarse_now_ms() {
  timespec now{};
  ::clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
}

// In a user namespace the kernel translates owners, and limits what capabilities are good for.
bool has_own_user_ids() {
  const Descriptor map(::open("/proc/self/uid_map", O_RDONLY | O_CLOEXEC));
  std::array<char, 64> text{};
  if (!map || ::read(map.get(), text.data(), text.size() - 1) <= 0) return false;
  return std::string_view(text.data()).find(" 4294967295\n") == std::string_view::npos;
}

Outcome<std::unique_ptr<Attachment>> attach_if_fit(const std::string& root_path) {
  rlimit file_size{};
  if (::getrlimit(RLIMIT_FSIZE, &file_size) == 0 && file_size.rlim_cur != RLIM_INFINITY) {
    return problem(EFBIG, "only the kernel can enforce a limit on file size (ulimit -f)");
  }
  if (has_own_user_ids()) return problem(EPERM, "the process is in a user namespace");
  if (!has_pmem2()) return problem(ELIBACC, "libpmem2.so.1 cannot be loaded");
  if (!prepare_placeholders()) return problem(EMFILE, "there is no descriptor to spare");
  return Attachment::attach(root_path);
}

}  // namespace

bool DirectCoffer::attach(const std::string& root_path) {
  Outcome<std::unique_ptr<Attachment>> attached = attach_if_fit(root_path);
  if (!attached) {
    remark(&Tally::not_attached, attached.error().message);
    return false;
  }
  attachment_ = *std::move(attached);
  remark(&Tally::not_protected, attachment_->lack_of_protection());
  if (const Attachment::Call call(*attachment_); call) {
    files_ = std::make_unique<client::FileSystem>(
        attachment_->engine(), client::Settings{.root = attachment_->root(),
                                                .is_subtree = true,
                                                .device = attachment_->device(),
                                                .mount_flags = attachment_->mount_flags()});
  }
  if (files_ == nullptr) {
    attachment_.reset();
    return false;
  }
  start_deferring_signals();
  expect_locks_on_open_files(attachment_->device());

  const std::scoped_lock lock(attachments_lock);
  for (const int fd : attachment_->descriptors()) set_slot(fd, kHiddenSlot);
  next_attached_ = std::exchange(first_attached, this);
  users_.store(1, std::memory_order_release);
  return true;
}

bool DirectCoffer::try_use() {
  std::size_t users = users_.load(std::memory_order_relaxed);
  while (users != 0 && !users_.compare_exchange_weak(users, users + 1, std::memory_order_acquire)) {
  }
  return users != 0;
}

void DirectCoffer::release() {
  if (users_.fetch_sub(1, std::memory_order_acq_rel) == 1) detach();
}

void DirectCoffer::detach() {
  if (const Attachment::Call call(*attachment_); call) files_.reset();
  std::ignore = files_.release();  // Without a daemon it cannot be destroyed.

  const std::scoped_lock lock(attachments_lock);
  DirectCoffer** link = &first_attached;
  while (*link != this) link = &(*link)->next_attached_;
  *link = next_attached_;
  for (const int fd : attachment_->descriptors()) set_slot(fd, nullptr);
  attachment_.reset();
}

bool DirectCoffer::is_approach_known() const {
  return attachment_->approach_version() == approach_version_.load(std::memory_order_relaxed) &&
         coarse_now_ms() < approach_expiry_ms_.load(std::memory_order_relaxed);
}

bool DirectCoffer::check_approach(std::uint64_t version) {
  // Only the kernel's walk matters, so the daemon need not be asked for fresh attributes.
  struct statx found {};
  const bool leads_here =
      ::statx(AT_FDCWD, attachment_->root_path().c_str(), AT_STATX_DONT_SYNC, STATX_INO, &found) ==
          0 &&
      found.stx_ino == attachment_->root() &&
      makedev(found.stx_dev_major, found.stx_dev_minor) == attachment_->device();
  if (!leads_here) return false;
  approach_version_.store(version, std::memory_order_relaxed);
  approach_expiry_ms_.store(coarse_now_ms() + kApproachLifeMs, std::memory_order_relaxed);
  return true;
}

Result<> DirectCoffer::renumber(int fd) {
  for (DirectCoffer* coffer = first_attached; coffer != nullptr; coffer = coffer->next_attached_) {
    Attachment& attachment = *coffer->attachment_;
    if (std::ranges::count(attachment.descriptors(), fd) == 0) continue;
    PMFUSE_TRY(attachment.renumber(fd));
    set_slot(fd, nullptr);
    for (const int kept : attachment.descriptors()) set_slot(kept, kHiddenSlot);
  }
  return {};
}

void DirectCoffer::disown_all() {
  for (; first_attached != nullptr; first_attached = first_attached->next_attached_) {
    for (const int fd : first_attached->attachment_->descriptors()) set_slot(fd, nullptr);
    first_attached->attachment_->disown();
  }
}

}  // namespace pmfuse::preload
