"""Weights that take part in training, but that nothing trains.

Where a weight is makes it a suspect. What then happens decides: it is refused if it has a new
gradient at two steps, and the user has neither changed it nor picked out its gradient in between.
"""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any
from weakref import WeakKeyDictionary, ref

from tinygrad_it.arraylike.arrays import same_contents
from tinygrad_it.core.graph import Node, clock
from tinygrad_it.core.table import StandIn
from tinygrad_it.modes import Switch, current_tracer
from tinygrad_it.tensors import Tensor, local, value_of
from tinygrad_it.tensors.gradients import User, gradient_of, in_use, last_pass, last_read, marks_of

from ..layers.containers import ModuleList, Sequential
from ..module import Module
from ..state.fixed import outside_weights
from ..state.homes import PASTS, InForward, Past, models_of, past_of
from ..state.members import Member, is_module, is_parameter, search
from ..state.mentions import Mentions, reached

Suspects = dict[Tensor, str]  # with the words of their errors
Doubts = WeakKeyDictionary[Node, tuple[Any, Any, int]]  # whence the gradient, the value, and when
_CHAINS = (list, Sequential, ModuleList)
_FREEZE = "If it is not to be trained, set its requires_grad to False."
_REPLACED = (
    "the model's {} is not the one that the optimizer holds. Create the optimizer after replacing "
    f"a layer or a weight. {_FREEZE}"
)
_ADDED = (
    "the model's {} was added or unfrozen after the optimizer, which would not train it. Create "
    "the optimizer last, from model.parameters(), or use optimizer.add_param_group. Make layers in "
    f"__init__, not in forward. {_FREEZE}"
)
REMADE = (
    "the model makes a layer or a Parameter in forward and throws it away, so it would never be "
    "trained. Make it once, in __init__, and assign it to an attribute."
)
_OUTSIDE = (
    "the model uses {!r}, which is not among its attributes, and so would be neither trained nor "
    f"saved. Assign it to one before you create the optimizer. {_FREEZE}"
)
_REBUILT = (
    "the optimizer's {} gets no gradient, while a newer one does, and has no optimizer. Create the "
    f"optimizer again after building any part of the model. {_FREEZE}"
)
_ELSEWHERE = (
    "the optimizer's weights get no gradient, while {} of another model does, and has no "
    "optimizer. Create the optimizer again after building or copying the model, or copy and pickle "
    "the two in one call, as (model, optimizer)."
)


