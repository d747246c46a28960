"""An optimizer's state, taken out and put back, with that of its schedulers."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tinygrad_it.trees import flatten, tree_map, unflatten

from .groups import checked, rate_key


def state_of(optimizer: Any) -> dict[str, Any]:
    numbers, variables = range(len(optimizer.params)), optimizer._variables.local()
    groups = [
        {"lr": group["lr"], "params": [i for i in numbers if optimizer._group_of[i] == n]} | own
        for n, (group, own) in enumerate(
            zip(optimizer.param_groups, optimizer._overrides, strict=True)
        )
    ]
    for group, rate in zip(groups, variables.get("scheduled", ()), strict=False):
        group |= {"scheduled_lr": rate} if rate != group["lr"] else {}
    schedulers = [
        [kind, variables[f"schedule{n}"]] for n, kind in enumerate(optimizer._schedulers)
    ] or [[label, x] for label, x in optimizer._waiting]
    return {
        "optimizer": type(optimizer).__name__,
        "state": {i: [np.array(x) for x in flatten(variables[i])[0]] for i in numbers},
        "param_groups": [plain(optimizer, group) for group in groups],
        "settings": plain(optimizer, optimizer._settings()),
        "schedulers": tree_map(lambda x: x if isinstance(x, str) else float(x), schedulers),
        "epochs_done": optimizer.epochs_done,
    }


def plain(optimizer: Any, settings: dict[str, Any]) -> dict[str, Any]:
    settings = tree_map(lambda x: x.item() if isinstance(x, np.generic) else x, settings)
    for name, value in settings.items():
        if not all(isinstance(part, int | float | str) for part in flatten(value)[0]):
            raise TypeError(
                f"{type(optimizer).__name__}.{name} cannot be saved. Keep only plain numbers in "
                "attributes, and return arrays from initial_state() and update()."
            )
    return settings


def loader(optimizer: Any, state: Mapping[str, Any], resumes: bool = True) -> Callable[[], None]:
    """Check that `state` fits, and return a function that puts it in place."""
    own, ours = optimizer.state_dict(), list(optimizer._schedulers)
    # Earlier ones have ended. If only one side has any, there is nothing to disagree with.
    count = len(ours) * resumes
    schedulers = state["schedulers"][-count:] if count else []
    if len(schedulers) == 1 == len(set(ours)):  # it was made anew for each run
        schedulers = schedulers * len(ours)
    labels = [label for label, _ in schedulers] or ours
    for what, saved, now in (
        ("optimizer", state["optimizer"], own["optimizer"]),
        ("settings", sorted(state["settings"]), sorted(own["settings"])),
        ("groups", *[[group["params"] for group in x["param_groups"]] for x in (state, own)]),
        ("schedulers", labels, ours),
    ):
        if saved != now:
            raise ValueError(
                f"it was saved with the {what} {saved}, not {now}. Build the same again "
                "before loading, or load only the weights."
            )
    variables: dict[Any, Any] = {f"schedule{n}": tuple(x) for n, (_, x) in enumerate(schedulers)}
    for i in range(len(optimizer.params)):
        (parts, structure), saved = flatten(optimizer._variables[i]), state["state"][i]
        if (shapes := list(map(np.shape, saved))) != list(map(np.shape, parts)):
            raise ValueError(
                f"the state of parameter {i} has the shapes {list(map(np.shape, parts))}, but "
                f"was saved with {shapes}. Build the model with the sizes that it had."
            )
        variables[i] = unflatten(structure, map(_like, parts, saved))
    groups = [_tupled(optimizer, group) for group in state["param_groups"]]
    if ours or state["schedulers"]:
        variables["scheduled"] = tuple(x.get("scheduled_lr", x["lr"]) for x in groups)
    for n, group in enumerate(groups):
        group.pop("scheduled_lr", None)
        variables[rate_key(n)] = checked("lr", group.pop("lr"))
        del group["params"]
    settings = _tupled(optimizer, copy.deepcopy(state["settings"]))
    settings |= {"epochs_done": state["epochs_done"], "_overrides": groups}
    if not state["schedulers"]:
        settings["_ended"] = len(ours)
    waiting = [(label, tuple(x)) for label, x in state["schedulers"]]
    if not ours and (waiting != [*optimizer._waiting] or (resumes and waiting)):
        settings |= {"_waiting": waiting, "_resumes": resumes and any(x[0] for _, x in waiting)}

    def load() -> None:
        optimizer._variables.update(variables)
        vars(optimizer).update(settings)
        optimizer._note_groups()

    return load


def _tupled(optimizer: Any, settings: Mapping[str, Any]) -> dict[str, Any]:
    """JSON has only lists."""
    was_tuple = {name for name, x in vars(optimizer).items() if isinstance(x, tuple)}
    return {name: tuple(x) if name in was_tuple else x for name, x in settings.items()}


def _like(own: Any, saved: Any) -> Any:
    """Floats take the precision of the model. What began as integers may have become floats."""
    if not hasattr(own, "dtype"):
        return np.asarray(saved).item()
    return np.array(saved, own.dtype if own.dtype.kind == "f" else None)
