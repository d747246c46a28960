"""The engine. Read it in this order: table, primitives, graph, tensor.

The other files are details that those four name as they need them. Writing to a Tensor is a story
of its own: assignment, mutation, views, drafts.
"""
