"""What a model's output depends on outside its attributes, and what a load must leave alone."""

import copy
import dataclasses
import functools
import itertools
import pickle
from datetime import date, timedelta
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy

import nn
import tinygrad_it as ti

X = np.random.default_rng(0).normal(size=(5, 2))
SHIFT, SEEN, LAST = np.ones(2), [], {}


@pytest.fixture(params=["file", "dict"])
def state_of(request, tmp_path):
    """Gives a function that loads the state into a model."""

    def saved(model):
        if request.param == "dict":
            state = model.state_dict()
            return lambda new: new.load_state_dict(state)
        nn.save(model, tmp_path / "model")
        return lambda new: nn.load(new, tmp_path / "model")

    return saved


# Classes and globals


@pytest.mark.parametrize("kind", [np.array, ti.Tensor, lambda x: [np.array(x)]])
def test_an_array_in_the_class_comes_back_for_this_model_alone(kind, state_of):
    class Centred(nn.Module):
        mean, unread, rate = kind([1.0, 2.0]), np.ones(3), 0.5

        def forward(self, x):
            return (x - self.mean[0]) * self.rate

    load, expected = state_of(Centred()), Centred()(X).tolist()
    load(same := Centred())
    assert "mean" not in vars(same) and len(same.state_dict()) == 1
    Centred.mean = kind([0.0, 0.0])
    load(new := Centred())
    assert new(X).tolist() == expected and Centred()(X).tolist() == (X / 2).tolist()
    Centred().load_state_dict({})  # as release 0.1.0 saved it


def test_an_array_that_is_read_through_the_class_has_to_be_the_same(state_of):
    class Centred(nn.Module):
        mean = np.ones(2)

        def forward(self, x):
            return x - type(self).mean

    load = state_of(Centred())
    load(Centred())
    Centred.mean = np.zeros(2)
    with pytest.raises(ValueError, match="global 'mean'"):
        load(Centred())


def shifted(x):
    return x + SHIFT


class Shifting(nn.Module):
    def __init__(self):
        self.layer = nn.Linear(2, 2)

    def forward(self, x):
        SEEN.append(x)
        LAST["input"] = x
        return shifted(self.layer(x)).reshape(X.shape[1], -1)


def test_a_global_array_has_to_be_the_same(state_of, monkeypatch):
    load, new = state_of(Shifting()), Shifting()
    new(X)
    monkeypatch.setitem(globals(), "X", np.ones((3, 2)))
    monkeypatch.setitem(globals(), "SHIFT", SHIFT + 1e-15)  # as on another machine
    load(new)
    monkeypatch.setitem(globals(), "SHIFT", np.array([1, 1.001]))
    with pytest.raises(ValueError, match="global 'SHIFT'"):
        load(new)
    new.not_saved = ["SHIFT"]
    load(new)


CONFIG = SimpleNamespace(mean=np.ones(2), data=np.ones(3))


def test_so_has_an_array_in_a_global_record(state_of, monkeypatch):
    class Centred(nn.Module):
        def forward(self, x):
            return x - CONFIG.mean

    load = state_of(Centred())
    monkeypatch.setattr(CONFIG, "data", np.zeros(3))
    load(Centred())
    monkeypatch.setattr(CONFIG, "mean", np.zeros(2))
    with pytest.raises(ValueError, match="global 'mean'"):
        load(Centred())


class Scaler:
    def __init__(self, mean):
        self.mean, self.made = mean, object()

    def transform(self, x):
        return x - self.mean


def fitted(n):
    return pytest.importorskip("sklearn.preprocessing").StandardScaler().fit(X * n)


def series(values, index):
    return pytest.importorskip("pandas").Series(values, list(index))


