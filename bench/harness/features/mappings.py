"""Files that programs map."""

from collections.abc import Sequence

from .. import drivers
from ..charts import MICROSECONDS, Chart
from ..results import TIME
from ..scales import Scale
from ..suite import Job, Suite, real_mounts
from ..systems import INSTALL_HINT, System
from ..target import Check, Target, versus
from ..testbed import Testbed

KEY_VALUE = ("kv-put", "kv-get")
TOUCHES = ("map-allocated", "map-written")
COMMITS = ("lmdb-commit", "lmdb-writemap")


def mmap(testbed: Testbed) -> list[Job]:
    is_built = (testbed.programs / "pmfuse-mmap").exists()
    missing = None if is_built else f"pmfuse-mmap needs libpmemobj and LMDB; {INSTALL_HINT}"
    return [Job(("kv", "tx", "store", "lmdb", "map"), drivers.pmfuse_mmap, {}, missing)]


def mapping_systems(system: System) -> bool:
    """Of the systems that need msync, the plain mount is enough to show what that costs."""
    needs_msync = system.name in ("bindfs", "ext4", "xfs")
    return system.name == "preload" or (real_mounts(system) and not needs_msync)


SUITES = (
    Suite(
        "mmap",
        "Mapped files: libpmemobj, stores with flush and fence, LMDB, and touching every page",
        mmap,
        mapping_systems,
        (Chart("Time per operation", TIME, MICROSECONDS),),
        operations={"kv": KEY_VALUE, "map": TOUCHES, "lmdb": COMMITS},
    ),
)


def targets(_: Scale) -> list[Target]:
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
