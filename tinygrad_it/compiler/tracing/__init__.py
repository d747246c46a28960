"""From a function to a `Program`. In reading order:

- program, unknown, python_numbers, traced, tape: a program, and the values that write one;
- numpy_calls, formulas, layouts, roots: what only NumPy itself can say of a call;
- indices, bundles: masks as positions, and operations with several results;
- observer, places, calls: how Tensors, `backward()` and optimizers take part;
- nan_checks, underflows: how a program refuses a gradient that is NaN, or has left its range;
- replay: running a program again, forward or backward;
- stepping, lines, errors: which line of whose code is running, and what it mentions.
"""
