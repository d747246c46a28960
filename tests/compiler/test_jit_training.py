"""A compiled training step leaves everything as the eager one does."""

import copy
import pickle

import numpy as np
import pytest
from twins import assert_same, check_story, normal, on_both_backends

import nn
import tinygrad_it as ti
from tinygrad_it.compiler import EagerWarning

pytestmark = on_both_backends
X, Y = normal(6, 3), np.array([0, 1, 1, 0, 1, 0])
OPTIMIZERS = {
    "sgd": lambda params: nn.SGD(params, 0.1),
    "momentum": lambda params: nn.SGD(params, 0.1, momentum=0.9, weight_decay=0.01),
    "inertia": lambda params: nn.Inertia(params, 0.1),
    "adam": lambda params: nn.Adam(params, 0.01),
    "adamw": lambda params: nn.AdamW(params, 0.01),
}


class Trainer:
    def __init__(self, optimizer="momentum", dtype=np.float64, dropout=False):
        layers = [*nn.MLP([3, 4, 2], "tanh", rng=0, dtype=dtype)]
        self.model = nn.Sequential(*layers, *[nn.Dropout(0.3, rng=1)] * dropout)
        self.optimizer = OPTIMIZERS[optimizer](self.model.parameters())

    def backward(self, X, y):
        loss = nn.cross_entropy(self.model(X), y)
        loss.backward()
        return loss

    def forgetful(self, X, y):
        loss = self.backward(X, y)
        self.optimizer.step()
        return loss

    def step(self, X, y):
        self.optimizer.zero_grad()
        return self.forgetful(X, y)

    def clipped(self, X, y):
        self.model.zero_grad()
        loss = self.backward(X, y)
        norm = nn.clip_grad_norm(self.model.parameters(), 0.1)
        nn.clip_grad_value(self.model.parameters(), 0.02)
        self.optimizer.step()
        return loss, norm

    def accumulated(self, X, y):
        losses = [self.backward(X[i::2], y[i::2]) for i in range(2)]
        self.optimizer.step()
        self.optimizer.zero_grad()
        return losses

    def scheduled(self, X, y):
        self.optimizer.lr *= 0.5
        return self.step(X, y)

    def by_hand(self, X, y):
        loss = self.backward(X, y)
        first, second, *rest = self.model.parameters()
        first.data -= 0.1 * first.grad
        first.grad *= 0.5
        with ti.no_grad():
            second -= 0.1 * second.grad
        second.grad[0] = 0
        for p in rest:
            p.data[0] += 0.1 * p.grad[0]
            p.grad = 0
        return loss

    def epoch(self, X, y):
        batches = X.reshape(3, 2, 3), y.reshape(3, 2)
        return ti.scan(lambda _, batch: (None, self.forgetful(*batch).detach()), None, batches)

    def state(self):
        return [(p.numpy(), p.grad) for p in self.model.parameters()], self.optimizer.lr


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_each_optimizer_with_eager_steps_between(backend, optimizer, dtype):
    def story(jit):
        t = Trainer(optimizer, dtype)
        step = jit(t.step)
        for i in range(6):
            t.optimizer.lr *= 0.9
            loss = (t.step if i == 3 else step)(X + i, Y)
            yield loss, loss.grad, dtype(float(loss)), t.state()

    assert check_story(story, backend)[0].backend == backend


@pytest.mark.parametrize(
    "style", ["backward", "forgetful", "clipped", "accumulated", "scheduled", "by_hand", "epoch"]
)
def test_styles_of_step(backend, style):
    def story(jit):
        t = Trainer("adam", dropout=True)
        step = jit(getattr(t, style))
        for i in range(4):
            yield step(X * i, Y), t.state()

    assert check_story(story, backend)[0].backend == backend


def _freeze(t):
    t.model[0].weight.requires_grad = not t.model[0].weight.requires_grad


CHANGES = {
    "mode": lambda t: t.model.train(not t.model.training),
    "weights": lambda t: t.model.load_state_dict(Trainer().model.state_dict()),
    "data": lambda t: t.model[0].weight.data.fill(0.25),
    "frozen": _freeze,
    "momentum": lambda t: setattr(t.optimizer, "momentum", t.optimizer.momentum / 2),
    "dropout": lambda t: setattr(t.model[3], "p", t.model[3].p / 2),
    "layer": lambda t: t.model.layers.__setitem__(1, nn.ReLU()),
    "parameter": lambda t: setattr(t.model[0], "bias", nn.Parameter(np.ones(4), False)),
    "optimizer": lambda t: setattr(t, "optimizer", nn.Adam(t.model.parameters())),
    "gradient": lambda t: t.backward(X, 1 - Y),
    "edited gradient": lambda t: t.model[0].bias.grad.fill(3),
}


@pytest.mark.parametrize("change", CHANGES)
def test_changes_between_steps_take_effect(backend, change):
    def story(jit):
        t = Trainer(dropout=True)
        step = jit(t.forgetful)
        for i in range(6):
            yield step(X, Y), t.state()
            if i in (1, 3):
                CHANGES[change](t)

    check_story(story, backend)


def test_compiled_backward_with_an_eager_or_compiled_update(backend):
    def story(jit):
        t = Trainer()
        backward, update = jit(t.backward), jit(t.optimizer.step)
        for i in range(4):
            yield backward(X, Y), backward(-X, Y), t.state()
            yield (update if i % 2 else t.optimizer.step)(), t.state()

    check_story(story, backend)


