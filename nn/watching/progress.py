"""How far the loss has come: from its start, and from what guessing would score."""

import math

import numpy as np

from tinygrad_it.core.table import Value
from tinygrad_it.explanations.objective import LossTerm

from .samples import Sample


class Progress:
    """All losses here are in the units of the user's own, be it a sum or a mean."""

    def __init__(self, samples: list[Sample]) -> None:
        self.samples = samples
        self.is_contested = False  # whether another model moves the goal, as in a GAN
        self.has_a_loss = False
        self.batch_size = 1
        self._scales: list[float] = []  # of the user's loss, over the average example's
        self._chances: list[float] = []
        self._counts: Value = 0

    def add(self, terms: list[LossTerm], loss: float, has_a_rival: bool) -> None:
        self.has_a_loss |= bool(terms)
        self.is_contested |= has_a_rival and not (len(terms) == 1 and terms[0].counts.all())
        self.is_contested |= any(x.has_one_class and x.counts.sum() >= 8 for x in terms)
        if len(terms) != 1 or not (0 < terms[0].loss < math.inf and 0 < loss < math.inf):
            return
        term = terms[0]
        self.batch_size = max(self.batch_size, math.prod(term.shape[:1]))
        self._scales.append(loss / term.loss)
        self._chances.append(term.chance)
        if np.shape(self._counts) in ((), term.counts.shape):
            self._counts = self._counts + term.counts

    @property
    def chance(self) -> float:
        """The loss of the best guess that ignores the inputs. NaN if it is not known."""
        if not self._scales or self.is_contested or not min(self._chances) > 0:
            return math.nan
        each = float(np.mean(self._chances))
        if (n := np.sum(self._counts)) >= 10 * np.size(self._counts) > 0:
            shares = self._counts[self._counts > 0] / n
            # Few examples make an entropy look smaller, by about this last term.
            each = min(each, -np.sum(shares * np.log(shares)) + (len(shares) - 1) / (2 * n))
        return each * float(np.median(self._scales))

    @property
    def first(self) -> float:
        return self.samples[0].loss

    @property
    def highest(self) -> float:
        return max((x.loss for x in self.samples if not math.isnan(x.loss)), default=math.nan)

    @property
    def late(self) -> float:
        return self.between(0.75, 1)

    def between(self, start: float, end: float) -> float:
        """The mean loss over a part of the run, given in shares of its length."""
        steps = self.samples[-1].step
        losses = [x.loss for x in self.samples if start * steps < x.step <= end * steps]
        return sum(losses) / len(losses) if losses else math.nan

    @property
    def is_falling(self) -> bool:
        """Whether the last quarter is better than the second, by more than the batches' noise."""
        losses = [x.loss for x in self.samples if x.step > self.samples[-1].step / 4]
        noise = np.std(np.diff(losses)) / math.sqrt(len(losses) / 3) if len(losses) > 2 else 0
        creep = min(0.03, self.samples[-1].step / 10_000)  # from learning the examples by heart
        return self.between(0.25, 0.5) - self.late > max(2 * noise, creep * abs(self.late))

    @property
    def has_learnt(self) -> bool:
        if math.isnan(self.chance):
            return self.late < self.first - abs(self.first) / 2
        return self.late < self.chance / 2
