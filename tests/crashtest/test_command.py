"""pmfusectl crashtest itself: its verdicts, its replays, and the trouble that it reports."""

import contextlib
import ctypes
import json
import os
import pty
import pwd
import shutil
import signal
import subprocess
import time
from pathlib import Path

from harness import BUILD, CrashTest, main

OLD = "echo old >file"
OLD_OR_NEW = "grep -x -e old -e new file || ! echo neither"
TRUNCATING_SAVE = ["sh", "-c", "echo new >file"]
CLONE_NEWNS = 0x20000


@contextlib.contextmanager
def private_mounts():
    """Keep it brief: it has a copy of other tests' mounts, so their daemons cannot end."""
    libc = ctypes.CDLL(None)
    with open("/proc/self/ns/mnt") as before, contextlib.chdir("."):
        assert libc.unshare(CLONE_NEWNS) == 0
        try:
            yield
        finally:
            assert libc.setns(before.fileno(), CLONE_NEWNS) == 0


def open_fuse_device_to_all(scratch):
    """Some hosts keep /dev/fuse from users. This hides theirs, within private_mounts()."""
    script = """
        mount --make-rprivate /
        mount -t tmpfs nodes "$0"
        cp -a /dev/fuse "$0"
        chmod 666 "$0/fuse"
        mount --bind "$0/fuse" /dev/fuse
        umount "$0"
    """
    subprocess.run(["sh", "-ec", script, scratch], check=True)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Verdicts(CrashTest):
    def test_a_save_by_o_trunc_is_caught(self):
        failure = self.assert_caught(TRUNCATING_SAVE, OLD_OR_NEW, setup=OLD, said="neither")
        self.assertIn("truncate file to 0 bytes", failure["last_answered"] + failure["in_flight"])

    def test_a_missing_fsync_is_caught_and_a_present_one_is_not_blamed(self):
        check = 'last=$(tail -n 1); [ -z "$last" ] || grep -x "$last" log'
        program = "for i in $(seq 20); do echo $i >>log; {} echo $i; done"
        self.assert_caught(program.format(""), check)
        self.assert_holds(program.format("sync log;"), check, states=20)

    def test_a_reliance_on_the_order_of_unrelated_files_is_caught(self):
        options = ["-o", "persist_interval=3600s"]
        program = "echo x >a/data; {} touch b/done"
        check = "[ ! -e b/done ] || [ -s a/data ]"
        failure = self.assert_caught(program.format(""), check, *options, setup="mkdir a b")
        self.assertTrue(failure["newest_first"])
        self.assert_holds(program.format("sync a/data;"), check, *options, setup="mkdir a b")

    def test_the_check_has_all_that_was_printed_before_the_cut(self):
        program = "for i in $(seq 20); do echo $i >/dev/stdout; echo $i >>log; sync log; done"
        self.assert_holds(program, '[ "$(wc -l)" -ge "$(cat log | wc -l)" ]', states=20)

    def test_the_check_runs_once_on_each_state_of_each_run_and_cannot_change_the_next(self):
        check = 'echo $(ls) >>"$OLDPWD/seen"; rm -r -- *; echo junk >junk'
        report = self.crashtest("mkdir b; mv a c; rmdir b", check, setup="touch a")
        seen = (self.folder / "seen").read_text().splitlines()
        self.assertEqual(sorted(seen), sorted(2 * ["a", "a b", "b c", "c"]))
        self.assertEqual(report["states"], 8)
        self.assertGreater(report["images"], 50)

    def test_an_overwrite_is_torn(self):
        program = (
            "head -c 4096 /dev/zero | tr '\\0' b | dd of=file bs=4096 iflag=fullblock conv=notrunc"
        )
        setup = "head -c 4096 /dev/zero | tr '\\0' a >file"
        failure = self.assert_caught(program, "! grep -q -e ab -e ba file", setup=setup)
        self.assertEqual(failure["in_flight"], ["write 4096 bytes to file at 0"])

    def test_the_operations_are_named_by_their_paths(self):
        program = "mkdir d/e; echo x >d/e/new; mv d/e 'd/f\n'; sync d/f*/new; echo synced"
        options = ["-o", "persist_interval=3600s"]
        failure = self.assert_caught(program, "[ ! -d d/e ]", *options, setup="mkdir d")
        self.assertEqual(failure["in_flight"], ["fsync d/f\\x0a/new"])
        self.assertEqual(failure["last_answered"][-1], "rename d/e to d/f\\x0a")
        self.assertFalse(failure["program_has_ended"])

    def test_the_limits_end_the_search(self):
        program = "for i in $(seq 100); do mkdir $i; done"
        report = self.crashtest(program, "true", images=9)
        self.assertEqual((report["images"], report["stopped_by"]), (9, "images"))
        command = self.command(
            "--json", "--time-limit", 0.001, "--check", "true", "--", "sh", "-c", program
        )
        report = json.loads(self.execute(command, 0).stdout)
        self.assertEqual((report["states"], report["stopped_by"]), (1, "time_limit"))

    def test_the_seed_decides_the_images(self):
        # On one CPU and with no background work, each run has the same fences.
        self.addCleanup(os.sched_setaffinity, 0, os.sched_getaffinity(0))
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])

        def first_point(seed):
            options = ["--seed", seed, "-o", "sync,cleaner=off"]
            return self.assert_caught("mkdir $(seq 50)", "[ -d 50 ] || [ ! -d 9 ]", *options)[
                "crash_point"
            ]

        points = [first_point(seed) for seed in [1, 2, 3, 4]]
        self.assertGreater(len(set(points)), 1)
        self.assertEqual(first_point(1), points[0])

    def test_a_direct_coffer_is_tested_through_the_mount(self):
        program = ["pmfusectl", "run", "--eager", "--", "sh", "-c", "echo new >direct/file"]
        setup = f"pmfusectl coffer create --direct direct && cd direct && {OLD}"
        self.assert_caught(program, f"cd direct; {OLD_OR_NEW}", setup=setup, said="neither")

    def test_a_relative_program_is_the_callers(self):
        (self.folder / "app").write_text("#!/bin/sh\nmkdir made\n")
        (self.folder / "app").chmod(0o755)
        self.assert_caught(["./app"], "[ ! -d made ]")

    def test_a_terminal_is_shown_progress(self):
        terminal, its_other_end = pty.openpty()
        command = self.command("--check", "sleep 0.5", "--", "true")
        subprocess.run(
            command, env=self.env, stdout=subprocess.DEVNULL, stderr=its_other_end, check=True
        )
        self.assertRegex(os.read(terminal, 65536).decode(), r"\d+ of \d+ crash points")


