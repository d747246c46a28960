"""Deep copies of a model. Python shares functions, so a copy's lambdas would use the original."""

import copy
from collections import defaultdict
from collections.abc import Container
from types import CellType, FunctionType
from typing import Any

import numpy as np

from tinygrad_it.tensors import Tensor, live_data

from .members import is_module, search
from .mentions import captured


def deep_copy(model: Any, memo: dict[Any, Any]) -> Any:
    twins = {}
    if id(model) not in memo.get("searched", ()):  # or else a module around it has seen to this
        held = memo["searched"] = {id(member.value): member.value for member in search(model)}
        _link_data(list(held.values()), memo)
        hooks = [hook.function for x in held.values() if is_module(x) for hook in x._hooks]
        parts = [y for x in (*held.values(), *hooks) for y in (x, *captured(x))]
        parts += [x.default_factory for x in parts if isinstance(x, defaultdict)]
        functions = [x for x in parts if type(x) is FunctionType]
        for f in functions:  # the list grows as we go
            functions += [x for x in captured(f) if type(x) is FunctionType and x not in functions]
        for f in reversed(functions):
            if id(f) not in memo and any(id(x) in held or id(x) in memo for x in _taken_by(f)):
                twins[f] = memo[id(f)] = _twin(f, {*held, *map(id, functions)})
    if twins and FunctionType in (atoms := vars(copy).get("_atomic_types", ())):
        # Python 3.14 shares a function before it looks in the memo. Have it look first again.
        vars(copy)["_deepcopy_dispatch"][FunctionType] = lambda function, _: function
        atoms.discard(FunctionType)
    new = copy._reconstruct(model, memo, *model.__reduce_ex__(4))  # type: ignore[attr-defined]
    for f, twin in twins.items():
        for old, cell in zip(f.__closure__ or (), twin.__closure__ or (), strict=True):
            if cell is not old:
                cell.cell_contents = copy.deepcopy(old.cell_contents, memo)
        if f.__defaults__:
            twin.__defaults__ = tuple(memo.get(id(x), x) for x in f.__defaults__)
        if f.__kwdefaults__:
            twin.__kwdefaults__ = {k: memo.get(id(x), x) for k, x in f.__kwdefaults__.items()}
    return new


def _link_data(held: list[Any], memo: dict[Any, Any]) -> None:
    """An array that shows a weight's `.data` goes on showing that of the weight's copy."""
    owners = {id(live_data(x)): x for x in held if isinstance(x, Tensor)}
    for x in held:
        if type(x) is np.ndarray and id(whole := x if x.base is None else x.base) in owners:
            start = x.ctypes.data - whole.ctypes.data
            new = copy.deepcopy(owners[id(whole)], memo).data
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
