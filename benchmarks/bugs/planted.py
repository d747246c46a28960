"""Programs with one bug each. The words are those that the right remedy must contain."""

import numpy as np

import nn
import tinygrad_it as ti

from .parts import (
    LETTERS,
    Net,
    attention_model,
    batches,
    blobs,
    by_hand,
    gan,
    moons,
    sequences,
    text,
    train,
    waves,
    weights,
)

PLANTED = {}


def bug(kind, words, into=PLANTED):
    return lambda program: into.setdefault(program.__name__, (program, kind, words))


@bug("squashed logits", "Remove that softmax")
def softmax_before_cross_entropy(rng):
    return train(rng, nn.Sequential(nn.MLP([20, 32, 10]), nn.Softmax(-1)), blobs(rng))


@bug("squashed logits", "Remove that sigmoid")
def sigmoid_before_logits_loss(rng):
    model = nn.Sequential(nn.MLP([2, 16, 1]), nn.Sigmoid())
    return train(rng, model, moons(rng), nn.binary_cross_entropy_with_logits)


@bug("squashed logits", "Remove that relu")
def relu_after_every_layer(rng):
    model = nn.Sequential(nn.Linear(20, 32), nn.ReLU(), nn.Linear(32, 10), nn.ReLU())
    return train(rng, model, blobs(rng))


@bug("leak", "axis=-1")
def log_softmax_over_the_batch(rng):
    model = nn.Sequential(nn.MLP([20, 32, 10]), lambda z: ti.log_softmax(z, 0))
    return train(rng, model, blobs(rng), nn.nll_loss)


@bug("leak", "axis=-1")
def softmax_by_hand_sums_the_wrong_axis(rng):
    W, b = weights(rng, (20, 10), (10,))

    def loss(X, y):
        counts = np.exp(X @ W + b)
        return -np.log((counts / counts.sum(0))[np.arange(len(y)), y]).mean()

    return by_hand(rng, [W, b], loss, blobs(rng), 0.1)


@bug("leak", "transpose")
def reshape_for_transpose(rng):
    def forward(self, x):
        states, _ = self.rnn(x.swapaxes(0, 1))
        return self.head(states.reshape(len(x), -1))

    model = Net(forward, rnn=nn.RNN(3, 6), head=nn.Linear(48, 2))
    return train(rng, model, sequences(rng), steps=40)


@bug("leak", "np.arange")
def labels_pick_columns(rng):
    model = nn.MLP([20, 32, 10])
    return train(rng, model, blobs(rng), lambda z, y: -ti.log_softmax(z)[:, y].mean())


@bug("leak", "axis=-1")
def attention_over_the_batch(rng):
    return train(rng, attention_model(axis=0), text(8), steps=30, size=16)


@bug("wrong sign", "Flip its sign")
def likelihood_without_its_minus(rng):
    def loss(logits, y):
        return ti.log_softmax(logits)[np.arange(len(y)), y].mean()

    return train(rng, nn.MLP([20, 32, 10]), blobs(rng), loss)


@bug("above chance", "smaller weights")
def makemore_with_standard_normal_weights(rng):
    C, W1, b1, W2, b2 = all_ = weights(
        rng, (LETTERS, 8), (24, 100), (100,), (100, LETTERS), (LETTERS,), scale=1
    )

    def loss(X, y):
        return nn.cross_entropy(np.tanh(C[X].reshape(-1, 24) @ W1 + b1) @ W2 + b2, y[:, -1])

    return by_hand(rng, all_, loss, text(3), 0.1)


@bug("unscaled inputs", "Scale the inputs")
def pixels_up_to_255(rng):
    X, y = blobs(rng)
    return train(rng, nn.MLP([20, 32, 10], "tanh"), (np.clip(128 + 60 * X, 0, 255), y))


@bug("identical units", "random values")
def all_weights_zero(rng):
    model = nn.MLP([20, 32, 10])
    for p in model.parameters():
        p.data[...] = 0
    return train(rng, model, blobs(rng))


@bug("identical units", "random values")
def all_weights_equal(rng):
    model = nn.MLP([2, 8, 1], "tanh")
    for p in model.parameters():
        p.data[...] = 0.1
    return train(rng, model, moons(rng), nn.binary_cross_entropy_with_logits)


@bug("no activation", "Put an activation")
def no_activation(rng):
    return train(rng, nn.Sequential(nn.Linear(3, 32), nn.Linear(32, 1)), waves(rng), nn.mse_loss)


@bug("wrong rule", "Correct the rule")
def tanh_rule_uses_the_input(rng):
    tanh = ti.primitive(np.tanh, lambda g, out, x: g * (1 - x**2))
    return train(rng, nn.MLP([20, 16, 10], tanh), blobs(rng))


@bug("broadcast", "same shape")
def column_less_vector(rng):
    X, y = waves(rng)
    return train(rng, nn.MLP([3, 16, 1]), (X, y[:, 0]), lambda p, y: ((p - y) ** 2).mean())


