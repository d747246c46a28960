"""Changing a model after it was built, as is usual in PyTorch: it takes effect, or it raises."""

import numpy as np
import pytest

import nn

X = np.random.default_rng(0).normal(size=(5, 2))


def test_a_layer_of_a_list_is_replaced_by_its_name():
    layers = nn.ModuleList([nn.Tanh()])
    for name, _ in layers.named_children():
        setattr(layers, name, relu := nn.ReLU())
    assert [*layers] == [relu] == layers.children()


def test_a_path_is_no_attribute():
    model = nn.Module()
    model.blocks = [nn.Tanh()]
    with pytest.raises(AttributeError, match=r"'blocks\.0' is a path"):
        setattr(model, model.named_children()[0][0], nn.ReLU())


def test_a_slice_keeps_the_names_of_its_layers():
    model = nn.Sequential({"body": nn.Linear(2, 2), "head": nn.Linear(2, 1)})
    assert [*model[1:].state_dict()] == ["head.weight", "head.bias"]


@pytest.mark.parametrize("built", [0, 0.5])
@pytest.mark.parametrize(
    ("make", "run"),
    [
        (lambda p: nn.GRU(2, 2, 2, dropout=p, rng=0), lambda layer: layer(X)),
        (lambda p: nn.MultiheadAttention(2, 1, p, rng=0), lambda layer: layer(X, X, X)),
    ],
)
def test_a_layers_dropout_can_be_set(make, run, built):
    layer = make(built)
    layer.dropout = 1
    expected = run(layer.eval())[0].tolist()
    assert layer.dropout == 1 and run(layer.train())[0].tolist() != expected
    layer.dropout = 0
    assert run(layer)[0].tolist() == expected


def test_batch_norm_that_stops_tracking_still_predicts_by_its_statistics():
    (layer := nn.BatchNorm1d(2))(X)
    expected = layer.eval()(X).tolist()
    layer.track_running_stats = False
    layer.train()(2 * X)
    assert layer.eval()(X).tolist() == expected


def test_what_only_training_uses_is_no_state(tmp_path):
    model, new = (nn.Sequential(nn.Dropout(0.5), nn.BatchNorm1d(2)) for _ in "ab")
    model[0].p, model[1].momentum, model[1].track_running_stats = 0.2, 0.5, False
    assert model.state_dict().keys() == new.state_dict().keys()
    nn.save(model, tmp_path / "model")
    nn.load(new, tmp_path / "model")
    assert (new[0].p, new[1].momentum, new[1].track_running_stats) == (0.5, 0.1, True)


def test_an_optimizers_state_is_not_reset_by_assignment():
    optimizer = nn.Adam([nn.Parameter(1.0)])
    optimizer.state = {}
    with pytest.raises(TypeError, match="Create a new optimizer"):
        optimizer.step()


def test_a_slice_has_the_keys_that_files_of_format_1_hold():
    assert [*nn.MLP([2, 2, 2, 2])[2:].state_dict()] == ["0.weight", "0.bias", "2.weight", "2.bias"]


def test_a_shared_activation_is_a_child_at_each_place():
    model = nn.MLP([2, 2, 2, 2], nn.Tanh())
    assert model.children() == [*model]


def test_an_attribute_called_names_renames_no_layer():
    model = nn.MLP([2, 2, 2])
    keys = [*model.state_dict()]
    model.names = ["cat", "cat"]
    assert [*model.state_dict()] == keys


def test_a_write_to_a_gradient_held_across_zeroing_is_not_lost():
    w = nn.Parameter([1.0])
    optimizer = nn.SGD([w], lr=0.1)
    w.sum().backward()
    optimizer.step()
    held = w.grad
    optimizer.zero_grad(set_to_none=False)
    assert held == 0
    w.sum().backward()
    with pytest.raises(ValueError, match=r"Read \.grad again"):
        held *= 0.5
