"""The design, as far as it can be read from the source: who imports whom, and who owns what."""

import ast
import graphlib
import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# Lowest first. Parts that share a floor do not import each other.
ENGINE = [
    "callers core files optional trees",
    "modes",
    "arraylike",
    "ops",
    "kernels randomness",
    "tensors",
    "transforms",
    "compiler explanations scipy stored",
    "pictures testing",
    "autograd",
]
NN = [
    "checks columns hooks state",
    "arguments printing",
    "init module ops perceptron",
    "kernels losses",
    "layers",
    "watching",
    "training",
    "plots",
]
FLOORS = [
    *[[f"tinygrad_it.{name}" for name in floor.split()] for floor in ENGINE],
    ["tinygrad_it"],
    *[[f"nn.{name}" for name in floor.split()] for floor in NN],
    ["nn"],
]
FLOOR_OF = {part: floor for floor, parts in enumerate(FLOORS) for part in parts}
ON_FIRST_USE = {
    "tinygrad_it.scipy",
    *[f"tinygrad_it.{name}" for name in ("compiler", "explanations", "pictures", "testing")],
    "nn.plots",
    "nn.watching",
}
EXCEPTIONS = [
    # A kernel asks for machine code when it first meets a large array, for speed alone.
    ("tinygrad_it.kernels.native", "tinygrad_it.compiler.native.blocks"),
    # The error for a NaN gradient asks for its wording when it is raised.
    ("tinygrad_it.tensors.nans", "tinygrad_it.explanations.not_finite"),
    # A random expression is source code in a user's words, such as `ti.relu(a)`.
    ("tinygrad_it.testing.expression", "tinygrad_it"),
    # A large Jacobian asks for `vmap` when it is called, for speed alone.
    ("tinygrad_it.transforms.derivatives", "tinygrad_it.compiler"),
    # A watched run asks for its plot when it is called.
    ("nn.watching.run", "nn.plots.layers"),
]

PATHS = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for package in ("tinygrad_it", "nn")
    for path in sorted((ROOT / package).rglob("*.py"))
}
TREES = {module: ast.parse(path.read_text("utf-8")) for module, path in PATHS.items()}


def part_of(module):
    return ".".join(module.split(".")[:2])


def imported_by(module):
    """Wherever the import stands: at the top, in a function, or under TYPE_CHECKING."""
    package = ".".join(PATHS[module].relative_to(ROOT).parts[:-1])
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                yield name if (name := f"{base}.{alias.name}") in PATHS else base


IMPORTS = [(module, other) for module in PATHS for other in imported_by(module) if other in PATHS]


def test_every_part_has_a_floor():
    assert {part_of(module) for module in PATHS} == set(FLOOR_OF)


def test_the_core_imports_nothing_else_of_ours():
    used = {part_of(other) for module, other in IMPORTS if part_of(module) == "tinygrad_it.core"}
    assert used == {"tinygrad_it.core"}


def test_each_floor_imports_only_from_below():
    upward = [
        (module, other)
        for module, other in IMPORTS
        if part_of(module) != part_of(other)
        and FLOOR_OF[part_of(other)] >= FLOOR_OF[part_of(module)]
    ]
    assert upward == EXCEPTIONS


def test_there_is_no_import_circle():
    sorter = graphlib.TopologicalSorter()
    for pair in IMPORTS:
        if pair not in EXCEPTIONS:
            sorter.add(*pair)
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        pytest.fail(" imports ".join(reversed(error.args[1])))


# Each piece of state has one owner

TENSORS_OWNERS = ("tinygrad_it.core", "tinygrad_it.tensors")


def attributes(tree):
    return [node for node in ast.walk(tree) if isinstance(node, ast.Attribute)]


def is_own(attribute):
    return ast.unparse(attribute.value) == "self"


def fields_of(*parts):
    """The private names that these parts assign to, or declare in a class."""
    names = set()
    for module, tree in TREES.items():
        if part_of(module) in parts:
            names |= {node.attr for node in attributes(tree) if isinstance(node.ctx, ast.Store)}
            for kind in [node for node in tree.body if isinstance(node, ast.ClassDef)]:
                names |= {node.target.id for node in kind.body if isinstance(node, ast.AnnAssign)}
    return {name for name in names if name.startswith("_") and not name.endswith("__")}


