"""Optimizers, with PyTorch's arithmetic."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tinygrad_it.arraylike.arrays import frozen, read_only
from tinygrad_it.core.table import StandIn, Value
from tinygrad_it.modes import Variables
from tinygrad_it.tensors import Tensor, set_value, value_of
from tinygrad_it.tensors.gradients import LOCK, User, clear_gradients, due
from tinygrad_it.trees import tree_map

from ..checks import in_range
from ..kernels.dense import operands


class Optimizer(User):
    """Subclasses say what to remember for each parameter, and how to move it."""

    params: list[Tensor]
    epochs_done = 0  # counted by `fit`, so that a resumed run shuffles as the whole one would
    _compiled_steps: Any = None  # kept by `fit`, so that the next call need not compile again

    def __init__(self, params: Iterable[Tensor], lr: float) -> None:
        name = type(self).__name__
        super().__init__(distinct_tensors(name, params))
        if not any(parameter.requires_grad for parameter in self.params):
            raise ValueError(
                f"{name} got no parameters that require a gradient. Pass model.parameters(), and "
                "hold weights as nn.Parameter or as Tensors with requires_grad=True."
            )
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

    def __init_subclass__(cls) -> None:
        # The built-in updates write to nothing, so they can be given the real arrays.
        cls._update = cls.update if cls.update.__module__ == __name__ else Optimizer._guarded_update

    def _guarded_update(self, w: Value, g: Value, state: Any, lr: float) -> tuple[Value, Any]:
        copy = tree_map(lambda x: x if np.isscalar(x) else x.copy(), state)
        new, state = self.update(read_only(w), read_only(g), copy, lr)
        if np.shape(new) != w.shape:
            raise ValueError(
                f"update() turned a parameter of shape {w.shape} into {np.shape(new)}."
            )
        return frozen(new), tree_map(lambda x: x if np.isscalar(x) else x.copy(), state)

    _update = _guarded_update

    def initial_state(self, parameter: Tensor) -> Any:
        """What to remember for one parameter: an array, a float, or a tuple of those."""
        return ()

    def update(self, w: Value, g: Value, state: Any, lr: float) -> tuple[Value, Any]:
        """The new value of a parameter, and its new state. It may write to `state` only."""
        raise NotImplementedError

    def zero_grad(self) -> None:
        clear_gradients(self.params)

    def step(self) -> None:
        """Move every parameter that has a gradient. Whatever interrupts it, all or none move."""
        variables = self._variables.local()
        with LOCK:
            moves = []
            for i, parameter, g in due(self.params, self):
                old = value_of(parameter)
                new, state = self._update(old, g, variables[i], variables["lr"])
                # One np.float64 among the settings would otherwise widen a float32 model.
                moves.append(
                    (i, parameter, new if new.dtype == old.dtype else new.astype(old.dtype), state)
                )
            try:
                self._make(moves, variables)
            except BaseException:  # Ctrl-C. Making a move twice does no harm
                self._make(moves, variables)
                raise

    def _make(self, moves: Sequence[tuple[int, Tensor, Value, Any]], variables: Variables) -> None:
        for i, parameter, new, state in moves:
            variables[i] = state
            set_value(parameter, new)
            self._use_up(parameter)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_compiled_steps"}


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
        momentum, rate = operands(w, self.momentum, -lr)
        if self.momentum:
            velocity = velocity * momentum
            velocity += g
            g = velocity
        moved = g * rate
        moved += w
        return moved, velocity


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
        mean = mean + (g - mean) * (1 - beta1)
        square = square + (g * g - square) * (1 - beta2)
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
