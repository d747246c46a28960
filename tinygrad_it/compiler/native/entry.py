"""The way into native code: one built-in function, which serves every program.

Calling through ctypes and allocating the results from Python would take longer than a small
network's whole step. So this function, written in LLVM IR, checks the arguments, makes the result
arrays through NumPy's C interface, and calls the program. It returns None if an argument is not
exactly what the program was compiled for, if the program gave up, or if it is already running: it
has one workspace, and a signal handler, a callback or another thread could call it again.
"""

import ctypes
import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..tracing.program import Var
from .host import MachineCode

_HEAD = object.__basicsize__  # every object's own fields start here
_NEW_ARRAY, _ARRAY_OR_SCALAR = 94, 76  # PyArray_NewFromDescr and PyArray_Return, in NumPy's table
_CONTIGUOUS_AND_ALIGNED, _METH_FASTCALL = 0x101, 0x80
_SWAPPED = ord(np.dtype(float).newbyteorder().byteorder)


def _field(name: str, kind: str, owner: str, offset: int) -> str:
    return (
        f"%{name}.at = getelementptr i8, ptr %{owner}, i64 {offset}\n"
        f"  %{name} = load {kind}, ptr %{name}.at"
    )


def _description(of: str, number: str) -> str:
    """Reads one row of the plan into registers whose names start with `of`."""
    fields = ("scalar_type", "ptr"), ("dtype", "ptr"), ("ndim", "i64"), ("shape", "ptr")
    start = f"%{of} = getelementptr [4 x i64], ptr %rows, i64 %{number}"
    return "\n  ".join(
        [start, *[_field(f"{of}.{n}", k, of, 8 * i) for i, (n, k) in enumerate(fields)]]
    )


