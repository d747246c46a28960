"""What a part of a loop's carry is, apart from its shape and dtype. A step may change that too."""

from typing import NamedTuple

import numpy as np

from ...arraylike.arrays import own_copy
from ...core.table import Value
from ...tensors import Tensor, value_of
from ...tensors.writable import be_like_an_array, is_like_an_array
from ..reuse.followed import Followed
from ..tracing.calls import has_grad, has_more_than_numbers
from ..tracing.traced import Traced

_ASKING = {"isinstance", "hasattr", "getattr", "__class__", "requires_grad", "is_leaf", "grad_fn"}


class Sort(NamedTuple):
    is_tensor: bool = False
    requires_grad: bool = False
    is_special: bool = False  # with a class, name, `.grad` or attribute that a loop would lose
    is_writable: bool = False  # by `+=`, though it has no axes


def sort_of(x: Value) -> Sort:
    if isinstance(x, Tensor):
        is_special = has_more_than_numbers(x) or x.name is not None or has_grad(x)
        return Sort(True, x.requires_grad, is_special, is_like_an_array(x))
    example = x.example if isinstance(x, Traced) else x
    return Sort(is_writable=isinstance(example, np.ndarray) and not example.shape)


def as_sort(x: Value, sort: Sort) -> Value:
    """The same numbers. A Tensor keeps its history, unless it has to gain a gradient."""
    if (old := sort_of(x)) == sort:
        return x
    if not sort.is_tensor:
        return own_copy(x) if sort.is_writable else x[()]
    x = +(x if old[:2] == sort[:2] else Tensor(value_of(x), requires_grad=sort.requires_grad))
    if sort.is_writable:
        be_like_an_array(x)
    return x


def is_curious(step: Followed) -> bool:
    """Whether its code may ask what sort a value is."""
    has_match = step.surroundings.is_mentioned("__match_args__")
    return has_match or step.catches_errors or not _ASKING.isdisjoint(step.names)


def matters(old: Sort, new: Sort, flows: bool, may_write: bool) -> bool:
    """Whether a step that asks nothing, traced for the `new` sort, is wrong for the `old`."""
    return (
        old.is_tensor > new.is_tensor
        or (old.requires_grad != new.requires_grad and not flows)
        or (old.is_writable != new.is_writable and may_write)
    )
