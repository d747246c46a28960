"""Vectors for whole numbers: learnt ones, and one-hot ones."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

import tinygrad_it as ti
from tinygrad_it.arraylike.arrays import as_data
from tinygrad_it.core.rules import where
from tinygrad_it.core.table import Value
from tinygrad_it.ops.checks import within
from tinygrad_it.randomness import generator
from tinygrad_it.tensors import value_of

from ..checks import Seed, whole_number
from ..module import Module, Parameter
from ..ops import losses
from ..state.uncalled import NO_RESET
from .keywords import formerly, of_weight


class Embedding(Module):
    """A learnt vector for each whole number below `num_embeddings`.

    That of `padding_idx` starts as zeros, and gets no gradient.
    """

    padding_idx: int | None = None  # pickles of release 0.1.0 have none
    reset_parameters = NO_RESET
    _lacks = {"max_norm": None, "scale_grad_by_freq": False}  # noqa: RUF012

    @formerly(n_items="num_embeddings", size="embedding_dim")
    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        rng: Seed = None,
        dtype: DTypeLike = np.float64,
    ) -> None:
        n = whole_number("num_embeddings", num_embeddings)
        vectors = generator(rng).standard_normal((n, whole_number("embedding_dim", embedding_dim)))
        if padding_idx is not None:
            if whole_number("padding_idx", padding_idx, -n) >= n:
                raise ValueError(f"padding_idx={padding_idx} must be below num_embeddings={n}.")
            self.padding_idx = padding_idx % n
            vectors[padding_idx] = 0
        self.weight = Parameter(vectors, dtype=dtype)

    num_embeddings = of_weight(lambda self: self.weight.shape[0])
    embedding_dim = of_weight(lambda self: self.weight.shape[1])

    def forward(self, items: Any) -> ti.Tensor:
        items = _below(len(self.weight), items, self._label(), "make the layer larger")
        vectors = self.weight[items]
        if self.padding_idx is None:
            return vectors
        is_padding = items == range(len(self.weight))[self.padding_idx]
        return where(is_padding[..., None], vectors.detach(), vectors)

    def extra_repr(self) -> str:
        padding = f", padding_idx={self.padding_idx}" * (self.padding_idx is not None)
        return ", ".join(map(str, self.weight.shape)) + padding


def one_hot(tensor: Any, num_classes: int = -1) -> ti.Tensor:
    """Integers along a new last axis: 1 at each label, 0 elsewhere. -1 classes are just enough."""
    if num_classes == -1:
        num_classes = max(int(as_data(value_of(tensor)).max()), 0) + 1
    n = whole_number("num_classes", num_classes)
    labels = _below(n, tensor, f"one_hot with {n} classes", "raise num_classes")
    return ti.Tensor(losses.one_hot(labels, classes=n, dtype=np.dtype(np.int64)))


def _below(n: int, items: Any, taker: str, fix: str) -> Value:
    """`items` as integers, checked to lie from 0 to `n - 1`."""
    items = items.numpy() if isinstance(items, ti.Tensor) else as_data(items)
    if items.dtype.kind == "f" and n - 1 > 2 ** (np.finfo(items.dtype).nmant + 1):
        raise TypeError(
            f"{taker} got items as {items.dtype}, which rounds numbers that large. Pass them to "
            "the model as integers, apart from its other inputs."
        )
    message = (
        f"{taker} takes whole numbers from 0 to {n - 1}, but input{{position}} is {{value}}. "
        f"Renumber the items, or {fix}."
    )
    items = within(items, low=0, high=n - 1, whole=True, message=message)
    return items if items.dtype.kind == "i" else items.astype(int)
