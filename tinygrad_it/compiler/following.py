"""Tracing a function while watching what it does in Python.

Objects reach a function only through the variables and attributes that its lines mention. So these
are looked up before each line runs, and one of an unknown kind stops the trace before it is used.
Whatever the function has changed by then is put back, so that an eager run can start afresh.
"""

import contextlib
import inspect
import random
from collections.abc import Callable, Iterable, Sequence
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np

from ..core.table import Value
from ..trees import Structure
from .errors import (
    EagerOnly,
    Origin,
    TracingError,
    line_at,
    line_of,
    origin_of,
    origin_of_code,
    place_of,
)
from .guards import GENERATORS, MISSING, Change
from .kinds import REFLECTIVE, is_trusted
from .lines import Mention, mentions
from .observer import StandInTensor
from .stepping import Stepper
from .surroundings import ANY_NAME, Surroundings
from .traced import Traced
from .tracing import Trace, trace

_FROZEN = (
    "the traced function draws random numbers, and every call would get the same ones. Draw them "
    "outside and pass them in, or use a ti.Random or an nn.Dropout that was made outside."
)
_SEED, _ENTROPY = random.Random.seed.__code__, random.SystemRandom.getrandbits.__code__


class Followed:
    """A trace of `function(*arguments)`, what it found from `roots` on, and what it changed."""

    call: Trace

    def __init__(
        self, function: Callable[..., Any], arguments: Sequence[Value], roots: Sequence[Any]
    ) -> None:
        self._again = function, arguments, roots
        self.surroundings = Surroundings()
        self._obstacles: list[TracingError] = []
        self._barred: dict[Any, str] = {}
        self._ignored: dict[int, CodeType] = {}
        self._done: set[Any] = set()
        stepper = Stepper(self._follows, self._on_line)

        def watched(*given: Value) -> Any:
            self._check(self.surroundings.add(*roots))
            with stepper:
                result = function(*given)
            if not stepper.saw_everything:
                self._check("a debugger took over while it was traced.")
            return result

        try:
            try:
                self.call = trace(watched, arguments)
            finally:
                self._finish()
        except BaseException:
            self.undo()
            raise

    def _finish(self) -> None:
        self.changes = self.surroundings.changes()
        for change in self.changes:
            if change.name is None and isinstance(change.holder, GENERATORS):
                raise TracingError(_FROZEN + self._line_of(change)) from None
        for error in self._obstacles:  # the user's code may have caught it, or made another of it
            # Only the engine has a right way round one: the program can call a primitive's rule.
            last = error.__traceback__ and error.__traceback__.tb_frame
            if not last or last.f_code.co_qualname != "_CheckedRule.__call__":
                raise error from None

    def undo(self) -> None:
        for change in self.changes:
            change.put(change.old)

    def check_that_it_settles(self) -> None:
        """It may fill a cache or set a mode, which a second run leaves as it is, but not count."""
        try:
            for change in self.changes:
                if self.surroundings.holds_part_of_a_trace([change.new]):
                    raise EagerOnly(
                        f"it keeps a traced value or a new weight in {change}. Return it, or write "
                        "it to a Tensor from outside with `t.data = ...`. Make the optimizer "
                        f"outside, and the layers too.{self._line_of(change)}"
                    )
            if self.changes:
                (second := Followed(*self._again)).undo()
                for change in second.changes:
                    raise EagerOnly(
                        f"it changes {change} each time it runs. Do that outside, or keep that in "
                        f"a Tensor and write it with `t.data = ...`.{self._line_of(change)}"
                    )
        except BaseException:
            self.undo()
            raise

    def _line_of(self, change: Change) -> str:
        return line_at(self.surroundings.lines.get(change.name or id(change.holder)))

    def _check(self, reason: str | None, name: Any = None) -> None:
        """Stop if there is a reason, and do so again wherever the `name` that led to it recurs."""
        if reason := reason or self._barred.get(name):
            self._barred |= {name: reason} if name else {}
            self._obstacles.append(EagerOnly(reason + line_at(self.surroundings.here)))
            raise self._obstacles[-1]

    def _follows(self, frame: FrameType) -> bool:
        code = frame.f_code
        if id(code) in self._ignored:
            return False
        if code is _ENTROPY or (code is _SEED and frame.f_locals["a"] is None):
            line = line_of(frame)  # RandomState asks even when it has a seed, so it may be harmless
            kind = EagerOnly if "RandomState" in line else TracingError
            self._obstacles.append(kind(_FROZEN + line))
        origin = origin_of_code(frame)
        if origin is Origin.NN:  # its code is harmless: it matters only what it reads from models
            names = {*code.co_names, *[x for x in code.co_consts if type(x) is str]}
            self.surroundings.mention_in_nn(names - ANY_NAME)
            for item in frame.f_locals.values() if "vars" in names else ():
                self.surroundings.search(item)
            with contextlib.suppress(EagerOnly):  # it is raised again at the end
                self._check(self.surroundings.add())
        if origin in (Origin.ENGINE, Origin.NUMPY) or (origin is Origin.NN and "vars" not in names):
            self._ignored[id(code)] = code
        return id(code) in self.surroundings.functions

    def _on_line(self, frame: FrameType) -> None:
        code, found = frame.f_code, self.surroundings
        functions = found.functions[id(code)]
        if (key := (id(code), frame.f_lineno, len(functions))) in self._done:
            return
        found.here = place_of(frame)
        for function in functions:
            if function not in self._done:  # a notebook's autoreload replaces these
                slots = "__code__", "__defaults__", "__kwdefaults__"
                self._check(found.add(*[found.slot(function, name, name) for name in slots]))
                self._done.add(function)
        line = mentions(code, code.co_firstlineno).get(frame.f_lineno, ())
        if all([self._look_up(mention, frame, functions) for mention in line]):  # noqa: C419
            self._done.add(key)

    def _look_up(self, mention: Mention, frame: FrameType, functions: list[FunctionType]) -> bool:
        """Returns False if the next run of this line may find something else."""
        found, name, values = self.surroundings, mention.name, []
        if mention.is_stored and mention.scope + str(mention.attributes) != "local[]":
            found.lines[(name, *mention.attributes)[-1]] = found.here
        if mention.scope == "global":
            found.namespace(frame.f_globals).keep([name])
            values = [frame.f_globals.get(name, frame.f_builtins.get(name))]
            if mention.is_called and any(values[0] is f for f in (type, *REFLECTIVE[:6])):
                self._reflect(values[0], mention, frame)
                return False
        elif mention.scope == "cell":
            for f in functions:
                cells = dict(zip(f.__code__.co_freevars, f.__closure__ or (), strict=True))
                values += [found.slot(cells[name], "cell_contents", name)] if name in cells else []
        elif mention.scope == "import":
            with contextlib.suppress(ImportError):
                values = [__import__(name[0], frame.f_globals, None, *name[1:])]
        for value in values or [None]:
            rest = list(mention.attributes)
            while rest and type(value) is ModuleType and _has(value, rest[0]):
                found.namespace(value).keep(rest[:1])  # `np.exp` asks no other object for `exp`
                value = vars(value)[rest.pop(0)]
            self._check(found.add(value), name and (name, len(rest), *mention.attributes[:1]))
            for attribute in rest:
                self._check(found.mention(attribute), attribute)
        return True

    def _reflect(self, function: Any, call: Mention, frame: FrameType) -> None:
        """A call of `type`, `getattr` or the like."""
        found, subject = self.surroundings, MISSING
        if call.subject:
            scope = frame.f_globals if call.subject.scope == "global" else frame.f_locals
            subject = scope.get(call.subject.name, MISSING)
            self._look_up(call.subject, frame, found.functions[id(frame.f_code)])
            for name in call.subject.attributes:
                subject = inspect.getattr_static(subject, name, MISSING)
                subject = MISSING if hasattr(type(subject), "__get__") else subject
        if function is type or call.asked in ("__len__", "__iter__"):
            if _misleads(subject, call) and origin_of_code(frame) is not Origin.PYTHON:
                self._check(f"{call.name}() would not see through a traced value. Use isinstance.")
        elif call.asked:
            found.asked.add(call.asked)
            self._check(found.mention(call.asked), call.asked)
        elif not isinstance(subject, ModuleType) or not is_trusted(subject):
            for item in subject, *(subject if isinstance(subject, type) else type(subject)).__mro__:
                found.open(item)
            self._check(found.add(vars if subject is MISSING else None))


def _misleads(subject: Any, call: Mention) -> bool:
    """Whether `type(subject)`, or asking for its `__len__`, might tell a stand-in from a value."""
    if call.asked in ("tuple", "list", "dict", "set", "str", "slice"):
        return False
    if not isinstance(subject, Traced):
        return subject is MISSING or type(subject) is StandInTensor
    if call.asked in ("int", "float", "bool"):
        return subject.variable.weak
    return call.name == "type" or not isinstance(subject.example, np.ndarray)


def _has(module: ModuleType, name: str) -> bool:
    """A library may import its parts only when they are asked for."""
    return (origin_of(module) is Origin.USER or hasattr(module, name)) and name in vars(module)


def roots_of(structure: Structure) -> Iterable[Any]:
    """What containers bring along besides their items: their classes, keys and attributes."""
    if structure:
        kind, keys, children = structure
        yield from (kind, *keys, *getattr(keys, "attributes", {}).values())
        for child in children:
            yield from roots_of(child)
