"""Weights that a model uses, but that its optimizer does not know and no other one does."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from tinygrad_it.tensors import Tensor, local
from tinygrad_it.tensors.gradients import has_user, marks_of

from ..state.fixed import outside_weights
from ..state.homes import HOMES
from ..state.losing import outside_weight
from ..state.members import PARAMETER_NODES, is_parameter, search
from ..state.mentions import reached

Stray = tuple[Tensor, str]  # with the words of its error
_REPLACED = (
    "the model's {} is not the one that the optimizer holds. Create the optimizer after replacing "
    "a layer or a weight."
)
_NEWER = (
    "the model's {} was made or unfrozen after the optimizer, which would not train it. Create the "
    "optimizer last, from model.parameters(), and layers in __init__, not in forward. If it is not "
    "to be trained, set its requires_grad to False."
)
_REBUILT = (
    "the optimizer's weights have no new gradient, but another model of the same shapes has, and "
    "no optimizer. Create the optimizer again after building, copying or unpickling the model."
)


class Lookout:
    """It searches the models only if weights have been made, or fewer than ever have a gradient."""

    def __init__(self) -> None:
        self._changes, self._fewest = -1, 0
        self._suspects: list[Stray] = []

    def check(self, optimizer: Any, gradients: int) -> None:
        if self._changes != HOMES.changes or gradients < self._fewest:
            self._changes, self._fewest = HOMES.changes, gradients
            self._suspects = suspects(optimizer)
        if self._suspects:
            self._changes = -1  # after an error, it searches again
            refuse_strays(self._suspects)
            self._changes = HOMES.changes


def refuse_strays(found: list[Stray]) -> None:
    for weight, message in found:
        is_used = weight.requires_grad and marks_of(local(weight)) == ()  # a new gradient
        if is_used and not has_user(weight):
            raise ValueError(message)


def suspects(optimizer: Any) -> list[Stray]:
    models = HOMES.of(optimizer.params, before=optimizer._made_at)
    found, seen = list[Stray](), set[int]()
    for model in models:  # the outermost come first
        if id(model) not in seen:
            seen.update(id(member.value) for member in search(model))
            found += strays(model, optimizer)
    found += [(x, _REBUILT) for x in _lookalikes(optimizer)]
    return [stray for stray in found if not has_user(stray[0])]


def _lookalikes(optimizer: Any) -> list[Tensor]:
    """If it has nothing new to use, the newer weights that have the gradients which it lacks."""
    if any(marks_of(local(x)) == () for x in optimizer.params):
        return []
    newer = (node.owner() for node in list(PARAMETER_NODES) if node.order > optimizer._made_at)
    found = [x for x in newer if x is not None and marks_of(local(x)) == () and not has_user(x)]
    wanted = Counter(x.shape for x in optimizer.params if x.requires_grad)
    return found if wanted and wanted <= Counter(x.shape for x in found) else []


def strays(model: Any, optimizer: Any) -> Iterator[Stray]:
    """The weights that are left out of `optimizer`, though hardly on purpose."""
    members, trained = list(search(model)), set(optimizer.params)
    own = {member.value: member.path for member in members[::-1] if is_parameter(member.value)}
    gone = [x.shape for x in trained - own.keys() if any(y is model for y in HOMES.of([x]))]
    forward = reached([member.value for member in members])
    # A plain Tensor that `forward` assigns is an input or a hidden state.
    passing = {id(m.value) for m in members if m.key in forward.assigned}
    left_out = [x for x in reversed(own) if x not in trained]
    left_out = [x for x in left_out if x.is_weight or id(x) not in passing]
    alike = [x for x in left_out if x.shape in gone and x.requires_grad]
    alike.sort(key=lambda x: -x.node.order)
    successors = set(alike[: len(gone)])
    for x in left_out:
        is_newer = x.node.order > optimizer._made_at or not x.requires_grad  # once it is unfrozen
        if x in successors or (is_newer and x.is_weight):
            yield x, (_REPLACED if x in successors else _NEWER).format(own[x])
    for name, x in outside_weights(members, forward):
        if x not in trained and x not in own:
            yield x, outside_weight(model, name, "trained")
