"""Programs of many kinds, each written once for both engines.

A program takes an engine and a random generator, and returns a function and its arguments. The
compiler was profiled on those in `tuned`, and never on those in `unseen`.
"""
