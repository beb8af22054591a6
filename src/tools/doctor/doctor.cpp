// Draws the doctor's conclusions from the facts that machine.cpp gathers.

#include "tools/doctor/doctor.h"

#include <algorithm>
#include <array>
#include <cerrno>

#include <fmt/format.h>

#include "base/sizes.h"
#include "media/device/system_files.h"
#include "tools/doctor/advice.h"
#include "tools/doctor/mount_lookup.h"
#include "tools/doctor/old_daemons.h"
#include "tools/doctor/pool_exam.h"
#include "tools/doctor/pool_list.h"

namespace pmfuse {
namespace {

std::string_view name_of(DeviceMode mode) {
  static constexpr std::array kNames = {"devdax",   "fsdax", "unused capacity", "no driver",
                                        "disabled", "raw",   "sector",          "system-ram"};
  return kNames[static_cast<std::size_t>(mode)];
}

std::string_view describe_persistence(const Hardware& hardware) {
  switch (hardware.persistence) {
    case Persistence::kCpuCache:
      return "persistent, with eADR, so it needs no flushes";
    case Persistence::kController:
      return "persistent once flushed (ADR, no eADR)";
    case Persistence::kUnknown:
      return "the platform reports neither ADR nor eADR, so check that flushed data survives a "
             "power cut";
    case Persistence::kHostCache:
      return "virtio-pmem, which is the host's page cache: a pool is durable in a file on it, but "
             "not on devdax";
    case Persistence::kEmulated:
      return "emulated in DRAM with memmap=, so volatile: a power cut loses everything on it";
    case Persistence::kVolatile:
      break;
  }
  return hardware.has_namespace ? "VOLATILE: a power cut or a reboot loses everything on it"
                                : "no NVDIMM namespace (CXL or soft-reserved memory), and "
                                  "VOLATILE: a power cut or a reboot loses everything on it";
}

std::string describe(const Device& device) {
  std::string text = fmt::format("{}, {}", name_of(device.mode), format_size(device.size_bytes));
  if (device.alignment_bytes != 0)
    text += fmt::format(", alignment {}", format_size(device.alignment_bytes));
  const Hardware& hardware = device.hardware;
  text += hardware.numa_nodes.empty() ? ", NUMA node unknown"
                                      : fmt::format(", NUMA node {}", *hardware.numa_nodes.begin());
  if (!device.namespace_name.empty()) text += ", " + device.namespace_name;
  if (hardware.is_optane) text += ", Optane";
  if (hardware.modules > 1) text += fmt::format(", interleaved over {} modules", hardware.modules);
  if (!device.mount_point.empty()) {
    text += fmt::format(", mounted on {}{}", device.mount_point,
                        device.is_mounted_with_dax ? " with DAX" : "");
  }
  return fmt::format("{}; {}", text, describe_persistence(hardware));
}

class Doctor {
 public:
  explicit Doctor(const Environment& environment)
      : environment_(environment),
        machine_(survey(environment)),
        sudo_(environment.is_superuser ? "" : "sudo ") {}

  Diagnosis run(const std::string& pool) && {
    check_cpu();
    check_fuse();
    for (const Device& device : machine_.devices) check_device(device);
    if (machine_.devices.empty())
      report_.find(Verdict::kNote, "PM",
                   "no persistent memory found; pmfuse can emulate it in a file");
    list_pools(environment_, report_);
    if (pool.empty()) find_old_daemons(environment_, report_);

    if (!pool.empty()) examine_pool(pool, environment_, report_);
    advise_on_memory(pool, environment_, machine_, report_);
    return std::move(report_);
  }

 private:
  void check_cpu() {
    const std::string& instruction = machine_.flush_instruction;
    if (instruction.empty()) {
      report_.find(Verdict::kNote, "CPU", "its flush instruction is unknown; libpmem2 chooses one");
    } else if (instruction == "clflush") {
      report_.find(Verdict::kNote, "CPU",
                   "flushes with clflush, which is much slower than clwb or clflushopt");
    } else {
      report_.find(Verdict::kGood, "CPU", "flushes with " + instruction);
    }
    const bool has_eadr = std::ranges::any_of(machine_.devices, [](const Device& device) {
      return device.hardware.persistence == Persistence::kCpuCache;
    });
    report_.find(Verdict::kGood, "eADR",
                 has_eadr ? "yes: the CPU caches are persistent"
                          : "not reported, so pmfuse flushes the CPU caches");
  }

  void check_fuse() {
    const int error = machine_.fuse_open_error;
    if (error == 0) {
      report_.find(Verdict::kGood, "FUSE", fmt::format("{} can use /dev/fuse", environment_.user));
    } else if (error == EACCES) {
      report_.find(Verdict::kProblem, "FUSE",
                   fmt::format("{} has no permission to use /dev/fuse", environment_.user));
      report_.advise("Give /dev/fuse its usual mode:", {sudo_ + "chmod 0666 /dev/fuse"});
    } else if (!machine_.kernel_has_fuse) {
      report_.find(Verdict::kProblem, "FUSE",
                   "the kernel has not loaded FUSE, so there is no usable /dev/fuse");
      report_.advise("Load FUSE:", {sudo_ + "modprobe fuse"});
    } else {
      report_.find(Verdict::kProblem, "FUSE",
                   fmt::format("the kernel has FUSE, but /dev/fuse cannot be opened: {}",
                               error_text(error)));
      report_.advise("If this is a container, start it with FUSE:",
                     {"docker run --device /dev/fuse --cap-add SYS_ADMIN ..."});
    }

    if (environment_.is_superuser) return;
    if (!machine_.has_fusermount) {
      report_.find(Verdict::kProblem, "FUSE",
                   "fusermount3 is missing, and only root can mount without it");
      report_.advise("Install it:", {sudo_ + "apt-get install fuse3"});
    } else if (!machine_.users_may_allow_other) {
      report_.find(
          Verdict::kNote, "FUSE",
          "only you can use your mounts; -o allow_other needs user_allow_other in /etc/fuse.conf");
    }
  }

  void check_device(const Device& device) {
    const bool is_ready = device.mode == DeviceMode::kDevDax || device.is_mounted_with_dax;
    const bool persists = device.hardware.persistence <= Persistence::kController;
    report_.find(is_ready && persists ? Verdict::kGood : Verdict::kNote, device.name,
                 describe(device));
    if (device.open_error != 0) {
      report_.find(Verdict::kNote, device.name,
                   fmt::format("{} cannot open /dev/{}: {}", environment_.user, device.name,
                               error_text(device.open_error)));
    }
  }

  const Environment& environment_;
  const Machine machine_;
  const std::string sudo_;
  Diagnosis report_;
};

}  // namespace

Diagnosis diagnose(const Environment& environment, const std::string& pool) {
  return Doctor(environment).run(pool_behind(pool, environment.root));
}

}  // namespace pmfuse
