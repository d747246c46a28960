"""One run of the real backward pass, with everything that flowed through it kept for reading."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ..arraylike.indexing import Piece
from ..core.graph import CONSTANT, Node, Shares, backpropagate, topological_order, unbroadcast
from ..core.rules import identity
from ..core.table import NO_SETTINGS, TABLE, Family, Primitive, Settings, StandIn, Value
from ..tensors import Tensor, current, halves, selection, underflow, value_of
from ..tensors.release import RELEASED
from .walks import dense, is_bundle, reachable

ACTIVATIONS = frozenset({"tanh", "sigmoid", "relu", "gelu", "silu", "softplus", "softmax"})
COMPILED = (
    "came out of a function compiled with jit, which keeps no graph of its operations. "
    "Run the step eagerly, without jit, to see inside it."
)
_RELEASED = (
    "{} needs a graph that was released, because its parameters have changed and a newer "
    "backward() has run. Pass the latest loss, cut the link to earlier steps with .detach(), or "
    "keep the graph with backward(retain_graph=True)."
)


class Entry:
    """One value of the computation: a result, a parameter, an input or a constant."""

    __slots__ = ("copies", "gradient", "node", "operands", "raw_shares", "uses", "value")

    def __init__(self, node: Node, value: Value) -> None:
        self.node, self.value = node, value
        self.copies: tuple[Node, ...] = ()  # that took its place, and have no entry of their own
        self.operands: Sequence[Entry] = ()
        self.uses: list[tuple[Entry, int]] = []  # each result made from it, and as which operand
        self.gradient: Value = None
        self.raw_shares: dict[int, Value] = {}  # by slot, as the rules returned them

    @property
    def shape(self) -> tuple[int, ...]:
        return getattr(self.value, "shape", ())

    @property
    def users(self) -> list["Entry"]:
        return [use for use, _ in self.uses]

    @property
    def row(self) -> Primitive | None:
        """The primitive that made it, or the one which that is written as."""
        primitive = self.node.primitive
        notation = primitive and primitive.notation
        return notation if isinstance(notation, Primitive) else primitive

    @property
    def op(self) -> str:
        """The row of the table that made it: "" if none did, and "custom" for a user's own."""
        if (row := self.row) is None or not self.operands:
            return ""
        return row.name if TABLE.get(row.name) is row else "custom"

    @property
    def role(self) -> str:
        return self.row.role if self.row and self.operands else ""

    @property
    def is_matrix_product(self) -> bool:
        return self.op == "matmul" or self.role == "layer"

    @property
    def settings(self) -> Settings:
        return self.node.settings if self.operands else NO_SETTINGS

    @property
    def family(self) -> Family | None:
        return self.node.primitive.family if self.node.primitive else None

    @property
    def is_elementwise(self) -> bool:
        return self.family is Family.ELEMENTWISE

    @property
    def activation(self) -> str:
        """Which activation made it, or "". A ReLU may be written as np.maximum(0, z)."""
        op = self.op
        if op == "maximum" and any(x.is_number and x.value == 0 for x in self.operands):
            return "relu"
        return op if op in ACTIVATIONS else ""

    @property
    def argument(self) -> "Entry":
        """What an activation was applied to."""
        return next((x for x in self.operands if not x.is_number), self.operands[0])

    @property
    def is_parameter(self) -> bool:
        return self.node.requires_grad and self.node.primitive is None and not self.is_probe

    @property
    def is_probe(self) -> bool:
        """Whether it is the leaf that a transform such as `grad` made of a plain argument."""
        node = self.node
        return bool(self.copies) and not (node.primitive or node.name) and node.owner() is None

    @property
    def is_number(self) -> bool:
        """Whether it is a plain number, which formulas show by its value."""
        return self.node is CONSTANT and not self.shape

    @property
    def is_compiled(self) -> bool:
        cut, primitive = self.node.cut, self.node.primitive
        return bool((cut and cut[0] == "jit") or (primitive and primitive.name == "jit"))

    @property
    def is_opaque(self) -> bool:
        return is_bundle(self.node)

    def computed_from(self, *values: Value) -> Value:
        """What its operation gives for other operands."""
        assert self.node.primitive is not None
        return self.node.primitive.forward(*values, **self.settings)

    def raw_share(self, slot: int) -> Value:
        """What the rule sent to an operand, before broadcasting was undone. None if nothing."""
        return dense(self.raw_shares.get(slot))

    def share(self, slot: int) -> Value:
        """What this result adds to the gradient of one operand. None if nothing."""
        share = self.raw_share(slot)
        return None if share is None else unbroadcast(share, self.operands[slot].value)

    def share_peak(self, slot: int) -> float:
        """The largest magnitude in a share, without filling in the zeros around a piece."""
        if isinstance(piece := self.raw_shares.get(slot), Piece):
            return peak(piece.operands[0])
        return peak(self.share(slot))


