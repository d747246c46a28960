"""Fit NIST's 27 nonlinear regression problems with SciPy and our Jacobian, and count right digits.

    python -m benchmarks.nist FOLDER

FOLDER holds the .dat files of the NIST Statistical Reference Datasets for nonlinear regression,
from https://www.itl.nist.gov/div898/strd/nls/nls_main.shtml. Each fit begins at NIST's second
start. The exit status is 1 unless every parameter of every problem has six certified digits.
"""

import argparse
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import least_squares

import tinygrad_it as ti

WANTED_DIGITS = 6
CERTIFIED_DIGITS = 11


def saturation(b: Any, x: Any) -> Any:
    return b[0] * (1 - np.exp(-b[1] * x))


def chwirut(b: Any, x: Any) -> Any:
    return np.exp(-b[0] * x) / (b[1] + b[2] * x)


def gauss(b: Any, x: Any) -> Any:
    peaks = sum(
        height * np.exp(-(((x - at) / width) ** 2)) for height, at, width in (b[2:5], b[5:])
    )
    return b[0] * np.exp(-b[1] * x) + peaks


def lanczos(b: Any, x: Any) -> Any:
    return np.exp(-np.outer(x, b[1::2])) @ b[::2]


def rational(b: Any, x: Any) -> Any:
    above, below = np.array_split(b, 2)
    return np.polyval(above[::-1], x) / (1 + x * np.polyval(below[::-1], x))


def enso(b: Any, x: Any) -> Any:
    def cycle(period: Any, cosine: Any, sine: Any) -> Any:
        return cosine * np.cos(2 * np.pi * x / period) + sine * np.sin(2 * np.pi * x / period)

    return b[0] + cycle(12, *b[1:3]) + cycle(*b[3:6]) + cycle(*b[6:])


MODELS: dict[str, Callable[..., Any]] = {
    "Bennett5": lambda b, x: b[0] * (b[1] + x) ** (-1 / b[2]),
    "BoxBOD": saturation,
    "Chwirut1": chwirut,
    "Chwirut2": chwirut,
    "DanWood": lambda b, x: b[0] * x ** b[1],
    "ENSO": enso,
    "Eckerle4": lambda b, x: b[0] / b[1] * np.exp(-0.5 * ((x - b[2]) / b[1]) ** 2),
    "Gauss1": gauss,
    "Gauss2": gauss,
    "Gauss3": gauss,
    "Hahn1": rational,
    "Kirby2": rational,
    "Lanczos1": lanczos,
    "Lanczos2": lanczos,
    "Lanczos3": lanczos,
    "MGH09": lambda b, x: b[0] * (x**2 + x * b[1]) / (x**2 + x * b[2] + b[3]),
    "MGH10": lambda b, x: b[0] * np.exp(b[1] / (x + b[2])),
    "MGH17": lambda b, x: b[0] + b[1] * np.exp(-x * b[3]) + b[2] * np.exp(-x * b[4]),
    "Misra1a": saturation,
    "Misra1b": lambda b, x: b[0] * (1 - (1 + b[1] * x / 2) ** -2),
    "Misra1c": lambda b, x: b[0] * (1 - (1 + 2 * b[1] * x) ** -0.5),
    "Misra1d": lambda b, x: b[0] * b[1] * x / (1 + b[1] * x),
    "Nelson": lambda b, x1, x2: b[0] - b[1] * x1 * np.exp(-b[2] * x2),  # a model of log(y)
    "Rat42": lambda b, x: b[0] / (1 + np.exp(b[1] - b[2] * x)),
    "Rat43": lambda b, x: b[0] / (1 + np.exp(b[1] - b[2] * x)) ** (1 / b[3]),
    "Roszman1": lambda b, x: b[0] - b[1] * x - np.arctan(b[2] / (x - b[3])) / np.pi,
    "Thurber": rational,
}


class Problem(NamedTuple):
    residuals: Callable[[Any], Any]
    start: Any
    certified: Any


def read(path: Path) -> Problem:
    text = path.read_text(encoding="utf-8-sig")
    parameters = re.findall(r"^\s*b\d+ *=(.*)$", text, re.MULTILINE)
    *_, table = parts = re.split(r"^Data: +y .*$", text, flags=re.MULTILINE)
    if not parameters or len(parts) != 2:
        raise ValueError(f"{path} lacks the parameters or the data of a NIST regression file.")
    _, start, certified, _ = np.loadtxt(parameters, unpack=True)
    y, *predictors = np.loadtxt(table.splitlines(), unpack=True)
    target, model = np.log(y) if path.stem == "Nelson" else y, MODELS[path.stem]
    return Problem(lambda b: model(b, *predictors) - target, start, certified)


def digits(problem: Problem, jacobian: Any) -> float:
    """How many leading digits agree with the certified ones, in the worst parameter."""
    tight = dict.fromkeys(("ftol", "xtol", "gtol"), 1e-15)
    fit = least_squares(problem.residuals, problem.start, jacobian, max_nfev=10_000, **tight)
    error = abs(fit.x / problem.certified - 1).max()
    return float(-np.log10(max(error, 10.0**-CERTIFIED_DIGITS)))


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    folder = parser.parse_args().folder
    try:
        problems = {name: read(folder / f"{name}.dat") for name in MODELS}
    except (OSError, ValueError) as error:
        parser.error(str(error))
    print("| Problem | Digits with ti.jacobian | With finite differences |\n|---|--:|--:|")
    reached = np.zeros(2, int)
    for name, problem in problems.items():
        found = np.array([digits(problem, j) for j in (ti.jacobian(problem.residuals), "2-point")])
        reached += found >= WANTED_DIGITS
        print(f"| {name} | {found[0]:.1f} | {found[1]:.1f} |", flush=True)
    print(f"| {WANTED_DIGITS} or more, of {len(problems)} | {reached[0]} | {reached[1]} |")
    return int(reached[0] < len(problems))


if __name__ == "__main__":
    raise SystemExit(main())
