"""Running a function once on traced values, to get its program and its effects."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np

from ...arraylike.arrays import own_copy
from ...arraylike.elements import gathered, made_since
from ...core.graph import Node, topological_order
from ...core.table import StandIn, Value
from ...modes import Switch, current_tracer
from ...tensors import Tensor, current, handle, is_differentiated, value_of
from ...tensors.gradients import gradient_of, is_withheld, marks_of, set_gradient
from ...tensors.halves import is_half
from ...trees import Structure, flatten, unflatten
from .errors import EagerOnly, Origin, TracingError, origin_of, refusal, refuse_caught
from .nan_checks import with_checks
from .observer import SEALED, StandInTensor, Tracer
from .places import Place, TensorGrad, TensorValue, entries
from .program import PYTHON_NUMBERS, Program, Var
from .tape import Tape
from .traced import Traced
from .unknown import AS_TEXT

ARRAY_LIKE = (np.ndarray, np.generic, StandIn, *PYTHON_NUMBERS)
ELEMENTS = (
    "np.array([a, b]) and np.asarray(x) give arrays of objects while tracing. Write "
    "np.stack([a, b]) and x."
)
Finish = Callable[[Any], Any]  # gives a result what a program's output does not hold
_FOREIGN = (Origin.USER, Origin.PACKAGE)
_MAKING = {"__init__", "__new__", "__repr__", "__module__", "__doc__", "__dict__", "__weakref__"}


class Kind(Enum):
    """What a traced function returned in one place of its result."""

    PLAIN = auto()  # a number or an array
    ARRAY = auto()  # an array, even if it has no axes
    CONSTANT = auto()  # a Tensor that needs no gradient
    COMPUTED = auto()  # the same, from an operation, so that without axes it is like a number
    LEAF = auto()  # a new Tensor with requires_grad=True
    FLOWING = auto()  # a Tensor whose gradient goes back to the function's inputs
    SEALED = auto()  # a Tensor that needs a gradient, which the program cannot give
    SPENT = auto()  # the same, after its backward()


# Looking up a member, or making a NumPy number, takes long next to a small compiled call.
_PLAIN, _ARRAY, _SPENT = Kind.PLAIN, Kind.ARRAY, Kind.SPENT
_one = functools.cache(lambda dtype: dtype.type(1))


@dataclass
class Trace:
    """What one call did. The comments give the order of the program's inputs and outputs."""

    program: Program
    tracer: Tracer
    # Inputs: the arguments, then `reads`, then `captured`.
    reads: list[Place]
    captured: list[Traced]
    # Outputs: the results, then `changed` arguments, then `writes`.
    structure: Structure
    kinds: list[Kind | str]  # a string is returned as it is
    changed: list[int]
    writes: list[Place]
    cleared: list[int]  # tensors whose gradient ends as None
    inner: list[int]  # results that a gradient may bypass, on its way from another

    @property
    def has_effects(self) -> bool:
        return bool(self.changed or self.writes or self.cleared)

    @property
    def flows(self) -> list[bool]:
        """Which of the program's outputs a gradient goes back from."""
        flows = [kind is Kind.FLOWING for kind in self.kinds if isinstance(kind, Kind)]
        return flows + [False] * (len(self.program.outputs) - len(flows))

    def refuse_half_gradients(self) -> None:
        """A pass carries those in float32, but would round them at a program's border."""
        ends = [var for var, flows in zip(self.program.outputs, self.flows, strict=True) if flows]
        starts = [value_of(twin) for twin, node in self.tracer.stand_ins if node.requires_grad]
        if ends and any(map(is_half, ends + starts)):
            raise refusal(
                "a float16 gradient would be rounded on its way in or out. Use no_grad, compute "
                "the gradient inside, or pass and return float32.",
                EagerOnly,
            )

    def outer_values(self, tensors: Sequence[Tensor]) -> list[Value]:
        """`reads` and `captured` as they are now, with Tensors as themselves."""
        values = [
            tensors[place.number] if type(place) is TensorValue else place.read(tensors)
            for place in self.reads
        ]
        return values + self.captured

    def write_back(self, tensors: Sequence[Tensor], outputs: Sequence[Value]) -> None:
        """Put the program's last outputs where the function would have written them."""
        for i, place in enumerate(self.writes, -len(self.writes)):
            place.write(tensors, outputs[i])
        for number in self.cleared:
            set_gradient(tensors[number], None)

    def result(self, values: Sequence[Value], finishes: Mapping[int, Finish] | None = None) -> Any:
        """The function's result, from the program's first outputs."""
        if self.structure is None and type(self.kinds[0]) is Kind and not finishes:
            return dressed(self.kinds[0], values[0])
        remaining = iter(values)
        leaves = [k if isinstance(k, str) else dressed(k, next(remaining)) for k in self.kinds]
        for i, finish in finishes.items() if finishes else ():
            leaves[i] = finish(leaves[i])
        return unflatten(self.structure, leaves)


