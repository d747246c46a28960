"""Five whole programs: eagerly beside PyTorch, and under `jit` beside JAX."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
import torch

import tinygrad_it as ti

from ..harness import heading, is_chosen, race, report
from ..programs import classifier, gaussian_process, language_model, oscillator, scalar_network
from ..programs.peers import classifier as peer_classifier
from ..programs.peers import gaussian_process as peer_gaussian_process
from ..programs.peers import language_model as peer_language_model
from ..programs.peers import oscillator as peer_oscillator
from ..programs.peers import scalar_network as peer_scalar_network

Contenders = dict[str, Callable[[], Any]]
CHECKED_STEPS = 3


def cycling(step: Callable[..., Any], batches: list[Any], convert: Any) -> Callable[[], Any]:
    turns = itertools.cycle(jax.tree.map(convert, batches))
    return lambda: step(*next(turns))


def network(ours: Any, peer: Any, width: int, size: int) -> Contenders:
    batches = list(itertools.islice(ours.batches(size), 16))
    return {
        "eager": cycling(ours.training_step(ours.Model(width)), batches, np.asarray),
        "jit": cycling(ti.jit(ours.training_step(ours.Model(width))), batches, np.asarray),
        "torch": cycling(peer.in_torch(ours.Model(width)), batches, torch.from_numpy),
        "jax": cycling(peer.in_jax(ours.Model(width)), batches, jax.numpy.array),
    }


def likelihood(points: int) -> Contenders:
    objective = ti.value_and_grad(gaussian_process.surprise)
    objectives = {
        "eager": objective,
        "jit": ti.jit(objective),
        "torch": peer_gaussian_process.in_torch(),
        "jax": peer_gaussian_process.in_jax(),
    }
    args = gaussian_process.START, *gaussian_process.observations(points)
    return {name: partial(f, *args) for name, f in objectives.items()}


def scalars() -> Contenders:
    eager, compiled = (
        scalar_network.training_step(scalar_network.starting_layers(scalar_network.weight))
        for _ in range(2)
    )
    peers = {"torch": peer_scalar_network.in_torch(), "jax": peer_scalar_network.in_jax()}
    return {"eager": eager, "jit": ti.jit(compiled), **peers}


def programs() -> Iterator[tuple[str, Callable[[], Contenders]]]:
    for title, ours, peer, large in (
        ("Language model", language_model, peer_language_model, (192, 64)),
        ("Convolutional classifier", classifier, peer_classifier, (32, 128)),
        ("Physics-informed network", oscillator, peer_oscillator, (128, 1024)),
    ):
        for width, size in ((ours.WIDTH, ours.BATCH), large):
            yield f"{title}, width {width}, batch {size}", partial(network, ours, peer, width, size)
    for points in (gaussian_process.POINTS, 600):
        yield f"Gaussian-process likelihood, {points} points", partial(likelihood, points)
    yield "Network of single numbers", scalars


def check_same_numbers(contenders: Contenders) -> None:
    """The loss of a later step is right only if the gradients and updates before it were."""
    for _ in range(CHECKED_STEPS):
        with_numbers = {name: work() for name, work in contenders.items()}
        with ti.no_grad():
            numbers = {name: np.hstack(jax.tree.leaves(x)) for name, x in with_numbers.items()}
            for name, found in numbers.items():
                np.testing.assert_allclose(found, numbers["torch"], rtol=1e-4, err_msg=name)


def main() -> None:
    times = {}
    for title, prepare in programs():
        if not is_chosen(title):
            continue
        contenders = prepare()
        check_same_numbers(contenders)
        times[title] = race(contenders)
    for title, ours, peer, version in (
        ("Whole programs, eagerly", "eager", "torch", f"PyTorch {torch.__version__}"),
        ("Whole programs, under `jit`", "jit", "jax", f"JAX {jax.__version__}"),
    ):
        heading(title, version)
        for work, seconds in times.items():
            report(work, seconds[ours], seconds[peer])


if __name__ == "__main__":
    main()
