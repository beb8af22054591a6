"""The HTML report: one file, with its plots inside it and no script.

It opens with what was found, and the charts. The targets and the setup follow them. Each plot is
also kept as a figure of its own.
"""

import base64
import re
from collections.abc import Iterator, Mapping, Sequence
from html import escape

from .comparison import Comparison
from .features import verdicts_of
from .findings import findings_of, loop_caveat, rivals_in, speedups_against
from .plots import render, render_speedups
from .results import Run
from .styles import system_styles
from .tables import (
    Cell,
    Table,
    caveat_of,
    chart_table,
    heading_of,
    numbered,
    sections_of,
    setup_table,
    suites_in,
    system_table,
    target_table,
    title_of,
    warning_of,
)

STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c1c1c; background: #fff;
       max-width: 72rem; margin: 1.25rem auto; padding: 0 1rem; }
h1 { margin: 0; font-size: 1.6rem; }
h2 { border-bottom: 2px solid #ddd; margin: 3rem 0 .5rem; font-size: 1.2rem; }
h1 + h2, .runs + h2 { margin-top: .5rem; }
h3 { margin: 2.5rem 0 0; }
h4 { margin: 1.25rem 0 .25rem; }
p, ul { margin: .5rem 0; }
img { display: block; max-width: 100%; }
nav a { margin-right: .75rem; white-space: nowrap; }
.runs { font-size: .85rem; }
.runs a { display: inline-block; white-space: normal; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; margin: .75rem 0; font-variant-numeric: tabular-nums; }
th, td { padding: .15rem .6rem; border-bottom: 1px solid #e6e6e6; text-align: left;
         vertical-align: top; }
.figure { text-align: right; white-space: nowrap; }
small, summary { color: #666; }
summary { cursor: pointer; }
.met, .better { color: #14692e; }
.missed, .worse { color: #b3261e; font-weight: bold; }
.caveat, .warning { background: #fff6dd; border-left: 4px solid #e6b422; padding: .3rem .75rem; }
.warning { background: #fde7e5; border-color: #b3261e; }
"""
METHOD = (
    "The systems took turns. A figure is the median of its repeats; whiskers and the small figures "
    "show the least and the most. Compare figures only within one run."
)
COLOURED = ("met", "missed", "better", "worse")


def cell_html(cell: Cell, is_figure: bool, tag: str = "td") -> str:
    classes = ["figure"] * is_figure + [cell.text] * (is_figure and cell.text in COLOURED)
    opening = f'<{tag} class="{" ".join(classes)}">' if classes else f"<{tag}>"
    note = f" <small>{escape(cell.note)}</small>" if cell.note else ""
    text = re.sub(r",(?=[a-z])", ",<wbr>", escape(cell.text))  # Mount options are one long word.
    return f"{opening}{text}{note}</{tag}>"


def table_html(table: Table) -> str:
    def row_html(cells: Sequence[Cell], tag: str) -> str:
        inside = "".join(cell_html(c, i >= table.label_columns, tag) for i, c in enumerate(cells))
        return f"<tr>{inside}</tr>\n"

    rows = row_html([Cell(text) for text in table.header], "th")
    rows += "".join(row_html(row, "td") for row in table.rows)
    return f'<div class="scroll"><table>\n{rows}</table></div>' if table.rows else ""


def folded(summary: str, table: Table, is_open: bool = False) -> str:
    start = f"<details{' open' * is_open}><summary>{escape(summary)}</summary>"
    return f"{start}{table_html(table)}</details>" if table.rows else ""


def pairs_table(heading: str, pairs: Mapping[str, str]) -> Table:
    rows = [[Cell(name), Cell(text)] for name, text in pairs.items()]
    return Table([heading, ""], rows, label_columns=2)


def paragraph(text: str, kind: str = "") -> str:
    return f'<p class="{kind}">{escape(text)}</p>' if text else ""


def targets_html(run: Run) -> Iterator[str]:
    verdicts = verdicts_of(run)
    for status in ("missed", "met"):
        chosen = [verdict for verdict in verdicts if verdict.status == status]
        is_open = status == "missed" and not run.processor_is_emulated
        yield folded(f"{len(chosen)} {status}", target_table(chosen), is_open)
    rest = [verdict for verdict in verdicts if verdict.ratio is None]
    yield folded(f"{len(rest)} not measured", target_table(rest))


def comparison_html(comparison: Comparison) -> Iterator[str]:
    yield f"<h2>{escape(comparison.title)}</h2>"
    yield from map(paragraph, comparison.notes)
    for heading, table in comparison.tables.items():
        has_news = table.label_columns == len(table.header) or any(
            row[-1].text in COLOURED for row in table.rows
        )
        yield folded(heading, table, has_news)


def contents_html(runs: Sequence[Run]) -> str:
    """Links in running text: a line for each run would push the findings off the screen."""
    links = " ".join(
        f'<a href="#run{number}"><b>Run {number}</b>: {escape(suites_in(run))}</a>'
        for number, run in enumerate(runs, 1)
    )
    return f'<nav class="runs">{links}</nav>' if len(runs) > 1 else ""


class Report:
    def __init__(self, runs: Sequence[Run], comparisons: Sequence[Comparison] = ()) -> None:
        self.figures: dict[str, bytes] = {}  # By file name.
        self.styles = system_styles(sample.system for run in runs for sample in run.samples)
        parts = [
            '<!DOCTYPE html><html lang="en"><head><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>pmfuse benchmarks</title><style>{STYLE}</style></head><body>",
            "<h1>pmfuse benchmarks</h1>",
            contents_html(runs),
        ]
        for comparison in comparisons:
            parts += comparison_html(comparison)
        for number, run in numbered(runs):
            parts += self.run_html(run, number)
        self.html = "\n".join([*filter(None, parts), "</body></html>\n"])

    def figure_html(self, name: str, heading: str, image: bytes) -> str:
        self.figures[re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-") + ".svg"] = image
        source = f"data:image/svg+xml;base64,{base64.b64encode(image).decode()}"
        return f'<h4>{escape(heading)}</h4><img alt="{escape(heading)}" src="{source}">'

    def findings_html(self, run: Run, number: int | None, anchor: str) -> Iterator[str]:
        yield paragraph(warning_of(run, number), "warning")
        if run.failures:
            yield paragraph(f"These failed to run: {', '.join(run.failures)}.", "warning")
        caveats = (caveat_of(run), loop_caveat(sample.system for sample in run.samples))
        yield paragraph(" ".join(filter(None, caveats)), "caveat")
        yield f"<ul>{''.join(f'<li>{escape(text)}</li>' for text in findings_of(run))}</ul>"
        for rival in rivals_in(run):
            if speedups := list(speedups_against(rival, run)):
                heading = f"Speed against {rival}: a dot for each figure, and a bar for the median"
                image = render_speedups(speedups, rival, self.styles)
                yield self.figure_html(f"{anchor} overview", heading, image)
                break

    def run_html(self, run: Run, number: int | None) -> Iterator[str]:
        anchor = f"run{number or 1}"
        sections = list(sections_of(run))
        names = [*(suite.name for suite, _ in sections), "targets", "setup"]
        links = " ".join(f'<a href="#{anchor}-{name}">{name}</a>' for name in names)
        rest = title_of(run) if number else f"commit {run.machine.get('commit')}"
        facts = escape(f"{run.started}, {run.options['scale']} scale; {rest}")
        yield f'<h2 id="{anchor}">{escape(heading_of(run, number))} <small>{facts}</small></h2>'
        yield from self.findings_html(run, number, anchor)
        yield f"<nav>{links}</nav>"
        yield paragraph(METHOD)
        for suite, charts in sections:
            yield f'<h3 id="{anchor}-{suite.name}">{suite.name}</h3>'
            yield f"<p>{escape(suite.summary)}. <small>{escape(title_of(run))}.</small></p>"
            for chart, panels in charts:
                table = chart_table(chart, panels)
                if chart.is_table:
                    yield f"<h4>{escape(chart.heading())}</h4>{table_html(table)}"
                    continue
                name = f"{anchor} {suite.name} {chart.title}"
                subject = f"Run {number}, {suite.name}" if number else suite.name
                image = render(chart, panels, self.styles, subject)
                yield self.figure_html(name, chart.heading(), image)
                yield folded("Figures", table)
        yield f'<h3 id="{anchor}-targets">targets</h3>'
        yield from targets_html(run)
        yield f'<h3 id="{anchor}-setup">setup</h3>'
        yield table_html(setup_table(run))
        yield table_html(system_table(run))
        yield table_html(pairs_table("Failed", run.failures))
        yield table_html(pairs_table("Skipped", run.skipped))
