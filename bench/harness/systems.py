"""The file systems that are compared, and how each is set up afresh for a turn."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from .mounts import Mount, fuse_mount, kernel_mount
from .process import BenchError, output_of, stop, uninterrupted, words_of
from .scales import MIB
from .testbed import Testbed, private_directory

INSTALL_HINT = "tools/install-deps.sh --bench installs it"
PRELOAD_LIBRARY = "lib/libpmfuse-preload.so"
LOOP_BYTES_MIN = 320 * MIB  # mkfs.xfs makes nothing smaller.

# Without lazy initialisation, nothing works in the background while the clock runs.
EAGER = "nodiscard,lazy_itable_init=0,lazy_journal_init=0"
EXT4 = ("mkfs.ext4", "-qF", "-b", "4096", "-i", "8192", "-E", EAGER)
XFS = ("mkfs.xfs", "-qfK")

# It pauses, or on a small machine the jobs would only show that a core is missing.
BUSY_CLIENT = """
import itertools, os, sys, time
os.mkdir(sys.argv[1])
for turn in itertools.count():
    for _ in range(50):
        os.mkdir(sys.argv[1] + "/d")
        os.rmdir(sys.argv[1] + "/d")
    if turn == 10:
        print("attached", flush=True)
    time.sleep(0.01)
