"""Neural networks on the `tinygrad_it` engine."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from tinygrad_it.randomness import manual_seed

from . import kernels  # noqa: F401 (attaches them)
from .layers.activations import GELU, ReLU, Sigmoid, SiLU, Softplus, Tanh
from .layers.containers import MLP, Sequential
from .layers.convolution import Conv2d, Flatten, MaxPool2d
from .layers.dropout import Dropout
from .layers.embedding import Embedding
from .layers.linear import Linear
from .layers.normalization import LayerNorm
from .losses import binary_cross_entropy_with_logits, cross_entropy, mse_loss
from .module import Module, Parameter
from .perceptron import ConvergenceWarning, NovikoffBound, Perceptron, novikoff_bound
from .training import DivergenceError, History, fit
from .training.checkpoints import load, save
from .training.clipping import clip_grad_norm, clip_grad_value
from .training.data import batches, predict
from .training.optimizer import Optimizer
from .training.optimizers import SGD, Adam, AdamW, Inertia, RMSprop
from .training.schedulers import CosineAnnealingLR, LambdaLR, ReduceLROnPlateau, StepLR

__all__ = [
    "GELU",
    "MLP",
    "SGD",
    "Adam",
    "AdamW",
    "Conv2d",
    "ConvergenceWarning",
    "CosineAnnealingLR",
    "DivergenceError",
    "Dropout",
    "Embedding",
    "Flatten",
    "History",
    "Inertia",
    "LambdaLR",
    "LayerNorm",
    "Linear",
    "MaxPool2d",
    "Module",
    "NovikoffBound",
    "Optimizer",
    "Parameter",
    "Perceptron",
    "RMSprop",
    "ReLU",
    "ReduceLROnPlateau",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "Softplus",
    "StepLR",
    "Tanh",
    "batches",
    "binary_cross_entropy_with_logits",
    "clip_grad_norm",
    "clip_grad_value",
    "cross_entropy",
    "fit",
    "load",
    "manual_seed",
    "mse_loss",
    "novikoff_bound",
    "predict",
    "save",
]

# Pickles of release 0.1.0 look for its names in these modules.
for _old in ("activations", "blocks", "convolution", "novikoff", "optimizers"):
    sys.modules[f"{__name__}.{_old}"] = sys.modules[__name__]

# For names that someone coming from PyTorch tries.
_INSTEAD = {
    "AvgPool2d": "x.reshape(n, channels, height // 2, 2, width // 2, 2).mean((3, 5))",
    "BCEWithLogitsLoss": "the function nn.binary_cross_entropy_with_logits",
    "CrossEntropyLoss": "the function nn.cross_entropy",
    "LeakyReLU": "lambda x: np.maximum(x, 0.01 * x)",
    "MSELoss": "the function nn.mse_loss",
    "ModuleDict": "a plain dict",
    "ModuleList": "a plain list",
    "ParameterList": "a plain list",
    "Softmax": "the function tinygrad_it.softmax, but give nn.cross_entropy the logits",
    "functional": "the activations of tinygrad_it, and the losses of nn",
}

if TYPE_CHECKING:
    from . import plots as plots
    from .plots import *  # noqa: F403
else:

    def __getattr__(name: str) -> Any:
        """`nn.plots`, and the names in it, are imported on first use."""
        if name == "plots" or name.startswith(("plot_", "animate_")):
            plots = importlib.import_module(".plots", __name__)
            return plots if name == "plots" else getattr(plots, name)
        hint = f". Use {_INSTEAD[name]}" if name in _INSTEAD else ""
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}{hint}")
