"""The training loop: what it feeds the model, what it reports, and how it fails."""

import copy
import tracemalloc
from functools import partial

import numpy as np
import pytest

import nn
import tinygrad_it as ti

X = np.random.default_rng(0).normal(size=(50, 4))
y = X[:, :3].argmax(1)


def train(model=None, X=X, y=y, **changes):
    model = model or nn.MLP([4, 8, 3], rng=0)
    settings = {"loss": nn.cross_entropy, "epochs": 3, "batch_size": 16, "rng": 0}
    settings |= {"optimizer": nn.SGD(model.parameters(), 0.1, 0.9), "progress": False}
    return model, nn.fit(model, X, y, **settings | changes)


def with_dropout():
    return nn.Sequential(nn.Linear(4, 8, rng=0), nn.Dropout(0.3), nn.Linear(8, 3, rng=1))


class Spy(nn.Module):
    """Notes each batch and mode, and can raise at a given call."""

    def __init__(self, error=None, at=None):
        self.inner, self.seen, self.error, self.at = nn.MLP([4, 8, 3], rng=0), [], error, at

    def forward(self, x):
        self.seen.append((np.array(x), self.training))
        if len(self.seen) == self.at:
            raise self.error
        return self.inner(x)


def test_each_epoch_has_every_example_once_in_a_new_order():
    batches = [batch for batch, _ in train(Spy(), epochs=2)[0].seen]
    assert [len(batch) for batch in batches] == [16, 16, 16, 2] * 2
    first, second = np.concatenate(batches).reshape(2, 50, 4)[..., 0]
    assert sorted(first) == sorted(second) == sorted(X[:, 0])
    assert (first != second).mean() > 0.8 and (first != X[:, 0]).mean() > 0.8


@pytest.mark.parametrize("max_grad_norm", [None, 0.1])
def test_equals_the_loop_written_by_hand(max_grad_norm):
    spy, history = train(Spy(), epochs=1, max_grad_norm=max_grad_norm)
    model, total = nn.MLP([4, 8, 3], rng=0), 0
    optimizer = nn.SGD(model.parameters(), 0.1, 0.9)
    for batch, _ in spy.seen:
        loss = nn.cross_entropy(model(batch), batch[:, :3].argmax(1))
        loss.backward()
        if max_grad_norm:
            nn.clip_grad_norm(model.parameters(), max_grad_norm)
        optimizer.step()
        total += loss.item() * len(batch)
    np.testing.assert_equal(spy.inner.state_dict(), model.state_dict())
    assert history == {"loss": [pytest.approx(total / 50, rel=1e-14)]}


def test_one_seed_gives_one_result_even_with_unseeded_dropout():
    a, b, c = (train(with_dropout(), rng=seed) for seed in (7, 7, 8))
    np.testing.assert_equal(a[0].state_dict(), b[0].state_dict())
    assert a[1] == b[1] != c[1]


def test_validation_runs_in_eval_mode_and_modes_are_put_back():
    spy, history = train(Spy().eval(), epochs=1, batch_size=30, validation=(X[:40], y[:40]))
    assert [mode for _, mode in spy.seen] == [True, True, False, False]
    assert not spy.training
    out = spy(X[:40])
    assert history["val_loss"] == [pytest.approx(nn.cross_entropy(out, y[:40]).item())]
    assert history["val_accuracy"] == [pytest.approx(np.mean(out.argmax(1) == y[:40]))]


@pytest.mark.parametrize(
    ("loss", "target"),
    [
        (nn.cross_entropy, y),
        (nn.cross_entropy, np.eye(3)[y]),
        (nn.binary_cross_entropy_with_logits, X[:, :3] > 0),
        (nn.mse_loss, X[:, :3]),
        (lambda out, target: abs(out - target).mean(), X[:, :3]),
    ],
)
def test_learns(loss, target):
    _, history = train(y=target, loss=loss, epochs=40, validation=(X, target))
    assert history["val_loss"][-1] < history["loss"][0] / 4
    if loss in (nn.cross_entropy, nn.binary_cross_entropy_with_logits):
        assert history["val_accuracy"][-1] > 0.95
    else:
        assert "val_accuracy" not in history


def test_the_callback_can_change_the_rate_and_stop():
    model, states = nn.MLP([4, 8, 3], rng=0), {}
    optimizer = nn.Adam(model.parameters())

    def callback(epoch, history):
        states[epoch, len(history["loss"])] = model.state_dict()
        optimizer.lr = 0
        return epoch == 2

    train(model, optimizer=optimizer, epochs=9, callback=callback)
    assert list(states) == [(1, 1), (2, 2)]
    np.testing.assert_equal(*states.values())


