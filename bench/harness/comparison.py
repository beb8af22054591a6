"""Two runs side by side: what has changed between them, and whether by more than their spreads."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .charts import Chart, describe_point, format_number, spread_of
from .results import Run, Sample
from .tables import Cell, Table, as_markdown, fact_cell, figure_cell, sections_of, warning_of

INTRODUCTION = (
    "Each figure is a median, with the least and the most of its repeats. It is better or worse "
    "only where the two ranges do not overlap. The runs did not take turns, so if a system that "
    "has not changed, such as tmpfs, has moved too, suspect the machine."
)
# These differ between any two runs.
INCIDENTAL = ("load_at_start", "other_load")


@dataclass(frozen=True)
class Comparison:
    title: str
    notes: list[str]
    tables: dict[str, Table]  # By heading.


def verdict_of(chart: Chart, before: Sequence[Sample], after: Sequence[Sample]) -> str:
    old, new = spread_of(chart, before), spread_of(chart, after)
    if chart.is_table:  # Counts are taken once.
        return "same" if old == new else "fewer" if new.median < old.median else "more"
    if min(len(before), len(after)) < 2:
        return "too few repeats"
    if new.least <= old.most and old.least <= new.most:
        return "within the spread"
    if chart.unit.better not in ("higher", "lower"):
        return "different"
    return "better" if (new.median > old.median) == (chart.unit.better == "higher") else "worse"


def figure_tables(before: Run, after: Run) -> Iterator[tuple[str, Table]]:
    earlier = {(s.name, c): panels for s, charts in sections_of(before) for c, panels in charts}
    for suite, charts in sections_of(after):
        for chart, panels in charts:
            rows = []
            for title, panel in panels.items():
                for name, series in panel.items():
                    olds = earlier.get((suite.name, chart), {}).get(title, {}).get(name, {})
                    for x in sorted(series.keys() & olds.keys()):
                        old, new = spread_of(chart, olds[x]), spread_of(chart, series[x])
                        ratio = format_number(new.median / old.median) if old.median else ""
                        labels = [Cell(describe_point(chart, title, x)), Cell(name)]
                        figures = [
                            figure_cell(chart, olds[x]),
                            figure_cell(chart, series[x]),
                            Cell(ratio),
                        ]
                        rows.append(
                            [*labels, *figures, Cell(verdict_of(chart, olds[x], series[x]))]
                        )
            if rows:
                header = ["", "", "Before", "After", "After / before", "Change"]
                yield f"{suite.name}: {chart.heading()}", Table(header, rows, label_columns=2)


def setup_differences(before: Run, after: Run) -> Table:
    old, new = before.machine | before.options, after.machine | after.options
    rows = [
        [fact_cell(name), Cell(old.get(name, "")), Cell(new.get(name, ""))]
        for name in old | new
        if name not in INCIDENTAL and old.get(name) != new.get(name)
    ]
    return Table(["", "Before", "After"], rows, label_columns=3)


def compare(before: Run, after: Run) -> Comparison | None:
    """None unless they have a figure in common. Those of other sizes are other figures."""
    kinds = {(run.processor_is_emulated, run.options["scale"]) for run in (before, after)}
    tables = dict(figure_tables(before, after))
    if len(kinds) > 1 or not tables:
        return None
    counts = Counter(row[-1].text for table in tables.values() for row in table.rows)
    notes = [f"Figures in common: {', '.join(f'{n} {v}' for v, n in counts.most_common())}."]
    notes += [
        f"{when}: {warning_of(run)}"
        for when, run in (("Before", before), ("After", after))
        if warning_of(run)
    ]
    differences = setup_differences(before, after)
    setup = {"What differs in the setup": differences} if differences.rows else {}
    title = f"The run of {after.started} against that of {before.started}"
    return Comparison(title, [*notes, INTRODUCTION], setup | tables)


def comparisons_of(files: Sequence[Sequence[Run]]) -> list[Comparison]:
    """The runs of each later file against those of the first."""
    pairs = ((old, new) for later in files[1:] for new in later for old in files[0])
    return [comparison for old, new in pairs if (comparison := compare(old, new))]


def why_not_compared(files: Sequence[Sequence[Run]]) -> str:
    """For files of which `comparisons_of` makes nothing."""
    first, later = files[0], [run for file in files[1:] for run in file]
    old, new = (sorted({run.options["scale"] for run in runs}) for runs in (first, later))
    if old and new and set(old).isdisjoint(new):
        return (
            f"the first file is at the {' and '.join(old)} scale, and what follows it at the "
            f"{' and '.join(new)} scale; measure both with the same --scale"
        )
    return "the files have no figure in common at the same scale and on the same kind of processor"


def comparison_markdown(comparison: Comparison) -> str:
    parts = [f"### {comparison.title}", *comparison.notes]
    for heading, table in comparison.tables.items():
        parts += [f"{heading}:", as_markdown(table, spread=True)]
    return "\n\n".join(parts)
