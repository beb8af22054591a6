"""The two databases of Treasury's evaluation. bench/databases has their programs."""

import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from .drivers import mounted, sample_of
from .process import SOURCE_DIR, output_of
from .results import Sample
from .systems import System
from .testbed import Testbed

TPCC = (sys.executable, SOURCE_DIR / "bench/databases/tpcc.py")


@cache
def warehouse_in(directory: Path, items: int) -> Path:
    """The database that every workload of a run starts from."""
    output_of([*TPCC, "load", directory / "warehouse.db", items])
    return directory / "warehouse.db"


def tpcc(testbed: Testbed, system: System, workloads: Sequence[str]) -> list[Sample]:
    original = warehouse_in(testbed.directory, testbed.scale.warehouse_items)
    count = max(testbed.scale.transactions // 25, 100)  # Enough for each kind to occur in the mix.
    samples = []
    with mounted(testbed, system) as mount:
        for workload in workloads:
            # Directly, if at all: a file that the kernel holds is changed through the mount.
            copy = mount.path / f"{workload}.db"
            command = [*mount.runner, "sh", "-c", 'cp "$0" "$1" && sync "$1"', original, copy]
            output_of(command, environment={"PMFUSE_PRELOAD_EAGER": "1"})
            samples.append(
                sample_of(output_of([*mount.runner, *TPCC, "run", copy, workload, count]))
            )
            copy.unlink()
    return samples


def leveldb(testbed: Testbed, system: System, _: Sequence[str]) -> list[Sample]:
    program, keys = testbed.programs / "pmfuse-leveldb", 20 * testbed.scale.transactions
    with mounted(testbed, system) as mount:
        output = output_of([*mount.runner, program, mount.path, keys])
    return [sample_of(line) for line in output.splitlines()]