class Record:
    """The graph of `t` and its gradients. No `.grad` is read or written."""

    def __init__(self, t: Tensor, caller: str, seed: Value = 1) -> None:
        if not isinstance(t, Tensor):
            raise TypeError(
                f"{caller} needs a Tensor, such as a loss, not {type(t).__name__}. Pass the result "
                "itself, without .item() or .numpy(); for a model, pass model(x)."
            )
        self.tensor = t = current(t)
        if isinstance(value_of(t), StandIn):
            raise TypeError(f"{caller} has no numbers inside jit, vmap or scan. Run it eagerly.")
        nodes = topological_order([t.node])[::-1]
        if any(node.primitive is RELEASED for node in nodes):
            raise RuntimeError(_RELEASED.format(caller))
        self.by_node = {t.node: Entry(t.node, t.node.value if t.node.parents else value_of(t))}
        self.entries: list[Entry] = []  # each after its operands; plain numbers are left out
        self._constants: dict[Any, Entry] = {}
        n_uses = Counter(parent for node in nodes for parent in node.parents)
        for node in nodes:
            if _is_plain_copy(node) and n_uses[node.parents[0]] == 1:
                self.by_node[node] = original = self._operand(node.parents[0], node.inputs[0])
                original.copies += (node,)
            elif node.parents:
                self._add_result(node)
        self.root = self.by_node[t.node]
        self.entries = self.entries or [self.root]
        self.results = [entry for entry in self.entries if entry.operands]
        self.parameters = [entry for entry in self.entries if entry.is_parameter]
        if t.node.requires_grad and not _is_sealed(t.node):
            self._watch_backpropagation(nodes[::-1], seed)
            self._flatten_bundles()

    def _add_result(self, node: Node) -> None:
        entry = self.by_node.setdefault(node, Entry(node, node.value))
        entry.operands = list(map(self._operand, node.parents, node.inputs))
        for slot, operand in enumerate(entry.operands):
            operand.uses.append((entry, slot))
        self.entries.append(entry)

    def _operand(self, node: Node, value: Value) -> Entry:
        known: dict[Any, Entry] = self.by_node
        key: Any = node
        if node is CONSTANT:
            if not getattr(value, "shape", ()):
                return Entry(node, value)
            # The graph copies a small array at each use, and shares one copy of a large one.
            contents = value.tobytes() if value.nbytes < 65_536 else id(value)
            known, key = self._constants, (value.shape, value.dtype, contents)
        if key not in known:
            known[key] = Entry(node, value)
            self.entries.append(known[key])
        return known[key]

    def _watch_backpropagation(self, nodes: Sequence[Node], seed: Value) -> None:
        seeds = {self.tensor.node: np.full_like(self.root.value, seed)[()]}
        real_shares = selection.masked(nodes, seeds)

        def noted_shares(node: Node, g: Value, wanted: Container[Node]) -> Shares:
            shares = dict(real_shares(node, g, wanted) if node.parents else ())
            if node is self.by_node[node].node:  # and no copy of it
                self.by_node[node].raw_shares = shares
            return shares.items()

        turns = halves.backpropagate_widely if halves.has_halves(nodes) else backpropagate
        wanted, passes = set(nodes), []

        def walk(*arguments: Any) -> Iterator[tuple[Node, Value]]:
            passes.append(arguments)
            return turns(*arguments)

        for node, g in underflow.gradients(nodes, seeds, wanted, noted_shares, walk).items():
            self.by_node[node].gradient = g
            if len(passes) > 1:  # an underflow was mended, so the noted shares are scaled ones
                noted_shares(node, g, wanted)

    def _flatten_bundles(self) -> None:
        """A `jit` or `scan` has a tuple of results. Show them end to end, as one vector."""
        for hub in (entry for entry in self.results if isinstance(entry.value, tuple)):
            parts = hub.value
            hub.value, hub.gradient = _joined(parts, parts), _joined(hub.gradient, parts)
            for use, _ in hub.uses:
                use.raw_shares = {0: _joined(use.raw_share(0), parts)}

    def reached(self, tensors: Iterable[Tensor]) -> list[Entry]:
        """The entries of those `tensors` that get a gradient."""
        entries = (self.by_node.get(x.node) for x in tensors)
        return [entry for entry in entries if entry and entry.gradient is not None]

    @property
    def is_compiled(self) -> bool:
        """Whether the root came straight out of `jit`."""
        root = self.root
        return root.is_compiled or (root.is_opaque and root.operands[0].is_compiled)

    def caveats(self) -> list[str]:
        """What a reader must know before trusting the gradients."""
        root = self.root
        if self.is_compiled:
            return [f"This result {COMPILED}"]
        if not root.node.requires_grad:
            cause = "no input was created with requires_grad=True"
            cause = f"it came through {root.node.cut[0]}" if root.node.cut else cause
            return [f"This result has no gradient and no recorded graph: {cause}."]
        notes = []
        if any(entry.is_compiled for entry in self.entries):
            notes.append(f"Part of this graph {COMPILED}")
        if np.size(root.value) != 1:
            notes.append("The result is not a scalar, so the gradients are those of its sum.")
        return notes


def _is_sealed(node: Node) -> bool:
    """Whether it is what a compiled training step returned. No gradient can go back through it."""
    return node.primitive is not None and not node.parents


def _is_plain_copy(node: Node) -> bool:
    """Transforms and item assignment make these. As the only use of a value, one says nothing."""
    return node.primitive is identity and not node.calls and bool(node.parents)


def _joined(parts: Sequence[Value], like: Sequence[Value]) -> Value:
    pairs = zip(parts, like, strict=True)
    filled = (np.zeros_like(x) if part is None else part for part, x in pairs)
    return np.concatenate([np.ravel(part) for part in filled], dtype=float)


def peak(x: Value) -> float:
    """The largest magnitude in `x`: NaN if it holds one, and 0 if there is nothing."""
    if x is None:
        return 0.0
    return float(np.abs(x).max(initial=0)) if getattr(x, "shape", ()) else abs(float(x))


def earlier(*entries: Entry) -> list[Entry]:
    """These, and all that they were computed from."""
    return reachable(entries, lambda entry: entry.operands)


def later(*entries: Entry) -> list[Entry]:
    """These, and all that was computed from them."""
    return reachable(entries, lambda entry: entry.users)
