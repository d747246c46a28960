"""Schedules for the learning rate, with PyTorch's arithmetic.

Their state is among the optimizer's variables, so `jit` follows it and a checkpoint holds it. For
the same reason they choose with arithmetic, and not with `if`.
"""

import copy
import math
import sys
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from operator import is_
from typing import Any

import numpy as np

from tinygrad_it.core.table import Value
from tinygrad_it.modes import current_tracer
from tinygrad_it.tensors import value_of

from ..checks import in_range, unwatched, whole_number
from ..state.layouts import from_layout, is_data, layout_of
from ..state.mentions import Mentions
from ..state.uncalled import refuse_overrides, uncalled
from .groups import Fixed, checked, rate_key
from .optimizer import Optimizer

_MEANING = ("T_max", "mode")


class LRScheduler:
    """Call `step()` after each epoch, or each batch."""

    # Without it, the optimizer can hold the other attributes, for a checkpoint, and make no cycle.
    __slots__ = ("__dict__", "__weakref__", "optimizer")
    get_lr = uncalled("Give your rule to LambdaLR, and read the rates with get_last_lr().")

    def __init_subclass__(cls) -> None:
        if cls.__module__ != __name__:
            cls.__init__ = _with_counters(cls.__init__)  # type: ignore[method-assign]

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state[0])
        for name, value in state[1].items():
            object.__setattr__(self, name, value)
        self._share_counters()

    def _share_counters(self) -> None:
        if type(self).__module__ != __name__:
            own = self._label, (type(self), vars(self))
            self.optimizer._counters = dict([*self.optimizer._counters.items(), own])

    def __init__(self, optimizer: Optimizer, *more_state: float) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"{type(self).__name__} takes an optimizer first, not {optimizer!r}.")
        refuse_overrides(type(self))
        self.optimizer, self._key = optimizer, f"schedule{len(optimizer._schedulers)}"
        # A later one starts from the same rates as the first, unless that only waits for plateaus.
        variables, count = optimizer._variables, len(optimizer._schedulers)
        earlier = [(x, variables[f"schedule{n}"]) for n, x in enumerate(optimizer._schedulers)]
        earlier = earlier[optimizer._ended :]
        earlier += [] if optimizer._resumes else optimizer._waiting[::-1]
        firsts = (x[1 : 1 + self._groups] for label, x in earlier if "(mode=" not in label)
        rates = next((x for x in firsts if len(x) == self._groups), self._present)
        rates = [x.get("initial_lr", lr) for x, lr in zip(optimizer._overrides, rates, strict=True)]
        variables[self._key] = new = (0.0, *rates, *more_state)
        optimizer._schedulers += (self._label,)
        # Those of one kind go on from the last that were saved, in their order.
        loaded = [x for label, x in optimizer._waiting if label == self._label]
        if optimizer._resumes and loaded and len(loaded[-1]) == len(new):
            alike = [n for n in range(count + 1) if optimizer._schedulers[n] == self._label]
            for n, state in zip(alike[::-1], loaded[::-1], strict=False):
                variables[f"schedule{n}"] = state
        else:
            variables["scheduled"] = tuple(self._present)
            self._begin()

    def _begin(self) -> None:
        """Set the rates for the time before the first step."""

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "optimizer" and getattr(self, name, value) is not value:
            raise AttributeError("a scheduler keeps its optimizer. Create a new one for another.")
        is_new_label = name in _MEANING and name in vars(self) and "_key" in vars(self)
        super().__setattr__(name, value)
        if is_new_label:
            labels = [*self.optimizer._schedulers]
            labels[int(self._key.removeprefix("schedule"))] = self._label
            self.optimizer._schedulers = tuple(labels)

    @property
    def _label(self) -> str:
        """Its class, and the settings without which its state would mean something else."""
        settings = (f"({name}={x})" for name, x in vars(self).items() if name in _MEANING)
        return type(self).__name__ + "".join(settings)

    @property
    def _groups(self) -> int:
        return len(self.optimizer.param_groups)

    @property
    def _state(self) -> tuple[Any, ...]:
        return self.optimizer._variables.local()[self._key]

    @property
    def last_epoch(self) -> int:
        """How many steps it has taken."""
        return int(self._state[0])

    @property
    def base_lrs(self) -> list[float]:
        return Fixed(self._state[1 : 1 + self._groups])

    @property
    def _present(self) -> list[float]:
        return [group["lr"] for group in self.optimizer.param_groups]

    def get_last_lr(self) -> list[float]:
        """The rate that the schedule last gave each group, whatever was assigned since."""
        return [*self.optimizer._variables.local()["scheduled"]]

    def _rates(self, epoch: Value) -> list[Value]:
        """The rates after step number `epoch`."""
        raise NotImplementedError

    def step(self) -> None:
        unwatched(self._refuse_catching_up)
        epoch, *rest = self._state
        self._set(self._rates(epoch + 1), (epoch + 1, *rest))

    def _set(self, rates: Sequence[Value], state: tuple[Value, ...]) -> None:
        unwatched(self._refuse_if_replaced)
        new = {rate_key(n): checked("lr", rate) for n, rate in enumerate(rates)}
        new |= {"scheduled": tuple(new.values())} if new else {}
        self.optimizer._variables.local().update(new | {self._key: state})

    def _refuse_catching_up(self) -> None:
        """One step is no sign of that: a loop may save before it, or begin each epoch with it."""
        if current_tracer() or not self.optimizer._lookout.loaded:
            return
        weights, places = self.optimizer._lookout.loaded
        if not all(map(is_, weights, map(value_of, self.optimizer.params))):  # by compiled steps
            self.optimizer._lookout.loaded = ()
        elif (self._label, self.last_epoch - 1) in places:
            raise ValueError(
                f"nn.load has resumed this scheduler after step {self.last_epoch - 1}, so stepping "
                "it to catch up would count those steps twice. Load again, and leave out that loop."
            )

    def _refuse_if_replaced(self) -> None:
        """Nothing else holds its optimizer, and another has taken over the weights."""
        holders = 1 + len(self.optimizer._schedulers) + bool(self.optimizer._compiled_steps)
        if sys.getrefcount(self.optimizer) <= holders and self.optimizer._lookout.is_superseded(
            self.optimizer.params
        ):
            raise ValueError(
                "this scheduler sets the rate of an optimizer that has been replaced. Create the "
                "scheduler again, from the new optimizer."
            )

    def state_dict(self) -> dict[str, Any]:
        """Where the schedule stands, the rates, and its attributes that are plain data."""
        own = {name: x for name, x in vars(self).items() if name != "_key" and is_data(x)}
        state, rates = ([*map(float, x)] for x in (self._state, self._present))
        return {"scheduler": self._label, "state": state, "rates": rates, "own": copy.deepcopy(own)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        saved = state.get("scheduler")
        if (saved, len(state.get("state", ()))) != (self._label, len(self._state)):
            raise ValueError(
                f"this is the state of {saved}, not of a {self._label} with {self._groups} groups. "
                "Build the same again, or to begin a new schedule, create it after loading."
            )
        # The rates of an optimizer that was loaded stay, unless a schedule has set others since.
        last = zip(self.get_last_lr(), state["rates"], strict=True)
        there = math.prod(1.0 * (a == b) for a, b in last)
        pairs = zip(self._present, state["rates"], strict=True)
        self._set([there * a + (1 - there) * b for a, b in pairs], tuple(state["state"]))
        for name, value in state["own"].items():
            if getattr(self, name, None) is not value:
                setattr(self, name, copy.deepcopy(value))


class StepLR(LRScheduler):
    """Multiplies the rate by `gamma` after every `step_size` steps."""

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1) -> None:
        self.step_size, self.gamma = whole_number("step_size", step_size), in_range("gamma", gamma)
        super().__init__(optimizer)

    def _rates(self, epoch: Value) -> list[Value]:
        factor = _chosen(epoch % self.step_size == 0, self.gamma, 1.0)
        return [rate * factor for rate in self._present]


