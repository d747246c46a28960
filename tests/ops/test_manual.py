"""The manual lists exactly the functions that are supported, and each of them is tested."""

import operator
import re
from pathlib import Path

import numpy as np
from numpy_cases import DIFFERENTIABLE, WITHOUT_GRADIENT

from tinygrad_it.arraylike.dispatch import INSPECTING
from tinygrad_it.core.table import OVERLOADS

MANUAL = (Path(__file__).parents[2] / "docs" / "numpy.md").read_text(encoding="utf-8")
NEWER_THAN_THIS_NUMPY = {
    name
    for name in ("matvec", "vecmat", "unstack", "cumulative_sum", "cumulative_prod")
    if not hasattr(np, name)
}


def listed(heading):
    section = MANUAL.partition(f"## {heading}")[2].partition("\n## ")[0]
    cells = re.findall(r"^\|.*\|(.*)\|$", section, re.MULTILINE)[1:]
    return set(re.findall(r"`(.+?)`", " ".join(cells))) - NEWER_THAN_THIS_NUMPY


def called(cases):
    return set(re.findall(r"([\w.]+)\(", " ".join(cases)))


def test_the_lists_are_what_is_supported():
    names = listed("Differentiable") | listed("Without a gradient")
    tables = {f.outer for f in OVERLOADS if isinstance(f, np.ufunc)}
    assert {operator.attrgetter(name)(np) for name in names} == {*OVERLOADS, *INSPECTING} - tables


def test_each_listed_function_has_a_case_of_its_kind():
    names = {name.removeprefix("lib.stride_tricks.") for name in listed("Differentiable")}
    assert names <= called(DIFFERENTIABLE)
    assert listed("Without a gradient") <= called(WITHOUT_GRADIENT)
