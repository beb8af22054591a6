"""Charts as figures. Marks are medians, and whiskers span the repeats."""

import io
import math
import statistics
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, NullLocator

from .charts import (
    PARAMETER_NAMES,
    Chart,
    Panels,
    format_number,
    format_value,
    series_in,
    spread_of,
)
from .findings import SUBJECTS, Speedup, loop_caveat
from .results import Sample, Spread
from .styles import Styles, setting_styles
from .tables import latency_at

Axes = Any
Panel = Mapping[str, Mapping[int, Sequence[Sample]]]

WIDTH_INCHES = 11
LEGEND_ENTRY_INCHES = 1.35
CAPTION_LETTERS_PER_INCH = 14
WIDE_RANGE = 10  # Beyond this ratio within a panel, the shortest bar is a sliver.
SETTINGS = {
    "font.size": 8.5,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "lines.markersize": 4,
    "lines.linewidth": 1.3,
    "svg.fonttype": "none",
    "svg.hashsalt": "pmfuse",  # The same results give the same file.
    "text.parse_math": False,
}
PLAIN_NUMBERS = FuncFormatter(lambda value, _: f"{value:,.10g}")


def label_log_axis(axis: Axes) -> None:
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 100 else (1,), numticks=12))
    axis.set_major_formatter(PLAIN_NUMBERS)
    axis.set_minor_formatter(NullFormatter())


def spreads_in(chart: Chart, panel: Panel) -> dict[str, Spread]:
    return {name: spread_of(chart, series[0]) for name, series in panel.items()}


def needs_log_axis(chart: Chart, panels: Panels) -> bool:
    """Such an axis has no place for zero."""
    groups = [spreads_in(chart, panel).values() for panel in panels.values()]
    if chart.linear or any(spread.least <= 0 for group in groups for spread in group):
        return False
    return any(max(s.most for s in g) > WIDE_RANGE * min(s.median for s in g) for g in groups)


def draw_rows(
    axes: Axes, spreads: Mapping[str, Spread], names: Sequence[str], styles: Styles, is_log: bool
) -> None:
    """A row for each of `names`, empty if need be, so that panels can share their labels.

    The length of a bar means nothing on a logarithmic axis, so that has dots.
    """
    for name, s in spreads.items():
        row, color = names.index(name), styles[name][0]
        whiskers = [[s.median - s.least], [s.most - s.median]]
        if is_log:
            axes.errorbar(s.median, row, xerr=whiskers, fmt="o", color=color, lw=0.8, capsize=2)
        else:
            style = {"elinewidth": 0.8, "capsize": 2}
            axes.barh(row, s.median, xerr=whiskers, color=color, error_kw=style)
        text = format_number(s.median)
        axes.annotate(text, (s.most, row), (5, 0), textcoords="offset points", va="center")
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.4, -0.6)
    most = max(s.most for s in spreads.values())
    if is_log:
        # Whole powers of ten, so that there are always two ticks to read the scale from.
        low = 10.0 ** math.floor(math.log10(min(s.least for s in spreads.values()) / 1.1))
        axes.set_xscale("log")
        axes.set_xlim(low, max(10 * low, most * (most / low) ** 0.3))  # With room for the text.
        axes.xaxis.set_major_locator(LogLocator(numticks=5))
        axes.xaxis.set_major_formatter(PLAIN_NUMBERS)
        axes.xaxis.set_minor_locator(NullLocator())
        axes.grid(alpha=0.25)
    else:
        axes.set_xlim(0, 1.25 * most or 1)
        axes.set_xticks([])
        axes.spines["bottom"].set_visible(False)


def draw_lines(axes: Axes, chart: Chart, panel: Panel, styles: Styles) -> None:
    assert chart.x is not None
    for name, series in panel.items():
        xs = sorted(series)
        spreads = [spread_of(chart, series[x]) for x in xs]
        axes.errorbar(
            xs,
            [spread.median for spread in spreads],
            [[s.median - s.least for s in spreads], [s.most - s.median for s in spreads]],
            color=styles[name][0],
            marker=styles[name][1],
            elinewidth=0.8,
            capsize=2,
        )
    ticks = sorted({x for series in panel.values() for x in series})
    if chart.x == "block_bytes" or (chart.x == "threads" and ticks[-1] > 4):
        axes.set_xscale("log", base=2)
        axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xticks(ticks, [format_value(chart.x, x) for x in ticks])
    axes.set_xlabel(PARAMETER_NAMES[chart.x])
    if chart.linear:
        axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
        axes.yaxis.set_major_formatter(PLAIN_NUMBERS)
    else:
        axes.set_yscale("log")
        label_log_axis(axes.yaxis)
    axes.grid(axis="y", alpha=0.3)


def draw_distribution(axes: Axes, chart: Chart, panel: Panel, styles: Styles) -> None:
    for name, series in panel.items():
        shares = [share for share, _ in series[0][0].latency_ns if share <= 0.999]
        latencies = [latency_at(series[0], share, chart).median for share in shares]
        color, marker = styles[name]
        percents = [100 * share for share in shares]
        axes.plot(latencies, percents, color=color, marker=marker, markevery=[7, 11])
    axes.set_xscale("log")
    label_log_axis(axes.xaxis)
    axes.set_xlabel(chart.unit.name)
    axes.set_ylabel("% of calls")
    axes.grid(alpha=0.3)


