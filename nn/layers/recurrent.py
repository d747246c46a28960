"""Recurrent layers. Each scans a step along the sequence. The LSTM's is in `ops/recurrent.py`."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

import tinygrad_it as ti
from tinygrad_it.core.table import Value
from tinygrad_it.ops.operands import picked
from tinygrad_it.randomness import generator

from ..checks import Seed, in_dtype, whole_number
from ..module import Module, Parameter
from ..ops.dense import affine
from ..ops.recurrent import lstm, lstm_step
from ..state.uncalled import NO_RESET
from .dropout import Dropout, rate_of

State = tuple[Value, ...]  # the hidden state, and for an LSTM the cell too
Weights = list[Value]
_WEIGHTS = "weight_ih", "weight_hh", "bias_ih", "bias_hh"


class Recurrent(Module):
    """`output, last = layer(x, first)`, for `x` of shape (steps, examples, input_size).

    The states `first` and `last` have shape (layers * directions, examples, hidden_size). `first`
    is zero by default. `output` has the last layer's hidden state at every step.
    """

    gates = 1  # how many blocks of `hidden_size` rows each weight has
    states = 1
    dropout = rate_of("_between")
    reset_parameters = NO_RESET
    _lacks = {"proj_size": 0}  # noqa: RUF012

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        rng: Seed = None,
        dtype: DTypeLike = np.float64,
    ) -> None:
        self.input_size = whole_number("input_size", input_size)
        self.hidden_size = whole_number("hidden_size", hidden_size)
        self.num_layers = whole_number("num_layers", num_layers)
        self.bias, self.batch_first, self.bidirectional = bias, batch_first, bidirectional
        numbers, rows, limit = generator(rng), self.gates * hidden_size, hidden_size**-0.5
        for layer in range(num_layers):
            n_in = hidden_size * len(self._directions(0)) if layer else input_size
            shapes: dict[str, Any] = {"weight_ih": (rows, n_in), "weight_hh": (rows, hidden_size)}
            shapes |= {"bias_ih": rows, "bias_hh": rows} if bias else {}
            for suffix in self._directions(layer):
                for name, shape in shapes.items():
                    weight = Parameter(numbers.uniform(-limit, limit, shape), dtype=dtype)
                    setattr(self, name + suffix, weight)
        self._between = Dropout(dropout, rng=None if rng is None else numbers) if dropout else None

    def step(self, from_input: Value, from_hidden: Value, state: State) -> State:
        """The next state, given the affine maps of this step's input and of the hidden state."""
        raise NotImplementedError

    def forward(self, x: Any, hx: Any = None) -> tuple[ti.Tensor, Any]:
        x = self._checked(x)
        first, last = self._first_states(x, hx), list[State]()
        swapped = self.batch_first and x.ndim == 3
        x = x.swapaxes(0, 1) if swapped else x
        for layer in range(self.num_layers):
            x = self._between(x) if layer and self._between else x
            outputs = []
            for suffix in self._directions(layer):
                weights = [getattr(self, name + suffix, None) for name in _WEIGHTS]
                weights[2:] = weights[2:] if self.bias else [None, None]
                state, backward = tuple(part[len(last)] for part in first), "reverse" in suffix
                state, output = self._sweep(x[::-1] if backward else x, state, weights)
                last.append(state)
                outputs.append(output[::-1] if backward else output)
            x = np.concatenate(outputs, -1) if self.bidirectional else outputs[0]
        hx = tuple(np.stack(parts) for parts in zip(*last, strict=True))
        return x.swapaxes(0, 1) if swapped else x, hx if self.states > 1 else hx[0]

    def _sweep(self, x: Value, state: State, weights: Weights) -> tuple[State, Value]:
        """One layer, from the first step to the last."""
        weight_ih, weight_hh, bias_ih, bias_hh = weights

        def turn(state: State, from_input: Value) -> tuple[State, Value]:
            state = self.step(from_input, affine(state[0], weight_hh, bias_hh), state)
            return state, state[0]

        # The inputs do not wait for the state, so one product serves all the steps.
        return ti.scan(turn, state, affine(x, weight_ih, bias_ih))

    def _directions(self, layer: int) -> list[str]:
        """How the names of a layer's weights end."""
        return [f"_l{layer}", f"_l{layer}_reverse"][: 1 + self.bidirectional]

    def _checked(self, x: Any) -> Value:
        x = in_dtype(x, vars(self)["weight_ih_l0"].dtype)
        if x.ndim not in (2, 3) or x.shape[-1] != self.input_size or not x.size:
            axes = "examples, steps" if self.batch_first else "steps, examples"
            raise ValueError(
                f"{self._label()} needs shape ({axes}, {self.input_size}), with at least one of "
                f"each, or (steps, {self.input_size}) for one example, not {x.shape}. Reshape the "
                "input, or pass token numbers through an Embedding first."
            )
        return x

    def _first_states(self, x: Value, hx: Any) -> State:
        examples = x.shape[:-2] if self.batch_first else x.shape[1:-1]
        shape = (self.num_layers * len(self._directions(0)), *examples, self.hidden_size)
        if hx is None:
            return (np.zeros(shape, x.dtype),) * self.states
        parts = hx if self.states > 1 and isinstance(hx, tuple | list) else [hx]
        first = tuple(in_dtype(part, x.dtype) for part in parts)
        if (shapes := [part.shape for part in first]) != [shape] * self.states:
            needed = "a pair (h, c), each" if self.states > 1 else "a hidden state"
            raise ValueError(
                f"for an input of shape {x.shape}, {self._label()} needs {needed} of shape "
                f"{shape}, not {' and '.join(map(str, shapes))}. The axes are (layers * "
                "directions, examples, hidden_size), even with batch_first. Pass None for zeros."
            )
        return first

    def extra_repr(self) -> str:
        defaults = {"num_layers": 1, "nonlinearity": "tanh", "bias": True}
        defaults |= {"batch_first": False, "dropout": 0, "bidirectional": False}
        changed = [name for name, usual in defaults.items() if getattr(self, name, usual) != usual]
        settings = [f"{name}={getattr(self, name)!r}" for name in changed]
        return ", ".join([str(self.input_size), str(self.hidden_size), *settings])


