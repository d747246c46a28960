"""Generated inputs and settings for any row of the table.

A row's family gives its shapes, the names of its parameters give its settings, and its domain is
found by trying. Only a row that none of this describes needs an entry in `RECIPES`.
"""

import inspect
from functools import cache

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from nn.ops.windows import Window
from tinygrad_it import testing
from tinygrad_it.arraylike.indexing import split_index
from tinygrad_it.core.table import Family

DOMAINS = [(-2.5, 2.5), (0.2, 2.5), (-0.9, 0.9), (0.1, 0.9), (1.2, 2.9)]
SETTINGS = {
    "keepdims": st.booleans(),
    "dtype": st.just(np.dtype(float)),
    "eps": st.sampled_from([0.01, 1.0]),
    "decimals": st.integers(-1, 1),
    "rcond": st.just(1e-15),
    "d": st.integers(1, 3),
    "lower": st.booleans(),
    "ord": st.sampled_from([1.5, 3.0, -1.0]),
}
# Inputs with no rule.
CONSTANTS = {"mask": lambda x: x > 0, "n": lambda x: x.astype(int)}
# A strategy takes longer to make and to validate than to draw from.
any_shape, fitting_shapes = cache(testing.shapes), cache(testing.broadcastable_shapes)


class Maker:
    """Shapes come from Hypothesis. Values are random, so that they meet no tie and no kink."""

    def __init__(self, draw, roomy):
        self.draw, self.rng = draw, np.random.default_rng(draw(st.integers(0, 2**32)))
        self.roomy, self.sides = roomy, {"max_side": 9} if roomy else {}

    def shape(self, min_dims=1):
        return self.draw(any_shape(min_dims=min_dims, **self.sides))

    def __call__(self, shape, low=-2.5, high=2.5):
        return np.asarray(self.rng.uniform(low, high, shape))

    def key(self, shape):
        if self.roomy and self.draw(st.booleans()):  # arrays for the first axes, as in Embedding
            leading = shape[: self.draw(st.integers(1, len(shape)))]
            return tuple(self.rng.integers(-n, n, 5) for n in leading)
        if self.roomy and len(shape) > 1 and self.draw(st.booleans()):  # few elements of many
            return (0, ..., [0, -1, 0])
        return self.draw(
            hnp.basic_indices(shape, allow_newaxis=True)
            | hnp.integer_array_indices(shape, result_shape=hnp.array_shapes(max_side=3))
            | hnp.arrays(bool, shape)
            | st.just((..., [0, -1, 0]))
        )


@st.composite
def cases(draw, primitive, roomy=False):
    """The inputs and the settings of one call. `roomy` ones are too many for finite differences."""
    make = Maker(draw, roomy)
    if recipe := RECIPES.get(primitive.name.removeprefix("mean_")):
        return recipe(make)
    inputs, settings = parameters(primitive)
    shapes = input_shapes(make, primitive.family, len(inputs))
    settings = {name: draw(setting(name, primitive.family, len(shapes[0]))) for name in settings}
    for domain in DOMAINS:
        values = [
            CONSTANTS.get(name, np.asarray)(make(shape, *domain))
            for name, shape in zip(inputs, shapes, strict=True)
        ]
        if primitive.family is Family.MATRIX:  # positive definite, and well conditioned
            values[0] = values[0] / 8 + np.diag(1.5 + np.arange(shapes[0][-1]))
        if is_defined(primitive, values, settings, domain):
            return values, settings
    raise AssertionError(f"{primitive.name} is not finite on any of DOMAINS")


@cache
def parameters(primitive):
    """The names of a row's inputs, and of its settings."""
    if primitive.differentiable:
        names = list(inspect.signature(primitive.joint_rule or primitive.rules[0]).parameters)[2:]
    else:
        names = list(inspect.signature(primitive.forward).parameters)
    if "inputs" in names:  # a rule that takes anything
        names = [f"x{i}" for i in range(len(primitive.rules))]
        if inspect.isfunction(primitive.forward):
            names = list(inspect.signature(primitive.forward).parameters)
    settings = [name for name in names if name in SETTINGS or name == "axis"]
    return [name for name in names if name not in settings], settings


def input_shapes(make, family, n):
    draw = make.draw
    if family is Family.ELEMENTWISE:
        return draw(fitting_shapes(n, **make.sides))
    if family is Family.MATRIX:
        side = draw(st.integers(1, 9 if make.roomy else 3))
        stacks = draw(fitting_shapes(n, max_dims=1, max_side=2))
        return [(*stack, side, side) for stack in stacks]
    return [make.shape(0 if make.roomy and family is not Family.ALONG_AXIS else 1)] * n


def setting(name, family, ndim):
    if name != "axis":
        return SETTINGS[name]
    if not ndim:
        return st.just(())
    axis = st.integers(0, ndim - 1)
    if family is Family.REDUCTION:
        return st.sets(axis, min_size=1).map(lambda axes: tuple(sorted(axes)))
    return axis


