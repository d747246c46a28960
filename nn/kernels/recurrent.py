"""An LSTM in a few calls of NumPy for each step. Each gate is kept in one run of memory."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from tinygrad_it.core.table import Evaluated, Value
from tinygrad_it.kernels import limits
from tinygrad_it.kernels.native import compiled
from tinygrad_it.kernels.tools import is_floats, kernel, once_for_each

from ..ops.recurrent import lstm, lstm_gates, lstm_step_back

_EXAMPLES = 16  # in a block of native code: enough for a matrix product to pay for reading a weight


@kernel(lstm)
def _lstm(from_inputs: Value, first: Value, weight: Value) -> Evaluated | None:
    inputs, dtype = (from_inputs, first, weight), weight.dtype
    if not all(is_floats(x) and x.dtype == dtype for x in inputs) or from_inputs.ndim != 3:
        return None
    if from_inputs.size >= limits.NATIVE and (found := _natively(*inputs)):
        return found
    steps, (examples, size) = len(from_inputs), first.shape[1:]
    signs = np.array([-1, -1, 1, -1], dtype)[:, None, None]  # a sigmoid takes exp(-z)
    signed = np.multiply(weight.reshape(4, size, size).mT, signs, order="C")
    gates = np.multiply(_by_gate(from_inputs), signs, order="C")
    states, shown = np.empty((2, steps + 1, examples, size), dtype), np.empty_like(gates[:, 0])
    states[:, 0] = hidden, cell = first
    one = dtype.type(1)
    try:
        with np.errstate(over="raise"):
            for now, new_hidden, new_cell, squashed in zip(
                gates, *states[:, 1:], shown, strict=True
            ):
                now += hidden @ signed
                new = np.tanh(now[2])
                np.reciprocal(np.add(np.exp(now, now), one, now), now)
                now[2] = new
                cell = np.add(now[1] * cell, now[0] * new, new_cell)
                hidden = np.multiply(now[3], np.tanh(cell, squashed), new_hidden)
    except FloatingPointError:
        return None
    if not np.isfinite(states).all():
        return None
    return _with_rules(states, lambda g: _through_time(g, gates, states[1], shown, weight))


def _with_rules(states: Value, pass_back: Callable[[Value], Sequence[Value]]) -> Evaluated:
    """`pass_back` gives the gradients of what the gates received, and of the first state."""
    shares, size = once_for_each(pass_back), states.shape[-1]

    def weight_rule(g: Value, *_: Value) -> Value:
        return shares(g)[0].reshape(-1, 4 * size).T @ states[0, :-1].reshape(-1, size)

    return states[:, 1:], [lambda g, *_: shares(g)[0], lambda g, *_: shares(g)[1], weight_rule]


def _gated(from_input: Value, cell: Value, from_hidden: Value) -> tuple[Value, ...]:
    write, keep, new, read = lstm_gates(from_input + from_hidden)
    cell = keep * cell + write * new
    shown = np.tanh(cell)
    return read * shown, cell, shown, write, keep, new, read


def _gated_back(*operands: Value) -> tuple[Value, Value]:
    later_hidden, later_cell, g_hidden, g_cell, old_cell, shown, *gates = operands
    return lstm_step_back(later_hidden + g_hidden, later_cell + g_cell, gates, old_cell, shown)


# The same with their products. The weight is flat, so as not to be cut into rows.


def _step(from_input: Value, cell: Value, hidden: Value, weight: Value) -> tuple[Value, ...]:
    return _gated(from_input, cell, hidden @ weight.reshape(-1, from_input.shape[1]))


def _step_back(weight: Value, *operands: Value) -> tuple[Value, ...]:
    g_total, g_cell = _gated_back(*operands)
    return g_total, g_cell, g_total @ weight.reshape(g_total.shape[1], -1)


def _natively(from_inputs: Value, first: Value, weight: Value) -> Evaluated | None:
    """One call of native code for each step, and one of BLAS if the weight is large."""
    (steps, n, _), like = from_inputs.shape, first[0]
    rows, by_blas = math.ceil(n / math.ceil(n / _EXAMPLES)), weight.nbytes > limits.WEIGHT_BYTES
    from_inputs, turned, flat = np.ascontiguousarray(from_inputs), weight.T.copy(), weight.ravel()
    if by_blas:
        forward = compiled(_gated, [from_inputs[0], like, from_inputs[0]], {}, rows)
        backward = compiled(_gated_back, [like] * 10, {}, rows)
    else:
        forward = compiled(_step, [from_inputs[0], like, like, flat], {}, rows)
        backward = compiled(_step_back, [flat] + [like] * 10, {}, rows)
    if not (forward and backward) or weight.shape != (from_inputs.shape[2], like.shape[1]):
        return None
    states = np.empty((2, steps + 1, *like.shape), like.dtype)
    kept = np.empty((steps, 5, *like.shape), like.dtype)
    states[:, 0], (hidden, cells) = first, map(list, states)
    with np.errstate(all="ignore"):
        for t in range(steps):
            last = [hidden[t] @ turned] if by_blas else [hidden[t], turned]
            forward.run(n, [from_inputs[t], cells[t], *last, hidden[t + 1], cells[t + 1], *kept[t]])

    def pass_back(g: Value) -> Sequence[Value]:
        g, g_totals = np.ascontiguousarray(g, like.dtype), np.empty_like(from_inputs)
        later, earlier = np.zeros_like(first, order="C"), np.empty_like(first, order="C")
        for t in reversed(range(steps)):
            arrays = [*later, g[0, t], g[1, t], cells[t], *kept[t], g_totals[t], earlier[1]]
            backward.run(n, arrays if by_blas else [flat, *arrays, earlier[0]])
            if by_blas:
                np.matmul(g_totals[t], weight, earlier[0])
            later, earlier = earlier, later
        return g_totals, later

    return _with_rules(states, pass_back) if np.isfinite(states).all() else None


def _by_gate(x: Value) -> Value:
    """A view of (steps, examples, 4 * size) as (steps, 4, examples, size)."""
    return x.reshape(*x.shape[:2], 4, -1).swapaxes(1, 2)


def _slopes(gates: Value, old_cells: Value, shown: Value) -> tuple[Value, Value]:
    """How the cell or the hidden state changes with each gate, and that state with the cell."""
    write, _, new, read = gates.swapaxes(0, 1)
    slopes = 1 - gates
    slopes *= gates
    np.subtract(1, new * new, slopes[:, 2])
    for gate, partner in enumerate((new, old_cells, write, shown)):
        slopes[:, gate] *= partner
    return slopes, read * (1 - shown * shown)


def _through_time(g: Value, gates: Value, cells: Value, shown: Value, weight: Value) -> list[Value]:
    g_totals = np.empty((len(gates), gates.shape[2], len(weight)), gates.dtype)
    g_hidden, g_cell = g_first = np.zeros_like(g[:, 0], order="C")
    run = max(limits.BLOCK_BYTES // 2 // max(gates[0].nbytes, 1), 1)  # steps that stay in the cache
    for start in reversed(range(0, len(gates), run)):
        at = slice(start, start + run)
        slopes = _slopes(gates[at], cells[:-1][at], shown[at])
        steps = *slopes, *g[:, at], gates[at, 1], g_totals[at], _by_gate(g_totals)[at]
        for now, to_cell, from_hidden, from_cell, keep, g_total, g_gates in zip(
            *(x[::-1] for x in steps), strict=True
        ):
            g_hidden += from_hidden
            to_cell *= g_hidden
            g_cell += to_cell
            g_cell += from_cell
            first_three, last = now[:3], now[3]
            first_three *= g_cell
            last *= g_hidden
            g_gates[...] = now
            g_total.dot(weight, g_hidden)
            g_cell *= keep
    return [g_totals, g_first]
