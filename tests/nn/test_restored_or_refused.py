"""A loaded model computes what the saved one did, or the load raises and changes nothing."""

import copy
import dataclasses
import enum
import functools
import pickle
import re
import weakref
from collections import defaultdict
from types import MethodType, ModuleType, SimpleNamespace

import numpy as np
import pytest

import nn
import tinygrad_it as ti

X = np.random.default_rng(0).normal(size=(5, 2))
ROUTES = {
    "itself": lambda state: state,
    "dict": dict,
    "items": lambda state: {name: x.copy() for name, x in state.items()},
    "deep": copy.deepcopy,
    "pickle": lambda state: pickle.loads(pickle.dumps(state)),
    "file": None,
}


@pytest.fixture(params=ROUTES.values(), ids=ROUTES)
def move(request, tmp_path):
    def move(model, new, **options):
        if request.param:
            new.load_state_dict(request.param(model.state_dict()), **options)
        else:
            nn.save(model, tmp_path / "model")
            nn.load(new, tmp_path / "model", **options)
        return new

    return move


class Grid(nn.Module):
    def __init__(self, points):
        self.layer, self.points = nn.Linear(2, 1), None if points is None else points / 2

    def forward(self):
        return self.layer(self.points)


def test_data_that_was_given_is_neither_replaced_nor_passed_over(move):
    model, new = Grid(X), Grid(-X)
    before = new().tolist()
    with pytest.raises(ValueError, match=r"points is .* when it was saved"):
        move(model, new)
    assert new().tolist() == before
    assert move(model, new, strict=False)().tolist() == model.layer(-X / 2).tolist()
    for same in (Grid(X), Grid(X * (1 + 2e-16)), Grid(None)):
        assert move(model, same)().tolist() == model().tolist()


def test_nor_is_it_by_an_average():
    average = {name: (x + x) / 2 for name, x in Grid(X).state_dict().items()}
    Grid(X).load_state_dict(average)
    with pytest.raises(ValueError, match="points is"):
        Grid(-X).load_state_dict(average)


def test_what_was_drawn_comes_back_beside_other_data(move):
    class Projected(Grid):
        def __init__(self, points):
            super().__init__(points)
            self.basis = np.random.default_rng().normal(size=2)

    new = move(model := Projected(X), Projected(-X), strict=False)
    assert (new.basis == model.basis).all() and (new.points == -model.points).all()


def toss():
    return np.random.default_rng().random()


class Tossed(nn.Module):
    def __init__(self):
        self.layer, self.shift = nn.Linear(2, 2), toss()
        self.sign = 1.5 if toss() < 0.5 else -1.5

    def forward(self, x):
        return self.layer(x) * self.sign + self.shift


def test_models_that_were_built_alike_differ_by_chance_however_they_drew(move):
    model = Tossed()
    other = next(new for new in iter(Tossed, None) if new.sign != model.sign)
    assert move(model, other)(X).tolist() == model(X).tolist()


class Square(nn.Module):
    def forward(self, x):
        return x * x


class Cube(nn.Module):
    def forward(self, x):
        return x**3


@dataclasses.dataclass(eq=False)
class Fields(nn.Module):
    scale: float

    def forward(self, x):
        return x * self.scale


class Optional(nn.Module):
    def __init__(self, has_scale):
        if has_scale:
            self.scale = 2.0

    def forward(self, x):
        return x * getattr(self, "scale", 1)


class Ordered(nn.Module):
    def __init__(self, names):
        self.steps = {name: nn.Linear(2, 2) for name in names}

    def forward(self, x):
        return nn.Sequential(*self.steps.values())(x)


@pytest.mark.parametrize(
    ("saved", "other"),
    [
        (Square, Cube),
        (Square, nn.Identity),
        (nn.Identity, Square),
        (lambda: Fields(2.0), lambda: Fields(3.0)),
        (lambda: Optional(False), lambda: Optional(True)),
        (lambda: Ordered("ab"), lambda: Ordered("ba")),
    ],
)
def test_another_part_is_refused(saved, other, move):
    model, same, new = (
        nn.Sequential(nn.Linear(2, 2), Fields(1.0), make()) for make in (saved, saved, other)
    )
    assert move(model, same)(X).tolist() == model(X).tolist()
    with pytest.raises(ValueError, match="when it was saved"):
        move(model, new)


