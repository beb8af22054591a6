// Attaching to a coffer, detaching from it, and checking that its path still leads there.

#include "direct/preload/direct_coffer.h"

#include <sys/resource.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <mutex>

#include "base/coarse_clock.h"
#include "base/descriptor.h"
#include "core/fs/directory_changes.h"
#include "direct/preload/call_stats.h"
#include "direct/preload/descriptor_table.h"
#include "direct/preload/file_locks.h"
#include "direct/preload/reentry.h"

namespace pmfuse::preload {

constinit Lock attachments_lock;

namespace {

// A change to a directory of the mount is reported at once, and so is one to the mounts. Nothing
// reports a change above the mount point, so a check of the root path expires.
constexpr std::chrono::milliseconds kVerifiedFor{100};

constinit DirectCoffer* first_attached = nullptr;

// Whether the process is in a user namespace. The kernel then translates owners and limits
// capabilities, which Vfs does not imitate.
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
  if (!prepare_placeholders()) return problem(EMFILE, "there is no descriptor to spare");
  return Attachment::attach(root_path, {.ownership = {.is_eager = is_eager}, .may_wait = is_eager});
}

}  // namespace

Result<> DirectCoffer::attach(const std::string& root_path) {
  Outcome<std::unique_ptr<Attachment>> attached = attach_if_fit(root_path);
  if (!attached) {
    record_message(&CallStats::not_attached, attached.error().message);
    return refuse(attached.error().error);
  }
  attachment_ = *std::move(attached);
  record_message(&CallStats::not_protected, attachment_->lack_of_protection());
  if (const Attachment::Call call(*attachment_); call) {
    seen_directory_changes_ = attachment_->engine().directory_changes().count();
    seen_mount_changes_ = attachment_->mount_change_count();
    vfs_ = std::make_unique<client::Vfs>(attachment_->engine(),
                                         client::Settings{.root = attachment_->root(),
                                                          .is_subtree = true,
                                                          .device = attachment_->device(),
                                                          .kernel = attachment_.get()});
  }
  if (vfs_ == nullptr) {
    attachment_.reset();
    return refuse(ENOTCONN);
  }
  directories_on_path_ = find_directories_on_path();
  start_deferring_signals();
  expect_locks_on_open_files(attachment_->device());

  const std::scoped_lock lock(attachments_lock);
  for (const int fd : attachment_->descriptors()) set_slot(fd, kInternalSlot);
  next_attached_ = std::exchange(first_attached, this);
  users_.store(1, std::memory_order_release);
  return {};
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
  if (const Attachment::Call call(*attachment_); call) vfs_.reset();
  // If the daemon has gone the Vfs is leaked, since its destructor calls the engine.
  std::ignore = vfs_.release();

  const std::scoped_lock lock(attachments_lock);
  DirectCoffer** link = &first_attached;
  while (*link != this) link = &(*link)->next_attached_;
  *link = next_attached_;
  for (const int fd : attachment_->descriptors()) set_slot(fd, nullptr);
  attachment_.reset();
}

// A change is reported before it is made, and the kernel's caches follow later still. So for a
// while after one, no check is good for more than its own call.
bool DirectCoffer::is_root_path_verified() {
  const DirectoryChanges& changes = attachment_->engine().directory_changes();
  const std::uint64_t seen = seen_directory_changes_;
  const std::uint64_t count = changes.count();
  const std::uint64_t mount_changes = attachment_->mount_change_count();
  const std::chrono::nanoseconds now = coarse_now();
  if (count != seen || mount_changes != seen_mount_changes_) [[unlikely]] {
    bool is_on_path = mount_changes != seen_mount_changes_;
    const auto visit = [&](Ino ino) {
      is_on_path |= std::ranges::count(directories_on_path_, ino) != 0;
    };
    if (!changes.for_each(seen, count, visit) || is_on_path) unsettled_until_ = now + kVerifiedFor;
    if (now < unsettled_until_.load()) verified_until_ = now;
    seen_directory_changes_ = count;
    seen_mount_changes_ = mount_changes;
  }
  return now >= unsettled_until_.load() && now < verified_until_.load(std::memory_order_relaxed);
}

bool DirectCoffer::verify_root_path() {
  const std::chrono::nanoseconds now = coarse_now();
  if (find_directories_on_path() != directories_on_path_ || directories_on_path_.empty() ||
      directories_on_path_.front() != attachment_->root()) {
    return false;
  }
  if (now >= unsettled_until_.load()) verified_until_ = now + kVerifiedFor;
  return true;
}

// From the root upwards. Only the kernel's walk matters, so the daemon need not be asked for fresh
// attributes.
std::vector<Ino> DirectCoffer::find_directories_on_path() const {
  std::vector<Ino> directories;
  for (std::string path = attachment_->root_path(); !path.empty(); path.resize(path.rfind('/'))) {
    struct statx found {};
    if (::statx(AT_FDCWD, path.c_str(), AT_STATX_DONT_SYNC, STATX_INO, &found) != 0 ||
        makedev(found.stx_dev_major, found.stx_dev_minor) != attachment_->device()) {
      break;
    }
    directories.push_back(found.stx_ino);
  }
  return directories;
}

Result<> DirectCoffer::renumber(int fd) {
  for (DirectCoffer* coffer = first_attached; coffer != nullptr; coffer = coffer->next_attached_) {
    Attachment& attachment = *coffer->attachment_;
    if (std::ranges::count(attachment.descriptors(), fd) == 0) continue;
    PMFUSE_TRY(attachment.renumber(fd));
    set_slot(fd, nullptr);
    for (const int kept : attachment.descriptors()) set_slot(kept, kInternalSlot);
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
