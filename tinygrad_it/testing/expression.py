"""Small NumPy programs with shared results, built one step at a time."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

import tinygrad_it as ti

from .differences import Array

Shape: TypeAlias = tuple[int, ...]
Choose: TypeAlias = Callable[[Sequence[Any]], Any]

INPUT_LIMIT = 2.0
_NAMES = {"np": np, "ti": ti}
# Each step is defined for all real operands, so any two steps can follow one another.
_BINARY = [
    "{a} + {b}",
    "{a} * {b}",
    "{a} - {b}",
    "{a} / (1 + {b} ** 2)",
    "(2 + np.sin({a})) ** np.cos({b})",
]
_UNARY = [
    "np.tanh({a})", "np.sin({a})", "np.cos({a})", "-{a}", "0.5 * {a} + 1", "{a} ** 2",
    "np.exp(-({a} ** 2))", "np.log(1 + {a} ** 2)", "np.sqrt(1 + {a} ** 2)", "ti.sigmoid({a})",
    "ti.softplus({a})", "ti.silu({a})", "{a}.sum()",
]  # fmt: skip
_ALONG_AXES = [
    "{a}.sum(axis={axis})", "{a}.mean(axis={axis}, keepdims=True)", "ti.softmax({a}, {axis})",
    "ti.log_softmax({a}, {axis})", "ti.logsumexp({a}, {axis})", "{a}.T", "{a}.reshape(-1)",
    "{a}[0]", "{a}[..., ::-1]", "{a}[[0, -1, 0]]", "{a} @ {b}", "{a} @ {b}.T",
    "np.concatenate([{a}, {b}], {axis})", "np.stack([{a}, {b}], {axis})",
]  # fmt: skip
_KINKED = [
    "ti.relu({a})", "abs({a})", "np.maximum({a}, {b})", "np.minimum({a}, 0.3)",
    "{a}.max(axis={axis})", "np.where({a} > 0.3, {a}, np.sin({b}))",
]  # fmt: skip
_LARGEST_VALUE, _LARGEST_SIZE = 30, 48


class Expression:
    """A function of arrays or Tensors of the given `shapes`. Its `repr` is its source code."""

    def __init__(self, shapes: Sequence[Shape], lines: Sequence[str]) -> None:
        self.shapes = tuple(shapes)
        arguments = ", ".join(f"x{i}" for i in range(len(shapes)))
        header = f"def f({arguments}):  # shapes {', '.join(map(str, shapes))}"
        self.source = "\n    ".join([header, *lines])
        namespace: dict[str, Any] = dict(_NAMES)
        exec(self.source, namespace)  # what is shown is what runs
        self._function = namespace["f"]

    def __call__(self, *inputs: Any) -> Any:
        return self._function(*inputs)

    def __repr__(self) -> str:
        return self.source


def build(
    choose: Choose, shapes: Sequence[Shape], n_steps: int, smooth: bool, scalar: bool
) -> Expression:
    """An expression of `n_steps` steps. `choose` picks one of the options that it is given."""
    templates = _BINARY * 3 + _UNARY + _ALONG_AXES + ([] if smooth else _KINKED * 2)
    # Running each step on large inputs shows whether the shapes fit, and how far values grow.
    samples = {f"x{i}": np.full(shape, INPUT_LIMIT) for i, shape in enumerate(shapes)}
    unused = dict.fromkeys(samples)
    lines = []
    for step in range(n_steps):
        newest_first = list(samples)[::-1]
        a, b = choose(newest_first), choose(newest_first)
        ndim = samples[a].ndim
        code = choose(templates).format(a=a, b=b, axis=choose(range(-ndim, ndim) or [0]))
        code, sample = _fitted(code, a, samples)
        for name in compile(code, "", "eval").co_names:
            unused.pop(name, None)
        samples[f"v{step}"], unused[f"v{step}"] = sample, None
        lines.append(f"v{step} = {code}")
    last = list(samples)[-1]
    totals = [name if name == last and not scalar else f"{name}.sum()" for name in unused]
    return Expression(shapes, [*lines, f"return {' + '.join(totals)}"])


def _fitted(code: str, operand: str, samples: dict[str, Array]) -> tuple[str, Array]:
    """A step that runs and keeps its result small, and a sample of that result."""
    try:
        sample = eval(code, _NAMES | samples)
        fits = sample.size <= _LARGEST_SIZE and ("axis=" not in code or samples[operand].ndim)
    except (ValueError, IndexError):
        fits = False
    if not fits:
        code, sample = f"{operand} * np.cos({operand})", samples[operand]
    peak = np.max(abs(sample))
    if peak > _LARGEST_VALUE:
        code, peak = f"({code}) / {round(peak)}", 1.0
    return code, np.full(sample.shape, max(peak, INPUT_LIMIT))
