"""More of both kinds, which were first run only after the checks had been tuned."""

from functools import partial

import numpy as np

import nn
import tinygrad_it as ti

from . import healthy, planted
from .parts import (
    LETTERS,
    Net,
    attention_model,
    batches,
    blobs,
    by_hand,
    cnn,
    gan,
    moons,
    sequences,
    shapes,
    text,
    train,
    waves,
    weights,
)

PLANTED, HEALTHY = {}, {}
bug, sound = partial(planted.bug, into=PLANTED), partial(healthy.healthy, into=HEALTHY)


@bug("squashed logits", "Remove that softmax")
def language_model_returns_probabilities(rng):
    def loss(logits, y):
        return nn.CrossEntropyLoss()(ti.softmax(logits).reshape(-1, LETTERS), y.ravel())

    return train(rng, attention_model(), text(8), loss, steps=30, size=8)


@bug("leak", "keepdims=True")
def bigrams_without_keepdims(rng):
    (W,) = weights(rng, (LETTERS, LETTERS))

    def loss(X, y):
        counts = np.exp(W[X[:, 0]])
        return -np.log((counts / counts.sum(1))[np.arange(len(y)), y[:, 0]]).mean()

    return by_hand(rng, [W], loss, text(1), 1, size=LETTERS)


@bug("leak", "x[:, -1]")
def last_example_for_last_step(rng):
    layers = {"gru": nn.GRU(3, 8, batch_first=True), "head": nn.Linear(8, 2)}
    model = Net(lambda self, x: self.head(self.gru(x)[0][-1]), **layers)
    return train(rng, model, sequences(rng), steps=30, size=8)


@bug("leak", "transpose")
def heads_split_by_reshape_alone(rng):
    model = attention_model(lambda x: x.reshape(2, len(x), 8, -1).swapaxes(0, 1))
    return train(rng, model, text(8), steps=30, size=16)


@bug("wrong sign", "Flip its sign")
def binary_cross_entropy_without_its_minus(rng):
    def loss(logits, y):
        p = ti.sigmoid(logits)
        return (y * np.log(p + 1e-9) + (1 - y) * np.log(1 - p + 1e-9)).mean()

    return train(rng, nn.MLP([2, 16, 1]), moons(rng), loss)


@bug("above chance", "smaller weights")
def relu_network_with_uniform_weights(rng):
    model = nn.MLP([20, 64, 64, 10])
    for layer in model[::2]:
        layer.weight.data = rng.random(layer.weight.shape)
    return train(rng, model, blobs(rng))


@bug("unscaled inputs", "Scale the inputs")
def house_prices_from_square_feet(rng):
    X = np.column_stack([rng.uniform(500, 4000, 200), rng.integers(1, 6, 200)])
    model, y = nn.Linear(2, 1), X @ [[0.1], [10]]
    return train(rng, model, (X, y), nn.mse_loss, nn.SGD(model.parameters(), 0.01))


@bug("identical units", "random values")
def sigmoid_network_from_zeros(rng):
    W1, b1, W2, b2 = all_ = [nn.Parameter(np.zeros(s)) for s in [(2, 8), 8, (8, 1), 1]]

    def loss(X, y):
        return ((ti.sigmoid(ti.sigmoid(X @ W1 + b1) @ W2 + b2) - y) ** 2).mean()

    return by_hand(rng, all_, loss, moons(rng), 1.0)


@bug("no activation", "Put an activation")
def result_of_relu_thrown_away(rng):
    def forward(self, x):
        x = self.hidden(x)
        ti.relu(x)
        return self.out(self.dropout(x))

    model = Net(forward, hidden=nn.Linear(2, 16), dropout=nn.Dropout(0.1), out=nn.Linear(16, 1))
    return train(rng, model, moons(rng), nn.binary_cross_entropy_with_logits)


@bug("wrong rule", "Correct the rule")
def swish_rule_lacks_a_term(rng):
    swish = ti.primitive(lambda x: x / (1 + np.exp(-x)), lambda g, out, x: g / (1 + np.exp(-x)))
    return train(rng, nn.MLP([20, 16, 10], swish, dtype=np.float32), blobs(rng))