def dressed(kind: Kind, value: Value) -> Value:
    """A program's output as the function would have returned it."""
    if kind is _PLAIN or isinstance(value, Tensor):
        return value
    if kind is _SPENT:
        tensor = handle(value, Node(True, SEALED, value), True)
        if not value.shape:  # as `loss.backward()` leaves it
            set_gradient(tensor, _one(value.dtype))
        return tensor
    if kind is _ARRAY:
        return np.asarray(value) if isinstance(value, np.generic) else value
    if kind is Kind.LEAF:
        return Tensor(value, requires_grad=True)
    if kind is Kind.SEALED:
        return handle(value, Node(True, SEALED, value))
    node = Node(False, SEALED if kind is Kind.COMPUTED else None)
    node.cut = ("jit", node.owner)
    return handle(value, node)


def trace(
    function: Callable[..., Any], arguments: Sequence[Value], is_eager: bool = False
) -> Trace:
    """Trace `function(*arguments)`. Tensors among them are the first of `tracer.tensors`.

    A program that `is_eager` to its user refuses a NaN gradient even if it only returns that.
    """
    tracer = Tracer()
    tape = tracer.tape
    tensors = [current(x) if isinstance(x, Tensor) else None for x in arguments]
    try:
        with Switch(observer=tracer):
            given = [
                tape.new_input(x) if tensor is None else tracer.follow(tensor)
                for x, tensor in zip(arguments, tensors, strict=True)
            ]
            inputs = [value_of(x).variable for x in given]
            plain = {i: (x, x.variable) for i, x in enumerate(given) if isinstance(x, Traced)}
            results, structure = flatten(_unwrapping_refusals(function, given))
            results = list(map(_gathered, results))
            refuse_caught(tape.refusals)  # perhaps by NumPy
            _check_elements(tape, results)
            changed = [i for i, (x, var) in plain.items() if x.variable is not var]
            written, cleared = _effects(tracer)
            stepped = _changes_a_parameter(tracer)
            described = [_describe(tracer, result, stepped) for result in results]
            inner = _inner(results, kinds := [kind for kind, _ in described])
            outputs = [var for _, var in described if var is not None]
            outputs += [tape.var_of(plain[i][0]) for i in changed] + list(written.values())
    except Exception as error:
        tracer.release()
        # An array of numbers may do it.
        if made_since(tape.order) and not isinstance(error, EagerOnly):
            raise EagerOnly(f"{ELEMENTS} That led to: {error}") from error
        raise
    finally:
        tape.is_open = False
        tracer.made_objects = bool(tape.taken_apart)
        tape.taken_apart.clear()
        tape.refusals.clear()
    program = Program(inputs, tape.ops, outputs).pruned()
    if not is_tracing():
        stored = outputs[len(outputs) - len(changed) - len(written) :]
        program = with_checks(program, stored, "either" if is_eager else "isinf")
    used = {var for op in program.ops for var in op.inputs}.union(outputs)
    # A Tensor's value stays an input even if it is unused, so that its shape is checked.
    reads = {
        place: var
        for place, var in list(tracer.reads.items())[sum(t is not None for t in tensors) :]
        if var in used or type(place) is TensorValue
    }
    captured = [pair for pair in tape.captured.values() if pair[0] in used]
    inputs += [*reads.values(), *[var for var, _ in captured]]
    values = [value for _, value in captured]
    effects = changed, [*written], cleared
    return Trace(program, tracer, [*reads], values, structure, kinds, *effects, inner)


