"""From LLVM IR to machine code in this process."""

import ctypes
import functools
import re
import threading

import llvmlite.binding as llvm

from .host import HOST

_llvm_lock = threading.Lock()  # LLVM's context is shared


class MachineCode:
    """A compiled module, and the `address` of one function in it. It is freed with this object."""

    def __init__(self, source: str, function: str, tuned: bool = True) -> None:
        with _llvm_lock:
            for name in re.findall(r"^declare \S+ @(Py\w+)", source, re.MULTILINE):
                address = ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value
                llvm.add_symbol(name, address)
            # The kernels are vectorised and scheduled already, so no optimisation pass is run.
            machine = llvm.Target.from_default_triple().create_target_machine(
                HOST.cpu, HOST.features, opt=1 if tuned else 0, jit=True
            )
            module = llvm.parse_assembly(source)
            module.verify()  # a mistake of ours must be an exception, not a crash
            self._engine = llvm.create_mcjit_compiler(module, machine)
            self._engine.finalize_object()
            self.address: int = self._engine.get_function_address(function)


@functools.lru_cache(32)
def compiled(source: str) -> MachineCode:
    """The function `run` of a module."""
    return MachineCode(source, "run")
