"""Models and optimizers in safetensors files, which hold only numbers and text.

Format 2. Weights and other arrays are under their `state_dict` names. The metadata has
"format_version"; "checksum", over everything else; "layers": JSON with what the weights' shapes
cannot tell, such as each activation; and "layouts" (see nn/state/notes.py). A file saved with an
optimizer also has arrays named "optimizer/PARAMETER/N", and in the metadata "training": JSON with
the rest of the optimizer's `state_dict`, and the state of the model's random numbers.

Format 1 had only Tensors, no layouts, and a checksum over the arrays' bytes and "training".
"""

import copy
import json
import os
import warnings
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tinygrad_it.arraylike.arrays import as_data
from tinygrad_it.files import read_whole, write_whole
from tinygrad_it.optional import importing
from tinygrad_it.randomness import shared_stream

from ..checks import all_or_none
from ..layers.activations import ACTIVATIONS, LeakyReLU, Softmax
from ..layers.containers import ModuleDict, ModuleList, Sequential
from ..layers.convolution import Conv2d, ConvTranspose2d
from ..layers.dropout import Dropout
from ..layers.pooling import AvgPool2d, MaxPool2d
from ..layers.shapes import Identity
from ..module import Module
from ..state.contents import State
from ..state.layouts import from_layout, layout_of
from ..state.loading import Target
from ..state.matching import Unmatched
from ..state.members import LABELS, generators, is_leaf, is_loss, is_plain_object, joined, search
from ..state.notes import Notes, identity, noted
from ..state.saving import Source
from ..state.writes import check_lent
from .optimizer import Optimizer
from .resuming import loader, plain
from .schedulers import counters_of, note_load
from .snapshots import random_state, set_random_state

FORMAT_VERSION = 2
_PREFIX = "optimizer/"
_DTYPES = {"BOOL": "?", "BF16": "<u2"} | {
    f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "FIU" for size in (1, 2, 4, 8)
}
_TOLD_BY_LABEL: tuple[type, ...] = (*ACTIVATIONS.values(), LeakyReLU, Softmax)
_TOLD_BY_LABEL += (Conv2d, ConvTranspose2d, MaxPool2d, AvgPool2d)
_CONTAINERS = (Sequential, ModuleList, ModuleDict)
_UNLABELLED = (*_CONTAINERS, Dropout, Identity)  # these change no prediction
_SAVERS: dict[str, str] = {}  # by checksum, the identity of the model that this process saved
Arrays = dict[str, NDArray[Any]]


def save(model: Module, path: str | os.PathLike[str], optimizer: Optimizer | None = None) -> None:
    """Write the model's state and, given the `optimizer`, everything that resuming training needs.

    The file at `path` is replaced whole or not at all.
    """
    with importing("safetensors", "saving"):
        import safetensors.numpy

    _check_arguments("save", model, optimizer)
    check_lent(model)
    state = Source(model, is_whole=True)
    about, arrays = state.notes, state.copy()
    if type(model).state_dict is not Module.state_dict:
        arrays = model.state_dict()
    arrays = {name: array for name, array in arrays.items() if name not in about.items}
    state.refuse_what_is_lost()
    if taken := [name for name in arrays if name.startswith(_PREFIX) or name == "__metadata__"]:
        raise ValueError(f"a checkpoint keeps the names {taken} for itself. Rename them.")
    notes = {"layers": _layers(model), "layouts": about.to_json()}
    for name, labels, _, key in state.members.values():
        if key in LABELS and isinstance(labels, np.ndarray) and name not in about.layouts:
            raise TypeError(f"the labels {labels} cannot be saved. Use numbers or text.")
    if optimizer is not None:
        names, training = _parameter_names(model, optimizer), optimizer.state_dict()
        for i, parts in training.pop("state").items():
            arrays |= {f"{_PREFIX}{names[i]}/{j}": part for j, part in enumerate(parts)}
        random = {name: random_state(x) for name, x in generators(search(model)).items()}
        notes["training"] = training | {"parameters": names, "random": random}
        notes["training"]["shared_random"] = random_state(shared_stream)
        notes["training"]["counters"] = counters_of(optimizer)
        notes["training"]["exact_settings"] = layout_of(
            training["settings"]
        )  # JSON's keys are text
    # safetensors ignores strides, and would save a transposed array in the wrong order.
    arrays = {name: np.asarray(as_data(array), order="C") for name, array in arrays.items()}
    metadata = {name: json.dumps(note, default=np.ndarray.tolist) for name, note in notes.items()}
    metadata["format_version"] = str(FORMAT_VERSION)
    metadata["checksum"] = _checksum(arrays, metadata)
    if os.path.exists(path) and not os.path.isfile(path):
        raise OSError(f"cannot save {path}: it is not a file. Pass a name like model.safetensors.")
    write_whole(Path(path), lambda: safetensors.numpy.save(arrays, metadata))
    _SAVERS[metadata["checksum"]] = identity(model)


