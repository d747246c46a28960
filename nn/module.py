"""`Module` and `Parameter`: a model is an object whose attributes hold its weights."""

import sys
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, Self, TypeVar

from numpy.typing import DTypeLike, NDArray

from tinygrad_it.core.graph import clock
from tinygrad_it.modes import current_tracer
from tinygrad_it.tensors import Tensor, value_of, viewed
from tinygrad_it.tensors.stores import note_store

from .arguments import UNNAMED, by_name, forward_in_own_dtype, inside, taking_tables
from .checks import all_or_none, unwatched
from .hooks import Handle, Hook
from .printing import summary
from .state.assignments import assigned
from .state.building import Built, noting
from .state.copying import deep_copy
from .state.homes import InForward, Past, leave_orders, note_home, orders_around, orders_of, past_of
from .state.losing import (
    refuse_lost_weights,
    unnamed_layers,
)
from .state.members import (
    PARAMETER_NODES,
    attributes,
    holds,
    is_module,
    is_parameter,
    is_view_of_weight,
    search,
)
from .state.switching import has_own_train, pass_on, refuse_own_switch, set_modes
from .state.writes import LENT, check_lent, guarded, lend

if TYPE_CHECKING:
    from .state.matching import Unmatched

P = ParamSpec("P")
R = TypeVar("R", covariant=True)


class _HasForward(Protocol[P, R]):
    def forward(self, *args: P.args, **kwargs: P.kwargs) -> R: ...


class Parameter(Tensor):
    """A tensor to be trained."""

    is_weight = True

    def __init__(
        self,
        data: Any,
        requires_grad: bool = True,
        *,
        dtype: DTypeLike | None = None,
        name: str | None = None,
    ) -> None:
        numbers = data.detach() if isinstance(data, Tensor) else data
        super().__init__(numbers, requires_grad, dtype=dtype, name=name)
        note_store(self, data, "Parameter(...)")
        self._be_known()
        if isinstance(data, Tensor) and (data.is_weight or is_view_of_weight(data)):
            past_of(self).source = past_of(data if data.is_weight else viewed(data)).made_at
        if requires_grad and (callers := running()):
            Past.in_forward = InForward(self, value_of(self), list(map(weakref.ref, callers)))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._be_known()
        past_of(self).is_loaded = True

    def _be_known(self) -> None:
        PARAMETER_NODES.add(self.node)
        past_of(self)
        Past.changes += 1


class _Classes:
    """The labels that `fit` left with the model's head. Labels that are assigned come first."""

    def __get__(self, module: "Module | None", kind: type) -> Any:
        if module is None:
            return self
        for layer in module, *reversed(module.modules()):
            if "_fit_classes" in vars(layer):
                return vars(layer)["_fit_classes"]
        raise AttributeError("classes_ is set by fit, if the labels are not class numbers.")


