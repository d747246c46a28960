"""Habits, many of them from PyTorch, that must give the right result or an error."""

import copy

import numpy as np
import pytest

import nn
import tinygrad_it as ti

X = np.random.default_rng(0).normal(size=(40, 3))
Y = X[:, :1] - X[:, 1:2]
WORDS = np.where(Y > 0, "yes", "no")


def fit(model, X=X, y=Y, loss=nn.mse_loss, **options):
    optimizer = nn.Adam(model.parameters(), 0.1)
    options = {"optimizer": optimizer, "epochs": 1, "batch_size": 8, "rng": 0} | options
    return nn.fit(model, X, y, loss=loss, progress=False, **options)


def step(model, optimizer):
    nn.mse_loss(model(X), Y).backward()
    optimizer.step()


@pytest.fixture
def table():
    return pytest.importorskip("pandas").DataFrame(X, columns=["a", "b", "c"])


def test_a_forward_that_writes_to_its_input_leaves_the_data_alone():
    def scale(x):
        x /= 255
        return x

    fit(nn.Sequential(scale, nn.Linear(3, 2)), data := X.copy(), WORDS, nn.cross_entropy)
    assert (data == X).all()


def test_batches_refuse_a_second_epoch():
    loader = nn.batches(X, Y, batch_size=16)
    assert (len(next(loader)[0]), len(list(loader))) == (16, 2)
    with pytest.raises(ValueError, match="used up"):
        list(loader)


def test_a_layer_that_a_dry_run_made_is_trained():
    class Lazy(nn.Module):
        layer = None

        def forward(self, x):
            self.layer = self.layer or nn.Linear(x.shape[1], 1)
            return self.layer(x)

    (model := Lazy())(X)
    assert fit(model, epochs=10)["loss"][-1] < 0.05


def test_a_weight_that_is_replaced_after_each_step():
    optimizer = nn.SGD((model := nn.Linear(3, 1)).parameters(), 0.1)
    for _ in range(2):
        step(model, optimizer)
        model.weight = nn.Parameter(np.clip(model.weight.data, 0, 1))
    with pytest.raises(ValueError, match="replaced"):
        step(model, optimizer)


def test_a_weight_that_is_updated_by_replacing_it():
    optimizer = nn.SGD((model := nn.Linear(3, 1)).parameters(), 0.1)
    for _ in range(5):
        step(model, optimizer)
        model.weight = nn.Parameter(model.weight.data - 0.1 * model.weight.grad)


def test_a_plain_tensor_can_be_frozen_and_unfrozen():
    model = nn.Linear(3, 1)
    model.weight = weight = ti.Tensor(np.zeros((1, 3)), requires_grad=True)
    fit(model.requires_grad_(False).requires_grad_(True))
    assert weight.data.all()


def test_init_refuses_a_temporary_copy():
    layer = nn.Linear(3, 2)
    with pytest.raises(TypeError, match="temporary copy"):
        nn.init.xavier_uniform_(layer.weight.detach())
    with pytest.raises(TypeError, match="temporary copy"):
        nn.init.constant_(layer.bias[0], 5)
    named = layer.weight.detach()
    with pytest.raises(TypeError, match="would not reach w"):
        nn.init.ones_(named)
    assert (nn.init.ones_(named.copy()) == 1).all()


def test_every_table_of_a_call_goes_by_name(table):
    class Twins(nn.Linear):
        def forward(self, x, other=None):
            return super().forward(x) - (0 if other is None else super().forward(other))

    fit(model := Twins(3, 1), table)
    mixed = table[["c", "a", "b"]]
    assert not model(mixed, mixed).data.any()
    assert not model(table, other=mixed).data.any()


def test_own_call_and_predict_go_by_name(table):
    class Own(nn.Module):
        def __init__(self):
            self.w = nn.Parameter(np.ones((3, 1)))

        def __call__(self, x):
            return np.asarray(x) @ self.w

        def predict(self, x):
            return self(np.asarray(x)).numpy()

    fit(model := Own(), table)
    for method in (model, model.predict):
        assert (method(table[["c", "a", "b"]]) == model(X)).all()


def test_a_row_with_other_labels_is_refused(table):
    fit(model := nn.Linear(3, 1), table)
    with pytest.raises(ValueError, match="has the columns"):
        model(table.iloc[0].set_axis(["b", "c", "d"]))


def test_a_column_of_labels_stays_one_for_a_single_output():
    def loss(scores, y):
        assert y.shape == scores.shape
        return ((ti.sigmoid(scores) - y) ** 2).mean()

    fit(nn.Linear(3, 1), X, WORDS, loss)


