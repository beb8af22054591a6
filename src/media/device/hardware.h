// What sysfs says about the memory behind a device.
//
// The functions here read sysfs themselves. libpmem2 asks libndctl, and so cannot describe a devdax
// device that has no NVDIMM namespace (CXL or soft-reserved memory). Each `root` is put in front of
// /sys and /proc, and is empty except in tests.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <set>
#include <string>

namespace pmfuse {

// From the safest to the least safe.
enum class Persistence {
  kCpuCache,    // eADR: a store is durable as soon as it is visible.
  kController,  // ADR: a store is durable once it is flushed.
  kUnknown,     // The platform does not say.
  kHostCache,   // virtio-pmem: a host's page cache, which only a request of the kernel writes out.
  kEmulated,    // DRAM set aside with memmap=.
  kVolatile,    // CXL or soft-reserved memory, or a region that the firmware calls volatile.
};

struct Hardware {
  Persistence persistence = Persistence::kUnknown;
  bool has_namespace = false;  // Of the NVDIMM subsystem, which knows bad blocks and shutdowns.
  bool is_optane = false;
  unsigned modules = 1;  // How many memory modules the device is interleaved over.
  std::set<unsigned> numa_nodes;
};

// `directory` is that of a dax device, block device, namespace or region in sysfs.
Hardware hardware_at(const std::string& directory, const std::string& root = "");

struct DaxDevice {
  std::uint64_t size_bytes;
  std::uint64_t alignment_bytes;  // A mapping can begin, end or be split only at a multiple of it.
};

// Nothing unless `directory` is that of a dax device.
std::optional<DaxDevice> dax_device_at(const std::string& directory);
bool is_dax_device(dev_t character_device);

// The directory in sysfs of a "char" or "block" device, or "".
std::string sysfs_directory_of(const char* type, dev_t device, const std::string& root = "");

// The memmap= parameter with which the kernel was told to emulate persistent memory, or "".
std::string emulation_parameter(const std::string& root);

// The name of the NVDIMM namespace behind a dax or block device, such as "namespace0.0", or "".
std::string namespace_at(const std::string& directory);

}  // namespace pmfuse
