"""Every kernel against its row's own forward function and rules. A new kernel needs no new test.

The cases are small, so the limits are lowered to meet them. `test_real_sizes.py` leaves them alone.
"""

import contextlib
from functools import cache, partial

import numpy as np
import pytest
from hypothesis import Phase, given, note, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from primitive_cases import cases

import nn  # noqa: F401 (adds rows)
import tinygrad_it.scipy  # noqa: F401 (adds rows)
from tinygrad_it.core.graph import Node, Sparse, chain_rule, unbroadcast
from tinygrad_it.core.table import TABLE, Family, Primitive
from tinygrad_it.kernels import fusing, limits, native
from tinygrad_it.optional import obstacle_to_native_code

ROWS = [row for row in TABLE.values() if row.kernel]
REAL_LIMITS = {name: size for name, size in vars(limits).items() if name.isupper()}
# Each case would be compiled afresh, which is slow. So these are tried on fewer.
NATIVE_LIMITS = {"NATIVE": 2, "SHARED": 2, "NATIVE_BYTES": 16, "VARIANTS": 10**6}
REAL_LIMITS = {name: size for name, size in REAL_LIMITS.items() if name not in NATIVE_LIMITS}
LOWEST_LIMITS = dict.fromkeys(REAL_LIMITS, 2)
# For each limit, a low one or, as often, the real one.
MIXED_LIMITS = st.tuples(
    *[st.sampled_from([*range(2, 41), *[size] * 39]) for size in REAL_LIMITS.values()]
).map(lambda sizes: dict(zip(REAL_LIMITS, sizes, strict=True)))
# How far apart two orders of adding up may end, in units of the last place.
ROUNDING = {np.float64: 64, np.float32: 64, np.float16: 4}
NOT_FINITE = [np.nan, np.inf, -np.inf]
LAYOUTS = {
    "contiguous": np.array,
    "reversed axes": lambda x: np.array(x, order="F"),
    "second axis last": lambda x: np.moveaxis(
        np.moveaxis(x, 1 % x.ndim, -1).copy(), -1, 1 % x.ndim
    ),
    "gaps, backwards": lambda x: np.repeat(x[..., ::-1], 2, -1)[..., ::-2],
}
LAYOUT_NAMES = st.sampled_from(["contiguous"] * len(LAYOUTS) + list(LAYOUTS))


def is_float(x):
    return isinstance(x, np.ndarray | np.generic) and x.dtype.kind == "f"


# What makes a case awkward


def sprinkled(x, values, rng):
    x = np.array(x)
    if x.size:
        x.flat[rng.integers(x.size, size=2)] = rng.choice(values, 2)
    return x


VALUES = {
    "ordinary": lambda x, rng: x,
    "ties and zeros": lambda x, rng: np.asarray(np.round(x)),
    "extreme": lambda x, rng: sprinkled(x, [1e-30, -1e-200, 60, -100], rng),
    "not finite": lambda x, rng: sprinkled(x, NOT_FINITE, rng),
}
# Rounding would make a matrix singular, and then no two methods agree.
MATRICES = {
    "ordinary": lambda x, rng: x,
    "lower": lambda x, rng: np.tril(x),
    "upper": lambda x, rng: np.triu(x),
    "lower, not finite": lambda x, rng: np.tril(sprinkled(x, NOT_FINITE, rng)),
}


def laid_out(x, dtype, layout):
    """Read-only, because a graph shares its arrays. A single number is as a Tensor holds it."""
    if not isinstance(x, np.ndarray):
        return x
    x = x.astype(dtype) if is_float(x) else x
    if not x.ndim:
        return x if layout == "contiguous" else x[()]
    x = LAYOUTS[layout](x)
    x.flags.writeable = False
    return x


@st.composite
def awkward_cases(draw, row):
    """Inputs in float64, the settings, and a layout for each input and for the gradient."""
    inputs, options = draw(cases(row, roomy=True))
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    kinds = MATRICES if row.family is Family.MATRIX else VALUES
    change, small_integers = kinds[draw(st.sampled_from(list(kinds)))], draw(st.booleans())
    for i, x in enumerate(inputs):
        if is_float(x):
            inputs[i] = change(x, rng) if rng.random() < 0.8 else x
        elif small_integers and isinstance(x, np.ndarray) and x.dtype.kind == "i":
            inputs[i] = x.astype(np.int8)
    may_be_a_number = row.family is Family.ELEMENTWISE and len(inputs) > 1 and is_float(inputs[-1])
    if may_be_a_number and draw(st.booleans()):
        inputs[-1] = inputs[-1].item(0)
    return inputs, options, [draw(LAYOUT_NAMES) for _ in range(len(inputs) + 1)]


# Running a row, with and without


@contextlib.contextmanager
def changed(*changes):
    """As `monkeypatch.setattr` for each, which is too slow for a million of them."""
    before = [(owner, name, getattr(owner, name)) for owner, name, _ in changes]
    try:
        for change in changes:
            setattr(*change)
        yield
    finally:
        for change in before:
            setattr(*change)


def shares(row, value, rules, inputs, options, g):
    """What backpropagation would hand to each input that can have a gradient."""
    parents = [Node(True) for _ in inputs]
    ruled = len(inputs) if row.joint_rule else len(row.rules)
    wanted = [parent for parent, x in zip(parents[:ruled], inputs, strict=False) if is_float(x)]
    node, found = Node(True, row, value, inputs, parents, options, rules), {}
    for i, share in chain_rule(node, g, wanted) if wanted else ():
        share = unbroadcast(share, inputs[i])
        found[f"share {i}"] = np.array(share.dense() if isinstance(share, Sparse) else share)
    return found


