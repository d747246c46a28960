"""Programs with nothing wrong, many of which look as if there were."""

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

HEALTHY = {}


def healthy(program, into=HEALTHY):
    return into.setdefault(program.__name__, (program, None, ""))


@healthy
def classifier(rng):
    return train(rng, nn.MLP([20, 32, 10]), blobs(rng))


@healthy
def regression_at_a_high_rate(rng):
    model = nn.MLP([3, 32, 1], "tanh")
    return train(rng, model, waves(rng), nn.mse_loss, nn.Adam(model.parameters(), 0.05))


@healthy
def one_example_at_a_time(rng):
    W, b = weights(rng, (3, 1), (1,), scale=0.01)
    X = rng.normal(size=(200, 3))
    data = X, X @ [[1], [-2], [0.5]] + rng.normal(0, 1, (200, 1))
    return by_hand(rng, [W, b], lambda X, y: ((X @ W + b - y) ** 2).mean(), data, 0.02, size=1)


@healthy
def gan_critic(rng):
    return gan(rng, "critic")


@healthy
def gan_generator(rng):
    return gan(rng, "generator")


@healthy
def last_layer_zeroed(rng):
    model = nn.MLP([20, 32, 32, 10])
    model[-1].weight.data[...] = 0
    return train(rng, model, blobs(rng))


@healthy
def makemore_with_batch_norm_by_hand(rng):
    C, W1, b1, W2, b2 = all_ = weights(
        rng, (LETTERS, 8), (24, 64), (64,), (64, LETTERS), (LETTERS,)
    )

    def loss(X, y):
        z = C[X].reshape(-1, 24) @ W1 + b1
        h = np.tanh((z - z.mean(0, keepdims=True)) / z.std(0, keepdims=True))
        return nn.cross_entropy(h @ W2 + b2, y[:, -1])

    return by_hand(rng, all_, loss, text(3), 0.1)


@healthy
def bigrams_with_softmax_by_hand(rng):
    (W,) = weights(rng, (LETTERS, LETTERS), scale=1)

    def loss(X, y):
        counts = np.exp(np.eye(LETTERS)[X[:, 0]] @ W)
        p = counts / counts.sum(1, keepdims=True)
        return -np.log(p[np.arange(len(y)), y[:, 0]]).mean() + 0.01 * (W**2).mean()

    return by_hand(rng, [W], loss, text(1), 20, size=256)


@healthy
def small_gpt(rng):
    def loss(logits, y):
        return nn.cross_entropy(logits.reshape(-1, LETTERS), y.ravel())

    return train(rng, attention_model(), text(8), loss, steps=110, size=8)


@healthy
def cnn_with_batch_norm(rng):
    model, (X, y) = cnn(nn.BatchNorm2d(4)), shapes(rng)
    for step, result in enumerate(train(rng, model, (X, y), steps=110, size=16)):
        yield result
        if step % 30 == 29:
            model.eval()
            np.mean(model(X[:32]).argmax(1) == y[:32])
            model.train()


@healthy
def lstm(rng):
    layers = {"lstm": nn.LSTM(3, 8, batch_first=True), "head": nn.Linear(8, 2)}
    model = Net(lambda self, x: self.head(self.lstm(x)[0][:, -1]), **layers)
    return train(rng, model, sequences(rng), steps=110, size=8)


@healthy
def vae(rng):
    def forward(self, x):
        code = self.encoder(x)
        mean, log_var = code[:, :4], code[:, 4:]
        z = mean + np.exp(log_var / 2) * rng.normal(size=mean.shape)
        return self.decoder(z), (mean**2 + np.exp(log_var) - 1 - log_var).sum() / 2

    def loss(outputs, x):
        return nn.binary_cross_entropy_with_logits(outputs[0], x, reduction="sum") + outputs[1]

    X = (blobs(rng)[0] > 0) * 1.0
    model = Net(forward, encoder=nn.MLP([20, 32, 8]), decoder=nn.MLP([4, 32, 20]))
    return train(rng, model, (X, X), loss)


@healthy
def frozen_body_with_a_low_rank_adapter(rng):
    def forward(self, x):
        return self.head((self.body(x) + self.up(self.down(x))).relu())

    layers = {"body": nn.Linear(20, 32), "down": nn.Linear(20, 2), "up": nn.Linear(2, 32)}
    model = Net(forward, **layers, head=nn.Linear(32, 10))
    model.up.weight.data[...] = 0
    for p in model.body.parameters():
        p.requires_grad = False
    return train(rng, model, blobs(rng))


@healthy
def accumulation_with_warm_up_and_a_list_of_losses(rng):
    model, losses = nn.MLP([20, 32, 10]), []
    optimizer = nn.AdamW(model.parameters(), 0)
    yield model, optimizer
    for step, (X, y) in enumerate(batches(rng, *blobs(rng), size=8, steps=200)):
        losses.append(nn.cross_entropy(model(X), y) / 4)
        losses[-1].backward()
        if step % 4 == 3:
            optimizer.lr = min(0.02, step / 2000)
            optimizer.step()
            optimizer.zero_grad()
        yield losses[-1]


@healthy
def distillation(rng):
    teacher, student = nn.MLP([20, 32, 10]), nn.MLP([20, 16, 10])

    def loss(logits, X):
        with ti.no_grad():
            target = ti.softmax(3 * teacher(X))
        return nn.cross_entropy(logits, target)

    X = blobs(rng)[0]
    return train(rng, student, (X, X), loss)


@healthy
def policy_gradient_with_negative_rewards(rng):
    def loss(logits, best):
        actions = (logits.numpy() + rng.gumbel(size=logits.shape)).argmax(1)
        rewards = np.where(actions == best, -0.1, -1.0)
        return -(ti.log_softmax(logits)[np.arange(len(best)), actions] * rewards).mean()

    return train(rng, nn.MLP([20, 32, 3]), blobs(rng, classes=3), loss)


@healthy
def own_rules_with_a_kink_and_a_straight_through_step(rng):
    leaky = ti.primitive(
        lambda x: np.maximum(x, x / 9), lambda g, out, x: np.where(x > 0, g, g / 9)
    )
    rounded = ti.primitive(np.round, lambda g, out, x: g)
    layers = [nn.Linear(20, 32), leaky, nn.Linear(32, 32), rounded, nn.Linear(32, 10)]
    return train(rng, nn.Sequential(*layers), blobs(rng))


@healthy
def graph_convolution(rng):
    X, y = blobs(rng, 64, classes=4)
    A = np.eye(64) + (y[:, None] == y) * (rng.random((64, 64)) < 0.2)
    A /= A.sum(1, keepdims=True)
    layers = {"first": nn.Linear(20, 16), "second": nn.Linear(16, 4)}
    model = Net(lambda self, x: A @ self.second((A @ self.first(x[0])).relu()), **layers)
    return train(rng, model, (X[None], y[None]), lambda z, y: nn.cross_entropy(z, y[0]), size=1)


@healthy
def logistic_regression_by_hand(rng):
    W, b = weights(rng, (2, 1), (1,))

    def loss(X, y):
        p = 1 / (1 + np.exp(-(X @ W + b)))
        return -(y * np.log(p) + (1 - y) * np.log(1 - p)).mean()

    return by_hand(rng, [W, b], loss, moons(rng), 0.5)
