import numpy as np
import pytest

from examples import maximum_likelihood as example

pytestmark = pytest.mark.filterwarnings("error")  # so that neither function falls back to eager


def test_it_finds_the_truth_and_its_standard_errors_match_the_scatter():
    values, errors = np.stack([example.fit(*example.measurements(s)) for s in range(60)], 1)
    scores = (values - list(example.TRUTH.values())) / errors
    assert (abs(scores.mean(0)) < 0.4).all()  # three standard errors of 60 unit normals
    assert (abs(scores.std(0) - 1) < 0.3).all()


def test_it_prints_each_parameter(capsys):
    example.main()
    assert capsys.readouterr().out.count("±") == len(example.TRUTH)
