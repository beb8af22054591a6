"""What is made from results: findings, comparisons, CSV and the manual. Nothing is measured."""

import csv
import importlib.util
import io
import subprocess
import tempfile
import unittest
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from harness import manual
from harness.comparison import compare, why_not_compared
from harness.features import SUITES
from harness.findings import findings_of
from harness.papers import CLAIMS
from harness.process import SOURCE_DIR, BenchError
from harness.results import Run, Sample, load, save
from harness.scales import FULL
from harness.spreadsheet import csv_of
from harness.styles import system_styles
from harness.systems import SYSTEMS
from harness.tables import markdown_of, warning_of
from harness.testbed import Testbed

if TYPE_CHECKING:
    from harness.report import Report


def job(name: str, system: str, *seconds: float) -> list[Sample]:
    return [
        Sample("jobs", name, {}, {"call_seconds": time}, [], "jobs", system, repeat)
        for repeat, time in enumerate(seconds)
    ]


def run_of(*samples: Sample, **machine: str) -> Run:
    return Run("today", False, {"pool": "A pool"} | machine, {"scale": "full"}, 1, list(samples))


class Findings(unittest.TestCase):
    def test_a_shorter_time_and_a_higher_rate_are_both_faster(self) -> None:
        rates = [
            Sample("tpcc", "mix", {}, {"operations_per_second": rate}, [], "tpcc", system)
            for system, rate in (("pmfuse", 30), ("ext4", 10))
        ]
        times = job("cp", "pmfuse", 4) + job("cp", "ext4", 1) + job("rm", "pmfuse", 1)
        self.assertEqual(
            findings_of(run_of(*rates, *times, *job("rm", "ext4", 2)))[0],
            "Through the mount, pmfuse is faster than ext4 in 2 of 3 figures. Its median speed is "
            "2.00× that of ext4, from 0.250× (jobs: cp) to 3.00× (tpcc: mix).",
        )

    def test_only_other_work_makes_a_machine_busy(self) -> None:
        self.assertIn("0.90 CPUs", warning_of(run_of(other_load="0.90", load_at_start="0.00")))
        self.assertEqual(warning_of(run_of(other_load="0.02", load_at_start="4.00")), "")

    def test_no_two_systems_share_a_colour(self) -> None:
        names = [*(system.name for system in SYSTEMS), *"abcdefgh"]
        styles = system_styles(names)
        self.assertEqual(len({styles[name][0] for name in names}), len(names))


class Comparisons(unittest.TestCase):
    before = run_of(*(s for name in "abcd" for s in job(name, "pmfuse", 4, 5, 6)), commit="old")

    def test_only_a_change_beyond_the_spreads_is_better_or_worse(self) -> None:
        times = {"a": (1, 2, 3), "b": (7, 8, 9), "c": (1, 2, 4), "d": (1,), "new": (1, 1)}
        samples = (s for name in times for s in job(name, "pmfuse", *times[name]))
        setup, figures = compare(self.before, run_of(*samples, commit="new")).tables.values()
        self.assertEqual([[c.text for c in row] for row in setup.rows], [["commit", "old", "new"]])
        self.assertEqual(
            [(row[0].text, row[3].note, row[4].text, row[5].text) for row in figures.rows],
            [
                ("a", "1,000–3,000", "0.400", "better"),
                ("b", "7,000–9,000", "1.60", "worse"),
                ("c", "1,000–4,000", "0.400", "within the spread"),
                ("d", "", "0.200", "too few repeats"),
            ],
        )

    def test_runs_of_other_sizes_are_not_compared(self) -> None:
        self.assertIsNone(compare(self.before, replace(self.before, options={"scale": "quick"})))


class SeveralRuns(unittest.TestCase):
    busy = run_of(*job("cp", "ext4", 1), commit="abc", other_load="0.90")

    def test_the_text_names_its_run_and_says_where_the_tables_are(self) -> None:
        text = markdown_of(self.busy, 6, setup=False, suites=False)
        for part in ("### Run 6: jobs, commit abc", "A pool", "busy during run 6", "--markdown"):
            self.assertIn(part, text)
        self.assertNotRegex(markdown_of(self.busy, setup=False, suites=True), "Run |--markdown")

    def test_the_csv_numbers_the_runs(self) -> None:
        rows = csv.DictReader(io.StringIO(csv_of([self.busy] * 2)))
        self.assertEqual([row["run_number_in_report"] for row in rows], ["1", "2"])

    def test_scales_that_differ_are_named(self) -> None:
        quick = replace(self.busy, options={"scale": "quick"})
        self.assertRegex(why_not_compared([[self.busy], [quick]]), "full scale.*quick scale")