class Lookout:
    """One optimizer's. It searches the models only when a step is unlike any before."""

    def __init__(self, places: frozenset[tuple[int, str, str]] = frozenset()) -> None:
        self._made_at = self._busy_at = next(clock)
        self._whole: list[ref[Any]] = []  # the models of which nothing was left out
        self._places = places  # for a copy, which has to find those by their weights
        self._suspects: Suspects = {}
        self._remade: InForward | None = None
        self._doubts, self._idle_doubts = Doubts(), Doubts()
        self._steps = self._idle = 0  # in all, and since the last with a new gradient
        self._era, self._usual = (0, 0), set[tuple[int, int]]()

    def adopt(self, params: list[Tensor]) -> None:
        """Find the models that were meant as a whole: not one that merely holds another."""
        for weight in params:
            past_of(weight).is_new = False
        used = in_use() if (models := models_of(params)) else ()
        for model in models:
            weights = [member.value for member in _weights(model)]
            listers = {past_of(x).listed_by if id(x) in used else 0 for x in weights}
            rest = [past_of(x) for x in weights if id(x) not in used and x.node.requires_grad]
            # What was never listed came after `model.parameters()`, and so was not filtered out.
            is_covered = not any(past.listed_by or id(model) not in listers for past in rest)
            if is_covered and (len(listers) > 1 or listers <= {0, id(model)}):
                self._whole.append(ref(model))

    def places(self, params: list[Tensor]) -> frozenset[tuple[int, str, str]]:
        """Where the weights are in the whole models. Unlike a reference, this can be pickled."""
        numbers = {x: i for i, x in enumerate(params)}
        return frozenset(
            (numbers[m.value], type(model).__name__, m.path)
            for model in self._whole_models(params)
            for m in _weights(model)
            if m.value in numbers
        )

    def _whole_models(self, params: list[Tensor]) -> list[Any]:
        copies = (
            model
            for i, kind, path in self._places
            for home in past_of(params[i]).homes.values()
            if home.path == path and type(model := home.module()).__name__ == kind
        )
        models = (*(held() for held in self._whole), *copies)
        return list({id(x): x for x in models if x is not None}.values())

    def check(self, params: list[Tensor], due: list[tuple[int, Tensor, Any]]) -> None:
        """Before a step with these new gradients."""
        self._steps += 1  # as they grow 16-fold it searches again, for what nothing has told it
        if self._era != (era := (Past.changes, self._steps.bit_length() // 4)):
            self._era, self._usual = era, set()
        source, tracer = last_pass(due[0][1]) if due else None, current_tracer()
        kind = len(due), source.leaves if source else 0
        if kind not in self._usual or tracer or any(map(self._is_fed, self._suspects)):
            self._usual.add(kind)
            fed = [params[i] for i, _, _ in due]
            self._suspects = _untended(self._rebuilt(params, fed) | self.suspects(params))
            self._judge(self._suspects, self._doubts, fed)
        # After `zero_grad(set_to_none=False)` there are gradients, though no pass has come by.
        if due and ((source and source.when > self._busy_at) or _holds_any(due)):
            self._idle, self._busy_at = 0, next(clock)
            return
        if not self._idle:
            self._idle_doubts.clear()
        if tracer or (self._idle + 1).bit_count() == 1:  # less and less often
            self._judge(self._elsewhere(params), self._idle_doubts, [])
        self._idle += not tracer

    def _is_fed(self, weight: Tensor, doubts: Doubts | None = None) -> bool:
        """Whether it has an unused gradient, other than the one that it was last seen with."""
        if marks_of(local(weight)) != () or not weight.node.requires_grad:
            return False
        doubt = (self._doubts if doubts is None else doubts).get(weight.node)
        return not doubt or doubt[0] is not _source(weight)

    def _judge(self, suspects: Suspects, doubts: Doubts, due: list[Tensor]) -> None:
        refusals = []
        for weight in [x for x in suspects if self._is_fed(x, doubts)]:
            with Switch(observer=None):
                now = _source(weight), value_of(weight), next(clock)
            _, value, since = doubts.get(weight.node, (*now[:2], getattr(now[0], "when", now[2])))
            # Whoever reads every gradient is keeping a log.
            is_picked = last_read(weight) > since > min(map(last_read, due), default=since)
            if is_picked or not same_contents(value, now[1]):
                past_of(weight).is_tended = True
            elif current_tracer():
                from tinygrad_it.compiler.tracing.errors import NotYet

                raise NotYet(f"it is not yet clear whether this is a mistake: {suspects[weight]}")
            elif weight.node in doubts or (doubts is self._doubts and self._is_remade(weight)):
                refusals.append(suspects[weight])
            else:
                doubts[weight.node] = now
        if refusals:
            raise ValueError(refusals[0])

    def _is_remade(self, weight: Tensor) -> bool:
        """Whether it was made in `forward`, as was another before it that nothing has touched."""
        if not (made := Past.in_forward) or made.weight is not weight:
            return False
        last = self._remade
        if last and last is not made and _is_untouched(last):
            return True
        self._remade = made
        return False

    def suspects(self, params: list[Tensor]) -> Suspects:
        """The weights that are not among `params`, and were hardly left out on purpose."""
        whole, trained, seen = set(map(id, self._whole_models(params))), set(params), set[int]()
        found: Suspects = {}
        for model in models_of(params):
            if id(model) in whole or id(model) not in seen:
                members = list(search(model))
                seen.update(id(member.value) for member in members)
                left_out = dict(self._left_out(members, trained, id(model) in whole))
                found = left_out | found | dict(_replacements(members, trained))
        made = Past.in_forward
        if made and any(id(x()) in whole for x in made.makers) and _is_untouched(made):
            found.setdefault(made.weight, REMADE)
        return found

    def _left_out(
        self, members: list[Member], trained: set[Tensor], is_whole: bool
    ) -> Iterator[tuple[Tensor, str]]:
        model, weights = members[0].value, [m for m in members if is_parameter(m.value)]
        rest = [m for m in weights if m.value not in trained]
        homes = {m.value: past_of(m.value).homes.get(id(model)) for m in weights}
        joined = {x for x, home in homes.items() if not home or home.since > self._made_at}
        if not is_whole:  # it counts if it was built around them, and all else in it is newer
            is_owner = any(isinstance(m.value, User) for m in members)  # it chose what to train
            is_newer = len(joined) == len(homes) and not is_owner
            older = [m.value for m in rest if past_of(m.value).made_at < self._made_at]
            has_forward = type(model).forward is not Module.forward
            if not (is_newer and has_forward) or any(x.node.requires_grad for x in older):
                return
        holders = {id(owner) for m in weights if m.value in trained for owner in m.owners}
        for path, x, owners, _ in rest:
            past, joint = past_of(x), [model, *(o for o in owners if id(o) in holders)][-1]
            is_in_chain = is_whole and x in joined and isinstance(joint, _CHAINS)
            is_in_chain &= x.is_weight or joint is owners[-1]  # elsewhere it may be a kept input
            is_unfrozen = is_whole and x not in joined and x.node.order > self._made_at
            # What came ready-made, or is kept in eval mode, may be a target network or a teacher.
            is_resting = model.training and not all(o.training for o in owners if is_module(o))
            if is_in_chain or (x.is_weight and (is_unfrozen or (past.is_new and not is_resting))):
                yield x, _ADDED.format(path)
        if is_whole:
            for name, x in outside_weights(members, reached([m.value for m in members])):
                if x.is_weight and past_of(x).is_new and all(m.training for m in models_of([x])):
                    yield x, _OUTSIDE.format(name)

    def _rebuilt(self, params: list[Tensor], fed: list[Tensor]) -> Suspects:
        """Newer weights, named as are some of `params` that get no gradient while others do."""
        names = {_name(x, self._made_at) for x in set(params).difference(fed)} if fed else ()
        newer = (x for x in _all_weights() if past_of(x).made_at > self._made_at) if names else ()
        return {
            x: _REBUILT.format(name)
            for x in newer
            if x.is_weight and past_of(x).is_new
            for name in [home.path for home in past_of(x).homes.values()] or [_name(x)]
            if name in names
        }

    def _elsewhere(self, params: list[Tensor]) -> Suspects:
        """At a step with nothing new to use, the weights that have had its gradients instead."""
        weights = _all_weights()
        fed = _untended({x: "" for x in weights if x.is_weight and marks_of(local(x)) == ()})
        newer = [x for x in fed if past_of(x).made_at > self._busy_at]
        wanted = Counter(x.shape for x in params if x.node.requires_grad)
        if not wanted <= Counter(x.shape for x in newer):  # it has not just been built again
            used = in_use() if fed else ()
            shared = {None, *(last_pass(local(x)) for x in weights if id(x) in used)}
            newer = [x for x in fed if last_pass(local(x)) not in shared]
        return {x: _ELSEWHERE.format(_name(x)) for x in newer if wanted}


def _all_weights() -> list[Tensor]:
    weights = [x for past in list(PASTS.values()) if (x := past.weight()) is not None]
    if tracer := current_tracer():  # to ask for any other would make it part of the program
        return [x for x in weights if id(x) in tracer.met]  # type: ignore[attr-defined]
    return weights


def _weights(model: Any) -> Iterator[Member]:
    return (member for member in search(model) if is_parameter(member.value))


def _replacements(members: list[Member], trained: set[Tensor]) -> Iterator[tuple[Tensor, str]]:
    """What is now where a trained weight was, if that has left the model."""
    gone = trained.difference(m.value for m in members if is_parameter(m.value))
    paths = {home.path for x in gone if (home := past_of(x).homes.get(id(members[0].value)))}
    for path, x, _, key in members:
        if path not in paths or not is_parameter(x) or x in trained:
            continue
        # A plain Tensor that the code assigns is an input or a state.
        if x.is_weight or key not in Mentions(member.value for member in members).assigned:
            yield x, _REPLACED.format(path)


def _is_untouched(made: InForward) -> bool:
    with Switch(observer=None):
        is_same = value_of(made.weight) is made.value
    return is_same and past_of(made.weight).is_new and not last_read(made.weight)


def _holds_any(due: list[tuple[int, Tensor, Any]]) -> bool:
    return any(isinstance(g, StandIn) or g.any() for _, _, g in due)


def _untended(suspects: Suspects) -> Suspects:
    used = in_use() if suspects else ()
    return {x: why for x, why in suspects.items() if not (id(x) in used or past_of(x).is_tended)}


def _source(weight: Tensor) -> Any:
    """What tells one gradient from the next, even after clipping. Compiled code has no passes."""
    weight = local(weight)
    return last_pass(weight) or gradient_of(weight)


def _name(weight: Tensor, before: float = math.inf) -> str:
    homes = [(x.since, x.path) for x in past_of(weight).homes.values() if x.since < before]
    return max(homes)[1] if homes else f"a Parameter of shape {weight.shape}"
