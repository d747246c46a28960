"""Neural networks on the `tinygrad_it` engine."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from tinygrad_it.randomness import manual_seed

from . import init, kernels  # noqa: F401 (kernels attaches itself)
from .layers.activations import (
    GELU,
    LeakyReLU,
    LogSoftmax,
    ReLU,
    Sigmoid,
    SiLU,
    Softmax,
    Softplus,
    Tanh,
)
from .layers.containers import MLP, ModuleDict, ModuleList, Sequential
from .layers.dropout import Dropout, Dropout2d, dropout
from .layers.linear import Linear, linear
from .layers.shapes import Flatten, Identity
from .losses import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    cross_entropy,
    huber_loss,
    l1_loss,
    mse_loss,
    nll_loss,
)
from .module import Module, Parameter
from .training.clipping import clip_grad_norm, clip_grad_value
from .training.optimizer import Optimizer
from .training.optimizers import SGD, Adam, AdamW, Inertia, RMSprop

__all__ = [
    "GELU",
    "GRU",
    "LSTM",
    "MLP",
    "RNN",
    "SGD",
    "Adam",
    "AdamW",
    "AdaptiveAvgPool2d",
    "AvgPool2d",
    "BCELoss",
    "BCEWithLogitsLoss",
    "BatchNorm1d",
    "BatchNorm2d",
    "Conv1d",
    "Conv2d",
    "ConvTranspose2d",
    "ConvergenceWarning",
    "CosineAnnealingLR",
    "CrossEntropyLoss",
    "DivergenceError",
    "Dropout",
    "Dropout2d",
    "Embedding",
    "Flatten",
    "History",
    "HuberLoss",
    "Identity",
    "Inertia",
    "L1Loss",
    "LSTMCell",
    "LambdaLR",
    "LayerNorm",
    "LeakyReLU",
    "Linear",
    "LogSoftmax",
    "MSELoss",
    "MaxPool2d",
    "Module",
    "ModuleDict",
    "ModuleList",
    "MultiheadAttention",
    "NLLLoss",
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
    "Softmax",
    "Softplus",
    "StepLR",
    "Tanh",
    "TransformerEncoder",
    "TransformerEncoderLayer",
    "avg_pool2d",
    "batches",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "clip_grad_norm",
    "clip_grad_value",
    "conv2d",
    "cross_entropy",
    "dropout",
    "fit",
    "huber_loss",
    "init",
    "l1_loss",
    "linear",
    "load",
    "manual_seed",
    "max_pool2d",
    "mse_loss",
    "nll_loss",
    "novikoff_bound",
    "one_hot",
    "predict",
    "save",
    "scaled_dot_product_attention",
    "watch",
]

# Pickles of release 0.1.0 look for its names in these modules.
for _old in ("activations", "blocks", "convolution", "novikoff", "optimizers"):
    sys.modules[f"{__name__}.{_old}"] = sys.modules[__name__]

# For names that someone coming from PyTorch tries.
_INSTEAD = {
    **dict.fromkeys(("DataLoader", "TensorDataset"), "nn.batches(X, y, batch_size=...)"),
    "Transformer": "TransformerEncoder, with is_causal=True for a square subsequent mask",
    "lr_scheduler": "nn.StepLR and the other schedulers, which are in nn itself",
    "pad": "np.pad, which takes (before, after) for every axis, from the first",
    "utils": "nn.clip_grad_norm for clip_grad_norm_; for sequences, np.pad and a mask",
    "ParameterList": "a plain list",
    "functional": "the activations of tinygrad_it, and the functions of nn",
}

# What many programs never use is imported on first use.
_LATER = {
    "layers.attention": "MultiheadAttention scaled_dot_product_attention",
    "layers.convolution": "Conv1d Conv2d ConvTranspose2d conv2d",
    "layers.embedding": "Embedding one_hot",
    "layers.losses": "BCELoss BCEWithLogitsLoss CrossEntropyLoss HuberLoss L1Loss MSELoss NLLLoss",
    "layers.normalization": "BatchNorm1d BatchNorm2d LayerNorm",
    "layers.pooling": "AdaptiveAvgPool2d AvgPool2d MaxPool2d avg_pool2d max_pool2d",
    "layers.recurrent": "GRU LSTM RNN LSTMCell",
    "layers.transformer": "TransformerEncoder TransformerEncoderLayer",
    "perceptron": "ConvergenceWarning NovikoffBound Perceptron novikoff_bound",
    "training.fitting": "DivergenceError History fit",
    "training.checkpoints": "load save",
    "training.data": "batches predict",
    "training.schedulers": "CosineAnnealingLR LambdaLR ReduceLROnPlateau StepLR",
    "watching": "watch",
}

if TYPE_CHECKING:
    from . import plots as plots
    from .layers.attention import MultiheadAttention, scaled_dot_product_attention
    from .layers.convolution import Conv1d, Conv2d, ConvTranspose2d, conv2d
    from .layers.embedding import Embedding, one_hot
    from .layers.losses import (
        BCELoss,
        BCEWithLogitsLoss,
        CrossEntropyLoss,
        HuberLoss,
        L1Loss,
        MSELoss,
        NLLLoss,
    )
    from .layers.normalization import BatchNorm1d, BatchNorm2d, LayerNorm
    from .layers.pooling import AdaptiveAvgPool2d, AvgPool2d, MaxPool2d, avg_pool2d, max_pool2d
    from .layers.recurrent import GRU, LSTM, RNN, LSTMCell
    from .layers.transformer import TransformerEncoder, TransformerEncoderLayer
    from .perceptron import ConvergenceWarning, NovikoffBound, Perceptron, novikoff_bound
    from .plots import *  # noqa: F403
    from .training.checkpoints import load, save
    from .training.data import batches, predict
    from .training.fitting import DivergenceError, History, fit
    from .training.schedulers import CosineAnnealingLR, LambdaLR, ReduceLROnPlateau, StepLR
    from .watching import watch
else:

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})

    def __getattr__(name: str) -> Any:
        for module, names in _LATER.items():
            if name in names.split():
                globals()[name] = getattr(importlib.import_module(f".{module}", __name__), name)
                return globals()[name]
        if name == "plots" or name.startswith(("plot_", "animate_")):
            plots = importlib.import_module(".plots", __name__)
            return plots if name == "plots" else getattr(plots, name)
        hint = f": use {_INSTEAD[name]}" if name in _INSTEAD else ""
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}{hint}")
