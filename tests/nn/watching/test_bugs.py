"""A quick part of `python -m benchmarks.bugs`: a program for each check, and the nearest misses."""

import pytest

from benchmarks.bugs.healthy import HEALTHY
from benchmarks.bugs.planted import PLANTED
from benchmarks.bugs.scoring import outcome

ONE_OF_EACH = {words: name for name, (_, _, words) in reversed(PLANTED.items())}
SLOW = {"small_gpt", "cnn_with_batch_norm", "lstm", "vae", "bigrams_with_softmax_by_hand"}


@pytest.mark.parametrize("name", ONE_OF_EACH.values())
def test_a_planted_bug_is_found_with_its_remedy_and_nothing_else(name):
    result = outcome(*PLANTED[name], seed=0)
    assert result.is_right, result.report
    assert len(result.kinds) == 1, result.report


@pytest.mark.parametrize("name", [name for name in HEALTHY if name not in SLOW])
def test_a_healthy_program_raises_no_alarm(name):
    assert outcome(*HEALTHY[name], seed=0).report == ""
