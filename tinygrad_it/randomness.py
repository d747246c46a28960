"""Random numbers that are the same eagerly and compiled, and the seed of whatever is given none.

A NumPy generator hides its state, so a traced program would freeze what it drew. A stream here is
a counter that `jit` can follow, and each number is a hash of the count (the SplitMix64 generator).
"""

import itertools
import math
import operator
import os
import threading
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import DTypeLike

from .core.table import Value, elementwise
from .modes import Variables, current_tracer
from .ops.checks import within
from .ops.operands import as_operand, as_shape

Seed: TypeAlias = "int | np.random.Generator | None"  # quoted: numpy.random is slow to import
Size: TypeAlias = int | tuple[int, ...] | None
_STEP = 0x9E3779B97F4A7C15


class Random:
    """A generator that `jit` can follow. Call it as one of NumPy's, whose numbers are others.

    As an attribute of a model, it is saved in checkpoints and seeded by `fit`, as Dropout is.
    """

    def __init__(self, seed: Seed = None) -> None:
        self.stream = new_stream(seed)

    def random(self, size: Size = None, dtype: DTypeLike = np.float64) -> Value:
        """Uniform in [0, 1)."""
        fractions = uniform(self.stream, _shape(size))
        if _float_type(dtype) == np.float32:  # rounding to the nearest could give 1
            return (np.floor(fractions * 2.0**24) * 2.0**-24).astype(dtype)
        return fractions

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Size = None) -> Value:
        """Uniform in [low, high). The limits may be Tensors."""
        low, high = as_operand(low), as_operand(high)
        return low + (high - low) * self.random(_shape(size, low, high))

    def standard_normal(self, size: Size = None, dtype: DTypeLike = np.float64) -> Value:
        """Normal, with mean 0 and variance 1."""
        dtype, pairs = _float_type(dtype), uniform(self.stream, (2, *_shape(size)))
        return _box_muller(pairs[0], pairs[1]).astype(dtype)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Size = None) -> Value:
        """Normal. `loc` and `scale` may be Tensors, and then get gradients."""
        loc, scale = as_operand(loc), as_operand(scale)
        if type(scale) not in (int, float) or scale < 0:
            message = "scale is a standard deviation, so it cannot be {value}."
            within(np.fmin(scale, 0), low=0, high=0, whole=False, message=message)
        return loc + scale * self.standard_normal(_shape(size, loc, scale))

    def integers(
        self,
        low: Any,
        high: Any = None,
        size: Size = None,
        dtype: DTypeLike = np.int64,
        endpoint: bool = False,
    ) -> Value:
        """Whole numbers from `low` up to but without `high`, or from 0 up to `low`."""
        low, high = map(as_operand, (0, low) if high is None else (low, high))
        limits = np.iinfo(np.dtype(dtype).name)
        low, last = _whole(low, limits), _whole(high if endpoint else high - 1, limits)
        message = "integers needs from 1 to 2**53 numbers between low and high, not {value}."
        count = within(last - low + 1, low=1, high=2**53, whole=False, message=message)
        fractions = self.random(_shape(size, count))
        return (low + (fractions * count).astype(np.int64)).astype(dtype)


def _whole(limit: Value, limits: "np.iinfo[Any]") -> Value:
    message = f"low and high must be whole numbers that fit {limits.dtype}, not {{value}}."
    limit = np.asarray(limit) if type(limit) in (int, float) else limit
    high = min(limits.max, 2**63 - 1)
    return within(limit, low=limits.min, high=high, whole=True, message=message).astype(np.int64)


def _shape(size: Size, *parameters: Value) -> tuple[int, ...]:
    needed = np.broadcast_shapes(*map(np.shape, parameters))
    shape = needed if size is None else as_shape(size)
    if np.broadcast_shapes(shape, needed) != shape:
        raise ValueError(f"size={shape} is too small for parameters of shape {needed}.")
    return shape


def _float_type(dtype: DTypeLike) -> np.dtype[Any]:
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise TypeError(f"dtype must be float32 or float64, not {np.dtype(dtype)}.")
    return np.dtype(dtype)


