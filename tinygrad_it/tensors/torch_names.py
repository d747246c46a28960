"""PyTorch's methods that a Tensor lacks. Asking for one raises an error with NumPy's spelling."""

from typing import NoReturn

from .tensor import Tensor

SPELLINGS = {
    "bmm": "t @ other",
    "chunk": "np.array_split(t, n, axis)",
    "clamp": "t.clip(low, high)",
    "clone": "t.copy()",
    "contiguous": "t itself",
    "cpu": "t itself",
    "double": "t.astype(np.float64)",
    "expand": "np.broadcast_to(t, shape)",
    "float": "t.astype(np.float32)",
    "gather": "np.take_along_axis(t, indices, axis)",
    "log_softmax": "tinygrad_it.log_softmax(t, axis)",
    "long": "t.astype(int)",
    "masked_fill": "np.where(mask, value, t)",
    "matmul": "t @ other",
    "norm": "np.linalg.norm(t)",
    "numel": "t.size",
    "permute": "t.transpose(*axes)",
    "pow": "t ** exponent",
    "requires_grad_": "t.requires_grad = True",
    "softmax": "tinygrad_it.softmax(t, axis)",
    "split": "np.split(t, n_parts, axis)",
    "to": "t.astype(dtype)",
    "unsqueeze": "np.expand_dims(t, axis)",
    "view": "t.reshape(*shape)",
}


class _Absent:
    """A `__getattr__` could say the same, but would slow every other attribute down."""

    def __init__(self, name: str) -> None:
        self.message = f"a Tensor has NumPy's methods, and no .{name}. Write {SPELLINGS[name]}."

    def __get__(self, instance: object, owner: object = None) -> NoReturn:
        raise AttributeError(self.message)


for _name in SPELLINGS:
    setattr(Tensor, _name, _Absent(_name))
