"""Lab 5: the student's program, with no crash, under crashtest, and by the rules of POSIX."""

import argparse
import shlex
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from checks import posix
from checks.common import LABS, CannotCheck, Verdict, pmfusectl

PAYMENTS = 3
SECONDS_MAX = 120  # For a program that hangs.


def run(folder: Path, *command: str) -> str:
    """Return what the command prints, or how it failed."""
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=SECONDS_MAX,
        )
    except OSError as error:
        raise CannotCheck(
            f"cannot run {command[0]}: {error.strerror}; it must exist, and be executable"
        ) from error
    except subprocess.TimeoutExpired as error:
        raise CannotCheck(f"{shlex.join(command)} does not end") from error
    if done.returncode == 0:
        return done.stdout
    return f"status {done.returncode}: {done.stderr.strip().rsplit(chr(10), 1)[-1]}"


def check_without_crash(program: str, scratch: Path) -> Verdict:
    """Both folders are opened first, so a program that keeps its money elsewhere fails."""
    question = "it works when the power stays on"
    for name in "used", "unused":
        (scratch / name).mkdir()
    for name, words, expected in [
        ("used", "open", ""),
        ("unused", "open", ""),
        ("used", "pay 2", "paid paid"),
        ("used", "pay 1", "paid"),
        ("used", "show", "70 30"),
        ("unused", "show", "100 0"),
    ]:
        printed = " ".join(run(scratch / name, program, *words.split()).split())
        if printed != expected:
            return Verdict(question, False, f"'{words}' must print {expected!r}, not {printed!r}")
    return Verdict(question, True, "")


def check_under_crashtest(program: str, scratch: Path) -> Verdict:
    # With such long limits, a busy machine cannot change the verdict.
    report = pmfusectl(
        "crashtest",
        *("--persist-delay", "3600000", "--time-limit", "3600", "--timeout", str(SECONDS_MAX)),
        *("--keep", str(scratch / "failed"), "-o", "size=8M"),
        *("--setup", shlex.join([program, "open"])),
        *("--check", shlex.join([str(LABS / "audit"), program])),
        *("--", program, "pay", str(PAYMENTS)),
    )
    said = (report["failure"] or {}).get("check_output", "").strip().splitlines() or [""]
    return Verdict(
        "it survives every power cut on pmfuse",
        report["failure"] is None,
        f"after one, labs/audit says: {said[-1]}",
    )


def check_bank(answers: argparse.Namespace) -> Iterator[Verdict]:
    program = str(answers.program.absolute())
    with tempfile.TemporaryDirectory(prefix="pmfuse-lab.") as name:
        scratch = Path(name).resolve()
        for check in check_without_crash, check_under_crashtest:
            verdict = check(program, scratch)
            yield verdict
            if not verdict.is_right:
                return
        risk = posix.first_risk([program, "pay", str(PAYMENTS)], scratch / "unused", "paid")
        yield Verdict("it asks for all that POSIX requires", risk is None, risk or "")