# Streams


def new_stream(rng: Seed = None) -> Variables:
    """A stream that starts from a seed or a generator, or else follows `manual_seed`."""
    if rng is not None:
        return Variables(key=_key(rng))
    _refuse_tracing()
    return _Unseeded((_seed or 0, next(_births)))


def _key(seed: Any) -> Value:
    return np.random.default_rng(seed).integers(2**64, size=1, dtype=np.uint64)


def uniform(stream: Variables, shape: tuple[int, ...]) -> Value:
    """The stream's next numbers, as float64 in [0, 1)."""
    stream, size = stream.local(), math.prod(shape)
    counts = stream["key"] + np.arange(size, dtype=np.uint64) * np.uint64(_STEP)
    stream["key"] = stream["key"] + np.uint64(size * _STEP % 2**64)
    return _scramble(counts).reshape(shape) if shape else _scramble(counts)[0]


def _hash_to_fraction(bits: Value) -> Value:
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ np.right_shift(bits, np.uint64(shift))) * np.uint64(factor)
    bits = bits ^ np.right_shift(bits, np.uint64(31))
    return np.right_shift(bits, np.uint64(11)).astype(np.int64) * 2.0**-53


_scramble = elementwise("scramble", _hash_to_fraction, traceable=True)
# Not traceable: native code would round the logarithm and the cosine otherwise.
_box_muller = elementwise(
    "box_muller", lambda u, v: np.sqrt(-2 * np.log(1 - u)) * np.cos(2 * np.pi * v)
)

# What is given no seed

_seed: int | None = None
_births = itertools.count(1)
_unseeded: "WeakValueDictionary[int, _Unseeded]" = WeakValueDictionary()
_lock = threading.RLock()
_seeds: "np.random.Generator | None" = None  # from which each call of `generator` gets its own


class _Unseeded(Variables):
    """A stream that `manual_seed` restarts. Its `birth` makes it differ from the others."""

    def __init__(self, birth: tuple[int, ...], state: dict[str, Value] | None = None) -> None:
        super().__init__(state or {"key": _key(None if _seed is None else [_seed, *birth])})
        self.birth = birth
        with _lock:
            _unseeded[self.order] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return _Unseeded, (self.birth, dict(self.local()))


def renew(stream: Any) -> None:
    """Give the copy of an unseeded stream its own numbers, as if it were made anew."""
    if type(stream) is _Unseeded:
        new: Any = new_stream()
        stream["key"], stream.birth = new["key"], new.birth


# For functions, which have nowhere to keep a stream of their own.
shared_stream = _Unseeded((0, 0), {"key": np.frombuffer(os.urandom(8), np.uint64).copy()})


def manual_seed(seed: int) -> None:
    """Seed whatever is made or run from now on with no `rng=`. Each gets its own numbers."""
    global _seed, _seeds, _births
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise ValueError(f"the seed must be a whole number, at least 0, not {seed!r}.")
    if current_tracer():
        raise TypeError("a program cannot set the seed. Call manual_seed outside.")
    with _lock:
        _seed, _births = operator.index(seed), itertools.count(1)
        _seeds = np.random.default_rng([_seed, 0, 0, 1])  # unlike any stream's
        for stream in _unseeded.values():
            stream.local()["key"] = _key([_seed, *stream.birth])


def generator(rng: Seed = None) -> "np.random.Generator":
    """`np.random.default_rng(rng)`, except that None follows `manual_seed`."""
    if rng is None and _seed is not None and _seeds:
        _refuse_tracing()
        rng = int(_seeds.integers(2**63))
    return np.random.default_rng(rng)


def _refuse_tracing() -> None:
    """A trace notices when the system is asked for a seed, but not when `manual_seed` gives one."""
    if _seed is not None and current_tracer():
        raise TypeError(
            "the traced function makes its own random numbers, and every call would get the same "
            "ones. Make the layer or the ti.Random outside, and use it inside."
        )
