"""A weight is trained, or there is an error. Ordinary programs get none."""

import copy
import functools
from collections import ChainMap, UserDict

import numpy as np
import pytest

import nn
import tinygrad_it as ti

X = np.random.default_rng(0).normal(size=(8, 2))


def leaf():
    return ti.Tensor(np.ones(2), requires_grad=True)


def fit(model, optimizer=None, X=X, **options):
    optimizer = optimizer or nn.SGD(model.parameters(), 0.01)
    options |= {"epochs": 1, "batch_size": 4, "progress": False, "optimizer": optimizer}
    return nn.fit(model, X, np.ones((8, 1)), loss=nn.mse_loss, **options)


class Built(nn.Module):
    def __init__(self, build=id):
        self.layer = nn.Linear(2, 1, rng=0)
        build(self)

    def forward(self, x):
        return self.layer(x * self.W)


def appended(model):
    model.W = []
    model.W.append(leaf() * 0.1)


def by_a_local(model):
    w = leaf()
    model.W = w * 0.1


@pytest.mark.parametrize("build", [lambda m: setattr(m, "W", leaf() * 0.1), appended, by_a_local])
def test_a_scaled_leaf_is_refused_however_it_is_assigned(build):
    with pytest.raises(TypeError, match=r"Built\.W.*Wrap it last"):
        Built(build)


def test_a_weight_in_a_list_is_not_replaced_by_a_constant():
    model = Built(lambda m: setattr(m, "W", [nn.Parameter([1.0])]))
    with ti.no_grad():
        model.W[0] = model.W[0] * 0.1
    with pytest.raises(TypeError, match=r"W\.0 would drop"):
        model.parameters()


def test_what_is_computed_once_from_a_weight_is_refused():
    with pytest.raises(TypeError, match="Compute it in forward"):
        Built(lambda m: setattr(m, "W", m.layer.weight * 2)).state_dict()


@pytest.mark.parametrize("hold", [UserDict, ChainMap, dict.values])
def test_layers_in_other_containers_are_found(hold):
    assert len(Built(lambda m: setattr(m, "more", hold({"a": nn.Linear(1, 1)}))).parameters()) == 4


def test_a_named_layer_is_replaced_in_the_chain():
    model = nn.Sequential({"body": nn.Linear(2, 3), "head": nn.Linear(3, 1)})
    model.head = nn.Linear(3, 5)
    assert model(X).shape == (8, 5) and model.state_dict()["head.bias"].shape == (5,)


def test_fit_refuses_a_layer_that_is_newer_than_the_optimizer():
    model = nn.MLP([2, 3])
    optimizer = nn.SGD(model.parameters(), 0.01)
    model.append(nn.Linear(3, 1))
    with pytest.raises(ValueError, match=r"1\.weight was added, replaced or unfrozen after"):
        fit(model, optimizer)
    fit(model, nn.SGD(model[0].parameters(), 0.01))  # a part, on purpose


def test_an_optimizer_refuses_what_it_would_never_move():
    table = nn.Embedding(4, 2)
    with pytest.raises(ValueError, match="a view of shape"):
        nn.SGD([table.weight[2:]])
    optimizer = nn.SGD([(whole := ti.Tensor([1.0, 2], requires_grad=True))[:1]])
    whole.sum().backward()
    for use in (optimizer.step, lambda: nn.clip_grad_norm(optimizer.params, 1)):
        with pytest.raises(ValueError, match="a view of shape"):
            use()
    groups = nn.SGD([leaf()]).param_groups
    for listed in (groups, groups[0]["params"]):
        with pytest.raises(TypeError, match="add_param_group"):
            listed.append(leaf())


def test_a_trainer_with_a_second_model_is_no_part_of_the_first():
    class Trainer:
        def __init__(self):
            self.model, self.other = Built(), Built()
            self.model.trainer, self.model.log = self, self.log

        def log(self):
            pass

    assert list(Trainer().model.state_dict()) == ["layer.weight", "layer.bias"]