def test_predict_takes_no_argmax_of_one_score_for_each_step():
    with pytest.raises(ValueError, match="single output"):
        nn.predict(nn.Linear(3, 1), X.reshape(8, 5, 3))


def test_predict_with_a_sigmoid_in_eval_mode_only():
    class Net(nn.Sequential):
        def forward(self, x):
            return super().forward(x) if self.training else ti.sigmoid(super().forward(x))

    fit(model := Net(nn.Linear(3, 1, rng=0)), X, WORDS, nn.BCEWithLogitsLoss(), epochs=10)
    assert (nn.predict(model, X) == WORDS[:, 0]).mean() > 0.9


def test_the_children_of_a_chain_include_its_functions():
    model = nn.Sequential(nn.Linear(3, 4), np.sin, nn.Linear(4, 4), np.tanh, nn.Linear(4, 1))
    assert (nn.Sequential(*model.children()[:-1])(X) == model[:-1](X)).all()


@pytest.mark.filterwarnings("ignore:vmap could not trace")
@pytest.mark.parametrize("wrap", [lambda f: lambda x: f(x), ti.vmap])
def test_a_dropout_in_a_function_is_copied_and_seeded(wrap):
    model = nn.Sequential(wrap(nn.Dropout()), nn.Linear(3, 1))
    twin = copy.deepcopy(model).eval()
    assert (twin(X) == twin(X)).all() and (model(X) != model(X)).any()
    assert fit(model) == fit(twin)


def test_a_loss_module_is_validated_in_eval_mode():
    class Loss(nn.Module):
        def __init__(self):
            self.norm = nn.BatchNorm1d(1, affine=False)

        def forward(self, prediction, y):
            return nn.mse_loss(self.norm(prediction), y)

    history = fit(model := nn.Linear(3, 1), loss=(loss := Loss()), validation=(X + 5, Y))
    assert loss.training and loss.norm.num_batches_tracked == 5
    assert history["val_loss"] == pytest.approx([loss.eval()(model(X + 5), Y).item()])


def test_a_smoothed_dice_loss_is_of_all_the_validation_data():
    def dice(scores, y):
        p = ti.sigmoid(scores)
        return 1 - (2 * (p * y).sum() + 1) / (p.sum() + y.sum() + 1)

    history = fit(model := nn.Linear(3, 1, rng=0), X, Y > 1, dice, validation=(X, Y > 1))
    assert history["val_loss"] == pytest.approx([dice(model(X), Y > 1).item()])


def test_a_schedule_after_a_search_for_the_rate_starts_from_the_chosen_one():
    start = (optimizer := nn.SGD([nn.Parameter(1.0)], 1e-5)).state_dict()
    nn.LambdaLR(optimizer, lambda i: 2.0**i).step()
    optimizer.load_state_dict(start)
    optimizer.lr = 0.05
    assert nn.LambdaLR(optimizer, lambda i: 0.9**i).get_last_lr() == [0.05]


def test_each_fold_loads_the_first_state_and_makes_a_scheduler():
    nn.CosineAnnealingLR(optimizer := nn.SGD([nn.Parameter(1.0)], 0.1), 2)
    start = optimizer.state_dict()
    for _ in range(3):
        optimizer.load_state_dict(start)
        nn.CosineAnnealingLR(optimizer, 2).step()
        assert optimizer.lr == pytest.approx(0.05)


def test_a_finished_cosine_with_a_new_rate_begins_again():
    old, new = (nn.SGD([nn.Parameter(1.0)], 0.1) for _ in range(2))
    scheduler = nn.CosineAnnealingLR(old, 2)
    scheduler.step(), scheduler.step()
    new.load_state_dict(old.state_dict())
    new.lr = 0.01
    nn.CosineAnnealingLR(new, 2).step()
    assert new.lr == pytest.approx(0.005)


def test_get_lr_is_refused():
    class Own(nn.StepLR):
        def get_lr(self):
            return [0.3]

    with pytest.raises(TypeError, match="LambdaLR"):
        Own(nn.SGD([nn.Parameter(1.0)], 0.1), 2)


def test_clipping_refuses_the_results_of_grad():
    gradients = ti.grad(lambda model: nn.mse_loss(model(X), Y))(nn.Linear(3, 1))
    with pytest.raises(TypeError, match="takes the parameters"):
        nn.clip_grad_norm(gradients, 0.1)


