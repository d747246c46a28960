"""A carry whose parts change in more than their numbers, as from arrays into Tensors."""

import numpy as np
import pytest
from twins import check_story, on_both_backends

import nn
import tinygrad_it as ti

pytestmark = on_both_backends
X = np.array([3.0, 1.0, 2.0])
W = nn.Parameter(X)


def _bumped(c, v):
    old = c
    c += v
    return c + 0, old * 1


LOOPS = [
    lambda x: ti.scan(lambda c, _: (c * W * (2 if isinstance(c, ti.Tensor) else 3), c), x, x),
    lambda x: ti.scan(lambda c, _: (c * W * (2 if c.requires_grad else 3), c), ti.Tensor(x), x),
    lambda x: ti.scan(lambda c, _: (c.detach() * (2 if c.requires_grad else 3), c), W * x, x),
    lambda x: ti.scan(lambda c, _: (c * W, c), x, length=1),
    lambda x: ti.scan(lambda c, _: ((c[1], c[0]), None), (ti.Tensor(x), x), length=2),
    lambda x: ti.scan(_bumped, ti.Tensor(0.0), x),
    lambda x: ti.scan(_bumped, np.zeros_like(x[0]), x),
    lambda x: ti.scan(lambda c, _: (nn.Parameter(c.data * 2), c.is_weight), W, x)[1],
    lambda x: ti.scan(lambda n, v: (n + 1, 2 ** (1 - n)), 0, x),
]


@pytest.mark.parametrize("f", LOOPS)
def test_each_step_sees_the_carry_that_it_would_eagerly(backend, f):
    check_story(lambda jit: [jit(f)(X)], backend)


def test_a_carry_that_only_gains_gradients_is_one_loop(backend):
    def f(x):
        return ti.scan(lambda c, _: ((c[0] + c[1], np.sin(c[1] * W)), None), (x, x), length=5)[0]

    program = str(check_story(lambda jit: [jit(f)(X)], backend)[0].program)
    assert program.count("sin(") == 1


@pytest.mark.parametrize(
    ("step", "length"),
    [
        (lambda c, x, v: (v * c[1], c[0]), 3),
        (lambda c, x, v: (v, x * c[0]), 5),
        (lambda c, x, v: (c[1] * v, c[0] * c[1]), 2),
        (lambda c, x, v: (c[1] * x, v), 9),
    ],
)
@pytest.mark.parametrize("part", [0, 1])
def test_a_tensor_that_a_gradient_does_not_depend_on_gets_none(backend, step, length, part):
    def story(jit):
        a, b, v = weights = [nn.Parameter(x) for x in X]

        def f(x):
            return ti.scan(lambda c, _: (step(c, x, v), None), (x * a, b), length=length)[0][part]

        slope = jit(ti.grad(lambda x: f(x) * x))(X[2])
        slope.backward()
        return [slope.item(), *[w.grad for w in weights]]

    check_story(story, backend)
