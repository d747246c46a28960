"""A model holds more than its state: leftovers, logs and settings. They must not get in the way."""

import copy
import enum
import random
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

import nn
import tinygrad_it as ti
from nn.state import loading

X = np.random.default_rng(0).normal(size=(5, 2))


def copied(model):
    return {name: array.copy() for name, array in model.state_dict().items()}


def fit(model, optimizer):
    settings = {"epochs": 1, "batch_size": 3, "rng": 0, "progress": False}
    nn.fit(model, X, X, loss=nn.mse_loss, optimizer=optimizer, **settings)


class Leaving(nn.Module):
    def __init__(self):
        self.layer, self.seen = nn.Linear(2, 2), None

    def forward(self, x):
        self.seen, self.hidden = x, self.layer(x)
        return self.hidden


def test_what_forward_leaves_behind_is_no_state():
    model, new = Leaving(), Leaving()
    with ti.no_grad():
        model(X)
    assert list(model.state_dict()) == ["layer.weight", "layer.bias"]
    new.load_state_dict(copied(model))
    new(X[:2])
    new.load_state_dict(copied(model) | {"hidden": X})  # as release 0.1.0 saved a constant
    assert new(X).tolist() == model(X).tolist()


def test_what_forward_assigns_only_sometimes_is_state():
    class Starting(nn.Module):
        def forward(self, x):
            if not hasattr(self, "started"):
                self.started, self.mean = True, x.mean(0)
            return x - self.mean

    model, new = Starting(), Starting()
    model(X)
    new.load_state_dict(model.state_dict())
    assert new(2 * X).tolist() == model(2 * X).tolist()


def test_a_plain_copy_restores_an_array_that_has_since_changed_its_shape():
    class Recalling(Leaving):
        def recall(self):
            return self.seen

    model = Recalling()
    model(X)
    best = copied(model)
    model(X[:2])
    model.load_state_dict(best)
    assert model.recall().tolist() == X.tolist()


def test_going_back_to_its_best_weights_keeps_a_models_history():
    class Stopping(nn.Module):
        def __init__(self):
            self.weight, self.best, self.history = nn.Parameter(0.0), None, {"loss": []}

        def run(self):
            for epoch in range(9):
                self.weight.data += 1
                self.history["loss"].append(np.float64(epoch))
                self.best = self.state_dict() if epoch < 4 else self.best
            self.load_state_dict(self.best)
            return self.history

    model, new = Stopping(), Stopping()
    assert model.run() == {"loss": list(range(9))} and model.weight.item() == 4
    assert not any(name.startswith("best") for name in model.best)
    new.load_state_dict(model.state_dict())
    assert new.history == model.history


def test_a_list_that_forward_reads_is_taken_back():
    class Summing(nn.Module):
        def forward(self, x):
            return x + self.total()

        def total(self):
            return sum(self.terms)

    model = Summing()
    model.terms = [1.0]
    state = model.state_dict()
    model.terms.append(2.0)
    model.load_state_dict(state)
    assert model(0.0) == 1


def test_numbers_and_text_that_follow_from_other_arguments():
    class Stepping(nn.Module):
        def __init__(self, steps, name="a", seed=0, lr=0.1):
            self.name, self.file = name, f"{name}.safetensors"
            self.dt = 1 / steps
            self.shift = random.Random(seed).random()

        def forward(self, x):
            return x * self.dt + self.shift

    with pytest.raises(ValueError, match=r"dt is 0\.01 in the model"):
        Stepping(100).load_state_dict(Stepping(10).state_dict())
    named, seeded = Stepping(10, "b"), Stepping(10, seed=1, lr=0.5)
    for model in (named, seeded):
        model.load_state_dict(Stepping(steps=10).state_dict())
    assert named.file == "b.safetensors" and seeded(1.0) == Stepping(10)(1.0)


def test_an_enum_that_has_changed_comes_back():
    Phase = enum.Enum("Phase", "WARM MAIN")

    class Phased(nn.Module):
        def __init__(self, phase):
            self.phase = phase

        def forward(self, x):
            return x * self.phase.value

    model, new = Phased(Phase.WARM), Phased(Phase.MAIN)
    with pytest.raises(ValueError, match=r"phase is .*MAIN"):
        new.load_state_dict(model.state_dict())
    model.phase, new = Phase.MAIN, Phased(Phase.WARM)
    new.load_state_dict(model.state_dict())
    assert new.phase is Phase.MAIN


