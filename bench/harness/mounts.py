"""Mounting things for the length of a `with` block. Each is unmounted however the block ends."""

import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from .process import BenchError, Command, output_of, stop, uninterrupted, words_of
from .testbed import Testbed

START_SECONDS_MAX = 300


@dataclass(frozen=True)
class Mount:
    path: Path
    server_pid: int = 0
    runner: Command = ()  # What a program that uses it is started by.


def is_mounted(path: Path) -> bool:
    """Unlike Path.is_mount(), true of a FUSE mount whose server has died."""
    try:
        return path.stat().st_dev != path.parent.stat().st_dev
    except OSError:
        return True


@contextmanager
def mount_point(testbed: Testbed) -> Iterator[Path]:
    path = Path(tempfile.mkdtemp(prefix="mnt-", dir=testbed.directory))
    try:
        yield path
    finally:
        path.rmdir()


@contextmanager
def kernel_mount(testbed: Testbed, kind: str, source: Path | str, options: str) -> Iterator[Mount]:
    """With the option `loop`, the kernel frees the loop device again at the unmount."""
    with mount_point(testbed) as path:
        try:
            output_of(["mount", "-t", kind, "-o", options, source, path])
            yield Mount(path)
        finally:
            if is_mounted(path):
                try:
                    output_of(["umount", path])
                except BenchError:
                    output_of(["umount", "--lazy", path])
                    raise


def cpu_seconds(pid: int) -> float:
    """What all of a process's threads have used. The clock's id is that of clock_getcpuclockid."""
    return time.clock_gettime(~pid << 3 | 2)


def wait_until_idle(pid: int) -> None:
    """A daemon that has gone quiet has faulted its pool in."""
    pause = 0.05
    for _ in range(int(START_SECONDS_MAX / pause)):
        before = cpu_seconds(pid)
        time.sleep(pause)
        if cpu_seconds(pid) - before < pause / 100:
            return
    raise BenchError("the server never becomes idle")


@contextmanager
def fuse_mount(testbed: Testbed, command: Command) -> Iterator[Mount]:
    """Runs a server that stays in front, with the mount point as its last argument."""
    with mount_point(testbed) as path, tempfile.TemporaryFile("w+") as log:
        server = None
        try:
            words = words_of([*command, path])
            with uninterrupted():
                server = subprocess.Popen(
                    words, stdout=log, stderr=log, text=True, start_new_session=True
                )
            deadline = time.monotonic() + START_SECONDS_MAX
            while not is_mounted(path):
                if server.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise BenchError(f"{command[0]} did not mount: {log.read().strip()}")
                time.sleep(0.005)
            wait_until_idle(server.pid)
            yield Mount(path, server.pid)
        finally:
            if server is not None:
                stop(server)
            if is_mounted(path):
                output_of(["fusermount3", "-uz", path])


@contextmanager
def overlay_on(testbed: Testbed, directory: Path) -> Iterator[Mount]:
    """An overlayfs whose layers are all in `directory`, as a container's are."""
    layers = {name: directory / name for name in ("lowerdir", "upperdir", "workdir")}
    for layer in layers.values():
        layer.mkdir()
    options = ",".join(f"{name}={layer}" for name, layer in layers.items())
    with kernel_mount(testbed, "overlay", "overlay", options) as mount:
        yield mount


def accepts_direct_io(directory: Path) -> bool:
    probe = directory / "probe"
    try:
        os.close(os.open(probe, os.O_CREAT | os.O_WRONLY | os.O_DIRECT))
    except OSError:
        return False
    finally:
        with suppress(FileNotFoundError):
            probe.unlink()
    return True
