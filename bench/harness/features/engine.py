"""The engine in process: slow flushes, large directories, threads and split writes."""

from ..charts import (
    MIB_PER_SECOND,
    MICROSECONDS,
    MILLISECONDS,
    PER_OPERATION,
    THOUSANDS_PER_SECOND,
    Chart,
)
from ..results import BANDWIDTH, RATE, TIME
from ..scales import KIB, MIB, Scale
from ..suite import IN_PROCESS, Job, Suite, bench, only, thread_list
from ..target import Check, Pick, Target, across
from ..testbed import Testbed
from .calls import CALLS_OF, METADATA, METADATA_WORKLOADS

DELAY = "flush_delay_ns"


def flush(testbed: Testbed) -> list[Job]:
    """Each pass is shorter than the backlog and is drained before the next, so no call waits."""
    files, rounds = min(testbed.scale.files, 2000), 5 * testbed.scale.rounds
    return [
        bench(
            testbed,
            METADATA_WORKLOADS,
            labels={"flush_delay_ns": delay},
            flush_delay=delay,
            files=files,
            rounds=rounds,
        )
        for delay in testbed.scale.flush_delays_ns
    ]


def directory(testbed: Testbed) -> list[Job]:
    small, large = testbed.scale.few_files, testbed.scale.many_files
    return [
        bench(
            testbed,
            ("filetest", "stat"),
            "--latency",
            labels={"files": files},
            files=files,
            rounds=rounds,
        )
        for files, rounds in ((small, 10), (large, 1))
    ]


def scaling(testbed: Testbed) -> list[Job]:
    """Each thread does as much as a lone one does."""
    scale = testbed.scale
    return [
        bench(
            testbed,
            (*METADATA_WORKLOADS, "overwrite-shared"),
            labels={"threads": threads},
            threads=threads,
            files=threads * scale.files,
            data=threads * min(scale.data_bytes, scale.pool_bytes // 2 // max(2, *testbed.threads)),
            rounds=3 * scale.rounds,
        )
        for threads in sorted({1, 2, *testbed.threads})
    ]


def write_split(testbed: Testbed) -> list[Job]:
    return [
        bench(
            testbed,
            ("append",),
            labels={"write_split": split, "block_bytes": block},
            options=f"write_split={split}",
            block=block,
            threads=thread_list(testbed),
        )
        for block in (4 * KIB, MIB)
        for split in ("off", "adaptive", "256", "512")
    ]


SUITES = (
    Suite(
        "flush",
        "Metadata calls with time added to each flush",
        flush,
        only(*IN_PROCESS),
        (
            Chart("Time per call", TIME, MICROSECONDS, x=DELAY, linear=True),
            Chart("Rate with the final drain", RATE, THOUSANDS_PER_SECOND, x=DELAY, linear=True),
            Chart("Lines flushed", "flushed_lines", PER_OPERATION, x=DELAY, linear=True),
            Chart("Fences", "fences", PER_OPERATION, x=DELAY, linear=True),
            Chart("Bytes written", "written_bytes", PER_OPERATION, x=DELAY, linear=True),
        ),
        operations=CALLS_OF,
    ),
    Suite(
        "directory",
        "A large directory against a small one",
        directory,
        only("engine"),
        (
            Chart("Time per call", TIME, MICROSECONDS, series_by="files"),
            Chart("The slowest call", "slowest_call_seconds", MILLISECONDS, series_by="files"),
        ),
        operations=CALLS_OF,
    ),
    Suite(
        "scaling",
        "Threads in private directories, or on separate ranges of one file",
        scaling,
        only(*IN_PROCESS),
        (Chart("Rate with the final drain", RATE, THOUSANDS_PER_SECOND, x="threads", linear=True),),
        operations=CALLS_OF,
    ),
    Suite(
        "write-split",
        "Appends under each write_split, which can gain only on Optane",
        write_split,
        only("engine"),
        (
            Chart(
                "Bandwidth with the final drain",
                BANDWIDTH,
                MIB_PER_SECOND,
                x="threads",
                panel_by="block_bytes",
                series_by="write_split",
                linear=True,
            ),
        ),
        is_survey=True,
    ),
)


def targets(scale: Scale) -> list[Target]:
    growth = ("files", scale.many_files, scale.few_files)
    large = Pick("directory", "engine", "create", {"files": scale.many_files})
    return [
        Target(
            "slow-flush",
            "A slow flush does not slow a metadata call while the backlog has room",
            across("flush", "engine", METADATA, TIME, ("flush_delay_ns", 800, 0), "at most", 1.1),
        ),
        Target(
            "large-directory",
            "A large directory costs little more per call, and grows without a stall",
            [
                *across(
                    "directory", "engine", ("create", "stat", "unlink"), TIME, growth, "at most", 2
                ),
                # Rehashing a whole table in one call would take several percent.
                Check(
                    "the slowest create against all of them together",
                    "slowest_call_share",
                    large,
                    None,
                    "at most",
                    0.01,
                ),
            ],
        ),
        Target(
            "two-threads",
            "Persisting inline, two threads do nearly twice the work of one",
            across(
                "scaling",
                "engine-sync",
                (*METADATA, "overwrite-shared"),
                RATE,
                ("threads", 2, 1),
                "at least",
                1.7,
            ),
        ),
    ]
