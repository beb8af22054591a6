// Stand-ins for the functions of other libraries that the code shared with the daemon names, and a
// client never calls. The linker binds those calls here, and so records no dependency on libraries
// that would take longer to load than most programs take to run.

#include <cstdlib>

#define PMFUSE_ABSENT(name)                         \
  [[noreturn]] void absent_##name() __asm__(#name); \
  void absent_##name() { std::abort(); }

namespace pmfuse::preload {

// For mkfs.
PMFUSE_ABSENT(blkid_do_fullprobe)
PMFUSE_ABSENT(blkid_free_probe)
PMFUSE_ABSENT(blkid_new_probe)
PMFUSE_ABSENT(blkid_probe_enable_partitions)
PMFUSE_ABSENT(blkid_probe_lookup_value)
PMFUSE_ABSENT(blkid_probe_set_device)
PMFUSE_ABSENT(blkid_probe_set_superblocks_flags)

// For parsing options.
PMFUSE_ABSENT(fegetround)
PMFUSE_ABSENT(fesetround)

}  // namespace pmfuse::preload
