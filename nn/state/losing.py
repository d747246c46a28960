"""The places where weights would not be trained, and where state would not be saved."""

import inspect
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

import numpy as np

from tinygrad_it.tensors import Tensor, viewed

from .homes import past_of
from .members import (
    ATOMS,
    PARAMETER_NODES,
    Member,
    attribute_of,
    contents,
    has_weights,
    holds,
    is_container,
    is_module,
    is_parameter,
    is_record,
    is_result,
    is_view_of_weight,
    joined,
    refers_back,
)
from .mentions import Mentions, captured, is_users, names_in


def is_orphan(x: Any, any_leaf: bool = False) -> bool:
    """Whether it was computed from a Parameter, or `any_leaf`, that nothing holds any more."""
    if not is_result(x):
        return False
    nodes, seen, is_lost = [x.node], {x.node}, False
    for node in nodes:
        if node.primitive is None:
            if node.owner() is not None:
                return False
            is_lost = is_lost or any_leaf or node in PARAMETER_NODES
        new = {parent for parent in node.parents if parent.requires_grad} - seen
        seen |= new
        nodes += new
    return is_lost


def orphan_error(model: Any, path: str) -> TypeError:
    return TypeError(
        f"{type(model).__name__}.{path} was computed from a weight that the model does not hold, "
        "and would never be trained. Wrap it last: nn.Parameter(a * 0.01), not "
        "nn.Parameter(a) * 0.01."
    )


def dropped_error(model: Any, path: str, value: Any) -> TypeError:
    data = f".{path}.data" if path.isidentifier() else "its .data"
    return TypeError(
        f"assigning this {type(value).__name__} to {type(model).__name__}.{path} would drop that "
        f"parameter from training. Write {data} = ... to change its value, or assign an "
        "nn.Parameter."
    )


def outside_weight(model: Any, name: str) -> str:
    return (
        f"{type(model).__name__} reads the trainable {name!r} from outside itself, where it would "
        f"not be saved. Make it an attribute of the model, or set its requires_grad to False. If "
        f"you see to it yourself, say so on the model: not_saved = [{name!r}]."
    )


def refuse_lost_weights(members: list[Member]) -> None:
    """Raise if the model, which is the first of its `members`, has a weight that cannot train."""
    model, held = members[0].value, {id(member.value) for member in members}
    were_weights = {
        joined(path, inner)
        for path, x, _, _ in members
        if is_module(x)
        for built in x._built.values()
        for inner in built.parameters
    }
    weights = (m for m in members if is_parameter(m.value) and m.value.is_weight)
    trained = {past_of(m.value): m.path for m in weights if m.value.requires_grad}
    paths = {past.made_at: path for past, path in trained.items()}
    for past, path in trained.items():
        if past.source in paths:
            raise TypeError(
                f"{type(model).__name__}.{path} is a copy of {paths[past.source]}, not tied to "
                "it as in PyTorch. To tie them, use that weight itself, or its .T in forward. For "
                "a copy, write nn.Parameter(weight.clone())."
            )
    for path, value, owners, key in members:
        if path in were_weights and isinstance(value, Tensor | np.ndarray):
            if not is_parameter(value):
                raise dropped_error(model, path, value)
        elif is_view_of_weight(value):
            if value.requires_grad and id(viewed(value)) not in held:
                raise orphan_error(model, path)
        elif is_orphan(value):
            raise orphan_error(model, path)
        elif is_result(value) and is_module(owners[-1]) and key in owners[-1]._built:
            code = Mentions(member.value for member in members)
            if owners[-1]._built[key].is_result and code.may_read(key) and key not in code.assigned:
                raise TypeError(
                    f"{type(model).__name__}.{path} was computed from a weight once, in __init__, "
                    "and would not follow it through training or loading. Compute it in forward, "
                    "or keep a constant with .detach()."
                )
    for member, x in _unnamed(members, _stops_gradients):
        if is_parameter(x) and x.requires_grad:
            place = "its class" if is_module(member.value) else f"a {type(member.value).__name__}"
            place += "'s keys" * isinstance(member.value, dict)
            raise TypeError(
                f"{joined(type(model).__name__, member.path).rstrip('.')} holds a weight of shape "
                f"{x.shape} in {place}, where it has no name to be trained and saved by. Make "
                "it, or its layer, an attribute of the model: by itself, in a list or in a "
                "dict. If it is not to be trained, set its requires_grad to False."
            )


def _stops_gradients(x: Any) -> bool:
    """Whether it is a function that says so, as one that asks a teacher does."""
    names = names_in(x.__code__)[0] if isinstance(x, FunctionType) else frozenset()
    return not names.isdisjoint(("detach", "no_grad", "_NoGrad", "numpy"))


def unsaved_data(member: Member) -> str:
    module, name = attribute_of(member)
    kind = type(member.value).__name__
    return (
        f"{type(member.owners[0]).__name__}.{member.path} has data inside a {kind}, which the "
        "model may read, but its state cannot hold. Keep the numbers in attributes of a Module, as "
        "arrays or layers. If it is no state, or you build it the same each time, say so on the "
        f"{type(module).__name__} that has it: not_saved = [{str(name)!r}]."
    )


def unnamed_layers(members: list[Member]) -> list[Any]:
    """Those in functions that follow the model's mode. One with weights may be a teacher."""
    own = {id(inspect.unwrap(m.value, stop=_stops_gradients)) for m in members if callable(m.value)}

    def is_apart(x: Any) -> bool:
        return is_module(x) and id(x) not in own and has_weights(x)

    return [y for _, x in _unnamed(members, is_apart) if is_module(x) for y in x.modules()]


def _unnamed(members: list[Member], skips: Callable[[Any], bool]) -> Iterator[tuple[Member, Any]]:
    """What each member has in sets, closures and classes, unless it is held by name too."""
    model, seen = members[0].value, {id(member.value): member.value for member in members}
    for member in members:
        is_ours = type(member.value).__module__.startswith(("nn.layers.", "nn.module"))
        if is_ours or isinstance(member.value, Tensor) or skips(member.value):
            continue
        hidden = list(_hidden(member.value))
        for x in hidden:  # the list grows as we go
            if type(x) in ATOMS or id(x) in seen or skips(x):
                continue
            seen[id(x)] = x
            # A layer may use the model or the trainer that holds it, which then answers for both.
            if not (is_record(x) and (refers_back(x, member.owners) or holds(x, model))):
                yield member, x
                hidden += [*_hidden(x), *[child for _, child in contents(x)]]


def _hidden(x: Any) -> Iterator[Any]:
    if is_container(x):  # a subclass has attributes beside its items
        yield from getattr(x, "__dict__", {}).values()
    if isinstance(x, set | frozenset | dict):
        yield from x
    elif is_module(x):
        for kind in type(x).__mro__:
            if not kind.__module__.startswith(("nn.", "builtins")):
                yield from (v for v in vars(kind).values() if not isinstance(v, FunctionType))
    elif not isinstance(x, FunctionType) or is_users(str(x.__module__)):
        yield from captured(x)
    else:  # a library's wrapper, such as vmap's
        yield from filter(callable, captured(x))