@unittest.skipUnless(importlib.util.find_spec("matplotlib"), "the report needs matplotlib")
class Reports(unittest.TestCase):
    def report(self, *runs: Run) -> "Report":
        from harness.report import Report

        return Report(runs)

    def test_several_runs_are_listed_and_a_loop_device_is_owned_up_to(self) -> None:
        runs = (run_of(*job("cp", name, 1), commit="abc") for name in ("tmpfs", "ext4"))
        first, second = self.report(*runs).html.split('<h2 id="run2">Run 2: jobs, commit abc')
        self.assertIn('href="#run2"', first[: first.index("<h2")])
        self.assertNotIn("without DAX", first)
        self.assertIn("without DAX", second[: second.index("<img")])

    def test_a_chart_says_what_it_shows_and_only_a_wide_range_has_a_log_scale(self) -> None:
        for fastest, is_log in ((0.5, False), (0.001, True), (0, False)):
            samples = job("cp", "tmpfs", fastest) + job("cp", "xfs", 1) + job("rm", "xfs", 1)
            svg = self.report(run_of(*samples)).figures["run1-jobs-time.svg"].decode()
            self.assertIn("jobs: Time (ms; lower is better)", svg)
            self.assertEqual(svg.count(">xfs<"), 1)
            self.assertEqual("log scale" in svg, is_log)


class Loading(unittest.TestCase):
    def setUp(self) -> None:
        self.path = Path(self.enterContext(tempfile.TemporaryDirectory())) / "results.json"

    def printed(self, run: Run, *arguments: str) -> str:
        save(self.path, [run], [[]])
        command = [SOURCE_DIR / "bench/run", "--load", self.path, *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    def test_csv_keeps_text_as_text_and_numbers_as_numbers(self) -> None:
        names = ["=1+1", "-x", " @x", 'a,"b"\nc']
        printed = self.printed(run_of(*(job("cp", name, -0.5)[0] for name in names)), "--csv")
        rows = list(csv.DictReader(io.StringIO(printed)))
        self.assertEqual([row["system"] for row in rows], ["'=1+1", "'-x", "' @x", names[3]])
        self.assertEqual({(r["metric"], r["value"]) for r in rows}, {("call_seconds", "-0.5")})

    def test_a_second_file_is_compared_with_the_first(self) -> None:
        later = self.path.with_name("later.json.xz")
        save(later, [run_of(*job("cp", "pmfuse", 1, 2))], [[]])
        printed = self.printed(run_of(*job("cp", "pmfuse", 3, 4)), f"--load={later}")
        self.assertRegex(printed, r"3,500 \(3,000–4,000\) \| 1,500 \(1,000–2,000\) \|.* better")

    def test_a_folder_stands_for_the_results_in_it(self) -> None:
        self.assertRaisesRegex(BenchError, "cannot read .*results.json", load, self.path.parent)
        save(self.path, [run_of()], [[]])
        self.assertEqual(load(self.path.parent), [run_of()])

    def test_a_file_that_is_not_results_is_refused(self) -> None:
        save(self.path, [run_of(*job("cp", "pmfuse", 1.5))], [[]])
        good = self.path.read_text()
        for old, new in (
            ("full", "huge"),
            ("1.5", '"x"'),
            ("1.5", "NaN"),
            ("pool", "p"),
            ("{", ""),
        ):
            self.path.write_text(good.replace(old, new))
            self.assertRaisesRegex(BenchError, "is not a results.json", load, self.path)


class Manual(unittest.TestCase):
    def test_every_table_is_what_the_published_results_give(self) -> None:
        outdated = manual.outdated_pages(load(manual.PUBLISHED))
        self.assertEqual(list(outdated), [], "run bench/publish")
        self.assertIn(SOURCE_DIR / "docs/performance.md", manual.outdated_pages([run_of()]))

    def test_a_table_is_from_the_latest_run_that_has_all_of_its_systems(self) -> None:
        runs = [run_of(*job("cp", "pmfuse", n), *job("cp", "ext4", 9)) for n in (1, 2)]
        runs.append(run_of(*job("cp", "pmfuse", 3)))
        page = "<!-- published: figures jobs call_seconds ext4,pmfuse -->\nold\n<!-- end -->\n"
        filled = manual.filled_in(page, runs)
        self.assertIn("| cp | 9,000 | 2,000 |", filled)
        self.assertIn("[run 2]", filled)
        self.assertNotIn("old", filled)

    def test_a_quick_run_is_not_published(self) -> None:
        quick = replace(run_of(), options={"scale": "quick"})
        self.assertRaisesRegex(BenchError, "a full run", manual.fit_to_publish, quick, Path())

    def test_a_full_run_has_a_job_for_each_figure_beside_the_papers(self) -> None:
        testbed = Testbed(Path(), Path(), FULL, (1, 2), (), None, None, None)
        suites, systems = {s.name: s for s in SUITES}, {s.name: s for s in SYSTEMS}
        checks = [check for claim in CLAIMS for group in claim.ours.values() for check in group]
        for pick in (p for check in checks for p in (check.measured, check.against) if p):
            suite, system = suites[pick.suite], systems[pick.system]
            labels = {name: value for name, value in pick.parameters.items() if name != "run"}
            jobs = [j for j in suite.jobs(testbed) if labels.items() <= j.parameters.items()]
            self.assertTrue(suite.includes(system) and any(j.runs_on(system) for j in jobs), pick)


if __name__ == "__main__":
    unittest.main(verbosity=2)
