"""`Optimizer`: what all the rules share. Its parameters, its settings and the step."""

import copy
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any, Self, TypeAlias

import numpy as np

from tinygrad_it.arraylike.arrays import frozen, read_only
from tinygrad_it.core.table import Value
from tinygrad_it.kernels import limits
from tinygrad_it.modes import Variables, mode
from tinygrad_it.tensors import Tensor, set_value, value_of, viewed
from tinygrad_it.tensors.gradients import LOCK, User, clear_gradients, due, is_held, marks_of
from tinygrad_it.trees import tree_map

from ..checks import all_or_none, unwatched
from ..kernels.side_by_side import FEWEST, SMALL, side_by_side
from ..kernels.updates import natively
from ..state.copying import keep_exact
from ..state.homes import models_of
from ..state.mentions import Mentions
from .gradients import refuse_bypassed_views, refuse_infinite, view_error
from .groups import Fixed, Group, checked, distinct_tensors, plain_settings, rate_key
from .resuming import loader, state_of
from .strays import Lookout, Suspects

Params: TypeAlias = Iterable[Tensor] | Iterable[Mapping[str, Any]]
Due: TypeAlias = tuple[int, Tensor, Value]  # a parameter's number, itself, and its gradient
Move: TypeAlias = tuple[int, Tensor, Value, Any]  # with its new value and state instead
_BUILT_IN = "nn.training.optimizers"
_NO_SETTINGS = {"params", "epochs_done", "_variables", "_mark", "_compiled_steps", "_lookout"}
_NO_SETTINGS |= {"_group_of", "_overrides", "_has_groups", "_given", "_defaults", "_default_lr"}
_NO_SETTINGS |= {"_schedulers", "_waiting", "_ended", "_resumes", "_rate", "_counters", "_resumed"}