@bug("not optimized", "model.parameters()")
def optimizer_of_an_earlier_model(rng):
    optimizer = nn.Adam(cnn().parameters())
    return train(rng, cnn(), shapes(rng), optimizer=optimizer, steps=20, size=8)


@bug("made afresh", "__init__")
def embedding_made_in_forward(rng):
    def forward(self, codes):
        self.table = nn.Embedding(LETTERS, 8)
        return self.head(self.table(codes))

    return train(rng, Net(forward, head=nn.Linear(8, LETTERS)), text(4))


@bug("no step", "zero_grad() only before")
def cleared_between_backward_and_step(rng):
    model = nn.MLP([3, 16, 1])
    optimizer = nn.Adam(model.parameters())
    yield model, optimizer
    for X, y in batches(rng, *waves(rng)):
        loss = nn.mse_loss(model(X), y)
        loss.backward()
        optimizer.zero_grad()
        optimizer.step()
        yield loss


@bug("large updates", "Lower the learning rate")
def summed_loss_at_the_rate_for_a_mean(rng):
    model, loss = cnn(), partial(nn.cross_entropy, reduction="sum")
    return train(rng, model, shapes(rng), loss, nn.SGD(model.parameters(), 0.5), steps=60)


@bug("small updates", "Raise the learning rate")
def loss_divided_by_the_size_of_the_data(rng):
    model = nn.MLP([3, 32, 1])
    optimizer = nn.SGD(model.parameters(), 0.01)
    return train(rng, model, waves(rng), lambda p, y: nn.mse_loss(p, y) / 60_000, optimizer)


@bug("at chance", "one permutation")
def targets_sorted_apart_from_inputs(rng):
    X, y = waves(rng, 10_000)
    return train(rng, nn.MLP([3, 32, 1]), (X, np.sort(y, 0)), nn.mse_loss, steps=300)


@bug("training mode", "model.eval()")
def batch_norm_left_on_in_validation(rng):
    model, (X, y) = cnn(nn.BatchNorm2d(4)), shapes(rng)
    for step, result in enumerate(train(rng, model, (X, y), steps=50, size=16)):
        yield result
        if step % 20 == 19:
            nn.cross_entropy(model(X[:32]), y[:32]).item()


@bug("kept graphs", "no_grad")
def predictions_kept_for_an_animation(rng):
    model, (X, y), frames = nn.MLP([3, 16, 1]), waves(rng), []
    for result in train(rng, model, (X, y), nn.mse_loss):
        yield result
        frames.append(model(X))


@bug("piecewise constant", "smooth function")
def predictions_rounded_before_the_loss(rng):
    model = nn.Sequential(nn.MLP([2, 16, 1]), ti.sigmoid, np.round)
    return train(rng, model, moons(rng), nn.mse_loss)


@bug("unused", "Use the tensor")
def features_pass_through_numpy(rng):
    layers = {"body": nn.Linear(20, 32), "head": nn.Linear(32, 10)}
    model = Net(lambda self, x: self.head(np.maximum(self.body(x).numpy(), 0)), **layers)
    return train(rng, model, blobs(rng))


@sound
def residual_network_with_zeroed_branches(rng):
    def forward(self, x):
        x = self.first(x)
        for block in self.blocks:
            x = x + block(x)
        return self.head(x)

    blocks = [nn.Sequential(nn.LayerNorm(16), nn.MLP([16, 32, 16], "gelu")) for _ in range(3)]
    model = Net(forward, first=nn.Linear(20, 16), blocks=blocks, head=nn.Linear(16, 10))
    for layer in (model.head, *(block[1][-1] for block in blocks)):
        layer.weight.data[...] = 0
    return train(rng, model, blobs(rng))


@sound
def gan_with_batch_norm(rng):
    generator = nn.Sequential(nn.Linear(4, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 2))
    return gan(rng, "generator", generator=generator)


