"""The cause of a NaN or an infinity, in words, and what to do about it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from ..core.graph import Node
from ..core.table import Value
from ..tensors import handle
from .faults import Fault, element, find_faults
from .findings import Case, Finding
from .formulas import definition, operation
from .names import given_name
from .notation import as_text
from .numbers import listed, number
from .record import Entry, Record, peak
from .scope import Scope
from .terms import constant

_MOST_FAULTS = 3
_KEEP_POSITIVE = "Keep the operand positive: np.maximum(x, 1e-12), or ti.softplus(x)."
_LOG = (
    f"{_KEEP_POSITIVE} For the log of a sigmoid or softmax, pass the logits to "
    "nn.binary_cross_entropy_with_logits, nn.cross_entropy or ti.log_softmax."
)
_DIVISOR = "Keep the divisor away from 0: add a small number such as 1e-12 to it."
_UNIT_INTERVAL = "Keep the operand inside (-1, 1): np.clip(x, -1 + 1e-7, 1 - 1e-7)."
_OVERFLOW = (
    "The numbers are too large for their dtype. Lower the learning rate, scale the inputs, or "
    "clip the gradients with nn.clip_grad_norm."
)
_PRODUCT = "A part of the product is too large for its dtype. Add up logarithms instead."
_CLOSE = "Two values are too close for float32 to follow their vectors. Use a.astype(float)."
_CUTOFF = (
    "The matrix is too nearly singular for this derivative of pinv, lstsq or polyfit. Cut off more "
    "of its singular values, as with rcond=1e-10, or 1e-4 in float32, or use fewer columns."
)
_TIP = "A norm has no second derivative at 0. For its square, write (x**2).sum()."
_SELECT_FIRST = (
    "Or select first, as in X[rows] @ W rather than (X @ W)[rows]: the gradient of a product "
    "reads all of its operands."
)
_REMEDIES = {
    "arccos": _UNIT_INTERVAL,
    "arccosh": "Keep the operand above 1: np.maximum(x, 1 + 1e-7).",
    "arcsin": _UNIT_INTERVAL,
    "arctanh": _UNIT_INTERVAL,
    "arctan2": "The origin has no angle. Select the other points first, or move it a little.",
    "cbrt": "Keep the operand away from 0, where the slope is infinite.",
    "cumprod": _PRODUCT,
    "custom": "Check this primitive's forward function and rules at these values.",
    "exp": (
        "Use ti.sigmoid, ti.softmax, ti.logsumexp or ti.softplus, which do not overflow, or "
        "subtract the largest value first."
    ),
    "independent": "Drop the dependent columns first, or use np.linalg.lstsq or np.linalg.pinv.",
    "log": _LOG,
    "log10": _KEEP_POSITIVE,
    "log1p": "Keep the operand above -1.",
    "log2": _LOG,
    "p_norm": "With ord below 1, a norm has no slope where an element is 0. Use abs(x) + 1e-12.",
    "pinv": _CUTOFF,
    "graded_basis": _CUTOFF,
    "faint_cut": _CUTOFF,
    "prod": _PRODUCT,
    "reciprocal": _DIVISOR,
    "sqrt": (
        "For a length, use np.linalg.norm or np.hypot, whose gradient at 0 is 0. Otherwise keep "
        "the operand above 0, where the slope is finite: np.sqrt(np.maximum(x, 1e-12))."
    ),
    "sqrtm": (
        "A matrix that is singular, to within rounding, has a root but no gradient. Add a little "
        "to its diagonal, or use float64."
    ),
    "ratio": _TIP,
    "cosine": _TIP,
    "slope_of_power": "x**y has no mixed second derivative at x = 0, y <= 1. Add 1e-12 to x.",
    "signed": "abs has no second derivative at 0. For its square, write x**2.",
    "eigenvectors": _CLOSE,
    "singular_vectors": _CLOSE,
    "unique_vectors": (
        "Pick the vectors of distinct values before using them, as in X @ v[:, -1], or avoid the "
        "decomposition: whiten with np.linalg.cholesky, orthogonalise by repeating "
        "a = (a + np.linalg.inv(a).T) / 2, and use np.trace or np.linalg.slogdet for a sum over "
        "the values. Values that are only close may be told apart in float64."
    ),
}


def not_finite(case: Case) -> Iterator[Finding]:
    for fault in find_faults(case.record)[:_MOST_FAULTS]:
        entry, value = fault.entry, number(fault.value)
        if entry.operands:
            which = "backward" if fault.backward else "forward"
            headline = f"{value} begins in the {which} pass, at {operation(entry)}: "
            unnamed = [x for x in entry.operands if x.operands and not given_name(x, case.scope)]
            formulas = list(map(case.formula, dict.fromkeys(unnamed[:2])))
            headline += case.formula(entry) + (f", with {listed(formulas)}" if formulas else "")
        elif fault.backward:
            headline = f"{value} begins where the shares of {case.name(entry)}'s gradient add up"
        else:
            kind = "parameter" if entry.is_parameter else "input"
            headline = f"{value} was already in the {kind} {case.name(entry)}"
        detail = " ".join([_where(case, fault), *_consequences(case, fault)])
        kind = "nan" if np.isnan(fault.value) else "infinity"
        remedy = _remedy(fault)
        if _is_dropped_after_a_product(entry, case.record):
            remedy += f" {_SELECT_FIRST}"
        yield Finding(kind, headline, detail, remedy, entry.node.line)


@np.errstate(all="ignore")
def cause_of_nan(seeds: Mapping[Node, Value], remedy: str = "") -> str:
    """For the error of a backward pass that started from `seeds`."""
    for root, seed in seeds.items():
        record = Record(handle(root.value, root), "backward()", seed)
        record.parameters += [entry for entry in record.entries if entry.is_probe]
        for finding in not_finite(Case(record, Scope(record), record.parameters)):
            return str(replace(finding, remedy=remedy or finding.remedy))
    return remedy or (
        "A derivative is infinite or undefined here. Move the point, or smooth the function."
    )


def arithmetic(fault: Fault) -> str | None:
    """The one calculation that went wrong, such as `log(-0.1) = NaN`."""
    entry = fault.entry
    if not entry.operands or not entry.is_elementwise or (fault.backward and fault.slot is None):
        return None
    term = as_text(definition(entry, lambda x: constant(element(x.value, fault.position))))
    return f"{'the gradient through ' * fault.backward}{term} is {number(fault.value)}"


def _where(case: Case, fault: Fault) -> str:
    entry, position = fault.entry, fault.position
    operands = [x for x in entry.operands if not x.is_number]
    at = f"At element {list(position)}" if position else "Here"
    if entry.op == "independent":
        return "A column is a combination of earlier ones, so rounding decides the rest of Q and R."
    if entry.op == "unique_vectors":
        return (
            f"Vector {position[-1]} belongs to a repeated eigenvalue or singular value, to within "
            "rounding, so it is not unique and has no derivative. A second derivative needs values "
            "that differ in the first half of their digits."
        )
    if calculation := arithmetic(fault):
        values = [f"{case.name(x)} is {number(element(x.value, position), 4)}" for x in operands]
        if fault.backward:
            arriving = number(element(entry.gradient, position))
            values.append(f"the gradient that arrives is {arriving}")
        return f"{at}, {calculation}: {', '.join(values)}."
    sizes = [
        f"{case.name(x)} reaches {number(peak(x.value))} in size"
        if np.size(x.value)
        else "an operand is empty"
        for x in entry.operands[:4]
        if not x.is_number
    ]
    return f"{at}, it is {number(fault.value)}{': ' * bool(sizes)}{', '.join(sizes)}."


def _consequences(case: Case, fault: Fault) -> Iterator[str]:
    bad = np.count_nonzero(~np.isfinite(fault.entry.value))
    if bad > 1 and not fault.backward:
        yield f"{bad:,} of its {np.size(fault.entry.value):,} elements are not finite."
    if fault.turned_nan_at:
        yield f"It becomes NaN at {case.formula(fault.turned_nan_at)}."
    if spoilt := [p for p in case.behind(case.record.root) if not np.isfinite(peak(p.gradient))]:
        yield f"The gradient of {case.names(spoilt)} is not finite."


def _is_dropped_after_a_product(origin: Entry, record: Record) -> bool:
    """Whether the values that are not finite go through a matrix product, and are then left out."""
    is_mixed = {origin: False}  # for each entry that it has spoilt
    for entry in record.entries:
        if spoilt := [is_mixed[x] for x in entry.operands if x in is_mixed]:
            if not np.isfinite(entry.value).all():
                is_mixed[entry] = any(spoilt) or entry.is_matrix_product
            elif any(spoilt) and entry.row and entry.row.selects:
                return True
    return False


def _remedy(fault: Fault) -> str:
    entry = fault.entry
    if not entry.operands and not fault.backward:
        if entry.is_parameter:
            return (
                "If an update put it there, diagnose the first step whose loss or gradient is not "
                "finite, or lower the learning rate."
            )
        return "Drop or fill in those values before they enter the model: np.nan_to_num(x)."
    values = [element(x.value, fault.position) for x in entry.operands if entry.is_elementwise]
    if any(not np.isfinite(peak(x.value)) for x in entry.operands):
        return (
            "An operand is not finite already, and 0·inf and inf − inf are NaN. Select with "
            "np.where instead of multiplying by a mask, and leave one finite value in each row."
        )
    if entry.op == "divide" and abs(values[1]) < 1e-15:
        return _DIVISOR
    if entry.op == "power" and values[0] <= 0 and (values[0] == 0 or np.isnan(fault.value)):
        return "Keep the base positive when the power is fractional, negative or trained."
    if entry.operands and not np.size(entry.operands[0].value):
        return "Check that the selection is not empty before reducing it."
    return _REMEDIES.get(entry.op, _OVERFLOW)
