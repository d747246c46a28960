import re
import sys

import numpy as np
import pytest
from reading import cards, page_data, parts, variable, width

import nn
import tinygrad_it as ti
from tinygrad_it.pictures import rendering
from tinygrad_it.pictures.markup import FAULT

VIEWS = [
    lambda t: ti.draw(t).source,
    lambda t: str(ti.explain(t)),
    lambda t: str(ti.diagnose(t)),
]


def test_a_neuron_shows_names_values_gradients_and_local_derivatives():
    w, x = variable(0.5), ti.Tensor(2.0)
    z = w * x
    h = np.tanh(z)
    picture = ti.draw(1 - h)
    assert cards(picture) == {
        "w": ["value", "0.5", "grad", "-0.84"],
        "x": ["2"],
        "z = w·x": ["value", "1", "grad", "-0.42"],
        "h = tanh(z)": ["value", "0.762", "grad", "-1"],
        "L = 1 − h": ["value", "0.238", "grad", "1"],
    }
    assert ["∂h/∂z", "= 1 − h²", "= 0.42"] in parts(picture, "edge")
    assert FAULT not in picture.source
    assert picture._repr_svg_().startswith("<svg")


def test_arrays_are_numbers_then_a_heat_map_then_statistics():
    tiny, medium = variable([1.234e-9, 2]), variable(np.arange(20.0).reshape(10, 2))
    large = variable(np.full((500, 2), 3.0))
    picture = ti.draw((medium * tiny).sum() + (large * 1e-30).sum())
    shown = cards(picture)
    assert shown["tiny"] == ["(2,)", "value", "1.23e-9", "2", "grad", "90", "100"]
    assert {"0 … 19", "1.23e-9 … 2"} < set(shown["medium"])
    assert {"mean 3", "mean 1e-30"} < set(shown["large"])
    assert any("broadcast to (10, 2)" in lines for lines in parts(picture, "edge"))


def test_a_blocked_link_is_dashed_and_a_larger_gradient_is_thicker():
    def look(source, name):
        place = re.search(rf"card(\d+) \[label=<[^\n]*?<b>{name}</b>", source)[1]
        return re.search(rf"card{place} -> .*", source)[0]

    dead, small, large = variable(-1.0), variable(1.0), variable(1.0)
    source = ti.draw(dead.relu() + small * 0.01 + large * 10).source
    assert "dashed" in look(source, "dead")
    assert "dashed" not in look(source, "small")
    thin, thick = (re.search(r"penwidth=([\d.]+)", look(source, n))[1] for n in ("small", "large"))
    assert float(thin) < float(thick)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("steps", [1, 100])
def test_only_the_origin_of_a_fault_is_red_even_inside_a_loop(steps):
    x = variable(1e6 if steps > 1 else -2.0)
    for _ in range(steps):
        x = np.log(x) + 0.0
    picture = ti.draw(x * 2)
    (origin,) = (line for line in picture.source.splitlines() if FAULT in line)
    assert "= log(" in origin
    assert f"log({-2 if steps == 1 else -0.03523}) is NaN" in origin


@pytest.mark.parametrize("view", VIEWS)
def test_it_is_the_same_before_backward_after_it_and_after_a_step(view):
    model = nn.MLP([2, 3, 1], "tanh", rng=0)
    optimizer = nn.SGD(model.parameters(), lr=0.5)
    loss = nn.mse_loss(model(np.eye(2)), np.ones((2, 1)))
    before = view(loss)
    assert all(p.grad is None for p in (loss, *model.parameters()))
    loss.backward()
    gradients = [p.grad.copy() for p in model.parameters()]
    assert view(loss) == before
    optimizer.step()
    assert view(loss) == before
    for parameter, gradient in zip(model.parameters(), gradients, strict=True):
        np.testing.assert_array_equal(parameter.grad, gradient)

    model(np.eye(2)).sum().backward()
    with pytest.raises(RuntimeError, match="retain_graph"):
        view(loss)
    with pytest.raises(TypeError, match="needs a Tensor"):
        view(loss.item())


