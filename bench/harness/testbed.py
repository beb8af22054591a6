"""What a run works with: the programs, a private directory in /dev/shm, and the media.

Nothing is formatted but the file made here, and a pool or device that the user named as scratch.
"""

import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from .process import BenchError
from .scales import MIB, Scale


@dataclass(frozen=True)
class Testbed:
    programs: Path
    directory: Path
    scale: Scale
    threads: tuple[int, ...]
    mount_options: tuple[str, ...]
    scratch_pool: Path | None
    scratch_device: Path | None
    other_build: Path | None  # The programs of a build to compare with.
    checksums: bool = True

    def memory_file(self, least_bytes: int = 0) -> Path:
        """A file in RAM, already faulted in, that the systems use in turn."""
        path = self.directory / "memory"
        with path.open("ab") as file:
            while file.tell() < max(self.scale.pool_bytes, least_bytes):
                file.write(bytes(2 * MIB))
        return path

    def pool(self) -> Path:
        return self.scratch_pool or self.memory_file()

    @contextmanager
    def with_room(self, pool_bytes: int) -> Iterator["Testbed"]:
        """A larger pool is one of its own, so that the other suites keep their size."""
        if pool_bytes <= self.scale.pool_bytes:
            yield self
            return
        with private_directory(self.directory) as directory:
            scale = replace(self.scale, pool_bytes=pool_bytes)
            yield replace(self, directory=directory, scale=scale)

    def option_words(self) -> list[str]:
        return [word for options in self.mount_options for word in ("-o", options)]

    def format_words(self) -> list[str]:
        """Nothing for the default, since another build may not know the option."""
        return [] if self.checksums else ["--checksums", "off"]


@contextmanager
def private_directory(parent: Path) -> Iterator[Path]:
    path = Path(tempfile.mkdtemp(prefix="pmfuse-bench-", dir=parent))
    try:
        yield path
    finally:
        shutil.rmtree(path)


def check_scratch_device(path: Path) -> None:
    try:
        if not stat.S_ISBLK(path.stat().st_mode):
            raise BenchError(f"--scratch-device: {path} is not a block device such as /dev/pmem0")
        os.close(os.open(path, os.O_RDWR | os.O_EXCL))  # Refused while it is mounted.
    except OSError as error:
        raise BenchError(f"--scratch-device: cannot use {path}: {error.strerror}") from error


def check_scratch_pool(path: Path) -> None:
    if not path.is_char_device() and not path.is_file():
        raise BenchError(f"--scratch-pool: {path} is neither a devdax device nor a file")
