"""What it costs to cross the bounds of a coffer, and to move them."""

from collections.abc import Sequence

from .copies import make_tree
from .drivers import mounted
from .process import output_of
from .results import Sample
from .systems import System
from .testbed import Testbed
from .whole_jobs import Step, archive_in, seconds_of


def worst_cases(testbed: Testbed, system: System, _: Sequence[str]) -> list[Sample]:
    """The thesis's two. There they split a coffer; here chmod moves nothing, and mv copies."""
    files, control = testbed.scale.files, testbed.programs / "pmfusectl"

    def step(name: str, command: str, found: str, preparation: str = "") -> Step:
        return Step(name, command, f"find {found} -type f | wc -l", files, preparation)

    def move(name: str, source: str, to: str) -> Step:
        command = f'for d in {source}/*; do mv "$d"/* {to}/"${{d##*/}}"; done'
        return step(name, command, to, f"mkdir -p {to}; cd {to}; mkdir $(ls ../{source})")

    steps = [
        step("chmod", "chmod -R go= tree", "tree -perm 600"),
        move("mv-within", "tree", "moved"),
        move("mv-across", "moved", "other"),
    ]
    with mounted(testbed, system) as mount:
        output_of([control, "coffer", "create", mount.path / "other"])
        make_tree(mount, files, mount.runner)
        return [
            Sample("worst-cases", one.name, {}, {"call_seconds": seconds_of(one, mount) / files})
            for one in steps
        ]


def against_copy(verb: str, testbed: Testbed, system: System, _: Sequence[str]) -> list[Sample]:
    """Times cp -a of a source tree, and then that coffer command on it, with both in the caches."""
    archive = archive_in(testbed.directory, testbed.scale.files)
    is_coffer = verb == "dissolve"
    unpack = ('"$2" coffer create tree; ' if is_coffer else "") + 'tar -xf "$1"; "$2" sync .'
    steps = [
        Step(
            f"cp-to-{verb}", "cp -a tree copy", "find copy -type f | wc -l", archive.files, unpack
        ),
        Step(
            verb,
            f'"$2" coffer {verb} tree',
            'diff -r tree copy; "$2" coffer list | grep " /tree$" | wc -l',
            0 if is_coffer else 1,
            '"$2" sync .',
        ),
    ]
    arguments = (archive.path, testbed.programs / "pmfusectl")
    with mounted(testbed, system) as mount:
        return [
            Sample(verb, one.name, {}, {"call_seconds": seconds_of(one, mount, *arguments)})
            for one in steps
        ]
