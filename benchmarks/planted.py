"""Plant mistakes in the backward passes of random programs, and see how many are named.

    python -m benchmarks.planted [--programs N] [--first-seed S]

The backward passes are plain NumPy, written out below with their slips. They share no code with the
engine or with `grade`. The seeds from 0 to 9,999 were used in development, and the default is not.
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

import tinygrad_it as ti
from tinygrad_it import testing

KINDS = [
    "transposed", "sign", "factor", "broadcast", "accumulation", "missing path", "local derivative",
    "other",
]  # fmt: skip
LOCAL = "local derivative"
# An operation: its formula, and for each operand the right share followed by (kind, slip) pairs.
# The operands are a and b, the result is y, its gradient is g, and i holds repeated indices.
OPERATIONS: dict[str, list[list[Any]]] = {
    "a @ b": [["g @ b.T", ("transposed", "g @ b")], ["a.T @ g", ("transposed", "g.T @ a")]],
    "a + b": [["g"], ["g.sum(0)", ("broadcast", "g"), ("broadcast", "g.sum(1)")]],
    "a * b[:, None]": [
        ["g * b[:, None]", (LOCAL, "g")],
        ["(g * a).sum(1)", ("broadcast", "g * a"), ("broadcast", "(g * a).sum(0)")],
    ],
    "a * b": [["g * b", (LOCAL, "g * a")], ["g * a", (LOCAL, "g")]],
    "a - b / 2": [["g"], ["-g / 2"]],
    "a.T": [["g.T", ("transposed", "g")]],
    "a[i]": [["np.eye(len(a), dtype=g.dtype)[i].T @ g", ("accumulation", "assigned(a, i, g)")]],
    "np.tanh(a)": [["g * (1 - y**2)", (LOCAL, "g"), (LOCAL, "g * (1 - a**2)")]],
    "ti.sigmoid(a)": [["g * y * (1 - y)", (LOCAL, "g"), (LOCAL, "g * a * (1 - a)")]],
    "np.maximum(a, 0)": [["g * (a > 0)", (LOCAL, "g"), (LOCAL, "g * (g > 0)")]],
    "np.sin(a)": [["g * np.cos(a)", (LOCAL, "g"), (LOCAL, "g * np.cos(y)")]],
    "np.log(1 + a**2)": [["g * 2 * a / (1 + a**2)", (LOCAL, "g"), (LOCAL, "g * 2 * a")]],
    "a - a.mean(0)": [["g - g.mean(0)", ("missing path", "g")]],
    "ti.softmax(a)": [["y * (g - (g * y).sum(1, keepdims=True))", (LOCAL, "g * y * (1 - y)")]],
}
LOSS = "(a * np.cos(a)).mean()"
RULES = OPERATIONS | {LOSS: [["g * (np.cos(a) - a * np.sin(a)) / a.size"]]}


class Line(NamedTuple):
    result: str
    formula: str
    operands: list[str]


class Plant(NamedTuple):
    kind: str
    line: int
    slot: int
    share: str


def assigned(like: Any, index: Any, g: Any) -> Any:
    total = np.zeros_like(like)
    total[index] = g
    return total


def noise(x: Any) -> Any:
    """A mistake of no known kind."""
    return x * (1 + np.cos(np.arange(x.size) * 2.3 + 1).reshape(x.shape) / 2).astype(x.dtype)


@cache
def compiled(formula: str) -> Any:
    return compile(formula, "<formula>", "eval")


def evaluate(formula: str, operands: Sequence[Any], **more: Any) -> Any:
    i = np.maximum(np.arange(len(operands[0])) - 1, 0)
    names = {"np": np, "ti": ti, "assigned": assigned, "noise": noise, "i": i}
    return eval(compiled(formula), names | dict(zip("ab", operands, strict=False)) | more)


class Program:
    """Three to ten operations on matrices, with shared results, and then a loss."""

    def __init__(self, seed: int) -> None:
        self.rng = rng = np.random.default_rng(seed)
        self.inputs = {"x": "n d"}
        self.lines: list[Line] = []
        shapes, a = {"x": "n d"}, "x"
        for step in range(rng.integers(3, 11)):
            formula = str(rng.choice(list(OPERATIONS)))
            rows, columns = shapes[a].split()
            operands, shape = [a], f"{columns} {rows}" if formula == "a.T" else shapes[a]
            fresh = {"a + b": columns, "a * b[:, None]": rows}.get(formula)
            if formula == "a @ b":
                width = rng.choice(list("ndm"))
                fresh, shape = f"{columns} {width}", f"{rows} {width}"
            if fresh:
                self.inputs[f"w{step}"] = fresh
                operands.append(f"w{step}")
            elif len(RULES[formula]) == 2:
                if not (earlier := [x for x in shapes if shapes[x] == shape and x != a]):
                    continue
                operands.append(str(rng.choice(earlier)))
            a = f"v{step}"
            shapes[a] = shape
            self.lines.append(Line(a, formula, operands))
        self.lines.append(Line("loss", LOSS, [a]))

    def arrays(self, dtype: Any) -> list[Any]:
        sizes = dict(zip("ndm", self.rng.integers(2, 7, 3), strict=True))
        shapes = ([sizes[word] for word in shape.split()] for shape in self.inputs.values())
        return [self.rng.normal(size=shape).astype(dtype) for shape in shapes]

    def forward(self, *inputs: Any) -> dict[str, Any]:
        values = dict(zip(self.inputs, inputs, strict=True))
        for result, formula, operands in self.lines:
            values[result] = evaluate(formula, [values[x] for x in operands])
        return values

    def backward(self, g: Any, inputs: Sequence[Any], plants: Sequence[Plant]) -> dict[str, Any]:
        values, gradients = self.forward(*inputs), {"loss": g}
        planted = {(plant.line, plant.slot): plant.share for plant in plants}
        for k, (result, formula, operands) in reversed(list(enumerate(self.lines))):
            for slot, x in enumerate(operands):
                share = planted.get((k, slot), RULES[formula][slot][0])
                given = {"y": values[result], "g": gradients[result]}
                share = evaluate(share, [values[x] for x in operands], **given)
                gradients[x] = gradients.get(x, 0) + np.asarray(share)
        return gradients

    def plant(self, kind: str) -> Plant | None:
        uses = Counter(x for line in self.lines for x in line.operands)
        options = []
        for k, (_, formula, operands) in enumerate(self.lines):
            for slot, (right, *slips) in enumerate(RULES[formula]):
                slips += [("sign", f"-({right})"), ("other", f"noise({right})")]
                slips += [("factor", f"({right}) * {c}") for c in ("len(a)", "0.5", "0.37")]
                slips += [("missing path", f"({right}) * 0")] * (uses[operands[slot]] > 1)
                options += [Plant(kind, k, slot, share) for name, share in slips if name == kind]
        return options[self.rng.integers(len(options))] if options else None

    def target(self, plant: Plant) -> str:
        return self.lines[plant.line].operands[plant.slot]


def changed(ours: Mapping[str, Any], theirs: Mapping[str, Any], names: Sequence[str]) -> bool:
    """Whether a slip shows, by more than 1% of some gradient that is not just rounding."""
    return any(
        ours[x].shape != theirs[x].shape
        or abs(ours[x] - theirs[x]).max() > 0.01 * abs(theirs[x]).max() + 1e-6
        for x in names
    )


def try_grade(seed: int, kinds: Sequence[str], sparse: bool) -> list[str] | None:
    """The kinds that `grade` names, or None if these slips cannot be made or do not show.

    If `sparse`, it gets the inputs' gradients and a third of the others; otherwise all of them.
    """
    program, dtype = Program(seed), (np.float64, np.float32)[seed % 2]
    arrays, one = program.arrays(dtype), dtype(1)
    tensors = program.forward(*[ti.Tensor(x, requires_grad=True) for x in arrays])
    kept = [x for x in tensors if x in program.inputs or not sparse or program.rng.random() < 1 / 3]
    plants = [plant for kind in kinds if (plant := program.plant(kind))]
    if len(set(map(program.target, plants))) < len(kinds):
        return None
    try:
        answers = program.backward(one, arrays, plants)
        for plant in plants:
            without = program.backward(one, arrays, [x for x in plants if x is not plant])
            if not changed(answers, without, kept if sparse else [program.target(plant)]):
                return None
    except (ValueError, IndexError):  # NumPy tells the student about this one
        return None
    report = testing.grade(tensors["loss"], {tensors[x]: answers[x] for x in kept})
    return [finding.kind for finding in report.findings if finding.kind != "follows"]


def try_check_backward(seed: int, kinds: Sequence[str]) -> list[str] | None:
    """The same for `check_backward`, which sees only the inputs' gradients."""
    program = Program(seed)
    plants = [plant for kind in kinds if (plant := program.plant(kind))]
    if len(plants) < len(kinds):
        return None

    def backward(g: Any, *inputs: Any, plants: Sequence[Plant] = plants) -> list[Any]:
        gradients = program.backward(g, inputs, plants)
        return [gradients[x] for x in program.inputs]

    def forward(*inputs: Any) -> Any:
        return program.forward(*inputs)["loss"]

    square = [program.rng.normal(size=(3,) * len(x.split())) for x in program.inputs.values()]
    wrong, right = (program.backward(1.0, square, each) for each in (plants, []))
    if plants and not changed(wrong, right, list(program.inputs)):
        return None
    try:
        testing.check_backward(forward, backward, *program.inputs.values())
    except AssertionError as error:
        heads = (line.partition(": ")[2] for line in str(error).splitlines())
        return [kind for kind in heads if kind in KINDS] or ["other"]
    return []


