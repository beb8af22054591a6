"""Holds a program's system calls to what POSIX promises, which is much less than pmfuse does.

A file's bytes are sure to survive only after an fsync of the file, and a change of names only after
an fsync of the directory. Until then they may survive in any order. So a file must be synced before
it gets a new name, and everything before the program reports success. These rules are needed, but
not enough: they do not try the states between two fsyncs.
"""

import os
import re
import subprocess
import tempfile
from pathlib import Path

from checks.common import CannotCheck

OPENS = ("open", "openat", "creat")
WRITES = ("write", "writev", "pwrite64", "pwritev", "pwritev2", "ftruncate", "fallocate")
SYNCS = ("fsync", "fdatasync")
NAMINGS = ("rename", "renameat", "renameat2", "link", "linkat")
REMOVALS = ("unlink", "unlinkat", "rmdir")
MAKINGS = ("mkdir", "mkdirat", "symlink", "symlinkat")
# With -xx, strace prints each byte of a path or a buffer in hexadecimal.
TEXT = r"((?:\\x[0-9a-f]{2})*)"


def decoded(text: str) -> str:
    return os.fsdecode(bytes.fromhex(text.replace("\\x", "")))


class Unsynced:
    """What a power cut could still undo, within one folder."""

    def __init__(self, folder: Path, report: str) -> None:
        self.folder = folder
        self.report = report
        self.names = set(folder.rglob("*"))
        self.files: set[Path] = set()
        self.directories: set[Path] = set()
        self.opened_with_sync: set[Path] = set()

    def follow(self, call: str, arguments: str) -> str | None:
        """Take in one call that succeeded, and say what it puts at risk."""
        descriptors = [Path(decoded(path)) for path in re.findall(f"<{TEXT}>", arguments)]
        strings = re.findall(f'(?:<{TEXT}>, )?"{TEXT}"', arguments)
        paths = [Path(self.folder, decoded(start), decoded(path)) for start, path in strings]
        if call in WRITES and descriptors:
            if not descriptors[0].is_relative_to(self.folder):
                is_report = any(self.report in decoded(text) for _, text in strings)
                return self.risk_in_report() if is_report else None
            if descriptors[0] not in self.opened_with_sync:
                self.files.add(descriptors[0])
        elif call in SYNCS:
            self.files -= set(descriptors)
            self.directories -= set(descriptors)
        elif call in OPENS and descriptors:
            self.open(descriptors[-1], "O_CREAT|O_TRUNC" if call == "creat" else arguments)
        elif call in NAMINGS:
            return self.name(call, paths[0].resolve(), paths[1].resolve())
        elif call in REMOVALS:
            self.remove(paths[0].resolve())
        elif call in MAKINGS:
            self.change_names(paths[-1].parent.resolve())
        return None

    def change_names(self, directory: Path) -> None:
        if directory.is_relative_to(self.folder):
            self.directories.add(directory)

    def open(self, path: Path, flags: str) -> None:
        if not path.is_relative_to(self.folder):
            return
        if "O_CREAT" in flags and path not in self.names:
            self.names.add(path)
            self.change_names(path.parent)
        elif "O_TRUNC" in flags:
            self.files.add(path)
        if "O_SYNC" in flags or "O_DSYNC" in flags:
            self.opened_with_sync.add(path)
        elif "O_RDONLY" not in flags:
            self.opened_with_sync.discard(path)

    def name(self, call: str, old: Path, new: Path) -> str | None:
        if old in self.files:
            return (
                f"{old.name!r} becomes {new.name!r} before its bytes are durable,"
                " so elsewhere the name could survive without them"
            )
        if call.startswith("rename"):
            self.remove(old)
        self.remove(new)
        self.names.add(new)
        return None

    def remove(self, path: Path) -> None:
        self.names.discard(path)
        self.files.discard(path)
        self.change_names(path.parent)

    def risk_in_report(self) -> str | None:
        if self.files:
            name = min(self.files).name
            return f"it prints {self.report!r} before the bytes of {name!r} are durable"
        if self.directories:
            return (
                f"it prints {self.report!r} while a change of names could still be undone;"
                " an fsync of a file need not cover its name"
            )
        return None


def first_risk(command: list[str], folder: Path, report: str) -> str | None:
    """Run a command that works in `folder`, and that prints `report` after each success."""
    unsynced = Unsynced(folder, report)
    # The ? lets strace pass over a call that this processor's Linux does not have.
    calls = ",".join(f"?{c}" for c in OPENS + WRITES + SYNCS + NAMINGS + REMOVALS + MAKINGS)
    with tempfile.NamedTemporaryFile("r", prefix="pmfuse-lab.") as trace:
        strace = ["strace", "-f", "-y", "-xx", "-z", "-e", f"trace={calls}", "-o", trace.name]
        try:
            done = subprocess.run(
                [*strace, *command], cwd=folder, capture_output=True, text=True, errors="replace"
            )
        except OSError as error:
            raise CannotCheck(f"cannot run strace ({error.strerror}); install it") from error
        if done.returncode != 0:
            raise CannotCheck(f"the program fails under strace: {done.stderr.strip()}")
        for call, arguments in re.findall(r"(?m)^\d+ +(\w+)\((.*)", trace.read()):
            if risk := unsynced.follow(call, arguments):
                return risk
    return None
