"""Define an operation of your own, and test its derivative with Hypothesis.

Kepler's equation, E - e sin E = M, says where a planet is on its orbit. It is solved by iteration,
but its derivative needs no loop: differentiating both sides gives (1 - e cos E) dE = dM + sin E de.

    python examples/custom_operation.py
"""

from typing import Any

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import tinygrad_it as ti
from tinygrad_it import testing


def solve(M: Any, e: Any) -> Any:
    """Newton's method. It gets plain arrays, so it could as well call SciPy or C."""
    E = M + 0.85 * e * np.sign(np.sin(M))
    for _ in range(12):
        E = E - (E - e * np.sin(E) - M) / (1 - e * np.cos(E))
    return E


# One rule for each input: from the gradient g of the result E, to that input's gradient.
def rule_for_M(g: Any, E: Any, M: Any, e: Any) -> Any:
    return g / (1 - e * np.cos(E))


def rule_for_e(g: Any, E: Any, M: Any, e: Any) -> Any:
    return g * np.sin(E) / (1 - e * np.cos(E))


kepler = ti.primitive(solve, rule_for_M, rule_for_e, name="kepler", elementwise=True)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(testing.broadcastable_shapes(2), st.data())
def test_kepler(shapes: tuple[tuple[int, ...], ...], data: st.DataObject) -> None:
    M = data.draw(testing.arrays(shapes[0], -3, 3))
    e = data.draw(testing.arrays(shapes[1], 0, 0.9))
    E = kepler(M, e)
    assert np.allclose(E - e * np.sin(E), M)
    testing.check_grads(kepler, M, e)  # first and second derivatives


def main() -> None:
    print(f"E       = {kepler(1.0, 0.5):.6f}")
    print(f"dE/dM   = {ti.grad(kepler)(1.0, 0.5):.6f}")
    print(f"d²E/dM² = {ti.grad(ti.grad(kepler))(1.0, 0.5):.6f}")
    test_kepler()
    print("The property test passed. With a rule that is 0.1% too large:")
    careless = ti.primitive(
        solve, rule_for_M, lambda *args: 1.001 * rule_for_e(*args), name="careless_kepler"
    )
    try:
        testing.check_grads(careless, np.array([1.0, 2.0]), 0.5)
    except AssertionError as error:
        print(error)


if __name__ == "__main__":
    main()
