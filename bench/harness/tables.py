"""A run as tables, and tables as Markdown."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .charts import (
    PARAMETER_NAMES,
    Chart,
    Panels,
    arrange,
    format_number,
    format_value,
    series_in,
    spread_of,
)
from .features import SUITES, verdicts_of
from .results import Run, Sample, Spread
from .suite import Suite
from .target import Verdict

PERCENTILES = (0.5, 0.99, 0.999)
BUSY_CPUS = 0.2


@dataclass(frozen=True)
class Cell:
    text: str
    note: str = ""  # The spread.


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[Cell]]
    label_columns: int = 1  # The others hold figures.


def title_of(run: Run) -> str:
    if run.processor_is_emulated:
        return "Emulated processor and emulated persistent memory"
    if run.machine["pool"].startswith("Emulated"):
        return "Emulated persistent memory"
    return run.machine["pool"]


def numbered(runs: Sequence[Run]) -> list[tuple[int | None, Run]]:
    """From 1, as the manual cites them. A run on its own needs no number."""
    return [(number if len(runs) > 1 else None, run) for number, run in enumerate(runs, 1)]


def suites_in(run: Run) -> str:
    return ", ".join(dict.fromkeys(sample.suite for sample in run.samples)) or "no samples"


def heading_of(run: Run, number: int | None) -> str:
    if number is None:
        return title_of(run)
    return f"Run {number}: {suites_in(run)}, commit {run.machine.get('commit', 'unknown')}"


def caveat_of(run: Run) -> str:
    notes = []
    if run.processor_is_emulated:
        notes.append("Emulation slows calls unevenly, so even the ratios are only indicative.")
    elif run.machine["pool"].startswith("Emulated"):
        notes.append(
            "The pool is DRAM: flushes and fences are real, but the media's latency is not."
        )
    if run.options["scale"] == "smoke":
        notes.append("This was a smoke test, whose figures mean nothing.")
    return " ".join(notes)


def warning_of(run: Run, number: int | None = None) -> str:
    """Older results have only the load average, which also counts the build before the run."""
    during = "" if number is None else f" during run {number}"
    if "other_load" in run.machine:
        load = run.machine["other_load"]
        if float(load) > BUSY_CPUS:
            return (
                f"The machine was busy{during}: other work took {load} CPUs on average. Do not "
                "rely on these figures; run again when it is idle."
            )
    elif float(load := run.machine.get("load_at_start", "0")) > 1:
        return f"The machine may have been busy{during}: its load average was {load} at the start."
    return ""


def system_table(run: Run) -> Table:
    columns = ("summary", "type", "device", "options", "daemon")
    rows = [
        [Cell(name), *(Cell(facts.get(column, "")) for column in columns)]
        for name, facts in run.systems.items()
    ]
    header = ["System", "What it is", "Type", "Device", "Mount options", "Daemon"]
    return Table(header, rows, label_columns=len(header))


def fact_cell(name: str) -> Cell:
    """Only the first word is ours: a user's name for a directory may follow it."""
    ours, space, rest = name.partition(" ")
    return Cell(ours.replace("_", " ") + space + rest)


def setup_table(run: Run) -> Table:
    facts = {"started": run.started, "duration": f"{run.seconds:.0f} s"} | run.machine | run.options
    rows = [[fact_cell(name), Cell(value)] for name, value in facts.items()]
    return Table(["Setup", ""], rows, label_columns=2)


def range_note(least: float, most: float) -> str:
    return "" if least == most else f"{format_number(least)}–{format_number(most)}"


def ratio_cell(verdict: Verdict) -> Cell:
    if verdict.ratio is None or verdict.least is None or verdict.most is None:
        return Cell("")
    if verdict.bound != round(verdict.bound, 2):  # Three digits would hide which side it is on.
        return Cell(f"{verdict.ratio:.4f}")
    return Cell(format_number(verdict.ratio), range_note(verdict.least, verdict.most))


