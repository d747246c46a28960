"""What a Module finds inside itself, its state, its dtype, and how it prints."""

import functools
from dataclasses import dataclass

import numpy as np
import pytest

import nn
import tinygrad_it as ti


class Holder(nn.Module):
    def __init__(self, **attributes):
        for name, value in attributes.items():
            setattr(self, name, value)


def names(model):
    return [name for name, _ in model.named_parameters()]


def test_layers_in_lists_and_dicts_are_found_and_shared_ones_once():
    shared = nn.Linear(2, 2, bias=False)
    model = Holder(
        stack=[shared, (nn.Linear(2, 1),)],
        heads={"a": shared, "b": {"scale": ti.Tensor(1.0, requires_grad=True)}},
        constant=ti.Tensor([1.0]),
    )
    model.stack[1][0].parent = model
    assert names(model) == ["stack.0.weight", "stack.1.0.weight", "stack.1.0.bias", "heads.b.scale"]
    assert set(model.state_dict()) == {*names(model), "heads.a.weight", "constant"}


def test_a_layer_in_a_set_is_refused_rather_than_missed():
    with pytest.raises(TypeError, match="in a set"):
        Holder(layers={nn.Linear(1, 1)}).parameters()


def test_a_kept_result_is_not_a_parameter():
    model = Holder(layer=nn.Linear(2, 1))
    model.last = model.layer(np.ones(2))
    assert names(model) == list(model.state_dict()) == ["layer.weight", "layer.bias"]


def test_a_running_mean_stays_in_the_state():
    model = Holder(mean=ti.Tensor(np.zeros(2)))
    model.mean = 0.5 * model.mean + 1
    assert model.state_dict()["mean"].tolist() == [1, 1]
    assert model.parameters() == []


def test_a_parameter_is_not_replaced_by_a_constant():
    layer = nn.Linear(2, 1, rng=0)
    weight, before = layer.weight, layer.weight.numpy()
    with pytest.raises(TypeError, match=r"\.weight\.data ="):
        layer.weight = np.ones((1, 2))
    with ti.no_grad():
        with pytest.raises(TypeError, match="drop that parameter"):
            layer.weight = layer.weight - 1
        layer.weight -= 1
    assert layer.weight is weight
    np.testing.assert_array_equal(weight.data, before - 1)


def test_modes_reach_every_layer():
    model = Holder(inner={"drop": [nn.Dropout()]})
    assert model.eval() is model and not model.inner["drop"][0].training
    assert model.train().inner["drop"][0].training


def test_the_state_is_a_copy_in_both_directions():
    model, other = nn.MLP([2, 3, 1], rng=0), nn.MLP([2, 3, 1], rng=1, dtype=np.float32)
    state, expected = model.state_dict(), model([1, 2]).item()
    other.load_state_dict(state)
    for array in state.values():
        array[...] = 0
    with pytest.warns(UserWarning, match="which is a copy"):
        assert model([1, 2]).item() == expected != 0
    assert other([1, 2]).item() == pytest.approx(expected, rel=1e-6)
    assert {p.dtype for p in other.parameters()} == {np.dtype(np.float32)}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"2.bias": None}, r"missing \['2.bias'\]"),
        ({"extra": 1.0}, r"unexpected \['extra'\]"),
        ({"2.bias": np.ones(4)}, r"2.bias has shape \(1,\) in the model, but \(4,\)"),
        ({"2.bias": [1e300]}, "too large for float32"),
        ({"2.bias": ["a"]}, "text"),
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(change, message):
    model = nn.MLP([2, 3, 1], rng=0, dtype=np.float32)
    before, state = model.state_dict(), nn.MLP([2, 3, 1], rng=1).state_dict() | change
    with pytest.raises((ValueError, TypeError), match=message):
        model.load_state_dict({name: a for name, a in state.items() if a is not None})
    np.testing.assert_equal(model.state_dict(), before)


def test_shared_weights_need_one_name_and_must_agree():
    layer = nn.Linear(1, 1, bias=False)
    model = nn.Sequential(layer, layer)
    model.load_state_dict({"1.weight": [[3.0]]})
    assert model([1]).item() == 9
    with pytest.raises(ValueError, match="one tensor"):
        model.load_state_dict({"0.weight": [[1.0]], "1.weight": [[2.0]]})


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


class Scale(nn.Module):
    def __init__(self):
        self.factor = nn.Parameter([1, 2], dtype=np.float32)

    def forward(self, x):
        return self.factor * x