class RNN(Recurrent):
    """Elman's network: a tanh or a ReLU of the input and the last hidden state."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(input_size, hidden_size, num_layers, *args, **kwargs)
        self.nonlinearity = nonlinearity

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "nonlinearity" and value not in ("tanh", "relu"):
            raise ValueError(f'nonlinearity must be "tanh" or "relu", not {value!r}.')
        super().__setattr__(name, value)

    def step(self, from_input: Value, from_hidden: Value, state: State) -> State:
        total = from_input + from_hidden
        return (np.tanh(total) if self.nonlinearity == "tanh" else ti.relu(total),)


class GRU(Recurrent):
    """A gated recurrent unit: an update gate chooses between the old state and a new one."""

    gates = 3

    def step(self, from_input: Value, from_hidden: Value, state: State) -> State:
        x, h = np.split(from_input, 3, -1), np.split(from_hidden, 3, -1)
        reset, update = ti.sigmoid(x[0] + h[0]), ti.sigmoid(x[1] + h[1])
        new = np.tanh(x[2] + reset * h[2])
        return (new + update * (state[0] - new),)


class LSTM(Recurrent):
    """Long short-term memory. Its state is a pair: the hidden state, and a cell behind gates."""

    gates, states = 4, 2

    def _sweep(self, x: Value, state: State, weights: Weights) -> tuple[State, Value]:
        weight_ih, weight_hh, bias_ih, bias_hh = weights
        from_inputs = affine(x, weight_ih, None if bias_ih is None else bias_ih + bias_hh)
        states = lstm(from_inputs, np.stack(state), weight_hh)
        return (picked(states, (0, -1)), picked(states, (1, -1))), picked(states, 0)


class LSTMCell(Module):
    """One step of an LSTM, for a loop of your own: `h, c = cell(x, (h, c))`."""

    reset_parameters = NO_RESET

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        *,
        rng: Seed = None,
        dtype: DTypeLike = np.float64,
    ) -> None:
        whole = vars(LSTM(input_size, hidden_size, bias=bias, rng=rng, dtype=dtype))
        self.input_size, self.hidden_size = input_size, hidden_size
        self.weight_ih, self.weight_hh = whole["weight_ih_l0"], whole["weight_hh_l0"]
        self.bias_ih, self.bias_hh = whole.get("bias_ih_l0"), whole.get("bias_hh_l0")

    def forward(self, x: Any, hx: Any = None) -> tuple[ti.Tensor, ti.Tensor]:
        x = in_dtype(x, self.weight_ih.dtype)
        shape = (*x.shape[:-1], self.hidden_size)
        state = [in_dtype(part, x.dtype) for part in ([np.zeros(shape)] * 2 if hx is None else hx)]
        shapes = [part.shape for part in state]
        if x.shape[-1:] != (self.input_size,) or shapes != [shape] * 2:
            raise ValueError(
                f"{self._label()} needs an input (examples, {self.input_size}) and a pair (h, c), "
                f"each (examples, {self.hidden_size}), not {x.shape} and {shapes}."
            )
        total = affine(x, self.weight_ih, self.bias_ih)
        return lstm_step(total + affine(state[0], self.weight_hh, self.bias_hh), state[1])

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}" + ", bias=False" * (self.bias_ih is None)
