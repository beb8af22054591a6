"""A load that says what it has fsynced, and the check that all of that is still there.

`run DIR` prints one line, a promise, after each fsync returns, until it is killed.
`verify DIR` reads those lines from stdin.
"""

import itertools
import os
import random
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path

RECORD_BYTES = 1000


def content(name: str) -> bytes:
    """Bytes that depend on the name alone, from inline sizes to many pages."""
    generator = random.Random(name)
    return generator.randbytes(generator.choice([1, 100, 4096, 5000, 70_000]))


def record(number: int) -> bytes:
    return f"{number:09} ".encode() * (RECORD_BYTES // 10)


def version(number: int) -> bytes:
    return record(number) + content(f"version {number}")


def write(path: Path, data: bytes, mode: str = "wb", *, sync: bool = True) -> None:
    with path.open(mode) as file:
        file.write(data)
        file.flush()
        if sync:
            os.fsync(file.fileno())


def create_files(root: Path) -> Iterator[str]:
    """One fsync must also make the new directories above the file durable."""
    for number in itertools.count():
        name = f"tree/{number // 20}/{number // 4}/{number}"
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        write(root / name, content(name))
        yield f"file {name}"


def append_to_log(root: Path) -> Iterator[str]:
    for number in itertools.count():
        write(root / "log", record(number), "ab")
        yield f"log {number}"


def replace_by_rename(root: Path) -> Iterator[str]:
    """Between synced versions come others, which must be whole if they survive."""
    for number in itertools.count():
        write(root / "next", version(number), sync=False)
        (root / "next").rename(root / "current")
        if number % 3 == 0:
            write(root / "current", b"", "ab")
            yield f"version {number}"


def churn(root: Path) -> Iterator[str]:
    """Keeps unsynced work in flight, and promises nothing."""
    (root / "churn").mkdir()
    for number in itertools.count():
        write(root / f"churn/{number}", content(str(number)), sync=False)
        (root / f"churn/{number - 50}").unlink(missing_ok=True)
    yield from ()


def run(root: Path) -> None:
    def work(load: Callable[[Path], Iterator[str]]) -> None:
        try:
            for promise in load(root):
                os.write(1, f"{promise}\n".encode())
        except OSError:
            traceback.print_exc()
            os._exit(1)

    for load in (create_files, append_to_log, replace_by_rename, churn):
        threading.Thread(target=work, args=(load,)).start()


def verify(root: Path) -> None:
    promised: dict[str, list[str]] = {"file": [], "log": [], "version": []}
    for line in sys.stdin:
        if line.endswith("\n"):  # The cut may have torn the last one.
            kind, value = line.split()
            promised[kind].append(value)
    assert all(promised.values()), "a load made no promise"

    for name in promised["file"]:
        assert (root / name).read_bytes() == content(name), f"{name} differs"

    log = (root / "log").read_bytes()
    assert len(log) >= len(promised["log"]) * RECORD_BYTES, "the log lost synced records"
    whole = b"".join(map(record, range(len(log) // RECORD_BYTES + 1)))
    assert whole.startswith(log), "the log is not a prefix of what was written"

    current = (root / "current").read_bytes()
    number = int(current[:9])
    assert number >= int(promised["version"][-1]), "a synced version was lost"
    assert current == version(number), f"version {number} is torn"

    print("kept:", ", ".join(f"{len(values)} {kind}" for kind, values in promised.items()))


if __name__ == "__main__":
    {"run": run, "verify": verify}[sys.argv[1]](Path(sys.argv[2]))
