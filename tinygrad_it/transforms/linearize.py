"""One recorded call of a function, ready to pull gradients back to its arguments.

Every transform is built on this. It uses the same loop and the same rules as `backward()`. When
the result must itself be differentiable, the rules are given Tensors instead of arrays, so that
the backward pass is recorded like any other computation.
"""

import contextlib
from collections.abc import Callable, Container, Iterable, Sequence
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np

from ..arraylike.arrays import as_array, constant, own_copy, refuse_foreign
from ..arraylike.elements import gathered, made_since, name_the_remedy
from ..core.graph import (
    CONSTANT,
    ChainRule,
    Node,
    Shares,
    chain_rule,
    clock,
    topological_order,
)
from ..core.rules import keep
from ..core.table import StandIn, Value
from ..modes import Switch, is_recording, mode
from ..tensors import Tensor, handle, nans, underflow, value_of
from ..tensors.conversion import refuse_caught
from ..tensors.release import RELEASED, sources_of
from ..tensors.selection import Reading, ones_where
from ..tensors.stores import Call, running
from ..tensors.tensor import node_and_value, variable
from ..trees import Structure, flatten, tree_map, unflatten
from .false_zeros import TAKEN, history, refuse_bypassed, refuse_false_zeros
from .models import Substitution, is_model, opened

_AS_IT_IS = contextlib.nullcontext()
_FLOATS = frozenset(map(np.dtype, (np.float64, np.float32)))
_NUMBERS = {kind: kind(1) for kind in (np.float64, np.float32)}  # each with its seed
_ORDER = attrgetter("order")
UsualCall = tuple[Node, Any, Call]  # the variable, and what the function returned


