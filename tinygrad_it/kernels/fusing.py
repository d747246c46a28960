"""Running a row's own forward function and rules natively, where its family says how to cut it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core.rules import Axes, astype
from ..core.table import Evaluated, Family, Primitive, Rule, Settings, Value
from ..ops.checks import within
from ..ops.ranges import is_huge
from . import limits
from .native import Formula, compiled, is_available

_NUMBERS = (float, int, np.float32, np.float64)
_MOST_PLANS = 1024


class _Plan(NamedTuple):
    """How operands of certain shapes and strides become rows. It is slow to find."""

    blocks: Any
    n: int
    changes: list[Callable[[Value], Value] | None]  # None for an operand that is fit as it is
    results: list[tuple[Axes, np.dtype[Any]]]
    back: Axes | None  # from the order of the axes in memory to their own


_plans: dict[Any, _Plan | None] = {}


def by_lines(
    formula: Formula,
    operands: Sequence[Value],
    settings: Settings,
    finite: int = 0,
    rows: int = 0,
    copies: bool = True,
) -> list[Value] | None:
    """The results of a formula that is elementwise, or keeps the `axis` it works along. Or None.

    The operands broadcast to the largest. Without `copies`, those that are large must lie alike.
    """
    if not is_available() or (finite and np.geterr()["under"] != "ignore"):
        return None
    kinds = [(x.shape, x.strides, x.dtype) if type(x) is np.ndarray else type(x) for x in operands]
    key = formula, finite, copies, *kinds, *settings.values()
    if (plan := _plans.get(key, ...)) is ...:
        if len(_plans) >= _MOST_PLANS:
            _plans.clear()
        plan = _plans[key] = _planned(formula, operands, settings, finite, rows, copies)
    if plan is None:
        return None
    arrays = [change(x) if change else x for change, x in zip(plan.changes, operands, strict=True)]
    results = [np.empty(shape, dtype) for shape, dtype in plan.results]
    if not plan.blocks.run(plan.n, arrays + results):
        return None
    return [x.transpose(plan.back) for x in results] if plan.back else results


def _planned(
    formula: Formula, operands: Any, settings: Settings, finite: int, rows: int, copies: bool
) -> _Plan | None:
    arrays, axis = [x for x in operands if type(x) not in _NUMBERS], settings.get("axis")
    if not all(type(x) is np.ndarray and x.size and x.dtype.char in "fd?" for x in arrays):
        return None
    like = max(arrays, key=lambda x: (x.size, x.ndim, 0 not in x.strides, x.itemsize))
    order = tuple(range(like.ndim))
    if any(x.ndim > like.ndim for x in arrays) or not any(like.strides):
        return None
    if axis is None and not like.flags.c_contiguous and 0 not in like.strides:
        order = tuple(sorted(order, key=lambda i: -abs(like.strides[i])))

    def turned(x: Value) -> Value:
        return x[(None,) * (len(order) - x.ndim) + (...,)].transpose(order)

    shape = turned(like).shape
    merged = min(_mergeable(turned(x).shape, shape) for x in arrays)
    if axis is not None:
        merged = min(merged, axis if type(axis) is int else axis[0])
        moved = axis - merged + 1 if type(axis) is int else tuple(i - merged + 1 for i in axis)
        settings = settings | {"axis": moved}
    if not merged:
        return None
    examples = list(operands)
    changes: list[Any] = [None] * len(operands)
    for i, x in enumerate(operands):
        if type(x) in _NUMBERS:
            examples[i], changes[i] = float(x) if type(x) is int else x, _as_array
        elif axis is None and not any(x.strides):  # the gradient of a sum. Its first is all of it
            examples[i] = x.flat[0]
        else:
            if not (x := turned(x)).flags.c_contiguous:
                if not copies and x.size == like.size:
                    return None
                changes[i] = lambda x: np.asarray(turned(x), order="C")
            examples[i] = x.reshape((-1,) * (x.shape[:merged] == shape[:merged]) + x.shape[merged:])
    if not (blocks := compiled(formula, examples, settings, rows, finite=finite)):
        return None
    results = [(shape[:merged] + x.shape[1:], x.dtype) for x in blocks.results(0)]
    if axis is None and any(own != shape for own, _ in results):
        return None
    back = None if order == tuple(sorted(order)) else tuple(np.argsort(order).tolist())
    return _Plan(blocks, int(np.prod(shape[:merged])), changes, results, back)


def _as_array(number: Value) -> Value:
    return np.array(float(number) if type(number) is int else number)


def _mergeable(own: Axes, shape: Axes) -> int:
    """How many leading axes of `shape` an operand has all of, or none of."""
    k = len(shape) * all(n in (1, m) for n, m in zip(own, shape, strict=True))
    while own[:k] not in (shape[:k], (1,) * k):
        k -= 1
    return k


@functools.cache
def _unless_huge(rule: Rule) -> Rule:
    """Machine code reports no underflow, so it gives up where the backward pass must know."""

    def formula(g: Value, out: Value, *inputs: Value) -> Value:
        share = rule(g, out, *inputs)
        is_tiny = (abs(share) < np.finfo(share.dtype).tiny) & (g != 0)
        first, last = (is_huge(astype(inputs[i], dtype=out.dtype)) for i in (0, -1))
        within((is_tiny & (first | last)).any(), low=0, high=0, whole=False, message="")
        return share

    return formula


def natively(
    row: Primitive,
    forward: Callable[..., Value] | None = None,
    rules: Sequence[Rule] = (),
    *,
    cheap: bool = False,
    flattens: bool = False,
    rows: int = 0,
) -> None:
    """Have large inputs go through machine code. The row's present kernel takes what is left.

    Where a result has to be NumPy's to the last bit, `forward` finds it and only the rules are
    compiled. A `cheap` row is a few calls of NumPy, and gains only on the largest inputs. One that
    `flattens` has a slope that is tiny, but matters, at a huge input.
    """
    otherwise, finite = row.kernel, int(not row.selects)  # selecting raises no warning
    is_reduction = row.family is Family.REDUCTION

    def result(*inputs: Value, **settings: Any) -> Value:
        kept = settings | {"keepdims": True} if is_reduction else settings
        found = by_lines(row.forward, inputs, kept, finite, rows, not cheap)
        if found and is_reduction and not settings["keepdims"]:
            return found[0].squeeze(settings["axis"])
        return found and found[0]

    def share(rule: Rule, /, *operands: Value, **settings: Any) -> Value:
        given, kept = operands, settings
        if is_reduction and not settings["keepdims"]:
            given = (*[np.expand_dims(x, settings["axis"]) for x in operands[:2]], *operands[2:])
            kept = settings | {"keepdims": True}
        found = by_lines(_unless_huge(rule) if flattens else rule, given, kept, 0, rows, not cheap)
        return found[0] if found else rule(*operands, **settings)

    quick = [functools.partial(share, rule) for rule in rules or row.rules]

    def kernel(*inputs: Value, **settings: Any) -> Evaluated | None:
        for x in inputs:
            if type(x) is np.ndarray and x.size >= (limits.SHARED if cheap else limits.NATIVE):
                value = (forward or result)(*inputs, **settings) if x.dtype.char in "fd" else None
                if value is not None:
                    return value, quick
                if x.dtype != bool:
                    break
        return otherwise and otherwise(*inputs, **settings)

    vars(kernel)["otherwise"] = otherwise  # so that tests can tell what needs compiling
    row.kernel = kernel
