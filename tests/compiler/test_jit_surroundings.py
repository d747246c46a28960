"""Whatever a compiled function reads from outside takes effect when it changes."""

import array
import collections
import contextvars
import dataclasses
import functools
import logging
import operator
import sys
import types
import weakref

import numpy as np
import pytest
from twins import check_story, on_both_backends

import tinygrad_it as ti
from tinygrad_it.compiler import EagerWarning

pytestmark = on_both_backends
X = np.array([1.0, 2.0])
SCALE = 1.0


@dataclasses.dataclass
class Config:
    k: float = 1.0

    @property
    def doubled(self):
        return 2 * self.k

    def extend(self, x):
        return x * self.k

    __call__ = __mul__ = extend


@dataclasses.dataclass(slots=True)
class Slotted:
    k: float = 1.0


class Derived(Config):
    def extend(self, x):
        return super().extend(x) + 1


class Forwarding:
    def __init__(self):
        self.values = {"k": 1.0}

    def __getattr__(self, name):
        return self.values[name] if name == "k" else object.__getattribute__(self, name)


def set_k(holder, k):
    holder.k = k


def item(key):
    return lambda holder, k: operator.setitem(holder, key, k)


def first_item(holder, k):
    holder[0][0] = k


def function_with_default():
    return lambda k=1.0, *, j=1.0: k * j


# How to make the holder, how the function reads it, and how it is changed.
HOLDERS = {
    "attribute": (Config, lambda h, x: h.k * x, set_k),
    "slot": (Slotted, lambda h, x: h.k * x, set_k),
    "property": (Config, lambda h, x: h.doubled * x, set_k),
    "call": (Config, lambda h, x: h(x), set_k),
    "operator": (Config, lambda h, x: h * x, set_k),
    "method named as a list's": (Config, lambda h, x: h.extend(x), set_k),
    "super": (Derived, lambda h, x: h.extend(x), set_k),
    "asdict": (Config, lambda h, x: sum(dataclasses.asdict(h).values()) * x, set_k),
    "astuple": (Config, lambda h, x: dataclasses.astuple(h)[0] * x, set_k),
    "__getattr__": (Forwarding, lambda h, x: h.k * x, lambda h, k: h.values.update(k=k)),
    "new attribute": (types.SimpleNamespace, lambda h, x: getattr(h, "k", 1.0) * x, set_k),
    "class attribute": (lambda: type("C", (), {"k": 1.0}), lambda h, x: h().k * x, set_k),
    "shadowed": (lambda: type("C", (), {"k": 1.0})(), lambda h, x: h.k * x, set_k),
    "method": (Config, lambda h, x: h.extend(x), lambda h, k: setattr(h, "extend", lambda x: k)),
    "list": (lambda: [1.0], lambda h, x: h[0] * x, item(0)),
    "long list": (lambda: [1.0] * 20, lambda h, x: h[15] * x, item(15)),
    "growing list": (list, lambda h, x: sum(h) * x, list.append),
    "dict": (lambda: {"k": 1.0}, lambda h, x: h["k"] * x, item("k")),
    "new key": (dict, lambda h, x: h.get("k", 1.0) * x, item("k")),
    "set": (set, lambda h, x: len(h) * x, set.add),
    "deque": (collections.deque, lambda h, x: sum(h) * x, collections.deque.append),
    "UserDict": (lambda: collections.UserDict(k=1.0), lambda h, x: h["k"] * x, item("k")),
    "ChainMap": (lambda: collections.ChainMap({"k": 1.0}), lambda h, x: h["k"] * x, item("k")),
    "array": (lambda: np.ones(2), lambda h, x: h * x, item(0)),
    "large array": (lambda: np.ones(9000), lambda h, x: h.sum() * x, item(17)),
    "array.array": (lambda: array.array("d", [1]), lambda h, x: h[0] * x, item(0)),
    "array in a tuple": (lambda: (np.ones(2),), lambda h, x: h[0] * x, first_item),
    "list in a list": (lambda: [[1.0]], lambda h, x: h[0][0] * x, first_item),
    "tensor": (lambda: ti.Tensor([1.0, 1.0]), lambda h, x: h * x, item(0)),
    "tensor's data": (lambda: ti.Tensor([1.0, 1.0]), lambda h, x: h.data * x, item(0)),
    "context": (
        lambda: contextvars.ContextVar("k"),
        lambda h, x: h.get(1.0) * x,
        contextvars.ContextVar.set,
    ),
    "partial": (
        lambda: functools.partial(Config.extend, Config()),
        lambda h, x: h(x),
        lambda h, k: set_k(h.args[0], k),
    ),
    "defaults": (
        function_with_default,
        lambda h, x: h() * x,
        lambda h, k: setattr(h, "__defaults__", (k,)),
    ),
    "keyword defaults": (
        function_with_default,
        lambda h, x: h() * x,
        lambda h, k: h.__kwdefaults__.update(j=k),
    ),
    "reloaded code": (
        lambda: lambda: 1.0,
        lambda h, x: h() * x,
        lambda h, k: setattr(h, "__code__", eval(f"lambda: {k}").__code__),
    ),
}


