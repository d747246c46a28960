"""Running one program under `nn.watch` and `diagnose`, and marking what they say."""

from typing import NamedTuple

import numpy as np

import nn
import tinygrad_it as ti

from . import healthy, planted, unseen

SETS = {
    "planted": planted.PLANTED,
    "healthy": healthy.HEALTHY,
    "unseen-planted": unseen.PLANTED,
    "unseen-healthy": unseen.HEALTHY,
}


class Outcome(NamedTuple):
    is_right: bool
    by_diagnose: bool  # whether the first step's graph was enough
    kinds: list[str]
    report: str


@np.errstate(all="ignore")
def outcome(program, kind, words, seed):
    nn.manual_seed(seed)
    steps = program(np.random.default_rng(seed))
    model, optimizer = next(steps)
    diagnoses = []
    with nn.watch(model, optimizer) as run:
        for step, loss in enumerate(steps, 1):
            if step == 1 or (step in (10, 100) and kind is None):
                diagnoses.append(ti.diagnose(loss).findings)
    if kind is None:
        alarms = [finding for findings in (run.findings, *diagnoses) for finding in findings]
        return Outcome(not alarms, False, [x.kind for x in alarms], "\n".join(map(str, alarms)))

    def is_found(findings):
        return any(x.kind == kind and words in x.remedy for x in findings[:1])

    kinds = [finding.kind for finding in run.findings]
    return Outcome(is_found(run.findings), is_found(diagnoses[0]), kinds, str(run))
