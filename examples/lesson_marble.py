"""A marble in a bowl with a dent: plain descent, one-step inertia and classical momentum."""

from collections.abc import Callable
from typing import Any

import numpy as np
from lesson_figures import panels, save

import nn
import tinygrad_it as ti

MU = 0.9
RULES: dict[str, Callable[[Any, float], nn.Optimizer]] = {
    "plain descent": lambda w, lr: nn.SGD(w, lr),
    "one-step inertia": lambda w, lr: nn.Inertia(w, lr, inertia=MU),
    "momentum": lambda w, lr: nn.SGD(w, lr, momentum=MU),
    # On an even slope, one-step inertia only lengthens the step. This is that effect alone.
    "plain, at rate × 1.9": lambda w, lr: nn.SGD(w, lr * (1 + MU)),
}
RATES = np.arange(1, 31) / 50


class Marble(nn.Module):
    def __init__(self) -> None:
        self.w = nn.Parameter([-4.0, 1.5])

    def height(self) -> ti.Tensor:
        """The bottom of the bowl is at (0, 0), and a dent runs across it near w[0] = −2."""
        a, b = self.w
        return 0.15 * a**2 + 0.25 * b**2 - 0.35 * np.exp(-8 * (a + 2) ** 2)


def roll(rule: str, lr: float, steps: int = 200) -> list[dict[str, Any]]:
    marble = Marble()
    optimizer, path = RULES[rule](marble.parameters(), lr), [{"w": marble.w.numpy()}]
    for _ in range(steps):
        optimizer.zero_grad()
        marble.height().backward()
        optimizer.step()
        path.append({"w": marble.w.numpy()})
    return path


def escaped(path: list[dict[str, Any]]) -> bool:
    return bool(path[-1]["w"][0] > -1.25)  # well past the dent's rim


def main() -> None:
    figure, axes = panels(2, size=(5.6, 3.8))
    for ax, lr in zip(axes, (0.1, 0.28), strict=True):
        paths = {rule: roll(rule, lr) for rule in list(RULES)[:3]}
        nn.plot_loss_surface(Marble(), Marble.height, paths, resolution=81, ax=ax)
        ax.set_title(f"rate {lr}")
        for rule, path in paths.items():
            place = "past the dent" if escaped(path) else "in the dent"
            print(f"rate {lr}: {rule:17} ends {place:13} w = {path[-1]['w'].round(2) + 0}")
    save(figure, "marble.png")

    figure, ax = panels(1, size=(8, 2.3))
    for rule in RULES:
        out = np.array([escaped(roll(rule, lr)) for lr in RATES])
        shades = np.where(out, "tab:blue", "white")
        ax.scatter(RATES, [rule] * len(RATES), c=shades, edgecolors="tab:blue")
        print(f"{rule:21} ends past the dent at {out.sum():2} of {len(RATES)} rates")
    ax.set(title="filled: the marble ends past the dent", xlabel="rate", ylim=(3.5, -0.5))
    save(figure, "marble-rates.png")


if __name__ == "__main__":
    main()
