"""The perceptron against the rule written out, and Novikoff's bound against the perceptron."""

import itertools
import math
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import nn
import tinygrad_it as ti
from nn.perceptron import rule

pytestmark = pytest.mark.filterwarnings("ignore::nn.ConvergenceWarning")
CORNERS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
AND, XOR = np.array([0, 0, 0, 1]), np.array([0, 1, 1, 0])
seeds = st.integers(0, 2**32 - 1)


def with_ones(X):
    return np.column_stack([X, np.ones(len(X))])


def rosenblatt(X, signs, max_passes):
    path, passes = [np.zeros(X.shape[1] + 1)], 0
    while passes < max_passes:
        passes, before = passes + 1, len(path)
        for x, y in zip(with_ones(X), signs, strict=True):
            if y * (path[-1] @ x) <= 0:
                path.append(path[-1] + y * x)
        if len(path) == before:
            break
    return np.array(path), passes


@st.composite
def problems(draw, separable=False):
    rng = np.random.default_rng(draw(seeds))
    shape = draw(st.integers(2, 150)), draw(st.integers(1, 8))
    X = rng.integers(-3, 4, shape) * 1.0 if draw(st.booleans()) else rng.normal(size=shape)
    scores = with_ones(X) @ rng.normal(size=shape[1] + 1)
    if not separable:
        scores += rng.normal(size=len(X)) * draw(st.sampled_from([0, 0.3, 5]))
    X, signs = X[abs(scores) > 0.1], np.sign(scores[abs(scores) > 0.1])
    assume(len(set(signs)) == 2)
    return X, signs


@given(problems())
def test_follows_the_rule_exactly(problem):
    X, signs = problem
    path, passes = rosenblatt(X, signs, 12)
    model = nn.Perceptron(max_passes=12, keep_path=True).fit(X, signs)
    np.testing.assert_array_equal(model.path_, path)
    np.testing.assert_array_equal(np.append(model.coef_, model.intercept_), path[-1])
    assert (model.n_corrections_, model.n_passes_) == (len(path) - 1, passes)
    assert len(model.corrected_) == model.n_corrections_


def test_many_classes_are_each_against_the_rest_on_data_larger_than_the_cache():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(700, 500))
    y = X[:, :3].argmax(1)
    model = nn.Perceptron(keep_path=True).fit(X, y)
    runs = [rosenblatt(X, (y == k) * 2 - 1, 1000) for k in range(3)]
    for ours, (path, _) in zip(model.path_, runs, strict=True):
        np.testing.assert_array_equal(ours, path)
    assert model.n_corrections_ == sum(len(path) - 1 for path, _ in runs)
    assert model.n_passes_ == max(passes for _, passes in runs)
    assert model.converged_ and model.score(X, y) == 1


@given(problems())
def test_the_rule_is_a_gradient_step_on_the_perceptron_loss(problem):
    X, signs = problem
    w = ti.Tensor(np.zeros(X.shape[1] + 1), requires_grad=True)
    optimizer = nn.SGD([w], lr=1)
    for x, y in zip(with_ones(X), signs, strict=True):
        score = y * (w @ x)
        np.where(score <= 0, -score, 0).backward()
        optimizer.step()
    model = nn.Perceptron(max_passes=1).fit(X, signs)
    np.testing.assert_array_equal(np.append(model.coef_, model.intercept_), w.data)


@given(problems(separable=True))
def test_corrections_never_exceed_the_bound(problem):
    radius, margin, bound, direction = nn.novikoff_bound(*problem)
    model = nn.Perceptron(max_passes=10**6, keep_path=True).fit(*problem)
    assert model.converged_ and model.n_corrections_ <= bound < math.inf
    k = np.arange(len(model.path_))  # the two halves of the proof
    assert (model.path_ @ direction >= k * margin * (1 - 1e-9)).all()
    assert ((model.path_**2).sum(1) <= k * radius**2 * (1 + 1e-9)).all()


@given(problems())
def test_margin_is_the_distance_to_the_convex_hull(problem):
    optimize = pytest.importorskip("scipy.optimize")
    points = with_ones(problem[0]) * problem[1][:, None]
    mix, _ = optimize.nnls(with_ones(points).T, np.eye(points.shape[1] + 1)[-1])
    distance = np.linalg.norm(mix @ points / mix.sum())
    assert nn.novikoff_bound(*problem).margin == pytest.approx(distance, rel=1e-9, abs=1e-12)


def test_known_margins():
    assert nn.novikoff_bound(CORNERS, AND)[:3] == pytest.approx((3**0.5, 17**-0.5, 51), rel=1e-14)
    tight = [[1], [-1]], ["a", "b"]
    assert nn.novikoff_bound(*tight).bound == nn.Perceptron().fit(*tight).n_corrections_ == 2


@pytest.mark.parametrize("year", [10, 2000, 100_000])
def test_a_thin_margin_far_from_the_origin(year):
    X = np.arange(year - 5, year + 7)[:, None]
    expected = 1 / math.hypot(2, 2 * year + 1)
    assert nn.novikoff_bound(X, year < X).margin == pytest.approx(expected, rel=1e-15 * year**2)


def test_xor_has_no_margin_and_the_perceptron_says_so():
    result = nn.novikoff_bound(CORNERS, XOR)
    assert (result.margin, result.bound, result.separable) == (0, math.inf, False)
    assert "not linearly separable" in str(result)
    with pytest.warns(nn.ConvergenceWarning, match="pass 25"):
        model = nn.Perceptron(max_passes=25).fit(CORNERS, XOR)
    assert (model.converged_, model.n_passes_) == (False, 25)


