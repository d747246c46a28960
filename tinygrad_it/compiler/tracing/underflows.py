"""A program cannot repeat a backward pass at a larger scale, as tensors/underflow.py does.

So it gives up where the gradient of a huge value has fallen out of range, and an eager run takes
over. Harmless underflow, as in the tails of a softmax, meets no huge value.
"""

from collections.abc import Container
from functools import cache

import numpy as np

from ...core.graph import ChainRule, Node, Shares, chain_rule
from ...core.table import Family, Primitive, Value
from ...ops.ranges import is_huge
from ...tensors import underflow, value_of
from .errors import EagerOnly
from .program import Op, Var
from .tape import Tape
from .traced import Traced

_FLAT = 1e-4  # a slope. Only those below it are watched


@cache
def limits(dtype: np.dtype[np.floating]) -> tuple[float, float]:
    """What is huge for a value, and what is tiny for its gradient: one slope from underflow."""
    return float(np.finfo(dtype).max) ** 0.25, float(np.finfo(dtype).tiny) / _FLAT


def _watch(x: Value, share: Value, g: Value, out: Value) -> Value:
    huge, tiny = limits(x.dtype)
    if not np.vdot(x, x) <= huge * huge:
        is_lost = is_huge(x) & (abs(share) < tiny) & (g != 0) & (out != 0)
        if is_lost.any():
            raise EagerOnly(
                f"the gradient of a huge {x.dtype} falls out of range on its way back. Use a "
                "wider dtype, or a function that forms no huge value, such as ti.sigmoid."
            )
    return np.True_


watch = Primitive("refuse_underflow", _watch, family=Family.ELEMENTWISE)
vars(watch)["sketch"] = lambda *_: np.True_


def watching(tape: Tape, shares_of: ChainRule) -> ChainRule:
    """`shares_of`, which also writes a `watch` for each share that could underflow and matter."""

    def watched(node: Node, g: Value, wanted: Container[Node]) -> Shares:
        shares, row = list(shares_of(node, g, wanted)), node.primitive
        if not row or row.routes or isinstance(g, tuple) or underflow.is_harmless(row):
            return shares
        is_elementwise = row.family is Family.ELEMENTWISE and underflow.is_ours(node)
        for i, share in shares:
            x, share = node.inputs[i], value_of(share)
            if not isinstance(share, Traced | np.ndarray | np.floating) or x.dtype.itemsize <= 2:
                continue
            may_be_huge = isinstance(x, Traced) or is_huge(x).any()
            if may_be_huge and (not is_elementwise or _flattens(node, i)):
                share = share if is_elementwise or share.shape == x.shape else share.sum()
                factors = (value_of(g), node.value) if is_elementwise else (1, 1)
                inputs = tuple(map(tape.var_of, (x, share, *factors)))
                tape.ops.append(Op(watch, inputs, {}, (Var(np.True_),)))
        return shares

    return watched


def _flattens(node: Node, i: int) -> bool:
    """Whether the slope at a huge input can be small but not 0: so for log, but not for tanh."""
    assert node.primitive is not None
    huge = 2 * limits(node.inputs[i].dtype)[0]
    for other in huge, 1 / huge:
        xs = [
            x if j != i and not (isinstance(x, Traced) or np.ndim(x)) else
            x.dtype.type(huge if j == i else other if x.dtype.kind == "f" else 1)
            for j, x in enumerate(node.inputs)
        ]  # fmt: skip
        out, rules = node.primitive.forward(*xs, **node.settings), node.primitive.rules
        probe = Node(True, node.primitive, out, xs, node.parents, node.settings, rules)
        slope = dict(chain_rule(probe, np.ones_like(out), [node.parents[i]]))[i]
        if 0 < abs(slope) < _FLAT:
            return True
    return False