@pytest.mark.parametrize(
    ("make", "use"),
    [
        (fitted, lambda x: SHIFT.transform(x)),
        (lambda n: fitted(n).transform, lambda x: SHIFT(x)),
        (lambda n: series([1.0, n], "ab"), lambda x: x - SHIFT.to_numpy()),
        (lambda n: series([1.0, 2], "abc"[n - 1 :][:2]), lambda x: x - SHIFT["b"]),
        (lambda n: times(np.full(2, n)), lambda x: SHIFT(x)),
        (lambda n: ti.vmap(times(np.full(2, n))), lambda x: SHIFT(x)),
        (lambda n: functools.partial(scaled, by=np.full(2, n)), lambda x: SHIFT(x)),
        (lambda n: Scaler(np.full(2, n)), lambda x: SHIFT.transform(x)),
        (lambda n: Scaler(n / 2), lambda x: SHIFT.transform(x)),
        (lambda n: np.mean([n]), lambda x: x - SHIFT),
        (lambda n: [0.5, n / 2], lambda x: x - SHIFT),
        (lambda n: {"mean": n / 2, "lr": np.random.rand()}, lambda x: x - SHIFT["mean"]),
        (lambda n: {"a": n - 1, "b": 2 - n}, lambda x, word="a": x[SHIFT[word]]),
    ],
)
@pytest.mark.parametrize("through", [lambda f: f, ti.jit, ti.grad])
def test_so_has_the_data_in_any_global(make, use, through, state_of, monkeypatch):
    monkeypatch.setitem(globals(), "SHIFT", make(1))
    load = state_of(Holding(lambda: through(use)))
    monkeypatch.setitem(globals(), "SHIFT", make(1))
    load(Holding(lambda: through(use)))
    monkeypatch.setitem(globals(), "SHIFT", make(2))
    with pytest.raises(ValueError, match="global 'SHIFT'"):
        load(Holding(lambda: through(use)))


def test_a_model_goes_back_to_its_own_state_whatever_its_globals_are(monkeypatch):
    state = (model := Shifting()).state_dict()
    monkeypatch.setitem(globals(), "SHIFT", np.zeros(2))
    model.layer.bias.data += 1
    model.load_state_dict(state)
    assert not model.layer.bias.data.any()


def step(model, optimizer, x=X):
    optimizer.zero_grad()
    (model(x) ** 2).sum().backward()
    optimizer.step()


@pytest.mark.parametrize("kind", [nn.Parameter, ti.Tensor])
def test_a_global_weight_is_trained_and_saved_or_refused(kind, monkeypatch, tmp_path):
    monkeypatch.setitem(globals(), "SHIFT", kind(np.ones(2), requires_grad=True))
    model, options = Shifting(), {"loss": lambda y, _: y.sum(), "epochs": 1, "batch_size": 5}
    if kind is nn.Parameter:  # a plain Tensor may be an input
        with pytest.raises(ValueError, match="neither trained nor saved"):
            nn.fit(model, X, X, optimizer=nn.SGD(model.parameters()), progress=False, **options)
    step(model, optimizer := nn.SGD([*model.parameters(), SHIFT]))
    assert (SHIFT != 1).all()
    with pytest.raises(TypeError, match=r"'SHIFT'.*not be saved"):
        nn.save(model, tmp_path / "model")
    model.shift = SHIFT
    nn.save(model, tmp_path / "model", optimizer)


TEACHER = nn.Sequential(nn.Linear(2, 2), nn.Dropout(0.5))


def test_a_global_teacher_is_no_obstacle(state_of):
    class Student(nn.Linear):
        def forward(self, x):
            return super().forward(x) - TEACHER(x).detach()

    TEACHER(X).sum().backward()
    step(model := Student(2, 2), nn.SGD(model.parameters()))
    load = state_of(model)
    TEACHER.train()(X), TEACHER.eval()
    load(new := Student(2, 2))
    assert new(X).tolist() == model(X).tolist()


# Functions


def scaled(x, by=1):
    return x * by


def times(by):
    def scale(x):
        return x * by

    return scale


class Holding(nn.Module):
    def __init__(self, make):
        self.part = make()

    def forward(self, x):
        return self.part(x)


@pytest.mark.parametrize("hold", [Holding, lambda make: nn.Sequential(nn.Linear(2, 2), make())])
@pytest.mark.parametrize(
    ("make", "other"),
    [
        (lambda: lambda x: x * 2, lambda: lambda x: x * 3),
        (lambda: lambda x: x * 2, lambda: lambda x: x + 2),
        (lambda: lambda x: np.sin(x) - x, lambda: lambda x: x - np.sin(x)),
        (lambda: lambda x, k=1: x * k, lambda: lambda x, k=2: x * k),
        (lambda: functools.partial(scaled, by=2), lambda: functools.partial(scaled, by=3)),
        (lambda: functools.partial(np.add, 2), lambda: functools.partial(np.add, 3)),
        (lambda: times(2), lambda: times(3)),
    ],
)
def test_functions_are_told_apart(hold, make, other, state_of):
    load = state_of(hold(make))
    load(hold(make))
    with pytest.raises(ValueError, match="when it was saved"):
        load(hold(other))


