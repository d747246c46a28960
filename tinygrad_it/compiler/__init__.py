"""`jit`, `vmap` and `scan`.

All three trace a function into a `Program` of the engine's own primitives. In reading order:

- program, traced, tape: a program, and the values that write one as they are computed with;
- observer, places, tracing: how Tensors, `backward()` and optimizers take part;
- nan_checks: how a step refuses to store a NaN gradient;
- replay, batching, loops, loop_reading: running a program again, on a batch, or in a loop;
- mapping, scanning, compiling: `vmap`, `scan` and `jit` themselves;
- bytecode, surroundings, guards, randomness, specialization: when a program may be used again;
- native: from a program to machine code.
"""

from .compiling import jit
from .errors import EagerWarning, TracingError
from .mapping import vmap
from .scanning import scan

__all__ = ["EagerWarning", "TracingError", "jit", "scan", "vmap"]