@pytest.mark.parametrize("view", VIEWS)
def test_a_compiled_result_says_to_run_eagerly(view):
    w = variable([1.0, 2])

    @ti.jit(backend="numpy")
    def step(x):
        loss = (w * x).sum()
        loss.backward()
        return loss

    for result in (step(np.ones(2)), ti.jit(lambda v: (v * v).sum(), backend="numpy")(w)):
        assert "eagerly" in view(result)
        assert "eagerly" in view(result * w.sum())


def test_a_scan_is_one_operation():
    w = variable(0.5)
    total, _ = ti.scan(lambda carry, x: (carry * w + x, carry), 1.0, np.ones(3))
    assert cards(ti.draw(total, detail="full"))["w"] == ["value", "0.5", "grad", "2.75"]
    assert "contribution to w" in str(page_data(ti.draw(total))["rows"])
    assert "= 2.75" in str(ti.explain(total))
    assert not ti.diagnose(total).findings


@pytest.mark.parametrize(
    "name",
    [
        r"\nabla",
        r"\N\\G",
        "<w> + <b>",
        "a:b",
        "a & b",
        "&amp;",
        "{x}",
        '"q"\\',
        "a|b",
        "-->",
        "重み",
    ],
)
def test_names_are_drawn_as_typed(name):
    shown = cards(ti.draw(np.exp(variable(1.0, name))))
    assert set(shown) == {name, f"L = exp({name})"}


def test_names_that_cannot_be_drawn_as_typed():
    shown = cards(ti.draw(variable(1.0, "a\0\nb") + variable(1.0, "w" * 20_000)))
    assert {r"a\x00\nb", "w" * 79 + "…"} < set(shown)
    assert "L = w₁ − w₂" in cards(ti.draw(variable(1.0, "w") - variable(2.0, "w")))


def test_a_recurrent_loop_folds_and_shows_its_gradient_fading():
    x = np.random.default_rng(0).standard_normal((50, 2))
    W, h = variable(0.5 * np.eye(2)), np.zeros(2)
    states = []
    for t in range(50):
        h = np.tanh(x[t] + h @ W)
        states.append(h)
    loss = h.sum()
    picture = ti.draw(loss)
    loss.backward()
    shown = cards(picture)
    assert {"x[t]", "u[t] = h[t−1]·W", "z[t] = x[t] + u[t]", "h[t] = tanh(z[t])"} < set(shown)
    assert f"first {np.abs(states[0].grad).max():.3g}" in shown["h[t] = tanh(z[t])"]
    assert parts(picture, "cluster") == [["×50"]]
    assert "151 operations in all" in picture.source
    assert width(picture) < 1700


def test_a_folded_formula_says_which_turn_each_operand_is_from():
    x, terms = variable(np.arange(40.0)), [variable(1.0), variable(1.0)]
    for t in range(40):
        terms.append(terms[-1] * x[t] - terms[-2])
    f = terms[-1]
    shown = cards(ti.draw(f + terms[7]))
    assert {"u₂[t] = f[t−1]·u₁[t]", "f[t] = u₂[t] − f[t−2]", "L = f[39] + f[5]"} < set(shown)


def test_a_first_turn_that_starts_from_constants_is_part_of_the_loop():
    W, h = variable(np.full((4, 2), 0.3)), np.zeros(2)
    for x in np.random.default_rng(0).standard_normal((20, 2)):
        h = np.tanh(np.concatenate([x, h]) @ W)
    picture = ti.draw(h.sum())
    assert parts(picture, "cluster") == [["×20"]]
    assert "u[t] = concatenate(x[t], h[t−1])" in cards(picture)


