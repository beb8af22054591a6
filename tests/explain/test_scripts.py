"""One script language: each documented script and each verb, under explain and crashcheck."""

import json
import re
import unittest

from programs import SOURCE, ProgramTest, documented_scripts

FILE = "create x; write x 5000; "
# A script for each verb, and the last tree that explain shows once all of it is persisted.
UNDER_BOTH = {
    "create /x": "x",
    "mkdir x": "x/",
    "mknod x": "x (device)",
    "symlink x 9": "x (symlink, 9 bytes from step 1)",
    "tmpfile / @h; write @h 9; link @h x; close @h": "x (9 bytes from step 2)",
    "create x; link x y": "x (2 links), y (2 links)",
    "create x; unlink x": "no files",
    "mkdir x; rmdir x": "no files",
    "create x; rename x 'my file'": "my file",
    "create x; rename-noreplace x y": "y",
    "create x; mkdir y; exchange x y": "x/, y",
    "create x; whiteout x y": "x (device, mode 000), y",
    "create x; chmod x 600": "x (mode 600)",
    "create x; chown x 7": "x (owner 7)",
    "create x; utimes x 7": "x",
    FILE + "truncate x 9": "x (9 bytes from step 2)",
    "create x; setxattr x user.k 9": "x (user.k of 9 bytes)",
    "create x; setxattr x user.k 9; removexattr x user.k": "x",
    "create x; acl x": "x (mode 775, system.posix_acl_access of 44 bytes)",
    "mkdir x; default-acl x": "x/ (system.posix_acl_default of 44 bytes)",
    FILE + "write x 10 at 4995": "x (5005 bytes from step 2 and step 3)",
    FILE + "write x 10 6000": "x (6010 bytes from step 2 and step 3, some zeros)",
    FILE + "append /x 10": "x (5010 bytes from step 2 and step 3)",
    FILE + "create y; copy x y 0 0 99": "x (5000 bytes from step 2), y (99 bytes from step 2)",
    "create x; allocate x 0 8K": "x (8192 bytes, all zeros)",
    "create x; reserve x 0 8K": "x",
    FILE + "punch x 0 4K": "x (5000 bytes from step 2, some zeros)",
    FILE + "zero x 0 8K": "x (8192 bytes, all zeros)",
    "create x; truncate x 8K; reserve-holes x 0 8K; release-holes x 0 8K": (
        "x (8192 bytes, all zeros)"
    ),
    FILE + "read x": "x (5000 bytes from step 2)",
    FILE + "open x @h; unlink x; write @h 9; close @h": "no files",
    "create x; fsync x; sync": "x",
    "create x; create y; persist 1; step": "x, y",
}
ONLY_CRASHCHECK = [
    "create x; fill x",
    "create x; chattr x ia; chattr x -",
    "coffer k sync 0; set-coffer k async 2M; delete-coffer k",
    "coffer k async 0; create k/x; purge-coffer k",
    "create x; chmod b 600; overlap 1 2 1",
    "reclaim-step; reclaim",
    "move /; clean; compact /",
]


class ScriptsTest(ProgramTest):
    def explain(self, script: str, status: int = 0, options: str = "") -> str:
        return self.shell(f"pmfusectl explain - {options}", status, script.encode())

    def crashcheck(self, script: str, status: int = 0, options: str = "") -> str:
        command = f'pmfusectl crashcheck -j1 --script "$(cat)" {options}'
        return self.shell(command, status, script.encode())

    def last_trees(self, script: str) -> list[str]:
        cuts = json.loads(self.explain(script, options="--json"))["cuts"]
        return [state["tree"] for state in cuts[-1]["aftermaths"]]

    def test_the_scripts_of_the_manual_and_the_labs_run_under_both(self) -> None:
        for script in documented_scripts():
            with self.subTest(script):
                self.assertIn("kept the contract", self.explain(script))
                self.assertIn("The contract held", self.crashcheck(script))

    def test_each_verb_runs_under_both(self) -> None:
        for script, tree in UNDER_BOTH.items():
            with self.subTest(script):
                self.assertEqual(self.last_trees(script + "; persist"), [tree])
                self.assertIn("The contract held", self.crashcheck(script))

    def test_explain_sends_the_other_verbs_to_crashcheck(self) -> None:
        for script in ONLY_CRASHCHECK:
            with self.subTest(script):
                self.assertRegex(self.explain(script, 2), "stdin:1: .*: explain.*crashcheck --scr")
                self.assertIn("The contract held", self.crashcheck(script))

    def test_both_list_the_same_verbs_and_all_are_tested_here(self) -> None:
        def verbs(command: str) -> dict[str, str]:
            text = self.shell(f"pmfusectl {command} --help").split("marked (*).")[1]
            return dict(re.findall(r"(?m)^  ([a-z-]+) (.*)", text))

        def used(scripts: list[str]) -> set[str]:
            return {statement.split()[0] for s in scripts for statement in s.split(";")}

        listed = verbs("explain")
        self.assertEqual(listed, verbs("crashcheck"))
        marked = {verb for verb, rest in listed.items() if rest.endswith("(*)")}
        self.assertEqual(set(listed) - marked, used(list(UNDER_BOTH)))
        self.assertEqual(marked, used(ONLY_CRASHCHECK) - used(list(UNDER_BOTH)))
        manual = (SOURCE / "docs/explain.md").read_text()
        for verb in listed:
            self.assertRegex(manual, f"`{verb}[ `]")

    def test_persist_with_a_number_leaves_the_rest_pending(self) -> None:
        self.assertEqual(self.last_trees("create x; create y; persist 1"), ["x"])
        for run in self.explain, self.crashcheck:
            self.assertIn("there is no operation 2", run("create x; persist 2", 2))

    def test_a_write_with_its_offset_first_never_has_two_meanings(self) -> None:
        script = "create /x; write /x 100 5000"
        report = self.crashcheck(script, 1, "--drop fence:streamed-data")
        self.assertIn("2 write /x 5000 at 100", report)
        self.assertIn("write '5000 at 100' or '100 at 5000'", self.explain(script, 2))

    def test_crashcheck_starts_from_an_empty_pool_only_if_it_must(self) -> None:
        drop = "--drop fence:prepare"
        self.assertIn("set up with: create /a;", self.crashcheck("create x", 1, drop))
        self.assertIn("set up with: nothing", self.crashcheck("create a", 1, drop))
        self.assertRegex(
            self.crashcheck("create a\nrmdir a", 2),
            "empty pool: +--script:2: rmdir a: Not a directory\n.*small tree: --script:1: .*exists",
        )

    def test_an_empty_script_is_refused(self) -> None:
        for run in self.explain, self.crashcheck:
            self.assertIn("there is no command in it", run("", 2))

    def test_crashcheck_reads_a_file_from_windows(self) -> None:
        script = '\ufeff# it\'s a start\r\ncreate "my file"\r\npersist\r\n'
        self.assertIn('1 create "/my file"', self.crashcheck(script, 1, "--drop fence:prepare"))


if __name__ == "__main__":
    unittest.main()
