"""`np.array([a, b])`, which NumPy never hands over, and which cannot return a Tensor.

It asks each part for an array instead. A part that must not become numbers answers with an object
array of its elements. NumPy computes with those one by one, so each step is recorded, and they
are stacked again when they next meet the engine.
"""

import sys
from collections.abc import Iterator
from types import FrameType, SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..core.table import StandIn, Value

LIBRARIES = ("matplotlib", "seaborn", "pandas", "scipy", "sklearn")
_NEED_NUMBERS = (*LIBRARIES, "tinygrad_it", "nn", "torch", "jax")
_PLAIN_ARITHMETIC = ("rosen", "rosen_der", "rosen_hess", "rosen_hess_prod")  # of SciPy's
_NESTS = (list, tuple, np.ndarray)
_NUMBERS = frozenset({float, int, bool})
MEANS = vars(sys.modules["numpy._core._methods"])  # the globals of np.mean, np.var and np.std


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def takes_elements(frame: FrameType, dtype: DTypeLike | None) -> bool:
    """Whether the code that asks for an array can do with objects."""
    if dtype is not None and np.dtype(dtype) != object:
        return False
    while frame.f_back and package_of(frame) == "numpy":
        if frame.f_globals["__name__"].startswith("numpy.testing"):
            return False
        if frame.f_code.co_name == "nan_to_num":  # it would return objects as they are
            return False
        frame = frame.f_back
    asker = package_of(frame)
    while asker == "scipy" and frame.f_back and package_of(frame.f_back) in ("scipy", "numpy"):
        frame = frame.f_back
    return asker not in _NEED_NUMBERS or frame.f_code.co_name in _PLAIN_ARITHMETIC


def elements_of(x: Value) -> NDArray[Any]:
    elements = np.empty(x.shape, object)
    for place in np.ndindex(x.shape):
        elements[place] = x[place] if place else x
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
