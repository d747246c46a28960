"""`no_grad` holds where it was asked for, and in no other thread or task."""

import asyncio
import threading

import pytest

import tinygrad_it as ti


def leaf(data, **options):
    return ti.Tensor(data, requires_grad=True, **options)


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
