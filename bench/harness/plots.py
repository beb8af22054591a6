"""Charts as figures. Marks are medians, and whiskers span the repeats."""

import io
import math
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
from matplotlib.figure import Figure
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
from .results import Sample
from .tables import latency_at

Axes = Any
Panel = Mapping[str, Mapping[int, Sequence[Sample]]]

# pmfuse is in warm colours and its floors in grey. Markers differ too, for readers who see fewer.
STYLES = {
    "pmfuse": ("#d62728", "o"),
    "engine": ("#ff7f0e", "s"),
    "engine-sync": ("#e6b422", "D"),
    "engine-ordered": ("#b35806", "v"),
    "pmfuse-batched": ("#f4777f", "*"),
    "engine-no-sums": ("#fdbf6f", "d"),
    "pmfuse-no-sums": ("#8b0000", "h"),
    "pmemobj": ("#9467bd", "^"),
    "floor": ("#7f7f7f", "x"),
    "floor-copy": ("#7f7f7f", "x"),
    "bare-copy": ("#bbbbbb", "+"),
    "bindfs": ("#8c564b", "v"),
    "tmpfs": ("#2ca02c", "P"),
    "ext4": ("#1f77b4", "<"),
    "xfs": ("#17becf", ">"),
    "ext4-dax": ("#5b8ff9", "<"),
    "ext4-dax-tuned": ("#1b2a78", "p"),
    "xfs-dax": ("#0b8a8f", ">"),
}
OTHER_STYLES = (("#333333", "o"), ("#e377c2", "s"), ("#6b8e23", "^"), ("#4682b4", "D"))
Styles = Mapping[str, tuple[str, str]]

PLAIN_NUMBERS = FuncFormatter(lambda value, _: f"{value:,.10g}")


def styles_for(names: Sequence[str]) -> Styles:
    others = [name for name in names if name not in STYLES]
    return STYLES | {name: OTHER_STYLES[i % len(OTHER_STYLES)] for i, name in enumerate(others)}


def label_log_axis(axis: Axes) -> None:
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 100 else (1,), numticks=12))
    axis.set_major_formatter(PLAIN_NUMBERS)
    axis.set_minor_formatter(NullFormatter())


def draw_bars(axes: Axes, chart: Chart, panel: Panel, styles: Styles) -> None:
    spreads = [spread_of(chart, series[0]) for series in panel.values()]
    axes.barh(
        list(panel),
        [spread.median for spread in spreads],
        xerr=[[s.median - s.least for s in spreads], [s.most - s.median for s in spreads]],
        color=[styles[name][0] for name in panel],
        error_kw={"elinewidth": 0.8, "capsize": 2},
    )
    for row, spread in enumerate(spreads):
        text = format_number(spread.median)
        axes.annotate(text, (spread.most, row), (4, 0), textcoords="offset points", va="center")
    axes.set_xlim(0, 1.25 * max(spread.most for spread in spreads) or 1)
    axes.invert_yaxis()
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
            label=name,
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
        axes.plot(latencies, percents, label=name, color=color, marker=marker, markevery=[7, 11])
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
        return max(panel_count, 3)
    return min((4, 5, 3), key=lambda columns: -panel_count % columns)


def render(chart: Chart, panels: Panels, image_format: str = "svg") -> bytes:
    settings = {
        "font.size": 8.5,
        "axes.titlesize": 9,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "lines.markersize": 4,
        "lines.linewidth": 1.3,
        "svg.fonttype": "none",
    }
    names = series_in(panels)
    has_bars = chart.x is None and not chart.distribution
    draw = draw_bars if has_bars else draw_distribution if chart.distribution else draw_lines
    columns = column_count(chart, len(panels))
    rows = math.ceil(len(panels) / columns)
    height = rows * (0.45 + 0.2 * len(names)) if has_bars else rows * 2.2 + 0.4
    with matplotlib.rc_context(settings):
        figure = Figure(figsize=(11, height), layout="constrained")
        legend: dict[str, object] = {}
        for number, (title, panel) in enumerate(panels.items(), 1):
            axes = figure.add_subplot(rows, columns, number)
            axes.set_title(title, loc="left", fontweight="bold")
            draw(axes, chart, panel, styles_for(names))
            handles, labels = axes.get_legend_handles_labels()
            legend.update(zip(labels, handles, strict=True))
        if legend:
            figure.get_layout_engine().set(rect=(0, 0, 1, 1 - 0.35 / height))
            figure.legend(legend.values(), legend, loc="upper left", ncols=12, frameon=False)
        image = io.BytesIO()
        figure.savefig(image, format=image_format)
    return image.getvalue()
