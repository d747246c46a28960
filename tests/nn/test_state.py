"""Whatever a model's output depends on comes back, from a state dict and from a file."""

import contextlib
import functools
import logging
import random
from collections import defaultdict, deque, namedtuple
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy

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


def test_a_setting_that_is_not_computed_with_is_the_new_models_own():
    class Given(nn.Module):
        def __init__(self, rate, config):
            self.rate, self.config = rate, config

    model = Given(0.5, SimpleNamespace(rate=0.5))
    model.load_state_dict(Given(0.1, SimpleNamespace(rate=0.1)).state_dict())
    assert model.rate == model.config.rate == 0.5


def test_a_view_of_a_weight_stays_tied_to_it_and_needs_it_in_the_model():
    model = nn.Linear(2, 1, bias=False)
    model.tied = [model.weight.T]
    model.load_state_dict(model.state_dict())
    model.load_state_dict({"weight": [[1.0, 2.0]]})
    assert model.tied[0].tolist() == [[1], [2]]
    model.lost = nn.Parameter(np.ones(4)).reshape(2, 2)
    with pytest.raises(TypeError, match="Wrap it last"):
        model.parameters()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


class Shifted(nn.Module):
    def __init__(self, make, read=lambda x: x):
        self.layer, self.part, self.read = nn.Linear(2, 2, rng=0), make(), read

    def forward(self, x):
        return self.layer(x) - self.read(self.part)


Range = namedtuple("Range", "low high")
RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("make", "change", "read"),
    [
        (RNG.normal, None, float),
        (lambda: random.sample(range(99), 2), None, np.array),
        (lambda: RNG.normal() * 1j, None, np.imag),
        (lambda: Range(*RNG.normal(size=2)), None, lambda x: x.high),
        (lambda: {"mean": 0.0}, lambda m: m.part.update(mean=3.0), lambda x: x["mean"]),
        (dict, lambda m: m.part.update({(0, 1): np.ones(2)}), lambda x: x[0, 1]),
        (list, lambda m: m.part.append(3.0), sum),
        (set, lambda m: m.part.add((1, "a")), len),
        (lambda: Range(0.0, 1.0), lambda m: setattr(m, "part", Range(2.0, 3.0)), lambda x: x.low),
        (SimpleNamespace, lambda m: setattr(m.part, "mean", 3.0), lambda x: x.mean),
        (lambda: [np.sin, 0.0], lambda m: m.part.__setitem__(1, 2.0), lambda x: x[0](x[1])),
    ],
)
@pytest.mark.parametrize("copy", [copy_by_file, copy_by_dict])
def test_python_data_comes_back(make, change, read, copy, path):
    model, new = Shifted(make, read), Shifted(make, read)
    if change:
        change(model)
    copy(model, new, path)
    assert new(X).tolist() == model(X).tolist() and repr(new.part) == repr(model.part)


def test_new_attributes_come_back_and_add_no_name_that_pytorch_would_refuse(path):
    class Centred(nn.Linear):
        def forward(self, x):
            return (super().forward(x) - self.centre) * self.std

    model, new = Centred(2, 2), Centred(2, 2)
    model.centre, model.std, model.best = (X @ model.weight).mean(0), 2.5, model.state_dict()
    copy_by_file(model, new, path)
    assert new(X).tolist() == model(X).tolist() and not hasattr(new, "best")
    assert set(safetensors.numpy.load_file(path)) == {"weight", "bias"}


def frozen_layer():
    layer = nn.Linear(2, 2, bias=False)
    layer.weight.requires_grad = False
    return lambda x: layer(x)


def teacher():
    layer = nn.Linear(2, 2)
    return lambda x: layer(x).detach()


@pytest.mark.parametrize(
    "make",
    [
        lambda: pytest.importorskip("sklearn.preprocessing").StandardScaler().fit(X),
        lambda: pytest.importorskip("pandas").DataFrame(X).mean(),
        lambda: [pytest.importorskip("scipy.sparse").eye(2)],
        lambda: np.poly1d([1, 2]),
        lambda: np.ma.array(X),
        lambda: (lambda B: nn.Sequential(lambda h: np.sin(h @ B)))(np.eye(2)),
        frozen_layer,
        teacher,
    ],
)
def test_what_no_file_holds_is_refused_until_it_is_said_to_be_no_state(make, path):
    model, new = Shifted(make), Shifted(make)
    model.load_state_dict(model.state_dict())  # it has not left the model
    with pytest.raises(TypeError, match=r"Shifted\.part.*not_saved = "):
        nn.save(model, path)
    model.not_saved = new.not_saved = ["part"]
    copy_by_file(model, new, path)
    assert len(model.parameters()) == 2