def test_a_lambda_is_the_same_wherever_it_was_written():
    state = Holding(lambda: lambda x: np.sin(x) * 2).state_dict()
    Holding(eval("lambda: lambda h: np.sin(h) * 2")).load_state_dict(state)
    fixed = state.notes.fixed
    fixed["part"] = fixed["part"].partition("[")[0] + "[cpython-399:01234567]"
    Holding(lambda: lambda x: np.sin(x) * 2).load_state_dict(state)
    with pytest.raises(ValueError, match="when it was saved"):
        Holding(lambda: lambda x: np.cos(x) * 2).load_state_dict(state)


# The user's own objects


class Run:
    def __init__(self, **fields):
        vars(self).update(fields)

    def advance(self):
        self.epoch += 1
        self.order = self.order[::-1]


class Tracked(nn.Module):
    def __init__(self, run):
        self.run = run

    def forward(self, x):
        return x * self.run.scale


@pytest.mark.parametrize("kind", [Run, SimpleNamespace])
def test_a_load_does_not_rewind_an_object_that_the_model_was_given(kind, state_of):
    run = kind(epoch=0, order=[0, 1], scale=1.0, data=ti.Tensor(X))
    model = Tracked(run)
    Run.advance(run)
    run.scale = 2.0
    load = state_of(model)
    Run.advance(run)
    other = kind(order=[0, 1, 2], scale=2.0, data=ti.Tensor(X))
    for each in (model, Tracked(run), Tracked(other)):
        load(each)
        each.run.scale = 3.0
        with pytest.raises(ValueError, match=r"run\.scale is 3\.0 in the model, but was 2\.0"):
            load(each)
        assert each(1.0) == 3
        each.run.scale = 2.0
    assert (run.epoch, run.order) == (2, [0, 1])
    assert not hasattr(other, "epoch") and len(other.order) == 3


@pytest.mark.parametrize("kind", [np.array, ti.Tensor])
def test_nor_does_it_fill_one_with_numbers_that_forward_reads(kind):
    state = Tracked(Run(scale=kind([1.0]))).state_dict()
    for route in (state, {name: x + 0 for name, x in state.items()}):
        Tracked(Run(scale=kind([1.0]))).load_state_dict(route)
        with pytest.raises(ValueError, match="was given"):
            (new := Tracked(Run(scale=kind([2.0])))).load_state_dict(route)
        new.load_state_dict(route, strict=False)
        assert new(1.0).item() == 2


def test_an_object_with_weights_is_handed_over(state_of):
    model, new = (Tracked(Run(scale=n, layer=nn.Linear(2, 2))) for n in (1.0, 1.0))
    model.run.scale = 2.0
    state_of(model)(new)
    assert new(1.0) == 2 and (new.run.layer.weight == model.run.layer.weight).all()


@pytest.mark.parametrize("frozen", [False, True])
def test_a_dataclass_may_differ_in_a_field_that_forward_does_not_read(frozen, state_of):
    @dataclasses.dataclass(frozen=frozen)
    class Config:
        scale: float
        lr: float

        def __post_init__(self):
            assert self.lr > 0

    load = state_of(Tracked(Config(2, 0.1)))
    load(new := Tracked(Config(2, 0.5)))
    assert new.run == Config(2, 0.5)
    with pytest.raises(ValueError, match="scale is 3"):
        load(Tracked(Config(3, 0.1)))


class Configured(nn.Module):
    def __init__(self, config, batch_size=1, verbose=False):
        self.config, self.batch_size, self.verbose = config, batch_size, verbose

    def start(self):
        return np.zeros(self.batch_size) + self.config["epochs"]

    def forward(self, x):
        if self.verbose:
            print(x)
        config = self.config
        return x * config["scale"] + self.config.get("shift", 0)


