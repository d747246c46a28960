"""The formulas of the fused rows as a textbook has them, for `explain`, which checks each one.

A function gets symbols, and returns how to write the result and each input's share of `g`.
`board` is described in tinygrad_it/explanations/board.py.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

import tinygrad_it as ti
from tinygrad_it.core.table import Rule, Value

from .windows import Window

Formulas = Sequence[Rule]
_GATES: dict[str, Rule] = {"i": ti.sigmoid, "f": ti.sigmoid, "g": np.tanh, "o": ti.sigmoid}


def _statistics(board: Any, x: Value, axis: int, eps: float) -> tuple[Value, Value]:
    mu = board.let("μ", x.mean(axis, keepdims=True))
    return mu, board.let("σ", np.sqrt(((x - mu) ** 2).mean(axis, keepdims=True) + eps))


def _unexplained(g: Value, xhat: Value, axis: int) -> Value:
    """What is left of `g` without the parts that would only move μ and σ."""
    return g - g.mean(axis, keepdims=True) - xhat * (g * xhat).mean(axis, keepdims=True)


def standardise(board: Any, out: Value, x: Value, axis: int, eps: float) -> Formulas:
    mu, sigma = _statistics(board, x, axis, eps)
    return lambda: (x - mu) / sigma, lambda g: _unexplained(g, out, axis) / sigma


def batch_norm(board: Any, out: Value, x: Value, gamma: Value, beta: Value, eps: float) -> Formulas:
    mu, sigma = _statistics(board, x, 0, eps)
    xhat = board.let("x̂", (x - mu) / sigma)
    return (
        lambda: gamma * xhat + beta,
        lambda g: gamma * _unexplained(g, xhat, 0) / sigma,
        lambda g: (g * xhat).sum(0),
        lambda g: g.sum(0),
    )


class _Sliding:
    """Example n, filter o and channel c. Place (p, q) of window (i, j) is pixel (r, s)."""

    def __init__(self, board: Any, out: Value, x: Value, window: Window) -> None:
        sizes = dict(zip("noijcrspq", (*out.shape, *x.shape[1:], *window.size), strict=True))
        self.letters = n, _, i, j, c, r, s, p, q = board.indices(**sizes)
        (down, across), (top, left) = window.stride, window.padding
        self.pixel = board.at(x, n, c, down * i + p - top, across * j + q - left)
        self.window = (r - p + top) / down, (s - q + left) / across
        # Side by side, each pixel is in just one window.
        self.tile = (
            (r // down, s // across) if window == (window.size, window.size, (0, 0)) else None
        )


def convolution(board: Any, out: Value, x: Value, w: Value, b: Value, window: Window) -> Formulas:
    at, each, total, sliding = board.at, board.each, board.sum, _Sliding(board, out, x, window)
    n, o, i, j, c, r, s, p, q = sliding.letters
    weight, bias = at(w, o, c, p, q), 0 if b is None else at(b, o)
    return (
        lambda: each((n, o, i, j), bias + total((c, p, q), weight, sliding.pixel)),
        lambda g: each((n, c, r, s), total((o, p, q), at(g, n, o, *sliding.window), weight)),
        lambda g: each((o, c, p, q), total((n, i, j), at(g, n, o, i, j), sliding.pixel)),
        lambda g: each((o,), total((n, i, j), at(g, n, o, i, j))),
    )


def transposed_convolution(
    board: Any, out: Value, x: Value, w: Value, image: tuple[int, ...], window: Window
) -> Formulas:
    """The two passes of a convolution, each in the other's place."""

    def of(images: Value) -> Formulas:
        return convolution(board, x, images, w, None, window)

    return lambda: of(out)[1](x), lambda g: of(g)[0](), lambda g: of(g)[2](x)


def max_pooling(board: Any, out: Value, x: Value, window: Window) -> Formulas:
    at, sliding = board.at, _Sliding(board, out, x, window)
    n, _, i, j, c, r, s, p, q = sliding.letters

    def to_the_winners(g: Value) -> Value:
        place = n, c, *(sliding.tile or sliding.window)
        winners = board.each((n, c, i, j), board.sum((p, q), sliding.pixel == at(out, n, c, i, j)))
        share, won = at(g, *place), at(x, n, c, r, s) == at(out, *place)
        if board.largest(winners) > 1:
            won = won / at(board.let("ties", winners), *place)
        return board.each(
            (n, c, r, s), share * won if sliding.tile else board.sum((p, q), share, won)
        )

    return lambda: board.each((n, c, i, j), board.max((p, q), sliding.pixel)), to_the_winners


def average_pooling(board: Any, out: Value, x: Value, window: Window) -> Formulas:
    sliding, size = _Sliding(board, out, x, window), window.size[0] * window.size[1]
    n, _, i, j, c, r, s, p, q = sliding.letters

    def evenly(g: Value) -> Value:
        share = board.at(g, n, c, *(sliding.tile or sliding.window))
        return board.each(
            (n, c, r, s), (share if sliding.tile else board.sum((p, q), share)) / size
        )

    return lambda: board.each((n, c, i, j), board.sum((p, q), sliding.pixel) / size), evenly


def lstm(board: Any, out: Value, x: Value, first: Value, weight: Value) -> Formulas:
    let, steps, n = board.let, len(x), weight.shape[1]
    h, c, gates, delta, to_c = (dict[int, Value]() for _ in range(5))

    def forward() -> Value:
        h[-1], c[-1] = let("h", first[0], -1), let("c", first[1], -1)
        for t in range(steps):
            a = let("a", x[t] + h[t - 1] @ weight.T, t)
            i, f, g, o = gates[t] = [
                let(letter, squash(a[..., k * n : (k + 1) * n]), t)
                for k, (letter, squash) in enumerate(_GATES.items())
            ]
            c[t] = let("c", f * c[t - 1] + i * g, t)
            h[t] = let("h", o * np.tanh(c[t]), t)
        return board.pair(*(board.stack({t: state[t] for t in range(steps)}) for state in (h, c)))

    def through_time(from_above: Value) -> dict[int, Value]:
        board.need_room()
        for t in reversed(range(0 if delta else steps)):
            (i, f, g, o), dh, dc = gates[t], from_above[0, t], from_above[1, t]
            if t + 1 < steps:
                dh, dc = dh + delta[t + 1] @ weight, dc + to_c[t + 1] * gates[t + 1][1]
            dh = board.let_gradient(h[t], dh, t)
            dc = to_c[t] = board.let_gradient(c[t], dc + dh * o * (1 - np.tanh(c[t]) ** 2), t)
            parts = [
                let("δ_i", dc * g * i * (1 - i), t),
                let("δ_f", dc * c[t - 1] * f * (1 - f), t),
                let("δ_g", dc * i * (1 - g**2), t),
                let("δ_o", dh * np.tanh(c[t]) * o * (1 - o), t),
            ]
            delta[t] = let("δ_a", np.concatenate(parts, -1), t)
        return delta

    def outer(t: int) -> Value:
        return delta[t].T @ h[t - 1] if x.ndim == 3 else delta[t][:, None] * h[t - 1]

    return (
        forward,
        lambda g: board.stack(through_time(g)),
        lambda g: board.pair(through_time(g)[0] @ weight, to_c[0] * gates[0][1]),
        lambda g: board.add_up({t: outer(t) for t in through_time(g)}),
    )
