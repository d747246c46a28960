"""The network behind the digit pad: how it is trained, and what it says about an image."""

from pathlib import Path

import numpy as np
from digit_ink import SIDE, Examples, Floats, distorted
from numpy.typing import NDArray
from tqdm import trange

import nn
import tinygrad_it as ti

BATCH_SIZE = 64
DIRECTIONS, GRID = 8, 7

_NEXT, _PREVIOUS = np.eye(SIDE, k=1, dtype=np.float32), np.eye(SIDE, k=-1, dtype=np.float32)
_SLOPE, _BLUR = _NEXT - _PREVIOUS, (_NEXT + _PREVIOUS) / 4 + np.eye(SIDE, dtype=np.float32) / 2
_ANGLES = np.linspace(0, 2 * np.pi, DIRECTIONS, endpoint=False, dtype=np.float32)
_COMPASS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
_BELLS = np.exp(-(np.subtract.outer(range(SIDE), np.linspace(5, 23, GRID)) ** 2) / 4, dtype="f4")
_PATCHES = np.kron(_BELLS, _BELLS) / 8  # how much each pixel counts in each patch


def edges(images: Floats) -> Floats:
    """How much edge faces each of 8 directions, in each of 7 × 7 patches.

    This layer has no weights: it is plain NumPy, and gradients pass through it all the same.
    """
    x = images.reshape(-1, SIDE, SIDE)
    slopes = np.stack([_BLUR @ x @ _SLOPE, _SLOPE.T @ x @ _BLUR], axis=1)
    facing = np.maximum(_COMPASS @ slopes.reshape(-1, 2, SIDE**2), 0)
    amounts = np.square(facing).reshape(-1, SIDE**2) @ _PATCHES
    return (4 * np.sqrt(amounts + 0.01) - 1).reshape(*images.shape[:-1], -1)


def new_network(dtype: type = np.float32) -> nn.Module:
    return nn.Sequential(edges, nn.MLP([DIRECTIONS * GRID**2, 192, 96, 10], rng=0, dtype=dtype))


def load_network(file: Path) -> nn.Module:
    try:
        nn.load(model := new_network(), file)
    except ValueError as error:
        try:
            nn.load(model := nn.MLP([SIDE**2, 192, 96, 10], dtype=np.float32), file)
        except ValueError:
            raise error from None
        print(f"{file} is from version 0.1.0, which misreads many more digits.")
    return model


def train(sources: list[Examples], steps: int) -> nn.Module:
    """Each source fills an equal part of every batch, which is then distorted afresh."""
    model, rng = new_network(), np.random.default_rng(0)
    optimizer = nn.AdamW(model.parameters(), lr=0, weight_decay=0.05)
    for step in trange(steps, desc="training", unit="batch", disable=None, leave=False):
        parts = [_sample(*source, BATCH_SIZE // len(sources), rng) for source in sources]
        X, y = map(np.concatenate, zip(*parts, strict=True))
        optimizer.lr = 0.004 * min((step + 1) / 100, 1 - step / steps)  # up quickly, down slowly
        optimizer.zero_grad()
        nn.cross_entropy(model(distorted(X, rng)), y, label_smoothing=0.05).backward()
        optimizer.step()
    return model


def _sample(X: Floats, y: NDArray[np.int64], size: int, rng: np.random.Generator) -> Examples:
    chosen = rng.integers(len(X), size=size)
    return X[chosen], y[chosen]


@ti.no_grad()
def readings(model: nn.Module, X: Floats) -> NDArray[np.int64]:
    batches = nn.batches(X, batch_size=500, shuffle=False)
    return np.concatenate([model(batch).numpy().argmax(1) for (batch,) in batches])


@ti.no_grad()  # the weights need no gradient; `grad` works all the same
def read(model: nn.Module, image: Floats) -> tuple[Floats, Floats]:
    """The ten probabilities, and for each digit the gradient of its log-odds in the pixels.

    A probability near 0 or 1 has almost no gradient. Its log-odds, log(p / (1 - p)), always has.
    """

    def log_odds(copies: ti.Tensor) -> ti.Tensor:  # copy number k speaks for digit k
        scores, own = model(copies), np.eye(10, dtype=bool)
        return np.sum(scores[own] - ti.logsumexp(np.where(own, -np.inf, scores), axis=1))

    return ti.softmax(model(image)).numpy(), ti.grad(log_odds)(np.tile(image, (10, 1)))
