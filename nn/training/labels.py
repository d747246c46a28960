"""What a model's outputs stand for. `fit` leaves that with the head, and `predict` reads it there.

The head is the module whose matrix of weights is applied last, or a later one whose weights give
the outputs their number, as prototypes do. So labels go into a model that is built around the head,
and leave with a head that is replaced.
"""

from contextvars import copy_context
from itertools import permutations
from threading import RLock
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

import tinygrad_it as ti
from tinygrad_it.core.table import Evaluated, Primitive
from tinygrad_it.modes import Observer, Switch
from tinygrad_it.tensors import value_of
from tinygrad_it.tensors.gradients import LOCK

from ..module import Module, running
from ..state.members import attribute_of, is_module, is_parameter, search
from ..state.mentions import is_users

Array = NDArray[Any]
_NOTES = ("_fit_classes", "_fit_threshold", "_fit_thresholds", "_fit_columns")
NO_CLASSES = "none"  # in place of a threshold, after a regression or a loss that is unknown
_ELEMENTWISE = ("add", "subtract", "multiply", "divide")
_RESHAPING = ("reshape", "astype", "transpose")
_TURNS = WeakValueDictionary[int, Any]()  # a lock for each model that is predicting, by its id


def outputs(model: Module, X: Array) -> Any:
    with LOCK:
        turn = _TURNS.setdefault(id(model), RLock())
    with turn, model._in_mode(training=False):  # another thread would put the mode back too soon
        # Ctrl-C could leave `no_grad` on: let that be in a copy.
        return copy_context().run(ti.no_grad(model.__call__), X)


def scores_in(results: Any) -> Array:
    if isinstance(results, tuple | dict):
        raise TypeError(
            "the model has several results. Pass a model that returns only the scores, such as "
            "nn.Sequential(model, lambda results: results[0])."
        )
    if np.isnan(scores := np.asarray(results)).any():
        raise ValueError("the model's output holds NaN, so no class is the likeliest.")
    return scores


