"""The memory that training adds at its peak, beside PyTorch, and its growth over a long run.

Each figure comes from a new process, and from Linux's own count of resident pages.
"""

import ctypes
import re
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from ..workloads import LARGE, SMALL, XOR, Problem

PROBLEMS = {
    "wide": LARGE,
    "tall": Problem((61, 256, 256, 10), 20_000),
    "deep": Problem((200,) * 25 + (1,), 2000),
    "much data": Problem((3000, 32, 10), 5000),
}
LOADS_THE_COMPILER = Problem((400, 400, 10), 8)  # even eagerly, for the optimizer's step
WAYS = "PyTorch", "eager", "eager, on a Tensor", "jit"
LIMIT, LONG_RUN, FLAT_MEGABYTES = 1.5, 100_000, 1


def trainer(who: str, problem: Problem) -> Callable[[], object]:
    if who == "PyTorch":
        from .eager import torch_step

        return torch_step(problem)
    import tinygrad_it as ti

    X, y = problem.data()
    X = ti.Tensor(X) if who == "eager, on a Tensor" else X  # an array is copied for each graph
    return partial(ti.jit(problem.step()) if who == "jit" else problem.step(), X, y)


def megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1000


def added_at_peak(who: str, problem: Problem) -> float:
    """What five steps add to the model and its data, once the library's own code is loaded."""
    trainer(who, SMALL)()
    if who != "PyTorch":
        trainer(who, LOADS_THE_COMPILER)()
    step = trainer(who, problem)
    ctypes.CDLL(None).malloc_trim(0)  # or the steps would reuse what building the data left free
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
    before = megabytes("VmRSS")
    for _ in range(5):
        step()
    return megabytes("VmHWM") - before


def growth(who: str) -> float:
    step = trainer(who, XOR)
    for _ in range(1000):
        step()
    before = megabytes("VmRSS")
    for _ in range(LONG_RUN):
        step()
    return megabytes("VmRSS") - before


def measured(who: str, what: str) -> float:
    return float(subprocess.check_output([sys.executable, "-m", __spec__.name, who, what]))


def main() -> None:
    print(f"\n### Memory that training adds at its peak (target: within {LIMIT}× of PyTorch)\n")
    print(f"| Step | {' | '.join(WAYS)} |\n|---|" + "--:|" * len(WAYS))
    for name, problem in PROBLEMS.items():
        theirs, *ours = (measured(who, name) for who in WAYS)
        cells = [
            f"{x:.0f} MB, {x / theirs:.2f}×" + " (missed)" * (x > LIMIT * theirs) for x in ours
        ]
        layers = f"{len(problem.sizes) - 1} layers, up to {max(problem.sizes):,} wide"
        print(f"| {layers}, batch {problem.batch:,} | {theirs:.0f} MB | {' | '.join(cells)} |")
    print()
    for who in ("eager", "jit"):
        grown = measured(who, "growth")
        verdict = " (missed: it should be flat)" * (grown > FLAT_MEGABYTES)
        print(f"- {LONG_RUN:,} more steps, {who}: {grown:+.2f} MB{verdict}")


if __name__ == "__main__" and sys.argv[1:]:
    who, what = sys.argv[1:]
    print(growth(who) if what == "growth" else added_at_peak(who, PROBLEMS[what]))
elif __name__ == "__main__" and sys.platform == "linux":
    main()