@pytest.mark.parametrize(
    "make",
    [
        lambda a: pytest.importorskip("sklearn.preprocessing").StandardScaler().fit(a),
        lambda a: pytest.importorskip("pandas").DataFrame(a),
        lambda a: [pytest.importorskip("scipy.sparse").csr_matrix(a)],
        lambda a: np.poly1d(a[0]),
        lambda a: np.ma.array(X, mask=a > 0),
        lambda a: iter(a.tolist()),
        lambda a: nn.Sequential(lambda h: np.sin(h @ a)),
        lambda a: (lambda table: lambda key: table[key])({"first": a.item(0)}),
        lambda a: nn.Linear(2, 2, rng=int(a.item(0) > 0)).requires_grad_(False).forward,
    ],
)
def test_what_a_state_dict_cannot_hold_is_compared(make):
    state = Shifted(lambda: make(X)).state_dict()
    Shifted(lambda: make(X.copy())).load_state_dict(state)
    with pytest.raises(ValueError, match=r"part.* when it was saved"):
        Shifted(lambda: make(-X)).load_state_dict(state)


def test_what_the_model_never_reads_is_no_obstacle(path):
    model, new = Shifted(float), Shifted(float)
    model.curve, model.log = np.poly1d([1, 2]), logging.getLogger()
    model.record = SimpleNamespace(epochs=3)
    copy_by_file(model, new, path)
    assert new(X).tolist() == model(X).tolist()


def test_a_number_that_may_follow_from_another_setting_is_refused():
    class Keeping(nn.Module):
        def __init__(self, p):
            self.p, self.keep = p, 1 - p

        def forward(self, x):
            return x * self.keep

    model = Keeping(0.25)
    with pytest.raises(ValueError, match=r"keep is 0\.75 in the model, but was 0\.5"):
        model.load_state_dict(Keeping(0.5).state_dict())
    model.not_saved = ["keep"]
    model.load_state_dict(Keeping(0.5).state_dict())
    assert (model.p, model.keep) == (0.25, 0.75)


def test_an_array_keeps_the_size_and_the_dtype_that_it_was_built_with(path):
    narrow, indices = Shifted(lambda: np.zeros(4, np.float32)), Shifted(lambda: np.arange(2))
    (wide := Shifted(lambda: np.zeros(4))).part += 1
    copy_by_file(wide, narrow, path)
    assert narrow.part.dtype == np.float32 and narrow.part.all()
    with pytest.raises(ValueError, match=r"part has shape \(8,\)"):
        nn.load(Shifted(lambda: np.zeros(8)), path)
    indices.load_state_dict({name: (x + x) / 2 for name, x in indices.state_dict().items()})
    assert indices.part.dtype.kind == "i"


def test_views_and_caches_follow_a_load(path):
    class Viewing(nn.Module):
        def __init__(self):
            self.weight, self.stats = nn.Parameter(RNG.normal(size=2)), RNG.normal(size=(2, 2))
            self.mean, self.live = self.stats[0], self.weight.data

        @functools.cached_property
        def double(self):
            return self.weight.numpy() * 2

    model, new = Viewing(), Viewing()
    assert new.double.tolist() != (expected := (model.weight * 2).tolist())
    copy_by_file(model, new, path)
    assert new.double.tolist() == expected
    new.stats += 1
    new.weight.data += 1
    assert (new.mean == model.mean + 1).all() and (new.live == model.live + 1).all()


def chain(*functions):
    return nn.Sequential(nn.Linear(2, 2), *functions)


@pytest.mark.parametrize(
    ("saved", "other"),
    [
        (nn.MultiheadAttention(4, 2), nn.MultiheadAttention(4, 4)),
        (nn.RNN(2, 2, nonlinearity="relu"), nn.RNN(2, 2)),
        (chain(nn.Softmax(0)), chain(nn.Softmax(1))),
        (chain(np.sin), chain(nn.ReLU())),
        (chain(nn.Sigmoid()), chain()),
    ],
)
def test_other_layers_with_the_same_weights_are_refused(saved, other, path):
    with pytest.raises(ValueError, match="when it was saved"):
        copy_by_file(saved, other, path)
    copy_by_file(chain(np.tanh, nn.Dropout()), chain(nn.Tanh()), path)


def test_a_slice_comes_back(path):
    model, new = (Shifted(lambda: slice(1, None), lambda s: X[0, s]) for _ in "ab")
    model.part = slice(0, None, 2)
    copy_by_file(model, new, path)
    assert new.part == slice(0, None, 2)


def double(x):
    return 2 * x


def halve(x):
    return x / 2


class Choosing(nn.Module):
    def __init__(self, choose):
        self.part = choose([double, halve, np.sin, (nn.ReLU(), 0.5), (nn.ReLU(), 0.7)])

    def forward(self, x):
        return self.part(x) if callable(self.part) else self.part[0](x) * self.part[1]


@pytest.mark.parametrize(("first", "second"), [(0, 1), (2, 0), (3, 4)])
@pytest.mark.parametrize("copy", [copy_by_file, copy_by_dict])
def test_what_a_load_cannot_set_has_to_be_the_same(first, second, copy, path):
    model, same, other = (Choosing(lambda x, i=i: x[i]) for i in (first, first, second))
    copy(model, same, path)
    with pytest.raises(ValueError, match=r"part.* when it was saved"):
        copy(model, other, path)
    other.not_saved = ["part"]
    copy(model, other, path)
