"""What the plots draw is read back from their axes, and compared with the model."""

import subprocess
import sys
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import nn
import tinygrad_it as ti
from nn.plots.style import colour

X = np.random.default_rng(0).uniform(-1, 1, (40, 2))
Y = (X[:, 0] > 0) * 1


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


class Custom(nn.Module):
    """Its layers are defined out of order, and its input is shifted."""

    def __init__(self, dtype=np.float64):
        self.last = nn.Linear(3, 1, rng=1, dtype=dtype)
        self.first = nn.Linear(2, 3, rng=2, dtype=dtype)
        self.dropout = nn.Dropout(0.5)

    def forward(self, x):
        return self.last(self.dropout(np.tanh(self.first(x - 0.25))))


def curves(ax, label):
    (found,) = [c for c in ax.collections if c.get_label() == label]
    return found.get_segments()


def keys(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def shade_at(ax, point):
    image = ax.images[0]
    corners = np.reshape(image.get_extent(), (2, 2))
    column, row = ((point - corners[:, 0]) / np.ptp(corners, axis=1) * 200).astype(int)
    return plt.matplotlib.colors.to_hex(image.get_array()[row, column, :3])


def test_the_boundary_and_the_neurons_lines_are_the_models_own():
    model, ax = Custom(), plt.subplots()[1]
    assert nn.plot_decision_regions(model, X, Y, threshold=0, ax=ax) is ax
    assert model.training and all(p.grad is None for p in model.parameters())
    assert abs(model.eval()(np.vstack(curves(ax, "output = 0"))).numpy()).max() < 1e-4
    for j, line in zip(range(3), curves(ax, "neurons"), strict=True):
        assert_allclose(model.first(line - 0.25).numpy()[:, j], 0, atol=1e-9)


@pytest.mark.parametrize(
    ("model", "y", "level"),
    [
        (lambda x: 9 * x[:, 0], Y, "0"),
        (lambda x: ti.sigmoid(9 * x[:, :1]), Y, "0.5"),
        (lambda x: 0.5 + 0.8 * x[:, 0], Y, "0.5"),
        (lambda x: np.tanh(9 * x[:, 0]), 2 * Y - 1, "0"),
        (lambda x: np.tanh(9 * x[:, 0]), Y, "0"),
        (lambda x: 9 * x[:, 0], np.array(["no", "yes"])[Y], "0"),
    ],
)
def test_logits_probabilities_and_estimates_get_their_own_threshold(model, y, level):
    ax = nn.plot_decision_regions(model, X, y)
    assert_allclose(np.vstack(curves(ax, f"output = {level}"))[:, 0], 0, atol=1e-3)
    assert (shade_at(ax, [-0.5, 0]), shade_at(ax, [0.5, 0])) == (colour(0), colour(1))


def test_a_region_has_the_colour_of_its_class_when_another_has_no_example():
    ax = nn.plot_decision_regions(lambda x: x @ [[0, -1, 1], [1, 0, 0]], X, Y + 1)
    shades = [shade_at(ax, point) for point in ([-0.5, -0.5], [0.5, -0.5], [0, 0.9])]
    assert shades == [colour(0), colour(1), colour(2)]


def test_a_perceptron_with_any_labels_which_are_shown_as_typed():
    y = np.array(["$\\bad$", "_low"])[Y].tolist()
    model = nn.Perceptron().fit(X, y)
    ax = nn.plot_decision_regions(model, X.tolist(), y)
    ax.figure.canvas.draw()
    assert keys(ax) == ["\\$\\bad\\$", "_low", "boundary"]
    assert_allclose(model.decision_function(np.vstack(curves(ax, "boundary"))), 0, atol=1e-9)


def test_an_estimator_fitted_on_a_data_frame_is_asked_with_its_columns():
    frame = pytest.importorskip("pandas").DataFrame(X, columns=["length", "mass"])
    by_name = SimpleNamespace(predict=lambda frame: (frame["length"] > 0) * 1)
    ax = nn.plot_decision_regions(by_name, frame, Y)
    assert (ax.get_xlabel(), shade_at(ax, [0.5, 0])) == ("length", colour(1))


def test_the_animation_runs_from_the_first_state_to_the_last(tmp_path):
    model, ax = nn.MLP([2, 3, 2], rng=9), plt.subplots(figsize=(3, 3))[1]
    before = model.state_dict()
    others = [nn.MLP([2, 3, 2], rng=seed) for seed in range(7)]
    path = [other.state_dict() for other in others]
    animation = nn.animate_decision_regions(model, X, np.eye(2)[Y], path, frames=3, ax=ax)
    animation.save(tmp_path / "a.gif", writer="pillow")
    with Image.open(tmp_path / "a.gif") as gif:
        assert gif.n_frames == 3
    assert_allclose(others[-1][0](curves(ax, "neurons")[0]).numpy()[:, 0], 0, atol=1e-9)
    np.testing.assert_equal(model.state_dict(), before)


def places(ax):
    return [c.get_offsets().data for c in ax.collections[1:]]


def test_each_panel_shows_a_layers_output():
    model = nn.MLP([2, 2, 2, 1], "tanh", rng=0)
    for depth, ax in enumerate(nn.plot_hidden_space(model, ti.Tensor(X), Y)):
        assert_allclose(places(ax)[1], model[: 2 * depth](ti.Tensor(X[Y == 1])).numpy())


@pytest.mark.parametrize("ending", [(), (ti.sigmoid,)])
@pytest.mark.parametrize(("width", "outputs"), [(1, 1), (2, 1), (7, 1), (7, 2)])
def test_projected_points_stay_on_their_side_of_the_boundary(width, outputs, ending):
    model = nn.MLP([2, width, outputs], "tanh", rng=0)
    model[2].bias.data[0] = 0.05
    z = model(X).numpy()
    y = z.argmax(1) if outputs == 2 else z[:, 0] > 0
    ax = nn.plot_hidden_space(nn.Sequential(model, *ending), X, y, ax=plt.subplots()[1])
    start, end = np.array([ax.lines[0].get_xy1(), ax.lines[0].get_xy2()])
    sides = [set(np.sign((p - start) @ [[0, 1], [-1, 0]] @ (end - start))) for p in places(ax)]
    assert sides in ([{1}, {-1}], [{-1}, {1}])


def test_edges_are_as_thick_as_their_weights_and_in_the_order_of_the_calls():
    model = Custom(np.float32)
    first, last = nn.plot_network(model).collections[:2]
    sizes = np.concatenate(
        [abs(layer.weight.numpy()).ravel() for layer in (model.first, model.last)]
    )
    assert_allclose([*first.get_linewidth(), *last.get_linewidth()], 4 * sizes / sizes.max(), 1e-6)


def test_each_neuron_shows_z_y_and_delta():
    model = Custom()
    ax = nn.plot_network(model, X[0], 1)
    assert model.first.weight.grad is None
    z = model.first(X[0] - 0.25).numpy()
    output = model.last(np.tanh(z)).item()
    delta = (output - 1) * model.last.weight.numpy()[0] / np.cosh(z) ** 2
    rows = [*zip(z, np.tanh(z), delta, strict=True), (output, output, output - 1)]
    expected = [f"z = {z:.3g}\ny = {y:.3g}\nδ = {d:.3g}" for z, y, d in rows]
    assert [text.get_text() for text in ax.texts[2:]] == expected


def test_a_wide_classifier_is_cut_short_and_takes_its_own_loss():
    model, x = nn.MLP([784, 100, 3], rng=0), np.ones(784)
    texts = [t.get_text() for t in nn.plot_network(model, x, 2, loss=nn.cross_entropy).texts]
    assert "and 774 more" in texts and "and 90 more" in texts
    assert texts[-1].endswith(f"δ = {ti.softmax(model(x)).numpy()[2] - 1:.3g}")


def squares(model):
    return sum(np.sum(parameter**2) for parameter in model.parameters())


def contour_points(ax):
    lines = ax.collections[1]
    return lines.levels[7], lines.get_paths()[7].vertices


def test_two_parameters_are_drawn_exactly():
    model = nn.Linear(1, 1, rng=0)
    before = model.state_dict()
    path = [{"weight": [[w]], "bias": [b]} for w, b in [(2, 1), (1, -1), (-2, 0)]]
    ax = nn.plot_loss_surface(model, squares, path)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("weight", "bias")
    assert_allclose(ax.lines[0].get_xydata(), [(2, 1), (1, -1), (-2, 0)], atol=1e-12)
    level, points = contour_points(ax)
    assert_allclose(np.sum(points**2, axis=1), level, rtol=0.01)
    np.testing.assert_equal(model.state_dict(), before)


def test_the_plane_follows_the_path_or_the_given_directions():
    model = nn.Linear(3, 1, bias=False)
    model.weight.data[:] = 0
    path = [{"weight": [w]} for w in ([3, 0, 4], [0, 2, 0], [0, 0, 0])]
    ax = nn.plot_loss_surface(model, squares, {"run": path})
    assert_allclose(abs(ax.lines[0].get_xydata()), [(5, 0), (0, 2), (0, 0)], atol=1e-12)
    ax = nn.plot_loss_surface(model, squares, path, directions=path[:2])
    assert_allclose(ax.lines[0].get_xydata(), [(1, 0), (0, 1), (0, 0)], atol=1e-12)
    level, points = contour_points(ax)
    assert_allclose(points**2 @ [25, 4], level, rtol=0.01)
    assert "random" in nn.plot_loss_surface(model, squares, resolution=5).get_xlabel()


def test_curves_from_fit_and_from_a_list_of_tensors():
    ax = nn.plot_history(nn.History(loss=[2, 0.01], val_loss=[3, 1], val_accuracy=[0.5, 0.9]))
    assert [list(line.get_ydata()) for line in ax.lines] == [[2, 0.01], [3, 1]]
    assert (ax.get_yscale(), ax.get_xlabel()) == ("log", "epoch")
    assert ax.lines[0].get_marker() == "o"  # or a history of one epoch would show nothing
    assert_array_equal(ax.figure.axes[1].lines[0].get_xydata(), [[1, 0.5], [2, 0.9]])
    w = ti.Tensor(2.0, requires_grad=True)
    ax = nn.plot_history([w * 50, w * -1])
    assert list(ax.lines[0].get_ydata()) == [100, -2] and ax.get_yscale() == "linear"


MODEL = nn.MLP([2, 3, 1], rng=0)
MISTAKES = {
    "2 features": lambda: nn.plot_decision_regions(MODEL, np.ones((40, 3)), Y),
    "different lengths": lambda: nn.plot_decision_regions(MODEL, X, Y[1:]),
    "tells 2 classes": lambda: nn.plot_decision_regions(MODEL, X, np.arange(40) % 3),
    "NaN": lambda: nn.plot_decision_regions(lambda x: x * np.nan, X, Y),
    "list of model": lambda: nn.animate_decision_regions(MODEL, X, Y, []),
    "no hidden layer": lambda: nn.plot_hidden_space(nn.Linear(2, 1), X, Y),
    "one example": lambda: nn.plot_network(MODEL, X),
    "its target": lambda: nn.plot_network(MODEL, target=1),
    "given: lambda": lambda: nn.plot_loss_surface(MODEL, lambda _: squares(MODEL), resolution=3),
    "each state needs": lambda: nn.plot_loss_surface(MODEL, squares, [Custom().state_dict()]),
    "path is a list": lambda: nn.plot_loss_surface(MODEL, squares, MODEL.state_dict()),
    "empty": lambda: nn.plot_history([]),
}


@pytest.mark.parametrize("cause", MISTAKES)
def test_a_mistake_is_named_and_leaves_no_empty_figure(cause):
    with pytest.raises(ValueError, match=cause):
        MISTAKES[cause]()
    assert not plt.get_fignums()


def test_without_matplotlib_only_the_plots_fail_and_they_name_it():
    code = (
        "import sys; sys.modules['matplotlib'] = None; import nn;"
        "assert not hasattr(nn, 'Misspelt'); nn.plot_history"
    )
    error = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "pip install matplotlib" in error.splitlines()[-1]


def test_the_legend_stays_inside_and_lists_only_what_is_drawn():
    X = np.random.default_rng(0).normal(size=(30, 2))
    names = np.array(["Iris setosa", "Iris versicolor", "Iris virginica"])[np.arange(30) % 3]
    ax = nn.plot_decision_regions(nn.MLP([2, 4, 3], rng=0), X, names)
    ax.figure.canvas.draw()
    assert ax.get_legend().get_window_extent().width < ax.bbox.width / 2
    ax = nn.plot_decision_regions(lambda X: np.ones(len(X)), X, X[:, 0] > 0, threshold=0)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["False", "True"]


def test_the_axes_are_the_columns_in_the_order_that_the_model_knows():
    table = pytest.importorskip("pandas").DataFrame(np.eye(2), columns=["b", "a"])
    model = nn.Linear(2, 2)
    model.feature_names_in_ = ["a", "b"]
    assert nn.plot_decision_regions(model, table, [0, 1]).get_xlabel() == "a"