@pytest.mark.parametrize("more", [{}, {"activation": np.sin}])
def test_only_the_settings_that_forward_reads_are_compared(more, state_of):
    model = Configured({"scale": 2, "lr": 0.1, "epochs": 3, "data": {"rows": 5}} | more, 8, True)
    model.config["lr"] = 0.5
    load = state_of(model)
    load(new := Configured(config := {"epochs": 9, "scale": 2, "data": {"rows": 6}} | more))
    assert new.config is config and config == {"epochs": 9, "scale": 2, "data": {"rows": 6}} | more
    assert (new.batch_size, new.verbose) == (1, False)
    for change in ({"scale": 3}, {"shift": 1}):
        with pytest.raises(ValueError, match=r"config.* when it was saved"):
            load(Configured(config | change))


def through_a_variable(self):
    config = self.config
    return config["scale"] * max(config.values())


@pytest.mark.parametrize(
    "read",
    [
        lambda self, key="lr": self.config[key],
        lambda self, key="r": self.config.get("l" + key),
        lambda self, key=0: self.config["scale" if key else "lr"],
        through_a_variable,
        lambda self: sum(self.config.values()),
        lambda self: dict(**self.config),
        lambda self: vars(self)["config"]["lr"],
    ],
)
def test_a_dict_that_is_read_in_another_way_is_compared_whole(read, state_of):
    Reading = type("Reading", (Configured,), {"forward": read, "__module__": __name__})
    with pytest.raises(ValueError, match="config is"):
        state_of(Reading({"scale": 2, "lr": 0.1}))(Reading({"scale": 2, "lr": 0.2}))


def test_an_agent_that_goes_back_keeps_its_experience_and_a_new_one_gets_it(state_of):
    class Agent(nn.Linear):
        def __init__(self):
            super().__init__(2, 2)
            self.epsilon, self.replay, self.ring = 1.0, [], Run(rows=np.zeros(2), at=0)

        def act(self):
            self.epsilon /= 2
            self.replay = [*self.replay[-1:], (X, self.epsilon)]
            self.ring.rows[self.ring.at], self.ring.at = 1, self.ring.at + 1
            self.bias.data += 1

    (agent := Agent()).act()
    load = state_of(agent)
    agent.act()
    for each, steps in ((agent, 2), (Agent(), 1)):
        load(each)
        assert each.bias.tolist() == [1, 1] and each.epsilon == 0.5**steps
        assert len(each.replay) == each.ring.at == each.ring.rows.sum() == steps


def test_an_object_that_the_model_made_is_its_state(state_of):
    class Owning(nn.Module):
        def __init__(self):
            self.scaler = Run(mean=np.zeros(2), count=0)

        def forward(self, x):
            return x - self.scaler.mean

    load = state_of(model := Owning())
    model.scaler.mean += 1
    model.scaler.count += 1
    load(model)
    assert not model.scaler.mean.any() and model.scaler.count == 0


# Copies of a state dict


class Counting(nn.Module):
    def __init__(self, size=2):
        self.layer, self.size, self.root = nn.Linear(2, 2), size, size**0.5
        self.shift = np.random.default_rng().normal()
        self.calls, self.terms, self.stats = 0, [], {"n": 0, "sum": np.zeros(2)}
        self.record, self.mode, self.scale = SimpleNamespace(top=0.0), "cold", None

    def learn(self, x):
        self.calls += 1
        self.terms.append(float(x.mean()))
        self.stats["n"] += 1
        self.stats["sum"] += x.sum(0)
        self.record.top, self.mode, self.scale = float(x.max()), "warmer", 2.5

    def forward(self, x):
        numbers = len(range(self.calls)) + sum(self.terms) + self.record.top + len(self.mode)
        mean = self.stats["sum"] / (self.stats["n"] + 1)
        return self.layer(x - mean) * (self.scale or 1) / self.root + self.shift + numbers


@pytest.mark.parametrize(
    "copied",
    [
        lambda state: {name: array.copy() for name, array in state.items()},
        lambda state: {name: np.mean([x, x], 0) for name, x in state.items()},
        lambda state: safetensors.numpy.load(safetensors.numpy.save(dict(state))),
    ],
)
def test_a_copy_of_the_items_loses_no_python_data(copied):
    model, new = Counting(), Counting()
    assert {"calls", "shift"} <= model.state_dict().keys() - {"size", "root"}
    model.learn(X)
    new.load_state_dict(copied(model.state_dict()))
    assert new(X).tolist() == model(X).tolist() and type(new.shift) is float


