"""The two engines under the same names."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import jax.scipy.special
import jax.scipy.stats
import numpy as np

import tinygrad_it as ti
from benchmarks import jax_settings  # noqa: F401
from tinygrad_it.scipy import linalg, special, stats

_TRANSFORMS = "jit", "grad", "value_and_grad", "jacobian", "hessian", "vmap"
_ACTIVATIONS = "relu", "sigmoid", "softplus", "silu", "softmax", "log_softmax", "logsumexp"

OURS = SimpleNamespace(
    **{name: getattr(ti, name) for name in (*_TRANSFORMS, *_ACTIVATIONS, "scan", "gelu")},
    np=np,
    linalg=linalg,
    special=special,
    stats=stats,
)
JAX = SimpleNamespace(
    **{name: getattr(jax, name) for name in _TRANSFORMS},
    **{name: getattr(jax.nn, name) for name in _ACTIVATIONS},
    scan=jax.lax.scan,
    gelu=lambda x: jax.nn.gelu(x, approximate=False),
    np=jnp,
    linalg=jax.scipy.linalg,
    special=jax.scipy.special,
    stats=jax.scipy.stats,
)