@np.errstate(all="ignore")
def is_defined(primitive, values, settings, domain):
    """Finite at the values and, if elementwise, also at the ends of their domain."""
    points = [values]
    if primitive.family is Family.ELEMENTWISE:
        points += [[np.full_like(x, end) for x in values] for end in domain]
    return all(np.isfinite(primitive.forward(*point, **settings)).all() for point in points)


def fixed_power(make):
    if make.roomy:
        return [
            make(make.shape(0)),
            make.draw(st.integers(-3, 5) | st.sampled_from([2.5, 3.0])),
        ], {}
    return [make(make.shape(), 0.2), make.draw(st.sampled_from([-2, 0, 1, 2, 3, 4, 0.5]))], {}


def slope_of_power(make):
    shape = make.shape()
    return [make(shape) for _ in range(4)], {}


def where(make):
    mask, x, y = map(make, make.draw(fitting_shapes(3)))
    return [mask > 0, x, y], {}


def reshape(make):
    x = make(make.shape())
    return [x], {"shape": make.draw(st.sampled_from([(-1,), x.shape[::-1], (1, x.size, 1)]))}


def transpose(make):
    x = make(make.shape())
    return [x], {"axes": tuple(make.draw(st.permutations(range(x.ndim))))}


def broadcast_to(make):
    shapes = make.draw(fitting_shapes())
    return [make(shapes[0])], {"shape": np.broadcast_shapes(*shapes)}


def concatenate(make):
    shape = make.shape()
    axis = make.draw(st.integers(0, len(shape) - 1))
    lengths = make.draw(st.lists(st.integers(0, 2), min_size=1, max_size=3))
    return [make((*shape[:axis], n, *shape[axis + 1 :])) for n in lengths], {"axis": axis}


def matmul(make):
    shapes = hnp.mutually_broadcastable_shapes(signature=np.matmul.signature, max_dims=2)
    return [make(shape) for shape in make.draw(shapes).input_shapes], {}


def dots(make):
    shape = make.shape()
    return [make(shape), make(shape[-make.draw(st.integers(1, 2)) :])], {"axis": (len(shape) - 1,)}


def getitem(make):
    x = make(make.shape())
    index, arrays = split_index(make.key(x.shape))
    return [x, *arrays], {"index": index}


def setitem(make):
    x = make(make.shape())
    key = make.key(x.shape)
    index, arrays = split_index(key)
    shape = x[key].shape[make.draw(st.integers(0, 2)) :]
    return [x, make(shape), *arrays], {"index": index}


def scatter(make):
    x, operands, indices = make(make.shape()), [], []
    for key in make.key(x.shape), make.key(x.shape):
        index, arrays = split_index(key)
        operands += [make(x[key].shape), *arrays]
        indices.append(index)
    return operands, {"indices": tuple(indices), "shape": x.shape}


def windows(make):
    x = make(make.draw(any_shape(min_dims=1, max_dims=2, max_side=4)))
    axes = tuple(make.draw(st.permutations(range(x.ndim))))[: make.draw(st.integers(1, 2))]
    sizes = tuple(make.draw(st.integers(1, x.shape[axis])) for axis in axes)
    return [x], {"sizes": sizes, "axes": axes}


def convolve(make):
    return [make(n) for n in make.rng.integers(1, 5, 2)], {}


def convolve_valid(make):
    shape = make.rng.integers(1, 4, make.rng.integers(1, 3))
    method = make.draw(st.sampled_from(["auto", "direct"]))
    return [make(shape + make.rng.integers(0, 3, len(shape))), make(shape)], {"method": method}


def convolve_full(make):
    return convolve_valid(make)


def correlate(make):
    return sorted(convolve(make)[0], key=len, reverse=True), {}


def extra_vectors(make):
    return [make(make.draw(st.sampled_from([(2, 3), (3, 2), (2, 2, 1)])))], {}


def linear(make):
    batch, (n_out, n_in) = make.draw(any_shape(max_dims=2)), make.rng.integers(1, 4, 2)
    return [make((*batch, n_in)), make((n_out, n_in)), make(n_out)], {}


def batch_norm(make):
    n, features = make.rng.integers([2, 1], [13 if make.roomy else 4, 4])
    return [make((n, features)), make(features), make(features)], {"eps": 0.1}


def moments(make):
    return batch_norm(make)[0][:1], {}


def project(make):
    return linear(make)[0][:2], {}


def lstm(make):
    steps, examples, size = make.rng.integers(1, 4 if make.roomy else 3, 3)
    return [
        make((steps, examples, 4 * size)),
        make((2, examples, size)),
        make((4 * size, size)),
    ], {}


