"""NumPy's own calls on several cores. It lets go of Python's lock while it computes."""

import functools
import itertools
import os
from collections.abc import Callable
from contextvars import copy_context
from typing import Any

import numpy as np

from ..core.table import Value
from . import limits

MOST_THREADS = 8
WORKER = "tinygrad_it"  # what the names of our threads start with


@functools.cache
def usable() -> int:
    """joblib and Dask set OMP_NUM_THREADS, so that their workers do not fight over the cores."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    wanted = os.environ.get("OMP_NUM_THREADS", "")
    return min(cores or 1, MOST_THREADS, int(wanted) if wanted.isdecimal() else MOST_THREADS) or 1


@functools.cache
def _pool() -> Any:
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(usable() - 1, WORKER)


if hasattr(os, "register_at_fork"):  # a child has no workers, and starts its own
    os.register_at_fork(after_in_child=_pool.cache_clear)


def shared(work: Callable[[slice], object], n: int) -> bool:
    """Call `work` on parts of `range(n)`. False with one core, or where NumPy would warn.

    The caller takes back any part that has not been started, so it never waits for a busy worker.
    """
    if (parts := min(usable(), n)) < 2:
        return False
    strict: Any = {
        kind: "raise" for kind, how in np.geterr().items() if how not in ("ignore", "call")
    }
    work = np.errstate(**strict)(work)
    own, *others = itertools.starmap(
        slice, itertools.pairwise(n * i // parts for i in range(parts + 1))
    )
    try:
        offers = [_pool().submit(copy_context().run, work, span) for span in others]
    except RuntimeError:  # the platform has no threads, or Python is shutting down
        return False
    try:
        work(own)
        for span, offer in zip(others, offers, strict=True):
            work(span) if offer.cancel() else offer.result()
    except FloatingPointError:
        return False
    return True


def on_cores(function: Callable[..., Value], *operands: Value) -> Value:
    """A call of a costly ufunc. Large arrays of one shape and dtype are shared out."""
    arrays = [x for x in operands if hasattr(x, "shape")]
    like, kinds = arrays[0], {(type(x), x.shape, x.dtype) for x in arrays}
    if len(kinds) == 1 and like.nbytes >= 8 * limits.SHARED:
        out = np.empty_like(like)

        def work(span: slice) -> None:
            function(*[x[span] if np.ndim(x) else x for x in operands], out=out[span])

        if shared(work, len(out)):
            return out
    return function(*operands)
