"""bench/run: its verdicts, its files and its tidiness. Nothing here depends on a timing."""

import base64
import json
import os
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
import unittest
from contextlib import closing, suppress
from importlib.util import find_spec
from pathlib import Path
from xml.etree import ElementTree

from harness import full_pools
from harness.databases import TPCC
from harness.features import SUITES, targets_at, verdicts_of
from harness.main import BUILD_DIR
from harness.options import parse
from harness.papers import LEVELDB
from harness.process import SOURCE_DIR, BenchError, output_of
from harness.results import Run, Sample, load
from harness.scales import FULL, SMOKE
from harness.styles import SYSTEM_STYLES
from harness.systems import SYSTEMS
from harness.target import Verdict
from harness.testbed import Testbed, private_directory

COMMAND = [str(SOURCE_DIR / "bench/run"), "--scale=smoke", "--repeats=1", "--no-build"]


def create_times(system: str, *seconds: float) -> list[Sample]:
    return [
        Sample("filetest", "create", {}, {"call_seconds": time}, [], "calls", system, repeat)
        for repeat, time in enumerate(seconds)
    ]


class Verdicts(unittest.TestCase):
    def judge(self, *samples: Sample) -> dict[str, Verdict]:
        run = Run("", False, {}, {"scale": "full"}, samples=list(samples))
        return {verdict.check: verdict for verdict in verdicts_of(run)}

    def test_a_ratio_is_of_medians_and_has_the_spread_of_the_repeats(self) -> None:
        verdicts = self.judge(
            *create_times("pmfuse", 11, 9, 50),
            *create_times("floor", 10, 10, 10),
            *create_times("bindfs", 11, 11, 11),
        )
        floor = verdicts["create: time against floor"]
        self.assertEqual((floor.status, floor.ratio, floor.least, floor.most), ("met", 1.1, 0.9, 5))
        self.assertEqual(verdicts["create: time against bindfs"].status, "missed")

    def test_a_check_without_its_baseline_is_not_met(self) -> None:
        statuses = {v.status for v in self.judge(*create_times("pmfuse", 1)).values()}
        self.assertEqual(statuses, {"not measured"})

    def test_each_server_is_judged_by_itself_with_one_thread(self) -> None:
        def server(name: str, threads: int, system: str, seconds: float) -> Sample:
            metrics = {"drained_seconds": seconds}
            return Sample(name, "mixed", {"threads": threads}, metrics, [], "filebench", system)

        verdicts = self.judge(
            server("varmail", 1, "preload", 3),
            server("varmail", 1, "preload-no-sums", 2),
            server("varmail", 2, "preload", 1),
            server("webproxy", 1, "preload", 1),
        )
        self.assertEqual(verdicts["varmail: time against preload-no-sums"].ratio, 1.5)

    def test_every_target_can_be_named(self) -> None:
        names = [target.name for target in targets_at(FULL)]
        self.assertEqual(parse(names).names, names)


