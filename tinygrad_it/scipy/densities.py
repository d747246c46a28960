"""What the distributions share: their arguments, their support, its edge, and freezing."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..arraylike.arrays import as_array
from ..core import rules as p
from ..core.table import Primitive, Value, elementwise
from ..ops.operands import cast
from ..ops.scipy_ufuncs import xlog1py, xlogy
from .fallback import scipys_own

# A parameter, or NaN where it is out of range. The NaN then reaches both result and gradient.
valid: Primitive = elementwise(
    "valid",
    lambda x, mask: p.where(mask, x, np.nan)[()],
    lambda g, out, x, mask: valid(g, mask),
    traceable=True,
    notation=lambda x, mask: x,
)


def real(x: Any) -> Value:
    """In float64, as SciPy computes: a log-density is often a small difference of large terms."""
    return np.float64(x) if type(x) in (int, float) else cast(as_array(x), np.float64)


def positive(x: Any) -> Value:
    x = real(x)
    return valid(x, x > 0)


def shifted(x: Any, loc: Any) -> Value:
    return real(x) if type(loc) is int and not loc else real(x) - real(loc)


class Power(NamedTuple):
    """A factor base ** exponent, or with `of_one_plus`, (1 + base) ** exponent."""

    base: Value
    exponent: Value
    of_one_plus: bool = False

    def log(self) -> Value:
        return (xlog1py if self.of_one_plus else xlogy)(self.exponent, self.base)

    def split(self) -> tuple[Value, Value]:
        """A logarithm and a factor. At a base of 0, the power has a slope that its log has lost."""
        base = 1 + self.base if self.of_one_plus else self.base
        at_edge = (base == 0) & (self.exponent > 0)
        others = self._replace(base=p.where(at_edge, float(not self.of_one_plus), self.base))
        return others.log(), p.power(p.where(at_edge, base, 1.0), self.exponent)


class Density(NamedTuple):
    """exp(rest) times the `powers`, or 0 `outside` the support. There, neither may be NaN."""

    rest: Value
    powers: Sequence[Power] = ()
    outside: Value = None

    def log(self) -> Value:
        return self._on_support(sum([power.log() for power in self.powers], self.rest))

    def value(self) -> Value:
        parts = [power.split() for power in self.powers]
        result = np.exp(flat_at_zero(self._on_support(sum([log for log, _ in parts], self.rest))))
        return functools.reduce(p.multiply, [factor for _, factor in parts], result)

    def _on_support(self, log: Value) -> Value:
        if self.outside is None:
            return log
        return p.where(self.outside & (log == log), -np.inf, log)  # a bad parameter's NaN stays


def flat_at_zero(log: Value) -> Value:
    """A log-density, which where it is -inf reads none of its inputs, and so has gradient 0."""
    return number_if_0d(p.where(log == -np.inf, -np.inf, log))


def number_if_0d(x: Value) -> Value:
    return x if x.ndim else x[()]


class Distribution:
    """A family of distributions. Calling it fixes the parameters."""

    name: str

    def __call__(self, *args: Any, **kwargs: Any) -> "Frozen":
        return Frozen(self, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(scipys_own("stats", self.name), name)

    def __repr__(self) -> str:
        return f"<tinygrad_it.scipy.stats.{self.name}>"


class Frozen:
    """A distribution with its parameters, as in `norm(loc, scale).logpdf(x)`."""

    def __init__(self, dist: Distribution, args: tuple[Any, ...], kwds: dict[str, Any]) -> None:
        self.dist, self.args, self.kwds = dist, args, kwds

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if not hasattr(type(self.dist), name):
            return getattr(scipys_own("stats", self.dist.name)(*self.args, **self.kwds), name)

        def method(x: Any) -> Any:
            return getattr(self.dist, name)(x, *self.args, **self.kwds)

        return method
