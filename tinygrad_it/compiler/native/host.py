"""The processor that we compile for."""

from dataclasses import dataclass

import llvmlite.binding as llvm

from .expressions import DType

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()


@dataclass
class Host:
    cpu: str
    features: str
    vector_bytes: int
    registers: int

    def lanes(self, dtype: DType) -> int:
        """How many values to compute at once. Small integers go with float32, which they mask."""
        return self.vector_bytes // max(dtype.itemsize, 4)


def _detect() -> Host:
    features = llvm.get_host_cpu_features()
    vector_bytes = 64 if features.get("avx512f") else 32 if features.get("avx") else 16
    has_few = llvm.get_process_triple().startswith("x86") and vector_bytes < 64
    return Host(llvm.get_host_cpu_name(), features.flatten(), vector_bytes, 16 if has_few else 32)


HOST = _detect()
