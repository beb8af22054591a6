"""What a run measured, and its JSON form. Everything that is shown is computed from this."""

import json
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from .process import BenchError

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
    path.write_text(json.dumps({"format": FORMAT_VERSION, "runs": entries}, indent=1) + "\n")


def load(path: Path) -> list[Run]:
    try:
        document = json.loads(path.read_text())
        if document["format"] != FORMAT_VERSION:
            raise BenchError(f"{path} has format {document['format']}; use a newer bench/run")
        runs = []
        for entry in document["runs"]:
            del entry["targets"]
            runs.append(Run(**entry | {"samples": [Sample(**s) for s in entry["samples"]]}))
    except OSError as error:
        raise BenchError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, KeyError, TypeError) as error:
        raise BenchError(f"{path} is not a results.json that bench/run wrote") from error
    return runs