class Replays(CrashTest):
    def test_an_ordinary_user_can_test_and_replay_whatever_the_names(self):
        programs = self.folder / "it's $(a) bin"
        programs.mkdir()
        for name in ["pmfuse", "pmfusectl"]:
            shutil.copy(BUILD / "bin" / name, programs)
        user = {}
        if os.geteuid() == 0:
            self.enterContext(private_mounts())
            open_fuse_device_to_all(self.pools)
            nobody = pwd.getpwnam("nobody")
            user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in [self.folder, self.temporary, self.pools]:
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        check = f'echo "it\'s `cat` \\$HOME"\n{OLD_OR_NEW}'
        command = self.command(
            *["--keep", 'kept "here"', "--setup", OLD, "--check", check, "-o", "cache=none"],
            *["--", "sh", "-c", "echo begun; echo new >file"],
            program=programs / "pmfusectl",
        )
        said = "The check exited with status 1, and said:\n  it's begun $HOME\n  neither\n"
        output = self.execute(command, 1, **user).stdout
        self.assertIn(said, output)
        self.assertIn("In flight:", output)
        replay = output.split("Replay with: ")[1]
        self.assertIn("-o cache=none", replay)
        for _ in range(2):
            self.assertIn(said, self.execute(replay, 1, shell=True, **user).stdout)

    def test_the_kept_image_is_a_small_sound_pool_that_a_replay_leaves_alone(self):
        image = Path(self.assert_caught(TRUNCATING_SAVE, OLD_OR_NEW, setup=OLD)["image"])
        self.assertLess(image.stat().st_blocks * 512, 1 << 20)
        for _ in range(2):
            self.execute(
                self.command("--replay", image.parent, "--check", "[ ! -s file ] && rm file"), 0
            )
        self.execute(["pmfusectl", "inspect", image, "/file"], 0)


