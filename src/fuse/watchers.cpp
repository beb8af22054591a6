#include "fuse/watchers.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#include <array>
#include <cctype>
#include <climits>
#include <cstdio>
#include <filesystem>
#include <memory>

#include <absl/functional/function_ref.h>
#include <fmt/format.h>

#include "fuse/callers.h"
#include "media/device/system_files.h"

namespace pmfuse {
namespace {

// Visits the entries whose names are numbers, with the folder's descriptor. False, with errno set,
// if the folder cannot be opened.
bool for_each_number_in(const std::string& folder,
                        absl::FunctionRef<void(int, const char*)> visit) {
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(folder.c_str()), closedir);
  if (!listing) return false;
  while (const dirent* const entry = readdir(listing.get())) {
    if (std::isdigit(static_cast<unsigned char>(entry->d_name[0])) != 0)
      visit(dirfd(listing.get()), entry->d_name);
  }
  return true;
}

std::optional<std::uint64_t> field_of(const std::string& line, std::string_view name) {
  const std::size_t at = line.find(name);
  if (at == std::string::npos) return std::nullopt;
  return std::strtoull(&line[at + name.size()], nullptr, 16);
}

// A mark is a line such as "inotify wd:1 ino:1a sdev:2f mask:2". One on a whole file system has no
// inode. One on a mount has only the mount's id, which means nothing outside its namespace.
void add_marks(const std::string& marks, dev_t device, Watched& watched) {
  constexpr int kMinorBits = 20;  // In the kernel's own form of a device number.
  const std::uint64_t number = std::uint64_t{major(device)} << kMinorBits | minor(device);
  for (const std::string& line : split(marks, '\n')) {
    if (field_of(line, " sdev:") != number) continue;
    const std::optional<std::uint64_t> ino = field_of(line, " ino:");
    if (ino) watched.inodes.insert(*ino);
    watched.may_be_any |= !ino;
  }
}

// Visits every descriptor of every process, with its link's target. False if one may have been
// missed.
bool for_each_descriptor(
    const SeenThreads& seen, bool trusts_hidden,
    absl::FunctionRef<void(const char*, const char*, std::string_view)> visit) {
  bool has_missed = !is_proc_ours();
  std::array<char, PATH_MAX> target{};
  const auto visit_process = [&](int /*proc*/, const char* process) {
    bool is_hidden = false;
    // A process that has just ended, or a descriptor that has been closed, hides nothing.
    const auto note_failure = [&] {
      is_hidden |= errno == EACCES || errno == EPERM;
      has_missed |= !is_hidden && errno != ENOENT && errno != ESRCH;
    };
    const auto visit_descriptor = [&](int descriptors, const char* fd) {
      const ssize_t bytes = readlinkat(descriptors, fd, target.data(), target.size());
      // A path that is too long to show is no watcher's, nor that of a file whose path does show.
      if (bytes < 0 && errno == ENAMETOOLONG) return;
      if (bytes < 0) return note_failure();
      visit(process, fd, std::string_view(target.data(), bytes));
    };
    if (!has_missed && !for_each_number_in(fmt::format("/proc/{}/fd", process), visit_descriptor))
      note_failure();
    if (!is_hidden) return;
    has_missed |= !trusts_hidden;
    for_each_number_in(
        fmt::format("/proc/{}/task", process),
        [&](int /*tasks*/, const char* thread) { has_missed |= seen.has(std::atoi(thread)); });
  };
  return for_each_number_in("/proc", visit_process) && !has_missed;
}

}  // namespace

SeenThreads::SeenThreads()
    : words_(static_cast<std::atomic<std::uint64_t>*>(std::calloc(kIdsMax / 8, 1)), &std::free) {
  if (!words_) throw std::bad_alloc();
}

Watched find_watched(dev_t device, const SeenThreads& seen, bool trusts_hidden) {
  Watched watched;
  const auto visit = [&](const char* process, const char* fd, std::string_view target) {
    if (target == "anon_inode:inotify" || target == "anon_inode:[fanotify]")
      add_marks(read_text(fmt::format("/proc/{}/fdinfo/{}", process, fd)), device, watched);
  };
  if (!for_each_descriptor(seen, trusts_hidden, visit)) watched.may_be_any = true;
  return watched;
}

// The rest of the path depends on each process's root and mounts. A rename during the search could
// hide a descriptor, so the name is read again.
bool is_only_one(pid_t thread, int fd, Ino ino, const SeenThreads& seen, bool trusts_hidden) {
  const auto own_name = [&] {
    std::error_code unreadable;
    return last_name_of(
        std::filesystem::read_symlink(fmt::format("/proc/{}/fd/{}", thread, fd), unreadable)
            .native());
  };
  const std::string name = own_name();
  // All the descriptors of one open show the same mount.
  const std::optional<std::uint64_t> mount =
      field_of(read_text(fmt::format("/proc/{}/fdinfo/{}", thread, fd)), "\nmnt_id:");
  unsigned count = 0;
  const auto visit = [&](const char* process, const char* other, std::string_view target) {
    if (last_name_of(target) != name) return;
    const std::string facts = read_text(fmt::format("/proc/{}/fdinfo/{}", process, other)) + '\n';
    if (field_of(facts, "\nmnt_id:") != mount) return;
    const bool shows_inode = facts.find("\nino:") != std::string::npos;  // From Linux 5.14.
    if (!shows_inode || facts.find(fmt::format("\nino:\t{}\n", ino)) != std::string::npos) ++count;
  };
  return !name.empty() && for_each_descriptor(seen, trusts_hidden, visit) && count == 1 &&
         own_name() == name;
}

bool may_be_adding_watch(pid_t thread) {
  constexpr long k32BitAddWatch = 292;
  constexpr long k32BitMark = 339;
  return thread == 0 || is_in_call(thread, {SYS_inotify_add_watch, SYS_fanotify_mark,
                                            k32BitAddWatch, k32BitMark}) != false;
}

}  // namespace pmfuse
