"""Optimizers, with PyTorch's arithmetic."""

import functools
import math
import os
from collections.abc import Iterable
from typing import Any

import numpy as np

from tinygrad_it import Tensor
from tinygrad_it.core.modes import Variables, observing
from tinygrad_it.core.table import StandIn, Value


class Optimizer:
    """Subclasses say what to remember for each parameter, and how to move it."""

    epochs_done = 0  # counted by `fit`, so that a resumed run shuffles as the whole one would
    _compiled_steps: Any = None  # kept by `fit`, so that the next call need not compile again

    def __init__(self, params: Iterable[Tensor], lr: float) -> None:
        name = type(self).__name__
        self.params = distinct_tensors(name, params)
        if not any(parameter.requires_grad for parameter in self.params):
            raise ValueError(
                f"{name} got no parameters that require a gradient. Pass model.parameters(), and "
                "hold weights as nn.Parameter or as Tensors with requires_grad=True."
            )
        # Marks the gradients that it has used. Unlike id(self), it survives pickling.
        self._mark = int.from_bytes(os.urandom(7))
        self._variables = Variables(lr=0.0)
        self.lr = lr
        for i, parameter in enumerate(self.params):
            self._variables[i] = self.initial_state(parameter)

    @property
    def lr(self) -> float:
        """The learning rate. It can be changed at any time."""
        return self._variables.local()["lr"]

    @lr.setter
    def lr(self, lr: float) -> None:
        self._variables.local()["lr"] = lr if isinstance(lr, StandIn) else in_range("lr", lr)

    def initial_state(self, parameter: Tensor) -> Any:
        """What to remember for one parameter: an array, a float, or a tuple of those."""
        return ()

    def update(self, w: Value, g: Value, state: Any, lr: float) -> tuple[Value, Any]:
        """The new value of a parameter, and its new state. It may write to `state` only."""
        raise NotImplementedError

    def zero_grad(self) -> None:
        for parameter in self._local_params() if observing.get() else self.params:
            parameter._grad = None

    def step(self) -> None:
        """Move every parameter that has a gradient."""
        variables, params, me = self._variables, self.params, self._mark
        if observing.get():
            variables, params = variables.local(), self._local_params()
        lr, update, moved = variables["lr"], self.update, False
        # Gradients that an earlier step used, and that backward() has not replaced since, are left
        # over from a forgotten zero_grad(). They count only if there are no others.
        for reuse in (False, True):
            for i, p in enumerate(params):
                if p._grad is not None and (reuse or me not in p._grad_used_by):
                    if p._live is not None:
                        p._current()
                    old = p._value
                    new, variables[i] = update(old, p._grad, variables[i], lr)
                    # One np.float64 among the settings would otherwise widen a float32 model.
                    p._value = new if new.dtype is old.dtype else new.astype(old.dtype)
                    if p._live is not None:
                        p._live[...] = p._value
                    if not reuse:
                        p._grad_used_by += (me,)
                        moved = True
            if moved:
                break

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_compiled_steps"}

    def _local_params(self) -> list[Tensor]:
        return [p._local() for p in self.params]


class SGD(Optimizer):
    """Gradient descent, with classical momentum: each move repeats a share of the last one."""

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float,
        momentum: float = 0.0,
        *,
        weight_decay: float = 0.0,
    ) -> None:
        self.weight_decay = in_range("weight_decay", weight_decay)
        self.momentum = in_range("momentum", momentum)
        super().__init__(params, lr)

    def initial_state(self, parameter: Tensor) -> Value:
        return np.zeros(parameter.shape, parameter.dtype)

    def update(self, w: Value, g: Value, velocity: Value, lr: float) -> tuple[Value, Value]:
        if self.weight_decay:
            g = g + w * self.weight_decay
        momentum, rate = self.momentum, -lr
        if type(w) is np.ndarray:
            momentum, rate = _as_arrays(momentum, rate, w.dtype)
        if self.momentum:
            velocity *= momentum
            velocity += g
            g = velocity
        moved = g * rate
        moved += w
        return moved, velocity


