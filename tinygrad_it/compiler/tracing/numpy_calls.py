"""Calls for which NumPy itself is asked: to run them in the program, or to check ours against."""

import inspect
import itertools
import re
from typing import Any

import numpy as np

from ...arraylike.arrays import read_only, refuse_foreign
from ...core.table import OVERLOADS, Family, StandIn, Value, row
from ...ops.operands import one_axis
from ...tensors import Tensor, leave_graph, value_of
from ...trees import flatten, unflatten
from .bundles import Bundle, Bundled
from .errors import EagerOnly, Origin, line_of, origin_of, refusal, shape_depends_on_values
from .program import PYTHON_NUMBERS, Var
from .unknown import Unknown

ARRAYS = (np.ndarray, np.generic, *PYTHON_NUMBERS)
_SHAPED_BY_VALUES = frozenset({
    "argwhere", "compress", "extract", "flatnonzero", "intersect1d", "nonzero", "setdiff1d",
    "setxor1d", "trim_zeros", "union1d", "unique", "unique_all", "unique_counts", "unique_inverse",
    "unique_values",
})  # fmt: skip
_is_reflected = re.compile(r"__(r(add|sub|mul|matmul|truediv|pow)|array_priority)__").match
_order = row("order", np.argsort, family=Family.ALONG_AXIS)


def without_rule(function: Any, args: Any, kwargs: Any) -> Any:
    """A call that no primitive stands for becomes one operation, which NumPy will run."""
    name = function.__name__
    if name in _SHAPED_BY_VALUES:
        raise refusal(shape_depends_on_values(f"np.{name}'s result"))
    orders = [x.upper() for x in (*args, kwargs.get("order")) if type(x) is str]
    if name in ("ravel", "reshape") and not {"K", "A"}.isdisjoint(orders):
        raise refusal('a program has a memory order of its own. Use "C" or "F".', EagerOnly)
    kwargs = dict(kwargs)
    if (out := kwargs.pop("out", None)) is not None:
        out = out[0] if isinstance(out, tuple) else out
        if not isinstance(out, Unknown):
            raise refusal(
                "this writes a traced value into a plain array. Write `a = a + x` instead of "
                "`a += x`, start from np.zeros_like(x), or keep lasting state in a Tensor.",
                EagerOnly,
            )
        where = (
            kwargs.pop("where") if isinstance(function, np.ufunc) and "where" in kwargs else None
        )
        result = function(*args, **kwargs)
        if (
            result.shape != out.shape and not isinstance(function, np.ufunc)
        ) or result.dtype != out.dtype:
            raise refusal(
                "`out` has another dtype or shape than the result. Assign to it.", EagerOnly
            )
        out[...] = result if where is None else np.where(where, result, out)
        return out
    return as_one_operation(name, function, args, kwargs)


def as_one_operation(
    name: str, function: Any, args: Any, kwargs: Any, is_rule: bool = False
) -> Any:
    """Trace a call as one operation, without looking inside."""
    leaves, structure = flatten((args, kwargs))
    refuse_masked(*leaves)
    operands = [leaf for leaf in leaves if isinstance(leaf, Unknown)]
    fixed = [
        None if isinstance(leaf, Unknown) else leaf.copy() if type(leaf) is np.ndarray else leaf
        for leaf in leaves
    ]
    line = line_of(inspect.currentframe())
    layouts: list[Any] = []

    def forward(*values: Value) -> Bundle:
        given = map(read_only, values)
        args, kwargs = unflatten(structure, [next(given) if x is None else x for x in fixed])
        results, layout = flatten(function(*args, **kwargs))
        refuse_masked(*results)
        if not results or not all(isinstance(result, ARRAYS) for result in results):
            raise EagerOnly(f"{name} returns no array, so it cannot be traced.{line}")
        if any(map(np.iscomplexobj, results)):  # np.linalg.eigvals does for some values only
            raise EagerOnly(f"{name} gave complex numbers, which no program can hold.{line}")
        layouts[:] = [layout]
        if is_rule:  # its `else 0` must not make integers of all gradients
            results = [x if Var(x).dtype.kind == "f" else np.asarray(x, float) for x in results]
        return Bundle(results)

    if called := list(filter(_may_have_state, [function, *fixed])):
        vars(forward)["function"] = called  # to be watched, as a primitive's is
    results = Bundled(name, forward)(*operands)
    for x, result in itertools.product(operands, results):
        if np.may_share_memory(x.example, result.example):
            x.lend(result)  # a write to either then stops the trace
    return unflatten(layouts[0], results)


def argsort(a: Value, axis: Any = -1, kind: Any = None, **options: Any) -> Value:
    """A Tensor's is stable, but an array's leaves ties in an order of NumPy's own."""
    if options.get("stable") or options.get("descending"):
        return OVERLOADS[np.argsort](a, axis, kind, **options)
    a, axis = one_axis(a, axis)
    return _order(a, axis=axis, kind=kind)


def as_constant(x: Any) -> Any:
    """An operand as an array. An `__array__` has to run here, where what it reads is watched."""
    if type(x) in PYTHON_NUMBERS or isinstance(x, np.ndarray | np.generic | StandIn):
        return x
    refuse_foreign(x)
    foreign = [base for base in type(x).__mro__ if origin_of(base) in (Origin.USER, Origin.PACKAGE)]
    if any(_is_reflected(name) for base in foreign for name in vars(base)):
        reason = f"a {type(x).__name__} has operators of its own. Convert it with np.asarray."
        raise refusal(reason, EagerOnly)
    return np.asarray(x)


def as_option(x: Any) -> Any:
    """An array takes the numbers of a Tensor that NumPy does not ask to handle the call."""
    return leave_graph(x, "an array's function") if isinstance(x, Tensor) else x


def refuse_masked(*values: Any) -> None:
    if any(isinstance(x, np.ndarray) and hasattr(x, "mask") for x in values):
        raise refusal("it uses a masked array. Pass its data and its mask separately.", EagerOnly)


def numpys_own(function: Any, args: Any, kwargs: Any) -> list[Value] | None:
    """The leaves of what NumPy gives for the examples, or None if it cannot be asked."""
    leaves, structure = flatten((args, kwargs))
    examples = [x.current().example if isinstance(x, Unknown) else x for x in map(value_of, leaves)]
    if any(map(_may_have_state, examples)) or any(map(_holds_objects, examples)):
        return None
    args, kwargs = unflatten(structure, map(read_only, examples))
    try:
        with np.errstate(all="ignore"):
            return flatten(function(*args, **kwargs))[0]
    except Exception as error:  # an example need not be the real value
        if "read-only" in str(error):
            reason = f"{function.__name__} writes to its input here. Leave out what allows that."
            raise refusal(reason, EagerOnly) from None
        return None


def _holds_objects(x: Any) -> bool:
    return isinstance(x, StandIn) or (isinstance(x, np.ndarray) and x.dtype.hasobject)


def _may_have_state(x: Any) -> bool:
    return callable(x) and not isinstance(x, type | np.ufunc | type(np.sum))