def test_a_compiled_step_notices_an_attempt_to_reset_the_optimizer():
    w = nn.Parameter(np.ones(2))
    optimizer = nn.SGD([w], 0.1, 0.9)
    step = ti.jit(lambda: ((w * w).sum().backward(), optimizer.step()), backend="numpy")
    for _ in range(3):
        step()
    optimizer.state = {}
    with pytest.raises(TypeError, match="resets nothing"):
        step()


def test_a_compiled_step_may_start_from_constant_weights():
    w = nn.Parameter(np.zeros(2))
    optimizer = nn.SGD([w], 0.1, 0.5)

    def step():
        w.data = np.ones(2)
        (w * w).sum().backward()
        optimizer.step()

    ti.jit(step, backend="numpy")()
    assert w.tolist() == pytest.approx([0.8, 0.8])


@pytest.mark.parametrize("other", [{"mean": 0.0}, {"letters": "ba"}])
def test_a_float_or_text_that_another_method_reads_is_compared(other):
    class Priced(nn.Module):
        def __init__(self, mean=9.5, letters="ab", lr=0.1):
            self.layer, self.mean, self.letters, self.lr = nn.Linear(3, 1), mean, letters, lr

        def price(self, x, letter):
            return self.layer(x) + self.mean + self.letters.index(letter)

        def descend(self):
            self.layer.weight.data -= self.lr * self.layer.weight.grad

    Priced(lr=0.5).load_state_dict(state := Priced().state_dict())
    with pytest.raises(ValueError, match=f"{next(iter(other))} is"):
        Priced(**other).load_state_dict(state)


def test_a_callback_that_measures_in_eval_mode_changes_no_result():
    def losses(callback):
        body = nn.Sequential(nn.Linear(3, 4, rng=0), nn.BatchNorm1d(4), nn.Dropout())
        model = nn.Sequential(body.requires_grad_(False), nn.Linear(4, 1, rng=0))
        return fit(model, epochs=3, callback=lambda *_: callback(model))["loss"]

    usual = losses(lambda model: None)
    assert losses(lambda model: model.eval()) == usual != losses(lambda model: model[0].eval())


class Labelled(nn.Module):
    def __init__(self, name, labels):
        self.layer = nn.Linear(3, 2, rng=0)
        setattr(self, name, labels)

    def forward(self, x):
        return self.layer(np.asarray(x))


@pytest.mark.parametrize("name", ["classes_", "feature_names_in_"])
def test_labels_that_a_model_was_built_with_are_compared(name, tmp_path):
    nn.save(Labelled(name, ["a", "b"]), tmp_path / "model")
    nn.load(Labelled(name, ["a", "b"]), tmp_path / "model")
    with pytest.raises(ValueError, match=name):
        nn.load(Labelled(name, ["b", "a"]), tmp_path / "model")


def test_fit_fills_a_placeholder_for_the_labels(tmp_path):
    fit(model := Labelled("classes_", None), X, np.where(Y > 0, 1, 2), nn.cross_entropy)
    nn.save(model, tmp_path / "model")
    nn.load(loaded := Labelled("classes_", None), tmp_path / "model")
    assert {*nn.predict(model, X)} == {*nn.predict(loaded, X)} == {1, 2}


def test_a_model_around_a_fitted_one_goes_by_its_columns(table):
    fit(inner := nn.Linear(3, 1), table)
    outer = nn.Sequential(np.asarray, inner)
    np.testing.assert_allclose(outer(table[["c", "a", "b"]]).numpy(), inner(X).numpy())


def test_a_copy_of_a_group_keeps_the_rate_that_it_had():
    before = copy.copy((optimizer := nn.SGD([nn.Parameter(1.0)], 1)).param_groups[0])
    optimizer.lr = 2
    assert before["lr"] == 1


def test_a_weight_beside_the_items_of_a_list_is_refused():
    class Stack(list):
        pass

    (model := nn.Linear(3, 1)).stack = Stack()
    model.stack.scale = nn.Parameter(1.0)
    with pytest.raises(TypeError, match="in a Stack"):
        model.parameters()


def test_batches_refuse_a_loop_after_a_peek():
    next(iter(loader := nn.batches(X, Y, batch_size=16)))
    with pytest.raises(ValueError, match="in part"):
        list(loader)
    next(iter(kept := iter(nn.batches(X, Y, batch_size=16))))
    assert len(list(kept)) == 2


def test_a_later_group_has_the_constructors_settings():
    model = nn.MLP([3, 4, 1])
    optimizer = nn.SGD(model[2].parameters(), momentum=0.5)
    for momentum in 0.8, 0.9:
        optimizer.param_groups[0]["momentum"] = momentum
    optimizer.add_param_group({"params": model[0].parameters()})
    assert [group["momentum"] for group in optimizer.param_groups] == [0.9, 0.5]


