"""Chains, lists and dicts of layers."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import DTypeLike

import tinygrad_it as ti
from tinygrad_it.modes import current_tracer
from tinygrad_it.randomness import generator

from ..checks import Seed
from ..module import Module
from ..state.homes import Past, note_home
from ..state.members import has_weights, holds, is_criterion, is_loss, search
from ..state.mentions import Mentions
from .activations import as_activation
from .linear import Linear

Layer = Callable[..., Any]


def _checked(layer: Any, container: Module) -> Layer:
    if not callable(layer) or isinstance(layer, type):
        raise TypeError(
            f"{type(container).__name__} takes layers, not {layer!r}. Write Sequential(*layers) "
            "for a list, and ReLU() rather than ReLU."
        )
    return layer


class _Listed(Module):
    """Layers in a row, named by their numbers."""

    layers: list[Layer]
    _layer_names: Sequence[str] = ()  # in place of the first numbers
    _has_spares = False  # whether a layer in an attribute is yet to be checked

    def _children(self) -> Mapping[Any, Any]:
        others = {name: value for name, value in vars(self).items() if name != "layers"}
        names = [*self._layer_names, *range(len(self._layer_names), len(self.layers))]
        return {**dict(zip(names, self.layers, strict=False)), **others}  # "0.weight"

    def append(self, module: Layer) -> Self:
        return self.extend([module])

    def extend(self, modules: Iterable[Layer]) -> Self:
        for layer in [_checked(module, self) for module in modules]:
            note_home(self, search(layer, str(len(self.layers))))
            self.layers.append(layer)
            Past.changes += 1
        return self

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            index = self._index(name)
            return object.__getattribute__(self, name) if index is None else self.layers[index]

    def _index(self, name: str) -> int | None:
        if name.isdigit() and int(name) < len(self.layers):
            return int(name)
        return (
            self._layer_names.index(name)
            if name in self._layer_names and name != "layers"
            else None
        )

    def __setattr__(self, name: str, value: Any) -> None:
        if (index := self._index(name)) is None:
            if isinstance(value, Module):
                vars(self)["_has_spares"] = True
            super().__setattr__(name, value)
        else:
            self[index] = value

    def __setitem__(self, index: int, module: Layer) -> None:
        self.layers[index] = _checked(module, self)

    def __iter__(self) -> Iterator[Any]:
        if self._has_spares:
            self._refuse_spares()
        return iter(self.layers)

    def _refuse_spares(self) -> None:
        """A layer in an attribute, which PyTorch would add to the chain, and nothing here calls."""
        chain = [member.value for member in search(self.layers)]
        for name, x in vars(self).items():
            if (
                not isinstance(x, Module)
                or id(x) in map(id, chain)
                or is_loss(x)
                or is_criterion(name)
            ):
                continue
            if not (holds(x, self) or (self.layers and Mentions([self, *chain]).may_read(name))):
                raise TypeError(
                    f"{type(self).__name__} does not run an attribute such as {name!r}, or have "
                    "it among its layers. Pass the layer to its constructor or to append(), write "
                    "model[i] = layer, or call it by name in a forward() of your own."
                )
        if not current_tracer():  # once is enough, but to `jit` this would be a side effect
            vars(self)["_has_spares"] = False

    def __len__(self) -> int:
        return len(self.layers)


class Sequential(_Listed):
    """Calls its layers in turn. A layer is a Module or any function. A dict gives them names."""

    def __init__(self, *layers: Layer | Mapping[str, Layer]) -> None:
        if len(layers) == 1 and isinstance(named := layers[0], Mapping):
            self._layer_names, layers = tuple(named), tuple(named.values())
        self.layers = [_checked(layer, self) for layer in layers]

    def forward(self, x: Any) -> Any:
        if self._has_spares:
            self._refuse_spares()
        for layer in self.layers:
            x = layer(x)
        return x

    def named_children(self) -> list[tuple[str, Module]]:
        """Functions and activations come at each of their places, to make a new chain of."""
        found, names = dict(super().named_children()), [*map(str, self._children())]
        for name, layer in zip(names, self.layers, strict=False):
            if not any(isinstance(member.value, Module) for member in search(layer)):
                found[name] = Sequential(layer)
            elif isinstance(layer, Module) and not has_weights(layer):
                found[name] = layer
        paths = (path for name in names for path in found if f"{path}.".startswith(f"{name}."))
        return list({path: found[path] for path in paths}.items())

    def __getitem__(self, index: int | slice) -> Any:
        if not isinstance(index, slice):
            return self.layers[index]
        if len(self._layer_names) == len(self.layers):
            return Sequential(dict(zip(self._layer_names[index], self.layers[index], strict=True)))
        return Sequential(*self.layers[index])


class ModuleList(_Listed):
    """A list of layers. A plain list does as well, but has no `parameters()` of its own."""

    def __init__(self, modules: Iterable[Layer] | None = None) -> None:
        self.layers = [_checked(module, self) for module in modules or ()]

    def insert(self, index: int, module: Layer) -> None:
        self.layers.insert(index, _checked(module, self))

    def __getitem__(self, index: int | slice) -> Any:
        return ModuleList(self.layers[index]) if isinstance(index, slice) else self.layers[index]


class ModuleDict(Module):
    """Layers by name. Each is an attribute too."""

    def __init__(self, modules: Any = None) -> None:
        self.update(modules or {})

    def update(self, modules: Any) -> None:
        for name, module in dict(modules).items():
            self[name] = module

    def _layers(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if callable(value)}

    def keys(self) -> Iterable[str]:
        return self._layers().keys()

    def values(self) -> Iterable[Any]:
        return self._layers().values()

    def items(self) -> Iterable[tuple[str, Any]]:
        return self._layers().items()

    def __setitem__(self, name: str, module: Layer) -> None:
        if not isinstance(name, str) or "." in name or hasattr(type(self), name):
            raise KeyError(f"{name!r} cannot name a layer. Use text with no dot, and no method's.")
        setattr(self, name, _checked(module, self))

    def __getitem__(self, name: str) -> Any:
        return self._layers()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._layers())

    def __len__(self) -> int:
        return len(self._layers())


class MLP(Sequential):
    """Linear layers of the given `sizes`, with an activation after each but the last."""

    if TYPE_CHECKING:

        def forward(self, x: Any) -> ti.Tensor: ...

    def __init__(
        self,
        sizes: Sequence[int],
        activation: str | Callable[[Any], Any] = "relu",
        *,
        rng: Seed = None,
        dtype: DTypeLike = np.float64,
    ) -> None:
        if len(sizes) < 2:
            raise ValueError(f"MLP needs an input and an output size at least, not {sizes}.")
        rng = generator(rng)
        as_activation(activation)  # a misspelt name is refused even with no hidden layer
        layers: list[Callable[[Any], Any]] = []
        for n_in, n_out in pairwise(sizes[:-1]):
            function = as_activation(activation)
            gain = getattr(function, "gain", 1.0)
            layers += [Linear(n_in, n_out, gain=gain, rng=rng, dtype=dtype), function]
        super().__init__(*layers, Linear(sizes[-2], sizes[-1], rng=rng, dtype=dtype))
