"""`no_grad` holds where it was asked for, and in no other thread or task."""

import asyncio
import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import tinygrad_it as ti


def leaf(data, **options):
    return ti.Tensor(data, requires_grad=True, **options)


def test_a_thread_that_starts_under_no_grad_records():
    w = leaf(1.0)
    with ThreadPoolExecutor(1) as pool:
        with ti.no_grad():
            assert pool.submit(lambda: w * 2).result().requires_grad
        assert pool.submit(lambda: w * 2).result().requires_grad
        assert not pool.submit(ti.no_grad(lambda: w * 2)).result().requires_grad


def test_no_grad_in_one_thread_leaves_another_recording():
    entered, finished = threading.Event(), threading.Event()

    @ti.no_grad()
    def hold():
        entered.set()
        finished.wait(30)

    thread = threading.Thread(target=hold)
    thread.start()
    entered.wait(30)
    x = leaf(3.0)
    y = x * x
    finished.set()
    thread.join()
    (y + x).backward()
    assert x.grad == 7


def test_no_grad_holds_for_one_task():
    async def records():
        await asyncio.sleep(0)
        return (leaf(1.0) * 2).requires_grad

    async def both():
        return await asyncio.gather(ti.no_grad(records)(), records())

    assert asyncio.run(both()) == [False, True]


def test_no_grad_on_a_generator_holds_only_inside_it():
    x = leaf(1.0)

    @ti.no_grad()
    def results():
        yield from (x * n for n in range(2))

    assert [(y.requires_grad, (x * 2).requires_grad) for y in results()] == [(False, True)] * 2


def test_no_grad_nests_is_reusable_and_ends_with_an_error():
    x, off = leaf(1.0), ti.no_grad()
    with off:
        with off:
            pass
        assert not (x * 2).requires_grad
    with pytest.raises(ZeroDivisionError), off:
        raise ZeroDivisionError
    assert (x * 2).requires_grad


@contextlib.contextmanager
def evaluating():
    with ti.no_grad():
        yield


class Evaluating:
    def __enter__(self):
        self.stack = contextlib.ExitStack()
        self.stack.enter_context(evaluating())

    def __exit__(self, *error):
        self.stack.close()


def is_recording():
    return (ti.Tensor(1.0, requires_grad=True) * 2).requires_grad


def samples(block):
    with block():
        for v in 1, 2:
            assert not is_recording()
            yield v


BLOCKS = pytest.mark.parametrize("block", [ti.no_grad, evaluating, Evaluating])


@BLOCKS
def test_a_block_holds_for_its_own_code_only_though_a_generator_leaves_it_open(block):
    with block():
        assert not is_recording()
    w = ti.Tensor(3.0, requires_grad=True)
    total = w * w
    for v in samples(block):
        total = total + w * v
    total.backward()
    assert w.grad == 9


@BLOCKS
def test_a_generator_may_begin_and_end_in_other_blocks(block):
    first, second = samples(block), samples(block)
    next(first)
    with ti.no_grad():
        next(second)
        assert list(first) == [2] and not is_recording()
    assert is_recording()
    assert ti.grad(lambda x: x * next(second))(1.0) == 2
    assert list(second) == [] and is_recording()


def test_an_async_generator_does_not_hold_for_its_reader():
    async def items():
        with ti.no_grad():
            yield is_recording()
            yield is_recording()

    async def read():
        return [(inside, is_recording()) async for inside in items()]

    assert asyncio.run(read()) == [(False, True)] * 2
