"""Models and optimizers in safetensors files, which hold only numbers and text.

Format 1. Weights are under their `state_dict` names. The metadata has "format_version", "checksum",
and "layers": JSON with what the weights' shapes cannot tell, such as each activation. A file saved
with an optimizer also has arrays named "optimizer/PARAMETER/N", and in the metadata "training":
JSON with the optimizer's class, settings and parameters, and each Dropout's state.
"""

import json
import os
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tinygrad_it.files import write_whole
from tinygrad_it.optional import importing
from tinygrad_it.trees import flatten, tree_map, unflatten

from ..layers.activations import ACTIVATIONS
from ..layers.convolution import Conv2d, MaxPool2d
from ..layers.dropout import Dropout
from ..module import Module
from .optimizers import Optimizer

FORMAT_VERSION = 1
_PREFIX = "optimizer/"
Arrays = dict[str, NDArray[Any]]


def save(model: Module, path: str | os.PathLike[str], optimizer: Optimizer | None = None) -> None:
    """Write the weights and, given the `optimizer`, everything that resuming training needs.

    The file at `path` is replaced whole or not at all.
    """
    with importing("safetensors", "saving"):
        import safetensors.numpy

    _check_arguments("save", model, optimizer)
    arrays = model.state_dict()
    metadata = {"format_version": str(FORMAT_VERSION), "layers": json.dumps(_layers(model))}
    if optimizer is not None:
        names = _parameter_names(model, optimizer)
        arrays |= _optimizer_arrays(optimizer, names)
        training = {
            "optimizer": type(optimizer).__name__,
            "settings": _settings(optimizer),
            "parameters": names,
            "dropout": {name: int(stream["key"][0]) for name, stream in _streams(model).items()},
        }
        metadata["training"] = json.dumps(training)
    # safetensors ignores strides, and would save a transposed array in the wrong order.
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    metadata["checksum"] = _checksum(arrays, metadata)
    if os.path.exists(path) and not os.path.isfile(path):
        raise OSError(f"cannot save {path}: it is not a file. Pass a name like model.safetensors.")
    write_whole(Path(path), lambda: safetensors.numpy.save(arrays, metadata))


def load(model: Module, path: str | os.PathLike[str], optimizer: Optimizer | None = None) -> None:
    """Read what `save` wrote, or weights from PyTorch. If anything is wrong, nothing changes."""
    _check_arguments("load", model, optimizer)
    arrays, metadata = _read(Path(path))
    weights = {name: array for name, array in arrays.items() if not name.startswith(_PREFIX)}
    try:
        matched = model._matched(weights)
        _check_layers(model, json.loads(metadata.get("layers", "{}")))
        resume = optimizer and _prepare_resuming(model, optimizer, arrays, metadata)
    except (json.JSONDecodeError, LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} has damaged contents ({error!r}). Copy it again.") from None
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from None
    if metadata and metadata.get("checksum") != _checksum(arrays, metadata):
        raise ValueError(
            f"{path} is damaged: its contents do not match their checksum. Copy it again, or if "
            "you edited it, save it without its metadata."
        )
    for tensor, array in matched.items():
        tensor.data = array
    if resume:
        resume()


def _checksum(arrays: Arrays, metadata: dict[str, str]) -> str:
    """An interrupted copy can leave a file of full length that ends in zeros."""
    crc = zlib.crc32(metadata.get("training", "").encode())
    for name in sorted(arrays):
        crc = zlib.crc32(arrays[name].reshape(-1).view(np.uint8).data, crc)
    return f"{crc:08x}"


def _check_arguments(caller: str, model: Any, optimizer: Any) -> None:
    if not isinstance(model, Module):
        raise TypeError(f"{caller}(model, path) takes a Module first, not {type(model).__name__}.")
    if optimizer is not None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"optimizer must be like nn.SGD(params, lr), not {optimizer!r}.")
        _settings(optimizer)


def _layers(model: Module) -> dict[str, str]:
    """The built-in layers that could be swapped for others without changing any weight's shape."""
    kinds = (*ACTIVATIONS.values(), Conv2d, MaxPool2d)
    return {name: layer._label() for name, layer in model.named_modules() if type(layer) in kinds}


def _check_layers(model: Module, saved: dict[str, str]) -> None:
    for name, ours in _layers(model).items():
        if saved.get(name, ours) != ours:
            raise ValueError(
                f"layer {name!r} is {ours} in the model, but was {saved[name]} when it was saved. "
                "Build the same again, or to take the weights anyway, call "
                "model.load_state_dict(safetensors.numpy.load_file(path))."
            )


def _streams(model: Module) -> dict[str, Any]:
    return {name: m.stream for name, m in model.named_modules() if isinstance(m, Dropout)}


