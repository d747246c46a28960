"""The columns of tables go by their names."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest

import nn
import tinygrad_it as ti

X = pd.DataFrame([[1.0, 0], [0, 1], [2, 0], [0, 2]])
LABELS = [0, 1, 0, 1]


def test_numbered_ones_are_put_in_order_also_after_loading(tmp_path):
    model, loaded = nn.Linear(2, 2, rng=0), nn.Linear(2, 2, rng=1)
    optimizer = nn.SGD(model.parameters(), lr=1)
    for table in X, X[[1, 0]]:
        settings = {"loss": nn.cross_entropy, "optimizer": optimizer, "epochs": 5, "batch_size": 4}
        nn.fit(model, table, LABELS, **settings)
    nn.save(model, tmp_path / "model.safetensors")
    nn.load(loaded, tmp_path / "model.safetensors")
    # Other labels are only positions, as when a file has its targets in column 0.
    for table in X, X[[1, 0]], X.set_axis([1, 2], axis=1), X.add_prefix("x"), X.to_numpy():
        assert nn.predict(model, table).tolist() == nn.predict(loaded, table).tolist() == LABELS


def test_the_perceptron_refuses_another_order():
    model = nn.Perceptron().fit(X, LABELS)
    with pytest.raises(ValueError, match=r"X\[\[0, 1\]\]"):
        model.predict(X[[1, 0]])
    assert np.array_equal(model.predict(X.set_axis([1, 2], axis=1)), LABELS)


TABLE = X.set_axis(["a", "b"], axis=1)
SWAPPED = TABLE[["b", "a"]]


def fitted(*data_sets, **options):
    model = nn.Linear(2, 2, rng=0)
    options |= {"loss": nn.mse_loss, "optimizer": nn.SGD(model.parameters(), 0.1), "rng": 0}
    for inputs, targets in data_sets:
        nn.fit(model, inputs, targets, epochs=5, batch_size=4, progress=False, **options)
    return model


def test_a_call_goes_by_them_also_after_a_plain_copy_of_the_state():
    model, new = fitted((TABLE, TABLE)), nn.Linear(2, 2)
    new.load_state_dict({name: np.array(x) for name, x in model.state_dict().items()})
    expected = model(X.to_numpy()).numpy()
    for same in model, new, nn.Sequential(model):
        assert np.array_equal(same(SWAPPED).numpy(), expected)
        assert np.allclose(same(SWAPPED.iloc[0]).numpy(), expected[0])
        assert nn.predict(same, SWAPPED, threshold=0).tolist() == (expected > 0).tolist()
    assert np.allclose(ti.jit(model)(X.to_numpy()), expected)
    with pytest.raises(ValueError, match="has the columns"):
        model(TABLE.add_prefix("x"))


def test_those_of_y_too():
    one, other = (fitted((TABLE, TABLE), (TABLE, y)) for y in (TABLE, SWAPPED))
    assert one.weight.tolist() == other.weight.tolist()


def test_a_fit_on_an_array_forgets_them():
    assert not hasattr(fitted((TABLE, X), (SWAPPED.to_numpy(), X)), "feature_names_in_")


@pytest.mark.parametrize("pair", [(SWAPPED, SWAPPED.to_numpy()), (SWAPPED.to_numpy(), SWAPPED)])
def test_an_array_beside_a_table_in_another_order_is_refused(pair):
    model = fitted((TABLE, X))
    options = {"loss": nn.mse_loss, "optimizer": nn.SGD(model.parameters()), "batch_size": 4}
    with pytest.raises(ValueError, match="Pass tables"):
        nn.fit(model, pair[0], X, validation=(pair[1], X), epochs=1, **options)


@pytest.mark.parametrize(
    "call",
    [
        lambda model, table: model(x=table),
        lambda model, table: model.forward(table),
        lambda model, table: model[:1](table),
        lambda model, table: ti.jit(lambda: model[0](table))(),
        lambda model, table: model([row for _, row in table.iterrows()]),
        lambda model, table: nn.predict(model, [table.iloc[0]]),
        lambda model, table: nn.predict(nn.Sequential(*model, nn.Tanh()), table),
    ],
)
@pytest.mark.filterwarnings("ignore:jit could not trace")
@pytest.mark.parametrize("names", [["a", "b"], pd.date_range("2020", periods=2)])
def test_every_way_into_the_model_goes_by_them(call, names):
    model, table = nn.MLP([2, 4, 2], rng=0), X.set_axis(names, axis=1)
    options = {"optimizer": nn.SGD(model.parameters(), 1), "epochs": 9, "progress": False}
    nn.fit(model, table, LABELS, loss=nn.cross_entropy, batch_size=4, **options)
    assert call(model, table.iloc[:, ::-1]).tolist() == call(model, table).tolist()


def test_parts_that_know_other_orders_cannot_share_an_array():
    class Both(nn.Module):
        def __init__(self):
            self.parts = [fitted((table, X)) for table in (TABLE, SWAPPED)]

        def forward(self, x):
            return sum(part(x) for part in self.parts)

    both = Both()
    assert both(TABLE).tolist() == both(SWAPPED).tolist()
    with pytest.raises(ValueError, match="several orders"):
        nn.predict(both, TABLE)


def test_rows_as_tuples_go_by_them_and_the_perceptron_refuses_rows_in_another_order():
    model, rows = fitted((TABLE, X)), list(SWAPPED.itertuples(index=False))
    assert model(rows).tolist() == model(TABLE).tolist()
    assert model(rows[0]).tolist() == model(TABLE.iloc[0]).tolist()
    for given in rows, [SWAPPED.iloc[0]]:
        with pytest.raises(ValueError, match="another order"):
            nn.Perceptron().fit(TABLE, LABELS).predict(given)


@pytest.mark.parametrize(
    "use",
    [
        lambda y: fitted((TABLE, y)),
        lambda y: fitted((TABLE, X), validation=(TABLE, y)),
        lambda y: nn.batches(TABLE, y, batch_size=2),
        lambda y: nn.Perceptron().fit(TABLE, y[0] > 0),
        lambda y: nn.Perceptron().fit(TABLE, LABELS).score(TABLE, y[0] > 0),
    ],
)
def test_the_same_index_in_another_order_is_refused(use):
    with pytest.raises(ValueError, match=r"y\.loc\[X\.index\]"):
        use(X[::-1])
    use(X[::-1].loc[TABLE.index])
    use(X.set_axis([7, 2, 1, 0]))


@pytest.mark.parametrize("name", ["weight", "pos_weight"])
def test_a_binary_loss_refuses_weights_that_have_names(name):
    def both(weight):
        yield lambda: nn.BCEWithLogitsLoss(**{name: weight})(X, X > 0)
        yield lambda: nn.binary_cross_entropy_with_logits(X, X > 0, **{name: weight})

    for loss in both(pd.Series({"b": 1.0, "a": 3.0})):
        with pytest.raises(ValueError, match="would go by position"):
            loss()
    assert len({loss().item() for x in (pd.Series([1.0, 3]), [1.0, 3]) for loss in both(x)}) == 1


def test_a_mask_of_objects_is_still_boolean():
    x, mask = X.to_numpy(), pd.DataFrame(np.tri(4, dtype=bool)).astype(object)
    attend = nn.scaled_dot_product_attention
    assert attend(x, x, x, mask).tolist() == attend(x, x, x, is_causal=True).tolist()


def test_items_that_float16_has_rounded_are_refused():
    model = nn.Sequential(lambda x: x[:, 0], nn.Embedding(5000, 1, dtype=np.float16))
    with pytest.raises(TypeError, match="as integers"):
        model(np.array([[4097, 0.5]], np.float16))


def test_vmap_and_scan_do_not_drop_their_names():
    with pytest.raises(TypeError, match="to_numpy"):
        ti.vmap(nn.Linear(2, 2))(X)
    with pytest.raises(TypeError, match="to_numpy"):
        ti.scan(lambda _, row: (None, row[0]), None, X[[1, 0]])


@pytest.mark.filterwarnings("ignore:jit could not trace")
@pytest.mark.parametrize("name", ["encode", "_encode", "forward", "compiled"])
@pytest.mark.parametrize("compile", [False, True])
def test_a_method_that_computes_before_its_first_layer_goes_by_them(compile, name):
    class Scaled(nn.Module):
        def __init__(self):
            self.layer, self.scale = nn.Linear(2, 2, rng=0), np.array([1.0, 5])

        def encode(self, x):
            return self.layer(np.divide(x, self.scale))

        forward = _encode = encode
        compiled = ti.jit(encode)

    model = Scaled()
    optimizer = nn.SGD(model.parameters(), lr=0.1)
    settings = {"loss": nn.cross_entropy, "optimizer": optimizer, "epochs": 2, "batch_size": 4}
    nn.fit(model, X, LABELS, compile=compile, **settings)
    result = getattr(model, name)(X[[1, 0]])
    np.testing.assert_allclose(result.numpy(), model(X.to_numpy()).numpy(), 1e-6)


@pytest.mark.parametrize("kind", [list, tuple])
@pytest.mark.parametrize("part", [lambda x, i: x[i : i + 2], lambda x, i: x.iloc[i]])
def test_a_list_of_windows_or_rows_goes_by_them(kind, part):
    same, mixed = (kind([part(TABLE, 0), part(x, 1), part(x, 2)]) for x in (TABLE, SWAPPED))
    model, plain = fitted((mixed, mixed), validation=(mixed[1:], mixed[1:])), fitted((same, same))
    assert model.weight.tolist() == plain.weight.tolist()
    assert model(mixed[1:]).tolist() == model(np.array(same[1:])).tolist()
    assert model([mixed]).tolist() == model(np.array([same])).tolist()


def test_windows_of_one_column_have_no_names():
    windows = [TABLE["a"][i : i + 2] for i in range(3)]
    assert not hasattr(fitted((windows, windows)), "feature_names_in_")


@pytest.mark.parametrize("loss", [nn.mse_loss, nn.L1Loss(), nn.cross_entropy, nn.BCELoss()])
def test_a_loss_refuses_two_tables_in_different_orders(loss):
    for other in SWAPPED, TABLE[::-1]:
        with pytest.raises(ValueError, match="in different orders"):
            loss(TABLE / 2, other / 2)
    assert loss(TABLE / 2, X.set_axis([7, 2, 1, 0]) / 2) == loss(X.values / 2, X.values / 2)


def test_batches_refuse_an_order_that_no_model_knows():
    table = X.set_axis(["left", "right"], axis=1)
    model, swapped = fitted((table, table)), table[["right", "left"]]
    with pytest.raises(ValueError, match="a model was fitted on"):
        nn.batches(swapped, batch_size=4)
    for same in (
        swapped[model.feature_names_in_],
        [table.iloc[0], *[swapped.iloc[i] for i in (1, 2, 3)]],
    ):
        assert (next(nn.batches(same, batch_size=4, shuffle=False))[0] == X.to_numpy()).all()
    del model
    nn.batches(swapped, batch_size=4)


@pytest.mark.parametrize("way", ["deepcopy", "pickle", "file", "dict"])
def test_a_part_takes_them_along(way, tmp_path):
    model, part = nn.MLP([2, 3, 2]), nn.Linear(2, 3)
    settings = {"loss": nn.cross_entropy, "epochs": 1, "batch_size": 4, "progress": False}
    nn.fit(model, TABLE, LABELS, optimizer=nn.SGD(model.parameters()), **settings)
    if way == "file":
        nn.save(model[0], tmp_path / "part")
        nn.load(part, tmp_path / "part")
    elif way == "dict":
        part.load_state_dict(model[0].state_dict())
    else:
        part = (
            copy.deepcopy(model[0]) if way == "deepcopy" else pickle.loads(pickle.dumps(model[0]))
        )
    assert list(part.state_dict()) == ["weight", "bias"]
    for same in part, nn.Sequential(part):
        assert (same(SWAPPED) == model[0](X.to_numpy())).all()
    nn.fit(part, X.to_numpy(), LABELS, optimizer=nn.SGD(part.parameters()), **settings)
    assert (part(SWAPPED) == part(SWAPPED.to_numpy())).all()


def test_tables_in_a_list_that_begins_with_an_array():
    model, array = fitted((TABLE, TABLE)), X.to_numpy()
    assert (model([array, SWAPPED]) == model([array, array])).all()
    mixed = fitted(([array, TABLE, SWAPPED], [array] * 3))
    assert mixed.feature_names_in_ == ["a", "b"]
    assert (mixed.weight == fitted(([array] * 3, [array] * 3)).weight).all()
