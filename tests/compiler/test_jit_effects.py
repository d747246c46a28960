"""Whatever a function does in Python, it gives the eager answers: compiled, or with a warning."""

import bdb
import collections
import contextlib
import contextvars
import copy
import cProfile
import dataclasses
import enum
import fractions
import functools
import heapq
import importlib.util
import io
import itertools
import math
import operator
import os
import queue
import re
import statistics
import sys
import threading
import time
import types
import warnings
from collections.abc import Hashable, Iterable, Sized
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from twins import assert_same, by_loop, check_story, must_trace

import nn
import tinygrad_it as ti
from tinygrad_it.compiler import EagerWarning

X = np.array([1.0, 2.0, 3.0])
jit = ti.jit(backend="numpy")


class Mode(enum.Enum):
    LOW = 1.0
    HIGH = 2.0


@dataclasses.dataclass
class Settings:
    k: float = 1.0
    mode: Mode = Mode.LOW

    def sum(self, **options):
        return self.k

    @functools.cached_property
    def table(self):
        return np.arange(3.0)


class Options(dict):
    k = 1.0


class World:
    """State of many kinds, and things that can be used up."""

    def __init__(self):
        self.k, self.n, self.flag, self.memo, self.log = 1.0, 0, False, {}, []
        self.settings, self.options, self.local = Settings(), Options(k=1.0), threading.local()
        self.items, self.array, self.boxed = [1.0, 2.0], np.ones(3), np.array([[1.0], None], object)
        self.tensor, self.layer = ti.Tensor(X), nn.Linear(3, 3, rng=0)
        self.context, self.defaults = contextvars.ContextVar("k"), collections.defaultdict(float)
        self.cached = functools.cache(lambda: Settings())
        self.counter, self.generator = itertools.count(), (i * 0.5 for i in range(999))
        self.queue, self.deque = queue.Queue(), collections.deque(range(999))
        self.file, self.lock = io.StringIO("1\n2\n3\n" * 333), threading.Lock()
        self.plain = types.SimpleNamespace(k=1.0)
        self.sources = {"next": itertools.count().__next__}
        self.queue.queue.extend(range(999))

    def seen(self):
        scalars = self.k, self.n, self.flag, len(self.deque), self.queue.qsize(), self.file.tell()
        kept = self.log, self.items, self.array, self.tensor, self.memo, dict(self.defaults)
        return scalars, kept, getattr(self, "last", None), self.context.get(0), self.layer.training


@contextlib.contextmanager
def doubled(w):
    w.k *= 2
    try:
        yield
    finally:
        w.k /= 2


def _for_a_while(w, x):
    with doubled(w), ti.no_grad(), np.errstate(all="ignore"):
        return x * w.k


def _memo(w, x):
    if "k" not in w.memo:
        w.memo["k"] = w.k
    return x * w.memo["k"]


def _match(w, x):
    match w.settings:
        case Settings(k):
            return x * k


def _dead_branch(w, x):
    if w.k < -99:
        return x * time.time()
    return x


def _import(w, x):
    from math import tau

    return x * tau


def _once(w, x):
    x = x if w.flag else -x
    w.flag = True
    return x


def _try(w, x):
    try:
        return x * w.extra
    except AttributeError:
        return x


