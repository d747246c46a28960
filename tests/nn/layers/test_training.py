"""Models with state and noise, in a compiled `fit` and through a checkpoint."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

import nn
import tinygrad_it as ti

pytestmark = pytest.mark.filterwarnings("error::tinygrad_it.compiler.EagerWarning")
RNG = np.random.default_rng(0)
X, LABELS = RNG.normal(size=(12, 3, 4)), RNG.integers(2, size=12)


class Autoencoder(nn.Module):
    def __init__(self, rng):
        self.encode = nn.Sequential(
            nn.Flatten(), nn.Linear(12, 4, False, rng=rng), nn.BatchNorm1d(4)
        )
        self.decode, self.noise = nn.Linear(2, 2, rng=rng), ti.Random(rng)

    def forward(self, x):
        mean, log_std = np.split(self.encode(x), 2, -1)
        return self.decode(self.noise.normal(mean, np.exp(log_std)))


class Reader(nn.Module):
    def __init__(self, rng):
        self.lstm = nn.LSTM(4, 2, 2, batch_first=True, dropout=0.3, rng=rng)
        self.attend = nn.MultiheadAttention(2, 1, 0.3, batch_first=True, rng=rng)

    def forward(self, x):
        x = self.lstm(x)[0]
        x = self.attend(x, x, x)[0]
        return nn.scaled_dot_product_attention(x, x, x, dropout_p=0.3).mean(1)


def started(kind, seed):
    model = kind(np.random.default_rng(seed))
    return model, nn.SGD(model.parameters(), lr=0.1, momentum=0.5)


def fitted(model, optimizer, epochs, **options):
    options = {"loss": nn.CrossEntropyLoss(label_smoothing=0.1), "rng": 0} | options
    return nn.fit(
        model,
        X,
        LABELS,
        optimizer=optimizer,
        epochs=epochs,
        batch_size=4,
        progress=False,
        **options,
    )


@pytest.mark.parametrize("kind", [Autoencoder, Reader])
def test_a_compiled_fit_equals_an_eager_one(kind):
    eager, compiled = started(kind, 0), started(kind, 0)
    expected, found = fitted(*eager, 2, compile=False), fitted(*compiled, 2, compile=True)
    assert found.compiled
    assert_allclose(found["loss"], expected["loss"], 1e-12)
    for name, array in eager[0].state_dict().items():
        assert_allclose(compiled[0].state_dict()[name], array, atol=1e-12)


@pytest.mark.parametrize("kind", [Autoencoder, Reader])
@pytest.mark.parametrize("in_fit", [True, False], ids=["fit", "own loop"])
def test_a_checkpoint_resumes_exactly(kind, in_fit, tmp_path):
    def train(model, optimizer):
        if in_fit:
            return fitted(model, optimizer, 1)
        nn.cross_entropy(model(X), LABELS).backward()
        optimizer.step()

    (model, optimizer), (again, its_optimizer) = started(kind, 0), started(kind, 1)
    train(model, optimizer)
    nn.save(model, tmp_path / "model", optimizer)
    train(model, optimizer)
    nn.load(again, tmp_path / "model", its_optimizer)
    train(again, its_optimizer)
    assert_equal(again.state_dict(), model.state_dict())


def test_fit_knows_a_loss_module_and_its_ignored_label():
    model, x, y = nn.Linear(3, 3, rng=0), np.eye(3), np.array([-1, 1, 0])
    model.weight.data = np.eye(3)
    history = nn.fit(
        model,
        x,
        y,
        loss=nn.CrossEntropyLoss(ignore_index=-1),
        optimizer=nn.SGD(model.parameters(), lr=0),
        epochs=1,
        batch_size=3,
        validation=(x, y),
        progress=False,
    )
    assert history["val_accuracy"] == [0.5] and not hasattr(model, "classes_")