@bug("not optimized", "model.parameters()")
def head_replaced_after_the_optimizer(rng):
    model = Net(lambda self, x: self.head(self.body(x).relu()), body=nn.Linear(20, 32))
    optimizer = nn.Adam(model.parameters(), 0.01)
    model.head = nn.Linear(32, 10)
    return train(rng, model, blobs(rng), optimizer=optimizer)


@bug("made afresh", "__init__")
def layer_made_in_forward(rng):
    model = Net(lambda self, x: nn.Linear(32, 10)(self.body(x).relu()), body=nn.Linear(20, 32))
    return train(rng, model, blobs(rng))


@bug("no step", "optimizer.step()")
def step_never_called(rng):
    model = nn.MLP([20, 32, 10])
    optimizer = nn.SGD(model.parameters(), 0.1)
    yield model, optimizer
    for X, y in batches(rng, *blobs(rng)):
        optimizer.zero_grad()
        loss = nn.cross_entropy(model(X), y)
        loss.backward()
        yield loss


@bug("no backward", "loss.backward()")
def backward_never_called(rng):
    model = nn.MLP([20, 32, 10])
    optimizer = nn.SGD(model.parameters(), 0.1)
    yield model, optimizer
    for X, y in batches(rng, *blobs(rng)):
        optimizer.zero_grad()
        loss = nn.cross_entropy(model(X), y)
        optimizer.step()
        yield loss


@bug("large updates", "Lower the learning rate")
def adam_at_rate_one(rng):
    model = nn.MLP([20, 32, 32, 10])
    return train(rng, model, blobs(rng), optimizer=nn.Adam(model.parameters(), 1.0))


@bug("large updates", "Lower the learning rate")
def regression_diverges(rng):
    model = nn.MLP([3, 32, 1])
    return train(rng, model, waves(rng), nn.mse_loss, nn.SGD(model.parameters(), 1.0))


@bug("small updates", "Raise the learning rate")
def rate_far_too_low(rng):
    model = nn.MLP([20, 32, 10])
    return train(rng, model, blobs(rng), optimizer=nn.SGD(model.parameters(), 1e-5))


@bug("at chance", "one permutation")
def inputs_shuffled_without_labels(rng):
    X, y = blobs(rng, 20_000)
    return train(rng, nn.MLP([20, 32, 10]), (rng.permutation(X), y))


@bug("training mode", "model.eval()")
def dropout_left_on(rng):
    model = nn.Sequential(nn.Linear(20, 32), nn.ReLU(), nn.Dropout(), nn.Linear(32, 10))
    X, y = blobs(rng)
    yield from train(rng, model, (X, y))
    with ti.no_grad():
        np.mean(model(X).argmax(1) == y)


@bug("evaluation mode", "model.train()")
def never_back_to_training(rng):
    model = nn.Sequential(nn.Linear(20, 32), nn.ReLU(), nn.Dropout(), nn.Linear(32, 10))
    X, y = blobs(rng)
    for step, result in enumerate(train(rng, model, (X, y))):
        yield result
        if step % 20 == 19:
            model.eval()
            nn.cross_entropy(model(X), y).item()


@bug("kept graphs", "no_grad")
def validation_losses_kept_as_tensors(rng):
    model, (X, y), curve = nn.MLP([20, 32, 10]), blobs(rng), []
    for step, result in enumerate(train(rng, model, (X[:400], y[:400]))):
        yield result
        if step % 10 == 9:
            curve.append(nn.cross_entropy(model(X[400:]), y[400:]))


@bug("piling up", "w.grad = None")
def gradients_never_cleared(rng):
    W, b = weights(rng, (3, 1), (1,))
    yield [W, b], None
    for X, y in batches(rng, *waves(rng)):
        loss = ((X @ W + b - y) ** 2).mean()
        loss.backward()
        W.data -= 0.01 * W.grad
        b.data -= 0.01 * b.grad
        yield loss


@bug("uphill", "Subtract")
def update_adds_the_gradient(rng):
    W, b = weights(rng, (20, 10), (10,))
    return by_hand(rng, [W, b], lambda X, y: nn.cross_entropy(X @ W + b, y), blobs(rng), -0.05)


@bug("detach", "Remove the .detach()")
def generator_cut_off(rng):
    return gan(rng, "generator", cut_for_generator=True)


@bug("unused", "Use the tensor")
def one_layer_called_twice(rng):
    layers = {"a": nn.Linear(20, 20), "b": nn.Linear(20, 20), "c": nn.Linear(20, 10)}
    model = Net(lambda self, x: self.c(self.a(self.a(x).relu()).relu()), **layers)
    return train(rng, model, blobs(rng))


@bug("vanishing", "relu")
def deep_sigmoids(rng):
    model = nn.MLP([20, *[12] * 14, 10], "sigmoid")
    return train(rng, model, blobs(rng), optimizer=nn.SGD(model.parameters(), 0.1), steps=110)
