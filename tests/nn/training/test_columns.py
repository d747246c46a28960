"""Columns that are labelled by numbers."""

import numpy as np
import pandas as pd
import pytest

import nn

X = pd.DataFrame([[1.0, 0], [0, 1], [2, 0], [0, 2]])
LABELS = [0, 1, 0, 1]


def test_predict_and_fit_put_them_in_order_also_after_loading(tmp_path):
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
