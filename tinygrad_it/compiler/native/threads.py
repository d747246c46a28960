"""Sharing a large kernel among cores.

A kernel is cut into equal parts along an axis of its result, so no sum is split and the numbers do
not depend on how many cores there are. The caller offers each other part to one worker, does its
own, and then takes back whatever has not been started. So it never waits for a worker that is
asleep, busy elsewhere or, after a fork, gone.

There is one board for the workers' tasks. Without Python's global lock a second caller may find it
taken, and then does all its parts itself. Workers never touch Python.
"""

import ctypes
import functools
import math
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import llvmlite.binding as llvm
import numpy as np

from ...kernels.cores import MOST_THREADS
from .expressions import Apply, Buffer, Expr, Load, loads
from .host import HOST, MachineCode
from .instructions import COSTLY, SERIES
from .kernels import Kernel, is_alarm
from .layouts import footprint

# In nanoseconds: to start and to await the workers, and to fetch a byte from another core's cache.
HANDOVER, FETCH = 4000.0, 0.08
# How often a worker looks for more work before it sleeps: for some tenths of a millisecond, or
# for some microseconds if BLAS may want its core.
PATIENT, BRIEF = 10_000, 500
_IDLE, _OFFERED, _STARTED = range(3)
_LINE = 16  # words. Each thread has its own cache lines


class Sharing(NamedTuple):
    part: Kernel  # the first part. The others differ only in where they start
    parts: int
    length: int  # of a part, along the axis
    last_start: int  # the last part may overlap the one before
    strides: dict[Buffer, int]  # along the axis