def column_count(chart: Chart, panel_count: int) -> int:
    """As many as fill the last row best."""
    if chart.distribution:
        return 2
    if panel_count <= 5:
        return panel_count
    return min((4, 5, 3), key=lambda columns: -panel_count % columns)


def svg_of(figure: Figure) -> bytes:
    image = io.BytesIO()
    figure.savefig(image, format="svg", metadata={"Date": None})
    return image.getvalue()


def add_legend(figure: Figure, entries: Mapping[str, object]) -> None:
    columns = int(figure.get_figwidth() / LEGEND_ENTRY_INCHES)
    height, rows = figure.get_figheight(), math.ceil(len(entries) / columns)
    room = 0.15 + 0.2 * rows
    figure.set_figheight(height + room)
    figure.get_layout_engine().set(rect=(0, 0, 1, height / (height + room)))
    # The blank keeps matplotlib from leaving out a name that starts with an underscore.
    labels = [f" {name}" if name.startswith("_") else name for name in entries]
    figure.legend(entries.values(), labels, loc="upper left", ncols=columns, frameon=False)


def add_caption(figure: Figure, *sentences: str) -> None:
    """A figure is also used without the report around it, so it says what it shows."""
    letters = int(CAPTION_LETTERS_PER_INCH * figure.get_figwidth())
    lines = [line for sentence in sentences for line in textwrap.wrap(sentence, letters)]
    figure.set_figheight(figure.get_figheight() + 0.05 + 0.15 * len(lines))
    figure.supxlabel("\n".join(lines), fontsize=9, x=0.005, ha="left")


def render(chart: Chart, panels: Panels, styles: Styles, subject: str) -> bytes:
    names = series_in(panels)
    if chart.series_by:
        styles = setting_styles(names)
    has_rows = chart.x is None and not chart.distribution
    has_dots = has_rows and needs_log_axis(chart, panels)
    columns = column_count(chart, len(panels))
    rows = math.ceil(len(panels) / columns)
    width = WIDTH_INCHES if chart.distribution else min(WIDTH_INCHES, 4.2 * columns)
    height = rows * (0.6 + 0.2 * len(names)) if has_rows else rows * 2.2
    with matplotlib.rc_context(SETTINGS):
        figure = Figure(figsize=(width, height), layout="constrained")
        for number, (title, panel) in enumerate(panels.items()):
            axes = figure.add_subplot(rows, columns, number + 1)
            axes.set_title(title, loc="left", fontweight="bold")
            is_leftmost = number % columns == 0
            if has_rows:
                draw_rows(axes, spreads_in(chart, panel), names, styles, has_dots)
                axes.tick_params(axis="y", left=is_leftmost, labelleft=is_leftmost)
                unit = f"{chart.unit.name}, log scale" if has_dots else chart.unit.name
                axes.set_xlabel(unit, loc="left", color="#666666")
            elif chart.distribution:
                draw_distribution(axes, chart, panel, styles)
            else:
                draw_lines(axes, chart, panel, styles)
                axes.set_ylabel(chart.unit.name if is_leftmost else "")
        key = "Dots are medians, and whiskers span the repeats. Each panel has its own log scale."
        add_caption(figure, f"{subject}: {chart.heading()}", key if has_dots else "")
        if not has_rows:
            add_legend(figure, {name: sample_line(name, styles) for name in names})
        return svg_of(figure)


def sample_line(name: str, styles: Styles) -> object:
    return Line2D([], [], color=styles[name][0], marker=styles[name][1])


def render_speedups(speedups: Sequence[Speedup], rival: str, styles: Styles) -> bytes:
    """A column for each suite, and in it a strip for each way of using pmfuse."""
    suites = list(dict.fromkeys(speedup.suite for speedup in speedups))
    names = [name for name in SUBJECTS if any(speedup.system == name for speedup in speedups)]
    width = 0.8 / len(names)
    with matplotlib.rc_context(SETTINGS):
        figure = Figure(figsize=(WIDTH_INCHES, 2.9), layout="constrained")
        axes = figure.add_subplot()
        for column, suite in enumerate(suites):
            axes.axvspan(column - 0.47, column + 0.47, color="#f5f5f5", zorder=0)
            for place, name in enumerate(names):
                ratios = [s.ratio for s in speedups if (s.suite, s.system) == (suite, name)]
                if not ratios:
                    continue
                x, (color, marker) = column - 0.4 + (place + 0.5) * width, styles[name]
                axes.plot([x] * len(ratios), ratios, marker, color=color, alpha=0.4, mew=0)
                half = 0.45 * width
                axes.hlines(statistics.median(ratios), x - half, x + half, color=color, lw=2.5)
        axes.axhline(1, color=styles[rival][0])
        axes.set_yscale("log")
        low, high = axes.get_ylim()
        axes.set_ylim(min(low, 0.45), max(high, 2.2))
        label_log_axis(axes.yaxis)
        axes.set_ylabel(f"× the speed of {rival} (higher is better)")
        axes.set_xlim(-0.5, len(suites) - 0.5)
        axes.set_xticks(range(len(suites)), suites)
        caption = f"Speed against {rival}: a dot for each figure, and a bar for the median."
        add_caption(figure, caption, loop_caveat([rival]))
        lines = {name: sample_line(name, styles) for name in names}
        add_legend(figure, lines | {rival: Line2D([], [], color=styles[rival][0])})
        return svg_of(figure)
