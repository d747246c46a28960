"""Optimizers and clipping, against the formulas and against PyTorch."""

import numpy as np
import pytest

import nn
import tinygrad_it as ti

SETTINGS = [
    ("SGD", {"lr": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.1, "nesterov": True}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.9, "eps": 0.01, "weight_decay": 0.1, "momentum": 0.5}),
    ("RMSprop", {"alpha": 0.9, "centered": True}),
    ("Adam", {}),
    ("Adam", {"lr": 0.1, "betas": (0.5, 0.9), "eps": 0.01, "weight_decay": 0.1}),
    ("AdamW", {}),
    ("AdamW", {"lr": 0.1, "weight_decay": 0.3}),
]


def descend(kind, gradients, **settings):
    """The values that a parameter takes, from 0, when it is given these gradients."""
    w = nn.Parameter(0.0)
    optimizer, path = kind([w], **settings), []
    for g in gradients:
        (w * g).backward()
        optimizer.step()
        path.append(w.item())
    return path


def test_inertia_remembers_one_gradient_and_momentum_the_whole_move():
    assert descend(nn.SGD, [1, 2, 4, 0], lr=1) == [-1, -3, -7, -7]
    assert descend(nn.SGD, [1, 2, 4, 0], lr=1, momentum=0.5) == [-1, -3.5, -8.75, -11.375]
    assert descend(nn.Inertia, [1, 2, 4, 0], lr=1, inertia=0.5) == [-1, -3.5, -8.5, -10.5]


def test_adam_moves_by_its_rate_whatever_the_size_of_a_steady_gradient():
    for g in (1e-3, 1e6):
        assert descend(nn.Adam, [g] * 3, lr=0.1, eps=0) == pytest.approx([-0.1, -0.2, -0.3])


def test_adamw_decays_without_any_gradient():
    w = nn.Parameter(2.0)
    w.grad = 0
    nn.AdamW([w], lr=0.5, weight_decay=0.5).step()
    assert w.item() == 1.5


@pytest.mark.parametrize(("name", "settings"), SETTINGS, ids=str)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float32, 1e-5)])
def test_agrees_with_pytorch(name, settings, dtype, tolerance):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(0)
    starts = [rng.normal(size=shape).astype(dtype) for shape in [(), (3,), (2, 3), (1,), (4, 1), 2]]
    ours, theirs = [nn.Parameter(a) for a in starts], [torch.tensor(a) for a in starts]
    optimizer, peer = getattr(nn, name)(ours, **settings), getattr(torch.optim, name)
    peer = peer(theirs, **settings)
    for step in range(30):
        for p, q in zip(ours, theirs, strict=True):
            g = rng.normal(size=p.shape).astype(dtype)
            p.grad, q.grad = (g, torch.tensor(g)) if rng.random() < 0.8 else (None, None)
        if step == 10:
            optimizer.lr = peer.param_groups[0]["lr"] = 0.03
        optimizer.step()
        peer.step()
    for p, q in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(p.data, q, atol=tolerance, rtol=0, strict=True)


def test_a_numpy_setting_does_not_widen_float32():
    w = nn.Parameter([1.0], dtype=np.float32)
    optimizer = nn.SGD([w], lr=np.float64(0.5))
    optimizer.weight_decay = np.sqrt(4)
    w.grad = 1
    optimizer.step()
    assert (w.dtype, w.item()) == (np.float32, -0.5)


def test_a_forgotten_zero_grad_changes_nothing_even_for_a_branch_that_was_skipped():
    def run(clears):
        a, b = nn.Parameter(1.0), nn.Parameter(2.0)
        optimizer = nn.Adam([a, b], lr=0.1)
        for step in range(5):
            if clears:
                optimizer.zero_grad()
            (a * a * (b if step % 2 else 1)).backward()
            nn.clip_grad_norm([a, b], 1)
            optimizer.step()
        return a.item(), b.item(), a.grad

    assert run(clears=False) == run(clears=True)


def test_a_step_respects_live_arrays_and_recorded_graphs():
    w = nn.Parameter([3.0])
    live, square = w.data, w * w
    live += 1
    w.grad = 2
    nn.SGD([w, w], lr=1, momentum=0.5).step()
    assert live.tolist() == w.tolist() == w.grad.tolist() == [2]
    square.backward()
    assert w.grad.tolist() == [6]


def test_clipping_by_norm():
    a, b, unused = nn.Parameter([0.0, 0.0]), nn.Parameter(0.0), nn.Parameter(0.0)
    a.grad, b.grad = [3, 4], 12
    assert nn.clip_grad_norm([a, b, unused], 20) == 13 and b.grad == 12
    assert nn.clip_grad_norm([a, b, unused], 1.3) == 13
    assert [*a.grad, b.grad] == pytest.approx([0.3, 0.4, 1.2])


def test_clipping_survives_a_float32_gradient_whose_square_overflows():
    w = nn.Parameter([0, 0], dtype=np.float32)
    w.grad = [3e30, 4e30]
    assert nn.clip_grad_norm([w], 1) == pytest.approx(5e30)
    np.testing.assert_allclose(w.grad, np.float32([0.6, 0.8]), rtol=1e-6, strict=True)


