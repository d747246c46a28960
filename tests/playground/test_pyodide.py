"""The engine where there is no llvmlite, thread or process, 32-bit indices and a small stack."""

import numpy as np
import pytest

import nn

START = """import numpy as np, nn, tinygrad_it as ti
def T(x, dtype=float): return ti.Tensor(np.array(x, dtype), requires_grad=True)
def chain(x, n):
    for _ in range(n): x = x + x * 1e-4
    return x
"""


@pytest.fixture
def run(reader):
    def run(code):
        printed = reader.run(START + code)
        assert reader["#error-words"].text_content() == ""
        return printed.strip()

    return run


@pytest.mark.parametrize(
    "work",
    [
        "chain(T(1), 50_000)",
        "chain(T(1), 5000).backward()",
        "ti.grad(ti.grad(lambda x: chain(x, 3000) ** 2))(1.0)",
        "ti.diagnose(chain(T(1), 3000))",
        "ti.jit(ti.grad(lambda x: chain(x, 1500)))(np.array(1.0))",
    ],
)
def test_a_deep_graph_is_freed(run, work):
    assert run(f"import gc\n{work}\ngc.collect()\nprint('alive')") == "alive"


def test_freeing_is_prompt_and_spares_what_is_shared(run):
    code = """import weakref
w = T(1)
kept = chain(w, 3000)
dropped = chain(kept, 3000)
watched = weakref.ref(dropped.node)
dropped = chain(dropped, 3000)
del dropped
kept.backward()
print(watched(), np.isclose(w.grad, 1.0001**3000))
del kept"""
    assert run(code) == "None True"


@pytest.mark.parametrize("index", ["2**40", "-(2**40)", "np.int64(2**40)", "np.array([0, 2**40])"])
def test_an_index_beyond_32_bits_is_an_index_error(run, index):
    code = f"""def read(x): return x[{index}]
def write(x): x[{index}] = 1
def write_twice(x): x[0] = x[1] * 2; write(x)
for use in read, write, write_twice, ti.jit(read), lambda x: np.take(x, {index}):
    try: print(use(T(np.ones(5000)) * 1))
    except IndexError: pass"""
    assert run(code) == ""


def test_the_ends_of_the_range_need_no_overflow_flags(run):
    code = """x = T([0, 0, 1e15, 1e15, 1e15], np.float32)
x.prod().backward()
w = T(np.ones(1000), np.float32)
adam = nn.Adam([w], 0.5)
(w * 1e30).sum().backward()
adam.step()
print(x.grad, round(w[0].item(), 3), ti.sigmoid(np.array([-720.0])) > 0)"""
    assert run(code) == "[0. 0. 0. 0. 0.] 0.5 [ True]"


def test_large_arrays_need_no_threads(run):
    code = """import os
x = T(np.full((1500, 1500), 0.5))
(np.exp(x) ** 2.5).sum().backward()
print(os.cpu_count(), np.allclose(x.grad, 2.5 * np.exp(1.25)))
del x"""
    assert run(code) == "1 True"


def test_jit_vmap_and_scan(run):
    code = """f = ti.jit(ti.vmap(ti.grad(lambda x: np.prod(np.stack(tuple(x for _ in "abc"))))))
print(f(np.arange(3.0)), f(np.ones(3)), f.backend)
print(ti.grad(lambda w: ti.scan(lambda c, x: (c * w, x), 1.0, np.ones(3))[0])(2.0))"""
    assert run(code) == "[ 0.  3. 12.] [3. 3. 3.] numpy\n12.0"


def test_a_write_by_index_is_traced(run):
    code = """def write(x, new):
    x = x + T(0)
    x[0] = new
    return np.sum(np.sum(x, axis=0, dtype=float, keepdims=True))
print(ti.vmap(write, (None, 0))(np.ones(3), np.arange(2.0)).tolist())"""
    assert run(code) == "[2.0, 3.0]"


def test_fit_warns_of_nothing_and_its_checkpoint_opens_outside(run, reader):
    code = """X, y = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]]), np.array([0, 1, 1, 0])
model, twin = (nn.MLP([2, 8, 2], "tanh", rng=seed) for seed in (0, 1))
adam = nn.Adam(model.parameters(), 0.05)
nn.fit(model, X, y, loss=nn.cross_entropy, optimizer=adam, epochs=200, batch_size=4)
nn.save(model, "xor.safetensors", adam)
nn.load(twin, "xor.safetensors", nn.Adam(twin.parameters(), 0.05))
print(twin(X).argmax(1))"""
    bar, answers = run(code).split("\n")
    assert "100%" in bar and answers == "[0 1 1 0]"
    with reader.page.expect_download() as download:
        reader["#files"].get_by_text("xor.safetensors").click()
    nn.load(model := nn.MLP([2, 8, 2], "tanh"), download.value.path())
    assert model(np.array([[0.0, 1], [1, 1]])).argmax(1).tolist() == [1, 0]


def test_pictures_are_saved_or_say_why_not(run, reader):
    code = """picture = ti.draw(np.tanh(T(1)))
for name in "a.svg", "a.html", "a.png":
    try: picture.save(name)
    except RuntimeError as error: print(error)
print(picture.svg().startswith("<svg"), "tanh" in picture.svg())"""
    assert run(code) == "Graphviz makes no .png in a browser. Save it as .svg or .html.\nTrue True"
    assert reader["#files a"].all_text_contents() == ["↓ a.html", "↓ a.svg"]
