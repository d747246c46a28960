"""Random numbers from outside would be frozen into a program, so drawing them is refused."""

import contextlib
import pickle
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any

import numpy as np

from ..core.table import Value
from .errors import EagerOnly, TracingError, is_users, line_of
from .surroundings import Surroundings
from .tracing import Trace, trace

# Code that mentions one of these may make a generator of its own, with no seed.
_FRESH_ENTROPY = frozenset({
    "default_rng", "RandomState", "Generator", "SeedSequence", "Random", "SystemRandom", "secrets",
    "PCG64", "MT19937", "Philox", "SFC64", "uuid4", "Dropout", "Linear", "MLP",
})  # fmt: skip
_FROZEN = (
    "the traced function draws random numbers, and every call would get the same ones. Draw them "
    "outside and pass them in, or use an nn.Dropout that was made outside."
)


def trace_without_outside_randomness(
    function: Callable[..., Any],
    arguments: Sequence[Value],
    surroundings: Surroundings | None = None,
) -> Trace:
    """`trace`, checking that the function draws from no generator that a program cannot follow."""
    surroundings = surroundings or Surroundings([function])
    for iterator in surroundings.iterators:
        raise EagerOnly(
            f"it reads from a {type(iterator).__name__}, and every call would get the same items. "
            "Take them outside and pass them in."
        )
    generators = list(surroundings.generators)
    if not surroundings.user_names.isdisjoint({"random", "rvs"}):
        generators += (np.random, random)

    def states() -> list[bytes]:
        return [pickle.dumps(_state(generator)) for generator in generators]

    def on_call(frame: FrameType, *_: Any) -> None:
        if _asks_the_system(frame):
            unseeded.append(line_of(frame))

    before = states()
    unseeded: list[str] = []
    try:
        if surroundings.user_names.isdisjoint(_FRESH_ENTROPY):
            return trace(function, arguments)
        with _watching(on_call):
            return trace(function, arguments)
    finally:  # after a failure too, or an eager run would find the generator moved on
        if states() != before:
            before = states()
            culprit = _first_line(function, arguments, lambda: states() != before)
            raise TracingError(_FROZEN + culprit)
        for line in unseeded:  # RandomState asks even when it has a seed, so it may be harmless
            raise (EagerOnly if "RandomState" in line else TracingError)(_FROZEN + line)


def _asks_the_system(frame: FrameType) -> bool:
    """Whether this call fetches a seed from the operating system."""
    code = frame.f_code
    if code is random.Random.seed.__code__:
        return frame.f_locals["a"] is None
    return code.co_qualname.startswith(("SystemRandom.", "uuid4"))


@contextlib.contextmanager
def _watching(on_event: Callable[..., Any]) -> Iterator[None]:
    previous = sys.gettrace()
    sys.settrace(on_event)
    try:
        yield
    finally:
        sys.settrace(previous)


def _state(generator: Any) -> Any:
    if generator is np.random:
        return np.random.get_state()
    if isinstance(generator, random.SystemRandom):
        return random.SystemRandom().random()  # it has no state, and never repeats itself
    return random.getstate() if generator is random else generator


def _first_line(
    function: Callable[..., Any], arguments: Sequence[Value], is_culprit: Callable[[], bool]
) -> str:
    """Trace again, a line at a time, to find the user's first line after which `is_culprit`."""
    lines = [""]
    found: list[str] = []

    def on_event(frame: FrameType, event: str, _: Any) -> Any:
        if found or not is_users(frame):
            return None
        if is_culprit():
            found.append(lines[0])
        lines[0] = line_of(frame)
        return on_event

    with _watching(on_event), contextlib.suppress(Exception):
        trace(function, arguments)
    return found[0] if found else ""
