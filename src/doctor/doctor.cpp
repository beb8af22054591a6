#include "doctor/doctor.h"

#include <algorithm>
#include <array>
#include <cerrno>

#include <fmt/core.h>

#include "base/sizes.h"
#include "doctor/pool_exam.h"
#include "media/system_files.h"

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
      find(Verdict::kNote, "PM", "no persistent memory found; pmfuse can emulate it in a file");

    if (!pool.empty()) {
      examine_pool(pool, environment_, report_);
      advise_on_device_behind(pool);
    } else if (machine_.devices.empty()) {
      advise_emulation();
    } else {
      advise_on(machine_.devices.front());
    }
    return std::move(report_);
  }

 private:
  void check_cpu() {
    const std::string& instruction = machine_.flush_instruction;
    if (instruction.empty()) {
      find(Verdict::kNote, "CPU", "its flush instruction is unknown; libpmem2 chooses one");
    } else if (instruction == "clflush") {
      find(Verdict::kNote, "CPU",
           "flushes with clflush, which is much slower than clwb or clflushopt");
    } else {
      find(Verdict::kGood, "CPU", "flushes with " + instruction);
    }
    const bool has_eadr = std::ranges::any_of(machine_.devices, [](const Device& device) {
      return device.hardware.persistence == Persistence::kCpuCache;
    });
    find(Verdict::kGood, "eADR",
         has_eadr ? "yes: the CPU caches are persistent"
                  : "not reported, so pmfuse flushes the CPU caches");
  }

  void check_fuse() {
    const int error = machine_.fuse_open_error;
    if (error == 0) {
      find(Verdict::kGood, "FUSE", fmt::format("{} can use /dev/fuse", environment_.user));
    } else if (error == EACCES) {
      find(Verdict::kProblem, "FUSE",
           fmt::format("{} has no permission to use /dev/fuse", environment_.user));
      advise("Give /dev/fuse its usual mode:", {sudo_ + "chmod 0666 /dev/fuse"});
    } else if (!machine_.kernel_has_fuse) {
      find(Verdict::kProblem, "FUSE",
           "the kernel has not loaded FUSE, so there is no usable /dev/fuse");
      advise("Load FUSE:", {sudo_ + "modprobe fuse"});
    } else {
      find(Verdict::kProblem, "FUSE",
           fmt::format("the kernel has FUSE, but /dev/fuse cannot be opened: {}",
                       error_text(error)));
      advise("If this is a container, start it with FUSE:",
             {"docker run --device /dev/fuse --cap-add SYS_ADMIN ..."});
    }

    if (environment_.is_superuser) return;
    if (!machine_.has_fusermount) {
      find(Verdict::kProblem, "FUSE", "fusermount3 is missing, and only root can mount without it");
      advise("Install it:", {sudo_ + "apt-get install fuse3"});
    } else if (!machine_.users_may_allow_other) {
      find(Verdict::kNote, "FUSE",
           "only you can use your mounts; -o allow_other needs user_allow_other in /etc/fuse.conf");
    }
  }

  void check_device(const Device& device) {
    const bool is_ready = device.mode == DeviceMode::kDevDax || device.is_mounted_with_dax;
    const bool persists = device.hardware.persistence <= Persistence::kController;
    find(is_ready && persists ? Verdict::kGood : Verdict::kNote, device.name, describe(device));
    if (device.open_error != 0) {
      find(Verdict::kNote, device.name,
           fmt::format("{} cannot open /dev/{}: {}", environment_.user, device.name,
                       error_text(device.open_error)));
    }
  }

  // If `pool` names a device that is not ready, says how to make it so.
  void advise_on_device_behind(const std::string& pool) {
    const std::string resolved = real_path(pool);
    for (const Device& device : machine_.devices) {
      const bool is_named =
          (resolved.empty() ? pool : resolved) == environment_.root + "/dev/" + device.name;
      if (is_named && (device.mode != DeviceMode::kDevDax || device.open_error != 0))
        advise_on(device);
    }
  }

  void advise_on(const Device& device) {
    switch (device.mode) {
      case DeviceMode::kDevDax:
        return advise_on_devdax(device);
      case DeviceMode::kFsDax:
      case DeviceMode::kRaw:
      case DeviceMode::kSector:
        return advise_on_block_device(device);
      case DeviceMode::kUnused:
        return advise_tool(
            "ndctl", "Make a devdax device. WARNING: this erases the region's unused capacity.",
            fmt::format("create-namespace --region={} --mode=devdax", device.name));
      case DeviceMode::kDisabled:
        return advise_tool("ndctl", "Enable the namespace, and run the doctor again:",
                           "enable-namespace " + device.name);
      case DeviceMode::kNoDriver:
        return advise("Load the devdax driver, and run the doctor again:",
                      {sudo_ + "modprobe device_dax"});
      case DeviceMode::kSystemRam:
        return advise_tool("daxctl",
                           "Take the memory back from the kernel. WARNING: this shrinks the "
                           "machine's RAM, and fails if the kernel cannot vacate it.",
                           "reconfigure-device --mode=devdax --force " + device.name);
    }
  }

  void advise_on_devdax(const Device& device) {
    const std::string node = "/dev/" + device.name;
    if (!device.mount_point.empty()) {
      return advise(node + " is mounted. To see how it is doing:",
                    {"pmfusectl stats " + shell_word(device.mount_point)});
    }
    if (device.open_error == EACCES) {
      advise(
          fmt::format("Give {} the device with a udev rule. Whoever can open it can read and "
                      "change every file in the pool.",
                      environment_.user),
          {fmt::format(
               R"(echo 'SUBSYSTEM=="dax", KERNEL=="{}", OWNER="{}", MODE="0600"' | {}tee /etc/udev/rules.d/70-pmfuse-{}.rules)",
               device.name, environment_.user, sudo_, device.name),
           fmt::format("{0}udevadm control --reload && {0}udevadm trigger {1}", sudo_, node)});
    } else if (device.open_error != 0) {
      advise("If this is a container, start it with the device:",
             {fmt::format("docker run --device {} ...", node)});
    }
    advise("Mount it. pmfuse formats a device that is entirely zero, and overwrites nothing else:",
           {fmt::format("mkdir -p ~/pm && pmfuse {} ~/pm", node)});
  }

  void advise_on_block_device(const Device& device) {
    if (device.is_mounted_with_dax) {
      return advise("Keep a pool in a file on the DAX file system:",
                    {fmt::format("mkdir -p ~/pm && pmfuse {} ~/pm -o size={}M",
                                 shell_word(device.mount_point + "/pmfuse.pool"),
                                 std::min<std::uint64_t>(device.size_bytes / 4 >> 20, 1024))});
    }
    if (!device.mount_point.empty()) {
      advise(fmt::format(
                 "/dev/{} holds a mounted file system. Copy what you need from it, and unmount it:",
                 device.name),
             {sudo_ + "umount " + shell_word(device.mount_point)});
    }
    advise_tool(
        "ndctl",
        fmt::format("Turn it into a devdax device. WARNING: this erases everything on /dev/{}.",
                    device.name),
        fmt::format("create-namespace --force --reconfig={} --mode=devdax", device.namespace_name));
  }

  void advise_emulation() {
    advise("Try pmfuse now, on emulated PM that lasts until the next reboot:",
           {"mkdir -p ~/pm && pmfuse /dev/shm/pmfuse.pool ~/pm -o size=1G"});
    const std::optional<AddressRange> range = choose_emulated_range(machine_.ram);
    const auto cannot = [&](std::string_view reason) {
      find(
          Verdict::kNote, "memmap",
          fmt::format("{}; tools/vm.sh in the source tree gives a /dev/dax0.0 in a virtual machine",
                      reason));
    };
    if (!machine_.is_x86) return cannot("memmap= emulates a device only on x86");
    if (machine_.kernel_lacks_emulation)
      return cannot("this kernel was built without CONFIG_X86_PMEM_LEGACY, which memmap= needs");
    if (!machine_.emulation_parameter.empty()) {
      find(Verdict::kNote, "memmap",
           fmt::format("the kernel was booted with {}, but made no device of it",
                       machine_.emulation_parameter));
      return advise("Load the drivers, and run the doctor again:",
                    {sudo_ + "modprobe -a nd_e820 nd_pmem"});
    }
    if (machine_.ram.empty())
      return cannot("/sys/firmware/memmap does not show which RAM is usable");
    if (!range) return cannot("there is too little RAM to set some aside");
    advise(fmt::format("For a real device, set aside {} of RAM (it is volatile): add this to "
                       "GRUB_CMDLINE_LINUX in "
                       "/etc/default/grub, run '{}update-grub', reboot, and run the doctor again.",
                       format_size(range->end - range->begin), sudo_),
           {memmap_parameter(*range)});
  }

  void advise_tool(const std::string& tool, std::string purpose, const std::string& arguments) {
    if (!(tool == "ndctl" ? machine_.has_ndctl : machine_.has_daxctl)) {
      advise(fmt::format("Install {}:", tool), {sudo_ + "apt-get install " + tool});
    }
    advise(std::move(purpose), {fmt::format("{}{} {}", sudo_, tool, arguments)});
  }

  void find(Verdict verdict, std::string subject, std::string text) {
    report_.findings.push_back({verdict, std::move(subject), std::move(text)});
  }
  void advise(std::string purpose, std::vector<std::string> commands) {
    report_.steps.push_back({std::move(purpose), std::move(commands)});
  }

  const Environment& environment_;
  const Machine machine_;
  const std::string sudo_;
  Diagnosis report_;
};

}  // namespace

Diagnosis diagnose(const Environment& environment, const std::string& pool) {
  return Doctor(environment).run(pool);
}

}  // namespace pmfuse