def _parameter_names(model: Module, optimizer: Optimizer) -> list[str]:
    names = {tensor: name for name, tensor in reversed(model._state().items())}
    if strangers := [p.shape for p in optimizer.params if p not in names]:
        raise ValueError(
            f"the optimizer updates tensors that are not in the model, of shapes {strangers}. "
            "Create it from this model's parameters, or make those tensors attributes of the model."
        )
    return [names[p] for p in optimizer.params]


def _optimizer_arrays(optimizer: Optimizer, names: list[str]) -> Arrays:
    return {
        f"{_PREFIX}{name}/{j}": np.asarray(part)
        for i, name in enumerate(names)
        for j, part in enumerate(flatten(optimizer._variables[i])[0])
    }


def _settings(optimizer: Optimizer) -> dict[str, Any]:
    settings = {"lr": optimizer.lr, "epochs_done": optimizer.epochs_done}
    for name, value in optimizer.__getstate__().items():
        if name not in ("params", "_variables", "_mark"):
            value = tree_map(lambda x: x.item() if isinstance(x, np.generic) else x, value)
            if not all(isinstance(part, int | float | str) for part in flatten(value)[0]):
                raise TypeError(
                    f"{type(optimizer).__name__}.{name} cannot be saved. Keep only plain numbers "
                    "in attributes, and return arrays from initial_state() and update()."
                )
            settings[name] = value
    return settings


def _prepare_resuming(
    model: Module, optimizer: Optimizer, arrays: Arrays, metadata: dict[str, str]
) -> Callable[[], None]:
    """Check the saved training state, and return a function that puts it in place."""
    if "training" not in metadata:
        raise ValueError(
            "it has no optimizer state. Leave out optimizer=, or pass it to nn.save as well."
        )
    training, names = json.loads(metadata["training"]), _parameter_names(model, optimizer)
    streams = _streams(model)
    for what, saved, ours in (
        ("optimizer", training["optimizer"], type(optimizer).__name__),
        ("optimized parameters", sorted(training["parameters"]), sorted(names)),
        ("optimizer settings", sorted(training["settings"]), sorted(_settings(optimizer))),
        ("Dropout layers", sorted(training["dropout"]), sorted(streams)),
    ):
        if saved != ours:
            raise ValueError(
                f"it was saved with the {what} {saved}, not {ours}. Build the same again, or leave "
                "out optimizer= to load only the weights."
            )
    for name, own in _optimizer_arrays(optimizer, names).items():
        if (shape := getattr(arrays.get(name), "shape", "missing")) != own.shape:
            raise ValueError(
                f"{name} has shape {own.shape} here, but is {shape} in the file. Build the model "
                "with the sizes that it was saved with."
            )

    def resume() -> None:
        for i, name in enumerate(names):
            parts, structure = flatten(optimizer._variables[i])
            loaded = [_like(part, arrays[f"{_PREFIX}{name}/{j}"]) for j, part in enumerate(parts)]
            optimizer._variables[i] = unflatten(structure, loaded)
        for name, value in training["settings"].items():
            was_tuple = isinstance(getattr(optimizer, name), tuple)  # JSON has only lists
            setattr(optimizer, name, tuple(value) if was_tuple else value)
        for name, key in training["dropout"].items():
            streams[name]["key"] = np.array([key], np.uint64)
        optimizer.zero_grad()  # those gradients belong to the weights that were replaced

    return resume


def _like(own: Any, saved: NDArray[Any]) -> Any:
    return np.array(saved, own.dtype) if hasattr(own, "dtype") else saved.item()


def _read(path: Path) -> tuple[Arrays, dict[str, str]]:
    with importing("safetensors", "loading"):
        import safetensors

    path.open("rb").close()  # Python's errors for a missing file or a folder are the clearer ones
    try:
        with safetensors.safe_open(path, "numpy") as file:  # type: ignore[no-untyped-call, unused-ignore]
            metadata = file.metadata() or {}
            if "format_version" not in metadata:  # another program's notes mean nothing here
                metadata = {}
            elif (version := metadata["format_version"]) != str(FORMAT_VERSION):
                raise ValueError(
                    f"{path} has format version {version}, but this release reads version "
                    f"{FORMAT_VERSION}. Upgrade tinygrad_it."
                )
            return {name: file.get_tensor(name) for name in file.keys()}, metadata  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise ValueError(
            f"{path} is truncated, damaged or not a safetensors file ({error}). Copy it again, or "
            "if it comes from PyTorch, write it with safetensors.torch.save_file."
        ) from None
    except (TypeError, AttributeError) as error:
        raise ValueError(
            f"{path} holds a type of number that NumPy lacks ({error}). Save it as float32."
        ) from None
