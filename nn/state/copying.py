"""Deep copies of a model.

By itself a copy is a new model, with no gradients and its own random numbers. With an optimizer it
is exact, and trains on as the original does. Python shares functions, so a copy's lambdas would use
the original: they get twins.
"""

import copy
import operator
from collections import defaultdict, deque
from collections.abc import Callable, Container, Iterable
from functools import partial
from types import CellType, FunctionType, MethodType
from typing import Any

import numpy as np

from tinygrad_it.modes import Variables
from tinygrad_it.randomness import new_stream, renew
from tinygrad_it.tensors import Tensor, live_data, viewed
from tinygrad_it.tensors.gradients import gradient_of, marks_of, set_gradient

from .members import attributes, contents, is_module, is_parameter, is_plain_object, search
from .mentions import captured

Twins = dict[Any, FunctionType]


def deep_copy(model: Any, memo: dict[Any, Any]) -> Any:
    twins: Twins = {}
    held: dict[int, Any] = {}
    if id(model) not in memo.get("searched", ()):  # or else a module around it has seen to this
        held = memo["searched"] = {id(member.value): member.value for member in search(model)}
        _link_data(list(held.values()), memo)
        hooks = [hook.function for x in held.values() if is_module(x) for hook in x._hooks]
        parts, seen = [*held.values(), *hooks], set(held)
        for x in parts:  # the list grows as we go
            inside = [*captured(x), x.default_factory if isinstance(x, defaultdict) else None]
            inside += [*x.args, *x.keywords.values()] if isinstance(x, partial) else ()
            parts += [y for y in inside if callable(y) and id(y) not in seen]
            seen.update(map(id, inside))
        functions = [x for x in parts if type(x) is FunctionType]
        for f in reversed(functions):
            known = {*held, *map(id, twins)}
            if f not in twins and any(id(x) in known or id(x) in memo for x in _taken_by(f)):
                twins[f] = _twin(f, {*held, *map(id, functions)})
    older = {*memo} if twins else ()
    new = copy._reconstruct(model, memo, *model.__reduce_ex__(4))  # type: ignore[attr-defined]
    for f, twin in twins.items():
        for old, cell in zip(f.__closure__ or (), twin.__closure__ or (), strict=True):
            if cell is not old:
                cell.cell_contents = _swapped(copy.deepcopy(old.cell_contents, memo), twins)
        if f.__defaults__:
            twin.__defaults__ = _swapped(tuple(memo.get(id(x), x) for x in f.__defaults__), twins)
        if keywords := f.__kwdefaults__:
            twin.__kwdefaults__ = {
                k: _swapped(memo.get(id(x), x), twins) for k, x in keywords.items()
            }
    for key in memo.keys() - older - {id(memo), "searched", "undo"} if twins else ():
        _swap_inside(memo[key], twins)
    for key, old in held.items() if not memo.get("exact") else ():  # in order, for the seeds' sake
        if (x := memo.get(key, old)) is not old:  # or else the caller has asked to share it
            _make_new(x, memo.setdefault("undo", []))
    return new


def _make_new(x: Any, undo: list[Callable[[], object]]) -> None:
    if is_parameter(x):
        undo.append(partial(set_gradient, x, gradient_of(x), marks_of(x) or ()))
        set_gradient(x, None)
    elif isinstance(x, Variables):
        undo += [partial(x.update, dict(x)), partial(vars(x).update, dict(vars(x)))]
        renew(x)
        vars(x)["is_copy"] = True


def part_twins(things: Iterable[Any]) -> None:
    """Within one model, even copies of a seeded layer draw their own numbers."""
    keys: set[int] = set()
    for stream in {id(x): x for x in things if isinstance(x, Variables) and "key" in x}.values():
        if (key := int(stream["key"][0])) in keys and vars(stream).get("is_copy"):
            stream.update(new_stream(np.random.default_rng([key, len(keys)])))
        keys.add(int(stream["key"][0]))


def keep_exact(memo: dict[Any, Any]) -> None:
    """For the models in one call of `deepcopy`, also those that it has copied already."""
    memo["exact"] = True
    for undo in reversed(memo.pop("undo", ())):
        undo()


def exact_copy(model: Any) -> Any:
    keep_exact(memo := dict[Any, Any]())
    return copy.deepcopy(model, memo)


def _swapped(x: Any, twins: Twins) -> Any:
    """`x` with the twins in place of the functions, if it cannot be changed but only made anew."""
    if type(x) is FunctionType:
        return twins.get(x, x)
    if isinstance(x, MethodType):
        return MethodType(twins[f], x.__self__) if (f := x.__func__) in twins else x
    if isinstance(x, tuple):
        new = [_swapped(part, twins) for part in x]
        return x if all(map(operator.is_, new, x)) else tuple.__new__(type(x), new)
    if type(x) is partial:
        keywords = {name: _swapped(y, twins) for name, y in x.keywords.items()}
        return partial(_swapped(x.func, twins), *_swapped(x.args, twins), **keywords)
    if type(x).__module__.startswith("tinygrad_it.") and any(
        id(f) in map(id, twins) for f in captured(x)
    ):
        make, arguments = x.__reduce__()  # a compiled function
        return make(*_swapped(arguments, twins))
    return x


def _swap_inside(x: Any, twins: Twins) -> None:
    if isinstance(x, defaultdict):
        x.default_factory = _swapped(x.default_factory, twins)
    places: Any
    put: Any
    if is_module(x) or is_plain_object(x) or type(x).__module__ == "nn.hooks":
        places, put = attributes(x).items(), object.__setattr__
    elif isinstance(x, dict | list | deque):
        places, put = contents(x), operator.setitem
    else:
        return
    for key, old in list(places):
        if (new := _swapped(old, twins)) is not old:
            put(x, key, new)


def _link_data(held: list[Any], memo: dict[Any, Any]) -> None:
    """A view of a weight, or of its `.data`, goes on showing the weight's copy."""
    tensors = {x for x in held if isinstance(x, Tensor)}
    for whole in tensors.intersection(map(viewed, tensors)):
        copy.deepcopy(whole, memo)  # before its views, which look for it
    owners = {id(live_data(x)): x for x in held if isinstance(x, Tensor)}
    for x in held:
        if type(x) is np.ndarray and id(base := x if x.base is None else x.base) in owners:
            start = x.ctypes.data - base.ctypes.data
            new = copy.deepcopy(owners[id(base)], memo).data
            memo[id(x)] = np.ndarray(x.shape, x.dtype, new, start, x.strides)


def _taken_by(f: FunctionType) -> list[Any]:
    defaults, keywords, *cells = captured(f)
    return [*(defaults or ()), *(keywords or {}).values(), *cells]


def _twin(f: FunctionType, held: Container[int]) -> FunctionType:
    """The same code, with an empty cell for each variable that is a part of the model."""
    cells = [
        CellType() if cell != CellType() and id(cell.cell_contents) in held else cell
        for cell in f.__closure__ or ()
    ]
    twin = FunctionType(f.__code__, f.__globals__, f.__name__, None, tuple(cells))
    vars(twin).update(vars(f))
    return twin
