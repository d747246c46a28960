"""A model as text: its layers, nested as they are in the model, and their parameter counts."""

from collections.abc import Iterator
from typing import Any

from .state.members import is_module, is_parameter


def _weights(layer: Any) -> set[Any]:
    return {member for _, member in layer._members() if is_parameter(member)}


def summary(model: Any) -> str:
    rows = list(_rows(model, "", 0, {}))
    width = max(len(label) for label, _ in rows)
    digits = len(f"{rows[0][1]:,}")
    lines = [f"{label:{width}}  {n:{digits},}" if n else label for label, n in rows]
    if total := rows[0][1]:
        lines[0] += " parameter" + "s" * (total != 1)
    if frozen := sum(p.size for p in _weights(model) if not p.requires_grad):
        lines[0] += f" ({frozen:,} frozen)"
    return "\n".join(lines)


def _rows(layer: Any, path: str, depth: int, seen: dict[int, str]) -> Iterator[tuple[str, int]]:
    """A label and a parameter count for `layer`, and for each layer inside it."""
    opening = "  " * depth + (f"{path}: " if depth else "")
    if not is_module(layer):
        yield opening + getattr(layer, "__name__", type(layer).__name__), 0
    elif id(layer) in seen:
        yield f"{opening}same as {seen[id(layer)] or 'the model'}", 0
    else:
        seen[id(layer)] = path
        inner = _inner_layers(layer)
        label = layer._label() if layer.extra_repr() or not inner else type(layer).__name__
        yield opening + label, sum(p.size for p in _weights(layer))
        for name, child in inner.items():
            yield from _rows(child, f"{path}.{name}" if path else name, depth + 1, seen)


def _inner_layers(module: Any) -> dict[str, Any]:
    """The layers that `module` holds itself, whether in attributes, lists or dicts."""
    inner = {str(i): layer for i, layer in module._children().items() if type(i) is int}
    for path, member in module._members():
        is_nested = any(path.startswith(f"{name}.") for name in inner)
        if path and is_module(member) and not is_nested:
            inner[path] = member
    return inner
