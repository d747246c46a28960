"""Layers and optimizers that are switched or replaced between the calls of a compiled function."""

import weakref

import numpy as np
import pytest

import nn
import tinygrad_it as ti

X = np.linspace(-1, 1, 6).reshape(3, 2)


class Spare:
    __slots__ = ("dropout",)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.dropout, self.spare = nn.Linear(2, 2, rng=0), nn.Dropout(0.25), Spare()
        self.heads = nn.ModuleDict({"first": nn.Linear(2, 1, rng=1)})
        self.spare.dropout = nn.Dropout(0.5)

    def forward(self, x):
        return self.body(x)


def test_a_mode_reaches_layers_that_the_function_does_not_call():
    model = Net()
    run = ti.jit(lambda x: model.train()(x))
    for layer in model.dropout, model.spare.dropout:
        run(X)
        layer.eval()
        run(X)
        assert layer.training
        assert run.backend


@pytest.mark.parametrize(
    "measure",
    [
        lambda model: sum((p**2).sum() for p in model.parameters()),
        lambda model: sum(x.weight.sum() for x in model.modules() if isinstance(x, nn.Linear)),
        lambda model: sum(x.p for x in model.children() if isinstance(x, nn.Dropout)),
    ],
)
def test_a_search_through_a_model_finds_what_it_holds_now(measure):
    model = Net()
    compiled = ti.jit(lambda: measure(model))
    with ti.no_grad():
        compiled()
    for change in (
        lambda: model.heads.update({"second": nn.Linear(2, 1, rng=2)}),
        lambda: setattr(model, "body", nn.Linear(2, 2, rng=3)),
        lambda: setattr(model.dropout, "p", 0.75),
    ):
        change()
        with ti.no_grad():
            assert float(compiled()) == pytest.approx(float(measure(model)))
        assert compiled.backend


def train(model, optimizer):
    optimizer.zero_grad()
    (model(X) ** 2).sum().backward()
    optimizer.step()


def test_a_program_keeps_no_optimizer_alive():
    model, step = nn.Linear(2, 1, rng=0), ti.jit(train)
    for _ in range(3):
        step(model, optimizer := nn.SGD(model.parameters(), lr=0.1))
        assert step.backend
        old = weakref.ref(optimizer)
        del optimizer
        assert old() is None


@pytest.mark.parametrize("is_passed", [False, True])
@pytest.mark.parametrize("is_inside", [False, True])
@pytest.mark.parametrize("has_new_model", [False, True])
def test_a_scheduler_of_a_replaced_optimizer_is_refused(is_passed, is_inside, has_new_model):
    model = nn.Linear(2, 1, rng=0)
    optimizer = nn.SGD(model.parameters(), lr=0.1)
    scheduler = nn.StepLR(optimizer, 1)

    @ti.jit
    def step(*passed):
        train(*passed or (model, optimizer))
        if is_inside:
            scheduler.step()

    def epoch():
        step(model, optimizer) if is_passed else step()
        if not is_inside:
            scheduler.step()

    epoch()
    model = nn.Linear(2, 1, rng=1) if has_new_model else model
    optimizer = nn.SGD(model.parameters(), lr=0.1)
    with pytest.raises(ValueError, match="has been replaced"):
        epoch()


@pytest.mark.parametrize("has_run", [False, True])
def test_a_scheduler_that_is_compiled_alone_is_refused_too(has_run):
    model = nn.Linear(2, 1, rng=0)
    optimizer = nn.SGD(model.parameters(), lr=0.1)
    scheduler = nn.StepLR(optimizer, 1)
    advance = ti.jit(lambda: scheduler.step())
    for _ in range(2 * has_run):
        train(model, optimizer)
        advance()
        assert advance.backend
    optimizer = nn.SGD(model.parameters(), lr=0.1)
    train(model, optimizer)
    with pytest.raises(ValueError, match="has been replaced"):
        advance()
        advance()