def test_progress_bar(capsys):
    train()
    assert capsys.readouterr() == ("", "")
    train(progress=True)
    shown = capsys.readouterr().err
    assert "epoch 3/3" in shown and "12/12" in shown and "loss=" in shown


def test_lists_tensors_frames_and_mapped_files_give_the_same_result(tmp_path):
    pd = pytest.importorskip("pandas")
    np.save(tmp_path / "X.npy", X)
    expected = train()[1]
    for data in [
        (X.tolist(), y.tolist()),
        (ti.Tensor(X), ti.Tensor(y)),
        (pd.DataFrame(X, index=range(50, 0, -1)), pd.Series(y, index=range(100, 150))),
        (np.load(tmp_path / "X.npy", mmap_mode="r"), y.astype(np.uint8)),
        (np.asfortranarray(X), y.astype(float)),
    ]:
        assert train(None, *data)[1] == expected


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
@pytest.mark.parametrize("order", "CF")
def test_makes_no_copy_of_the_data(dtype, order):
    big = np.ones((8000, 2000 // np.dtype(dtype).itemsize), dtype, order)
    labels, model = np.zeros(8000, int), nn.Linear(big.shape[1], 2, dtype=np.float32)
    tracemalloc.start()
    try:
        train(model, big, labels, epochs=1, batch_size=64, validation=(big, labels), compile=False)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < big.nbytes / 4


def spoiled(array, position, value):
    array = array.astype(type(value))
    array[position] = value
    return array


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"X": spoiled(X, (17, 2), np.nan)}, r"X\[17, 2\] is NaN"),
        ({"y": spoiled(y, 3, np.inf)}, r"y\[3\] is inf"),
        ({"y": y[:-1]}, "different lengths, 50 and 49"),
        ({"X": X[:0], "y": y[:0]}, "X is empty"),
        ({"X": X[:, :3]}, "needs 4 features"),
        ({"y": spoiled(y, 49, 3)}, "from 0 to 2.* is 3"),
        ({"y": y.astype(str), "loss": nn.mse_loss}, "text"),
        ({"y": np.arange(50).astype(str)}, "from 0 to 2"),
        ({"y": y.astype(str), "validation": (X, ["z"] * 50)}, "has the label z"),
        ({"loss": nn.mse_loss}, r"\(16, 3\).*\(16,\)"),
        ({"validation": (X[:, :3], y)}, "validation X has shape"),
        ({"validation": (spoiled(X, (1, 1), np.nan), y)}, r"validation X\[1, 1\] is NaN"),
        ({"validation": (X, y + 1)}, "from 0 to 2.* is 3"),
        ({"validation": X}, "a pair"),
        ({"y": np.where(y, y, -100), "batch_size": 1}, "ignores every label of batch"),
        ({"y": [[1], [1, 2]] * 25}, "ragged"),
        ({"batch_size": 0}, "batch_size"),
        ({"epochs": 1.5}, "epochs"),
        ({"loss": "cross_entropy"}, "loss must be a function"),
        ({"loss": lambda out, target: out}, "one number for a batch"),
        ({"optimizer": nn.SGD}, "optimizer must be"),
        ({"optimizer": nn.SGD([nn.Parameter(1.0)], 1)}, "none of this model's parameters"),
        ({"max_grad_norm": -1}, "max_grad_norm"),
        ({"rng": -1}, "rng"),
    ],
)
def test_bad_input_names_its_cause_and_changes_nothing(changes, message):
    model = with_dropout()
    optimizer = nn.Adam(model.parameters())
    twin, twin_optimizer = copy.deepcopy((model, optimizer))
    with pytest.raises((ValueError, TypeError), match=message):
        train(model, **{"optimizer": optimizer} | changes)
    np.testing.assert_equal(model.state_dict(), twin.state_dict())
    assert train(model, optimizer=optimizer)[1] == train(twin, optimizer=twin_optimizer)[1]


