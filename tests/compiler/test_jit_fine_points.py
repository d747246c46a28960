"""Rare corners of NumPy and Python, in which a program is right or gives way to an eager run."""

import copy
import decimal
import random

import numpy as np
import pytest
from twins import BACKENDS, assert_same, by_loop, check_story, must_trace, normal

import nn
import tinygrad_it as ti
from tinygrad_it.compiler import EagerWarning, TracingError

X, COMPILED, EAGER = normal(3), [], []
compiled, eager = COMPILED.append, EAGER.append


@compiled
def grad_of_a_call_whose_used_result_needs_no_parameter(jit):
    w = nn.Parameter(X)
    f = jit(lambda u: (u @ u, u @ w))
    yield ti.grad(lambda u: f(u)[0])(X), ti.hessian(lambda u: f(u)[0])(X)
    yield ti.grad(lambda u: f(u)[1])(X)
    yield ti.grad(jit(lambda u: (u * w.detach()).sum()))(X)
    yield ti.value_and_grad(f, has_aux=True)(X)
    yield ti.grad(lambda ps: f(ps[0] * ps[1])[0])([w, w * 2])


@compiled
def a_step_that_is_tried_again_after_bad_noise(jit):
    noise, w = ti.Random(0), nn.Parameter(1.0)
    optimizer = nn.SGD([w], lr=0.1)

    @jit
    def step():
        optimizer.zero_grad()
        np.sqrt((w * np.maximum(noise.normal(), 0)) ** 2).backward()
        optimizer.step()

    root = jit(lambda: np.linalg.cholesky(noise.normal(size=(1, 1))))
    for f in step, root:
        failures = 0
        for _ in range(8):
            try:
                f()
            except (FloatingPointError, np.linalg.LinAlgError):
                failures += 1
        assert 0 < failures < 8
        yield failures, w.item(), noise.random()


@compiled
def an_array_indexed_by_a_tensor(jit):
    yield jit(lambda x, i: x[i])(X, ti.Tensor([2, 0]))

    @jit
    def bump(x, i):
        row = x[i]
        row += 1

    bump(x := np.zeros((2, 3)), ti.Tensor(1))
    yield x


@compiled
def the_base_of_a_view(jit):
    whole = np.arange(6.0)
    view = whole[:3]
    f = jit(lambda x: x * view.base[-1])
    yield f(X)
    whole[-1] = 7
    yield f(X)


@compiled
def the_text_of_a_function(jit):
    def g():
        """One."""

    f = jit(lambda x: x * len(g.__doc__ + g.__name__))
    yield f(X)
    g.__doc__ = "Another."
    yield f(X)
    g.__name__ = "renamed"
    yield f(X)


@compiled
def a_class_that_is_renamed_and_given_another_base(jit):
    first, second = (type("Base", (), {"k": k}) for k in (1, 2))
    kind = type("Kind", (first,), {})
    f = jit(lambda x: x * kind.k * len(kind.__name__))
    yield f(X)
    kind.__name__ = "Renamed"
    yield f(X)
    kind.__bases__ = (second,)
    yield f(X)


@compiled
def an_object_that_changes_its_class(jit):
    old, new = type("Old", (), {}), type("New", (), {})
    item = old()
    f = jit(lambda x: x * isinstance(item, new))
    yield f(X)
    item.__class__ = new
    yield f(X)


@compiled
def attributes_that_are_set_past_a_classs_own_method(jit):
    class Prefixing:
        def __setattr__(self, name, value):
            super().__setattr__(f"_{name}", value)

    a, b = Prefixing(), Prefixing()
    f, g = jit(lambda: setattr(a, "seen", 1)), jit(lambda: object.__setattr__(b, "seen", 1))
    for _ in range(3):
        yield f(), g(), vars(a).pop("_seen"), vars(b).pop("seen")


@compiled
def a_reversed_fortran_array(jit):
    f, a = jit(lambda a: np.concatenate([np.pad(a, 1)] * 2)), np.asfortranarray(normal(3, 4))
    for given in a, a[::-1], a:
        yield f(given), f(given).flags.c_contiguous


@compiled
def a_name_and_a_gradient_in_the_carry(jit):
    def body(carry, x):
        new = carry * len(carry.name or "") + x + (0 if carry.grad is None else carry.grad)
        new.name = "carry"
        return new, None

    last = jit(lambda xs: ti.scan(body, ti.Tensor(X), xs)[0])(normal(4, 3))
    yield last, last.name == "carry"


@compiled
def a_copy_of_a_computed_tensor_stays_in_the_graph(jit):
    w = nn.Parameter(X)
    jit(lambda h: copy.copy(h) @ h)(w * 2).backward()
    yield w.grad


