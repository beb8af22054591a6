"""What a suite is, and the pieces that suites are made of. features/ has the suites."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from . import drivers
from .charts import Chart
from .process import Command
from .results import Parameters, Sample
from .systems import System
from .testbed import Testbed

IN_PROCESS = ("engine", "engine-ordered", "engine-sync", "pmemobj")
LIBRARIES = ("library", "direct")
DIRECT_ACCESS = ("direct", "preload")


@dataclass(frozen=True)
class Job:
    """What a system does in one turn, starting from an empty file system."""

    workloads: tuple[str, ...]
    run: Callable[[Testbed, System, Sequence[str]], list[Sample]]
    parameters: Parameters = field(default_factory=dict)
    why_unavailable: str | None = None
    runs_on: Callable[[System], bool] = lambda _: True  # Of the suite's systems.
    runs_once: bool = False  # It measures no speed.


@dataclass(frozen=True)
class Suite:
    name: str
    summary: str
    jobs: Callable[[Testbed], list[Job]]
    runs_on: Callable[[System], bool]
    charts: tuple[Chart, ...]
    is_survey: bool = False  # It is wide, so it has fewer repeats.
    runs_once: bool = False  # It measures no speed.
    has_twins: bool = False  # The twins of its systems run too.
    # Those that are not named after their workload, by workload.
    operations: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def includes(self, system: System) -> bool:
        return self.runs_on(system.original) and (self.has_twins or system.twin_of is None)

    def workload_of(self, operation: str) -> str:
        return next((w for w, names in self.operations.items() if operation in names), operation)


def bench(
    testbed: Testbed,
    workloads: tuple[str, ...],
    *more: str,
    labels: Parameters | None = None,
    **sizes: float | str,
) -> Job:
    """A job for pmfuse-bench. `sizes` are its options, where they differ from the scale's."""
    scale = testbed.scale
    usual = {"files": scale.files, "data": scale.data_bytes, "rounds": scale.rounds}
    options: dict[str, float | str] = {**usual, "seconds": scale.seconds, **sizes}
    arguments: Command = [*more, *(f"--{k.replace('_', '-')}={v}" for k, v in options.items())]
    return Job(workloads, partial(drivers.pmfuse_bench, arguments), labels or {})


def thread_list(testbed: Testbed) -> str:
    return ",".join(map(str, testbed.threads))


def only(*names: str) -> Callable[[System], bool]:
    return lambda system: system.name in names


def mounts(system: System) -> bool:
    return system.mount is not None and not system.is_preloaded


def file_systems(system: System) -> bool:
    return mounts(system) or system.name in IN_PROCESS


def with_direct_access(system: System) -> bool:
    return file_systems(system) or system.name in DIRECT_ACCESS


def real_mounts(system: System) -> bool:
    return mounts(system) and system.keeps_data


def native_mounts(system: System) -> bool:
    return real_mounts(system) and system.name != "bindfs"
