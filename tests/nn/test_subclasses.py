"""Subclasses that were written for PyTorch work as they do there, or are refused."""

import copy
import pickle

import numpy as np
import pytest

import nn
import tinygrad_it as ti

X = np.random.default_rng(0).normal(size=(6, 4))


def fit(model, optimizer, loss=nn.mse_loss, **options):
    settings = {"epochs": 3, "batch_size": 3, "progress": False}
    nn.fit(model, X, X, loss=loss, optimizer=optimizer, **settings, **options)


@pytest.mark.parametrize(
    ("base", "sizes", "name"),
    [
        (nn.Linear, (2, 2), "reset_parameters"),
        (nn.LSTM, (2, 2), "reset_parameters"),
        (nn.LSTMCell, (2, 2), "reset_parameters"),
        (nn.Embedding, (2, 2), "reset_parameters"),
        (nn.LayerNorm, (2,), "reset_parameters"),
        (nn.BatchNorm1d, (2,), "reset_running_stats"),
        (nn.Conv2d, (1, 1, 1), "_conv_forward"),
        (nn.MultiheadAttention, (2, 1), "_reset_parameters"),
        (nn.TransformerEncoderLayer, (2, 1, 2), "_sa_block"),
    ],
)
def test_a_method_that_only_pytorch_calls_is_refused(base, sizes, name):
    method = getattr(base(*sizes), name)
    with pytest.raises(NotImplementedError, match="lacks this method"):
        method()
    with pytest.raises(TypeError, match=f"{name}.. would never be called"):
        type("Own", (base,), {name: lambda self: None})(*sizes)


def test_a_layer_may_call_its_own_reset():
    class Ones(nn.Linear):
        def __init__(self):
            super().__init__(2, 2)
            self.reset_parameters()

        def reset_parameters(self):
            nn.init.ones_(self.weight)

    assert (Ones().weight == 1).all()


def test_get_lr_is_refused_beside_a_step():
    class Own(nn.StepLR):
        def get_lr(self):
            return [0.3]

        def step(self):
            super().step()

    with pytest.raises(TypeError, match="LambdaLR"):
        Own(nn.SGD([nn.Parameter(1.0)], 0.1), 2)


def test_a_chain_refuses_a_layer_that_its_forward_would_skip():
    class Residual(nn.Sequential):
        def forward(self, x):
            return x + super().forward(x)

    class Stack(nn.ModuleList):
        def forward(self, x):
            return [layer(x) for layer in self]

    class Headed(nn.Sequential):
        def forward(self, x):
            return self.head(super().forward(x))

    for model in Residual(), Stack([nn.Tanh()]):
        model.head = nn.Linear(4, 4)
        with pytest.raises(TypeError, match="does not run an attribute"):
            model(X)
    model = Headed(nn.Tanh())
    model.head = nn.Linear(4, 2)
    assert model(X).shape == (6, 2)


def test_attention_gets_its_masks_by_keyword():
    class Own(nn.MultiheadAttention):
        def forward(self, query, key, value, *others, attn_mask=None, **options):
            return super().forward(query, key, value, attn_mask=attn_mask)

    layer = nn.TransformerEncoderLayer(4, 2, 8, dropout=0)
    layer.self_attn = Own(4, 2)
    causal = np.triu(np.ones((6, 6), bool), 1)
    assert np.allclose(layer(X, causal)[:1].numpy(), layer(X[:1]).numpy())


def test_a_subclass_may_have_a_dropout_of_its_own():
    attention = nn.MultiheadAttention(4, 2)
    attention.drop = nn.Dropout()
    assert np.allclose(attention(X, X, X)[1].numpy().sum(-1), 1)


@pytest.mark.parametrize("kind", [nn.LayerNorm, nn.BatchNorm1d])
def test_a_bias_counts_without_a_weight(kind):
    norm = kind(4)
    norm.weight, norm.bias.data = None, np.full(4, 3.0)
    assert norm(X).mean().item() == pytest.approx(3)


def test_load_calls_an_own_load_state_dict(tmp_path):
    class Doubled(nn.Linear):
        def state_dict(self):
            return {name: x * 2 for name, x in super().state_dict().items()}

        def load_state_dict(self, state):
            super().load_state_dict({name: x / 2 for name, x in state.items()})

    class Logged(nn.Sequential):
        def load_state_dict(self, state, strict=True):
            return super().load_state_dict(state, strict)

    for make in lambda: Doubled(4, 4), lambda: Logged(nn.LayerNorm(4), nn.Linear(4, 4)):
        nn.save(saved := make(), tmp_path / "model")
        nn.load(loaded := make(), tmp_path / "model")
        assert (loaded(X) == saved(X)).all()


