"""What `forward` reaches by a detour is trained, saved or compared like the rest."""

import functools
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import nn

X = np.random.default_rng(0).normal(size=(5, 2))


def scaled(model, x, shift=0):
    return model.layer(x) * model.k + shift


TABLE, RECORD = {"ways": [("scaled", scaled)]}, SimpleNamespace(way=scaled)


class Base(nn.Module):
    def __init__(self, k):
        self.layer, self.k, self.kind = nn.Linear(2, 2), k, "scaled"

    def _scaled(self, x):
        return self.layer(x) * self.k


class ByTable(Base):
    def forward(self, x):
        return TABLE["ways"][0][1](self, x)


class ByRecord(Base):
    def forward(self, x):
        return RECORD.way(self, x)


class ByName(Base):
    def forward(self, x):
        return getattr(self, "_" + self.kind)(x)


class ByPartial(Base):
    forward = functools.partialmethod(scaled, shift=1)


class ByType(Base):
    @functools.singledispatchmethod
    def forward(self, x):
        raise NotImplementedError

    @forward.register
    def _(self, x: np.ndarray):
        return self.layer(x) * self.k


@pytest.mark.parametrize("kind", [ByTable, ByRecord, ByName, ByPartial, ByType])
def test_a_setting_is_compared(kind, tmp_path):
    nn.save(model := kind(2), tmp_path / "model")
    nn.load(same := kind(2), tmp_path / "model")
    assert (same(X) == model(X)).all()
    with pytest.raises(ValueError, match="k is 3 in the model"):
        nn.load(kind(3), tmp_path / "model")


def test_a_layer_that_is_repeated_more_often_is_missing(tmp_path):
    once, twice, thrice = (nn.Sequential(*[nn.Linear(2, 2)] * n) for n in (1, 2, 3))
    for saved in once, twice:
        nn.save(saved, tmp_path / "model")
        with pytest.raises(ValueError, match=r"missing .*'2\.weight'"):
            nn.load(thrice, tmp_path / "model")
    with pytest.raises(ValueError, match="missing"):
        thrice.load_state_dict({k: np.array(x) for k, x in twice.state_dict().items()})


class Adapter:
    def __init__(self, weight):
        self.weight = weight

    def __call__(self, module, args, out):
        return out * self.weight


@pytest.mark.parametrize(
    "hook",
    [
        lambda w: lambda module, args, out: out * w,
        lambda w: lambda module, args, out, w=w: out * w,
        lambda w: functools.partial(lambda w, module, args, out: out * w, w),
        lambda w: Adapter(w).__call__,
        Adapter,
    ],
)
def test_a_weight_that_only_a_hook_has(hook, tmp_path):
    def train(*more):
        optimizer = nn.SGD([*model.parameters(), *more], 0.1)
        for _ in range(3):
            model(X).sum().backward()
            optimizer.step()

    model, weight = nn.Sequential(nn.Linear(2, 2)), nn.Parameter([1.0, 1.0])
    model[0].register_forward_hook(hook(weight))
    with pytest.raises(ValueError, match="neither trained nor saved"):
        train()
    train(weight)
    with pytest.raises(TypeError, match="would not be saved"):
        nn.save(model, tmp_path / "model")
    model[0].scale = weight
    nn.save(model, tmp_path / "model")


class Centred(nn.Module):
    def __init__(self, mean=None):
        self.layer, self.mean = nn.Linear(2, 2), mean

    def forward(self, x):
        return self.layer(x - self.mean.to_numpy())


def test_savez_refuses_to_drop_a_series_that_was_learnt(tmp_path):
    model = Centred(pd.Series([0.0, 0]))
    np.savez(tmp_path / "given", **model.state_dict())
    model.mean = pd.DataFrame(X).mean()
    with pytest.raises(TypeError, match="inside a Series"):
        np.savez(tmp_path / "learnt", **(state := model.state_dict()))
    assert list(state) == ["layer.weight", "layer.bias"]
    assert not (model.layer.weight - state["layer.weight"]).numpy().any()
    model.layer.weight.data = state["layer.weight"]
    model.load_state_dict(state)
