"""The HTML report: one file, with its plots inside it and no script."""

import base64
from collections.abc import Mapping, Sequence
from html import escape

from .features import verdicts_of
from .plots import render
from .results import Run
from .systems import SYSTEMS
from .tables import (
    Cell,
    Table,
    caveat_of,
    chart_table,
    sections_of,
    setup_table,
    target_table,
    title_of,
)

STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c1c1c; background: #fff;
       max-width: 72rem; margin: 2rem auto; padding: 0 1rem; }
h2 { border-bottom: 2px solid #ddd; margin-top: 3rem; }
h3 { margin: 2.5rem 0 0; }
h4 { margin: 1.25rem 0 .25rem; }
img { width: 100%; }
nav a { margin-right: .75rem; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; margin: .75rem 0; font-variant-numeric: tabular-nums; }
th, td { padding: .15rem .6rem; border-bottom: 1px solid #e6e6e6; text-align: left; }
.figure { text-align: right; white-space: nowrap; }
small, summary { color: #666; }
summary { cursor: pointer; }
.met { color: #14692e; }
.missed { color: #b3261e; font-weight: bold; }
.caveat { background: #fff6dd; border-left: 4px solid #e6b422; padding: .5rem .75rem; }
"""
INTRODUCTION = (
    "The systems took turns. A figure is the median of its repeats; whiskers and the small figures "
    "show the least and the most. Compare figures only within one run."
)


def cell_html(cell: Cell, is_figure: bool, tag: str = "td") -> str:
    classes = ["figure"] * is_figure + [cell.text] * (cell.text in ("met", "missed"))
    opening = f'<{tag} class="{" ".join(classes)}">' if classes else f"<{tag}>"
    note = f" <small>{escape(cell.note)}</small>" if cell.note else ""
    return f"{opening}{escape(cell.text)}{note}</{tag}>"


def table_html(table: Table) -> str:
    def row_html(cells: Sequence[Cell], tag: str) -> str:
        inside = "".join(cell_html(c, i >= table.label_columns, tag) for i, c in enumerate(cells))
        return f"<tr>{inside}</tr>\n"

    rows = row_html([Cell(text) for text in table.header], "th")
    rows += "".join(row_html(row, "td") for row in table.rows)
    return f'<div class="scroll"><table>\n{rows}</table></div>'


def pairs_html(heading: str, pairs: Mapping[str, str]) -> str:
    rows = [[Cell(name), Cell(text)] for name, text in pairs.items()]
    return table_html(Table([heading, ""], rows, label_columns=2)) if rows else ""


def targets_html(run: Run) -> str:
    verdicts = verdicts_of(run)
    statuses = [verdict.status for verdict in verdicts]
    counts = (
        f"{statuses.count(s)} {s}" for s in ("met", "missed", "not measured") if s in statuses
    )
    is_open = " open" if not run.processor_is_emulated and set(statuses) != {"not measured"} else ""
    table = table_html(target_table(verdicts))
    return f"<details{is_open}><summary>{', '.join(counts)}</summary>{table}</details>"


def run_html(run: Run, anchor: str) -> list[str]:
    sections = list(sections_of(run))
    names = ["targets", *(suite.name for suite, _ in sections)]
    links = " ".join(f'<a href="#{anchor}-{name}">{name}</a>' for name in names)
    ran = {sample.system for sample in run.samples}
    parts = [
        f"<h2>{escape(title_of(run))}</h2>",
        f'<p class="caveat">{escape(caveat_of(run))}</p>' if caveat_of(run) else "",
        f"<nav>{links}</nav>",
        table_html(setup_table(run)),
        pairs_html("Systems", {s.name: s.summary for s in SYSTEMS if s.name in ran}),
        pairs_html("Skipped", run.skipped),
        pairs_html("Failed", run.failures),
        f'<h3 id="{anchor}-targets">targets</h3>',
        targets_html(run),
    ]
    for suite, charts in sections:
        parts.append(f'<h3 id="{anchor}-{suite.name}">{suite.name}</h3>')
        parts.append(f"<p>{escape(suite.summary)}. <small>{escape(title_of(run))}.</small></p>")
        for chart, panels in charts:
            image = base64.b64encode(render(chart, panels)).decode()
            heading = escape(chart.heading())
            parts += [
                f"<h4>{heading}</h4>",
                f'<img alt="{heading}" src="data:image/svg+xml;base64,{image}">',
                "<details><summary>Figures</summary>",
                table_html(chart_table(chart, panels)),
                "</details>",
            ]
    return parts


def report_html(runs: Sequence[Run]) -> str:
    parts = [
        '<!DOCTYPE html><html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>pmfuse benchmarks</title><style>{STYLE}</style></head><body>",
        f"<h1>pmfuse benchmarks</h1><p>{INTRODUCTION}</p>",
    ]
    for number, run in enumerate(runs, 1):
        parts += run_html(run, f"run{number}")
    return "\n".join([*parts, "</body></html>\n"])
