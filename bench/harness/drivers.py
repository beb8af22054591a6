"""Running one job on one system, and turning what its program prints into samples."""

import json
import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from .mounts import Mount, accepts_direct_io, cpu_seconds, overlay_on
from .process import SOURCE_DIR, BenchError, Command, output_of
from .results import Parameters, Sample
from .scales import KIB, MIB
from .systems import System
from .testbed import Testbed

CONTAINER_JOBS = 32
DB_BENCHMARKS = ("fillseq", "fillrandom", "readrandom", "fillsync")
SYNCED_WRITES_MAX = 100_000  # Ten seconds on a journalling file system.
FORCED_FLUSHES = ("PMEM_IS_PMEM_FORCE=1", "PMEM2_FORCE_GRANULARITY=CACHE_LINE")


@contextmanager
def mounted(testbed: Testbed, system: System) -> Iterator[Mount]:
    assert system.mount is not None
    with system.mount(testbed) as mount:
        yield mount


@contextmanager
def mounted_with_room(testbed: Testbed, system: System, pool_bytes: int) -> Iterator[Mount]:
    with testbed.with_room(pool_bytes) as roomy, mounted(roomy, system) as mount:
        yield mount


def statistics_of(testbed: Testbed, path: Path) -> dict[str, Any]:
    return dict(json.loads(output_of([testbed.programs / "pmfusectl", "stats", "--json", path])))


def pmfuse_bench(
    arguments: Command, testbed: Testbed, system: System, workloads: Sequence[str]
) -> list[Sample]:
    command: list[str | int | float | Path] = [
        testbed.programs / "pmfuse-bench",
        *workloads,
        "--json",
        "--repeats",
        1,
    ]
    command += [*testbed.option_words(), *arguments]
    with ExitStack() as stack:
        if system.is_built_in:
            command += ["--system", system.original.name, "--scratch-pool", testbed.pool()]
            command += testbed.format_words()
        else:
            mount = stack.enter_context(mounted(testbed, system))
            command = [*mount.runner, *command, "--dir", f"under-test={mount.path}"]
        output = output_of(command)
    return [sample_of(line) for line in output.splitlines()]


def ageing(separation: str, testbed: Testbed, system: System, _: Sequence[str]) -> list[Sample]:
    """The work grows with the pool, so unless the user gave one it has a smaller one of its own."""
    pool = f"--pool-size={testbed.scale.aged_pool_bytes}"
    if testbed.scratch_pool:
        pool = f"--scratch-pool={testbed.scratch_pool}"
    command = [str(testbed.programs / "pmfuse-bench"), "ageing", "--json", "--repeats=1", pool]
    command += [f"--system={system.name}", f"--seconds={4 * testbed.scale.seconds}"]
    command += [*testbed.option_words(), "-o", f"separation={separation}"]
    samples = []
    for line in output_of(command).splitlines():
        record = json.loads(line)
        operation, figures = record["operation"], record.get("figures")
        if figures is None:
            samples.append(sample_of(line))
            continue
        samples.append(Sample("ageing", operation, {}, figures))
        samples += [
            Sample("ageing", operation, {"live_percent": int(name[5:])}, {"extent_share": share})
            for name, share in figures.items()
            if name.startswith("live_")
        ]
    return samples


def sample_of(line: str) -> Sample:
    record = json.loads(line)
    count = record["operations"]
    seconds = record["call_seconds"] + record["drain_seconds"]
    metrics = {
        "call_seconds": record["call_seconds"] / count,
        "drained_seconds": seconds / count,
        "operations_per_second": count / seconds,
    }
    if record["bytes"]:
        metrics["bytes_per_second"] = record["bytes"] / seconds
    if "fences" in record:
        metrics["flushed_lines"] = record["flushed_lines"] / count
        metrics["fences"] = record["fences"] / count
        metrics["written_bytes"] = (64 * record["flushed_lines"] + record["streamed_bytes"]) / count
        metrics["backlog_waits"] = record["backlog_waits"] / count
    latency_ns = record.get("latency_ns", [])
    if latency_ns:
        metrics["p99_seconds"] = dict(latency_ns)[0.99] / 1e9
        metrics["slowest_call_seconds"] = latency_ns[-1][1] / 1e9
        metrics["slowest_call_share"] = metrics["slowest_call_seconds"] / record["call_seconds"]
    parameters = {"threads": record["threads"]}
    return Sample(record["workload"], record["operation"], parameters, metrics, latency_ns)


