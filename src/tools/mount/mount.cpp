// mount.pmfuse: what mount(8) runs for the types pmfuse and fuse.pmfuse. It turns mount's
// arguments into the daemon's. The two cannot be one program, since -f means "fake" here.

#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "format/pool_search.h"
#include "media/device/pool_mounts.h"
#include "tools/cli/command_line.h"
#include "tools/mount/helper.h"

namespace pmfuse {
namespace {

// The daemon of the same install: mount(8) gives its helpers no PATH to search.
std::string daemon_path() {
  const std::string folder = parent_of(real_path("/proc/self/exe"));
  const std::string beside = folder + "/pmfuse";
  if (::access(beside.c_str(), X_OK) == 0) return beside;
  return (std::filesystem::path(folder) / PMFUSE_SBIN_TO_BIN / "pmfuse").lexically_normal();
}

// What mount(8) does not tell its helpers, from its own command line.
struct MountCommand {
  bool mounts_all = false;
  bool has_own_fstab = false;
};

MountCommand read_parent_command() {
  MountCommand command;
  const std::string words = read_text(fmt::format("/proc/{}/cmdline", ::getppid()));
  for (const std::string& word : split(words, '\0')) {
    if (word.starts_with("--")) {
      command.mounts_all |= word == "--all";
      command.has_own_fstab |= word.starts_with("--fstab");
    } else if (word.starts_with('-')) {
      // What follows one of these letters is its value.
      const std::size_t valued = word.find_first_of("LNOTUmot");
      command.mounts_all |= word.find('a') < valued;
      command.has_own_fstab |= valued != std::string::npos && word[valued] == 'T';
    }
  }
  return command;
}

// `mount -a` comes here even for a line that is mounted (see marked_source()), and must leave it
// alone unless it is dead.
bool is_mounted_already(const std::string& pool, const std::string& mount_point) {
  if (const auto top = pmfuse_mount_at(mount_point); top && is_mount_of(*top, pool))
    return probe_mount(mount_point) != MountState::kDead;
  return std::ranges::any_of(read_mounts("/proc/self/mountinfo"), [&](const MountEntry& mount) {
    return mount.mount_point == mount_point && is_mount_of(mount, pool);
  });
}

// Given a full path, umount(8) takes the type from statfs, which says only "fuse", and so misses
// umount.pmfuse. It skips that shortcut for a mount that has an entry in its own table of options.
// A fake mount makes one. Users other than root never get the shortcut.
void enter_in_mount_table(const std::string& pool, const std::string& mount_point,
                          bool replaces_entry) {
  if (::getuid() != 0) return;
  if (replaces_entry)
    run_program({"/bin/umount", "--internal-only", "--fake", "-cq", "--", mount_point});
  run_program({"/bin/mount", "--internal-only", "--fake", "-t", "fuse.pmfuse", "-o", "x-pmfuse",
               "--", pool, mount_point});
}

int run(int argc, const char* const* argv) {
  std::string pool;
  std::string mount_point;
  std::string mount_namespace;
  std::string type;
  std::vector<std::string> option_lists;
  bool fake = false;
  bool verbose = false;
  bool no_table = false;
  bool sloppy = false;
  CommandLine line("mount.pmfuse", "Mount a pool for mount(8). Use 'mount -t pmfuse' instead.");
  line.required("POOL", pool, "A devdax device, a file, label=NAME or uuid=ID");
  line.required("MOUNTPOINT", mount_point, "A directory");
  line.option("-o", option_lists, "Options, as for pmfuse");
  line.flag("-f", fake, "Do everything but mount");
  line.flag("-v", verbose, "Print the daemon's command line, and what it mounted");
  line.option("-N", mount_namespace, "Mount in the mount namespace that this file stands for");
  line.flag("-n", no_table, "Write nothing to /run/mount/utab");
  line.flag("-s", sloppy, "Ignore unknown options");
  line.option("-t", type, "Ignored");
  if (const auto status = line.parse(argc, argv, kMountUsageStatus)) return *status;

  const MountCommand parent = read_parent_command();
  std::vector<std::string> words = {daemon_path()};
  if (!verbose) words.emplace_back("--quiet");
  if (sloppy) words.emplace_back("--sloppy");
  if (parent.has_own_fstab) words.emplace_back("--in-fstab");
  bool is_remount = false;
  for (const std::string& list : option_lists) {
    words.insert(words.end(), {"-o", list});
    is_remount |= std::ranges::count(split(list, ','), "remount") != 0;
  }
  words.insert(words.end(), {"--", pool, mount_point});
  if (verbose) std::fputs(fmt::format("{}\n", fmt::join(words, " ")).c_str(), stderr);
  if (fake) return 0;
  if (!enter_mount_namespace(mount_namespace)) return kMountFailureStatus;

  const std::string target = real_mount_point(mount_point);
  const Outcome<std::string> path = resolve_pool(pool, target);
  if (!path) {
    log_line(LogLevel::kError, path.error().message);
    return kMountFailureStatus;
  }
  if (parent.mounts_all && !is_remount && is_mounted_already(*path, target)) return 0;
  const std::optional<MountEntry> earlier = pmfuse_mount_at(target);
  if (run_program(words) != 0) return kMountFailureStatus;
  if (!no_table && !is_remount)
    enter_in_mount_table(*path, target, earlier && is_mount_of(*earlier, *path));
  return 0;
}

}  // namespace
}  // namespace pmfuse

int main(int argc, char** argv) { return pmfuse::run(argc, argv); }
