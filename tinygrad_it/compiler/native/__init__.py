"""From a program to machine code, through llvmlite. In reading order:

- hoping: a first version, without the masks that only a NaN needs;
- simplify, algebra, loops: basic primitives only, nothing computed twice;
- expressions, lowering, elementwise, structural, selecting, scattering: each operation as a
  formula for one element;
- matrices, elimination, factorising: linear algebra;
- overwriting: which assignments need no copy;
- layouts, schedule, kernels: the loops that store formulas;
- alarms: a test for NaN gradients inside those loops;
- ir, instructions, mathematics, loop_nests, memory, module: all of that as LLVM IR;
- threads: a large kernel on several cores;
- host, entry, runtime: compiling it, calling it, and calling back to NumPy;
- blocks: for eager kernels, a small program run on one block of rows after another.
"""

from ...optional import obstacle_to_native_code

if _obstacle := obstacle_to_native_code():
    raise ImportError(f'{_obstacle}. For native code: pip install "llvmlite>=0.44"')

from .runtime import versions

__all__ = ["versions"]
