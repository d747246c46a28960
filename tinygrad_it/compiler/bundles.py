"""Primitives with several results, such as a whole loop or a whole compiled function.

A node of the graph holds one value, so here that value is a `Bundle`, and `pick` takes each
result out of it. The walk gathers the results' gradients into a bundle too, and the operation's
rule runs once for all of them.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..core.indexing import Piece
from ..core.modes import recording
from ..core.table import Primitive, Value
from ..core.tensor import Tensor


class Bundle(tuple[Value, ...]):
    """The results of one operation, or their gradients with None for those that have none."""

    shape = (-1,)  # the walk asks every value for these
    dtype = np.dtype(float)


class Bundled(Primitive):
    """A primitive whose `forward` returns a `Bundle`."""

    # Makes results of the right shapes, where `forward` would take too long just for that.
    sketch: Callable[..., Bundle] | None = None

    def results(self, operands: Sequence[Value], **settings: Any) -> Bundle:
        """Call it. The setting `flows` says which results a gradient can go back from.

        Its rule gets the setting `wanted`, the positions of the operands that need one.
        """
        flows = settings.get("flows", ())
        wanted = tuple([i for i, x in enumerate(operands) if is_recording(x)]) if any(flows) else ()
        if not wanted:
            return self(*map(untracked, operands), **settings)
        hub = self(*operands, **settings | {"wanted": wanted})
        return Bundle(item_of(hub, i, flow) for i, flow in enumerate(flows))


class _Share(Piece):
    """The gradient of one result in a bundle."""

    def __init__(self, gradient: Value, position: int, size: int) -> None:
        self.gradient, self.position, self.size = gradient, position, size

    @staticmethod
    def assemble(pieces: Sequence[Any], rest: Value) -> Bundle:
        totals = [None] * pieces[0].size
        for piece in pieces:
            total = totals[piece.position]
            totals[piece.position] = piece.gradient if total is None else total + piece.gradient
        return Bundle(totals)


pick = Primitive(
    "pick",
    lambda bundle, position: bundle[position],
    lambda g, out, bundle, position: _Share(g, position, len(untracked(bundle))),
    routes=True,
)


def item_of(bundle: Value, position: int, flows: bool) -> Value:
    """One result, which is a Tensor if `bundle` is and a gradient `flows` back from it."""
    if flows and isinstance(bundle, Tensor):
        return pick(bundle, position=position)
    return untracked(bundle)[position]


def is_recording(x: Value) -> bool:
    """Whether a gradient can reach `x` from what is computed now."""
    return isinstance(x, Tensor) and recording.get() and x.requires_grad


def untracked(x: Value) -> Value:
    """A Tensor's value, and anything else as it is."""
    return x._read() if isinstance(x, Tensor) else x