class Optimizer(User):
    """Subclasses say what to remember for each parameter, and how to move it."""

    params: list[Tensor]
    epochs_done = 0  # counted by `fit`, so that a resumed run shuffles as the whole one would
    _compiled_steps: Any = None  # kept by `fit`, so that the next call need not compile again
    _group_of: Sequence[int]  # for each parameter
    _overrides: list[dict[str, Any]]  # for each group, the settings that are not the optimizer's
    _has_groups = False  # or settings of a group's own. `jit` checks this faster than the list
    _schedulers: tuple[str, ...] = ()  # their labels. Their state is in `_variables`
    _ended = 0  # how many of them came before a load of a state that had none
    _waiting: Sequence[Any] = ()  # loaded schedules, for schedulers that come before the next step
    _resumes = False  # whether those go on from there, or take only the first rates
    _counters: Mapping[str, Any] = {}  # by label, the attributes of each scheduler of the user's
    _resumed: Mapping[str, Any] = {}  # and those that were loaded, for one that is `_waiting`
    _rate = "lr"  # the key of `lr`. In `update`, it is the group's
    _added_settings: Mapping[str, Any] = {}  # those that release 0.1.0 did not have
    _given: tuple[Any, ...] = ()  # each group's number, the dict that it came as, and a copy
    _default_lr = 0.0  # for a group that comes later
    _defaults: Mapping[str, Any] = {}  # likewise, the settings that the only group has changed
    _is_built_in = _joins_small_parameters = _divides_by_gradients = False

    def __init__(self, params: Params, lr: float) -> None:
        name = type(self).__name__
        unwatched(_refuse_base_rate, type(self))
        if type(self).__init__.__module__ == _BUILT_IN:
            vars(self).update({key: checked(key, x) for key, x in self._settings().items()})
        if not (isinstance(params, Tensor | dict | Set) or hasattr(params, "parameters")):
            params = list(params)  # type: ignore[assignment]
        is_grouped = isinstance(params, list) and any(isinstance(x, Mapping) for x in params)
        super().__init__([])
        self._lookout, self._default_lr = Lookout(), lr
        self.epochs_done = 0  # an attribute that came later would make `jit` compile again
        self._variables, self._group_of, self._overrides = Variables(), (), []
        for group in params if is_grouped else [{"params": distinct_tensors(name, params)}]:
            self._add(group, lr, is_grouped)
        unwatched(lambda: self._lookout.adopt(self.params))
        unwatched(self._use_up_leftovers)
        if not any(parameter.requires_grad for parameter in self.params):
            raise ValueError(
                f"{name} got no parameters that require a gradient. Pass model.parameters(), and "
                "hold weights as nn.Parameter or as Tensors with requires_grad=True."
            )

    def _use_up_leftovers(self) -> None:
        """The gradients of an earlier optimizer's last step would join this one's first."""
        fed = [x for x in self.params if marks_of(x) is not None]
        for parameter in fed if all(any(marks_of(x) or ()) for x in fed) else ():
            self._use_up(parameter)

    def _add(self, group: Any, lr: float, is_users: bool = True) -> None:
        if not isinstance(group, Mapping) or "params" not in group:
            raise TypeError('each group must be a dict like {"params": [...], "lr": 0.1}.')
        given = [group["params"]] if isinstance(group["params"], Tensor) else group["params"]
        known, number = dict(zip(self.params, self._group_of, strict=True)), len(self._overrides)
        new = distinct_tensors(type(self).__name__, given)
        for view in new:
            whole = viewed(view)
            if whole is not None and (whole in {*known, *new} or models_of([whole])):
                raise view_error(view, "a step would not move the weight that it is taken from")
        if twice := [p for p in new if p in known]:
            raise ValueError(
                f"a parameter of shape {twice[0].shape} is in groups {known[twice[0]]} and "
                f"{number}, but can move by only one's settings. Take it out of the other."
            )
        own = {
            k: self._checked_setting(k, x) for k, x in group.items() if k not in ("params", "lr")
        }
        self._variables[rate_key(number)] = checked("lr", group.get("lr", lr))
        self._overrides.append({**self._defaults, **own})
        self._note_groups()
        if is_users:
            self._given += ((number, group, plain_settings(group)),)
        for i, parameter in enumerate(new, len(self.params)):
            self._variables[i] = self.initial_state(parameter)
        self.params += new
        self._group_of = (*self._group_of, *[number] * len(new))

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        """Train more parameters, as `{"params": [...], "lr": 0.1}`. The others keep their state."""
        if self._variables.local() is not self._variables:
            from tinygrad_it.compiler.tracing.errors import NotYet

            raise NotYet("it adds a group to an optimizer. Do that outside.")
        count = len(self._overrides)
        self._add(param_group, self._default_lr or self.lr)
        for key in (f"schedule{n}" for n in range(len(self._schedulers))):
            old, rate = self._variables[key], self._variables[rate_key(count)]
            self._variables[key] = (*old[: count + 1], rate, *old[count + 1 :])
        if "scheduled" in self._variables:
            self._variables["scheduled"] += (self._variables[rate_key(count)],)

    def _note_groups(self) -> None:
        if self._overrides != [{}]:
            self._has_groups = True

    def _checked_setting(self, key: str, value: Any) -> Any:
        if type(self).__module__ != _BUILT_IN or key in ("name", "initial_lr"):
            return value
        if key not in (own := self._settings()):
            raise ValueError(f"{type(self).__name__} has no setting {key!r}, only {['lr', *own]}.")
        return checked(key, value)

    @property
    def param_groups(self) -> list[Group]:
        """For each group, a dict of its "params" and its settings, which can be assigned to."""
        return Fixed(Group(self, number) for number in range(len(self._overrides)))

    @property
    def lr(self) -> float:
        """The learning rate, or that of the first group. It can be changed at any time."""
        return self._variables.local()[self._rate]

    @lr.setter
    def lr(self, lr: float) -> None:
        first, *others = groups = self.param_groups
        if any(group["lr"] != first["lr"] for group in others):
            raise ValueError(
                "the groups have different rates, which one lr would wipe out. Write "
                '`for group in optimizer.param_groups: group["lr"] = ...`.'
            )
        for group in groups:
            group["lr"] = lr

    def __setattr__(self, name: str, value: Any) -> None:
        groups = getattr(self, "_overrides", ()) if type(self).__module__ == _BUILT_IN else ()
        if groups and all(name in x for x in groups) and any(x[name] != value for x in groups):
            raise ValueError(
                f"each group has its own {name}, so the optimizer's is not used. Write "
                f'`for group in optimizer.param_groups: group["{name}"] = ...`.'
            )
        super().__setattr__(name, value)

    def __init_subclass__(cls) -> None:
        # The built-in updates write to nothing, so they can be given the real arrays.
        cls._is_built_in = cls.update.__module__ == _BUILT_IN
        cls._joins_small_parameters &= cls._is_built_in
        cls._update = cls.update if cls._is_built_in else Optimizer._guarded_update

    def _guarded_update(self, w: Value, g: Value, state: Any, lr: float) -> tuple[Value, Any]:
        new, state = self.update(read_only(w), read_only(g), _copied(state), lr)
        if np.shape(new) != w.shape:
            raise ValueError(
                f"update() turned a parameter of shape {w.shape} into {np.shape(new)}."
            )
        return frozen(new), _copied(state)

    _update = _guarded_update

    def initial_state(self, parameter: Tensor) -> Any:
        """What to remember for one parameter: an array, a float, or a tuple of those."""
        return ()

    def update(self, w: Value, g: Value, state: Any, lr: float) -> tuple[Value, Any]:
        """The new value of a parameter, and its new state. It may write to `state` only."""
        raise NotImplementedError

    def zero_grad(self, set_to_none: bool = True) -> None:
        if set_to_none:
            return clear_gradients(self.params)
        for parameter in self.params:
            if is_held(parameter._local()):  # its holder still has the gradient
                parameter.grad[...] = 0
            elif parameter.grad is not None:
                parameter.grad = 0

    def step(self) -> None:
        """Move every parameter that has a gradient. Whatever interrupts it, all or none move."""
        variables = self._variables.local()
        for number, given, before in self._given:
            if plain_settings(given) != before:
                Group(self, number)._refuse_edits(given, before)
        if hasattr(self, "state") and type(self).__module__ == _BUILT_IN:
            raise TypeError("assigning optimizer.state resets nothing. Create a new optimizer.")
        with LOCK:
            todo = due(self.params, self)
            unwatched(self._look_out, todo)
            if len(todo) < len(self.params):
                refuse_bypassed_views(self.params)
            if not self._has_groups:
                moves = self._moves(todo, variables, variables["lr"])
            else:
                moves = []
                for number, group in enumerate(self.param_groups):
                    own = [each for each in todo if self._group_of[each[0]] == number]
                    moves += group._run(type(self)._moves, own, variables, group["lr"])
            all_or_none(self._make, moves, variables)

    def _look_out(self, todo: list[Due]) -> None:
        vars(self).pop("_waiting", None)
        is_new = todo and self._mark not in (marks_of(todo[0][1]) or ())
        self._lookout.check(self.params, todo if is_new else [])

    def _suspects(self) -> Suspects:
        return unwatched(lambda: self._lookout.suspects(self.params))

    def _moves(self, todo: list[Due], variables: Variables, lr: float) -> list[Move]:
        moves: list[Move] = []
        if self._divides_by_gradients:
            refuse_infinite([g for _, _, g in todo])
        if self._joins_small_parameters and len(todo) >= FEWEST and not mode.get():
            moves, todo = self._small_moves(todo, variables, lr)
        least = limits.NATIVE if self._divides_by_gradients else limits.SHARED  # for native code
        for i, parameter, g in todo:
            old = value_of(parameter)
            if (dtype := old.dtype).itemsize == 2 and self._is_built_in:  # too narrow to compute in
                old, g = old.astype(np.float32), g.astype(np.float32)
            is_large = g.size >= least and type(self).__module__ == _BUILT_IN
            found = is_large and natively(type(self), self._settings(), old, g, variables[i], lr)
            new, state = found or self._update(old, g, variables[i], lr)
            # One np.float64 among the settings would otherwise widen a float32 model.
            moves.append((i, parameter, new if new.dtype is dtype else new.astype(dtype), state))
        return moves

    def _small_moves(
        self, todo: list[Due], variables: Variables, lr: float
    ) -> tuple[list[Move], list[Due]]:
        """The moves that are quicker to find together, and what is left to do."""
        small, rest, dtype = [], [], todo[0][2].dtype
        for i, parameter, g in todo:
            if g.dtype is dtype and g.ndim and g.size <= SMALL:
                small.append((i, parameter, value_of(parameter), g, variables[i]))
            else:
                rest.append((i, parameter, g))
        if len(small) >= FEWEST and dtype.itemsize > 2:
            numbers, parameters, weights, gradients, states = zip(*small, strict=True)
            if found := side_by_side(self._update, weights, gradients, states, lr):
                return list(zip(numbers, parameters, *found, strict=True)), rest
        return [], todo

    def _make(self, moves: list[Move], variables: Variables) -> None:
        for i, parameter, new, state in moves:
            variables[i] = state
            set_value(parameter, new)
            self._use_up(parameter)

    # Saving

    def _settings(self) -> dict[str, Any]:
        own = {name: x for name, x in vars(self).items() if name not in _NO_SETTINGS}
        return self._added_settings | own  # type: ignore[operator]

    def state_dict(self) -> dict[str, Any]:
        """A copy of what it remembers, of its settings, and of its schedulers' state."""
        return state_of(self)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from what `state_dict` gave. If anything does not fit, nothing is changed.

        As in PyTorch, each scheduler stays where it is until its own state is loaded.
        """
        if missing := [key for key in self.state_dict() if key not in state]:
            raise ValueError(f"this is not an optimizer's state_dict(): it lacks {missing}.")
        all_or_none(loader(self, state, resumes=False))

    def _upgraded(self, state: Any) -> Any:
        """One parameter's state, from the form that it had in release 0.1.0."""
        return state

    def __deepcopy__(self, memo: dict[Any, Any]) -> Self:
        keep_exact(memo)
        return copy._reconstruct(self, memo, *self.__reduce_ex__(4))  # type: ignore[attr-defined]

    def __getstate__(self) -> dict[str, Any]:
        own = {k: x for k, x in vars(self).items() if k not in ("_compiled_steps", "_given")}
        own.pop("_counters", None)  # a scheduler that is copied too enters its own
        return own | {"_lookout": self._lookout.places(self.params)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._lookout = Lookout(state.get("_lookout", frozenset()))
        if "_overrides" not in state:  # a pickle of release 0.1.0
            self._overrides, self._group_of = [{}], (0,) * len(self.params)
            for i in range(len(self.params)):
                self._variables[i] = self._upgraded(self._variables[i])


def _refuse_base_rate(kind: Any) -> None:
    """In PyTorch `self.lr` is a spare attribute, which a warm-up multiplies at each step."""
    if "lr" in Mentions([kind.__init__]).assigned and {"lr", "param_groups"} <= (
        Mentions([kind]).read
    ):
        raise TypeError(
            f'{kind.__name__} sets self.lr, which is the same number as param_groups[0]["lr"] and '
            "changes with it. Keep a rate of your own under another name, such as self.base_lr."
        )


def _copied(state: Any) -> Any:
    return tree_map(lambda x: x if np.isscalar(x) else x.copy(), state)
