"""Random numbers that are the same eagerly and compiled.

A NumPy generator hides its state, so a traced program would freeze what it drew. A stream here is
a counter that `jit` can follow, and each number is a hash of the count (the SplitMix64 generator).
"""

import math

import numpy as np

from .core.table import Value, elementwise
from .modes import Variables

_STEP = 0x9E3779B97F4A7C15


def new_stream(rng: "int | np.random.Generator | None" = None) -> Variables:
    """A stream that starts from a seed or a generator."""
    return Variables(key=np.random.default_rng(rng).integers(2**64, size=1, dtype=np.uint64))


def uniform(stream: Variables, shape: tuple[int, ...]) -> Value:
    """The stream's next numbers, as float64 in [0, 1)."""
    stream, size = stream.local(), math.prod(shape)
    counts = stream["key"] + np.arange(size, dtype=np.uint64) * np.uint64(_STEP)
    stream["key"] = stream["key"] + np.uint64(size * _STEP % 2**64)
    return _scramble(counts).reshape(shape)


def _hash_to_fraction(bits: Value) -> Value:
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ np.right_shift(bits, np.uint64(shift))) * np.uint64(factor)
    bits = bits ^ np.right_shift(bits, np.uint64(31))
    return np.right_shift(bits, np.uint64(11)).astype(np.int64) * 2.0**-53


_scramble = elementwise("scramble", _hash_to_fraction, traceable=True)