class LambdaLR(LRScheduler):
    """The first rate times `lr_lambda(steps)`. With a list, each group has its own function."""

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
    ) -> None:
        groups = len(getattr(optimizer, "param_groups", [None]))
        self.lr_lambdas = [*lr_lambda] if isinstance(lr_lambda, Sequence) else [lr_lambda] * groups
        if len(self.lr_lambdas) != groups or not all(map(callable, self.lr_lambdas)):
            raise TypeError(f"lr_lambda must be a function, or a list of {groups}: {lr_lambda!r}.")
        super().__init__(optimizer)

    def _begin(self) -> None:
        self._set(self._rates(0.0), self._state)

    def _rates(self, epoch: Value) -> list[Value]:
        epoch = epoch.as_int() if hasattr(epoch, "as_int") else int(epoch)
        functions = _for_each(self.lr_lambdas, self._groups, "lr_lambdas")
        return [rate * f(epoch) for rate, f in zip(self.base_lrs, functions, strict=True)]


class CosineAnnealingLR(LRScheduler):
    """Falls to `eta_min` in `T_max` steps along half a cosine wave, and then rises again."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0) -> None:
        self.T_max, self.eta_min = whole_number("T_max", T_max), in_range("eta_min", eta_min)
        super().__init__(optimizer)
        if self.last_epoch == T_max and not np.allclose(self._present, eta_min, 1e-6, 1e-15):
            self._set((), (0.0, *self._state[1:]))  # a loaded one was over, and the rate is new

    def _rates(self, epoch: Value) -> list[Value]:
        # Each rate follows from the last, so that whatever else has changed it still counts.
        before, now = ((1 + np.cos(math.pi * n / self.T_max)) / 2 for n in (epoch - 1, epoch))
        was_lowest, low = (epoch - 1) % (2 * self.T_max) == self.T_max, self.eta_min
        ratio = now / (before + was_lowest)
        return [
            _chosen(was_lowest, rate + (base - low) * now, low + (rate - low) * ratio)
            for rate, base in zip(self._present, self.base_lrs, strict=True)
        ]


def _in_state(place: int) -> Any:
    """An attribute that is a part of a scheduler's state."""

    def set_part(scheduler: LRScheduler, value: float) -> None:
        state = [*scheduler._state]
        state[place] = float(value)
        scheduler._set((), tuple(state))

    return property(lambda scheduler: scheduler._state[place], set_part)


