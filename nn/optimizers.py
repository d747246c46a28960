"""Optimizers, with PyTorch's arithmetic. Their state is kept in Tensors, so `jit` can follow it."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from tinygrad_it import Tensor
from tinygrad_it.core.arrays import as_number
from tinygrad_it.core.release import Leaf
from tinygrad_it.core.table import StandIn, Value
from tinygrad_it.core.tensor import handle

State = dict[str, Tensor]


class Optimizer:
    """Subclasses say what to remember for each parameter, and how to move it."""

    def __init__(self, params: Iterable[Tensor], lr: float) -> None:
        name = type(self).__name__
        if isinstance(params, Tensor) or hasattr(params, "parameters"):
            raise TypeError(f"{name} takes a list of tensors: pass model.parameters() or [tensor].")
        listed = list(params.values() if isinstance(params, dict) else params)
        for parameter in listed:
            if not isinstance(parameter, Tensor):
                raise TypeError(f"{name} can only update Tensors, not {type(parameter).__name__}.")
        self.params = list(dict.fromkeys(listed))  # a shared parameter moves once
        if not any(parameter.requires_grad for parameter in self.params):
            raise ValueError(
                f"{name} got no parameters that require a gradient. Pass model.parameters(), and "
                "hold weights as nn.Parameter or as Tensors with requires_grad=True."
            )
        self._lr = Tensor(0.0)
        self.lr = lr
        self.state = [self.initial_state(parameter) for parameter in self.params]

    @property
    def lr(self) -> float:
        """The learning rate. It can be changed at any time."""
        return as_number(self._lr._read())

    @lr.setter
    def lr(self, lr: float) -> None:
        self._lr.data = lr if isinstance(lr, StandIn) else in_range("lr", lr)

    def initial_state(self, parameter: Tensor) -> State:
        return {}

    def move(self, g: Value, state: State, lr: float) -> Value:
        """What to add to a parameter whose gradient is `g`, as a new array."""
        raise NotImplementedError

    def zero_grad(self) -> None:
        for parameter in self.params:
            parameter.grad = None

    def step(self) -> None:
        """Move every parameter that has a gradient."""
        lr, me = self.lr, id(self)
        ready = [
            (current, state)
            for parameter, state in zip(self.params, self.state, strict=True)
            if (current := parameter._current())._grad is not None
        ]
        # A gradient that the latest backward() did not replace is left over from an earlier step.
        fresh = [pair for pair in ready if me not in pair[0]._grad_used_by]
        for parameter, state in fresh or ready:
            moved = self.move(parameter._grad, state, lr)
            moved += parameter._value
            parameter._write(moved)
            if fresh:
                parameter._grad_used_by += (me,)


class SGD(Optimizer):
    """Gradient descent, with classical momentum."""

    def __init__(self, params: Iterable[Tensor], lr: float, momentum: float = 0.0) -> None:
        self.momentum = in_range("momentum", momentum)
        super().__init__(params, lr)

    def initial_state(self, parameter: Tensor) -> State:
        return {"velocity": zeros_like(parameter)}

    def move(self, g: Value, state: State, lr: float) -> Value:
        if not self.momentum:
            return g * -lr
        velocity = state["velocity"].data
        velocity *= self.momentum
        velocity += g
        return velocity * -lr


class Adam(Optimizer):
    """Steps scaled by running means of the gradient and of its square."""

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
    ) -> None:
        self.betas = tuple(in_range("each of betas", beta, below=1) for beta in betas)
        self.eps = in_range("eps", eps)
        super().__init__(params, lr)

    def initial_state(self, parameter: Tensor) -> State:
        return {"mean": zeros_like(parameter), "square": zeros_like(parameter), "steps": Tensor(0.0)}

    def move(self, g: Value, state: State, lr: float) -> Value:
        beta1, beta2 = self.betas
        mean, square, steps = state["mean"].data, state["square"].data, state["steps"].data
        steps[()] += 1
        t = as_number(steps)
        mean += (g - mean) * (1 - beta1)
        square += (g * g - square) * (1 - beta2)
        # Both means start at 0, so early on they are too small by these factors.
        short1, short2 = 1 - beta1**t, (1 - beta2**t) ** 0.5
        return mean * (-lr * short2 / short1) / (np.sqrt(square) + self.eps * short2)


def zeros_like(parameter: Tensor) -> Tensor:
    """Zeros that take no memory until they are written to."""
    return handle(np.broadcast_to(parameter.dtype.type(0), parameter.shape), Leaf(False))


def in_range(name: str, value: Any, below: float = math.inf) -> float:
    """`value` as a float, checked to be at least 0 and less than `below`."""
    if isinstance(value, str) or not 0 <= float(value) < below:
        limit = "finite" if below == math.inf else f"less than {below}"
        raise ValueError(f"{name} must be a number, at least 0 and {limit}, not {value!r}.")
    return float(value)
