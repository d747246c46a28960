"""The processor that we compile for, and LLVM IR as machine code for it in this process."""

import ctypes
import functools
import re
import threading
from dataclasses import dataclass

import llvmlite.binding as llvm

from ...kernels.cores import usable
from .expressions import DType

IS_OLD_LLVM = llvm.llvm_version_info[0] < 19  # that of llvmlite 0.44

if IS_OLD_LLVM:
    llvm.initialize()
llvm.initialize_native_target()
llvm.initialize_native_asmprinter()
# A context of our own, because numba uses the global one. The old one needs telling about `ptr`.
_context = (
    llvm.ContextRef(llvm.ffi.lib.LLVMPY_ContextCreate(True))
    if IS_OLD_LLVM
    else llvm.create_context()
)
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_context))  # it must outlive all code made in it
_llvm_lock = threading.Lock()
# What LLVM itself may call: for copies, and for rounding where the processor has no instruction.
_IMPLIED = ["memcpy", "memmove", "memset"]
_IMPLIED += [name + f for name in ("floor", "ceil", "trunc", "rint") for f in ("", "f")]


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
    return Host(llvm.get_host_cpu_name(), features.flatten(), vector_bytes, registers, usable())


HOST = _detect()


class MissingSymbolError(LookupError):
    """Code calls a function that this process lacks. LLVM would have it jump to address 0."""


def _resolve(name: str) -> None:
    if name.startswith("Py"):
        address = ctypes.cast(getattr(ctypes.pythonapi, name, 0), ctypes.c_void_p).value
    else:  # the C library of Windows has _hypotf for hypotf
        address = llvm.address_of_symbol(name) or llvm.address_of_symbol(f"_{name}")
    if not address:
        raise MissingSymbolError(name)
    llvm.add_symbol(name, address)


def _inlined(module: llvm.ModuleRef, machine: llvm.TargetMachine) -> llvm.ModuleRef | None:
    """The kernels are vectorised and scheduled already, so they need no other pass."""
    module.data_layout = str(machine.target_data)
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_sroa_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    try:
        module.verify()
    except RuntimeError:  # LLVM 22 may join a vector's parts before they exist, and then abort
        return None
    return module


class MachineCode:
    """A compiled module, and the `address` of one function in it. It is freed with this object."""

    def __init__(self, source: str, function: str, tuned: bool = True) -> None:
        with _llvm_lock:
            machine = llvm.Target.from_default_triple().create_target_machine(
                HOST.cpu, HOST.features, opt=1 if tuned else 0, jit=True
            )
            module = llvm.parse_assembly(source, _context)
            module.verify()  # a mistake of ours must be an exception, not a crash
            if ") #2 {" in source and not IS_OLD_LLVM:
                module = _inlined(module, machine) or llvm.parse_assembly(source, _context)
            self._engine = llvm.create_mcjit_compiler(module, machine)
            # Only now that there is an engine does LLVM look in this process's libraries.
            for name in re.findall(r"^declare \S+ @(\w+)\(", source, re.MULTILINE) + _IMPLIED:
                _resolve(name)
            self._engine.finalize_object()
            self.address: int = self._engine.get_function_address(function)


@functools.lru_cache(32)
def compiled(source: str) -> MachineCode:
    """The function `run` of a module."""
    return MachineCode(source, "run")