def test_arithmetic_that_spoils_text_is_reported_and_a_log_is_no_obstacle():
    class Logging(nn.Linear):
        def forward(self, x):
            self.log.append(len(x))
            self.history["rows"].append(len(x))

    logging, model = Logging(2, 2), Counting()
    logging.log, logging.history = [1], {"rows": [1]}
    assert list(logging.state_dict()) == ["weight", "bias"]
    model.learn(X)
    with pytest.warns(UserWarning, match="has no average"):
        model.load_state_dict({name: np.asarray(x) / 2 for name, x in model.state_dict().items()})


def test_a_number_in_a_state_dict_can_be_edited():
    state = (model := Counting()).state_dict()
    assert not {"size", "root"} & state.keys()
    state["calls"] = 7
    model.load_state_dict(state)
    assert model.calls == 7


# Weights that are newer than the optimizer


class Net(nn.Module):
    def __init__(self):
        self.blocks, self.head = [nn.Linear(2, 2)], nn.Linear(2, 2)
        self.spare = nn.Linear(3, 3)

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return self.head(x)


@pytest.mark.parametrize("compile", [lambda f: f, ti.jit])
@pytest.mark.parametrize(
    "change",
    [
        lambda m, old: setattr(m.head, "weight", nn.Parameter(np.eye(2))),
        lambda m, old: setattr(m, "head", nn.Linear(2, 5)),
        lambda m, old: setattr(m, "head", old),
        lambda m, old: m.blocks.__setitem__(0, old),
        lambda m, old: m.blocks.append(nn.Linear(2, 2)),
    ],
)
def test_a_step_refuses_a_weight_that_has_taken_anothers_place(change, compile):
    model, old = Net(), nn.Linear(2, 2)
    optimizer = nn.SGD(model.parameters())
    take = compile(lambda x: step(model, optimizer, x))
    take(X), take(X)
    change(model, old)
    take(X)  # after which it might yet have been updated by hand
    before = model.state_dict()
    with pytest.raises(ValueError, match=r"the model's (head|blocks).*Create the optimizer"):
        take(X)
    assert all((x == before[name]).all() for name, x in model.state_dict().items())


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_so_does_a_step_of_a_copy_or_of_one_layer(copied):
    model = Net()
    for each, optimizer in (
        copied((model, nn.SGD(model.parameters()))),
        (model, nn.SGD(model.head.parameters())),
    ):
        each.head = nn.Linear(2, 2)
        step(each, optimizer)
        with pytest.raises(ValueError, match=r"head\.weight was added, replaced"):
            step(each, optimizer)


def test_a_step_may_train_a_part_on_purpose():
    model = Net()
    optimizer = nn.SGD(model.head.parameters())
    model.spare, judge = nn.Linear(2, 2), nn.Linear(2, 1)  # one is not used, and one is no part
    model.blocks.append(nn.Linear(2, 2))
    other = nn.SGD(model.blocks[1].parameters())
    before = model.head.weight.numpy()
    step(nn.Sequential(model, judge), optimizer)
    other.step()
    assert (model.head.weight != before).all()


# Functions, and values that are no plain numbers


class Using(nn.Module):
    def __init__(self, held=None):
        self.layer, self.held = nn.Linear(2, 2, rng=0), held

    def forward(self, x):
        return self.layer(self.held(x) if callable(self.held) else x)


@pytest.mark.parametrize(
    "value", [range(1, 9, 2), Fraction(1, 3), date(2020, 1, 9), timedelta(2, 3)]
)
def test_pythons_other_values_come_back(value, state_of):
    model, new = Using(), Using()
    model.held = value
    state_of(model)(new)
    assert new.held == value


@pytest.mark.parametrize(
    ("built", "saved"), [(None, np.sin), (np.sin, None), (SimpleNamespace(scale=2.0), None)]
)
def test_a_part_that_was_switched_on_or_off_is_not_passed_over(built, saved, state_of):
    model = Using(built)
    model.held = saved
    load = state_of(model)
    with pytest.raises(ValueError, match="Build it as it was saved"):
        load(Using(built))


