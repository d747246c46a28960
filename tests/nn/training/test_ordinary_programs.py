"""Programs that leave a weight out of the optimizer on purpose, or mix states. None is refused."""

import copy
import itertools

import numpy as np
import pytest

import nn
import tinygrad_it as ti

X = np.random.default_rng(0).normal(size=(8, 2))


class Agent(nn.Module):
    def __init__(self, other=None):
        self.layer, self.other = nn.Linear(2, 2, rng=0), other

    def forward(self, x):
        return self.layer(x) - (0.5 * self.other(x) if self.other else 0)


def train(model, optimizer, before=id, after=id):
    for _ in range(3):
        old = model.layer.weight.numpy()
        optimizer.zero_grad()
        (model(X) ** 2).mean().backward()
        before(model)
        optimizer.step()
        after(model)
        assert (model.layer.weight != old).all()


@pytest.mark.parametrize(
    "make", [lambda: ti.Tensor(X, requires_grad=True), lambda: nn.Parameter(X)]
)
def test_an_outside_tensor_may_be_updated_by_hand(make):
    outside = make()

    class Reading(Agent):
        def forward(self, x):
            return self.layer(x + outside)

    def by_hand(_):
        outside.data, outside.grad = outside.data - 0.1 * outside.grad, None

    train(model := Reading(), nn.SGD(model.parameters(), 0.1), after=by_hand)
    assert (outside != X).all()


@pytest.mark.parametrize("is_in_optimizer", [False, True])
def test_a_copy_may_be_kept_before_the_step(is_in_optimizer):
    def keep(model):
        model.best = copy.deepcopy(model.layer)
        assert model.best.weight.grad is None

    model = Agent()
    model.best = copy.deepcopy(model.layer) if is_in_optimizer else None
    train(model, nn.SGD(model.parameters(), 0.1), before=keep)


@pytest.mark.parametrize(
    ("first", "again"),
    list(itertools.product([None, Agent()], [copy.deepcopy, lambda _: nn.Linear(2, 2)])),
)
def test_a_target_network_may_be_renewed_and_not_detached(first, again):
    model = Agent(copy.deepcopy(first))
    optimizer = nn.SGD(model.layer.parameters(), 0.1)
    train(model, optimizer, after=lambda m: setattr(m, "other", again(m.layer)))


def test_gradients_may_be_written_from_a_clone():
    train(model := Agent(), optimizer := nn.SGD(model.parameters(), 1.0))
    (clone := Agent())(X).sum().backward()
    for own, theirs in zip(model.parameters(), clone.parameters(), strict=True):
        own.grad[...] = own.data - theirs.data
    optimizer.step()
    np.testing.assert_allclose(model.layer.weight.data, clone.layer.weight.data)


def test_fast_weights_may_stand_in_for_those_that_get_their_gradients():
    model = Agent()
    optimizer, slow = nn.SGD(model.parameters(), 1.0), model.layer
    model.layer = fast = copy.deepcopy(slow)
    model(X).sum().backward()
    slow.weight.grad, slow.bias.grad = fast.weight.grad, fast.bias.grad
    optimizer.step()
    assert (slow.bias == fast.bias - 8).all()


@pytest.mark.parametrize("in_place", [False, True])
def test_states_are_mixed_though_only_one_model_changes_a_list(in_place):
    class Listing(Agent):
        def __init__(self):
            self.layer, self.seen, self.scale = nn.Linear(2, 2), [], 1.0

        def forward(self, x):
            return self.layer(x) * self.scale + len(self.seen)

    model, average = Listing(), Listing()
    model.scale = 2.0
    for i in range(3):
        model.seen.append(i)
        a, b = model.state_dict(), average.state_dict()
        mixed = average.state_dict() if in_place else {}
        mixed.update({k: 0.1 * a[k] + 0.9 * b[k] for k in a})
        with pytest.warns(UserWarning, match="seen .* no average"):
            average.load_state_dict(mixed)
    assert average.seen == [] and average.scale == pytest.approx(2 - 0.9**3)
    assert (average.layer.bias == 0.1 * a["layer.bias"] + 0.9 * b["layer.bias"]).all()


def test_clones_of_a_layer_drop_different_elements():
    def clones(layer):
        return nn.ModuleList([copy.deepcopy(layer) for _ in range(3)])

    def masks():
        nn.manual_seed(0)
        return [tuple(layer(np.ones(64)).tolist()) for block in model for layer in block]

    model = clones(clones(nn.Dropout()))
    assert len({tuple(layer(np.ones(64)).tolist()) for block in model for layer in block}) == 9
    assert len(set(masks())) == 9 and masks() == masks()


@pytest.mark.parametrize("is_frozen", [True, False])
def test_fit_leaves_a_frozen_part_in_eval_mode(is_frozen):
    backbone = nn.Sequential(nn.BatchNorm1d(1)).requires_grad_(not is_frozen).eval()
    model, data = nn.Sequential(backbone, nn.Linear(1, 1)), np.array([[1.0], [3.0]])
    settings = {"loss": nn.mse_loss, "epochs": 1, "batch_size": 2, "progress": False}
    nn.fit(model, data, data, optimizer=nn.SGD(model.parameters()), **settings)
    assert backbone[0].running_mean.item() == pytest.approx(0 if is_frozen else 0.2)


def test_a_flag_on_a_layer_would_freeze_nothing():
    layer = nn.Linear(1, 1)
    with pytest.raises(TypeError, match=r"requires_grad_\(False\)"):
        layer.requires_grad = False
    layer.requires_grad_(False).requires_grad = False


@pytest.mark.parametrize("order", [1, -1])
def test_a_pending_gradient_is_copied_only_with_the_optimizer(order):
    model = nn.Linear(2, 1)
    optimizer = nn.SGD(model.parameters(), 1.0)
    model(X).sum().backward()
    (alone := copy.deepcopy(model))(X).sum().backward()
    assert alone.bias.grad.tolist() == model.bias.grad.tolist() == [8]
    twin, its_optimizer = copy.deepcopy((model, optimizer)[::order])[::order]
    twin(X).sum().backward()
    its_optimizer.step()
    assert twin.bias.tolist() == [-16] and model.bias.grad.tolist() == [8]


def test_copies_of_a_seeded_layer_differ_within_one_model():
    def masks():
        layer = nn.Dropout(rng=0)
        model = nn.ModuleList([layer, *[copy.deepcopy(layer) for _ in range(2)]])
        return [tuple(each(np.ones(64)).tolist()) for each in model]

    assert len(set(masks())) == 3 and masks() == masks()


def test_deep_copies_drop_different_elements_unless_they_were_seeded():
    def masks(**seed):
        nn.manual_seed(0)
        layers = [first := nn.Dropout(**seed), copy.deepcopy(first), copy.deepcopy(first)]
        return [tuple(layer(np.ones(64)).tolist()) for layer in layers]

    assert len(set(masks())) == 3 and masks() == masks() and len(set(masks(rng=0))) == 1