@pytest.mark.filterwarnings("error")
def test_divergence_says_where_and_leaves_the_last_good_epoch():
    model, states = nn.Linear(4, 4, rng=0, dtype=np.float32), []
    with pytest.raises(nn.DivergenceError, match=r"epoch 4: the loss of batch 1 is inf") as caught:
        train(
            model,
            y=X,
            loss=nn.mse_loss,
            optimizer=nn.SGD(model.parameters(), lr=100),
            callback=lambda *_: states.append(model.state_dict()),
            epochs=9,
        )
    assert len(caught.value.history["loss"]) == len(states) == 3
    np.testing.assert_equal(model.state_dict(), states[-1])
    assert np.isfinite(model.weight.data).all()


def test_divergence_in_the_very_last_step_is_noticed():
    model = nn.Linear(4, 4, rng=0, dtype=np.float32)
    before, optimizer = model.state_dict(), nn.SGD(model.parameters(), lr=1e38)
    with pytest.raises(nn.DivergenceError, match="after its last batch"):
        train(model, y=X * 100, loss=nn.mse_loss, optimizer=optimizer, epochs=1, batch_size=50)
    np.testing.assert_equal(model.state_dict(), before)


def test_ctrl_c_keeps_the_steps_taken_and_training_can_go_on():
    spy = Spy(KeyboardInterrupt, at=7).eval()
    with pytest.raises(KeyboardInterrupt):
        train(spy)
    assert not spy.training
    after_one_epoch = train(Spy(), epochs=1)[0]
    assert nn.cross_entropy(spy(X), y) < nn.cross_entropy(after_one_epoch(X), y)
    assert train(spy, epochs=10)[1]["loss"][-1] < 0.2


def test_frozen_parameters_stay():
    model = nn.MLP([4, 8, 3], rng=0)
    model[0].weight.requires_grad = False
    before = model.state_dict()
    train(model, optimizer=nn.AdamW(model.parameters()))
    same = [name for name, array in model.state_dict().items() if (array == before[name]).all()]
    assert same == ["0.weight"]


def test_validation_columns_are_matched_by_name():
    pd = pytest.importorskip("pandas")
    table = pd.DataFrame(X, columns=list("abcd"))
    expected = train(X=table, validation=(table, y))[1]
    assert train(X=table, validation=(table[list("dbac")], y))[1] == expected
    with pytest.raises(ValueError, match="has the columns"):
        train(X=table, validation=(table.rename(columns={"a": "e"}), y))
    settings = {"X": table, "y": table[list("abc")], "loss": nn.mse_loss}
    ordered, mixed = ({"validation": (X, table[list(names)])} for names in ("abc", "cab"))
    assert train(**settings, **ordered)[1] == train(**settings, **mixed)[1]


@pytest.mark.parametrize("compile", [False, True])
@pytest.mark.parametrize("batch_size", [10, 50])
def test_a_nan_gradient_is_reported_with_its_own_cause(compile, batch_size):
    model = nn.Sequential(nn.Linear(4, 3, rng=0), lambda h: 1 / (1 + np.exp(800 - h)))
    before = model.state_dict()
    with pytest.raises(nn.DivergenceError, match=r"(?s)gradient is NaN.*sigmoid") as caught:
        train(model, compile=compile, batch_size=batch_size)
    assert "learning rate" not in str(caught.value) and caught.value.history == {"loss": []}
    np.testing.assert_equal(model.state_dict(), before)


STRANGER = nn.Parameter(1.0)


@pytest.mark.parametrize("compile", [False, True])
def test_a_weight_that_would_not_be_trained_is_refused(compile):
    with pytest.raises(ValueError, match="neither trained nor saved"):
        train(nn.Sequential(nn.Linear(4, 3), lambda h: h * STRANGER), compile=compile)
    model = nn.Linear(4, 3)
    optimizer = nn.SGD(model.parameters(), 0.1)
    model.weight = nn.Parameter(np.ones((3, 4)))
    with pytest.raises(ValueError, match="Create the optimizer last"):
        train(model, optimizer=optimizer, compile=compile)


def test_undoing_an_epoch_covers_arrays_and_counters():
    class Counting(Spy):
        def forward(self, x):
            self.total += x.sum(0)
            self.calls += 1
            return super().forward(x)

    model = Counting(RuntimeError("broken"), at=3)
    model.total, model.calls = np.zeros(4), 0
    with pytest.raises(RuntimeError, match="broken"):
        train(model)
    assert not model.total.any() and model.calls == 0


