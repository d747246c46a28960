"""The processor that we compile for."""

import os
from dataclasses import dataclass

import llvmlite.binding as llvm

from .expressions import DType

MOST_THREADS = 8

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()


@dataclass
class Host:
    cpu: str
    features: str
    vector_bytes: int
    registers: int
    threads: int

    def lanes(self, dtype: DType) -> int:
        """How many values to compute at once. Small integers go with float32, which they mask."""
        return self.vector_bytes // max(dtype.itemsize, 4)


def _detect() -> Host:
    features = llvm.get_host_cpu_features()
    vector_bytes = 64 if features.get("avx512f") else 32 if features.get("avx") else 16
    has_few = llvm.get_process_triple().startswith("x86") and vector_bytes < 64
    registers = 16 if has_few else 32
    return Host(llvm.get_host_cpu_name(), features.flatten(), vector_bytes, registers, _threads())


def _threads() -> int:
    """joblib and Dask set OMP_NUM_THREADS, so that their workers do not fight over the cores."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    wanted = os.environ.get("OMP_NUM_THREADS", "")
    return min(cores or 1, MOST_THREADS, int(wanted) if wanted.isdecimal() else MOST_THREADS)


HOST = _detect()
