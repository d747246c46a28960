"""Starting weights, and `manual_seed`."""

import copy

import numpy as np
import pytest

import nn
import tinygrad_it as ti


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("uniform_", {"a": -1, "b": 3}),
        ("normal_", {"mean": 2, "std": 0.5}),
        ("constant_", {"val": 0.3}),
        ("zeros_", {}),
        ("ones_", {}),
        ("xavier_uniform_", {"gain": 2}),
        ("xavier_normal_", {}),
        ("kaiming_uniform_", {"a": 5**0.5}),
        ("kaiming_normal_", {}),
        ("kaiming_normal_", {"mode": "fan_out", "nonlinearity": "tanh"}),
    ],
    ids=str,
)
def test_has_pytorchs_distribution(name, options):
    torch = pytest.importorskip("torch")
    nn.manual_seed(0), torch.manual_seed(0)
    ours = nn.Parameter(np.full((200, 50, 3, 2), 9), dtype=np.float32)
    assert getattr(nn.init, name)(ours, **options) is ours and ours.dtype == np.float32
    theirs = getattr(torch.nn.init, name)(torch.empty(ours.shape), **options).numpy()
    levels = [0.02, 0.2, 0.5, 0.8, 0.98]
    difference = np.quantile(ours.numpy(), levels) - np.quantile(theirs, levels)
    assert abs(difference).max() <= 0.04 * theirs.std()


def test_writes_through_data_and_slices_and_leaves_a_parameter():
    layer = nn.Linear(2, 4)
    nn.init.ones_(layer.weight.data)
    nn.init.constant_(layer.bias.data[1:3], 5)
    layer(np.ones(2)).sum().backward()
    assert layer(np.ones(2)).tolist() == [2, 7, 7, 2] and layer.bias.grad.tolist() == [1] * 4
    assert len(layer.parameters()) == 2
    with pytest.raises(ValueError, match=r"not \(4,\)"):
        nn.init.xavier_normal_(layer.bias)


def everything_random():
    x = np.ones((2, 1, 40))
    layers = [nn.Linear(40, 40), nn.Linear(40, 40), nn.Dropout(), nn.Dropout()]
    found = [layer(x) for layer in layers]
    found += [nn.GRU(40, 2, 2, dropout=0.5)(x)[0], nn.MultiheadAttention(40, 2, 0.5)(x, x, x)[0]]
    found += [nn.scaled_dot_product_attention(x.mT, x.mT, x.mT, dropout_p=0.5)]
    found += [nn.init.normal_(np.zeros(3)), ti.Random().random(3), ti.Random().random(3)]
    return [tuple(x.ravel().tolist()) for x in found]


def test_manual_seed_decides_everything_and_gives_each_its_own_numbers():
    runs = []
    for seed in 0, 0, 1:
        nn.manual_seed(seed)
        runs.append(everything_random())
    assert runs[0] == runs[1] and len({*runs[0], *runs[2]}) == 2 * len(runs[0])


@pytest.mark.parametrize("transform", [lambda f: f, ti.jit])
def test_manual_seed_restarts_a_dropout_that_exists_unless_it_has_its_own_seed(transform):
    layers = [nn.Dropout(), copy.deepcopy(nn.Dropout()), nn.Dropout(rng=0)]
    run, runs = transform(lambda x: [layer(x) for layer in layers]), []
    for _ in range(2):
        nn.manual_seed(3)
        runs.append([x.tolist() for x in run(np.ones(64))])
    assert [a == b for a, b in zip(*runs, strict=True)] == [True, True, False]
    assert runs[0][0] != runs[0][1]


@pytest.mark.parametrize(
    "draw",
    [
        lambda: nn.init.normal_(np.zeros(3)),
        lambda: ti.Random().random(3),
        lambda: nn.Dropout()(np.ones(64)),
    ],
)
def test_jit_does_not_freeze_what_is_made_inside_it_from_the_seed(draw):
    nn.manual_seed(0)
    compiled = ti.jit(draw)
    with pytest.warns(UserWarning, match="every call would get the same"):
        assert compiled().tolist() != compiled().tolist()


def test_manual_seed_decides_the_masks_of_copied_layers():
    def output():
        nn.manual_seed(0)
        model = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 1, 4, dropout=0.5), 3)
        return model(np.arange(8.0).reshape(2, 1, 4)).numpy().tobytes()

    assert len({output() for _ in range(20)}) == 1
