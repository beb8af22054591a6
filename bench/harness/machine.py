"""What the report says about the hardware and the software."""

import os
import platform
import re
import time
from contextlib import suppress
from pathlib import Path

from .process import SOURCE_DIR, BenchError, output_of
from .scales import GIB
from .testbed import Testbed


def field_of(path: Path, name: str) -> str:
    """From a file of lines like `name: value`, or CMake's `name:TYPE=value`."""
    with suppress(OSError):
        found = re.search(rf"^{name}\s*:(?:[A-Z]+=)?[ \t]*(.*)", path.read_text(), re.MULTILINE)
        if found is not None:
            return found[1]
    return "unknown"


def processor_is_emulated() -> bool:
    return "TCG" in field_of(Path("/proc/cpuinfo"), "model name")


def has_flag(name: str) -> bool:
    return name in field_of(Path("/proc/cpuinfo"), "flags").split()


def describe_pool(testbed: Testbed) -> str:
    pool = testbed.scratch_pool
    if pool is None:
        return "Emulated: a file on tmpfs, with real cache-line flushes"
    if not pool.is_char_device():
        return f"The file {pool}"
    device = Path(f"/sys/dev/char/{os.major(pool.stat().st_rdev)}:{os.minor(pool.stat().st_rdev)}")
    if "e820_pmem" in str(device.resolve()):
        return f"Emulated: {pool}, a devdax device made of DRAM"
    return f"The devdax device {pool}"


def first_line_of(*command: str | Path) -> str:
    try:
        return output_of(command).partition("\n")[0] or "unknown"
    except (BenchError, OSError):
        return "unknown"


def describe_commit() -> str:
    git = ("git", "--no-optional-locks", "-C", SOURCE_DIR)
    commit = first_line_of(*git, "rev-parse", "--short", "HEAD")
    is_changed = first_line_of(*git, "status", "--porcelain", "--untracked-files=no") != "unknown"
    return f"{commit} with changes" if is_changed else commit


class LoadMeter:
    """How many CPUs other work has taken since it was made, on average.

    That is the machine's time in user mode less ours, and what a hypervisor has stolen. Time in the
    kernel is left out, since its threads work for us too: in journals and loop devices.
    """

    def __init__(self) -> None:
        self.start, self.seconds_at_start = time.monotonic(), self.others_seconds()

    @staticmethod
    def others_seconds() -> float:
        user, nice, *_, stolen = map(int, Path("/proc/stat").read_text().split()[1:9])
        ours = os.times()
        return (user + nice + stolen) / os.sysconf("SC_CLK_TCK") - ours.user - ours.children_user

    def cpus(self) -> float:
        seconds = max(time.monotonic() - self.start, 1)  # The kernel counts in coarse ticks.
        return max(self.others_seconds() - self.seconds_at_start, 0) / seconds


def describe_machine(testbed: Testbed) -> dict[str, str]:
    memory_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    cache = testbed.programs.parent / "CMakeCache.txt"
    return {
        "processor": field_of(Path("/proc/cpuinfo"), "model name"),
        "cpus": f"{len(os.sched_getaffinity(0))}{' (virtual)' if has_flag('hypervisor') else ''}",
        "protection_keys": "yes" if has_flag("ospke") else "no",
        "memory": f"{memory_bytes / GIB:.0f} GiB",
        "pool": describe_pool(testbed),
        "kernel": f"{platform.system()} {platform.release()}",
        "libfuse": first_line_of("fusermount3", "--version").rpartition(" ")[2],
        "version": first_line_of(testbed.programs / "pmfuse-bench", "--version").rpartition(" ")[2],
        "commit": describe_commit(),
        "build_type": field_of(cache, "CMAKE_BUILD_TYPE").replace("unknown", "") or "Release",
        "load_at_start": f"{os.getloadavg()[0]:.2f}",
    }