def outcome(planted: Sequence[str], named: Sequence[str]) -> str:
    if sorted(named) == sorted(planted) or (set(named) == set(planted) == {"other"}):
        return "exact"
    if not planted or not named:
        return "false alarm" if named else "missed"
    if not Counter(planted) - Counter(named):
        return "extra finding"
    return "other kind" if set(named) - {*planted, "other"} else "unnamed"


def trials(seeds: range) -> Iterator[tuple[str, Sequence[str], list[str] | None]]:
    for seed in seeds:
        for kinds in [[], *([kind] for kind in KINDS)]:
            yield "grade, every gradient", kinds, try_grade(seed, kinds, sparse=False)
            yield "grade, some gradients", kinds, try_grade(seed, kinds, sparse=True)
            if seed % 10 == 9:
                yield "check_backward", kinds, try_check_backward(seed, kinds)
        several = [str(x) for x in np.random.default_rng(seed).choice(KINDS[:-1], 2 + seed % 2)]
        yield "grade, every gradient", several, try_grade(seed, several, sparse=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=10_000)
    options = parser.parse_args()
    scores: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    seeds = range(options.first_seed, options.first_seed + options.programs)
    for tool, planted, named in trials(seeds):
        if named is not None:
            row = "2 or 3 at once" if len(planted) > 1 else "".join(planted) or "(no mistake)"
            scores[tool, row][outcome(planted, named)] += 1
    for (tool, row), counts in sorted(scores.items()):
        exact = f"{counts['exact']} of {counts.total()}"
        rest = ", ".join(f"{n} {word}" for word, n in counts.items() if word != "exact")
        print(f"{tool:23}{row:18}{exact:>12}  {rest}")


if __name__ == "__main__":
    main()