@pytest.mark.parametrize("names", [["ant", "bee", "cow"], [-1, 0, 1], [1, 2, 3], [0.5, 1.5, 9]])
def test_labels_of_any_kind_come_back(names, tmp_path):
    labels = np.array(names)[y]
    model, history = train(y=labels.tolist(), validation=(X[y > 0], labels[y > 0]))
    by_number, expected = train(validation=(X[y > 0], y[y > 0]))
    assert history == expected
    nn.save(model, tmp_path / "model")
    nn.load(again := nn.MLP([4, 8, 3]), tmp_path / "model")
    assert nn.predict(again, X).tolist() == [names[i] for i in nn.predict(by_number, X)]
    assert train(again, X[y > 0], labels[y > 0])[1] == train(by_number, X[y > 0], y[y > 0])[1]


@pytest.mark.parametrize("last", [[], [nn.Sigmoid()]], ids=["logits", "probabilities"])
def test_two_labels_for_a_binary_loss(last):
    labels, loss = (
        np.where(X[:, 0] > 0, "yes", "no"),
        (nn.BCEWithLogitsLoss, nn.BCELoss)[len(last)],
    )
    model, again = (nn.Sequential(nn.Linear(4, 1, rng=0), *last) for _ in range(2))
    with pytest.raises(ValueError, match="threshold=0 if"):
        nn.predict(model, X)
    history = train(model, y=labels, loss=loss(), epochs=30, validation=(X, labels))[1]
    again.load_state_dict(model.state_dict())
    assert np.mean(nn.predict(again, X) == labels) == history["val_accuracy"][-1] > 0.95


def test_accuracy_leaves_out_what_the_loss_ignores():
    loss = nn.CrossEntropyLoss(ignore_index=0)
    model, history = train(loss=loss, epochs=20, batch_size=25, validation=(X, y))
    assert history["val_accuracy"][-1] == np.mean((nn.predict(model, X) == y)[y > 0]) > 0.9


def test_batches_hold_every_row_once():
    parts = list(nn.batches(X, ti.Tensor(y), y.astype(str).tolist(), batch_size=16, rng=0))
    assert [len(x) for x, _, _ in parts] == [16, 16, 16, 2]
    for x, labels, names in parts:
        assert x[:, :3].argmax(1).tolist() == labels.tolist() == names.astype(int).tolist()
    seen = np.concatenate([x[:, 0] for x, _, _ in parts]).tolist()
    assert sorted(seen) == sorted(X[:, 0]) and seen != X[:, 0].tolist()
    np.testing.assert_equal(
        list(nn.batches(y, batch_size=30, shuffle=False)), [(y[:30],), (y[30:],)]
    )
    with pytest.raises(ValueError, match=r"\(50, 4\), \(49,\)"):
        nn.batches(X, y[1:], batch_size=2)


def fit_once(model, optimizer, loss, **options):
    settings = {"epochs": 1, "batch_size": 2, "progress": False} | options
    return nn.fit(model, X[:6], np.arange(6) % 3, loss=loss, optimizer=optimizer, **settings)


@pytest.mark.parametrize("is_own", [False, True])
@pytest.mark.parametrize("weight", [None, [1.0, 9, 3]])
def test_the_validation_loss_is_that_of_all_the_labels_that_count(weight, is_own):
    model, inner = nn.Linear(4, 3), nn.CrossEntropyLoss(weight=weight)
    loss = (lambda *pair: 2 * inner(*pair) + (model.weight**2).sum()) if is_own else inner
    labels = np.array([0, -100, -100, -100, 1, 2])
    history = fit_once(model, nn.SGD(model.parameters()), loss, validation=(X[:6], labels))
    assert history["val_loss"] == pytest.approx([loss(model(X[:6]), labels).item()])


def test_a_loss_that_takes_the_examples_in_turn_counts_them_alike():
    def loss(scores, labels):
        return sum(map(nn.cross_entropy, scores, labels)) / len(labels)

    model, held_out = nn.Linear(4, 3), (X[:5], np.arange(5) % 3)
    history = fit_once(model, nn.SGD(model.parameters()), loss, validation=held_out)
    assert history["val_loss"] == pytest.approx([loss(model(X[:5]), held_out[1]).item()])


def test_no_gradient_piles_up_in_the_weights_that_are_left_out():
    model = nn.MLP([4, 3, 3])
    fit_once(model, nn.SGD(model[-1].parameters()), nn.cross_entropy)
    assert model[0].weight.grad is None


