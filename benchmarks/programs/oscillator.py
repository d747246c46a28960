"""A physics-informed network: it solves u'' + 2u' + 37u = 0, u(0) = 1, u'(0) = -1, from no data."""

import numpy as np

import nn
import tinygrad_it as ti

FRICTION, STIFFNESS, WIDTH, BATCH, RATE = 2.0, 37.0, 32, 64, 1e-2


def exact(t):
    return np.exp(-t) * np.cos(6 * t)


def batches(size=BATCH):
    """Endless times between 0 and 1, at which the equation has to hold."""
    rng = np.random.default_rng(0)
    while True:
        yield (rng.random((size, 1)),)


class Model(nn.Module):
    def __init__(self, width=WIDTH, dtype=np.float64):
        self.net = nn.MLP([1, width, width, 1], "tanh", rng=0, dtype=dtype)

    def forward(self, t):
        return 1 - t + t**2 * self.net(4 * t - 2)  # starts as it must, whatever the weights


def loss_of(model, t):
    # Each row depends on its own t alone, so the gradient of their sum holds all the slopes.
    def position(t):
        u = model(t)
        return u.sum(), u

    def speed(t):
        velocity, u = ti.grad(position, has_aux=True)(t)
        return velocity.sum(), (u, velocity)

    acceleration, (u, velocity) = ti.grad(speed, has_aux=True)(t)
    return np.mean((acceleration + FRICTION * velocity + STIFFNESS * u) ** 2)


def training_step(model):
    optimizer = nn.Adam(model.parameters(), lr=RATE)

    def step(t):
        optimizer.zero_grad()
        loss = loss_of(model, t)
        loss.backward()
        optimizer.step()
        return loss

    return step


def largest_error(model):
    t = np.linspace(0, 1, 101)[:, None]
    return abs(model(t) - exact(t)).max().item()


if __name__ == "__main__":
    model = Model()
    step = ti.jit(training_step(model))
    for _, batch in zip(range(1000), batches(), strict=False):
        step(*batch)
    print(f"at most {largest_error(model):.4f} from the exact solution")
