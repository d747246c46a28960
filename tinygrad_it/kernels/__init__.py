"""Faster ways to the table's numbers, for plain arrays. Without them, only the time changes.

A kernel gets a row's inputs and settings. It declines by returning None, or returns the result and
the rules to go back with: the row's own, or closures that keep by-products of the forward pass.
Importing these modules attaches them.
"""

from . import activations, elementwise, indexing, linalg, reductions, special  # noqa: F401