def test_a_parameter_of_the_loss_is_trained_or_refused():
    class Tempered(nn.Module):
        def __init__(self):
            self.scale = nn.Parameter(1.0)

        def forward(self, scores, labels):
            return nn.cross_entropy(scores * self.scale, labels)

    model, loss = nn.Linear(4, 3), Tempered()
    with pytest.raises(ValueError, match="the loss's scale"):
        fit_once(model, nn.SGD(model.parameters()), loss)
    fit_once(model, nn.SGD([*model.parameters(), *loss.parameters()]), loss)
    assert loss.scale != 1


@pytest.mark.parametrize("compile", [False, True])
def test_so_is_one_in_a_closure_unless_it_is_a_trained_critic(compile):
    model, scale, critic = nn.Linear(4, 3), nn.Parameter(1.0), nn.Linear(3, 3)
    critic.load_state_dict(critic.state_dict())

    def loss(scores, labels):
        return nn.cross_entropy(critic(scores) * scale, labels)

    with pytest.raises(ValueError, match=r"the loss's Parameter of shape \(\)"):
        fit_once(model, nn.SGD(model.parameters()), loss, compile=compile)
    fit_once(model, nn.SGD([*model.parameters(), scale]), loss, compile=compile)
    assert scale != 1


@pytest.mark.parametrize("compile", [False, True])
def test_a_single_batch_keeps_its_order_for_a_loss_with_a_weight_for_each_example(compile):
    model, weights = nn.Linear(4, 3), np.arange(6.0)

    def loss(scores, labels):
        return (weights * nn.cross_entropy(scores, labels, "none")).mean()

    expected = loss(model(X[:6]), np.arange(6) % 3).item()
    options = {"batch_size": 6, "rng": 0, "compile": compile}
    history = fit_once(model, nn.SGD(model.parameters()), loss, **options)
    assert history["loss"] == pytest.approx([expected])


def test_a_trained_layer_may_move_up_when_another_is_dropped():
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 3))
    optimizer, before = nn.SGD(model.parameters()), model[1].bias.numpy()
    del model.layers[0]
    fit_once(model, optimizer, nn.cross_entropy)
    assert (model[0].bias != before).all()


class Weighed:
    """A loss with a layer of its own, and a teacher that gets no gradient."""

    def __init__(self):
        self.parts, self.teacher = [nn.Linear(3, 3)], nn.Linear(3, 3)

    def forward(self, scores, labels):
        with ti.no_grad():
            hint = self.teacher(scores)
        return nn.cross_entropy(self.parts[0](scores) + hint, labels)


class WeighedModule(Weighed, nn.Module): ...


@pytest.mark.parametrize("compile", [False, True])
@pytest.mark.parametrize("kind", [WeighedModule, Weighed])
def test_the_layers_of_a_loss_are_trained_or_refused(kind, compile):
    model, owner = nn.Linear(4, 3), kind()
    loss = owner if callable(owner) else owner.forward
    with pytest.raises(ValueError, match=r"the loss's parts\.0\."):
        fit_once(model, nn.SGD(model.parameters()), loss, compile=compile)
    optimizer = nn.SGD([*model.parameters(), *owner.parts[0].parameters()])
    fit_once(model, optimizer, loss, compile=compile)
    assert owner.parts[0].bias.numpy().all()


def test_a_partial_of_a_loss_is_measured_as_its_class_is():
    options = {"weight": [1.0, 9, 3], "ignore_index": 2}
    expected = train(loss=nn.CrossEntropyLoss(**options), validation=(X, y))[1]
    assert train(loss=partial(nn.cross_entropy, **options), validation=(X, y))[1] == expected


def test_class_weights_with_labels_go_by_them():
    pd = pytest.importorskip("pandas")
    weight = pd.Series([3.0, 1, 9], [2, 0, 1])
    expected = train(loss=nn.CrossEntropyLoss([1.0, 9, 3]), validation=(X, y))[1]
    for loss in nn.CrossEntropyLoss(weight), partial(nn.cross_entropy, weight=weight):
        assert train(loss=loss, validation=(X, y))[1] == expected
    with pytest.raises(ValueError, match="sort_index"):
        nn.NLLLoss(weight.set_axis(["cow", "ant", "bee"]))


@pytest.mark.parametrize("compile", [False, True])
def test_a_part_that_a_callback_freezes_comes_to_rest(compile):
    model, means = nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, 3)), []

    def freeze(epoch, history):
        model[0].requires_grad_(False).eval()
        means.append(model[0].running_mean.tolist())

    train(model, callback=freeze, compile=compile)
    assert means[0] == means[2] != [0] * 4


