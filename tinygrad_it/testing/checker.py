"""`check_grads`: compare a function's derivatives with finite differences, and name the culprit."""

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..arraylike.arrays import as_array
from ..core.graph import Node, chain_rule, topological_order
from ..core.table import TABLE, Value
from ..explanations.numbers import position_in
from ..modes import Switch
from ..tensors import Tensor, set_value
from ..transforms.models import Substitution, is_model, opened
from ..trees import flatten, tree_map, unflatten
from .comparison import Call, Mismatch
from .differences import Array

_NO_RULE_AT_FAULT = (
    "Each operation's own rule is right. Either part of the result bypasses the graph (through "
    ".detach(), .item(), .numpy(), .data or no_grad), or kinks meet at this very point."
)


@np.errstate(all="ignore")  # steps may leave the function's domain
def check_grads(f: Callable[..., Any], *args: Any, order: int = 2) -> None:
    """Raise an AssertionError unless the derivatives of `f(*args)` match finite differences.

    Arguments and results may be nested lists, tuples and dicts. Floats are checked, in float64.
    Anything else is passed on as it is, but integers are checked if there are no floats at all.
    A model stands for its parameters, and is left as it was.

    >>> check_grads(lambda x, w: np.tanh(x @ w), np.ones((2, 3)), np.array([0.1, 0.2, 0.3]))
    """
    __tracebackhide__ = True  # pytest then points at the caller's line
    if not callable(f):
        raise TypeError(f"check_grads takes a function and its arguments, not {type(f).__name__}.")
    if not isinstance(order, int | np.integer) or order < 1:
        raise ValueError(f"order must be a whole number from 1, not {order!r}.")
    if any(map(is_model, flatten(args)[0])):
        f, args = _on_parameters(f, args), tree_map(opened, args)
    leaves, structure = flatten(args)
    chosen = _positions(leaves, "f") or _positions(leaves, "iu")
    if not chosen:
        raise TypeError("check_grads got no numbers to vary. Write check_grads(f, x).")
    paths = [path for i, arg in enumerate(args) for path in _paths(arg, f"argument {i}")]
    call = _varying(lambda *xs: f(*unflatten(structure, xs)), leaves, {i: paths[i] for i in chosen})
    _refuse_an_empty_check(call, leaves)
    if fault := _first_fault(call, order):
        raise AssertionError(fault)


def _on_parameters(f: Callable[..., Any], args: tuple[Any, ...]) -> Callable[..., Any]:
    """`f`, taking a dict of parameters in place of each model.

    Each call gets fresh copies of the models, so Dropout draws the same mask every time, and the
    originals keep their running statistics and their random numbers.
    """
    originals, structure = flatten(args)
    exact: dict[Any, Any] = {"exact": True}  # see nn/state/copying.py

    def on_copies(*opened_args: Any) -> Any:
        models = iter(copy.deepcopy(list(filter(is_model, originals)), exact.copy()))
        parts = [next(models) if is_model(part) else part for part in originals]
        leaves = flatten(list(map(opened, parts)))[0]
        for model in filter(is_model, parts):  # or a float32 model would narrow what it is fed
            for parameter in model.parameters():
                set_value(parameter, _float64(parameter))
        substitution = Substitution(parts, leaves, flatten(opened_args)[0])
        with Switch(observer=substitution):
            return f(*unflatten(structure, substitution.arguments))

    return on_copies


def _varying(function: Callable[..., Any], arguments: list[Any], names: dict[int, str]) -> Call:
    """A call in which only the arguments at the named positions vary."""

    def of_those(*tensors: Tensor) -> Any:
        replaced = dict(zip(names, tensors, strict=True))
        return function(*[replaced.get(i, x) for i, x in enumerate(arguments)])

    return Call(of_those, [_float64(arguments[i]) for i in names], list(names.values()))


def _first_fault(first: Call, order: int) -> str | None:
    # The user's own operations are always checked alone too, where nothing can drown their error.
    own = [node for node in first.operations if node.primitive not in TABLE.values()]
    call = first
    for level in range(1, order + 1):
        if fault := _faulty_operation(own, level):
            return fault
        if level > 1:
            call = call.derivative()
        if fault := _not_finite(call, level):
            return fault
        if mismatch := call.find_mismatch():
            fault = _faulty_operation(first.operations, level)
            return fault or (
                f"the {_ordinal(level)} of the function is wrong in "
                f"{_details(call, mismatch)} {_NO_RULE_AT_FAULT}"
            )
        if call.unmeasured:
            return (
                f"the function is not finite next to {_element(call, *call.unmeasured)}, so "
                "there is no finite difference. Check it at a point inside its domain."
            )
    return None


