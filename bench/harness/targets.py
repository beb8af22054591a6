"""The speed that pmfuse aims for. Each check is a ratio of medians from one run."""

import operator
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from .drivers import DB_BENCHMARKS
from .results import Parameters, Run, Sample, Spread
from .scales import SCALES, Scale
from .suites import SERVERS

RELATIONS = {
    "at most": operator.le,
    "below": operator.lt,
    "at least": operator.ge,
    "above": operator.gt,
}
TREE_JOBS = ("untar", "cp", "rm")
OTHER_JOBS = ("find", "grep", "git-add", "sqlite3")
PROCESS_JOBS = ("git-status", "shell-loop", "build")
INSERTS = ("insert-delete", "insert-wal")
SPACES = ("small-files", "large-file")
KEY_VALUE = ("kv-put", "kv-get")
TOUCHES = ("map-allocated", "map-written")
COMMITS = ("lmdb-commit", "lmdb-writemap")
WORKLOAD_OF = {
    **dict.fromkeys(KEY_VALUE, "kv"),
    **dict.fromkeys(TOUCHES, "map"),
    **dict.fromkeys(COMMITS, "lmdb"),
    **dict.fromkeys((*TREE_JOBS, *OTHER_JOBS, *PROCESS_JOBS), "jobs"),
    "create": "filetest",
    "unlink": "filetest",
    "mkdir": "dirtest",
    "rmdir": "dirtest",
    "stream-write": "stream",
    "stream-read": "stream",
    "mount": "recovery",
    "idle": "footprint",
    "cp-to-adopt": "adopt",
    "transaction": "postmark",
    **dict.fromkeys(DB_BENCHMARKS, "db_bench"),
    **dict.fromkeys(INSERTS, "sqlite3"),
    **dict.fromkeys((*SPACES, "large-file-and-copy", "cp-within", "cp-across"), "clones"),
    **{f"{call}-{how}": "share" for call in ("create", "append") for how in ("alone", "shared")},
    "cp-to-dissolve": "dissolve",
    "fsync-one-coffer": "neighbour",
    "fsync-two-coffers": "neighbour",
    **dict.fromkeys(("fileserver-fresh", "fileserver-aged"), "ageing"),
    **dict.fromkeys(("top-up", "refill", "second-coffer"), "ageing"),
}
METADATA = ("create", "unlink", "mkdir", "rmdir", "rename")
TIME = "call_seconds"
SPACE = "space_bytes"
RATE = "operations_per_second"  # This and the next two count the final drain.
BANDWIDTH = "bytes_per_second"
DRAINED_TIME = "drained_seconds"
NOUNS = {TIME: "time", SPACE: "space", RATE: "rate", BANDWIDTH: "bandwidth", DRAINED_TIME: "time"}
STREAMS = ("stream-write", "stream-read")


@dataclass(frozen=True)
class Pick:
    """The samples of one figure."""

    suite: str
    system: str
    operation: str
    parameters: Parameters = field(default_factory=dict)

    @property
    def workload(self) -> str:
        return WORKLOAD_OF.get(self.operation, self.operation)

    def fits(self, parameters: Parameters) -> bool:
        return self.parameters.items() <= parameters.items()

    def by_repeat(self, samples: Sequence[Sample], metric: str) -> dict[int, float]:
        return {
            sample.repeat: sample.metrics[metric]
            for sample in samples
            if (sample.suite, sample.system) == (self.suite, self.system)
            and sample.name == self.operation
            and self.fits(sample.parameters)
            and metric in sample.metrics  # Loaded results may be from before it was kept.
        }


@dataclass(frozen=True)
class Check:
    label: str
    metric: str
    measured: Pick
    against: Pick | None  # None if the metric is a ratio already.
    relation: str
    bound: float


@dataclass(frozen=True)
class Target:
    name: str
    summary: str
    checks: list[Check]

    def picks(self) -> list[Pick]:
        return [pick for c in self.checks for pick in (c.measured, c.against) if pick is not None]


@dataclass(frozen=True)
class Verdict:
    target: str
    check: str
    relation: str
    bound: float
    status: str  # "met", "missed" or "not measured".
    ratio: float | None = None
    least: float | None = None  # These two are the extremes of the ratios within a repeat.
    most: float | None = None


def versus(
    suite: str,
    system: str,
    operations: Sequence[str],
    metric: str,
    other: str,
    relation: str,
    bound: float,
) -> list[Check]:
    parameters = {"threads": 1} if suite == "filebench" else {}  # It has several thread counts.
    picks = [Pick(suite, system, operation, parameters) for operation in operations]
    return [
        Check(
            f"{pick.operation}: {NOUNS[metric]} against {other}",
            metric,
            pick,
            replace(pick, system=other),
            relation,
            bound,
        )
        for pick in picks
    ]


def across(
    suite: str,
    system: str,
    operations: Sequence[str],
    metric: str,
    change: tuple[str, int, int],
    relation: str,
    bound: float,
) -> list[Check]:
    """Compares a system with itself. `change` is a parameter, its value and its base value."""
    name, value, base = change
    unit = {"flush_delay_ns": "ns"}.get(name, name)
    return [
        Check(
            f"{system} {operation}: {NOUNS[metric]} with {value:,} {unit} against {base:,}",
            metric,
            Pick(suite, system, operation, {name: value}),
            Pick(suite, system, operation, {name: base}),
            relation,
            bound,
        )
        for operation in operations
    ]


