"""Where each weight has been, since an optimizer is given only the weights."""

from collections.abc import Iterable
from itertools import islice
from typing import Any, NamedTuple
from weakref import ref

from tinygrad_it.core.graph import clock
from tinygrad_it.tensors import Tensor

from .members import Member, holds, is_module, is_parameter, search


class Home(NamedTuple):
    module: ref[Any]
    path: str
    since: int


class InForward(NamedTuple):
    """A Parameter that was made in `forward`. It is kept, to see whether anything trains it."""

    weight: Tensor
    value: Any
    makers: list[ref[Any]]


class Past:
    """What is known of one weight."""

    changes = 0  # how often any weight has been made or replaced
    in_forward: InForward | None = None  # the latest
    listed_by = (0, 0)  # the id of the module whose `parameters()` gave it last, and among how many
    is_loaded = False
    source = -1  # `made_at` of the weight whose memory it would share in PyTorch
    trained_at = 0  # when an optimizer, or the user, was last seen to use its gradient

    def __init__(self, weight: Tensor) -> None:
        key, pasts = id(weight), PASTS
        self.weight, self.made_at = ref(weight, lambda _: pasts.pop(key, None)), next(clock)
        self.homes: dict[int, Home] = {}  # by the id of the module


PASTS: dict[int, Past] = {}  # by the id of the weight, since `==` compares elements


def past_of(weight: Tensor) -> Past:
    past = PASTS.get(id(weight))
    if not past or past.weight() is not weight:  # Ctrl-C may have kept a dead one from leaving
        past = PASTS[id(weight)] = Past(weight)
    return past


def living_weights() -> list[Tensor]:
    return [x for past in list(PASTS.values()) if (x := past.weight()) is not None]


def note_home(module: Any, members: Iterable[Member]) -> None:
    for path, x, _, _ in members:
        if is_parameter(x):
            home = (past := past_of(x)).homes.get(id(module))
            if not (home and home.module() is module):
                living = {i: old for i, old in past.homes.items() if old.module() is not None}
                past.homes = living | {id(module): Home(ref(module), path, next(clock))}


def models_of(weights: Iterable[Tensor]) -> list[Any]:
    """The modules that hold any of them, or once did. Each comes before those inside it."""
    homes = sorted((h for x in weights for h in past_of(x).homes.values()), key=lambda h: -h.since)
    return list({id(x): x for home in homes if (x := home.module()) is not None}.values())


def orders_of(models: Iterable[Any]) -> list[list[str]]:
    """The columns that they were fitted on, or that the models were which they are taken from."""
    own = ([x.feature_names_in_] if hasattr(x, "feature_names_in_") else x._orders for x in models)
    return sorted(map(list, {(*map(str, names),) for orders in own for names in orders}))


def orders_around(module: Any) -> list[list[str]]:
    """Those that a part goes by, as in `model.encoder(table)`."""
    if "feature_names_in_" in vars(module):
        return []
    homes = models_of(islice((m.value for m in search(module) if is_parameter(m.value)), 1))
    around = [x for x in homes if hasattr(x, "feature_names_in_") and holds(x, module)]
    return orders_of(around) or orders_of([module]) or _order_inside(module)


def _order_inside(module: Any) -> list[list[str]]:
    """It may make an array for its parts. If they disagree, each has to be given the table."""
    orders = orders_of(m.value for m in search(module) if is_module(m.value))
    return orders if len(orders) == 1 else []


def leave_orders(model: Any, orders: list[list[str]]) -> None:
    """With each part that has weights, since it may outlive the model."""
    weights = (m for m in search(model) if is_parameter(m.value))
    for part in {id(x): x for m in weights for x in m.owners if is_module(x)}.values():
        if part._orders != (own := () if "feature_names_in_" in vars(part) else orders or ()):
            vars(part)["_orders"] = own
