"""Writing a program in which nothing is computed twice, or where a smaller array would do.

Every rule here gives the same bits. Most of them undo the bookkeeping of which elements were
selected, which goes from booleans to numbers and back at each node.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core import rules as p
from ...core.table import TABLE, Family, Primitive
from ..tracing.program import Op, Var
from .expressions import BOOL, DType, Shape

_COMPARED_UP_TO = 4096  # elements; larger constants count as equal only if they are one object
_UNCHANGED_IF_ALIKE = "copy", "overwritten", "astype", "reshape", "broadcast_to"
_WHOLE = None, ..., slice(None)
_VIEWS = "reshape", "transpose", "broadcast_to"


def blank(shape: Shape, dtype: DType) -> Var:
    return Var(np.broadcast_to(dtype.type(), shape))


def is_ours(op: Op) -> bool:
    """Of a user's own primitive, or a loop, there is no telling what it does."""
    return TABLE.get(op.primitive.name) is op.primitive


def label_of(var: Var) -> Any:
    """What equal constants have in common."""
    if var.constant is None or np.size(var.constant) > _COMPARED_UP_TO:
        return var
    return var.signature, np.asarray(var.constant).tobytes()


def identity_of(op: Op, operands: Sequence[Any]) -> tuple[Any, ...]:
    return op.primitive, *operands, repr(op.settings)


class Writer:
    def __init__(self) -> None:
        self.ops: list[Op] = []
        self.makers: dict[Var, Op] = {}
        self._known: dict[Any, Any] = {}
        self._truths: dict[Var, Var | None] = {}

    def constant(self, var: Var) -> Var:
        return self._known.setdefault(label_of(var), var)

    def transposed(self, var: Var, axes: Shape) -> Var:
        shape = tuple([var.shape[axis] for axis in axes])
        return self.new("transpose", shape, var.dtype, var, axes=axes)

    def new(self, name: str, shape: Shape, dtype: DType, /, *operands: Var, **settings: Any) -> Var:
        """The result of an operation that the program did not have."""
        return self.results(Op(TABLE[name], operands, settings, (blank(shape, dtype),)))[0]

    def results(self, op: Op) -> Sequence[Var]:
        if not is_ours(op):
            return self._write(op)
        if all(var.constant is not None for var in op.inputs):
            with np.errstate(all="ignore"):
                value = op.primitive.forward(*[var.constant for var in op.inputs], **op.settings)
            return [self.constant(Var(value, constant=True))]
        key = identity_of(op, op.inputs)
        if key not in self._known:
            simpler = None if 0 in op.outputs[0].shape else self._simpler(op)
            self._known[key] = [simpler] if simpler else self._write(op)
        return self._known[key]

    def _write(self, op: Op) -> Sequence[Var]:
        self.ops.append(op)
        self.makers.update(dict.fromkeys(op.outputs, op))
        return op.outputs

    def _made_by(self, var: Var, primitive: Primitive) -> tuple[Var, ...]:
        maker = self.makers.get(var)
        return maker.inputs if maker and maker.primitive is primitive else ()

    def _simpler(self, op: Op) -> Var | None:
        name, out, last = op.primitive.name, op.outputs[0], op.inputs[-1]
        if name in _UNCHANGED_IF_ALIKE and last.signature == out.signature:
            return last
        if name == "getitem" and all(part in _WHOLE for part in op.settings["index"]):
            return self.new("reshape", out.shape, out.dtype, last, shape=out.shape)
        if op.primitive.family is not Family.ELEMENTWISE or out.weak:
            return None
        smaller = tuple(map(self._unbroadcast, op.inputs)) if out.shape else op.inputs
        result: Var | None
        if smaller != op.inputs:
            shape = np.broadcast_shapes(*[var.shape for var in smaller])
            result = self.new(name, shape, out.dtype, *smaller, **op.settings)
        else:
            result = self._by_identity(name, out.dtype, *op.inputs)
        if result is None or result.dtype != out.dtype or result.weak:
            return None
        return self._spread(result, out.shape)

    def _spread(self, var: Var, shape: Shape) -> Var:
        if var.shape == shape:
            return var
        return self.new("broadcast_to", shape, var.dtype, var, shape=shape)

    def _unbroadcast(self, var: Var) -> Var:
        if var.constant is None or not var.shape:
            return (self._made_by(var, p.broadcast_to) or [var])[0]
        bits = var.constant.view(f"V{var.dtype.itemsize}")
        if bits.flat[0] != bits.flat[-1] or (bits != bits.flat[0]).any():
            return var
        return self.constant(Var(var.constant.flat[0], constant=True))

    def _by_identity(self, name: str, dtype: DType, x: Var, *others: Var) -> Var | None:
        y = others[0] if others else x
        if name in ("multiply", "bitwise_and") and (name == "multiply" or dtype == BOOL):
            return x if _is(y, 1) or (x is y and dtype == BOOL) else y if _is(x, 1) else None
        if name == "bitwise_or" and dtype == BOOL:
            return x if x is y or _is(y, 0) else y if _is(x, 0) else None
        if name == "keep":
            return x if _is(y, 1) or y in self._made_by(x, p.keep)[1:] else None
        if name == "where":
            return y if _is(x, 1) else others[1] if _is(x, 0) else None
        return self._truth(x) if name == "not_equal" and _is(y, 0) else None

    def _truth(self, var: Var, depth: int = 0) -> Var | None:
        """`var != 0`, if `var` was made from booleans in a way that cannot give a negative."""
        if var.dtype == BOOL:
            return var
        if var.constant is not None:
            truth = self.constant(Var(np.not_equal(var.constant, 0), constant=True))
            return truth if np.all(np.greater_equal(var.constant, 0)) else None
        if var not in self._truths and depth < 16 and var in self.makers and var.dtype.kind == "f":
            self._truths[var] = self._truth_of(self.makers[var], depth + 1)
        return self._truths.get(var)

    def _truth_of(self, op: Op, depth: int) -> Var | None:
        name, shape, inputs = op.primitive.name, op.outputs[0].shape, op.inputs
        if not is_ours(op) or name not in ("astype", "keep", "where", "add", *_VIEWS):
            return None
        if name == "astype":
            return inputs[0] if inputs[0].dtype == BOOL else None
        if any(var.weak and var.constant not in (0, 1) for var in inputs):
            return None  # a small number might round to 0
        if name == "where" and not _is(inputs[1], 0):
            return None
        truths: list[Any] = [self._truth(var, depth) for var in inputs]
        if None in truths:
            return None
        if name == "where":
            truths = [self.new("invert", inputs[0].shape, BOOL, truths[0]), truths[2]]
        if name not in _VIEWS:
            name = "bitwise_or" if name == "add" else "bitwise_and"
            together = np.broadcast_shapes(*[var.shape for var in truths])
            return self._spread(self.new(name, together, BOOL, *truths), shape)
        return self.new(name, shape, BOOL, *truths, **op.settings)


def _is(var: Var, number: int) -> bool:
    return var.constant is not None and not var.shape and bool(var.constant == number)