def _faulty_operation(nodes: Sequence[Node], level: int) -> str | None:
    """Check operations one at a time, each at the values that it was given."""
    for node in nodes:
        call = _alone(node)
        try:
            for _ in range(level - 1):
                call = call.derivative()
        except (TypeError, AttributeError) as error:
            return (
                f"the rule of {_name(node)} cannot be differentiated again. Write it with NumPy "
                f"functions that take Tensors, or pass order={level - 1}. It raised: {error}"
            )
        if mismatch := call.find_mismatch():
            # A rule may be right, and call another operation whose rule is not.
            inner = _faulty_operation(call.operations, 1) if level > 1 else None
            hint = " Does the rule take a value out of the graph, or treat it as a constant?"
            return inner or (
                f"the rule of {_name(node)} gives a wrong {_ordinal(level)} in "
                f"{_details(call, mismatch)}{hint * (level > 1)}"
            )
    return None


def _alone(node: Node) -> Call:
    assert node.primitive is not None
    # Inputs that come only from a closure's parameters may have no rule.
    moving = [i for i, x in enumerate(node.parents) if x.requires_grad and _has_rule(node, i)]
    narrow = (np.float16, np.float32)
    inputs = [_float64(x) if getattr(x, "dtype", None) in narrow else x for x in node.inputs]
    operation = partial(node.primitive, **node.settings)
    return _varying(operation, inputs, {i: f"input {i}" for i in moving})


def _has_rule(node: Node, i: int) -> bool:
    rules: Any = node.primitive and node.primitive.rules
    return i >= len(rules) or getattr(rules[i], "function", rules[i]) is not None


def _not_finite(call: Call, level: int) -> str | None:
    if not np.isfinite(call.value).all():
        first = np.argmin(np.isfinite(call.value))
        what = f"the function's {_ordinal(level - 1)} is {call.value[first]}"
        return f"{what}{_origin(call, lambda node: [node.value], 'result')}"
    for i, gradient in enumerate(call.gradients(call.random(call.value.size))):
        if not np.isfinite(gradient).all():
            k = int(np.argmin(np.isfinite(gradient)))
            what = f"the {_ordinal(level)} is {gradient[k]} in {_element(call, i, k)}"
            return what + _origin(call, lambda node: _shares(node, call), "rule")
    return None


def _shares(node: Node, call: Call) -> list[Value]:
    shares = chain_rule(node, np.ones_like(node.value), call.varying)
    return [share for _, share in shares if isinstance(share, np.ndarray | np.generic)]


def _origin(call: Call, arrays_of: Callable[[Node], list[Value]], part: str) -> str:
    for node in call.operations:
        if not all(np.isfinite(array).all() for array in arrays_of(node)):
            return f". The first operation whose {part} is not finite is {_name(node)}."
    return "."


def _refuse_an_empty_check(call: Call, leaves: list[Any]) -> None:
    """Two mistakes would let any rule pass."""
    again = call.evaluate(call.inputs)
    close = 1e-9 * np.abs(call.value[np.isfinite(call.value)]).max(initial=0)
    if again.shape != call.value.shape or (abs(again - call.value) > close).any():
        raise AssertionError(
            "the function gave two different results for the same arguments, so finite differences "
            "mean nothing. Seed its random numbers inside it, or call model.eval()."
        )
    given = {leaf.node for leaf in leaves if isinstance(leaf, Tensor)}
    if not call.operations and given.intersection(topological_order(filter(None, call.roots))):
        raise ValueError(
            "the function ignores its arguments and uses the original tensors, which check_grads "
            "never changes. Compute the result from the arguments."
        )


def _positions(leaves: list[Any], kinds: str) -> list[int]:
    arrays = (np.asarray(leaf.numpy() if isinstance(leaf, Tensor) else leaf) for leaf in leaves)
    return [i for i, array in enumerate(arrays) if array.dtype.kind in kinds]


def _float64(leaf: Any) -> Array:
    return np.array(leaf.numpy() if isinstance(leaf, Tensor) else as_array(leaf), np.float64)


def _paths(tree: Any, path: str) -> Iterator[str]:
    if isinstance(tree, dict | list | tuple):
        for key, child in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from _paths(child, f"{path}[{key!r}]")
    elif tree is not None:
        yield path


def _name(node: Node) -> str:
    assert node.primitive is not None
    return node.primitive.name + (f" (the tensor {node.name!r})" if node.name else "")


def _ordinal(level: int) -> str:
    known = ["value", "first derivative", "second derivative"]
    return known[level] if level < len(known) else f"derivative of order {level}"


def _element(call: Call, i: int, k: int) -> str:
    x = call.inputs[i]
    at = list(position_in(x.shape, k)) or "()"
    return f"{call.names[i]}, element {at} (value {x.flat[k]:.9g})"


def _details(call: Call, mismatch: Mismatch) -> str:
    i, k, output, by_rules, by_differences, error = mismatch
    parts = call.split(np.arange(call.value.size) == output)
    n = next(n for n, part in enumerate(parts) if part.any())
    where = f"output {n}" if len(parts) > 1 else "the output"
    if at := position_in(parts[n].shape, parts[n].argmax()):
        where += f" at {list(at)}"
    ratio = f" (a ratio of {by_rules / by_differences:.6g})" if abs(by_differences) > error else ""
    return (
        f"{_element(call, i, k)}: for {where} the engine gives {by_rules:.9g}, but finite "
        f"differences give {by_differences:.9g} ± {error:.1g}{ratio}."
    )
