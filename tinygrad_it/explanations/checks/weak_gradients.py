"""Why a gradient is zero, tiny or huge: following it back up to the operation responsible."""

from collections.abc import Iterator
from itertools import pairwise, permutations

import numpy as np

from ...core.rules import no_gradient
from ...core.table import Value
from ..findings import Case, Finding
from ..formulas import operation, slope
from ..names import is_loss
from ..numbers import counted, number
from ..record import Entry, earlier, later, peak
from ..walks import reachable

_SATURATING = ("tanh", "sigmoid", "softmax", "erf", "softplus", "gelu", "silu")
_SELECTING = ("where", "keep", "maximum", "minimum", "fmax", "fmin", "max", "min", "getitem")
_FLAT_SLOPE, _MOSTLY = 0.01, 0.9
_FEWEST_EXAMPLES = 16  # in a smaller batch, a healthy unit is often off for them all
_DECADES, _FEWEST_STEPS = 5, 3
_TINY, _SMALL_FACTOR = 1e-7, 1e-4
_FITTED_LOSS = 0.05
_RESCALE = "Scale the inputs to about 1, start with smaller weights, or lower the learning rate."
_REVIVE = 'Scale the inputs, lower the learning rate, reset the biases, or use "gelu" or "silu".'


def weak_gradients(case: Case) -> Iterator[Finding]:
    blocks = _blocks(case)
    for (entry, slot), starved in blocks.items():
        if _is_harmless(case, entry, slot):
            continue
        kind, cause, remedy = _cause_of_zero(case, entry, slot)
        headline = f"The gradient of {case.names(starved)} is zero"
        yield Finding(kind, headline, cause, remedy, entry.node.line)
    explained = {entry for entry, _ in blocks}
    found = [*_flat_activations(case, explained)]
    yield from found
    if not found and not blocks:
        yield from _fading_or_growing(case)


def _blocks(case: Case) -> dict[tuple[Entry, int | None], list[Entry]]:
    """For each place where a gradient stops, the parameters that are left with none."""
    starved = [p for p in case.wanted if np.size(p.value) and peak(p.gradient) == 0]
    stops: dict[Entry, tuple[Entry, int | None]] = {}
    silent = reachable(starved, lambda x: (use for use in x.users if peak(use.gradient) == 0))
    for entry in sorted(silent, key=lambda x: -x.node.order if x.operands else 0):
        use, slot = entry.uses[-1]
        if any(other.share_peak(i) for other, i in entry.uses):
            stops[entry] = entry, None  # the shares cancel
        else:
            stops[entry] = stops.get(use) or (use, slot)
    blocks: dict[tuple[Entry, int | None], list[Entry]] = {}
    for parameter in starved:
        blocks.setdefault(_first_cause(*stops[parameter]), []).append(parameter)
    return blocks


def _first_cause(entry: Entry, slot: int | None) -> tuple[Entry, int | None]:
    """A weight that is multiplied by a dead ReLU's zeros is starved by that ReLU."""
    for i, other in enumerate(entry.operands):
        if slot is not None and i != slot and other.activation == "relu" and not peak(other.value):
            return other, other.operands.index(other.argument)
    return entry, slot


def _is_harmless(case: Case, entry: Entry, slot: int | None) -> bool:
    """A factor that starts at zero on purpose moves at the first step, and opens the way."""
    if slot is None:  # BatchNorm by hand cancels the bias before it, and so does a difference
        is_centred = any(use.op == "mean" for use in entry.users)
        is_bias = entry.is_parameter and all(_is_harmless(case, *use) for use in entry.uses)
        return is_bias or (is_centred and bool(peak(entry.users[-1].gradient)))
    others = [x for i, x in enumerate(entry.operands) if i != slot and peak(x.gradient)]
    if peak(entry.raw_share(slot)):  # the shares of a bias may cancel, in a balanced batch
        is_added = entry.op == "add" or (entry.role == "layer" and slot == 2)
        return is_added and any(peak(p.gradient) for x in others for p in case.behind(x))
    zeros = [x for x in others if not peak(x.value) and x.activation != "relu"]
    is_product = entry.op == "multiply" or entry.is_matrix_product or entry.role == "product"
    factors = [x for x in zeros if is_product and x in entry.operands[:2]]
    return any(peak(p.gradient) for x in factors for p in case.behind(x))


