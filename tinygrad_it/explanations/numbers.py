"""Numbers and arrays as short text, always to a fixed count of significant digits."""

import math

import numpy as np

from ..core.table import Value


def number(x: Value, digits: int = 3) -> str:
    """
    >>> number(0.123456), number(-2.5e-9), number(1234.5), number(float("nan"))
    ('0.123', '-2.5e-9', '1234', 'NaN')
    """
    x = float(x) + 0.0  # no negative zero
    if not math.isfinite(x):
        return "NaN" if math.isnan(x) else str(x)
    if 10**digits - 1 <= abs(x) < 1e6:
        return f"{x:.0f}"
    return f"{x:.{digits}g}".replace("e+0", "e").replace("e+", "e").replace("e-0", "e-")


def counted(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'s' * (n != 1)}"


def listed(names: list[str], most: int = 4) -> str:
    """
    >>> listed(["a", "b", "c"]), listed(["a", "b", "c"], most=1)
    ('a, b and c', 'a and 2 more')
    """
    if len(names) > most:
        names = [*names[:most], f"{len(names) - most:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def position_in(shape: tuple[int, ...], flat: Value) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(flat, shape)))


def as_matrix(x: Value) -> Value:
    """A scalar or vector as one row, and a stack of matrices one under another."""
    x = np.atleast_1d(np.asarray(x, float))
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def statistics(x: Value) -> dict[str, str]:
    """What to say of an array that is too large to show."""
    x = np.asarray(x, float)
    finite = x[np.isfinite(x)]
    facts = {}
    if finite.size:
        scale = np.abs(finite).max() or 1.0  # squares of 1e-200 would vanish
        facts["mean"] = number((finite / scale).mean() * scale)
        facts["std"] = number((finite / scale).std() * scale)
        low, high = number(finite.min()), number(finite.max())
        facts["range"] = f"all {low}" if low == high else f"{low} … {high}"
    if zeros := np.count_nonzero(x == 0):
        facts["zeros"] = f"{100 * zeros // x.size or '<1'}%"
    for kind, found in (("NaN", np.isnan(x)), ("inf", np.isinf(x))):
        if found.any():
            facts[kind] = f"{np.count_nonzero(found):,} of {x.size:,}"
    return facts


def summary(x: Value) -> str:
    facts = statistics(x)
    if facts.get("std") == "0" and np.isfinite(x).all():
        return f"shape {np.shape(x)}, {facts['range']}"
    return ", ".join([f"shape {np.shape(x)}", *map(" ".join, facts.items())])


def aligned(x: Value, digits: int) -> list[str]:
    """The rows of an array, with their columns lined up."""
    cells = [[number(value, digits) for value in row] for row in as_matrix(x).tolist()]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.rjust, row, widths)) for row in cells]