def test_an_array_comes_back_for_the_function_that_holds_it_too(state_of):
    class Scaled(Using):
        def __init__(self, seed):
            self.layer, self.scale = nn.Linear(2, 2), np.random.default_rng(seed).random(2)
            self.held = functools.partial(np.multiply, self.scale)

    state_of(model := Scaled(0))(new := Scaled(1))
    assert new(X).tolist() == model(X).tolist()


@pytest.mark.parametrize("kind", [list, lambda words: {w: i for i, w in enumerate(words)}])
def test_a_vocabulary_in_another_order_is_refused(kind, state_of):
    load = state_of(Using(kind("abc")))
    load(Using(kind("abc")))
    with pytest.raises(ValueError, match=r"held is .* but was"):
        load(Using(kind("cab")))


def test_a_layer_of_the_function_around_the_class_is_not_lost(tmp_path):
    outer = nn.Linear(2, 2)

    class Inner(Using):
        def forward(self, x):
            return outer(self.layer(x))

    with pytest.raises(TypeError, match="trainable 'outer'"):
        nn.save(Inner(), tmp_path / "model")


def test_a_layer_that_is_a_key_is_not_lost():
    with pytest.raises(TypeError, match="a dict's keys"):
        Using({nn.Linear(2, 2): 0.5}).parameters()


def test_a_list_that_was_filled_at_random_is_among_the_items():
    class Shuffled(Using):
        def __init__(self, seed):
            self.held = list(range(9))
            np.random.default_rng(seed).shuffle(self.held)

    (new := Shuffled(1)).load_state_dict(dict((model := Shuffled(0)).state_dict()))
    assert new.held == model.held


def test_a_copy_of_the_items_tells_a_function_that_was_drawn_or_replaced():
    class Drawn(Using):
        def __init__(self, seed):
            self.held = times(np.random.default_rng(seed).random())

    replaced, usual = Using(np.tanh), Using(np.tanh)
    replaced.held = np.sin
    assert list(usual.state_dict()) == ["layer.weight", "layer.bias"]
    for model, same, other in ((Drawn(0), Drawn(0), Drawn(1)), (replaced, Using(np.sin), usual)):
        same.load_state_dict(items := dict(model.state_dict()))
        with pytest.raises(ValueError, match="when it was saved"):
            other.load_state_dict(items)


def test_a_literal_that_was_chosen_at_random_is_state(state_of):
    class Signed(Using):
        def __init__(self, seed):
            rng = np.random.default_rng(seed)
            self.short = 1.5 if rng.random() < 0.5 else -1.5
            if rng.random() < 0.5:
                self.long = 0.25
            else:
                self.long = 0.75
            if not isinstance(seed, int):
                raise TypeError
            self.rate = 0.125

    model, new = Signed(0), Signed(8)
    assert model._built["rate"].is_given
    assert model.short != new.short and model.long != new.long
    state_of(model)(new)
    assert (new.short, new.long) == (model.short, model.long)


class Table(dict):
    pass


@pytest.mark.parametrize("make", [Table, lambda: nn.Parameter(1.0)])
@pytest.mark.parametrize("kind", [float, np.atleast_1d, str])
def test_an_attribute_of_a_weight_or_a_dict_has_to_be_the_same(make, kind, state_of):
    class Scaled(Using):
        def __init__(self, scale):
            super().__init__(make())
            self.held.scale, self.held.unread = kind(scale), np.random.default_rng().random()

        def forward(self, x):
            return self.layer(x) * self.held.scale

    load = state_of(Scaled(2))
    load(Scaled(2))
    with pytest.raises(ValueError, match=r"held\.scale is .* when it was saved"):
        load(Scaled(3))


@pytest.mark.parametrize("kind", [np.random.SeedSequence, np.random.PCG64])
def test_a_seed_has_to_be_the_same(kind, state_of):
    class Seeded(Using):
        def __init__(self, seed=None):
            self.held = kind(seed)

    state_of(Seeded(1))(Seeded(1))
    with pytest.raises(ValueError, match="when it was saved"):
        state_of(Seeded())(Seeded())


@pytest.mark.parametrize("kind", [iter, itertools.cycle])
def test_an_iterator_that_forward_reads_is_not_lost(kind, state_of):
    next((model := Using(kind([1, 2]))).held)
    with pytest.raises((TypeError, ValueError), match=r"held.*not_saved"):
        state_of(model)(Using(kind([1, 2])))
