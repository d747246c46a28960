"""Everything that training changes, noted so that it can be put back."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from random import Random
from types import FunctionType
from typing import Any

import numpy as np

from tinygrad_it.modes import Variables
from tinygrad_it.randomness import shared_stream
from tinygrad_it.tensors import set_value, value_of

from ..checks import all_or_none
from ..module import Module
from ..state.members import (
    attributes,
    generators,
    is_leaf,
    is_module,
    is_parameter,
    is_record,
    search,
)
from ..state.mentions import captured
from ..state.switching import set_modes
from .optimizer import Optimizer


class Snapshot:
    """A Tensor's array is never written to, nor is an optimizer's, so neither is copied."""

    def __init__(self, model: Module, optimizer: Optimizer) -> None:
        members = list(search(model))
        parts = {id(member.value): member.value for member in members}.values()
        self.model, self.optimizer = model, optimizer
        self._modes = [(x, x.training) for x in model._followers()]
        named = set(map(id, parts))
        unnamed = search([x for x, _ in self._modes if id(x) not in named], ".")
        self.sources = [*generators([*members, *unnamed]).values(), shared_stream]
        self.tensors = list({*filter(is_leaf, parts), *optimizer.params})
        self.has_buffers = not all(map(is_parameter, self.tensors))
        self._contents = [(x, held) for x in parts if (held := _contents(x)) is not None]
        self._settings = optimizer._settings()  # a subclass may count its steps
        self._start = self.tensors_now()

    def tensors_now(self) -> Any:
        """The part that is quick to note: all but the model's plain attributes."""
        random = list(map(random_state, self.sources))
        values, optimizer = list(map(value_of, self.tensors)), self.optimizer
        return values, dict(optimizer._variables), optimizer.epochs_done, random

    def whole(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call `function`, and if Ctrl-C interrupts it, take back what it has done."""
        before = self.tensors_now()
        try:
            return function(*arguments)
        except KeyboardInterrupt:
            self.put_back(before)
            raise

    def put_back(self, noted: Any) -> None:
        all_or_none(self._put_back, *noted)

    def _put_back(self, values: list[Any], variables: Any, epochs: int, random: list[Any]) -> None:
        for tensor, value in zip(self.tensors, values, strict=True):
            set_value(tensor, value)
            tensor.grad = None
        self.optimizer._variables.update(variables)
        self.optimizer.epochs_done = epochs
        for source, state in zip(self.sources, random, strict=True):
            set_random_state(source, state)

    def restore(self) -> None:
        for x, held in self._contents:
            _refill(x, held)
        vars(self.optimizer).update(self._settings)
        self.put_back(self._start)

    @contextmanager
    def trial(self) -> Iterator[None]:
        """`forward` may count its calls or learn from its first data, and a hook may keep a log."""
        hooks = [hook.function for module in self.model.modules() for hook in module._hooks]
        held = [[f, *captured(f)] for f in hooks]
        for f in (f for f in hooks if isinstance(f, FunctionType)):
            held.append([f.__globals__.get(name) for name in f.__code__.co_names])
        logs = [(x, _contents(x)) for _, x, _, _ in search(held) if isinstance(x, list | deque)]
        try:
            yield
        finally:
            for log, before in logs:
                _refill(log, before)
            self.restore()

    def restore_modes(self) -> None:
        set_modes(self._modes)

    def is_finite(self) -> bool:
        """Whether the weights are. A constant, such as an attention mask, may hold infinities."""
        return all(np.isfinite(value_of(x)).all() for x in self.tensors if x.requires_grad)


def _contents(x: Any) -> Any:
    """A shallow copy of what can change in `x`, or None."""
    if is_record(x):
        # Sequential's list has no path of its own.
        layers = vars(x).get("layers") if is_module(x) else None
        return dict(attributes(x)), list(layers) if type(layers) is list else None
    if isinstance(x, np.ndarray):
        return np.array(x) if x.flags.writeable else None
    if isinstance(x, dict):
        return None if isinstance(x, Variables) else dict(x)
    return list(x) if isinstance(x, list | deque | set) else None


def _refill(x: Any, held: Any) -> None:
    if isinstance(held, tuple):
        own, layers = held
        for name in attributes(x).keys() - own.keys():
            object.__delattr__(x, name)
        for name, value in own.items():
            object.__setattr__(x, name, value)
        if layers is not None:
            x.layers[:] = layers
    elif isinstance(x, np.ndarray):
        x[...] = held
    else:
        x.clear()
        (x.update if isinstance(x, dict | set) else x.extend)(held)


def random_state(source: Any) -> Any:
    if isinstance(source, Random):
        return source.getstate()
    if hasattr(source, "get_state"):  # a RandomState
        return source.get_state(legacy=False)
    return int(source["key"][0]) if isinstance(source, dict) else source.bit_generator.state


def set_random_state(source: Any, state: Any) -> None:
    if isinstance(source, dict):
        source["key"] = np.array([state], np.uint64)
    elif isinstance(source, Random):
        source.setstate((state[0], tuple(state[1]), state[2]))  # JSON has only lists
    elif hasattr(source, "set_state"):
        source.set_state(state)
    else:
        source.bit_generator.state = state
