"""Direct access: the C API, the preload library and Staged Lookup."""

from ..charts import MICROSECONDS, Chart
from ..results import RATE, TIME
from ..scales import Scale
from ..suite import LIBRARIES, Job, Suite, bench, only
from ..target import Check, Pick, Target, versus
from ..testbed import Testbed
from .calls import METADATA
from .programs import JOBS, OTHER_JOBS, PROCESS_JOBS, TREE_JOBS


def pivots(testbed: Testbed) -> list[Job]:
    workloads = ("stat-deep", "open-deep", "stat-random", "rename", "rename-hot", "chmod")
    return [bench(testbed, workloads, rounds=5 * testbed.scale.rounds)]


def sharing(testbed: Testbed) -> list[Job]:
    return [bench(testbed, ("share",), rounds=3 * testbed.scale.rounds)]


SUITES = (
    Suite(
        "pivots",
        "Path walks in the library, with Staged Lookup and without, and in the kernel",
        pivots,
        only("pmfuse", "tmpfs", *LIBRARIES, *(f"{name}-no-pivots" for name in LIBRARIES)),
        (Chart("Time per call", TIME, MICROSECONDS),),
    ),
    Suite(
        "sharing",
        "Creating in a directory and appending to a file, alone and beside a second process",
        sharing,
        only("direct", "tmpfs"),
        (Chart("Time per call in each process", TIME, MICROSECONDS),),
        operations={"share": ("create-alone", "create-shared", "append-alone", "append-shared")},
    ),
)


def targets(_: Scale) -> list[Target]:
    calls = (*METADATA, "append")
    apps = ("transaction", "fillsync")
    walks = ("stat-random", "rename", "rename-hot")
    places = {"library": "With a pool to itself", "direct": "In a direct coffer"}
    return [
        *(
            Target(
                f"{system}-calls",
                f"{place}, the C API outruns tmpfs, drain included",
                versus("calls", system, METADATA, RATE, "tmpfs", "at least", 5)
                + versus("calls", system, ("append",), RATE, "tmpfs", "at least", 3),
            )
            for system, place in places.items()
        ),
        Target(
            "preload-calls",
            "Under the preload library, an unmodified program's calls outrun tmpfs",
            versus("calls", "preload", calls, RATE, "tmpfs", "at least", 2),
        ),
        Target(
            "preload-apps",
            "Under the preload library, postmark and db_bench's synced writes outrun tmpfs",
            versus("apps", "preload", apps, RATE, "tmpfs", "above", 1),
        ),
        Target(
            "preload-jobs",
            "Under the preload library, whole jobs outrun tmpfs, and short ones lose little",
            versus("jobs", "preload", TREE_JOBS, TIME, "tmpfs", "at most", 0.8)
            + versus("jobs", "preload", OTHER_JOBS, TIME, "tmpfs", "at most", 1)
            + versus("jobs", "preload", PROCESS_JOBS, TIME, "pmfuse", "at most", 1.2),
        ),
        Target(
            "beside-client",
            "A client that is busy elsewhere in the coffer costs the mount's users little",
            versus(
                "jobs",
                "beside-client",
                JOBS,
                TIME,
                "pmfuse",
                "at most",
                1.1,
            ),
        ),
        Target(
            "preload-dax",
            "Under the preload library, calls and those programs outrun the DAX file systems",
            [
                check
                for other in ("ext4-dax", "xfs-dax")
                for suite, operations in (("calls", calls), ("apps", apps))
                for check in versus(suite, "preload", operations, RATE, other, "above", 1)
            ],
        ),
        Target(
            "two-processes",
            "A second process in a directory or a file adds at most half to a call's latency",
            [
                Check(
                    f"{call}: time beside a second process against alone",
                    TIME,
                    Pick("sharing", "direct", f"{call}-shared"),
                    Pick("sharing", "direct", f"{call}-alone"),
                    "at most",
                    1.5,
                )
                for call in ("create", "append")
            ],
        ),
        Target(
            "staged-lookup",
            "Pivots halve a deep stat, and cost little where they cannot help",
            [
                check
                for system in places
                for operations, bound in ((("stat-deep",), 0.53), (walks, 1.05))
                for check in versus(
                    "pivots", system, operations, TIME, f"{system}-no-pivots", "at most", bound
                )
            ],
        ),
    ]