@pytest.mark.parametrize(
    ("name", "value"), [("label_smoothing", 0.5), ("ignore_index", 1), ("weight", [1.0, 9, 3])]
)
def test_compiled_steps_follow_a_callback_that_changes_the_loss(name, value):
    def losses(compile):
        loss = nn.CrossEntropyLoss()
        options = {"callback": lambda *_: setattr(loss, name, value), "batch_size": 25}
        return train(loss=loss, compile=compile, **options)[1]["loss"]

    assert losses(True) == pytest.approx(losses(False), rel=1e-9)


def rmse(prediction, target):
    return nn.mse_loss(prediction, target) ** 0.5


def validated(model, loss, y=X[:, :1]):
    optimizer = nn.SGD(model.parameters(), 0)
    return train(model, y=y, loss=loss, optimizer=optimizer, epochs=1, validation=(X, y))[1]


@pytest.mark.parametrize("is_pair", [False, True])
def test_a_validation_loss_that_is_no_mean_is_that_of_all_the_examples(is_pair):
    model = nn.Sequential(nn.Linear(4, 1), lambda z: (z, 2 * z) if is_pair else z)
    loss = (lambda results, target: rmse(results[1], target)) if is_pair else rmse
    assert validated(model, loss)["val_loss"] == pytest.approx([loss(model(X), X[:, :1]).item()])


@pytest.mark.parametrize(
    "loss",
    [
        lambda p, t, hidden: ((p - t) ** 2).sum(),
        lambda p, t, hidden: rmse(p, t) + abs(hidden).mean(),
        lambda p, t, hidden: rmse(p + hidden, t),
        lambda p, t, hidden: abs(p - p.T).mean(),
    ],
)
def test_one_that_is_bound_to_its_batch_is_the_mean_over_batches(loss):
    model, seen = nn.Linear(4, 1), []
    model.register_forward_hook(lambda module, args, output: seen.append(output))
    history = validated(model, lambda p, t: loss(p, t, seen[-1]))
    parts = [X[i : i + 16] for i in range(0, 50, 16)]
    total = sum(len(x) * loss(model(x), x[:, :1], model(x)).item() for x in parts)
    assert history["val_loss"] == pytest.approx([total / 50])


@pytest.mark.parametrize("compile", [False, True])
def test_a_plain_tensor_of_the_loss_is_trained_or_refused(compile):
    model, scale = nn.Linear(4, 3), ti.Tensor(1.0, requires_grad=True)

    def loss(scores, labels):
        return nn.cross_entropy(scores * scale + ti.Tensor(0.0, requires_grad=True), labels)

    with pytest.raises(ValueError, match=r"the loss's Tensor of shape \(\)"):
        fit_once(model, nn.SGD(model.parameters()), loss, compile=compile)
    fit_once(model, nn.SGD([*model.parameters(), scale]), loss, compile=compile)
    assert scale != 1


@pytest.mark.parametrize("compile", [False, True])
def test_a_layer_that_the_loss_makes_is_refused(compile):
    def loss(scores, labels):
        return nn.cross_entropy(nn.Linear(3, 3, rng=0)(scores), labels)

    with pytest.raises(ValueError, match="the loss makes a layer"):
        fit_once(model := nn.Linear(4, 3), nn.SGD(model.parameters()), loss, compile=compile)


def test_a_validation_loss_that_is_no_mean_keeps_all_the_predictions(monkeypatch):
    def mse(prediction, target):
        sizes.append(len(target))
        return nn.mse_loss(prediction, target)

    monkeypatch.setattr("nn.training.validation._MOST_JOINED", 20)
    model, sizes = nn.Linear(4, 1, rng=77), []  # its first batches have nearly the same loss
    for loss in rmse, mse:
        history = validated(model, loss)
        assert len(X) not in sizes
        assert history["val_loss"] == pytest.approx([loss(model(X), X[:, :1]).item()])


@pytest.mark.parametrize("compile", [False, True])
def test_the_gradients_of_a_critic_do_not_join_its_next_step(compile):
    def loss(scores, _):
        return critic(scores).mean()

    model, critic = nn.Linear(4, 3), nn.Linear(3, 1)
    optimizer, its_own = nn.SGD(model.parameters()), nn.SGD(critic.parameters(), 1)
    for turn in 1, 2, 3:
        fit_once(model, optimizer, loss, compile=compile)
        critic(np.ones(3)).sum().backward()
        its_own.step()
        assert critic.bias.tolist() == [-turn]
