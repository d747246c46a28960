"""Larger networks of the usual kinds, eagerly beside PyTorch. Each is written once, for both."""

from functools import partial
from typing import Any

import numpy as np
import torch

import nn

from ..harness import compare, heading, is_chosen
from ..scaling import normal
from .course import training_step

CLASSES = 10


def residual(nn: Any, **options: Any) -> Any:
    convolution = partial(nn.Conv2d, kernel_size=3, padding=1, **options)

    class Block(nn.Module):
        def __init__(self, width: int) -> None:
            super().__init__()
            first, second = (
                [convolution(width, width, bias=False), nn.BatchNorm2d(width, **options)]
                for _ in range(2)
            )
            self.change = nn.Sequential(*first, nn.ReLU(), *second)

        def forward(self, x: Any) -> Any:
            return (x + self.change(x)).relu()

    layers = [convolution(3, 16), nn.ReLU(), Block(16)]
    for width in (32, 64):
        layers += [convolution(width // 2, width, stride=2), Block(width)]
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, CLASSES, **options)
    return nn.Sequential(*layers, *head)


def lenet(nn: Any, **options: Any) -> Any:
    layers = []
    for n_in, n_out, padding in (1, 6, 2), (6, 16, 0):
        convolution = nn.Conv2d(n_in, n_out, 5, padding=padding, **options)
        layers += [convolution, nn.Sigmoid(), nn.AvgPool2d(2)]
    head = nn.Linear(400, 120, **options), nn.Sigmoid(), nn.Linear(120, CLASSES, **options)
    return nn.Sequential(*layers, nn.Flatten(), *head)


def wide_convolutions(nn: Any, **options: Any) -> Any:
    layers = []
    for n_in, n_out in (3, 128), (128, 256), (256, 256):
        layers += [nn.Conv2d(n_in, n_out, 3, padding=1, **options), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*layers[:-1], nn.Flatten(), nn.Linear(4096, CLASSES, **options))


def normalised(nn: Any, **options: Any) -> Any:
    layers = []
    for n_in in (100, 500):
        layers += [nn.Linear(n_in, 500, **options), nn.LayerNorm(500, **options), nn.GELU()]
    return nn.Sequential(*layers, nn.Linear(500, CLASSES, **options))


def encoder(nn: Any, **options: Any) -> Any:
    layer = nn.TransformerEncoderLayer(96, 4, 384, 0.0, "gelu", batch_first=True, **options)
    return nn.Sequential(layer, nn.Flatten(), nn.Linear(96 * 50, CLASSES, **options))


def recurrent(nn: Any, **options: Any) -> Any:
    class Model(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.lstm = nn.LSTM(20, 200, 2, batch_first=True, **options)
            self.head = nn.Linear(200, CLASSES, **options)

        def forward(self, x: Any) -> Any:
            return self.head(self.lstm(x)[0][:, -1])

    return Model()


NETWORKS = {
    "Residual network": (residual, (32, 3, 32, 32)),
    "LeNet": (lenet, (100, 1, 28, 28)),
    "Convolutions of 256 channels": (wide_convolutions, (16, 3, 16, 16)),
    "LayerNorm and GELU, width 500": (normalised, (500, 100)),
    "Transformer encoder, width 96": (encoder, (24, 50, 96)),
    "Two LSTM layers, width 200": (recurrent, (50, 25, 20)),
}


def steps(build: Any, shape: tuple[int, ...]) -> tuple[Any, Any]:
    x, y = normal(*shape, dtype=np.float32), np.arange(shape[0]) % CLASSES
    ours, theirs = build(nn, rng=np.random.default_rng(0), dtype=np.float32), build(torch.nn)
    theirs.load_state_dict({name: torch.tensor(a) for name, a in ours.state_dict().items()})
    our_step = training_step(ours, nn.CrossEntropyLoss(), nn.Adam(ours.parameters()))
    adam = torch.optim.Adam(theirs.parameters(), fused=True)
    their_step = training_step(theirs, torch.nn.CrossEntropyLoss(), adam)
    pair = partial(our_step, x, y), partial(their_step, torch.tensor(x), torch.tensor(y))
    for _ in range(2):  # the second loss is right only if the first step was
        np.testing.assert_allclose(*[step().item() for step in pair], rtol=2e-3)
    return pair


def main() -> None:
    heading("Larger networks, eagerly", f"PyTorch {torch.__version__}")
    for title, (build, shape) in NETWORKS.items():
        if is_chosen(title):
            compare(f"{title}, on {' × '.join(map(str, shape))}", *steps(build, shape), 1)


if __name__ == "__main__":
    main()
