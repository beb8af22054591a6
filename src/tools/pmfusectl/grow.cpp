// pmfusectl grow: lets a pool take more space. The daemon does it if the pool is mounted.

#include <fcntl.h>
#include <sys/stat.h>

#include <future>

#include "base/sizes.h"
#include "format/growth.h"
#include "format/pool_search.h"
#include "media/device/pool_lock.h"
#include "tools/cli/command_line.h"
#include "tools/doctor/mount_lookup.h"
#include "tools/pmfusectl/answer.h"
#include "tools/pmfusectl/command.h"
#include "tools/pmfusectl/paths.h"
#include "tools/pmfusectl/progress_line.h"

namespace pmfuse {
namespace {

using NewSize = std::optional<std::uint64_t>;

Outcome<Growth> grow_mount(const std::string& directory, NewSize size, const std::string& file) {
  const Json answer =
      PMFUSE_TRY(ask_for_json(directory, {kGrowCommand, size ? std::to_string(*size) : "", file}));
  return Growth{answer.value("old_bytes", std::uint64_t{0}),
                answer.value("new_bytes", std::uint64_t{0}), answer.value("advice", "")};
}

std::optional<MountEntry> mount_holding(const std::string& pool) {
  const Descriptor file(::open(pool.c_str(), O_RDONLY | O_CLOEXEC));
  for (const MountEntry& mount : read_mounts("/proc/self/mountinfo")) {
    if (is_announced_mount(file.get(), mount)) return mount;
  }
  return std::nullopt;
}

// Only the lock tells whether a file is mounted: the mount table has a path, which may lead to
// another file by now.
Outcome<Growth> grow_target(const std::string& target, NewSize size) {
  struct stat status {};
  if (::stat(target.c_str(), &status) == 0 ? S_ISDIR(status.st_mode) : means_dead_daemon(errno)) {
    PMFUSE_TRY(check_mount_is_writable(target));
    return grow_mount(target, size, "");
  }
  Outcome<Growth> unmounted = grow_unmounted(target, size);
  if (unmounted || unmounted.error().error != EBUSY) return unmounted;
  if (const std::optional<MountEntry> mount = mount_holding(target)) {
    Outcome<Growth> mounted =
        grow_mount(mount->mount_point, size, fmt::format("{}:{}", status.st_dev, status.st_ino));
    if (mounted || (mounted.error().error != EXDEV && !means_dead_daemon(mounted.error().error)))
      return mounted;
  }
  return problem(EBUSY, unmounted.error().message +
                            ". A mounted pool can also be grown through its mount point");
}

// Reserving the space is one long system call, whose progress shows in the file's blocks.
Outcome<Growth> grow_with_progress(const std::string& target, NewSize size) {
  constexpr std::chrono::milliseconds kPause{100};
  const std::optional<MountEntry> mount = pmfuse_mount_above(target);
  const std::string file = mount ? mount->source : target;
  ProgressLine progress;
  std::future<Outcome<Growth>> growth = std::async(grow_target, target, size);
  while (growth.wait_for(kPause) == std::future_status::timeout) {
    struct stat status {};
    if (!progress.is_due()) continue;
    const bool is_known = ::stat(file.c_str(), &status) == 0 && S_ISREG(status.st_mode);
    progress.show(
        is_known ? fmt::format("Growing: {} reserved", format_size(status.st_blocks * S_BLKSIZE))
                 : "Growing");
  }
  return growth.get();
}

int run_grow(int argc, const char* const* argv) {
  constexpr char kNoSize[] = "all";
  std::string target;
  std::string size_text = kNoSize;
  bool as_json = false;
  CommandLine line("pmfusectl grow",
                   "Let a pool take the space that its file or device now has. If it is mounted, "
                   "programs keep running.");
  line.option("-s,--size", size_text,
              "Grow to this size, such as 8G, and first enlarge a file that is smaller");
  line.flag("--json", as_json, "Print one JSON object");
  line.required("POOL", target, "Any directory of a mount, or a pool's path, LABEL= or UUID=");
  if (const auto status = line.parse(argc, argv)) return *status;
  NewSize size;
  if (size_text != kNoSize) {
    const Outcome<std::uint64_t> parsed = parse_size(size_text);
    if (!parsed) return report_failure({EINVAL, "--size: " + parsed.error().message}, as_json, 2);
    size = *parsed;
  }

  const Outcome<Growth> growth = resolve_pool(target).and_then(
      [&](const auto& path) { return grow_with_progress(path, size); });
  if (!growth) return report_failure(growth.error(), as_json);
  if (as_json) {
    print_answer({{"old_bytes", growth->old_bytes}, {"new_bytes", growth->new_bytes}});
  } else if (growth->new_bytes == growth->old_bytes) {
    fmt::print("The pool stays at {}, with no space to take; {}\n", format_size(growth->old_bytes),
               growth->advice);
  } else {
    fmt::print("Grew the pool from {} to {}\n", format_size(growth->old_bytes),
               format_size(growth->new_bytes));
  }
  return 0;
}

const Command kGrow("grow", "Let a pool take more space, mounted or not", run_grow);

}  // namespace
}  // namespace pmfuse