def target_table(verdicts: Sequence[Verdict]) -> Table:
    rows = [
        [
            Cell(v.target),
            Cell(v.check),
            Cell(f"{v.relation} {v.bound:g}"),
            ratio_cell(v),
            Cell(v.status),
        ]
        for v in verdicts
    ]
    return Table(["Target", "Check", "Goal", "Ratio", "Result"], rows, label_columns=3)


def spread_cell(spread: Spread) -> Cell:
    return Cell(format_number(spread.median), range_note(spread.least, spread.most))


def latency_at(samples: Sequence[Sample], share: float, chart: Chart) -> Spread:
    return Spread.of(
        ns / 1e9 / chart.unit.size for s in samples for at, ns in s.latency_ns if at == share
    )


def figure_cell(chart: Chart, samples: Sequence[Sample]) -> Cell:
    spread = spread_of(chart, samples)
    return Cell(f"{spread.median:,.0f}") if chart.is_table else spread_cell(spread)


def chart_table(chart: Chart, panels: Panels, columns: list[str] | None = None) -> Table:
    names = columns or series_in(panels)
    labels = [""]
    if chart.distribution:
        labels.append("percentile")
    elif chart.x is not None:
        labels.append(PARAMETER_NAMES[chart.x])
    rows = []
    for title, panel in panels.items():
        for x in sorted({x for series in panel.values() for x in series}):
            found = [panel.get(name, {}).get(x) for name in names]
            if chart.distribution:
                for share in PERCENTILES:
                    cells = [
                        spread_cell(latency_at(s, share, chart)) if s else Cell("") for s in found
                    ]
                    rows.append([Cell(title), Cell(f"{100 * share:g}"), *cells])
            else:
                cells = [figure_cell(chart, s) if s else Cell("") for s in found]
                at = [Cell(format_value(chart.x, x))] if chart.x else []
                rows.append([Cell(title), *at, *cells])
    return Table(labels + names, rows, len(labels))


def sections_of(run: Run) -> Iterator[tuple[Suite, list[tuple[Chart, Panels]]]]:
    """The suites that the run has samples of, each with its charts."""
    for suite in SUITES:
        samples = [sample for sample in run.samples if sample.suite == suite.name]
        charts = [(chart, panels) for chart in suite.charts if (panels := arrange(chart, samples))]
        if charts:
            yield suite, charts


def as_markdown(table: Table, spread: bool, padded: bool = True) -> str:
    """Padded, it also reads well in a terminal."""
    texts = [table.header] + [
        [f"{cell.text} ({cell.note})" if spread and cell.note else cell.text for cell in row]
        for row in table.rows
    ]
    texts = [[" ".join(text.replace("|", "\\|").split()) for text in row] for row in texts]
    widths = [max(3, *map(len, column)) * padded for column in zip(*texts, strict=True)]
    left = table.label_columns
    lines = [
        [text.ljust(widths[i]) if i < left else text.rjust(widths[i]) for i, text in enumerate(row)]
        for row in texts
    ]
    lines.insert(1, ["--".ljust(w - 1, "-") + "-:"[i >= left] for i, w in enumerate(widths)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def measured_targets(run: Run) -> list[Verdict]:
    return [verdict for verdict in verdicts_of(run) if verdict.ratio is not None]


def markdown_of(run: Run, number: int | None = None, *, setup: bool, suites: bool) -> str:
    medium = "" if number is None else f"{title_of(run)}."
    opening = [f"### {heading_of(run, number)}", warning_of(run, number)]
    opening.append(f"{medium} {caveat_of(run)}".strip())
    parts = []
    if setup:
        tables = (setup_table(run), system_table(run))
        parts += [as_markdown(table, spread=False) for table in tables if table.rows]
    if verdicts := measured_targets(run):
        parts.append(as_markdown(target_table(verdicts), spread=True))
    for suite, charts in sections_of(run) if suites else ():
        parts += [f"#### {suite.name}", f"{suite.summary}."]
        for chart, panels in charts:
            parts += [f"{chart.heading()}:", as_markdown(chart_table(chart, panels), spread=False)]
    if not parts and run.samples:
        parts.append("This run measured no target. --markdown prints its tables.")
    return "\n\n".join(filter(None, opening + parts))
