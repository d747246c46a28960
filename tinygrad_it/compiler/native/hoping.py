"""A program without the masks that zero the gradients of unread elements.

Such a gradient is 0 times something, so the mask matters only if that makes a NaN. An eager pass
also goes without the masks first. Here the program gives up wherever a NaN of that kind could leave
it or change a decision, and a version with the masks takes over. Its checks are cruder too: it
gives up at any huge value, and without asking whether an example's result excuses its gradient.
"""

from dataclasses import replace

from ...core.rules import broadcast_to
from ...tensors.selection import unread
from ..tracing.nan_checks import alarm, check
from ..tracing.program import Op, Program, Var
from ..tracing.underflows import watch
from .algebra import is_ours

# Where a NaN goes in, each result that depends on it is a NaN.
_PASS_IT_ON = {
    "add", "subtract", "multiply", "divide", "negative", "absolute", "square", "sqrt", "exp", "log",
    "sin", "cos", "tanh", "matmul", "mean", "cumsum", "convolve", "correlate", "sum", "add_up",
    "copy", "astype", "reshape", "transpose", "broadcast_to", "concatenate", "getitem", "setitem",
    "scatter", "windows",
}  # fmt: skip


def without_masks(program: Program) -> Program | None:
    """None if it has none, or runs code of the user's, which must not run twice."""
    ops = list(program.every_op())
    is_known = all(is_ours(x) or x.primitive in (check, watch) or "body" in x.settings for x in ops)
    if not is_known or not any(op.primitive in (unread, watch) or _is_costly(op) for op in ops):
        return None
    doubtful = set[Var]()
    program = _hopeful(program, doubtful)
    last = alarm("isnan", [var for var in program.outputs if var in doubtful])
    return Program(program.inputs, [*program.ops, *last], program.outputs)


def _hopeful(program: Program, doubtful: set[Var]) -> Program:
    """`doubtful` gains each value that may hold a NaN in place of a number."""
    ops = []
    for op in [op for op in program.ops if op.primitive is not watch]:
        if _is_costly(op) or op.settings.get("only") == "isinf":
            gradients = op.inputs[: op.settings["gradients"]]
            # One test for both a NaN and an infinity is cheaper than two.
            ops += alarm(op.settings.get("only", "") * doubtful.isdisjoint(gradients), gradients)
            doubtful.difference_update(gradients)
            continue
        if op.primitive is unread:
            op = Op(broadcast_to, op.inputs[:1], {"shape": op.outputs[0].shape}, op.outputs)
            doubtful.update(op.outputs)
        elif "body" in op.settings:
            op = _hopeful_loop(op, doubtful)
        elif op.primitive is not check and not doubtful.isdisjoint(op.inputs):
            if _passes_it_on(op, doubtful):
                doubtful.update(op.outputs)
            else:
                ops += alarm("isnan", [var for var in op.inputs if var in doubtful])
                doubtful.difference_update(op.inputs)
        ops.append(op)
    ops += alarm("huge", [op.inputs[0] for op in program.ops if op.primitive is watch])
    return Program(program.inputs, ops, program.outputs)


def _is_costly(op: Op) -> bool:
    """Whether it is a check that needs work for its excuses."""
    is_special = op.settings.get("only") or op.settings.get("batch")
    return op.primitive is check and bool(is_special and op.settings["given"])


def _hopeful_loop(op: Op, doubtful: set[Var]) -> Op:
    body, carries = op.settings["body"], op.settings["carries"]
    given = {var for var, outer in zip(body.inputs, op.inputs, strict=True) if outer in doubtful}
    while True:
        hopeful = _hopeful(body, inner := set(given))
        carried = {body.inputs[i] for i in range(carries) if body.outputs[i] in inner}
        if carried <= given:
            break
        given |= carried
    doubtful.update(
        outer for var, outer in zip(body.outputs, op.outputs, strict=True) if var in inner
    )
    return replace(op, settings=op.settings | {"body": hopeful})


def _passes_it_on(op: Op, doubtful: set[Var]) -> bool:
    name = op.primitive.name
    if op.outputs[0].dtype.kind != "f":
        return False
    if name in ("where", "keep"):
        return op.inputs[name == "keep"] not in doubtful
    return name in _PASS_IT_ON
