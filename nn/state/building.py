"""What `__init__` made, which tells a model's settings from what it has learnt since."""

import functools
import inspect
from collections.abc import Callable
from types import CodeType
from typing import Any, NamedTuple

import numpy as np

from .copying import part_twins
from .fixed import in_words
from .homes import note_home
from .layouts import arrays_in, is_data
from .losing import is_orphan, orphan_error
from .members import (
    ATOMS,
    BOOKKEEPING,
    Member,
    attribute_of,
    is_module,
    is_parameter,
    is_result,
    search,
)
from .mentions import RANDOM, drawn_in, named_by
from .uncalled import refuse_overrides


class Built(NamedTuple):
    """One attribute, as `__init__` left it."""

    words: str | None = None
    sizes: str = ""  # of its arrays and Tensors
    source: str = ""  # the arguments, literals and globals of `__init__`; none for a built-in layer
    has_data: bool = False  # there are arrays among those
    is_given: bool = True  # it is one of those
    is_drawn: bool = False
    parameters: tuple[str, ...] = ()  # their paths, if it is a list or a dict
    is_result: bool = False


def noting(init: Callable[..., None]) -> Callable[..., None]:
    """`init`, followed by a look at what it has made."""
    inner = inspect.unwrap(init)
    is_ours = str(init.__module__).startswith("nn.layers.") or init.__module__ == "nn.losses"
    is_users = inspect.isfunction(inner) and not is_ours

    @functools.wraps(init)
    def __init__(self: Any, /, *args: Any, **kwargs: Any) -> None:
        refuse_overrides(type(self))
        arguments = _arguments(inner, self, *args, **kwargs) if is_users else []
        given = [*arguments, *_written_in(inner)] if is_users else []
        source, has_data = in_words(given) if is_users else "", any(map(_is_table, given))
        init(self, *args, **kwargs)
        drawn = drawn_in(inner.__code__) if is_users else ()
        built = vars(self).get("_built", {}).copy()
        for name, value in vars(self).items():
            if name in BOOKKEEPING or is_module(value) or is_parameter(value):
                continue
            parts = [] if type(value) in ATOMS else list(search(value, name, (self,)))
            parts = [m for m in parts if sum(map(is_module, m.owners)) == 1]
            for member in parts:
                if is_orphan(member.value, any_leaf=True):
                    raise orphan_error(self, member.path)
            weights = tuple(m.path for m in parts if getattr(m.value, "is_weight", False))
            is_drawn = name in drawn and id(value) not in map(id, arguments)
            is_given = id(value) in map(id, given)
            new = in_words(value), sizes(value), source, has_data, is_given, is_drawn
            if (old := built.get(name, Built())).words != new[0]:
                built[name] = Built(*new, weights, is_result(value))
            elif old.source:  # a base class made it, from what this one passed on
                built[name] = old._replace(source=source)
        vars(self)["_built"] = built
        note_home(self, members := list(search(self)))
        part_twins(member.value for member in members)

    return __init__


def _arguments(init: Any, /, *args: Any, **kwargs: Any) -> list[Any]:
    """Without seeds: what follows from those differs by chance."""
    if init.__name__ == "__post_init__":  # a dataclass has already stored them
        return [*args[1:], *[x for name, x in vars(args[0]).items() if name not in BOOKKEEPING]]
    try:
        call = inspect.signature(init).bind(*args, **kwargs)
    except TypeError:  # a decorator passes it other arguments
        return [*args[1:], *kwargs.values()]
    call.apply_defaults()
    named = [*call.arguments.items()][1:]
    return [x for name, x in named if _is_table(x) or not RANDOM.search(name)]


def _is_table(x: Any) -> bool:
    """Whether it is data, as opposed to a choice or a list of sizes."""
    first = x[0] if type(x) is list and x else None
    is_array = hasattr(type(x), "__array__") and not (np.isscalar(x) or is_parameter(x))
    return is_array or type(first) in (float, list) or (bool(sizes(x)) and not np.isscalar(x))


def _written_in(init: Any) -> list[Any]:
    literals = [x for x in init.__code__.co_consts if not isinstance(x, CodeType)]
    return [*literals, *[x for _, x in sorted(named_by(init).items())]]


def sizes(x: Any) -> str:
    """The dtype and shape of each array of numbers, as in "float64 (3,); int64 ()"."""
    arrays = arrays_in(x) if type(x) not in ATOMS and is_data(x) else ()
    return "; ".join(f"{a.dtype.name} {a.shape}" for a in arrays if a.dtype.kind in "fiub")


def built_of(member: Member) -> Built | None:
    module, name = attribute_of(member)
    return module._built.get(name)
