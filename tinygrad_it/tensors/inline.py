"""Source for reading and writing a Tensor `t` where no observer is on, for generated code.

A call takes longer than the work, so each makes one only in the unusual case.
"""

from .gradients import gradient_of, set_gradient
from .writable import set_value, value_of

NAMES = {f.__name__: f for f in (value_of, set_value, gradient_of, set_gradient)}
REQUIRES_GRAD = "({t}.requires_grad if {t}._pending else {t}._node.requires_grad)"
VALUE = "(value_of({t}) if {t}._pending else {t}._value)"
GRADIENT = "gradient_of({t})"
SET_VALUE = "if {t}._pending or not {new}.ndim: set_value({t}, {new})\nelse: {t}._value = {new}"
SET_GRADIENT = (
    "if {t}._is_lent: set_gradient({t}, {new}, {marks})\n"
    "else: {t}._grad, {t}._marks = {new}, {marks}"
)
