"""Assignments to a module's attributes. One that would lose a weight or do nothing is an error."""

from contextlib import suppress
from typing import Any

import numpy as np

from tinygrad_it.tensors import Tensor
from tinygrad_it.tensors.stores import refuse_argument

from .homes import Past, note_home
from .losing import dropped_error, is_orphan, orphan_error
from .members import has_other_names, is_leaf, is_module, is_parameter, is_result, search
from .mentions import Mentions


def assigned(module: Any, name: str, value: Any) -> Any:
    """What to store for `module.name = value`."""
    old = vars(module).get(name)
    if "." in name and name in dict(module._members()):
        raise AttributeError(f"{name!r} is a path. Assign to it in its own list, dict or layer.")
    if name in module._lacks and not Mentions([module]).may_read(name):
        usual = module._lacks[name]
        if value is not usual and not (usual is not None and np.all(value == np.array(usual))):
            raise TypeError(
                f"{type(module).__name__} has no option {name}, and works as PyTorch's does with "
                f"{name}={usual!r}. For anything else, write a forward() of your own."
            )
    if is_parameter(old):
        is_weight = value is None or is_parameter(value) or is_module(value)
        is_input = not getattr(old, "is_weight", False) and module._is_in_forward()
        if not (is_weight or is_input or _is_borrowed(module, name)):
            refuse_argument(value, f"setting {type(module).__name__}.{name}")
            raise dropped_error(module, name, value)
        is_head = vars(module).get("_fit_classes") is not None and vars(module)[name].ndim > 1
        if is_head and value is not old and not module._is_in_forward():
            vars(module)["_fit_classes"] = np.empty(0)  # its rows may stand for anything
    elif is_orphan(value, any_leaf=True) and not module._is_in_forward():
        raise orphan_error(module, name)
    if name == "training" and module._went_along:
        vars(module)["_went_along"] = False
    is_new_flag = name == "requires_grad" and old is None and "_built" in vars(module)
    if is_new_flag and any(x.requires_grad != value for x in module.parameters()):
        raise TypeError(f"a layer has no requires_grad. Write .requires_grad_({value}).")
    if is_leaf(old) and isinstance(value, Tensor) and not (is_leaf(value) or is_result(value)):
        value = value.detach()  # as a leaf it can be written to, and `jit` can follow it
    if value is not old and (is_module(value) or is_parameter(value)):
        with suppress(AttributeError):  # a parent that is yet to be filled
            note_home(module, search(value, name))
        Past.changes += 1
    return value


def _is_borrowed(module: Any, name: str) -> bool:
    """Whether it is a variable that holds a weight for now, as after `self.h = self.h0`."""
    is_variable = name in Mentions([module]).assigned
    homes = (m for m in search(module) if m.owners and is_module(m.owners[-1]))  # not in lists
    return is_variable and has_other_names(vars(module)[name], name, homes)
