"""Primitives with several results, such as a whole loop or a whole compiled function.

A node of the graph holds one value, so here that value is a `Bundle`, and `pick` takes each
result out of it. Backpropagation gathers their gradients into a bundle too, and the operation's
rule runs once for all of them.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ...arraylike.indexing import Piece
from ...core.graph import CONSTANT
from ...core.table import Primitive, Rule, Value
from ...modes import is_recording
from ...tensors import Tensor, handle, value_of
from ...tensors.selection import is_whole


class Bundle(tuple[Value, ...]):
    """The results of one operation, or their gradients with None for those that have none."""

    shape = (-1,)  # backpropagation asks every value for these
    dtype = np.dtype(float)
    _reach: Sequence[Value] = ()

    def read_as(self, reach: Sequence[Value]) -> "Bundle":
        """The gradients of the results that are used, and read where their `reach` is not zero."""
        gradients = Bundle(None if x is None else g for g, x in zip(self, reach, strict=True))
        gradients._reach = [None if is_whole(x) else x for x in reach]
        return gradients

    @property
    def reads(self) -> Sequence[Value]:
        """For each gradient, the reach of its result, or None if all of it counts."""
        return self._reach or [None] * len(self)


class Bundled(Primitive):
    """A primitive whose `forward` returns a `Bundle`."""

    # Makes results of the right shapes, where `forward` would take too long just for that.
    sketch: Callable[..., Bundle] | None = None
    reach_rule: Rule  # of one that has a program inside: see tensors/selection.py
    sources: Callable[..., Iterable[int]]  # likewise
    scales: Callable[..., bool]  # see tensors/underflow.py

    def results(self, operands: Sequence[Value], **settings: Any) -> Bundle:
        """Call it. The setting `flows` says which results a gradient can go back from.

        Its rule gets the setting `wanted`, the positions of the operands that need one.
        """
        flows = settings.get("flows", ())
        wanted = tuple([i for i, x in enumerate(operands) if needs_gradient(x)])
        if not wanted or not any(flows):
            return self(*map(value_of, operands), **settings)
        # An operation on Tensors would make a bool NumPy's, for which True + True is not 2.
        operands = [handle(x, CONSTANT) if type(x) is bool else x for x in operands]
        hub = self(*operands, **settings | {"wanted": wanted})
        return Bundle(item_of(hub, i, flow) for i, flow in enumerate(flows))


class _Share(Piece):
    """The gradient of one result in a bundle."""

    def __init__(self, gradient: Value, position: int, bundle: Bundle) -> None:
        super().__init__([gradient], position, bundle)
        self.size, self.dtype = len(bundle), bundle.dtype

    def assemble(self, pieces: Sequence[Piece]) -> Bundle:
        totals = [None] * self.size
        for piece in pieces:
            total, (gradient,) = totals[piece.index], piece.operands
            totals[piece.index] = gradient if total is None else total + gradient
        return Bundle(totals)


pick = Primitive(
    "pick",
    lambda bundle, position: bundle[position],
    lambda g, out, bundle, position: _Share(g, position, value_of(bundle)),
    routes=True,
)
vars(pick)["scales"] = lambda **_: True


def item_of(bundle: Value, position: int, flows: bool) -> Value:
    """One result, which is a Tensor if `bundle` is and a gradient `flows` back from it."""
    if flows and isinstance(bundle, Tensor):
        return pick(bundle, position=position)
    return value_of(bundle)[position]


def needs_gradient(x: Value) -> bool:
    """Whether a gradient can reach `x` from what is computed now."""
    return isinstance(x, Tensor) and is_recording() and x.requires_grad