def test_a_base_rate_in_lr_is_refused():
    class WarmUp(nn.Adam):
        def __init__(self, params, lr):
            super().__init__(params, lr)
            self.lr = lr

        def step(self):
            self.param_groups[0]["lr"] = self.lr / 2

    with pytest.raises(TypeError, match="base_lr"):
        WarmUp([nn.Parameter(1.0)], 0.1)


def test_lr_in_update_is_the_groups():
    class Plain(nn.Optimizer):
        def update(self, w, g, state, lr):
            return w - self.lr * g, state

    a, b = nn.Parameter(0.0), nn.Parameter(0.0)
    optimizer = Plain([{"params": [a]}, {"params": [b], "lr": 2}], 1)
    (a + b).backward()
    optimizer.step()
    assert (a.item(), b.item(), optimizer.lr) == (-1, -2, 1)


class Counting(nn.SGD):
    def __init__(self, params):
        super().__init__(params, 0.1)
        self.steps = {0: 0}

    def step(self):
        self.steps = {0: self.steps[0] + 1}
        super().step()


def test_an_optimizers_counters_are_saved_and_undone(tmp_path):
    model = nn.Linear(4, 4)
    fit(model, optimizer := Counting(model.parameters()))
    with pytest.raises(ZeroDivisionError):
        fit(model, optimizer, lambda *pair: nn.mse_loss(*pair) * (1 / (7 - optimizer.steps[0])))
    nn.save(model, tmp_path / "model", optimizer)
    nn.load(model, tmp_path / "model", again := Counting(model.parameters()))
    assert again.steps == {0: 6}


class Harmonic(nn.StepLR):
    def __init__(self, optimizer):
        super().__init__(optimizer, 1)
        self.count = 0

    def step(self):
        self.count += 1
        self.optimizer.lr = 1 / (1 + self.count)


@pytest.mark.parametrize("is_made_first", [True, False])
@pytest.mark.parametrize("twin", [tuple, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_schedulers_counters_are_saved(tmp_path, is_made_first, twin):
    model = nn.Linear(4, 4)
    optimizer = nn.SGD(model.parameters(), 0.1)
    model, optimizer, scheduler = twin((model, optimizer, Harmonic(optimizer)))
    fit(model, optimizer, scheduler=scheduler)
    del scheduler
    nn.save(model, tmp_path / "model", optimizer)
    optimizer = nn.SGD(model.parameters(), 0.1)
    scheduler = Harmonic(optimizer) if is_made_first else None
    nn.load(model, tmp_path / "model", optimizer)
    fit(model, optimizer, scheduler=scheduler or Harmonic(optimizer))
    assert optimizer.lr == 1 / 7


def test_a_perceptrons_own_settings_are_among_its_params():
    class Scaled(nn.Perceptron):
        def __init__(self, scale=1, **options):
            super().__init__(**options)
            self.scale = scale

    assert Scaled(3).get_params() == {"scale": 3, "max_passes": 1000, "keep_path": False}


def test_a_norm_with_its_own_train_is_not_pinned_by_the_models_eval():
    class Own(nn.BatchNorm1d):
        def train(self, mode=True):
            return super().train(mode)

    model = nn.Sequential(Own(4)).eval()
    for batches in 6, 12:
        fit(model, nn.SGD(model.parameters(), 0.1))
        assert model[0].num_batches_tracked == batches


def test_a_size_may_be_assigned_before_there_is_a_weight():
    class Padded(nn.Conv2d):
        def __init__(self, channels):
            self.in_channels = channels
            super().__init__(channels, 2, 3, padding=np.array([1, 1]))

    assert Padded(1)(np.ones((1, 4, 4))).shape == (2, 4, 4)


def test_a_compiled_forward_is_no_layer_of_a_chain(tmp_path):
    saved, fresh = nn.MLP([4, 3]), nn.MLP([4, 3])
    saved.forward = ti.jit(saved.forward)
    nn.save(saved, tmp_path / "model")
    nn.load(fresh, tmp_path / "model")
    assert np.allclose(fresh(np.ones(4)).numpy(), saved(np.ones(4)).numpy())


@pytest.mark.parametrize("is_assigned", [False, True])
def test_a_part_whose_train_does_nothing_keeps_its_mode(is_assigned):
    class Teacher(nn.Sequential):
        pass

    teacher = Teacher(nn.BatchNorm1d(4)).eval()
    if is_assigned:
        teacher.train = lambda mode=True: teacher
    else:
        teacher.__class__ = type("Resting", (Teacher,), {"train": lambda self, mode=True: self})
    model = nn.Sequential(teacher, nn.Dropout()).eval().train()
    assert [x.training for x in (teacher, teacher[0], model[1])] == [False, False, True]
