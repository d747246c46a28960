"""The training problems that the suites share, and a step on each of them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import nn

LR, MOMENTUM = 0.01, 0.9


@dataclass(frozen=True)
class Problem:
    """An MLP and one batch. One output means regression with tanh; more mean ReLU and classes."""

    sizes: tuple[int, ...]
    batch: int
    dtype: type = np.float32

    def __str__(self) -> str:
        return f"{'-'.join(map(str, self.sizes))}, batch {self.batch}, {self.dtype.__name__}"

    @property
    def classifies(self) -> bool:
        return self.sizes[-1] > 1

    def data(self) -> tuple[Any, Any]:
        if (self.sizes[0], self.batch) == (2, 4):  # XOR
            X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [[0], [1], [1], [0]]
            return np.array(X, self.dtype), np.array(y, self.dtype)
        rng = np.random.default_rng(0)
        X = rng.random((self.batch, self.sizes[0])).astype(self.dtype)
        if self.classifies:
            return X, rng.integers(self.sizes[-1], size=self.batch)
        return X, rng.random((self.batch, 1)).astype(self.dtype)

    def model(self) -> nn.MLP:
        return nn.MLP(self.sizes, "relu" if self.classifies else "tanh", rng=0, dtype=self.dtype)

    def step(self) -> Callable[[Any, Any], Any]:
        """zero_grad, forward, loss, backward, and SGD with momentum."""
        model = self.model()
        optimizer = nn.SGD(model.parameters(), lr=LR, momentum=MOMENTUM)
        criterion = nn.cross_entropy if self.classifies else nn.mse_loss

        def step(X: Any, y: Any) -> Any:
            optimizer.zero_grad()
            loss = criterion(model(X), y)
            loss.backward()
            optimizer.step()
            return loss

        return step


XOR = Problem((2, 4, 1), 4, np.float64)
SMALL = Problem((64, 32, 10), 32)
MEDIUM = Problem((784, 128, 10), 64)
LARGE = Problem((784, 1024, 1024, 10), 256)
# Sizes near each of those that are no multiple of a vector's width.
NEARBY = {
    XOR: Problem((3, 7, 1), 5, np.float64),
    SMALL: Problem((61, 37, 11), 29),
    MEDIUM: Problem((750, 141, 13), 59),
    LARGE: Problem((801, 999, 1001, 13), 250),
}
