"""The suites and the targets, in one file for each feature. They are shown in this order."""

from ..results import Run
from ..scales import SCALES, Scale
from ..suite import Suite
from ..target import Target, Verdict, judge
from . import (
    ageing,
    calls,
    checksums,
    clones,
    coffers,
    daemon,
    direct,
    engine,
    mappings,
    programs,
    standard,
)

SUITES: tuple[Suite, ...] = (
    *calls.SUITES,
    *programs.SUITES,
    *standard.SUITES,
    *engine.SUITES,
    *direct.SUITES,
    *mappings.SUITES,
    *coffers.SUITES,
    *clones.SUITES,
    *ageing.SUITES,
    *daemon.SUITES,
)


def targets_at(scale: Scale) -> list[Target]:
    features = (
        calls,
        programs,
        engine,
        direct,
        mappings,
        coffers,
        clones,
        checksums,
        ageing,
        daemon,
    )
    return [target for feature in features for target in feature.targets(scale)]


def verdicts_of(run: Run) -> list[Verdict]:
    targets = targets_at(SCALES[run.options["scale"]])
    return [judge(target, check, run) for target in targets for check in target.checks]
