"""F2FS's experiments on a nearly full file system, through the mount. docs/ageing.md explains them.

The file system is a coffer with a quota, in a pool that has room to spare. That allows adaptive
allocation to be off with no switch in the engine. Without the quota, writes always find a clean
extent, as under F2FS's normal logging. Setting it for a moment then cleans the coffer back to its
size, while the writer waits.
"""

import os
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from .drivers import mounted_with_room, statistics_of, timed
from .process import output_of
from .results import BANDWIDTH, Sample
from .scales import KIB, MIB
from .systems import System
from .testbed import Testbed

PAGE_BYTES = 4 * KIB
CAPACITY_BYTES_MIN = 128 * MIB  # At 97.5% full, less would not leave one extent free.
DATA = memoryview(random.Random(1).randbytes(MIB))


@dataclass(frozen=True)
class Experiment:
    cold_percent: float  # Of the capacity, in large files that never change.
    hot_percent: float
    runs: int
    is_adaptive: bool = True


def write_file(path: Path, size_bytes: int) -> None:
    with path.open("xb", buffering=0) as file:
        while file.tell() < size_bytes:
            file.write(DATA[: size_bytes - file.tell()])


def overwriter(directory: Path, hot_bytes: int) -> Callable[[int], int]:
    """Random writes of 4 KiB to one file."""
    path, choices = directory / "hot", random.Random(1)
    write_file(path, hot_bytes)

    def write(least_bytes: int) -> int:
        offsets = range(0, hot_bytes - PAGE_BYTES + 1, PAGE_BYTES)
        with path.open("r+b", buffering=0) as file:
            return sum(
                os.pwrite(file.fileno(), DATA[:PAGE_BYTES], offset)
                for offset in choices.choices(offsets, k=least_bytes // PAGE_BYTES + 1)
            )

    return write


class Fileserver:
    """The loop of Filebench's fileserver, which here deletes just enough to stay in its space."""

    def __init__(self, directory: Path, hot_bytes: int) -> None:
        self.directory, self.room = directory, hot_bytes
        self.choices = random.Random(1)
        self.files: list[tuple[Path, int]] = []  # With their sizes.
        self.created = 0
        while self.room > MIB // 2:
            self.create()

    @staticmethod
    def footprint(size_bytes: int) -> int:
        return -(-size_bytes // PAGE_BYTES) * PAGE_BYTES + KIB  # With an inode and a name.

    def take(self) -> tuple[Path, int]:
        path, size = self.files.pop(self.choices.randrange(len(self.files)))
        self.room += self.footprint(size)
        return path, size

    def keep(self, path: Path, size: int) -> None:
        """Makes room for a file that is about to have that size."""
        while self.room < self.footprint(size):
            self.take()[0].unlink()
        self.room -= self.footprint(size)
        self.files.append((path, size))

    def create(self) -> int:
        size = 1 + min(int(self.choices.gammavariate(1.5, 128 * KIB / 1.5)), MIB)
        self.created += 1
        path = self.directory / str(self.created)
        self.keep(path, size)
        write_file(path, size)
        return size

    def append(self) -> int:
        (path, size), more = self.take(), self.choices.randint(1, 32 * KIB)
        self.keep(path, size + more)
        with path.open("ab") as file:
            return file.write(DATA[:more])

    def __call__(self, least_bytes: int) -> int:
        written = 0
        while written < least_bytes:
            written += self.create() + self.append()
            self.choices.choice(self.files)[0].read_bytes()
            self.choices.choice(self.files)[0].stat()
        return written


# Each fills the hot space, and returns what writes at least so many bytes and says how many it did.
WRITERS: dict[str, Callable[[Path, int], Callable[[int], int]]] = {
    "overwrite": overwriter,
    "fileserver": Fileserver,
}


def traffic_of(testbed: Testbed, directory: Path) -> tuple[int, int]:
    """The bytes that have gone to the medium, and those among them that the cleaner has moved."""
    stats = statistics_of(testbed, directory)
    medium = stats["medium"]
    return medium["streamed_bytes"] + 64 * medium["flushed_lines"], stats["cleaned"]["moved_bytes"]


def clean(control: Path, coffer: Path, capacity: int) -> float:
    """Returns the seconds that starting the commands took, as the one that cleans nothing shows."""
    cleaning, idle = (
        timed([control, "coffer", "set", "--quota", quota, coffer], "")[1]
        for quota in (str(capacity), "none")
    )
    return idle + min(idle, cleaning)


def run(plan: Experiment, testbed: Testbed, system: System, names: Sequence[str]) -> list[Sample]:
    (workload,) = names
    control = testbed.programs / "pmfusectl"
    capacity = max(testbed.scale.aged_pool_bytes, CAPACITY_BYTES_MIN)
    # A run writes a sixth of the capacity, as in the paper, in batches of about a hundredth.
    batches, batch_bytes = 16, capacity // 96
    samples = []
    with mounted_with_room(testbed, system, capacity * 5 // 4) as mount:
        coffer = mount.path / "coffer"
        output_of([control, "coffer", "create", "--quota", capacity, coffer])
        space = os.statvfs(coffer)
        one_percent = space.f_bfree * space.f_frsize / 100
        for number in range(10 if plan.cold_percent else 0):
            write_file(coffer / f"cold{number}", int(plan.cold_percent * one_percent / 10))
        write = WRITERS[workload](coffer, int(plan.hot_percent * one_percent))
        if not plan.is_adaptive:
            output_of([control, "coffer", "set", "--quota", "none", coffer])
        output_of([control, "sync", mount.path])
        for number in range(1, plan.runs + 1):
            sent, moved = traffic_of(testbed, coffer)
            start, written = time.perf_counter(), 0
            for _ in range(batches):
                written += write(batch_bytes)
                if not plan.is_adaptive:
                    start += clean(control, coffer, capacity)
            output_of([control, "sync", mount.path])
            seconds = time.perf_counter() - start
            sent_now, moved_now = traffic_of(testbed, coffer)
            metrics = {
                BANDWIDTH: written / seconds,
                "write_amplification": (sent_now - sent) / written,
                "moved_share": (moved_now - moved) / written,
            }
            samples.append(Sample(workload, workload, {"run": number}, metrics))
    return samples
