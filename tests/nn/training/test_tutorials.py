"""Programs as tutorials write them. Each runs on both libraries, and ends with the same numbers."""

import copy
import pickle
from types import SimpleNamespace

import numpy as np
import pytest

import nn
import tinygrad_it as ti

pytestmark = pytest.mark.filterwarnings("error")
X, Y = np.random.default_rng(0).normal(size=(2, 12, 3))
PROGRAMS = []


def library(layers, optim, tensor, no_grad):
    rng = np.random.default_rng(1)

    def linear(n=3, m=3):
        layer = layers.Linear(n, m, dtype=tensor(X).dtype)
        state = {"weight": rng.normal(size=(m, n)) / 2, "bias": rng.normal(size=m)}
        layer.load_state_dict({name: tensor(x) for name, x in state.items()})
        return layer

    class Net(layers.Module):
        def __init__(self):
            super().__init__()
            norm = layers.BatchNorm1d(3, dtype=tensor(X).dtype)
            self.body, self.fc = layers.Sequential(linear(), layers.Tanh(), norm), linear()

        def forward(self, x):
            return self.fc(self.body(x))

    x, y = tensor(X), tensor(Y)

    def train(model, *optimizers, loss=lambda out: ((out - y) ** 2).mean()):
        for _ in range(3):
            for optimizer in optimizers:
                optimizer.zero_grad()
            loss(model(x)).backward()
            for optimizer in optimizers:
                optimizer.step()
        return model

    def adam(model):
        return optim.Adam(model.parameters(), lr=0.05)

    return SimpleNamespace(**locals())


@PROGRAMS.append
def fine_tuning(t):
    model = t.train(model := t.Net(), t.adam(model))
    for weight in model.parameters():
        weight.requires_grad = False
    model.fc = t.linear()
    t.train(model, optimizer := t.adam(model.fc))
    model.body.requires_grad_(True)
    optimizer.add_param_group({"params": model.body.parameters(), "lr": 0.001})
    return t.train(model, optimizer)


@PROGRAMS.append
def a_probe_on_an_unfrozen_backbone(t):
    backbone = t.train(backbone := t.Net(), t.adam(backbone))
    optimizer = t.adam(head := t.linear())
    return t.train(t.layers.Sequential(backbone, head), optimizer)


@PROGRAMS.append
def a_gan_whose_critic_starts_again(t):
    for_g = t.adam(g := t.Net())
    for _ in range(2):
        for_d = t.adam(d := t.Net())
        for _ in range(2):
            t.train(t.layers.Sequential(g, d), for_g, loss=lambda out: -out[0].mean())
            t.train(d, for_d, loss=lambda out, d=d: (d(g(t.x).detach()) - out)[0].mean())
    return g


@PROGRAMS.append
def a_moving_average(t):
    optimizer, average = t.adam(model := t.Net()), copy.deepcopy(model)
    for _ in range(3):
        t.train(model, optimizer)
        with t.no_grad():
            for own, new in zip(average.parameters(), model.parameters(), strict=True):
                own.data *= 0.9
                own.data += 0.1 * new.data
    return average


@PROGRAMS.append
def a_target_network(t):
    online, target = t.Net(), t.Net()
    optimizer = t.adam(online)
    for _ in range(3):
        own, new = target.state_dict(), online.state_dict()
        for key in new:
            own[key] = new[key] * 0.5 + own[key] * 0.5
        target.load_state_dict(own)
        t.train(online, optimizer, loss=lambda out: ((out - target(t.y)) ** 2).mean())
    return target


@PROGRAMS.append
def early_stopping(t):
    model = t.train(model := t.Net(), optimizer := t.adam(model))
    best = copy.deepcopy(model.state_dict())
    t.train(model, optimizer).load_state_dict(best)
    return model


@PROGRAMS.append
def resuming(t):
    model = t.train(model := t.Net(), optimizer := t.adam(model))
    saved = pickle.loads(pickle.dumps([model.state_dict(), optimizer.state_dict()]))
    optimizer = t.adam(model := t.Net())
    model.load_state_dict(saved[0]), optimizer.load_state_dict(saved[1])
    return t.train(model, optimizer)


@PROGRAMS.append
def tied_weights(t):
    model, new = t.Net(), t.Net()
    for each in model, new:
        each.fc.weight = each.body[0].weight
    new.load_state_dict(t.train(model, t.adam(model)).state_dict())
    return t.train(twin := copy.deepcopy(new), t.adam(twin))


@PROGRAMS.append
def an_ensemble_is_averaged(t):
    base = t.Net()
    base(t.x)[0].sum().backward()
    members = [copy.deepcopy(base) for _ in range(3)]
    for i, member in enumerate(members):
        member(t.x)[i].sum().backward()
        t.optim.SGD(member.parameters(), lr=0.1).step()
    total = copy.deepcopy(members[0].state_dict())
    for key in total:
        for member in members[1:]:
            total[key] += member.state_dict()[key]
    base.load_state_dict({key: x / 3 for key, x in total.items()})
    return base


@PROGRAMS.append
def distillation(t):
    optimizer, teacher = t.adam(student := t.Net()), t.Net().eval()
    return t.train(student, optimizer, loss=lambda out: ((out - teacher(t.x)) ** 2).mean())


@PROGRAMS.append
def a_stack_grows(t):
    model = t.train(model := t.layers.Sequential(t.linear()), first := t.adam(model))
    model.append(new := t.linear())
    return t.train(model, first, t.adam(new))


@PROGRAMS.append
def transfer(t):
    state = t.train(source := t.Net(), t.adam(source)).state_dict()
    (model := t.Net()).load_state_dict({k: x for k, x in state.items() if "fc" not in k}, False)
    return t.train(model, t.adam(model.fc))


@pytest.mark.parametrize("program", PROGRAMS)
def test_it_agrees_with_pytorch(program):
    torch = pytest.importorskip("torch")
    ours = program(library(nn, nn, ti.Tensor, ti.no_grad)).state_dict()
    theirs = program(library(torch.nn, torch.optim, torch.tensor, torch.no_grad)).state_dict()
    assert [*ours] == [*theirs]
    for name, array in ours.items():
        np.testing.assert_allclose(array, theirs[name], atol=1e-7, err_msg=name)