def test_clipping_one_tensor_leaves_another_that_got_the_same_gradient():
    a, b = nn.Parameter([0.0, 0.0]), nn.Parameter([0.0, 0.0])
    (a + b).backward([5, -0.5])
    nn.clip_grad_value(a, 1)
    assert (a.grad.tolist(), b.grad.tolist()) == ([1, -0.5], [5, -0.5])


@pytest.mark.parametrize("name", ["clip_grad_norm", "clip_grad_value"])
def test_clipping_agrees_with_pytorch(name):
    torch = pytest.importorskip("torch")
    g = np.random.default_rng(0).normal(size=(2, 5))
    ours, theirs = [nn.Parameter(row) for row in g], [torch.tensor(row) for row in g]
    for p, q, row in zip(ours, theirs, g, strict=True):
        p.grad, q.grad = row, torch.tensor(row)
    getattr(nn, name)(ours, 0.5)
    getattr(torch.nn.utils, f"{name}_")(theirs, 0.5)
    np.testing.assert_allclose([p.grad for p in ours], [q.grad.numpy() for q in theirs], rtol=1e-14)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda w: nn.SGD([], 0.1), "no parameters"),
        (lambda w: nn.SGD([ti.Tensor(1.0)], 0.1), "no parameters"),
        (lambda w: nn.SGD(w, 0.1), "list of tensors"),
        (lambda w: nn.SGD(nn.Linear(1, 1), 0.1), r"model.parameters\(\)"),
        (lambda w: nn.SGD([w.data], 0.1), "ndarray"),
        (lambda w: nn.SGD([w], -0.1), "lr must"),
        (lambda w: nn.SGD([w], np.nan), "lr must"),
        (lambda w: nn.SGD([w], "0.1"), "lr must"),
        (lambda w: nn.SGD([w], None), "lr must"),
        (lambda w: nn.Adam([w], betas=(0.9, 1)), "less than 1"),
        (lambda w: nn.Adam([w], betas=0.9), "a pair"),
        (lambda w: nn.clip_grad_norm([w], -1), "max_norm"),
    ],
)
def test_bad_settings(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(nn.Parameter([1.0]))


@pytest.mark.parametrize("size", [1e-30, 0.1, 1e30])
def test_the_length_of_a_large_gradient(size):
    w = ti.Tensor(np.zeros(1_000_003, np.float32), requires_grad=True)
    w.grad = size
    np.testing.assert_allclose(nn.clip_grad_norm(w, 1), size * w.size**0.5, 1e-6)


@pytest.mark.parametrize(
    ("kind", "move"), [(nn.Adam, 0.125), (nn.AdamW, 0.125), (nn.RMSprop, 1.25)]
)
@pytest.mark.parametrize(
    ("dtype", "gradients"),
    [
        (np.float16, [6e4, 1, 1e-4, 0]),
        (np.float32, [3e38, 2e19, 1e-30, 0]),
        (np.float64, [1e308, 1e160, 1e-200, 0]),
        (np.float32, [1, 2, 1e-30, 0]),
    ],
)
@pytest.mark.parametrize("how", ["small", "large", "compiled"])
def test_the_first_step_has_one_length_over_the_whole_range(kind, move, dtype, gradients, how):
    g = np.tile(np.array(gradients, dtype), 1000 if how == "large" else 1)
    w = nn.Parameter(np.zeros_like(g))
    optimizer = kind([w], lr=0.125, eps=float(np.finfo(np.promote_types(dtype, "f")).tiny) * 100)

    def step(g):
        w.grad = g
        optimizer.step()

    (ti.jit(step) if how == "compiled" else step)(g)
    np.testing.assert_allclose(w.data, -move * np.sign(g), 1e-4, strict=True)


@pytest.mark.parametrize(
    ("dtype", "size", "limit"), [(np.float64, 1e200, 1), (np.float16, 1e4, 1e-3)]
)
@pytest.mark.parametrize("wrap", [lambda f: f, ti.jit], ids=["eager", "compiled"])
def test_clipping_keeps_the_direction_of_a_huge_gradient(dtype, size, limit, wrap):
    w = nn.Parameter([0, 0], dtype=dtype)
    w.grad = [3 * size, 4 * size]
    assert wrap(lambda: nn.clip_grad_norm([w], limit))() == pytest.approx(5 * size)
    np.testing.assert_allclose(w.grad / limit, [0.6, 0.8], 2e-3)


@pytest.mark.parametrize(("name", "settings"), SETTINGS, ids=str)
def test_small_parameters_together_move_exactly_as_each_alone(name, settings):
    rng, kind = np.random.default_rng(0), getattr(nn, name)
    starts = [
        rng.normal(size=shape) for shape in [(2, 3), (3,), (), (1, 2, 1), (0,), (2000,), 1, 2]
    ]
    starts.append(np.ones(2, np.float32))
    together, alone = ([nn.Parameter(a) for a in starts] for _ in range(2))
    optimizers = [kind(together, **settings), *[kind([p], **settings) for p in alone]]
    for step in range(5):
        for i, (p, q) in enumerate(zip(together, alone, strict=True)):
            p.grad = q.grad = None if (step, i) == (3, 1) else rng.normal(size=p.shape)
        for optimizer in optimizers:
            optimizer.step()
    for p, q in zip(together, alone, strict=True):
        np.testing.assert_array_equal(p.data, q.data, strict=True)


class Sign(nn.Optimizer):
    def __init__(self, params, lr):
        super().__init__(params, lr)
        self.size = 1

    def update(self, w, g, state, lr):
        return w - lr * self.size * np.sign(g), state


def test_groups_reach_an_optimizer_of_the_users():
    a, b = nn.Parameter(0.0), nn.Parameter(0.0)
    optimizer = Sign([{"params": a}, {"params": [b], "lr": 2, "size": 3}], lr=1)
    (a + b).backward()
    optimizer.step()
    assert (a.item(), b.item()) == (-1, -6)


def test_one_group_and_the_optimizer_have_the_same_settings():
    optimizer = nn.SGD([nn.Parameter(0.0)], 0.1)
    (group,) = optimizer.param_groups
    group["lr"], group["momentum"], optimizer.weight_decay = 0.5, 0.25, 2
    assert (optimizer.lr, optimizer.momentum, group["weight_decay"]) == (0.5, 0.25, 2)


def test_bad_groups():
    a, b = nn.Parameter([0.0, 0.0]), nn.Parameter(0.0)
    for groups, message in [
        ([{"params": [a, b]}, {"params": [a]}], r"shape \(2,\) is in groups 0 and 1"),
        ([{"params": [a], "learning_rate": 1}], "no setting 'learning_rate'"),
        ([{"params": [a], "momentum": -1}], "momentum must"),
        ([{"params": [a]}, b], "each group must be a dict"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            nn.SGD(groups, 0.1)
    with pytest.raises(ValueError, match="different rates"):
        nn.SGD([{"params": [a]}, {"params": [b], "lr": 1}], 0.1).lr *= 0.5


def test_a_state_dict_is_a_copy_that_resumes_or_changes_nothing():
    w, twin = nn.Parameter([1.0, 2.0]), nn.Parameter([0.0, 0.0])
    optimizer, other = nn.Adam([w], 0.1, (0.5, 0.6)), nn.Adam([twin])
    w.grad = [1, 2]
    optimizer.step()
    state, twin.data = optimizer.state_dict(), w.data
    w.grad = twin.grad = [-3, 1]
    optimizer.step()
    other.load_state_dict(state)
    other.step()
    assert twin.tolist() == w.tolist()
    for wrong, message in [
        (nn.AdamW([w]), "Adam.*AdamW"),
        (nn.Adam([nn.Parameter(1.0)]), "shapes"),
    ]:
        with pytest.raises(ValueError, match=message):
            wrong.load_state_dict(state)
        assert wrong.lr == 1e-3


def test_a_set_of_parameters_has_the_same_order_in_every_run():
    weights = nn.MLP([1] * 9).parameters()
    assert list(map(id, nn.Adam(set(weights)).params)) == list(map(id, weights))


def test_a_group_that_is_added_gets_the_default_rate_and_is_scheduled():
    a, b = nn.Parameter(0.0), nn.Parameter(0.0)
    optimizer = nn.SGD([a], 1.0, momentum=0.5)
    scheduler = nn.LambdaLR(optimizer, lambda n: 0.5**n)
    for i in range(3):
        (a + b * (i > 0)).backward()
        optimizer.step()
        scheduler.step()
        if not i:
            with pytest.raises(ValueError, match="no setting"):
                optimizer.add_param_group({"params": [b], "rate": 1})
            optimizer.add_param_group({"params": [b]})
    assert (a.item(), b.item()) == (-1 - 1.5 / 2 - 1.75 / 4, -1 - 1.5 / 4)


def test_a_state_that_began_as_integers_is_loaded_whole():
    class Summing(nn.Optimizer):
        def initial_state(self, parameter):
            return np.zeros(parameter.shape, int)

        def update(self, w, g, total, lr):
            return w, total + g

    first, second = Summing([w := nn.Parameter([1.0])], 1), Summing([w], 1)
    (w / 4).sum().backward()
    first.step()
    second.load_state_dict(first.state_dict())
    assert second.state_dict()["state"][0][0].tolist() == [0.25]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("compile", [lambda f: f, ti.jit])
def test_an_edit_to_the_dict_that_a_group_came_as_is_refused(compile):
    optimizer = nn.SGD([group := {"params": [w := nn.Parameter(0.0)], "lr": 1.0}])
    step = compile(lambda: (w.backward(), optimizer.step()))
    step(), step()
    optimizer.lr = 2.0
    step()
    group["lr"] = 0.5
    with pytest.raises(ValueError, match=r"param_groups\[0\]\['lr'\]"):
        step()
    assert w.item() == -4
    with pytest.raises(AttributeError):
        optimizer.param_groups[0].lr = 0.5
