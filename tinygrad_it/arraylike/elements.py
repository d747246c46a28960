"""`np.array([a, b])`, which NumPy never hands over, and which cannot return a Tensor.

It asks each part for an array instead. A part that must not become numbers answers with an object
array of its elements. NumPy computes with those one by one, so each step is recorded, and they
are stacked again when they next meet the engine.

A part without axes is not replaced by its answer: NumPy stores the part itself, as it does a plain
number. So the elements cannot be of a class of their own.
"""

import itertools
import re
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from types import FrameType, SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..callers import calls_ahead, named_in_call, what_it_does
from ..core.graph import clock
from ..core.table import StandIn, Value
from .dispatch import UFUNCS_BY_NAME
from .neighbours import odd_neighbour

LIBRARIES = ("matplotlib", "seaborn", "pandas", "scipy", "sklearn")
_NEED_NUMBERS = (*LIBRARIES, "tinygrad_it", "nn", "torch", "jax")
_PLAIN_ARITHMETIC = ("rosen", "rosen_der", "rosen_hess", "rosen_hess_prod")  # of SciPy's
# NumPy's functions that fail on objects or pass them over, and its ufuncs that mistake them.
_NEED_FLOATS = frozenset({
    "cholesky", "cov", "det", "eig", "eigh", "eigvals", "eigvalsh", "gradient", "inv", "isneginf",
    "isposinf", "logical_and", "logical_or", "logical_xor", "lstsq", "nan_to_num", "pinv",
    "polyfit", "qr", "slogdet", "solve", "svd",
})  # fmt: skip
_ONLY_ADD_UP = frozenset({"average", "mean", "norm", "prod", "std", "sum", "var"})
_ORDERING = frozenset({
    "accumulate", "argmax", "argmin", "argpartition", "argsort", "fmax", "fmin", "maximum",
    "minimum", "outer", "partition", "reduce", "searchsorted", "sign", "sort",
})  # fmt: skip
_LOGICAL = ("logical_and", "logical_or")
_GIVES_BOOLEANS = r"COMPARE_OP|LOAD_CONST|UNARY_(INVERT|NOT)|is(nan|inf|finite|close|in)|logical_.*"
_EXTREMES = ("amax", "amin", "max", "min")  # in newer NumPy, these have no frame of their own
_HARMLESS = {*_ORDERING, *_EXTREMES, "abs", "absolute", "array", "asarray", "numpy", "T"}
_ABOUT_OBJECTS = (
    r"dtype\('O'\)|numpy\.object_|object arrays|not supported for the input types|loop of ufunc"
    r"|'float' object has no attribute|an array element with a sequence|in _lerp"
)
STACK = "np.stack([a, b]), or np.block([[a, b], [c, d]]) for a matrix"
_TRIMMED = (
    "NumPy's polynomials drop a coefficient that is 0, which would lose its gradient. Write "
    "np.polyval(np.stack(coefficients), x), and np.convolve for a product."
)
_HIDES_ERRORS = r"unsupported operand.*'(Polynomial|Chebyshev|Legendre|Laguerre|HermiteE?)'"
_NESTS = (list, tuple, np.ndarray)
_NUMBERS = frozenset({float, int, bool})
_last_made = ContextVar("last_made", default=-1)
MEANS = vars(sys.modules["numpy._core._methods"])  # the globals of np.mean, np.var and np.std


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def takes_elements(frame: FrameType, dtype: DTypeLike | None) -> bool:
    """Whether the code that asks for an array can do with objects."""
    if dtype is not None and np.dtype(dtype) != object:
        return False
    if package_of(frame) != "numpy" and _needs_floats(what_it_does(frame)):
        return False
    while frame.f_back and package_of(frame) == "numpy":
        if frame.f_globals["__name__"].startswith(("numpy.testing", "numpy.ma")):
            return False
        if (name := frame.f_code.co_name) in _NEED_FLOATS:
            return False
        if name in ("quantile", "percentile") and not np.ndim(frame.f_locals["q"]):
            return False  # it would write a ufunc's result into a single element
        frame = frame.f_back
    asker = package_of(frame)
    while asker == "scipy" and frame.f_back and package_of(frame.f_back) in ("scipy", "numpy"):
        frame = frame.f_back
    return asker not in _NEED_NUMBERS or frame.f_code.co_name in _PLAIN_ARITHMETIC


def refuse_calls_ahead(frame: Any) -> None:
    """These return objects as they are, and tell nobody, so look for them in the code to come."""
    names: tuple[str, ...] = ("nan_to_num", *_LOGICAL)
    while frame and (package := package_of(frame)) != "tinygrad_it":
        if package != "numpy":
            for name, operand in calls_ahead(frame, names):
                if name == "nan_to_num" or not re.fullmatch(_GIVES_BOOLEANS, operand):
                    raise TypeError(
                        f"np.array([...]) of Tensors holds objects, which a later np.{name} in "
                        f"{frame.f_code.co_name} would return as they are. Write {STACK}."
                    )
            names = _LOGICAL  # what nan_to_num leaves further on, the backward pass finds
        frame = frame.f_back


def refuse_odd_neighbours(x: Value, asker: FrameType) -> None:
    if (odd := odd_neighbour(x, asker, package_of(asker) == "numpy")) is not None:
        _last_made.set(next(clock))
        fault = "overlook a NaN in max or sort" if odd != odd else f"add as {odd.dtype}, not floats"
        raise TypeError(f"a list with Tensors holds {odd!r}. NumPy would {fault}. Write {STACK}.")


