"""The steps that `fit` takes: one at a time, or several batches in one call of native code."""

import math
from collections import Counter, deque
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any

import numpy as np

import tinygrad_it as ti
from tinygrad_it.core.graph import backpropagate, topological_order
from tinygrad_it.modes import current_tracer
from tinygrad_it.optional import obstacle_to_native_code
from tinygrad_it.tensors import local
from tinygrad_it.tensors.gradients import gradient_of, in_use, use_up_for_all
from tinygrad_it.tensors.listeners import listeners
from tinygrad_it.trees import flatten

from ..checks import in_range, unwatched
from ..module import Module
from ..state.homes import PASTS, Past
from ..state.members import PARAMETER_NODES, search
from .clipping import clip_grad_norm
from .data import is_built_in
from .gradients import refuse_infinite
from .labels import Array
from .optimizer import Optimizer
from .snapshots import Snapshot
from .strays import REMADE, name_of

Loss = Callable[[Any, Any], Any]
# Many batches are taken at once: a small share of the data, within these bounds.
_LEAST_BYTES, _MOST_BYTES = 1 << 19, 1 << 23
_BATCHES_AT_ONCE = 256  # Ctrl-C keeps the steps of whole calls only
_STEPS_WORTH_COMPILING = 500


class Steps:
    """Takes an epoch's steps on a data set."""

    compiled = False  # whether any has run as native code

    def __init__(
        self,
        model: Module,
        loss: Loss,
        optimizer: Optimizer,
        max_grad_norm: float | None,
        compile: bool | None,
    ) -> None:
        self.model, self.loss, self.optimizer, self.compile = model, loss, optimizer, compile
        if max_grad_norm is not None:
            in_range("max_grad_norm", max_grad_norm)
        self.max_grad_norm = max_grad_norm
        self._native: Any = None
        self._is_first = True
        self._guests: list[Past] = []  # the weights that only the loss uses, such as a critic's

    def epoch(
        self, X: Array, y: Array, order: Array, batch_size: int, start: Snapshot
    ) -> Iterator[Array]:
        """Step through the examples in `order`. Yields the losses, a few batches at a time."""
        groups = _groups(len(X), batch_size, X[:1].nbytes + y[:1].nbytes)
        native, done = self._shapes_to_compile(groups), 0
        for shape in groups:
            chosen = order[done : done + math.prod(shape)].reshape(shape)
            done += chosen.size
            data, before = _at_hand(X, y, chosen), start.tensors_now()
            if shape in native:
                losses = self._natively(*data, start)
                self.compiled |= self._native.backend == "native"
            else:
                losses = self._eager(*data, start)
            if not (is_finite := start.is_finite()):
                # A NaN gradient shows only later. Eager steps that look for one can tell its cause.
                start.put_back(before)
                self._look_for_the_cause(*data)
            yield losses
            if not is_finite:
                last = "its last batch" if done == len(order) else f"batch {done // batch_size}"
                raise FloatingPointError(f"the weights are not finite after {last}")

    def _look_for_the_cause(self, X: Array, y: Array, batches: Array) -> None:
        """A gradient that overflows is divergence. One that comes of dividing by zero is not."""
        for rows in batches:
            if not math.isfinite((value := self._loss(X[rows], y[rows])).item()):
                break
            is_steep = _divides_by_zero(value)
            with np.errstate(invalid="call", call=lambda *_: None):
                value.backward()
                if is_steep:
                    refuse_infinite([p.grad for p in self.optimizer.params if p.grad is not None])
            self._move()

    def _natively(self, X: Array, y: Array, batches: Array, start: Snapshot) -> Array:
        """For `watch`, the first step is tried eagerly and taken back, which changes no result."""
        logs: list[Any] = [x for x in listeners.get() if getattr(x, "model", None) is self.model]
        logs = logs if logs and self._is_built_in() else []  # other code may count its calls
        if is_tried := any(log.is_due for log in logs):
            before = start.tensors_now()
            try:
                self._step(X[batches[0]], y[batches[0]])
                for log in logs:
                    log.note_update()
            finally:
                start.put_back(before)
        losses = start.whole(self._native, X, y, batches)
        for log in logs:
            log.add_losses(losses[int(is_tried) :].tolist())
        return losses

    def _step(self, X: Array, y: Array, check: bool = False) -> ti.Tensor:
        value = self._loss(X, y, check)
        value.backward()
        self._move()
        return value

    def _loss(self, X: Array, y: Array, check: bool = False) -> ti.Tensor:
        self.optimizer.zero_grad()
        value = self.loss(prediction := self.model(X), y)
        if not isinstance(value, ti.Tensor) or value.size != 1:
            raise TypeError(
                "loss must return a Tensor with one number for a batch, such as a mean, not a "
                f"{type(value).__name__} of shape {getattr(value, 'shape', ())}."
            )
        if check:
            self._check_weights(prediction)
            self._check_loss(value)
        return value

    def _move(self) -> None:
        if self.max_grad_norm is not None:
            clip_grad_norm(self.optimizer.params, self.max_grad_norm)
        self.optimizer.step()

    def _check_weights(self, prediction: Any) -> None:
        """The graph shows what no search of attributes can: the weights that are really used."""
        used = {x for x in _leaves(prediction, "model", "forward") if x.is_weight}
        for weight, message in self.optimizer._suspects().items():
            if local(weight) in used:
                raise ValueError(message)
        own = set(map(local, self.model.parameters()))
        trained = set(map(local, self.optimizer.params))
        if strangers := used - own - trained:
            raise ValueError(
                f"the model uses a Parameter of shape {strangers.pop().shape} that is not among "
                "its attributes, and so would be neither trained nor saved. Assign it to one, or "
                "set its requires_grad to False."
            )

    def _check_loss(self, value: ti.Tensor) -> None:
        held = getattr(self.loss, "keywords", None) or getattr(self.loss, "__self__", self.loss)
        paths = {id(m.value): m.path for m in search(held)}
        own, taken = {*map(id, self.model.parameters()), *map(id, self.optimizer.params)}, in_use()
        for weight in _leaves(value, "loss", "each call"):
            if not (key := _outer_id(weight)) or key in own:
                continue
            past = PASTS.get(key)
            unwatched(self._note_guest, past)
            # In a closure or a global, one that has been trained is a critic's.
            is_critics = key not in paths and past and (past.trained_at or past.is_loaded)
            if not (is_critics or key in taken):
                name = paths.get(key) or name_of(weight, past).removeprefix("a ")
                raise ValueError(
                    f"the loss's {name} would not be trained. Give it to the optimizer, beside "
                    "model.parameters(), or set its requires_grad to False."
                )

    def _note_guest(self, past: Past | None) -> None:
        self._guests.extend(filter(None, [past]))

    def use_up_gradients(self) -> None:
        """Or they would join the next step of another optimizer, such as a critic's."""
        guests = [x for past in self._guests if (x := past.weight()) is not None]
        for weight in guests:
            if gradient_of(weight) is not None:
                self.optimizer._use_up(weight)
        use_up_for_all([*guests, *self.optimizer.params])

    def _eager(self, X: Array, y: Array, batches: Array, start: Snapshot) -> Array:
        losses, step = [], self._step
        if start.has_buffers:  # they change in `forward`, so the optimizer cannot keep them in step
            step = partial(start.whole, step)
        for rows in batches:
            losses.append(step(X[rows], y[rows], self._is_first).item())
            self._is_first = False
            if not math.isfinite(losses[-1]):
                break
        return np.array(losses)

    def _loop(self, X: Array, y: Array, batches: Array) -> Array:
        def turn(nothing: None, rows: Array) -> tuple[None, Array]:
            return None, self._step(X[rows], y[rows], check=True).numpy().reshape(())

        return ti.scan(turn, None, batches)[1]

    def _shapes_to_compile(self, groups: list[tuple[int, int]]) -> set[tuple[int, int]]:
        if self.compile is None:
            # Native code rounds differently. So that a resumed run equals an uninterrupted one,
            # the choice looks at the epochs so far, and never at the clock or the epochs to come.
            epochs = self.optimizer.epochs_done + 1
            shapes = {
                shape
                for shape, times in Counter(groups).items()
                if epochs * times * shape[0] >= _STEPS_WORTH_COMPILING
            }
            if not (shapes and self._is_built_in()) or obstacle_to_native_code():
                return set()
        else:
            shapes = set(groups if self.compile else ())
        if shapes and not self._native:
            self._native = self._compiled_loop()
        return shapes

    def _compiled_loop(self) -> Any:
        last = self.optimizer._compiled_steps
        is_same = last and last.model is self.model and last.loss is self.loss
        if is_same and last.max_grad_norm == self.max_grad_norm:
            self._guests = last._guests
            return last._native
        self.optimizer._compiled_steps = self
        return ti.jit(self._loop)

    def _is_built_in(self) -> bool:
        """Other code may count, print or draw random numbers, which a trace would do only once."""
        parts: list[Any] = [self.optimizer, *self.model.modules()]
        parts += [self.loss] * isinstance(self.loss, Module | partial)
        return is_built_in(self.loss) and all(
            type(part).__module__.startswith("nn.")
            and not getattr(part, "_hooks", ())
            and all(isinstance(x, Module) or not callable(x) for x in _attributes(part))
            for part in parts
        )


