"""Importing this sets JAX up to be at its best."""

import jax

jax.config.update("jax_enable_x64", True)
# Handing a small step to another thread takes three times as long as running it.
jax.config.update("jax_cpu_enable_async_dispatch", False)
