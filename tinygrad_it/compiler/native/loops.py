"""Less work inside loops. Most of it is in the loop that goes back through another for a gradient.

That loop would compute each step again, and add to the weights' gradients at every turn.
"""

import copy
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ...arraylike.indexing import getitem
from ...core import rules as p
from ...core.table import Family, Primitive
from ..tracing.program import Op, Program, Var
from .algebra import Writer, blank, identity_of, is_ours, label_of
from .instructions import COSTLY

_MOST_KEPT = 2**24  # bytes for one loop. Past the caches, reading is as slow as computing
_FEW_ELEMENTS = 64  # in a total that stays in registers or nearly
_FEW_TERMS = 32  # in a product whose time goes mostly to adding it to a total


@dataclass(eq=False)
class Scan:
    """A loop taken apart. Each dict goes from a variable of the body to one outside."""

    op: Op
    ops: list[Op]
    starts: dict[Var, Var]
    nexts: dict[Var, Var]  # from each carry to its next value, in the body
    finals: dict[Var, Var]
    columns: dict[Var, Var]
    fixed: dict[Var, Var]
    stacks: list[tuple[Var, Var]]

    @staticmethod
    def of(op: Op, body: Program) -> "Scan":
        n, end = op.settings["carries"], op.settings["carries"] + op.settings["columns"]
        inputs = list(zip(body.inputs, op.inputs, strict=True))
        carry, stacks = body.inputs[:n], list(zip(body.outputs, op.outputs, strict=True))[n:]
        nexts, finals = (dict(zip(carry, xs, strict=False)) for xs in (body.outputs, op.outputs))
        starts, columns, fixed = dict(inputs[:n]), dict(inputs[n:end]), dict(inputs[end:])
        return Scan(op, list(body.ops), starts, nexts, finals, columns, fixed, stacks)

    @property
    def length(self) -> int:
        return self.op.settings["length"]

    @property
    def body(self) -> Program:
        results = [*self.nexts.values(), *[var for var, _ in self.stacks]]
        return Program([*self.starts, *self.columns, *self.fixed], self.ops, results)

    def put_together(self) -> Op:
        """Its `op`, brought up to date."""
        op, counts = self.op, {"carries": len(self.starts), "columns": len(self.columns)}
        op.inputs = *self.starts.values(), *self.columns.values(), *self.fixed.values()
        op.outputs = *self.finals.values(), *[stack for _, stack in self.stacks]
        op.settings = op.settings | counts | {"body": self.body}
        return op

    def stack_of(self, var: Var) -> Var:
        """The values that a variable of the body takes."""
        known = self.columns | dict(self.stacks)
        if var not in known:
            self.stacks.append((var, blank((self.length, *var.shape), var.dtype)))
        return known.get(var) or self.stacks[-1][1]

    def fits(self, variables: Sequence[Var]) -> bool:
        return self.length * sum(map(_bytes, variables)) <= _MOST_KEPT


def _bytes(var: Var) -> int:
    return math.prod(var.shape) * var.dtype.itemsize


def _hoist(writer: Writer, scan: Scan) -> None:
    """Do before the loop what is the same at every turn."""
    for carry in [carry for carry, var in scan.nexts.items() if var is carry]:
        scan.fixed[carry] = scan.starts.pop(carry)
        del scan.nexts[carry], scan.finals[carry]
    ops, scan.ops = scan.ops, []
    for op in ops:
        if is_ours(op) and all(var in scan.fixed or var.constant is not None for var in op.inputs):
            inputs, out = (
                [scan.fixed.get(var) or writer.constant(var) for var in op.inputs],
                op.outputs[0],
            )
            outside = replace(op, inputs=tuple(inputs), outputs=(copy.copy(out),))
            (scan.fixed[out],) = writer.results(outside)
        else:
            scan.ops.append(op)


# Keeping what an earlier loop has computed


