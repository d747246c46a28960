"""The slips that people make in one step of a backward pass. To teach `grade` another, add it here.

Each is a kind, its description, and a function of the step's incoming gradient and right share.
A description says {out} for the step's result, {x} for its operand, and {other} for a third value.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import combinations, permutations, product
from typing import NamedTuple

import numpy as np

from ..arraylike.indexing import getitem, join_index
from ..core.graph import Node, unbroadcast
from ..core.rules import concatenate, identity, matmul, reshape, sigmoid, tanh, transpose
from ..core.table import TABLE, Family, Value
from ..explanations.walks import dense, share_to
from ..transforms.linearize import with_values
from .replay import Change, Changes, fitted

_MOST_TERMS = 1_000  # following each element of a result by itself takes a pass for each
_LOCAL = "local derivative"
_NO_LOOPS = (concatenate, getitem, matmul, reshape, transpose)
_USED_AGAIN = "Elements of {x} are used more than once in {out}, and only one use of each counts."


class Slip(NamedTuple):
    kind: str
    words: str
    changes: Changes = ()
    about: dict[str, Node] = {}  # noqa: RUF012 (the nodes that `words` mention; never written to)


class Step:
    """What `node` sends to its operand in `slot`. `nearby` are values that could be mixed up."""

    def __init__(self, node: Node, slot: int, nearby: Sequence[tuple[Node, Value]]) -> None:
        assert node.primitive is not None
        self.node, self.slot, self.row, self.nearby = node, slot, node.primitive, nearby
        self.x, self.out = node.inputs[slot], node.value
        self.is_product = slot < 2 and (self.row is matmul or self.row.role == "layer")
        self.is_pointwise = self.row.family in (Family.ELEMENTWISE, Family.ALONG_AXIS)

    def slips(self) -> Iterator[Slip]:
        for find in (_transposed, _broadcast, _overwritten, _wrong_slope, _wrong_value):
            yield from find(self)

    def slip(self, kind: str, words: str, change: Change, **about: Node) -> Slip:
        about |= {"out": self.node, "x": self.node.parents[self.slot]}
        return Slip(kind, words, [((self.node, self.slot), change)], about)

    def raw(self, g: Value, node: Node | None = None) -> Value:
        """What the rule returns, before any broadcast is summed."""
        return dense(share_to(node or self.node, self.slot, g))

    def fit(self, share: Value) -> Value:
        return unbroadcast(np.asarray(share), self.x)

    def at(self, out: Value = None, slot: int | None = None, value: Value = None) -> Change:
        """The rule, given another result or another input. The result follows the input."""
        inputs = [value if i == slot else x for i, x in enumerate(self.node.inputs)]

        def change(g: Value, share: Value) -> Value:
            result = self.row.forward(*inputs, **self.node.settings) if out is None else out
            raw = self.raw(g, with_values(self.node, result, inputs))
            return fitted(raw, self.node, self.slot, g)

        return change


def rearrangements(node: Node, shape: tuple[int, ...]) -> Iterator[Slip]:
    """Slips in the layout of a whole gradient."""

    def slip(words: str, change: Change) -> Slip:
        return Slip("transposed", words, [((node, None), change)], {"x": node})

    for axes in list(permutations(range(len(shape))))[1:] if len(shape) <= 4 else ():
        how = "is transposed" if len(shape) == 2 else f"has its axes in the order {axes}"
        swap = partial(np.transpose, axes=axes)
        yield slip(f"The gradient of {{x}} {how}.", lambda g, _, f=swap: f(g))  # type: ignore[misc]
        yield slip(
            f"The gradient of {{x}} {how}, and was then reshaped. A reshape does not transpose.",
            lambda g, _, f=swap: f(g).reshape(shape),  # type: ignore[misc]
        )


def _transposed(step: Step) -> Iterator[Slip]:
    slip, node = partial(step.slip, "transposed"), step.node
    if step.row is transpose:
        words = "{out} is a transpose of {x}, and its gradient was not transposed back."
        yield slip(words, lambda g, _: g)
        yield slip(words, lambda g, _: g.reshape(step.x.shape))
        yield slip(words, lambda g, _: g.transpose(node.settings["axes"]))
    if step.row.family is not Family.OTHER or step.row.routes or step.slot > 1:
        return
    if len(node.inputs) < 2 or np.ndim(other := node.inputs[1 - step.slot]) < 2:
        return
    if other.ndim == 4 and step.row is not matmul:
        flipped = step.at(step.out, 1 - step.slot, other[..., ::-1, ::-1])
        yield slip("Going back from {out} to {x}, the kernel is flipped the wrong way.", flipped)
        return

    def multiplied(flips: tuple[bool, ...], g: Value, share: Value) -> Value:
        a, b = g.mT if flips[0] else g, other.mT if flips[1] else other
        result = b @ a if flips[2] else a @ b
        return step.fit(result) if result.ndim > step.x.ndim else result

    for flips in product((False, True), repeat=3):
        yield slip(
            "In the product that goes back from {out} to {x}, a transpose is missing or misplaced, "
            "or the factors are in the wrong order.",
            partial(multiplied, flips),
        )


def _broadcast(step: Step) -> Iterator[Slip]:
    slip, x, node = partial(step.slip, "broadcast"), step.x, step.node
    shape = step.raw(np.ones_like(step.out)).shape

    def summed(axes: tuple[int, ...], keepdims: bool, g: Value, share: Value) -> Value:
        total = step.raw(g).sum(axes, keepdims=keepdims)
        return total.reshape(x.shape) if total.size == x.size and not keepdims else total

    if shape != x.shape and len(shape) <= 5:
        padded = (1,) * (len(shape) - x.ndim) + x.shape
        right = tuple(i for i, n in enumerate(shape) if n != padded[i])
        must = f"{{x}} was broadcast to {shape} in {{out}}, so its share is summed over "
        must += _axes(right or tuple(range(len(shape) - x.ndim)))
        yield slip(f"{must}. That sum is missing.", lambda g, _: step.raw(g))
        for n in range(1, len(shape) + 1):
            for axes, keepdims in product(combinations(range(len(shape)), n), (False, True)):
                words = f"{must}. Yours is summed over {_axes(axes)}."
                yield slip(words, partial(summed, axes, keepdims))
        for end in (0, -1):
            one = tuple(end if i in right else slice(None) for i in range(len(shape)))
            yield slip(
                f"{must}. Yours takes one term of that sum.",
                lambda g, _, one=one: step.raw(g)[one].reshape(x.shape),  # type: ignore[misc]
            )
    if step.row.family is Family.REDUCTION and np.size(step.out) > 1:
        words = "The gradient of {out} is spread back over {x} along the wrong axis: see keepdims."

        def spread(lined_up: tuple[int, ...], g: Value, share: Value) -> Value:
            return step.raw(np.ones_like(step.out)) * g.reshape(lined_up)

        for lined_up in ((-1,), (-1, 1)):
            yield slip(words, partial(spread, lined_up))
    if step.row.family is Family.ALONG_AXIS:
        for axis in range(x.ndim):
            turned = with_values(node, step.out, node.inputs)
            turned.settings = node.settings | {"axis": axis}
            yield slip(
                f"{{out}} works along axis {node.settings['axis']}, and your sum along {axis}.",
                lambda g, _, turned=turned: step.raw(g, turned),  # type: ignore[misc]
            )


def _axes(axes: tuple[int, ...]) -> str:
    return f"axis {axes[0]}" if len(axes) == 1 else f"axes {axes}"


def _overwritten(step: Step) -> Iterator[Slip]:
    """`=` for `+=` in the loops of an operation such as a convolution."""

    def last_term(g: Value, share: Value) -> Value:
        kept = np.zeros_like(share)
        for k in range(g.size):
            slopes = step.fit(step.raw((np.arange(g.size) == k).reshape(g.shape).astype(g.dtype)))
            kept = np.where(slopes != 0, slopes * g.flat[k], kept)
        return kept

    may_overlap = step.row.family is Family.OTHER and step.row not in _NO_LOOPS
    if may_overlap and 1 < np.size(step.out) <= _MOST_TERMS:
        yield step.slip("accumulation", f"{_USED_AGAIN} Add with +=, not =.", last_term)


def overwritten_at_once(read: Node) -> Slip:
    remedy = "Both d[i] = g and d[i] += g drop the repeats in i: use np.add.at(d, i, g)."
    slip = partial(Step(read, 0, ()).slip, "accumulation", f"{_USED_AGAIN} {remedy}")
    return slip(lambda g, share: _assigned([(read, g)], share))


def _assigned(reads: Sequence[tuple[Node, Value]], like: Value) -> Value:
    total = np.zeros_like(like)
    for node, g in reads:
        total[join_index(node.settings["index"], node.inputs[1:])] = g
    return total


def overwritten_in_turn(x: Node, reads: Sequence[tuple[Node, Value]]) -> Iterator[Slip]:
    """`=` for `+=` in a loop over the `reads` of `x`, which come with their gradients."""
    words = "Elements of {x} are read more than once, and only one read of each is counted. "
    for turns in (reads, reads[::-1]):
        change = partial(lambda turns, g, share: _assigned(turns, share), turns)
        yield Slip("accumulation", words + "Add with +=, not =.", [((x, None), change)], {"x": x})


def _wrong_slope(step: Step) -> Iterator[Slip]:
    slip, x, out, fit = partial(step.slip, _LOCAL), step.x, step.out, step.fit
    the = "The derivative of {out} in {x} "
    if step.row is identity:
        return
    if step.is_pointwise or np.shape(out) == x.shape:
        yield slip(the + "is missing: the gradient was passed on unchanged.", lambda g, _: fit(g))
    yield slip(
        the + "was not multiplied by the gradient of {out}.",
        lambda g, _: fit(step.raw(np.ones_like(g))),
    )
    if step.row.selects and not step.is_pointwise and step.row is not getitem:
        yield slip(
            the + "gives each of several tied elements the whole gradient. Pick one, or share it.",
            lambda g, share: np.nan_to_num(share / step.raw(np.ones_like(g))),
        )
    if not step.is_pointwise:
        return
    yield slip(the + "was applied twice.", lambda g, _: fit(step.raw(step.raw(g))))
    yield slip(the + "was replaced by the value of {out}.", lambda g, _: fit(g * out))
    yield slip(the + "was replaced by the value of {x}.", lambda g, _: fit(g * x))
    if step.row.selects:
        yield slip(the + "has its mask the wrong way round.", lambda g, share: fit(g) - share)
        yield slip(
            the + "has a mask made from the gradient, not from {x}.",
            lambda g, share: step.at(None, step.slot, g)(g, share),
        )
    is_custom = step.row.name not in TABLE
    if is_custom or step.row in (tanh, sigmoid) or step.row.family is Family.ALONG_AXIS:
        for words, slope in (
            ("{out}·(1 − {out}), which is a sigmoid's", out * (1 - out)),
            ("1 − {out}², which is tanh's", 1 - out**2),
            ("{x}·(1 − {x}), with {x} in place of {out}", x * (1 - x)),
            ("1 − {x}², with {x} in place of {out}", 1 - x**2),
            ("1 − {out}", 1 - out),
            ("(1 − {out})²", (1 - out) ** 2),
            ("1 + {out}²", 1 + out**2),
        ):
            yield slip(f"{the}was taken to be {words}.", lambda g, _, s=slope: g * s)  # type: ignore[misc]


def _wrong_value(step: Step) -> Iterator[Slip]:
    slip, node = partial(step.slip, _LOCAL), step.node
    if step.row.routes and not (step.row.selects and step.is_pointwise):
        return  # its rule reads no values
    the = "The derivative of {out} in {x} is taken at the wrong value: "
    for other, value in step.nearby:
        if step.is_pointwise and np.shape(value) == np.shape(step.out) and other is not node:
            yield slip(the + "{other} in place of {out}.", step.at(value), other=other)
        for slot, (meant, x) in enumerate(zip(node.parents[:3], node.inputs, strict=False)):
            is_read = step.is_pointwise or (slot != step.slot) == step.is_product
            if is_read and np.shape(value) == np.shape(x) and other is not meant:
                words = the + "{other}" + " in place of {meant}" * meant.requires_grad + "."
                for out in (None, step.out) if step.is_pointwise else (step.out,):
                    yield slip(words, step.at(out, slot, value), other=other, meant=meant)