@compiled
def comparing_with_none(jit):
    yield jit(lambda x, k: (x == None, x != None, k == None))(X, 2.0)  # noqa: E711


@compiled
def a_power_with_an_array_of_halves(jit):
    x = np.array([-np.inf, -0.0, 4.0])
    f = jit(lambda x: x ** np.full(len(x), 0.5))
    yield np.errstate(invalid="ignore")(lambda: (f(x[:1]), f(x)))()


@compiled
def numpys_power_is_not_the_operator(jit):
    yield jit(lambda x: np.power(2, x))(np.float32(3)), jit(np.power)(2, np.float32(3))
    yield jit(lambda x: np.power(x, 2))(X > 0), jit(lambda x: x**2)(X > 0)
    yield jit(lambda x: np.power(x, 0.5))(np.float16([-np.inf, 4]))


@compiled
def questions_about_a_layout_that_take_a_number(jit):
    f = jit(lambda a, k: (np.tril_indices_from(a, k), np.size(a, axis=k)))
    yield f(normal(2, 3), 0), f(normal(2, 3), 1)
    yield jit(lambda x, k: x.astype(np.result_type(x, k)))(np.float32(X), 0.5)


@compiled
def the_order_of_ties(jit):
    x = np.arange(40) * 7 % 3
    yield jit(lambda x: (np.argsort(x), x.argsort(), np.argsort(x, stable=True)))(x)
    yield jit(lambda x: (np.argsort(x), x.argsort()))(ti.Tensor(x * 1.0))


@compiled
def a_median_beside_an_infinity(jit):
    yield jit(lambda x: np.nanmedian(x, 1))(
        np.array([[-np.inf, 1, np.nan], [np.inf, np.inf, np.nan]])
    )


@eager
def an_array_that_is_locked_inside(jit):
    table = np.zeros(3)
    f = jit(lambda x: table.setflags(write=False) or x + table)
    for _ in range(2):
        table.setflags(write=True)
        yield f(X), table.flags.writeable


@eager
def the_precision_of_decimals(jit):
    one = decimal.Decimal(1)
    f = jit(lambda x: x * float(one / 3))
    for digits in 2, 5:
        with decimal.localcontext(prec=digits):
            found = f(X)
        yield found


@eager
def a_median_that_overwrites_its_input(jit):
    x = np.array([3.0, 1.0, 2.0])
    yield jit(lambda x: np.median(x, overwrite_input=True))(x), x


@eager
def a_float16_gradient_that_is_large_at_the_border(jit):
    w = nn.Parameter(np.full(3, 1e-3, np.float16))
    (jit(lambda u: u * np.float16(1e-3))(w).astype(np.float32).sum() * 1e6).backward()
    yield w.grad


@eager
def a_float16_gradient_that_is_large_in_the_carry(jit):
    def loss(w):
        last = ti.scan(lambda c, _: (c * np.float16(0.1), None), w, length=3)[0]
        return last.astype(np.float32).sum() * 1e6

    yield jit(ti.grad(loss))(np.ones(3, np.float16))


@eager
def a_float_that_is_told_by_identity(jit):
    f = jit(lambda x, p: abs(x).max() if p is np.inf else (abs(x) ** p).sum())
    for p in 2.0, np.inf, float("inf"):
        yield f(X, p)


@compiled
def an_int_that_is_told_by_identity(jit):
    one = 1
    f = jit(lambda x, n: x + 1 if n is one else n * x)
    yield f(X, 1), f(X, 2)


@compiled
def a_tuple_that_is_returned_twice(jit):
    first, second = jit(lambda x: ((x + 1, x + 2),) * 2)(X)
    first[0][0] = 9
    yield second


@eager
def a_matrix_of_traced_numbers(jit):
    yield jit(lambda a: np.matrix([[a[0], a[1]], [a[1], a[2]]]))(X) ** 2


@eager
def cleaning_traced_numbers_under_another_name(jit):
    clean = np.nan_to_num
    yield jit(lambda a: clean(np.array([a[0], a[1]])))(X * np.nan)


@compiled
def one_write_to_an_array_that_is_a_tensors_data(jit):
    w = ti.Tensor(X)
    waiting = [w.data]

    @jit
    def f():
        y = 2 * w
        while waiting:
            waiting[0] += 1
            waiting.clear()
        return y

    yield f(), f()


def test_a_write_to_a_replaced_data_is_not_dropped():
    w = ti.Tensor(X)

    def step():
        old = w.data
        w.data = old / 2
        old -= 1

    with pytest.raises(ValueError, match="read-only"):
        ti.jit(step, backend="numpy")()


@must_trace
@compiled
def a_number_in_a_models_list_that_becomes_a_weight(jit):
    model = nn.Linear(1, 1, rng=0)
    model.scales = [1.0, 2.0, 3.0]
    f = jit(lambda: sum(p.sum() for p in model.parameters()))
    yield f()
    model.scales[0] = nn.Parameter(5.0)
    yield f()


