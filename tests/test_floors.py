"""Each floor imports only from those below it, and the lowest need nothing but NumPy."""

import ast
import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FLOORS = [
    "tinygrad_it.core.table tinygrad_it.core.quick "
    "tinygrad_it.core.primitives tinygrad_it.core.indexing",
    "tinygrad_it.core",
    "tinygrad_it",
    "tinygrad_it.compiler tinygrad_it.testing tinygrad_it.explanations tinygrad_it.pictures",
    "nn",
    "nn.plots",
]
FLOOR_OF = {name: floor for floor, names in enumerate(FLOORS) for name in names.split()}
MODULES = sorted(path for name in ("tinygrad_it", "nn") for path in (ROOT / name).rglob("*.py"))


def floor_of(module):
    while module and module not in FLOOR_OF:
        module = module.rpartition(".")[0]
    return FLOOR_OF.get(module, -1)


def imported_by(path, package):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{base}.{alias.name}" for alias in node.names)


def test_no_module_imports_from_a_floor_above():
    upward = []
    for path in MODULES:
        parts = path.relative_to(ROOT).with_suffix("").parts
        if parts[1:] != ("__init__",):  # a package's front door names all its floors
            name, imports = ".".join(parts), imported_by(path, ".".join(parts[:-1]))
            upward += [(name, other) for other in imports if floor_of(other) > floor_of(name)]
    # A large Jacobian asks for `vmap` when it is called, for speed alone.
    assert upward == [("tinygrad_it.transforms", "tinygrad_it.compiler.vmap")]


def run(code):
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_importing_loads_only_numpy_and_no_upper_floor():
    loaded = run(
        "import sys; before = set(sys.modules); import tinygrad_it, nn\n"
        "print(*set(sys.modules) - before)"
    ).split()
    packages = {name.partition(".")[0] for name in loaded} - sys.stdlib_module_names
    assert packages == {"numpy", "tinygrad_it", "nn"}
    assert [name for name in loaded if floor_of(name) in (3, 5)] == []


WITH_NUMPY_ALONE = """
import sys
for name in "graphviz pygraphviz safetensors tqdm llvmlite matplotlib hypothesis scipy".split():
    sys.modules[name] = None
import numpy as np, nn, tinygrad_it as ti
model, X, y = nn.MLP([2, 3, 2], rng=0), np.eye(2), np.arange(2)
"""


def test_the_engine_and_nn_work_with_numpy_alone():
    printed = run(
        WITH_NUMPY_ALONE
        + "optimizer = nn.SGD(model.parameters(), 0.5)\n"
        + "settings = dict(loss=nn.cross_entropy, epochs=600, batch_size=2)\n"
        + "nn.fit(model, X, y, optimizer=optimizer, **settings)\n"
        + "predict = ti.jit(lambda X: model(X).argmax(1))\n"
        + "print(predict(X), predict.backend)"
    )
    assert printed.split("\n")[-2] == "[0 1] numpy"


@pytest.mark.parametrize(
    "use, wanted",
    [
        ("ti.draw(model(X)).save('never.svg')", "pip install graphviz"),
        ("nn.save(model, 'never.safetensors')", "pip install safetensors"),
        ("nn.plot_history", "[plot]"),
        ("ti.testing.tensors", "[all]"),
        ("ti.jit(np.sin, backend='native')(X)", "[fast]"),
    ],
)
def test_what_needs_more_says_what_to_install(use, wanted):
    printed = run(
        f"{WITH_NUMPY_ALONE}try:\n    {use}\nexcept Exception as error:\n    print(error)"
    )
    assert wanted in printed
