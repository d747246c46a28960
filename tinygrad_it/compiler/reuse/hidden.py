"""Calls deep in a library that lead to state which no line names: entropy, settings, optimizers."""

import random
import warnings
from collections.abc import Sequence
from types import FrameType
from typing import Any

import numpy as np

from ...tensors import local
from ...tensors.gradients import marks_of
from ..tracing.errors import EagerOnly, TracingError, line_of
from ..tracing.lines import is_printing
from ..tracing.stepping import is_followed

FROZEN = (
    "the traced function draws random numbers, and every call would get the same ones. Draw them "
    "outside and pass them in, or use a ti.Random or an nn.Dropout that was made outside."
)
UNSEEN = "a program raises no floating-point errors or warnings. Check its results instead."
PRINT_OPTIONS = np.get_printoptions.__globals__  # of the module that turns arrays into text
_SEED, _ENTROPY = random.Random.seed.__code__, random.SystemRandom.getrandbits.__code__
_ERROR_SETTINGS = (
    np.errstate.__init__, warnings.catch_warnings.__init__, warnings.simplefilter,
    warnings.filterwarnings,
)  # fmt: skip
SUSPECTS = {id(_SEED), id(_ENTROPY), *[id(f.__code__) for f in _ERROR_SETTINGS]}


def obstacle_in(frame: FrameType) -> TracingError | None:
    """Of a frame that runs one of the `SUSPECTS`, or has the `PRINT_OPTIONS` for its globals."""
    code, caller = frame.f_code, frame.f_back
    if code is _ENTROPY or code is _SEED:
        # A library that is loaded on first use seeds its generators.
        if (code is _SEED and frame.f_locals["a"] is not None) or _is_importing(frame):
            return None
        line = line_of(frame)  # RandomState asks even when it has a seed, so it may be harmless
        return (EagerOnly if "RandomState" in line else TracingError)(FROZEN + line)
    if not caller or not is_followed(caller):
        return None
    if frame.f_globals is PRINT_OPTIONS:
        if code.co_name == "printoptions" or is_printing(caller):
            return None
        reason = "it depends on NumPy's print options. Format arrays outside."
        return EagerOnly(reason + line_of(frame))
    settings = {x for x in frame.f_locals.values() if type(x) is str}
    acts = frame.f_locals.get("record") or settings & {"raise", "call", "log", "error"}
    return EagerOnly(UNSEEN + line_of(frame)) if acts else None


def asks_who_has_used(tensors: Sequence[Any], user: Any, **_: Any) -> bool:
    """Whether this call of `due` goes by which optimizers exist, and which Tensors they hold."""
    return user is None and any(any(marks_of(local(x)) or ()) for x in tensors)


def _is_importing(frame: FrameType | None) -> bool:
    while frame and not is_followed(frame) and frame.f_code.co_name != "_find_and_load":
        frame = frame.f_back
    return frame is not None and not is_followed(frame)