def _gathered(result: Any) -> Any:
    """`np.array(x[0])` is an array, though it has no axes."""
    whole = gathered(result)
    return own_copy(whole) if whole is not result and isinstance(whole, Traced) else whole


def _inner(results: Sequence[Any], kinds: Sequence[Kind | str]) -> list[int]:
    tensors = {i: current(x) for i, x in enumerate(results) if isinstance(x, Tensor)}
    nodes = {i: x.node for i, x in tensors.items() if type(x) is not StandInTensor}
    flowing = [node for i, node in nodes.items() if kinds[i] is Kind.FLOWING]
    parents = [x for node in flowing for x in node.parents]
    used = set(topological_order(parents) if len(nodes) > 1 else ())
    return [
        i for i, x in nodes.items() if is_withheld(tensors[i]) or (x in used and x.requires_grad)
    ]


def is_special(x: Any) -> bool:
    """Whether it is of a subclass, such as an IntEnum, for which no plain value can stand."""
    if isinstance(x, Tensor):  # one that only adds to Tensor fails aloud on a stand-in
        own = [vars(base) for base in type(x).__mro__ if origin_of(base) in _FOREIGN]
        return any(name not in _MAKING and hasattr(Tensor, name) for names in own for name in names)
    if isinstance(x, np.ndarray) and origin_of(type(x)) is Origin.NUMPY:
        return type(x) not in (np.ndarray, np.memmap)
    return origin_of(type(x)) in _FOREIGN


def has_more_than_numbers(x: Tensor) -> bool:
    """Whether a new Tensor is of a subclass, or has been given attributes besides a name."""
    return type(x) is not Tensor or any(key[0] != "_" and key != "name" for key in vars(x))


def has_grad(x: Tensor) -> bool:
    """Whether its `.grad` is other than a program's result gets: None, or the 1 of a loss."""
    if isinstance(x, StandInTensor) and not x.touched_grad:
        return False
    g, is_loss = gradient_of(x), is_differentiated(x) and not x.ndim
    return (isinstance(g, Traced) or bool(g != 1)) if is_loss else g is not None


def is_tracing() -> bool:
    return current_tracer() is not None


def _unwrapping_refusals(function: Callable[..., Any], arguments: Sequence[Value]) -> Any:
    try:
        return function(*arguments)
    except ValueError as error:  # what NumPy makes of a refusal in `array[i] = traced`
        if not isinstance(error.__cause__, TracingError):
            raise
        line = "".join(str(error.__cause__).partition("\n")[1:])
        raise EagerOnly(
            f"this puts a traced value into a plain array. Start from np.zeros_like(x), or use "
            f"np.stack.{line}"
        ) from None


def _check_elements(tape: Tape, results: Sequence[Any]) -> None:
    """Decline wherever an object array could have given another answer than one of float64."""
    if not tape.taken_apart:
        return
    if any(x.current().variable is not var for x, var in tape.taken_apart):
        raise EagerOnly(f"{ELEMENTS} Here a part is written to afterwards.")
    if any(type(x) is np.ndarray and x.dtype.hasobject for x in results):
        raise EagerOnly(f"{ELEMENTS} Here one of plain numbers is returned.")
    if any(
        x is part and type(x) is Traced and not x.shape
        for x in results
        for part, _ in tape.taken_apart
    ):
        raise EagerOnly(f"{ELEMENTS} Here an element that is an array without axes is returned.")
    # A plain number among the objects has kept its type, where NumPy would have made it float64.
    numbers = [
        tape.var_of(x) for x in results if isinstance(x, ARRAY_LIKE) and not isinstance(x, Tensor)
    ]
    if any(var.weak or var.dtype != np.float64 for var in numbers):
        raise EagerOnly(f"{ELEMENTS} Here a result is not a float64, as it might have been.")
    dtypes = {var.dtype for op in tape.ops for var in (*op.inputs, *op.outputs)}
    if any(dtype.kind == "f" and dtype != np.float64 for dtype in dtypes):
        raise EagerOnly(f"{ELEMENTS} Here floats of other sizes might be promoted differently.")


