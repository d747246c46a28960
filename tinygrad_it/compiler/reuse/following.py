"""Watching what a function does in Python.

Objects reach a function only through the variables and attributes that its lines mention. So these
are looked up before each line runs, and one of an unknown kind stops the trace before it is used.
Whatever the function has changed by then is put back, so that an eager run can start afresh.
"""

import contextlib
import inspect
import itertools
import logging
import sys
import threading
from collections.abc import Iterator
from types import FrameType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from ...kernels.cores import WORKER
from ...tensors import Tensor
from ...tensors.gradients import due, holdings
from ...trees import flatten
from ..tracing.errors import (
    EagerOnly,
    NotYet,
    Origin,
    TracingError,
    line_at,
    line_of,
    origin_of,
    origin_of_code,
    place_of,
)
from ..tracing.lines import (
    Mention,
    catches_errors,
    catches_warnings,
    is_printing,
    mentions,
    stored_attributes,
)
from ..tracing.nan_checks import error_handling
from ..tracing.stepping import Stepper, is_followed
from ..tracing.traced import Traced
from .guards import GENERATORS, MISSING, WRITABLE, Change, Contents
from .hidden import PRINT_OPTIONS, SUSPECTS, UNSEEN, asks_who_has_used, obstacle_in
from .kinds import REFLECTIVE, has_attributes, is_nns, is_trusted
from .questions import (
    asks_for_attribute,
    asks_for_identity,
    asks_what_it_is,
    foreseen,
    hands_over_type,
    tells_ints_from_floats,
)
from .surroundings import ANY, Surroundings
from .writes import Write, is_made, targets, with_parts, writes

_ANY_NAME = {
    "__dict__", "__getattribute__", "__setattr__", "__delattr__", "__reduce_ex__", "__getstate__",
    "__dir__", "__reduce__",
}  # fmt: skip
_AS_A_WHOLE = {"whole", "%", "text", "str", "repr", "format", "index", "count"}
_UNBIDDEN = {"__del__", "write", "flush"}  # finalizers, and the methods of `sys.stdout`