def test_a_hidden_state_may_begin_as_a_leaf(tmp_path):
    class Recurrent(Built):
        def forward(self, x):
            self.h = np.tanh(self.layer(x) + self.h)
            return self.h

    model, new = (
        Recurrent(lambda m: setattr(m, "h", ti.Tensor([0.0], requires_grad=True))) for _ in "ab"
    )
    model(X)
    nn.save(model, tmp_path / "model")
    nn.load(new, tmp_path / "model")
    assert new(X).tolist() == model(X).tolist()


def test_a_failed_epoch_takes_back_python_data():
    class Counting(Built):
        def forward(self, x):
            self.W["calls"] += 1
            self.last = x
            return self.layer(x)

    model = Counting(lambda m: setattr(m, "W", {"calls": 0}))
    with pytest.raises(nn.DivergenceError):
        fit(model, nn.SGD(model.parameters(), 1e200))
    assert model.W == {"calls": 0} and not hasattr(model, "last")


def test_columns_are_matched_by_name_after_the_first_fit(tmp_path):
    table = pytest.importorskip("pandas").DataFrame(X, columns=["a", "b"])
    model, other, new = (nn.Linear(2, 1, rng=0) for _ in range(3))
    for second in (table, table[["b", "a"]]):
        fit(model, X=second, rng=0), fit(other, X=table, rng=0)
    assert model.weight.tolist() == other.weight.tolist()
    nn.save(model, tmp_path / "model")
    nn.load(new, tmp_path / "model")
    expected = (model(X).numpy().ravel() > 0).tolist()
    assert nn.predict(new, table[["b", "a"]], threshold=0).tolist() == expected
    with pytest.raises(ValueError, match="has the columns"):
        nn.predict(new, table.rename(columns={"a": "c"}), threshold=0)


@pytest.mark.parametrize("kind", [nn.Adam, nn.RMSprop, nn.SGD])
def test_an_infinite_gradient_is_not_divided_by_itself(kind):
    w = nn.Parameter([0.0, 1.0])
    np.sqrt(w).sum().backward()
    with pytest.raises(FloatingPointError, match="is infinite"):
        nn.clip_grad_norm([w], 1) if kind is nn.SGD else kind([w]).step()
    assert w.tolist() == [0, 1] and w.grad.tolist() == [np.inf, 0.5]


@pytest.mark.parametrize("kind", [nn.Adam, nn.SGD])
@pytest.mark.parametrize("compile", [False, True])
def test_fit_does_not_blame_the_rate_for_an_infinite_slope(kind, compile):
    class Root(nn.Module):
        def __init__(self):
            self.w = nn.Parameter([[0.0], [1.0]])

        def forward(self, x):
            return x @ np.sqrt(self.w)

    model = Root()
    with pytest.raises(nn.DivergenceError, match=r"is infinite.*sqrt"):
        fit(model, kind(model.parameters()), compile=compile)
    assert model.w.tolist() == [[0], [1]]


def test_a_rule_counts_its_steps_in_a_group_with_settings_of_its_own():
    class Counting(nn.Optimizer):
        t = 0

        def update(self, w, g, state, lr):
            self.t += 1
            return w - lr * g, state

    optimizer = Counting([{"params": [w := leaf()], "name": "all"}], 0.1)
    for _ in range(3):
        w.sum().backward()
        optimizer.step()
    assert optimizer.t == 3


@pytest.mark.parametrize("clips", [False, True])
def test_a_compiled_step_refuses_an_infinite_gradient(clips):
    w = nn.Parameter([1.0, 2.0])
    optimizer = (nn.SGD if clips else nn.Adam)([w], 0.1)

    @ti.jit
    def step(start):
        np.sqrt(w - start).sum().backward()
        if clips:
            nn.clip_grad_norm([w], 1.0)
        optimizer.step()

    for _ in range(3):
        step(np.zeros(2))
    before = w.numpy()
    with pytest.raises(FloatingPointError, match="is infinite"):
        step(before)
    assert w.tolist() == before.tolist() and (before < [1, 2]).all()


