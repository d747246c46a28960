"""`scan`: a loop with a carried value. It is a Python loop, except while it is being traced."""

import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...arraylike.arrays import as_array, own_copy, same_contents
from ...arraylike.elements import gathered
from ...core.graph import clock
from ...core.table import StandIn, Value
from ...tensors import (
    Tensor,
    current,
    is_differentiated,
    is_rebound,
    is_view,
    live_data,
    local,
    value_of,
)
from ...tensors.gradients import is_held, last_pass, marks_of, withhold_gradient
from ...trees import Structure, flatten, leaves_like, unflatten
from ..reuse.followed import Followed, roots_of
from ..reuse.guards import Change
from ..tracing.bundles import Bundled, needs_gradient
from ..tracing.calls import Kind, Trace, dressed, is_tracing, trace
from ..tracing.errors import EagerOnly, line_of
from ..tracing.places import TensorGrad, TensorValue
from ..tracing.program import PYTHON_NUMBERS, Program, Var
from ..tracing.traced import Traced
from . import rules
from .sorts import Sort, as_sort, is_curious, matters, sort_of

Body = Callable[[Any, Any], tuple[Any, Any]]
_MOST_UNROLLED = 64  # steps that change Python's own variables, and so are traced one by one
_CARRIED_WEIGHT = (
    "scan carries a copy of each weight in init, so training in place would part the two. "
    "Leave the weights out of the carry and use them directly, or use grad and return new values."
)


def scan(
    f: Body, init: Any, xs: Any = None, length: int | None = None, *, reverse: bool = False
) -> tuple[Any, Any]:
    """Run `carry, y = f(carry, x)` for each `x` in `xs`. Returns the last carry and all the ys.

    `init`, `xs` and `y` may be nested containers. Without `xs`, it runs `length` times.

    >>> scan(lambda total, x: (total + x, total), 0.0, np.array([1.0, 2.0, 3.0]))[1]
    array([0., 1., 3.])
    """
    return _Loop(f, is_pure=False).run(init, xs, length, reverse)


def pure_scan(f: Body, init: Any, xs: Any, length: int, reverse: bool = False) -> tuple[Any, Any]:
    """`scan`, for a function that is known to have no state and no randomness of its own."""
    return _Loop(f, is_pure=True).run(init, xs, length, reverse)


