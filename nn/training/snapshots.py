"""Everything that training changes, noted so that it can be put back."""

from collections.abc import Callable
from contextvars import copy_context
from typing import Any

import numpy as np

from tinygrad_it.randomness import shared_stream
from tinygrad_it.tensors import set_value, value_of

from ..members import is_leaf, is_module, is_parameter
from ..module import Module
from ..state import State, with_layouts
from .optimizer import Optimizer, all_or_none


class Snapshot:
    """A Tensor's array is never written to, nor is an optimizer's, so neither is copied."""

    def __init__(self, model: Module, optimizer: Optimizer) -> None:
        state = State(model, all_layouts=True)
        self.model, self.optimizer = model, optimizer
        self.sources = [*state.generators().values(), shared_stream]
        self.tensors = list({*filter(is_leaf, state.values.values()), *optimizer.params})
        self.has_buffers = not all(map(is_parameter, self.tensors))
        arrays = {
            path: np.array(x) if isinstance(x, np.ndarray) else value_of(x)
            for path, x in state.values.items()
        }
        self._state = with_layouts(arrays, state.layouts)
        self._modes = [(x, x.training) for _, x, _, _ in state.members.values() if is_module(x)]
        self._start = self.tensors_now()

    def tensors_now(self) -> Any:
        """The part that is quick to note: all but the model's plain attributes."""
        random = list(map(random_state, self.sources))
        return list(map(value_of, self.tensors)), dict(self.optimizer._variables), random

    def whole(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call `function`, and if Ctrl-C interrupts it, take back what it has done."""
        before = self.tensors_now()
        try:
            # Ctrl-C at the edge of a `with` block can leave its mode on: let that be in a copy.
            return copy_context().run(function, *arguments)
        except KeyboardInterrupt:
            self.put_back(before)
            raise

    def put_back(self, noted: Any) -> None:
        all_or_none(self._put_back, *noted)

    def _put_back(self, values: list[Any], variables: dict[Any, Any], random: list[Any]) -> None:
        for tensor, value in zip(self.tensors, values, strict=True):
            set_value(tensor, value)
            tensor.grad = None
        self.optimizer._variables.update(variables)
        for source, state in zip(self.sources, random, strict=True):
            set_random_state(source, state)

    def restore(self) -> None:
        state = State(self.model)
        # `forward` may have made weights of its own by now, which can stay.
        state.loader(self._state, optional=state.values.keys() - self._state.keys())()
        self.put_back(self._start)

    def restore_modes(self) -> None:
        for module, training in self._modes:
            if module.training != training:
                module.training = training

    def is_finite(self) -> bool:
        """Whether the weights are. A constant, such as an attention mask, may hold infinities."""
        return all(np.isfinite(value_of(x)).all() for x in self.tensors if x.requires_grad)


def random_state(source: Any) -> Any:
    return int(source["key"][0]) if isinstance(source, dict) else source.bit_generator.state


def set_random_state(source: Any, state: Any) -> None:
    if isinstance(source, dict):
        source["key"] = np.array([state], np.uint64)
    else:
        source.bit_generator.state = state
