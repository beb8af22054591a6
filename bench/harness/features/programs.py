"""Unmodified programs: databases, and whole jobs."""

from .. import databases, drivers, whole_jobs
from ..charts import MICROSECONDS, MILLISECONDS, REQUESTS, THOUSANDS_PER_SECOND, Chart
from ..drivers import DB_BENCHMARKS
from ..results import RATE, TIME
from ..scales import Scale
from ..suite import Job, Suite, native_mounts, only, real_mounts
from ..systems import INSTALL_HINT, System, why_missing
from ..target import Target, versus
from ..testbed import Testbed

TREE_JOBS = ("untar", "cp", "rm")
OTHER_JOBS = ("find", "grep", "git-add", "sqlite3")
PROCESS_JOBS = ("git-status", "shell-loop", "build")
JOBS = (*TREE_JOBS, *OTHER_JOBS, *PROCESS_JOBS)
INSERTS = ("insert-delete", "insert-wal")
COUNTED = ("pmfuse", "preload")


def apps(_: Testbed) -> list[Job]:
    programs = (drivers.postmark, drivers.db_bench, drivers.sqlite3)
    return [Job((run.__name__,), run, {}, why_missing((run.__name__,))) for run in programs]


def jobs(_: Testbed) -> list[Job]:
    missing = why_missing(whole_jobs.PROGRAMS)
    return [
        Job(("jobs",), whole_jobs.run_all, {}, missing),
        Job(("requests",), whole_jobs.count_requests, {}, missing, only(*COUNTED), runs_once=True),
    ]


def tpcc(_: Testbed) -> list[Job]:
    return [Job(("mix", "new-order", "order-status", "payment"), databases.tpcc)]


def leveldb(testbed: Testbed) -> list[Job]:
    is_built = (testbed.programs / "pmfuse-leveldb").exists()
    missing = None if is_built else f"pmfuse-leveldb needs LevelDB; {INSTALL_HINT}"
    return [Job(("leveldb",), databases.leveldb, {}, missing)]


def database_systems(system: System) -> bool:
    return native_mounts(system) or system.name == "preload"


SUITES = (
    Suite(
        "apps",
        "postmark, RocksDB's db_bench and sqlite3",
        apps,
        lambda system: real_mounts(system) or system.name == "preload",
        (Chart("Rate", RATE, THOUSANDS_PER_SECOND),),
        is_survey=True,
        has_twins=True,
        operations={"postmark": ("transaction",), "db_bench": DB_BENCHMARKS, "sqlite3": INSERTS},
    ),
    Suite(
        "jobs",
        "tar, find, grep, cp, git, a shell loop, a parallel C build, sqlite3 and rm",
        jobs,
        lambda system: real_mounts(system) or system.is_preloaded,
        (
            Chart("Time", TIME, MILLISECONDS),
            *(
                Chart(
                    f"FUSE requests of each job on {system}, by kind",
                    "requests",
                    REQUESTS,
                    series_by="job",
                    system=system,
                    is_table=True,
                )
                for system in COUNTED
            ),
        ),
        is_survey=True,
        has_twins=True,
        operations={"jobs": JOBS},
    ),
    Suite(
        "tpcc",
        "TPC-C on SQLite, with one warehouse and one thread",
        tpcc,
        database_systems,
        (Chart("Rate of transactions", RATE, THOUSANDS_PER_SECOND),),
        is_survey=True,
    ),
    Suite(
        "leveldb",
        "Eight loads of LevelDB's db_bench",
        leveldb,
        database_systems,
        (Chart("Time per operation", TIME, MICROSECONDS),),
        is_survey=True,
    ),
)


def targets(_: Scale) -> list[Target]:
    return [
        Target(
            "mount-jobs",
            "Through the mount, whole jobs are close to ext4",
            versus("jobs", "pmfuse", ("untar", "cp"), TIME, "ext4", "at most", 2)
            + versus("jobs", "pmfuse", ("find", "grep"), TIME, "ext4", "at most", 1.3)
            + versus("jobs", "pmfuse", ("git-add", "rm"), TIME, "ext4", "at most", 1.2),
        )
    ]
