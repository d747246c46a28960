"""`draw`, and the picture that it returns."""

from os import PathLike
from pathlib import Path

import numpy as np

from ..core.graph import ancestors
from ..core.tensor import Tensor


class Picture:
    """A drawing of a graph. `source` is its DOT text."""

    def __init__(self, source: str) -> None:
        self.source = source

    def save(self, path: str | PathLike[str]) -> Path:
        import pygraphviz

        path = Path(path)
        graph = pygraphviz.AGraph(string=self.source)
        path.write_bytes(graph.draw(format=path.suffix[1:], prog="dot"))
        return path


def draw(t: Tensor) -> Picture:
    """Draw the graph that computed `t`."""
    import graphviz

    graph = graphviz.Digraph()
    for node in ancestors([t._node])[:200]:
        operation = node.primitive.name if node.primitive else node.name or "leaf"
        graph.node(str(node.order), graphviz.escape(f"{operation} {np.shape(node.value)}"))
        graph.edges((str(p.order), str(node.order)) for p in node.parents if p.requires_grad)
    return Picture(graph.source)