@pytest.mark.parametrize(
    ("saved", "other"),
    [
        (nn.LayerNorm(2), nn.LayerNorm(2, eps=0.1)),
        (nn.GRU(2, 2), nn.GRU(2, 2, batch_first=True)),
        (nn.LogSoftmax(0), nn.LogSoftmax(1)),
        (nn.Flatten(), nn.Identity()),
        (nn.ModuleList([np.sin]), nn.ModuleList([np.cos])),
        (nn.MSELoss(), nn.L1Loss()),
        (nn.BatchNorm1d(2, track_running_stats=False), nn.LayerNorm(2)),
        (
            nn.TransformerEncoderLayer(2, 1, 2),
            nn.TransformerEncoderLayer(2, 1, 2, norm_first=True),
        ),
    ],
)
def test_a_file_has_every_setting_of_a_built_in_layer(saved, other, tmp_path):
    nn.save(saved, tmp_path / "model")
    with pytest.raises(ValueError, match="when it was saved"):
        nn.load(other, tmp_path / "model")
    nn.load(other, tmp_path / "model", strict=False)


class Celsius(float):
    pass


def marked(x, value):
    x._mark = value
    return x


@pytest.mark.parametrize(
    "make",
    [
        Celsius,
        lambda n: enum.Flag("Parts", "A B C")(n + 4),
        lambda n: re.compile("a" * n),
        lambda n: defaultdict(lambda: n),
        lambda n: functools.cache(lambda: n),
        lambda n: [np, re][n - 1],
        lambda n: marked(lambda: 0, n),
        lambda n: marked(nn.Parameter(0.0), n),
    ],
)
def test_a_value_of_any_kind_is_compared(make, tmp_path):
    class Holding(nn.Module):
        def __init__(self, n):
            self.part = make(n)

        def forward(self):
            return self.part._mark

    nn.save(Holding(1), tmp_path / "model")
    nn.load(Holding(1), tmp_path / "model")
    with pytest.raises(ValueError, match=r"part.* when it was saved"):
        nn.load(Holding(2), tmp_path / "model")


def test_the_rate_of_dropout_may_differ(move):
    model, new = (nn.TransformerEncoderLayer(2, 1, 2, dropout=p) for p in (0.5, 0))
    assert move(model, new).eval()(X).tolist() == model.eval()(X).tolist()
    assert move(new, model).dropout.p == 0.5


class Summing(nn.Module):
    def __init__(self):
        self.weight, self.terms = nn.Parameter(1.0), []

    def forward(self, x):
        return x * self.weight + sum(self.terms)


@pytest.mark.parametrize(
    "average",
    [lambda a, b: 0.999 * a + 0.001 * b, lambda *x: np.mean(x, 0), lambda *x: sum(x) / 2],
)
@pytest.mark.parametrize("terms", [[], [2.0], [2.0, 3.0]])
def test_lists_that_differ_have_no_average(average, terms):
    first, second, new = Summing(), Summing(), Summing()
    first.terms, second.terms, second.weight.data = [1.0], terms, 3.0
    a, b = dict(first.state_dict()), dict(second.state_dict())
    with pytest.warns(UserWarning, match="terms .* no average"):
        new.load_state_dict({name: average(a[name], b[name]) for name in a})
    assert new(1.0).item() == average(1.0, 3.0)
    new.load_state_dict({name: average(x, x) for name, x in a.items()})
    assert new.terms == [1.0]


def test_a_list_that_two_layers_share_stays_one(move):
    model, new = (nn.Sequential(Summing(), Summing()) for _ in "ab")
    for each in (model, new):
        each[1].terms = each[0].terms
    model[0].terms.append(1.0)
    assert move(model, new)[0].terms is new[1].terms == [1.0]


def test_what_was_made_on_first_use_goes_when_an_earlier_state_comes_back(move):
    class Lazy(nn.Linear):
        def forward(self, x):
            if not hasattr(self, "mean"):
                self.mean = x.mean(0)
            return super().forward(x - self.mean)

    model, new = Lazy(2, 2), Lazy(2, 2)
    new(-X)
    assert move(model, new)(X).tolist() == model(X).tolist()


