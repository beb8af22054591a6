"""How much work a run does."""

from dataclasses import dataclass

KIB = 1024
MIB = 1024 * KIB
GIB = 1024 * MIB


@dataclass(frozen=True)
class Scale:
    name: str
    pool_bytes: int
    repeats: int  # For the suites that targets rest on.
    survey_repeats: int  # For the wide ones.
    rounds: int
    files: int
    data_bytes: int
    seconds: float  # For each workload that runs against the clock.
    latency_rounds: int
    fxmark_files: int
    filebench_files: int
    fio_block_bytes: tuple[int, ...]
    flush_delays_ns: tuple[int, ...]
    many_files: int  # For the large directory and for recovery.
    held_inodes: int  # For the daemon's memory.
    transactions: int  # For the applications.
    warehouse_items: int  # For TPC-C, whose other tables shrink with them.
    aged_pool_bytes: int
    clone_bytes: int
    snapshot_files: int  # A second tree has ten times as many.

    @property
    def few_files(self) -> int:
        """The directory that the large one is compared with."""
        return self.many_files // 100


FULL = Scale(
    name="full",
    pool_bytes=2 * GIB,
    repeats=5,
    survey_repeats=3,
    rounds=3,
    files=10_000,
    data_bytes=128 * MIB,
    seconds=0.5,
    latency_rounds=10,
    fxmark_files=32_768,
    filebench_files=10_000,
    fio_block_bytes=(256, 4 * KIB, 16 * KIB, 256 * KIB, MIB, 4 * MIB),
    flush_delays_ns=(0, 100, 200, 400, 600, 800),
    many_files=1_000_000,
    held_inodes=1_000_000,
    transactions=50_000,
    warehouse_items=100_000,
    aged_pool_bytes=GIB,
    clone_bytes=GIB,
    snapshot_files=100_000,
)
QUICK = Scale(
    name="quick",
    pool_bytes=GIB,
    repeats=3,
    survey_repeats=1,
    rounds=1,
    files=4000,
    data_bytes=16 * MIB,
    seconds=0.05,
    latency_rounds=1,
    fxmark_files=1024,
    filebench_files=500,
    fio_block_bytes=(256, 4 * KIB, 4 * MIB),
    flush_delays_ns=(0, 800),
    many_files=1_000_000,
    held_inodes=100_000,
    transactions=500,
    warehouse_items=10_000,
    aged_pool_bytes=256 * MIB,
    clone_bytes=256 * MIB,
    snapshot_files=10_000,
)
# For an emulated processor, which is about ten times slower.
SMALL = Scale(
    name="small",
    pool_bytes=512 * MIB,
    repeats=3,
    survey_repeats=1,
    rounds=1,
    files=1000,
    data_bytes=8 * MIB,
    seconds=0.1,
    latency_rounds=1,
    fxmark_files=256,
    filebench_files=200,
    fio_block_bytes=(256, 4 * KIB, 4 * MIB),
    flush_delays_ns=(0, 400, 800),
    many_files=100_000,
    held_inodes=10_000,
    transactions=1000,
    warehouse_items=2000,
    aged_pool_bytes=64 * MIB,
    clone_bytes=64 * MIB,
    snapshot_files=1000,
)
# Shows that everything runs. Its figures mean nothing.
SMOKE = Scale(
    name="smoke",
    pool_bytes=64 * MIB,
    repeats=2,
    survey_repeats=1,
    rounds=1,
    files=50,
    data_bytes=2 * MIB,
    seconds=0.01,
    latency_rounds=1,
    fxmark_files=32,
    filebench_files=20,
    fio_block_bytes=(256, MIB),
    flush_delays_ns=(0, 800),
    many_files=5000,
    held_inodes=100,
    transactions=100,
    warehouse_items=200,
    aged_pool_bytes=32 * MIB,
    clone_bytes=2 * MIB,
    snapshot_files=20,
)
SCALES = {scale.name: scale for scale in (FULL, QUICK, SMALL, SMOKE)}