class ReduceLROnPlateau(LRScheduler):
    """Multiplies the rate by `factor` once `step(metric)` has seen no gain for `patience` steps."""

    best, num_bad_epochs, cooldown_counter = _in_state(-3), _in_state(-2), _in_state(-1)
    is_better = _is_better = _reduce_lr = uncalled("Write a step() of your own.")

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0.0,
        eps: float = 1e-8,
    ) -> None:
        if mode not in ("min", "max") or threshold_mode not in ("rel", "abs"):
            raise ValueError(
                'mode must be "min" or "max", and threshold_mode "rel" or "abs", not '
                f"{mode!r} and {threshold_mode!r}."
            )
        self.mode, self.threshold_mode = mode, threshold_mode
        self.factor, self.eps = in_range("factor", factor, below=1), in_range("eps", eps)
        self.patience = whole_number("patience", patience, least=0)
        self.cooldown = whole_number("cooldown", cooldown, least=0)
        self.threshold = in_range("threshold", threshold)
        groups = len(getattr(optimizer, "param_groups", [None]))
        floors = min_lr if isinstance(min_lr, Sequence) else [min_lr] * groups
        self.min_lrs = [in_range("min_lr", floor) for floor in floors]
        if len(floors) != groups:
            raise ValueError(f"min_lr must be a number, or a list of {groups}, not {min_lr}.")
        super().__init__(optimizer, math.inf if mode == "min" else -math.inf, 0.0, 0.0)

    def step(self, metrics: Any) -> None:  # type: ignore[override]
        unwatched(self._refuse_catching_up)
        epoch, *base, best, bad, resting = self._state
        metric, sign = value_of(metrics), 1 if self.mode == "max" else -1
        if np.size(metric) != 1 or metric is None:
            raise ValueError(f"step() needs one number, such as a validation loss: {metrics!r}.")
        metric, gain = np.sum(metric) * np.float64(1), sign * self.threshold
        to_beat = best * (1 + gain) if self.threshold_mode == "rel" else best + gain
        is_better = sign * metric > sign * to_beat
        bad = _chosen(is_better | (resting > 0), 0.0, bad + 1)
        is_stuck, rates = bad > self.patience, []
        floors = _for_each(self.min_lrs, self._groups, "min_lrs")
        for rate, floor in zip(self._present, floors, strict=True):
            lower = np.maximum(rate * self.factor, floor)
            rates.append(_chosen(is_stuck & (rate - lower > self.eps), lower, rate))
        resting = _chosen(is_stuck, self.cooldown * 1.0, np.maximum(resting - 1, 0.0))
        best, bad = _chosen(is_better, metric, best), _chosen(is_stuck, 0.0, bad)
        self._set(rates, (epoch + 1, *base, best, bad, resting))


def _with_counters(init: Callable[..., None]) -> Any:
    """A subclass's `__init__` sets its counters to 0, so those that were loaded come after it."""

    @wraps(init)
    def __init__(self: LRScheduler, *args: Any, **kwargs: Any) -> None:
        init(self, *args, **kwargs)
        if "_key" in vars(self):
            self._share_counters()
            if self.optimizer._waiting:
                vars(self).update(copy.deepcopy(self.optimizer._resumed.get(self._label, {})))

    return __init__


def counters_of(optimizer: Optimizer) -> Any:
    """As a layout, what the user's schedulers may change. Their settings are the program's."""
    found = dict(optimizer._resumed) if optimizer._waiting else {}
    for label, (kind, own) in optimizer._counters.items():
        assigned = Mentions([kind]).assigned
        found[label] = {
            name: x
            for name, x in own.items()
            if is_data(x) and (name in assigned or isinstance(x, list | dict | deque))
            if name != "min_lrs"
        }
    return layout_of(found)


def note_load(optimizer: Optimizer, saved: list[Any], counters: Any) -> None:
    optimizer._resumed = from_layout(counters, lambda *_: None) or {}
    for label, (_, own) in optimizer._counters.items():
        own.update(copy.deepcopy(optimizer._resumed.get(label, {})))
    places = {(label, state[0]) for label, state in saved if state[0]}
    optimizer._lookout.loaded = places and ([*map(value_of, optimizer.params)], places)


def _for_each(values: list[Any], groups: int, name: str) -> list[Any]:
    """What all groups share holds for one that was added later, too."""
    if len(values) < groups and any(x != values[0] for x in values):
        raise ValueError(f"the optimizer has a new group. Append to the scheduler's {name} for it.")
    return values + values[:1] * (groups - len(values))


def _chosen(condition: Value, yes: Value, no: Value) -> Value:
    chosen: Value = np.where(condition, yes, no)
    return chosen.item() if type(chosen) is np.ndarray else chosen
