"""`fit` as native code: when it is chosen, and that it changes nothing but rounding."""

import copy
import functools
import pickle

import numpy as np
import pytest

import nn
import tinygrad_it as ti
from tinygrad_it.kernels import limits

pytest.importorskip("llvmlite")
X = np.random.default_rng(0).normal(size=(50, 4))
y = X[:, :3].argmax(1)


def train(model, optimizer=None, X=X, y=y, **changes):
    settings = {"loss": nn.cross_entropy, "epochs": 2, "batch_size": 10, "rng": 0}
    optimizer = optimizer or nn.SGD(model.parameters(), 0.01, 0.9)
    return nn.fit(model, X, y, optimizer=optimizer, progress=False, **settings | changes)


def dense():
    return nn.Sequential(nn.Linear(4, 8, rng=0), nn.Tanh(), nn.Dropout(0.2), nn.Linear(8, 3, rng=1))


def images():
    front = nn.Conv2d(1, 2, 2, padding=1, rng=0), nn.GELU(), nn.MaxPool2d(2, 1), nn.Flatten()
    return nn.Sequential(*front, nn.LayerNorm(8), nn.Linear(8, 3, rng=1))


def words():
    return nn.Sequential(nn.Embedding(9, 2, rng=0), nn.Flatten(), nn.MLP([8, 5, 3], rng=1))


