"""bench/run from start to end: build, measure, and write the results."""

import argparse
import importlib.util
import os
import signal
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path

from . import machine, results
from .comparison import Comparison, comparison_markdown, comparisons_of, why_not_compared
from .features import SUITES, targets_at, verdicts_of
from .options import catalogue, default_thread_counts, parse
from .process import SOURCE_DIR, STOP_SIGNALS, BenchError, output_of
from .results import Run
from .runner import Choice, plan_turns, take_turns
from .scales import SCALES
from .spreadsheet import csv_of
from .systems import INSTALL_HINT, SYSTEMS, in_directory
from .tables import markdown_of, numbered, warning_of
from .testbed import Testbed, check_scratch_device, check_scratch_pool, private_directory
from .vm import run_in_vm

BUILD_DIR = Path(os.environ.get("PMFUSE_BUILD_DIR", SOURCE_DIR / "build")).resolve()
PROGRAMS = ("pmfuse-bench", "pmfuse-floor", "pmfuse", "pmfusectl", "mkfs.pmfuse")
INTERRUPTED = 130


def say(text: str) -> None:
    print(f"bench/run: {text}", file=sys.stderr)


def interrupt(*_: object) -> None:
    """Unwinds once. A second signal must not cut the cleaning up short."""
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: None)
    raise KeyboardInterrupt


def build(options: argparse.Namespace) -> None:
    if not options.no_build:
        script = 'source "$1/tools/common.sh" && shift && build_programs "$@"'
        command = ["bash", "-c", script, "bench/run", str(SOURCE_DIR), *PROGRAMS, "pmfuse-preload"]
        output_of(command, timeout=None, show_errors=True)
    for program in PROGRAMS:
        if not (BUILD_DIR / "bin" / program).exists():
            raise BenchError(f"{program} is not in {BUILD_DIR / 'bin'}; leave out --no-build")


def choice_of(options: argparse.Namespace) -> Choice:
    names = options.names or [suite.name for suite in SUITES]
    targets = targets_at(SCALES[options.scale])
    systems = [s for s in SYSTEMS if not options.system or s.name in options.system]
    if options.vm:
        systems = [s for s in systems if options.scratch_device or not s.needs_device]
    return Choice(
        suites=[suite for suite in SUITES if suite.name in names],
        picks=[p for t in targets if t.name in names or "targets" in names for p in t.picks()],
        systems=systems + [in_directory(name, path) for name, path in options.dir],
        repeats=options.repeats,
    )


def describe_options(options: argparse.Namespace, testbed: Testbed) -> dict[str, str]:
    scale = testbed.scale
    usual_repeats = f"{scale.repeats}, and {scale.survey_repeats} in the wide suites"
    described = {
        "scale": scale.name,
        "repeats": str(options.repeats or usual_repeats),
        "threads": ", ".join(map(str, testbed.threads)),
        "mount_options": ",".join(testbed.mount_options) or "the defaults",
    }
    if options.no_build:
        described["programs"] = "not rebuilt, so perhaps of another commit"
    if testbed.scratch_device is not None:
        described["dax_device"] = str(testbed.scratch_device)
    if testbed.other_build is not None:
        described["other_build"] = str(testbed.other_build)
    return described | {f"directory {name}": str(path) for name, path in options.dir}


def run_here(options: argparse.Namespace, runs: list[Run]) -> None:
    """Adds the run to `runs` at its start, so that an interrupted one is not lost."""
    with private_directory(Path("/dev/shm")) as directory:
        testbed = Testbed(
            programs=BUILD_DIR / "bin",
            directory=directory,
            scale=SCALES[options.scale],
            threads=options.threads or default_thread_counts(),
            mount_options=tuple(options.options),
            scratch_pool=options.scratch_pool,
            scratch_device=options.scratch_device,
            other_build=options.other_build,
        )
        run = Run(
            started=datetime.now(UTC).isoformat(timespec="seconds"),
            processor_is_emulated=machine.processor_is_emulated(),
            machine=machine.describe_machine(testbed),
            options=describe_options(options, testbed),
        )
        turns = plan_turns(SUITES, testbed, choice_of(options), run)
        for what, why in run.skipped.items():
            say(f"skipping {what}: {why}")
        if turns:
            runs.append(run)
            take_turns(turns, testbed, run)