def test_a_layer_of_nn_is_one_card_beside_its_weights():
    layer, X = nn.LayerNorm(3), variable(np.eye(3))
    assert set(cards(ti.draw(layer(X)))) == {"X", "γ", "β", "u = LayerNorm(X, γ, β)"}
    assert "x̂ = standardise(X, axis=1)" in cards(ti.draw(layer(X), depth=1))


def test_loops_inside_loops():
    w, total = variable(0.5), variable(0.0)
    for _ in range(7):
        for _ in range(60):
            total = np.sin(total) + w
        total = np.exp(-total)
    assert sorted(parts(ti.draw(total, detail="full"), "cluster")) == [["×60"], ["×7"]]


def test_a_long_graph_with_no_pattern_says_what_is_left_out():
    x = w = variable(0.5)
    for choice in np.random.default_rng(0).integers(4, size=5000):
        x = (np.sin, np.cos, w.__add__, w.__mul__)[choice](x)
    picture = ti.draw(x)
    assert len(parts(picture, "node")) <= 31
    assert re.search(r"4,9\d\d of 5,000 operations are left out", picture.source)


def test_an_operation_on_a_thousand_tensors():
    many = [variable([float(i)]) for i in range(1000)]
    assert len(cards(ti.draw(np.concatenate(many).sum()))) == 3


def test_modules_are_boxes_down_to_a_depth():
    inner = nn.MLP([2, 3, 2], rng=0)
    model = nn.Sequential(inner, nn.Linear(2, 1, rng=0))
    X = np.eye(2)
    loss = model(X).sum()
    assert parts(ti.draw(loss, detail="full"), "cluster") == [["model: Sequential"], ["0: MLP"]]
    assert "0.2.weight" in ti.draw(loss, detail="full").source
    assert parts(ti.draw(loss, depth=1), "cluster") == [["model: Sequential"]]
    assert "z₂ = MLP(X)" in cards(ti.draw(loss, depth=1))
    assert set(cards(ti.draw(loss, depth=0))) == {"X", "z₃ = Sequential(X)", "loss = Σ z₃"}


@pytest.mark.parametrize(
    ("suffix", "start"),
    [
        ("svg", b"<svg"),
        ("PNG", b"\x89PNG"),
        ("pdf", b"%PDF"),
        ("dot", b"digraph"),
        ("html", b"<!D"),
    ],
)
def test_saving_needs_no_program_on_the_path(tmp_path, monkeypatch, suffix, start):
    monkeypatch.setenv("PATH", "")
    path = ti.draw(variable(1.0) * 2).save(tmp_path / f"my graph.{suffix}")
    assert path.read_bytes().startswith(start)
    assert list(tmp_path.iterdir()) == [path]


def test_a_failed_save_leaves_everything_as_it_was(tmp_path, monkeypatch):
    picture, old = ti.draw(variable(1.0) * 2), tmp_path / "old.svg"
    old.write_text("kept")
    (tmp_path / "folder.dot").mkdir()
    with pytest.raises(ValueError, match=r"\.svg, \.png, \.pdf, \.dot, \.html"):
        picture.save(tmp_path / "graph.gif")
    with pytest.raises(FileNotFoundError, match="create the folder"):
        picture.save(tmp_path / "missing" / "graph.svg")
    with pytest.raises(OSError, match=r"folder\.dot"):
        picture.save(tmp_path / "folder.dot")
    monkeypatch.setattr(rendering, "SECONDS_ALLOWED", 0.001)
    with pytest.raises(RuntimeError, match="layout took over"):
        picture.save(old)
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    with pytest.raises(RuntimeError, match="pip install pygraphviz"):
        picture.save(old)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["folder.dot", "old.svg"]
    assert old.read_text() == "kept"


@pytest.mark.parametrize(
    "option", [{"depth": -1}, {"depth": 1.5}, {"max_nodes": 10**5}, {"direction": "up"}]
)
def test_bad_options_are_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        ti.draw(variable(1.0), **option)
