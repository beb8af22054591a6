// Follows sysfs from a device up to its region, bus and memory modules.

#include "media/device/hardware.h"

#include <sys/sysmacros.h>

#include <algorithm>
#include <filesystem>

#include <fmt/format.h>

#include "media/device/system_files.h"
#include "media/medium.h"

namespace pmfuse {
namespace {

// The NVDIMM region above a device, as in .../ndbus0/region0/dax0.1/dax0.0, or "". CXL has regions
// too, but they are not children of an ndbus.
std::string region_above(std::string path) {
  for (; path.size() > 1; path = parent_of(path)) {
    if (last_name_of(path).starts_with("region") &&
        last_name_of(parent_of(path)).starts_with("ndbus")) {
      return path;
    }
  }
  return "";
}

Persistence persistence_of(const std::string& region, const std::string& root) {
  if (read_text(region + "/devtype") == "nd_volatile") return Persistence::kVolatile;
  const std::string provider = read_text(parent_of(region) + "/provider");
  if (provider == "virtio-pmem") return Persistence::kHostCache;
  // Early NVDIMMs also come from the e820 table, so that alone does not prove emulation.
  if (provider == "e820" && !emulation_parameter(root).empty()) {
    return Persistence::kEmulated;
  }
  const std::string domain = read_text(region + "/persistence_domain");
  if (domain == "cpu_cache") return Persistence::kCpuCache;
  return domain == "memory_controller" ? Persistence::kController : Persistence::kUnknown;
}

// Optane modules are the only ones with Intel's JEDEC id, which firmware gives in either byte
// order. QEMU's carry Intel's PCI id instead.
bool is_optane(const std::string& region) {
  const std::string mapping = read_text(region + "/mapping0");  // "nmem0,offset,length,position"
  const std::string module = mapping.substr(0, mapping.find(','));
  const std::uint64_t vendor =
      read_number(fmt::format("{}/{}/nfit/vendor", parent_of(region), module)).value_or(0);
  return vendor == 0x8089 || vendor == 0x8980;
}

// A device-mapper or md device is as safe as its least safe part.
Hardware combine(const std::vector<std::string>& parts, const std::string& root) {
  Hardware whole{.persistence = Persistence::kCpuCache, .is_optane = true, .modules = 0};
  for (const std::string& directory : parts) {
    Hardware part = hardware_at(directory, root);
    whole.persistence = std::max(whole.persistence, part.persistence);
    whole.is_optane = whole.is_optane && part.is_optane;
    whole.modules += part.modules;
    whole.numa_nodes.merge(part.numa_nodes);
  }
  return whole;
}

}  // namespace

Hardware hardware_at(const std::string& directory, const std::string& root) {
  const std::string device = real_path(directory);
  if (device.empty()) return {};
  if (const auto parts = find_paths(device + "/slaves/*"); !parts.empty())
    return combine(parts, root);

  Hardware hardware;
  const std::string region = region_above(device);
  if (!region.empty()) {
    hardware.persistence = persistence_of(region, root);
    hardware.has_namespace = true;
    hardware.is_optane = is_optane(region);
    hardware.modules = std::max<unsigned>(read_number(region + "/mappings").value_or(1), 1);
  } else if (dax_device_at(device)) {
    // Linux puts every kind of persistent memory, CXL's included, under an ndbus.
    hardware.persistence = Persistence::kVolatile;
  }
  if (const auto node = read_number((region.empty() ? device : region) + "/numa_node")) {
    hardware.numa_nodes.insert(static_cast<unsigned>(*node));
  }
  return hardware;
}

std::optional<DaxDevice> dax_device_at(const std::string& directory) {
  if (last_name_of(real_path(directory + "/subsystem")) != "dax") return std::nullopt;
  // Before Linux 5.10 only the parent had an alignment.
  std::uint64_t alignment = 0;
  for (const char* name : {"/align", "/../dax_region/align", "/../align"}) {
    if (alignment == 0) alignment = read_number(directory + name).value_or(0);
  }
  return DaxDevice{read_number(directory + "/size").value_or(0),
                   alignment != 0 ? alignment : kExtentBytes};
}

bool is_dax_device(dev_t character_device) {
  std::error_code unused;
  const std::string link = fmt::format("/sys/dev/char/{}:{}/subsystem", major(character_device),
                                       minor(character_device));
  return std::filesystem::read_symlink(link, unused).filename() == "dax";
}

std::string sysfs_directory_of(const char* type, dev_t device, const std::string& root) {
  return real_path(fmt::format("{}/sys/dev/{}/{}:{}", root, type, major(device), minor(device)));
}

std::string emulation_parameter(const std::string& root) {
  for (const std::string& word : split(read_text(root + "/proc/cmdline"), ' ')) {
    if (word.starts_with("memmap=") && word.find('!') != std::string::npos) return word;
  }
  return "";
}

std::string namespace_at(const std::string& directory) {
  // The region's child is the namespace itself, or a dax, pfn or btt device that has claimed one.
  const std::string device = real_path(directory);
  const std::string region = region_above(device);
  if (region.empty() || region == device) return "";
  const std::string child = device.substr(0, device.find('/', region.size() + 1));
  const std::string name = last_name_of(child);
  return name.starts_with("namespace") ? name : read_text(child + "/namespace");
}

}  // namespace pmfuse
