"""Copies that share their data: cp within a coffer, and snapshots."""

import os
import random
import sys
from collections.abc import Sequence

from .drivers import mounted, mounted_with_room
from .mounts import Mount, wait_until_idle
from .process import Command, output_of
from .results import Sample
from .scales import KIB, MIB
from .systems import System
from .testbed import Testbed
from .whole_jobs import Step, seconds_of

# Half of the files fit in their inodes, and half take a page.
MAKE_TREE = """
import os, sys
for number in range(int(sys.argv[2])):
    directory = f"{sys.argv[1]}/{number // 100}"
    if number % 100 == 0:
        os.makedirs(directory)
    file = os.open(f"{directory}/{number}", os.O_CREAT | os.O_WRONLY, 0o644)
    os.write(file, b"x" * (3000 if number % 2 else 100))
    os.close(file)
"""
POOL_BYTES_PER_FILE = 4 * KIB  # For such a tree and its snapshot.


def make_tree(mount: Mount, files: int, runner: Command) -> None:
    output_of([*runner, sys.executable, "-c", MAKE_TREE, mount.path / "tree", files])


def write_large_file(mount: Mount, size_bytes: int) -> None:
    block = random.Random(1).randbytes(MIB)  # cp could turn zeros into holes.
    with (mount.path / "large").open("wb") as file:
        for _ in range(size_bytes // MIB):
            file.write(block)


def free_bytes(testbed: Testbed, mount: Mount) -> int:
    output_of([testbed.programs / "pmfusectl", "sync", mount.path])
    status = os.statvfs(mount.path)
    return status.f_bfree * status.f_frsize


def copy_step(name: str, to: str) -> Step:
    return Step(name, f"cp large {to}; sync {to}", f"cmp large {to}; echo $?", 0)


def clones(testbed: Testbed, system: System, _: Sequence[str]) -> list[Sample]:
    """Pages are shared only within a coffer, so for another one the daemon copies every byte."""
    size, control = testbed.scale.clone_bytes, testbed.programs / "pmfusectl"
    with mounted_with_room(testbed, system, 4 * size) as mount:
        output_of([control, "coffer", "create", mount.path / "other"])
        empty = free_bytes(testbed, mount)
        make_tree(mount, testbed.scale.files, mount.runner)
        with_tree = free_bytes(testbed, mount)
        write_large_file(mount, size)
        with_file = free_bytes(testbed, mount)
        seconds = seconds_of(copy_step("cp-within", "copy"), mount)
        with_copy = free_bytes(testbed, mount)
        seconds_across = seconds_of(copy_step("cp-across", "other/copy"), mount)
    figures: dict[str, dict[str, float]] = {
        "small-files": {"space_bytes": empty - with_tree},
        "large-file": {"space_bytes": with_tree - with_file},
        "large-file-and-copy": {"space_bytes": with_tree - with_copy},
        "cp-within": {"call_seconds": seconds, "space_share": (with_file - with_copy) / size},
        "cp-across": {"call_seconds": seconds_across},
    }
    return [Sample("clones", name, {}, metrics) for name, metrics in figures.items()]


def tree_step(name: str, command: str, files: int) -> Step:
    return Step(name, f"{command} tree copy", "find copy -type f | wc -l", files)


def snapshot(files: int, testbed: Testbed, system: System, _: Sequence[str]) -> list[Sample]:
    control = testbed.programs / "pmfusectl"
    with mounted_with_room(testbed, system, files * POOL_BYTES_PER_FILE) as mount:
        make_tree(mount, files, (control, "run", "--"))  # Through the mount it takes minutes.
        output_of([control, "sync", mount.path])
        wait_until_idle(mount.server_pid)
        seconds = seconds_of(tree_step("snapshot", '"$1" snapshot', files), mount, control)
    return [Sample("snapshot", "snapshot", {}, {"call_seconds": seconds})]


def copy_tree(files: int, testbed: Testbed, system: System, _: Sequence[str]) -> list[Sample]:
    with mounted(testbed, system) as mount:
        make_tree(mount, files, mount.runner)
        seconds = seconds_of(tree_step("cp-tree", "cp -a", files), mount)
    return [Sample("cp-tree", "cp-tree", {}, {"call_seconds": seconds})]
