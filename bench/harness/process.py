"""Running other programs, so that none outlives the run or fails in silence."""

import os
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

SOURCE_DIR = Path(__file__).resolve().parents[2]
TIMEOUT_SECONDS = 1800
GRACE_SECONDS = 60
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

Command = Sequence[str | int | float | Path]


class BenchError(Exception):
    """Something that the user can read and act on."""


def words_of(command: Command) -> list[str]:
    return [str(word) for word in command]


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Puts off a stop signal, so that a child is not lost between its start and its clean-up."""
    caught: list[int] = []
    handlers = [signal.signal(each, lambda got, _: caught.append(got)) for each in STOP_SIGNALS]
    try:
        yield
    finally:
        for number, handler in zip(STOP_SIGNALS, handlers, strict=True):
            signal.signal(number, handler)
        for got in caught:
            signal.raise_signal(got)


def stop(process: "subprocess.Popen[str]") -> None:
    """Ends a child that leads its own process group, after a chance to clean up."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        if process.poll() is None:
            os.killpg(process.pid, number)
            with suppress(subprocess.TimeoutExpired):
                process.wait(GRACE_SECONDS)


def output_of(
    command: Command,
    *,
    stdin: str = "",
    environment: Mapping[str, str] | None = None,
    directory: Path | None = None,
    timeout: float | None = TIMEOUT_SECONDS,
    show_errors: bool = False,
) -> str:
    """Returns what the command prints, if it succeeds."""
    name = Path(str(command[0])).name
    with subprocess.Popen(
        words_of(command),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=None if show_errors else subprocess.PIPE,
        cwd=directory,
        env={**os.environ, **(environment or {})},
        text=True,
        errors="replace",
        start_new_session=True,  # Ctrl-C comes here, and things are stopped in order.
    ) as process:
        try:
            output, errors = process.communicate(stdin, timeout)
        except subprocess.TimeoutExpired as error:
            raise BenchError(f"{name} had not finished after {timeout} s") from error
        finally:
            stop(process)
    if process.returncode != 0:
        said = (errors or output).strip()[-2000:]
        raise BenchError(f"{name} failed with status {process.returncode}: {said}")
    return output
