"""What the checks of all the labs share."""

import argparse
import json
import os
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

Json = Any

LABS = Path(__file__).resolve().parents[1]


class CannotCheck(Exception):
    """Says why, and what to do."""


class Verdict(NamedTuple):
    question: str
    is_right: bool | None  # None until it has been answered.
    hint: str

    def __str__(self) -> str:
        if self.is_right:
            return f"right  {self.question}"
        return f"{'open ' if self.is_right is None else 'WRONG'}  {self.question}: {self.hint}"


def ask(
    answers: argparse.Namespace,
    option: str,
    question: str,
    is_right: Callable[[Any], object],
    hint: str,
) -> Verdict:
    """Judge the answer that was given with --OPTION."""
    answer = getattr(answers, option.replace("-", "_"))
    if answer is None:
        return Verdict(question, None, f"give it with --{option}")
    return Verdict(question, bool(is_right(answer)), hint)


def pmfusectl(verb: str, *arguments: str | Path) -> Json:
    """Run the program of the build folder, or else the installed one."""
    built = Path(os.environ.get("PMFUSE_BUILD_DIR", LABS.parent / "build"), "bin", "pmfusectl")
    command = [str(built) if built.exists() else "pmfusectl", verb, "--json", *arguments]
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise CannotCheck(f"cannot run pmfusectl ({error.strerror}); build it first") from error
    if done.returncode not in (0, 1) or not done.stdout:
        raise CannotCheck(done.stderr.strip() or f"pmfusectl ended with {done.returncode}")
    return json.loads(done.stdout)