@sound
def character_lstm_with_a_carried_state(rng):
    table, lstm, head = nn.Embedding(LETTERS, 8), nn.LSTM(8, 16), nn.Linear(16, LETTERS)
    model, state = nn.Sequential(table, lstm, nn.Dropout(0.1), head), None
    optimizer = nn.Adam(model.parameters(), 0.02)
    X, y = text(6)
    yield model, optimizer
    for step in range(110):
        rows = (np.arange(8) * 100 + 6 * step) % len(X)
        out, state = lstm(table(X[rows].T), state)
        state = tuple(part.detach() for part in state)
        loss = nn.cross_entropy(head(model[2](out)), y[rows].T)
        optimizer.zero_grad()
        loss.backward()
        nn.clip_grad_norm(model.parameters(), 1.0)
        optimizer.step()
        yield loss


@sound
def encoder_with_attention_and_mean_pooling(rng):
    def forward(self, x):
        x = self.first(x)
        return self.head(self.norm(x + self.attend(x, x, x)[0]).mean(1))

    attend, norm = nn.MultiheadAttention(8, 2, batch_first=True), nn.LayerNorm(8)
    model = Net(forward, first=nn.Linear(3, 8), attend=attend, norm=norm, head=nn.Linear(8, 2))
    return train(rng, model, sequences(rng), steps=110, size=8)


@sound
def autoencoder(rng):
    X = blobs(rng)[0]
    return train(rng, nn.Sequential(nn.MLP([20, 32, 3]), nn.MLP([3, 32, 20])), (X, X), nn.mse_loss)


@sound
def contrastive_pairs(rng):
    def forward(self, x):
        a, b = (self.net(x + rng.normal(0, 0.2, x.shape)) for _ in range(2))
        a, b = (v / np.linalg.norm(v, axis=1, keepdims=True) for v in (a, b))
        return a @ b.T / 0.2

    def loss(scores, _):
        return nn.cross_entropy(scores, np.arange(32)) + nn.cross_entropy(scores.T, np.arange(32))

    return train(rng, Net(forward, net=nn.MLP([20, 32, 8])), blobs(rng), loss)


@sound
def q_learning_with_a_target_network(rng):
    online, target = nn.MLP([2, 32, 2]), nn.MLP([2, 32, 2])
    optimizer = nn.Adam(online.parameters(), 0.005)
    yield online, optimizer
    for step in range(200):
        if step % 25 == 0:
            target.load_state_dict(online.state_dict())
        s, a = rng.uniform(-1, 1, (32, 2)), rng.integers(2, size=32)
        after = s + (a[:, None] - 0.5) / 2
        goal = -np.sum(after**2, 1) + 0.8 * target(after).max(1).detach()
        loss = nn.huber_loss(online(s)[np.arange(32), a], goal)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss


@sound
def fine_tuning_at_a_low_rate(rng):
    model, data = nn.MLP([20, 32, 10]), blobs(rng)
    for _ in train(rng, model, data):
        pass
    return train(rng, model, data, optimizer=nn.SGD(model.parameters(), 1e-4))


@sound
def rare_class_with_weights_and_smoothing(rng):
    X, y = blobs(rng, 2000)
    loss = partial(nn.cross_entropy, weight=np.array([1.0, 5.0]), label_smoothing=0.05)
    return train(rng, nn.MLP([20, 16, 2]), (X, (y == 0) * 1), loss)


@sound
def matrix_factorisation(rng):
    U, V = weights(rng, (30, 4), (40, 4), scale=0.3)
    i, j = np.indices((30, 40)).reshape(2, -1)
    ratings = (rng.normal(size=(30, 2)) @ rng.normal(size=(2, 40)))[i, j]

    def loss(i, j, ratings):
        return (((U[i] * V[j]).sum(1) - ratings) ** 2).mean()

    return by_hand(rng, [U, V], loss, (i, j, ratings), 1.0, steps=300, size=64)


@sound
def raw_measurements_behind_batch_norm(rng):
    X, y = blobs(rng)
    model = nn.Sequential(nn.BatchNorm1d(20), nn.MLP([20, 32, 10], "sigmoid"))
    return train(rng, model, (300 + 100 * X, y))


@sound
def sigmoid_outputs_with_squared_error(rng):
    X, y = blobs(rng)
    model = nn.Sequential(nn.MLP([20, 30, 10], "sigmoid"), nn.Sigmoid())
    optimizer = nn.SGD(model.parameters(), 3.0)
    return train(rng, model, (X, np.eye(10)[y]), nn.mse_loss, optimizer, steps=300, size=10)