def test_labels_go_with_the_weights(move, tmp_path):
    model, new = nn.Linear(2, 2), nn.Linear(2, 2)
    nn.save(model, tmp_path / "unlabelled")
    model.classes_ = np.array(["cat", "dog"])
    assert nn.predict(move(model, new), X).tolist() == nn.predict(model, X).tolist()
    nn.load(new, tmp_path / "unlabelled")
    assert nn.predict(new, X).dtype.kind == "i"


def test_a_partial_load_names_what_it_passed_over():
    model, new = nn.MLP([2, 3, 1]), nn.MLP([2, 3])
    assert new.load_state_dict(model.state_dict(), strict=False) == ([], ["2.weight", "2.bias"])
    assert new(X).tolist() == model[0](X).tolist()
    assert model.load_state_dict(new.state_dict(), False).missing_keys == ["2.weight", "2.bias"]


@pytest.mark.filterwarnings("error")
def test_the_items_of_a_state_dict_are_ordinary_arrays():
    state = Grid(X).state_dict()
    weight = state["layer.weight"]
    assert type(weight * 2) is np.ndarray and type(weight.sum()) is np.float64
    assert (ti.Tensor(X) * weight).tolist() == (X * weight).tolist()

    def loss(state):
        return (state["layer.weight"] ** 2).sum()

    for gradient in (ti.grad(loss), ti.jit(ti.grad(loss), backend="numpy")):
        assert gradient(state)["layer.weight"].tolist() == (2 * weight).tolist()


def test_a_cached_method_follows_a_load(move):
    class Caching(nn.Linear):
        @functools.cache  # noqa: B019
        def total(self):
            return self.weight.sum().item()

    model, new = Caching(2, 2), Caching(2, 2)
    assert new.total() != model.total()
    assert move(model, new).total() == model.total()


def decorated(f):
    return functools.wraps(f)(lambda *args: f(*args))


class Wrapper:
    def __init__(self, f):
        self.f = f

    def __call__(self, x):
        return self.f(x)


def with_a_cache(model, layer):
    cached = functools.cache(lambda _: layer(X))
    return lambda x: cached(str(layer.bias.tolist()) + str(len(x)))


def as_a_method(model, layer):
    layer.method = MethodType(lambda self, x: self(x) + model.layer.bias, layer)
    return functools.partial(layer.method)


@pytest.mark.parametrize(
    "make",
    [
        lambda model, layer: ti.vmap(layer.forward),
        lambda model, layer: ti.vmap(layer),
        lambda model, layer: ti.vmap(Wrapper(layer.forward)),
        lambda model, layer: ti.vmap(nn.Sequential(layer, nn.Tanh())),
        lambda model, layer: ti.jit(ti.vmap(layer.forward), backend="numpy"),
        lambda model, layer: ti.vmap(ti.jit(layer.forward, backend="numpy")),
        lambda model, layer: ti.elementwise_grad(layer.forward),
        lambda model, layer: ti.vmap(ti.jacobian(functools.partial(layer.forward))),
        lambda model, layer: decorated(decorated(layer.forward)),
        lambda model, layer: ti.no_grad()(layer.forward),
        lambda model, layer: lambda x, f=layer.forward: f(x),
        lambda model, layer: (lambda parts: lambda x: parts[0]["a"](x))([{"a": layer}]),
        lambda model, layer: (lambda weak: lambda x: weak().layer(x))(weakref.ref(model)),
        with_a_cache,
        as_a_method,
        lambda model, layer: lambda x: model.layer(x),
        lambda model, layer: nn.Sequential(lambda x: x + layer(x)),
        lambda model, layer: lambda x, w=layer.weight: x @ w,
        lambda model, layer: (lambda inner: lambda x: inner(x))(lambda x: layer(x)),
        lambda model, layer: functools.partial(lambda k, x: k * layer(x), 2),
        lambda model, layer: functools.partial(lambda x, f: f(x), f=lambda x: layer(x)),
        lambda model, layer: functools.partial(ti.jit(lambda x: layer(x), backend="numpy")),
        lambda model, layer: ti.jit(lambda x: layer(x), backend="numpy"),
        lambda model, layer: (
            layer.register_forward_hook(lambda *x: x[2] + layer.bias) and layer.__call__
        ),
    ],
)
def test_the_functions_of_a_deep_copy_use_the_copy(make):
    model = nn.Module()
    model.layer = nn.Linear(2, 2)
    model.call = make(model, model.layer)
    before, best = model.call(X).tolist(), copy.deepcopy(model)
    for weight in model.parameters():
        weight.data += 1
    assert best.call(X).tolist() == before != model.call(X).tolist()
    best.load_state_dict(model.state_dict())
    assert best.call(X).tolist() == model.call(X).tolist()


