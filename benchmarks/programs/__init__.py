"""Five whole programs, written as a user would. `peers/` has each in PyTorch and in JAX.

Each runs by itself, as in `python -m benchmarks.programs.language_model`.
"""
