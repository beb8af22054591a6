"""The suites: what each runs, on which systems, and how it is shown."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from . import coffer_bounds, copies, drivers, growth, whole_jobs
from .charts import (
    MEBIBYTES,
    MIB_PER_SECOND,
    MICROSECONDS,
    MILLISECONDS,
    PER_OPERATION,
    PERCENT_GAINED,
    PERCENT_OF_EXTENTS,
    PERCENT_SPENT,
    THOUSANDS_PER_SECOND,
    Chart,
)
from .process import Command
from .results import Parameters, Sample
from .scales import KIB, MIB
from .systems import INSTALL_HINT, System, why_missing
from .testbed import Testbed

IN_PROCESS = ("engine", "engine-ordered", "engine-sync", "pmemobj")
LIBRARIES = ("library", "direct")
METADATA = ("filetest", "dirtest", "rename")
SERVERS = ("fileserver", "fileserver-1k", "webserver", "webproxy", "varmail")


@dataclass(frozen=True)
class Job:
    """What a system does in one turn, starting from an empty file system."""

    workloads: tuple[str, ...]
    run: Callable[[Testbed, System, Sequence[str]], list[Sample]]
    parameters: Parameters = field(default_factory=dict)
    why_unavailable: str | None = None
    runs_on: Callable[[System], bool] = lambda _: True  # Of the suite's systems.


@dataclass(frozen=True)
class Suite:
    name: str
    summary: str
    jobs: Callable[[Testbed], list[Job]]
    runs_on: Callable[[System], bool]
    charts: tuple[Chart, ...]
    is_survey: bool = False  # It is wide, so it has fewer repeats.
    runs_once: bool = False  # It measures no speed.
    has_twins: bool = False  # The twins of its systems run too.

    def includes(self, system: System) -> bool:
        return self.runs_on(system.original) and (self.has_twins or system.twin_of is None)


def bench(
    testbed: Testbed,
    workloads: tuple[str, ...],
    *more: str,
    labels: Parameters | None = None,
    **sizes: float | str,
) -> Job:
    """A job for pmfuse-bench. `sizes` are its options, where they differ from the scale's."""
    scale = testbed.scale
    usual = {"files": scale.files, "data": scale.data_bytes, "rounds": scale.rounds}
    options: dict[str, float | str] = {**usual, "seconds": scale.seconds, **sizes}
    arguments: Command = [*more, *(f"--{k.replace('_', '-')}={v}" for k, v in options.items())]
    return Job(workloads, partial(drivers.pmfuse_bench, arguments), labels or {})


def thread_list(testbed: Testbed) -> str:
    return ",".join(map(str, testbed.threads))


def calls(testbed: Testbed) -> list[Job]:
    data = ("append", "overwrite", "append-fsync", "read")
    return [bench(testbed, (*METADATA, "stat", *data))]


def stream(testbed: Testbed) -> list[Job]:
    return [bench(testbed, ("stream",), rounds=3 * testbed.scale.rounds)]


def latency(testbed: Testbed) -> list[Job]:
    return [bench(testbed, METADATA[:2], "--latency", rounds=testbed.scale.latency_rounds)]


def fxmark(testbed: Testbed) -> list[Job]:
    files = testbed.scale.fxmark_files
    return [bench(testbed, ("fxmark",), files=files, threads=thread_list(testbed))]


def filebench(testbed: Testbed) -> list[Job]:
    files = testbed.scale.filebench_files
    return [
        bench(testbed, SERVERS, labels={"threads": threads}, files=files, threads=threads)
        for threads in sorted({1, *testbed.threads})
    ]


def fio(_: Testbed) -> list[Job]:
    return [Job(("sizes",), drivers.fio_sizes, {}, why_missing(("fio",)))]


def containers(_: Testbed) -> list[Job]:
    missing = why_missing(("fio",))
    no_overlay = missing or (None if os.geteuid() == 0 else "overlayfs needs root")
    return [
        Job(("containers",), partial(drivers.fio_containers, False), {"layer": "bare"}, missing),
        Job(
            ("containers",),
            partial(drivers.fio_containers, True),
            {"layer": "overlayfs"},
            no_overlay,
        ),
    ]


