"""Hypothesis strategies for shapes, values, tensors and whole expressions."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..optional import importing
from ..tensors import Tensor
from .expression import INPUT_LIMIT, Expression, Shape, build

with importing("hypothesis", "a strategy"):
    from hypothesis import strategies as st
    from hypothesis.extra import numpy as hnp

Shapes: TypeAlias = "int | Shape | st.SearchStrategy[Shape] | None"
_GRID = 1009  # a prime, so that values are seldom round and sums of them seldom cancel


def shapes(
    *, min_dims: int = 0, max_dims: int = 3, min_side: int = 1, max_side: int = 3
) -> st.SearchStrategy[Shape]:
    """Small shapes, `()` included."""
    return hnp.array_shapes(
        min_dims=min_dims, max_dims=max_dims, min_side=min_side, max_side=max_side
    )


def broadcastable_shapes(
    n: int = 2, *, min_dims: int = 0, max_dims: int = 3, min_side: int = 1, max_side: int = 3
) -> st.SearchStrategy[tuple[Shape, ...]]:
    """`n` shapes that broadcast together."""
    return hnp.mutually_broadcastable_shapes(
        num_shapes=n, min_dims=min_dims, max_dims=max_dims, min_side=min_side, max_side=max_side
    ).map(lambda drawn: drawn.input_shapes)


def axes(ndim: int) -> st.SearchStrategy[int | tuple[int, ...] | None]:
    """Whatever a reduction takes as `axis`: None, a number or a tuple, negative ones included."""
    single = st.integers(-ndim, ndim - 1) if ndim else st.nothing()
    return st.none() | single | hnp.valid_tuple_axes(ndim)


def values(
    low: float = -3.0, high: float = 3.0, *, kinks: Sequence[float] = (), margin: float = 0.05
) -> st.SearchStrategy[float]:
    """Floats strictly between `low` and `high`, at least `margin` away from each of `kinks`."""
    return st.sampled_from(_grid(low, high, kinks, margin, _GRID))


@st.composite
def arrays(
    draw: st.DrawFn,
    shape: Shapes = None,
    low: float = -3.0,
    high: float = 3.0,
    *,
    kinks: Sequence[float] = (),
    margin: float = 0.05,
    distinct: bool = False,
    dtype: DTypeLike = np.float64,
) -> NDArray[Any]:
    """Arrays of `values`. With `distinct`, no two elements tie, as `max` and `sort` need."""
    shape = shapes() if shape is None else shape
    drawn = draw(shape) if isinstance(shape, st.SearchStrategy) else shape
    size = math.prod(drawn) if isinstance(drawn, Sequence) else drawn
    grid = _grid(low, high, kinks, margin, max(_GRID, 4 * size + 1))
    if size > 64:  # too many to draw one by one
        rng = np.random.default_rng(draw(st.integers(0, 2**32)))
        return rng.choice(grid, drawn, replace=not distinct).astype(dtype)
    picks = draw(
        st.lists(st.integers(0, len(grid) - 1), min_size=size, max_size=size, unique=distinct)
    )
    return grid[picks].astype(dtype).reshape(drawn)


def tensors(
    shape: Shapes = None,
    low: float = -3.0,
    high: float = 3.0,
    *,
    requires_grad: bool = True,
    **options: Any,
) -> st.SearchStrategy[Tensor]:
    """`arrays`, with the same options, as Tensors."""
    return arrays(shape, low, high, **options).map(lambda array: Tensor(array, requires_grad))


@st.composite
def expressions(
    draw: st.DrawFn,
    n_inputs: int | None = None,
    *,
    max_steps: int = 12,
    smooth: bool = True,
    scalar: bool = True,
) -> Expression:
    """Random programs whose steps share results. Every input and step reaches the result.

    `smooth=False` adds `relu`, `abs`, `max` and `where`. `scalar=False` lets it return any shape.
    """
    n_inputs = n_inputs or draw(st.integers(1, 3))
    input_shapes = draw(broadcastable_shapes(n_inputs, min_dims=draw(st.integers(0, 2))))
    n_steps = draw(st.integers(1, max_steps))
    return build(
        lambda options: draw(st.sampled_from(options)), input_shapes, n_steps, smooth, scalar
    )


def inputs_of(
    expression: Expression, dtype: DTypeLike = np.float64
) -> st.SearchStrategy[tuple[NDArray[Any], ...]]:
    """Arguments for an expression."""
    argument = partial(arrays, low=-INPUT_LIMIT, high=INPUT_LIMIT, distinct=True, dtype=dtype)
    return st.tuples(*map(argument, expression.shapes))


def _grid(low: float, high: float, kinks: Sequence[float], margin: float, n: int) -> Any:
    """Evenly spaced allowed values, the most central first, which is what failures shrink to."""
    if not -math.inf < low < high < math.inf:
        raise ValueError(f"low and high must be finite, with low < high, not {low} and {high}.")
    grid = low + (high - low) * (np.arange(n) + 0.382) / n
    for kink in kinks:
        grid = grid[abs(grid - kink) >= margin]
    if not grid.size:
        raise ValueError(f"nothing between {low} and {high} is {margin} away from {kinks}.")
    return grid[np.argsort(abs(grid - (low + high) / 2), kind="stable")]
