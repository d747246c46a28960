"""Functions that turn a NumPy function into its derivative.

Arguments and results may be nested lists, tuples and dicts. Results are ndarrays, unless they
depend on a Tensor that is recording outside the transform. No `.grad` is written.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..arraylike.arrays import as_array
from ..core.rules import keep
from ..core.table import StandIn, Value
from ..modes import current_tracer
from ..tensors import Tensor, nans, underflow, value_of
from ..trees import Structure, leaves_like, unflatten
from . import forward
from .custom import in_forward_mode
from .linearize import Linearization, settle, usual_gradient

Function = Callable[..., Any]
Argnums = int | Sequence[int]
_PASSES_WORTH_TRACING = 32
_ELEMENTS_AT_ONCE = 2**18  # in any one gradient of a batch of passes, so that it stays in the cache


def grad(
    f: Function, argnums: Argnums = 0, has_aux: bool = False, *, argnum: Argnums | None = None
) -> Function:
    """The gradient of a scalar function, with respect to the arguments numbered `argnums`.

    With `has_aux`, `f` returns `(number, other arrays)`, and this `(gradient, other arrays)`.
    `argnum` is HIPS autograd's name for `argnums`.

    >>> grad(np.sin)(0.0)
    array(1.)
    """
    argnums, run = _either(argnums, argnum), Linearization if has_aux else usual_gradient

    @_named_after(f)
    def gradient(*args: Any, **kwargs: Any) -> Any:
        function, x = of_one(f, argnums, args, kwargs)
        if isinstance(call := run(function, x), tuple):
            return call[1]
        found = _gradient(call, has_aux)
        return (found, call.value()[1]) if has_aux else found

    return gradient


def value_and_grad(
    f: Function, argnums: Argnums = 0, has_aux: bool = False, *, argnum: Argnums | None = None
) -> Function:
    """Like `grad`, but the function returns `(value, gradient)` from one call of `f`."""
    argnums, run = _either(argnums, argnum), Linearization if has_aux else usual_gradient

    @_named_after(f)
    def both(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        function, x = of_one(f, argnums, args, kwargs)
        if isinstance(call := run(function, x), tuple):
            return np.array(call[0]), call[1]
        return call.value(), _gradient(call, has_aux)

    return both


def elementwise_grad(f: Function, argnums: Argnums = 0) -> Function:
    """The gradient of the sum of `f`. If `f` treats each element by itself, its slope at each.

    >>> elementwise_grad(np.square)(np.array([1.0, 2.0]))
    array([2., 4.])
    """
    return grad(_named_after(f)(lambda *args, **kw: np.sum(f(*args, **kw))), argnums)


def vjp(f: Function, *args: Any) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """`f(*args)`, and a function from a gradient of that value to one for each argument."""
    call = Linearization(lambda args: f(*args), args)

    def pullback(cotangent: Any) -> tuple[Any, ...]:
        cotangents = _matching(cotangent, call.out_structure, call.outputs, "the cotangent")
        return unflatten(call.in_structure, call.pull(cotangents))

    return call.value(), pullback


def jvp(f: Function, args: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """`f(*args)`, and how fast it changes when the arguments move along `tangents`."""
    if not isinstance(args, tuple | list) or not isinstance(tangents, tuple | list):
        raise TypeError("jvp takes a tuple of arguments and one of tangents: jvp(f, (x,), (v,)).")
    call = Linearization(lambda args: f(*args), tuple(args))
    moves = _matching(tangents, call.in_structure, call.inputs, "the tangent")
    if (changes := forward.tangents(call, moves)) is None:
        with np.errstate(invalid="ignore"):
            changes = (back := _transposed(call)).pull(moves)
        _refuse_nans(call, back, changes, moves)
    return call.value(), unflatten(call.out_structure, changes)


def jacobian(f: Function, argnums: Argnums = 0) -> Function:
    """Every partial derivative of `f`, in an array of shape `result.shape + argument.shape`."""

    @_named_after(f)
    def partials(*args: Any, **kwargs: Any) -> Any:
        call = Linearization(*of_one(f, argnums, args, kwargs))
        n_in, n_out = _size(call.inputs), _size(call.outputs)
        if n_in == n_out > 1 and not isinstance(argnums, Sequence):
            _refuse_columns(call)
        blocks = forward.jacobians(call) if n_out > 1 and n_in <= 2 * n_out else None
        if blocks is None and n_out <= n_in:
            blocks = _blocks(call)
        elif blocks is None:  # fewer passes this way round
            with np.errstate(invalid="ignore"):
                by_input = _blocks(back := _transposed(call))
            for row in by_input:
                _refuse_nans(call, back, row)
            blocks = [
                [_swap_sides(row[i], x) for row, (_, x) in zip(by_input, call.inputs, strict=True)]
                for i in range(len(call.outputs))
            ]
        return unflatten(call.out_structure, [unflatten(call.in_structure, row) for row in blocks])

    return partials


def hessian(f: Function, argnums: Argnums = 0) -> Function:
    """Every second derivative of `f`, of shape `result.shape + 2 * argument.shape`."""
    return jacobian(jacobian(f, argnums), argnums)


def hvp(f: Function, x: Any, v: Any) -> Any:
    """The Hessian of `f` at `x`, times `v`, without building the Hessian."""
    call = Linearization(grad(f), x)
    direction = _matching(v, call.in_structure, call.inputs, "v")
    return unflatten(call.in_structure, call.pull(direction))


def _either(argnums: Argnums, argnum: Argnums | None) -> Argnums:
    if argnum is not None and argnums != 0:
        raise TypeError("pass argnums or argnum, which is autograd's name for it, but not both.")
    return argnums if argnum is None else argnum


def _named_after(f: Function) -> Callable[[Function], Function]:
    if not callable(f):
        raise TypeError(
            f"a transform takes a function, not a {type(f).__name__}. Write grad(f)(x), or call "
            ".backward() on a Tensor."
        )
    return functools.wraps(f, assigned=("__name__",), updated=())


def of_one(f: Function, argnums: Argnums, args: Any, kwargs: Any) -> tuple[Function, Any]:
    """`f` as a function of the chosen arguments alone, and those."""
    if type(n := argnums) is int and 0 <= n < len(args):
        if len(args) == 1 and not kwargs:
            return f, args[0]
        return lambda x: f(*args[:n], x, *args[n + 1 :], **kwargs), args[n]
    single = not isinstance(argnums, Sequence)
    numbers = list(argnums) if isinstance(argnums, Sequence) else [argnums]
    for number in numbers:
        if not -len(args) <= number < len(args):
            raise TypeError(f"argnums={argnums}, but {len(args)} positional arguments were passed.")
    if not single and len({number % len(args) for number in numbers}) < len(numbers):
        raise ValueError(f"argnums={argnums} names an argument twice.")

    def with_only(chosen: Any) -> Any:
        full = list(args)
        for number, argument in zip(numbers, [chosen] if single else chosen, strict=True):
            full[number] = argument
        return f(*full, **kwargs)

    return with_only, args[numbers[0]] if single else tuple(args[n] for n in numbers)


def _gradient(call: Linearization, has_aux: bool) -> Any:
    if has_aux:
        pair = unflatten(call.out_structure, range(len(call.outputs)))
        if not isinstance(pair, tuple | list) or len(pair) != 2 or pair[0] != 0:
            raise TypeError("with has_aux=True, the function must return (number, other arrays).")
    elif call.out_structure is not None:
        kind = call.out_structure[0].__name__
        raise TypeError(
            f"grad needs a function that returns one number, not a {kind}. "
            "To return (number, other arrays), pass has_aux=True."
        )
    value = call.outputs[0][1]
    if value.size != 1:
        raise ValueError(
            f"grad needs a function that returns one number, not shape {value.shape}. Reduce it "
            "with np.sum, or use jacobian."
        )
    one = np.ones(value.shape, value.dtype) if value.shape else value.dtype.type(1)
    return unflatten(call.in_structure, call.pull([one] + [None] * (len(call.outputs) - 1)))


def _refuse_columns(call: Linearization) -> None:
    """NumPy would take a list of columns for rows, and if it is square no shape would tell."""
    kind, _, items = call.in_structure or (object, (), ())
    is_vector = kind in (list, tuple) and not (any(items) or any(x.shape for _, x in call.inputs))
    if is_vector and call.out_structure is None and call.outputs[0][1].ndim == 1:
        raise TypeError(
            f"the Jacobian in a {kind.__name__} of numbers is a {kind.__name__} of columns, which "
            "NumPy would take for its transpose. Pass np.array(x), or for named columns a dict."
        )


def _transposed(call: Linearization) -> Linearization:
    """Forward mode. A pullback is linear, g -> Jᵀg, so its own pullback is v -> Jv.

    Any g would do. One whose elements cannot cancel shows where a tangent's underflow matters:
    there the gradient is huge, and the pass is repeated at a larger scale.
    """
    weights = [np.linspace(0.5, 1, y.size, dtype=y.dtype).reshape(y.shape) for _, y in call.outputs]
    before = in_forward_mode.set(True)
    try:
        return Linearization(call.pull, [g / n for n, g in enumerate(weights, 1)])
    finally:
        in_forward_mode.reset(before)


def _refuse_nans(
    call: Linearization, back: Linearization, changes: Sequence[Value], moves: Sequence[Value] = ()
) -> None:
    """For forward mode, where `changes` end in the shapes of the outputs."""
    if nans.may_be_spoilt(changes):
        pairs = list(zip(call.outputs, map(value_of, changes), strict=True))
        seeds = {node: np.ones(y.shape, y.dtype) for (node, y), _ in pairs if node.parents}
        changes = [keep(change, np.isfinite(y)) for (_, y), change in pairs]
        if any(isinstance(x, StandIn) for x in changes) or nans.has_nan(changes):
            nans.refuse_nans(changes, seeds, moves)
        else:  # an overflow shows only in the direction in which it happened
            back.refuse_nans(changes, moves or [np.ones_like(x) for _, x in call.inputs])


def _blocks(call: Linearization) -> list[list[Value]]:
    """The Jacobian of each output in each input, from one pass for each output element."""
    blocks = []
    for i, (_, y) in enumerate(call.outputs):

        def pull_one(one_hot: Value, selects: bool = True, i: int = i) -> list[Value]:
            seeds = [one_hot if j == i else None for j in range(len(call.outputs))]
            return call.pull(seeds, selects)

        stacks = _in_batches(call, pull_one, y)
        if stacks is None:
            rows = [pull_one(_one_hots(y, k, k + 1)[0]) for k in range(y.size)]
            stacks = [np.stack(column) for column in zip(*rows, strict=True)]
            stacks = stacks or [np.zeros(0, x.dtype) for _, x in call.inputs]
        elif current_tracer():  # the batches were not checked
            ones = np.ones(y.shape, y.dtype)
            call.refuse_nans(stacks, [ones if j == i else None for j in range(len(call.outputs))])
        pairs = zip(stacks, call.inputs, strict=True)
        blocks.append([stack.reshape(y.shape + x.shape) for stack, (_, x) in pairs])
    return blocks


@np.errstate(all="ignore")  # as in any backward pass
def _in_batches(call: Linearization, pull_one: Function, y: Value) -> list[Value] | None:
    """The passes for `y` through `vmap`, or None if a plain loop is quicker or safer."""
    is_traced = current_tracer() is not None
    if y.size < (2 if is_traced else _PASSES_WORTH_TRACING):
        return None
    if call.records_a_program():
        return None
    size = _ELEMENTS_AT_ONCE // max(call.largest_result(), 1)
    if not is_traced and (size < _PASSES_WORTH_TRACING or underflow.may_matter(call.nodes)):
        return None
    from ..compiler import vmap  # the one use of a higher floor, and only for speed

    size = max(size, _PASSES_WORTH_TRACING)
    # Dropping what was not selected triples the work, and changes nothing unless there is a NaN.
    batched = vmap(lambda one_hot: pull_one(one_hot, selects=is_traced))
    batches = [batched(_one_hots(y, k, min(k + size, y.size))) for k in range(0, y.size, size)]
    stacks = (
        batches[0] if len(batches) == 1 else list(map(np.concatenate, zip(*batches, strict=True)))
    )
    return stacks if is_traced or all(np.isfinite(x).all() for x in stacks) else None


def _one_hots(like: Value, start: int, stop: int) -> Value:
    return np.eye(stop - start, like.size, start, like.dtype).reshape(stop - start, *like.shape)


def _swap_sides(block: Value, x: Value) -> Value:
    axes = (*range(x.ndim, block.ndim), *range(x.ndim))
    return settle(block.transpose(axes).astype(x.dtype, copy=False))


def _size(nodes_and_values: Sequence[tuple[Any, Value]]) -> int:
    return sum(value.size for _, value in nodes_and_values)


def _matching(tree: Any, structure: Structure, likes: Sequence[Any], what: str) -> list[Value]:
    """The leaves of a tangent or cotangent, checked against the values that they belong to."""
    matched = []
    for leaf, (_, like) in zip(leaves_like(structure, tree, what), likes, strict=True):
        leaf = as_array(leaf)
        if leaf.shape != like.shape:
            raise ValueError(f"{what} must have shape {like.shape}, not {leaf.shape}.")
        if type(leaf) is np.ndarray:  # the caller may refill it, and kernels know a g by identity
            leaf = leaf.view()
        leaf = settle(leaf) if isinstance(leaf, Tensor) else leaf
        matched.append(leaf if leaf.dtype == like.dtype else leaf.astype(like.dtype))
    return matched