def test_a_variable_may_begin_as_a_weight(tmp_path):
    class Recurrent(nn.Module):
        def __init__(self):
            self.start = nn.Parameter(np.zeros(2))
            self.h = self.start

        def forward(self, x):
            self.h = self.start
            self.h = np.tanh(x + self.h)
            return self.h

    model, new = Recurrent(), Recurrent()
    fit(model, nn.SGD(model.parameters(), 0.1))
    nn.save(model, tmp_path / "model")
    nn.load(new, tmp_path / "model")
    assert model.start.data.all() and new(X).tolist() == model(X).tolist()


def test_a_weight_that_is_also_in_a_list_is_no_variable():
    class Listing(nn.Module):
        def __init__(self):
            self.weight = nn.Parameter(1.0)
            self.all = [self.weight]

        def shrink(self):
            self.weight = self.weight * 0.1

    with pytest.raises(TypeError, match="would drop"):
        Listing().shrink()


def test_a_graph_of_objects_is_searched_once():
    class Vertex:
        def __init__(self):
            self.weight = nn.Parameter(random.random())

    model, new = nn.Module(), nn.Module()
    for each in (model, new):
        each.vertices = [Vertex() for _ in range(30)]
        for vertex in each.vertices:
            vertex.neighbours = list(each.vertices)
    new.load_state_dict(model.state_dict())
    assert list(model.state_dict()) == [f"vertices.{i}.weight" for i in range(30)]
    assert new.vertices[29].weight.item() == model.vertices[29].weight.item()


@pytest.mark.parametrize("source", [np.random.RandomState, random.Random])
def test_resuming_restores_other_sources_of_random_numbers(source, tmp_path):
    model, new = Leaving(), Leaving()
    model.noise, new.noise = source(0), source(0)
    model.noise.random()
    nn.save(model, tmp_path / "model", nn.SGD(model.parameters()))
    nn.load(new, tmp_path / "model", nn.SGD(new.parameters()))
    assert new.noise.random() == model.noise.random()


def test_fit_refuses_a_layer_that_forward_throws_away():
    class Forgetting(Leaving):
        def forward(self, x):
            return nn.Linear(2, 2)(self.layer(x))

    model = Forgetting()
    with pytest.raises(ValueError, match="throws it away"):
        fit(model, nn.SGD(model.parameters()))


def test_weights_move_to_a_finer_grid_on_request_unless_the_grid_was_learnt(tmp_path):
    class Integrating(nn.Module):
        def __init__(self, n):
            self.weight, self.grid = nn.Parameter(random.random()), np.linspace(0, 1, n)

        def forward(self):
            return self.weight * self.grid

    coarse, fine = Integrating(3), Integrating(5)
    nn.save(coarse, tmp_path / "model")
    with pytest.raises(ValueError, match="strict=False"):
        nn.load(fine, tmp_path / "model")
    nn.load(fine, tmp_path / "model", strict=False)
    assert fine()[::2].tolist() == coarse().tolist()
    coarse.grid[1] = 0.4
    with pytest.raises(ValueError, match="grid has shape"):
        fine.load_state_dict(coarse.state_dict())


def test_getattr_reads_only_the_names_that_it_can_spell(tmp_path):
    class Looking(nn.Module):
        def forward(self, x, i=0):
            return getattr(self, f"layer{i}")(x) * getattr(self, "scale", 1)

    model = Looking()
    model.table = np.poly1d([1, 2])
    nn.save(model, tmp_path / "model")
    for name in ("scale", "layer0"):
        setattr(model := Looking(), name, np.poly1d([1, 2]))
        with pytest.raises(TypeError, match=name):
            nn.save(model, tmp_path / "model")


def test_a_plain_copy_brings_labels_and_arrays_that_are_made_on_first_use():
    class Lazy(nn.Module):
        def __init__(self):
            self.mean = None

        def forward(self, x):
            if self.mean is None:
                self.mean, self.std = x.mean(0), x.std(0)
            return x if self.mean is None else (x - self.mean) / self.std

    model, new = Lazy(), Lazy()
    model(X)
    model.classes_ = np.array([3, 7])
    new.load_state_dict(copied(model))
    assert new(2 * X).tolist() == model(2 * X).tolist() and new.classes_.tolist() == [3, 7]
    with pytest.raises(ValueError, match="unexpected"):
        new.load_state_dict(copied(model) | {"other": X})


def test_a_loop_that_restores_its_own_model_keeps_its_records():
    class Stopping(nn.Module):
        def __init__(self):
            self.best_loss, self.scale = np.inf, 1.0

        def forward(self, x):
            return x * self.scale

        def search(self):
            for self.scale in (3.0, 2.0, 4.0):
                if self(1.0) < self.best_loss:
                    best, self.best_loss = self.state_dict(), self(1.0)
            self.load_state_dict(best)

    (model := Stopping()).search()
    assert (model.best_loss, model.scale) == (2, 2)