COMPILED = {
    "attribute": lambda w, x: x * w.k,
    "settings": lambda w, x: x * w.settings.k * w.settings.mode.value + w.settings.table,
    "asdict": lambda w, x: x * dataclasses.asdict(w.settings)["k"],
    "replace": lambda w, x: x * dataclasses.replace(w.settings, mode=Mode.HIGH).k,
    "copies": lambda w, x: copy.deepcopy(x) * copy.copy(w.settings).k,
    "computed name": lambda w, x: x * sum(getattr(w.settings, name) for name in "k"),
    "by name in NumPy": lambda w, x: getattr(np, "tanh" if w.flag else "cos")(x),
    "absent": lambda w, x: x * getattr(w.layer, "mask", 1.0) * getattr(w.tensor, "scale", 1.0),
    "dict subclass": lambda w, x: x * w.options["k"] * w.options.k,
    "thread's own": lambda w, x: x * getattr(w.local, "k", 1.0),
    "comprehension": lambda w, x: sum([x * math.sqrt(abs(v)) for v in w.items]),
    "pure modules": lambda w, x: x * heapq.nlargest(1, w.items)[0] * statistics.fmean(w.items),
    "reduce": lambda w, x: functools.reduce(operator.mul, itertools.chain(w.items, [2]), x),
    "text": lambda w, x: x * len(re.sub(r"\.", "", f"{w.k}")) * float(fractions.Fraction(1, 3)),
    "arrays": lambda w, x: x * w.array * w.boxed[0][0] * w.tensor.data,
    "model": lambda w, x: w.layer(x).data + sum(p.data.sum() for p in w.layer.parameters()),
    "mode": lambda w, x: x * w.layer.eval().training,
    "context": lambda w, x: x * w.context.get(1.0),
    "defaultdict": lambda w, x: x + w.defaults["k"],
    "cache": lambda w, x: x * w.cached().k,
    "environment": lambda w, x: x * float(os.environ.get("A_SETTING", 1)),
    "kinds": lambda w, x: x + [isinstance(v, Iterable | Sized) for v in (x, x[0], 1.0)],
    "format": lambda w, x: x * float("{0.k}".format(w.plain)),  # noqa: UP030, UP032
    "as a whole": lambda w, x: x * (w.plain == types.SimpleNamespace(k=1.0)),
    "called by NumPy": lambda w, x: x * np.sum(w.settings),
    "name": lambda w, x: x * len(w.tensor.name or ""),
    "with": _for_a_while,
    "memo": _memo,
    "match": _match,
    "dead branch": _dead_branch,
    "import": _import,
    "once": _once,
    "try": _try,
}


def _count(w, x):
    w.n += 1
    return x


def _keep(w, x):
    w.last = x * 2
    return x


def _finally(w, x):
    try:
        return x * w.queue.get()
    finally:
        _count(w, x)


def _swallowed(w, x):
    with contextlib.suppress(Exception):
        x = x * next(w.counter)
    return x * next(w.counter)


def _locked(w, x):
    with w.lock:
        return _count(w, x)


def _in_a_thread(w, x):
    with ThreadPoolExecutor(1) as pool:
        return x * pool.submit(lambda: w.k).result()


def _raising(w, x):
    with contextlib.suppress(FloatingPointError), np.errstate(divide="raise"):
        return x / (0 * x + w.flag)
    return x