class Linearization:
    """Calls `function(argument)`. Both may be nested containers; `pull` works on their leaves."""

    def __init__(
        self, function: Callable[[Any], Any], argument: Any, done: UsualCall | None = None
    ) -> None:
        self.in_structure: Structure = None
        self.out_structure: Structure = None
        self._outside: Container[Node] = ()
        if done := done or _usual_call(function, argument):
            node, result, call = done
            self.inputs, self._since = [(node, node.value)], node.order - 1
            self.outputs = self._outputs(result)
            self._follow(node.parents)
        else:
            call = self._call(function, argument)
        if not self.nodes:
            refuse_false_zeros(call, self.inputs, self.outputs, self._since)

    def _call(self, function: Callable[[Any], Any], argument: Any) -> Call:
        parts, structure = flatten(argument)
        leaves, self.in_structure = parts, structure
        if has_model := any(map(is_model, parts)):  # it stands for the dict of its parameters
            leaves, self.in_structure = flatten(tree_map(opened, argument))
        sources = list(map(_source, leaves))
        self._since = next(clock)
        with _AS_IT_IS if is_recording() else Switch(records=True):
            inputs = list(map(_writable, sources, leaves))
            self.inputs = [(x.node, value_of(x)) for x in inputs]
            models = Substitution(parts, leaves, inputs) if has_model else None
            with Switch(observer=models) if models else _AS_IT_IS:
                given = unflatten(
                    structure, _with_flags(parts, models.arguments if models else inputs)
                )
                call = Call(dict(self.inputs), self._since, not any(map(_is_tensor, leaves)))
                self.outputs = self._outputs(_result(function, given, call))
            if models:
                models.write_back()
        nodes = self._follow({x.node for x, is_made in sources if is_made})
        if any(map(_is_tensor, leaves)):
            nodes = nodes if self.nodes else history(self.outputs)
            refuse_bypassed(leaves, self.inputs, self.outputs, nodes)
        return call

    def _outputs(self, result: Any) -> list[tuple[Node, Value]]:
        if type(result) is Tensor:
            return [node_and_value(result)]
        results, self.out_structure = flatten(result)
        return list(map(_node_and_value, results))

    def _follow(self, made: Container[Node]) -> list[Node]:
        """Find what depends on the argument, and what on tensors that are recording outside.

        The inputs are copies: of such tensors, or else of the leaves `made` for plain arguments.
        """
        roots, since = [], self._since
        for node, _ in self.outputs:
            if node.requires_grad:
                roots.append(node)
        self.nodes = nodes = topological_order(roots, since)
        if made_since(since):
            nans.refuse_nan_from_objects([y for _, y in self.outputs], nodes)
        others = []  # where else a gradient could end: at earlier results, or at other leaves
        for node in nodes:
            for parent in node.parents:
                if parent.order <= since and parent.requires_grad and parent not in made:
                    others.append(parent)
            if node.order <= since or not node.parents:
                others.append(node)
                if node.order > since and node.primitive and node.primitive.joint_rule:
                    node.primitive.joint_rule()  # it raises: the lost history may hold the argument
        if others:
            varying = descendants(dict(self.inputs), nodes)
            self.nodes = [node for node in nodes if node in varying]
            held = [node for node in others if node.order <= since or _is_held(node)]
            self._outside = _reached_by(held, nodes) if is_recording() else ()
            if not any(root in self._outside for root in roots):
                self._outside = ()
        return nodes

    def is_on_numbers(self) -> bool:
        """Whether its derivatives are plain arrays: nothing traces them, and nothing records."""
        values = [x for _, x in self.inputs + self.outputs]
        return not (self._outside or any(isinstance(x, StandIn) for x in values))

    def largest_result(self) -> int:
        """The most elements that any one gradient of a backward pass will have."""
        sizes = [x.size for _, x in self.inputs]
        return max(sizes + [node.value.size for node in self.nodes if hasattr(node.value, "size")])

    def value(self) -> Any:
        """What the function returned."""
        values = [
            handle(value, node).copy() if node in self._outside else own_copy(value)
            for node, value in self.outputs
        ]
        return unflatten(self.out_structure, values)

    def pull(
        self, cotangents: Sequence[Value], one_hot: bool = False, reads: Sequence[Value] = ()
    ) -> list[Value]:
        """From a gradient for each output (or None) to one for each input.

        `one_hot` says that the zeros in `cotangents` stand for outputs that were not selected.
        Or else the zeros in `reads` do, if it is given.
        """
        nodes, seeds = self._seeded(cotangents)
        plain: ChainRule = self._on_tensors if self._outside else chain_rule
        is_traced = False
        for node, g in seeds.items():
            is_traced = is_traced or isinstance(node.value, StandIn)
            if isinstance(g, StandIn) and (plain is chain_rule or isinstance(g, Tensor)):
                plain = self._on_tensors if isinstance(g, Tensor) else _by_the_table
        ours, is_plain = dict(self.inputs), plain is chain_rule and not is_traced
        found = underflow.gradients(nodes, seeds, ours) if is_plain else None
        if found is None or nans.may_be_spoilt(found.values(), or_float16=True):
            partly = self._seeded(reads)[1] if reads else {}
            partly = {node: ones_where(g) for node, g in seeds.items()} if one_hot else partly
            found = nans.carefully(nodes, seeds, ours, found, plain, partly)
            self.refuse_nans(list(found.values()), cotangents)
        return [
            settle(found[node]) if node in found else np.zeros(x.shape, x.dtype)
            for node, x in self.inputs
        ]

    def records_a_program(self) -> bool:
        """Whether a pass needs a Tensor of all of a program's results, which no trace can take."""
        return any(isinstance(node.value, tuple) for node in self.nodes if node in self._outside)

    def reach(self, reads: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        """The reach of the inputs and of the outputs, if the caller `reads` those. None: unused."""
        nodes, seeds = self._seeded(reads)
        found = dict(Reading(nodes, seeds, [node for node, _ in self.inputs]).reach(seeds))
        return [found.get(x) for x, _ in self.inputs], [found.get(y) for y, _ in self.outputs]

    def _seeded(self, values: Sequence[Value]) -> tuple[list[Node], dict[Node, Value]]:
        """The nodes and the seeds of a pass that starts from a value, or None, for each output."""
        seeds: dict[Node, Value] = {}
        varying, is_whole = set(self.nodes), True
        for (node, _), g in zip(self.outputs, values, strict=True):
            if node in varying and g is None:
                is_whole = False
            elif node in varying:
                seeds[node] = seeds[node] + g if node in seeds else g
        if is_whole:
            return self.nodes, seeds
        return [node for node in topological_order(seeds, self._since) if node in varying], seeds

    def refuse_nans(self, found: Sequence[Value], cotangents: Sequence[Value]) -> None:
        """Raise for a NaN or an overflow, if the cotangents, and all they weigh, are finite."""
        pairs = [pair for pair in zip(self.outputs, cotangents, strict=True) if pair[1] is not None]
        given = [keep(y, g != 0) for (_, y), g in pairs] + [g for _, g in pairs]
        nans.refuse_nans(
            found, {node: g for (node, _), g in pairs if node.parents}, given, self._since
        )

    def _on_tensors(self, node: Node, g: Value, wanted: Container[Node]) -> Shares:
        """The chain rule, recorded: its rules get Tensors for all that a gradient could reach."""
        if node not in self._outside and not isinstance(g, Tensor):
            return _by_the_table(node, g, wanted)
        out, *inputs = [
            x if type(x) in (int, float) else handle(x, n if n in self._outside else CONSTANT)
            for x, n in zip((node.value, *node.inputs), (node, *node.parents), strict=True)
        ]
        if not isinstance(g, Tensor | tuple):  # an array's methods, as in g.dot(x), take no Tensor
            g = handle(constant(g), CONSTANT)
        return chain_rule(with_values(node, out, inputs), g, wanted)


def _result(function: Callable[[Any], Any], argument: Any, call: Call) -> Any:
    before = running.set(call)
    try:
        result = function(argument)
        if call.refusals:
            is_constant = not call.leads_to(*[_node_and_value(y)[0] for y in flatten(result)[0]])
            refuse_caught(call.refusals, is_constant)
        if result is call.numbers:
            raise TypeError(TAKEN)
        is_known = type(result) is float and id(result) in map(id, chain(*call.known.values()))
        if is_known or type(result) is int:
            call.taken.clear()  # a flat piece, as in `if x.item() < 0: return 1e9`
        if call.stores:
            call.refuse_used_stores([_node_and_value(y)[0] for y in flatten(result)[0]])
        return result
    except (TypeError, ValueError, AttributeError) as error:
        name_the_remedy(error, call.since)
        raise
    finally:
        running.reset(before)
        call.refusals = ()  # their frames hold the call
        if call.stores:
            call.end()


def _usual_call(function: Callable[[Any], Any], argument: Any) -> UsualCall | None:
    """Usually the argument is one array or number, with nothing to take apart or to switch."""
    is_array = type(argument) is np.ndarray and argument.ndim and argument.dtype in _FLOATS
    if not (is_array or type(argument) in (float, np.float64)) or mode.get():
        return None
    x, node = variable(argument.copy("K") if is_array else np.float64(argument))
    call = Call((node,), node.order - 1)
    return node, _result(function, x, call), call


def usual_gradient(
    function: Callable[[Any], Any], argument: Any
) -> tuple[Value, Value] | Linearization:
    """The value and the gradient, if they need no care. Otherwise the call, to `pull` through.

    On small functions, the generality of a `Linearization` costs as much as the backward pass.
    """
    if (done := _usual_call(function, argument)) and type(done[1]) is Tensor:
        x, (root, y) = done[0], node_and_value(done[1])
        if type(y) in _NUMBERS and root.requires_grad and y == y:  # a NaN may need explaining
            g = _gradient_alone(x, root, y)
            if g is not None and not nans.may_be_spoilt((g,), True):
                return y, g.copy() if type(g) is np.ndarray else np.array(g)
    return Linearization(function, argument, done)


def _gradient_alone(x: Node, root: Node, y: Value) -> Value:
    """None, unless `x` is the only variable that `root` depends on. The sort finds that out."""
    nodes, seen = [root], {root}
    for node in nodes:
        if node is not x:
            if node.order < x.order or not node.parents:
                return None
            for parent in node.parents:
                if parent.requires_grad and parent not in seen:
                    seen.add(parent)
                    nodes.append(parent)
    if x not in seen:
        return None
    nodes.sort(key=_ORDER, reverse=True)
    return underflow.gradients(nodes, {root: _NUMBERS[type(y)]}, (x,))[x]


def _is_tensor(x: Any) -> bool:
    return isinstance(x, Tensor)


def _with_flags(parts: Sequence[Any], variables: Sequence[Any]) -> Sequence[Any]:
    """A True or False among numbers is a setting, which may be tested with `is`."""
    if bool not in (kinds := set(map(type, parts))) or len(kinds) == 1:
        return variables
    return [part if type(part) is bool else x for part, x in zip(parts, variables, strict=True)]


def _source(leaf: Any) -> tuple[Tensor, bool]:
    """An argument as a Tensor that needs a gradient, and whether it had to be made one."""
    if isinstance(leaf := gathered(leaf), Tensor) and leaf.requires_grad and is_recording():
        return leaf, False
    refuse_foreign(leaf)
    return Tensor(leaf, requires_grad=True), True


def _writable(source: tuple[Tensor, bool], leaf: Any) -> Tensor:
    """A copy that the function may assign into. That of a number is a number: `+=` rebinds it.

    Its node is new, so that nested transforms cannot confuse their variables.
    """
    return source[0].copy() if type(leaf) is np.ndarray else +source[0]


def with_values(node: Node, out: Value, inputs: Sequence[Value]) -> Node:
    """A copy of `node` for these stand-ins. It has the table's rules, never a kernel's."""
    assert node.primitive is not None
    return Node(
        True, node.primitive, out, inputs, node.parents, node.settings, node.primitive.rules
    )


def _by_the_table(node: Node, g: Value, wanted: Container[Node]) -> Shares:
    return chain_rule(with_values(node, node.value, node.inputs), g, wanted)


def descendants(sources: Iterable[Node], nodes: Sequence[Node]) -> set[Node]:
    """`sources`, and those of `nodes`, given in topological order, that were computed from them."""
    found = set(sources)
    for node in reversed(nodes):
        if not found.isdisjoint(node.parents):
            found.add(node)
    return found


def _reached_by(held: Iterable[Node], nodes: Sequence[Node]) -> set[Node]:
    """As `descendants`, but each result of a program comes only from what it is computed from."""
    found = set(held := set(held))
    for node in reversed(nodes):
        if not found.isdisjoint(node.parents):
            is_direct = hasattr(node.primitive, "sources") or not held.isdisjoint(node.parents)
            if is_direct or any(parent in found for parent, _ in sources_of(node)):
                found.add(node)
    return found


def _is_held(node: Node) -> bool:
    return node.primitive is RELEASED or node.owner() is not None


def settle(value: Value) -> Value:
    """A Tensor if it is recording, and otherwise an array of its own."""
    if not isinstance(value, Tensor):
        return own_copy(value)
    return value.copy() if value.requires_grad and is_recording() else value.numpy()


def _node_and_value(result: Any) -> tuple[Node, Value]:
    if not isinstance(result := gathered(result), Tensor):
        return CONSTANT, as_array(result)
    return node_and_value(result)
