"""A second run inside the test VM, where the kernel's DAX file systems have a device."""

import argparse
from pathlib import Path

from .features import SUITES
from .process import SOURCE_DIR, BenchError, output_of
from .results import Run, load
from .systems import SYSTEMS
from .testbed import private_directory

DAX_SYSTEMS = [system for system in SYSTEMS if system.needs_device]
GUEST_SYSTEMS = ["engine", "pmfuse", "floor", "library", "direct", "preload", "tmpfs"]
GUEST_SYSTEMS += [system.name for system in DAX_SYSTEMS]
GUEST_SUITES = [suite.name for suite in SUITES if suite.runs_on(DAX_SYSTEMS[0])]


def run_in_vm(options: argparse.Namespace, output: Path) -> list[Run]:
    with private_directory(output.resolve()) as share:
        command: list[str | Path] = [SOURCE_DIR / "tools/vm.sh", "--timeout", "0", "--share", share]
        command += ["--no-build"] if options.no_build else []
        command += [SOURCE_DIR / "bench/run", "--no-build", "--no-report", "--output", share]
        command += ["--scratch-pool", "/dev/dax0.0", "--scratch-device", "/dev/pmem1"]
        command += ["--scale", "smoke" if options.scale == "smoke" else "small"]
        known = [name for name in options.system if name in {s.name for s in SYSTEMS}]
        command += ["--system", ",".join(known or GUEST_SYSTEMS)]
        command += [f"--options={text}" for text in options.options]
        if options.repeats:
            command.append(f"--repeats={options.repeats}")
        if options.threads:
            command.append(f"--threads={','.join(map(str, options.threads))}")
        try:
            output_of([*command, *(options.names or GUEST_SUITES)], timeout=None, show_errors=True)
        except BenchError:
            # A job that failed in the guest is in its results.
            if not (share / "results.json").exists():
                raise
        return load(share / "results.json")