def test_a_scheduler_keeps_its_optimizer():
    model = nn.Linear(3, 1)
    scheduler = nn.StepLR(nn.SGD(model.parameters()), 1)
    with pytest.raises(AttributeError, match="keeps its optimizer"):
        scheduler.optimizer = nn.SGD(model.parameters())


@pytest.mark.parametrize("view", [lambda w: w, lambda w: w.T])
def test_a_parameter_of_a_weight_is_not_tied(view):
    model = nn.MLP([3, 3, 3])
    model[2].weight = nn.Parameter(view(model[0].weight))
    with pytest.raises(TypeError, match="not tied"):
        model.parameters()
    model[2].weight = nn.Parameter(view(model[0].weight).clone())
    model[0].weight = nn.Parameter(view(model[0].weight))
    assert len(model.parameters()) == 4


@pytest.mark.parametrize("is_made_first", [True, False])
def test_stepping_a_loaded_scheduler_to_catch_up(is_made_first, tmp_path):
    optimizer = nn.SGD((model := nn.Linear(3, 1)).parameters(), 0.1)
    fit(model, optimizer=optimizer, scheduler=nn.StepLR(optimizer, 1, 0.5), epochs=3)
    nn.save(model, tmp_path / "model", optimizer)
    optimizer = nn.SGD(model.parameters(), 0.1)
    scheduler = is_made_first and nn.StepLR(optimizer, 1, 0.5)
    nn.load(model, tmp_path / "model", optimizer)
    scheduler = scheduler or nn.StepLR(optimizer, 1, 0.5)
    with pytest.raises(ValueError, match="after step 3, so stepping it to catch up"):
        for _ in range(3):
            scheduler.step()
    for train in step, *[ti.jit(step)] * 3:  # a loop may begin with the scheduler
        nn.load(model, tmp_path / "model", optimizer)
        for _ in range(2):
            scheduler.step()
            train(model, optimizer)
        assert optimizer.lr == 0.1 * 0.5**5


def test_ctrl_c_leaves_a_scheduler_in_step_with_the_epochs():
    class Interrupted(nn.StepLR):
        def step(self):
            super().step()
            if self.last_epoch == 2:
                raise KeyboardInterrupt

    optimizer = nn.SGD((model := nn.Linear(3, 1)).parameters(), 0.1)
    with pytest.raises(KeyboardInterrupt):
        fit(model, optimizer=optimizer, scheduler=(own := Interrupted(optimizer, 1, 0.5)), epochs=3)
    assert (own.last_epoch, optimizer.epochs_done, optimizer.lr) == (1, 1, 0.05)


def test_a_setting_that_every_group_overrides():
    groups = [{"params": [nn.Parameter(1.0)], "momentum": x} for x in (0.5, 0.9)]
    optimizer = nn.SGD(groups, 0.1)
    with pytest.raises(ValueError, match="each group has its own momentum"):
        optimizer.momentum = 0
    optimizer.weight_decay = 0.5
    assert [group["weight_decay"] for group in optimizer.param_groups] == [0.5, 0.5]


@pytest.mark.parametrize(
    ("shape", "head"),
    [
        ((2, 2), lambda h, w: -((h[:, None] - w) ** 2).sum(-1)),
        ((2,), lambda h, w: h @ w),
        ((2,), lambda h, w: (h * w).sum(-1)),
    ],
)
def test_models_on_one_backbone_keep_their_own_labels(shape, head):
    class Model(nn.Module):
        def __init__(self, backbone):
            self.backbone, self.w = backbone, nn.Parameter(X[:2, :2][0 if len(shape) == 1 else ...])

        def forward(self, x):
            return head(self.backbone(x), self.w)

    first, words = Model(nn.Linear(3, 2, rng=0)), WORDS.ravel()
    loss = nn.cross_entropy if len(shape) == 2 else nn.binary_cross_entropy_with_logits
    fit(first, X, words, loss, epochs=5)
    fit(second := Model(first.backbone), X, 1 * (words == "yes"), loss, epochs=5)
    assert {*nn.predict(first, X)} == {"no", "yes"} and {*nn.predict(second, X)} == {0, 1}


