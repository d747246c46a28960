"""One call of a function, and the search for an entry of its Jacobian that the engine gets wrong.

Moving many inputs at once, and weighing all outputs at random, tests a whole block of the Jacobian
with one backward pass. A block that fails is halved until a single entry is left.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core.graph import backpropagate, clock, topological_order
from ..modes import no_grad
from ..tensors import Tensor, current
from ..transforms.derivatives import vjp
from ..transforms.linearize import descendants
from ..trees import flatten
from .differences import Array, Line, careful_slope, quick_slope

RELATIVE_TOLERANCE = 1e-6
_TINY = 1e-280  # below this, numbers are about to lose digits to underflow
_TRIES = 2  # errors of 0.1% cancel in about one random projection in a thousand
_MOST_SUSPECTS = 16  # of one block; each was an artefact of rounding, so the rest will be too


class Mismatch(NamedTuple):
    """An entry of the Jacobian: `element` of input number `input`, against a flat `output`."""

    input: int
    element: int
    output: int
    by_rules: float
    by_differences: float
    error: float


class Call:
    """`function(*inputs)` on float64 arrays, recorded. Its outputs count as one flat vector."""

    def __init__(self, function: Callable[..., Any], inputs: list[Array], names: list[str]) -> None:
        self.function, self.inputs, self.names = function, inputs, names
        self._rng = np.random.default_rng(0)
        with no_grad():  # so that results are arrays, whatever the function closes over
            self.outputs, self._pullback = vjp(self._record, *inputs)
        self.value = _joined(self.outputs)
        self.unmeasured: tuple[int, int] | None = None  # an input and element at a domain's edge

    def _record(self, *tensors: Tensor) -> list[Any]:
        given = {tensor.node for tensor in tensors}
        since = next(clock)
        results = flatten(self.function(*tensors))[0]
        self.roots = [current(y).node if isinstance(y, Tensor) else None for y in results]
        nodes = topological_order(filter(None, self.roots), since)
        self.varying = descendants(given, nodes)
        self.operations = [x for x in nodes[::-1] if x in self.varying and x not in given]
        return results

    def evaluate(self, inputs: Sequence[Array]) -> Array:
        with no_grad():
            return _joined(flatten(self.function(*map(Tensor, inputs)))[0])

    def gradients(self, weights: Array) -> list[Array]:
        """The flat gradient in each input of the outputs' weighted sum."""
        with no_grad():
            return [g.ravel() for g in self._pullback(self.split(weights))]

    def split(self, flat: Array) -> list[Array]:
        """A flat vector, in the shapes of the outputs."""
        edges = itertools.pairwise(itertools.accumulate((y.size for y in self.outputs), initial=0))
        return [flat[a:b].reshape(y.shape) for y, (a, b) in zip(self.outputs, edges, strict=True)]

    def random(self, n: int) -> Array:
        """Numbers of either sign, none of them small enough to hide anything."""
        return self._rng.uniform(0.5, 1, n) * (self._rng.integers(0, 2, n) * 2 - 1)

    def derivative(self) -> "Call":
        """The backward pass as a call of its own: of the inputs, then of each output's gradient."""
        function, n = self.function, len(self.inputs)

        def backward(*arguments: Tensor) -> Any:
            pullback = vjp(lambda *xs: flatten(function(*xs))[0], *arguments[:n])[1]
            return pullback(arguments[n:])

        incoming = self.split(self.random(self.value.size))
        names = self.names + ["the incoming gradient g"] * len(incoming)
        return Call(backward, self.inputs + incoming, names)

    def find_mismatch(self) -> Mismatch | None:
        """A wrong entry of the Jacobian, if there is one. Whatever is not finite is passed over."""
        if not self.value.size:
            return None
        for i, gradient in enumerate(self.gradients(self.random(self.value.size))):
            for elements in _of_like_effect(self.inputs[i].ravel(), gradient) * _TRIES:
                suspects = itertools.islice(self._suspects(i, elements), _MOST_SUSPECTS)
                for element, output in suspects:
                    if mismatch := self._confirm(i, element, output):
                        return mismatch
        return None

    def _suspects(self, i: int, elements: Array) -> Iterator[tuple[int, int]]:
        line, scale, direction = self._line(i, elements)

        def agrees(outputs: Array, slope: Array, tolerance: Array) -> bool:
            # Each output is weighed by its tolerance, so that a large one cannot hide a small one.
            unit = tolerance[outputs].min()
            weights = np.zeros(slope.size)
            weights[outputs] = self.random(outputs.size) * (unit / tolerance[outputs])
            by_rules = self.gradients(weights)[i][elements] @ direction
            gap = abs(by_rules - weights[outputs] @ slope[outputs])
            return bool(gap <= unit * np.sqrt(outputs.size))

        outputs = np.flatnonzero(np.isfinite(self.value))
        slope = quick_slope(line, scale)
        if outputs.size and np.isfinite(slope[outputs]).all():
            least = min(abs(slope[abs(slope) > _TINY]), default=_TINY)
            if agrees(outputs, slope, RELATIVE_TOLERANCE * np.fmax(abs(slope), least)):
                return
        slope, error = careful_slope(line, scale)
        tolerance = _tolerance(slope, error)
        outputs = np.flatnonzero(np.isfinite(tolerance))
        is_at_an_edge = outputs.size < np.isfinite(self.value).sum()  # of the function's domain
        if elements.size > 1:
            if is_at_an_edge or (outputs.size and not agrees(outputs, slope, tolerance)):
                for half in np.array_split(elements, 2):
                    yield from self._suspects(i, half)
            return
        if is_at_an_edge:
            self.unmeasured = i, int(elements[0])
        waiting = [outputs] if outputs.size and not agrees(outputs, slope, tolerance) else []
        while waiting:
            outputs = waiting.pop()
            if outputs.size == 1:
                yield int(elements[0]), int(outputs[0])
            else:
                halves = np.array_split(outputs, 2)[::-1]
                waiting += [half for half in halves if not agrees(half, slope, tolerance)]

    def _confirm(self, i: int, element: int, output: int) -> Mismatch | None:
        """Measure one entry on its own, allowing for all the rounding on the way to it."""
        one_hot = np.zeros(self.value.size)
        one_hot[output] = 1
        by_rules = self.gradients(one_hot)[i][element]
        line, scale, (sign,) = self._line(i, np.array([element]))
        slope, error = careful_slope(lambda h: line(h)[[output]], scale, self._rounding(one_hot))
        if abs(by_rules - sign * slope[0]) > _tolerance(slope, error)[0]:
            return Mismatch(i, element, output, by_rules, sign * slope[0], error[0])
        return None

    def _line(self, i: int, elements: Array) -> tuple[Line, float, Array]:
        """The outputs as some elements of input `i` move, their size, and the direction taken."""
        start = self.inputs[i].ravel()[elements]
        direction = _sizes(start) * self.random(elements.size)
        scale = abs(direction).max()
        direction /= scale

        def line(step: float) -> Array:
            moved = self.inputs[i].copy()
            moved.flat[elements] = start + step * direction
            try:
                value = self.evaluate([*self.inputs[:i], moved, *self.inputs[i + 1 :]])
            except (ValueError, ArithmeticError):  # the step left the function's domain
                return self.value * np.nan
            return value if value.shape == self.value.shape else self.value * np.nan

        return line, scale, direction

    def _rounding(self, weights: Array) -> float:
        """Each operation rounds its result, and its gradient says how much that matters."""
        total = 0.0
        for root, seed in zip(self.roots, self.split(weights), strict=True):
            if root in self.varying and seed.any():
                nodes = [node for node in topological_order([root]) if node in self.varying]
                for node, g in backpropagate(nodes, {root: seed}):
                    if node.parents and node.value.dtype.kind == "f":
                        eps = float(np.finfo(node.value.dtype).eps)
                        total += np.nansum(abs(g * node.value)) * eps
        return total


def _tolerance(slope: Array, error: Array) -> Array:
    return RELATIVE_TOLERANCE * abs(slope) + error + _TINY


def _sizes(x: Array) -> Array:
    return np.where(abs(x) > _TINY, abs(x), 1.0)


def _of_like_effect(x: Array, gradient: Array) -> list[Array]:
    """The elements of `x`, in groups within which none has enough effect to hide another."""
    usable = np.flatnonzero(np.isfinite(x) & np.isfinite(gradient))
    effect = np.log10(abs(gradient[usable]) + _TINY) + np.log10(_sizes(x[usable]))
    ranks = np.minimum((effect.max(initial=-np.inf) - effect) // 2, 12)
    return [usable[ranks == rank] for rank in np.unique(ranks)]


def _joined(outputs: Sequence[Any]) -> Array:
    return np.concatenate([np.zeros(0), *[np.asarray(y, float).ravel() for y in outputs]])
