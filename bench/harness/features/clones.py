"""Clones and snapshots."""

from functools import partial

from .. import copies
from ..charts import MEBIBYTES, MILLISECONDS, PERCENT_SPENT, Chart
from ..results import SPACE, TIME
from ..scales import Scale
from ..suite import Job, Suite, only
from ..target import Check, Pick, Target, across
from ..testbed import Testbed

SPACES = ("small-files", "large-file")


def clones(_: Testbed) -> list[Job]:
    return [Job(("clones",), copies.clones)]


def snapshots(testbed: Testbed) -> list[Job]:
    few = testbed.scale.snapshot_files
    return [
        Job(("cp-tree",), partial(copies.copy_tree, few), {"files": few}, runs_on=only("tmpfs")),
        *(
            Job(("snapshot",), partial(copies.snapshot, n), {"files": n}, runs_on=only("pmfuse"))
            for n in (few, 10 * few)
        ),
    ]


SUITES = (
    Suite(
        "clones",
        "cp of a large file within a coffer and across two, and the space that files take",
        clones,
        only("pmfuse", "preload"),
        (
            Chart("Time with the copy's fsync", TIME, MILLISECONDS),
            Chart("Space of the copy against its size", "space_share", PERCENT_SPENT),
            Chart("Space", SPACE, MEBIBYTES),
        ),
        has_twins=True,
        operations={"clones": (*SPACES, "large-file-and-copy", "cp-within", "cp-across")},
    ),
    Suite(
        "snapshots",
        "pmfusectl snapshot of a tree of small files, and cp -a of it on tmpfs",
        snapshots,
        only("pmfuse", "tmpfs"),
        (Chart("Time", TIME, MILLISECONDS, panel_by="files"),),
    ),
)


def targets(scale: Scale) -> list[Target]:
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
