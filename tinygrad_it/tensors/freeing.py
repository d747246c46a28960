"""Freeing a deep graph under Pyodide.

Elsewhere Python notices when freeing one object has led too deep into others, and puts the rest
off. In WebAssembly it cannot see how deep it is, and a few thousand nodes would kill the runtime.
"""

import sys

from ..core.graph import Node

_waiting: list[Node | None] = []  # not empty while the loop runs. Pyodide has only one thread


def _free_in_a_loop(node: Node) -> None:
    if _waiting:
        _waiting.append(node)  # alive again until its turn. Python calls `__del__` only once
    elif node.parents:
        _waiting.append(None)
        try:
            del node.parents, node.inputs, node.value, node.rules, node.settings
            while len(_waiting) > 1:
                del _waiting[-1]
        finally:
            _waiting.clear()


if sys.platform == "emscripten":
    Node.__del__ = _free_in_a_loop