EAGER = {
    "count": _count,
    "keep": _keep,
    "append": lambda w, x: w.log.append(1.0) or x,
    "toggle": lambda w, x: setattr(w, "flag", not w.flag) or x,
    "in place": lambda w, x: x * np.add(w.array, 1, out=w.array),
    "set": lambda w, x: x * bool(w.context.set(w.context.get(0) + 1)),
    "iterator": lambda w, x: x * next(w.counter),
    "generator": lambda w, x: x * next(w.generator),
    "in a dict": lambda w, x: x * w.sources["next"](),
    "queue": lambda w, x: x * w.queue.get(),
    "deque": lambda w, x: x * w.deque.popleft(),
    "file": lambda w, x: x * float(w.file.readline()),
    "clock": lambda w, x: x * (time.time() > 0),
    "eval": lambda w, x: x * eval("w.k"),
    "type": lambda w, x: x * (type(x) is np.ndarray),
    "is": lambda w, x: x * (x is X),
    "as a key": lambda w, x: x * {"1.0": 5.0}.get(str(x[0]), 1.0),
    "memory order": lambda w, x: x + np.outer(x, X + w.k).T.ravel("K")[:3],
    "finally": _finally,
    "swallowed": _swallowed,
    "lock": _locked,
    "thread": _in_a_thread,
    "errstate": _raising,
}
CHANGES = [
    lambda w, v: setattr(w, "k", v),
    lambda w, v: setattr(w, "flag", not w.flag),
    lambda w, v: setattr(w, "extra", v),
    lambda w, v: vars(w.settings).update(k=v, mode=Mode.HIGH),
    lambda w, v: setattr(w.layer, "mask", v),
    lambda w, v: setattr(w.layer, "more", nn.Parameter(X * v)),
    lambda w, v: setattr(w.tensor, "scale", v),
    lambda w, v: w.options.update(k=v),
    lambda w, v: setattr(w.options, "k", v),
    lambda w, v: setattr(w.local, "k", v),
    lambda w, v: setattr(w.plain, "k", v),
    lambda w, v: setattr(w.tensor, "name", str(v)),
    lambda w, v: w.items.append(v),
    lambda w, v: w.array.fill(v),
    lambda w, v: w.boxed[0].insert(0, v),
    lambda w, v: w.tensor.data.fill(v),
    lambda w, v: w.layer.train(),
    lambda w, v: w.context.set(v),
    lambda w, v: w.defaults.update(k=v),
    lambda w, v: setattr(w.cached(), "k", v),
    lambda w, v: w.cached.cache_clear(),
    lambda w, v: w.memo.clear(),
    lambda w, v: os.environ.update(A_SETTING=str(v)),
]
PARTS = COMPILED | EAGER
SHAPES = {  # each takes a `jit`, a `vmap` and a function of X
    "jit": lambda jit, vmap, f: jit(f),
    "vmap": lambda jit, vmap, f: lambda x: vmap(f)(np.stack([x, -x, x])),
    "jit of vmap": lambda jit, vmap, f: jit(lambda x: vmap(f)(np.stack([x, -x, x]))),
    "scan": lambda jit, vmap, f: jit(lambda x: ti.scan(lambda c, _: (f(c), c), x, length=3)),
}


def story(names, changes, shape="jit", compiled=True):
    """What is seen at each call, with one of the `changes` made before it."""
    w, parts, seen = World(), [PARTS[name] for name in names], []

    def chained(x):
        for part in parts:
            x = np.sin(part(w, x))
        return x

    f = SHAPES[shape](*((jit, ti.vmap) if compiled else (lambda f: f, by_loop)), chained)
    try:
        for i, change in enumerate([None, None, *changes]):
            if change:
                change(w, i + 0.5)
            seen.append(copy.deepcopy((f(X + i % 2), w.seen())))
    finally:
        os.environ.pop("A_SETTING", None)
    return seen, f


def check(*args):
    seen, f = story(*args)
    assert_same(seen, story(*args, compiled=False)[0])
    return f


@pytest.mark.filterwarnings("ignore::tinygrad_it.compiler.EagerWarning")
@given(
    st.lists(st.sampled_from([*COMPILED, *COMPILED, *EAGER]), min_size=1, max_size=4),
    st.lists(st.sampled_from([None, *CHANGES]), min_size=3, max_size=8),
    st.sampled_from(list(SHAPES)),
)
def test_any_function_of_any_state_gives_the_eager_answers(names, changes, shape):
    check(names, changes, shape)


@pytest.mark.filterwarnings("ignore::tinygrad_it.compiler.EagerWarning")
@pytest.mark.parametrize("name", PARTS)
def test_the_same_holds_while_another_thread_exists(name):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int)
        check([name, "clock"], [])  # the trace is stopped after it, and undone
        f = check([name], [CHANGES[0], None])
    # `w.k *= 2` could not be put back if the other thread updated it too.
    assert (f.backend is None) == (name in EAGER or name == "with")


@must_trace
@pytest.mark.parametrize("name", COMPILED)
def test_what_can_be_followed_is_compiled(name):
    assert check([name], [*CHANGES, None, None, None]).backend == "numpy"


