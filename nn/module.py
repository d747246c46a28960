"""`Module` and `Parameter`: a model is an object whose attributes hold its weights."""

import weakref
from collections import deque
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tinygrad_it.arraylike.arrays import as_data
from tinygrad_it.core.graph import clock
from tinygrad_it.core.table import StandIn
from tinygrad_it.tensors import Tensor, value_of
from tinygrad_it.trees import tree_map

from .printing import summary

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
        data = data.detach() if isinstance(data, Tensor) else data
        super().__init__(data, requires_grad, dtype=dtype, name=name)


class Module:
    """Subclass this and define `forward`. Attributes, lists and dicts are searched for weights."""

    training = True
    _casts_its_inputs = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # For a forward() of the user's, a call casts plain data to the weights' dtype.
        cls._casts_its_inputs = str(getattr(cls.forward, "__module__", "")).startswith("nn.layers.")

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define forward().")

    def _call(self, *args: Any, **kwargs: Any) -> Any:
        since = next(clock)
        if self._casts_its_inputs:
            result = self.forward(*args, **kwargs)
        else:
            result = self._forward_in_own_dtype(args, kwargs)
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
        old = vars(self).get(name)
        is_constant_result = (
            isinstance(value, Tensor) and not _is_state(value) and not value.requires_grad
        )
        if _is_parameter(old):
            if is_constant_result or isinstance(value, np.ndarray | np.generic | list | float):
                raise TypeError(
                    f"assigning a constant to {type(self).__name__}.{name} would drop that "
                    f"parameter from training. Write .{name}.data = ... to change its value, or "
                    "assign an nn.Parameter."
                )
        elif is_constant_result and _is_state(old):
            value = value.detach()  # after `self.mean = 0.9 * self.mean + ...` it is still state
        super().__setattr__(name, value)

    def register_buffer(self, name: str, tensor: Any) -> None:
        """Keep a constant Tensor that is saved but not trained. `jit` follows `.data = ...`."""
        if tensor is not None:
            tensor = Tensor(value_of(tensor))
        setattr(self, name, tensor)

    def _forward_in_own_dtype(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        args = tuple(map(self._in_own_dtype, args))
        kwargs = {key: self._in_own_dtype(value) for key, value in kwargs.items()}
        result = self.forward(*args, **kwargs)
        may_be_wide = type(result) is not Tensor or result.dtype == np.float64
        if may_be_wide and any(map(_may_widen, (*args, *kwargs.values()))) and self._narrow_dtype():
            return tree_map(self._narrowed, result)
        return result

    def _in_own_dtype(self, x: Any) -> Any:
        """Plain float64 data must not turn a float32 model into a float64 one."""
        return self._narrowed(x) if _is_plain_array(x) else x

    def _narrowed(self, x: Any) -> Any:
        is_wide = _is_array(x) and x.dtype == np.float64
        return x.astype(narrow) if is_wide and (narrow := self._narrow_dtype()) else x

    def _narrow_dtype(self) -> Any:
        """The dtype of the parameters, or None if any is float64."""
        narrow = None
        for _, member in self._members():
            if _is_parameter(member):
                if member.dtype == np.float64:
                    return None
                narrow = member.dtype
        return narrow

    def _members(self) -> Iterator[tuple[str, Any]]:
        """Every module and tensor inside, by each path that leads to it."""
        found, in_sets = set(), []
        for path, member in _search(self, "", ()):
            if isinstance(member, set | frozenset):
                in_sets += [(path, item) for item in member if isinstance(item, Module | Tensor)]
            else:
                found.add(id(member))
                yield path, member
        for path, item in in_sets:
            if id(item) not in found:
                raise TypeError(
                    f"{type(self).__name__}.{path} holds a {type(item).__name__} in a set. A set "
                    "has no order to name and save its weights by: use a list or a dict."
                )

    def _children(self) -> Mapping[Any, Any]:
        return vars(self)

    def named_parameters(self) -> list[tuple[str, Tensor]]:
        """Each parameter with its path. One that is shared appears once."""
        paths: dict[Tensor, str] = {}
        for path, member in self._members():
            if _is_parameter(member):
                paths.setdefault(member, path)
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

    def zero_grad(self) -> None:
        for parameter in self.parameters():
            parameter.grad = None

    def train(self, mode: bool = True) -> Self:
        for _, module in self.named_modules():
            module.training = mode
        return self

    def eval(self) -> Self:
        return self.train(False)

    def extra_repr(self) -> str:
        """The settings that printing shows after the class's name."""
        return ""

    def _label(self) -> str:
        return f"{type(self).__name__}({self.extra_repr()})"

    def __repr__(self) -> str:
        return summary(self)

    def _state(self) -> dict[str, Tensor]:
        return {path: member for path, member in self._members() if _is_state(member)}

    def state_dict(self) -> dict[str, NDArray[Any]]:
        """A copy of every parameter, and of every constant Tensor such as a running mean."""
        return {path: tensor.numpy() for path, tensor in self._state().items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Set every tensor from `state`. If anything does not fit, nothing is changed."""
        for tensor, array in self._matched(state).items():
            tensor.data = array

    def _matched(self, state: Mapping[str, Any]) -> dict[Tensor, NDArray[Any]]:
        """Each tensor's new value, once all of them are known to fit."""
        own = self._state()
        given = {own[path]: path for path in state if path in own}  # a shared one needs one name
        missing = [path for path, tensor in own.items() if tensor not in given]
        unexpected = sorted(state.keys() - own.keys())
        if missing or unexpected:
            raise ValueError(
                f"the state is for a different model: missing {missing}, unexpected {unexpected}."
            )
        arrays = {path: as_data(value_of(state[path])) for path in state}
        for path, array in arrays.items():
            if array.shape != own[path].shape:
                raise ValueError(
                    f"{path} has shape {own[path].shape} in the model, but {array.shape} in the "
                    "state. Build the model with the sizes that it was saved with."
                )
            twin = given[own[path]]
            if twin != path and not np.array_equal(array, arrays[twin], equal_nan=True):
                raise ValueError(
                    f"{path} and {twin} are one tensor in the model, but differ in the state. "
                    "Build the model without sharing them."
                )
            if own[path].dtype.kind == "f" and _overflows(array, own[path].dtype):
                raise ValueError(
                    f"{path} holds numbers too large for {own[path].dtype}. Build the model with "
                    f"dtype={array.dtype}."
                )
        return {own[path]: array for path, array in arrays.items()}


_SEARCHED = (Module, Tensor, dict, list, tuple, deque, set, frozenset)


def _is_array(x: Any) -> bool:
    return isinstance(x, np.ndarray | StandIn)


def _is_plain_array(x: Any) -> bool:
    return _is_array(x) and not isinstance(x, Tensor)


def _may_widen(x: Any) -> bool:
    """Lists and integers may be indices, so `forward` gets them as they are. Its result is cast."""
    return isinstance(x, list | tuple) or (_is_plain_array(x) and x.dtype.kind in "iu")


def _overflows(array: NDArray[Any], dtype: np.dtype[Any]) -> bool:
    if np.can_cast(array.dtype, dtype):
        return False
    return bool((np.isfinite(array) & (abs(array) > np.finfo(dtype).max)).any())


def _is_state(member: Any) -> bool:
    """Whether it is a tensor of the model's own, and not a result kept from a forward pass."""
    return isinstance(member, Tensor) and member.node.primitive is None


def _is_parameter(member: Any) -> bool:
    return isinstance(member, Parameter) or (_is_state(member) and member.requires_grad)


def _search(item: Any, path: str, inside: tuple[int, ...]) -> Iterator[tuple[str, Any]]:
    if id(item) in inside:  # a child that refers back to its parent
        return
    if isinstance(item, Module | Tensor | set | frozenset):
        yield path, item
    if isinstance(item, Module):
        children: Any = item._children().items()
    elif isinstance(item, dict):
        children = item.items()
    elif isinstance(item, list | tuple | deque):
        children = enumerate(item)
    else:
        return
    for key, child in children:
        if isinstance(child, _SEARCHED):
            yield from _search(child, f"{path}.{key}" if path else str(key), (*inside, id(item)))
