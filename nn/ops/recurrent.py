"""An LSTM over a whole sequence. As one row, it can serve many steps with one matrix product."""

from collections.abc import Sequence

import numpy as np

import tinygrad_it as ti
from tinygrad_it.core.rules import as_rows
from tinygrad_it.core.table import Value, row

from . import blackboards


def lstm_gates(total: Value) -> tuple[Value, ...]:
    write, keep, new, read = np.split(total, 4, -1)
    return ti.sigmoid(write), ti.sigmoid(keep), np.tanh(new), ti.sigmoid(read)


def lstm_step(total: Value, cell: Value) -> tuple[Value, Value]:
    """The next hidden state and cell, from what the four gates receive."""
    write, keep, new, read = lstm_gates(total)
    cell = keep * cell + write * new
    return read * np.tanh(cell), cell


def lstm_step_back(
    g_hidden: Value, g_cell: Value, gates: Sequence[Value], old_cell: Value, shown: Value
) -> tuple[Value, Value]:
    """The gradients of what the gates received and of the old cell. `shown` is tanh(cell)."""
    write, keep, new, read = gates
    g_cell = g_cell + g_hidden * read * (1 - shown * shown)
    g_gates = [
        g_cell * new * write * (1 - write),
        g_cell * old_cell * keep * (1 - keep),
        g_cell * write * (1 - new * new),
        g_hidden * shown * read * (1 - read),
    ]
    return np.concatenate(g_gates, -1), g_cell * keep


def _lstm(from_inputs: Value, first: Value, weight: Value) -> Value:
    def step(state: tuple[Value, Value], from_input: Value) -> tuple[Value, Value]:
        state = lstm_step(from_input + state[0] @ weight.T, state[1])
        return state, state

    return np.stack(ti.scan(step, (first[0], first[1]), from_inputs)[1])


def _through_time(g: Value, out: Value, from_inputs: Value, first: Value, weight: Value) -> Value:
    """The gradients of the hidden state and of the cell go back together, a step at a time."""

    def step_back(later: tuple[Value, Value], now: tuple[Value, ...]) -> tuple[Value, Value]:
        g_hidden, g_cell, total, old_cell, cell = now
        g_total, g_cell = lstm_step_back(
            g_hidden + later[0], g_cell + later[1], lstm_gates(total), old_cell, np.tanh(cell)
        )
        return (g_total @ weight, g_cell), g_total

    hidden, cells = (np.concatenate([first[i][None], out[i, :-1]]) for i in range(2))
    totals = from_inputs + (as_rows(hidden) @ weight.T).reshape(from_inputs.shape)
    zeros, steps = np.zeros(first.shape[1:], first.dtype), (g[0], g[1], totals, cells, out[1])
    g_first, g_totals = ti.scan(step_back, (zeros, zeros), steps, reverse=True)
    return g_totals, np.stack(g_first), as_rows(g_totals).T @ as_rows(hidden)


# From (steps, examples, 4 * size) and the first hidden state and cell, to those after every step.
lstm = row(
    "lstm",
    _lstm,
    joint_rule=_through_time,
    traceable=True,
    examples=(slice(2, -1), slice(1, -1), slice(1, -1), None),
    role="layer",
    blackboard=blackboards.lstm,
)
