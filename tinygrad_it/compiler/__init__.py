"""`jit`, `vmap` and `scan`.

All three trace a function into a `Program` of the engine's own primitives. In reading order:

- tracing: from a function to a program;
- reuse: when a program may stand for a call, and when the function has to run eagerly;
- loops: `vmap` and `scan`;
- compiling: `jit` itself;
- native: from a program to machine code.
"""

from .compiling import jit
from .loops.mapping import vmap
from .loops.scanning import scan
from .tracing.errors import EagerWarning, TracingError

__all__ = ["EagerWarning", "TracingError", "jit", "scan", "vmap"]