def same_bits(a, b):
    """Most pairs have them, and NumPy's assertions take longer than the kernels do."""
    return (a.shape, a.dtype, a.tobytes()) == (b.shape, b.dtype, b.tobytes())


def outcome(row, inputs, options, gradient_for):
    """The value and every share, or else the kind of error."""
    try:
        value, rules = row.evaluate(inputs, options)
    except (TypeError, ValueError) as error:  # a label out of range, or float16 in LAPACK
        return type(error)
    before, g = np.array(value), gradient_for(value)
    first, second = (shares(row, value, rules, inputs, options, g) for _ in range(2))
    for name in first:
        if not same_bits(second[name], first[name]):
            assert_array_equal(second[name], first[name], f"{name}, asked for again", strict=True)
    assert same_bits(np.asarray(value), before), "its rules have changed the value"
    return {"value": before} | first


def assert_agree(found, expected, dtype, row):
    if isinstance(expected, type) or isinstance(found, type):
        assert found == expected
        return
    assert found.keys() == expected.keys()
    tolerance = ROUNDING[dtype] * float(np.finfo(dtype).eps)
    for name, wanted in expected.items():
        if same_bits(found[name], wanted):
            continue
        # A sum is only as exact as its largest terms.
        largest = np.max(abs(wanted), initial=1, where=np.isfinite(wanted))
        scale = 1 if row.family is Family.ELEMENTWISE and name == "value" else float(largest)
        assert_allclose(
            found[name], wanted, tolerance, tolerance * scale, err_msg=name, strict=True
        )


def compare_with_its_rules(row, examples, natively=False, **how_to_search):
    """Whether the kernel accepted any case."""
    accepted = []

    @settings(max_examples=examples, **how_to_search)
    @given(awkward_cases(row), MIXED_LIMITS, st.sampled_from(list(VALUES)))
    @np.errstate(all="ignore")
    def compare(case, mixed_limits, kind_of_gradient):
        originals, options, (*layouts, gradient_layout) = case

        @cache
        def gradient_of_shape(shape):
            rng = np.random.default_rng(0)
            return np.asarray(VALUES[kind_of_gradient](rng.uniform(-2, 2, shape), rng))

        def gradient_for(value):
            return laid_out(gradient_of_shape(np.shape(value)), value.dtype, gradient_layout)

        for dtype in ROUNDING:
            inputs = [laid_out(x, dtype, how) for x, how in zip(originals, layouts, strict=True)]
            with changed(*[(other, "kernel", None) for other in (row, *ROWS)]):
                expected = outcome(row, inputs, options, gradient_for)
            for sizes in (
                [NATIVE_LIMITS] if natively else (REAL_LIMITS, LOWEST_LIMITS, mixed_limits)
            ):
                note(f"{dtype.__name__}, with {sizes}")
                with changed(*[(limits, name, size) for name, size in sizes.items()]):
                    assert_agree(outcome(row, inputs, options, gradient_for), expected, dtype, row)
                    if not accepted and isinstance(expected, dict):
                        accepted.extend(row.kernel(*inputs, **options) or ())

    with changed((fusing, "_plans", {}), (native, "_variants", {})):
        compare()
    return bool(accepted)


def check(row, **how_to_search):
    compare, examples = (
        partial(compare_with_its_rules, row, **how_to_search),
        settings().max_examples,
    )
    accepted = vars(row.kernel).get("otherwise", ...) is not None and compare(2 * examples)
    if not accepted or examples > 100:
        if obstacle_to_native_code():
            pytest.skip("the rest needs native code")
        natively = compare(examples // 8, natively=True)
        accepted = accepted or natively or compare(examples, natively=True)
    assert accepted, f"the kernel of {row.name} declined every case. Give it a recipe."


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_a_kernel_changes_only_the_time(row):
    check(row)


def _spends_its_by_product(x):
    slope = np.array(np.cos(x))
    return np.sin(x), [lambda g, out, x: np.multiply(slope, g, out=slope)]


@pytest.mark.parametrize(
    ("kernel", "complaint"),
    [
        (lambda x: None, "declined every case"),
        (lambda x: (np.sin(x, dtype=float), TABLE["sin"].rules), "value"),
        (lambda x: (np.sin(np.nan_to_num(x)), TABLE["sin"].rules), "value"),
        (lambda x: (np.sin(x), [lambda g, *_: g]) if x.size > limits.HUGE else None, "share 0"),
        (_spends_its_by_product, "asked for again"),
    ],
    ids=["idle", "dtype", "nan", "rule beyond a limit", "rule that works once"],
)
def test_a_faulty_kernel_would_be_caught(kernel, complaint):
    row = Primitive("sin", np.sin, *TABLE["sin"].rules, family=Family.ELEMENTWISE)
    row.kernel = kernel
    with pytest.raises(AssertionError, match=complaint):
        check(row, phases=[Phase.generate], report_multiple_bugs=False)


def test_a_nearly_shut_gate_keeps_its_digits():
    totals, first = np.float32([[[-14, 0, 1, 0]]]), np.zeros((2, 1, 1), np.float32)
    cell = TABLE["lstm"](totals, first, np.zeros((4, 1), np.float32))[1]
    assert_allclose(cell, np.tanh(1) / (1 + np.exp(14)), rtol=1e-6)


def test_a_lone_zero_does_not_hide_a_nan_weight():
    assert np.isnan(TABLE["linear"](np.zeros((1, 1)), np.full((2, 1), np.nan), np.ones(2))).all()
