"""What a run comes to: how pmfuse stands against the other systems, and against its targets."""

import statistics
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from .charts import describe_point, format_number, spread_of
from .features import verdicts_of
from .results import Run
from .systems import SYSTEMS
from .tables import sections_of

SUBJECTS = {
    "pmfuse": "Through the mount",
    "preload": "Under pmfusectl run",
    "direct": "Through the C API",
    "engine": "In process",
}
KERNEL_RIVALS = ("ext4-dax", "xfs-dax", "ext4", "xfs")
ON_LOOP_DEVICES = ("ext4", "xfs")


@dataclass(frozen=True)
class Speedup:
    """One figure of one of SUBJECTS against the same of a rival. Above 1, pmfuse is faster."""

    suite: str
    label: str
    system: str
    ratio: float


def rivals_in(run: Run) -> list[str]:
    """Those of --dir, the nearest kin among the kernel's file systems, and tmpfs."""
    ran = dict.fromkeys(sample.system for sample in run.samples)
    added = [name for name in ran if all(name != system.name for system in SYSTEMS)]
    kernel = [name for name in KERNEL_RIVALS if name in ran][:1]
    return added + kernel + ["tmpfs"] * ("tmpfs" in ran)


def speedups_against(rival: str, run: Run) -> Iterator[Speedup]:
    """Each figure counts once, so a suite gives only the chart that it is judged by."""
    for suite, charts in sections_of(run):
        chart, panels = next((pair for pair in charts if pair[0].is_headline), charts[0])
        if not chart.is_speed:
            continue
        for title, panel in panels.items():
            for system in filter(panel.__contains__, SUBJECTS):
                for x in sorted(panel[system].keys() & panel.get(rival, {}).keys()):
                    ours, theirs = (spread_of(chart, panel[s][x]).median for s in (system, rival))
                    if ours > 0 and theirs > 0:
                        ratio = ours / theirs if chart.unit.better == "higher" else theirs / ours
                        yield Speedup(suite.name, describe_point(chart, title, x), system, ratio)


def describe(speedup: Speedup) -> str:
    return f"{format_number(speedup.ratio)}× ({speedup.suite}: {speedup.label})"


def loop_caveat(systems: Iterable[str]) -> str:
    """A reader would otherwise take these for the kernel's best on persistent memory."""
    names = sorted(set(systems).intersection(ON_LOOP_DEVICES))
    if not names:
        return ""
    return (
        f"Here {' and '.join(names)} ran on a loop device in RAM, without DAX: through the page "
        "cache and the block layer, which DAX on persistent memory would bypass."
    )


def findings_of(run: Run) -> list[str]:
    sentences = []
    for rival in rivals_in(run):
        speedups = list(speedups_against(rival, run))
        for system in [name for name in SUBJECTS if any(s.system == name for s in speedups)][:2]:
            own = sorted((s for s in speedups if s.system == system), key=lambda s: s.ratio)
            wins = sum(speedup.ratio > 1 for speedup in own)
            median = format_number(statistics.median(speedup.ratio for speedup in own))
            sentences.append(
                f"{SUBJECTS[system]}, pmfuse is faster than {rival} in {wins} of {len(own)} "
                f"figures. Its median speed is {median}× that of {rival}, from {describe(own[0])} "
                f"to {describe(own[-1])}."
            )
    measured = [verdict for verdict in verdicts_of(run) if verdict.ratio is not None]
    if measured:
        names = {verdict.target for verdict in measured}
        missed = {verdict.target for verdict in measured if verdict.status == "missed"}
        checks = sum(verdict.status == "met" for verdict in measured)
        sentences.append(
            f"Of the speed targets that this run measured, {len(names - missed)} of {len(names)} "
            f"are met in full, and {checks} of their {len(measured)} checks."
        )
    return sentences