@pytest.mark.parametrize("name", EAGER)
def test_the_rest_runs_eagerly_and_names_the_line_once(name):
    with pytest.warns(EagerWarning, match=r'test_jit_effects.py", line \d+') as caught:
        assert check([name], CHANGES[:2]).backend is None
    assert len(caught) == 1


def test_the_warning_names_the_line_that_makes_the_change():
    with pytest.warns(EagerWarning, match=r"(?s)changes `n`.*outside.*w\.n \+= 1"):
        story(["count"], [])


def test_random_rows_of_a_table():
    table = pytest.importorskip("pandas").DataFrame(np.arange(300.0).reshape(100, 3))
    f = jit(lambda w: table.sample(8).to_numpy() @ w)
    with pytest.warns(EagerWarning):
        assert not np.array_equal(f(X), f(X))


@pytest.mark.parametrize("name", ["wave", "nn", "numpy", "math"])
def test_a_module_is_the_users_whatever_its_name(name, tmp_path):
    path = tmp_path / f"{name}.py"
    path.write_text("K = 1.0\nclass C:\n    def f(self, x):\n        return K * x\n")
    module = importlib.util.module_from_spec(importlib.util.spec_from_file_location(name, path))
    module.__spec__.loader.exec_module(module)
    f = jit(lambda x: module.C().f(x))
    for module.K in (1.0, 2.0):
        assert_same(f(X), module.K * X)
        assert f.backend


@functools.singledispatch
def _kind(x):
    return 0.0


_kind.register(np.ndarray, lambda x: 1.0)
_kind.register(int, lambda x: 2.0)


def _repeat(x, n):
    steps = [0.1]
    steps *= n
    return x * len(steps)


OF_A_NUMBER = {
    "repetition": lambda x, n: x * sum([0.1] * int(n)) * len(int(n) * "ab"),
    "repetition of an int": lambda x, n: x * len([0.1] * n if isinstance(n, int) else ()),
    "in place": lambda x, n: _repeat(x, n) if isinstance(n, int) else x,
    "format": lambda x, n: x * {"task1": 5.0, "task2.5": 7.0}.get(f"task{n}", 1.0),
    "%s": lambda x, n: x * len("%s" % n + str([n])),  # noqa: UP031
    "hash": lambda x, n: x * (n in {1, 2.5}),
    "kinds": lambda x, n: x * isinstance(n, Iterable) + isinstance(n, Hashable) + np.iterable(n),
    "array's kinds": lambda x, n: x * isinstance(x, Hashable),
    "dispatch": lambda x, n: x * _kind(x) + _kind(n),
    "attributes": lambda x, n: x * hasattr(n, "is_integer") + getattr(n, "size", 5),
    "length": lambda x, n: x * hasattr(n, "__len__"),
    "branch": lambda x, n: x * math.sqrt(n) if n > 2 else -x,
    "fraction": lambda x, n: x * float(n * fractions.Fraction(1, 3)),
    "comparison": lambda x, n: x * (n == [1]) + ((n > 2) + (n > 0)) + (~(n > 2) if n else 0),
    "large": lambda x, n: x * ((n * 10**10) * (n * 10**10) > 10**19),
    "root": lambda x, n: x * abs((-n) ** 0.5),
}


@must_trace
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("backend", ["numpy", None])
@pytest.mark.parametrize("name", OF_A_NUMBER)
def test_a_python_number_is_one_in_every_protocol(name, backend):
    f = OF_A_NUMBER[name]
    check_story(lambda jit: map(functools.partial(jit(f), X), (3, 1, 2.5)), backend)


@must_trace
def test_the_attributes_of_a_container_that_is_passed_in():
    def story(jit):
        options, f = Options(w=X), jit(lambda o: o["w"] * o.scales[0] * o.k)
        options.scales = [1.0]
        yield f(options)
        options.scales[0] = 2.0
        yield f(options)
        options.k = 3.0
        yield f(options)

    check_story(story, "numpy")