def test_and_and_nand_in_any_order():
    for order, y in itertools.product(itertools.permutations(range(4)), (AND, 1 - AND)):
        model = nn.Perceptron().fit(CORNERS[list(order)], y[list(order)])
        assert model.converged_ and model.score(CORNERS, y) == 1


@pytest.mark.parametrize("pair", [("no", "yes"), (True, False), (7, -2), (0.5, 1.5), (1, "one")])
def test_any_labels(pair):
    y = [pair[i] for i in AND]
    model = pickle.loads(pickle.dumps(nn.Perceptron().fit(CORNERS.tolist(), y)))
    assert model.predict(CORNERS).tolist() == y
    assert nn.novikoff_bound(CORNERS, y).bound == 51


def test_data_frames():
    pd = pytest.importorskip("pandas")
    X = pd.DataFrame({"a": CORNERS[:, 0] > 0, "b": CORNERS[:, 1] * 1.0}, index=[3, 1, 2, 7])
    y = pd.Series(["off", "off", "off", "on"], dtype="category")
    model = nn.Perceptron().fit(X, y)
    assert model.score(X, y) == model.score(CORNERS, y.to_frame()) == 1
    with pytest.raises(ValueError, match="columns"):
        model.predict(X[["b", "a"]])
    with pytest.raises(ValueError, match=r"y\[1\] is <NA>"):
        model.fit(X, pd.Series(["off", None, "off", "on"], dtype="string"))


def test_inside_scikit_learn():
    pytest.importorskip("sklearn")
    from sklearn import base, datasets, model_selection, pipeline, preprocessing

    X, y = datasets.load_wine(return_X_y=True)
    steps = pipeline.make_pipeline(preprocessing.StandardScaler(), nn.Perceptron())
    assert base.is_classifier(steps)
    assert model_selection.cross_val_score(steps, X, y).mean() > 0.9
    search = model_selection.GridSearchCV(steps, {"perceptron__max_passes": [1, 50]}).fit(X, y)
    assert len(set(search.cv_results_["mean_test_score"])) == 2
    assert search.score(X, y) > 0.9


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_own_checks():
    checks = pytest.importorskip("sklearn.utils.estimator_checks")
    results = checks.check_estimator(nn.Perceptron(max_passes=3), on_fail=None)
    failed = {result["check_name"] for result in results if result["status"] == "failed"}
    # These want its wording of an error, or in the last case a warning about a column of labels.
    assert len(results) > 40 and failed <= {
        "check_complex_data",
        "check_dtype_object",
        "check_estimators_empty_data_messages",
        "check_requires_y_none",
        "check_supervised_y_2d",
    }


def test_fitting_imports_only_numpy():
    code = (
        "import sys, nn; nn.Perceptron().fit([[0], [1]], [0, 1]); hasattr(nn, 'misspelt')\n"
        "assert not {'sklearn', 'scipy', 'matplotlib', 'tqdm', 'safetensors'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(nn.__file__).parents[1])


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        ([[0, 1], [np.nan, 0]], [0, 1], r"X\[1, 0\] is NaN"),
        ([[0, 1], [1, 0]], [0, np.nan], r"y\[1\] is NaN"),
        (CORNERS, [0, 1], "4 and 2"),
        ([], [], "empty"),
        ([0, 1], [0, 1], "examples, features"),
        (CORNERS, CORNERS, "one label"),
        (CORNERS, [1, 1, 1, 1], "one class"),
        (CORNERS, [0.1, 0.2, 0.2, 0.3], "continuous"),
        (CORNERS * 1e200, AND, "overflow"),
    ],
)
def test_bad_data_leaves_the_model_as_it_was(X, y, message):
    model = nn.Perceptron().fit(CORNERS, AND)
    for function in (model.fit, nn.novikoff_bound):
        with pytest.raises(ValueError, match=message):
            function(X, y)
    assert model.score(CORNERS, AND) == 1


def test_misuse():
    with pytest.raises(RuntimeError, match="not fitted"):
        nn.Perceptron().predict(CORNERS)
    with pytest.raises(ValueError, match="3 features"):
        nn.Perceptron().fit(CORNERS, AND).predict([[1, 2, 3]])
    with pytest.raises(ValueError, match="max_passes"):
        nn.Perceptron(max_passes=0).fit(CORNERS, AND)
    with pytest.raises(ValueError, match="two classes"):
        nn.novikoff_bound(CORNERS, [0, 1, 2, 2])


@pytest.mark.filterwarnings("ignore::nn.ConvergenceWarning")
@pytest.mark.parametrize(
    ("n", "classes", "noise", "max_passes"),
    [(150, 2, 0.2, 200), (150, 4, 0.2, 7), (25_000, 3, 0.1, 2), (900, 2, 0, 5000)],
)
def test_native_code_makes_the_same_corrections(n, classes, noise, max_passes, monkeypatch):
    pytest.importorskip("llvmlite")
    rng = np.random.default_rng(n)
    X = rng.integers(-20, 20, (n, 5))  # whole numbers, so that no rounding can decide a tie
    y = (X @ rng.integers(-9, 9, (5, classes)) + np.arange(classes) / 9).argmax(1)
    y = np.where(rng.random(n) < noise, rng.integers(classes, size=n), y)
    native = nn.Perceptron(max_passes, keep_path=True).fit(X, y)
    assert native.n_passes_ * n * len(native.coef_) > rule._STEPS_WORTH_COMPILING
    assert native.converged_ == (not noise)
    monkeypatch.setattr(rule, "_STEPS_WORTH_COMPILING", math.inf)
    np.testing.assert_equal(vars(native), vars(nn.Perceptron(max_passes, True).fit(X, y)))