class Runs(unittest.TestCase):
    def setUp(self) -> None:
        self.output = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def need(self, condition: object, what: str) -> None:
        if not condition and os.environ.get("CI") == "true":
            self.fail(f"needs {what}")
        if not condition:
            self.skipTest(f"needs {what}")

    def need_fuse(self) -> None:
        self.need(os.access("/dev/fuse", os.R_OK | os.W_OK), "/dev/fuse")

    def bench(self, *arguments: str, status: int = 0) -> "subprocess.CompletedProcess[str]":
        command = [*COMMAND, "--output", str(self.output), *arguments]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        self.assertEqual(done.returncode, status, done.stderr)
        return done

    def result(self) -> Run:
        return load(self.output / "results.json")[0]

    def test_the_targets_are_all_measured(self) -> None:
        self.need_fuse()
        printed = self.bench("targets", "--no-report").stdout
        skipped = self.result().skipped
        verdicts = json.loads((self.output / "results.json").read_text())["runs"][0]["targets"]
        self.assertEqual(len({verdict["target"] for verdict in verdicts}), len(targets_at(FULL)))
        checks = [check for target in targets_at(FULL) for check in target.checks]
        suites = {suite.name: suite for suite in SUITES}
        for verdict, check in zip(verdicts, checks, strict=True):
            picks = (check.measured, check.against or check.measured)
            needs = {p.system for p in picks}
            needs |= {f"{p.suite} ({suites[p.suite].workload_of(p.operation)})" for p in picks}
            if not needs & skipped.keys():
                self.assertIn(verdict["status"], ("met", "missed"), verdict)
                self.assertIn(verdict["check"], printed)
                if check.metric.startswith("space_"):
                    self.assertGreater(verdict["ratio"], 0, verdict)

    def test_twins_take_alternate_turns_with_their_own_format_and_programs(self) -> None:
        other, log = self.output / "bin", self.output / "log"
        other.mkdir()
        for name in ("pmfuse", "pmfusectl", "mkfs.pmfuse"):
            (other / name).touch()
        (other / "pmfuse-bench").write_text(f'#!/bin/sh\necho "$@" >>{log}\n')
        (other / "pmfuse-bench").chmod(0o755)
        systems = "engine,engine-no-sums,engine-other"
        self.bench("calls", "-s", systems, f"--other-build={other}", "--repeats=2", "--no-report")
        writes = [s for s in self.result().samples if s.operation == "overwrite"]
        order = [sample.system for sample in writes]
        self.assertEqual(order, ["engine", "engine-no-sums", "engine-no-sums", "engine"])
        # An overwrite must first erase the page's checksum.
        self.assertGreater(writes[0].metrics["fences"], 1.5 * writes[1].metrics["fences"])
        self.assertEqual(log.read_text().count("--system engine "), 2)

    def test_the_report_stands_alone_and_can_be_made_again(self) -> None:
        self.need(find_spec("matplotlib"), "matplotlib")
        self.bench("stream", "latency", "scaling", "--system=engine", f"--dir=mine={self.output}")
        self.assertEqual({s.system for s in self.result().samples}, {"engine", "mine"})
        self.assertEqual(
            {p.name for p in self.output.iterdir()}, {"results.json", "report.html", "figures"}
        )
        report = (self.output / "report.html").read_text()
        self.assertIn("Emulated persistent memory", report)
        self.assertEqual(re.findall(r'(?:src|href)="(?!data:|#)', report), [])
        images = re.findall(r'base64,([^"]+)', report)
        self.assertEqual(len(images), 4)  # The overview, and a chart for each suite.
        figures = {path.read_bytes() for path in self.output.glob("figures/*.svg")}
        self.assertEqual(figures, set(map(base64.b64decode, images)))
        for figure in figures:
            self.assertIn("engine", ElementTree.fromstring(figure).itertext())
            self.assertIn(SYSTEM_STYLES["engine"][0], figure.decode())
        before_charts = report[: report.index("<img")]
        self.assertIn("In process, pmfuse is faster than mine in", before_charts)
        self.assertNotIn("<table", before_charts)

        tables = self.bench(f"--load={self.output}/results.json", "--markdown", "--no-report")
        self.assertRegex(tables.stdout, r"\| stream-write +\| +[\d,.]+ \| +[\d,.]+ \|")

    def test_a_system_is_described_by_what_it_is_and_not_by_its_name(self) -> None:
        self.need_fuse()
        self.bench(
            "stream",
            "-s",
            "pmfuse,nova",
            "--dir=nova=/dev/shm",
            "-o",
            "noatime,cache=none",
            "--no-report",
        )
        systems = self.result().systems
        self.assertEqual([facts["type"] for facts in systems.values()], ["fuse.pmfuse", "tmpfs"])
        self.assertIn("noatime", systems["pmfuse"]["options"].split(","))
        self.assertIn("cache=none", systems["pmfuse"]["daemon"].split(","))

    def test_requests_are_counted_for_each_job_by_itself(self) -> None:
        self.need_fuse()
        self.bench("jobs", "-s", "pmfuse", "--no-report")
        counts = {
            (sample.parameters["job"], sample.operation): sample.metrics["requests"]
            for sample in self.result().samples
            if sample.workload == "requests"
        }
        self.assertEqual(counts["untar", "create"], SMOKE.files)
        self.assertEqual((counts["rm", "unlink"], counts["rm", "create"]), (SMOKE.files, 0))

    def test_the_databases_run_every_load_through_the_mount(self) -> None:
        self.need_fuse()
        self.bench("tpcc", "leveldb", "-s", "pmfuse", "--no-report")
        self.need(not self.result().skipped, "LevelDB")
        operations = [sample.operation for sample in self.result().samples]
        self.assertEqual(operations, ["mix", "new-order", "order-status", "payment", *LEVELDB])

    def test_tpcc_gives_no_figure_for_a_database_that_has_lost_a_row(self) -> None:
        path = self.output / "db"
        output_of([*TPCC, "load", path, 100])
        with closing(sqlite3.connect(path)) as database, database:
            database.execute("DELETE FROM order_line WHERE rowid = 1")
        with self.assertRaisesRegex(BenchError, "consistency condition 4"):
            output_of([*TPCC, "run", path, "payment", 1])

    def test_a_full_pool_is_cleaned_only_without_adaptive_allocation(self) -> None:
        self.need_fuse()
        directory = self.enterContext(private_directory(Path("/dev/shm")))
        testbed = Testbed(
            BUILD_DIR / "bin", directory, SMOKE, (1,), ("cleaner=off",), None, None, None
        )
        mount = next(system for system in SYSTEMS if system.name == "pmfuse")

        def moved_share(is_adaptive: bool) -> float:
            plan = full_pools.Experiment(60, 35, 1, is_adaptive)
            (sample,) = full_pools.run(plan, testbed, mount, ["fileserver"])
            self.assertGreater(
                sample.metrics["write_amplification"], 1 + sample.metrics["moved_share"]
            )
            return sample.metrics["moved_share"]

        self.assertEqual(moved_share(True), 0)
        self.assertGreater(moved_share(False), 0)

    def test_fio_runs_each_job_at_each_size(self) -> None:
        self.need(shutil.which("fio"), "fio")
        self.bench("fio", "--system=tmpfs", "--no-report")
        found = {(s.operation, s.parameters["block_bytes"]) for s in self.result().samples}
        self.assertEqual(len(found), 6 * 2)

    def test_mmap_gives_no_figure_for_a_mapping_that_is_not_direct(self) -> None:
        self.need_fuse()
        self.bench("mmap", "-s", "preload,tmpfs", "-o", "flush=msync", "--no-report", status=1)
        self.assertIn("not mapped directly", self.result().failures["mmap on preload"])
        self.assertEqual([sample.system for sample in self.result().samples], ["tmpfs"] * 8)

    def test_a_failure_is_recorded_and_the_rest_goes_on(self) -> None:
        pool = self.output / "too-small"
        pool.write_text("x")
        self.bench(
            "stream", "-s", "engine,tmpfs", f"--scratch-pool={pool}", "--no-report", status=1
        )
        self.assertEqual(list(self.result().failures), ["stream on engine"])
        self.assertEqual({sample.system for sample in self.result().samples}, {"tmpfs"})

    def test_only_a_block_device_is_taken_as_a_scratch_device(self) -> None:
        precious = self.output / "precious"
        precious.write_text("keep")
        refusal = self.bench("calls", f"--scratch-device={precious}", status=1).stderr
        self.assertIn("not a block device", refusal)
        self.assertEqual(precious.read_text(), "keep")

    def test_an_interrupted_run_unmounts_and_removes_what_it_made(self) -> None:
        self.need_fuse()
        self.need(shutil.which("fio"), "fio")
        command = [*COMMAND, "--output", str(self.output), "fio", "-s", "floor", "--no-report"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
            mount = None
            while mount is None:
                self.assertIsNone(process.poll())
                time.sleep(0.01)
                mount = mount_served_for(process.pid)
            process.send_signal(signal.SIGTERM)
            _, errors = process.communicate()
        self.assertEqual(process.returncode, 130, errors)
        self.assertFalse(mount.parent.exists())


def mount_served_for(pid: int) -> Path | None:
    """The mount point of the floor that this process has started, once it is mounted."""
    for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
        with suppress(OSError):
            words = Path(f"/proc/{child}/cmdline").read_text().split("\0")[:-1]
            if words and words[0].endswith("pmfuse-floor") and Path(words[-1]).is_mount():
                return Path(words[-1])
    return None


if __name__ == "__main__":
    result = unittest.main(exit=False, verbosity=2).result
    sys.exit(1 if not result.wasSuccessful() else 77 if result.skipped else 0)
