"""Coffers: what they isolate, and what their bounds cost."""

from functools import partial

from .. import coffer_bounds
from ..charts import MICROSECONDS, MILLISECONDS, Chart
from ..results import TIME
from ..scales import Scale
from ..suite import Job, Suite, bench, only
from ..target import Check, Pick, Target
from ..testbed import Testbed


def coffers(testbed: Testbed) -> list[Job]:
    return [bench(testbed, ("neighbour",))]


def worst_cases(_: Testbed) -> list[Job]:
    return [Job(("worst-cases",), coffer_bounds.worst_cases)]


def coffer_command(verb: str, _: Testbed) -> list[Job]:
    return [Job((verb,), partial(coffer_bounds.against_copy, verb))]


SUITES = (
    Suite(
        "coffers",
        "A 4 KiB append and its fsync, beside a neighbour that floods the same coffer or its own",
        coffers,
        only("engine", "pmfuse"),
        (
            Chart("The 99th percentile", "p99_seconds", MICROSECONDS),
            Chart("Time per call", TIME, MICROSECONDS),
        ),
        operations={"neighbour": ("fsync-one-coffer", "fsync-two-coffers")},
    ),
    Suite(
        "between-coffers",
        "chmod of small files, and mv of them within a coffer and into another",
        worst_cases,
        only("pmfuse", "preload"),
        (Chart("Time per file", TIME, MICROSECONDS),),
    ),
    Suite(
        "adopt-tree",
        "pmfusectl coffer adopt of a source tree, and cp -a of it",
        partial(coffer_command, "adopt"),
        only("pmfuse"),
        (Chart("Time", TIME, MILLISECONDS),),
        operations={"adopt": ("cp-to-adopt",)},
    ),
    Suite(
        "dissolve-tree",
        "pmfusectl coffer dissolve of a source tree, and cp -a of it",
        partial(coffer_command, "dissolve"),
        only("pmfuse"),
        (Chart("Time", TIME, MILLISECONDS),),
        operations={"dissolve": ("cp-to-dissolve",)},
    ),
)


def targets(_: Scale) -> list[Target]:
    return [
        Target(
            "coffer-fsync",
            "An fsync suffers less from a flood in another coffer than from one in its own",
            [
                Check(
                    f"{system}: 99th percentile in two coffers against one",
                    "p99_seconds",
                    Pick("coffers", system, "fsync-two-coffers"),
                    Pick("coffers", system, "fsync-one-coffer"),
                    "below",
                    1,
                )
                for system in ("engine", "pmfuse")
            ],
        ),
        Target(
            "adopt",
            "Making a coffer of a directory is no slower than copying its files",
            [
                Check(
                    "adopt: time against cp -a",
                    TIME,
                    Pick("adopt-tree", "pmfuse", "adopt"),
                    Pick("adopt-tree", "pmfuse", "cp-to-adopt"),
                    "at most",
                    1,
                )
            ],
        ),
        Target(
            "dissolve",
            "Dissolving a coffer takes a small part of the time of copying its files",
            [
                Check(
                    "dissolve: time against cp -a",
                    TIME,
                    Pick("dissolve-tree", "pmfuse", "dissolve"),
                    Pick("dissolve-tree", "pmfuse", "cp-to-dissolve"),
                    "at most",
                    0.05,
                )
            ],
        ),
    ]
