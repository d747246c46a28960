"""One formula in t for many turns of a loop.

Each turn's formula is derived and checked by itself. Those that differ only in their indices are
then written once, so a formula in t says nothing that was not found for every t that it covers.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from itertools import groupby, pairwise
from typing import Any

import numpy as np

from .notation import as_text
from .terms import Term, make, one_slice

_INDEX = re.compile(r"(?<=[\[ ])(−?\d+)(?=\])")


class _UnlikeError(Exception):
    pass


def in_t(terms: Mapping[int, Term]) -> list[tuple[list[int], Term]]:
    """Formulas that cover the turns between them, each with its values of t, in the given order."""
    times = list(terms)
    pairs = [(s, t, _for_both(terms[s], terms[t], s, t)) for s, t in pairwise(times)]
    runs = [[*run] for text, run in groupby(pairs, lambda x: x[2] and as_text(x[2])) if text]
    runs = [run for run in runs if run[1:] or len(times) <= 3]  # any two numbers lie on a line
    found = {t: terms[t] for t in times}
    for run in sorted(runs, key=len):  # a turn between two runs goes with the longer
        for s, t, _ in run:
            found[s] = found[t] = run[0][2] or terms[t]
    groups = [(list(group), term) for term, group in groupby(times, found.get)]
    return [(ts, term if term and ts[1:] else terms[ts[0]]) for ts, term in groups]


def summed(terms: Mapping[int, Term], times: range) -> list[Term]:
    """The sum of a term from each turn, as few terms as it can be. `times` are the whole loop's."""
    parts = []
    for ts, term in in_t(terms):
        value = reduce(np.add, [terms[t].value for t in ts])
        over = "t" if len(ts) == len(times) else f"t={min(ts)}…{max(ts)}"
        if len(ts) == 1:
            parts.append(term)
        elif (
            term.op == "scatter" and term.settings["indices"] == (("t",),) and len(value) == len(ts)
        ):
            parts.append(Term("stack over t", term.args, value))
        else:
            parts.append(Term("sum over", (term,), value, text=over))
    return parts


def stacked(terms: Mapping[int, Term], may_use_t: bool) -> Term:
    """The terms of the turns 0, 1, 2… along a new first axis."""
    (ts, term), *_ = in_t(terms)
    parts = tuple(terms[t] for t in range(len(terms)))
    value = np.stack([part.value for part in parts])
    if may_use_t and len(ts) == len(terms) > 1:
        return Term("stack over t", (term,), value)
    return Term("call", parts, value, text="stack")


def total(terms: list[Term]) -> Term:
    """With any Σ last, so that nothing seems to be under it that is not."""
    ordered = sorted(terms, key=lambda term: term.op == "sum over")
    return reduce(lambda a, b: make("add", a, b), ordered)


def side_by_side(shares: list[Term]) -> Term | None:
    """Shares that fill an array slice by slice, as a concatenation."""
    if len(shares) < 2 or any(x.op != "scatter" or len(x.args) > 1 for x in shares):
        return None
    places = list(filter(None, (one_slice(x.settings["indices"][0]) for x in shares)))
    if len(places) < len(shares) or len({axis for axis, _ in places}) > 1:
        return None
    axis, n = places[0][0], shares[0].shape[places[0][0]]
    spans = {x.args[0]: range(n)[part] for x, (_, part) in zip(shares, places, strict=True)}
    parts = sorted(spans, key=lambda part: spans[part].start)
    fills = len(parts) == len(shares) and [i for part in parts for i in spans[part]] == [*range(n)]
    if not fills or any(len(part.shape) != len(shares[0].shape) for part in parts):
        return None
    return make("concatenate", *parts, axis=axis)


def _for_both(a: Term, b: Term, s: int, t: int) -> Term | None:
    """The formula that is `a` in turn `s`, and `b` in the next turn, `t`."""

    def index(x: Any, y: Any) -> Any:
        if type(x) is type(y) is tuple and len(x) == len(y):
            return tuple(map(index, x, y))
        if type(x) is type(y) is slice:
            return slice(*index((x.start, x.stop, x.step), (y.start, y.stop, y.step)))
        if x == y:
            return x
        if type(x) is type(y) is int:
            return _linear(slope := (y - x) * (t - s), x - slope * s)
        raise _UnlikeError

    def text(x: str, y: str) -> str:
        ours, theirs = _INDEX.split(x), _INDEX.split(y)
        if ours[::2] != theirs[::2]:
            raise _UnlikeError
        numbers = (tuple(int(n.replace("−", "-")) for n in side[1::2]) for side in (ours, theirs))
        ours[1::2] = map(str, index(*numbers))
        return "".join(ours)

    def term(x: Term, y: Term) -> Term:
        is_alike = (x.op, len(x.args), x.shape) == (y.op, len(y.args), y.shape)
        if not is_alike or (x.op == "number" and x.value != y.value):
            raise _UnlikeError
        moving = [key for key in ("index", "indices") if key in x.settings]
        settings = {key: index(x.settings[key], y.settings[key]) for key in moving}
        if repr(x.settings | settings) != repr(y.settings | settings):
            raise _UnlikeError
        words = x.text if x.text == y.text else text(x.text, y.text)
        args = tuple(map(term, x.args, y.args))
        return replace(x, args=args, settings=x.settings | settings, text=words)

    try:
        return term(a, b) if abs(t - s) == 1 else None
    except _UnlikeError:
        return None


def _linear(slope: int, offset: int) -> str:
    """
    >>> _linear(1, -1), _linear(4, 0), _linear(-1, 7)
    ('t−1', '4t', '7−t')
    """
    moving = "t" if abs(slope) == 1 else f"{abs(slope)}t"
    text = f"{offset or ''}-{moving}" if slope < 0 else moving + f"{offset:+}" * bool(offset)
    return text.replace("-", "−")
