"""What a system really is, as the kernel and the daemon tell it, whatever its name suggests."""

import json
from contextlib import suppress
from pathlib import Path

from .drivers import mounted, statistics_of
from .process import BenchError, output_of
from .systems import System
from .testbed import Testbed

DAEMON_SETTINGS = ("cache", "commit", "threads", "checksums", "sync", "direct")


def describe_device(source: str) -> str:
    with suppress(OSError):
        backing = Path("/sys/block", Path(source).name, "loop/backing_file").read_text()
        return f"{source}, a loop device on {backing.strip()}"
    return source


def describe_mount(testbed: Testbed, path: Path) -> dict[str, str]:
    # Of mounts that cover one another, the last is the one in use.
    found = json.loads(output_of(["findmnt", "--json", "--target", path]))["filesystems"][-1]
    facts = {
        "type": found["fstype"],
        "device": describe_device(found["source"]),
        "options": found["options"],
    }
    if found["fstype"] == "fuse.pmfuse":
        # Only root and the user who mounted may ask, and the floor has nothing to say.
        with suppress(BenchError, KeyError):
            stats = statistics_of(testbed, path)
            facts["device"] += f": {stats['description']}"
            settings = (f"{name}={stats[name]}" for name in DAEMON_SETTINGS if name in stats)
            facts["daemon"] = ",".join(settings).lower()
    return facts


def identify(system: System, testbed: Testbed) -> dict[str, str]:
    """Sets the system up once, if it is one that can be looked at from outside pmfuse-bench."""
    facts = {"summary": system.summary}
    if system.mount is not None:
        with mounted(testbed, system) as mount:
            return facts | describe_mount(testbed, mount.path)
    return facts | {
        "type": "FUSE, mounted by pmfuse-bench" if system.needs_fuse else "in process",
        "device": str(testbed.pool()) if system.keeps_data else "none",
        "options": ",".join(testbed.mount_options) or "the defaults",
    }
