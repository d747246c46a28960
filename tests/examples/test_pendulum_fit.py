import numpy as np
import pytest
from scipy.integrate import solve_ivp

from examples import pendulum_fit as example

pytestmark = pytest.mark.filterwarnings("error")  # so that nothing falls back to eager


def test_it_recovers_the_parameters_of_another_solvers_path():
    times = example.DT * np.arange(1, example.STEPS + 1)
    path = solve_ivp(
        lambda t, u: example.slope(u, 0.9, 0.4),
        (0, times[-1]),
        example.START,
        t_eval=times,
        rtol=1e-9,
        atol=1e-9,
    )
    np.testing.assert_allclose(example.fit(path.y[0]), [0.9, 0.4], 1e-3)
    assert "scan" in str(example.misfit.program)


def test_it_prints_each_parameter_near_its_truth(capsys):
    example.main()
    found = [float(line.split()[2]) for line in capsys.readouterr().out.splitlines()]
    np.testing.assert_allclose(found, list(example.TRUTH.values()), atol=0.02)
