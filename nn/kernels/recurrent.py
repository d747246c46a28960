"""An LSTM in a few calls of NumPy for each step. Each gate is kept in one run of memory."""

import numpy as np

from tinygrad_it.core.table import Evaluated, Value
from tinygrad_it.kernels import limits
from tinygrad_it.kernels.tools import is_floats, kernel

from ..ops.recurrent import lstm


@kernel(lstm)
def _lstm(from_inputs: Value, first: Value, weight: Value) -> Evaluated | None:
    inputs, dtype = (from_inputs, first, weight), weight.dtype
    if not all(is_floats(x) and x.dtype == dtype for x in inputs) or from_inputs.ndim != 3:
        return None
    steps, (examples, size) = len(from_inputs), first.shape[1:]
    # One tanh serves all four gates, since sigmoid(z) = tanh(z / 2) / 2 + 1 / 2.
    half = np.repeat(np.array([0.5, 0.5, 1, 0.5], dtype), examples * size).reshape(4, examples, -1)
    rest, by_gate = 1 - half, weight.reshape(4, size, size)
    halved = np.multiply(by_gate.mT, half[:, :1, :1], order="C")
    gates = np.multiply(_by_gate(from_inputs), half, order="C")
    states, shown = np.empty((2, steps + 1, examples, size), dtype), np.empty_like(gates[:, 0])
    states[:, 0] = hidden, cell = first
    for now, new_hidden, new_cell, squashed in zip(gates, *states[:, 1:], shown, strict=True):
        now += hidden @ halved
        np.tanh(now, now)
        now *= half
        now += rest
        cell = np.add(now[1] * cell, now[0] * now[2], new_cell)
        hidden = np.multiply(now[3], np.tanh(cell, squashed), new_hidden)
    if not np.isfinite(states).all():
        return None
    found: list[Value] = [None]

    def shares(g: Value) -> list[Value]:
        """The three rules are called with the same `g`, and need the same pass."""
        if (last := found[:])[0] is not g:
            found[:] = last = [g, *_through_time(g, gates, states[1], shown, weight)]
        return last

    def weight_rule(g: Value, *_: Value) -> Value:
        return shares(g)[1].reshape(-1, 4 * size).T @ states[0, :-1].reshape(-1, size)

    return states[:, 1:], [lambda g, *_: shares(g)[1], lambda g, *_: shares(g)[2], weight_rule]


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
