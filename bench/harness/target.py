"""What a target is, and how a run is judged by it. A check is a ratio of medians from one run."""

import operator
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from .results import BANDWIDTH, DRAINED_TIME, RATE, SPACE, TIME, Parameters, Run, Sample, Spread

RELATIONS = {
    "at most": operator.le,
    "below": operator.lt,
    "at least": operator.ge,
    "above": operator.gt,
}
NOUNS = {TIME: "time", SPACE: "space", RATE: "rate", BANDWIDTH: "bandwidth", DRAINED_TIME: "time"}


@dataclass(frozen=True)
class Pick:
    """The samples of one figure."""

    suite: str
    system: str
    operation: str
    parameters: Parameters = field(default_factory=dict)

    def fits(self, parameters: Parameters) -> bool:
        return self.parameters.items() <= parameters.items()

    def by_repeat(self, samples: Sequence[Sample], metric: str) -> dict[int, float]:
        return {
            sample.repeat: sample.metrics[metric]
            for sample in samples
            if (sample.suite, sample.system) == (self.suite, self.system)
            and sample.name == self.operation
            and self.fits(sample.parameters)
            and metric in sample.metrics  # Loaded results may be from before it was kept.
        }


@dataclass(frozen=True)
class Check:
    label: str
    metric: str
    measured: Pick
    against: Pick | None  # None if the metric is a ratio already.
    relation: str
    bound: float


@dataclass(frozen=True)
class Target:
    name: str
    summary: str
    checks: list[Check]

    def picks(self) -> list[Pick]:
        return [pick for c in self.checks for pick in (c.measured, c.against) if pick is not None]


@dataclass(frozen=True)
class Verdict:
    target: str
    check: str
    relation: str
    bound: float
    status: str  # "met", "missed" or "not measured".
    ratio: float | None = None
    least: float | None = None  # These two are the extremes of the ratios within a repeat.
    most: float | None = None


def versus(
    suite: str,
    system: str,
    operations: Sequence[str],
    metric: str,
    other: str,
    relation: str,
    bound: float,
) -> list[Check]:
    parameters = {"threads": 1} if suite == "filebench" else {}  # It has several thread counts.
    picks = [Pick(suite, system, operation, parameters) for operation in operations]
    return [
        Check(
            f"{pick.operation}: {NOUNS[metric]} against {other}",
            metric,
            pick,
            replace(pick, system=other),
            relation,
            bound,
        )
        for pick in picks
    ]


def across(
    suite: str,
    system: str,
    operations: Sequence[str],
    metric: str,
    change: tuple[str, int, int],
    relation: str,
    bound: float,
) -> list[Check]:
    """Compares a system with itself. `change` is a parameter, its value and its base value."""
    name, value, base = change
    unit = {"flush_delay_ns": "ns"}.get(name, name)
    return [
        Check(
            f"{system} {operation}: {NOUNS[metric]} with {value:,} {unit} against {base:,}",
            metric,
            Pick(suite, system, operation, {name: value}),
            Pick(suite, system, operation, {name: base}),
            relation,
            bound,
        )
        for operation in operations
    ]


def judge(target: Target, check: Check, run: Run) -> Verdict:
    verdict = Verdict(target.name, check.label, check.relation, check.bound, "not measured")
    measured = check.measured.by_repeat(run.samples, check.metric)
    against = dict.fromkeys(measured, 1.0)
    if check.against is not None:
        against = check.against.by_repeat(run.samples, check.metric)
    repeats = measured.keys() & against.keys()
    if not repeats:
        return verdict
    ratio = statistics.median(measured[r] for r in repeats)
    ratio /= statistics.median(against[r] for r in repeats)
    spread = Spread.of(measured[r] / against[r] for r in repeats)
    status = "met" if RELATIONS[check.relation](ratio, check.bound) else "missed"
    return replace(verdict, status=status, ratio=ratio, least=spread.least, most=spread.most)