@compiled
def an_attribute_of_a_generator(jit):
    rng = random.Random(0)
    f = jit(lambda x: x * rng.scale)
    for rng.scale in 1, 2:
        yield f(X)


@compiled
def a_deep_copy_of_one_array_twice(jit):
    @jit
    def f(pair):
        first, second = copy.deepcopy(pair)
        first[0] = 9
        return second

    yield f([X, -X]), f([X, X])


@compiled
def asking_a_number_for_a_special_method(jit):
    yield jit(lambda a: hasattr(a, "__array__"))(2.0), jit(lambda a: hasattr(a, "__getitem__"))(2)


@eager
def asking_an_array_for_its_dict(jit):
    yield jit(lambda x: hasattr(x, "__dict__"))(X)


@eager
def an_array_of_long_strings(jit):
    names = np.array(["a" * 30], np.dtypes.StringDType())
    f = jit(lambda x: x * names[0].startswith("a"))
    yield f(X)
    names[0] = "b" * 30
    yield f(X)


@eager
def the_bytes_of_gathered_elements(jit):
    yield jit(lambda x: np.array([x[0], x[1]]).byteswap())(X)


@eager
def a_function_of_scipy_that_widens_float16(jit):
    yield jit(pytest.importorskip("scipy.special").expit)(X.astype(np.float16))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("story", COMPILED)
def test_it_compiles(story, backend):
    check_story(story, backend)


@pytest.mark.filterwarnings("ignore:the matrix subclass")
@pytest.mark.parametrize("story", EAGER)
def test_it_runs_eagerly(story):
    with pytest.warns(EagerWarning):
        check_story(story, "numpy")


@pytest.mark.parametrize(
    "part",
    [
        lambda x: np.broadcast_to(x * 2, (2, 3)),
        lambda x: np.broadcast_to(x * 2, (2, 3))[0],
        lambda x: np.outer(x, x).diagonal(),
        lambda x: np.diag(np.outer(x, x)),
        lambda x: np.lib.stride_tricks.sliding_window_view(x * 2, 2),
        np.sum,
    ],
)
def test_a_write_that_numpy_refuses_is_refused(part):
    def f(x):
        target = part(x)
        target[...] = 1
        return target.sum()

    with pytest.raises((TypeError, ValueError), match=r"read-only|item assignment"):
        ti.jit(f, backend="numpy")(X)


@pytest.mark.filterwarnings("ignore::tinygrad_it.compiler.EagerWarning")
def test_a_period_of_zero_is_refused():
    f = ti.jit(lambda x, period: np.interp(x, [0, 1], [1, 2], period=period), backend="numpy")
    assert_same(f(X, 2.0), f.__wrapped__(X, 2.0))
    with pytest.raises(ValueError, match="period"):
        f(X, 0.0)


def test_a_rule_that_is_not_linear_runs_for_each_example():
    clipped = ti.primitive(lambda x: x, lambda g, out, x: np.clip(g, -1, 1))

    def slope(vmap):
        return ti.grad(lambda w: vmap(lambda x: clipped(w) * x)(np.full(4, 3.0)).sum())(1.0)

    with pytest.warns(EagerWarning, match="all examples"):
        assert_same(slope(ti.vmap), slope(by_loop))


def test_data_is_swapped_as_in_an_eager_run():
    a, b = ti.Tensor(X), ti.Tensor(-X)

    def swap():
        a.data, b.data = b.data, a.data

    ti.jit(swap, backend="numpy")()
    assert (a.tolist(), b.tolist()) == ((-X).tolist(), X.tolist())


def test_a_seed_that_changed_nothing_at_first_is_not_forgotten():
    seed = random.Random(0).seed
    f = ti.jit(lambda: seed(0), backend="numpy")
    f()
    seed(1)
    with pytest.raises(TracingError, match="random"):
        f()


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_rule_may_read_a_tensor_that_changes(backend):
    scale = ti.Tensor(2.0)
    f = ti.jit(ti.primitive(lambda x: x, lambda g, out, x: g * scale.numpy()), backend=backend)
    for value in 2.0, 3.0:
        scale.data = value
        assert ti.grad(f)(1.0) == value


def test_scipy_widens_float32_beside_a_python_number():
    xlogy, x = pytest.importorskip("scipy.special").xlogy, np.float32([0.5, 3])
    if xlogy(0.1, x).dtype == np.float32:
        pytest.skip("from 1.18, SciPy does not")
    with pytest.warns(EagerWarning, match="xlogy would differ"):
        assert_same(ti.jit(lambda a, x: xlogy(a, x))(0.1, x), xlogy(0.1, x))