class Head(Observer):
    """Runs `model` on `X`, and sees which layer is its head and which operations come after."""

    def __init__(self, model: Module, X: Array) -> None:
        super().__init__()
        self.model, self.layer, self._after = model, model, list[str]()
        weights = [m for m in search(model) if is_parameter(m.value) and m.value.ndim]
        self._chains = [list(filter(is_module, m.owners)) for m in weights]
        chains = [x for x, m in zip(self._chains, weights, strict=True) if m.value.ndim > 1]
        self._layers = {id(x[-1]) for x in chains} - {id(y) for x in chains for y in x[:-1]}
        # A matrix may also be applied without a call of its layer, as in `x @ self.W`.
        self._arrays = [value_of(m.value) for m in weights]  # which keeps each id in use
        self._uncalled = {id(value_of(m.value)): attribute_of(m)[0] for m in weights}
        self._size, self._later = 0, None  # of the head's result; whose weights came after it
        self.outputs = copy_context().run(self._run, X)
        if self._later is not None and 0 < self._size != getattr(self.outputs, "size", self._size):
            self.layer = self._later

    def _run(self, X: Array) -> Any:
        with Switch(observer=self):
            return outputs(self.model, X)

    def evaluate(self, primitive: Primitive, inputs: Any, settings: Any) -> Evaluated:
        evaluated = super().evaluate(primitive, inputs, settings)
        size, used = np.size(evaluated[0]), [x for x in inputs if id(x) in self._uncalled]
        is_applied = primitive.name not in _ELEMENTWISE or size > max(map(np.size, inputs))
        if layer := [x for x in running() if id(x) in self._layers]:
            self.layer = layer[0]
            self._uncalled = {key: x for key, x in self._uncalled.items() if x is not self.layer}
        elif is_applied and (matrices := [x for x in used if x.ndim > 1]):
            self.layer = self._uncalled[id(matrices[0])]
        else:
            self._after += [primitive.name] * (primitive.name not in _RESHAPING)
            owners = (self._uncalled[id(x)] for x in used)
            self._later = next((x for x in owners if is_users(type(x).__module__)), self._later)
            return evaluated
        self._after, self._size, self._later = [], size, None
        return evaluated

    def classes(self) -> Array | None:
        """Those that the user gave to a module around the head, or else those of `fit`."""
        around = next((x for x in self._chains if x[-1] is self.layer), [self.model])
        given = [x.classes_ for x in around if _is_given_classes(x)]
        classes = given[0] if given else getattr(self.layer, "_fit_classes", None)
        return None if classes is None or not len(classes) else np.asarray(classes)

    def _has_lost_classes(self) -> bool:
        is_labelled = getattr(self.model, "classes_", None) is not None
        return is_labelled and not np.size(getattr(self.layer, "_fit_classes", ()))

    def refuse_renumbering(self, labels: Array, is_mapped: bool) -> None:
        """Before a head that has no labels gets these: too few, or more than an earlier chunk's."""
        width, new = (1, *getattr(self.outputs, "shape", ())[1:])[-1], labels.tolist()
        met = frozenset().union(*[x._met for x in self.model.modules()])
        is_moved = is_mapped and met < {*new} and any(new.index(x) != x for x in met)
        if is_moved or (self._has_lost_classes() and len(new) < width):
            raise ValueError(
                f"y has the labels {new}, but the model was fitted with others, whose outputs they "
                "would take. Set model.classes_ to the label of each output."
            )

    def checked_classes(self) -> Array | None:
        classes, width = self.classes(), (1, *scores_in(self.outputs).shape[1:])[-1]
        if self._has_lost_classes() if classes is None else len(classes) > max(width, 2):
            raise ValueError(
                "the model's classes_ were for other outputs or weights than it has now. Set "
                "model.classes_ to the label of each output, or to None for class numbers."
            )
        if classes is getattr(self.layer, "_fit_classes", None):
            _refuse_other_numbering(self.model, width)
        return classes

    def threshold(self) -> float | None:
        notes = vars(self.layer)
        threshold, *after = notes.get("_fit_thresholds") or notes.get("_fit_threshold") or [None]
        if threshold == NO_CLASSES:
            raise ValueError(
                "the model's outputs were fitted to amounts, not to one class. For those numbers, "
                "call model.eval() and model(X). For 0 or 1 from each, pass threshold=0 if they "
                "are logits, or threshold=0.5 if they are probabilities."
            )
        if threshold == 0 and [*after, "sigmoid"] == self._after:
            return 0.5
        if threshold is None or after == self._after:  # a sigmoid may be there in eval mode only
            return 0.5 if threshold == 0 and after[-1:] == ["sigmoid"] else threshold
        raise ValueError(
            "what follows the model's last layer has changed since fit. Pass threshold=0 if the "
            "output is a logit, or threshold=0.5 if it is a probability."
        )

    def label(
        self, classes: Array | None, threshold: float | str | None, columns: list[Any], y: Array
    ) -> None:
        """`y` is the target of one example."""
        notes = vars(self.layer)
        for name in _NOTES:
            notes.pop(name, None)
        if classes is not None or hasattr(self.model, "classes_"):  # None hides an inner head's
            notes["_fit_classes"] = classes
        is_placeholder = (
            "classes_" in self.model._built and vars(self.model).get("classes_") is None
        )
        if classes is not None and is_placeholder:  # or that None would hide them
            vars(self.model)["classes_"] = classes
        if threshold is not None:
            # PyTorch expects no such item in a state dict, but several labels at once need it.
            is_item = threshold != NO_CLASSES and y.size > 1 and np.isin(y, (0, 1)).all()
            notes["_fit_thresholds" if is_item else "_fit_threshold"] = [threshold, *self._after]
        if columns:
            notes["_fit_columns"] = columns


def _refuse_other_numbering(model: Module, width: int) -> None:
    """A member of an ensemble whose examples lacked a class has given its output to the next."""
    heads = [x for x in model.modules() if np.shape(getattr(x, "weight", ()))[:1] == (width,)]
    known = [y.tolist() for x in heads if (y := vars(x).get("_fit_classes")) is not None]
    for few, many in permutations(known, 2):
        if {*few} < {*many} and few != many[: len(few)]:
            raise ValueError(
                f"parts of the model have the classes_ {few} and {many}, so their outputs do not "
                "correspond. Set each part's classes_ to all the labels before you fit it, or if "
                "you mean the difference, set model.classes_."
            )


def has_labels(model: Module) -> bool:
    return any(_is_given_classes(x) or vars(x).keys() & _NOTES for x in model.modules())


def _is_given_classes(module: Module) -> bool:
    is_own = "classes_" in vars(module) or type(module).classes_ is not Module.classes_
    return is_own and hasattr(module, "classes_")
