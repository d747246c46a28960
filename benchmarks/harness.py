"""Times several contenders in turns, so that a noisy machine treats them all alike."""

import statistics
import sys
import time
from collections.abc import Callable, Mapping

ROUNDS = 7
SECONDS_PER_TURN = 0.12
# Thread pools spin for a while after their last job, and would steal the next contender's cores.
SECONDS_TO_SETTLE = 0.15


def is_chosen(work: str) -> bool:
    """Words on the command line choose rows: `python -m benchmarks.suites.course LSTM`."""
    return not sys.argv[1:] or any(word in work for word in sys.argv[1:])


def race(contenders: Mapping[str, Callable[[], object]], rounds: int = ROUNDS) -> dict[str, float]:
    """Seconds for one call of each contender: the median over `rounds` turns."""
    calls = {name: _calls_per_turn(work) for name, work in contenders.items()}
    turns: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, work in contenders.items():
            time.sleep(SECONDS_TO_SETTLE)
            _seconds_per_call(work, calls[name] // 4)  # wake the caches and the threads
            turns[name].append(_seconds_per_call(work, calls[name]))
    return {name: statistics.median(seconds) for name, seconds in turns.items()}


def _seconds_per_call(work: Callable[[], object], calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        work()
    return (time.perf_counter() - start) / max(calls, 1)


def _calls_per_turn(work: Callable[[], object]) -> int:
    if _seconds_per_call(work, 2) > 10 * SECONDS_PER_TURN:  # these two warm up, and compile
        return max(1, int(SECONDS_PER_TURN / _seconds_per_call(work, 1)))
    calls = 1
    while (seconds := _seconds_per_call(work, calls)) * calls < SECONDS_PER_TURN / 4:
        calls *= 4
    return max(1, int(SECONDS_PER_TURN / seconds))


def duration(seconds: float) -> str:
    for unit, scale in (("s", 1), ("ms", 1e3), ("µs", 1e6)):
        if seconds * scale >= 1 or unit == "µs":
            return f"{float(f'{seconds * scale:.3g}'):g} {unit}"
    raise AssertionError


def heading(title: str, peer: str) -> None:
    """Start a Markdown table."""
    print(
        f"\n### {title}\n\n| Work | tinygrad_it | {peer} | Ratio | Target |\n|---|--:|--:|--:|--:|"
    )


def report(work: str, ours: float, theirs: float, target: float | None = None) -> None:
    """One row of the table. A ratio above 1 means that we are faster."""
    ratio = theirs / ours
    goal = "" if target is None else f"{target:g}×" + " (missed)" * (ratio < target)
    print(f"| {work} | {duration(ours)} | {duration(theirs)} | {ratio:.2f}× | {goal} |", flush=True)


def compare(
    work: str, ours: Callable[[], object], theirs: Callable[[], object], target: float | None = None
) -> None:
    """Race two contenders and print their row."""
    seconds = race({"ours": ours, "theirs": theirs})
    report(work, seconds["ours"], seconds["theirs"], target)