def _leaves(results: Any, maker: str, place: str) -> list[ti.Tensor]:
    """The Tensors that would get a gradient from `results`."""
    outputs = [x.node for x in flatten(results)[0] if isinstance(x, ti.Tensor)]
    nodes = [x for x in topological_order(outputs) if x.requires_grad and not x.primitive]
    if any(node in PARAMETER_NODES and node.owner() is None for node in nodes):
        raise ValueError(REMADE.format(maker, place))
    return [x for node in nodes if (x := node.owner()) is not None and x.requires_grad]


def _outer_id(tensor: ti.Tensor) -> int:
    """The id of the Tensor that it stands for in a trace, or 0 if it was made there."""
    key, tracer = id(tensor), current_tracer()
    while tracer:
        key = {id(x): i for i, x in tracer.met.items()}.get(key, 0)  # type: ignore[attr-defined]
        tracer = tracer.outer and tracer.outer.tracer
    return key


def _at_hand(X: Array, y: Array, batches: Array) -> tuple[Array, Array, Array]:
    """Each step picks its own rows, which are then in the cache, if the data's layout allows."""
    if all(x.flags.c_contiguous and x.flags.aligned for x in (X, y)):
        return X, y, batches
    rows = batches.ravel()
    X, y = np.ascontiguousarray(X[rows]), np.ascontiguousarray(y[rows])
    return X, y, np.arange(rows.size).reshape(batches.shape)


def _divides_by_zero(loss: ti.Tensor) -> bool:
    """Whether its backward pass would."""
    seeds = {loss.node: np.ones(loss.shape, loss.dtype)}
    try:
        with np.errstate(all="ignore", divide="raise"):
            deque(backpropagate(topological_order([loss.node]), seeds), maxlen=0)
    except FloatingPointError:
        return True
    return False


def _attributes(part: object) -> list[Any]:
    return [x for value in vars(part).values() for x in (value if type(value) is list else [value])]


@lru_cache(16)
def _groups(n: int, batch_size: int, example_bytes: int) -> list[tuple[int, int]]:
    """An epoch as groups of equal batches: how many batches each has, and of what size."""
    batches, rest = divmod(n, batch_size)
    room = min(max(n * example_bytes // 16, _LEAST_BYTES), _MOST_BYTES)
    most = max(1, min(_BATCHES_AT_ONCE, room // (example_bytes * batch_size)))
    # Each shape is compiled anew, so few batches should be left over for a second one.
    count = min(range(1, most + 1), key=lambda count: batches // count + 4 * (batches % count))
    groups = [(count, batch_size)] * (batches // count) + [(batches % count, batch_size), (1, rest)]
    return [shape for shape in groups if all(shape)]
