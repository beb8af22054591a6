"""What the tests of pmfusectl crashtest share. CTest sets PMFUSE_BUILD_DIR.

PMFUSE_CRASHTEST_EFFORT=20 makes the searches that many times as long, with as many more seeds.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

BUILD = Path(os.environ["PMFUSE_BUILD_DIR"]).resolve()
PMFUSECTL = BUILD / "bin/pmfusectl"
EFFORT = int(os.environ.get("PMFUSE_CRASHTEST_EFFORT", "1"))
CACHE_MODES = ["writethrough", "none", "writeback"]

CALLS = "crashtest_calls"
# Leaves about 200 KiB of a pool free. It goes with FULL_POOL.
FILL = "fallocate -l 200K .room; dd if=/dev/zero of=.ballast bs=4k oflag=direct; rm .room"
FULL_POOL = ["-o", "size=4M", "--allow-full"]


class CrashTest(unittest.TestCase):
    """Gives each test a folder, and requires that no run leaves anything behind in it."""

    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="pmfuse-test.")))
        self.pools = Path(
            self.enterContext(tempfile.TemporaryDirectory(prefix="pmfuse-test.", dir="/dev/shm"))
        )
        self.temporary = self.folder / "tmp"
        self.temporary.mkdir()
        self.env = os.environ | {
            "PATH": f"{BUILD}/bin:{BUILD}/tests/bin:{os.environ['PATH']}",
            "TMPDIR": str(self.temporary),
            "LC_ALL": "C",
        }

    def command(self, *arguments, program=PMFUSECTL):
        return [program, "crashtest", "--pool-dir", self.pools, *map(str, arguments)]

    def execute(self, command, status, **options):
        done = subprocess.run(
            command, cwd=self.folder, env=self.env, capture_output=True, text=True, **options
        )
        self.assertEqual(done.returncode, status, f"{command}\n{done.stdout}{done.stderr}")
        self.assert_nothing_left()
        return done

    def assert_nothing_left(self):
        self.assertNotIn(str(self.folder), Path("/proc/self/mounts").read_text())
        self.assertEqual(list(self.pools.iterdir()), [])
        for kept in self.temporary.iterdir():
            self.assertEqual(sorted(os.listdir(kept)), ["image", "output"])

    def crashtest(self, program, check, *options, setup="", images=1000, status=0):
        """Returns the JSON. A program that is a string goes to a shell."""
        words = ["sh", "-ec", program] if isinstance(program, str) else program
        limits = ["--images", images, "--time-limit", 3000, "--timeout", 60]
        command = self.command(
            "--json", *limits, *options, "--setup", setup, "--check", check, "--", *words
        )
        return json.loads(self.execute(command, status).stdout)

    def assert_holds(self, program, check, *options, setup="", images=300, states=3):
        """`states` keeps a test from passing because nothing was checked."""
        report = self.crashtest(program, check, *options, setup=setup, images=images * EFFORT)
        self.assertGreaterEqual(report["states"], states, report)
        return report

    def assert_caught(self, program, check, *options, setup="", said="^"):
        """The search ends at its first failure, and has images enough for every crash point."""
        report = self.crashtest(program, check, *options, setup=setup, images=20000, status=1)
        self.assertRegex(report["failure"]["check_output"], said)
        return report["failure"]


def main():
    if not os.access("/dev/fuse", os.R_OK | os.W_OK) or shutil.which("fusermount3") is None:
        print("skipped: mounting needs /dev/fuse and fusermount3", file=sys.stderr)
        sys.exit(1 if os.environ.get("CI") == "true" else 77)
    unittest.main()
