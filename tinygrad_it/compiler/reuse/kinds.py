"""The kinds of object that a trace can follow. All others are unknown, and stop it."""

import datetime
import functools
import gc
import logging
import operator
import os
import random
import re
import sys
import threading
import types
from collections import OrderedDict
from collections.abc import Iterable
from typing import Any

import numpy as np

from ...core.graph import Node
from ...core.table import Primitive, StandIn
from ...modes import Variables
from ...tensors import Tensor
from ...transforms.custom import UserPrimitive
from ...trees import flatten
from ..tracing.errors import Origin, is_native, origin_of
from .guards import CACHE, CONTAINERS, GENERATORS, MISSING, PLAIN

# Python's modules of compiled code whose results depend on their arguments alone.
_PURE = {
    "builtins", "math", "cmath", "operator", "itertools", "functools", "collections", "heapq",
    "bisect", "abc", "array", "struct", "string", "statistics", "json", "types", "typing",
    "weakref", "unicodedata",
}  # fmt: skip
# Their exceptions, and NumPy's: these lead to files, the clock, or state that nothing names.
_WAYS_OUT = {
    "open", "input", "eval", "exec", "globals", "locals", "breakpoint", "__import__", "load",
    "loadtxt", "genfromtxt", "fromfile", "fromregex", "memmap", "open_memmap", "save", "savez",
    "savetxt", "savez_compressed", "datetime64", "seterr", "geterr",
    # And these depend on where an array lies, or take a stand-in for no array.
    "shares_memory", "may_share_memory", "asfortranarray", "asmatrix", "bmat",
    "id", "is_", "is_not",
}  # fmt: skip
_UNWATCHED = {"logging", "warnings", "typing", "abc", "re"}  # they print, or keep only caches
_HARMLESS = (MISSING, np.random.default_rng, random.Random, threading.get_ident, os.fspath)
_VALUES = (
    *PLAIN, np.str_, types.EllipsisType, types.NotImplementedType, types.CodeType, types.UnionType,
    types.GenericAlias, re.Pattern, datetime.date, datetime.timedelta,
    StandIn, Variables, Node,
)  # fmt: skip
_WRAPPERS: tuple[Any, ...] = (
    tuple, frozenset, slice, types.MethodType, functools.partial, property, staticmethod,
    classmethod, types.MappingProxyType, type({}.keys()), type({}.values()), type({}.items()),
    operator.itemgetter, operator.attrgetter, operator.methodcaller,
)  # fmt: skip
_BASES = (*_VALUES, *_WRAPPERS, *CONTAINERS, types.SimpleNamespace, threading.local, BaseException)
_WITH_A_DICT = types.ModuleType, types.SimpleNamespace, OrderedDict, functools.partial, CACHE
# Whoever has one of these can read attributes whose names no line mentions.
REFLECTIVE = (
    getattr,
    hasattr,
    setattr,
    delattr,
    vars,
    dir,
    operator.attrgetter,
    operator.methodcaller,
)


def is_trusted(item: Any) -> bool:
    """Whether this module, class or function is ours, NumPy's, or among the `_UNWATCHED`."""
    origin = origin_of(item)
    name = item.__name__ if isinstance(item, types.ModuleType) else item.__module__
    return origin in (Origin.ENGINE, Origin.NN, Origin.NUMPY) or (
        origin is Origin.PYTHON and str(name).partition(".")[0].lstrip("_") in _UNWATCHED
    )


def is_pure(item: Any) -> bool:
    """The same for a function or class of compiled code."""
    package = str(item.__module__).partition(".")[0].lstrip("_")
    is_known = origin_of(item) is Origin.PYTHON and package in _PURE
    return (is_known or is_trusted(item)) and item.__name__ not in _WAYS_OUT


def has_attributes(item: Any) -> bool:
    """Whether it has any that the user's code could change."""
    kind = type(item)
    if issubclass(kind, type | types.FunctionType):
        if kind is types.FunctionType:  # what `grad` returns is the user's to keep things on
            return not is_trusted(item) or "<locals>" in item.__code__.co_qualname
        return not is_trusted(item) and not is_native(item)
    if issubclass(kind, (StandIn, Variables, Node, Primitive, *GENERATORS)):
        return issubclass(kind, Tensor | UserPrimitive | random.Random)
    if is_native(kind):
        return kind in (*_WITH_A_DICT, threading.local) or issubclass(kind, BaseException)
    is_unwatched = origin_of(kind) is Origin.PYTHON and is_trusted(kind)
    return not is_unwatched or issubclass(kind, logging.Filterer)


