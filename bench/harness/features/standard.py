"""The field's usual benchmarks: FxMark, Filebench and fio."""

import os
from functools import partial

from .. import drivers
from ..charts import (
    MIB_PER_SECOND,
    THOUSANDS_PER_SECOND,
    Chart,
)
from ..results import BANDWIDTH, RATE
from ..suite import (
    Job,
    Suite,
    bench,
    file_systems,
    mounts,
    real_mounts,
    thread_list,
)
from ..systems import System, why_missing
from ..testbed import Testbed

SERVERS = ("fileserver", "fileserver-1k", "webserver", "webproxy", "varmail")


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


def upper_layers(system: System) -> bool:
    """bindfs lacks what overlayfs asks of its upper layer."""
    return real_mounts(system) and system.name != "bindfs"


SUITES = (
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
)
