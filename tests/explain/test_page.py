"""The page of pmfusectl explain, in Chromium."""

import json
import re
import unittest
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from programs import HOSTILE_SCRIPT, SOURCE, ProgramTest


class PageTest(ProgramTest):
    def walk(self, script: bytes) -> Any:
        page = self.shell("pmfusectl explain - --html -", stdin=script)
        walker = Path(__file__).with_name("walk_page.js").read_text()
        (self.folder / "page.html").write_text(f"{page}<script>{walker}</script>")
        # Chromium's sandbox does not start under root.
        dump = self.shell(
            "chromium --headless --no-sandbox --disable-background-networking"
            " --user-data-dir=profile --window-size=1400,900 --dump-dom page.html 2>chromium.log"
        )
        seen = json.loads(unquote(re.findall("<title>(.*?)</title>", dump)[0]))
        self.assertEqual(seen["problems"], [])
        explanation = json.loads(self.shell("pmfusectl explain - --json", stdin=script))
        self.assertEqual(seen["events"], sum(len(step["events"]) for step in explanation["steps"]))
        return seen

    def test_buttons_and_keys_step_through_it(self) -> None:
        seen = self.walk((SOURCE / "labs/replace.txt").read_bytes())
        self.assertEqual(seen["marks"], ["arrow", "dirty", "durable", "flushed"])
        self.assertEqual(
            seen["keys"],
            [
                "1 create notes",
                "1 create notes",
                "store inode(notes).header",
                "create notes: done",
                "fence commit",
                "write notes 100: done",
                "persist: done",
            ],
        )
        self.assertEqual(seen["address"], "#3")
        self.assertEqual(seen["tree"], "notes (5000 bytes from step 5)")
        for event, lesson in [
            ("store inode(notes).twins[0]", "two copies of its attributes"),
            ("store inode(notes).selector", "names the current twin"),
            ("store intent.checksum", "seals the intent"),
            ("fence intent", "A mount would replay it"),
        ]:
            self.assertIn(lesson, seen["lessons"][event])
        heading, records = seen["panels"]["fence commit"]
        self.assertEqual(heading, "After step 2, a real mount can leave")
        self.assertRegex(records, "create notes✓ committed.*write notes 100pending")
        self.assertNotIn("committed", seen["panels"]["fence prepare"][1])
        self.assertIn("null ⇒ node(tmp)", seen["replays"][0])
        self.assertEqual(
            seen["allowed"]["create tmp: done"],
            ["notes (100 bytes from step 2)", "notes (100 bytes from step 2), tmp"],
        )

    def test_names_stay_text(self) -> None:
        seen = self.walk(HOSTILE_SCRIPT)
        self.assertEqual(seen["elements"], 3)  # The explanation, the page's code, and the walker.
        for name in "<img src=x onerror=h()>", "</script><script>h()<", "<!--'\"&amp;", "文件":
            self.assertIn(f"entry({name})", seen["titles"])
            self.assertIn(name, seen["tree"])
        self.assertIn(r"entry(\xff\x1b[2J)", seen["titles"])


if __name__ == "__main__":
    unittest.main()