def sharing(kernel: Kernel, divided: dict[Buffer, int], beside_blas: bool) -> Sharing | None:
    """The quickest way to share a kernel, or None if one core is quicker or has to do it all.

    `divided` notes the buffers whose parts lie in different caches, with the distance between them.
    """
    if math.prod(kernel.shape) < HANDOVER / 8:
        return None
    alone, handover = _nanoseconds(kernel), HANDOVER * (25 if beside_blas else 1)
    parts = min(HOST.threads, int(alone // handover))
    ways = list(_ways(kernel.collapsed(), parts)) if parts > 1 and _is_independent(kernel) else []
    sizes = {x.buffer: footprint(x, kernel.shape) * x.dtype.itemsize for x in kernel.all_loads()}

    def time(way: Sharing | None) -> float:
        if way is None:
            return alone + FETCH * sum(size / 2 for x, size in sizes.items() if x in divided)
        steps = {buffer: stride * way.length for buffer, stride in way.strides.items()}
        if any(
            divided.get(x) == step and 2 * sizes[x] >= max(sizes.values())
            for x, step in steps.items()
        ):
            # An update of weights, say. The last call has left them divided in the same way.
            steps = {x: step for x, step in steps.items() if x.is_scratch or not step}
        moved = [
            sizes[x] / (parts if step else 1) for x, step in steps.items() if divided.get(x) != step
        ]
        returned = [sizes[target.buffer] for target, _ in kernel.stores if target.buffer in steps]
        return alone / parts + handover + FETCH * (sum(moved) + sum(returned) / 2)

    best = min([None, *ways], key=time)
    for buffer in sizes:
        divided.pop(buffer, None)
    if best:
        divided.update({x: stride * best.length for x, stride in best.strides.items() if stride})
    return best


def _ways(kernel: Kernel, parts: int) -> Iterator[Sharing]:
    for axis, n in enumerate(kernel.shape):
        strides = {(load.buffer, load.strides[axis]) for load in kernel.all_loads()}
        is_kept = all(target.strides[axis] or is_alarm(x) for target, x in kernel.stores)
        unit = 64 if axis == kernel.vector_axis else 1  # so that each part has the same vectors
        length = math.ceil(n / parts / unit) * unit
        is_even = length * parts <= 1.25 * n
        if is_kept and is_even and length > 1 and len(dict(strides)) == len(strides):
            shape = (*kernel.shape[:axis], length, *kernel.shape[axis + 1 :])
            yield Sharing(replace(kernel, shape=shape), parts, length, n - length, dict(strides))


def _nanoseconds(kernel: Kernel) -> float:
    vectors = math.prod(kernel.shape) / min(HOST.lanes(x.dtype) for x in kernel.all_loads())
    steps = 1 if kernel.reduction == "dot" else sum(3 + cost(x) for _, x in kernel.stores)
    return 0.18 * vectors * steps


def _is_independent(kernel: Kernel) -> bool:
    """Whether no position reads or writes what another one writes, as those of a cumsum do."""
    written, in_registers = {target.buffer for target, _ in kernel.stores}, set[Load]()
    for target, expr in kernel.stores:
        if any(load.buffer in written and load not in in_registers for load in loads(expr)):
            return False
        in_registers.add(target)
    return not kernel.adds and not any(load.pick for load in kernel.all_loads())


def cost(expr: Expr) -> int:
    if not isinstance(expr, Apply):
        return 1
    own = 24 if expr.name in SERIES else 8 if expr.name in COSTLY else 1
    return own + sum(map(cost, expr.arguments))


def _source(board: int) -> str:
    """Line 0 of the `board` has the task, and whether it is taken.

    A worker's has its state, a sleep flag and a lock.
    """
    is_x86 = llvm.get_process_triple().startswith("x86")
    pause = "call void @llvm.x86.sse2.pause()" if is_x86 else ""
    line = f"""%state = getelementptr [{_LINE} x i64], ptr inttoptr (i64 {board} to ptr), i64 %i
  %asleep = getelementptr i64, ptr %state, i64 1
  %lock.at = getelementptr i64, ptr %state, i64 2"""
    task, arguments, patience, taken = (
        f"ptr inttoptr (i64 {board + 8 * i} to ptr)" for i in range(4)
    )
    return f"""
declare ptr @PyThread_allocate_lock()
declare i32 @PyThread_acquire_lock(ptr, i32)
declare void @PyThread_release_lock(ptr)
declare i64 @PyThread_start_new_thread(ptr, ptr)
{"declare void @llvm.x86.sse2.pause()" * is_x86}

define internal void @work(ptr %number) nounwind {{
start:
  %i = ptrtoint ptr %number to i64
  {line}
  %lock = load ptr, ptr %lock.at
  br label %look
look:
  %spins = phi i64 [{BRIEF}, %start], [%granted, %run], [%renewed, %sleep], [%more, %wait]
  %seen = load atomic i64, ptr %state monotonic, align 8
  %is.offered = icmp eq i64 %seen, {_OFFERED}
  br i1 %is.offered, label %claim, label %wait
claim:
  %attempt = cmpxchg ptr %state, i64 {_OFFERED}, i64 {_STARTED} acquire monotonic
  %is.mine = extractvalue {{i64, i1}} %attempt, 1
  br i1 %is.mine, label %run, label %wait
run:
  %task = load ptr, {task}
  %arguments = load ptr, {arguments}
  %granted = load atomic i64, {patience} monotonic, align 8
  call void %task(ptr %arguments, i64 %i)
  store atomic i64 {_IDLE}, ptr %state release, align 8
  br label %look
wait:
  {pause}
  %more = sub i64 %spins, 1
  %is.patient = icmp sgt i64 %more, 0
  br i1 %is.patient, label %look, label %sleep
sleep:
  store atomic i64 1, ptr %asleep seq_cst, align 8
  call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  %renewed = load atomic i64, {patience} monotonic, align 8
  br label %look
}}

define internal void @offer(i64 %i) nounwind {{
start:
  {line}
  store atomic i64 {_OFFERED}, ptr %state release, align 8
  %lock = load ptr, ptr %lock.at
  %is.new = icmp eq ptr %lock, null
  br i1 %is.new, label %allocate, label %known
allocate:
  %new.lock = call ptr @PyThread_allocate_lock()
  %failed = icmp eq ptr %new.lock, null
  br i1 %failed, label %done, label %hire
hire:
  call i32 @PyThread_acquire_lock(ptr %new.lock, i32 1)
  store ptr %new.lock, ptr %lock.at
  %number = inttoptr i64 %i to ptr
  call i64 @PyThread_start_new_thread(ptr @work, ptr %number)
  br label %done
known:
  %slept = atomicrmw xchg ptr %asleep, i64 0 seq_cst
  %is.asleep = icmp ne i64 %slept, 0
  br i1 %is.asleep, label %wake, label %done
wake:
  call void @PyThread_release_lock(ptr %lock)
  br label %done
done:
  ret void
}}

define internal void @finish(ptr %task, ptr %arguments, i64 %i) nounwind {{
start:
  {line}
  %attempt = cmpxchg ptr %state, i64 {_OFFERED}, i64 {_IDLE} acquire acquire
  %is.mine = extractvalue {{i64, i1}} %attempt, 1
  br i1 %is.mine, label %run, label %wait
run:
  call void %task(ptr %arguments, i64 %i)
  ret void
wait:
  {pause}
  %seen = load atomic i64, ptr %state acquire, align 8
  %is.done = icmp eq i64 %seen, {_IDLE}
  br i1 %is.done, label %done, label %wait
done:
  ret void
}}

define void @share(ptr %task, ptr %arguments, i64 %parts, i64 %patience) nounwind {{
start:
  %was.taken = atomicrmw xchg {taken}, i64 1 acquire
  %is.free = icmp eq i64 %was.taken, 0
  br i1 %is.free, label %post, label %alone
alone:
  %k = phi i64 [0, %start], [%k.next, %alone]
  call void %task(ptr %arguments, i64 %k)
  %k.next = add i64 %k, 1
  %is.last = icmp eq i64 %k.next, %parts
  br i1 %is.last, label %done, label %alone
post:
  store ptr %task, {task}
  store ptr %arguments, {arguments}
  store atomic i64 %patience, {patience} monotonic, align 8
  br label %offer
offer:
  %i = phi i64 [1, %post], [%i.next, %offer]
  call void @offer(i64 %i)
  %i.next = add i64 %i, 1
  %offered = icmp eq i64 %i.next, %parts
  br i1 %offered, label %own, label %offer
own:
  call void %task(ptr %arguments, i64 0)
  br label %finish
finish:
  %j = phi i64 [1, %own], [%j.next, %finish]
  call void @finish(ptr %task, ptr %arguments, i64 %j)
  %j.next = add i64 %j, 1
  %finished = icmp eq i64 %j.next, %parts
  br i1 %finished, label %leave, label %finish
leave:
  store atomic i64 0, {taken} release, align 8
  br label %done
done:
  ret void
}}
"""


@functools.cache
def share_function() -> int:
    """The address of `share(task, arguments, parts, patience)`. It calls `task(arguments, i)`."""
    board = np.zeros(MOST_THREADS * _LINE, np.int64)
    code = MachineCode(_source(board.ctypes.data), "share", tuned=False)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((board, code)))  # workers outlive the interpreter
    if hasattr(os, "register_at_fork"):  # a child has no workers, and starts its own
        os.register_at_fork(after_in_child=lambda: board.fill(0))
    return code.address
