"""Slips in a network's layers: unscaled inputs, identical units, and a missing activation."""

from collections.abc import Iterator

import numpy as np

from ...core.table import Value
from ..findings import Case, Finding
from ..numbers import number
from ..objective import unmoved
from ..record import Entry, peak
from ..walks import reachable

FEWEST_EXAMPLES = 8
_LARGE_INPUT, _LARGE_OUTPUT = 20, 5


def weight_of(entry: Entry) -> Entry | None:
    """The parameter by which `entry` multiplies its first operand, if it is a layer."""
    if entry.is_matrix_product and (weight := unmoved(entry.operands[1])).is_parameter:
        return weight
    return None


def dense_layer(entry: Entry) -> Entry | None:
    """The product with a weight matrix that made `entry`, apart from a bias and reshaping."""
    entry = unmoved(entry)
    if entry.op == "add" and any(x.is_parameter for x in entry.operands):
        entry = unmoved(min(entry.operands, key=lambda x: x.is_parameter))
    weight = weight_of(entry)
    return entry if weight and len(weight.shape) == 2 else None


def _with_bias(layer: Entry) -> Entry:
    adds = [x for x in layer.users if x.op == "add" and any(y.is_parameter for y in x.operands)]
    return adds[0] if adds else layer


def unscaled_inputs(case: Case) -> Iterator[Finding]:
    if any(term.loss < term.chance / 2 for term in case.terms):  # it has coped
        return
    for layer in filter(weight_of, case.record.results):
        data = layer.operands[0]
        if data.node.requires_grad or not np.size(layer.value) or _is_normalised(layer):
            continue
        x = np.asarray(data.value, float)
        size = np.sqrt(np.mean(x.reshape(-1, x.shape[-1]) ** 2, 0)).max()
        spread = np.sqrt(np.mean(np.square(layer.value, dtype=float)))
        if size > _LARGE_INPUT and spread > _LARGE_OUTPUT:
            yield Finding(
                "unscaled inputs",
                f"The inputs are not scaled: {case.name(data)} lies between {number(x.min())} and "
                f"{number(x.max())}",
                f"So {case.formula(layer)} is about {number(spread)} in size. Activations "
                "saturate, and no one learning rate suits all the weights.",
                "Scale the inputs to about 1: (X - X.mean(0)) / X.std(0), or X / 255 for pixels.",
                layer.node.line,
            )
            return


def _is_normalised(layer: Entry) -> bool:
    moved = reachable([_with_bias(layer)], lambda x: (y for y in x.users if unmoved(y) is not y))
    return any(
        use.role == "normalisation" or use.op in ("var", "std") for x in moved for use in x.users
    )


def identical_units(case: Case) -> Iterator[Finding]:
    """Units that are alike part at the next step, unless their gradients are alike too."""
    for layer in case.record.results:
        if not (weight := weight_of(layer)) or len(weight.shape) < 2 or layer.gradient is None:
            continue
        z = _with_bias(layer)
        after = reachable([z], lambda x: (y for y in x.users if y.activation))
        following = [use for x in after for use in x.users if weight_of(use)]
        if len(weight.shape) == 2 and not following:
            continue  # the outputs of a model are told apart by their targets
        if not peak(z.gradient) and (
            not following or any(peak(x.operands[1].value) for x in following)
        ):
            continue  # the gradient stops further on, perhaps only for this step
        axis = -1 if len(weight.shape) == 2 else -3  # a convolution's units are its channels
        if len(z.shape) < abs(axis) or len(weight.shape) == 3 or (units := z.shape[axis]) < 2:
            continue
        if np.size(z.value) and _are_alike(z.value, axis) and _are_alike(z.gradient, axis):
            yield Finding(
                "identical units",
                f"The units of {case.name(weight)} are identical",
                f"Its {units:,} units have the same values and get the same gradients, so they "
                "stay alike, and do the work of one.",
                "Start the weights at small random values, not at zero or at one constant.",
                layer.node.line,
            )
            return


def _are_alike(x: Value, axis: int) -> bool:
    """A matrix product may round equal columns differently."""
    return bool(np.ptp(x, axis).max() <= 8 * np.finfo(x.dtype).eps * peak(x))


def stacked_linear_layers(case: Case) -> Iterator[Finding]:
    model_of = {x.node: i for i, model in enumerate(case.scope.models) for x in model}
    for second in case.record.results:
        if dense_layer(second) is not second or len(second.operands[0].uses) != 1:
            continue
        between = second.operands[0]
        if _is_dropout(between):
            between = between.operands[0].operands[0]
        if not (first := dense_layer(between)) or between.op == "getitem" or not second.shape:
            continue
        weights = [weight for x in (first, second) if (weight := weight_of(x))]
        n_in, width, n_out = first.operands[0].shape[-1], first.shape[-1], second.shape[-1]
        is_bottleneck = width < min(n_in, n_out)  # which limits the rank, and so does something
        if not is_bottleneck and len({model_of.get(x.node) for x in weights}) == 1:
            yield Finding(
                "no activation",
                f"Nothing stands between the linear layers {case.names(weights)}",
                "Two linear layers in a row compute no more than one does.",
                "Put an activation between them, such as ti.relu or np.tanh, and use its result.",
                second.node.line,
            )
            return


def _is_dropout(entry: Entry) -> bool:
    return entry.op == "multiply" and entry.operands[1].is_number and entry.operands[0].op == "keep"
