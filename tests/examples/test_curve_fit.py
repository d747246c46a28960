"""Our Jacobians in SciPy's hands: the curve-fitting example, and the reader of NIST's problems."""

import numpy as np
import pytest

import tinygrad_it as ti

pytest.importorskip("scipy")
from benchmarks import nist
from examples import curve_fit


def test_the_example_finds_the_truth_and_its_error_bars_match_the_scatter():
    values, errors = np.stack([curve_fit.fit(*curve_fit.measurements(s)) for s in range(60)], 1)
    scores = (values - list(curve_fit.TRUTH.values())) / errors
    assert (abs(scores.mean(0)) < 0.4).all()  # three standard errors of 60 unit normals
    assert (abs(scores.std(0) - 1) < 0.3).all()


def test_the_example_prints_each_parameter(capsys):
    curve_fit.main()
    assert capsys.readouterr().out.count("±") == len(curve_fit.TRUTH)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_problem_in_nists_format_is_fitted_and_scored(tmp_path, newline):
    rows = [f"  {3 * x**1.5!r}  {x}" for x in (1.0, 2.0, 3.0, 4.0)]
    lines = ["Data:  1 Response", "  b1 =  9  2  3.0  0.1", "  b2 =  9  1  1.5  0.1", "Data:  y  x"]
    path = tmp_path / "DanWood.dat"
    path.write_text("\n".join(lines + rows), newline=newline)
    problem = nist.read(path)
    jacobian = ti.jacobian(problem.residuals)
    assert problem.start.tolist() == [2, 1]
    assert nist.digits(problem, jacobian) == nist.CERTIFIED_DIGITS
    wrong = problem._replace(certified=np.array([3.003, 1.5]))
    assert nist.digits(wrong, jacobian) == pytest.approx(3, abs=0.01)