def refuse_trimming(x: Any, other: object) -> None:
    """For `==` and `!=`, with which NumPy's polynomials look for coefficients to drop."""
    if type(other) in _NUMBERS and not other and getattr(x, "requires_grad", False):
        asker = sys._getframe(2)
        is_polynomial = str(asker.f_globals.get("__name__")).startswith("numpy.polynomial.")
        if (is_polynomial or asker.f_code.co_name.endswith("trim_zeros")) and not (x.shape or x):
            raise TypeError(_TRIMMED)


def _needs_floats(name: str) -> bool:
    ufunc = vars(np).get(name)
    if isinstance(ufunc, np.ufunc):
        return name in _NEED_FLOATS or not any("O" in types for types in ufunc.types)
    return name in UFUNCS_BY_NAME


def is_only_added_up(frame: FrameType) -> bool:
    """Whether the array is for one of NumPy's functions that neither orders nor returns it."""
    name = ""
    while frame.f_back and package_of(frame) == "numpy":
        name, frame = frame.f_code.co_name, frame.f_back
    return name in _ONLY_ADD_UP


def being_ordered(frame: FrameType) -> list[Any] | None:
    """If NumPy is ordering objects for this frame, what can be seen of its operands."""
    doing = what_it_does(frame)
    if package_of(frame) == "numpy" and doing != "COMPARE_OP":
        return list(frame.f_locals.values())
    if doing not in _ORDERING and doing not in _EXTREMES:
        return None
    seen = named_in_call(frame)
    if doing in _EXTREMES and not any(x is vars(np)[doing] for x in seen):  # Python's own
        return None
    if doing == "sort":
        return seen if np.ndarray in map(type, seen) else None  # a list's own
    if doing in ("accumulate", "reduce") and np.ufunc not in map(type, seen):  # Python's own
        return None
    names = [getattr(x, "__name__", None) for x in seen]
    if any(_may_give_nan(x) for x, name in zip(seen, names, strict=True) if name not in _HARMLESS):
        raise TypeError(
            f"{doing} would overlook a NaN among the objects of an np.array([...]) of Tensors, "
            f"and this call may compute one. Write {STACK}."
        )
    return seen


def _may_give_nan(x: Any) -> bool:
    """Whether an expression might get a plain NaN from it. A Tensor's own NaN would be noticed."""
    if isinstance(x, np.ndarray):
        return _may_give_nan(x.ravel().tolist()) if x.dtype == object else bool(np.isinf(x).any())
    if isinstance(x, list | tuple):
        kinds = {kind for kind in set(map(type, x)) if not issubclass(kind, StandIn)}
        return bool(kinds) and any(_may_give_nan(item) for item in x if type(item) in kinds)
    return np.isinf(x) if isinstance(x, float | int | np.generic) else not isinstance(x, StandIn)


def has_plain_nan(nest: Any) -> bool:
    if isinstance(nest, np.ndarray):
        if nest.dtype != object:
            return nest.dtype.kind == "f" and bool(np.isnan(nest).any())
        nest = nest.ravel().tolist()
    if isinstance(nest, list | tuple):
        kinds = {kind for kind in set(map(type, nest)) if not issubclass(kind, StandIn)}
        return bool(kinds) and any(has_plain_nan(x) for x in nest if type(x) in kinds)
    return isinstance(nest, float | np.floating) and bool(nest != nest)


def made_since(time: int) -> bool:
    """Whether this thread has taken anything apart since then, by the clock of the nodes."""
    return _last_made.get() > time


def name_the_remedy(error: Exception, since: int) -> None:
    """Add to an error that NumPy raised over one of our arrays, which it tells us nothing of."""
    import traceback  # only now, since it is slow to import

    text = "".join(traceback.format_exception(error))
    if made_since(since) and STACK not in text and re.search(_ABOUT_OBJECTS, text):
        error.add_note(f"np.array([...]) of Tensors holds objects, not floats. Write {STACK}.")
    elif made_since(since) and re.search(_HIDES_ERRORS, text):
        error.add_note(_TRIMMED)


def elements_of(x: Value) -> NDArray[Any]:
    _last_made.set(next(clock))
    elements = np.empty(x.shape, object)
    for place in itertools.product(*map(range, x.shape)):
        elements[place] = x[place] if place else +x
    return elements


def dtype_for_means(dtype: np.dtype[Any]) -> Any:
    """They end in `total.dtype.type(total / n)`, which has to be a cast and not a conversion."""
    return SimpleNamespace(type=lambda x: x if x.dtype == dtype else x.astype(dtype))


def gathered(data: Any) -> Any:
    """Nested lists or an object array as one stand-in, unless they hold only plain numbers."""
    if not (data.dtype.hasobject if type(data) is np.ndarray else isinstance(data, _NESTS)):
        return data
    return data if all(x._gives_numbers() for x in _stand_ins(data)) else _stacked(data)


def _stand_ins(nest: Any) -> Iterator[Any]:
    if isinstance(nest, np.ndarray):
        if nest.dtype.kind != "O":
            return
        nest = nest.ravel().tolist()
    if not _NUMBERS.issuperset(map(type, nest)):
        for item in nest:
            if isinstance(item, StandIn):
                yield item
            elif isinstance(item, _NESTS):
                yield from _stand_ins(item)


def _stacked(nest: Any) -> Value:
    if isinstance(nest, np.ndarray):
        nest = nest.tolist()
    if isinstance(nest, StandIn):
        return nest
    parts = [gathered(item) for item in nest]
    if len(shapes := {np.shape(part) for part in parts}) > 1:
        raise ValueError(
            f"the data is ragged: it has parts of shapes {sorted(shapes)}. Pad them to one length."
        )
    return np.stack(parts)
