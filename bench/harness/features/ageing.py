"""Pools that have been full for long."""

from functools import partial

from .. import drivers, full_pools
from ..charts import (
    AMPLIFICATION,
    MIB_PER_SECOND,
    PERCENT_GAINED,
    PERCENT_OF_EXTENTS,
    PERCENT_SPENT,
    THOUSANDS_PER_SECOND,
    Chart,
)
from ..full_pools import Experiment
from ..results import BANDWIDTH, RATE
from ..scales import Scale
from ..suite import Job, Suite, only
from ..target import Check, Pick, Target
from ..testbed import Testbed


def ageing(_: Testbed) -> list[Job]:
    return [
        Job(("ageing",), partial(drivers.ageing, separation), {"separation": separation})
        for separation in ("on", "off")
    ]


def full_pool_job(workload: str, plan: Experiment, **labels: str) -> Job:
    labels["adaptive"] = "on" if plan.is_adaptive else "off"
    return Job((workload,), partial(full_pools.run, plan), labels)


def cleaning(_: Testbed) -> list[Job]:
    """The first has no cold data, and stands for the paper's clean device."""
    return [
        full_pool_job(workload, Experiment(cold, hot, 10, is_adaptive), full=f"{cold + hot}%")
        for workload, is_adaptive in (
            ("overwrite", True),
            ("fileserver", True),
            ("fileserver", False),
        )
        for cold, hot in ((0, 20), (60, 20), (60, 30), (60, 35), (60, 37.5))
    ]


def adaptive(_: Testbed) -> list[Job]:
    return [full_pool_job("fileserver", Experiment(94, 3, 4, is_on)) for is_on in (True, False)]


def full_pool_charts(series_by: str, panel_by: str | None) -> tuple[Chart, ...]:
    chart = partial(Chart, x="run", series_by=series_by, panel_by=panel_by, linear=True)
    return (
        chart("Bandwidth with the final drain", BANDWIDTH, MIB_PER_SECOND),
        chart("Write amplification", "write_amplification", AMPLIFICATION),
        chart("Data that the cleaner moved, against that written", "moved_share", PERCENT_SPENT),
    )


SUITES = (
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
        operations={
            "ageing": ("fileserver-fresh", "fileserver-aged", "top-up", "refill", "second-coffer")
        },
    ),
    Suite(
        "cleaning",
        "Ten runs of random writes or of fileserver, at 80, 90, 95 and 97.5% full",
        cleaning,
        only("pmfuse"),
        full_pool_charts("full", "adaptive"),
        is_survey=True,
    ),
    Suite(
        "adaptive",
        "Four runs of fileserver beside 94% of cold data, with adaptive allocation and without",
        adaptive,
        only("pmfuse"),
        full_pool_charts("adaptive", None),
        is_survey=True,
    ),
)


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


def targets(_: Scale) -> list[Target]:
    return [Target("aged-pool", "An aged pool keeps its speed and its space", ageing_checks())]
