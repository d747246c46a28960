"""Weights that take part in training, but that nothing trains.

An optimizer leaves alone what it could have been given, and was not. What came later is a suspect,
wherever it came from. It is refused if it has a new gradient at two steps, and the user has neither
changed it nor picked out its gradient in between.
"""

from collections import Counter, defaultdict
from collections.abc import Container, Iterator
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from tinygrad_it.arraylike.arrays import same_contents
from tinygrad_it.core.graph import Node, clock
from tinygrad_it.core.table import StandIn
from tinygrad_it.modes import Switch, current_tracer
from tinygrad_it.tensors import Tensor, local, value_of
from tinygrad_it.tensors.gradients import User, gradient_of, in_use, last_pass, last_read, marks_of

from ..state.fixed import in_hooks, outside
from ..state.homes import InForward, Past, living_weights, models_of, past_of
from ..state.members import Member, attribute_of, is_parameter, search
from ..state.mentions import Mentions, reached

Suspects = dict[Tensor, str]  # with the words of their errors
Doubts = WeakKeyDictionary[Node, tuple[Any, Any, int]]  # whence the gradient, the value, and when
Places = frozenset[tuple[str, str]]  # each a model's class, and a path in it
_FREEZE = "If it is not to be trained, set its requires_grad to False."
_ADDED = (
    "the model's {} was added, replaced or unfrozen after the optimizer, which would not train it. "
    "Create the optimizer last, from model.parameters(), or use optimizer.add_param_group. Make "
    f"layers in __init__, not in forward. {_FREEZE}"
)
REMADE = (
    "the {} makes a layer or a Parameter in {} and throws it away, so it would never be "
    "trained. Make it once, in __init__, and assign it to an attribute."
)
_OUTSIDE = (
    "the model uses {!r}, which is not among its attributes, and so would be neither trained nor "
    f"saved. Assign it to one before you create the optimizer. {_FREEZE}"
)
_ELSEWHERE = (
    "some of the optimizer's weights get no gradient, while {} of another model does, and has no "
    "optimizer. Create the optimizer again after building or copying any part of the model, or "
    f"copy and pickle the two in one call, as (model, optimizer). {_FREEZE}"
)