@pytest.mark.parametrize("passed", [False, True])
@pytest.mark.parametrize("name", HOLDERS)
def test_a_change_takes_effect(backend, name, passed):
    make, read, change = HOLDERS[name]

    def story(jit):
        holder = make()
        f = functools.partial(jit(read), holder) if passed else jit(lambda x: read(holder, x))
        yield f(X), f(X)
        change(holder, 3.0)
        yield f(X), f(X)

    assert check_story(story, backend)[0].backend == backend


@pytest.mark.parametrize("through", [types.MappingProxyType, dict.values])
def test_a_view_of_a_dict(backend, through):
    def story(jit):
        numbers = {1.0: 1.0}
        view = through(numbers)
        f = jit(lambda x: sum(view) * x)
        yield f(X)
        numbers[2.0] = 2.0
        yield f(X)

    check_story(story, backend)


def _helper(x):
    return [SCALE * y for y in x]


def test_globals_closures_modules_and_weak_references(backend, monkeypatch):
    settings = types.ModuleType("settings_of_a_user")
    monkeypatch.setitem(sys.modules, settings.__name__, settings)

    def story(jit):
        k, settings.k, config = 1.0, 1.0, Config()
        weak = weakref.ref(config)
        monkeypatch.setitem(globals(), "SCALE", 1.0)

        @jit
        def f(x):
            import settings_of_a_user

            return _helper(x), ti.grad(lambda x: k * x.sum())(x), settings_of_a_user.k, weak().k

        yield f(X)
        k = 2.0
        yield f(X)
        settings.k = 2.0
        yield f(X)
        config.k = 2.0
        yield f(X)
        for scale in (0.0, -0.0):
            yield f(X)
            monkeypatch.setitem(globals(), "SCALE", scale)
            yield np.signbit(f(X)[0])

    check_story(story, backend)


def test_a_function_that_changes_what_it_reads(backend):
    def story(jit):
        config, queue, total = Config(), [1.0, 2.0], np.zeros(2)

        @jit
        def count(x):
            config.k += 1
            return config.k * x

        @jit
        def rotate(x):
            queue.reverse()
            np.add(total, 1, out=total)
            return queue[0] * x

        for i in range(7):
            yield count(X), config.k, rotate(X), queue, total
            if i == 1:
                config.k, total[:] = 1.0, 0

    with pytest.warns(EagerWarning, match="each time it runs"):
        check_story(story, backend)


def test_printing_and_logging_happen_only_while_tracing(backend, capsys, caplog):
    @ti.jit(backend=backend)
    def f(x, k):
        print("tracing", x, f"{k:.1f}", file=sys.stdout)
        logging.getLogger(__name__).warning(
            "with %s and " + str(x),
            k,
        )
        return k * np.log(x)

    for i in range(3):
        f(X + i, i / 2)
    assert capsys.readouterr().out == "tracing <traced float64[2]> <traced float>\n"
    assert caplog.messages == ["with <traced float> and <traced float64[2]>"]


def test_a_value_that_changes_before_each_call_is_not_compiled_each_time(backend):
    config = Config()
    plain = ti.jit(lambda x: config.k * x, backend=backend)
    loop = ti.jit(lambda x: ti.scan(lambda c, _: (c + config.k, None), x, length=3)[0])
    for config.k in range(7):
        assert plain(X)[0] == config.k
        assert loop(X)[0] == 1 + 3 * config.k
        assert loop.backend is not None  # an eager loop could take far longer than compiling
    assert plain.backend is None
    for _ in range(3):
        plain(X)
    assert plain.backend == backend


def test_an_argument_that_is_also_reached_by_name(backend):
    def story(jit):
        w, v, array = ti.Tensor(X), ti.Tensor(X), X.copy()
        rates, live = {w: 2.0}, w.data
        scaled = jit(lambda t: t * rates.get(t, 1.0) + (t is w))
        yield scaled(v), scaled(w), scaled(v), scaled(ti.Tensor(X))

        @jit
        def bump_argument(x):
            x += 1
            return x * array

        @jit
        def bump_tensor(x):
            w.data += 1
            return x * live

        yield bump_argument(X.copy()), bump_argument(array), bump_tensor(X), bump_tensor(w.data)

    check_story(story, backend)


def test_objects_of_installed_packages(backend):
    sparse, stats = pytest.importorskip("scipy.sparse"), pytest.importorskip("scipy.stats")

    def story(jit):
        matrix, everything = sparse.csr_array(np.eye(2)), types.SimpleNamespace(**vars(sparse))
        f = jit(lambda x: matrix.toarray() @ x * stats.norm.pdf(0.5) * hasattr(everything, "eye"))
        yield f(X), f(X)
        matrix.data[0] = 3
        yield f(X)

    with pytest.warns(EagerWarning, match="cannot follow"):  # they end in compiled code
        check_story(story, backend)