def images(make, most_padding):
    """A batch of images, and a window that fits in them."""
    size = tuple(make.rng.integers(1, 4, 2).tolist())
    stride = tuple(make.rng.integers(1, 3, 2).tolist())
    padding = tuple(int(make.rng.integers(most_padding(n) + 1)) for n in size)
    if make.roomy:
        shape = make.rng.integers([1, 1, 3, 3], [5, 12, 7, 9])
    else:
        shape = (*make.rng.integers(1, 3, 2), 3, 4)
    return make(shape), Window(size, stride, padding)


def conv2d(make):
    x, window = images(make, lambda n: 2)
    return [x, make((2, x.shape[1], *window.size)), make(2)], {"window": window}


def conv_transpose2d(make):
    x, window = images(make, lambda n: 2)
    small, w = make((len(x), 2, *window.grid(*x.shape[2:]))), make((2, x.shape[1], *window.size))
    return [small, w], {"image": x.shape[2:], "window": window}


def max_pool2d(make):
    x, window = images(make, lambda n: n // 2)
    return [x], {"window": window}


def avg_pool2d(make):
    return max_pool2d(make)


def cross_entropy(make):
    x = make(make.shape())
    return [x, np.asarray(make.rng.integers(x.shape[-1], size=x.shape[:-1]))], {}


def counted_cross_entropy(make):
    (x, labels), _ = cross_entropy(make)
    return [x, labels, np.asarray(labels >= np.median(labels))], {}


def surprise(make):
    shape = make.draw(any_shape())
    return [make(shape, 0.1, 0.9), make(shape, 0.1, 0.9)], {}


def binary_cross_entropy(make):
    shape = make.draw(any_shape())
    return [make(shape), make(shape, 0.1, 0.9)], {}


def within(make):
    if make.roomy and make.draw(st.booleans()):  # labels, of which some may be out of range
        labels = np.asarray(make.rng.integers(make.draw(st.integers(-1, 0)), 4, make.shape(0)))
        high = make.draw(st.sampled_from([2, 3, 300]))
        return [labels], {"low": 0, "high": high, "whole": True, "message": ""}
    return [make(make.shape())], {"low": -9, "high": 9, "whole": False, "message": ""}


def unique_vectors(make):
    return [make(make.draw(any_shape(min_dims=1))), np.False_], {}


def independent(make):
    return unique_vectors(make)


def polygamma(make):
    x, step = (make(shape, 0.5) for shape in make.draw(fitting_shapes(2)))
    return [np.asarray(step.astype(int)), x], {}


def polygamma_rise(make):
    x, step = (make(shape, 0.5) for shape in make.draw(fitting_shapes(2)))
    return [make.draw(st.integers(0, 2)), x, np.asarray(step / make.rng.choice([1, 100]))], {}


def ivp(make):
    return [make.draw(st.integers(0, 1)), make(make.shape()), make.draw(st.integers(1, 2))], {}


def ivep(make):
    (v, x, n), _ = ivp(make)
    return [v, x * make.rng.choice([1, 30]), n], {}


def log_beta_density(make):
    shapes = input_shapes(make, Family.ELEMENTWISE, 4)
    domains = (0.1, 0.9), (0.2, 2.5), (0.2, 2.5), (1.2, 2.9)
    return [make(shape, *domain) for shape, domain in zip(shapes, domains, strict=True)], {}


def log_dirichlet(make):
    shape = make.shape()
    return [make(shape, 0.1, 0.9), make(shape[:1] + (1,) * len(shape[1:]), 0.2)], {}


def partition_order(make):
    x = make(make.shape())
    return [x], {"axis": 0, "kth": (make.draw(st.integers(0, len(x) - 1)),)}


def positive_definite(make, shape):
    a = make(shape) / 8
    return (a + a.mT) / 2 + np.diag(1.5 + np.arange(shape[-1]))


def log_multivariate_normal(make):
    rows, square = input_shapes(make, Family.MATRIX, 2)
    rows = (*rows[:-2], make.draw(st.integers(1, 3)), rows[-1])
    return [make(rows), positive_definite(make, square)], {}


def faint_cut(make):
    (shape,) = input_shapes(make, Family.MATRIX, 1)
    return [make(shape), make(shape), make(shape)], {"rcond": 1e-15}


def sqrtm(make):
    (shape,) = input_shapes(make, Family.MATRIX, 1)
    return [positive_definite(make, shape) + make(shape) / 16 * make.draw(st.booleans())], {}


RECIPES = {
    recipe.__name__: recipe
    for recipe in (
        fixed_power, unique_vectors, independent, polygamma, polygamma_rise, ivp, ivep,
        counted_cross_entropy, surprise, project, lstm, batch_norm, moments,
        where, reshape, transpose, broadcast_to, concatenate, matmul, getitem, setitem, scatter,
        windows, linear, conv2d, max_pool2d, avg_pool2d, cross_entropy, binary_cross_entropy,
        log_beta_density, log_dirichlet, log_multivariate_normal, sqrtm, partition_order,
        within, conv_transpose2d, convolve, convolve_full, convolve_valid, correlate,
        extra_vectors,
        slope_of_power, dots, faint_cut,
    )
}  # fmt: skip