class Lookout:
    """One optimizer's. It searches the models only when a step is unlike any before."""

    loaded: Any = ()  # until the next step, the weights and the schedules as `nn.load` left them

    def __init__(self, places: Places | None = None) -> None:
        self._born = next(clock)
        self._made_at = self._born if places is None else 0  # to a copy, everything is newer
        self._spared: WeakSet[Node] = WeakSet()  # left out on purpose. Unfreezing gives a new node
        self._places = places or frozenset()  # the same for a copy, which knows it only by name
        self._suspects: Suspects = {}
        # By the words of their errors: the places that get new weights, and the last of each.
        self._earlier: dict[str, InForward | None] = {REMADE.format("model", "forward"): None}
        self._doubts, self._idle_doubts = Doubts(), Doubts()
        self._steps = self._idle = 0  # in all, and since the last with a new gradient
        self._busy_at, self._era, self._usual = next(clock), (0, 0), set[tuple[int, int]]()

    def adopt(self, params: list[Tensor]) -> None:
        pasts = set(map(past_of, params))
        for model in models_of(params):
            own = {past_of(m.value): m.value.node for m in _weights(model)}
            # If it was given all of `model.parameters()`, the rest came after that call.
            listings = Counter(past.listed_by for past in pasts)
            is_whole = any((id(model), count) == listing for listing, count in listings.items())
            if not is_whole or any(past.listed_by[0] for past in own.keys() - pasts):
                self._spared |= {
                    x for past, x in own.items() if x.requires_grad and past not in pasts
                }

    def places(self, params: list[Tensor]) -> Places:
        """Where the spared weights are. Unlike a reference, this can be pickled."""
        self.suspects(params)  # it may spare more
        trained = set(params)
        weights = (m for x in models_of(params) for m in _weights(x) if m.value not in trained)
        return self._places | {_place(m) for m in weights if m.value.node in self._spared}

    def check(self, params: list[Tensor], due: list[tuple[int, Tensor, Any]]) -> None:
        """Before a step with these new gradients."""
        self.loaded = ()
        self._steps += 1  # as they grow 16-fold it searches again, for what nothing has told it
        if self._era != (era := (Past.changes, self._steps.bit_length() // 4)):
            self._era, self._usual = era, set()
        source, tracer = last_pass(due[0][1]) if due else None, current_tracer()
        kind = len(due), source.leaves if source else 0
        if kind not in self._usual or tracer or any(map(self._is_fed, self._suspects)):
            self._usual.add(kind)
            fed = [params[i] for i, _, _ in due]
            for weight in params if fed else ():
                past_of(weight).trained_at = next(clock)
            self._suspects = (self._elsewhere(params, fed) if fed else {}) | self.suspects(params)
            self._judge(self._suspects, self._doubts, fed)
        # After `zero_grad(set_to_none=False)` there are gradients, though no pass has come by.
        if due and ((source and source.when > self._busy_at) or _holds_any(due)):
            self._idle, self._busy_at = 0, next(clock)
            return
        if not self._idle:
            self._idle_doubts.clear()
        if tracer:
            self._wait_for_outer(params, tracer.met)  # type: ignore[attr-defined]
        if tracer or (self._idle + 1).bit_count() == 1:  # less and less often
            self._judge(self._elsewhere(params, []), self._idle_doubts, [])
        self._idle += not tracer

    def is_superseded(self, params: list[Tensor]) -> bool:
        """Whether another has trained its weights since it last did, or their model has gone."""
        pasts = [past for past in map(past_of, params) if past.trained_at]
        is_gone = all(past.homes for past in pasts) and pasts and not models_of(params)
        return bool(is_gone) or any(past.trained_at > self._busy_at for past in pasts)

    def _wait_for_outer(self, params: list[Tensor], met: Container[int]) -> None:
        """A pass that ran before the traced function has fed weights that it never meets."""
        with Switch(observer=None):
            for weight, why in self._elsewhere(params, []).items():
                if id(weight) not in met and self._is_fed(weight, self._idle_doubts):
                    _put_off(why)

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
                past_of(weight).trained_at = next(clock)
            elif current_tracer():
                _put_off(suspects[weight])
            elif weight.node in doubts or self._is_remade(weight, suspects[weight]):
                refusals.append(suspects[weight])
            else:
                doubts[weight.node] = now
        if refusals:
            raise ValueError(refusals[0])

    def _is_remade(self, weight: Tensor, why: str) -> bool:
        """Whether it has taken the place of another suspect that nothing has touched."""
        last = self._earlier.get(why)
        if last and last.weight is not weight and _is_untouched(last):
            return True
        if why in self._earlier and not past_of(weight).is_loaded:  # a copy may be a target network
            self._earlier[why] = InForward(weight, value_of(weight), [])
        return False

    def suspects(self, params: list[Tensor]) -> Suspects:
        """The weights that have joined a model of these `params`, and the globals that it reads."""
        found: Suspects = {}
        models, made, trained = models_of(params), Past.in_forward, set(params)
        held = defaultdict(list)
        for past in map(past_of, params):
            for key in past.homes:
                held[key].append(past)
        for members in sorted((list(search(x)) for x in models), key=len):  # the outermost names it
            found |= self._left_out(members, trained, held[id(members[0].value)])
        is_made = made and any(x() is model for x in made.makers for model in models)
        if made and is_made and made.weight not in trained:
            found |= {made.weight: REMADE.format("model", "forward")} if _is_untouched(made) else {}
        return found

    def _left_out(self, members: list[Member], trained: set[Tensor], pasts: list[Past]) -> Suspects:
        """Of one model, which holds or held the weights that have these `pasts`."""
        model, weights = members[0].value, [m for m in members if is_parameter(m.value)]
        self._spared |= {m.value.node for m in weights if _place(m) in self._places}
        if self._born < min(past.homes[id(model)].since for past in pasts):  # built around them
            self._spared |= {m.value.node for m in weights if self._is_ready_made(m.value)}
        has_optimizer = any(isinstance(m.value, User) for m in members)
        if has_optimizer and not any(past.listed_by[0] == id(model) for past in pasts):
            return {}  # an agent, which has chosen the part to train
        objects = [member.value for member in members]
        found = {
            weight: _OUTSIDE.format(name)
            for read in [outside(members, reached(objects)), *[x for _, x in in_hooks(members)]]
            for name, data in read.items()
            for weight in data
            if getattr(weight, "is_weight", False) and id(weight) not in in_use()
        }
        for m in weights:
            if m.value in trained:
                continue
            # A plain Tensor that the code assigns is an input or a state.
            if m.value.is_weight or attribute_of(m)[1] not in Mentions(objects).assigned:
                found[m.value] = _ADDED.format(m.path)
                if any(past.homes[id(model)].path == m.path for past in pasts):
                    self._earlier.setdefault(found[m.value])
        is_intact = {past_of(m.value) for m in weights}.issuperset(pasts)
        used = in_use() if found and is_intact else ()  # their optimizer may just be starting later
        waiting = {x for x in found if id(x) in used and not past_of(x).trained_at}
        return self._untended({x: why for x, why in found.items() if x not in waiting})

    def _is_ready_made(self, weight: Tensor) -> bool:
        """Whether it is older than the optimizer, and has been trained or loaded."""
        past = past_of(weight)
        return weight.node.order < self._born and bool(past.trained_at or past.is_loaded)

    def _elsewhere(self, params: list[Tensor], fed: list[Tensor]) -> Suspects:
        """While a whole model of the optimizer's gets no gradient, what may be in its place."""
        busy = {id(x) for x in (*fed, *models_of(fed))}
        idle = [x for x in params if x.node.requires_grad and id(x) not in busy]
        idle = [x for x in idle if busy.isdisjoint(map(id, models_of([x])))]
        weights = _all_weights() if idle else []
        others = self._untended({x: "" for x in weights if marks_of(local(x)) == ()})
        found = [x for x in others if x.is_weight and past_of(x).made_at > self._made_at]
        is_gone = any(past_of(x).homes and not models_of([x]) for x in idle)
        if not (is_gone or Counter(x.shape for x in idle) <= Counter(x.shape for x in found)):
            found = []
        if not fed:  # or whatever learns in a pass that feeds no optimizer at all
            trained = [x for x in weights if past_of(x).trained_at and x not in others]
            shared = {last_pass(local(x)) for x in trained} - {None}
            if any(past_of(x).trained_at > self._born for x in trained):
                shared.add(None)  # compiled code has no passes, so it may have fed both
            found += [x for x in others if x.is_weight and last_pass(local(x)) not in shared]
        return {x: _ELSEWHERE.format(name_of(x, past_of(x))) for x in found}

    def _untended(self, suspects: Suspects) -> Suspects:
        """Without the spared, and those that anyone has trained since this optimizer was made."""
        rest = (x for x in suspects if x.node not in self._spared)
        return {x: suspects[x] for x in rest if past_of(x).trained_at < self._born}


def _put_off(suspicion: str) -> None:
    from tinygrad_it.compiler.tracing.errors import NotYet

    raise NotYet(f"it is not yet clear whether this is a mistake: {suspicion}")


def _all_weights() -> list[Tensor]:
    weights = living_weights()
    if tracer := current_tracer():  # to ask for any other would make it part of the program
        return [x for x in weights if id(x) in tracer.met]  # type: ignore[attr-defined]
    return weights


def _weights(model: Any) -> Iterator[Member]:
    return (member for member in search(model) if is_parameter(member.value))


def _place(member: Member) -> tuple[str, str]:
    return type(member.owners[0]).__name__, member.path


def _is_untouched(made: InForward) -> bool:
    with Switch(observer=None):
        is_same = value_of(made.weight) is made.value
    return is_same and not (past_of(made.weight).trained_at or last_read(made.weight))


def _holds_any(due: list[tuple[int, Tensor, Any]]) -> bool:
    return any(isinstance(g, StandIn) or g.any() for _, _, g in due)


def _source(weight: Tensor) -> Any:
    """What tells one gradient from the next, even after clipping. Compiled code has no passes."""
    weight = local(weight)
    return last_pass(weight) or gradient_of(weight)


def name_of(weight: Tensor, past: Past | None) -> str:
    homes = [(x.since, x.path) for x in past.homes.values()] if past else []
    kind = "Parameter" if weight.is_weight else "Tensor"
    return max(homes)[1] if homes else f"a {kind} of shape {weight.shape}"
