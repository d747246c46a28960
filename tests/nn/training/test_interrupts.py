"""Ctrl-C, at any line, leaves a state that some whole number of steps gives."""

import contextlib
import dis
import inspect
import linecache
import sys
from contextvars import copy_context
from itertools import chain

import numpy as np
import pytest

import nn
import tinygrad_it as ti
from nn.training.snapshots import Snapshot

X = np.random.default_rng(0).normal(size=(4, 2))


def interrupted(function, at):
    """Call `function`, with Ctrl-C before line number `at`. Returns how many lines ran."""
    count, previous = 0, sys.gettrace()

    def trace(frame, event, argument):
        nonlocal count
        # Unlike a line event, a signal cannot come between a `with` block and its exit.
        line = linecache.getline(frame.f_code.co_filename, frame.f_lineno or 0)
        is_unsafe = line.lstrip().startswith("with ")
        if sys.version_info[:2] == (3, 12):  # there, raising at a loop's turn skips the exit too
            is_unsafe |= dis.opname[frame.f_code.co_code[frame.f_lasti]] == "FOR_ITER"
        if event == "line" and not is_unsafe:
            count += 1
            if count == at:
                raise KeyboardInterrupt
        # In a generator that is being closed, Python would swallow the exception.
        return None if frame.f_code.co_flags & inspect.CO_GENERATOR else trace

    with contextlib.suppress(KeyboardInterrupt), np.errstate():
        sys.settrace(trace)
        try:
            function()
        finally:
            sys.settrace(previous)
    return count


class Counting(nn.Module):
    def __init__(self):
        self.inner = nn.MLP([2, 2, 2], "tanh", rng=0)
        self.register_buffer("calls", 0.0)

    def forward(self, x):
        self.calls.data = self.calls + 1
        return self.inner(x)


@pytest.mark.parametrize("compile", [False, True])
def test_fit(compile):
    model = Counting()
    optimizer = nn.Adam(model.parameters(), 0.1)
    first = Snapshot(model, optimizer)
    settings = {"loss": nn.mse_loss, "optimizer": optimizer, "batch_size": 2, "progress": False}

    def state(at, epochs=1, compile=compile, rows=4):
        first.restore()
        data = np.tile(X[:1], (rows, 1))
        lines = interrupted(
            lambda: nn.fit(model, data, data, epochs=epochs, compile=compile, **settings), at
        )
        own = [x.numpy() for x in (*model.parameters(), model.calls)]
        parts = [*own, *chain(*optimizer.state_dict()["state"].values())]
        return lines, np.concatenate([np.ravel(part) for part in parts])

    whole = [state(0, epochs, False, rows=2)[1] for epochs in (0, 1, 2)]
    state(0)  # compiles
    lines, found = state(0)[0], set()
    for at in np.linspace(lines // 2, lines, 40).astype(int):
        now = state(at)[1]
        (steps,) = [
            n for n, expected in enumerate(whole) if np.allclose(now, expected, 1e-9, 1e-12)
        ]
        found.add(steps)
    assert len(found) > 1


def test_fit_and_predict_leave_recording_on(monkeypatch):
    model = nn.Linear(2, 2)
    settings = {"loss": nn.mse_loss, "epochs": 1, "batch_size": 4, "validation": (X, X)}

    def interrupt(*error):
        raise KeyboardInterrupt

    def records_after(function):
        with pytest.raises(KeyboardInterrupt):
            function()
        return model(X).requires_grad

    monkeypatch.setattr(type(ti.no_grad()), "__exit__", interrupt)
    for function in (
        lambda: nn.fit(model, X, X, optimizer=nn.SGD(model.parameters()), **settings),
        lambda: nn.predict(model, X),
    ):
        assert copy_context().run(records_after, function)


@pytest.mark.parametrize("clip", [nn.clip_grad_norm, nn.clip_grad_value])
def test_clipping(clip):
    params, found = [nn.Parameter(0.0) for _ in range(4)], set()

    def clipped(at):
        for parameter in params:
            parameter.grad = 8
        lines = interrupted(lambda: clip(params, 1), at)
        found.add(tuple(parameter.grad < 8 for parameter in params))
        return lines

    for at in range(clipped(0)):
        clipped(at)
    assert found == {(False,) * 4, (True,) * 4}