def ageing_checks() -> list[Check]:
    def pick(operation: str) -> Pick:
        return Pick("ageing", "engine", operation, {"separation": "on"})

    aged, fresh = pick("fileserver-aged"), pick("fileserver-fresh")
    fills = (
        ("top-up", "all data against the raw size, after adding large files", 0.95),
        ("refill", "large files alone against the raw size", 0.95),
        ("second-coffer", "its data against what the first has free", 0.9),
    )
    return [
        Check("fileserver: rate against a fresh pool", RATE, aged, fresh, "at least", 0.9),
        *(
            Check(f"{name}: {label}", "filled_share", pick(name), None, "at least", bound)
            for name, label, bound in fills
        ),
    ]


def direct_targets() -> list[Target]:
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
                (*TREE_JOBS, *OTHER_JOBS, *PROCESS_JOBS),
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


def mmap_targets() -> list[Target]:
    def checks(operations: Sequence[str], others: Sequence[str], bound: float) -> list[Check]:
        return [
            check
            for other in others
            for check in versus("mmap", "preload", operations, TIME, other, "at most", bound)
        ]

    return [
        Target(
            "mmap-pmdk",
            "In a direct mapping, PMDK is as fast as on tmpfs with forced flushes, and on ext4-DAX",
            checks((*KEY_VALUE, "tx", "store"), ("tmpfs", "ext4-dax"), 1.05),
        ),
        Target(
            "mmap-touch",
            "Mapping a file and touching every page is no slower than on tmpfs or ext4-DAX",
            checks(TOUCHES, ("tmpfs", "ext4-dax"), 1),
        ),
        Target(
            "mmap-lmdb",
            "Under pmfusectl run --dax, LMDB's durable commits are close to tmpfs",
            checks(COMMITS, ("tmpfs",), 1.2),
        ),
    ]


def copy_targets(scale: Scale) -> list[Target]:
    clone = Pick("clones", "pmfuse", "cp-within")
    real_copy = Pick("clones", "pmfuse-no-sums", "cp-across")
    few = scale.snapshot_files
    snapshot = Pick("snapshots", "pmfuse", "snapshot", {"files": few})
    cp = Pick("snapshots", "tmpfs", "cp-tree", {"files": few})
    growth = ("files", 10 * few, few)
    return [
        Target(
            "clone-cp",
            "Within a coffer, cp of a large file takes little time and next to no space",
            [
                Check(
                    "cp: time against a real copy with checksums off",
                    TIME,
                    clone,
                    real_copy,
                    "at most",
                    0.1,
                ),
                Check(
                    "cp: space against the file's size", "space_share", clone, None, "below", 0.01
                ),
            ],
        ),
        Target(
            "snapshot",
            "A snapshot is far faster than a copy on tmpfs, and its time grows with the files",
            [
                Check("snapshot: time against cp -a on tmpfs", TIME, snapshot, cp, "at most", 0.2),
                *across("snapshots", "pmfuse", ("snapshot",), TIME, growth, "at most", 12),
            ],
        ),
    ]


def grow_target(scale: Scale) -> Target:
    return Target(
        "grow-pause",
        "Growing a mounted pool holds no program up for 100 ms, whatever the pool holds",
        [
            Check(
                f"grow: longest wait in seconds, with {files} files",
                "pause_seconds",
                Pick("grow", "pmfuse", "grow", {"files": files}),
                None,
                "below",
                0.1,
            )
            for files in (0, scale.snapshot_files)
        ],
    )


def checksum_targets() -> list[Target]:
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


def targets_at(scale: Scale) -> list[Target]:
    mounted = (*METADATA, "append", "overwrite", "append-fsync")
    growth = ("files", scale.many_files, scale.few_files)
    large = Pick("directory", "engine", "create", {"files": scale.many_files})
    idle = Pick("daemon", "pmfuse", "idle")
    return [
        Target(
            "mount-calls",
            "Through the mount, calls are close to the floor and faster than bindfs",
            versus("calls", "pmfuse", mounted, TIME, "floor", "at most", 1.15)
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
            "footprint",
            "The daemon uses no CPU when idle, and little memory",
            [
                Check("CPU time against idle time", "idle_cpu_share", idle, None, "at most", 0),
                Check(
                    "private memory against 32 MiB plus 200 B per inode",
                    "memory_share",
                    idle,
                    None,
                    "at most",
                    1,
                ),
            ],
        ),
        Target("aged-pool", "An aged pool keeps its speed and its space", ageing_checks()),
        Target(
            "crash-mount",
            "A mount after a crash does not depend on the number of files",
            [
                check
                for system in ("engine", "pmfuse")
                for check in across(
                    "recovery",
                    system,
                    ("mount",),
                    TIME,
                    ("files", scale.many_files, 0),
                    "at most",
                    2,
                )
            ],
        ),
        *direct_targets(),
        *mmap_targets(),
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
        *copy_targets(scale),
        grow_target(scale),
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
        *checksum_targets(),
    ]


def judge(target: Target, check: Check, run: Run) -> Verdict:
    verdict = Verdict(target.name, check.label, check.relation, check.bound, "not measured")
    measured = check.measured.by_repeat(run.samples, check.metric)
    against = dict.fromkeys(measured, 1.0)
    if check.against is not None:
        against = check.against.by_repeat(run.samples, check.metric)
    repeats = measured.keys() & against.keys()
    if not repeats:
        return verdict
    ratio = statistics.median(measured[r] for r in repeats)
    ratio /= statistics.median(against[r] for r in repeats)
    spread = Spread.of(measured[r] / against[r] for r in repeats)
    status = "met" if RELATIONS[check.relation](ratio, check.bound) else "missed"
    return replace(verdict, status=status, ratio=ratio, least=spread.least, most=spread.most)


def verdicts_of(run: Run) -> list[Verdict]:
    targets = targets_at(SCALES[run.options["scale"]])
    return [judge(target, check, run) for target in targets for check in target.checks]
