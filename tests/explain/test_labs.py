"""The labs of docs/labs.md, with right answers and wrong ones. Lab 5 is in tests/crashtest."""

import json
import re
import sys
import unittest

from programs import MANUAL, SOURCE, ProgramTest, documented_scripts

sys.path.append(str(SOURCE / "labs"))
from checks.traces import FENCE_VERBS, ROUND_RECORDS, create_answers, fence_answers


def command_in_manual(pattern: str) -> str:
    found = re.search(pattern, (SOURCE / "docs/labs.md").read_text(), re.DOTALL | re.MULTILINE)
    assert found, pattern
    return found[0]


class LabsTest(ProgramTest):
    def verdicts(self, arguments: str) -> str:
        """A letter for each answer: r if it is right, W if it is wrong, and o if it is open."""
        output = self.shell(f"labs/check {arguments} || echo status $?")
        letters = "".join(
            word[0] for word in re.findall("^(right|WRONG|open) ", output, re.MULTILINE)
        )
        self.assertEqual(
            re.findall(r"status (\d+)$", output), ["1"] * (set(letters) != {"r"}), output
        )
        return letters

    def script(self, text: str) -> str:
        (self.folder / "mine.txt").write_text(text)
        return "mine.txt"

    def test_create(self) -> None:
        def check(fences: int, word: str, leak: int) -> str:
            store = f"'entry(inbox).next.{word}'"
            return self.verdicts(f"create --fences {fences} --store {store} --leak {leak}")

        self.assertEqual(check(5, "durable", 12800), "rrr")
        self.assertEqual(check(7, "latest", 576), "WWW")

    def test_fence(self) -> None:
        report = self.shell(command_in_manual(r"^pmfusectl crashcheck .*?$"), status=1)
        fence = report.split("The power is cut before the ")[1].split()[0]
        byte = int(report.split("but byte ")[1].split()[0])
        solution = self.script("mkdir d; persist; create a; persist")
        right = f"fence --cut-before {fence} --byte {byte}"
        self.assertEqual(self.verdicts(f"{right} {solution}"), "rrr")
        self.assertEqual(self.verdicts(f"{right} labs/fence.txt"), "rrW")
        wrong = f"fence --cut-before streamed-data --byte {byte + 1}"
        self.assertEqual(self.verdicts(f"{wrong} {solution}"), "WWr")
        self.assertEqual(self.verdicts(f"fence {self.script('chmod / 700')}"), "ooW")

    def test_fence_takes_the_spelling_of_drop_and_its_hints_quote_the_report(self) -> None:
        self.assertEqual(self.verdicts(f"fence --cut-before fence:{fence_answers()[0]}"), "roo")
        report = self.shell(command_in_manual(r"^pmfusectl crashcheck .*?$"), status=1)
        hints = self.shell("labs/check fence --cut-before commit --byte 0", status=1)
        for line in "The power is cut before ", "but byte ":
            self.assertIn(line, report)
            self.assertIn(line, hints)

    def test_the_manual_makes_a_page_of_the_rename(self) -> None:
        self.shell(command_in_manual(r"^cp labs/rename.*?$"))
        self.shell(command_in_manual(r"^pmfusectl explain my-rename.txt --html.*?$"))
        self.assertTrue((self.folder / "my-rename.html").exists())

    def test_rename(self) -> None:
        self.assertEqual(self.verdicts("rename labs/rename.txt"), "rWW")
        for text, expected in [
            ("mkdir d; create a; persist; rename a d/b; persist", "rrr"),
            (
                "mkdir d; create d/a; write d/a 9; link d/a c; persist; rename /d/a b; persist",
                "rrr",
            ),
            ("mkdir d; create a; rename a d/b; persist", "W"),
            ("create a; persist; mkdir d; persist", "W"),
            ("persist", "W"),
        ]:
            with self.subTest(text):
                self.assertEqual(self.verdicts(f"rename {self.script(text)}"), expected)
        mistake = self.shell(f"labs/check rename {self.script('mv a b')}", status=2)
        self.assertIn("mine.txt:1: there is no command 'mv'", mistake)

    def results(self, name: str, rows: list[tuple[str, str, float, float, float, float]]) -> None:
        """Each row has a system, an operation, and for one of them the nanoseconds of the call and
        of the drain, the lines and the fences."""
        lines = [
            {"system": system, "operation": operation, "operations": 1000}
            | {"call_seconds": call / 1e6, "drain_seconds": drain / 1e6}
            | {"flushed_lines": 1000 * flushed, "streamed_bytes": 0, "fences": 1000 * fences}
            for system, operation, call, drain, flushed, fences in rows
        ]
        (self.folder / name).write_text("\n".join(map(json.dumps, lines)))

    def flush_results(self, delay: int, *stalls: int) -> None:
        """A repeat for each of `stalls`, the time that other work has added to it."""
        rows = [("pmemobj", "rename", 3000 + 17 * delay + stall, 0, 17, 9) for stall in stalls]
        rows += [("engine", "rename", 800 + stall, 100 + 5 * delay, 5, 1) for stall in stalls]
        self.results(f"flush-{delay}.json", rows)

    def test_flush_with_known_slopes(self) -> None:
        self.flush_results(0, 0)
        self.flush_results(1000, 9000, 0, 7000)
        check = "flush flush-*.json"
        self.assertEqual(self.verdicts(check), "ooo")
        self.assertRegex(self.shell(f"labs/check {check}", 1), r"\n +1000 +20000 +5900 +800\nopen")
        self.assertEqual(self.verdicts(f"{check} --pmemobj 16 --engine 5 --engine-call 0"), "rrr")
        self.assertEqual(self.verdicts(f"{check} --pmemobj 8 --engine 0 --engine-call 5"), "WWW")
        self.shell("echo hello >flush-5.json; touch flush-6.json")
        self.results("flush-7.json", [("engine", "rename", 1, 1, 1, 1)])
        for files, message in [
            ("flush-0.json", "two different delays"),
            ("flush-0.json flush-5.json", "not the output of pmfuse-bench"),
            ("flush-0.json flush-6.json", "is empty"),
            ("flush-0.json flush-7.json", "no rename on 'pmemobj'"),
            ("flush-0.json flush-9.json", "cannot read"),
            ("labs/create.txt", "name each file after its delay"),
        ]:
            self.assertIn(message, self.shell(f"labs/check flush {files}", status=2))

    def test_flush_on_a_busy_machine(self) -> None:
        for delay, stall in (0, 20000), (400, 0), (800, 8000):
            self.flush_results(delay, stall)
        check = "flush flush-*.json"
        self.assertIn("probably busy", self.shell(f"labs/check {check}", status=1))
        self.assertEqual(self.verdicts(f"{check} --pmemobj 17 --engine 5 --engine-call 0"), "rrr")
        self.assertEqual(self.verdicts(f"{check} --pmemobj 2 --engine 25 --engine-call=-15"), "rrr")
        self.assertEqual(self.verdicts(f"{check} --pmemobj 8 --engine 0 --engine-call 5"), "WWW")

    def test_flush_takes_a_count_from_another_run(self) -> None:
        for delay in 0, 800:
            rows = [("pmemobj", "rename", 3000 + 17 * delay, 0, 17, 9)]
            rows += [("engine", "rename", 800, 2 * delay + n, n, 1) for n in (3, 7)]
            self.results(f"flush-{delay}.json", rows)
        for slope, expected in (0.5, "oWo"), (4.59, "oro"), (7.5, "oro"), (9, "oWo"):
            self.assertEqual(self.verdicts(f"flush flush-*.json --engine {slope}"), expected)

    def test_commit(self) -> None:
        solution = self.script(
            "create a; create b; create c; create d; persist;"
            "chmod a 600; chmod b 600; chmod c 600; chmod d 600; persist"
        )
        self.assertEqual(self.verdicts(f"commit --ordered 6 --batched 4 {solution}"), "rrr")
        self.assertEqual(self.verdicts("commit labs/commit.txt"), "ooW")
        self.assertEqual(self.verdicts(f"commit --batched 6 {self.script('persist')}"), "oWW")

    def test_modes(self) -> None:
        rows = [
            ("engine-ordered", "rename", 900, 2100, 8, 4),
            ("engine", "rename", 900, 100, 4, 0.05),
        ]
        self.results("modes.json", [*rows, ("engine", "rename", 9000, 100, 4, 0.5)])
        self.assertEqual(self.verdicts("modes modes.json --slowdown 3 --round 80"), "rr")
        self.assertEqual(self.verdicts("modes modes.json --slowdown 1 --round 20"), "WW")

    def test_the_benchmarks_of_the_manual_give_tables(self) -> None:
        """No time is judged, so one repeat will do."""

        def run_once(pattern: str) -> None:
            command = command_in_manual(pattern).replace("--data 8M", "--data 1M")
            self.shell(re.sub(r"--repeats \d+", "--repeats 1", command))

        run_once(r"^for delay.*?^done")
        table = self.shell("labs/check flush flush-*.json", status=1)
        self.assertEqual(re.findall(r"(?m)^ +(\d+)(?: +\d+){3}$", table), ["0", "400", "800"])
        run_once(r"^pmfuse-bench rename append.*?json$")
        table = self.shell("labs/check modes modes.json", status=1)
        rows = re.findall(r"(?m)^(\S+) +(?:ordered|batched)(?: +[\d.]+){3}$", table)
        self.assertEqual(rows, ["rename"] * 2 + ["append"] * 2 + ["append-fsync"] * 2)

    def test_the_manual_prints_no_answer(self) -> None:
        """Small numbers are everywhere, so the counts of fences cannot be looked for."""
        _, store, leak = create_answers()
        fence, byte = fence_answers()
        answers = [
            re.escape(store),
            rf"\b({leak}|{leak:,}) +bytes",
            rf"before the `?{fence}`? fence",
            rf"\bbyte {byte}\b",
        ]
        for page in MANUAL:
            found = re.findall("|".join(answers), " ".join(page.read_text().split()))
            self.assertEqual(found, [], page)

    def test_no_script_that_students_are_given_solves_a_lab(self) -> None:
        """Each lab's own script is tried above. Of the rest, those of the right form are run."""
        own = {(SOURCE / f"labs/{lab}.txt").read_text() for lab in ("fence", "rename", "commit")}
        for text in set(documented_scripts()) - own:
            verbs = re.findall(r"(?m)(?:^|;) *(\w+)", re.sub("#.*", "", text))
            for lab, has_the_form in [
                ("fence", set(verbs) <= set(FENCE_VERBS)),
                ("rename", verbs[-2:] == ["rename", "persist"]),
                ("commit", len(verbs) > ROUND_RECORDS and verbs[-1] == "persist"),
            ]:
                if has_the_form:
                    self.assertIn("W", self.verdicts(f"{lab} {self.script(text)}"), text)


if __name__ == "__main__":
    unittest.main()
