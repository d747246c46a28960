"""Which of the things that a model holds its code may compute with."""

from functools import cached_property
from typing import Any

from tinygrad_it.tensors import Tensor

from .building import Built, built_of
from .fixed import (
    is_beyond_saving,
    outside,
    taken_apart,
)
from .layouts import is_numeric
from .members import (
    ATOMS,
    LABELS,
    Member,
    attribute_of,
    has_weights,
    inherited,
    is_criterion,
    is_loss,
    is_module,
    is_plain_object,
    is_record,
    search,
)
from .mentions import Mentions, is_users, reached

_PREDICTING = ("forward", "predict", "predict_proba")
_WALKS = ("children", "named_children", "modules", "named_modules")
_UPKEEP = {"state_dict", "load_state_dict", "save", "load", "fit", "plot"}
_UPKEEP |= {"SGD", "Inertia", "Adam", "AdamW", "RMSprop"}


class Reading:
    def __init__(self, model: Any) -> None:
        self.model, self._all = model, list(search(model))

    @cached_property
    def _held(self) -> dict[int, str]:
        """The path of each thing that a load sets in place, so that a function may hold it too."""
        return {
            id(x): path
            for path, x, _, _ in reversed(self._all)
            if isinstance(x, Tensor) or is_record(x) or is_numeric(x)
        }

    @cached_property
    def _code(self) -> Mentions:
        return Mentions(member.value for member in self._all)

    @cached_property
    def _forward(self) -> Mentions:
        """What `forward` leads to, and `predict` or `predict_proba`, where a model has them."""
        return reached([member.value for member in self._all], _PREDICTING)

    @cached_property
    def _computing(self) -> Mentions:
        """What the modules' methods lead to, apart from those that train, store or plot it."""
        objects = [member.value for member in self._all]
        methods = [item for x in objects if is_module(x) for item in inherited(type(x))]
        return reached(objects, [*_PREDICTING, *[x[0] for x in methods if not _is_upkeep(*x)]])

    def reads(self, member: Member, code: Mentions | None = None) -> bool:
        """Whether predicting may compute with it. A built-in layer does with all that it holds."""
        (module, name), code = attribute_of(member), code or self._readers(member)
        if is_criterion(name) and (member.value is None or callable(member.value)):
            return False
        if module is not self.model and not has_weights(module):  # a layer, or only a loss?
            places = (m for m in self._all if len(m.owners) < len(member.owners))
            if not any(self.reads(m, code) for m in places if m.value is module):
                return False
        built = module._built.get(name)
        if (built and not built.source) or name not in vars(module):  # as in a Sequential
            return True
        if name in LABELS or name in _PREDICTING:  # `nn.predict` or the caller does
            return True
        if callable(member.value) and (
            not is_users(type(module).__module__) or any(map(code.may_read, _WALKS))
        ):
            return not is_loss(member.value)
        if isinstance(owner := member.owners[-1], dict) and owner is vars(module)[name]:
            return code.may_read_item(name, member.key)
        key, fields = member.key, getattr(owner, "_fields", ()) if isinstance(owner, tuple) else ()
        if any(map(code.may_read, fields)) and f"{name}[{key}]" not in code.read:  # a namedtuple
            return code.may_read(name) and code.may_read(fields[key])
        return all(map(code.may_read, (name, key) if is_plain_object(owner) else (name,)))

    def _readers(self, member: Member) -> Mentions:
        """A count, a rate or a function of yours matters to predicting; data, to any method."""
        x, built = member.value, built_of(member) or Built()
        if callable(x) and not is_plain_object(x):
            is_choice = not any(is_beyond_saving(y) for y, _ in taken_apart(x, self._held))
        else:
            is_count = type(x) in ATOMS - {float, str} or member.key in ("lr", "learning_rate")
            is_choice = is_count and (built.is_given or not built.has_data)
        return self._forward if is_choice else self._computing

    @cached_property
    def _has_users_code(self) -> bool:
        return any(is_users(str(getattr(m.value, "__module__", "nn"))) for m in self._all)

    def outside(self) -> dict[str, Any]:
        return outside(self._all, self._forward)


def _is_upkeep(name: str, method: Any) -> bool:
    names = {name, *getattr(getattr(method, "__code__", None), "co_names", ())}
    return bool(names & _UPKEEP) or {"backward", "step"} <= names or "loss" in name