"""


@dataclass(frozen=True)
class System:
    name: str
    summary: str
    # None for a system that runs inside pmfuse-bench.
    mount: Callable[[Testbed], AbstractContextManager[Mount]] | None = None
    is_built_in: bool = False  # pmfuse-bench can set it up by itself.
    keeps_data: bool = True
    is_preloaded: bool = False
    programs: tuple[str, ...] = ()
    needs_fuse: bool = False
    needs_root: bool = False
    needs_device: bool = False
    # A twin is another system but for one of the two things below, and takes its turn beside it.
    twin_of: "System | None" = None
    has_checksums: bool = True
    is_other_build: bool = False

    @property
    def original(self) -> "System":
        return self.twin_of or self

    def adapt(self, testbed: Testbed) -> Testbed:
        programs = testbed.other_build if self.is_other_build else testbed.programs
        assert programs is not None
        return replace(testbed, programs=programs, checksums=self.has_checksums)

    def why_unavailable(self, testbed: Testbed, built_in: str) -> str | None:
        """`built_in` is the output of `pmfuse-bench --list`."""
        if self.is_other_build and testbed.other_build is None:
            return "it needs --other-build"
        if self.needs_device and testbed.scratch_device is None:
            return "it needs --vm or --scratch-device"
        if self.needs_root and os.geteuid() != 0:
            return "it needs root"
        if self.needs_fuse and not os.access("/dev/fuse", os.R_OK | os.W_OK):
            return "it needs /dev/fuse"
        if self.needs_root and not self.needs_device and not Path("/dev/loop-control").exists():
            return "it needs loop devices"
        if self.is_built_in and f"\n  {self.original.name} " not in built_in:
            return f"pmfuse-bench was built without its library; {INSTALL_HINT}"
        if (
            self.is_preloaded
            and not (self.adapt(testbed).programs.parent / PRELOAD_LIBRARY).exists()
        ):
            return f"{PRELOAD_LIBRARY} has not been built"
        return why_missing(self.programs)


def why_missing(programs: tuple[str, ...]) -> str | None:
    missing = [program for program in programs if shutil.which(program) is None]
    return f"{missing[0]} is missing; {INSTALL_HINT}" if missing else None


def mount_pmfuse(testbed: Testbed) -> AbstractContextManager[Mount]:
    pool = testbed.pool()
    output_of([testbed.programs / "mkfs.pmfuse", "--force", *testbed.format_words(), pool])
    return fuse_mount(testbed, [testbed.programs / "pmfuse", "-f", *testbed.option_words(), pool])


@contextmanager
def mount_preload(testbed: Testbed) -> Iterator[Mount]:
    control = testbed.programs / "pmfusectl"
    with mount_pmfuse(testbed) as mount:
        yield Mount(mount.path, mount.server_pid, (control, "run", "--"))


@contextmanager
def mount_beside_client(testbed: Testbed) -> Iterator[Mount]:
    with mount_preload(testbed) as mount:
        command = [*mount.runner, sys.executable, "-c", BUSY_CLIENT, mount.path / "client"]
        client = None
        try:
            with uninterrupted():
                client = subprocess.Popen(
                    words_of(command), stdout=subprocess.PIPE, text=True, start_new_session=True
                )
            assert client.stdout is not None
            with client.stdout:
                client.stdout.readline()
            yield Mount(mount.path, mount.server_pid)
            if client.poll() is not None:
                raise BenchError("the client beside the jobs has ended early")
        finally:
            if client is not None:
                stop(client)


def mount_floor(testbed: Testbed) -> AbstractContextManager[Mount]:
    return fuse_mount(testbed, [testbed.programs / "pmfuse-floor", *testbed.option_words()])


@contextmanager
def use_directory(parent: Path, _: Testbed) -> Iterator[Mount]:
    with private_directory(parent) as path:
        yield Mount(path)


def use_tmpfs(testbed: Testbed) -> AbstractContextManager[Mount]:
    return use_directory(testbed.directory, testbed)


@contextmanager
def mount_bindfs(testbed: Testbed) -> Iterator[Mount]:
    with (
        private_directory(testbed.directory) as source,
        fuse_mount(testbed, ["bindfs", "-f", "--no-allow-other", source]) as mount,
    ):
        yield mount


def mount_loop(mkfs: tuple[str, ...], testbed: Testbed) -> AbstractContextManager[Mount]:
    image = testbed.memory_file(LOOP_BYTES_MIN)
    output_of([*mkfs, image])
    return kernel_mount(testbed, mkfs[0].removeprefix("mkfs."), image, "loop")


def mount_dax(mkfs: tuple[str, ...], testbed: Testbed) -> AbstractContextManager[Mount]:
    assert testbed.scratch_device is not None
    output_of([*mkfs, testbed.scratch_device])
    kind = mkfs[0].removeprefix("mkfs.")
    return kernel_mount(testbed, kind, testbed.scratch_device, "dax=always")


def on_loop(name: str, summary: str, mkfs: tuple[str, ...]) -> System:
    return System(name, summary, partial(mount_loop, mkfs), programs=mkfs[:1], needs_root=True)


def on_dax(name: str, summary: str, mkfs: tuple[str, ...]) -> System:
    mount = partial(mount_dax, mkfs)
    return System(name, summary, mount, programs=mkfs[:1], needs_root=True, needs_device=True)


def in_directory(name: str, path: Path) -> System:
    return System(name, f"The directory {path}", partial(use_directory, path))


def with_twins(system: System) -> tuple[System, ...]:
    def twin(suffix: str, how: str) -> System:
        name, summary = f"{system.name}-{suffix}", f"As {system.name}, {how}"
        return replace(system, name=name, summary=summary, twin_of=system)

    return (
        system,
        replace(twin("no-sums", "with checksums off"), has_checksums=False),
        replace(twin("other", "from the build that --other-build names"), is_other_build=True),
    )


SYSTEMS = (
    *with_twins(System("engine", "pmfuse's engine, in process", is_built_in=True)),
    System("engine-sync", "The engine, persisting inline (-o sync)", is_built_in=True),
    System("engine-ordered", "The engine, with commit=ordered", is_built_in=True),
    System("pmemobj", "A file system on libpmemobj transactions, in process", is_built_in=True),
    System("bare-copy", "libpmem2's copy into the pool, and nothing else", is_built_in=True),
    *with_twins(
        System(
            "pmfuse", "pmfuse, through its mount", mount_pmfuse, is_built_in=True, needs_fuse=True
        )
    ),
    System("pmfuse-batched", "The mount, with commit=batched", is_built_in=True, needs_fuse=True),
    System(
        "floor",
        "A FUSE server that does nothing, with pmfuse's options, flags and threads",
        mount_floor,
        is_built_in=True,
        keeps_data=False,
        needs_fuse=True,
    ),
    System(
        "floor-copy",
        "The floor, copying the data",
        is_built_in=True,
        keeps_data=False,
        needs_fuse=True,
    ),
    System("library", "libpmfuse's C API, with a pool to itself", is_built_in=True),
    System("library-no-pivots", "As library, without Staged Lookup", is_built_in=True),
    System("direct", "The C API in a direct coffer", is_built_in=True, needs_fuse=True),
    System(
        "direct-no-pivots", "As direct, without Staged Lookup", is_built_in=True, needs_fuse=True
    ),
    *with_twins(
        System(
            "preload",
            "An unmodified program on the same mount, under pmfusectl run",
            mount_preload,
            is_preloaded=True,
            needs_fuse=True,
        )
    ),
    System(
        "beside-client",
        "pmfuse's mount, while a client is busy in another directory of the coffer",
        mount_beside_client,
        is_preloaded=True,
        needs_fuse=True,
    ),
    System("bindfs", "bindfs over tmpfs", mount_bindfs, programs=("bindfs",), needs_fuse=True),
    System("tmpfs", "A directory in /dev/shm", use_tmpfs, is_built_in=True),
    on_loop("ext4", "ext4 on a loop device in RAM, without DAX", EXT4),
    on_loop("xfs", "XFS on a loop device in RAM, without DAX", XFS),
    on_dax("ext4-dax", "ext4 with dax=always", EXT4),
    on_dax(
        "ext4-dax-tuned",
        "ext4-dax with fast_commit, orphan_file and a journal of 256 MiB",
        (*EXT4, "-O", "fast_commit,orphan_file", "-J", "size=256"),
    ),
    on_dax("xfs-dax", "XFS with dax=always", (*XFS, "-m", "reflink=0")),
)
