"""Weights that a model uses, but that its optimizer does not know and no other one does."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from tinygrad_it.tensors import Tensor, local
from tinygrad_it.tensors.gradients import EDITED, gradient_of, has_user, marks_of

from ..layers.containers import Sequential
from ..state.homes import HOMES
from ..state.members import PARAMETER_NODES, is_parameter, search
from ..state.mentions import Mentions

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
        if _is_waiting(weight):
            raise ValueError(message)


def _is_waiting(weight: Tensor) -> bool:
    """Whether `backward()` has given it a gradient that nobody has used, and no optimizer will."""
    is_new = weight.requires_grad and marks_of(local(weight)) == ()
    came_with = HOMES.copies.get(weight.node, lambda: None)
    return is_new and gradient_of(local(weight)) is not came_with() and not has_user(weight)


def whole_model(params: list[Tensor]) -> int | None:
    """The id of the model whose `parameters()` these are, if no trainable one was left out."""
    for model in HOMES.of(params):
        if id(model) == HOMES.last_listed:
            left_out = _weights(model).keys() - set(params)
            return None if any(x.requires_grad and not has_user(x) for x in left_out) else id(model)
    return None


def _weights(model: Any) -> dict[Tensor, str]:
    return {m.value: m.path for m in list(search(model))[::-1] if is_parameter(m.value)}


def suspects(optimizer: Any) -> list[Stray]:
    models = HOMES.of(optimizer.params, before=optimizer._made_at)
    found, seen = list[Stray](), set[int]()
    for model in models:  # the outermost come first
        if (is_whole := id(model) == optimizer._whole_model) or id(model) not in seen:
            seen.update(id(member.value) for member in search(model))
            found += strays(model, optimizer, is_whole)
    found += [(x, _REBUILT) for x in _lookalikes(optimizer)]
    return [stray for stray in found if not has_user(stray[0])]


def _lookalikes(optimizer: Any) -> list[Tensor]:
    """If it has nothing new to use, the newer weights that have the gradients which it lacks."""
    if any(marks_of(local(x)) in ((), (EDITED,)) for x in optimizer.params):
        return []
    newer = (node.owner() for node in list(PARAMETER_NODES) if node.order > optimizer._made_at)
    found = [x for x in newer if x is not None and _is_waiting(x)]
    wanted = Counter(x.shape for x in optimizer.params if x.requires_grad)
    return found if wanted and wanted <= Counter(x.shape for x in found) else []


def strays(model: Any, optimizer: Any, is_whole: bool = True) -> Iterator[Stray]:
    """The weights that are left out of `optimizer`, though hardly on purpose.

    Unless it was made for the whole model, that is only those which have replaced its own.
    """
    members, own, trained = list(search(model)), _weights(model), set(optimizer.params)
    left_out = [x for x in reversed(own) if x not in trained]
    if not all(x.is_weight for x in left_out):  # what the code assigns is an input or a state
        assigned = Mentions(member.value for member in members).assigned
        passing = {id(member.value) for member in members if member.key in assigned}
        left_out = [x for x in left_out if x.is_weight or id(x) not in passing]
    inside = {id(member.value) for member in members}
    idle = (x for x in trained - own.keys() if marks_of(local(x)) != ())
    gone = [x.shape for x in idle if not inside.isdisjoint(map(id, HOMES.of([x])))]
    alike = [x for x in left_out if x.shape in gone and x.requires_grad]
    alike.sort(key=lambda x: -x.node.order)
    successors = set(alike[: len(gone)])
    for x in left_out:
        is_newer = x.node.order > optimizer._made_at or not x.requires_grad  # once it is unfrozen
        is_copy = x.node in HOMES.copies and x.requires_grad
        may_be_target = is_copy and not isinstance(model, Sequential)
        if x in successors:
            yield x, _REPLACED.format(own[x])
        elif is_whole and (is_newer or gone) and x.is_weight and not may_be_target:
            yield x, (_NEWER if is_newer else _REPLACED).format(own[x])
