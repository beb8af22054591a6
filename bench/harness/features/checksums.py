"""What checksums cost. The figures are those of other features' suites."""

from collections.abc import Sequence

from ..drivers import DB_BENCHMARKS
from ..results import DRAINED_TIME, SPACE, TIME
from ..scales import Scale
from ..target import Check, Pick, Target, versus
from .calls import METADATA, STREAMS
from .clones import SPACES
from .programs import INSERTS, OTHER_JOBS, PROCESS_JOBS
from .standard import SERVERS


def targets(_: Scale) -> list[Target]:
    # The drain counts, since it is the persister that stores new checksums.
    calls = (*METADATA, "stat", "append", "overwrite", "append-fsync", "read")
    basics = [("calls", calls, DRAINED_TIME), ("stream", STREAMS, DRAINED_TIME)]
    programs = [
        ("filebench", SERVERS, DRAINED_TIME),
        ("apps", ("transaction", *DB_BENCHMARKS, *INSERTS), TIME),
    ]
    unshared = ("untar", *OTHER_JOBS, *PROCESS_JOBS)  # cp makes clones, and rm removes them.
    all_jobs = ("jobs", (*unshared, "cp", "rm"), TIME)
    unshared_jobs = ("jobs", unshared, TIME)

    def checks(
        system: str, other: str, bound: float, *parts: tuple[str, Sequence[str], str]
    ) -> list[Check]:
        return [
            check
            for suite, operations, metric in parts
            for check in versus(suite, system, operations, metric, other, "at most", bound)
        ]

    return [
        Target(
            "checksums",
            "Checksums cost little through the mount, and to servers and programs under preload",
            checks("pmfuse", "pmfuse-no-sums", 1.05, *basics, all_jobs)
            + checks("preload", "preload-no-sums", 1.15, *programs, all_jobs),
        ),
        Target(
            "checksum-space",
            "Checksums and the counts of shared pages take next to no space",
            [
                *versus("clones", "pmfuse", SPACES, SPACE, "pmfuse-no-sums", "below", 1.005),
                Check(
                    "large-file and its clone: space against the file alone on pmfuse-no-sums",
                    SPACE,
                    Pick("clones", "pmfuse", "large-file-and-copy"),
                    Pick("clones", "pmfuse-no-sums", "large-file"),
                    "below",
                    1.005,
                ),
            ],
        ),
        Target(
            "no-slower",
            "With checksums off, files that share nothing are no slower than in another build",
            checks("pmfuse-no-sums", "pmfuse-other", 1, *basics, unshared_jobs)
            + checks("preload-no-sums", "preload-other", 1, *basics, *programs, unshared_jobs),
        ),
    ]
