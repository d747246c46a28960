"""A convolutional network that tells rings, squares, crosses and triangles apart in noise."""

import numpy as np

import nn
import tinygrad_it as ti

SIDE, WIDTH, BATCH, RATE = 20, 8, 32, 3e-3


def batches(size=BATCH, seed=0):
    """Endless images of shape (size, 1, SIDE, SIDE), with their labels."""
    rng = np.random.default_rng(seed)
    while True:
        centres = rng.uniform(7, SIDE - 7, (2, size, 1, 1))
        y, x = np.indices((SIDE, SIDE))[:, None] - centres
        radius = rng.uniform(4, 6, (size, 1, 1))
        distances = [
            np.hypot(x, y) - radius,
            np.maximum(abs(x), abs(y)) - radius,
            np.maximum(np.minimum(abs(x), abs(y)), np.hypot(x, y) - radius),
            np.maximum(0.87 * abs(x) - y / 2, y) - radius / 2,
        ]
        labels = rng.integers(len(distances), size=size)
        ink = np.exp(-(np.stack(distances)[labels, np.arange(size)] ** 2))
        yield rng.normal(ink, 0.2)[:, None].astype(np.float32), labels


class Model(nn.Sequential):
    def __init__(self, width=WIDTH, dtype=np.float32):
        options = {"rng": np.random.default_rng(0), "dtype": dtype}
        super().__init__(
            nn.Conv2d(1, width, 3, padding=1, **options),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Conv2d(width, 2 * width, 3, padding=1, **options),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Flatten(),
            nn.Linear(2 * width * (SIDE // 4) ** 2, 4, **options),
        )


def loss_of(model, images, labels):
    return nn.cross_entropy(model(images), labels)


def training_step(model):
    optimizer = nn.Adam(model.parameters(), lr=RATE)

    def step(images, labels):
        optimizer.zero_grad()
        loss = loss_of(model, images, labels)
        loss.backward()
        optimizer.step()
        return loss

    return step


def accuracy(model):
    images, labels = next(batches(400, seed=1))
    return (model(images).argmax(-1) == labels).mean()


if __name__ == "__main__":
    model = Model()
    step = ti.jit(training_step(model))
    for _, batch in zip(range(300), batches(), strict=False):
        step(*batch)
    print(f"{accuracy(model):.1%} of new images are right")
