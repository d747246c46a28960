"""From a loss to SVG text, beside torchviz, which shows no numbers. One Graphviz lays out both."""

import re
import time
from typing import Any

import numpy as np
import torch
import torchviz

import tinygrad_it as ti
from benchmarks.harness import compare, duration, heading
from tinygrad_it.pictures.rendering import render_svg


def recurrent_loss(library: Any, tensor: Any, steps: int) -> Any:
    rng = np.random.default_rng(0)
    x, h = tensor(rng.standard_normal((steps, 3))), tensor(np.zeros(8))
    U, W = (tensor(rng.normal(0, 0.3, (n, 8)), requires_grad=True) for n in (3, 8))
    for t in range(steps):
        h = library.tanh(x[t] @ U + h @ W)
    return h.sum()


def torchviz_svg(loss: torch.Tensor) -> str:
    graph = torchviz.make_dot(loss)
    del graph.graph_attr["size"]  # it would shrink the picture to fit
    return render_svg(graph.source)


def pixels(svg: str) -> str:
    return " × ".join(f"{int(n) * 4 // 3:,}" for n in re.findall(r'"(\d+)pt"', svg)[:2])


def row(steps: int) -> None:
    ours, theirs = recurrent_loss(np, ti.Tensor, steps), recurrent_loss(torch, torch.tensor, steps)
    sizes = f"{pixels(ti.draw(ours).svg())} px against {pixels(torchviz_svg(theirs))}"
    compare(
        f"RNN of {steps} steps: {sizes}", lambda: ti.draw(ours).svg(), lambda: torchviz_svg(theirs)
    )


def main() -> None:
    heading("Drawing a graph", "torchviz")
    for steps in (2, 10, 25):
        row(steps)
    loss = recurrent_loss(np, ti.Tensor, 25_000)
    print("\nOn 100,000 operations, which are too deep for torchviz's recursion:\n")
    for name, work in (
        ("draw", lambda t: ti.draw(t).svg()),
        ("explain", ti.explain),
        ("diagnose", ti.diagnose),
    ):
        start = time.perf_counter()
        work(loss)
        print(f"- `{name}`: {duration(time.perf_counter() - start)}")


if __name__ == "__main__":
    main()
