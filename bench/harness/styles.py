"""The colour and the marker of each series. A system has the same in every chart of a report."""

import colorsys
from collections.abc import Iterable, Mapping

Styles = Mapping[str, tuple[str, str]]

# The mount is red, direct access purple and the engine orange. Floors are grey, and the kernel's
# file systems green and blue. Markers differ too, for readers who see fewer colours.
SYSTEM_STYLES = {
    "pmfuse": ("#d62728", "o"),
    "pmfuse-batched": ("#f4777f", "*"),
    "pmfuse-no-sums": ("#8b0000", "h"),
    "pmfuse-other": ("#c98b8b", "8"),
    "beside-client": ("#a8434b", "H"),
    "preload": ("#7b2fbe", "D"),
    "preload-no-sums": ("#b794e0", "d"),
    "preload-other": ("#4b2a6b", "1"),
    "direct": ("#e0359b", "X"),
    "direct-no-pivots": ("#f5a9d6", "2"),
    "library": ("#8e1b63", "p"),
    "library-no-pivots": ("#b98ba8", "3"),
    "engine": ("#ff7f0e", "s"),
    "engine-sync": ("#e6b422", "d"),
    "engine-ordered": ("#b35806", "v"),
    "engine-no-sums": ("#fdbf6f", "h"),
    "engine-other": ("#c9a27a", "4"),
    "pmemobj": ("#8a8f1c", "^"),
    "floor": ("#7f7f7f", "x"),
    "floor-copy": ("#555555", "+"),
    "bare-copy": ("#bbbbbb", "|"),
    "bindfs": ("#8c564b", "v"),
    "tmpfs": ("#2ca02c", "P"),
    "ext4": ("#1f77b4", "<"),
    "xfs": ("#17becf", ">"),
    "ext4-dax": ("#7ba7ff", "<"),
    "ext4-dax-tuned": ("#1b2a78", "p"),
    "xfs-dax": ("#0b8a8f", ">"),
}
MARKERS = "osD^vP"


def shade(hue: float, lightness: float, saturation: float) -> str:
    parts = colorsys.hls_to_rgb(hue, lightness, saturation)
    return "#" + "".join(f"{round(255 * part):02x}" for part in parts)


def system_styles(names: Iterable[str]) -> Styles:
    """For all the systems of a report. Those of --dir are black, and then of hues far apart."""
    added = sorted(set(names) - SYSTEM_STYLES.keys())
    return SYSTEM_STYLES | {
        name: (shade((0.618 * i - 0.2) % 1, 0.25 if i else 0, 1), MARKERS[i % len(MARKERS)])
        for i, name in enumerate(added)
    }


def setting_styles(names: list[str]) -> Styles:
    """For the settings of one system: slate, from dark to light, which no system has."""
    step = 0.55 / max(len(names) - 1, 1)
    return {
        name: (shade(0.58, 0.15 + i * step, 0.25), MARKERS[i % len(MARKERS)])
        for i, name in enumerate(names)
    }