def fio(testbed: Testbed, workload: str, parameters: Parameters, **values: object) -> list[Sample]:
    values["RUNTIME"] = f"{round(testbed.scale.seconds * 1000)}ms"
    output = output_of(
        ["fio", "--output-format=json", SOURCE_DIR / "bench/fio" / f"{workload}.fio"],
        environment={name: str(value) for name, value in values.items()},
    )
    samples = []
    for job in json.loads(output[output.index("{") :])["jobs"]:  # Notes may come first.
        side = job["read" if "read" in job["jobname"] else "write"]
        if side["io_bytes"] == 0:
            raise BenchError(f"fio's job {job['jobname']} moved no data")
        metrics = {"operations_per_second": side["iops"], "bytes_per_second": side["bw_bytes"]}
        samples.append(Sample(workload, job["jobname"], parameters, metrics))
    return samples


def fio_sizes(testbed: Testbed, system: System, _: Sequence[str]) -> list[Sample]:
    samples = []
    with mounted(testbed, system) as mount:
        for block in testbed.scale.fio_block_bytes:
            values = {"DIRECTORY": mount.path, "BLOCK": block, "SIZE": testbed.scale.data_bytes}
            samples += fio(testbed, "sizes", {"block_bytes": block}, **values)
    return samples


def fio_containers(
    under_overlay: bool, testbed: Testbed, system: System, _: Sequence[str]
) -> list[Sample]:
    size = max(testbed.scale.data_bytes // CONTAINER_JOBS, 128 * KIB)
    with (
        mounted(testbed, system) as bare,
        overlay_on(testbed, bare.path) if under_overlay else nullcontext(bare) as mount,
    ):
        direct = int(accepts_direct_io(bare.path))
        values = {"DIRECTORY": mount.path, "SIZE": size, "DIRECT": direct}
        return fio(testbed, "containers", {"direct": direct}, **values)


def rate(workload: str, operation: str, per_second: float) -> Sample:
    metrics = {"operations_per_second": per_second, "call_seconds": 1 / per_second}
    return Sample(workload, operation, {}, metrics)


def timed(command: Command, stdin: str) -> tuple[str, float]:
    start = time.perf_counter()
    return output_of(command, stdin=stdin), time.perf_counter() - start


def postmark(testbed: Testbed, system: System, _: Sequence[str]) -> list[Sample]:
    """Its own clock counts whole seconds, so the whole run is timed from outside."""
    count = testbed.scale.transactions
    with mounted(testbed, system) as mount:
        script = f"set location {mount.path}\nset transactions {count}\nrun\nquit\n"
        output, seconds = timed([*mount.runner, "postmark"], script)
    if "seconds total" not in output or "Error" in output:
        raise BenchError(f"postmark failed: {output[-500:]}")
    return [rate("postmark", "transaction", count / seconds)]


def db_bench(testbed: Testbed, system: System, _: Sequence[str]) -> list[Sample]:
    count = 2 * testbed.scale.transactions
    samples = []
    with mounted(testbed, system) as mount:
        common = [*mount.runner, "db_bench", f"--db={mount.path}/db", "--compression_type=none"]
        common += ["--write_buffer_size=4194304", "--seed=1"]
        output = output_of(
            [*common, f"--num={count}", "--benchmarks=fillseq,fillrandom,readrandom"]
        )
        # Left to --num, fillsync does a thousand times the writes that it reports.
        writes = min(20 * count, SYNCED_WRITES_MAX)
        output += output_of([*common, f"--writes={writes}", "--benchmarks=fillsync"])
    for name in DB_BENCHMARKS:
        found = re.search(rf"^{name} *:.* (\d+) ops/sec", output, re.MULTILINE)
        if found is None:
            raise BenchError(f"db_bench gave no rate for {name}: {output[-500:]}")
        samples.append(rate("db_bench", name, float(found[1])))
    return samples


def sqlite3(testbed: Testbed, system: System, _: Sequence[str]) -> list[Sample]:
    """Each row is inserted by a durable transaction of its own."""
    count = testbed.scale.transactions // 10
    samples = []
    with mounted(testbed, system) as mount:
        for journal in ("delete", "wal"):
            script = f"PRAGMA journal_mode={journal}; PRAGMA synchronous=FULL; CREATE TABLE t(v);\n"
            script += "INSERT INTO t VALUES (randomblob(100));\n" * count
            script += "SELECT count(*) FROM t;\n"
            database = mount.path / f"{journal}.db"
            output, seconds = timed([*mount.runner, "sqlite3", "-bail", database], script)
            if output.split() != [journal, str(count)]:
                raise BenchError(f"sqlite3 should have said {journal} and {count}: {output}")
            samples.append(rate("sqlite3", f"insert-{journal}", count / seconds))
    return samples


def mmap_command(testbed: Testbed, system: System, workload: str, directory: Path) -> Command:
    """PMDK must find out for itself how to flush, except on tmpfs, where it would choose msync."""
    command: list[str | float | Path] = ["env"]
    command += [f"--unset={name}" for name in os.environ if name.startswith("PMEM")]
    if system.name == "tmpfs":
        command += FORCED_FLUSHES
    if system.is_preloaded:
        dax = ["--dax"] if workload == "lmdb" else []  # LMDB does not ask for MAP_SYNC.
        command += [testbed.programs / "pmfusectl", "run", *dax, "--"]
    mebibytes = testbed.scale.data_bytes // MIB * (8 if workload == "map" else 1)
    program = testbed.programs / "pmfuse-mmap"
    return [*command, program, workload, directory, mebibytes, testbed.scale.seconds]


def pmfuse_mmap(testbed: Testbed, system: System, workloads: Sequence[str]) -> list[Sample]:
    samples = []
    with mounted(testbed, system) as mount:
        for workload in workloads:
            output = output_of(mmap_command(testbed, system, workload, mount.path))
            for line in output.splitlines():
                if system.is_preloaded and json.loads(line)["kernel_mappings"]:
                    raise BenchError(f"a file of the workload {workload} was not mapped directly")
                samples.append(sample_of(line))
    return samples


def private_bytes(pid: int) -> int:
    status = dict(
        line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines()
    )
    return KIB * sum(int(status[name].split()[0]) for name in ("RssAnon", "VmSwap"))


def daemon_footprint(testbed: Testbed, system: System, _: Sequence[str]) -> list[Sample]:
    """Has the kernel hold many inodes, lets the daemon finish its work, and then watches it."""
    control = testbed.programs / "pmfusectl"
    idle_seconds = 4 * testbed.scale.seconds
    with mounted(testbed, system) as mount:
        for number in range(testbed.scale.held_inodes):
            os.mknod(f"{mount.path}/{number}")
        output_of([control, "sync", mount.path])
        stats = statistics_of(testbed, mount.path)
        time.sleep(0.25)
        before = cpu_seconds(mount.server_pid)
        time.sleep(idle_seconds)
        metrics = {
            "idle_cpu_share": (cpu_seconds(mount.server_pid) - before) / idle_seconds,
            "private_bytes": private_bytes(mount.server_pid),
            # Under memory pressure the kernel lets some go.
            "held_inodes": min(testbed.scale.held_inodes, stats["cached_inodes"]),
        }
    metrics["memory_share"] = metrics["private_bytes"] / (
        32 * KIB**2 + 200 * metrics["held_inodes"]
    )
    return [Sample("footprint", "idle", {}, metrics)]
