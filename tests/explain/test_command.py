"""pmfusectl explain, as a user runs it."""

import json
import re
import unittest

from programs import HOSTILE_SCRIPT, SOURCE, ProgramTest


class CommandTest(ProgramTest):
    def test_the_manual_shows_what_it_prints(self) -> None:
        def unnumbered(text: str) -> str:
            """Where the allocator puts things is its own affair."""
            return re.sub(r"map\[[\d.]+\] +", "map ", text)

        trace = self.shell("echo 'create a; persist' | pmfusectl explain -")
        self.assertIn("COMMIT POINT", trace)
        manual = (SOURCE / "docs/explain.md").read_text()
        self.assertIn(unnumbered(trace), unnumbered(manual))
        save, trees = re.findall(r"(echo 'create f.*?') .*\n```\n\n```text\n([^`]+)", manual)[0]
        self.assertIn(trees, self.shell(f"{save} | pmfusectl explain -"))

    def test_commands_in_place_of_a_file_get_a_line_that_runs_them(self) -> None:
        for arguments in "\"create 'a b'; persist\"", "create a", "--json $'create a\\npersist'":
            with self.subTest(arguments):
                advice = self.shell(f"pmfusectl explain {arguments}", status=2).splitlines()[-1]
                self.assertRegex(self.shell(advice), "^1  create ('a b'|a)\n")
        for arguments, hint in ("touch a", "write 'create PATH'"), ("'create a && sync'", "';'"):
            advice = self.shell(f"pmfusectl explain {arguments}", status=2)
            self.assertIn(hint, advice)
            self.assertIn("echo COMMANDS... |", advice)
        self.assertNotIn("\x1b", self.shell("pmfusectl explain $'create \\e[2J'", status=2))
        self.assertIn("1  mkdir d", self.shell("echo mkdir d >persist; pmfusectl explain persist"))
        self.assertIn("$(cat FILE)", self.shell("pmfusectl crashcheck --script labs/fence.txt", 2))

    def test_sync_is_not_passed_off_as_the_system_call(self) -> None:
        self.assertIn("sync(2) does not wait", self.shell("echo sync | pmfusectl explain -"))

    def test_a_record_is_committed_from_its_commit_point_on(self) -> None:
        two_intents = "mkdir d; mkdir e; create f; persist; mkdir d/a; mkdir e/a; chmod f 600"
        for script, options, expected in [
            ("create a; write a 9000", "", [[1], [1, 2]]),
            ("create a; write a 9000", "--commit batched", [[1, 2]]),
            ("create a; write a 9000", "--drop fence:commit", [[2]]),
            ("create a; create b; create c", "", [[1], [1, 2], [1, 2, 3]]),
            (two_intents, "", [[6], [4, 6], [4, 5, 6]]),
        ]:
            with self.subTest(script=script, options=options):
                command = f"echo '{script}; persist' | pmfusectl explain - --json {options}"
                events = json.loads(self.shell(f"{command} || true"))["steps"][-1]["events"]
                at_points = [event["committed"] for event in events if event["commit_point"]]
                self.assertEqual(at_points, expected)
                so_far = []
                for event in events[:-1]:
                    so_far = event["committed"] if event["commit_point"] else so_far
                    self.assertEqual(event["committed"], so_far)

    def test_every_run_gives_the_same(self) -> None:
        for form in "", "--json", "--html -":
            first = self.shell(f"pmfusectl explain labs/replace.txt {form}")
            again = self.shell(f"TZ=Asia/Tokyo pmfusectl explain - {form} <labs/replace.txt")
            self.assertEqual(first, again)

    def test_names_cannot_reach_the_terminal(self) -> None:
        trace = self.shell("pmfusectl explain -", stdin=HOSTILE_SCRIPT)
        self.assertIn(r"entry(\xff\x1b[2J)", trace)
        self.assertIn("entry(文件)", trace)
        self.assertNotRegex(trace, "[\x1b\u2028]")

    def test_the_page_holds_the_explanation_and_needs_nothing_else(self) -> None:
        told = self.shell("pmfusectl explain - --html page.html", stdin=HOSTILE_SCRIPT)
        self.assertEqual(told, "Wrote page.html; open it in a browser.\n")
        page = (self.folder / "page.html").read_text()
        before, explanation, after = re.split(r'(?<="application/json">)([^<]*)', page)
        expected = self.shell("pmfusectl explain - --json", stdin=HOSTILE_SCRIPT)
        self.assertEqual(json.loads(explanation), json.loads(expected))
        self.assertNotRegex(before + after, r"src=|href=|url\(|@import|innerHTML|/\*[A-Z]+\*/")

    def test_a_broken_contract_is_status_1(self) -> None:
        trace = self.shell("pmfusectl explain labs/fence.txt --drop fence:prepare", status=1)
        self.assertRegex(trace, r"(?s)prepare +LEFT OUT.*<== BROKEN.*broken without fence:prepare")

    def test_a_mistake_prints_no_trace_and_spares_the_page(self) -> None:
        self.shell("echo old >page.html; printf 'create a\\nrmdir a' >s.txt")
        told = self.shell("pmfusectl explain s.txt --html page.html", status=2)
        self.assertEqual(told, "s.txt:2: rmdir a: Not a directory\n")
        self.assertEqual((self.folder / "page.html").read_text(), "old\n")

    def test_refusals(self) -> None:
        self.shell("echo persist >s.txt; ln s.txt same.txt")
        for arguments, status, message in [
            ("", 2, "SCRIPT is required"),
            ("absent.txt", 2, "cannot read absent.txt: No such file"),
            ("'my notes.txt'", 2, "cannot read my notes.txt: No such file"),
            ("labs", 2, "cannot read labs: Is a directory"),
            ("/dev/zero", 2, "over 1 MiB"),
            ("s.txt --drop none", 2, "no site 'none'; the sites are: flush:"),
            ("s.txt --drop prepare", 2, "did you mean 'fence:prepare'?"),
            ("s.txt --drop retire", 2, "did you mean 'flush:retire' or 'fence:retire'?"),
            ("s.txt --html same.txt", 2, "would overwrite the script"),
            ("- --html s.txt <s.txt", 2, "would overwrite the script"),
            ("s.txt --html - --json", 2, "cannot share the output"),
            ("s.txt --html absent/page.html", 1, "cannot write absent/page.html"),
            ("s.txt >/dev/full", 1, "cannot write the output: No space"),
        ]:
            with self.subTest(arguments):
                self.assertIn(message, self.shell(f"pmfusectl explain {arguments}", status))
        self.assertEqual((self.folder / "s.txt").read_text(), "persist\n")

    def test_the_daemon_has_no_simulated_medium(self) -> None:
        """That medium, and its replay, are all that can leave out a flush or a fence."""
        self.assertIn("SimulatedMedium", self.shell('nm -C "$(command -v pmfusectl)"'))
        symbols = self.shell('nm -C "$(command -v pmfuse)"')
        self.assertIn("MappedMedium", symbols)
        self.assertNotIn("SimulatedMedium", symbols)


if __name__ == "__main__":
    unittest.main()