class Trouble(CrashTest):
    def assert_trouble(self, message, *arguments):
        self.assertRegex(self.execute(self.command(*arguments), 2).stderr, message)

    def assert_trouble_in_each_stage(self, message, command, *options):
        for stage, setup, program, check in [
            ("setup", command, "true", "true"),
            ("program", "true", command, "true"),
            ("check", "true", "true", command),
        ]:
            with self.subTest(stage):
                arguments = ["--setup", setup, "--check", check, "--", "sh", "-c", program]
                self.assert_trouble(f"the {stage} {message}", *options, *arguments)

    def assert_process_is_gone(self):
        self.assertFalse(Path("/proc", (self.folder / "pid").read_text().strip()).exists())

    def test_bad_usage(self):
        self.assert_trouble("--check is required", "--", "true")
        self.assert_trouble("give the program", "--check", "true")
        self.assert_trouble("put -- before", "--check", "true", "true")
        self.assert_trouble("--images must", "--images", 0, "--check", "true", "--", "true")
        self.assert_trouble(
            "bad option 'cache=no'", "-o", "cache=no", "--check", "true", "--", "true"
        )
        self.assert_trouble("is not empty", "--keep", ".", "--check", "true", "--", "true")
        self.assert_trouble("that a failure kept", "--replay", ".", "--check", "true")

    def test_a_missing_command(self):
        self.assert_trouble("cannot run the program 'absent'", "--check", "true", "--", "absent")
        self.assert_trouble_in_each_stage(
            "exited with status 127(.|\n)*absent: not found", "absent"
        )

    def test_a_program_that_fails(self):
        message = "the program exited with status 3.*\n  why"
        self.assert_trouble(message, "--check", "true", "--", "sh", "-c", "echo why >&2; exit 3")

    def test_a_command_that_hangs(self):
        self.assert_trouble_in_each_stage(
            "did not end within 1 s", "trap '' TERM; sleep 600", "--timeout", 1
        )

    def test_a_check_that_hangs_on_one_state_can_be_replayed(self):
        check = '[ ! -e "$OLDPWD/ran" ] || exec yes; touch "$OLDPWD/ran"'
        message = "the check did not end(.|\n)*Replay with: "
        self.assert_trouble(message, "--timeout", 1, "--check", check, "--", "mkdir", "d")

    def test_a_command_that_fills_the_pool(self):
        self.assert_trouble_in_each_stage(
            "filled the pool of 4 MiB", "cat /dev/zero >f; true", "-o", "size=4M"
        )

    def test_a_child_that_is_left_running_is_killed(self):
        program = 'setsid sh -c \'sleep 600 & echo $! >"$0"\' "$OLDPWD/pid"'
        self.assert_trouble(
            "left the process 'sleep' running", "--check", "true", "--", "sh", "-c", program
        )
        self.assert_process_is_gone()

    def test_a_child_that_the_shell_handed_down_is_left_alone(self):
        script = 'sleep 600 >/dev/null 2>&1 & echo $! >pid; exec "$@"'
        self.execute(["sh", "-c", script, "sh", *self.command("--check", "true", "--", "true")], 0)
        os.kill(int((self.folder / "pid").read_text()), signal.SIGKILL)  # Fails if it has gone.

    def test_a_store_that_bypasses_the_daemon(self):
        program = f"echo x | dd of=$(echo {self.pools}/*/pool) bs=1M seek=40 conv=notrunc"
        self.assert_trouble(
            "stores that the daemon did not make", "--check", "true", "--", "sh", "-c", program
        )

    def test_a_signal_leaves_nothing_behind(self):
        waiting = (
            'exec 3>file; echo $$ >"$OLDPWD/new"; mv "$OLDPWD/new" "$OLDPWD/pid"; exec sleep 600'
        )
        for number, program, check in [
            (signal.SIGINT, waiting, "true"),
            (signal.SIGTERM, "true", waiting),
            (signal.SIGKILL, waiting, "true"),
        ]:
            with self.subTest(number.name):
                command = self.command("--check", check, "--", "sh", "-c", program)
                with subprocess.Popen(
                    command, cwd=self.folder, env=self.env, stderr=subprocess.PIPE, text=True
                ) as run:
                    wait_until((self.folder / "pid").exists)
                    run.send_signal(number)
                    self.assertIn("interrupted", run.communicate()[1])
                self.assertEqual(run.returncode, -number if number == signal.SIGKILL else 2)
                self.assert_nothing_left()
                self.assert_process_is_gone()
                (self.folder / "pid").unlink()


if __name__ == "__main__":
    main()
