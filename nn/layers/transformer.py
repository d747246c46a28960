"""A transformer's encoder. With a causal mask, it is the body of a GPT."""

import copy
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tinygrad_it.randomness import generator

from ..checks import Seed, in_dtype, whole_number
from ..module import Module
from ..state.uncalled import IN_FORWARD
from .activations import as_activation
from .attention import MultiheadAttention
from .containers import ModuleList
from .dropout import Dropout
from .linear import Linear
from .normalization import LayerNorm


class TransformerEncoderLayer(Module):
    """Self-attention, then a two-layer network. Each adds to its input, and has a LayerNorm."""

    _sa_block = _ff_block = IN_FORWARD

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Any = "relu",
        *,
        batch_first: bool = False,
        norm_first: bool = False,
        rng: Seed = None,
        dtype: DTypeLike = np.float64,
    ) -> None:
        numbers = None if rng is None else generator(rng)
        options: dict[str, Any] = {"rng": numbers, "dtype": dtype}
        self.self_attn = MultiheadAttention(
            d_model, nhead, dropout, batch_first=batch_first, **options
        )
        self.linear1 = Linear(d_model, dim_feedforward, **options)
        self.linear2 = Linear(dim_feedforward, d_model, **options)
        self.norm1, self.norm2 = LayerNorm(d_model, dtype=dtype), LayerNorm(d_model, dtype=dtype)
        self.dropout, self.activation = Dropout(dropout, rng=numbers), as_activation(activation)
        self.dropout1, self.dropout2 = Dropout(dropout, rng=numbers), Dropout(dropout, rng=numbers)
        self.norm_first = norm_first

    def forward(
        self,
        src: Any,
        src_mask: Any = None,
        src_key_padding_mask: Any = None,
        is_causal: bool = False,
    ) -> Any:
        def attend(x: Any) -> Any:
            masks = {"attn_mask": src_mask, "key_padding_mask": src_key_padding_mask}
            return self.self_attn(x, x, x, **masks, need_weights=False, is_causal=is_causal)[0]

        def feed(x: Any) -> Any:
            return self.linear2(self.dropout(self.activation(self.linear1(x))))

        x = in_dtype(src, self.linear1.weight.dtype)
        for f, norm, drop in (attend, self.norm1, self.dropout1), (feed, self.norm2, self.dropout2):
            x = x + drop(f(norm(x))) if self.norm_first else norm(x + drop(f(x)))
        return x


class TransformerEncoder(Module):
    """`num_layers` copies of a layer, which start with equal weights, and then `norm` if given."""

    def __init__(self, encoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        n = whole_number("num_layers", num_layers)
        self.layers = ModuleList([copy.deepcopy(encoder_layer) for _ in range(n)])
        self.norm = norm

    def forward(
        self, src: Any, mask: Any = None, src_key_padding_mask: Any = None, is_causal: bool = False
    ) -> Any:
        masks = {"src_mask": mask, "src_key_padding_mask": src_key_padding_mask}
        for layer in self.layers:  # by keyword, as a layer that was written for PyTorch expects
            src = layer(src, **masks, is_causal=is_causal)
        return src if self.norm is None else self.norm(src)
