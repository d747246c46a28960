"""The formula of a result, and of its gradient: the table's own rules, run on symbols."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from ..arraylike.indexing import Piece
from ..core.graph import unbroadcast
from ..core.table import Rule, Value
from ..transforms.linearize import with_values
from .board import Board, Line, NoRoomError
from .names import printable
from .notation import as_text
from .record import Entry
from .symbols import Symbol, Verbatim, term_of
from .terms import Term, constant, make, name
from .walks import dense, share_to

Spell = Callable[[Entry], Term]  # how to refer to an entry: by its name, or by its own formula
_LONGEST = 70  # characters that a rule may add before it is abbreviated
MOST_OPERANDS = 6
_LARGEST_ON_A_LINK = 100_000  # elements: checking a formula with indices would slow a picture


def named(entry: Entry, text: str) -> Term:
    return constant(entry.value) if entry.is_number else name(text, entry.value)


def _spelt(operands: Sequence[Entry], spell: Spell) -> tuple[Term, ...]:
    return tuple(constant(x.value) if x.is_number else spell(x) for x in operands)


def definition(entry: Entry, spell: Spell) -> Term:
    """How a result was computed, exactly as it was written."""
    if len(entry.operands) > MOST_OPERANDS:
        first, last = _spelt([entry.operands[0], entry.operands[-1]], spell)
        args: tuple[Term, ...] = (first, name("…", None), last)
    else:
        args = _spelt(entry.operands, spell)
    if _is_a_stack(entry, args):
        parts = tuple(arg.args[0] if arg.args else arg for arg in args)
        parts = tuple(part.args[0] if part.op == "copy" else part for part in parts)
        axis = entry.settings["axis"]
        return Term("call", parts, entry.value, {"axis": axis} if axis else {}, "stack")
    if entry.is_opaque and "position" in entry.settings:
        return Term("call", args, entry.value, text=f"result{entry.settings['position']}")
    if entry.op in ("custom", "broadcast_to"):
        return Term("call", args, entry.value, text=operation(entry))
    if entry.row and callable(entry.row.notation):
        term = entry.row.notation(*map(Verbatim, args)).term
        return term if term is args[0] else replace(term, value=entry.value)
    return Term(entry.op, args, entry.value, entry.settings)


def _is_a_stack(entry: Entry, args: tuple[Term, ...]) -> bool:
    """np.stack gives each array a new axis, and concatenates them."""
    if entry.op != "concatenate" or any(arg.op not in ("reshape", "name") for arg in args):
        return False
    axis = entry.settings["axis"]
    shape = entry.shape[:axis] + entry.shape[axis + 1 :]
    is_inlined = all(arg.op == "reshape" or arg.value is None for arg in args)
    return is_inlined and all(
        x.op == "reshape" and x.argument.shape == shape for x in entry.operands
    )


class Textbook:
    """The formulas that a row declares in its `blackboard`. Each is None unless it is right."""

    def __init__(self, entry: Entry, spell: Spell, *board: Any, **options: Any) -> None:
        assert entry.row and entry.row.blackboard
        terms = [spell(entry), *_spelt(entry.operands, spell)]
        self._entry, self._board = entry, Board(terms, *board, **options)
        self._formulas = entry.row.blackboard(self._board, *map(Symbol, terms), **entry.settings)

    def definition(self) -> Term | None:
        return self._checked(self._formulas[0], self._entry.value)

    def share(self, slot: int, g: Term) -> Term | None:
        return self._checked(self._formulas[1 + slot], self._entry.share(slot), Symbol(g))

    def new_lines(self) -> list[Line]:
        lines, self._board.lines = self._board.lines, []
        return lines

    def _checked(self, formula: Rule | None, real: Value, *g: Symbol) -> Term | None:
        if formula is None or not np.size(real):
            return None
        before = len(self._board.lines)
        with suppress(NoRoomError):
            term = term_of(formula(*g))
            if term.shape == np.shape(real) and agree(term.value, real):
                return term
        del self._board.lines[before:]
        self._formulas = [None] * len(self._formulas)  # the others may use what it named
        return None


def share_formula(
    entry: Entry, slot: int, g: Term, spell: Spell, textbook: Textbook | None = None
) -> Term:
    """What a result whose gradient is `g` sends to one of its operands."""
    is_cheap = np.size(entry.value) <= _LARGEST_ON_A_LINK
    if entry.row and entry.row.blackboard and (textbook or is_cheap):
        term = (textbook or Textbook(entry, spell)).share(slot, g)
        if term and (textbook or _is_short(term, g)):
            return term
    share = entry.share(slot)
    term = _from_rule(entry, slot, g, spell)
    if term is not None:
        term = term_of(unbroadcast(Symbol(term), np.asarray(entry.operands[slot].value)))
        if _is_short(term, g) and agree(term.value, share):
            return term
    if entry.is_elementwise and entry.operands[slot].shape == entry.shape:
        return replace(make("multiply", g, _primed(entry, slot, spell)), value=share)
    return Term("call", (g,), share, text=f"{operation(entry)}.backward")


def _is_short(term: Term, g: Term) -> bool:
    parts = [term]
    for part in parts:  # a rule that loops reuses its terms, and their text doubles at each turn
        parts += () if part is g else part.args
        if len(parts) > 20 * _LONGEST:
            return False
    length = len(as_text(term))
    return length <= _LONGEST or length <= len(as_text(g)) + _LONGEST


def local_derivative(entry: Entry, slot: int, spell: Spell) -> Term | None:
    """The factor that multiplies the gradient, for an operation that has one."""
    if entry.is_opaque or (entry.shape and not entry.is_elementwise):
        return None
    one = constant(np.ones_like(entry.value)[()])
    term = _from_rule(entry, slot, one, spell)
    if term is not None and len(as_text(term)) <= _LONGEST:
        product = make("multiply", name("", entry.gradient), term).value
        if agree(product, entry.raw_share(slot)):
            return term
    return _primed(entry, slot, spell) if entry.is_elementwise else None


def slope(entry: Entry, slot: int, g: Value = None) -> Value:
    """What the rule gives for a gradient of `g`, or of ones."""
    node, g = entry.node, np.ones_like(entry.value)[()] if g is None else g
    return dense(share_to(with_values(node, node.value, node.inputs), slot, g))


def operation(entry: Entry) -> str:
    assert entry.row is not None
    return printable(entry.row.name)


def _primed(entry: Entry, slot: int, spell: Spell) -> Term:
    args = _spelt(entry.operands, spell)
    text = f"{operation(entry)}′" if len(args) == 1 else f"∂{slot + 1}{operation(entry)}"
    return Term("call", args, slope(entry, slot), text=text)


def _from_rule(entry: Entry, slot: int, g: Term, spell: Spell) -> Term | None:
    """The rule's formula, or None if it does not run on symbols."""
    if entry.op == "concatenate":
        axis = entry.settings["axis"]
        start = sum(x.value.shape[axis] for x in entry.operands[:slot])
        part = slice(start, start + entry.operands[slot].shape[axis])
        return make("getitem", g, index=(*[slice(None)] * axis, part))
    if len(entry.operands) > 10 * MOST_OPERANDS or entry.is_opaque:
        return None  # a joint rule spells every share to give one
    args = _spelt(entry.operands, spell)
    out = replace(spell(entry), relu_of=args[slot] if entry.activation == "relu" else None)
    inputs = [arg.value if arg.op == "number" else Symbol(arg) for arg in args]
    try:
        share = share_to(with_values(entry.node, Symbol(out), inputs), slot, Symbol(g))
    except Exception:  # a user's rule may call anything, and has already run on the numbers
        return None
    if isinstance(share, Piece):
        parts = tuple(map(term_of, share.operands))
        return make("scatter", *parts, indices=(share.index,), shape=share.shape)
    return term_of(share)


def agree(formula: Value, share: Value) -> bool:
    """Whether a formula gives the real numbers, apart from NaNs that were not selected."""
    if np.shape(formula) == np.shape(share) and np.array_equal(formula, share):
        return True
    formula, share = np.broadcast_arrays(np.asarray(formula, float), share)
    both = np.isfinite(formula) & np.isfinite(share)
    tolerance = float(np.finfo(share.dtype).eps) ** 0.4
    scale = np.abs(share[both]).max(initial=0)
    return bool(np.all(np.abs(formula - share)[both] <= tolerance * scale + 1e-12))
