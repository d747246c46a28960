"""Random numbers from outside would be frozen into a program, so drawing them is refused."""

import contextlib
import pickle
import random
import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

import numpy as np

from ..core.arrays import same_contents
from ..core.table import Value
from .errors import EagerOnly, TracingError, is_users, line_of
from .surroundings import Surroundings
from .tracing import Trace, trace

# Code that mentions one of these may make a generator of its own, with no seed.
_FRESH_ENTROPY = frozenset({
    "default_rng", "RandomState", "Generator", "SeedSequence", "Random", "SystemRandom", "urandom",
    "secrets", "uuid4", "Dropout",
})  # fmt: skip
_FROZEN = (
    "the traced function draws random numbers, and every call would get the same ones. Draw them "
    "outside and pass them in, or use an nn.Dropout that was made outside."
)


def trace_without_outside_randomness(
    function: Callable[..., Any],
    arguments: Sequence[Value],
    surroundings: Surroundings | None = None,
    undo: Callable[[], object] = lambda: None,
) -> Trace:
    """`trace`, checking that the function draws from no generator that a program cannot follow.

    `undo` takes back a trace's side effects, before another one.
    """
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

    before = states()
    try:
        call = trace(function, arguments)
    finally:  # after a failure too, or an eager run would find the generator moved on
        if states() != before:
            before = states()
            culprit = _first_line(function, arguments, lambda _: states() != before)
            raise TracingError(_FROZEN + culprit)
    if names := surroundings.user_names & _FRESH_ENTROPY:
        undo()
        first, second = (list(c.program.constants()) for c in (call, trace(function, arguments)))
        if len(first) != len(second) or not all(map(_same_constant, first, second)):
            culprit = _first_line(function, arguments, lambda line: any(n in line for n in names))
            raise TracingError(_FROZEN + culprit)
    return call


def _state(generator: Any) -> Any:
    if generator is np.random:
        return np.random.get_state()
    if isinstance(generator, random.SystemRandom):
        return random.SystemRandom().random()  # it has no state, and never repeats itself
    return random.getstate() if generator is random else generator


def _same_constant(a: Value, b: Value) -> bool:
    return same_contents(np.asarray(a), np.asarray(b))


def _first_line(
    function: Callable[..., Any], arguments: Sequence[Value], is_culprit: Callable[[str], bool]
) -> str:
    """Trace again, a line at a time, to find the user's first line after which `is_culprit`."""
    lines = [""]
    found: list[str] = []

    def on_event(frame: FrameType, event: str, _: Any) -> Any:
        if found or not is_users(frame):
            return None
        if is_culprit(lines[0]):
            found.append(lines[0])
        lines[0] = line_of(frame)
        return on_event

    previous = sys.gettrace()
    sys.settrace(on_event)
    try:
        with contextlib.suppress(Exception):
            trace(function, arguments)
    finally:
        sys.settrace(previous)
    return found[0] if found else ""
