"""The engine. Read it in this order: table, primitives, graph, tensor.

The other files are details that those four name as they need them.
"""