def parts(item: Any) -> Iterable[Any] | None:
    """What `item` holds for good, apart from its contents and attributes. None if it is unknown."""
    kind = type(item)
    if item is sys.stdout or item is sys.stderr or any(item is x for x in _HARMLESS):
        return ()
    if isinstance(item, type):
        if is_native(item) or origin_of(item) is Origin.NUMPY:
            return () if is_pure(item) else None
        return [kind, *[base for base in item.__mro__ if not is_native(base)]]
    if kind is types.FunctionType:
        if not is_trusted(item):
            return ()
        cells = [cell.cell_contents for cell in item.__closure__ or () if cell != types.CellType()]
        is_way_out = origin_of(item) is Origin.NUMPY and not is_pure(item)
        return None if is_way_out else cells if origin_of(item) is not Origin.PYTHON else ()
    if kind in GENERATORS or issubclass(kind, np.random.BitGenerator):  # its state is its contents
        return ()
    if kind is types.MethodType and type(item.__self__) in GENERATORS:
        return [item.__self__]
    if kind is np.ufunc:  # one of `frompyfunc` hides a Python function
        return () if any("O" not in types for types in item.types) or not item.types else None
    if kind in (types.BuiltinFunctionType, types.MethodWrapperType, type(np.sum)):
        owner = getattr(item, "__self__", None)
        is_method = owner is not None and not isinstance(owner, types.ModuleType)
        return [owner] if is_method else () if item.__module__ and is_pure(item) else None
    if kind in (types.MemberDescriptorType, types.GetSetDescriptorType) or "tuplegetter" in str(
        kind
    ):
        return ()
    if is_native(kind) and hasattr(kind, "__objclass__"):  # a method, taken from its class
        return () if is_native(item.__objclass__) and is_pure(item.__objclass__) else None
    if issubclass(kind, np.ndarray) and item.dtype.kind == "T":  # its text lies elsewhere
        return None
    if kind is CACHE:
        return [item.__wrapped__]
    if issubclass(kind, Primitive):
        functions = [getattr(f, "function", f) for f in (item.forward, *item.rules)]
        return [f for f in functions if parts(f) is not None]  # the program will call the others
    if issubclass(kind, functools.cached_property):
        return [item.func]
    if issubclass(kind, types.ModuleType) or (
        origin_of(kind) is Origin.PYTHON and is_trusted(kind)
    ):
        return ()
    if not issubclass(kind, _BASES) and any(map(is_native, kind.__mro__[:-1])):
        return None
    held = [kind] * (not is_native(kind))
    if issubclass(kind, _WRAPPERS):
        own = getattr(item, "__dict__", MISSING) if kind.__dictoffset__ else MISSING
        held += [x for x in gc.get_referents(item) if x is not own]
    return held


def is_nns(kind: type) -> bool:
    """Whether it is a layer, an optimizer or their like."""
    return Origin.NN in map(origin_of, kind.__mro__) and not issubclass(kind, Tensor)


def is_fixed(item: Any) -> bool:
    return issubclass(type(item), type | types.ModuleType) and is_trusted(item)


def is_the_engines(item: Any) -> bool:
    return issubclass(type(item), Tensor) or origin_of(type(item)) is Origin.ENGINE


def patches_of(kind: type) -> list[Any]:
    """The functions that the user has put into nn's classes, whose code may call them."""
    bases = [base for base in kind.__mro__ if origin_of(base) is Origin.NN]
    methods = [x for base in bases for x in vars(base).values() if type(x) is types.FunctionType]
    return [x for x in methods if origin_of(x) is Origin.USER]


def slots_of(kind: type) -> frozenset[str]:
    """The attributes that are in no dict."""
    bases = [base for base in kind.__mro__[:-1] if base not in (np.ndarray, types.ModuleType)]
    pairs = [pair for base in bases for pair in vars(base).items()]
    names = {
        name
        for name, x in pairs
        if type(x) in (types.MemberDescriptorType, types.GetSetDescriptorType)
    }
    return frozenset(names - {"__dict__", "__weakref__", "__abstractmethods__"})


def protocol_members(kind: type) -> set[str]:
    """What a Protocol asks an object for."""
    bases = [vars(x) for x in kind.__mro__ if vars(x).get("_is_protocol")]
    names = {name for x in bases for name in (*x, *x.get("__annotations__", ())) if name[0] != "_"}
    return names.union(*[x.get("__protocol_attrs__", ()) for x in bases])


def may_be_state(value: Any) -> bool:
    """Numbers are not, and nor is a history of them."""
    leaves = flatten(value)[0]
    return not leaves or any(type(x) not in PLAIN and not isinstance(x, np.generic) for x in leaves)
