"""Eager training steps, import time and memory, beside PyTorch."""

import statistics
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

import tinygrad_it as ti
from benchmarks.harness import compare, duration, heading
from benchmarks.workloads import LARGE, LR, MEDIUM, MOMENTUM, NEARBY, SMALL, XOR, Problem


def scalar_chain(x: Any) -> None:
    y = x
    for _ in range(250):  # four operations each
        y = (y * x + 0.5).tanh() * 0.9
    y.backward()


def torch_step(problem: Problem, fused: bool = False) -> Callable[[], object]:
    layers: list[torch.nn.Module] = []
    for ours in problem.model()[::2]:
        layer = torch.nn.Linear(*ours.weight.shape[::-1])
        layer.weight.data = torch.from_numpy(ours.weight.numpy())
        layer.bias.data = torch.from_numpy(ours.bias.numpy())
        layers += [layer, torch.nn.ReLU() if problem.classifies else torch.nn.Tanh()]
    model = torch.nn.Sequential(*layers[:-1])
    optimizer = torch.optim.SGD(model.parameters(), lr=LR, momentum=MOMENTUM, fused=fused)
    losses = torch.nn.functional
    criterion = losses.cross_entropy if problem.classifies else losses.mse_loss
    X, y = map(torch.from_numpy, problem.data())

    def step() -> None:
        optimizer.zero_grad()
        criterion(model(X), y).backward()
        optimizer.step()

    return step


def in_new_process(code: str) -> float:
    return float(subprocess.check_output([sys.executable, "-c", code]))


def import_seconds() -> float:
    code = (
        "import sys, time, numpy; sys.dont_write_bytecode = False; t = time.perf_counter()\n"
        "import tinygrad_it, nn; print(time.perf_counter() - t)"
    )
    return statistics.median(in_new_process(code) for _ in range(9))


def chain_megabytes(setup: str) -> float:
    return in_new_process(
        f"import re; {setup}\n"
        "status = lambda: open('/proc/self/status').read()\n"
        "kb = lambda key: int(re.search(key + r':\\s+(\\d+)', status())[1])\n"
        "before = kb('VmRSS'); y = x\n"
        "for _ in range(1_000_000): y = y + x\n"
        "y.backward(); print((kb('VmHWM') - before) / 1000)"
    )


def main() -> None:
    heading("Eager training steps", f"PyTorch {torch.__version__}")
    compare(
        "1,000 scalar operations, forward and backward",
        lambda: scalar_chain(ti.Tensor(0.7, requires_grad=True)),
        lambda: scalar_chain(torch.tensor(0.7, dtype=torch.float64, requires_grad=True)),
        target=2,
    )
    for usual, target in ((XOR, 4), (SMALL, 3), (MEDIUM, 1.5), (LARGE, 0.95)):
        for problem in (usual, NEARBY[usual]):
            ours = partial(problem.step(), *problem.data())
            compare(str(problem), ours, torch_step(problem), target)
    for problem in XOR, SMALL:
        ours = partial(problem.step(), *problem.data())
        compare(f"{problem}, beside fused SGD", ours, torch_step(problem, fused=True), target=2.5)

    print(f"\nImporting both packages after NumPy: {duration(import_seconds())} (limit 40 ms).")
    if sys.platform == "linux":
        ours_mb = chain_megabytes("import tinygrad_it as ti; x = ti.Tensor(1.0, True)")
        torch_mb = chain_megabytes("import torch; x = torch.tensor(1.0, requires_grad=True)")
        print(f"A chain of a million additions adds {ours_mb:.0f} MB; PyTorch, {torch_mb:.0f} MB.")


if __name__ == "__main__":
    main()
