"""Looking for a NaN gradient at next to no cost: in a kernel that has it in a register anyway."""

from collections.abc import Callable, Sequence
from functools import partial

from ..tracing.underflows import limits
from .expressions import BOOL, Apply, Array, Load, Shape, applied, number, tested
from .kernels import Kernel
from .schedule import Schedule


class Alarm:
    """A flag that starts out false. It must be made before the kernels that may set it."""

    def __init__(self, plan: Schedule) -> None:
        self.plan, self.flag = plan, plan.scratch((), BOOL)
        plan.write(self.flag, number(False, BOOL))

    def refuse_nans(
        self, gradients: Sequence[Array], given: Sequence[Array], only: str | None, batch: Shape
    ) -> None:
        """Give up if an example's `gradients` are not finite, though all that it was `given` is.

        `only` may name another test: "isnan", "isinf" or "huge".
        """
        plan, found, lead = self.plan, self.flag, len(batch)
        is_bad = _is_huge if only == "huge" else partial(tested, only) if only else _not_finite
        apart = [g for g in gradients if g.size]
        apart = [g if lead or only == "huge" else plan.stored(g) for g in apart]
        apart = [g for g in apart if lead or not self._watch(g, is_bad)]
        self.flag.expr.buffer.ready = len(plan.levels[-1])
        for g in apart:
            found = plan.stored(applied("bitwise_or", found, self._anywhere(is_bad(g), lead)))
        is_fine = applied("invert", found)
        for x in [x for x in given if x.size]:
            is_fine = applied("bitwise_or", is_fine, self._anywhere(_not_finite(x), lead))
        plan.require(is_fine)

    def _anywhere(self, x: Array, lead: int) -> Array:
        return self.plan.reduced("bitwise_or", x, range(lead, len(x.shape)))

    def _watch(self, g: Array, is_bad: Callable[[Array], Array]) -> bool:
        """Have a kernel that goes through all of `g` set the flag, if there is such a kernel."""
        if not isinstance(g.expr, Load):
            return False
        whole, buffer = _extent(g.shape, g.expr), g.expr.buffer
        if whole is None or buffer.depth != self.plan.depth:
            return False
        for step in self.plan.levels[-1][max(buffer.ready, self.flag.expr.buffer.ready + 1) :]:
            if not isinstance(step, Kernel) or step.reduction or step.adds:
                continue
            if not any(isinstance(expr, Apply) for _, expr in step.stores):
                continue  # it may be a transposition, which has loops of its own
            for load in step.all_loads():
                if _extent(step.shape, load) == whole:
                    alarm = applied("alarm", is_bad(Array(step.shape, load)))
                    step.stores.append((self.flag.broadcast(step.shape).expr, alarm.expr))
                    return True
        return False


def refuse_underflow(plan: Schedule, x: Array, share: Array, g: Array, out: Array) -> Array:
    """Do what `underflows.watch` does."""
    is_fine = tested("greater_equal", applied("absolute", share), limits(x.dtype)[1])
    zeros = tested("equal", g, 0), tested("equal", out, 0)
    for excuse in applied("invert", _is_huge(x)), _not_finite(x), tested("isnan", share), *zeros:
        is_fine = applied("bitwise_or", is_fine, excuse)
    plan.require(is_fine)
    return number(True, BOOL)


def _is_huge(x: Array) -> Array:
    return tested("greater", applied("absolute", x), limits(x.dtype)[0])


def _not_finite(x: Array) -> Array:
    return applied("invert", tested("isfinite", x))


def _extent(shape: Shape, load: Load) -> tuple[object, int, int] | None:
    """The stretch of memory that is read, if that has no gaps and nothing is read twice."""
    size = 1
    for stride, n in sorted(zip(load.strides, shape, strict=True)):
        if n != 1 and stride != size:
            return None
        size *= n
    return None if load.pick else (load.buffer, load.offset, size)
