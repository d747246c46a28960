"""`scipy.signal`'s convolution, in any number of dimensions."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from ..arraylike.arrays import as_array
from ..core.table import Primitive, Value, row
from ..ops.ranges import for_adding
from .fallback import scipys_own

__getattr__ = functools.partial(scipys_own, "signal")

Pairs = tuple[Sequence[int], Sequence[int]]  # axes of the first array, and their partners


def _padded(a: Value, sizes: Iterable[int], mode: str) -> Value:
    """With zeros around it, so that a "valid" convolution with these sizes is one of this mode."""
    if mode not in ("full", "same", "valid"):
        raise ValueError(f"mode must be 'full', 'same' or 'valid', not {mode!r}.")
    margins = [(n - 1, n - 1) if mode == "full" else (n // 2, (n - 1) // 2) for n in sizes]
    return a if mode == "valid" else np.pad(a, margins)


@functools.lru_cache(64)
def _scipys_method(first: Sequence[int], second: Sequence[int], mode: str) -> str:
    """Once for all. Padding, or a rule's shapes, could tip it to the FFT, which drowns tails."""
    blanks = [np.broadcast_to(0.0, shape) for shape in (first, second)]
    is_direct = scipys_own("signal", "choose_conv_method")(*blanks, mode) == "direct"
    return "direct" if is_direct else "auto"


# `b` stays within `a`. No array on the way back is much larger than these two.
_valid: Primitive = row(
    "convolve_valid",
    lambda a, b, method: scipys_own("signal", "convolve")(a, b, "valid", method),
    lambda g, out, a, b, method: _full(g, np.flip(b), method=method),
    lambda g, out, a, b, method: _valid(np.flip(a), for_adding(g, g.size), method=method),
)
_full: Primitive = row(
    "convolve_full",
    lambda a, b, method: scipys_own("signal", "convolve")(a, b, "full", method),
    lambda g, out, a, b, method: _valid(for_adding(g, b.size), np.flip(b), method=method),
    lambda g, out, a, b, method: _valid(for_adding(g, a.size), np.flip(a), method=method),
)


def convolve(
    in1: Any,
    in2: Any,
    mode: str = "full",
    method: str = "auto",
    *,
    axes: Pairs | None = None,
    dot_axes: Pairs = ((), ()),
) -> Any:
    """The convolution of two arrays with the same number of axes.

    For batches and channels, as in HIPS autograd, `axes` pairs those to convolve and `dot_axes`
    those to sum over. The result has the other axes of `in1`, those of `in2`, then the convolved.
    """
    a, b = as_array(in1), as_array(in2)
    if axes is not None or any(map(len, dot_axes)):
        if axes is None or method not in ("auto", "direct"):
            raise ValueError("convolve's dot_axes needs axes, and both need the direct method.")
        return _along(a, b, mode, axes, dot_axes)
    if a.ndim != b.ndim or not a.size or not b.size:
        raise ValueError(
            f"convolve needs elements, and as many axes in each array, not {a.shape} and {b.shape}."
        )
    if not a.ndim:
        return a * b
    if mode == "valid" and np.less(a.shape, b.shape).any():
        a, b = b, a  # SciPy raises if neither holds the other
    if method == "auto" and mode in ("full", "same", "valid"):
        method = _scipys_method(a.shape, b.shape, mode)
    if mode == "full":
        return _full(a, b, method=method)
    return _valid(_padded(a, b.shape, mode), b, method=method)


def _along(a: Value, b: Value, mode: str, axes: Pairs, dot_axes: Pairs) -> Value:
    along, summed = ([*normalize_axis_tuple(x[0], a.ndim)] for x in (axes, dot_axes))
    sizes = dict(zip(along, [b.shape[i] for i in axes[1]], strict=True))
    padded = _padded(a, [sizes.get(i, 1) for i in range(a.ndim)], mode)
    windows = sliding_window_view(padded, tuple(sizes.values()), tuple(along))
    pairs = [*summed, *range(a.ndim, windows.ndim)], [*dot_axes[1], *axes[1]]
    result = np.tensordot(windows, np.flip(b, tuple(axes[1])), pairs)
    kept = [i for i in range(a.ndim) if i not in summed]
    return np.moveaxis(result, [kept.index(i) for i in along], range(-len(along), 0)).copy()


def correlate(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    """The convolution with `in2` reversed."""
    return convolve(in1, np.flip(as_array(in2)), mode, method)
