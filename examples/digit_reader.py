"""The network behind the digit pad: how it is trained, and what it says about an image."""

import numpy as np
from digit_ink import SIDE, Floats, distorted, with_flourishes
from numpy.typing import NDArray
from tqdm import trange

import nn
import tinygrad_it as ti

BATCH_SIZE = 128


def new_network() -> nn.MLP:
    return nn.MLP([SIDE**2, 192, 96, 10], rng=0, dtype=np.float32)


def train(X: Floats, y: NDArray[np.int64], steps: int) -> nn.MLP:
    """Every batch is distorted afresh, so the network never sees the same image twice."""
    model, rng = new_network(), np.random.default_rng(0)
    optimizer = nn.SGD(model.parameters(), lr=0, momentum=0.9)
    X, y = with_flourishes(X, y, rng)
    for step in trange(steps, desc="training", unit="batch", disable=None, leave=False):
        batch = rng.integers(len(X), size=BATCH_SIZE)
        optimizer.lr = 0.15 * min((step + 1) / 100, 1 - step / steps)  # up quickly, down slowly
        optimizer.zero_grad()
        nn.cross_entropy(model(distorted(X[batch], rng)), y[batch]).backward()
        optimizer.step()
    return model


@ti.no_grad()
def accuracy(model: nn.MLP, X: Floats, y: NDArray[np.int64]) -> float:
    return float(np.mean(model(X).numpy().argmax(1) == y))


@ti.no_grad()  # the weights need no gradient; `grad` works all the same
def read(model: nn.MLP, image: Floats) -> tuple[Floats, Floats]:
    """The ten probabilities, and for each digit the gradient of its log-odds in the pixels.

    A probability near 0 or 1 has almost no gradient. Its log-odds, log(p / (1 - p)), always has.
    """

    def log_odds(copies: ti.Tensor) -> ti.Tensor:  # copy number k speaks for digit k
        scores, own = model(copies), np.eye(10, dtype=bool)
        return np.sum(scores[own] - ti.logsumexp(np.where(own, -np.inf, scores), axis=1))

    return ti.softmax(model(image)).numpy(), ti.grad(log_odds)(np.tile(image, (10, 1)))
