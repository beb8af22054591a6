"""The labs that are judged by the student's own output of pmfuse-bench --json.

Other work on the machine only ever adds time, so the fastest repeat's time stands for all.
Nothing is timed here, and no answer is held to a figure from another machine.
"""

import argparse
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from checks.common import CannotCheck, Verdict, ask

LINE_BYTES = 64
TOLERANCE = 0.15
SLOPE_TOLERANCE = 0.5
# What lab 4 compares: a system, and whether the wait for the persister counts.
COLUMNS = {
    "pmemobj": ("pmemobj", True),
    "engine": ("engine", True),
    "engine-call": ("engine", False),
}
MODES = {"ordered": "engine-ordered", "batched": "engine"}
FENCES_WITH_INTENT = 4  # In a round: prepare, intent, commit and retire.


class Repeat(NamedTuple):
    """The figures are for one operation, and times are in nanoseconds."""

    system: str
    operation: str
    call_time: float
    time: float  # With the drain.
    lines: float  # Flushed or streamed.
    fences: float


class Results:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            rows = [json.loads(line) for line in path.read_text("utf-8-sig").splitlines() if line]
            self.repeats = [
                Repeat(
                    row["system"],
                    row["operation"],
                    1e9 * row["call_seconds"] / row["operations"],
                    1e9 * (row["call_seconds"] + row["drain_seconds"]) / row["operations"],
                    (row.get("flushed_lines", 0) + row.get("streamed_bytes", 0) / LINE_BYTES)
                    / row["operations"],
                    row.get("fences", 0) / row["operations"],
                )
                for row in rows
            ]
        except OSError as error:
            raise CannotCheck(f"cannot read {path}: {error.strerror}") from error
        except (ValueError, KeyError, TypeError, ZeroDivisionError) as error:
            raise CannotCheck(f"{path} is not the output of pmfuse-bench --json") from error
        self.operations = list(dict.fromkeys(repeat.operation for repeat in self.repeats))
        if not self.operations:
            raise CannotCheck(f"{path} is empty; run pmfuse-bench again, and read what it says")

    def select(self, system: str, operation: str, with_drain: bool) -> list[Repeat]:
        """Without the drain, a repeat has neither the persister's time nor its lines."""
        repeats = [
            repeat if with_drain else repeat._replace(time=repeat.call_time, lines=0)
            for repeat in self.repeats
            if (repeat.system, repeat.operation) == (system, operation)
        ]
        if not repeats:
            raise CannotCheck(
                f"{self.path} has no {operation} on '{system}'; see the lab's command"
            )
        return repeats

    def fastest(self, system: str, operation: str, with_drain: bool = True) -> Repeat:
        return min(self.select(system, operation, with_drain), key=lambda repeat: repeat.time)


def is_near(answer: float, figures: Iterable[float], at_least: float = 0) -> bool:
    return any(abs(answer - each) <= max(TOLERANCE * abs(each), at_least) for each in figures)


def delay_of(path: Path) -> int:
    delay = re.fullmatch(r"flush-(\d+)\.json", path.name)
    if not delay:
        raise CannotCheck(f"{path}: name each file after its delay, like flush-400.json")
    return int(delay[1])


def slopes_of(column: dict[int, Repeat]) -> list[float]:
    """Between each two delays."""
    pairs = itertools.combinations(column, 2)
    return [(column[b].time - column[a].time) / (b - a) for a, b in pairs]


def ask_slope(
    answers: argparse.Namespace, name: str, column: dict[int, Repeat], lines: list[float]
) -> Verdict:
    """A busy machine bends the times, so the slope that the counts predict is right too.

    The student's count comes from a run of its own, and depends on how many renames shared each
    round. So it may lie anywhere among the `lines` of all the repeats.
    """

    def is_right(answer: float) -> bool:
        nearest_count = min(max(answer, min(lines)), max(lines))
        return is_near(answer, [*slopes_of(column), nearest_count], SLOPE_TOLERANCE)

    return ask(
        answers,
        name,
        f"the slope of {name}",
        is_right,
        "divide the growth of its column by the growth of the delay",
    )


def check_flush(answers: argparse.Namespace) -> Iterator[Verdict]:
    runs = {delay_of(path): Results(path) for path in sorted(answers.results, key=delay_of)}
    if len(runs) < 2:
        raise CannotCheck("measure with at least two different delays")
    operation = runs[min(runs)].operations[0]
    table = {
        name: {delay: run.fastest(system, operation, with_drain) for delay, run in runs.items()}
        for name, (system, with_drain) in COLUMNS.items()
    }
    print(f"Nanoseconds for one {operation}, in the fastest repeat")
    print(" delay" + "".join(f"{name:>13}" for name in table))
    for delay in runs:
        print(f"{delay:6}" + "".join(f"{column[delay].time:13.0f}" for column in table.values()))
    spreads = [slopes_of(column) for column in table.values()]
    if any(not is_near(min(each), [max(each)], 2 * SLOPE_TOLERANCE) for each in spreads):
        print("A column is not a straight line, so the machine was probably busy.")
        print("Measure again, or work the slopes out from the counts of question 2.")
    for name, (system, with_drain) in COLUMNS.items():
        repeats = (
            each for run in runs.values() for each in run.select(system, operation, with_drain)
        )
        yield ask_slope(answers, name, table[name], [repeat.lines for repeat in repeats])


def check_modes(answers: argparse.Namespace) -> Iterator[Verdict]:
    results = Results(answers.results)
    ordered, batched = (results.fastest(system, "rename") for system in MODES.values())
    if not batched.fences:
        raise CannotCheck(f"{results.path} counts no fences; see the lab's command")
    table = [
        (operation, mode, results.fastest(system, operation))
        for operation in results.operations
        for mode, system in MODES.items()
    ]
    print("For one call with its share of the drain, in the fastest repeat")
    print(f"{'':23}{'nanoseconds':>12}{'fences':>9}{'lines':>9}")
    for operation, mode, best in table:
        print(f"{operation:14}{mode:9}{best.time:12.0f}{best.fences:9.3f}{best.lines:9.1f}")
    yield ask(
        answers,
        "slowdown",
        "how many times as long a rename takes when ordered",
        lambda answer: is_near(answer, [ordered.time / batched.time]),
        "divide the time of ordered by that of batched",
    )
    yield ask(
        answers,
        "round",
        "how many renames share a round when batched",
        lambda answer: is_near(answer, [FENCES_WITH_INTENT / batched.fences]),
        "divide the fences of one round, as in question 1, by the fences of one rename",
    )