def apps(_: Testbed) -> list[Job]:
    programs = (drivers.postmark, drivers.db_bench, drivers.sqlite3)
    return [Job((run.__name__,), run, {}, why_missing((run.__name__,))) for run in programs]


def jobs(_: Testbed) -> list[Job]:
    return [Job(("jobs",), whole_jobs.run_all, {}, why_missing(whole_jobs.PROGRAMS))]


def clones(_: Testbed) -> list[Job]:
    return [Job(("clones",), copies.clones)]


def grow(testbed: Testbed) -> list[Job]:
    counts = (0, testbed.scale.snapshot_files)
    return [Job(("grow",), partial(growth.grow, n), {"files": n}) for n in counts]


def snapshots(testbed: Testbed) -> list[Job]:
    few = testbed.scale.snapshot_files
    return [
        Job(("cp-tree",), partial(copies.copy_tree, few), {"files": few}, runs_on=only("tmpfs")),
        *(
            Job(("snapshot",), partial(copies.snapshot, n), {"files": n}, runs_on=only("pmfuse"))
            for n in (few, 10 * few)
        ),
    ]


def worst_cases(_: Testbed) -> list[Job]:
    return [Job(("worst-cases",), coffer_bounds.worst_cases)]


def coffer_command(verb: str, _: Testbed) -> list[Job]:
    return [Job((verb,), partial(coffer_bounds.against_copy, verb))]


def mmap(testbed: Testbed) -> list[Job]:
    is_built = (testbed.programs / "pmfuse-mmap").exists()
    missing = None if is_built else f"pmfuse-mmap needs libpmemobj and LMDB; {INSTALL_HINT}"
    return [Job(("kv", "tx", "store", "lmdb", "map"), drivers.pmfuse_mmap, {}, missing)]


def flush(testbed: Testbed) -> list[Job]:
    """Each pass is shorter than the backlog and is drained before the next, so no call waits."""
    files, rounds = min(testbed.scale.files, 2000), 5 * testbed.scale.rounds
    return [
        bench(
            testbed,
            METADATA,
            labels={"flush_delay_ns": delay},
            flush_delay=delay,
            files=files,
            rounds=rounds,
        )
        for delay in testbed.scale.flush_delays_ns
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
            (*METADATA, "overwrite-shared"),
            labels={"threads": threads},
            threads=threads,
            files=threads * scale.files,
            data=threads * min(scale.data_bytes, scale.pool_bytes // 2 // max(2, *testbed.threads)),
            rounds=3 * scale.rounds,
        )
        for threads in sorted({1, 2, *testbed.threads})
    ]


def recovery(testbed: Testbed) -> list[Job]:
    return [
        bench(testbed, ("recovery",), labels={"files": files}, files=files, rounds=10)
        for files in (0, testbed.scale.many_files)
    ]


def coffers(testbed: Testbed) -> list[Job]:
    return [bench(testbed, ("neighbour",))]


def ageing(_: Testbed) -> list[Job]:
    return [
        Job(("ageing",), partial(drivers.ageing, separation), {"separation": separation})
        for separation in ("on", "off")
    ]


def pivots(testbed: Testbed) -> list[Job]:
    workloads = ("stat-deep", "stat-random", "rename", "rename-hot")
    return [bench(testbed, workloads, rounds=5 * testbed.scale.rounds)]


def sharing(testbed: Testbed) -> list[Job]:
    return [bench(testbed, ("share",), rounds=3 * testbed.scale.rounds)]


def daemon(_: Testbed) -> list[Job]:
    return [Job(("footprint",), drivers.daemon_footprint)]


def only(*names: str) -> Callable[[System], bool]:
    return lambda system: system.name in names


def mounts(system: System) -> bool:
    return system.mount is not None and not system.is_preloaded


def file_systems(system: System) -> bool:
    return mounts(system) or system.name in IN_PROCESS


def real_mounts(system: System) -> bool:
    return mounts(system) and system.keeps_data


def upper_layers(system: System) -> bool:
    """bindfs lacks what overlayfs asks of its upper layer."""
    return real_mounts(system) and system.name != "bindfs"