def test_two_optimizers_on_one_loss(backend):
    def story(jit):
        t = Trainer()
        second = nn.Adam(t.model.parameters()[1:], 0.1)
        step = jit(lambda X: (t.forgetful(X, Y), second.step()))
        for _ in range(4):
            yield step(X), t.state()

    check_story(story, backend)


def test_functions_that_set_the_mode_set_it_at_each_call(backend):
    def story(jit):
        t = Trainer(dropout=True)
        step = jit(lambda X: (t.model.train(), t.step(X, Y))[1])
        predict = jit(lambda X: t.model.eval()(X))
        for _ in range(7):
            yield step(X), t.model.training, predict(X), t.model.training, t.model(X)

    assert [f.backend for f in check_story(story, backend)] == [backend] * 2


def test_a_compiled_forward_pass_can_be_differentiated(backend):
    def story(jit):
        t = Trainer(dropout=True)
        t.model, model = jit(t.model), t.model
        for _ in range(3):
            yield t.step(X, Y), [(p.numpy(), p.grad) for p in model.parameters()]
        with ti.no_grad():
            logits = t.model(X)
        yield logits

    check_story(story, backend)


def test_tensors_as_arguments(backend):
    def descend(w, v, rate):
        loss = np.sum(w * w * v)
        loss.backward()
        w.data -= rate * w.grad
        return loss

    def story(jit):
        a, b = (ti.Tensor(normal(3, seed=i), requires_grad=True) for i in range(2))
        step = jit(descend)
        for w, v in [(a, b), (b, a), (a, a), (a, b), (a, ti.Tensor(np.ones(3))), (b, b)]:
            yield step(w, v, 0.1), a, b, a.grad, b.grad

    check_story(story, backend)


def test_views_and_live_arrays_follow_compiled_writes(backend):
    def story(jit):
        w = ti.Tensor(normal(2, 3))
        row, live = w[0], w.data

        @jit
        def bump(x):
            w.data += x
            return row * 2

        for i in range(3):
            live[0, 0] = i
            yield bump(np.ones(3)), row, live, w

    check_story(story, backend)


def test_returned_tensors_have_their_gradients(backend):
    def saliency(x):
        x = ti.Tensor(x, requires_grad=True)
        hidden = np.tanh(x)
        loss = np.sum(hidden**2)
        loss.backward(np.array(2.0))
        return x, hidden, loss

    def story(jit):
        f = jit(saliency)
        for i in range(2):
            yield [(t, t.grad) for t in f(X + i)]

    check_story(story, backend)


@pytest.mark.parametrize("method", ["step", "epoch"])
@pytest.mark.parametrize("first", [True, False])
def test_a_label_out_of_range_changes_nothing(backend, method, first):
    t, twin = Trainer("adam", dropout=True), Trainer("adam", dropout=True)
    step = ti.jit(getattr(t, method), backend=backend)
    for _ in range(0 if first else 2):
        step(X, Y), getattr(twin, method)(X, Y)
    with pytest.raises(IndexError):
        step(X, np.array([0, 1, 1, 0, 1, 2]))
    assert_same(t.state(), twin.state())
    assert_same((step(X, Y), t.state()), (getattr(twin, method)(X, Y), twin.state()))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda t: pickle.loads(pickle.dumps(t))])
def test_a_copy_trains_its_own_model(backend, clone):
    def story(jit):
        t = Trainer("adam", dropout=True)
        t.compiled = jit(t.step)
        t.compiled(X, Y)
        other = clone(t)
        yield other.compiled(X, Y), other.compiled(X, Y), t.compiled(X, Y), t.state(), other.state()

    check_story(story, backend)


@pytest.mark.parametrize("tool", ["draw", "explain", "diagnose"])
def test_looking_inside_says_to_run_eagerly(backend, tool):
    loss = ti.jit(Trainer().step, backend=backend)(X, Y)
    try:
        shown = getattr(ti, tool)(loss)
    except (TypeError, ValueError, RuntimeError) as error:
        shown = error
    assert "eagerly" in getattr(shown, "source", str(shown))


def test_no_gradient_goes_back_through_a_finished_step(backend):
    loss = ti.jit(Trainer().step, backend=backend)(X, Y)
    with pytest.raises(RuntimeError, match="eagerly"):
        (loss * 2).backward()


def test_parameters_as_arguments_and_a_loss_whose_gradient_is_constant(backend):
    def story(jit):
        t = Trainer()

        @jit
        def step(params, X):
            decay = sum(np.sum(p * p) for p in params if isinstance(p, nn.Parameter))
            (t.model(X).sum() + decay).backward()
            t.optimizer.step()

        for _ in range(3):
            yield step(t.model.parameters(), X), t.state()

    check_story(story, backend)


def test_a_model_and_an_optimizer_made_inside(backend):
    def train(X):
        t = Trainer("adam", dropout=True)
        return t.step(X, Y), t.epoch(X, Y), t.state()

    check_story(lambda jit: map(jit(train), [X, -X]), backend)


def test_an_optimizer_made_at_the_first_call(backend):
    def story(jit):
        t = Trainer()
        t.optimizer = None

        @jit
        def step(X):
            t.optimizer = t.optimizer or nn.Adam(t.model.parameters())
            return t.step(X, Y)

        for _ in range(3):
            yield step(X), t.state()

    with pytest.warns(EagerWarning, match="Make the optimizer outside"):
        check_story(story, backend)
