"""Unmodified programs: databases, and whole jobs."""

from .. import drivers, whole_jobs
from ..charts import MILLISECONDS, THOUSANDS_PER_SECOND, Chart
from ..drivers import DB_BENCHMARKS
from ..results import RATE, TIME
from ..suite import Job, Suite, real_mounts
from ..systems import why_missing
from ..testbed import Testbed

TREE_JOBS = ("untar", "cp", "rm")
OTHER_JOBS = ("find", "grep", "git-add", "sqlite3")
PROCESS_JOBS = ("git-status", "shell-loop", "build")
JOBS = (*TREE_JOBS, *OTHER_JOBS, *PROCESS_JOBS)
INSERTS = ("insert-delete", "insert-wal")


def apps(_: Testbed) -> list[Job]:
    programs = (drivers.postmark, drivers.db_bench, drivers.sqlite3)
    return [Job((run.__name__,), run, {}, why_missing((run.__name__,))) for run in programs]


def jobs(_: Testbed) -> list[Job]:
    return [Job(("jobs",), whole_jobs.run_all, {}, why_missing(whole_jobs.PROGRAMS))]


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
        (Chart("Time", TIME, MILLISECONDS),),
        is_survey=True,
        has_twins=True,
        operations={"jobs": JOBS},
    ),
)