def mapping_systems(system: System) -> bool:
    """Of the systems that need msync, the plain mount is enough to show what that costs."""
    needs_msync = system.name in ("bindfs", "ext4", "xfs")
    return system.name == "preload" or (real_mounts(system) and not needs_msync)


RATE = "operations_per_second"
BANDWIDTH = "bytes_per_second"
DELAY = "flush_delay_ns"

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
            Chart("Time per call", "call_seconds", MICROSECONDS),
            Chart("Time per call with the final drain", "drained_seconds", MICROSECONDS),
        ),
        has_twins=True,
    ),
    Suite(
        "stream",
        "Sequential writes and uncached reads of 1 MiB",
        stream,
        lambda system: system.name != "floor",
        (Chart("Bandwidth with the final drain", BANDWIDTH, MIB_PER_SECOND),),
        has_twins=True,
    ),
    Suite(
        "latency",
        "filetest and dirtest, with each call timed",
        latency,
        file_systems,
        (Chart("Latency", "call_seconds", MICROSECONDS, distribution=True),),
        is_survey=True,
    ),
    Suite(
        "flush",
        "Metadata calls with time added to each flush",
        flush,
        only(*IN_PROCESS),
        (
            Chart("Time per call", "call_seconds", MICROSECONDS, x=DELAY, linear=True),
            Chart("Rate with the final drain", RATE, THOUSANDS_PER_SECOND, x=DELAY, linear=True),
            Chart("Lines flushed", "flushed_lines", PER_OPERATION, x=DELAY, linear=True),
            Chart("Fences", "fences", PER_OPERATION, x=DELAY, linear=True),
            Chart("Bytes written", "written_bytes", PER_OPERATION, x=DELAY, linear=True),
        ),
    ),
    Suite(
        "directory",
        "A large directory against a small one",
        directory,
        only("engine"),
        (
            Chart("Time per call", "call_seconds", MICROSECONDS, series_by="files"),
            Chart("The slowest call", "slowest_call_seconds", MILLISECONDS, series_by="files"),
        ),
    ),
    Suite(
        "scaling",
        "Threads in private directories, or on separate ranges of one file",
        scaling,
        only(*IN_PROCESS),
        (Chart("Rate with the final drain", RATE, THOUSANDS_PER_SECOND, x="threads", linear=True),),
    ),
    Suite(
        "pivots",
        "Path walks in the library, with Staged Lookup and without",
        pivots,
        only(*LIBRARIES, *(f"{name}-no-pivots" for name in LIBRARIES)),
        (Chart("Time per call", "call_seconds", MICROSECONDS),),
    ),
    Suite(
        "sharing",
        "Creating in a directory and appending to a file, alone and beside a second process",
        sharing,
        only("direct", "tmpfs"),
        (Chart("Time per call in each process", "call_seconds", MICROSECONDS),),
    ),
    Suite(
        "recovery",
        "A mount after a crash, with many files and with none",
        recovery,
        only("engine", "pmfuse"),
        (Chart("Time", "call_seconds", MILLISECONDS, x="files", linear=True),),
    ),
    Suite(
        "coffers",
        "A 4 KiB append and its fsync, beside a neighbour that floods the same coffer or its own",
        coffers,
        only("engine", "pmfuse"),
        (
            Chart("The 99th percentile", "p99_seconds", MICROSECONDS),
            Chart("Time per call", "call_seconds", MICROSECONDS),
        ),
    ),
    Suite(
        "ageing",
        "A pool after ten times its size has been written at 90% full, with and without separation",
        ageing,
        only("engine"),
        (
            Chart("Rate with the final drain", RATE, THOUSANDS_PER_SECOND, series_by="separation"),
            Chart("Space filled", "filled_share", PERCENT_GAINED, series_by="separation"),
            Chart("Data moved for that", "moved_share", PERCENT_SPENT, series_by="separation"),
            Chart(
                "Live pages per extent",
                "extent_share",
                PERCENT_OF_EXTENTS,
                x="live_percent",
                series_by="separation",
                linear=True,
            ),
        ),
    ),
    Suite(
        "daemon",
        "The daemon's memory while the kernel holds many inodes, and its CPU when idle",
        daemon,
        only("pmfuse"),
        (Chart("Private memory", "private_bytes", MEBIBYTES),),
        runs_once=True,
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
    Suite(
        "fxmark",
        "The 19 patterns of FxMark, over thread counts",
        fxmark,
        file_systems,
        (Chart("Rate with the final drain", RATE, THOUSANDS_PER_SECOND, x="threads"),),
        is_survey=True,
    ),
    Suite(
        "filebench",
        "Servers in the style of Filebench, over thread counts",
        filebench,
        lambda system: file_systems(system) or system.name == "preload",
        (Chart("Rate with the final drain", RATE, THOUSANDS_PER_SECOND, x="threads"),),
        is_survey=True,
        has_twins=True,
    ),
    Suite(
        "fio",
        "fio over block sizes: sequential and random, with and without fsync",
        fio,
        mounts,
        (Chart("Bandwidth", BANDWIDTH, MIB_PER_SECOND, x="block_bytes"),),
        is_survey=True,
    ),
    Suite(
        "containers",
        "fio with 32 jobs, bare and under overlayfs",
        containers,
        upper_layers,
        (Chart("Bandwidth", BANDWIDTH, MIB_PER_SECOND, panel_by="layer"),),
        is_survey=True,
    ),
    Suite(
        "apps",
        "postmark, RocksDB's db_bench and sqlite3",
        apps,
        lambda system: real_mounts(system) or system.name == "preload",
        (Chart("Rate", RATE, THOUSANDS_PER_SECOND),),
        is_survey=True,
        has_twins=True,
    ),
    Suite(
        "jobs",
        "tar, find, grep, cp, git, a shell loop, a parallel C build, sqlite3 and rm",
        jobs,
        lambda system: real_mounts(system) or system.is_preloaded,
        (Chart("Time", "call_seconds", MILLISECONDS),),
        is_survey=True,
        has_twins=True,
    ),
    Suite(
        "clones",
        "cp of a large file within a coffer and across two, and the space that files take",
        clones,
        only("pmfuse", "preload"),
        (
            Chart("Time with the copy's fsync", "call_seconds", MILLISECONDS),
            Chart("Space of the copy against its size", "space_share", PERCENT_SPENT),
            Chart("Space", "space_bytes", MEBIBYTES),
        ),
        has_twins=True,
    ),
    Suite(
        "snapshots",
        "pmfusectl snapshot of a tree of small files, and cp -a of it on tmpfs",
        snapshots,
        only("pmfuse", "tmpfs"),
        (Chart("Time", "call_seconds", MILLISECONDS, panel_by="files"),),
    ),
    Suite(
        "grow",
        "pmfusectl grow doubles a mounted pool, while a program makes and removes a file",
        grow,
        only("pmfuse"),
        (
            Chart("The program's longest wait", "pause_seconds", MILLISECONDS, panel_by="files"),
            Chart("Time of the command", "call_seconds", MILLISECONDS, panel_by="files"),
        ),
    ),
    Suite(
        "adopt-tree",
        "pmfusectl coffer adopt of a source tree, and cp -a of it",
        partial(coffer_command, "adopt"),
        only("pmfuse"),
        (Chart("Time", "call_seconds", MILLISECONDS),),
    ),
    Suite(
        "between-coffers",
        "chmod of small files, and mv of them within a coffer and into another",
        worst_cases,
        only("pmfuse", "preload"),
        (Chart("Time per file", "call_seconds", MICROSECONDS),),
    ),
    Suite(
        "dissolve-tree",
        "pmfusectl coffer dissolve of a source tree, and cp -a of it",
        partial(coffer_command, "dissolve"),
        only("pmfuse"),
        (Chart("Time", "call_seconds", MILLISECONDS),),
    ),
    Suite(
        "mmap",
        "Mapped files: libpmemobj, stores with flush and fence, LMDB, and touching every page",
        mmap,
        mapping_systems,
        (Chart("Time per operation", "call_seconds", MICROSECONDS),),
    ),
)
