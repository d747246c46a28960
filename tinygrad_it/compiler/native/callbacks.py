"""Running one operation in NumPy, on the native program's own memory."""

import ctypes
import functools
from typing import Any

import numpy as np

from ...core.table import TABLE
from ..program import Var
from ..replay import run_op
from .expressions import Array, DType, Shape
from .kernels import Callback


class Caller:
    """What native code calls. `addresses` is the part of its table that points to the arrays."""

    def __init__(self, step: Callback, addresses: Any) -> None:
        self.op, self.addresses = step.op, addresses
        self.layouts = [_layout(x) for x in (*step.inputs, *step.outputs)]
        self.writes_directly = type(step.op.primitive.forward) is np.ufunc and not step.op.settings

    @np.errstate(all="ignore")
    def __call__(self) -> Any:
        op, n = self.op, len(self.op.inputs)
        places = zip(self.addresses.tolist(), self.layouts, strict=True)
        arrays: list[Any] = [layout and _view(address, *layout) for address, layout in places]
        operands = [
            var.constant if var.constant is not None else x if var.shape else _number(x, var)
            for var, x in zip(op.inputs, arrays, strict=False)
        ]
        try:
            if self.writes_directly:
                op.primitive.forward(*operands, out=arrays[n])
                return self
            if TABLE.get(op.primitive.name) is not op.primitive:
                # Code that is not ours might keep them, and this memory is used again.
                operands = [x.copy() if isinstance(x, np.ndarray) else x for x in operands]
            for output, result in zip(arrays[n:], run_op(op, operands), strict=True):
                output[...] = result
        except Exception:
            return None  # the program is replayed, and raises it again from ordinary arrays
        return self


def _number(x: Any, var: Var) -> Any:
    return x.item() if var.weak else x[()]


def _layout(x: Array) -> tuple[Shape, DType, Shape] | None:
    strides = getattr(x.expr, "strides", None)  # a number has none, and is not in memory
    return None if strides is None else (x.shape, x.dtype, strides)


@functools.lru_cache(1024)
def _view(address: int, shape: Shape, dtype: DType, strides: Shape) -> Any:
    if 0 in shape:
        return np.empty(shape, dtype)
    strides = tuple([stride * dtype.itemsize for stride in strides])
    reaches = [(n - 1) * stride for n, stride in zip(shape, strides, strict=True)]
    before = -sum(reach for reach in reaches if reach < 0)
    memory: Any = ctypes.cast(address - before, _ANY_MEMORY).contents
    return np.ndarray(shape, dtype, memory, before, strides)


_ANY_MEMORY = ctypes.POINTER(ctypes.c_char * 2**46)
