"""Runs as CSV, with a row for each metric of each sample."""

import csv
import io
from collections.abc import Sequence

from .results import Run

FORMULA_STARTS = ("=", "+", "-", "@")


def as_text(value: object) -> object:
    """A spreadsheet would run a text that starts like a formula, and users name their systems."""
    is_risky = isinstance(value, str) and (
        value.lstrip().startswith(FORMULA_STARTS) or value.startswith(("\t", "\r"))
    )
    return f"'{value}" if is_risky else value


def csv_of(runs: Sequence[Run]) -> str:
    parameters = sorted({name for run in runs for s in run.samples for name in s.parameters})
    # Not "run", which is a parameter of some suites.
    header = ["run_number_in_report", "started", "commit"]
    header += ["suite", "system", "workload", "operation", *parameters]
    rows: list[Sequence[object]] = [[*header, "repeat", "metric", "value"]]
    for number, run in enumerate(runs, 1):
        for s in run.samples:
            labels: list[object] = [number, run.started, run.machine.get("commit", "")]
            labels += [s.suite, s.system, s.workload, s.operation]
            labels += [s.parameters.get(name, "") for name in parameters]
            latencies = {
                f"latency_p{100 * share:g}_seconds": ns / 1e9 for share, ns in s.latency_ns
            }
            rows += [[*labels, s.repeat, *pair] for pair in (s.metrics | latencies).items()]
    text = io.StringIO()
    csv.writer(text).writerows([as_text(value) for value in row] for row in rows)
    return text.getvalue()
