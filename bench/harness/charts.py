"""How a suite's samples are arranged to be shown. The plots and the tables both start here."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from .results import BANDWIDTH, DRAINED_TIME, RATE, TIME, Sample, Spread
from .scales import KIB, MIB


@dataclass(frozen=True)
class Unit:
    name: str
    size: float
    better: str


MICROSECONDS = Unit("µs", 1e-6, "lower")
MILLISECONDS = Unit("ms", 1e-3, "lower")
THOUSANDS_PER_SECOND = Unit("thousands per second", 1e3, "higher")
MIB_PER_SECOND = Unit("MiB/s", MIB, "higher")
MEBIBYTES = Unit("MiB", MIB, "lower")
PER_OPERATION = Unit("per operation", 1, "lower")
AMPLIFICATION = Unit("bytes for each byte written", 1, "lower")
REQUESTS = Unit("requests", 1, "lower")
PERCENT_GAINED = Unit("%", 0.01, "higher")
PERCENT_SPENT = Unit("%", 0.01, "lower")
PERCENT_OF_EXTENTS = Unit("% of extents", 0.01, "either end")

PARAMETER_NAMES = {
    "live_percent": "live pages, up to this %",
    "threads": "threads",
    "run": "run",
    "full": "full",
    "files": "files",
    "block_bytes": "block size",
    "flush_delay_ns": "ns added to each flush",
}


@dataclass(frozen=True)
class Chart:
    title: str
    metric: str
    unit: Unit
    x: str | None = None  # The parameter along the axis. Without one, the chart has bars.
    panel_by: str | None = None  # A parameter that splits panels, as operations do.
    series_by: str | None = None  # A parameter that takes the place of the system.
    distribution: bool = False  # Plot the latencies instead of the metric.
    linear: bool = False
    system: str | None = None  # The only one that is shown.
    is_table: bool = False  # It has counts, too many to plot.
    is_headline: bool = False  # The findings use it, and not the suite's first chart.

    @property
    def is_speed(self) -> bool:
        return self.metric in (TIME, DRAINED_TIME, RATE, BANDWIDTH)

    def heading(self) -> str:
        return f"{self.title} ({self.unit.name}; {self.unit.better} is better)"


# By panel, then by series, then by the value of x, which is 0 for bars.
Panels = dict[str, dict[str, dict[int, list[Sample]]]]


def format_value(parameter: str, value: int | str) -> str:
    if isinstance(value, str):
        return value
    if not parameter.endswith("_bytes"):
        return f"{value:,}"
    size, suffix = next(unit for unit in ((MIB, "M"), (KIB, "K"), (1, "")) if value % unit[0] == 0)
    return f"{value // size}{suffix}"


def format_number(value: float) -> str:
    """Three significant digits, and no exponent."""
    if value == 0:
        return "0"
    decimals = next((n for n in range(6) if abs(value) * 10**n >= 99.95), 6)
    return f"{value:,.{decimals}f}"


def describe(sample: Sample, parameter: str) -> str:
    value = format_value(parameter, sample.parameters[parameter])
    if parameter in ("separation", "adaptive", "write_split"):
        return f"{parameter} {value}"
    return f"{value} {PARAMETER_NAMES.get(parameter, '')}".strip()


def describe_point(chart: Chart, panel_title: str, x: int) -> str:
    if chart.x is None:
        return panel_title
    return f"{panel_title}, {PARAMETER_NAMES[chart.x]} {format_value(chart.x, x)}"


def panel_of(chart: Chart, sample: Sample, workloads: set[str]) -> str:
    words = [sample.name]
    if len(workloads) > 1 and not sample.name.startswith(sample.workload):
        words.insert(0, sample.workload)
    label = " ".join(words)
    if chart.panel_by is None:
        return label
    return f"{label}, {describe(sample, chart.panel_by)}"


def arrange(chart: Chart, samples: Iterable[Sample]) -> Panels:
    shown = [s for s in samples if chart.metric in s.metrics and chart.system in (None, s.system)]
    workloads = {sample.workload for sample in shown}
    panels: Panels = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for sample in shown:
        series = describe(sample, chart.series_by) if chart.series_by else sample.system
        x = int(sample.parameters[chart.x]) if chart.x else 0
        panels[panel_of(chart, sample, workloads)][series][x].append(sample)
    return panels


def spread_of(chart: Chart, samples: Iterable[Sample]) -> Spread:
    return Spread.of(sample.metrics[chart.metric] / chart.unit.size for sample in samples)


def series_in(panels: Panels) -> list[str]:
    return list(dict.fromkeys(name for panel in panels.values() for name in panel))
