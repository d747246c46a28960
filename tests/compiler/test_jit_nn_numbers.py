"""Python numbers and optimizer state that pass through `nn` inside a compiled step."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import nn
import tinygrad_it as ti

X = np.array([1.0, 2.0])


class Wave(nn.Module):
    def __init__(self):
        self.height = nn.Parameter(X, dtype=np.float32)

    def forward(self, time):
        return self.height * np.cos(time)


@pytest.mark.parametrize("kind", [float, np.float64, np.array])
def test_a_float32_model_narrows_only_what_it_would_eagerly(kind):
    compiled = ti.jit(model := Wave())
    for time in map(kind, (123456.789, 1.7e9 + 30)):
        assert_allclose(compiled(time).numpy(), model(time).numpy(), 1e-6)


@pytest.mark.parametrize(
    "schedule",
    [
        lambda n: 0.5**n if isinstance(n, int) else 1,
        lambda n: 1 + np.reciprocal(n + 1),
        lambda n: (n + 1) ** -0.5,
    ],
)
def test_a_schedule_gets_an_int(schedule):
    scheduler = nn.LambdaLR(nn.SGD([nn.Parameter(X)], 1.0), schedule)
    step = ti.jit(lambda x: (scheduler.step(), x * scheduler.optimizer.lr)[1])
    for n in range(1, 4):
        assert_allclose(step(X), X * schedule(n))


@pytest.mark.filterwarnings("ignore::tinygrad_it.compiler.EagerWarning")
def test_an_optimizers_state_is_as_new_as_the_step():
    optimizer = nn.SGD([w := nn.Parameter(X)], 0.1, momentum=0.5)

    @ti.jit
    def step(x):
        optimizer.lr = 0.1
        (w * x).sum().backward()
        optimizer.step()
        return optimizer.state_dict()["state"][0][0]

    for velocity in 1, 1.5, 1.75:
        assert_allclose(step(X), velocity * X)


@pytest.mark.filterwarnings("ignore::tinygrad_it.compiler.EagerWarning")
@pytest.mark.parametrize("steps", [False, True])
def test_zeroing_in_place_reaches_a_gradient_that_the_step_holds(steps):
    optimizer = nn.SGD([w := nn.Parameter(X)], 0.1)

    @ti.jit
    def step(x):
        (w * x).sum().backward()
        held = w.grad
        if steps:
            optimizer.step()
        optimizer.zero_grad(set_to_none=False)
        return held + 1

    for _ in range(3):
        assert_allclose(step(X), [1, 1])