def _source(numpy_api: Any) -> str:
    def known(address: int) -> str:
        return f"inttoptr (i64 {address} to ptr)"

    def same_dtype_field(name: str, kind: str, offset: int) -> str:
        return f"""{_field(f"{name}.given", kind, "dtype", _HEAD + offset)}
  {_field(f"{name}.wanted", kind, "in.dtype", _HEAD + offset)}
  %{name} = icmp eq {kind} %{name}.given, %{name}.wanted"""

    return f"""
declare ptr @PyList_New(i64)
declare i32 @PyList_SetItem(ptr, i64, ptr)
declare ptr @PyList_GetItem(ptr, i64)
declare ptr @PyTuple_GetItem(ptr, i64)
declare ptr @PyFloat_FromDouble(double)
declare void @Py_IncRef(ptr)
declare void @Py_DecRef(ptr)
declare i32 @memcmp(ptr, ptr, i64)

define ptr @entry(ptr %self, ptr %arguments, i64 %count) nounwind {{
start:
  %plan.array = call ptr @PyTuple_GetItem(ptr %self, i64 0)
  {_field("plan", "ptr", "plan.array", _HEAD)}
  {_field("run", "ptr", "plan", 0)}
  {_field("table", "ptr", "plan", 8)}
  {_field("inputs", "i64", "plan", 16)}
  {_field("outputs", "i64", "plan", 24)}
  %busy.at = getelementptr i64, ptr %plan, i64 4
  %busy = atomicrmw xchg ptr %busy.at, i64 1 acquire
  %rows = getelementptr i64, ptr %plan, i64 5
  %is.busy = icmp ne i64 %busy, 0
  br i1 %is.busy, label %none, label %claim
claim:
  %count.fits = icmp eq i64 %count, %inputs
  br i1 %count.fits, label %next.input, label %decline

next.input:
  %i = phi i64 [0, %claim], [%i.next, %accept]
  %i.done = icmp eq i64 %i, %inputs
  br i1 %i.done, label %allocate, label %input
input:
  {_description("in", "i")}
  %x.at = getelementptr ptr, ptr %arguments, i64 %i
  %x = load ptr, ptr %x.at
  {_field("type", "ptr", "x", _HEAD - 8)}
  %inside = getelementptr i8, ptr %x, i64 {_HEAD}
  %is.scalar = icmp eq ptr %type, %in.scalar_type
  br i1 %is.scalar, label %accept, label %not.scalar
not.scalar:
  %is.array = icmp eq ptr %type, {known(id(np.ndarray))}
  %is.strong = icmp ne ptr %in.scalar_type, {known(id(float))}
  %may.fit = and i1 %is.array, %is.strong
  br i1 %may.fit, label %array, label %decline
array:
  {_field("data", "ptr", "x", _HEAD)}
  {_field("ndim.short", "i32", "x", _HEAD + 8)}
  {_field("shape", "ptr", "x", _HEAD + 16)}
  {_field("dtype", "ptr", "x", _HEAD + 40)}
  {_field("flags", "i32", "x", _HEAD + 48)}
  {_field("byte.order", "i8", "dtype", _HEAD + 10)}
  {same_dtype_field("kind", "i8", 8)}
  {same_dtype_field("itemsize", "i64", 24)}
  %ndim = zext i32 %ndim.short to i64
  %rank = icmp eq i64 %ndim, %in.ndim
  %flags.needed = and i32 %flags, {_CONTIGUOUS_AND_ALIGNED}
  %tidy = icmp eq i32 %flags.needed, {_CONTIGUOUS_AND_ALIGNED}
  %native = icmp ne i8 %byte.order, {_SWAPPED}
  %fits.1 = and i1 %kind, %itemsize
  %fits.2 = and i1 %fits.1, %rank
  %fits.3 = and i1 %fits.2, %tidy
  %fits = and i1 %fits.3, %native
  br i1 %fits, label %lengths, label %decline
lengths:
  %bytes = mul i64 %ndim, 8
  %difference = call i32 @memcmp(ptr %shape, ptr %in.shape, i64 %bytes)
  %same.shape = icmp eq i32 %difference, 0
  br i1 %same.shape, label %accept, label %decline
accept:
  %address = phi ptr [%inside, %input], [%data, %lengths]
  %in.slot = getelementptr ptr, ptr %table, i64 %i
  store ptr %address, ptr %in.slot
  %i.next = add i64 %i, 1
  br label %next.input

allocate:
  %results = call ptr @PyList_New(i64 %outputs)
  %no.list = icmp eq ptr %results, null
  br i1 %no.list, label %fail, label %next.output
next.output:
  %j = phi i64 [0, %allocate], [%j.next, %made]
  %j.done = icmp eq i64 %j, %outputs
  br i1 %j.done, label %call, label %output
output:
  %j.slot = add i64 %inputs, %j
  {_description("out", "j.slot")}
  %out.ndim.short = trunc i64 %out.ndim to i32
  call void @Py_IncRef(ptr %out.dtype)
  %y = call ptr {known(numpy_api[_NEW_ARRAY])}(ptr {known(id(np.ndarray))}, ptr %out.dtype,
      i32 %out.ndim.short, ptr %out.shape, ptr null, ptr null, i32 0, ptr null)
  %no.array = icmp eq ptr %y, null
  br i1 %no.array, label %abandon, label %made
made:
  {_field("y.data", "ptr", "y", _HEAD)}
  %out.slot = getelementptr ptr, ptr %table, i64 %j.slot
  store ptr %y.data, ptr %out.slot
  call i32 @PyList_SetItem(ptr %results, i64 %j, ptr %y)
  %j.next = add i64 %j, 1
  br label %next.output

call:
  %status = call i32 %run(ptr %table)
  switch i32 %status, label %abandon [i32 0, label %next.result  i32 1, label %give.up]

next.result:  ; an array with no axes becomes a scalar, as NumPy's own results do
  %k = phi i64 [0, %call], [%k.next, %result], [%k.next, %replace]
  %k.done = icmp eq i64 %k, %outputs
  br i1 %k.done, label %finish, label %result
result:
  %k.next = add i64 %k, 1
  %k.slot = add i64 %inputs, %k
  {_description("kind.of", "k.slot")}
  %has.axes = icmp ne i64 %kind.of.ndim, 0
  br i1 %has.axes, label %next.result, label %scalar
scalar:
  %z = call ptr @PyList_GetItem(ptr %results, i64 %k)
  %is.float = icmp eq ptr %kind.of.scalar_type, {known(id(float))}
  br i1 %is.float, label %python.float, label %numpy.scalar
python.float:
  {_field("z.data", "ptr", "z", _HEAD)}
  %number = load double, ptr %z.data
  %as.float = call ptr @PyFloat_FromDouble(double %number)
  br label %converted
numpy.scalar:
  call void @Py_IncRef(ptr %z)
  %as.scalar = call ptr {known(numpy_api[_ARRAY_OR_SCALAR])}(ptr %z)
  br label %converted
converted:
  %item = phi ptr [%as.float, %python.float], [%as.scalar, %numpy.scalar]
  %no.item = icmp eq ptr %item, null
  br i1 %no.item, label %abandon, label %replace
replace:
  call i32 @PyList_SetItem(ptr %results, i64 %k, ptr %item)
  br label %next.result

finish:
  store atomic i64 0, ptr %busy.at release, align 8
  ret ptr %results
give.up:
  call void @Py_DecRef(ptr %results)
  br label %decline
decline:
  store atomic i64 0, ptr %busy.at release, align 8
  br label %none
none:
  call void @Py_IncRef(ptr {known(id(None))})
  ret ptr {known(id(None))}
abandon:
  call void @Py_DecRef(ptr %results)
  br label %fail
fail:
  store atomic i64 0, ptr %busy.at release, align 8
  ret ptr null
}}
"""


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def _from_python(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


@functools.cache
def _definition() -> tuple[_MethodDefinition, MachineCode]:
    pointers = ctypes.POINTER(ctypes.c_void_p)
    unwrap = _from_python("PyCapsule_GetPointer", pointers, ctypes.py_object, ctypes.c_char_p)
    capsule = importlib.import_module("numpy._core._multiarray_umath")._ARRAY_API
    code = MachineCode(_source(unwrap(capsule, None)), "entry", tuned=False)
    definition = _MethodDefinition(b"native", code.address, _METH_FASTCALL, None)
    # Python reads the definition when it frees a function, even while it shuts down.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((definition, code)))
    return definition, code


def built_in_function(
    run: MachineCode, table: Any, inputs: Sequence[Var], outputs: Sequence[Var], owned: Any
) -> Callable[..., Any]:
    """A function that calls `run(table)`, and keeps `owned` alive for it."""
    shapes = [np.array(var.shape, np.int64) for var in (*inputs, *outputs)]
    plan = [run.address, table.ctypes.data, len(inputs), len(outputs), 0]  # not busy
    for var, shape in zip((*inputs, *outputs), shapes, strict=True):
        scalar_type = float if var.weak and var.dtype.kind == "f" else var.dtype.type
        plan += [0 if var.shape else id(scalar_type), id(var.dtype), len(shape), shape.ctypes.data]
    self = (np.array(plan, np.uint64), run, table, shapes, tuple(inputs), tuple(outputs), owned)
    new = _from_python("PyCFunction_NewEx", ctypes.py_object, *[ctypes.c_void_p] * 3)
    return new(ctypes.addressof(_definition()[0]), id(self), None)
