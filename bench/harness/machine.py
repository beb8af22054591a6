"""What the report says about the hardware and the software."""

import os
import platform
import re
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


def is_virtual() -> bool:
    return "hypervisor" in field_of(Path("/proc/cpuinfo"), "flags").split()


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


def describe_machine(testbed: Testbed) -> dict[str, str]:
    memory_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    cache = testbed.programs.parent / "CMakeCache.txt"
    return {
        "processor": field_of(Path("/proc/cpuinfo"), "model name"),
        "cpus": f"{len(os.sched_getaffinity(0))}{' (virtual)' if is_virtual() else ''}",
        "memory": f"{memory_bytes / GIB:.0f} GiB",
        "pool": describe_pool(testbed),
        "kernel": f"{platform.system()} {platform.release()}",
        "libfuse": first_line_of("fusermount3", "--version").rpartition(" ")[2],
        "version": first_line_of(testbed.programs / "pmfuse-bench", "--version").rpartition(" ")[2],
        "commit": first_line_of("git", "-C", SOURCE_DIR, "rev-parse", "--short", "HEAD"),
        "build_type": field_of(cache, "CMAKE_BUILD_TYPE").replace("unknown", "") or "Release",
        "load_at_start": f"{os.getloadavg()[0]:.2f}",
    }