def test_going_back_keeps_the_records_that_a_loop_left_on_the_model(tmp_path):
    model = Leaving()
    model.best, model.history = np.float64(9), [{"epoch": 0, "loss": 3.0}]
    model.register_buffer("count", 1)
    state = model.state_dict()
    nn.save(model, tmp_path / "best")
    model.best, model.count.data = 1.0, 2
    model.history.append({"epoch": 1, "loss": 1.0})
    model.load_state_dict(state)
    assert (model.best, len(model.history), model.count.item()) == (1, 2, 1)
    nn.load(model, tmp_path / "best")
    assert len(model.history) == 2


def test_what_only_saving_training_or_printing_reads_may_differ():
    class Agent(Leaving):
        def __init__(self, name, lr):
            super().__init__()
            self.name, self.file, self.lr = name, Path(name), lr

        def fit(self):
            return self.lr

        def save(self):
            nn.save(self, self.file)

        def configure_optimizers(self):
            return nn.Adam(self.parameters(), self.lr)

        def __str__(self):
            return self.name

    online, target = Agent("online", 0.1), Agent("target", 0.2)
    target.load_state_dict(online.state_dict())
    assert (target.name, target.file, target.lr) == ("target", Path("target"), 0.2)
    assert target(X).tolist() == online(X).tolist()


@pytest.mark.parametrize(
    ("saved", "equal", "other"),
    [
        (np.int64(2), 2, 3),
        (0.5, np.float64(0.5), np.float64(0.6)),
        ((1, 2), [1, 2], [1, 2, 3]),
        (np.array([1, 2]), [1, 2], [2, 1]),
        ({"sizes": (1, 2)}, {"sizes": [1, 2]}, {"shape": (1, 2)}),
    ],
)
def test_a_setting_is_compared_by_its_value(saved, equal, other):
    class Giving(nn.Module):
        def __init__(self, setting):
            self.setting = setting

        def forward(self):
            return self.setting

    Giving(equal).load_state_dict(Giving(saved).state_dict())
    with pytest.raises(ValueError, match="setting is"):
        Giving(other).load_state_dict(Giving(saved).state_dict())


def test_going_back_to_a_copy_shortens_no_log():
    class Plotting(Leaving):
        def plot(self):
            return len(self.history)

    model = Plotting()
    model.history = [(0, 3.0)]
    best = copy.deepcopy(model)
    model.history.append((1, 1.0))
    model.load_state_dict(best.state_dict())
    assert model.plot() == 2


def test_an_interrupted_load_is_finished(monkeypatch):
    model, new, fill, calls = Leaving(), Leaving(), loading._fill, []
    model.layer.bias.data += 1

    def interrupted(*arguments):
        calls.append(fill(*arguments))
        if len(calls) == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(loading, "_fill", interrupted)
    with pytest.raises(KeyboardInterrupt):
        new.load_state_dict(model.state_dict())
    assert new(X).tolist() == model(X).tolist()


def test_a_function_that_is_looked_up_by_name_reads_no_attribute():
    class Naming(nn.Module):
        def __init__(self, name, lr):
            self.name, self.lr = name, lr

        def forward(self, x):
            return getattr(np, self.name)(x)

    Naming("sin", 0.1).load_state_dict(state := Naming("sin", 0.2).state_dict())
    with pytest.raises(ValueError, match="name is 'cos'"):
        Naming("cos", 0.2).load_state_dict(state)


def test_a_table_that_is_only_plotted_is_no_obstacle(tmp_path):
    class Plotting(Leaving):
        def show(self):
            self.history.plot()

    (model := Plotting()).history = pytest.importorskip("pandas").DataFrame(X)
    nn.save(model, tmp_path / "model")


def test_constant_tensors_in_containers_come_back_whoever_reads_them():
    class Holding(nn.Module):
        def __init__(self, table):
            self.table = table

    model, new = (Holding({"mean": ti.Tensor(x)}) for x in (1.0, 0.0))
    new.load_state_dict(model.state_dict())
    new.centres = [ti.Tensor(2.0)]
    state = new.state_dict()
    new.centres[0].data = 3.0
    new.load_state_dict(state)
    assert (new.table["mean"].item(), new.centres[0].item()) == (1, 2)


def test_a_deep_copy_numbers_new_words_by_itself():
    model = nn.Module()
    model.words = defaultdict(lambda: len(model.words))
    twin = copy.deepcopy(model)
    assert [twin.words[word] for word in "aba"] == [0, 1, 0] and not model.words