def step(model, optimizer):
    optimizer.zero_grad()
    model(X).sum().backward()
    optimizer.step()


def test_an_input_that_the_model_keeps_is_no_stray_weight():
    class Keeping(Built):
        def forward(self, x):
            self.x = ti.Tensor(x, requires_grad=True)
            return self.layer(self.x)

    model = Keeping()
    step(model, nn.SGD(model.parameters(), 1.0))
    assert model.layer.bias.tolist() == [-8]


WRAPPERS = {
    "jit": ti.jit,
    "vmap": ti.vmap,
    "both": lambda f: ti.jit(ti.vmap(f)),
    "grad": lambda f: ti.grad(lambda x: (f(x) * x).sum()),
    "forward": lambda f: ti.vmap(f.forward),
    "closure": lambda f: lambda x: f(x),
    "partial": functools.partial,
    "wraps": lambda f: functools.wraps(f)(lambda x: f(x)),
    "decorator": lambda f: np.errstate(all="ignore")(f),
}
WRAPPED = pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)


@WRAPPED
def test_a_layer_that_only_a_wrapper_holds_is_refused(wrap):
    with pytest.raises(TypeError, match="no name to be trained"):
        nn.Sequential(wrap(nn.Linear(2, 2))).parameters()
    model = Built(lambda m: setattr(m, "f", wrap(m.layer)))
    assert len(model.parameters()) == len(model.state_dict()) == 2
    twin = copy.deepcopy(model)
    twin.layer.weight.data = 2 * model.layer.weight.data
    assert (twin.f(X) == wrap(twin.layer)(X)).all()


@WRAPPED
@pytest.mark.filterwarnings("ignore::tinygrad_it.compiler.EagerWarning")
def test_the_mode_reaches_a_layer_that_only_a_wrapper_holds(wrap):
    model = nn.Sequential(wrap(dropout := nn.Dropout(0.5)), nn.Linear(2, 1))
    model(X)
    assert (model.eval()(X) == model(X)).all()
    assert not dropout.training
    model.train()
    assert (nn.predict(model, X, threshold=0) == nn.predict(model, X, threshold=0)).all()
    assert dropout.training
    fit(model.eval())
    assert not dropout.training


@WRAPPED
@pytest.mark.filterwarnings("ignore::tinygrad_it.compiler.EagerWarning")
def test_so_it_does_under_jit(wrap):
    model = nn.Sequential(wrap(dropout := nn.Dropout(0.5)))
    f = ti.jit(lambda x: (model.eval(), 2 * x)[1], backend="numpy")
    for _ in range(3):
        model.train()
        f(X)
        assert not dropout.training


def test_a_teacher_keeps_its_mode_but_a_compiled_frozen_part_does_not():
    teacher = nn.Sequential(nn.Linear(2, 2), nn.Dropout(0.5)).eval()
    for ask in ti.no_grad(teacher), lambda x: teacher(x).detach():
        assert not nn.Sequential(ask).train().parameters()
        assert not teacher[1].training
    model = nn.Sequential(ti.jit(teacher.requires_grad_(False).train())).eval()
    assert (model(X) == model(X)).all()


@WRAPPED
def test_a_frozen_layer_that_only_a_wrapper_holds_is_not_left_out_of_a_file(wrap, tmp_path):
    path = tmp_path / "model.safetensors"
    with pytest.raises(TypeError, match="has data inside"):
        nn.save(nn.Sequential(wrap(nn.Linear(2, 2).requires_grad_(False))), path)
    layers = nn.Linear(2, 2), nn.Linear(2, 2)
    first, second = (nn.Sequential(x, wrap(x), wrap(nn.Dropout(0))) for x in layers)
    nn.save(first, path)
    nn.load(second, path)
    assert (first(X) == second(X)).all()