def test_a_deep_copy_shares_a_log_and_the_trainer():
    layer, log = nn.Linear(2, 2), []
    trainer = SimpleNamespace(model=layer, scale=1)
    layer.register_forward_hook(lambda module, x, y: log.append((layer, y)) or y * trainer.scale)
    layer(X)
    twin, trainer.scale = copy.deepcopy(layer), 0
    assert not twin(X).numpy().any() and [x for x, _ in log] == [layer, twin]


def test_a_count_can_be_averaged_in_place_or_left_out():
    class Counting(nn.Module):
        def __init__(self):
            self.calls = 0

        def forward(self):
            self.calls += 1

    model, new = Counting(), Counting()
    model(), model()
    state = model.state_dict()
    state["calls"] *= 0.5
    new.load_state_dict(state)
    del state["calls"]
    new.load_state_dict(state)
    assert new.calls == 1 and type(new.calls) is int


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, ROUTES["pickle"]])
def test_a_copy_of_a_parameter_keeps_what_was_set_on_it(clone):
    weight = nn.Parameter([1.0])
    weight.no_decay = True
    assert clone(weight).no_decay


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("part", [lambda a: a, lambda a: a.T, lambda a: a[::-1, 1]])
def test_in_a_deep_copy_an_array_still_shows_the_weight(part, order):
    model = nn.Module()
    model.weight = nn.Parameter(np.array(X, order=order))
    model.shown = part(model.weight.data)
    twin = copy.deepcopy(model)
    twin.weight.data[...] = 2 * X
    assert twin.shown.tolist() == part(2 * X).tolist()
    assert model.shown.tolist() == part(X).tolist()


def test_another_librarys_function_of_the_same_name_is_told_apart_in_a_file(tmp_path):
    ours, theirs = nn.Module(), nn.Module()
    ours.last = nn.Sequential(ti.softmax)
    theirs.last = nn.Sequential(pytest.importorskip("scipy.special").softmax)
    ours.w, theirs.w = nn.Parameter(1.0), nn.Parameter(1.0)
    for saved, loading in (ours, theirs), (theirs, ours):
        nn.save(saved, tmp_path / "model")
        with pytest.raises(ValueError, match="softmax"):
            nn.load(loading, tmp_path / "model")


def test_a_function_in_another_file_is_followed(move):
    utils = ModuleType("utils")
    exec("def scaled(model, x): return (x - MEAN) * model.k", vars(utils))
    utils.MEAN = np.zeros(2)

    class Scaled(nn.Module):
        def __init__(self, k):
            self.layer, self.k = nn.Linear(2, 1), k

        def forward(self):
            return self.layer(utils.scaled(self, X))

    model = Scaled(2)
    assert (move(model, Scaled(2))() == model()).all()
    with pytest.raises(ValueError, match="k is 3"):
        move(model, Scaled(3))
    state, utils.MEAN = model.state_dict(), np.ones(2)
    with pytest.raises(ValueError, match="MEAN"):
        Scaled(2).load_state_dict(state)


@pytest.mark.parametrize("wrap", [lambda method: method, ti.jit])
def test_a_forward_that_was_chosen_is_compared(move, wrap):
    class Chosen(nn.Module):
        def __init__(self, is_residual):
            self.layer = nn.Linear(2, 2)
            self.forward = wrap(self.residual if is_residual else self.plain)

        def residual(self, x):
            return x + self.layer(x)

        def plain(self, x):
            return self.layer(x)

    model = Chosen(True)
    assert (move(model, Chosen(True))(X) == model(X)).all()
    with pytest.raises(ValueError, match="forward is"):
        move(model, Chosen(False))


def test_an_optional_attribute_of_a_layer_is_compared(move):
    class Pruned(nn.Module):
        def __init__(self):
            self.layer = nn.Linear(2, 2)

        def forward(self):
            return self.layer(X) * getattr(self.layer, "mask", 1.0)

    (pruned := Pruned()).layer.mask = np.array([0.0, 1.0])
    assert (move(pruned, Pruned())() == pruned()).all()
    with pytest.raises(ValueError, match="mask is set"):
        move(Pruned(), pruned)