def test_the_attributes_of_a_tensor_that_is_passed_in():
    def story(jit):
        tensor, f = ti.Tensor(X), jit(lambda t: t * getattr(t, "k", 1.0))
        yield f(tensor)
        tensor.k = 2.0
        yield f(tensor)

    with pytest.warns(EagerWarning, match=r"\.k of a Tensor"):
        check_story(story, "numpy")


def test_a_checkpoint_is_read_at_every_call(tmp_path):
    path = tmp_path / "model.safetensors"

    def predict(x):
        nn.load(model := nn.Linear(3, 3, rng=9), path)
        return model(x).data

    def story(jit):
        f = jit(predict)
        for seed in range(2):
            nn.save(nn.Linear(3, 3, rng=seed), path)
            yield f(X)

    with pytest.warns(EagerWarning, match="file"):
        check_story(story, "numpy")


@must_trace
def test_an_error_that_the_function_catches():
    def f(x, i):
        try:
            return x[i]
        except IndexError:
            return x[0]

    check_story(lambda jit: map(functools.partial(jit(f), X), (1, 7, 2)), "numpy")


@must_trace
def test_a_rule_that_reads_a_setting():
    def story(jit):
        settings = Settings()
        scaled = ti.primitive(lambda x: x, lambda g, out, x: g * settings.k)
        waiting = ti.primitive(lambda x: x, lambda g, out, x: g * (time.time() > 0))

        def f(x):
            return np.sum(waiting(scaled(x)))

        slopes = jit(ti.grad(f)), ti.grad(jit(f))
        for settings.k in (1.0, 2.0):
            yield [slope(X) for slope in slopes]

    check_story(story, "numpy")


def test_much_that_is_not_read_is_not_watched():
    records = [types.SimpleNamespace(k=float(i)) for i in range(30_000)]
    data, world = np.ones((2000, 1000)), types.SimpleNamespace(records=records, k=2.0)
    for f in (lambda x: x * records[5].k, lambda x: x * data[5, :3]):
        with pytest.warns(EagerWarning, match="pass that in"):
            assert_same(jit(f)(X), f(X))
    f = jit(lambda x: x * world.k)
    f(X)
    assert f.backend


@must_trace
def test_threads_lose_no_gradient_to_a_compiled_backward_pass():
    w, interval = ti.Tensor(X, requires_grad=True), sys.getswitchinterval()

    def add():
        w.sum().backward()

    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(lambda f: [f() for _ in range(300)], [add, jit(add), jit(add)]))
    finally:
        sys.setswitchinterval(interval)
    assert w.grad.tolist() == [900] * 3


class Debugger(bdb.Bdb):
    """Steps through everything, and looks at the variables."""

    def __init__(self, until=None):
        super().__init__()
        self.until, self.seen = until, set()

    def user_line(self, frame):
        self.seen.add(frame.f_code.co_name)
        if frame.f_code.co_name == "_memo":
            repr(frame.f_locals["x"])
        if frame.f_code.co_name == self.until:
            self.set_continue()


@pytest.mark.parametrize("tool", ["debugger", "continuing", "profiler", "coverage"])
def test_other_tools_may_be_watching(tool):
    def run():
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            stories = [story([name], CHANGES[:1]) for name in ("memo", "finally")]
        return [seen for seen, _ in stories], [f.backend is None for _, f in stories], len(caught)

    expected, previous = run(), sys.gettrace()
    try:
        if tool == "profiler":
            found = cProfile.Profile().runcall(run)
        elif tool == "coverage":
            coverage = pytest.importorskip("coverage").Coverage(None, include=[__file__])
            with coverage.collect():
                found = run()
            assert _memo.__code__.co_firstlineno + 2 in coverage.get_data().lines(__file__)
        else:
            debugger = Debugger("_memo" if tool == "continuing" else None)
            found = debugger.runcall(run)
            assert "_memo" in debugger.seen
    finally:
        sys.settrace(previous)
    assert_same(found, expected)