def measure(options: argparse.Namespace, output: Path, runs: list[Run]) -> None:
    if options.scratch_pool is not None:
        check_scratch_pool(options.scratch_pool)
    if options.scratch_device is not None:
        check_scratch_device(options.scratch_device)
    output.mkdir(parents=True, exist_ok=True)  # Before the work, which may be long.
    if not options.vm_only:
        build(options)
        run_here(options, runs)
    if options.vm or options.vm_only:
        runs += run_in_vm(options, output)
    if not runs:
        raise BenchError("none of these suites runs on any of these systems")


def printed(options: argparse.Namespace, runs: Sequence[Run], changes: Sequence[Comparison]) -> str:
    if options.csv:
        return csv_of(runs)
    # The tables of every suite would bury the targets, and those of two runs their comparison.
    suites = options.markdown or any(suite.name in options.names for suite in SUITES)
    shown = numbered(runs) if options.markdown or not changes else ()
    parts = [markdown_of(run, n, setup=options.markdown, suites=suites) for n, run in shown]
    return "\n\n".join([*parts, *map(comparison_markdown, changes)]) + "\n"


def write_report(output: Path, runs: Sequence[Run], changes: Sequence[Comparison]) -> None:
    if importlib.util.find_spec("matplotlib") is None:
        raise BenchError(f"the report needs matplotlib; {INSTALL_HINT}, and then use --load")
    from .report import Report  # matplotlib is slow to load, and needed only here.

    report = Report(runs, changes)
    (output / "report.html").write_text(report.html, encoding="utf-8")
    (output / "figures").mkdir(exist_ok=True)
    for stale in output.glob("figures/run[0-9]*-*.svg"):  # Of an earlier report in this folder.
        stale.unlink()
    for name, image in report.figures.items():
        (output / "figures" / name).write_bytes(image)
    say(f"wrote {output / 'report.html'}, and its figures in {output / 'figures'}")


def present(options: argparse.Namespace, output: Path, files: Sequence[Sequence[Run]]) -> None:
    runs = [run for file in files for run in file]
    changes = comparisons_of(files)
    is_kept = not options.load or options.output is not None
    if is_kept:  # First, since whatever reads the tables may have gone.
        output.mkdir(parents=True, exist_ok=True)
        verdicts = [[asdict(verdict) for verdict in verdicts_of(run)] for run in runs]
        results.save(output / "results.json", runs, verdicts)
    print(printed(options, runs, changes), end="", flush=True)
    if len(files) > 1 and not changes:
        say(f"nothing to compare: {why_not_compared(files)}")
    for number, run in numbered(runs):
        if options.csv and (warning := warning_of(run, number)):
            say(warning)
        for what, why in run.failures.items():
            say(f"{what}: {why}" if number is None else f"run {number}: {what}: {why}")
    if is_kept:
        say(f"wrote {output / 'results.json'}")
        if not options.no_report:
            write_report(output, runs, changes)


def status_of(step: Callable[[], None]) -> int:
    try:
        step()
    except KeyboardInterrupt:
        say("interrupted")
        return INTERRUPTED
    except (BenchError, OSError) as error:
        say(str(error))
        return 1
    return 0


def main(arguments: Sequence[str]) -> int:
    options = parse(arguments)
    if options.list:
        print(catalogue())
        return 0
    os.environ["PATH"] += ":/usr/sbin:/sbin"  # Debian leaves these out of an ordinary user's.
    for number in STOP_SIGNALS:
        signal.signal(number, interrupt)
    output = options.output or BUILD_DIR / "bench-results" / f"{datetime.now():%Y%m%d-%H%M%S}"
    runs: list[Run] = []  # Those measured now.
    loaded: list[list[Run]] = []

    def gather() -> None:
        loaded.extend([results.load(path) for path in options.load])
        if not options.load:
            measure(options, output, runs)

    status = status_of(gather)
    if runs or loaded:  # What was measured before a failure or an interrupt is worth keeping.
        status = status_of(lambda: present(options, output, loaded or [runs])) or status
    return status or int(any(run.failures for run in runs))