def _cause_of_zero(case: Case, entry: Entry, slot: int | None) -> tuple[str, str, str]:
    if slot is None:
        cause = f"The shares that {case.name(entry)} gets from its uses cancel exactly."
        return "cancellation", cause, "If the result should depend on it, check their signs."
    assert entry.node.primitive is not None
    at, operand, rules = case.formula(entry), entry.operands[slot], entry.node.primitive.rules
    if entry.activation == "relu":
        cause = f"It stops at a dead ReLU, {at}: its input is {_span(operand)}, and where that "
        return "dead relu", cause + "is not positive the slope is 0.", _REVIVE
    if rules and rules[slot] is no_gradient:
        cause = f"It stops at {at}: {operation(entry)} is piecewise constant, so its slope is 0."
        remedy = "Train with a smooth function, such as ti.sigmoid or np.tanh for a step."
        return "piecewise constant", cause, remedy
    if entry.op in _SELECTING:
        cause = f"It stops at {at}, which selects nothing from {case.name(operand)} here."
        return "not selected", cause, "Check the condition or limits, or use a smooth function."
    if entry.op in ("multiply", "matmul", "divide") or entry.role in ("layer", "product"):
        for other in entry.operands[:2]:
            if other is not operand and peak(other.value) == 0:
                factor = "0" if other.is_number else f"{case.name(other)}, which is all zero"
                remedy = "Start weights at random values, and check inputs and masks."
                return "zero factor", f"At {at} it is multiplied by {factor}.", remedy
    if not np.size(entry.value) or not np.size(operand.value):
        return "not selected", f"It stops at {at}, which has no elements.", "Check the index."
    if peak(entry.raw_share(slot)):
        cause = f"At {at} it is broadcast, and the shares of its copies cancel exactly."
        return "cancellation", cause, "Start from random values, so that no symmetry holds."
    if entry.op in (*_SATURATING, "exp") and peak(operand.value) > 5:
        cause = f"It stops at {at}, which is saturated: its input is {_span(operand)}."
        return "saturation", cause, _RESCALE
    cause = f"It stops at {at}, whose slope is 0 where {case.name(operand)} is {_span(operand)}."
    return "stationary", cause, "None if this is the minimum. Otherwise start from another point."


def _span(entry: Entry) -> str:
    if not np.size(entry.value):
        return "empty"
    low, high = number(np.min(entry.value)), number(np.max(entry.value))
    return low if low == high else f"between {low} and {high}"


def _has_converged(case: Case) -> bool:
    """Small gradients are no fault once a loss is nearly 0."""
    results = case.record.results
    has_loss = any(is_loss(x) or x.op in ("log", "power", "square", "log_softmax") for x in results)
    return has_loss and peak(case.record.root.value) < _FITTED_LOSS


def _flat_activations(case: Case, explained: set[Entry]) -> Iterator[Finding]:
    """Layers that let little through. Only the last of each kind is reported."""
    done = {function_of(entry)[0] for entry in explained}
    for entry in reversed(case.record.results):
        function, _ = function_of(entry)
        if function in done or function not in ("relu", *_SATURATING):
            continue
        if not peak(entry.gradient) or (flat := _flatness(case, entry)) is None:
            continue
        if _is_one_of_many(case, entry):
            done.add(function)
        elif behind := case.behind(entry):
            done.add(function)
            kind, headline, detail, remedy = flat
            detail += f" Little gradient reaches {case.names(behind)} this way."
            headline += f": {case.formula(entry)}"
            yield Finding(kind, headline, detail, remedy, entry.node.line)


def function_of(entry: Entry) -> tuple[str, Entry]:
    """What made a result, and of what. A sigmoid may be spelt out as 1 / (1 + np.exp(-z))."""
    if entry.op == "divide" and _is_one(entry.operands[0]) and entry.operands[1].op == "add":
        for one, power in permutations(entry.operands[1].operands):
            if _is_one(one) and power.op == "exp":
                exponent = power.argument
                return "sigmoid", exponent.argument if exponent.op == "negative" else exponent
    return entry.activation or entry.op, entry.argument if entry.operands else entry


def _is_one(entry: Entry) -> bool:
    return entry.is_number and bool(entry.value == 1)


def _slopes(entry: Entry) -> Value:
    if entry.op == "divide":
        return entry.value * (1 - entry.value)
    if entry.op == "softmax":
        return (entry.value * (1 - entry.value)).max(entry.settings["axis"])
    return np.abs(slope(entry, 0))


def _is_one_of_many(case: Case, entry: Entry) -> bool:
    """A network built of scalars has a node for each neuron and example. A few may be flat."""
    if entry.shape:
        return False
    in_series = {*earlier(entry), *later(entry)}
    function, _ = function_of(entry)
    beside = [
        x for x in case.record.results if function_of(x)[0] == function and x not in in_series
    ]
    return bool(np.mean([peak(_slopes(x)) < _FLAT_SLOPE for x in [entry, *beside]]) < _MOSTLY)


