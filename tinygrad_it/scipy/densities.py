"""What the distributions share: their arguments, their support, its edge, and freezing."""

import functools
import math
import pkgutil
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..arraylike.arrays import as_array, read_only
from ..core import rules as p
from ..core.table import Primitive, Rule, StandIn, Value, elementwise
from ..ops.ranges import lies_between
from ..ops.scipy_ufuncs import xlog1py, xlogy
from ..tensors import value_of
from ..trees import flatten
from .fallback import scipys_own

_valid: Primitive = elementwise(
    "valid",
    lambda x, mask: p.where(mask, x, np.nan)[()],
    lambda g, out, x, mask: _valid(g, mask),
    traceable=True,
    notation=lambda x, mask: x,
)


def is_nowhere(mask: Value) -> bool:
    """Whether the mask is known to be all false. Of a traced one, nothing is known."""
    if isinstance(mask, np.ndarray):
        return b"\1" not in mask.tobytes()  # five times as quick as `any` on a few elements
    return not (isinstance(mask, StandIn) or mask)


def fused(name: str, formula: Callable[..., Value], *rules: Rule) -> Primitive:
    """A formula as one node, which is quicker than a node for each of its steps."""
    return elementwise(name, formula, *rules, traceable=True, notation=formula)


def replaced(x: Value, mask: Value, instead: Value) -> Value:
    """`x`, with something else where the mask holds. There it has gradient 0, whatever it was."""
    return x if is_nowhere(mask) else _number_if_0d(p.where(mask, instead, x))


def _number_if_0d(x: Value) -> Value:
    return x[()] if type(x) is np.ndarray else x


def valid(x: Value, mask: Value) -> Value:
    """A parameter, or NaN where it is out of range. The NaN reaches both result and gradient."""
    return x if is_nowhere(~mask) else _valid(x, mask)


def real(x: Any) -> Value:
    """In float64, as SciPy computes: a log-density is often a small difference of large terms."""
    if type(x) in (int, float):
        return np.float64(x)
    x = as_array(x)
    return x if value_of(x).dtype.char == "d" else x.astype(np.float64)


def positive(x: Any) -> Value:
    at = value_of(x := real(x))
    return x if lies_between(at, 0) else valid(x, at > 0)


def shifted(x: Any, loc: Any) -> Value:
    return real(x) if type(loc) is int and not loc else real(x) - real(loc)


class Power(NamedTuple):
    """A factor base ** exponent, or with `of_one_plus`, (1 + base) ** exponent."""

    base: Value
    exponent: Value
    of_one_plus: bool = False

    def log(self) -> Value:
        return (xlog1py if self.of_one_plus else xlogy)(self.exponent, self.base)

    def split(self) -> tuple[Value, list[Value]]:
        """A logarithm and any factor. At a base of 0, a power has a slope that its log has lost."""
        zero = -1.0 if self.of_one_plus else 0.0
        if is_nowhere(is_zero := value_of(self.base) == zero):
            return self.log(), []
        at_edge = is_zero & (self.exponent > 0)
        others = self._replace(base=p.where(at_edge, zero + 1, self.base))
        return others.log(), [p.power(p.where(at_edge, self.base - zero, 1.0), self.exponent)]


class Density(NamedTuple):
    """exp(rest) times the `powers`, or 0 `outside` the support."""

    rest: Value
    powers: Sequence[Power] = ()
    outside: Value = False

    def log(self) -> Value:
        if not self.powers and self.outside is False:
            return self.rest
        return self._on_support([power.log() for power in self.powers])

    def value(self) -> Value:
        if not self.powers:
            return np.exp(flat_at_zero(self.log()))
        parts = [power.split() for power in self.powers]
        log = flat_at_zero(self._on_support([log for log, _ in parts]))
        return math.prod([x for _, factors in parts for x in factors], start=np.exp(log))

    def _on_support(self, logs: Sequence[Value]) -> Value:
        log = sum(logs, self.rest)
        if is_nowhere(self.outside):
            return log
        return replaced(log, self.outside & (log == log), -np.inf)  # a bad parameter's NaN stays


def flat_at_zero(log: Value) -> Value:
    """A log-density, which where it is -inf reads none of its inputs, and so has gradient 0."""
    at = value_of(log)
    return log if lies_between(at, -np.inf) else replaced(log, at == -np.inf, -np.inf)


class Distribution:
    """A family of distributions. Calling it fixes the parameters."""

    name: str

    def __call__(self, *args: Any, **kwds: Any) -> "Frozen":
        return Frozen(self, args, kwds)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(scipys_own("stats", self.name), name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "random_state":
            raise AttributeError("this would not reach SciPy. Pass it as rvs(random_state=...).")
        super().__setattr__(name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (f"{__package__}.stats:{self.name}",)

    def __repr__(self) -> str:
        return f"<{__package__}.stats.{self.name}>"


class Frozen:
    """A distribution with its parameters, as in `norm(loc, scale).logpdf(x)`."""

    def __init__(self, dist: Distribution, args: tuple[Any, ...], kwds: dict[str, Any]) -> None:
        vars(self).update(dist=dist, args=args, kwds=kwds)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "random_state":
            self._first.random_state = value
        else:
            raise AttributeError(f"a frozen distribution keeps its {name}. Pass it to a new one.")

    @functools.cached_property
    def _first(self) -> Any:
        return scipys_own("stats", self.dist.name)(*self.args, **self.kwds)

    def _scipys(self) -> Any:
        """SciPy's own, with the Tensors' present values, and one generator from call to call."""
        present = self._first
        if any(isinstance(x, StandIn) for x in flatten((self.args, self.kwds))[0]):
            present = scipys_own("stats", self.dist.name)(*self.args, **self.kwds)
        present.random_state = self._first.random_state
        return present

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if not hasattr(type(self.dist), name):
            return read_only(getattr(self._scipys(), name))
        parameters = {key: value for key, value in self.kwds.items() if key != "seed"}

        def method(x: Any) -> Any:
            return getattr(self.dist, name)(x, *self.args, **parameters)

        return (lambda k: method(k)) if name.endswith("pmf") else method
