"""Pools that have been full for long."""

from functools import partial

from .. import drivers
from ..charts import PERCENT_GAINED, PERCENT_OF_EXTENTS, PERCENT_SPENT, THOUSANDS_PER_SECOND, Chart
from ..results import RATE
from ..scales import Scale
from ..suite import Job, Suite, only
from ..target import Check, Pick, Target
from ..testbed import Testbed


def ageing(_: Testbed) -> list[Job]:
    return [
        Job(("ageing",), partial(drivers.ageing, separation), {"separation": separation})
        for separation in ("on", "off")
    ]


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
