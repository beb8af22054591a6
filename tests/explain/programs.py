"""What the tests of explain and the labs share. CTest sets PMFUSE_BUILD_DIR."""

import os
import re
import subprocess
import tempfile
import unittest
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
BIN = Path(os.environ["PMFUSE_BUILD_DIR"], "bin").resolve()
MANUAL = [SOURCE / "README.md", *SOURCE.glob("docs/*.md"), *SOURCE.glob("docs/man/*")]

# Names that would be markup, script or terminal codes if they were not kept as text.
HOSTILE_SCRIPT = b"""
create '<img src=x onerror=h()>'
mkdir '<'; create '</script><script>h()<'
create "<!--'\\"&amp;"; create '\xff\x1b[2J'
mkdir '*'; mkdir '*/*EXPLANATION*'; create '*/*EXPLANATION*/\xe2\x80\xa8'
create '\xe6\x96\x87\xe4\xbb\xb6'
persist
"""


def documented_scripts() -> list[str]:
    """Those of the manual, of --help and of the labs."""
    text = "".join(page.read_text() for page in MANUAL)
    text += subprocess.check_output([BIN / "pmfusectl", "explain", "--help"], text=True)
    scripts = set(re.findall(r"echo '([^']+)' \| \S*pmfusectl explain", text))
    scripts |= set(re.findall(r"crashcheck --script '(\w[^']+)'", text))
    scripts |= {path.read_text() for path in SOURCE.glob("labs/*.txt")}
    assert len(scripts) >= 9, scripts
    return sorted(scripts)


class ProgramTest(unittest.TestCase):
    """Runs commands in a folder of its own, where labs/ and the programs are at hand."""

    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="pmfuse-test.")))
        (self.folder / "labs").symlink_to(SOURCE / "labs")

    def shell(self, command: str, status: int = 0, stdin: bytes = b"") -> str:
        """Returns both outputs, which must be UTF-8."""
        done = subprocess.run(
            ["bash", "-e", "-c", command],
            input=stdin,
            cwd=self.folder,
            env=os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        output = done.stdout.decode()
        self.assertEqual(done.returncode, status, f"{command}\n{output}")
        return output
