// Finds pools by their superblocks. libblkid cannot, since it reads neither devdax nor files.
//
// The search covers devdax devices, the pools that are mounted or in /etc/fstab, and the files in
// /dev/shm and on file systems mounted from /dev/pmem*, at the top and one folder down. It takes no
// lock and changes nothing. Anyone can put a file in /dev/shm, so a file that belongs to neither
// the caller nor root, or that anyone can write, is found only through fstab.
#pragma once

#include <string>
#include <vector>

#include "base/result.h"
#include "format/layout.h"

namespace pmfuse {

struct FoundPool {
  std::string path;
  PmSuperblock superblock;
  std::uint64_t growable_bytes;
};

struct PoolSearch {
  std::vector<FoundPool> pools;
  std::vector<std::string> forbidden;  // Places that the caller may not read.
};

// `root` is put in front of every path, and is empty except in tests.
PoolSearch find_pools(const std::string& root = "");

// The path of the one pool that LABEL=NAME or UUID=ID means, with the key in either case. Any other
// name, and that of a file that exists, is a path already. Of several pools, the one that is
// mounted on the real path `mount_point` counts.
Outcome<std::string> resolve_pool(const std::string& name, const std::string& mount_point = "");

}  // namespace pmfuse
