"""What a run measured, and its JSON form. Everything that is shown is computed from this."""

import json
import lzma
import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from .process import BenchError
from .scales import SCALES

FORMAT_VERSION = 1

Parameters = Mapping[str, int | str]

# The usual metrics.
TIME = "call_seconds"
SPACE = "space_bytes"
RATE = "operations_per_second"  # This and the next two count the final drain.
BANDWIDTH = "bytes_per_second"
DRAINED_TIME = "drained_seconds"


@dataclass
class Sample:
    """One operation of one workload, in one turn of one system."""

    workload: str
    operation: str
    parameters: Parameters
    metrics: dict[str, float]
    latency_ns: list[list[float]] = field(default_factory=list)  # Of [share of calls, latency].
    suite: str = ""
    system: str = ""
    repeat: int = 0

    @property
    def name(self) -> str:
        """A server's mix of operations goes by the name of its workload."""
        return self.workload if self.operation == "mixed" else self.operation


@dataclass
class Run:
    """Samples from one machine at one time. Only these may be compared with each other."""

    started: str
    processor_is_emulated: bool
    machine: dict[str, str]
    options: dict[str, str]
    seconds: float = 0
    samples: list[Sample] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)  # What, and why.
    failures: dict[str, str] = field(default_factory=dict)
    systems: dict[str, dict[str, str]] = field(default_factory=dict)  # What each really was.


@dataclass(frozen=True)
class Spread:
    median: float
    least: float
    most: float

    @staticmethod
    def of(values: Iterable[float]) -> "Spread":
        ordered = sorted(values)
        return Spread(statistics.median(ordered), ordered[0], ordered[-1])


def save(path: Path, runs: Sequence[Run], targets: Sequence[object]) -> None:
    """Writes the runs, each with its own element of `targets`."""
    entries = [asdict(run) | {"targets": found} for run, found in zip(runs, targets, strict=True)]
    data = (json.dumps({"format": FORMAT_VERSION, "runs": entries}, indent=1) + "\n").encode()
    path.write_bytes(lzma.compress(data) if path.suffix == ".xz" else data)


def check(run: Run) -> None:
    """Raises what `load` catches, for a file that has been edited into something else."""
    texts = [run.started, run.machine["pool"], *run.machine.values(), *run.options.values()]
    texts += [text for s in run.samples for text in (s.suite, s.system, s.workload, s.operation)]
    numbers = [float(run.machine.get(name, 0)) for name in ("load_at_start", "other_load")]
    numbers += [value for sample in run.samples for value in sample.metrics.values()]
    is_sound = all(isinstance(text, str) for text in texts) and all(map(math.isfinite, numbers))
    if not is_sound or run.options["scale"] not in SCALES:
        raise ValueError


def load(path: Path) -> list[Run]:
    """From a file, or from the folder that a run wrote."""
    try:
        if path.is_dir():
            path /= "results.json"
        data = path.read_bytes()
        document = json.loads(lzma.decompress(data) if path.suffix == ".xz" else data)
        if document["format"] != FORMAT_VERSION:
            raise BenchError(f"{path} has format {document['format']}; use a newer bench/run")
        runs = []
        for entry in document["runs"]:
            del entry["targets"]
            runs.append(Run(**entry | {"samples": [Sample(**s) for s in entry["samples"]]}))
            check(runs[-1])
    except OSError as error:
        raise BenchError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, KeyError, TypeError, AttributeError, lzma.LZMAError) as error:
        raise BenchError(f"{path} is not a results.json that bench/run wrote") from error
    return runs