class _Loop:
    """One call of `scan`. Inside it, values are flat lists."""

    def __init__(self, f: Body, is_pure: bool) -> None:
        self.f, self.is_pure = f, is_pure
        self.changes: list[Change] = []  # what the step last traced did to Python's state
        self.sorts: list[Sort] = []  # of the carry that it gave
        self.y_structure: list[Structure] = []  # known after the first step

    def run(self, init: Any, xs: Any, length: int | None, reverse: bool) -> tuple[Any, Any]:
        (carry, self.carry_structure), (columns, self.x_structure) = flatten(init), flatten(xs)
        self.weights = {i: x for i, x in enumerate(carry) if _is_trainable(x)}
        carry, columns = list(map(_own, carry)), list(map(as_rows, columns))
        length = _common_length(columns, length)
        # The function may write to the caller's Tensor while that is scanned.
        columns = [column.copy() if isinstance(column, Tensor) else column for column in columns]
        if reverse:
            columns = [column[::-1] for column in columns]
        if not length:
            ys = self.no_ys(carry, columns)
        elif is_tracing():
            before = [(x, _own(x)) for x in columns if isinstance(x, Traced)]
            carry, ys = self.traced(carry, columns, length)
            if not all(same_contents(*pair) for pair in before):
                raise EagerOnly(
                    "the function given to scan changes the array that is scanned. Pass a copy, "
                    f"or put it in the carry.{line_of(inspect.currentframe())}"
                )
        else:
            rows = []
            for i in range(length):
                carry, y = self.step(carry, [column[i] for column in columns])
                rows.append(y)
            ys = list(map(np.stack, zip(*rows, strict=True)))
        if reverse:
            ys = [y[::-1].copy() for y in ys]
        return unflatten(self.carry_structure, carry), unflatten(self.y_structure[0], ys)

    def step(self, carry: Sequence[Value], x: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        x = [item.copy() if type(item) in (np.ndarray, Tensor) else item for item in x]
        since = next(clock)
        before = [
            (i, carry[i].node, w, own_copy(value_of(w)), last_pass(w))
            for i, original in self.weights.items()
            for w in (carry[i], local(original))
        ]
        pair = self.f(unflatten(self.carry_structure, carry), unflatten(self.x_structure, x))
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TypeError("the function given to scan must return (carry, y). y can be None.")
        self.y_structure = self.y_structure or [flatten(pair[1])[1]]
        ys = leaves_like(self.y_structure[0], pair[1], "this step's y")
        new = leaves_like(self.carry_structure, pair[0], "the carry that scan's function returns")
        for i, node, w, value, last in before:
            if new[i] is not carry[i] or carry[i].node is not node:
                self.weights.pop(i, None)  # it was only a starting value
            elif last_pass(w) is not last or not same_contents(value_of(w), value):
                raise ValueError(_CARRIED_WEIGHT)
        carry = _unshared(list(map(gathered, new)), carry, since)
        return carry, list(map(_own, ys))  # the next step may write to them

    def _trace_step(self, carry: Sequence[Value], x: Sequence[Value]) -> Trace:
        def body(*given: Value) -> list[Value]:
            copies = list(map(_own, given))
            new_carry, ys = self.step(copies[: len(carry)], copies[len(carry) :])
            self.sorts = list(map(sort_of, new_carry))
            return [x if type(x) in PYTHON_NUMBERS else as_array(x) for x in new_carry + ys]

        if self.is_pure:
            return trace(body, [*carry, *x])
        roots = [self.f, *roots_of(self.carry_structure), *roots_of(self.x_structure)]
        (followed := Followed(body, [*carry, *x], roots)).undo()
        self.changes, self._is_curious = followed.changes, is_curious(followed)
        self._may_write = followed.may_write
        return followed.call

    def _steady_step(self, carry: list[Value], x: list[Value], steps: int) -> Trace | None:
        """A step that stands for all the rest, even if more of the carry gains a gradient."""
        for _ in range(steps + self.is_pure * len(carry)):
            step, old = self._trace_step(carry, x), list(map(sort_of, carry))
            if self.changes or not _repeats(step, len(carry)):
                break
            flows = [kind is Kind.FLOWING for kind in step.kinds]
            if self.is_pure:  # it asks nothing of its carry, so only a new gradient matters
                triples = zip(old, self.sorts, flows, strict=False)
                self.sorts = [b if flow and not a.requires_grad else a for a, b, flow in triples]
            if any(sort.is_special for sort in self.sorts):
                break
            if self.sorts == old:
                return step
            triples = zip(old, self.sorts, flows, strict=False)
            if not self.is_pure and (
                self._is_curious or any(matters(*t, self._may_write) for t in triples)
            ):
                break
            carry = list(map(as_sort, carry, self.sorts))
        return None

    def no_ys(self, carry: Sequence[Value], columns: Sequence[Value]) -> list[Value]:
        step = self._trace_step(carry, [np.zeros(c.shape[1:], c.dtype) for c in columns])
        ys = step.program.outputs[len(carry) : len(step.kinds)]
        return [np.zeros((0, *y.shape), y.dtype) for y in ys]

    def traced(
        self, carry: list[Value], columns: list[Value], length: int
    ) -> tuple[list[Value], list[Value]]:
        """Write the loop as one operation, after any first steps that differ from the rest."""
        parts = []
        for done in range(length):
            x = [column[done] for column in columns]
            step = self._steady_step(carry, x, length - done)
            if self.changes and done >= _MOST_UNROLLED:
                raise EagerOnly(
                    f"the function given to scan changes {self.changes[0]}, so each step is "
                    f"another program. Put that in the carry.{line_of(inspect.currentframe())}"
                )
            if step and (self.is_pure or _is_settled(step.program, carry, done, length)):
                rest = [column[done:] for column in columns] if done else columns
                carry, ys = _write_loop(step, carry, rest, length - done)
                carry = carry if self.is_pure else list(map(as_sort, carry, self.sorts))
                parts.append(ys)
                break
            carry, y = self.step(carry, x)
            parts.append([as_array(v)[None] if np.ndim(v) else np.stack([v]) for v in y])
        if len(parts) == 1:
            return carry, parts[0]
        return carry, list(map(np.concatenate, zip(*parts, strict=True)))


def _repeats(step: Trace, carries: int) -> bool:
    """Whether the next step would start from values of the same kinds, and so do the same."""
    program, tracer = step.program, step.tracer
    written = dict(zip(reversed(step.writes), reversed(program.outputs), strict=False))
    pairs = list(zip(program.inputs[:carries], program.outputs, strict=False))
    pairs += [(tracer.reads[place], var) for place, var in written.items() if place in tracer.reads]
    loses_history = Kind.FLOWING in step.kinds and any(
        kind in (Kind.LEAF, Kind.SEALED, Kind.SPENT) for kind in step.kinds[:carries]
    )
    return (
        all(before.signature == after.signature for before, after in pairs)
        and all(marks_of(tracer.stand_ins[i][0]) == s for i, s in tracer.grad_states.items())
        and not loses_history
    )


def _is_settled(body: Program, carry: Sequence[Value], done: int, length: int) -> bool:
    """Whether the steps that are left all depend on the same Tensors, as a loop's are taken to."""
    parts = frozenset(range(len(carry)))
    for i in range(len(body.outputs)):
        seen = [body.sources(frozenset([i])) & parts]  # what it depends on, ever more steps back
        while (earlier := body.sources(seen[-1]) & parts) not in seen:
            seen.append(earlier)
        if earlier != seen[-1] and length > _MOST_UNROLLED:
            raise EagerOnly(
                "the parts of this scan's carry take turns at depending on each other. Stack them "
                f"in one array.{line_of(inspect.currentframe())}"
            )
        forgotten = [carry[j] for j in frozenset[int]().union(*seen) - earlier]
        is_early = done < len(seen) and any(map(needs_gradient, forgotten))
        if earlier != seen[-1] or is_early or length <= 2 * (len(seen) - 1):
            return False
    return True


def _write_loop(
    step: Trace, carry: list[Value], columns: list[Value], length: int
) -> tuple[list[Value], list[Value]]:
    """Whatever state the step writes to is carried along too, and written back at the end."""
    step.refuse_half_gradients()
    _part_with_arrays(step)
    program, tensors = step.program, step.tracer.tensors
    n, arguments, results = len(carry), len(carry) + len(columns), len(step.kinds)
    outer = dict(zip(program.inputs[arguments:], step.outer_values(tensors), strict=True))
    state_in, state = [], []
    for place, var in zip(step.writes, program.outputs[results:], strict=True):
        read = step.tracer.reads.get(place)
        state.append(np.zeros(var.shape, var.dtype) if read is None else place.read(tensors))
        state_in.append(read or Var(state[-1]))
        outer.pop(state_in[-1], None)
        assert read or type(place) is TensorGrad
    body = Program(
        [*program.inputs[:n], *state_in, *program.inputs[n:arguments], *outer],
        program.ops,
        [*program.outputs[:n], *program.outputs[results:], *program.outputs[n:results]],
    )
    flows = [*step.flows[:n], *[False] * len(state), *step.flows[n:results]]
    finals, ys = _run_loop(body, [*carry, *state], columns, [*outer.values()], length, flows)
    step.write_back(tensors, finals)
    kinds: list[Any] = step.kinds
    finals, ys = ([_in_c_order(x) for x in xs] for xs in (finals[:n], ys))
    carry = list(map(dressed, kinds, finals))
    for x in [carry[i] for i in step.inner if i < n]:
        withhold_gradient(x)
    return carry, list(map(dressed, kinds[n:], ys))


def _part_with_arrays(step: Trace) -> None:
    """A loop carries a Tensor's numbers, and not the arrays that `.data` and `.grad` handed out."""
    for place in step.writes:
        if not isinstance(place, TensorValue | TensorGrad):
            continue
        tensor, is_value = current(step.tracer.tensors[place.number]), type(place) is TensorValue
        if live_data(tensor) is not None if is_value else is_held(tensor):
            raise EagerOnly(
                "the function given to scan changes a Tensor whose .data or .grad is held outside "
                f"it. Hold a .copy().{line_of(inspect.currentframe())}"
            )
        if is_value and is_rebound(step.tracer.stand_ins[place.number][0]):
            tensor._part_with_data()  # for one that is held outside the compiled function


def _run_loop(
    body: Program,
    carry: Sequence[Value],
    columns: Sequence[Value],
    fixed: Sequence[Value],
    length: int,
    flows: Sequence[bool],
) -> tuple[Sequence[Value], Sequence[Value]]:
    """The last carry and the stacked ys. `body` maps the carry, x and `fixed` to carry and y."""
    operands, n, results = [*carry, *columns, *fixed], len(carry), len(body.outputs)
    if any(flows) and any(map(needs_gradient, operands)):  # the rule needs every step's carry
        kept = rules.history(body, n)
        body = Program(body.inputs, body.ops, [*body.outputs, *[var for _, var in kept]])
        flows = [*flows, *[flows[i] or needs_gradient(carry[i]) for i, _ in kept]]
    sizes = {"carries": n, "columns": len(columns), "length": length, "kept": len(flows) - results}
    outputs = _as_one_operation.results(operands, body=body, **sizes, flows=tuple(flows))
    return outputs[:n], outputs[n:results]


_as_one_operation = Bundled(
    "scan", rules.forward, joint_rule=functools.partial(rules.derivative, pure_scan)
)
_as_one_operation.sketch = rules.sketch
_as_one_operation.sources = rules.sources
_as_one_operation.scales = lambda body, **_: not body.has_users_rules
_as_one_operation.reach_rule = functools.partial(rules.reach, pure_scan)


def as_rows(x: Any) -> Value:
    """A model or a formula may go by the names of a table's columns, which an array lacks."""
    if hasattr(type(x), "columns"):
        raise TypeError(
            f"vmap and scan would drop the names of this {type(x).__name__}'s columns. Pass "
            "table[columns].to_numpy(), in the order that the function or the model expects."
        )
    return as_array(x)


def _is_trainable(x: Value) -> bool:
    return isinstance(x, Tensor) and (x.is_weight or (x.requires_grad and x.node.primitive is None))


def _own(x: Value) -> Value:
    """A copy, so that a write to it reaches nothing else."""
    if type(x) in PYTHON_NUMBERS:
        return x
    x = as_array(x) if not isinstance(x, np.generic) else x
    if isinstance(x, Tensor) and is_differentiated(x):
        return x
    return _in_c_order(x) if isinstance(x, Traced) else x.copy()


def _in_c_order(x: Value) -> Value:
    """As `x.copy()`, with no operation in the program. Anything but a traced value stays."""
    if not isinstance(x, Traced):
        return x
    return own_copy(x) if x.shape else x.__copy__()


def _unshared(new: Sequence[Value], old: Sequence[Value], since: int) -> list[Value]:
    """A carry whose parts share memory with nothing, as in a compiled loop."""
    own = {id(x) for x in new if isinstance(x, Tensor) and x.made_at > since and not is_view(x)}
    own.update(map(id, old))
    parts = []
    for x in new:
        parts.append(_own(x) if id(x) not in own and isinstance(x, np.ndarray | StandIn) else x)
        own.discard(id(x))
    return parts


def _common_length(columns: Sequence[Value], length: int | None) -> int:
    if any(not column.ndim for column in columns):
        raise ValueError(
            "scan runs along the first axis of each array in xs, but one is a single number. A "
            "list counts as a container of arrays: pass np.array(xs)."
        )
    lengths = {len(column) for column in columns}
    if length is not None:
        lengths.add(operator.index(length))
    if not lengths:
        raise ValueError("scan needs xs or a length.")
    if len(lengths) > 1 or min(lengths) < 0:
        raise ValueError(f"scan needs one length of 0 or more, but got {sorted(lengths)}.")
    return lengths.pop()
