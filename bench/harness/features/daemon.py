"""The daemon's life: its footprint, a mount after a crash, growing a pool, and a restart."""

from functools import partial

from .. import drivers, pauses
from ..charts import MEBIBYTES, MILLISECONDS, Chart
from ..results import TIME
from ..scales import Scale
from ..suite import Job, Suite, bench, only
from ..target import Check, Pick, Target, across
from ..testbed import Testbed


def recovery(testbed: Testbed) -> list[Job]:
    return [
        bench(testbed, ("recovery",), labels={"files": files}, files=files, rounds=10)
        for files in (0, testbed.scale.many_files)
    ]


def daemon(_: Testbed) -> list[Job]:
    return [Job(("footprint",), drivers.daemon_footprint)]


def grow(testbed: Testbed) -> list[Job]:
    counts = (0, testbed.scale.snapshot_files)
    return [Job(("grow",), partial(pauses.grow, n), {"files": n}) for n in counts]


def restart(testbed: Testbed) -> list[Job]:
    files = testbed.scale.snapshot_files
    counts = (0, files, 4 * files)
    return [Job(("restart",), partial(pauses.restart, n), {"files": n}) for n in counts]


PAUSE_CHARTS = (
    Chart("The program's longest wait", "pause_seconds", MILLISECONDS, panel_by="files"),
    Chart("Time of the command", TIME, MILLISECONDS, panel_by="files"),
)

SUITES = (
    Suite(
        "recovery",
        "A mount after a crash, with many files and with none",
        recovery,
        only("engine", "pmfuse"),
        (Chart("Time", TIME, MILLISECONDS, x="files", linear=True),),
        operations={"recovery": ("mount",)},
    ),
    Suite(
        "daemon",
        "The daemon's memory while the kernel holds many inodes, and its CPU when idle",
        daemon,
        only("pmfuse"),
        (Chart("Private memory", "private_bytes", MEBIBYTES),),
        runs_once=True,
        operations={"footprint": ("idle",)},
    ),
    Suite(
        "grow",
        "pmfusectl grow doubles a mounted pool, while a program makes and removes a file",
        grow,
        only("pmfuse"),
        PAUSE_CHARTS,
    ),
    Suite(
        "restart",
        "pmfusectl restart replaces the daemon, while a program makes and removes a file",
        restart,
        only("pmfuse"),
        PAUSE_CHARTS,
    ),
)


def restart_with(files: int) -> Pick:
    return Pick("restart", "pmfuse", "restart", {"files": files})


def targets(scale: Scale) -> list[Target]:
    idle = Pick("daemon", "pmfuse", "idle")
    return [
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
        Target(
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
        ),
        Target(
            "restart-pause",
            "A restart holds no program up for 100 ms, and its pause is linear in the inodes",
            [
                Check(
                    "longest wait in seconds",
                    "pause_seconds",
                    restart_with(scale.snapshot_files),
                    None,
                    "below",
                    0.1,
                ),
                Check(
                    "longest wait with four times the files",
                    "pause_seconds",
                    restart_with(4 * scale.snapshot_files),
                    restart_with(scale.snapshot_files),
                    "at most",
                    4,
                ),
            ],
        ),
    ]
