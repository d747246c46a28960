"""The losses as modules, which remember their options."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import numpy as np

import tinygrad_it as ti
from tinygrad_it.tensors import leave_graph

from .. import losses
from ..checks import in_class_order, unlabelled
from ..module import Module

_ARRAYS = ("weight", "pos_weight")


class Loss(Module):
    """`Loss(**options)(prediction, target)` is `function(prediction, target, **options)`."""

    function: ClassVar[Callable[..., ti.Tensor]]
    _options: ClassVar[inspect.Signature]

    def __init_subclass__(cls, function: Callable[..., ti.Tensor] | None = None) -> None:
        super().__init_subclass__()
        if function:
            options = list(inspect.signature(function).parameters.values())[2:]
            if any(option.name == "weight" for option in options):  # PyTorch takes it first
                options = [option.replace(kind=option.KEYWORD_ONLY) for option in options]
                options.sort(key=lambda option: option.name != "weight")
                options[0] = options[0].replace(kind=options[0].POSITIONAL_OR_KEYWORD)
            cls.function, cls.__doc__ = staticmethod(function), function.__doc__
            cls._options = inspect.Signature(options)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        options = self._options.bind(*args, **kwargs)
        options.apply_defaults()
        for name, value in options.arguments.items():
            setattr(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        is_buffer = name in _ARRAYS and name in self._options.parameters
        if not is_buffer or (name in vars(self) and isinstance(value, ti.Tensor)):
            return super().__setattr__(name, value)
        if isinstance(value, ti.Tensor):  # a buffer is a constant
            function = type(self).function.__name__
            leave_graph(value, f"{type(self).__name__}({name}=t), unlike nn.{function},")
        value = in_class_order(value) if isinstance(self, _OfClasses) else unlabelled(value, name)
        self.register_buffer(name, value, name not in self.not_saved)

    def forward(self, prediction: Any, target: Any) -> ti.Tensor:
        options = {name: getattr(self, name) for name in self._options.parameters}
        return type(self).function(prediction, target, **options)

    def extra_repr(self) -> str:
        options = [x for x in self._options.parameters.values() if x.name not in _ARRAYS]
        changed = [x.name for x in options if getattr(self, x.name) != x.default]
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in changed)


class MSELoss(Loss, function=losses.mse_loss): ...


class L1Loss(Loss, function=losses.l1_loss): ...


class HuberLoss(Loss, function=losses.huber_loss): ...


class BCELoss(Loss, function=losses.binary_cross_entropy): ...


class BCEWithLogitsLoss(Loss, function=losses.binary_cross_entropy_with_logits): ...


class _OfClasses(Loss):
    """PyTorch's modules of these names take axis 1 for the classes, and ours the last."""

    def forward(self, prediction: Any, target: Any) -> ti.Tensor:
        shape = np.shape(prediction)
        if len(shape) > 2 and np.shape(target) in (shape, shape[:1] + shape[2:]):
            raise ValueError(
                f"with scores of shape {shape} and a target of shape {np.shape(target)}, axis 1 "
                "may hold the classes. Put them last and flatten: scores.reshape(-1, classes)."
            )
        return super().forward(prediction, target)


class CrossEntropyLoss(_OfClasses, function=losses.cross_entropy): ...


class NLLLoss(_OfClasses, function=losses.nll_loss): ...


def function_of(loss: Any) -> Any:
    """The function behind one of these modules or a `partial`. Any other loss is its own."""
    if isinstance(loss, Loss) and type(loss).forward.__module__ == __name__:
        return loss.function
    return loss.func if isinstance(loss, partial) and not loss.args else loss


def option_of(loss: Any, name: str, default: Any = None) -> Any:
    is_partial = isinstance(loss, partial)
    return loss.keywords.get(name, default) if is_partial else getattr(loss, name, default)
