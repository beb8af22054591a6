"""Whole jobs by ordinary programs, each timed from its start to its exit."""

import os
import tarfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TypeVar

from .drivers import mounted, statistics_of
from .mounts import Mount, wait_until_idle
from .process import BenchError, output_of
from .results import Sample
from .systems import System
from .testbed import Testbed

T = TypeVar("T")

PROGRAMS = ("cc", "git", "make", "sqlite3", "tar")
HEADERS = Path("/usr/include")  # Whoever has built pmfuse has thousands of files there.
# The user's own settings must not change what the programs do.
ENVIRONMENT = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "CCACHE_DISABLE": "1",
    "LC_ALL": "C",
    "MAKEFLAGS": "",
}


@dataclass(frozen=True)
class Archive:
    path: Path
    files: int
    size_bytes: int


@dataclass(frozen=True)
class Step:
    """Only `command` is timed. `proof` must then print `expected`, or a failure could look fast."""

    name: str
    command: str
    proof: str
    expected: int
    preparation: str = ""


@cache
def archive_in(directory: Path, files_max: int) -> Archive:
    """The tree that every system of a run gets."""
    sizes: list[int] = []
    with tarfile.open(directory / "tree.tar", "w", dereference=True) as archive:
        for path in filter(Path.exists, sorted(HEADERS.rglob("*"))):
            entry = archive.gettarinfo(path, f"tree/{path.relative_to(HEADERS)}")
            entry.uid, entry.gid, entry.uname, entry.gname = os.getuid(), os.getgid(), "", ""
            if entry.isdir():
                archive.addfile(entry)
                continue
            with path.open("rb") as content:
                archive.addfile(entry, content)
            sizes.append(entry.size)
            if len(sizes) == files_max:
                break
    return Archive(directory / "tree.tar", len(sizes), sum(sizes))


def write_sources(directory: Path, count: int) -> None:
    """A C program of `count` small files, which prints that number."""
    directory.mkdir()
    numbers = range(count)
    (directory / "parts.h").write_text("".join(f"int part{n}(void);\n" for n in numbers))
    for n in numbers:
        (directory / f"part{n}.c").write_text(f'#include "parts.h"\nint part{n}() {{return 1;}}\n')
    total = " + ".join(f"part{n}()" for n in numbers)
    (directory / "main.c").write_text(
        f'#include <stdio.h>\n#include "parts.h"\nint main() {{printf("%d\\n", {total});}}\n'
    )
    (directory / "Makefile").write_text("main: $(patsubst %.c,%.o,$(wildcard *.c))\n")


def write_inserts(path: Path, count: int) -> None:
    start = "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; CREATE TABLE t(v);\n"
    path.write_text(start + "INSERT INTO t VALUES (randomblob(100));\n" * count)


def steps_for(archive: Archive, loops: int, sources: int, rows: int) -> list[Step]:
    """Each works on what those before it have left. $1 is the archive."""
    add_up = "awk '{sum += $1} END {printf \"%.0f\", sum}'"
    files, size = archive.files, archive.size_bytes
    commit = "git -C tree -c user.name=a -c user.email=a -c gc.auto=0 commit -qm a; touch tree/new"
    loop = f"for i in $(seq {loops}); do echo $i >f; cat f; mv f g; done >out"
    return [
        # A look at the tree would fill the caches for find, whose result is the proof of both.
        Step("untar", 'tar -xf "$1"', "ls -d tree | wc -l", 1),
        Step("find", "find tree -type f -printf '%s\\n' >out", f"{add_up} out", size),
        Step("grep", "grep -rc include tree >out", "wc -l <out", files),
        Step("cp", "cp -a tree copy", f"find copy -type f -printf '%s\\n' | {add_up}", size),
        Step(
            "git-add", "git -C tree add -Af", "git -C tree ls-files | wc -l", files, "git init tree"
        ),
        Step("git-status", "git -C tree status --porcelain >out", "wc -l <out", 1, commit),
        Step("shell-loop", loop, "wc -l <out", loops),
        Step("build", 'make -s -C program -j "$(nproc)"', "program/main", sources),
        Step("sqlite3", "sqlite3 -bail db <inserts", "sqlite3 db 'SELECT count(*) FROM t'", rows),
        Step("rm", "rm -r copy", "find . -maxdepth 1 -name copy | wc -l", 0),
    ]


def measure(step: Step, mount: Mount, read: Callable[[], T], *arguments: Path) -> tuple[T, T]:
    """Returns what `read` gives just before the command, and just after."""

    # All go through the runner: a look through the mount would leave names in the kernel's cache.
    def shell(script: str) -> str:
        command = [*mount.runner, "sh", "-ec", script, "sh", *arguments]
        return output_of(command, environment=ENVIRONMENT, directory=mount.path)

    shell(step.preparation)
    before = read()
    shell(step.command)
    after = read()
    if (found := shell(step.proof).strip()) != str(step.expected):
        raise BenchError(f"after {step.name}, '{step.proof}' gave {found}, not {step.expected}")
    return before, after


def seconds_of(step: Step, mount: Mount, *arguments: Path) -> float:
    start, end = measure(step, mount, time.perf_counter, *arguments)
    return end - start


def prepare(testbed: Testbed, mount: Mount) -> tuple[list[Step], Path]:
    """Returns the steps, and their argument."""
    files = testbed.scale.files
    loops, sources, rows = files // 25, files // 50, files // 2
    archive = archive_in(testbed.directory, files)
    write_sources(mount.path / "program", sources)
    write_inserts(mount.path / "inserts", rows)
    return steps_for(archive, loops, sources, rows), archive.path


def run_all(testbed: Testbed, system: System, _: Sequence[str]) -> list[Sample]:
    with mounted(testbed, system) as mount:
        steps, archive = prepare(testbed, mount)
        return [
            Sample("jobs", step.name, {}, {"call_seconds": seconds_of(step, mount, archive)})
            for step in steps
        ]


def count_requests(testbed: Testbed, system: System, _: Sequence[str]) -> list[Sample]:
    """A turn of its own, since asking the daemon between the jobs would change their times."""

    def requests() -> Counter[str]:
        wait_until_idle(mount.server_pid)  # RELEASE and FORGET come after their calls return.
        return Counter(statistics_of(testbed, mount.path)["requests"])

    with mounted(testbed, system) as mount:
        steps, archive = prepare(testbed, mount)
        readings = {step.name: measure(step, mount, requests, archive) for step in steps}
    counts = {name: after - before for name, (before, after) in readings.items()}
    kinds = [kind for kind, _ in sum(counts.values(), Counter()).most_common()]
    return [
        Sample("requests", kind, {"job": job}, {"requests": count})
        for job, own in counts.items()
        for kind, count in (("all", own.total()), *((kind, own[kind]) for kind in kinds))
    ]
