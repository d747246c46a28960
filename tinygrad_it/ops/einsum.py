"""`np.einsum`, as diagonals, sums and matrix products."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..arraylike.arrays import as_array
from ..arraylike.dispatch import overloads
from ..core import rules as p
from ..core.table import Value
from .operands import cast, permuted, picked, reshaped, view_of
from .products import contract

LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"  # as NumPy numbers them
Term = tuple[Value, str]  # an operand, and a letter for each of its axes


@overloads(np.einsum)
def einsum(*arguments: Any, optimize: Any = False, dtype: Any = None) -> Value:
    """The order of the products is always optimised, so `optimize` has nothing left to ask for."""
    subscripts, *operands = arguments if isinstance(arguments[0], str) else _spelled(arguments)
    operands = [as_array(x) for x in operands]
    inputs, output, lengths, path = _plan(subscripts, tuple([x.shape for x in operands]))
    common = np.result_type(*[x.dtype for x in operands])
    if dtype is not None and not np.can_cast(common, dtype):
        raise TypeError(f"np.einsum cannot compute {common} in {np.dtype(dtype)}. Use .astype().")
    dtype = common if dtype is None else dtype

    terms = [_distinct(cast(x, dtype), s, lengths) for x, s in zip(operands, inputs, strict=True)]
    for step in path:
        chosen = [terms.pop(i) for i in sorted(step, reverse=True)]
        term = chosen.pop()
        while chosen:
            other = chosen.pop()
            term = _product(term, other, output + "".join([s for _, s in terms + chosen]))
        terms.append(term)
    result, labels = _summed(terms[0], output)
    result = cast(permuted(result, map(labels.index, output)), dtype)
    if len(operands) == 1 and set(inputs[0]) == set(output):
        numbers = [[inputs[0].index(label) for label in side] for side in (inputs[0], output)]
        return view_of(operands[0], result, lambda x: np.einsum(x, *numbers))
    return result


def _spelled(arguments: Sequence[Any]) -> list[Any]:
    """From `einsum(a, [0, 1], b, [1], [0])` to `einsum("AB,B->A", a, b)`."""

    def word(labels: Sequence[Any]) -> str:
        if not all(i is ... or 0 <= i < len(LETTERS) for i in labels):
            raise ValueError(f"np.einsum's labels must be from 0 to 51, not {labels}.")
        return "".join(["..." if i is ... else LETTERS[i] for i in labels])

    subscripts = ",".join(map(word, arguments[1::2]))
    if len(arguments) % 2:
        return [f"{subscripts}->{word(arguments[-1])}", *arguments[:-1:2]]
    return [subscripts, *arguments[::2]]


@functools.lru_cache(256)
def _plan(
    subscripts: str, shapes: tuple[p.Axes, ...]
) -> tuple[list[str], str, dict[str, int], list[p.Axes]]:
    """The letters of each operand and of the result, their lengths, and the order of products."""

    def refuse(cause: str) -> ValueError:
        return ValueError(f"np.einsum({subscripts!r}) of shapes {list(shapes)}: {cause}.")

    given, arrow, output = subscripts.replace(" ", "").partition("->")
    words = given.split(",")
    if len(words) != len(shapes):
        raise refuse("there must be one group of letters for each operand")
    if any(set(word.replace("...", "", 1)) - set(LETTERS) for word in (*words, output)):
        raise refuse("subscripts may hold only letters and one '...' each")
    spare = "".join([letter for letter in LETTERS if letter not in subscripts])
    inputs, widest = [], 0
    for word, shape in zip(words, shapes, strict=True):
        hidden = max(len(shape) - len(word) + 3, 0) if "..." in word else 0
        inputs.append(word.replace("...", spare[:hidden][::-1]))
        widest = max(widest, hidden)
        if len(inputs[-1]) != len(shape):
            raise refuse(f"{word!r} does not name the {len(shape)} axes of its operand")
    if not arrow:
        output = "..." + "".join([letter for letter in LETTERS if given.count(letter) == 1])
    elif widest and "..." not in output:
        raise refuse("the result needs '...' too")
    output = output.replace("...", spare[:widest][::-1])

    lengths: dict[str, int] = {}
    for word, shape in zip(inputs, shapes, strict=True):
        for letter, n in zip(word, shape, strict=True):
            known = lengths.get(letter, 1)
            if n != shape[word.index(letter)] or (n != known and 1 not in (n, known)):
                name = "'...'" if letter in spare else repr(letter)
                raise refuse(f"the axes named {name} differ in length")
            lengths[letter] = known if n == 1 else n
    if len(set(output)) != len(output) or not set(output) <= set(lengths):
        raise refuse("the result's letters must be distinct, and appear in an operand")

    path = [tuple(range(len(shapes)))]
    if len(shapes) > 2:
        blanks = [np.broadcast_to(0.0, [lengths[letter] for letter in word]) for word in inputs]
        explicit = f"{','.join(inputs)}->{output}"
        path = np.einsum_path(explicit, *blanks, optimize=("greedy", 2**62))[0][1:]
    return inputs, output, lengths, path


def _distinct(x: Value, labels: str, lengths: dict[str, int]) -> Term:
    """Drop the axes that only broadcast, and take the diagonal of those that share a letter."""
    kept = "".join([s for s, n in zip(labels, x.shape, strict=True) if n == lengths[s]])
    x = reshaped(x, [lengths[s] for s in kept])
    unique = "".join(dict.fromkeys(kept))
    if unique == kept:
        return x, kept
    grids = np.ix_(*[range(lengths[s]) for s in unique])
    return picked(x, tuple([grids[unique.index(s)] for s in kept])), unique


def _summed(term: Term, needed: str) -> Term:
    x, labels = term
    axes = tuple([i for i, s in enumerate(labels) if s not in needed])
    if not axes:
        return term
    total = p.add_up if x.dtype.kind == "f" else p.reduce_sum
    return total(x, axis=axes, keepdims=False), "".join([s for s in labels if s in needed])


def _product(left: Term, right: Term, needed: str) -> Term:
    a, of_a = _summed(left, needed + right[1])
    b, of_b = _summed(right, needed + of_a)
    stacked = [s for s in of_a if s in of_b and s in needed]
    summed = [s for s in of_a if s in of_b and s not in needed]
    rest = [s for s in of_a if s not in of_b] + [s for s in of_b if s not in of_a]

    def axes(letters: list[str]) -> tuple[p.Axes, p.Axes]:
        return tuple(map(of_a.index, letters)), tuple(map(of_b.index, letters))

    return contract(a, b, axes(summed), axes(stacked)), "".join(stacked + rest)
