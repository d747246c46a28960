"""Whatever a model's output depends on comes back, from a state dict and from a file."""

import contextlib
from collections import defaultdict, deque
from types import SimpleNamespace

import numpy as np
import pytest

import nn
import tinygrad_it as ti

X = np.random.default_rng(0).normal(size=(5, 2))


class Remembering(nn.Module):
    """Subtracts something from its output, which it has learnt from earlier calls."""

    def __init__(self, first, learn, read=lambda memory: memory):
        self.layer, self.learn, self.read = nn.Linear(2, 2), learn, read
        if first is not None:
            self.memory = first()

    def forward(self, x):
        h = self.layer(x)
        if self.training:
            self.memory = self.learn(getattr(self, "memory", None), h.mean(0))
        return h - self.read(self.memory)


def running(old, new):
    return new if old is None else 0.9 * old + 0.1 * new


def in_place(old, new):
    old += new.numpy()
    return old


def counted(record, new):
    record.total += new.numpy()
    record.n += 1
    return record


def noted(table, new):
    table[np.int64(1), "a"] += new.sum().item()
    return table


KINDS = {
    "numbers changed in place": (lambda: defaultdict(float), noted, lambda x: x[1, "a"] + x[0]),
    "array": (lambda: np.zeros(2), in_place),
    "array, then result": (lambda: np.zeros(2), running),
    "Tensor, then result": (lambda: ti.Tensor(np.zeros(2)), running),
    "number, then result": (lambda: 0, running),
    "None, then result": (lambda: None, running),
    "absent, then array": (None, lambda old, new: running(old, new.numpy())),
    "absent, then Tensor": (None, lambda old, new: running(old, new.detach())),
    "computed constant": (lambda: ti.Tensor(np.random.rand(2)) / 8, lambda old, new: old),
    "NumPy scalar": (lambda: np.random.rand(2).std(), lambda old, new: old),
    "counter": (lambda: 0, lambda old, new: old + 1),
    "growing array": (
        lambda: np.zeros((0, 2)),
        lambda old, new: np.vstack([old, new.numpy()]),
        sum,
    ),
    "list": (list, lambda old, new: [*old, (new.numpy(), 2)], lambda x: sum(a * b for a, b in x)),
    "deque": (lambda: deque(maxlen=2), lambda old, new: old + deque([new]), sum),
    "dict": (dict, lambda old, new: {3: running(old.get(3), new)}, lambda x: x[3]),
    "object": (lambda: SimpleNamespace(total=np.zeros(2), n=0), counted, lambda x: x.total / x.n),
}


def copy_by_file(source, target, path):
    nn.save(source, path)
    nn.load(target, path)


def copy_by_dict(source, target, path):
    target.load_state_dict(source.state_dict())


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
@pytest.mark.parametrize("mode", [contextlib.nullcontext, ti.no_grad])
@pytest.mark.parametrize("copy", [copy_by_file, copy_by_dict])
def test_state_comes_back(kind, mode, copy, tmp_path):
    model, second, third = (Remembering(*kind) for _ in range(3))
    with mode():
        for scale in (1, 2, 3):
            model(X * scale)
    copy(model, second, tmp_path / "model")
    copy(second, third, tmp_path / "model")  # what was loaded is state too
    for training in (False, True):
        expected = model.train(training)(X).numpy()
        np.testing.assert_array_equal(third.train(training)(X).numpy(), expected)


@pytest.mark.parametrize("name", ["counter", "None, then result", "Tensor, then result", "array"])
def test_loading_takes_back_what_has_changed_since(name, tmp_path):
    model = Remembering(*KINDS[name])
    nn.save(model, tmp_path / "model")
    expected = model(X).numpy()
    nn.load(model, tmp_path / "model")
    np.testing.assert_array_equal(model(X).numpy(), expected)


def test_loading_writes_into_none_of_the_users_arrays_and_keeps_what_is_shared():
    saved, model, users = nn.Module(), nn.Module(), np.zeros(2)
    saved.a = saved.b = np.ones(2)
    model.a = model.b = users
    model.load_state_dict(saved.state_dict())
    assert model.a is model.b and model.a.all() and not users.any()


def test_a_plain_dict_sets_arrays_or_leaves_them():
    model = nn.Linear(1, 1, bias=False)
    model.mean = np.zeros(2)
    model.load_state_dict({"weight": [[1.0]], "mean": [1.0, 2.0]})
    model.load_state_dict({"weight": [[1.0]]})  # as from PyTorch
    assert model.mean.tolist() == [1, 2]
    with pytest.raises(ValueError, match="mean has shape"):
        model.load_state_dict({"weight": [[1.0]], "mean": [1.0]})


def test_an_array_does_not_replace_a_parameter_or_a_method():
    for name in ("bias", "forward"):
        saved = nn.Linear(1, 1, bias=False)
        setattr(saved, name, np.ones(2))
        with pytest.raises(ValueError, match=name):
            nn.Linear(1, 1).load_state_dict(saved.state_dict())


def test_a_buffer_can_be_left_out():
    model = nn.Module()
    model.register_buffer("cache", None, persistent=False)
    model.cache = np.ones(2)
    assert model.state_dict() == {}


def test_a_setting_that_never_changed_is_the_new_models_own():
    class Configured(nn.Module):
        def __init__(self, rate):
            self.rate, self.config = rate, {"rate": rate}

    model = Configured(0.5)
    model.load_state_dict(Configured(0.1).state_dict())
    assert model.rate == model.config["rate"] == 0.5


def test_a_view_of_a_weight_stays_tied_to_it_and_needs_it_in_the_model():
    model = nn.Linear(2, 1, bias=False)
    model.tied = [model.weight.T]
    model.load_state_dict(model.state_dict())
    model.load_state_dict({"weight": [[1.0, 2.0]]})
    assert model.tied[0].tolist() == [[1], [2]]
    model.lost = nn.Parameter(np.ones(4)).reshape(2, 2)
    with pytest.raises(TypeError, match="Wrap it last"):
        model.parameters()
