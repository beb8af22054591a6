"""The manual's tables, made from the published results. This is all of bench/publish.

A page asks for a table with two comments, and whatever is between them is replaced:

    <!-- published: figures SUITE METRIC [SYSTEM,...] [PARAMETER=VALUE,...] -->
    <!-- end -->

In place of `figures` and its words may stand `targets`, `papers` or `runs`. Figures come from the
latest run that has all the systems named, since only those of one run can be compared.
"""

import argparse
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from . import results
from .charts import arrange, format_number
from .features import SUITES, targets_at
from .papers import CLAIMS
from .process import SOURCE_DIR, BenchError
from .results import Run
from .scales import SCALES
from .tables import (
    Cell,
    Table,
    as_markdown,
    chart_table,
    ratio_cell,
    suites_in,
    title_of,
    warning_of,
)
from .target import Check, Target, Verdict, judge

PUBLISHED = SOURCE_DIR / "bench/published.json.xz"
BLOCK = re.compile(r"^(<!-- published: ([^\n]*) -->\n).*?^(<!-- end -->)$", re.M | re.S)


def markdown(header: list[str], rows: Sequence[Sequence[str]]) -> str:
    table = Table(header, [[Cell(text) for text in row] for row in rows], len(header))
    return as_markdown(table, spread=False, padded=False)


def latest_first(runs: Sequence[Run]) -> list[tuple[int, Run]]:
    """With their numbers. An emulated processor is the last resort."""
    return sorted(enumerate(runs, 1), key=lambda pair: (pair[1].processor_is_emulated, -pair[0]))


def figures(runs: Sequence[Run], suite_name: str, metric: str, *words: str) -> str:
    systems = [name for word in words if "=" not in word for name in word.split(",")]
    wanted = {n: values.split(",") for n, _, values in (w.partition("=") for w in words) if values}
    charts = [
        chart
        for suite in SUITES
        for chart in suite.charts
        if (suite.name, chart.metric) == (suite_name, metric) and chart.system in (None, *systems)
    ]
    if not charts:
        raise BenchError(f"there is no chart of '{metric}' in a suite '{suite_name}'")
    for number, run in latest_first(runs):
        samples = [
            sample
            for sample in run.samples
            if sample.suite == suite_name
            and metric in sample.metrics
            and (not systems or sample.system in systems)
            and all(str(sample.parameters.get(name)) in wanted[name] for name in wanted)
        ]
        if not samples or {sample.system for sample in samples} < set(systems):
            continue
        panels = arrange(charts[0], samples)
        table = chart_table(charts[0], panels, None if charts[0].series_by else systems)
        repeats = len({sample.repeat for sample in samples})
        how = f"medians of {repeats} repeats" if repeats > 1 else "measured once"
        how += ", on an emulated processor" if run.processor_is_emulated else ""
        caption = f"{charts[0].heading()}; {how}, in [run {number}](performance.md#the-runs):"
        return f"{caption}\n\n{as_markdown(table, spread=False, padded=False)}"
    return f"The published runs do not have this table. `bench/run {suite_name}` measures it."


def measured(runs: Sequence[Run], checks: Sequence[Check]) -> Iterator[tuple[Run, Verdict]]:
    for check in checks:
        for _, run in latest_first(runs):
            if (verdict := judge(Target("", "", []), check, run)).ratio is not None:
                yield run, verdict
                break


def targets(runs: Sequence[Run]) -> str:
    rows, unmeasured = [], []
    for target in targets_at(SCALES["full"]):
        goals: dict[str, list[str]] = defaultdict(list)
        systems = {check.measured.system for check in target.checks}
        for check in target.checks:
            pick, other = check.measured, check.against
            goal = f"{check.relation} {check.bound:g}"
            if other is not None and other.system != pick.system:
                goal += f" of `{other.system}`"
            twins = [c for c in target.checks if c.measured == pick and c.against == other]
            label = pick.operation if len(twins) == 1 else check.label
            if "files" in pick.parameters and other is None:
                label += f" with {pick.parameters['files']:,} files"
            if len(systems) > 1 and (other is None or other.system == pick.system):
                label = f"`{pick.system}` {label}"
            for run, verdict in measured(runs, [check]):
                ratio = ratio_cell(verdict).text
                ratio = f"**{ratio}**" if verdict.status == "missed" else ratio
                goals[goal].append(f"{label} {ratio}{' (VM)' * run.processor_is_emulated}")
        names = [f"`{target.name}`"] + [""] * len(goals)
        rows += [[n, goal, ", ".join(goals[goal])] for n, goal in zip(names, goals, strict=False)]
        if not goals:
            unmeasured.append(names[0])
    rest = f"\n\nNot in the published runs: {', '.join(unmeasured)}." if unmeasured else ""
    return markdown(["Target", "Goal", "Ratios"], rows) + rest


