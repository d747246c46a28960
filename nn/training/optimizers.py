"""The optimizers' rules, with PyTorch's arithmetic."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tinygrad_it.core.table import Value
from tinygrad_it.tensors import Tensor

from ..kernels.dense import operands
from ..kernels.updates import length
from .optimizer import Optimizer, Params


def _zeros(parameter: Tensor) -> Value:
    """In float32 at least: float16 has neither the range nor the digits for a running mean."""
    return np.zeros(parameter.shape, np.promote_types(parameter.dtype, np.float32))


def _running_size(size: Value, g: Value, keep: float) -> Value:
    """The root of a running mean of g². The square itself would leave the dtype's range."""
    old, new = operands(size, keep**0.5, (1 - keep) ** 0.5)
    return length(size * old, g * new)


class SGD(Optimizer):
    """Gradient descent, with classical momentum: each move repeats a share of the last one."""

    nesterov = False
    _added_settings: Mapping[str, Any] = {"nesterov": False}

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        momentum: float = 0.0,
        *,
        weight_decay: float = 0.0,
        nesterov: bool = False,
    ) -> None:
        self.weight_decay, self.momentum, self.nesterov = weight_decay, momentum, nesterov
        super().__init__(params, lr)

    def initial_state(self, parameter: Tensor) -> Value:
        return _zeros(parameter)

    def update(self, w: Value, g: Value, velocity: Value, lr: float) -> tuple[Value, Value]:
        if self.weight_decay:
            g = g + w * self.weight_decay
        momentum, rate = operands(w, self.momentum, -lr)
        if self.momentum:
            velocity = velocity * momentum
            velocity += g
            g = g + velocity * momentum if self.nesterov else velocity
        moved = g * rate
        moved += w
        return moved, velocity


class Inertia(Optimizer):
    """One-step inertia: w ← w + Δw + inertia · Δw′, where Δw = −lr · gradient.

    Δw′ is the previous step's Δw, so this remembers one gradient, where momentum remembers the
    whole previous move. The two differ from the third step on.
    """

    def __init__(self, params: Params, lr: float, inertia: float = 0.9) -> None:
        self.inertia = inertia
        super().__init__(params, lr)

    def initial_state(self, parameter: Tensor) -> Value:
        return _zeros(parameter)

    def update(self, w: Value, g: Value, previous: Value, lr: float) -> tuple[Value, Value]:
        change = g * -lr
        return w + change + previous * self.inertia, change


class Adam(Optimizer):
    """Steps scaled by running means of the gradient and of its square."""

    _joins_small_parameters = _divides_by_gradients = True

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        self.weight_decay, self.betas, self.eps = weight_decay, betas, eps
        super().__init__(params, lr)

    def initial_state(self, parameter: Tensor) -> tuple[Value, Value, float]:
        return _zeros(parameter), _zeros(parameter), 0.0

    def update(self, w: Value, g: Value, state: Any, lr: float) -> tuple[Value, Any]:
        if self.weight_decay:
            w, g = self._decayed(w, g, lr)
        beta1, beta2 = self.betas
        mean, size, steps = state
        old, new = operands(w, beta1, 1 - beta1)
        mean, size, steps = mean * old, _running_size(size, g, beta2), steps + 1
        mean += g * new
        # Both means start at 0, so early on they are too small by these factors.
        short1, short2 = 1 - beta1**steps, (1 - beta2**steps) ** 0.5
        moved = mean / (size + self.eps * short2)
        moved *= -lr * short2 / short1
        moved += w
        return moved, (mean, size, steps)

    def _upgraded(self, state: Sequence[Any]) -> Any:
        if type(self).initial_state is not Adam.initial_state:
            return state
        mean, square, steps = state
        return mean, np.sqrt(square), steps

    def _decayed(self, w: Value, g: Value, lr: float) -> tuple[Value, Value]:
        return w, g + w * self.weight_decay


class AdamW(Adam):
    """Adam whose weight decay shrinks the weights directly, instead of joining the gradient."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay)

    def _decayed(self, w: Value, g: Value, lr: float) -> tuple[Value, Value]:
        return w * (1 - lr * self.weight_decay), g


class RMSprop(Optimizer):
    """Steps divided by the root of a running mean of the gradient's square."""

    _joins_small_parameters = _divides_by_gradients = True

    def __init__(
        self,
        params: Params,
        lr: float = 0.01,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        momentum: float = 0.0,
        centered: bool = False,
    ) -> None:
        self.alpha, self.eps, self.weight_decay = alpha, eps, weight_decay
        self.momentum, self.centered = momentum, centered
        super().__init__(params, lr)

    def initial_state(self, parameter: Tensor) -> tuple[Value, Value, Value]:
        return _zeros(parameter), _zeros(parameter), _zeros(parameter)

    def update(self, w: Value, g: Value, state: Any, lr: float) -> tuple[Value, Any]:
        if self.weight_decay:
            g = g + w * self.weight_decay
        size, mean, velocity = state
        if self.centered:  # a running variance, in the form that rounding cannot make negative
            size = _running_size(size, (g - mean) * self.alpha**0.5, self.alpha)
            mean = mean * self.alpha + g * (1 - self.alpha)
        else:
            size = _running_size(size, g, self.alpha)
        change = g / (size + self.eps)
        if self.momentum:
            change = velocity = velocity * self.momentum + change
        return w - change * lr, (size, mean, velocity)
