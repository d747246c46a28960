"""An array that reports writes. Comparing it with a copy would miss those of the same numbers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..trees import flatten, tree_map


class Watched(np.ndarray[Any, Any]):
    """A view of `whole` that calls `on_write`. Whatever is computed from it is a plain array."""

    _computes_as_numpy_does = True
    whole: Any = None
    on_write: Callable[[], None] | None = None

    def __setitem__(self, key: Any, new: Any) -> None:
        super().__setitem__(key, new)
        if self.on_write:
            self.on_write()

    def fill(self, value: Any) -> None:
        self[...] = value

    def __getitem__(self, key: Any) -> Any:
        return _plain(self)[key]

    def copy(self, order: Any = "C") -> Any:
        return _plain(self).copy(order)

    def __array_ufunc__(self, ufunc: Any, method: Any, /, *args: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        return self.__array_function__(getattr(ufunc, method), (), args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        written = flatten([kwargs.get("out"), args[:1] if function is np.copyto else None])[0]
        args, kwargs = tree_map(_plain, (args, kwargs))
        result = function(*args, **kwargs)
        for x in written:
            if type(x) is Watched and x.on_write:
                x.on_write()
        return written[0] if len(written) == 1 and result is not None else result

    def __repr__(self) -> str:
        return repr(_plain(self))

    def __reduce__(self) -> Any:
        return _plain(self).__reduce__()


def _plain(x: Any) -> Any:
    return x.view(np.ndarray) if type(x) is Watched else x
