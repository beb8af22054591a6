"""How long a program on the mount has to wait while the pool grows or the daemon restarts."""

import subprocess
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from .copies import make_tree
from .drivers import mounted
from .mounts import wait_until_idle
from .process import BenchError, output_of, words_of
from .results import Sample
from .systems import System
from .testbed import Testbed, private_directory


def longest_wait(directory: Path, seconds: float) -> float:
    """Of a create, a write and an unlink together, which it repeats for that long."""
    file = directory / "probe"
    longest, now = 0.0, time.monotonic()
    end = now + seconds
    while now < end:
        start = now
        file.write_bytes(bytes(4096))
        file.unlink()
        now = time.monotonic()
        longest = max(longest, now - start)
    return longest


def measure(testbed: Testbed, system: System, files: int, verb: str, *words: int | str) -> Sample:
    """Runs `pmfusectl` on a pool of its own, whose files are all in the kernel's cache."""
    control = testbed.programs / "pmfusectl"
    with (
        private_directory(testbed.directory) as directory,
        mounted(replace(testbed, directory=directory, scratch_pool=None), system) as mount,
    ):
        make_tree(mount, files, mount.runner)
        output_of([control, "sync", mount.path])
        wait_until_idle(mount.server_pid)
        start, pause = time.monotonic(), 0.0
        line = words_of([control, verb, *words, mount.path])
        with subprocess.Popen(line, stdout=subprocess.DEVNULL) as command:
            while command.poll() is None:
                pause = max(pause, longest_wait(mount.path, 0.01))
        if command.returncode != 0:
            raise BenchError(f"pmfusectl {verb} failed with status {command.returncode}")
        seconds = time.monotonic() - start
        # The daemon goes on to fault the pool in.
        pause = max(pause, longest_wait(mount.path, 2 * seconds))
    return Sample(verb, verb, {}, {"call_seconds": seconds, "pause_seconds": pause})


def grow(files: int, testbed: Testbed, system: System, _: Sequence[str]) -> list[Sample]:
    return [measure(testbed, system, files, "grow", "--size", 2 * testbed.scale.pool_bytes)]


def restart(files: int, testbed: Testbed, system: System, _: Sequence[str]) -> list[Sample]:
    """The pool has the size that grow() ends with."""
    scale = replace(testbed.scale, pool_bytes=2 * testbed.scale.pool_bytes)
    return [measure(replace(testbed, scale=scale), system, files, "restart")]