@pytest.mark.parametrize("x", [np.ones((3, 2)), np.ones((3, 2), int), [[1.0, 2.0]]])
@pytest.mark.parametrize(
    "model",
    [
        nn.MLP([2, 3, 2], "tanh", dtype=np.float32),
        nn.Sequential(nn.Dropout(), nn.LayerNorm(2, dtype=np.float32), nn.Dropout()),
        Residual(nn.Linear(2, 2, dtype=np.float32)),
        Scale(),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_float32_model_casts_plain_data(model, x):
    out = model(x)
    out.sum().backward()
    assert {out.dtype, *[p.grad.dtype for p in model.parameters()]} == {np.dtype(np.float32)}


def test_printing_shows_layers_and_counts():
    body = nn.MLP([784, 128, 10])
    body[2].bias.requires_grad = False
    model = Holder(body=body, after=nn.Sequential(np.tanh, nn.Dropout(0.1), body[0]))
    assert str(model).splitlines() == [
        "Holder                        101,770 parameters (10 frozen)",
        "  body: MLP                   101,770",
        "    body.0: Linear(784, 128)  100,480",
        "    body.1: ReLU()",
        "    body.2: Linear(128, 10)     1,290",
        "  after: Sequential           100,480",
        "    after.0: tanh",
        "    after.1: Dropout(0.1)",
        "    after.2: same as body.0",
    ]


def test_forward_must_be_defined():
    with pytest.raises(NotImplementedError, match="Holder must define forward"):
        Holder()(1)


def test_a_float32_model_casts_what_it_is_fed():
    model = nn.MLP([2, 3, 1], rng=0, dtype=np.float32)
    loss = nn.mse_loss(model(np.ones((4, 2))), np.ones((4, 1)))
    loss.backward()
    assert {loss.dtype, *(p.grad.dtype for p in model.parameters())} == {np.dtype(np.float32)}


def test_a_buffer_is_saved_but_not_trained_and_jit_follows_it():
    model = Holder()
    model.register_buffer("total", np.zeros(2))

    @ti.jit
    def add(x):
        model.total.data = model.total + x

    for _ in range(3):
        add(np.array([1.0, 2.0]))
    assert model.state_dict()["total"].tolist() == [3, 6] and model.parameters() == []


@pytest.mark.parametrize(
    "new", [lambda w: w * 0.1, lambda w: ti.Tensor(w.data), lambda w: w.detach(), lambda w: 0]
)
def test_a_parameter_is_replaced_only_by_another(new):
    layer = nn.Linear(2, 1)
    with pytest.raises(TypeError, match="drop that parameter"):
        layer.weight = new(layer.weight)
    layer.weight, layer.bias = nn.Parameter(layer.weight * 0.1), None
    assert names(layer) == ["weight"]


@pytest.mark.parametrize("kind", [nn.Parameter, functools.partial(ti.Tensor, requires_grad=True)])
def test_a_weight_that_was_scaled_after_it_was_made_is_refused(kind):
    for make in (lambda: kind([1.0]) * 0.01, lambda: [kind([1.0]) * 0.01]):
        with pytest.raises(TypeError, match=r"Holder\.W.*Wrap it last"):
            Holder(W=make())
    model = Holder(layers=[])
    model.layers.append(nn.Parameter([1.0]) * 0.01)
    for use in (model.parameters, model.state_dict):
        with pytest.raises(TypeError, match=r"layers\.0.*Wrap it last"):
            use()


@dataclass(slots=True)
class Record:
    content: object


def test_weights_in_plain_objects_and_object_arrays_are_found():
    layers = np.array([nn.Linear(1, 1, bias=False), None])
    model = Holder(record=Record(Record(nn.Parameter(1.0))), layers=layers)
    model.optimizer, model.trainer = nn.SGD(model.parameters(), 0.1), Record(model)
    assert names(model) == [*model.state_dict()] == ["record.content.content", "layers.0.weight"]


@pytest.mark.parametrize(
    "hide",
    [
        lambda layer: lambda x: layer(x),
        lambda layer: lambda x, layer=layer: layer(x),
        lambda layer: layer.forward,
        lambda layer: functools.partial(np.dot, layer.weight),
        lambda layer: type("Inner", (nn.Module,), {"shared": layer})(),
        lambda layer: {(1, layer)},
        ti.jit,
    ],
)
def test_a_weight_with_no_name_is_refused_unless_it_has_another_or_is_frozen(hide):
    layer = nn.Linear(1, 1, bias=False)
    with pytest.raises(TypeError, match=r"Holder\.part .*no name"):
        Holder(part=hide(layer)).parameters()
    assert names(Holder(part=hide(layer), layer=layer)) == ["layer.weight"]
    layer.weight.requires_grad = False
    assert names(Holder(part=hide(layer))) == []


def test_a_layer_may_use_the_model_around_it():
    model = Holder(scale=nn.Parameter(1.0))
    model.inner = nn.Sequential(lambda x: x * model.scale)
    assert (names(model), names(model.inner)) == (["scale"], [])


def test_two_weights_cannot_have_one_name():
    with pytest.raises(ValueError, match=r"both called 'heads\.1'"):
        Holder(heads={1: nn.Parameter(1.0), "1": nn.Parameter(2.0)}).state_dict()


def test_children_modules_and_apply_go_in_pytorchs_order():
    torch = pytest.importorskip("torch")

    def visits(lib):
        shared, applied = lib.Tanh(), []
        model = lib.Sequential(lib.Sequential(lib.Linear(1, 1), shared), lib.ReLU(), lib.Sigmoid())
        assert model.apply(applied.append) is model
        found = [model.children(), model.modules(), applied]
        kinds = [[type(module).__name__ for module in each] for each in found]
        return kinds, [name for name, _ in model.named_children()]

    assert visits(nn) == visits(torch.nn)


def test_children_are_found_through_lists_and_applied_to_once():
    layer, applied = nn.Linear(1, 1), []
    model = Holder(a=[layer, {"b": nn.Sequential(layer)}])
    layer.parent = model
    assert [name for name, _ in model.named_children()] == ["a.0", "a.1.b"]
    model.apply(applied.append)
    assert applied == [layer, model.a[1]["b"], model]


@pytest.mark.parametrize("wrap", [lambda f: f, ti.jit], ids=["eager", "compiled"])
@pytest.mark.parametrize("make", [Scale, lambda: nn.Linear(2, 2, rng=0)])
def test_a_hook_replaces_the_output_until_it_is_removed(make, wrap):
    model, x = make(), np.ones(2)
    call, plain = wrap(lambda x: model(x)), model(x).numpy()
    np.testing.assert_allclose(call(x).numpy(), plain)
    with model.register_forward_hook(lambda module, args, out: 2 * out):
        added = model.register_forward_hook(lambda module, args, out: out + args[0], prepend=True)
        np.testing.assert_allclose(call(x).numpy(), 2 * (plain + 1))
        added.remove()
        np.testing.assert_allclose(call(x).numpy(), 2 * plain)
    np.testing.assert_allclose(call(x).numpy(), plain)


def test_what_a_hook_holds_is_no_part_of_the_model():
    model, seen = nn.Linear(1, 1), [nn.Parameter(1.0)]
    model.register_forward_hook(lambda *given: seen.append(given), with_kwargs=True)
    out = model(x=[1.0])
    assert seen[1][:3] == (model, (), {"x": [1.0]}) and seen[1][3] is out
    assert names(model) == list(model.state_dict()) == ["weight", "bias"]


def test_a_whole_module_is_frozen_and_moved_as_in_pytorch():
    model = nn.MLP([2, 3, 1])
    assert model.to("cpu").requires_grad_(False) is model
    assert [p.requires_grad for p in model.parameters()] == [False] * 4
    assert all(p.requires_grad for p in model.requires_grad_().parameters())
    with pytest.raises(ValueError, match="only device"):
        model.to("cuda")


class Frozen(nn.Module):
    def __init__(self):
        self.norm, self.layer = nn.BatchNorm1d(2), nn.Linear(2, 2)

    def train(self, mode=True):
        super().train(mode)
        self.norm.eval()
        self.is_merged = not mode
        return self

    def forward(self, x):
        return self.layer(self.norm(x))


@pytest.mark.parametrize("wrap", [lambda x: x, nn.Sequential])
def test_an_overridden_train_is_called_by_a_parent_and_by_fit(wrap):
    model, data = wrap(part := Frozen()), np.arange(8.0).reshape(4, 2)
    part.around = [model]
    options = {"epochs": 1, "batch_size": 4, "progress": False}
    nn.fit(model, data, data, loss=nn.mse_loss, optimizer=nn.SGD(model.parameters()), **options)
    assert not part.norm.running_mean.numpy().any() and part.norm.training
    nn.predict(model, data, threshold=0)
    assert not part.is_merged
    model.eval().train()
    assert part.layer.training and not part.norm.training


def test_a_loop_that_is_called_train_is_left_alone():
    class Looping(nn.Linear):
        def train(self, data):
            raise AssertionError

    assert not nn.Sequential(Looping(2, 2)).eval()[0].training


def test_a_sequential_whose_layers_are_all_attributes_is_not_the_identity():
    class Chain(nn.Sequential):
        def __init__(self):
            super().__init__()
            self.first = nn.Linear(2, 2)

    with pytest.raises(TypeError, match="'first'"):
        Chain()(np.ones(2))
    assert nn.Sequential()(3) == 3


def test_a_layer_that_a_sequential_would_not_run_is_refused():
    class Probed(nn.Sequential):
        def probe(self, x):
            return self.fc(self(x))

    model, probed = nn.MLP([2, 2]), Probed(nn.Linear(2, 2))
    model.fc, model.criterion, probed.fc = nn.Linear(2, 3), nn.MSELoss(), nn.Linear(2, 3)
    with pytest.raises(TypeError, match=r"'fc'.*append"):
        model(np.ones(2))
    assert model.append(model.fc)(np.ones(2)).shape == (3,)
    assert probed.probe(np.ones(2)).shape == (3,)
    for name, _ in probed.named_children()[:1]:
        setattr(probed, name, nn.Linear(2, 5))
        assert getattr(probed, name) is probed[0] and probed(np.ones(2)).shape == (5,)
