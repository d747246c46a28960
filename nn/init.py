"""Ways to set starting weights. Each writes into the Tensor that it is given, and returns it."""

import math
import sys
from typing import Any, TypeVar

import numpy as np

import tinygrad_it as ti
from tinygrad_it.randomness import Seed, generator
from tinygrad_it.tensors import value_of, viewed
from tinygrad_it.tensors.stores import refuse_argument

from .state.members import is_parameter, is_result

T = TypeVar("T", ti.Tensor, np.ndarray[Any, Any])  # an array, such as `weight.data`


def constant_(tensor: T, val: Any) -> T:
    refuse_argument(val, "nn.init")
    is_part = isinstance(tensor, ti.Tensor) and is_parameter(viewed(tensor))
    if _is_temporary(tensor) or (is_result(tensor) and not is_part):
        raise TypeError(
            "nn.init got a temporary copy, as .detach(), an element or a list of indices gives, so "
            "the write would be lost. Pass the weight or a slice, or write weight.data[i] = v."
        )
    place: Any = tensor.data if is_part else tensor
    with ti.no_grad():
        place[...] = value_of(val)
    return tensor


def _is_temporary(tensor: Any) -> bool:
    """Whether it is a copy that looks like a view, made within the user's call."""
    code, offset = getattr(tensor, "_copied_at", None) or (None, 0)
    frame = sys._getframe()
    while frame.f_globals is globals() and frame.f_back:
        frame = frame.f_back
    if code is not frame.f_code or offset >= frame.f_lasti:
        return False
    starts = [(line or 0, column or 0) for line, _, column, _ in frame.f_code.co_positions()]
    return starts[offset // 2] > starts[frame.f_lasti // 2]


def zeros_(tensor: T) -> T:
    return constant_(tensor, 0)


def ones_(tensor: T) -> T:
    return constant_(tensor, 1)


def uniform_(tensor: T, a: float = 0.0, b: float = 1.0, *, rng: Seed = None) -> T:
    return constant_(tensor, generator(rng).uniform(a, b, tensor.shape))


def normal_(tensor: T, mean: float = 0.0, std: float = 1.0, *, rng: Seed = None) -> T:
    return constant_(tensor, generator(rng).normal(mean, std, tensor.shape))


def xavier_uniform_(tensor: T, gain: float = 1.0, *, rng: Seed = None) -> T:
    """Uniform, with variance `gain**2` over the mean of the fan-in and the fan-out."""
    limit = math.sqrt(3) * _xavier_std(tensor.shape, gain)
    return uniform_(tensor, -limit, limit, rng=rng)


def xavier_normal_(tensor: T, gain: float = 1.0, *, rng: Seed = None) -> T:
    """Normal, with variance `gain**2` over the mean of the fan-in and the fan-out."""
    return normal_(tensor, 0, _xavier_std(tensor.shape, gain), rng=rng)


def kaiming_uniform_(
    tensor: T,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    *,
    rng: Seed = None,
) -> T:
    """Uniform, with variance `gain**2 / fan`. `a` is the negative slope of a leaky ReLU."""
    limit = math.sqrt(3) * _kaiming_std(tensor.shape, mode, calculate_gain(nonlinearity, a))
    return uniform_(tensor, -limit, limit, rng=rng)


def kaiming_normal_(
    tensor: T,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    *,
    rng: Seed = None,
) -> T:
    """Normal, with variance `gain**2 / fan`. `a` is the negative slope of a leaky ReLU."""
    std = _kaiming_std(tensor.shape, mode, calculate_gain(nonlinearity, a))
    return normal_(tensor, 0, std, rng=rng)


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """How much larger weights must be, for the signal to keep its size through `nonlinearity`."""
    slope = 0.01 if param is None else param
    gains = dict.fromkeys(("linear", "conv2d", "conv_transpose2d", "sigmoid"), 1.0)
    gains |= {"tanh": 5 / 3, "relu": math.sqrt(2), "leaky_relu": math.sqrt(2 / (1 + slope**2))}
    if nonlinearity not in gains:
        raise ValueError(f"unknown nonlinearity {nonlinearity!r}. Pass one of {list(gains)}.")
    return gains[nonlinearity]


def _fans(shape: tuple[int, ...]) -> dict[str, int]:
    """How many inputs each output has, and how many outputs each input has."""
    if len(shape) < 2:
        raise ValueError(
            f"this scheme needs a weight of shape (outputs, inputs, ...), not {shape}. For a bias, "
            "use nn.init.zeros_."
        )
    window = math.prod(shape[2:])
    return {"fan_in": shape[1] * window, "fan_out": shape[0] * window}


def _xavier_std(shape: tuple[int, ...], gain: float) -> float:
    return gain * math.sqrt(2 / sum(_fans(shape).values()))


def _kaiming_std(shape: tuple[int, ...], mode: str, gain: float) -> float:
    if mode not in (fans := _fans(shape)):
        raise ValueError(f'mode must be "fan_in" or "fan_out", not {mode!r}.')
    return gain / math.sqrt(fans[mode])
