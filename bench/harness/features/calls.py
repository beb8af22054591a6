"""Single calls and large transfers, on every system."""

from dataclasses import replace

from ..charts import MIB_PER_SECOND, MICROSECONDS, Chart
from ..results import BANDWIDTH, DRAINED_TIME, RATE, TIME
from ..scales import Scale
from ..suite import LIBRARIES, Job, Suite, bench, file_systems, with_direct_access
from ..target import Target, versus
from ..testbed import Testbed

METADATA_WORKLOADS = ("filetest", "dirtest", "rename")
METADATA = ("create", "unlink", "mkdir", "rmdir", "rename")
CALLS_OF = {"filetest": ("create", "unlink"), "dirtest": ("mkdir", "rmdir")}
STREAMS = ("stream-write", "stream-read")


def calls(testbed: Testbed) -> list[Job]:
    data = ("append", "overwrite", "append-fsync", "read")
    return [bench(testbed, (*METADATA_WORKLOADS, "stat", *data))]


def stream(testbed: Testbed) -> list[Job]:
    return [bench(testbed, ("stream",), rounds=3 * testbed.scale.rounds)]


def latency(testbed: Testbed) -> list[Job]:
    return [
        bench(testbed, METADATA_WORKLOADS[:2], "--latency", rounds=testbed.scale.latency_rounds)
    ]


SUITES = (
    Suite(
        "calls",
        "One kind of call at a time, on one thread; data moves in blocks of 4 KiB",
        calls,
        lambda system: (
            file_systems(system)
            or system.name in (*LIBRARIES, "pmfuse-batched")
            or system.name == "preload"
        ),
        (
            Chart("Time per call", TIME, MICROSECONDS),
            Chart(
                "Time per call with the final drain", DRAINED_TIME, MICROSECONDS, is_headline=True
            ),
        ),
        has_twins=True,
        operations=CALLS_OF,
    ),
    Suite(
        "stream",
        "Sequential writes and uncached reads of 1 MiB",
        stream,
        lambda system: system.name != "floor",
        (Chart("Bandwidth with the final drain", BANDWIDTH, MIB_PER_SECOND),),
        has_twins=True,
        operations={"stream": STREAMS},
    ),
    Suite(
        "latency",
        "filetest and dirtest, with each call timed",
        latency,
        with_direct_access,
        (Chart("Latency", TIME, MICROSECONDS, distribution=True),),
        is_survey=True,
    ),
)


def targets(_: Scale) -> list[Target]:
    mounted = (*METADATA, "append", "overwrite", "append-fsync")
    return [
        Target(
            "mount-calls",
            "Through the mount, calls are close to the floor and faster than bindfs",
            versus("calls", "pmfuse", mounted, TIME, "floor", "at most", 1.1)
            + versus("calls", "pmfuse", mounted, TIME, "bindfs", "below", 1),
        ),
        Target(
            "mount-cached",
            "Through the mount, cached calls are close to tmpfs",
            versus("calls", "pmfuse", ("stat", "read"), TIME, "tmpfs", "at most", 1.2),
        ),
        Target(
            "mount-stream",
            "Through the mount, large transfers are close to a floor that copies the same bytes",
            versus("stream", "pmfuse", STREAMS, BANDWIDTH, "floor-copy", "at least", 0.7),
        ),
        Target(
            "engine-metadata",
            "In process, metadata calls outrun tmpfs and libpmemobj, drain included",
            versus("calls", "engine", METADATA, RATE, "tmpfs", "at least", 8)
            + versus("calls", "engine", METADATA, RATE, "pmemobj", "at least", 3),
        ),
        Target(
            "engine-data",
            "In process, data outruns tmpfs, and with checksums off is close to a bare copy",
            versus("calls", "engine", ("append",), RATE, "tmpfs", "at least", 3)
            + versus("calls", "engine", ("read",), RATE, "tmpfs", "at least", 2)
            + [
                replace(check, label=f"{check.label}, with checksums off")
                for check in versus(
                    "stream", "engine-no-sums", STREAMS[:1], BANDWIDTH, "bare-copy", "at least", 0.9
                )
            ],
        ),
    ]