def papers(runs: Sequence[Run]) -> str:
    def ours(label: str, checks: Sequence[Check]) -> str:
        found = list(measured(runs, checks))
        if len(found) < len(checks):
            return f"{label}: not measured."
        ratios = sorted(verdict.ratio or 0 for _, verdict in found)
        ends = dict.fromkeys(map(format_number, (ratios[0], ratios[-1])))
        return f"{label}: {' to '.join(ends)}{' (VM)' * found[0][0].processor_is_emulated}."

    rows = [
        [claim.paper, claim.result, " ".join(ours(*p) for p in claim.ours.items()), claim.caveat]
        for claim in CLAIMS
    ]
    return markdown(["Paper", "Its result", "Ours", "Comparable?"], rows)


def describe_runs(runs: Sequence[Run]) -> str:
    def row(number: int, run: Run) -> list[str]:
        facts = defaultdict(lambda: "unknown", run.machine)
        machine = f"{facts['processor']}, {facts['cpus']} CPUs, {facts['kernel']}"
        load = f"{facts['load_at_start']} at the start"
        if "other_load" in facts:
            load = f"{facts['other_load']} from others"
        return [str(number), suites_in(run), facts["commit"], machine, title_of(run), load]

    header = ["Run", "Suites", "Commit", "Machine", "Pool", "Load"]
    return markdown(header, [row(number, run) for number, run in enumerate(runs, 1)])


def filled_in(page: str, runs: Sequence[Run]) -> str:
    def block(found: re.Match[str]) -> str:
        match found[2].split():
            case ["figures", suite, metric, *words]:
                text = figures(runs, suite, metric, *words)
            case ["targets"]:
                text = targets(runs)
            case ["papers"]:
                text = papers(runs)
            case ["runs"]:
                text = describe_runs(runs)
            case _:
                raise BenchError(f"'{found[2]}' names no table; bench/publish --help has the forms")
        if "<!-- published:" in found[0][len(found[1]) :]:
            raise BenchError(f"the table '{found[2]}' lacks its <!-- end -->")
        return f"{found[1]}{text}\n\n{found[3]}"

    return BLOCK.sub(block, page)


def outdated_pages(runs: Sequence[Run]) -> dict[Path, str]:
    """With the text that each should have."""
    paths = [SOURCE_DIR / "README.md", *sorted(SOURCE_DIR.glob("docs/*.md"))]
    pages = {path: path.read_text(encoding="utf-8") for path in paths}
    return {path: new for path, old in pages.items() if (new := filled_in(old, runs)) != old}


def fit_to_publish(run: Run, path: Path) -> Run:
    """Without the other build, which a reader cannot identify."""
    if run.options["scale"] != ("small" if run.processor_is_emulated else "full"):
        raise BenchError(f"{path} has the scale {run.options['scale']}; publish a full run")
    if run.options.get("mount_options", "the defaults") != "the defaults":
        raise BenchError(f"{path} was run with -o; publish a run with the default options")
    for trouble in filter(None, (warning_of(run), *run.failures)):
        print(f"bench/publish: {path}: {trouble}", file=sys.stderr)
    return replace(
        run,
        options={name: text for name, text in run.options.items() if name != "other_build"},
        samples=[sample for sample in run.samples if not sample.system.endswith("-other")],
    )


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="bench/publish",
        description="Make the manual's tables from bench/published.json.xz.",
        epilog=__doc__.partition("\n\n")[2],
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("files", nargs="*", type=Path, metavar="JSON", help="first replace its runs with these")
    add("--check", action="store_true", help="change nothing, and fail if a page is out of date")
    options = parser.parse_args(arguments)
    if options.check and options.files:
        parser.error("--check changes nothing, so it takes no file")
    try:
        given = [fit_to_publish(run, path) for path in options.files for run in results.load(path)]
        runs = sorted(given, key=lambda run: run.started) or results.load(PUBLISHED)
        pages = outdated_pages(runs)
        if given:
            results.save(PUBLISHED, runs, [[]] * len(runs))
        for path, text in pages.items():
            if not options.check:
                path.write_text(text, encoding="utf-8")
            what = "is out of date; run bench/publish" if options.check else "has new tables"
            print(f"bench/publish: {path.relative_to(SOURCE_DIR)} {what}", file=sys.stderr)
    except (BenchError, OSError) as error:
        print(f"bench/publish: {error}", file=sys.stderr)
        return 1
    return int(options.check and bool(pages))