@pytest.mark.parametrize("affine", [True, False])
@pytest.mark.parametrize("callback", [lambda model: None, nn.Module.eval])
def test_fit_keeps_the_statistics_of_a_batch_norm_in_eval_mode(affine, callback):
    norm = nn.BatchNorm1d(3, affine=affine).eval()
    model = nn.Sequential(norm, nn.Linear(3, 1))
    fit(model, epochs=2, callback=lambda *_: callback(model))
    assert not norm.running_mean.any() and not (affine and (norm.weight == 1).any())


def test_a_callback_may_stop_the_statistics_and_a_general_eval_does_not():
    norm = nn.BatchNorm1d(3)
    fit(model := nn.Sequential(norm, nn.Linear(3, 1)), epochs=3, callback=lambda *_: norm.eval())
    assert norm.num_batches_tracked == 5
    fit(nn.Sequential(*model.train().eval(), nn.Linear(1, 1)))
    assert norm.num_batches_tracked == 10


@pytest.mark.parametrize("take", [nn.mse_loss, lambda _, y: nn.batches(y, batch_size=8)])
def test_a_target_with_moved_columns_is_refused(table, take):
    y = table.add_suffix(" tomorrow")
    fit(model := nn.Linear(3, 3), table, y)
    take(model(table), y)
    with pytest.raises(ValueError, match="was fitted on"):
        take(model(table), y.iloc[:, ::-1])
    assert nn.mse_loss(y.iloc[:, ::-1], y.iloc[:, ::-1]) == 0


def test_batches_keep_the_masks_of_a_list():
    ((x,),) = nn.batches(list(np.ma.masked_less(X, 0)), batch_size=40, shuffle=False)
    assert (x.mask == (X < 0)).all()


def test_predict_takes_no_argmax_of_a_mean_and_a_variance():
    def loss(out, y):
        return ((out[:, 0] - y) ** 2 * np.exp(-out[:, 1]) + out[:, 1]).mean()

    fit(model := nn.Linear(3, 2), X, Y[:, 0], loss)
    with pytest.raises(ValueError, match="fitted to amounts"):
        nn.predict(model, X)


@pytest.mark.parametrize("order", [1, -1])
def test_an_ensemble_whose_member_has_missed_a_class(order):
    class Ensemble(nn.Module):
        def __init__(self, classes):
            self.parts = [nn.Linear(3, 3), nn.Linear(3, 3)]
            for part, seen in zip(self.parts[::order], ("abc", "bc"), strict=True):
                if classes:
                    part.classes_ = classes
                fit(part, X, np.resize([*seen], 40), nn.cross_entropy)

        def forward(self, x):
            return sum(part(x) for part in self.parts)

    with pytest.raises(ValueError, match="do not correspond"):
        nn.predict(Ensemble(None), X)
    assert {*nn.predict(Ensemble([*"abc"]), X)} <= {*"abc"}


def test_init_writes_to_a_part_of_a_weight():
    weight = nn.Parameter(np.zeros((4, 2)))
    for value, gate in enumerate(weight.chunk(2)):
        nn.init.constant_(gate, value + 1)
    nn.init.zeros_(weight[3])
    nn.init.constant_(weight.T[1, :1], 7)
    assert weight.tolist() == [[1, 7], [1, 1], [2, 2], [0, 0]]
    for lost in weight.flatten(), weight.contiguous(), weight.T.reshape(-1):
        with pytest.raises(TypeError, match="temporary copy"):
            nn.init.ones_(lost)


@pytest.mark.parametrize("kind", [nn.Conv2d, nn.ConvTranspose2d])
@pytest.mark.parametrize("size", [(3, 1), (2, 2)])
def test_a_convolution_goes_by_the_shape_of_a_new_weight(kind, size):
    layer, right, image = kind(1, 1, (1, 3)), kind(1, 1, size), X[None]
    layer.weight = right.weight
    assert layer(image).tolist() == right(image).tolist()


class Words:
    def __init__(self, words):
        self.words = words


@pytest.mark.parametrize("holder", [lambda x: x, Words])
@pytest.mark.parametrize("kind", [list, lambda words: {x: i for i, x in enumerate(words)}])
def test_a_vocabulary_that_only_the_caller_reads_is_compared(kind, holder):
    class Text(nn.Module):
        def __init__(self, vocabulary):
            self.vocabulary, self.vectors = vocabulary, nn.Embedding(3, 2)

        def forward(self, numbers):
            return self.vectors(numbers)

    state = Text(holder(kind("abc"))).state_dict()
    Text(holder(kind("abc"))).load_state_dict(state)
    with pytest.raises(ValueError, match="vocabulary"):
        Text(holder(kind("bca"))).load_state_dict(state)