class Module:
    """Subclass this and define `forward`. Attributes, lists and dicts are searched for weights."""

    training = True
    not_saved: Collection[str] = ()  # the attributes that are no state
    classes_: Any = _Classes()
    _casts_its_inputs = False
    _is_direct = False  # whether a call is just `forward`: nothing to cast, and no hooks
    _went_along = False  # whether its last change to eval mode came from a module around it
    _met: frozenset[Any] = frozenset()  # the labels that `fit` has taken for class numbers
    _orders: Sequence[list[str]] = ()  # the columns of the models that it is or was a part of
    _hooks: tuple[Hook, ...] = ()
    _built: Mapping[str, Built] = {}
    _lacks: Mapping[str, Any] = {}  # the options of PyTorch's layer that are always as here

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # For a forward() of the user's, a call casts plain data to the weights' dtype.
        cls._casts_its_inputs = str(getattr(cls.forward, "__module__", "")).startswith("nn.layers.")
        cls._is_direct = cls._casts_its_inputs
        for name in {"__init__", "__post_init__"} & vars(cls).keys():
            setattr(cls, name, noting(vars(cls)[name]))
        for name, method in list(vars(cls).items()):
            is_own = not (name[:2] == "__" == name[-2:] or hasattr(Module, name))
            is_way_in = is_own or name in ("__call__", "forward")
            if is_way_in and callable(method) and not cls.__module__.startswith("nn."):
                setattr(cls, name, taking_tables(method))

    @noting
    def __post_init__(self, *args: Any) -> None:
        """A dataclass gets its `__init__` too late to be wrapped, but ends it with this."""

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define forward().")

    def _call(self, *args: Any, **kwargs: Any) -> Any:
        if LENT and id(self) in LENT:
            check_lent(self, is_call=True)
        if kwargs or not UNNAMED.issuperset(map(type, args)):
            args, kwargs = by_name(self, args, kwargs, is_sure=True)
        since = next(clock)
        if self._is_direct:
            result = self.forward(*args, **kwargs)
        else:
            if self._casts_its_inputs:
                result = self.forward(*args, **kwargs)
            else:
                result = forward_in_own_dtype(self, args, kwargs)
            for hook in self._hooks:
                result = hook.after(self, args, kwargs, result)
        if next(clock) > since + 2:  # it took several steps, which pictures draw as a box
            for output in result if type(result) is tuple else (result,):
                if isinstance(output, Tensor) and output.node.order > since:
                    output.node.calls += ((weakref.ref(self), since),)
        return result

    if TYPE_CHECKING:  # a call has the signature of `forward`

        def __call__(self: _HasForward[P, R], *args: P.args, **kwargs: P.kwargs) -> R: ...
    else:
        __call__ = _call

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, assigned(self, name, value))

    def __getstate__(self) -> Any:
        state: Any = super().__getstate__()
        if not (orders := orders_around(self)):
            return state
        own = vars(self) | {"_orders": orders}
        return (own, state[1]) if isinstance(state, tuple) else own

    def __setstate__(self, state: Any) -> None:
        own, slots = state if isinstance(state, tuple) else (state, {})
        vars(self).update(own or {})
        for name, value in slots.items():
            object.__setattr__(self, name, value)
        with suppress(AttributeError):  # in a cycle, a module inside may still be empty
            note_home(self, search(self))
            if "feature_names_in_" in vars(self):
                leave_orders(self, orders_of([self]))

    __deepcopy__ = deep_copy

    def _is_in_forward(self) -> bool:
        """There, a Tensor that needs a gradient may be an input or a hidden state."""
        return any(module is self for module in running())

    def register_buffer(self, name: str, tensor: Any, persistent: bool = True) -> None:
        """Keep a constant Tensor that is saved but not trained. `jit` follows `.data = ...`."""
        if not isinstance(name, str) or not name or "." in name:
            raise ValueError(f"a buffer needs a name without a dot, not {name!r}.")
        if callable(old := getattr(self, name, None)) or is_parameter(old):
            raise ValueError(f"{type(self).__name__}.{name} is taken. Choose another name.")
        vars(self)[name] = None if tensor is None else Tensor(value_of(tensor))
        note_store(vars(self)[name], tensor, "register_buffer")
        if persistent == (name in self.not_saved):
            self.not_saved = tuple({*self.not_saved} ^ {name})

    def register_forward_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> Handle:
        """Call `hook(module, args, output)` after each call. A result replaces the output."""
        new = Hook(hook, with_kwargs)
        self._set_hooks([new, *self._hooks] if prepend else [*self._hooks, new])
        return Handle(self, new)

    def _set_hooks(self, hooks: list[Hook]) -> None:
        vars(self).update(_hooks=tuple(hooks), _is_direct=self._casts_its_inputs and not hooks)

    def _members(self) -> Iterator[tuple[str, Any]]:
        """Every module and tensor inside, by each path that leads to it."""
        return ((m.path, m.value) for m in search(self) if isinstance(m.value, Module | Tensor))

    def _children(self) -> Mapping[Any, Any]:
        return attributes(self)

    def named_parameters(self) -> list[tuple[str, Tensor]]:
        """Each parameter with its path. One that is shared appears once."""
        members = list(search(self))
        refuse_lost_weights(members)
        paths: dict[Tensor, str] = {}
        for member in members:
            if is_parameter(member.value):
                paths.setdefault(member.value, member.path)
        for parameter in paths:
            past_of(parameter).listed_by = id(self), len(paths)
            if not parameter.is_weight:
                unwatched(vars(parameter).setdefault, "_was_listed", True)
        note_home(self, members)
        return [(path, parameter) for parameter, path in paths.items()]

    def parameters(self) -> list[Tensor]:
        return [parameter for _, parameter in self.named_parameters()]

    def named_modules(self) -> list[tuple[str, "Module"]]:
        """This module, with the path "", and each one inside it."""
        found: dict[int, tuple[str, Module]] = {}
        for path, member in self._members():
            if isinstance(member, Module):
                found.setdefault(id(member), (path, member))
        return list(found.values())

    def modules(self) -> list["Module"]:
        return [module for _, module in self.named_modules()]

    def named_children(self) -> list[tuple[str, "Module"]]:
        """The modules that this one holds itself, whether in attributes, lists or dicts."""
        found: dict[int, tuple[str, Module]] = {}
        for path, member, owners, _ in search(self):
            if isinstance(member, Module) and sum(map(is_module, owners)) == 1:
                found.setdefault(id(member), (path, member))
        return list(found.values())

    def children(self) -> list["Module"]:
        return [module for _, module in self.named_children()]

    def apply(self, fn: Callable[["Module"], object]) -> Self:
        """Call `fn` once on each module, children before their parents, and last on this one."""
        seen = {id(self)}

        def visit(module: Module) -> None:
            for _, child in Module.named_children(module):
                if id(child) not in seen:
                    seen.add(id(child))
                    visit(child)
            fn(module)

        visit(self)
        return self

    def zero_grad(self) -> None:
        for parameter in self.parameters():
            parameter.grad = None

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def to(self, device: str) -> Self:
        if device != "cpu":
            raise ValueError(f'write .to("cpu"), the only device, or dtype= on layers: {device!r}.')
        return self

    def _followers(self) -> list["Module"]:
        """The modules that take its mode, even through `jit` or a closure."""
        unnamed = unwatched(unnamed_layers, members := list(search(self)))
        if unnamed and current_tracer():  # a trace sees into a closure only by calling it
            from tinygrad_it.compiler.tracing.errors import EagerOnly

            raise EagerOnly(
                "it sets the mode of a layer that is no attribute of the model. Make it one, or "
                "call train() and eval() outside."
            )
        found = [*(m.value for m in members), *unnamed]
        return list({id(x): x for x in found if isinstance(x, Module)}.values())

    def train(self, mode: bool = True) -> Self:
        modules = self._followers()
        for module in () if mode else modules:
            if module._went_along != (module is not self) and (module.training or module is self):
                vars(module)["_went_along"] = module is not self
        own = [x for x in modules if x is not self and has_own_train(x)]
        # Their own `train` decides for all that is inside them, and may leave it as it is.
        theirs = {id(y) for x in own if not holds(x, self) for y in x._followers()}
        set_modes((module, mode) for module in modules if id(module) not in theirs)
        for module in reversed(own):  # the outer has the last word
            if not (has_own_train(self) and holds(module, self)):
                pass_on(module, mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    @contextmanager
    def _in_mode(self, training: bool, spared: Collection[int] = ()) -> Iterator[None]:
        if self.training and not training and type(self).eval is not Module.eval:
            refuse_own_switch(self)
        before = [(x, x.training) for x in self._followers()]
        try:
            (type(self) if has_own_train(self) else Module).train(self, training)
            set_modes(pair for pair in before if id(pair[0]) in spared)
            yield
        finally:
            for module, was_training in before:
                if has_own_train(module):  # it may have more to undo than its mode
                    pass_on(module, was_training)
            set_modes(before)

    def extra_repr(self) -> str:
        """The settings that printing shows after the class's name."""
        return ""

    def _label(self) -> str:
        return f"{type(self).__name__}({self.extra_repr()})"

    def __repr__(self) -> str:
        return summary(self)

    def state_dict(self) -> dict[str, NDArray[Any]]:
        """A copy of the parameters, and of all other Tensors and arrays, such as a running mean."""
        from .state.saving import taken_from  # on first use: it is slow to load

        arrays, values = taken_from(self)
        lend(self, arrays, values, sys._getframe(1))
        return guarded(arrays, sys._getframe(1))

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> "Unmatched":
        """Set everything from `state`. If anything does not fit, nothing is changed.

        With `strict=False`, names that only one side has are returned, and settings may differ.
        """
        from .state.loading import Target
        from .state.notes import notes_of

        is_whole = getattr(notes_of(state), "is_whole", False)  # from a file, through an override
        return all_or_none(Target(self, is_whole).loader(state, strict))


def running() -> list[Module]:
    """The modules that are being called, innermost first."""
    return inside(Module._call)
