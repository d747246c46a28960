"""Running one program under `nn.watch` and `diagnose`, and marking what they say."""

import time
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

import nn
import tinygrad_it as ti

from . import healthy, planted, unseen
from .parts import blobs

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
    try:
        with nn.watch(model, optimizer) as run:
            for step, loss in enumerate(steps, 1):
                if step == 1 or (step in (10, 100) and kind is None):
                    diagnoses.append(ti.diagnose(loss).findings)
    except ValueError as error:  # `step()` refuses a weight that is newer than its optimizer
        return Outcome(kind is not None and words in str(error), False, ["error"], str(error))
    if kind is None:
        alarms = [finding for findings in (run.findings, *diagnoses) for finding in findings]
        return Outcome(not alarms, False, [x.kind for x in alarms], "\n".join(map(str, alarms)))

    def is_found(findings):
        return any(x.kind == kind and words in x.remedy for x in findings[:1])

    kinds = [finding.kind for finding in run.findings]
    return Outcome(is_found(run.findings), is_found(diagnoses[0]), kinds, str(run))


def cost_of_watching(sizes, batch_size, steps):
    """The share of processor time that it adds to a bare eager loop, from the best of 3 runs."""
    X, y = blobs(np.random.default_rng(0), batch_size, sizes[0], sizes[-1])

    def seconds(watches):
        model = nn.MLP(sizes, rng=0)
        optimizer, start = nn.SGD(model.parameters(), 0.01), time.process_time()
        with nn.watch(model, optimizer) if watches else nullcontext():
            for _ in range(steps):
                optimizer.zero_grad()
                nn.cross_entropy(model(X), y).backward()
                optimizer.step()
        return time.process_time() - start

    plain, watched = np.min([(seconds(False), seconds(True)) for _ in range(3)], 0)
    return watched / plain - 1
