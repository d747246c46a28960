"""Wrong signs and constant factors: the slips that have a number to be fitted."""

from collections.abc import Iterable

import numpy as np

from ..core.graph import Node
from ..explanations.numbers import number
from .differences import Array
from .replay import Changes, Site
from .slips import Slip


def round_factors(nodes: Iterable[Node]) -> list[float]:
    """The factors that a graph suggests: its sizes and its constants."""
    sizes = {2}
    constants = set()
    for node in nodes:
        for x, parent in zip(node.inputs, node.parents, strict=True):
            if not isinstance(x, tuple):
                sizes |= {*np.shape(x), np.size(x)}
                if not parent.requires_grad and not np.shape(x):
                    constants.add(abs(float(x)))
    factors = sorted(sizes | constants | {n / (n - 1) for n in sizes if n > 1})
    return [1, -1] + [s * c**p for c in factors if c for p in (1, -1) for s in (1, -1)]


def scaled(sites: Iterable[Site], c: float) -> Changes:
    return [(site, lambda g, share: c * share) for site in sites]


def scaling(sites: list[Site], c: float, is_all: bool) -> Slip:
    (node, slot), kind, changes = sites[0], "sign" if c == -1 else "factor", scaled(sites, c)
    if is_all:
        return Slip(kind, f"It {scaled_by(c)}", changes)
    if slot is None or len(sites) > 1:
        return Slip(kind, f"The part that comes through {{x}} {scaled_by(c)}", changes, {"x": node})
    about = {"out": node, "x": node.parents[slot]}
    return Slip(kind, f"The share from {{out}} to {{x}} {scaled_by(c)}", changes, about)


def scaled_by(c: float) -> str:
    if c == -1:
        return "has the wrong sign."
    times = number(max(abs(c), 1 / abs(c)), 4)
    words = f"is {times} times too {'large' if abs(c) > 1 else 'small'}"
    words += ", and has the wrong sign." if c < 0 else "."
    if times.isdigit():
        words += f" Is a 1/{times} missing?" if abs(c) > 1 else f" Is a factor of {times} missing?"
    elif (n := number(1 / (max(abs(c), 1 / abs(c)) - 1), 5)).isdigit() and int(n) > 2:
        words += f" Have {n} and {int(n) + 1} been mixed up?"
    return words


def is_varied(x: Array, least: int = 2) -> bool:
    """One number is some multiple of any other. Only several different ones prove a factor."""
    sizes = abs(np.ravel(x)) / np.max(abs(x))
    return np.unique(sizes[sizes > 0.01].round(2)).size >= least
