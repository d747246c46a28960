"""State that a function reaches by a roundabout way: a held array, a name, a cache, a patch."""

import collections
import functools
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from twins import assert_same, by_loop, check_story, must_trace

import nn
import tinygrad_it as ti

X = np.array([1.0, 2.0, 3.0])
may_run_eagerly = pytest.mark.filterwarnings("ignore::tinygrad_it.compiler.EagerWarning")


@may_run_eagerly
@pytest.mark.parametrize("held", ["data", "grad"])
@pytest.mark.parametrize("is_inside", [True, False])
@pytest.mark.parametrize("replaces", [True, False])
def test_an_array_that_is_held_while_a_scan_changes_its_tensor(held, is_inside, replaces):
    def story(jit):
        w = nn.Parameter(X)
        w.grad = X.copy()
        outside = None if is_inside else getattr(w, held)

        def f(xs):
            array = getattr(w, held) if is_inside else None

            def step(total, x):
                if replaces:
                    setattr(w, held, getattr(w, held) + x)
                else:
                    getattr(w, held)[...] += x
                return total + (array if is_inside else 1.0), None

            return ti.scan(step, X, xs)[0], array.copy() if is_inside else None

        f = jit(f)
        for _ in range(2):
            yield f(np.arange(5.0)), outside, w

    check_story(story, "numpy")


@may_run_eagerly
def test_a_write_through_held_data_that_is_taken_back():
    def story(jit):
        w = ti.Tensor(X)
        flat = w.data

        def nudged():
            flat[0] += 1
            loss = (w * w).sum()
            flat[0] -= 1
            return loss

        yield jit(nudged)()

    check_story(story, "numpy")


@must_trace
@pytest.mark.parametrize("is_passed", [True, False])
def test_slices_of_a_tensor_are_compiled_unless_the_step_changes_it(is_passed, capsys):
    def story(jit):
        data, total = ti.Tensor(np.arange(6.0)), ti.Tensor(np.zeros(3))

        @jit
        def add(batch, total):
            print("ran")
            total.data += batch[0]
            return batch * 1

        for i in range(3):
            yield add(data[i : i + 3], total), total
        printed.append(capsys.readouterr().out.count("ran"))
        for i in range(2):
            yield add(total[::-1], total) if is_passed else add(data[:3], data[i : i + 3]), data

    printed = []
    assert_same(list(story(ti.jit(backend="numpy"))), list(story(lambda f: f)))
    assert printed[0] == 1


BY_NAME = {
    "int": lambda w, k: getattr(w, "mask", 1),
    "call": lambda w, k: getattr(w, "mask", np.ones(3)),
    "setting": lambda w, k: getattr(w, k.name, k.default),
    "computed": lambda w, k: getattr(w, k.name.lower(), 1.0),
    "vars": lambda w, k: vars(w).get("mask", 1.0),
}


@may_run_eagerly
@pytest.mark.parametrize("name", BY_NAME)
@pytest.mark.parametrize("is_passed", [True, False])
def test_a_tensors_attribute_that_is_read_by_name(name, is_passed):
    def story(jit):
        w, settings = nn.Parameter(X), types.SimpleNamespace(name="mask", default=1.0)
        f = jit(lambda v: (v := v if is_passed else w) * BY_NAME[name](v, settings))
        for mask in None, X, -X:
            if mask is not None:
                w.mask = mask
            yield f(w if is_passed else None)

    check_story(story, "numpy")


@may_run_eagerly
def test_a_distribution_that_is_chosen_by_name_is_not_frozen():
    settings = {"noise": "normal"}
    f = ti.jit(lambda x: x + getattr(np.random, settings["noise"])(size=3), backend="numpy")
    assert not np.array_equal(f(X), f(X))


@must_trace
def test_a_patched_layer_reads_a_setting(monkeypatch):
    def story(jit):
        settings = {"k": 1.0}
        monkeypatch.setattr(nn.Tanh, "forward", lambda _, x: x * settings["k"])
        f = jit(nn.Sequential(nn.Tanh()))
        first = f(X)
        settings["k"] = 2.0
        yield first, f(X)

    check_story(story, "numpy")


@may_run_eagerly
def test_a_new_entry_of_a_cache_that_is_in_use():
    def story(jit):
        scratch, w = functools.cache(lambda n: np.zeros(n)), ti.Tensor(X)
        scaled = functools.cache(lambda k: w * k)
        scratch(1), scaled(1)
        counting = jit(lambda x: x * np.add(scratch(3), 1, out=scratch(3)))
        reading = jit(lambda x: x * scaled(2))
        for _ in range(3):
            yield counting(X), reading(X)
        backends.append(getattr(reading, "backend", None))

    backends = []
    check_story(story, "numpy")
    assert backends[0] == "numpy"


@may_run_eagerly
def test_the_keys_and_attributes_of_a_result():
    class Output(dict):
        def __init__(self, **items):
            super().__init__(items)
            self.notes = []

    w, f = nn.Parameter(X), ti.jit(lambda x: Output(x=x * 2), backend="numpy")
    assert w in ti.jit(lambda ps: {p: p * 2 for p in ps}, backend="numpy")([w])
    assert f(X).notes is not f(X).notes


class Log(dict):
    def __init__(self):
        super().__init__(items_=[], count=0)
        self.lists, self.n = collections.defaultdict(list), 0
        self.record = collections.namedtuple("Record", "rows")(self["items_"])

    def __getattr__(self, name):
        if name not in self:
            raise AttributeError(name)
        return self[name]

    @property
    def rows(self):
        return self["items_"]


def _count(find):
    find().n += 1


WRITES = {
    "defaultdict": lambda log, find: log.lists["loss"].append(1),
    "property": lambda log, find: log.rows.append(1),
    "item as attribute": lambda log, find: log.items_.append(1),
    "field": lambda log, find: log.record.rows.append(1),
    "unbound": lambda log, find: dict.__setitem__(log, "count", log["count"] + 1),
    "returned": lambda log, find: _count(find),
}


@may_run_eagerly
@pytest.mark.parametrize("name", WRITES)
def test_a_write_is_not_taken_for_another_threads(name):
    def seen(vmap):
        log, write = Log(), WRITES[name]
        is_found, find = name != "returned", lambda: log
        vmap(lambda x: write(log if is_found else None, find) or x * 2)(X)
        return dict(log), dict(log.lists), log.n

    with ThreadPoolExecutor(1) as pool:
        pool.submit(int)
        assert_same(seen(ti.vmap), seen(by_loop))