class Follower:
    """Takes into its `surroundings` what the lines that it is shown can reach."""

    _minds_holders = False  # whether it matters, even in a single thread, what is assigned to

    def __init__(self) -> None:
        self.surroundings = Surroundings()
        self._obstacles: list[TracingError] = []
        self._barred: dict[Any, str] = {}
        self._done: set[Any] = set()
        self.catches_errors = False  # whether any of its code has an `except`
        self._needs_floats = False  # whether any of it would treat an object array differently
        self.names: set[str] = set()  # the globals and attributes in all of its code
        self.changes: list[Change] = []
        self._has_company = sum(not x.name.startswith(WORKER) for x in threading.enumerate()) > 1
        self._outer: Any = None  # the trace around it, which sees the same lines
        self._writes: dict[Any, list[Write]] = {}  # of each line that is done
        self._under_way: dict[int, list[Write]] = {}  # of each frame's line, by the frame's id

    @property
    def may_write(self) -> bool:
        """Whether any of its lines has a `+=` or its like."""
        return any(self._writes.values())

    def _stepper(self) -> Stepper:
        return Stepper(self._follows, self._on_line)

    def _own_changes(self) -> list[Change]:
        """Without what can only be another thread's work, which must not be undone."""
        changes = own = self.surroundings.changes()
        if self._has_company:
            own = [change for change in changes if not self.surroundings.cannot_have_made(change)]
        self.was_disturbed = len(own) < len(changes)
        return own

    def undo(self) -> None:
        """Two watches may overlap, as an array and its view do. The earlier has the last word."""
        changes = self.changes
        while changes := sorted(changes, key=lambda change: -change.since):
            for change in changes:  # among threads, some of a generator's draws may be another's
                if not (self._has_company and isinstance(change.holder, GENERATORS)):
                    change.put(change.old)
            changes = [x for x in self._own_changes() if x.since < changes[0].since]

    def _check(self, reason: str | None, name: Any = None) -> None:
        """Stop if there is a reason, and do so again wherever the `name` that led to it recurs."""
        if reason := reason or self._barred.get(name):
            self._barred |= {name: reason} if name else {}
            self._stop(EagerOnly(reason + line_at(self.surroundings.here)))

    def _stop(self, obstacle: EagerOnly) -> None:
        self._obstacles.append(obstacle)
        raise obstacle

    def _follows(self, frame: FrameType) -> bool | None:
        """None if this code need never be shown again."""
        code = frame.f_code
        if id(code) in SUSPECTS or frame.f_globals is PRINT_OPTIONS:
            self._obstacles += filter(None, [obstacle_in(frame)])
            return False
        if code is due.__code__:
            if asks_who_has_used(**frame.f_locals):
                self.surroundings.watches.setdefault(due, Contents(holdings))
            return False
        if code is logging.getLogger.__code__ and frame.f_back and is_followed(frame.f_back):
            self.surroundings.add(logging.getLogger(frame.f_locals["name"]))
        origin = origin_of_code(frame)
        if origin in (Origin.ENGINE, Origin.NUMPY):
            return None
        is_reflective = not {"vars", "getattr", "setattr"}.isdisjoint(code.co_names)
        if origin is Origin.NN and (id(code) not in self._done or is_reflective):
            self._done.add(id(code))  # its code is harmless: it matters only what it reads
            if code.co_name[0] != "_":
                self.surroundings.run_in_nn.add(code.co_name)
            names = {*code.co_names, *[x for x in code.co_consts if type(x) is str]}
            if is_reflective and type(name := frame.f_locals.get("name")) is str:
                names.add(name)  # as `register_buffer` is given
            self.surroundings.mention_in_nn(names, stored_attributes(code))
            if self._has_company and ("setattr" in names or {"vars", "update"} <= names):
                self.surroundings.assigned.update(_texts(list(frame.f_locals.values())))
            for item in frame.f_locals.values() if names & {"vars", "__dict__"} else ():
                self.surroundings.search(item)
            if "getattr" in names:
                self.surroundings.read_settings(frame.f_locals.get("self"))
            with contextlib.suppress(EagerOnly):  # it is raised again at the end
                self._check(self.surroundings.add())
        is_a_path = origin is Origin.PYTHON and "pathlib" in code.co_filename
        if is_a_path and frame.f_back and origin_of_code(frame.f_back) is Origin.NN:
            self._obstacles.append(EagerOnly(f"it uses a file. Do that outside.{line_of(frame)}"))
        if id(code) in self.surroundings.functions:
            return True
        # A library handed it over unseen. It is followed only to be stopped at its first line.
        is_foreign = origin in (Origin.USER, Origin.PACKAGE) and code.co_name not in _UNBIDDEN
        caller = frame.f_back
        return bool(is_foreign and caller and is_followed(caller) and not is_printing(caller))

    def _on_line(self, frame: FrameType) -> None:
        code, found = frame.f_code, self.surroundings
        if not (functions := found.functions.get(id(code))):
            found.here = place_of(frame)
            return self._check(
                f"it calls {code.co_qualname}, which cannot be followed. Do that outside and pass "
                "the result in."
            )
        has_namespace = SimpleNamespace in found.kinds  # its == and str() read every attribute
        key, known = (id(code), frame.f_lineno, len(functions), has_namespace), len(found.found)
        if (planned := self._writes.get(key)) is None:
            planned = writes(code, code.co_firstlineno).get(frame.f_lineno, [])
            planned = [write for write in planned if is_made(write, frame)]
            if self._take_in_line(frame, functions):
                self._writes[key] = planned
        self._under_way[id(frame)] = planned
        self._before_writes(frame)
        # What is new may be a caller's target, as for `history().append(1)`.
        while self._has_company and len(found.found) > known and frame.f_back:
            if is_followed(frame := frame.f_back):
                self._before_writes(frame)

    def _before_writes(self, frame: FrameType) -> None:
        found = self.surroundings
        for write in self._under_way.get(id(frame), ()):
            if not write.attribute:
                found.to_be_written += targets(write, frame, found.found.values())
            elif self._has_company or self._minds_holders:
                holders = targets(write, frame, found.found.values())
                for x in holders if write.reads_it and self._has_company else ():
                    value = inspect.getattr_static(x, write.attribute, None)
                    if isinstance(value, int | float | np.number) and id(x) in found.found:
                        self._before_sharing(f"`{write.attribute}`, which", EagerOnly, frame)
                found.assigned.update((id(x), write.attribute) for x in holders)
                # nn runs an optimizer's rule on a copy, whose attributes it then takes over.
                copies = [x for x in holders if id(x) not in found.found and is_nns(type(x))]
                found.assigned.update((id(type(x)), write.attribute) for x in copies)
        while found.to_be_written:
            if isinstance(target := found.to_be_written.pop(), WRITABLE):
                self._before_write(target, frame)

    def _before_write(self, target: Any, frame: FrameType) -> list[Any]:
        """Returns what it reaches outside. Among threads, that could not be safely put back."""
        found = self.surroundings
        reached = [target] if id(target) in found.found else []
        if isinstance(target, np.ndarray):
            reached = [x for x in found.arrays() if np.may_share_memory(x, target)]
        if reached and self._has_company:
            kind = NotYet if isinstance(target, dict) else EagerOnly
            self._before_sharing(f"a {type(target).__name__} that", kind, frame)
            found.assigned.update((id(x), None) for x in reached)
        return reached

    def _before_sharing(self, what: str, kind: type[EagerOnly], frame: FrameType) -> None:
        """Only the outermost trace knows what was made inside, where no other thread has it."""
        if not self._outer:
            fix = f"Do that outside, or change a copy.{line_of(frame)}"
            self._stop(kind(f"it writes to {what} another thread may use too. {fix}"))

    def _take_in_line(self, frame: FrameType, functions: list[Any]) -> bool:
        """Returns whether every later run of the line would find the same."""
        code, found = frame.f_code, self.surroundings
        found.here = place_of(frame)
        for function in functions:
            if function not in self._done:  # a notebook's autoreload replaces these
                slots = "__code__", "__defaults__", "__kwdefaults__"
                self._check(found.add(*[found.slot(function, name, name) for name in slots]))
                self._done.add(function)
        self.names.update(code.co_names)
        self._check(UNSEEN if error_handling()[1] else None)
        line, is_done = mentions(code, code.co_firstlineno).get(frame.f_lineno, []), True
        if origin_of_code(frame) is Origin.USER:
            self._needs_floats |= tells_ints_from_floats(line)
        if catches_errors(code):
            self.catches_errors = True
            self._check(UNSEEN if catches_warnings(code) else None)
            if origin_of_code(frame) is Origin.USER:  # that is how it may ask for an attribute
                found.asked.update(name for mention in line for name in mention.attributes)
                for x in [x for x in line if x.scope == "local" and x.attributes]:
                    if isinstance(subject := frame.f_locals.get(x.name), Traced):
                        self._check(asks_for_attribute(subject, x.attributes[0]))
        for mention in line:
            callee = self._look_up(mention, frame)
            if origin_of_code(frame) is Origin.USER:
                self._check(hands_over_type(mention, frame, line))
            if callee or not _ANY_NAME.isdisjoint(mention.attributes):
                is_done = False  # the next run of this line may find something else
                self._reflect(callee, mention, frame, line)
            elif mention.scope == "is" and origin_of_code(frame) is not Origin.PYTHON:
                is_done = False
                self._check(asks_for_identity(mention, frame, line, found.found))
        if SimpleNamespace in found.kinds:
            is_done &= not self._open_operands(frame, line)
        return is_done

    def _look_up(self, mention: Mention, frame: FrameType) -> Any:
        """Take in what is mentioned, unless it is a call of `type` or `getattr`: return that."""
        found, name, values = self.surroundings, mention.name, []
        if mention.is_stored and mention.scope + str(mention.attributes) != "local[]":
            found.lines[(name, *mention.attributes)[-1]] = found.here
            found.stored.update(mention.attributes[-1:])
            found.assigned.update(() if mention.attributes else [name])
        if mention.scope == "global":
            values = found.namespace(frame.f_globals).keep([name])
            values = values or found.namespace(frame.f_builtins).keep([name])
            now = frame.f_globals.get(name, frame.f_builtins.get(name))
            if mention.is_called and any(now is f for f in (type, id, *REFLECTIVE[:6])):
                return now
        elif mention.scope == "cell":
            for f in found.functions[id(frame.f_code)]:
                cells = dict(zip(f.__code__.co_freevars, f.__closure__ or (), strict=True))
                values += [found.slot(cells[name], "cell_contents", name)] if name in cells else []
        elif mention.scope == "import":
            with contextlib.suppress(ImportError):
                values = [module := __import__(name[0], frame.f_globals, None, *name[1:])]
                found.namespace(sys.modules).keep([module.__name__])
        for value in values or [None]:
            rest = list(mention.attributes)
            while rest and type(value) is ModuleType and _has(value, rest[0]):
                found.namespace(value).keep(rest[:1])  # `np.exp` asks no other object for `exp`
                value = vars(value)[rest.pop(0)]
            self._check(found.add(value), name and (name, len(rest), *mention.attributes[:1]))
            for attribute in rest:
                self._check(found.mention(attribute), attribute)
        return None

    def _open_operands(self, frame: FrameType, line: list[Mention]) -> bool:
        """Returns whether the line may read an object as a whole."""
        if _AS_A_WHOLE.isdisjoint(name for x in line for name in (x.scope, x.name, *x.attributes)):
            return False
        operands = [x for x in line if x.name] + [
            Mention(x.scope, x.name) for x in line if x.attributes in (["index"], ["count"])
        ]
        for value in flatten([foreseen(x, frame, line) for x in operands])[0]:
            if type(value) is SimpleNamespace:
                self.surroundings.open(value)
        self._check(self.surroundings.add())
        return True

    def _reflect(self, callee: Any, call: Mention, frame: FrameType, line: list[Mention]) -> None:
        """Take in what is read from an object by a name that the line does not spell out."""
        found, asked = self.surroundings, foreseen(call.asked, frame, line)
        if callee:
            subject = foreseen(call.subject, frame, line)
        else:
            path = list(itertools.takewhile(lambda name: name not in _ANY_NAME, call.attributes))
            subject, asked = foreseen(Mention(call.scope, call.name, path), frame, line), MISSING
            if isinstance(subject, type) and "__dict__" not in call.attributes:  # `self` follows
                first = next((b for a, b in itertools.pairwise(line) if a is call), Mention())
                self._look_up(first, frame)
                subject = x if has_attributes(x := foreseen(first, frame, line)) else MISSING
        is_pythons = origin_of_code(frame) is Origin.PYTHON
        if type(asked) is str and not is_pythons and callee not in (id, type):
            self._check(asks_for_attribute(subject, asked))
        asked = asked if type(asked) is str and asked not in _ANY_NAME else None
        if callee is setattr or callee is delattr:
            found.assigned.add(asked or ANY)
        if callee and call.subject:
            self._look_up(call.subject, frame)
        if callee is id or callee is type or asked in ("__len__", "__iter__"):
            if not is_pythons:
                self._check(asks_what_it_is(callee, call.name, subject, asked, found.found))
        elif asked:
            (found.stored if callee is setattr else found.asked).add(asked)
            self._check(found.mention(asked), asked)
        elif subject is np.random or (isinstance(subject, Tensor) and not is_pythons):
            self._check("it uses an attribute by a name that it works out. Spell the name out.")
        elif not isinstance(subject, ModuleType) or not is_trusted(subject):
            for item in subject, *(subject if isinstance(subject, type) else type(subject)).__mro__:
                found.open(item)
            self._check(found.add(vars if subject is MISSING else None))


def _texts(values: list[Any]) -> Iterator[str]:
    """The strings among them, and the keys of their dicts: what may name an attribute."""
    for x in with_parts(values):
        yield from [x] if type(x) is str else x if type(x) is dict else ()


def _has(module: ModuleType, name: str) -> bool:
    """A library may import its parts only when they are asked for."""
    return (origin_of(module) is Origin.USER or hasattr(module, name)) and name in vars(module)