def _reuse(writer: Writer, earlier: Scan, later: Scan) -> None:
    """Have `later` read, as further columns, the costly values that `earlier` computes too."""
    twins, turns = _twin_inputs(writer, earlier, later)
    if turns is None:
        return

    made = {
        identity_of(op, list(map(label_of, op.inputs))): op for op in earlier.ops if is_ours(op)
    }
    costly, wanted = dict[Var, Op](), set(later.body.outputs)
    for op in later.ops:
        # Two loops may have one body, so a variable that is in both is not its own twin.
        operands = [twins.get(x, x) for x in op.inputs if x in twins or x.constant is not None]
        twin = made.get(identity_of(op, list(map(label_of, operands))))
        if twin and len(operands) == len(op.inputs):
            twins[op.outputs[0]] = twin.outputs[0]
            if _is_costly(op) or costly.keys() & op.inputs:
                costly[op.outputs[0]] = op
        else:
            wanted.update(op.inputs)
    for var, op in reversed(costly.items()):
        if var in wanted and not _is_costly(op):
            sources = costly.keys() & op.inputs
            # What follows cheaply from no more than its own size is not kept.
            if var.weak or sum(map(_bytes, sources - wanted)) <= _bytes(var):
                wanted = wanted - {var} | sources
    kept = [var for var in costly if var in wanted and not var.weak]
    if not kept or not earlier.fits(kept):
        return
    part = slice(turns.start, turns.stop if turns.stop >= 0 else None, turns.step)
    for var in kept:
        stack, shape = earlier.stack_of(twins[var]), (later.length, *var.shape)
        later.columns[var] = writer.new("getitem", shape, var.dtype, stack, index=(part,))
    later.ops = [op for op in later.ops if later.columns.keys().isdisjoint(op.outputs)]
    earlier.put_together()


def _twin_inputs(writer: Writer, earlier: Scan, later: Scan) -> tuple[dict[Var, Var], range | None]:
    """Those inputs of `later` that are values of `earlier`, and at which of its turns."""
    outside = {outer: var for var, outer in earlier.fixed.items()}
    twins = {var: outside[outer] for var, outer in later.fixed.items() if outer in outside}
    own = [
        (var, *_rows(writer, outer)) for var, outer in (*earlier.stacks, *earlier.columns.items())
    ]
    turns = None
    for var, column in later.columns.items():
        whole, rows = _rows(writer, column)
        for twin, its_whole, its_rows in own:
            if whole is its_whole and twin.signature == var.signature:
                found = _turns(rows, its_rows)
                if found and found == (turns or found):
                    twins[var], turns = twin, found
    return twins, turns


def _rows(writer: Writer, var: Var) -> tuple[Var, range]:
    """The array that `var` is some rows of, and which."""
    op = writer.makers.get(var)
    if op and op.primitive is getitem and list(map(type, op.settings["index"])) == [slice]:
        whole, rows = _rows(writer, op.inputs[0])
        return whole, rows[op.settings["index"][0]]
    return var, range(var.shape[0])


def _turns(rows: range, among: range) -> range | None:
    if rows[0] not in among or rows[-1] not in among or abs(rows.step) != abs(among.step):
        return None
    step = rows.step // among.step
    return range(among.index(rows[0]), among.index(rows[-1]) + step, step)


def _is_costly(op: Op) -> bool:
    if op.primitive.routes and op.primitive.family is not Family.REDUCTION:
        return False
    if op.primitive.family is Family.ELEMENTWISE:
        return op.primitive.name in COSTLY - {"divide"} and not op.outputs[0].weak
    return True


# One product after the loop, for a small one at each turn


