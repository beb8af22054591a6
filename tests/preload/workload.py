"""Python's file modules, for programs_test.sh. What it prints must not depend on the library."""

import fcntl
import gzip
import importlib
import mmap
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def write_one(number: int) -> int:
    path = Path("tree", str(number % 3), f"{number}.txt")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("line\n" * number * 100)
    return len(path.read_text())


def append_locked(text: str) -> None:
    with open("log", "a") as log:
        fcntl.lockf(log, fcntl.LOCK_EX)
        log.write(text)


def main() -> None:
    with ThreadPoolExecutor(4) as threads:
        print(sum(threads.map(write_one, range(24))))
    shutil.copytree("tree", "copy")
    shutil.move("copy/1", "moved")
    shutil.rmtree("copy")
    print(sorted((top, sorted(files)) for top, _, files, _ in os.fwalk()))

    with zipfile.ZipFile("archive.zip", "w") as archive:
        archive.write("tree/1/4.txt")
    with zipfile.ZipFile("archive.zip") as archive:
        archive.extractall("unpacked")
    os.remove("archive.zip")
    with gzip.GzipFile("text.gz", "wb", mtime=0) as packed:
        packed.write(b"text" * 1000)

    with tempfile.TemporaryFile(dir=".") as unnamed:
        unnamed.write(b"parent, ")
        unnamed.flush()
        subprocess.run(["printf", "child"], stdout=unnamed, check=True)
        with mmap.mmap(unnamed.fileno(), 0) as mapped:
            mapped[:1] = b"P"
        print(unnamed.tell(), os.pread(unnamed.fileno(), 99, 0))

    with multiprocessing.get_context("fork").Pool(2) as processes:
        processes.map(append_locked, ["entry\n"] * 10)

    Path("made_here.py").write_text("ANSWER = 42\n")
    sys.path.insert(0, os.getcwd())
    print(importlib.import_module("made_here").ANSWER)
    shutil.rmtree("__pycache__")

    for name in ("missing", "tree", "log/below"):
        try:
            Path(name).read_bytes()
        except OSError as error:
            print(error)


if __name__ == "__main__":
    main()
