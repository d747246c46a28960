"""A write into a state dict that nobody keeps would be lost. One into a kept state is fine."""

import numpy as np
import pytest

import nn

MODELS = pytest.mark.parametrize("make", [lambda: nn.Linear(2, 2), lambda: nn.MLP([2, 2, 2])])


def run(program, make):
    names = {"np": np, "a": make(), "b": make()}
    for i, weight in enumerate([*names["a"].parameters(), *names["b"].parameters()], 1):
        weight.data += i
    names |= {"old": names["a"].state_dict(), "other": names["b"].state_dict()}
    exec(program, names | {"key": next(iter(names["old"]))})
    return names


@MODELS
@pytest.mark.parametrize(
    "program",
    [
        "for v in a.state_dict().values(): v *= 0.9",
        "for k, v in a.state_dict().items(): v *= 0.9; v += 0.1 * other[k]",
        "for k, v in reversed(a.state_dict().items()): np.copyto(v, other[k])",
        "for v, w in zip(a.state_dict().values(), b.state_dict().values()): v[...] = w",
        "[v.fill(0) for v in a.state_dict().values()]",
        "a.state_dict()[key][...] = 0",
        "a.state_dict()[key][:1] += other[key][:1]",
        "a.state_dict()[key] *= 2",
        "def f():\n a.state_dict()[key] = 0\nf()",
    ],
)
def test_a_lost_write_is_refused(program, make):
    with pytest.raises(TypeError, match="load_state_dict"):
        run(program, make)


@MODELS
@pytest.mark.parametrize(
    "program",
    [
        "s = a.state_dict()\nfor k, v in s.items(): v += other[k]",
        "s = a.state_dict()\nfor k, v in b.state_dict().items(): s[k] += v",
        "s = {}\nfor k, v in a.state_dict().items(): s[k] = v; s[k] += other[k]",
        "s = {}\nfor k, v in a.state_dict().items(): v += other[k]; s[k] = v.T.T",
        "s = {k: v for k, v in a.state_dict().items()}\nfor k in s: s[k] += other[k]",
        "s = a.state_dict()\nfor t, v in zip(s.values(), b.state_dict().values()): t += v",
        "s = {}\nfor k in old: s[k] = a.state_dict()[k]; s[k] += b.state_dict()[k]",
        "for s in dict(zip('a', map(type(a).state_dict, [a]))).values():\n"
        " for k in s: s[k] += other[k]",
        "s = dict(a.state_dict().items())\nfor k in s: s[k] += other[k]",
    ],
)
def test_kept_states_add_up_in_place(program, make):
    names = run(program + "\nb.load_state_dict(s)", make)
    np.testing.assert_equal(names["a"].state_dict(), names["old"])
    total = {key: x + names["other"][key] for key, x in names["old"].items()}
    np.testing.assert_equal(names["b"].state_dict(), total)


@MODELS
@pytest.mark.parametrize(
    "use", ["a(np.ones(2))", "nn.save(a, path)", "a.modules()[len(a.children()) > 0](np.ones(2))"]
)
@pytest.mark.parametrize(
    "program",
    [
        "s = a.state_dict()\na(np.ones(2))\ns[key][...] = 0",
        "for _ in range(3):\n s = a.state_dict()\n s[key] *= 0.9\ns = a.state_dict()",
        "s = a.state_dict()\nfor k in a.state_dict(): s[k] *= 0.9",
        "def f():\n s = a.state_dict()\n for k in s: s[k] *= 0.9\nf()",
    ],
)
def test_a_write_that_was_never_loaded_is_refused_at_the_next_use(program, use, make, tmp_path):
    with pytest.raises(TypeError, match=r"weight was changed .*load_state_dict"):
        run(f"import nn\npath = {str(tmp_path / 'a')!r}\n{program}\n{use}", make)


@MODELS
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("then", ["b.load_state_dict(s)", "a.parameters()[0].data += 1"])
def test_but_not_after_a_load_or_more_training(then, make):
    names = run(f"s = a.state_dict()\ns[key] *= 2\n{then}\na(np.ones(2))", make)
    key = next(iter(names["old"]))
    np.testing.assert_equal(names["a"].state_dict()[key], names["old"][key] + ("+=" in then))


@MODELS
@pytest.mark.filterwarnings("ignore:.*which is a copy")
def test_a_model_may_run_between_the_edit_and_the_load(make):
    names = run("s = a.state_dict()\ns[key] *= 2\na(np.ones(2))\na.load_state_dict(s)", make)
    key = next(iter(names["old"]))
    np.testing.assert_equal(names["a"].state_dict()[key], 2 * names["old"][key])


@pytest.mark.filterwarnings("error")
def test_a_running_average_is_the_users_own():
    model = nn.Sequential(nn.BatchNorm1d(2).requires_grad_(False), nn.Linear(2, 2, rng=0))
    x, optimizer = np.arange(6.0).reshape(3, 2), nn.SGD(model[1].parameters())
    average = model.state_dict()
    for step in range(6):
        model[1](model[0](x)).sum().backward()
        if step % 3 == 2:
            optimizer.step()
        for name, array in model.state_dict().items():
            average[name] += (0.3 * array - 0.3 * average[name]).astype(array.dtype)
    assert (average["1.bias"] > model[1].bias.data).all()


def test_a_compiled_fit_refuses_an_edit_too():
    state, x = (model := nn.Linear(2, 2)).state_dict(), np.ones((2, 2))
    state["weight"][...] = 0
    settings = {"loss": nn.mse_loss, "epochs": 1, "batch_size": 2, "compile": True}
    with pytest.raises(TypeError, match="weight was changed"):
        nn.fit(model, x, x, optimizer=nn.SGD(model.parameters()), **settings)


@pytest.mark.parametrize("name", ["layer.bias", "mean"])
def test_a_late_edit_is_refused_whatever_came_between(name, monkeypatch):
    class Centred(nn.Module):
        def __init__(self):
            self.layer, self.mean = nn.Linear(2, 2), np.zeros(2)

        def forward(self, x):
            return self.layer(x - self.mean)

    state = (model := Centred()).state_dict()
    monkeypatch.setattr("nn.state.writes.perf_counter", lambda: 0.0)
    for _ in range(100):
        model(np.ones(2))
    run("a.load_state_dict(other)", Centred)
    state[name] += 1
    with pytest.raises(TypeError, match=f"{name} was changed"):
        model(np.ones(2))
