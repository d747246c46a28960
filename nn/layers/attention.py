"""Attention: each query takes a mean of the values, weighted by how well their keys match it."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

import tinygrad_it as ti
from tinygrad_it.arraylike.arrays import as_data
from tinygrad_it.core.rules import keep
from tinygrad_it.core.table import Value
from tinygrad_it.ops.operands import as_floats, permuted, reshaped
from tinygrad_it.randomness import generator, shared_stream

from .. import init
from ..checks import Seed, broadcasts_to, in_dtype, whole_number
from ..module import Module, Parameter
from ..ops.dense import affine
from ..state.uncalled import NO_RESET
from .dropout import Dropout, dropped, rate_of
from .linear import Linear


def scaled_dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
) -> Any:
    """`softmax(query @ key.mT / sqrt(size)) @ value`, for shapes (..., positions, size).

    `attn_mask` is True where a query may look, or holds numbers to add to the scores. With
    `is_causal`, a query sees no later key. One that may look nowhere gets zeros.
    """
    query, key, value = map(as_floats, (query, key, value))
    has_positions = min(query.ndim, key.ndim, value.ndim) >= 2
    if not has_positions or query.shape[-1] != key.shape[-1] or key.shape[-2] != value.shape[-2]:
        raise ValueError(
            "attention needs a query (..., queries, size), a key (..., keys, size) and a value "
            f"(..., keys, any size), not {query.shape}, {key.shape} and {value.shape}."
        )
    bias = None if attn_mask is None else _as_bias(attn_mask, query.dtype, hides=False)
    weights = _weights(query, key, bias, is_causal, scale)
    return dropped(weights, dropout_p, shared_stream) @ value


def _weights(
    query: Value, key: Value, bias: Value, is_causal: bool, scale: float | None = None
) -> Value:
    scores = (query * (query.shape[-1] ** -0.5 if scale is None else float(scale))) @ key.mT
    future = np.triu(np.full(scores.shape[-2:], -np.inf, scores.dtype), 1) if is_causal else None
    if bias is None:
        return ti.softmax(scores + future if is_causal else scores)
    if not broadcasts_to(bias.shape, scores.shape):
        raise ValueError(
            f"attn_mask has shape {bias.shape}, which does not broadcast to the scores' "
            f"{scores.shape}. Its last axes are (queries, keys)."
        )
    bias = bias + future if is_causal else bias
    sees = (bias != -np.inf).any(-1, keepdims=True)  # a softmax of nothing would be NaN
    if type(sees) is np.ndarray and sees.all():
        return ti.softmax(scores + bias)
    return keep(ti.softmax(scores + keep(bias, sees)), sees)


def _as_bias(mask: Any, dtype: np.dtype[Any], hides: bool) -> Value:
    """What a mask adds to the scores. `hides` is the truth value that forbids a place."""
    if getattr(getattr(mask, "values", mask), "dtype", None) == np.dtype(object):
        mask = np.asarray(mask).tolist()  # or its booleans would become floats
    mask = as_data(mask)
    if mask.dtype.kind in "iu":
        raise TypeError(
            f"a mask holds booleans, or floats to add to the scores, not {mask.dtype}. Compare it "
            "with 0 to get booleans."
        )
    return in_dtype(np.where(mask == hides, -np.inf, 0) if mask.dtype == bool else mask, dtype)


class MultiheadAttention(Module):
    """`output, weights = layer(query, key, value)`, for shapes (positions, examples, embed_dim).

    As in PyTorch, its masks are True where a query may *not* look, which is the opposite of
    `scaled_dot_product_attention`'s.
    """

    dropout = rate_of("_drop")
    _reset_parameters = NO_RESET
    _lacks = {"add_zero_attn": False, "bias_k": None, "bias_v": None}  # noqa: RUF012

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        batch_first: bool = False,
        rng: Seed = None,
        dtype: DTypeLike = np.float64,
    ) -> None:
        self.embed_dim = size = whole_number("embed_dim", embed_dim)
        self.num_heads = whole_number("num_heads", num_heads)
        if size % num_heads:
            raise ValueError(f"embed_dim, {size}, must be a multiple of num_heads, {num_heads}.")
        self.batch_first, numbers = batch_first, generator(rng)
        self.in_proj_weight = Parameter(np.zeros((3 * size, size)), dtype=dtype)
        init.xavier_uniform_(self.in_proj_weight, rng=numbers)
        self.in_proj_bias = Parameter(np.zeros(3 * size), dtype=dtype) if bias else None
        self.out_proj = Linear(size, size, bias, gain=3**-0.5, rng=numbers, dtype=dtype)
        self._drop = Dropout(dropout, rng=None if rng is None else numbers) if dropout else None

    def forward(
        self,
        query: Any,
        key: Any,
        value: Any,
        key_padding_mask: Any = None,
        need_weights: bool = True,
        attn_mask: Any = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[ti.Tensor, ti.Tensor | None]:
        query, key, value = self._heads(query, key, value)
        bias = self._bias((*query.shape[:-1], key.shape[-2]), attn_mask, key_padding_mask)
        weights = _weights(query, key, bias, is_causal)
        weights = self._drop(weights) if self._drop else weights
        mixed = permuted(weights @ value, np.argsort(self._order(query.ndim)).tolist())
        output = self.out_proj(reshaped(mixed, (*mixed.shape[:-2], self.embed_dim)))
        if not need_weights:
            return output, None
        return output, weights.mean(-3) if average_attn_weights else weights

    def _heads(self, *given: Any) -> list[Value]:
        """The projected query, key and value, each as (examples, heads, positions, size)."""
        size = self.embed_dim
        inputs = [in_dtype(x, self.in_proj_weight.dtype) for x in given]
        query, key, value = (x.shape for x in inputs)
        axis = int(self.batch_first and len(query) == 3)  # of the positions
        fits = len(query) in (2, 3) and query[-1] == size and key == value
        if not fits or query[:axis] + query[axis + 1 :] != key[:axis] + key[axis + 1 :]:
            axes = "examples, positions" if self.batch_first else "positions, examples"
            raise ValueError(
                f"{self._label()} needs a query, a key and a value of shape ({axes}, {size}), not "
                f"{query}, {key} and {value}. Only the query may have another number of positions. "
                "Check batch_first."
            )
        weight, bias = self.in_proj_weight, self.in_proj_bias
        if given[0] is given[1] is given[2]:  # one product serves all three
            return np.split(self._by_head(affine(inputs[0], weight, bias)), 3, -3)
        weights, biases = np.split(weight, 3), [None] * 3 if bias is None else np.split(bias, 3)
        return [self._by_head(x) for x in map(affine, inputs, weights, biases)]

    def _by_head(self, x: Value) -> Value:
        """From the features of all heads in the last axis, to positions and one head's there."""
        size = self.embed_dim // self.num_heads
        x = reshaped(x, (*x.shape[:-1], x.shape[-1] // size, size))
        return permuted(x, self._order(x.ndim))

    def _order(self, ndim: int) -> tuple[int, ...]:
        return (1, 0, 2) if ndim == 3 else (0, 2, 1, 3) if self.batch_first else (1, 2, 0, 3)

    def _bias(self, scores: tuple[int, ...], attn_mask: Any, key_padding_mask: Any) -> Value:
        """Both masks as one array, to add to scores of shape (examples, heads, queries, keys)."""
        *examples, heads, queries, keys = scores
        for_each_head = (heads * examples[0] if examples else heads, queries, keys)
        layouts: list[tuple[str, Any, dict[Any, Any]]] = [
            ("attn_mask", attn_mask, {(queries, keys): (queries, keys), for_each_head: scores}),
            ("key_padding_mask", key_padding_mask, {(*examples, keys): (*examples, 1, 1, keys)}),
        ]
        total = None
        for name, mask, shapes in layouts:
            if mask is not None:
                bias = _as_bias(mask, self.in_proj_weight.dtype, hides=True)
                if bias.shape not in shapes:
                    raise ValueError(
                        f"for {queries} queries and {keys} keys, {name} needs shape "
                        f"{' or '.join(map(str, shapes))}, not {bias.shape}. Check batch_first."
                    )
                bias = bias.reshape(shapes[bias.shape])
                total = bias if total is None else total + bias
        return total

    def extra_repr(self) -> str:
        return f"{self.embed_dim}, {self.num_heads}" + ", batch_first=True" * self.batch_first
