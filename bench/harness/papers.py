"""Each paper's headline result, and the figures of ours that answer to it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from .results import BANDWIDTH, RATE, TIME, Parameters
from .target import Check, Pick

CALLS = ("create", "unlink", "mkdir", "rmdir")
LEVELDB = (
    *("fillseq", "fillsync", "fillrandom", "overwrite"),
    *("readseq", "readrandom", "readhot", "deleterandom"),
)
CHMODS = tuple(f"chmod-depth-{depth}" for depth in range(1, 5))


@dataclass(frozen=True)
class Claim:
    paper: str
    result: str
    ours: dict[str, list[Check]]  # Each is shown as the range of its checks' ratios.
    caveat: str


def ratios(
    suite: str,
    operations: Sequence[str],
    metric: str,
    system: str,
    against: str | Parameters | None,
    **parameters: int | str,
) -> list[Check]:
    """Against another system, against other parameters, or the metric itself."""

    def base_of(pick: Pick) -> Pick | None:
        if isinstance(against, str):
            return replace(pick, system=against)
        return None if against is None else replace(pick, parameters={**parameters, **against})

    picks = (Pick(suite, system, operation, parameters) for operation in operations)
    return [Check("", metric, pick, base_of(pick), "above", 0) for pick in picks]


def slowed(system: str) -> list[Check]:
    return ratios("flush", ("create",), TIME, system, {"flush_delay_ns": 0}, flush_delay_ns=800)


def fullest(workload: str, metric: str, against: Parameters | None) -> list[Check]:
    return ratios(
        "cleaning", (workload,), metric, "pmfuse", against, full="97.5%", adaptive="on", run=10
    )


def not_adaptive(metric: str) -> list[Check]:
    on = {"adaptive": "on"}
    return ratios("adaptive", ("fileserver",), metric, "pmfuse", on, adaptive="off", run=2)


def pivoted(*operations: str) -> list[Check]:
    return ratios("pivots", operations, TIME, "library", "library-no-pivots")


CLAIMS = (
    Claim(
        "SoupFS",
        "create, unlink, mkdir and rmdir take 0.2 to 0.7 of the time of ext4, ext4-DAX, PMFS and "
        "NOVA",
        {
            "`preload` over ext4": ratios("calls", CALLS, TIME, "preload", "ext4"),
            "The mount over ext4": ratios("calls", CALLS, TIME, "pmfuse", "ext4"),
        },
        "In part. They had NVDIMMs, but SoupFS is in the kernel, and our ext4 has no DAX",
    ),
    Claim(
        "SoupFS",
        "800 ns more for each flush does not slow a create, and triples NOVA's time",
        {"The engine": slowed("engine"), "libpmemobj": slowed("pmemobj")},
        "Yes: both add the delay in software. libpmemobj stands in for NOVA",
    ),
    Claim(
        "Treasury",
        "LevelDB's eight loads take 0.36 to 0.96 of ext4-DAX's time",
        {"`preload` over ext4": ratios("leveldb", LEVELDB, TIME, "preload", "ext4")},
        "No. They had Optane, and our ext4 leaves unsynced writes in the page cache",
    ),
    Claim(
        "Treasury",
        "TPC-C's mix on SQLite has 1.09 times the rate of PMFS, and 1.31 times NOVA's",
        {
            f"`preload` over {other}": ratios("tpcc", ("mix",), RATE, "preload", other)
            for other in ("ext4", "tmpfs")
        },
        "No. They had Optane, and we have neither PMFS nor NOVA",
    ),
    Claim(
        "Ext4pm",
        "RocksDB reaches up to 6.3 times its rate on stock ext4-DAX",
        {
            f"fillsync, `{system}` over ext4-DAX": ratios(
                "apps", ("fillsync",), RATE, system, "ext4-dax"
            )
            for system in ("ext4-dax-tuned", "preload")
        },
        "No. Ext4pm is a patched kernel, and `ext4-dax-tuned` has only stock options",
    ),
    Claim(
        "F2FS",
        "At 97.5% full, random writes keep about 0.7 of their rate, with a write amplification "
        "of 1.02",
        {
            "Rate over that at 20% full": fullest("overwrite", BANDWIDTH, {"full": "20%"}),
            "Amplification": fullest("overwrite", "write_amplification", None),
            "Rate of fileserver": fullest("fileserver", BANDWIDTH, {"full": "20%"}),
        },
        "No. They had an SSD and a log. pmfuse overwrites in place, so only fileserver allocates",
    ),
    Claim(
        "F2FS",
        "At 94% full, fileserver writes 1.27 times as much without adaptive logging, and its "
        "second run loses 48% of the rate instead of 22%",
        {
            "Bytes written, off over on": not_adaptive("write_amplification"),
            "Rate, off over on": not_adaptive(BANDWIDTH),
        },
        "In kind only. They had an SSD, and pmfuse's cleaner moves data into holes, not into a log",
    ),
    Claim(
        "Access granularity",
        "With 20 threads, writing in pieces of 256 B raises fileserver's rate 1.30 times on PMFS, "
        "and 1.25 on NOVA",
        {
            "The engine with two threads, split over whole": ratios(
                "large-files",
                ("fileserver-10m",),
                RATE,
                "engine",
                {"write_split": "off"},
                write_split="256",
                threads=2,
            )
        },
        "No. The gain comes from Optane's write buffer, and the paper saw little with two threads",
    ),
    Claim(
        "Staged Lookup",
        "Eight levels deep, stat takes 0.53 of the time and open 0.83. chmod takes about as long",
        {"stat": pivoted("stat-deep"), "open": pivoted("open-deep"), "chmod": pivoted(*CHMODS)},
        "In part. The medium plays no role, but they shortened the kernel's walk, and we the "
        "library's",
    ),
    Claim(
        "IceFS",
        "Cubes commit in parallel, so one's I/O does not hold up another's",
        {
            "The mount's 99th percentile of fsync, two coffers over one": [
                Check(
                    "",
                    "p99_seconds",
                    Pick("coffers", "pmfuse", "fsync-two-coffers"),
                    Pick("coffers", "pmfuse", "fsync-one-coffer"),
                    "above",
                    0,
                )
            ]
        },
        "In kind only: IceFS is for block devices",
    ),
    Claim(
        "FxMark",
        "ext4, XFS, btrfs, F2FS and tmpfs all have patterns that stop scaling, on up to 80 cores",
        {},
        "No, unless the machine has tens of cores. [Our figures](performance.md#fxmark)",
    ),
    Claim(
        "Containers",
        "With 32 jobs, locks hold back ext4's random reads and XFS's random writes",
        {},
        "No. They had SSDs, and 32 jobs need many cores. [Our figures](performance.md#containers)",
    ),
)