def load(
    model: Module,
    path: str | os.PathLike[str],
    optimizer: Optimizer | None = None,
    *,
    strict: bool = True,
) -> Unmatched:
    """Read what `save` wrote, or weights from PyTorch. If anything is wrong, nothing changes.

    With `strict=False` it takes the names that the model has, whatever its settings are, and
    returns those that only one side has.
    """
    _check_arguments("load", model, optimizer)
    arrays, metadata = _read(Path(path))
    if metadata and metadata.get("checksum") != _checksum(arrays, metadata):
        raise ValueError(
            f"{path} is damaged: its contents do not match their checksum. Copy it again, or if "
            "you edited it, save it without its metadata."
        )
    try:
        loaders: list[Callable[[], Any]] = [_model_loader(model, arrays, metadata, strict)]
        if optimizer is not None:
            loaders += _training_loaders(model, optimizer, arrays, metadata)
    except (json.JSONDecodeError, LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} has damaged contents ({error!r}). Copy it again.") from None
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from None
    return all_or_none(lambda: [put_in_place() for put_in_place in loaders])[0]


def _checksum(arrays: Arrays, metadata: dict[str, str]) -> str:
    """An interrupted copy can leave a file of full length that ends in zeros."""
    if metadata["format_version"] == "1":
        header = metadata.get("training", "")
    else:
        layout = {name: (array.dtype.name, array.shape) for name, array in arrays.items()}
        header = json.dumps([layout, metadata | {"checksum": ""}], sort_keys=True)
    crc = zlib.crc32(header.encode())
    for name in sorted(arrays):
        crc = zlib.crc32(arrays[name].reshape(-1).view(np.uint8).data, crc)
    return f"{crc:08x}"


def _check_arguments(caller: str, model: Any, optimizer: Any) -> None:
    if not isinstance(model, Module):
        raise TypeError(
            f"write nn.{caller}(model, path), or nn.{caller}(model, path, optimizer) to resume: it "
            f"takes a Module first, not {type(model).__name__}."
        )
    if optimizer is not None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"optimizer must be like nn.SGD(params, lr), not {optimizer!r}.")
        plain(optimizer, optimizer._settings())


def _layers(model: Module) -> dict[str, str]:
    """The layers that could be swapped for others without changing any weight's shape."""
    labels = {}
    for path, x, owners, key in search(model):
        if owners and (is_loss(x) or key == "forward"):
            continue
        if type(x) in _TOLD_BY_LABEL:
            labels[path] = x._label()
        elif isinstance(x, Module):
            if type(x).__module__.startswith("nn.") and not isinstance(x, _UNLABELLED):
                labels[path] = type(x).__name__
        elif callable(x) and isinstance(owners[-1], _CONTAINERS):
            name = getattr(x, "__name__", type(x).__name__)
            labels[path] = ACTIVATIONS[name]()._label() if name in ACTIVATIONS else name
    return labels


def _check_layers(state: Target, saved: dict[str, str], is_complete: bool) -> None:
    own = _layers(state.model)
    weights = [member.path for member in search(state.model) if is_leaf(member.value)]
    for name in own | saved if is_complete else [name for name in own if name in saved]:
        ours, theirs = (labels.get(name, "absent or of another kind") for labels in (own, saved))
        # A layer of your own may take the weights of a built-in one.
        has_weights = any(path.startswith(joined(name, "")) for path in weights)
        if ours != theirs and ((name in own and name in saved) or not has_weights):
            raise ValueError(
                f"layer {name!r} is {ours} in the model, but was {theirs} when it was saved. "
                "Build the same again, or to take the weights anyway, load with strict=False."
            )


def _model_loader(
    model: Module, arrays: Arrays, metadata: dict[str, str], strict: bool
) -> Callable[[], object]:
    weights = {name: array for name, array in arrays.items() if not name.startswith(_PREFIX)}
    state, never_held = Target(model, is_whole=True), []
    if metadata.get("format_version") == "1":
        for name, x in state.values.items():
            if name in weights:  # its checksum left out the types
                if getattr(x, "is_weight", False) and weights[name].dtype.kind != x.dtype.kind:
                    raise TypeError(f"{name} holds {weights[name].dtype}")
            elif is_leaf(x) and (member := state.members.get(name)):
                never_held += [name] * any(map(is_plain_object, member.owners))
    elif metadata:
        notes = json.loads(metadata["layouts"]) | {"model": _SAVERS.get(metadata["checksum"], "")}
        weights = noted(weights, Notes.from_json(notes))
    put_in_place = state.loader(weights, strict, never_held)
    if strict:
        _check_layers(state, json.loads(metadata.get("layers", "{}")), "layouts" in metadata)
    if never_held:
        warnings.warn(f"format 1 did not hold {never_held}, which stay as they are.", stacklevel=3)

    def load() -> Unmatched:
        unmatched = put_in_place()
        if type(model).load_state_dict is not Module.load_state_dict:  # it may undo state_dict()
            model.load_state_dict(weights, *[False] * bool(never_held or not strict))
        return unmatched

    return load


