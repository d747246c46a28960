"""PyTorch's methods that nothing here calls. To call or to override one is an error."""

import inspect
from typing import Any, NoReturn

from .mentions import names_in


def uncalled(remedy: str) -> Any:
    def method(self: Any, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"{type(self).__name__} lacks this method of PyTorch's. {remedy}")

    vars(method)["remedy"] = remedy
    return method


# Code for PyTorch asks `hasattr` first, and would go on with the trained weights.
NO_RESET = uncalled("Build the layer again, or set its weights with nn.init, as in your __init__.")
IN_FORWARD = uncalled("Write a forward() of your own.")


def refuse_overrides(kind: type) -> None:
    """Unless another of the class's own methods calls it."""
    if kind.__module__.startswith("nn."):
        return
    methods = [item for base in kind.__mro__ for item in vars(base).items()]
    methods = [(name, x) for name, x in methods if inspect.isfunction(x)]
    for name, ours in methods:
        if hasattr(ours, "remedy") and getattr(kind, name) is not ours:
            codes = (getattr(inspect.unwrap(x), "__code__", None) for k, x in methods if k != name)
            if not any(name in names_in(code)[0] for code in codes if code):
                raise TypeError(
                    f"{kind.__name__}.{name}() would never be called, as it is in PyTorch. Call it "
                    f"yourself, from another method. Or: {vars(ours)['remedy']}"
                )
