"""A rule of the user's own that disagrees with finite differences."""

from collections.abc import Iterator

import numpy as np

from ...core.graph import unbroadcast
from ...core.table import Value
from ...transforms.custom import UserPrimitive
from ..findings import Case, Finding
from ..numbers import number
from ..record import Entry

_STEPS = (1e-3, 1e-5, -1e-3, -1e-5)
_TRIALS, _MOST_USES = 3, 3


def wrong_rules(case: Case) -> Iterator[Finding]:
    uses: dict[tuple[UserPrimitive, int], list[Entry]] = {}
    for entry in case.record.results:
        if isinstance(primitive := entry.node.primitive, UserPrimitive):
            for slot in entry.raw_shares:
                uses.setdefault((primitive, slot), []).append(entry)
    for (primitive, slot), entries in uses.items():
        for entry in entries[-_MOST_USES:]:
            if slopes := _disagreement(primitive, entry, slot):
                claimed, measured = slopes
                yield Finding(
                    "wrong rule",
                    f"The rule of {primitive.name} for input {slot} disagrees with finite "
                    f"differences: {case.formula(entry)}",
                    f"In a random direction it gives the slope {number(claimed)}, but the forward "
                    f"function has {number(measured)}.",
                    "Correct the rule: it returns g times the derivative at the input. "
                    "ti.testing.check_grads shows which elements differ.",
                    entry.node.line,
                )
                break


def _disagreement(primitive: UserPrimitive, entry: Entry, slot: int) -> tuple[float, float] | None:
    """The rule's slope and the measured one, if they differ by more than can be explained."""
    inputs = list(entry.node.inputs)
    x = np.asarray(inputs[slot], float)
    if np.array_equal(entry.value, x):  # it is there to change the gradient: to reverse it, say
        return None

    def at(point: Value) -> Value:
        return entry.computed_from(*inputs[:slot], point, *inputs[slot + 1 :])

    rng = np.random.default_rng(0)
    for _ in range(_TRIALS):
        g = rng.standard_normal(entry.shape).astype(entry.value.dtype)[()]
        direction = rng.standard_normal(x.shape) * np.where(x == 0, 1e-3, np.abs(x))
        try:
            centre = at(x[()])
            changes = [(at(x + h * direction) - centre) / h for h in _STEPS]
            share = primitive.rules[slot](g, entry.value, *inputs, **entry.settings)
        except Exception:  # it may refuse points beside its own, as one for symmetric matrices does
            return None
        if np.mean(changes[1] == 0) > 0.99:  # a step, whose rule stands in for a slope of 0
            return None
        parts = unbroadcast(np.asarray(share), x) * direction
        claimed, slopes = np.sum(parts), [np.sum(g * change) for change in changes]
        # Kinks, curvature, rounding and randomness all show as slopes that differ among themselves.
        rounding = max(1e-3, 10 * float(np.finfo(entry.value.dtype).eps))
        doubt = 3 * np.ptp(slopes) + rounding * np.linalg.norm(np.ravel(parts)) + 1e-9
        if abs(claimed - np.median(slopes)) > doubt:
            return float(claimed), float(np.median(slopes))
    return None
