"""The command line of bench/run."""

import argparse
import os
import re
from collections.abc import Sequence
from pathlib import Path

from .features import SUITES, targets_at
from .scales import FULL, SCALES
from .systems import SYSTEMS

DESCRIPTION = """\
Compare pmfuse with other file systems. Builds what it needs, runs the suites on each system that
is available, in turns, and writes results.json, report.html and a folder of SVG figures."""
EXAMPLES = """\
examples:
  bench/run --quick                   every suite, with small sizes
  bench/run --quick engine-metadata   only what one target needs, in seconds
  bench/run calls --dir nova=/mnt/pm  one suite, with another file system added
  bench/run --load results.json --csv >results.csv
  bench/run --load old.json --load new.json   what has changed, and by more than the spread"""


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)


def thread_counts(text: str) -> tuple[int, ...]:
    return tuple(sorted({positive(word) for word in text.split(",")}))


def default_thread_counts() -> tuple[int, ...]:
    cpus = max(len(os.sched_getaffinity(0)), 2)
    return tuple(sorted({cpus, *(2**n for n in range(cpus.bit_length()))}))


def named_directory(text: str) -> tuple[str, Path]:
    name, _, path = text.partition("=")
    if not re.fullmatch(r"[\w.+-]+", name) or not path:
        raise argparse.ArgumentTypeError(f"give NAME=PATH, such as nova=/mnt/nova, not '{text}'")
    if not Path(path).is_dir() or not os.access(path, os.W_OK):
        raise argparse.ArgumentTypeError(f"{path} is not a directory that you can write to")
    return name, Path(path).resolve()


def build_folder(text: str) -> Path:
    for program in ("pmfuse-bench", "pmfuse", "pmfusectl", "mkfs.pmfuse"):
        if not (Path(text) / program).exists():
            raise argparse.ArgumentTypeError(f"{program} is not in {text}; give a build's bin")
    return Path(text).resolve()


def catalogue() -> str:
    groups = {
        "Suites": [(suite.name, suite.summary) for suite in SUITES],
        "Targets ('targets' is all of them)": [(t.name, t.summary) for t in targets_at(FULL)],
        "Systems": [(system.name, system.summary) for system in SYSTEMS],
    }
    return "\n".join(
        f"{heading}:\n" + "\n".join(f"  {name:19}{summary}" for name, summary in rows)
        for heading, rows in groups.items()
    )


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="bench/run",
        usage="%(prog)s [OPTION...] [SUITE | TARGET...]",
        description=DESCRIPTION,
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="SUITE | TARGET", help="what to run [all suites]")
    add("-l", "--list", action="store_true", help="list the suites, targets and systems")
    add("--scale", choices=SCALES, default="full", help="how much work to do [full]")
    add("--quick", action="store_const", dest="scale", const="quick", help="--scale quick")
    add("--repeats", type=positive, metavar="N", help="turns for each system [by the scale]")
    add("-t", "--threads", type=thread_counts, metavar="N,...", help="[1, 2, 4... up to the CPUs]")
    add(
        "-o",
        "--options",
        action="append",
        default=[],
        help="pmfuse's and the floor's mount options",
    )

    add = parser.add_argument_group("systems").add_argument
    add("-s", "--system", action="append", default=[], metavar="NAME,...", help="run only these")
    add(
        "--dir",
        type=named_directory,
        action="append",
        default=[],
        metavar="NAME=PATH",
        help="add a mounted file system; may be repeated",
    )
    add(
        "--other-build",
        type=build_folder,
        metavar="BIN",
        help="add engine-other, pmfuse-other and preload-other, from this folder of programs",
    )
    add("--vm", action="store_true", help="also run in tools/vm.sh, with ext4-DAX and XFS-DAX")
    add("--vm-only", action="store_true", help="run there and not here")
    add(
        "--scratch-pool",
        type=Path,
        metavar="PATH",
        help="put pmfuse and libpmemobj on this devdax device or file, and DESTROY what it holds",
    )
    add(
        "--scratch-device",
        type=Path,
        metavar="PATH",
        help="put ext4-DAX and XFS-DAX on this block device, and DESTROY what it holds",
    )

    add = parser.add_argument_group("results").add_argument
    add("--output", type=Path, metavar="DIR", help="where to write [build/bench-results/TIME]")
    add("--markdown", action="store_true", help="print all the tables, as Markdown")
    add("--csv", action="store_true", help="print every sample, as CSV")
    add(
        "--load",
        type=Path,
        action="append",
        default=[],
        metavar="PATH",
        help="run nothing, and show this results.json or its folder; a second is compared with "
        "the first",
    )
    add("--no-report", action="store_true", help="write no HTML and no figures")
    add("--no-build", action="store_true", help="do not bring the programs up to date first")
    return parser


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = make_parser()
    options = parser.parse_intermixed_args(arguments)
    options.system = [name for names in options.system for name in names.split(",")]
    systems = [system.name for system in SYSTEMS] + [name for name, _ in options.dir]
    names = {"targets", *(s.name for s in SUITES), *(t.name for t in targets_at(FULL))}
    for name in options.names:
        if name not in names:
            parser.error(f"there is no suite or target '{name}'; --list names them")
    for name in options.system:
        if name not in systems:
            parser.error(f"there is no system '{name}'; --list names them")
    for name, _ in options.dir:
        if systems.count(name) > 1:
            parser.error(f"--dir: the name '{name}' is taken; choose another")
    if options.load and (options.names or options.system or options.vm or options.vm_only):
        parser.error("--load runs nothing, so it takes no suite, target, system or --vm")
    if options.csv and options.markdown:
        parser.error("give --csv or --markdown; --load can print the other afterwards")
    return options