def _describe(tracer: Tracer, result: Any, stepped: bool) -> tuple[Kind | str, Var | None]:
    if isinstance(result, str):
        if AS_TEXT in result:
            raise EagerOnly("it returns a traced value as text. Format the value outside.")
        return result, None
    if not isinstance(result, ARRAY_LIKE) or is_special(result):
        raise EagerOnly(
            f"a traced function returned a {type(result).__name__}. Return arrays, Tensors and "
            "numbers, alone or in tuples, lists and dicts."
        )
    if not isinstance(result, Tensor):
        example = result.example if isinstance(result, Traced) else result
        kind = Kind.ARRAY if isinstance(example, np.ndarray) else Kind.PLAIN
        return kind, tracer.tape.var_of(result)
    result = current(result)
    node = result.node
    if not node.requires_grad:
        kind = Kind.COMPUTED if node.primitive and not result.shape else Kind.CONSTANT
    elif is_differentiated(result):
        kind = Kind.SPENT
    elif node not in tracer.connected:
        kind = Kind.SEALED if node.primitive else Kind.LEAF
    elif stepped or node in tracer.sealed:
        kind = Kind.SEALED
    else:
        return Kind.FLOWING, tracer.linked(node, value_of(result))
    return kind, tracer.tape.var_of(value_of(result))


def _changes_a_parameter(tracer: Tracer) -> bool:
    return any(
        node.requires_grad and tracer.tape.var_of(value_of(twin)) is not tracer.connected[node]
        for twin, node in tracer.stand_ins
    )


def _effects(tracer: Tracer) -> tuple[dict[Place, Var], list[int]]:
    """What has to be written to each place afterwards, and which gradients to clear."""
    final: dict[Place, Value] = {}
    cleared = []
    for number, (twin, node) in enumerate(tracer.stand_ins):
        if twin.node is not node:
            raise EagerOnly(
                "a traced function changed the history or the requires_grad of a Tensor from "
                "outside it. Update it under no_grad or through .data, or return a new one."
            )
        final[TensorValue(number)] = value_of(twin)
        if twin.touched_grad and gradient_of(twin) is not None:
            _check_gradient_ends_here(tracer, twin)
            final[TensorGrad(number, marks_of(twin) or ())] = gradient_of(twin)
        elif twin.touched_grad and tracer.grad_states.get(number, ()) is not None:
            cleared.append(number)
    for outer, inner in tracer.variables:
        places, copies = entries(outer), entries(inner)
        if [(e.key, e.item) for e in places] != [(e.key, e.item) for e in copies]:
            raise refusal("an optimizer's state must keep the layout that `initial_state` gave it.")
        final |= {place: copy.read(()) for place, copy in zip(places, copies, strict=True)}

    def is_new(place: Place, var: Var) -> bool:
        used = type(place) is TensorGrad and place.marks != tracer.grad_states.get(place.number)
        return used or var is not tracer.reads.get(place)

    variables = {place: tracer.tape.var_of(value) for place, value in final.items()}
    return {place: var for place, var in variables.items() if is_new(place, var)}, cleared


def _check_gradient_ends_here(tracer: Tracer, twin: StandInTensor) -> None:
    outer = tracer.tensors[twin.number]
    is_untouched = marks_of(twin) == tracer.grad_states.get(twin.number) and (
        tracer.tape.var_of(gradient_of(twin)) is tracer.reads.get(TensorGrad(twin.number))
    )
    if outer.node.primitive and outer.node.requires_grad and not is_untouched:
        raise EagerOnly(
            "backward() inside a traced function reached a Tensor that was computed outside it, "
            "and cannot go on from there. Compute that Tensor inside, or .detach() it."
        )
