"""The field's usual benchmarks: FxMark, Filebench and fio."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from .. import drivers
from ..charts import (
    MIB_PER_SECOND,
    THOUSANDS_PER_SECOND,
    Chart,
)
from ..results import BANDWIDTH, RATE, Sample
from ..scales import MIB
from ..suite import (
    Job,
    Suite,
    bench,
    mounts,
    native_mounts,
    only,
    thread_list,
    with_direct_access,
)
from ..systems import System, why_missing
from ..testbed import Testbed

SERVERS = ("fileserver", "fileserver-1k", "webserver", "webproxy", "varmail")
OURS = ("engine", "pmfuse", "preload")


def fxmark(testbed: Testbed) -> list[Job]:
    files = testbed.scale.fxmark_files
    return [bench(testbed, ("fxmark",), files=files, threads=thread_list(testbed))]


def filebench(testbed: Testbed) -> list[Job]:
    files = testbed.scale.filebench_files
    return [
        bench(testbed, SERVERS, labels={"threads": threads}, files=files, threads=threads)
        for threads in sorted({1, *testbed.threads})
    ]


def serve_large_files(
    split: str, threads: int, testbed: Testbed, system: System, workloads: Sequence[str]
) -> list[Sample]:
    """The workload has a hundredth of `files`, and at least ten for each thread."""
    files = testbed.scale.filebench_files
    options = (*testbed.mount_options, f"write_split={split}")
    with testbed.with_room(max(files // 100, 10 * threads, 20) * 16 * MIB) as roomy:
        job = bench(
            roomy, tuple(workloads), files=files, threads=threads, seconds=4 * testbed.scale.seconds
        )
        return job.run(replace(roomy, mount_options=options), system, workloads)


def large_files(testbed: Testbed) -> list[Job]:
    return [
        Job(
            ("fileserver-10m",),
            partial(serve_large_files, split, threads),
            {"write_split": split, "threads": threads},
            runs_on=only(*OURS) if split != "off" else lambda _: True,
        )
        for split in ("off", "256")
        for threads in testbed.threads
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


SUITES = (
    Suite(
        "fxmark",
        "The 19 patterns of FxMark, over thread counts",
        fxmark,
        with_direct_access,
        (Chart("Rate with the final drain", RATE, THOUSANDS_PER_SECOND, x="threads"),),
        is_survey=True,
    ),
    Suite(
        "filebench",
        "Servers in the style of Filebench, over thread counts",
        filebench,
        with_direct_access,
        (Chart("Rate with the final drain", RATE, THOUSANDS_PER_SECOND, x="threads"),),
        is_survey=True,
        has_twins=True,
    ),
    Suite(
        "large-files",
        "Fileserver with files of 10 MiB and writes of 16 KiB, whole and in pieces of 256 B",
        large_files,
        lambda system: system.name in OURS or native_mounts(system),
        (
            Chart(
                "Rate with the final drain",
                RATE,
                THOUSANDS_PER_SECOND,
                x="threads",
                panel_by="write_split",
                linear=True,
            ),
        ),
        is_survey=True,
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
        native_mounts,  # bindfs lacks what overlayfs asks of its upper layer.
        (Chart("Bandwidth", BANDWIDTH, MIB_PER_SECOND, panel_by="layer"),),
        is_survey=True,
    ),
)