def _flatness(case: Case, entry: Entry) -> tuple[str, str, str, str] | None:
    function, x = function_of(entry)
    if function == "relu":
        if len(x.shape) != 2 or x.shape[0] < _FEWEST_EXAMPLES:
            return None
        dead, (examples, units) = np.count_nonzero(x.value.max(0) <= 0), x.shape
        if dead <= 0.6 * units:
            return None
        detail = f"{dead:,} of {counted(units, 'unit')} are off for all {examples:,} examples."
        return "dead relu", "Mostly dead ReLU", detail, _REVIVE
    slopes = _slopes(entry)
    flat = np.mean((slopes < _FLAT_SLOPE) & (peak(x.value) > 2))
    # A log after it multiplies the gradient back up.
    if flat < _MOSTLY or any(use.op == "log" for use in entry.users) or _has_converged(case):
        return None
    detail = (
        f"Its input is {_span(x)}, so its slope is below {_FLAT_SLOPE} for {flat:.0%} of it "
        f"(median {number(np.median(slopes))})."
    )
    return "saturation", f"Saturated {function}", detail, _RESCALE


def _fading_or_growing(case: Case) -> Iterator[Finding]:
    sizes = {entry: size for entry in later(*case.wanted) if (size := peak(entry.gradient))}
    ranked = sorted(sizes, key=sizes.__getitem__)
    for entry, sign in zip(ranked[:1] + ranked[-1:], (1, -1), strict=False):
        path = _main_path(entry)
        # In decades, how much each operation shrinks the gradient; or, for sign -1, grows it.
        steps = np.sort(sign * np.diff(np.log10([sizes[x] for x in path])))
        gradual = steps[:-2]  # without a mean or a small loss, which are no fault of depth
        if gradual.sum() > _DECADES and np.count_nonzero(gradual > 0.001) >= _FEWEST_STEPS:
            yield _over_depth(case, path, vanishes=sign > 0)
            return
    tiny = [p for p in case.wanted if 0 < peak(p.gradient) < _TINY]
    if tiny and not _has_converged(case):
        yield from _one_small_factor(case, tiny)


def _one_small_factor(case: Case, tiny: list[Entry]) -> Iterator[Finding]:
    """Shares that nearly cancel are what a minimum looks like, so only a factor counts."""
    factors = {
        entry: peak(entry.raw_share(entry.operands.index(operand))) / peak(entry.gradient)
        for operand, entry in pairwise(_main_path(tiny[0]))
        if entry.is_elementwise or _has_a_small_cofactor(entry, operand)
    }
    entry = min(factors, key=factors.__getitem__, default=None)
    if entry and factors[entry] < _SMALL_FACTOR and not is_loss(entry):
        yield Finding(
            "tiny",
            f"The gradient of {case.names(tiny)} is tiny ({number(peak(tiny[0].gradient))})",
            f"It is multiplied by about {number(factors[entry])} at {case.formula(entry)}.",
            "None if this is the minimum. Otherwise bring that operation's operands nearer 1.",
            entry.node.line,
        )


def _has_a_small_cofactor(entry: Entry, operand: Entry) -> bool:
    factors = entry.operands[:2] if entry.is_matrix_product else []
    cofactors = [x for x in factors if x is not operand]
    return operand in factors and any(peak(x.value) < _SMALL_FACTOR for x in cofactors)


def _main_path(entry: Entry) -> list[Entry]:
    """From `entry` to the root, always by the use that gives it most."""
    path = [entry]
    while uses := [(use, slot) for use, slot in path[-1].uses if peak(use.gradient)]:
        path.append(max(uses, key=lambda use: use[0].share_peak(use[1]))[0])
    return path


def _over_depth(case: Case, path: list[Entry], vanishes: bool) -> Finding:
    start, end = path[0], path[-1]
    detail = (
        f"Over {counted(len(path) - 1, 'operation')} it goes from {number(peak(end.gradient))} at "
        f"{case.name(end)} to {number(peak(start.gradient))} at {case.formula(start)}. No single "
        "one is to blame: their slopes multiply."
    )
    if vanishes:
        remedy = 'Use fewer steps or layers, add skip connections, or use "relu" or larger weights.'
        return Finding("vanishing", "The gradient vanishes with depth", detail, remedy)
    remedy = "Start with smaller weights, or clip the gradients with nn.clip_grad_norm."
    return Finding("exploding", "The gradient explodes with depth", detail, remedy)
