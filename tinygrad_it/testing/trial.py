"""One call of a hand-written forward and backward function, held against finite differences."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from ..core.table import Family, Primitive
from ..explanations.numbers import position_in
from ..modes import Switch
from ..tensors import Tensor
from .differences import Array, Line, careful_slope, quick_slope
from .grading import grade
from .report import Finding

_RTOL = 1e-5
_MOST_SUSPECTS = 4


class Trial:
    def __init__(
        self,
        forward: Callable[..., Any],
        backward: Callable[..., Any],
        arrays: Sequence[Array],
        names: Sequence[str],
    ) -> None:
        self.forward, self.backward, self.arrays, self.names = forward, backward, arrays, names
        self.floats = [i for i, x in enumerate(arrays) if x.dtype == float]
        self.out = self._evaluate(*arrays)
        if not np.allclose(self.out, self._evaluate(*arrays), 1e-9, 0, equal_nan=True):
            raise RuntimeError(
                "forward gave two different results for the same arrays, so finite differences "
                "mean nothing. Seed its random numbers inside it."
            )
        self.g = np.asarray(_signed(self.out.shape, 1, 0.3, 1.7).round(2) + 0.003)

    def _evaluate(self, *arrays: Array) -> Array:
        out = self.forward(*map(np.copy, arrays))  # it may write into them
        if isinstance(out, tuple | dict) or out is None:
            raise TypeError(
                f"forward must return one array, not {type(out).__name__}. If it returns a cache "
                "too, pass lambda *xs: forward(*xs)[0], and for the backward function "
                "lambda g, *xs: backward(g, forward(*xs)[1])."
            )
        return np.array(out, float)

    def moved(self) -> "Trial":
        """The same trial, a little way off."""
        arrays = [
            np.asarray(x * (1 + _signed(x.shape, i, 1e-4, 1e-3))) if i in self.floats else x
            for i, x in enumerate(self.arrays)
        ]
        return Trial(self.forward, self.backward, arrays, self.names)

    def _answers(self) -> dict[int, Array | None]:
        found = self.backward(self.g.copy(), *map(np.copy, self.arrays))
        found = found if isinstance(found, tuple | list) else [found]
        if len(found) not in (len(self.arrays), len(self.floats)):
            raise ValueError(f"expected a gradient for each of {self.names}, but got {len(found)}")
        found = [found[i] for i in self.floats] if len(found) > len(self.floats) else found
        arrays = [None if x is None else np.asarray(x) for x in found]
        return dict(zip(self.floats, arrays, strict=True))

    def fault(self) -> str | None:
        """What is wrong with what `backward` returns, if anything."""
        try:
            answers = self._answers()
        except Exception as error:  # such as shapes that fit only when they are square
            return f"backward failed with {type(error).__name__}: {error}"
        for i, answer in answers.items():
            x, the = self.arrays[i], f"The gradient of {self.names[i]}"
            if answer is None:
                return f"{the} is None."
            if (1,) * (x.ndim - answer.ndim) + answer.shape != x.shape:
                return f"{the} has shape {answer.shape}, not {x.shape}."
            for k in islice(self._suspects(i, answer, np.arange(x.size)), _MOST_SUSPECTS):
                line = self._line(i, np.arange(x.size) == k)
                slopes, errors = careful_slope(line, abs(x.flat[k]))
                g = self.g.ravel()
                if abs(np.nan_to_num(answer.flat[k], nan=1e300) - g @ slopes) > (
                    abs(g) @ (errors + _RTOL * abs(slopes)) + _rounding(answer)
                ):
                    at = f" at {list(position_in(x.shape, k))}" * bool(x.shape)
                    right = f"finite differences give {g @ slopes:.6g}"
                    return f"{the}{at} is {answer.flat[k]:.6g}, but {right}."
        return None

    def _suspects(self, i: int, answer: Array, elements: Array) -> Iterator[int]:
        """Move many elements at once, and halve them for as long as the slope is off."""
        direction = np.zeros(answer.size)
        direction[elements] = _signed(elements.shape, elements.size, 0.5, 1)
        terms = self.g.ravel() * quick_slope(self._line(i, direction), 0.01)
        claimed = answer.ravel()[elements] @ direction[elements]
        if not abs(claimed - terms.sum()) <= _RTOL / 10 * abs(terms).sum() + 1e-10:
            if elements.size == 1:
                yield int(elements[0])
            else:
                for half in np.array_split(elements, 2):
                    yield from self._suspects(i, answer, half)

    def _line(self, i: int, direction: Array, arrays: Sequence[Array] = ()) -> Line:
        arrays = arrays or self.arrays

        def line(step: float) -> Array:
            moved = arrays[i] + step * direction.reshape(arrays[i].shape)
            try:
                out = self._evaluate(*arrays[:i], moved, *arrays[i + 1 :])
            except (ValueError, ArithmeticError, AssertionError):  # the step left its domain
                return self.out.ravel() * np.nan
            return out.ravel() if out.shape == self.out.shape else self.out.ravel() * np.nan

        return line

    def findings(self) -> list[Finding]:
        """What `grade` makes of it. There are none if `backward` does not run."""
        trial = self.moved()  # off any kink
        try:
            answers = trial._answers()
        except Exception:  # `fault` reports it
            return []
        with Switch(records=True):
            tensors = [
                Tensor(x, i in self.floats, name=name)
                for i, (x, name) in enumerate(zip(trial.arrays, self.names, strict=True))
            ]
            recorded = trial._recorded(tensors)
            out = trial._as_one_step(tensors) if recorded is None else recorded
            out.name = "out"
            loss = (out * trial.g).sum()
        gradients = {tensors[i]: x for i, x in answers.items()} | {out: trial.g}
        try:
            findings = grade(loss, gradients, rtol=_RTOL).findings
        except (ValueError, TypeError):  # there is no finite gradient here, or no array to mark
            return []
        return [replace(x, lines=()) if recorded is None else x for x in findings]

    def _recorded(self, tensors: Sequence[Tensor]) -> Tensor | None:
        """The result of `forward` with its graph, if it runs on Tensors."""
        for integers in (lambda t: t, Tensor.numpy):  # as Tensors, they keep their names
            with suppress(Exception):  # plain NumPy may do anything, such as fill an array
                out: Tensor = self.forward(
                    *[t.copy() if t.requires_grad else integers(t) for t in tensors]
                )
                if out.requires_grad and np.allclose(out.numpy(), self.out):
                    return out
        return None

    def _as_one_step(self, tensors: Sequence[Tensor]) -> Tensor:
        """`forward` as a single operation, whose rules are finite differences."""
        jacobians: dict[tuple[Any, ...], Array] = {}

        def jacobian(i: int, arrays: Sequence[Array]) -> Array:
            key = (i, *[np.asarray(x).tobytes() for x in arrays])
            if key not in jacobians:
                lines = (self._line(i, one, arrays) for one in np.eye(arrays[i].size))
                jacobians[key] = np.array([(line(1e-6) - line(-1e-6)) / 2e-6 for line in lines])
            return jacobians[key]

        def rule(i: int, g: Array, out: Array, *arrays: Array) -> Array:
            return (jacobian(i, arrays) @ g.ravel()).reshape(arrays[i].shape)

        is_elementwise = all(
            self.arrays[i].shape == self.out.shape
            and not np.any(jacobian(i, self.arrays) * (1 - np.eye(self.out.size)))
            for i in self.floats
        )
        family = Family.ELEMENTWISE if is_elementwise else Family.OTHER
        rules = [partial(rule, i) for i in range(len(tensors))]
        return Primitive("forward", self._evaluate, *rules, family=family)(*tensors)

    def __str__(self) -> str:
        pairs = zip([*self.names, "g"], [*self.arrays, self.g], strict=True)
        return "\n".join(f"  {name} = {np.round(x, 6).tolist()}" for name, x in pairs)


def _signed(shape: tuple[int, ...], seed: int, low: float, high: float) -> Array:
    rng = np.random.default_rng(seed)
    return np.asarray(rng.uniform(low, high, shape) * rng.choice([-1, 1], shape))


def _rounding(answer: Array) -> float:
    eps = float(np.finfo(answer.dtype if answer.dtype.kind == "f" else float).eps)
    return 100 * eps * float(abs(answer[np.isfinite(answer)] * 1.0).max(initial=0)) + 1e-10