def _parameter_names(model: Module, optimizer: Optimizer) -> list[str]:
    names = {id(x): name for name, x in reversed(State(model).values.items())}
    if strangers := [p.shape for p in optimizer.params if id(p) not in names]:
        raise ValueError(
            f"the optimizer updates tensors that are not in the model, of shapes {strangers}. "
            "Create it from this model's parameters, or make those tensors attributes of the model."
        )
    return [names[id(p)] for p in optimizer.params]


def _training_loaders(
    model: Module, optimizer: Optimizer, arrays: Arrays, metadata: dict[str, str]
) -> list[Callable[[], None]]:
    if "training" not in metadata:
        raise ValueError(
            "it has no optimizer state. Leave out optimizer=, or pass it to nn.save as well."
        )
    training, names = json.loads(metadata["training"]), _parameter_names(model, optimizer)
    sources, saved_names = generators(search(model)), training["parameters"]
    if "exact_settings" in training:
        training["settings"] = from_layout(training["exact_settings"], lambda *_: None)
    training["state"] = {}
    for i, name in enumerate(saved_names):
        parts: list[NDArray[Any]] = training["state"].setdefault(i, [])
        while (key := f"{_PREFIX}{name}/{len(parts)}") in arrays:
            parts.append(arrays[key])
    if metadata["format_version"] == "1":
        training = _from_format_1(training, optimizer, sources)
    for what, saved, ours in (
        ("optimized parameters", sorted(saved_names), sorted(names)),
        ("sources of random numbers", sorted(training["random"]), sorted(sources)),
    ):
        if saved != ours:
            raise ValueError(
                f"it was saved with the {what} {saved}, not {ours}. Build the same again, or leave "
                "out optimizer= to load only the weights."
            )
    # Parameters are matched by name, in whatever order the optimizer was given them.
    places = {i: names.index(name) for i, name in enumerate(saved_names)}
    training["state"] = {places[i]: parts for i, parts in training["state"].items()}
    for group in training["param_groups"]:
        group["params"] = sorted(places[i] for i in group["params"])
    for name, source in sources.items():
        set_random_state(copy.deepcopy(source), training["random"][name])  # a trial
    shared = np.uint64(training.get("shared_random", random_state(shared_stream)))
    return [
        loader(optimizer, training),
        partial(set_random_state, shared_stream, shared),
        *[partial(set_random_state, x, training["random"][name]) for name, x in sources.items()],
        optimizer.zero_grad,  # those gradients belong to the weights that were replaced
        partial(note_load, optimizer, training["schedulers"], training.get("counters")),
    ]


def _from_format_1(training: Any, optimizer: Optimizer, sources: dict[str, Any]) -> Any:
    """It had one group, no scheduler, and of all random numbers only Dropout's."""
    settings, keys = optimizer._added_settings | training["settings"], training["dropout"]
    if any(part.dtype.kind != "f" for parts in training["state"].values() for part in parts):
        kinds = {part.dtype.kind for x in optimizer.state_dict()["state"].values() for part in x}
        if kinds <= {"f"}:
            raise TypeError("the optimizer's state holds integers")
    random = {name: random_state(x) for name, x in sources.items()}
    return training | {
        "epochs_done": settings.pop("epochs_done"),
        "param_groups": [{"lr": settings.pop("lr"), "params": list(training["state"])}],
        "settings": settings,
        "state": {i: optimizer._upgraded(parts) for i, parts in training["state"].items()},
        "schedulers": optimizer.state_dict()["schedulers"],
        "random": random | {joined(name, "stream"): key for name, key in keys.items()},
    }


def _read(path: Path) -> tuple[Arrays, dict[str, str]]:
    with importing("safetensors", "loading"):
        import safetensors

    contents = read_whole(path)
    try:
        tensors = safetensors.deserialize(contents)  # type: ignore[no-untyped-call, unused-ignore]
    except safetensors.SafetensorError as error:
        raise ValueError(
            f"{path} is truncated, damaged or not a safetensors file ({error}). Copy it again, or "
            "if it comes from PyTorch, write it with safetensors.torch.save_file."
        ) from None
    header = json.loads(contents[8 : 8 + int.from_bytes(contents[:8], "little")])
    metadata = header.get("__metadata__") or {}
    if "format_version" not in metadata and not {"checksum", "layers"} <= metadata.keys():
        metadata = {}  # another program's notes mean nothing here
    elif (version := metadata.get("format_version")) not in ("1", "2"):
        raise ValueError(
            f"{path} has format version {version}, but this release reads versions up to "
            f"{FORMAT_VERSION}. Upgrade tinygrad_it, or if it is damaged, copy it again."
        )
    arrays = {}
    for name, tensor in tensors:
        if (kind := tensor["dtype"]) not in _DTYPES:
            raise ValueError(
                f"{path} holds {name} as {kind}, which NumPy lacks. Save it as float32."
            )
        array = np.frombuffer(tensor["data"], _DTYPES[kind])
        if kind == "BF16":  # the upper half of a float32
            array = (array.astype(np.uint32) << 16).view(np.float32)
        arrays[name] = array.reshape(tensor["shape"])
    return arrays, metadata