# Every stand-in has these, so `arraylike` and a stand-in's own class may use them.
OF_ANY_STAND_IN = ({"_value"} | fields_of("tinygrad_it.arraylike")) - {"_node", "_grad", "_marks"}


def test_only_its_owners_touch_a_tensors_fields():
    fields = fields_of(*TENSORS_OWNERS)
    assert fields > {"_value", "_node", "_grad", "_marks", "_pending"}
    found = [
        f"{module}:{node.lineno}: {ast.unparse(node)}"
        for module, tree in TREES.items()
        if part_of(module) not in TENSORS_OWNERS
        for node in attributes(tree)
        if node.attr in fields and not is_allowed(module, node)
    ]
    assert found == []


def is_allowed(module, attribute):
    if is_own(attribute):
        return True
    defines_stand_in = module in (
        "tinygrad_it.compiler.tracing.traced",
        "tinygrad_it.compiler.tracing.unknown",
        "tinygrad_it.explanations.symbols",
    )
    is_protocol = defines_stand_in or part_of(module) == "tinygrad_it.arraylike"
    return is_protocol and attribute.attr in OF_ANY_STAND_IN


def ways_round_the_constructor(tree):
    """Where a Node might be made without its constructor, or be given another order."""
    constructors = [x for x in ast.walk(tree) if getattr(x, "name", None) == "__init__"]
    at_birth = {node for function in constructors for node in attributes(function) if is_own(node)}
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(attr="order", ctx=ast.Store()) if node not in at_birth:
                yield node
            case ast.ClassDef(bases=bases) if any(map(is_a_node, bases)):
                yield node
            case ast.Call(func=function, args=[first, *rest]):
                name = ast.unparse(function).rpartition(".")[2].strip("_")
                sets_order = name == "setattr" and "'order'" in map(ast.unparse, [first, *rest])
                if sets_order or (name in ("new", "copy", "deepcopy") and is_a_node(first)):
                    yield node


def is_a_node(expression):
    return ast.unparse(expression).rpartition(".")[2] in ("Node", "node", "_node", "type(node)")


def test_a_node_is_made_by_its_constructor_and_keeps_its_order():
    found = [
        f"{module}:{node.lineno}"
        for module, tree in TREES.items()
        for node in ways_round_the_constructor(tree)
    ]
    assert found == []


@pytest.mark.parametrize(
    "code",
    [
        "node.order = 1",
        "t._node.order += 1",
        "def move(self): self.order = 1",
        "setattr(node, 'order', 1)",
        "object.__new__(Node)",
        "_new(graph.Node)",
        "copy.copy(t.node)",
        "class Late(Node): pass",
    ],
)
def test_a_way_round_the_constructor_would_be_noticed(code):
    assert list(ways_round_the_constructor(ast.parse(code)))


# The lowest floors need nothing but NumPy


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
    assert [name for name in loaded if part_of(name) in ON_FIRST_USE] == []


def test_a_name_of_nn_can_be_first_used_inside_a_trace():
    printed = run(
        "import warnings, numpy as np, nn, tinygrad_it as ti; warnings.simplefilter('error')\n"
        "pool = ti.jit(lambda x: nn.avg_pool2d(x, 2), backend='numpy')\n"
        "print(pool(np.ones((1, 1, 2, 2))).item(), pool.backend, 'fit' in dir(nn))\n"
        "from nn import *"
    )
    assert printed.split() == ["1.0", "numpy", "True"]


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
        ("nn.plot_history", "pip install matplotlib"),
        ("ti.scipy", "pip install scipy"),
        ("ti.testing.tensors", "pip install hypothesis"),
        ("ti.jit(np.sin, backend='native')(X)", 'pip install "llvmlite'),
    ],
)
def test_what_needs_more_says_what_to_install(use, wanted):
    printed = run(
        f"{WITH_NUMPY_ALONE}try:\n    {use}\nexcept Exception as error:\n    print(error)"
    )
    assert wanted in printed
