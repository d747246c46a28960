"""Deep copies of a model.

By itself a copy is a new model, with no gradients and its own random numbers. With an optimizer it
is exact, and trains on as the original does. Python shares functions, so a copy's lambdas would use
the original: they get twins.
"""

import copy
from collections import defaultdict
from collections.abc import Callable, Container, Iterable
from functools import lru_cache, partial
from types import CellType, FunctionType, MethodType
from typing import Any
from weakref import ref

import numpy as np

from tinygrad_it.modes import Variables
from tinygrad_it.randomness import new_stream, renew
from tinygrad_it.tensors import Tensor, live_data, viewed
from tinygrad_it.tensors.gradients import gradient_of, marks_of, set_gradient

from .losing import unnamed_layers
from .members import (
    ATOMS,
    contents,
    holds,
    is_module,
    is_parameter,
    is_plain_object,
    is_record,
    search,
)
from .mentions import captured, taken_by

_CACHED = type(lru_cache(abs))
_reconstruct = copy._reconstruct  # type: ignore[attr-defined]

# Python 3.14 shares these without a look in the memo, where their twins are. Have it look first.
for _kind in {FunctionType, ref}.intersection(vars(copy).get("_atomic_types", ())):
    vars(copy)["_deepcopy_dispatch"][_kind] = lambda x, memo: x
    vars(copy)["_atomic_types"].remove(_kind)


def deep_copy(model: Any, memo: dict[Any, Any]) -> Any:
    if id(model) in (searched := memo.setdefault("searched", {})):  # by a module around it
        return _reconstruct(model, memo, *model.__reduce_ex__(4))
    members = list(search(model))
    for layer in unnamed_layers(members):  # shared, it would take the mode of both models
        members += search(layer)
    held = {id(m.value): m.value for m in members if id(m.value) not in searched}
    searched |= held
    _link_data(list(held.values()), memo)
    users = _users(model, held, memo)
    # `deepcopy` would share these, so it has to find their copies in the memo: empty ones at first.
    todo = [x for key, x in users.items() if key not in memo]
    functions = [f for f in todo if type(f) is FunctionType]
    memo |= {id(f): _twin(f, users) for f in functions}
    bound = [x for x in todo if type(x) in (MethodType, ref)]
    empty = {id(model): model}
    for x in map(_target, bound):
        is_usual = getattr(type(x), "__deepcopy__", deep_copy) is deep_copy
        if id(x) in held and id(x) not in memo and is_usual and is_record(x):
            empty[id(x)] = x
    recipes = {key: x.__reduce_ex__(4) for key, x in empty.items()}
    for key, x in empty.items():
        _reconstruct(x, memo, *recipes[key][:2])
    for x in bound:
        new = copy.deepcopy(_target(x), memo)
        memo[id(x)] = ref(new) if type(x) is ref else MethodType(_of(x.__func__, users, memo), new)
    for x in reversed([x for x in todo if type(x) is _CACHED]):
        memo[id(x)] = lru_cache(**x.cache_parameters())(copy.deepcopy(x.__wrapped__, memo))
    for key, x in empty.items():
        _reconstruct(x, memo, partial(memo.get, key), (), *recipes[key][2:])
    for f in functions:
        _fill(memo[id(f)], f, partial(_of, users=users, memo=memo))
    for key, old in held.items() if not memo.get("exact") else ():  # in order, for the seeds' sake
        if (x := memo.get(key, old)) is not old:  # or else the caller has asked to share it
            _make_new(x, memo.setdefault("undo", []))
    return memo[id(model)]


def _users(model: Any, held: dict[int, Any], memo: dict[Any, Any]) -> dict[int, Any]:
    """The parts of the model, and the functions and whatever else leads to one, however far."""
    found, holders = dict(held), defaultdict[int, list[Any]](list)
    todo = [x for x in held.values() if not isinstance(x, Tensor)]
    for x in todo:  # the list grows as we go
        is_function = callable(x) and not is_record(x)
        for y in _inside(x, held):
            if type(y) in ATOMS:
                continue
            if is_function or not isinstance(y, np.ndarray | Tensor) or is_parameter(y):
                holders[id(y)].append(x)  # a log may have the model's arrays, and stays shared
            if id(y) not in found:
                found[id(y)] = y
                # A layer may use the model or the trainer that holds it, which is not copied.
                may_be_around = is_module(y) or (is_plain_object(y) and not callable(y))
                if id(y) not in memo and not (may_be_around and holds(y, model)):
                    todo.append(y)
    copied = [x for key, x in found.items() if key in held or key in memo]
    users = [x for x in copied if id(x) in memo or is_record(x) or not callable(x)]
    seen = set(map(id, users))
    for x in users:
        new = {id(y): y for y in holders[id(x)] if id(y) not in seen}
        seen.update(new)
        users += new.values()
    return {key: x for key, x in found.items() if key in seen}


def _inside(x: Any, held: Container[int]) -> list[Any]:
    if type(x) is FunctionType:
        return [*taken_by(x), *[y for y in captured(x) if id(y) in held or callable(y)]]
    if isinstance(x, partial):
        return [x.func, *x.args, *x.keywords.values()]
    if type(x) is ref:
        return [x()]
    parts = [y for _, y in contents(x)]
    if is_module(x):
        return [*parts, *[hook.function for hook in x._hooks]]
    if isinstance(x, defaultdict):
        return [*parts, x.default_factory]
    if callable(x) and not (is_record(x) or isinstance(x, type)):  # a method, or a wrapper
        return [y for y in captured(x) if y is not None] or [*getattr(x, "__dict__", {}).values()]
    return parts


def _target(x: Any) -> Any:
    return x() if type(x) is ref else x.__self__


def _of(x: Any, users: Container[int], memo: dict[Any, Any]) -> Any:
    """What takes the place of `x` in the copy."""
    return copy.deepcopy(x, memo) if id(x) in users else x


def _twin(f: FunctionType, users: Container[int]) -> FunctionType:
    """The same code, with an empty cell for each variable that leads to the model."""
    cells = []
    for name, cell in zip(f.__code__.co_freevars, f.__closure__ or (), strict=True):
        if name == "remembered" and str(f.__module__).startswith("tinygrad_it."):  # vmap's traces
            cell = CellType({})
        elif cell != CellType() and id(cell.cell_contents) in users:
            cell = CellType()
        cells.append(cell)
    twin = FunctionType(f.__code__, f.__globals__, f.__name__, None, tuple(cells))
    twin.__module__, twin.__qualname__ = f.__module__, f.__qualname__
    return twin


def _fill(twin: FunctionType, f: FunctionType, of: Callable[[Any], Any]) -> None:
    for old, cell in zip(f.__closure__ or (), twin.__closure__ or (), strict=True):
        if cell is not old and cell == CellType():
            cell.cell_contents = of(old.cell_contents)
    twin.__defaults__ = f.__defaults__ and tuple(map(of, f.__defaults__))
    twin.__kwdefaults__ = f.__kwdefaults__ and {k: of(x) for k, x in f.__kwdefaults__.items()}
    vars(twin).update({name: of(x) for name, x in vars(f).items()})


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
