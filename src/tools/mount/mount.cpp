// mount.pmfuse: what mount(8) runs for the types pmfuse and fuse.pmfuse. It turns mount's
// arguments into the daemon's. The two cannot be one program, since -f means "fake" here.

#include <unistd.h>

#include <fmt/format.h>

#include "cli/command_line.h"
#include "tools/mount/helper.h"

namespace pmfuse {
namespace {

// The daemon of the same install: mount(8) gives its helpers no PATH to search.
std::string daemon_path() {
  const std::string folder = parent_of(real_path("/proc/self/exe"));
  const std::string beside = folder + "/pmfuse";
  return ::access(beside.c_str(), X_OK) == 0 ? beside : folder + "/" PMFUSE_SBIN_TO_BIN "/pmfuse";
}

// Given a full path, umount(8) takes the type from statfs, which says only "fuse", and so misses
// umount.pmfuse. It skips that shortcut for a mount that has an entry in its own table of options.
// A fake mount makes one. Users other than root never get the shortcut.
void enter_in_mount_table(const std::string& pool, const std::string& mount_point) {
  if (::getuid() != 0) return;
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
  line.required("POOL", pool, "A devdax device or a file");
  line.required("MOUNTPOINT", mount_point, "A directory");
  line.option("-o", option_lists, "Options, as for pmfuse");
  line.flag("-f", fake, "Do everything but mount");
  line.flag("-v", verbose, "Print the daemon's command line");
  line.option("-N", mount_namespace, "Mount in the mount namespace that this file stands for");
  line.flag("-n", no_table, "Write nothing to /run/mount/utab");
  line.flag("-s", sloppy, "Ignored");
  line.option("-t", type, "Ignored");
  if (const auto status = line.parse(argc, argv, kMountUsageStatus)) return *status;

  std::vector<std::string> words = {daemon_path()};
  for (const std::string& list : option_lists) words.insert(words.end(), {"-o", list});
  words.insert(words.end(), {"--", pool, mount_point});
  if (verbose) fmt::print(stderr, "{}\n", fmt::join(words, " "));
  if (fake) return 0;
  if (!enter_mount_namespace(mount_namespace)) return kMountFailureStatus;
  if (run_program(words) != 0) return kMountFailureStatus;
  if (!no_table) enter_in_mount_table(pool, mount_point);
  return 0;
}

}  // namespace
}  // namespace pmfuse

int main(int argc, char** argv) { return pmfuse::run(argc, argv); }
