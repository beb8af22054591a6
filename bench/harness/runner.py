"""Choosing what to run, and running it in turns."""

import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from .identity import identify
from .machine import LoadMeter
from .process import BenchError, output_of
from .results import Run
from .suite import Job, Suite
from .systems import System
from .target import Pick
from .testbed import Testbed


@dataclass(frozen=True)
class Choice:
    suites: Sequence[Suite]  # Run whole.
    picks: Sequence[Pick]  # Figures that the chosen targets need from any suite.
    systems: Sequence[System]
    repeats: int | None


@dataclass(frozen=True)
class Turn:
    suite: Suite
    job: Job
    system: System
    repeat: int = 0

    def name(self) -> str:
        details = [f"{name}={value}" for name, value in self.job.parameters.items()]
        if len(self.job.workloads) == 1 and self.job.workloads[0] != self.suite.name:
            details.insert(0, self.job.workloads[0])
        return " ".join([self.suite.name, *details, "on", self.system.name])


def workloads_wanted(turn: Turn, choice: Choice) -> tuple[str, ...]:
    if turn.suite in choice.suites:
        return turn.job.workloads
    needed = {
        turn.suite.workload_of(pick.operation)
        for pick in choice.picks
        if (pick.suite, pick.system) == (turn.suite.name, turn.system.name)
        and pick.fits(turn.job.parameters)
    }
    return tuple(workload for workload in turn.job.workloads if workload in needed)


def repeats_of(suite: Suite, testbed: Testbed, choice: Choice) -> int:
    if suite.runs_once:
        return 1
    scale = testbed.scale
    return choice.repeats or (scale.survey_repeats if suite.is_survey else scale.repeats)


def plan_turns(suites: Sequence[Suite], testbed: Testbed, choice: Choice, run: Run) -> list[Turn]:
    """Each repeat goes through all the systems, so that drift in the machine falls on all alike.
    Every second one goes backwards, so that none always follows the same one.
    What cannot run is noted in `run`."""
    built_in = output_of([testbed.programs / "pmfuse-bench", "--list"])
    turns = []
    for suite in suites:
        one_repeat = []
        for job in suite.jobs(testbed):
            for system in filter(job.runs_on, filter(suite.includes, choice.systems)):
                workloads = workloads_wanted(Turn(suite, job, system), choice)
                if not workloads:
                    continue
                if reason := system.why_unavailable(testbed, built_in):
                    run.skipped[system.name] = reason
                elif job.why_unavailable:
                    run.skipped[f"{suite.name} ({job.workloads[0]})"] = job.why_unavailable
                else:
                    one_repeat.append(Turn(suite, replace(job, workloads=workloads), system))
        for repeat in range(repeats_of(suite, testbed, choice)):
            turns += [
                replace(turn, repeat=repeat)
                for turn in one_repeat
                if repeat == 0 or not turn.job.runs_once
            ]
            one_repeat.reverse()
    return turns


def show_progress(text: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\033[K{text}", end="", file=sys.stderr, flush=True)
    elif text:
        print(text, file=sys.stderr, flush=True)


def take_turns(turns: Sequence[Turn], testbed: Testbed, run: Run) -> None:
    """A job that fails on a system is noted and not repeated there, and the rest go on."""
    start, load = time.monotonic(), LoadMeter()
    try:
        for number, turn in enumerate(turns, 1):
            if turn.name() in run.failures:
                continue
            minutes, seconds = divmod(int(time.monotonic() - start), 60)
            show_progress(f"[{number}/{len(turns)} {minutes}:{seconds:02}] {turn.name()}")
            try:
                adapted = turn.system.adapt(testbed)
                if turn.system.name not in run.systems:
                    run.systems[turn.system.name] = identify(turn.system, adapted)
                samples = turn.job.run(adapted, turn.system, turn.job.workloads)
            except (BenchError, OSError) as error:
                run.failures[turn.name()] = str(error)
                continue
            for sample in samples:
                sample.suite, sample.system = turn.suite.name, turn.system.name
                sample.repeat = turn.repeat
                sample.parameters = {**sample.parameters, **turn.job.parameters}
            run.samples += samples
    finally:
        run.seconds = time.monotonic() - start
        run.machine["other_load"] = f"{load.cpus():.2f}"
        show_progress("")
