"""A model's arguments: tables with their columns in the fitted order, and arrays in its dtype."""

import gc
import inspect
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import numpy as np

from tinygrad_it.arraylike.in_place import InPlace
from tinygrad_it.tensors import Tensor
from tinygrad_it.trees import tree_map

from .checks import unwatched
from .columns import are_same, as_fitted, fitted_among, is_table, names_of
from .state.homes import living_weights, models_of, orders_around, orders_of
from .state.members import is_parameter, search

UNNAMED = frozenset({Tensor, np.ndarray})


def by_name(module: Any, args: Any, kwargs: Any, is_sure: bool) -> tuple[Any, Any]:
    """Only the first argument, or a lone keyword, can be sure to hold the features."""
    if not any(map(is_table, (*args, *kwargs.values()))):
        return args, kwargs  # and jit need not watch all that the search for names reads
    is_lone = is_sure and not args and len(kwargs) == 1
    args = tuple([_ordered(module, x, is_sure and not i) for i, x in enumerate(args)])
    return args, {key: _ordered(module, x, is_lone) for key, x in kwargs.items()}


def taking_tables(method: Any) -> Any:
    """A function or what `jit` made of one. Anything else that a class holds stays as it is."""
    if not inspect.isfunction(method):
        if type(method).__name__ == "Compiled" and inspect.isfunction(method.__wrapped__):
            method.__wrapped__ = taking_tables(method.__wrapped__)
        return method

    @wraps(method)
    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs or not UNNAMED.issuperset(map(type, args)):
            args, kwargs = by_name(self, args, kwargs, is_sure=False)
        return method(self, *args, **kwargs)

    vars(call)["_as_written"] = method  # for those who read a model's code
    return call


def inside(method: Callable[..., Any]) -> list[Any]:
    """The objects on which `method` is running, innermost first."""
    frame, found = inspect.currentframe(), []
    while frame:
        if frame.f_code is method.__code__:
            found.append(frame.f_locals["self"])
        frame = frame.f_back
    return found


def _ordered(module: Any, x: Any, is_sure: bool) -> Any:
    """A part goes by the columns of a model that holds it, as in `model.encoder(table)`."""
    if not is_table(x):
        return x
    if "feature_names_in_" in vars(module):
        is_sure &= type(x) is not tuple  # which may hold several inputs
        return as_fitted(module, x) if is_sure else fitted_among(orders_of([module]), x)
    fitted = unwatched(orders_around, module)
    if not fitted or any("feature_names_in_" in vars(y) for y in inside(type(module)._call)):
        return x  # a caller that has names has put them in order
    return fitted_among(fitted, x)


def refuse_moved_columns(table: Any, taker: str, may_be_input: bool = False) -> None:
    """For a taker that goes by position, and knows no model to put the columns in order."""

    def others() -> list[list[str]]:
        models = models_of(living_weights())
        inputs = [x for x in orders_of(models) if may_be_input and are_same(x, names)]
        targets = ([*map(str, vars(x).get("_fit_columns", ()))] for x in models)
        known = inputs or [x for x in targets if are_same(x, names)]
        return [] if names in known else known

    if not (names := list(map(str, names_of(table)))):
        return
    if unwatched(others):
        unwatched(gc.collect)  # a model that has been dropped does not count
        if known := unwatched(others):
            raise ValueError(
                f"{taker} would have the columns {names}, but a model was fitted on {known[0]}. "
                "Select the columns in that order, or for this one pass table.to_numpy()."
            )


def forward_in_own_dtype(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    args = tuple([_in_own_dtype(module, x) for x in args])
    kwargs = {key: _in_own_dtype(module, x) for key, x in kwargs.items()}
    result = module.forward(*args, **kwargs)
    may_be_wide = type(result) is not Tensor or result.dtype == np.float64
    if may_be_wide and any(map(_may_widen, (*args, *kwargs.values()))) and _narrow_dtype(module):
        return tree_map(partial(_narrowed, module), result)
    return result


def _in_own_dtype(module: Any, x: Any) -> Any:
    """Plain float64 data must not turn a float32 model into a float64 one."""
    return _narrowed(module, x) if _is_plain_array(x) else x


def _narrowed(module: Any, x: Any) -> Any:
    is_wide = _is_array(x) and x.dtype == np.float64
    return x.astype(narrow) if is_wide and (narrow := _narrow_dtype(module)) else x


def _narrow_dtype(module: Any) -> Any:
    """The dtype of the parameters, or None if any is float64."""
    narrow = None
    for _, member, _, _ in search(module):
        if is_parameter(member):
            if member.dtype == np.float64:
                return None
            narrow = member.dtype
    return narrow


def _is_array(x: Any) -> bool:
    """A traced number is none."""
    if isinstance(x, np.ndarray | Tensor):
        return True
    return isinstance(x, InPlace) and not x._is_immutable_scalar()


def _is_plain_array(x: Any) -> bool:
    return _is_array(x) and not isinstance(x, Tensor)


def _may_widen(x: Any) -> bool:
    """Lists and integers may be indices, so `forward` gets them as they are. Its result is cast."""
    return isinstance(x, list | tuple) or (_is_plain_array(x) and x.dtype.kind in "iu")
