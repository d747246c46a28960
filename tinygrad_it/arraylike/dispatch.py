"""From a `np.*` call on a Tensor to the code that handles it, or to an error that says why not."""

import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from ..core.table import OVERLOADS, Family, Primitive, StandIn, Value

F = TypeVar("F", bound=Callable[..., Any])


# Functions that only look at values, so that no gradient is lost by running them on arrays.
INSPECTING: set[Callable[..., Any]] = set()
# The ufuncs of `scipy.special`, which is not imported for this.
UFUNCS_BY_NAME: dict[str, Primitive] = {}
# Keywords that an overload need not know, with the values at which they change nothing here.
_WITHOUT_EFFECT: dict[str, tuple[Any, ...]] = {
    "out": (None,),
    "order": (None, "C", "K", "A", "F"),  # of the memory of a new array
    "device": (None, "cpu"),
    "subok": (False, True),
    "overwrite_input": (False, True),
    "writeable": (False,),
    "wrap": (False,),
}


class UnsupportedError(TypeError):
    """Raised by an overload that was given an option it has no derivative for."""


def overloads(*functions: Callable[..., Any]) -> Callable[[F], F]:
    """Have the decorated function run whenever one of NumPy's `functions` meets a Tensor."""

    def register(implementation: F) -> F:
        OVERLOADS.update(dict.fromkeys(functions, implementation))
        return implementation

    return register


def call_ufunc(caller: Any, function: Any, method: str, args: Any, kwargs: Any) -> Any:
    if method == "__call__":
        name = function.__name__  # which a user's own ufunc may have too
        is_scipys = getattr(sys.modules.get("scipy.special"), name, None) is function
        if is_scipys and name in UFUNCS_BY_NAME and not kwargs:
            return caller._apply(UFUNCS_BY_NAME[name], args)
        if "out" in kwargs:
            out = kwargs["out"][0]
            if (
                type(out) is np.ndarray
                and out.dtype == object
                and len(kwargs) == function.nout == 1
            ):
                result = np.broadcast_to(function(*args), out.shape)  # objects can hold it
                for place in np.ndindex(out.shape):
                    out[place] = result[place]
                return out
            refusal = (
                f"np.{name}(..., out=array), which is also what `array += tensor` and its like "
                "call, would write a Tensor into an array and lose its gradient. Write "
                "`array = array + tensor`, or start from np.zeros_like(tensor)."
            )
            return _leader(caller, args)._without_rule(function, args, kwargs, refusal)
        return call_function(caller, function, args, kwargs)
    if method == "at" and isinstance(args[0], StandIn):
        raise TypeError(f"np.{function.__name__}.at cannot write to a Tensor. Use t[index] = ....")
    return call_function(caller, getattr(function, method), args, kwargs)


def call_function(caller: Any, function: Any, args: Any, kwargs: Any) -> Any:
    overload = OVERLOADS.get(function)
    refusal: str | None
    if function in INSPECTING:
        refusal = None
    elif overload is None:
        refusal = (
            f"{_full_name(function)} has no derivative rule. Define one with "
            "tinygrad_it.primitive, or pass t.numpy() if no gradient should flow through it."
        )
    elif isinstance(overload, Primitive):
        refusal = _unsupported(function, f"the keyword {', '.join(kwargs)}")
    else:
        try:
            return overload(*args, **kwargs)
        except UnsupportedError as error:
            refusal = _unsupported(function, str(error))
        except TypeError:
            mismatch = _signature_mismatch(overload, args, kwargs)
            if mismatch is None:
                raise
            if len(needed := _with_effect(overload, kwargs)) < len(kwargs):
                return call_function(caller, function, args, needed)
            refusal = _unsupported(function, f"these arguments ({mismatch})")
    return _leader(caller, args)._without_rule(function, args, kwargs, refusal)


def shape_error(primitive: Primitive, inputs: Sequence[Value], error: ValueError) -> ValueError:
    """NumPy's complaint about an operation, with its name, its shapes and the fix."""
    if type(error) is not ValueError:
        return error
    shapes = " and ".join(str(np.shape(x)) for x in inputs[:8])
    if primitive.name == "matmul":
        cause = (
            "the left operand's last length must equal the right one's number of rows, and any "
            "stack axes must broadcast. Transpose or reshape one; use * for a single number"
        )
    elif primitive.family is Family.ELEMENTWISE and "broadcast" in str(error):
        cause = (
            "compared from the right, lengths must be equal or 1 to broadcast. Reshape one, or "
            "add an axis with [:, None]"
        )
    else:
        cause = str(error).rstrip(". ")
    return ValueError(f"{primitive.name} of shape{'s' * (len(inputs) > 1)} {shapes}: {cause}.")


def _leader(caller: Any, args: Any) -> Any:
    return max([caller, *args], key=lambda x: x.rank if isinstance(x, StandIn) else 0)  # type: ignore[attr-defined]


def _with_effect(overload: Callable[..., Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    known = inspect.signature(overload).parameters
    return {
        name: x
        for name, x in kwargs.items()
        if name in known
        or not (isinstance(x, str | bool | None) and x in _WITHOUT_EFFECT.get(name, ()))
    }


def _signature_mismatch(overload: Callable[..., Any], args: Any, kwargs: Any) -> str | None:
    try:
        inspect.signature(overload).bind(*args, **kwargs)
    except TypeError as error:
        return str(error)
    return None


def _unsupported(function: Any, what: str) -> str:
    return (
        f"{_full_name(function)} on a Tensor does not support {what}. Write the call without "
        "it, or define the operation with tinygrad_it.primitive."
    )


def _full_name(function: Any) -> str:
    if hasattr(function, "__self__") and hasattr(function.__self__, "nin"):  # np.add.reduceat
        return f"{_full_name(function.__self__)}.{function.__name__}"
    is_numpys = getattr(np, function.__name__, None) is function  # old ufuncs have no module
    module = "np" if is_numpys else getattr(function, "__module__", None) or ""
    return f"{module.replace('numpy', 'np')}.{function.__name__}".lstrip(".")