def assert_compiled_equals_eager(build, kind, change=None, **settings):
    results = []
    for compile in (True, False):
        model = build()
        optimizer = kind(model.parameters(), lr=0.01)
        callback = change and functools.partial(change, model, optimizer)
        history = train(model, optimizer, compile=compile, callback=callback, **settings)
        assert history.compiled == compile
        results.append([history["loss"], *model.state_dict().values()])
    for compiled, eager in zip(*results, strict=True):
        np.testing.assert_allclose(compiled, eager, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize(
    ("build", "kind", "settings"),
    [
        (dense, nn.Adam, {"batch_size": 16, "max_grad_norm": 0.5}),
        (dense, nn.AdamW, {"loss": nn.mse_loss, "y": X[:, :3]}),
        (images, nn.SGD, {"X": X.reshape(-1, 1, 2, 2)}),
        (
            words,
            nn.Inertia,
            {
                "X": (X + 4).astype(int),
                "y": X[:, :3] > 0,
                "loss": nn.binary_cross_entropy_with_logits,
            },
        ),
    ],
)
def test_equals_eager_training(build, kind, settings):
    assert_compiled_equals_eager(build, kind, **settings)


def test_follows_whatever_a_callback_changes():
    def change(model, optimizer, epoch, history):
        changes = [(optimizer, "lr", 0.1), (optimizer, "momentum", 0.5), (model[2], "p", 0.6)]
        changes += [(model[0].weight, "requires_grad", False), (model[3].bias, "data", [1, 2, 3])]
        changes += [(model, "layers", [model[0], nn.ReLU(), *model.layers[2:]])]
        setattr(*changes[(epoch - 1) % 6])

    assert_compiled_equals_eager(dense, nn.SGD, change, epochs=7)


class Custom(nn.Linear):
    pass


def test_only_long_runs_of_built_in_parts_are_compiled():
    long = {"epochs": 10, "batch_size": 1}
    assert train(dense(), **long).compiled
    assert not train(dense()).compiled
    assert train(dense(), loss=nn.CrossEntropyLoss(label_smoothing=0.1), **long).compiled
    watched = dense()
    watched[0].register_forward_hook(lambda *_: None)
    assert not train(watched, **long).compiled
    assert not train(Custom(4, 3), **long).compiled
    assert not train(nn.MLP([4, 3, 3], lambda x: x), **long).compiled
    assert not train(dense(), loss=lambda *pair: nn.cross_entropy(*pair), **long).compiled
    patched = nn.Linear(4, 3)
    patched.forward = lambda x: nn.Linear.forward(patched, x)
    assert not train(patched, **long).compiled


def test_a_run_in_parts_equals_the_whole_across_the_switch_to_native_code():
    whole, parts = dense(), dense()
    train(whole, epochs=12, batch_size=1)
    optimizer = nn.SGD(parts.parameters(), 0.01, 0.9)
    switched = [train(parts, optimizer, epochs=n, batch_size=1).compiled for n in (4, 7, 1)]
    assert switched == [False, True, True]
    np.testing.assert_equal(parts.state_dict(), whole.state_dict())


def test_a_bad_label_or_divergence_undoes_the_epoch():
    model = nn.Linear(4, 3, rng=0)
    before = model.state_dict()
    with pytest.raises(ValueError, match=r"from 0 to 2.* is 3"):
        train(model, y=np.append(y[1:], 3), compile=True)
    with pytest.raises(nn.DivergenceError, match="epoch 1: the loss of batch 3"):
        train(model, nn.SGD(model.parameters(), 1e100), y=X[:, :3], loss=nn.mse_loss, compile=True)
    np.testing.assert_equal(model.state_dict(), before)


def step(model, optimizer, X, y):
    optimizer.zero_grad()
    loss = nn.cross_entropy(model(X), y)
    loss.backward()
    optimizer.step()
    return loss


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copied_jit_function_trains_the_copied_model(clone):
    model = dense()
    compiled = ti.jit(functools.partial(step, model, nn.Adam(model.parameters())))
    compiled(X, y)
    twin, twin_compiled = clone((model, compiled))
    expected = [compiled(X, y).item() for _ in range(3)]
    assert [twin_compiled(X, y).item() for _ in range(3)] == expected
    np.testing.assert_equal(twin.state_dict(), model.state_dict())


def test_an_eager_step_between_compiled_ones_needs_no_new_program():
    model = nn.MLP([4, 3], rng=0)
    optimizer = nn.SGD(model.parameters(), 0.1)

    def step():
        optimizer.zero_grad()
        nn.cross_entropy(model(X), y).backward()
        optimizer.step()

    compiled = ti.jit(step, backend="numpy")
    compiled()
    program = compiled.program
    step()
    compiled()
    assert compiled.program is program


@pytest.mark.parametrize("arrange", [np.asfortranarray, lambda X: np.repeat(X, 2, 1)[:, ::2]])
def test_the_layout_of_the_data_changes_nothing(arrange):
    usual, other = (train(dense(), X=x, compile=True)["loss"] for x in (X, arrange(X)))
    assert usual == other


def test_the_second_epoch_needs_no_new_program(monkeypatch):
    monkeypatch.setattr(limits, "SHARED", 32)  # so that the weight counts as large
    model, programs = nn.MLP([4, 8, 3], rng=0), []
    optimizer = nn.SGD(model.parameters(), 0.1)

    def note(*_):
        programs.append(optimizer._compiled_steps._native.program)

    train(model, optimizer, compile=True, callback=note)
    assert programs[0] is programs[1]


def test_a_later_fit_reuses_the_compiled_steps_and_sees_what_has_changed(tmp_path):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(40, 3)), rng.normal(size=(40, 1))

    def trained(compile):
        model = nn.MLP([3, 5, 1], rng=0)
        optimizer, kept = nn.SGD(model.parameters(), 0.1, 0.9), []
        parts = {"optimizer": optimizer, "rng": 0, "progress": False, "compile": compile}
        for momentum, limit, loss in (
            (0.9, None, nn.mse_loss),
            (0.9, None, nn.mse_loss),
            (0.5, None, nn.mse_loss),
            (0.5, 0.1, nn.mse_loss),
            (0.5, 0.1, lambda a, b: abs(a - b).mean()),
        ):
            optimizer.momentum = momentum
            nn.fit(model, X, y, loss=loss, epochs=1, batch_size=8, max_grad_norm=limit, **parts)
            kept.append(optimizer._compiled_steps and optimizer._compiled_steps._native.program)
        nn.save(model, tmp_path / "model.safetensors", optimizer)
        assert pickle.loads(pickle.dumps(optimizer))._compiled_steps is None
        return model(X).numpy(), kept

    (ours, programs), (expected, _) = trained(True), trained(False)
    np.testing.assert_allclose(ours, expected, 1e-9)
    assert programs[0] is programs[1] is not programs[2]


def test_running_statistics_groups_and_a_schedule_resume_exactly(tmp_path):
    def build(seed):
        layers = nn.Linear(4, 5, rng=seed), nn.BatchNorm1d(5), nn.Dropout(0.1)
        model = nn.Sequential(*layers, nn.Linear(5, 3, rng=seed))
        groups = [{"params": model[0].parameters(), "eps": 0.1}, {"params": model[1:].parameters()}]
        optimizer = nn.Adam(groups, 0.01)
        return model, optimizer, {"scheduler": nn.CosineAnnealingLR(optimizer, 4), "compile": True}

    (whole, optimizer, settings), (again, its_optimizer, its_settings) = build(0), build(1)
    assert train(whole, optimizer, **settings).compiled
    nn.save(whole, tmp_path / "model", optimizer)
    nn.load(again, tmp_path / "model", its_optimizer)
    assert train(whole, optimizer, **settings) == train(again, its_optimizer, **its_settings)
    np.testing.assert_equal(again.state_dict(), whole.state_dict())
