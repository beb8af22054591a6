"""How long a program on the mount has to wait while the pool grows."""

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


def grow(files: int, testbed: Testbed, system: System, _: Sequence[str]) -> list[Sample]:
    """Doubles a pool of its own, whose files are all in the kernel's cache."""
    control = testbed.programs / "pmfusectl"
    size = 2 * testbed.scale.pool_bytes
    with (
        private_directory(testbed.directory) as directory,
        mounted(replace(testbed, directory=directory, scratch_pool=None), system) as mount,
    ):
        make_tree(mount, files, mount.runner)
        output_of([control, "sync", mount.path])
        wait_until_idle(mount.server_pid)
        start, pause = time.monotonic(), 0.0
        words = words_of([control, "grow", "--size", size, mount.path])
        with subprocess.Popen(words, stdout=subprocess.DEVNULL) as command:
            while command.poll() is None:
                pause = max(pause, longest_wait(mount.path, 0.01))
        if command.returncode != 0:
            raise BenchError(f"pmfusectl grow failed with status {command.returncode}")
        seconds = time.monotonic() - start
        # The daemon goes on to fault the new space in.
        pause = max(pause, longest_wait(mount.path, 2 * seconds))
    return [Sample("grow", "grow", {}, {"call_seconds": seconds, "pause_seconds": pause})]
