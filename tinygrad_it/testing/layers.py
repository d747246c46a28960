"""`check_backward`: test a layer's hand-written backward function, on cases that Hypothesis finds.

Finite differences decide whether a case fails. The marking behind `grade` then says how.
"""

import inspect
import random
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import cycle
from typing import Any, TypeAlias

import numpy as np

from ..optional import importing
from .differences import Array
from .trial import Trial

Case: TypeAlias = tuple[Sequence[int], int, int]  # the sizes, and the scale and seed of the values

_SCALES = (1, 4)
_SHAPE = re.compile(r"([\w\s,]*)(?:<\s*(\w+)\s*)?")
# Where `forward` is not finite, the same values are moved into the usual domains.
_DOMAINS: list[Callable[[Array], Array]] = [
    lambda x: x,
    abs,
    lambda x: (0.01 + 0.98 * abs(x) / (1 + abs(x))).round(2),
    lambda x: 1 + abs(x),
]


def check_backward(
    forward: Callable[..., Any],
    backward: Callable[..., Any],
    *shapes: str,
    max_size: int = 5,
    max_examples: int = 50,
) -> None:
    """Raise an AssertionError unless `backward(g, *arrays)` differentiates `forward(*arrays)`.

    Both are plain NumPy, and `backward` returns a gradient for each array. A shape is text such as
    "n d" or "n 3", where each name is a size up to `max_size`. "n < c" is n integers below c.

    >>> check_backward(lambda x, w: x @ w, lambda g, x, w: (g @ w.T, x.T @ g), "n d", "d m")
    """
    __tracebackhide__ = True  # pytest then points at the caller's line
    with importing("hypothesis", "check_backward"):
        import hypothesis
        from hypothesis import strategies as st
    if not (callable(forward) and callable(backward) and shapes):
        raise TypeError('write check_backward(forward, backward, "n d"), with a shape per array.')
    layer = _Layer(forward, backward, shapes)
    sizes = st.tuples(*[st.integers(1, max_size)] * len(layer.letters))
    cases = st.tuples(sizes, st.sampled_from(_SCALES), st.integers(0, 999))
    phases = [hypothesis.Phase.generate, hypothesis.Phase.shrink]
    settings = hypothesis.settings(max_examples=max_examples, database=None, phases=phases)
    try:
        smallest = hypothesis.find(
            cases,
            lambda case: bool(layer.failure(*case)),
            settings=settings,
            random=random.Random(0),
        )
    except hypothesis.errors.NoSuchExample:
        smallest = None
    if smallest:
        raise AssertionError(layer.report(smallest, max_size))
    if not layer.was_checked:
        cause = f" It raised {layer.refusal!r}." if layer.refusal else ""
        raise ValueError(
            f"forward gave no finite result for any arrays of shapes {shapes} with sizes up to "
            f"{max_size}, so nothing was checked. Check the shapes, or raise max_size=.{cause}"
        ) from layer.refusal


class _Layer:
    def __init__(
        self, forward: Callable[..., Any], backward: Callable[..., Any], shapes: Sequence[str]
    ) -> None:
        self.forward, self.backward = forward, backward
        self.shapes = list(map(_parsed, shapes))
        words = [word for axes, bound in self.shapes for word in (*axes, bound) if word]
        self.letters = [word for word in dict.fromkeys(words) if not word.isdigit()]
        self.names = _argument_names(forward, len(shapes))
        if all(bound for _, bound in self.shapes):
            raise ValueError("every shape is of integers, so there is no gradient to check.")
        self.was_checked = False
        self.refusal: Exception | None = None

    @np.errstate(all="ignore")
    def failure(self, sizes: Sequence[int], scale: int, seed: int) -> Trial | None:
        """A failing trial, if any. Small sizes get more draws, so that shrinking can reach them."""
        rng, lengths = np.random.default_rng(seed), dict(zip(self.letters, sizes, strict=True))
        for _ in range(max(8 // int(np.prod(sizes)), 1)):
            trial = self._trial(lengths, scale, rng)
            # What fails at a kink, and not next to it, has only chosen a side.
            if trial and trial.fault() and trial.moved().fault():
                return trial
        return None

    def _trial(self, lengths: Mapping[str, int], scale: int, rng: Any) -> Trial | None:
        arrays = []
        for axes, bound in self.shapes:
            shape = [lengths.get(word) or int(word) for word in axes]
            if bound:
                arrays.append(rng.integers(lengths.get(bound) or int(bound), size=shape))
            else:
                x = (scale * rng.normal(size=shape)).round(2)
                arrays.append(np.where(x == 0, 0.01, x))
        for into in _DOMAINS:
            inputs = [np.asarray(into(x)) if x.dtype == float else x for x in arrays]
            try:
                trial = Trial(self.forward, self.backward, inputs, self.names)
            except (ValueError, IndexError, ArithmeticError, AssertionError) as error:
                self.refusal = error  # not all sizes need suit it: a window must fit its image
                continue
            if trial.out.size and np.isfinite(trial.out).all():
                self.was_checked = True
                return trial
        return None

    @np.errstate(all="ignore")
    def report(self, smallest: Case, max_size: int) -> str:
        trial = self.failure(*smallest)
        assert trial is not None
        sizes = self._spelt(smallest[0])
        has = f" has {sizes}" if sizes else ""
        case = f"The smallest failing case{has}:\n{trial}\n{trial.fault()}"
        return "\n".join(["backward is wrong.", *self._verdict(smallest, max_size), "", case])

    def _verdict(self, smallest: Case, max_size: int) -> list[str]:
        """With few numbers many slips look alike, so the mistake is named on a roomier case."""
        least, scale, seed = smallest
        unequal = [max(n, min(size, max_size)) for n, size in zip(least, cycle([3, 4, 5, 2]))]
        square = [max([3, *least])] * len(least)  # where a wrong transpose or axis still runs
        for sizes in (unequal, square, [max(n, 2) for n in least], least):
            trial = self.failure(sizes, scale, seed)
            if trial and (findings := trial.findings()):
                at = f", and the numbers are for {self._spelt(sizes)}" * bool(sizes)
                return [*map(str, findings), f"Here ∂L/∂out is g{at}."]
        return ["The kind of mistake: other"]

    def _spelt(self, sizes: Sequence[int]) -> str:
        return ", ".join(f"{letter}={n}" for letter, n in zip(self.letters, sizes, strict=True))


def _parsed(shape: str) -> tuple[list[str], str | None]:
    if not isinstance(shape, str) or not (match := _SHAPE.fullmatch(shape)):
        raise TypeError(
            f'a shape is text such as "n d", "n 3", "" for a number, or "n < c" for integers '
            f"below c, not {shape!r}."
        )
    return match[1].replace(",", " ").split(), match[2]


def _argument_names(forward: Callable[..., Any], n: int) -> list[str]:
    names = []
    with suppress(ValueError):  # some of NumPy's functions have no signature
        parameters = inspect.signature(forward).parameters.values()
        names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    return names[:n] + [f"x{i}" for i in range(len(names), n)]