@functools.lru_cache(16)
def _as_arrays(a: float, b: float, dtype: np.dtype[Any]) -> tuple[Value, Value]:
    """NumPy takes as long to convert a Python number as to multiply a small array by it."""
    return np.array(a, dtype), np.array(b, dtype)


class Inertia(Optimizer):
    """One-step inertia: w ← w + Δw + inertia · Δw′, where Δw = −lr · gradient.

    Δw′ is the previous step's Δw, so this remembers one gradient, where momentum remembers the
    whole previous move. The two differ from the third step on.
    """

    def __init__(self, params: Iterable[Tensor], lr: float, inertia: float = 0.9) -> None:
        self.inertia = in_range("inertia", inertia)
        super().__init__(params, lr)

    def initial_state(self, parameter: Tensor) -> Value:
        return np.zeros(parameter.shape, parameter.dtype)

    def update(self, w: Value, g: Value, previous: Value, lr: float) -> tuple[Value, Value]:
        change = g * -lr
        return w + change + previous * self.inertia, change


class Adam(Optimizer):
    """Steps scaled by running means of the gradient and of its square."""

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        self.weight_decay = in_range("weight_decay", weight_decay)
        if not isinstance(betas, tuple | list) or len(betas) != 2:
            raise ValueError(f"betas must be a pair, such as (0.9, 0.999), not {betas!r}.")
        self.betas = tuple(in_range("each of betas", beta, below=1) for beta in betas)
        self.eps = in_range("eps", eps)
        super().__init__(params, lr)

    def initial_state(self, parameter: Tensor) -> tuple[Value, Value, float]:
        mean, square = (np.zeros(parameter.shape, parameter.dtype) for _ in range(2))
        return mean, square, 0.0

    def update(self, w: Value, g: Value, state: Any, lr: float) -> tuple[Value, Any]:
        if self.weight_decay:
            w, g = self._decayed(w, g, lr)
        beta1, beta2 = self.betas
        mean, square, steps = state
        mean += (g - mean) * (1 - beta1)
        square += (g * g - square) * (1 - beta2)
        steps = steps + 1
        # Both means start at 0, so early on they are too small by these factors.
        short1, short2 = 1 - beta1**steps, (1 - beta2**steps) ** 0.5
        change = mean * (-lr * short2 / short1) / (np.sqrt(square) + self.eps * short2)
        return change + w, (mean, square, steps)

    def _decayed(self, w: Value, g: Value, lr: float) -> tuple[Value, Value]:
        return w, g + w * self.weight_decay


class AdamW(Adam):
    """Adam whose weight decay shrinks the weights directly, instead of joining the gradient."""

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay)

    def _decayed(self, w: Value, g: Value, lr: float) -> tuple[Value, Value]:
        return w * (1 - lr * self.weight_decay), g


def distinct_tensors(caller: str, params: Iterable[Tensor]) -> list[Tensor]:
    """`params` as a list, in which a shared parameter appears once."""
    if isinstance(params, Tensor) or hasattr(params, "parameters"):
        raise TypeError(f"{caller} takes a list of tensors: pass model.parameters() or [tensor].")
    listed = list(params.values() if isinstance(params, dict) else params)
    for parameter in listed:
        if not isinstance(parameter, Tensor):
            raise TypeError(f"{caller} can only update Tensors, not {type(parameter).__name__}.")
    return list(dict.fromkeys(listed))


def in_range(name: str, value: Any, below: float = math.inf) -> float:
    """`value` as a float, checked to be at least 0 and less than `below`."""
    if not hasattr(value, "__float__") or not 0 <= float(value) < below:
        limit = "finite" if below == math.inf else f"less than {below}"
        raise ValueError(f"{name} must be a number, at least 0 and {limit}, not {value!r}.")
    return float(value)
