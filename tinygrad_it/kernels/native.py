"""A formula in machine code: one pass over memory, on every core, if llvmlite is there.

It is compiled once for a block of rows, and so serves arrays of any length. Whether it is used
depends on shapes and not on how often it is called, so a call repeats to the last bit.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from ..core.rules import add_up
from ..core.table import Settings, Value
from ..modes import current_tracer, mode
from ..optional import obstacle_to_native_code
from . import limits

Formula: TypeAlias = Callable[..., Any]
_variants: dict[Formula, dict[Any, Any]] = {}


def is_available() -> bool:
    """Not during a trace, whose numbers are only examples."""
    return not ((mode.get() and current_tracer()) or obstacle_to_native_code())


def compiled(
    formula: Formula,
    operands: Sequence[Value],
    settings: Settings,
    rows: int = 0,
    totals: int = 0,
    finite: int = 0,
) -> Any:
    """The `Blocks` of `formula(*operands, **settings)`, or None to leave it to NumPy.

    The operands with the most axes are cut into blocks of `rows`, and no row of a result may depend
    on another row. Only the last `totals` results differ: they are sums over the rows. It gives up
    unless the first `finite` results are that, so that NumPy can give its warnings.
    """
    shapes = [getattr(x, "shape", ()) for x in operands]
    ndim = max(map(len, shapes))
    cut = [x for x, shape in zip(operands, shapes, strict=True) if len(shape) == ndim]
    rows = rows or limits.NATIVE_BYTES // max([x.nbytes // len(x) for x in cut]) or 1
    if len(cut[0]) < rows or len(set(map(len, cut))) > 1 or not is_available():
        return None
    key = (
        *[shape[1:] if len(shape) == ndim else (None, *shape) for shape in shapes],
        *[x.dtype.str if hasattr(x, "dtype") else float for x in operands],
        *(rows, finite, repr(settings)),
    )
    known = _variants.setdefault(formula, {})
    if key not in known and len(known) < limits.VARIANTS:
        from ..compiler.native.blocks import compile_blocks  # a higher floor, for speed alone

        bound = functools.partial(formula, **settings)
        known[key] = compile_blocks(bound, _part(operands, slice(rows)), totals, finite)
    return known.get(key)


def _part(operands: Sequence[Value], rows: slice) -> list[Value]:
    ndim = max(map(np.ndim, operands))
    return [x[rows] if np.ndim(x) == ndim else x for x in operands]


def fused(
    formula: Formula,
    *operands: Value,
    rows: int = 0,
    totals: int = 0,
    finite: int = 0,
    **settings: Any,
) -> list[Value] | None:
    """The results of a `compiled` formula, or None. The first operand is one of those cut."""
    if not (blocks := compiled(formula, operands, settings, rows, totals, finite)):
        return None
    n = len(operands[0])
    results = blocks.results(n)
    if not blocks.run(n, [np.asarray(x, order="C") for x in operands] + results):
        return None
    if not totals:
        return results
    if rest := n % blocks.rows:  # the last block overlaps the one before: rows would count twice
        with np.errstate(all="ignore"):
            own = formula(*_part(operands, slice(n - rest, n)), **settings)
        for stack, total in zip(results[-totals:], own[-totals:], strict=True):
            stack[-1] = total
    return results[:-totals] + [add_up(x, axis=(0,), keepdims=False) for x in results[-totals:]]


def at_once(
    formula: Formula, *arrays: Value, finite: int = 0, **settings: Any
) -> list[Value] | None:
    """`fused`, for a formula that mixes the rows. It is compiled for these very shapes."""
    rows, shapes = [x.reshape(1, -1) for x in arrays], [x.shape for x in arrays]
    found = fused(_on_one_row(formula), *rows, rows=1, finite=finite, shapes=shapes, **settings)
    return found and [x[0] for x in found]


@functools.cache
def _on_one_row(formula: Formula) -> Formula:
    def reshaped(*rows: Value, shapes: Any, **settings: Any) -> list[Value]:
        found = formula(
            *[x.reshape(shape) for x, shape in zip(rows, shapes, strict=True)], **settings
        )
        return [x.reshape(1, *x.shape) for x in (found if type(found) is list else [found])]

    return reshaped