def _take_out_products(scan: Scan) -> list[tuple[Var, Op, bool]]:
    """Each product that a running total no longer gets: the carry, and whether it is transposed."""
    makers = {var: op for op in scan.ops for var in op.outputs}
    uses = Counter([var for op in scan.ops for var in op.inputs] + list(scan.body.outputs))
    varying = scan.body.reached_from([*scan.starts, *scan.columns])
    taken = []

    def made_by(var: Var, primitive: Primitive) -> tuple[Var, ...]:
        is_ours_alone = var in makers and makers[var].primitive is primitive and uses[var] == 1
        return makers[var].inputs if is_ours_alone else ()

    def terms_of(total: Var) -> Iterator[Var]:
        waiting = [total]
        for var in waiting:
            parts = made_by(var, p.add)
            if parts and all(x.signature == var.signature for x in parts):
                waiting += parts
            else:
                yield var

    def is_taken(carry: Var, term: Var) -> bool:
        is_transposed = any(made_by(term, p.transpose)) and makers[term].settings["axes"][0]
        var = makers[term].inputs[0] if is_transposed else term
        factors, (m, n) = made_by(var, p.matmul) or made_by(var, p.multiply), var.shape
        if not factors or any(x.dtype != var.dtype or x not in varying for x in factors):
            return False
        a, b = (x.shape for x in factors)
        if makers[var].primitive is p.matmul:
            suits = len(a) == len(b) == 2 and 0 < a[1] <= _FEW_TERMS
        else:
            suits = a == (m, 1) and b in ((n,), (1, n))
        if suits := suits and scan.fits(factors):
            taken.append((carry, makers[var], bool(is_transposed)))
        return suits

    for carry, total in scan.nexts.items():
        if len(carry.shape) != 2 or math.prod(carry.shape) < _FEW_ELEMENTS or uses[carry] != 1:
            continue
        terms, before = list(terms_of(total)), len(taken)
        if carry.dtype.kind == "f" and carry in terms:
            total, *others = [term for term in terms if not is_taken(carry, term)]
            for term in others if len(taken) > before else ():
                scan.ops.append(Op(p.add, (total, term), {}, (blank(term.shape, term.dtype),)))
                total = scan.ops[-1].outputs[0]
            if len(taken) > before:
                scan.nexts[carry] = total
    return taken


def write_loop(writer: Writer, scan: Scan, earlier: Sequence[Scan]) -> list[Var]:
    """Add a loop to the program, and give its results."""
    stacks, finals = [stack for _, stack in scan.stacks], dict(scan.finals)
    _hoist(writer, scan)
    for other in earlier:
        _reuse(writer, other, scan)
    products = _take_out_products(scan)
    makers = {var: op for op in scan.ops for var in op.outputs}
    _hoist(writer, scan)

    def source(var: Var) -> tuple[Var, bool]:
        """A stack of `var`, or of its transpose if that may be there already."""
        op = makers.get(var)
        if op and op.primitive is p.reshape and len(op.inputs[0].shape) == 1 and 1 in var.shape:
            return scan.stack_of(op.inputs[0]), False
        is_transposed = bool(op and op.primitive is p.transpose and op.settings["axes"][0])
        return scan.stack_of(op.inputs[0] if op and is_transposed else var), is_transposed

    def as_rows(stack: Var, is_transposed: bool, width: int) -> Var:
        if is_transposed and len(stack.shape) == 3 and 1 not in stack.shape[1:]:
            stack = writer.transposed(stack, (0, 2, 1))
        shape = math.prod(stack.shape) // width, width
        return writer.new("reshape", shape, stack.dtype, stack, shape=shape)

    sources = [list(map(source, op.inputs)) for _, op, _ in products]
    writer.results(scan.put_together())
    finals |= {carry: start for carry, start in scan.fixed.items() if carry in finals}
    for (carry, op, is_transposed), (left, right) in zip(products, sources, strict=True):
        m, n = op.outputs[0].shape
        a, b = as_rows(left[0], not left[1], m), as_rows(*right, n)
        a, b = (b, a) if is_transposed else (a, b)
        product = writer.new("matmul", carry.shape, carry.dtype, writer.transposed(a, (1, 0)), b)
        finals[carry] = writer.new("add", carry.shape, carry.dtype, finals[carry], product)
    return [*finals.values(), *stacks]
